//! Translates each line of a text unmodified.

use tolka_engine::Client;
use tolka_search::{Hypothesis, Request};

use super::requests::build_line_request;
use crate::decoding::{NBestOutputs, RequestContext, SearchSession};
use crate::error::AtLine;
use crate::window::{RequestWindow, StepConsumer};
use crate::{Result, Translation};

struct LineStep {
    is_first: bool,
    /// `None` for a blank line, which stays blank.
    context: Option<RequestContext>,
}

/// The k-th best output of a text is made of the k-th best of each of its lines.
pub(super) async fn translate_raw_lines(
    session: &SearchSession,
    text: &str,
    text_number: usize,
    client: &Client<Request>,
) -> Result<Translation> {
    let mut window = RequestWindow::new(client, text_number, LineJoiner(NBestOutputs::new(session)));
    for (index, line) in text.split('\n').enumerate() {
        let (line, is_first) = (line.trim_end_matches('\r'), index == 0);
        let (context, pending, bytes) = if session.model.tokenizers.is_blank(line) {
            (None, None, 0)
        } else {
            let rng_key = session.derive_rng_key(text_number, index as u64);
            let (request, context) = build_line_request(session, line, text_number, rng_key).at_line(text_number)?;
            let bytes = session.estimate_request_bytes(&request);
            (Some(context), Some(client.add_request(request).at_line(text_number)?), bytes)
        };
        window.push(LineStep { is_first, context }, pending, bytes).await?;
    }
    window.finish().await?;
    Ok(window.consumer.0.finish())
}

struct LineJoiner<'a>(NBestOutputs<'a>);

impl StepConsumer for LineJoiner<'_> {
    type Step = LineStep;
    type Response = Vec<Hypothesis>;

    fn consume_step(&mut self, step: LineStep, hypotheses: Option<Vec<Hypothesis>>) -> Result<()> {
        if !step.is_first {
            self.0.append_line_feed()?;
        }
        step.context.zip(hypotheses).map_or(Ok(()), |(context, hypotheses)| self.0.append(&context, hypotheses))
    }
}
