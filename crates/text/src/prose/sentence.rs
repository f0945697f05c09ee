//! Prepares a sentence for the model. Its typography is normalized, out-of-vocabulary characters are substituted or
//! protected, and protected spans are replaced by placeholders.

use std::ops::Range;

use super::glossary::TargetTerm;
use super::masked::{MaskedSentence, Placeholder, SourceStyle};
use super::normalization::{self, Edits, shift_range};
use super::script::{has_letters, is_word_character};
use super::spans::{ProtectedSpan, SpanKind, TermMatch};
use super::visible_terms::VisibleTerm;
use super::{RetryOptions, Segmenter, counts, guards, unsupported};
use crate::{Passage, Vocabulary};

type FindRanges = fn(&str) -> Vec<Range<usize>>;

/// A sentence and its protected spans, which bypass the model.
pub struct Sentence {
    /// The normalized text.
    source: Passage,
    /// The text before normalization, if it differs.
    original: Option<Passage>,
    /// The spans that apply without a glossary.
    spans: Vec<ProtectedSpan>,
    /// The glossary terms. A span is either inside a term or disjoint from it.
    terms: Vec<(Range<usize>, TargetTerm)>,
    /// The character ranges that are substituted in the model's input, with their replacements.
    substitutions: Edits,
    is_uppercase: bool,
    is_english: bool,
    has_unsupported_script: bool,
    /// The text that was last encoded, and its ids.
    encoded: (String, Vec<u32>),
}

/// The form of the placeholders that replace protected spans in the model's input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PlaceholderStyle {
    /// `X1`, `X2` and so on, or a number for a count.
    #[default]
    Numbered,
    /// `QX`, `ZX` and so on.
    Lettered,
    /// No placeholders, for a model that copies neither form. The spans are inserted after decoding.
    Omitted,
}

/// The form of a glossary term in the model's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TermStyle {
    /// The source term, as without a glossary.
    Source,
    /// The target term, which the model may copy and inflect.
    Target,
    /// A placeholder, which the target term replaces in the output.
    Placeholder,
}

impl Sentence {
    pub(super) fn new(source: Passage, matches: Vec<ProtectedSpan>, segmenter: &Segmenter) -> Self {
        let (mut spans, mut terms) = (Vec::new(), Vec::new());
        for ProtectedSpan { range, kind } in matches {
            let SpanKind::Term(term) = kind else {
                spans.push(ProtectedSpan { range, kind });
                continue;
            };
            spans.extend(term.inner_spans.into_iter().map(|inner| ProtectedSpan {
                range: range.start + inner.range.start..range.start + inner.range.end,
                ..inner
            }));
            terms.push((range, term.target));
        }
        let mut sentence = Self {
            source,
            original: None,
            spans,
            terms,
            substitutions: Edits::new(),
            is_uppercase: false,
            is_english: segmenter.language == "en",
            has_unsupported_script: false,
            encoded: Default::default(),
        };
        // A span may be of any length, and tokenizing it would cost many times its size.
        if sentence.needs_model() {
            sentence.normalize(segmenter);
            sentence.protect_unsupported(&segmenter.vocabulary);
        }
        sentence
    }

    fn normalize(&mut self, Segmenter { vocabulary, language, .. }: &Segmenter) {
        self.edit_source(normalization::list_character_edits(&self.source.text, self.iter_gaps()));
        self.is_uppercase = normalization::is_uppercase(&self.source.text, self.iter_gaps());
        if self.is_uppercase {
            let mut edits =
                normalization::list_truecasing_edits(&self.source.text, self.iter_gaps(), vocabulary, language);
            // A word with markup or a term boundary inside it keeps its length, or else its capitals.
            let term_offsets = self.terms.iter().flat_map(|(range, _)| [range.start, range.end]);
            let offsets: Vec<_> = self.source.markers.iter().map(|marker| marker.offset).chain(term_offsets).collect();
            edits.retain(|(word, _)| !offsets.iter().any(|&offset| word.start < offset && offset < word.end));
            self.edit_source(edits);
        }
    }

    fn edit_source(&mut self, edits: Edits) {
        if !edits.is_empty() {
            let term_ranges = self.terms.iter_mut().map(|(range, _)| range);
            for range in self.spans.iter_mut().map(|span| &mut span.range).chain(term_ranges) {
                *range = shift_range(range, &edits);
            }
            let edited = self.source.apply_edits(&edits).0;
            self.original.get_or_insert(std::mem::replace(&mut self.source, edited));
        }
    }

    /// Substitutes or protects the words and symbols that `vocabulary` lacks.
    fn protect_unsupported(&mut self, vocabulary: &Vocabulary) {
        let text = &self.source.text;
        self.encoded = (text.clone(), vocabulary.encode(text));
        let mut words = Vec::new();
        for (range, fallback) in unsupported::find_unsupported((text, &self.encoded.1), self.iter_gaps(), vocabulary) {
            match fallback {
                Some(replacement) => self.substitutions.push((range, replacement.into())),
                None => words.push(range),
            }
        }
        if words.is_empty() {
            return;
        }
        self.spans.extend(words.iter().map(|range| ProtectedSpan { range: range.clone(), kind: SpanKind::Copied }));
        self.spans.sort_by_key(|span| span.range.start);
        let is_inside_word = |offset: usize| words.iter().any(|word| word.start < offset && offset < word.end);
        self.terms.retain(|(range, _)| !is_inside_word(range.start) && !is_inside_word(range.end));
        let words = words.iter().filter(|word| !self.terms.iter().any(|(term, _)| term.contains(&word.start)));
        self.has_unsupported_script = unsupported::has_unsupported_script(
            text,
            words.map(|word| &text[word.clone()]),
            self.iter_gaps().map(|gap| &text[gap]),
        );
    }

    /// The ids of `text`, which is a form of this sentence, in the `vocabulary` of its segmenter.
    ///
    /// Most sentences reach the model as they are, and so are encoded only once.
    pub fn encode(&mut self, vocabulary: &Vocabulary, text: &str) -> &[u32] {
        if self.encoded.0 != text {
            self.encoded = (text.into(), vocabulary.encode(text));
        }
        &self.encoded.1
    }

    /// Whether the model's input would be too long for `segmenter`.
    pub(super) fn exceeds_token_limit(&mut self, Segmenter { vocabulary, max_tokens, .. }: &Segmenter) -> bool {
        let mut count_tokens = |style| {
            let text = self.mask(RetryOptions::default(), &vec![style; self.terms.len()], "").model_input();
            (self.encode(vocabulary, &text).len(), self.terms.is_empty())
        };
        // The limit leaves a third of the model's positions for a longer translation, and so for longer placeholders.
        let (token_count, has_no_terms) = count_tokens(TermStyle::Source);
        token_count > *max_tokens
            || !has_no_terms && count_tokens(TermStyle::Placeholder).0 > max_tokens.saturating_add(max_tokens / 3)
    }

    /// Iterates over the byte ranges between the spans.
    fn iter_gaps(&self) -> impl Iterator<Item = Range<usize>> {
        iter_gaps(&self.spans, self.source.text.len())
    }

    /// The text of the sentence, as its passage has it.
    pub fn text(&self) -> &str {
        &self.original.as_ref().unwrap_or(&self.source).text
    }

    /// The heap size of the text, the markers and the span outputs, in bytes.
    pub fn heap_bytes(&self) -> usize {
        let span_bytes = self.spans.iter().map(|span| span.range.len());
        self.source.heap_bytes() + span_bytes.chain(self.iter_target_terms().map(|(term, _)| term.len())).sum::<usize>()
    }

    /// The translation of each glossary term in the sentence, and whether it must appear without inflection.
    pub fn iter_target_terms(&self) -> impl ExactSizeIterator<Item = (&str, bool)> {
        self.terms.iter().map(|(_, term)| (&*term.text, term.is_verbatim))
    }

    /// Whether the vocabulary lacks the script of the sentence, so that its translation is a copy.
    pub fn has_unsupported_script(&self) -> bool {
        self.has_unsupported_script
    }

    /// Whether the sentence has words other than its spans and one term. Different terms need the model to order them.
    fn needs_model(&self) -> bool {
        let text = &self.source.text;
        let has_words = |spans: &[ProtectedSpan]| iter_gaps(spans, text.len()).any(|gap| has_letters(&text[gap]));
        let has_one_term = self.terms.windows(2).all(|pair| pair[0].1.text == pair[1].1.text);
        match has_one_term && !self.terms.is_empty() {
            true => has_words(&self.list_spans(&vec![TermStyle::Placeholder; self.terms.len()])),
            false => has_words(&self.spans),
        }
    }

    /// Returns the translation if the sentence needs no model and no warning.
    pub(super) fn translate_without_model(&self) -> Option<Passage> {
        if self.has_unsupported_script || self.needs_model() {
            return None;
        }
        let edits: Vec<_> = self.terms.iter().map(|(range, term)| (range.clone(), &*term.text)).collect();
        Some(match &self.original {
            Some(original) if edits.is_empty() => original.clone(),
            _ => self.source.apply_edits(&edits).0,
        })
    }

    /// Whether the sentence has a span or a number that must appear in the translation even at the cost of quality.
    pub fn has_forced_content(&self) -> bool {
        let text = &self.source.text;
        !self.spans.is_empty()
            || guards::find_numbers(text).into_iter().any(|number| guards::is_number_forced(&text[number]))
    }

    /// Replaces the spans and all terms with placeholders in `style`. With `protect_numbers`, numbers are replaced too.
    pub fn mask_spans(&self, style: PlaceholderStyle, protect_numbers: bool) -> MaskedSentence {
        let options =
            RetryOptions { placeholder_style: style, protects_numbers: protect_numbers, ..Default::default() };
        self.mask(options, &vec![TermStyle::Placeholder; self.terms.len()], "")
    }

    /// Builds the model's input for an attempt with `options`. `term_styles` has an entry for each term.
    /// `target_language` is an ISO 639-1 code, or empty if it is unknown.
    pub fn mask(&self, options: RetryOptions, term_styles: &[TermStyle], target_language: &str) -> MaskedSentence {
        let (text, spans) = (&self.source.text, self.merge_spans(options, term_styles));
        let (mut placeholders, mut edits) = (Vec::new(), Edits::new());
        let mut names = generate_placeholder_names(options.placeholder_style, text, &self.terms);
        for (index, span) in spans.iter().enumerate() {
            let mut output = text[span.range.clone()].to_owned();
            if let SpanKind::Term(term) = &span.kind {
                output.clone_from(&term.target.text);
                let term_index = self.terms.partition_point(|(range, _)| range.start < span.range.start);
                if term_styles[term_index] == TermStyle::Target {
                    edits.push((span.range.clone(), output));
                    continue;
                }
                if self.is_uppercase && !term.target.is_verbatim {
                    output = normalization::to_uppercase(&output, target_language);
                }
            }
            let sample = self.select_count_sample(span, options.placeholder_style, &placeholders);
            let name = sample.or_else(|| names.next()).expect("the sequence of names is infinite");
            let follows_span = index > 0 && spans[index - 1].range.end == span.range.start;
            let precedes_span = spans.get(index + 1).is_some_and(|next| next.range.start == span.range.end);
            let added_spaces = [
                text[..span.range.start].ends_with(is_word_character) || follows_span,
                text[span.range.end..].starts_with(is_word_character) && !precedes_span,
            ];
            let [left, right] = added_spaces.map(|has_added_space| if has_added_space { " " } else { "" });
            edits.push((span.range.clone(), format!("{left}{name}{right}")));
            // The unit after a number is translated and may become a separate word, so the space around a number is
            // kept.
            let is_number = span.kind == SpanKind::Copied
                && !self.spans.iter().any(|original| span.range.contains(&original.range.start));
            let added_spaces = added_spaces.map(|has_added_space| has_added_space && !is_number);
            placeholders.push(Placeholder {
                name,
                output,
                added_spaces,
                is_positional: span.kind == SpanKind::Positional,
            });
        }
        let heading_edits = self.list_heading_edits(options.is_heading);
        for (range, replacement) in self.substitutions.iter().chain(&heading_edits) {
            if !edits.iter().any(|(other, _)| other.contains(&range.start)) {
                edits.push((range.clone(), replacement.clone()));
            }
        }
        edits.sort_by_key(|(range, _)| range.start);

        let styled_terms = self.terms.iter().zip(term_styles).enumerate();
        let visible_terms = styled_terms.filter(|(_, (_, style))| **style != TermStyle::Placeholder);
        let visible_terms = visible_terms.map(|(index, ((range, target), &style))| {
            // A number or a run of spans may extend beyond the term.
            let overlapping = edits.iter().filter(|(other, _)| other.start < range.end && range.start < other.end);
            let range = overlapping.fold(range.clone(), |a, (b, _)| a.start.min(b.start)..a.end.max(b.end));
            VisibleTerm { index, range: shift_range(&range, &edits), target: target.clone(), style }
        });
        let is_edited = self.original.is_some() || !edits.is_empty() || text.contains(normalization::NO_BREAK_SPACES);
        let style = SourceStyle {
            original: is_edited.then(|| self.original.as_ref().unwrap_or(&self.source).clone()),
            replaces_terms: term_styles.iter().any(|&style| style != TermStyle::Source),
            uppercase_language: self.is_uppercase.then(|| target_language.into()),
            lacks_period: edits.last().is_some_and(|(range, new)| range.end == text.len() && new.is_empty()),
            has_unsupported_script: self.has_unsupported_script,
            has_forced_content: self.has_forced_content() || term_styles.contains(&TermStyle::Placeholder),
        };
        MaskedSentence::new(self.source.apply_edits(&edits).0, placeholders, visible_terms.collect(), options, style)
    }

    /// Returns a number as the placeholder of `span`, if it is a count and neither the text nor `placeholders` has it.
    fn select_count_sample(
        &self,
        span: &ProtectedSpan,
        style: PlaceholderStyle,
        placeholders: &[Placeholder],
    ) -> Option<String> {
        let text = &self.source.text;
        if style != PlaceholderStyle::Numbered || !self.is_english {
            return None;
        }
        let is_unused = |sample: &str| {
            self.iter_gaps().all(|gap| !text[gap].contains(sample))
                && self.iter_target_terms().all(|(term, _)| !term.contains(sample))
                && placeholders.iter().all(|placeholder| placeholder.name != sample)
        };
        let samples = counts::list_count_samples(&text[span.range.clone()], &text[span.range.end..]);
        samples.iter().copied().find(|&sample| is_unused(sample)).map(String::from)
    }

    /// Lists the edits that capitalize the sentence and remove its final period, if `is_heading` is set.
    fn list_heading_edits(&self, is_heading: bool) -> Edits {
        let text = &self.source.text;
        let initial = &text[..text.ceil_char_boundary(1)];
        let body = text.strip_suffix('.').filter(|body| body.ends_with(char::is_alphanumeric));
        let capital = initial.starts_with(char::is_lowercase).then(|| (0..initial.len(), initial.to_uppercase()));
        let period = body.map(|body| (body.len()..text.len(), String::new()));
        capital.into_iter().chain(period).filter(|_| is_heading).collect()
    }

    /// Returns the spans in order, in which each term that is not in its source form replaces those inside it.
    fn list_spans(&self, term_styles: &[TermStyle]) -> Vec<ProtectedSpan> {
        let terms = self.terms.iter().zip(term_styles).filter(|&(_, &style)| style != TermStyle::Source);
        let to_span = |((range, target), _): (&(Range<usize>, TargetTerm), _)| ProtectedSpan {
            range: range.clone(),
            kind: SpanKind::Term(Box::new(TermMatch { target: target.clone(), inner_spans: Vec::new() })),
        };
        let mut spans: Vec<_> = terms.map(to_span).chain(self.spans.iter().cloned()).collect();
        spans.sort_by_key(|span| span.range.start);
        spans.dedup_by(|next, span| next.range.start < span.range.end);
        spans
    }

    /// Returns the spans, with adjacent ones merged where possible, since the model copies fewer placeholders more
    /// reliably.
    fn merge_spans(&self, options: RetryOptions, term_styles: &[TermStyle]) -> Vec<ProtectedSpan> {
        let (text, mut spans) = (&self.source.text, self.list_spans(term_styles));
        let finders: [(bool, FindRanges); 2] =
            [(options.protects_numbers, guards::find_numbers), (options.protects_units, guards::find_units)];
        for (_, find_ranges) in finders.into_iter().filter(|&(is_enabled, _)| is_enabled) {
            for gap in iter_gaps(&spans, text.len()).collect::<Vec<_>>() {
                spans.extend(find_ranges(&text[gap.clone()]).into_iter().map(|range| ProtectedSpan {
                    range: gap.start + range.start..gap.start + range.end,
                    kind: SpanKind::Copied,
                }));
            }
            spans.sort_by_key(|span| span.range.start);
        }
        spans.dedup_by(|next, span| {
            let between = span.range.end..next.range.start;
            let has_marker =
                self.source.markers.iter().any(|marker| (between.start..=between.end).contains(&marker.offset));
            let is_copied = |span: &ProtectedSpan| matches!(span.kind, SpanKind::Copied | SpanKind::Emoji);
            let is_joined = is_copied(span) && is_copied(next) && !has_marker && text[between].trim().is_empty();
            span.range.end = if is_joined { next.range.end } else { span.range.end };
            is_joined
        });
        spans
    }
}

/// Iterates over the byte ranges between the sorted `spans` of a text of `length` bytes.
fn iter_gaps(spans: &[ProtectedSpan], length: usize) -> impl Iterator<Item = Range<usize>> {
    let starts = std::iter::once(0).chain(spans.iter().map(|span| span.range.end));
    let ends = spans.iter().map(|span| span.range.start).chain([length]);
    starts.zip(ends).map(|(start, end)| start..end)
}

/// Generates an infinite sequence of placeholder names that occur neither in `text` nor in the translations of
/// `terms`. One is a prefix of another only if a digit follows.
fn generate_placeholder_names(
    style: PlaceholderStyle,
    text: &str,
    terms: &[(Range<usize>, TargetTerm)],
) -> impl Iterator<Item = String> {
    let pairs = "XKJW".chars().flat_map(|second| "QZV".chars().map(move |first| format!("{first}{second}")));
    let lettered = pairs.take(if style == PlaceholderStyle::Lettered { usize::MAX } else { 0 });
    let numbered = (1..).map(|number| format!("X{number}"));
    lettered
        .chain(numbered)
        .filter(|name| !text.contains(name) && !terms.iter().any(|(_, term)| term.text.contains(name)))
}
