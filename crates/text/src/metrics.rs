//! Corpus BLEU and chrF against one reference, with the default settings and the results of sacreBLEU 2.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::RangeInclusive;

/// The replacements with which sacreBLEU's 13a tokenizer unescapes a line, in order.
const REPLACEMENTS: [(&str, &str); 7] =
    [("<skipped>", ""), ("-\n", ""), ("\n", " "), ("&quot;", "\""), ("&amp;", "&"), ("&lt;", "<"), ("&gt;", ">")];
/// The characters that sacreBLEU's `zh` tokenizer separates. The first range is what its malformed escapes for the
/// supplementary ideographs select.
const CHINESE_RANGES: [RangeInclusive<char>; 13] = [
    '\u{2001}'..='\u{2A6D}',
    '\u{2E80}'..='\u{2FDF}',
    '\u{2FF0}'..='\u{303F}',
    '\u{3100}'..='\u{312F}',
    '\u{31A0}'..='\u{31EF}',
    '\u{3200}'..='\u{4DB5}',
    '\u{4E00}'..='\u{9FBB}',
    '\u{F900}'..='\u{FA2D}',
    '\u{FA30}'..='\u{FA6A}',
    '\u{FA70}'..='\u{FAD9}',
    '\u{FE10}'..='\u{FE1F}',
    '\u{FE30}'..='\u{FE4F}',
    '\u{FF00}'..='\u{FFEF}',
];
/// The square of chrF's beta, the weight of recall relative to precision.
const BETA_SQUARED: f64 = 4.0;

/// The n-gram statistics of one order.
#[derive(Clone, Copy, Debug, Default)]
struct NgramCounts {
    hypothesis: usize,
    reference: usize,
    matches: usize,
}

impl NgramCounts {
    fn add<T: Eq + Hash>(&mut self, order: usize, hypothesis: &[T], reference: &[T]) {
        let mut unmatched = HashMap::<&[T], usize>::new();
        for ngram in reference.windows(order) {
            *unmatched.entry(ngram).or_default() += 1;
            self.reference += 1;
        }
        for ngram in hypothesis.windows(order) {
            self.hypothesis += 1;
            if let Some(remaining_count @ 1..) = unmatched.get_mut(ngram) {
                *remaining_count -= 1;
                self.matches += 1;
            }
        }
    }
}

/// One of sacreBLEU's tokenizers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BleuTokenizer {
    /// `13a`, which separates ASCII punctuation.
    #[default]
    Mteval13a,
    /// `zh`, which also separates Chinese characters.
    Chinese,
    /// `char`, which separates all characters.
    Character,
}

impl BleuTokenizer {
    /// Selects the tokenizer for the ISO 639-1 code of the target `language`.
    ///
    /// For Japanese and Korean, sacreBLEU selects MeCab, which needs a dictionary. They get `char` and `13a` instead.
    pub fn for_language(language: &str) -> Self {
        match language {
            "zh" => Self::Chinese,
            "ja" => Self::Character,
            _ => Self::Mteval13a,
        }
    }

    /// The value of sacreBLEU's `--tokenize`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mteval13a => "13a",
            Self::Chinese => "zh",
            Self::Character => "char",
        }
    }

    /// Returns `line` with white space between its tokens.
    fn separate_tokens(self, line: &str) -> String {
        let line = line.trim_end_matches(is_space);
        match self {
            Self::Mteval13a => {
                let line = REPLACEMENTS.iter().fold(line.to_owned(), |line, (old, new)| line.replace(old, new));
                separate_punctuation(&format!(" {line} "), |_| false)
            }
            Self::Chinese => separate_punctuation(line.trim_start_matches(is_space), |character| {
                CHINESE_RANGES.iter().any(|range| range.contains(&character))
            }),
            Self::Character => line.chars().flat_map(|character| [character, ' ']).collect(),
        }
    }
}

/// BLEU over 4-grams, with exponential smoothing. The default tokenizer is `13a`.
#[derive(Clone, Debug, Default)]
pub struct Bleu {
    counts: [NgramCounts; 4],
    tokenizer: BleuTokenizer,
}

impl Bleu {
    /// Creates the statistics of an empty corpus, whose lines `tokenizer` splits.
    pub fn new(tokenizer: BleuTokenizer) -> Self {
        Self { tokenizer, ..Self::default() }
    }

    /// The settings in the notation of sacreBLEU, without its version.
    pub fn format_signature(&self) -> String {
        format!("nrefs:1|case:mixed|eff:no|tok:{}|smooth:exp", self.tokenizer.name())
    }

    /// Adds a translation and its reference.
    pub fn add(&mut self, hypothesis: &str, reference: &str) {
        let [hypothesis, reference] = [hypothesis, reference].map(|line| self.tokenizer.separate_tokens(line));
        self.add_tokens(&split_words(&hypothesis), &split_words(&reference));
    }

    /// Adds a `hypothesis` and a `reference` that are already tokenized.
    pub fn add_tokens<T: Eq + Hash>(&mut self, hypothesis: &[T], reference: &[T]) {
        (1..).zip(&mut self.counts).for_each(|(order, counts)| counts.add(order, hypothesis, reference));
    }

    /// Computes the corpus score, from 0 to 100.
    pub fn score(&self) -> f64 {
        let [unigrams, .., highest_order] = self.counts;
        if unigrams.matches == 0 || highest_order.hypothesis == 0 {
            return 0.0;
        }
        let mut smoothed_matches = 1.0;
        let log_precisions = self.counts.map(|counts| {
            smoothed_matches /= if counts.matches == 0 { 2.0 } else { 1.0 };
            let matches = if counts.matches == 0 { smoothed_matches } else { counts.matches as f64 };
            (matches / counts.hypothesis as f64).ln()
        });
        let log_brevity_penalty = (1.0 - unigrams.reference as f64 / unigrams.hypothesis as f64).min(0.0);
        100.0 * (log_brevity_penalty + log_precisions.iter().sum::<f64>() / log_precisions.len() as f64).exp()
    }
}

/// chrF over 6-grams of characters, without white space.
#[derive(Clone, Debug, Default)]
pub struct Chrf([NgramCounts; 6]);

impl Chrf {
    /// The settings in the notation of sacreBLEU, without its version.
    pub const SIGNATURE: &str = "nrefs:1|case:mixed|eff:yes|nc:6|nw:0|space:no";

    /// Adds a translation and its reference.
    pub fn add(&mut self, hypothesis: &str, reference: &str) {
        let [hypothesis, reference] =
            [hypothesis, reference].map(|text| text.chars().filter(|&c| !is_space(c)).collect::<Vec<_>>());
        for (order, counts) in (1..=reference.len()).zip(&mut self.0) {
            counts.add(order, &hypothesis, &reference);
        }
    }

    /// Computes the corpus score, from 0 to 100.
    pub fn score(&self) -> f64 {
        let orders: Vec<_> = self.0.iter().filter(|counts| counts.hypothesis > 0).collect();
        if orders.iter().all(|counts| counts.matches == 0) {
            return 0.0;
        }
        let compute_mean = |get_total: fn(&NgramCounts) -> usize| {
            orders.iter().map(|counts| counts.matches as f64 / get_total(counts) as f64).sum::<f64>()
                / orders.len() as f64
        };
        let (precision, recall) = (compute_mean(|counts| counts.hypothesis), compute_mean(|counts| counts.reference));
        100.0 * (1.0 + BETA_SQUARED) * precision * recall / (BETA_SQUARED * precision + recall)
    }
}

/// Matches Python's `str.split`, which also splits at the four ASCII separator characters.
fn is_space(character: char) -> bool {
    character.is_whitespace() || ('\x1c'..='\x1f').contains(&character)
}

fn split_words(text: &str) -> Vec<&str> {
    text.split(is_space).filter(|word| !word.is_empty()).collect()
}

/// Puts spaces around ASCII punctuation, except for apostrophes, hyphens in words, and periods and commas in numbers.
/// Also separates each character that `is_token`.
fn separate_punctuation(line: &str, is_token: impl Fn(char) -> bool) -> String {
    let mut text = Vec::new();
    for character in line.chars() {
        let is_separate_token = character.is_ascii_punctuation() && !"'-.,".contains(character) || is_token(character);
        if is_separate_token { text.extend([' ', character, ' ']) } else { text.push(character) }
    }
    let is_period_or_comma = |character| character == '.' || character == ',';
    let text = rewrite_pairs(&text, |a, b| (!a.is_ascii_digit() && is_period_or_comma(b)).then_some([a, ' ', b, ' ']));
    let text = rewrite_pairs(&text, |a, b| (is_period_or_comma(a) && !b.is_ascii_digit()).then_some([' ', a, ' ', b]));
    let text = rewrite_pairs(&text, |a, b| (a.is_ascii_digit() && b == '-').then_some([a, ' ', b, ' ']));
    text.into_iter().collect()
}

/// Applies `rule` to adjacent characters from left to right. Replacements do not overlap.
fn rewrite_pairs(mut text: &[char], rule: impl Fn(char, char) -> Option<[char; 4]>) -> Vec<char> {
    let mut rewritten = Vec::with_capacity(text.len());
    while let [first, rest @ ..] = text {
        let replacement = rest.first().and_then(|&second| rule(*first, second));
        rewritten.extend(replacement.as_ref().map_or(&text[..1], |replacement| replacement));
        text = &rest[usize::from(replacement.is_some())..];
    }
    rewritten
}
