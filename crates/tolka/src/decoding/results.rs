//! The result types of translation and generation.

use std::fmt;

use serde::Serialize;
use tolka_text::WarningKind;

/// A warning quotes at most this many characters of its sentence.
const MAX_QUOTED_CHARACTERS: usize = 120;

/// The output for one text.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Translation {
    /// The text. It is empty for a blank line.
    pub text: String,
    /// The log-probability, after the word penalty and length normalization.
    pub score: f32,
    /// The number of tokens in the text.
    pub tokens: usize,
    /// Whether the length limit or a callback truncated the text.
    pub truncated: bool,
    /// The definite or suspected defects of the text that could not be repaired.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
    /// If requested, the score of each token, including EOS unless the text was truncated.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub word_scores: Vec<f32>,
    /// If requested, the unweighted sum of each model's own scores.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub model_scores: Vec<f32>,
    /// If requested, the alignment of the output tokens with the source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alignment: Option<Alignment>,
    /// The source language, if a catalog detected it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detected: Option<crate::Detection>,
    /// The rest of the n-best list, best first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alternatives: Vec<Translation>,
}

impl Translation {
    /// This output, then its alternatives.
    pub fn n_best(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.alternatives)
    }

    /// Whether a limit other than the requested `max_output` truncated the text, and no warning reports it.
    pub fn is_truncated_without_warning(&self, max_output: Option<usize>) -> bool {
        self.truncated && self.warnings.is_empty() && max_output.is_none_or(|max| self.tokens < max)
    }

    /// The bytes that [`append`](Self::append) adds to another output, without those of an alignment.
    pub(crate) fn heap_bytes(&self) -> usize {
        // An allocation has a header, and its size is rounded up.
        const ALLOCATION_BYTES: usize = 32;
        let warnings = self.warnings.iter().map(|Warning { message, sentence, .. }| {
            size_of::<Warning>() + 2 * ALLOCATION_BYTES + message.len() + sentence.len()
        });
        self.text.len() + size_of_val(&self.word_scores[..]) + warnings.sum::<usize>()
    }

    /// Adds the output for the next line of the same text.
    pub(crate) fn append(&mut self, line: &Self) {
        self.text += &line.text;
        self.score += line.score;
        self.tokens += line.tokens;
        self.truncated |= line.truncated;
        self.warnings.extend_from_slice(&line.warnings);
        self.word_scores.extend(&line.word_scores);
        self.model_scores.resize(self.model_scores.len().max(line.model_scores.len()), 0.0);
        self.model_scores.iter_mut().zip(&line.model_scores).for_each(|(sum, score)| *sum += score);
        if let Some(alignment) = &line.alignment {
            self.alignment.get_or_insert_default().append(alignment);
        }
    }
}

/// A defect in the translation of a sentence. It displays as its message and its sentence, without its line.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Warning {
    /// The 1-based line of the text, or of the stream of lines, where the sentence's paragraph starts.
    pub line: usize,
    /// The kind of defect.
    pub kind: WarningKind,
    /// A description of the defect. It may quote the text.
    pub message: String,
    /// The source sentence. After 120 characters, it is shortened and ends in `…`.
    pub sentence: String,
}

impl Warning {
    pub(crate) fn new(line: usize, kind: WarningKind, message: String, sentence: &str) -> Self {
        let sentence = match sentence.char_indices().nth(MAX_QUOTED_CHARACTERS) {
            Some((end, _)) => [sentence[..end].trim_end(), "…"].concat(),
            None => sentence.into(),
        };
        Self { line, kind, message, sentence }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A control character could act on a terminal.
        write!(f, "{}: \"{}\"", self.message, self.sentence.replace(char::is_control, " "))
    }
}

/// The attention weights of each target token over the first source. Source and target both include EOS.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Alignment {
    /// The source's pieces, with any that name a task or a language.
    pub source: Vec<String>,
    /// The target's pieces.
    pub target: Vec<String>,
    /// The soft alignment: for each target piece, a weight for each source piece. They sum to 1.
    pub weights: Vec<Vec<f32>>,
}

impl Alignment {
    /// The hard alignment: sorted pairs `(source, target)`, with the best source of each target.
    pub fn hard(&self) -> Vec<(usize, usize)> {
        let best = |weights: &[f32]| (0..weights.len()).rev().max_by(|&a, &b| weights[a].total_cmp(&weights[b]));
        let mut pairs: Vec<_> =
            self.weights.iter().zip(0..).filter_map(|(weights, target)| Some((best(weights)?, target))).collect();
        pairs.sort_unstable();
        pairs
    }

    /// The sorted pairs `(source, target)` whose weight exceeds `threshold`.
    pub fn above(&self, threshold: f32) -> Vec<(usize, usize)> {
        let pairs =
            (0..self.source.len()).flat_map(|source| (0..self.target.len()).map(move |target| (source, target)));
        pairs.filter(|&(source, target)| self.weights[target][source] > threshold).collect()
    }

    fn append(&mut self, line: &Self) {
        let padding = vec![0.0; self.source.len()];
        self.source.extend_from_slice(&line.source);
        self.target.extend_from_slice(&line.target);
        self.weights.iter_mut().for_each(|weights| weights.resize(self.source.len(), 0.0));
        self.weights.extend(line.weights.iter().map(|weights| [&padding[..], weights].concat()));
    }
}
