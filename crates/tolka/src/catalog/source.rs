//! Selects the source language of a text for `from: auto`.
//!
//! A confident detection is final, even if it has no route. An uncertain one is replaced by the language of the
//! preceding lines, or else by one that is translated, unless the text clearly is not in that language.

use tolka_documents::{Document, Format};
use whatlang::Lang;

use super::detect::{Estimate, SAMPLE_BYTES, classify, create_sample, is_clearly_preferred, is_reliably_preferred};
use super::{Catalog, Detection, is_auto_detection};
use crate::translator::TextContext;

/// The number of bytes of the preceding lines that are classified together with an uncertain line.
const MAX_CONTEXT_BYTES: usize = 384;
/// Fewer bytes of short lines are often misclassified.
const MIN_CONTEXT_BYTES: usize = 96;

/// The evidence from the earlier lines of one input. Later lines are not used, since they may not have arrived.
#[derive(Default)]
pub(super) struct PrecedingLines {
    /// The language of the last confident line, or of `text` once that is long enough.
    language: Option<Lang>,
    /// The end of the input, starting no earlier than the last confident line.
    text: String,
}

impl PrecedingLines {
    /// Adds a line and its `estimate`. Returns the language of the input there, which is one of `candidates` unless a
    /// single line was confident.
    fn add_line(&mut self, sample: &str, estimate: Estimate, candidates: &[Lang]) -> Option<Lang> {
        if estimate.is_confident() {
            self.text.clear();
        }
        self.text.extend([sample, " "]);
        self.text.drain(..self.text.floor_char_boundary(self.text.len().saturating_sub(MAX_CONTEXT_BYTES)));
        if estimate.is_confident() {
            self.language = Some(estimate.language);
        } else if self.text.len() >= sample.len() + MIN_CONTEXT_BYTES {
            self.language = classify(&self.text, candidates).map(|estimate| estimate.language).or(self.language);
        }
        self.language
    }
}

impl Catalog {
    /// The source language of `text`, if the options ask for detection. A line of a file has `preceding_lines`.
    pub(super) fn detect_source(
        &self,
        text: &str,
        format: Format,
        context: &TextContext,
        preceding_lines: Option<&mut PrecedingLines>,
    ) -> Option<Detection> {
        if !is_auto_detection(&self.options) {
            return None;
        }
        let (detector, sample) = (&self.state.detector, self.extract_sample(text, format, context));
        let Some(estimate) = detector.detect(&sample) else {
            return Some(detector.detect_fallback(&sample, |code| self.count_stages(code).is_some()));
        };
        let context_language = preceding_lines.and_then(|lines| lines.add_line(&sample, estimate, &detector.supported));
        if estimate.is_confident() {
            return Some(detector.build_detection(estimate));
        }
        // The language of the context applies only if it has a route and uses the script of this line.
        let context_language =
            context_language.filter(|&language| self.count_stages(detector.get_code(language)).is_some());
        let from_context = context_language.and_then(|language| classify(&sample, &[language]));
        let replacement = from_context.or_else(|| self.find_translated_language(&sample, estimate));
        let is_kept = |other: Lang| match self.count_stages(detector.get_code(estimate.language)) {
            Some(_) => is_clearly_preferred(&sample, estimate.language, other),
            // Keeping it is an error, which ends a whole file.
            None => from_context.is_none() && is_reliably_preferred(&sample, estimate.language, other),
        };
        Some(detector.build_detection(match replacement {
            Some(Estimate { language, .. }) if language != estimate.language && !is_kept(language) => {
                Estimate { language, confidence: 0.0 }
            }
            _ => estimate,
        }))
    }

    /// The sample of a text without its markup. An invalid document is reported when it is translated.
    fn extract_sample(&self, text: &str, format: Format, context: &TextContext) -> String {
        // The document is parsed again for its translation, with the languages of its route.
        let options = self.options.to_document_options([None, None]);
        let document = match &context.package {
            Some(package) => package.parse(&options).ok(),
            None => (format != Format::Text).then(|| Document::parse(format, text, &options).ok()).flatten(),
        };
        let Some(document) = document else { return create_sample(text) };
        let mut prose = String::new();
        for passage in document.passages() {
            prose.extend([&*create_sample(&passage.text), " "]);
            if prose.len() >= SAMPLE_BYTES {
                break;
            }
        }
        create_sample(&prose)
    }

    /// The most probable language whose route to the target has a model, starting with `estimate`.
    fn find_translated_language(&self, sample: &str, mut estimate: Estimate) -> Option<Estimate> {
        let detector = &self.state.detector;
        let mut candidates = detector.sources.clone();
        while self.count_stages(detector.get_code(estimate.language)).is_none_or(|stage_count| stage_count == 0) {
            candidates.retain(|&language| language != estimate.language);
            estimate = classify(sample, &candidates)?;
        }
        Some(estimate)
    }

    /// The number of models on the route from `source` to the target, if there is a route.
    fn count_stages(&self, source: &str) -> Option<usize> {
        let stages = match self.options.to.as_deref() {
            Some(target) => self.state.routes.find_pair_route(source, target),
            None => self.state.routes.find_route(Some(source), None).ok(),
        };
        stages.map(|stages| stages.len())
    }
}
