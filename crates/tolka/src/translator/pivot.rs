//! Translates through an intermediate language, with two models.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use tolka_documents::DocumentOptions;
use tolka_engine::Client;
use tolka_search::Request;
use tolka_text::{Passage, Pipeline, TranslationMemory};

use super::background::BackgroundExecutor;
use super::documents::{DocumentTranslator, create_pipeline};
use super::outputs::{IntermediateWriter, NBestWriter};
use super::source::SourceText;
use super::{SearchClient, TextContext, Translator};
use crate::{Error, Handle, Options, Result, Translation};

/// A pivot takes a document through both models in chunks of about this many bytes of passages.
const PIVOT_CHUNK_BYTES: usize = 512 << 10;

/// Two translators, of which the first translates into the source language of the second.
pub(crate) struct Pivot {
    stages: [(Translator, SearchClient); 2],
    /// `None` if lines reach the models unmodified.
    documents: Option<Arc<DocumentPivot>>,
    executor: BackgroundExecutor<Translation>,
}

/// The document translators of both stages, with the options and the pipeline for the overall language pair.
struct DocumentPivot {
    stages: [Arc<DocumentTranslator>; 2],
    document_options: DocumentOptions,
    pipeline: Pipeline,
}

impl Pivot {
    /// Returns the options of the two stages. Those that concern the final text apply only to the last stage.
    pub fn adapt_options(first_options: Options, last_options: Options) -> Result<[Options; 2]> {
        if last_options.prefix_field || last_options.alignment {
            let cause = "alignment and prefix_field need a direct model, but this pair goes through English";
            return Err(Error::Setting(cause.into()));
        }
        let Options { from, to, format, glossary, protect, beam, truncate, seed, no_shortlist, output_meter, .. } =
            first_options;
        // The first stage substitutes each term's translation, and the second must preserve it.
        let terms = std::collections::BTreeMap::from(glossary.clone()).into_values();
        let mut last_options = Options { glossary: terms.map(|term| (term.clone(), term)).collect(), ..last_options };
        let raw = last_options.find_raw_mode_cause().is_some();
        // The memory serves the overall pair. In raw mode the last stage keeps it, and so rejects it.
        if !raw {
            last_options.translation_memory = TranslationMemory::default();
        }
        let first_options = Options {
            from,
            to,
            raw,
            format,
            glossary: glossary.with_verbatim_targets(),
            protect,
            beam,
            truncate,
            seed,
            no_shortlist,
            output_meter,
            ..Options::default()
        };
        Ok([first_options, last_options])
    }

    /// The translators must have [adapted](Self::adapt_options) options.
    pub fn new(stages: [(Translator, SearchClient); 2], memory: &TranslationMemory) -> Result<Self> {
        let create_document_pivot = |(first, last): (Arc<DocumentTranslator>, Arc<DocumentTranslator>)| {
            let source_language = first.document_options.source_language.clone();
            let document_options = DocumentOptions { source_language, ..last.document_options.clone() };
            let pipeline = create_pipeline(&document_options, memory)?;
            Ok::<_, Error>(Arc::new(DocumentPivot { stages: [first, last], document_options, pipeline }))
        };
        let documents = stages[0].0.documents.clone().zip(stages[1].0.documents.clone());
        let documents = documents.map(create_document_pivot).transpose()?;
        Ok(Self { stages, documents, executor: BackgroundExecutor::new()? })
    }

    /// Starts to translate `text`. Its first requests are buffered until the client of the first stage is flushed.
    pub fn start_text(&self, text: &str, context: TextContext) -> Result<Handle<Translation>> {
        let [(first, first_client), (last, last_client)] = self.stages.clone();
        if let Some(documents) = self.documents.clone() {
            return Ok(self.executor.spawn(pivot_passages(documents, [first_client, last_client], text, context)?));
        }
        let last_context = TextContext { package: None, ..context };
        let first_stage = first.start_text(text, context, &first_client)?;
        Ok(self.executor.spawn(Handle::new(async move {
            let intermediate = first_stage.await?;
            let second_stage = last.start_text(&intermediate.text, last_context, &last_client)?;
            last_client.flush();
            let mut output = second_stage.await?;
            merge_intermediate(&mut output, intermediate);
            Ok(output)
        })))
    }
}

/// A document is parsed and rendered once, so its markup passes through both stages as markers.
fn pivot_passages(
    pivot: Arc<DocumentPivot>,
    [first_client, last_client]: [SearchClient; 2],
    text: &str,
    context: TextContext,
) -> Result<Handle<Translation>> {
    let TextContext { text_number, lines_before, .. } = context;
    let source = SourceText::parse(text, pivot.stages[1].options().format, &context, &pivot.document_options)?;
    Ok(Handle::new(async move {
        let DocumentPivot { stages: [first, last], pipeline, .. } = &*pivot;
        let (mut intermediate, mut outputs) = (IntermediateWriter::default(), NBestWriter::new(source.create_writer()));
        let (mut passages, mut is_first_chunk) = (source.iter_passages().peekable(), true);
        while passages.peek().is_some() {
            let mut chunk_bytes = 0;
            let chunk = std::iter::from_fn(|| {
                let passage = passages.next_if(|_| chunk_bytes < PIVOT_CHUNK_BYTES)?;
                chunk_bytes += size_of::<Passage>() + passage.heap_bytes();
                Some(passage)
            });
            let client_to_flush = (!std::mem::take(&mut is_first_chunk)).then_some(&*first_client);
            flush_after_polls(
                first.translate(pipeline, chunk, text_number, &first_client, &mut intermediate),
                client_to_flush,
            )
            .await?;
            let steps = intermediate.take_steps();
            let second_stage = last.translate_intermediate(steps, text_number, &last_client, &mut outputs);
            flush_after_polls(second_stage, Some(&last_client)).await?;
        }
        let (intermediate, mut output) = (intermediate.into_details(lines_before), outputs.finish(lines_before));
        for alternative in &mut output.alternatives {
            last.options().report_output_growth(intermediate.heap_bytes())?;
            merge_intermediate(alternative, intermediate.clone());
        }
        merge_intermediate(&mut output, intermediate);
        Ok(output)
    }))
}

/// Awaits `future`, and flushes `client` after each poll.
async fn flush_after_polls<T>(future: impl Future<Output = T>, client: Option<&Client<Request>>) -> T {
    let mut future = pin!(future);
    poll_fn(|context| {
        let poll = future.as_mut().poll(context);
        client.into_iter().for_each(Client::flush);
        poll
    })
    .await
}

/// Adds the first stage's truncation flag and warnings to `output`. Scores and tokens remain those of the second stage.
fn merge_intermediate(output: &mut Translation, intermediate: Translation) {
    output.truncated |= intermediate.truncated;
    output.warnings.splice(..0, intermediate.warnings);
}
