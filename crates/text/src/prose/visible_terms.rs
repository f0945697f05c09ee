//! The glossary terms that the model reads as words, and so may or may not translate as required.

use std::ops::Range;

use super::glossary::TargetTerm;
use super::normalization::capitalize;
use super::{Attention, MaskedSentence, TermStyle};
use crate::passage::{Marker, MarkerKind};

/// A term that has no placeholder.
pub(super) struct VisibleTerm {
    /// The index among the terms of the sentence.
    pub index: usize,
    /// The range in the masked source.
    pub range: Range<usize>,
    pub target: TargetTerm,
    pub style: TermStyle,
}

/// The start of an output, up to and including a term.
pub struct TermPrefix {
    /// The text that the next output must start with.
    pub text: String,
    /// The words that the term replaces.
    pub replaced_words: String,
    /// The output after those words.
    pub remainder: String,
}

impl MaskedSentence {
    fn iter_missing_terms<'a>(&'a self, output: &str) -> impl Iterator<Item = &'a VisibleTerm> + use<'a> {
        let output = if self.visible_terms.is_empty() { String::new() } else { self.clean_output(output) };
        self.visible_terms.iter().filter(move |term| {
            let is_same = |other: &&VisibleTerm| other.target.text.to_lowercase() == term.target.text.to_lowercase();
            // A verbatim term is counted in its own case.
            let is_counted =
                |other: &&VisibleTerm| is_same(other) && (!term.target.is_verbatim || other.target == term.target);
            term.target.count_occurrences(&output) < self.visible_terms.iter().filter(is_counted).count()
        })
    }

    /// Returns the index of each term whose translation is not in the model's `output` as often as required.
    pub fn find_missing_terms(&self, output: &str) -> Vec<usize> {
        self.iter_missing_terms(output).map(|term| term.index).collect()
    }

    /// Returns the model's input with a placeholder for each [`TermStyle::Target`] term. Given this input, the score of
    /// an output measures how well the term fits its context, and not how easily it is copied.
    pub fn build_scoring_input(&self) -> String {
        let mut names = (1..).map(|number| format!("X{number}")).filter(|name| !self.source.text.contains(name));
        let terms = self.visible_terms.iter().filter(|term| term.style == TermStyle::Target);
        let edits: Vec<_> = terms.filter_map(|term| Some((term.range.clone(), names.next()?))).collect();
        self.prepare_input(&self.source.apply_edits(&edits).0.text)
    }

    /// Finds the first words of `output` that are aligned with a missing term, and replaces them with its translation.
    pub fn build_term_prefix(&self, output: &str, attention: Option<Attention<'_>>) -> Option<TermPrefix> {
        let build_prefix = |term: &VisibleTerm| {
            let mut source = self.source.clone();
            source.markers = [(term.range.start, MarkerKind::Open), (term.range.end, MarkerKind::Close)]
                .map(|(offset, kind)| Marker { offset, kind, markup: 0..0 })
                .into();
            let aligned = Self::new(source, Vec::new(), Vec::new(), Default::default(), Default::default())
                .align_output(output, attention);
            let (start, end) = (aligned.markers.first()?.offset, aligned.markers.last()?.offset);
            let (before, replaced_words) = (&aligned.text[..start], &aligned.text[start..end]);
            let is_capitalized = before.is_empty() && replaced_words.starts_with(char::is_uppercase);
            let text =
                if is_capitalized { capitalize(&term.target.text) } else { before.to_owned() + &term.target.text };
            // Another occurrence of the same term may be the missing one.
            (start < end && term.target.count_occurrences(replaced_words) == 0).then(|| {
                (
                    start,
                    TermPrefix { text, replaced_words: replaced_words.into(), remainder: aligned.text[end..].into() },
                )
            })
        };
        self.iter_missing_terms(output)
            .filter_map(build_prefix)
            .min_by_key(|&(start, _)| start)
            .map(|(_, prefix)| prefix)
    }
}
