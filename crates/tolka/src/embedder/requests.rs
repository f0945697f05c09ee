//! Submits the windows of each text, and pools their results as they arrive.

use std::sync::Arc;

use tolka_engine::{Client, EngineRequest, REQUEST_BYTES};

use super::windows::{self, PoolingHead};
use super::{EmbedderState, Embedding};
use crate::encoding::{EncoderInput, OutputRows, check_finite};
use crate::error::AtLine;
use crate::window::{RequestWindow, StepConsumer, start_request};
use crate::{Handle, Result, TextError};

/// The memory of a token and its type in an [`EncoderInput`].
const TOKEN_BYTES: usize = size_of::<(u32, u32)>();

type EncoderClient = Arc<Client<EncoderInput>>;

impl EmbedderState {
    pub(super) fn start_text(
        self: &Arc<Self>,
        text: &str,
        text_number: usize,
        client: &EncoderClient,
    ) -> Result<Handle<Embedding>> {
        let ids = match self.prompt.is_empty() {
            true => self.tokenizer.encode(text),
            false => self.tokenizer.encode(&[&self.prompt, text].concat()),
        };
        self.start_ids(ids, text_number, client)
    }

    /// Starts to embed both texts of a tab-separated pair. The handle yields their similarity.
    pub(super) fn start_comparison(
        self: &Arc<Self>,
        line: &str,
        text_number: usize,
        client: &EncoderClient,
    ) -> Result<Handle<f32>> {
        let pair = line.split_once('\t').filter(|(_, second)| !second.contains('\t'));
        let pair = pair.ok_or_else(|| TextError::NotAPair { tab_count: line.matches('\t').count() });
        let (first, second) = pair.at_line(text_number)?;
        let (first, second) =
            (self.start_text(first, text_number, client)?, self.start_text(second, text_number, client)?);
        let state = self.clone();
        Ok(Handle::new(async move { Ok(state.compute_similarity(&first.await?.vector, &second.await?.vector)) }))
    }

    /// Starts to embed `ids`, which include the prompt and have no special tokens.
    pub(super) fn start_ids(
        self: &Arc<Self>,
        ids: Vec<u32>,
        text_number: usize,
        client: &EncoderClient,
    ) -> Result<Handle<Embedding>> {
        let (capacity, state) = (self.tokenizer.max_text_tokens(&self.template), self.clone());
        let exceeds_capacity = ids.len() > capacity;
        if exceeds_capacity && !self.truncate {
            let client = client.clone();
            return Ok(Handle::new(async move { state.embed_windows(&ids, text_number, &client).await }));
        }
        let (request, tokens, bytes) = self.build_request(&ids[..ids.len().min(capacity)]);
        start_request(client, request, bytes, text_number, move |mut rows| {
            // Dropping the model would stop its engine before the response arrives.
            let _state = state;
            let vector = check_finite(rows.swap_remove(0)).at_line(text_number)?;
            Ok(Embedding { vector, tokens, truncated: exceeds_capacity })
        })
    }

    /// Embeds `ids` that exceed the model's token limit.
    async fn embed_windows(&self, ids: &[u32], text_number: usize, client: &EncoderClient) -> Result<Embedding> {
        let length_error = || self.tokenizer.create_length_error(ids.len() + self.template.special_token_count());
        let head = self.head.as_ref().ok_or_else(length_error).at_line(text_number)?;
        // Every window starts with the prompt.
        let (prompt, text) = ids.split_at(ids.iter().zip(&self.prompt_ids).take_while(|(a, b)| a == b).count());
        let (mut in_flight, mut tokens) =
            (RequestWindow::new(client, text_number, PooledRows { head, totals: Vec::new() }), 0);
        for part in windows::split_evenly(text, self.tokenizer.max_text_tokens(&self.template) - prompt.len()) {
            let (request, token_count, bytes) = self.build_request(&[prompt, part].concat());
            let pending = client.add_request(request).at_line(text_number)?;
            in_flight.push(token_count, Some(pending), bytes).await?;
            tokens += token_count;
        }
        in_flight.finish().await?;
        let vector = head.run(&in_flight.consumer.totals, tokens).at_line(text_number)?;
        Ok(Embedding { vector: check_finite(vector).at_line(text_number)?, tokens, truncated: false })
    }

    /// The request for `ids`, its token count, and its size in bytes while it is in flight.
    fn build_request(&self, ids: &[u32]) -> (EncoderInput, usize, usize) {
        let request = EncoderInput::new(&self.template, &[ids]);
        let token_count = request.token_count();
        (request, token_count, REQUEST_BYTES + token_count * TOKEN_BYTES)
    }
}

struct PooledRows<'a> {
    head: &'a PoolingHead,
    totals: Vec<Vec<f64>>,
}

impl StepConsumer for PooledRows<'_> {
    /// The token count of a window.
    type Step = usize;
    type Response = OutputRows;

    fn consume_step(&mut self, token_count: usize, rows: Option<OutputRows>) -> Result<()> {
        self.head.accumulate(&mut self.totals, &rows.expect("each window has a request"), token_count);
        Ok(())
    }
}
