//! A sentence whose protected spans are replaced by placeholders, and the restoration of the spans in the model's
//! output.

use std::ops::Range;

use super::PlaceholderStyle;
use super::alignment::{Attention, SegmentedText, WordAlignment, split_runs};
use super::guards::{self, Comparison, GuardReport, ModelOutput, RetryOptions};
use super::markup_projection::MarkupProjector;
use super::normalization::{self, NO_BREAK_SPACES};
use super::script::{has_letters, is_unspaced};
use super::visible_terms::VisibleTerm;
use crate::Passage;
use crate::passage::OBJECT_REPLACEMENT;

/// A sentence whose protected spans are replaced by placeholders.
pub struct MaskedSentence {
    /// The source text, with a placeholder for each span.
    pub(super) source: Passage,
    placeholders: Vec<Placeholder>,
    pub(super) visible_terms: Vec<VisibleTerm>,
    options: RetryOptions,
    style: SourceStyle,
    /// Whether the placeholders are removed from the model's input.
    omits_placeholders: bool,
}

/// What masking and normalization have removed from a sentence.
#[derive(Default)]
pub(super) struct SourceStyle {
    /// The sentence as its passage has it, if the model's input differs.
    pub original: Option<Passage>,
    /// Whether a glossary term was replaced, so that a copy of the model's input is not a copy of `original`.
    pub replaces_terms: bool,
    /// The target language, if the translation must be in capitals.
    pub uppercase_language: Option<String>,
    /// Whether the final period was removed.
    pub lacks_period: bool,
    pub has_unsupported_script: bool,
    pub has_forced_content: bool,
}

/// The placeholder of a protected span, and the text that replaces it in the output.
pub(super) struct Placeholder {
    pub name: String,
    pub output: String,
    /// Whether a space was inserted before and after the placeholder, to separate it from a word.
    pub added_spaces: [bool; 2],
    pub is_positional: bool,
}

impl Placeholder {
    fn find_occurrences(&self, text: &str) -> Vec<Range<usize>> {
        let ranges = text.match_indices(&self.name).map(|(offset, name)| offset..offset + name.len());
        // The number for a count can also be the end of another number or of another placeholder.
        let is_number = self.name.starts_with(|c: char| c.is_ascii_digit());
        let is_suffix = |range: &Range<usize>| {
            is_number && text[..range.start].ends_with(|c: char| c.is_ascii_digit() || c.eq_ignore_ascii_case(&'x'))
        };
        ranges
            .filter(|range| !is_suffix(range) && !text[range.end..].starts_with(|c: char| c.is_ascii_digit()))
            .collect()
    }
}

impl MaskedSentence {
    pub(super) fn new(
        source: Passage,
        placeholders: Vec<Placeholder>,
        visible_terms: Vec<VisibleTerm>,
        options: RetryOptions,
        style: SourceStyle,
    ) -> Self {
        let omits_placeholders = options.placeholder_style == PlaceholderStyle::Omitted;
        Self { source, placeholders, visible_terms, options, style, omits_placeholders }
    }

    /// Returns the text for the model to translate.
    pub fn model_input(&self) -> String {
        self.prepare_input(&self.source.text)
    }

    pub(super) fn prepare_input(&self, text: &str) -> String {
        let text = text.replace(NO_BREAK_SPACES, " ");
        if self.omits_placeholders { self.remove_placeholders(&text, 0) } else { text }
    }

    /// The line on which its passage starts.
    pub fn line(&self) -> usize {
        self.source.line
    }

    /// Whether [`restore`](Self::restore) will have to position markers or omitted placeholders, for which it uses
    /// attention.
    pub fn needs_attention(&self) -> bool {
        !self.source.markers.is_empty() || self.omits_placeholders && !self.placeholders.is_empty()
    }

    /// Runs the guards on the model's `output`.
    pub fn check_output<'a>(&self, output: impl Into<ModelOutput<'a>>) -> GuardReport {
        let model_output = output.into();
        let [source, output] = [&self.source.text, model_output.text].map(|text| self.remove_placeholders(text, 0));
        let (length, output) = (output.len(), guards::remove_loops(&source, output));
        guards::run_guards(&Comparison {
            source: &source,
            output: &output,
            model_output,
            has_loop: output.len() < length,
            lost_spans: self.describe_lost_spans(model_output.text),
            span_count: self.placeholders.len(),
            has_forced_content: self.style.has_forced_content,
            has_unsupported_script: self.style.has_unsupported_script,
            options: self.options,
        })
    }

    /// Describes each span whose placeholder is missing from `output`, duplicated or out of order.
    fn describe_lost_spans(&self, output: &str) -> Vec<String> {
        let mut last_positional = 0;
        let is_lost = |placeholder: &&Placeholder| match &placeholder.find_occurrences(output)[..] {
            [range] if placeholder.is_positional => std::mem::replace(&mut last_positional, range.start) > range.start,
            ranges => ranges.len() != 1,
        };
        let describe = |Placeholder { output, .. }: &Placeholder| {
            if output.contains(OBJECT_REPLACEMENT) { "an element".into() } else { format!("{output:?}") }
        };
        self.placeholders.iter().filter(is_lost).map(describe).collect()
    }

    /// Converts the model's `output` into the final translation. For any `output`, each span and each marker occurs
    /// exactly once. A copy of the model's input gives exactly the source.
    pub fn restore(&self, output: &str, attention: Option<Attention<'_>>) -> Passage {
        let SourceStyle { original, replaces_terms, uppercase_language, lacks_period, .. } = &self.style;
        let is_copy = self.style.has_unsupported_script
            || !has_letters(&self.remove_placeholders(output, 0))
            || output.split_whitespace().eq(self.model_input().split_whitespace());
        let original = original.as_ref().unwrap_or(&self.source);
        if is_copy && !replaces_terms {
            return original.clone();
        }
        let mut translation = if is_copy { self.source.clone() } else { self.align_output(output, attention) };
        if !is_copy && self.source.text.contains(NO_BREAK_SPACES) {
            translation = normalization::restore_no_break_spaces(&translation, &self.source.text);
        }
        if let Some(language) = uppercase_language {
            let verbatim_terms = self.visible_terms.iter().filter(|term| term.target.is_verbatim);
            let kept_texts: Vec<_> = verbatim_terms.map(|term| &*term.target.text).chain([&*original.text]).collect();
            translation = normalization::restore_uppercase(&translation, &kept_texts, language);
        }
        if !self.placeholders.is_empty() {
            translation = self.substitute_spans(&translation, self.find_placeholders(&translation.text));
        }
        if *lacks_period {
            normalization::restore_period(&mut translation);
        }
        translation
    }

    /// Cleans `output`, inserts its missing placeholders, and projects the markers of the source onto it.
    pub(super) fn align_output(&self, output: &str, attention: Option<Attention<'_>>) -> Passage {
        if self.placeholders.is_empty() && self.source.markers.is_empty() {
            return Passage::new(self.source.line, &self.clean_output(output));
        }
        let (cleaned, placeholder_ranges) = (self.clean_output(output), self.find_placeholders(&self.source.text));
        let attention = attention.filter(|_| cleaned == output.trim());
        let marker_offsets: Vec<_> = self.source.markers.iter().map(|marker| marker.offset).collect();
        let hidden_offsets: Vec<_> =
            placeholder_ranges.iter().map(|range| range.start).filter(|_| self.omits_placeholders).collect();
        let source = SegmentedText::new(&self.source.text, &placeholder_ranges, &marker_offsets, &hidden_offsets);

        let (text, inserted_offsets) = self.insert_missing_placeholders(&cleaned, &source, attention);
        let ranges = self.find_placeholders(&text);
        let mut markers = Vec::new();
        if !self.source.markers.is_empty() {
            let target = SegmentedText::new(&text, &ranges, &[], &inserted_offsets);
            let mut origins = vec![None; target.len()];
            for (source_range, target_range) in placeholder_ranges.iter().zip(&ranges) {
                if let Some(origin) = origins.get_mut(target.count_words_before(target_range.start)) {
                    origin.get_or_insert(source.count_words_before(source_range.start));
                }
            }
            let alignment = WordAlignment::new(&source, &target, attention);
            markers = MarkupProjector { source: &source, target: &target, alignment: &alignment, origins }
                .project_markers(&self.source.markers);
        }
        Passage { text, line: self.source.line, markers, needs_review: false }
    }

    /// Returns the range of the first occurrence of each placeholder that occurs in `text`.
    fn find_placeholders(&self, text: &str) -> Vec<Range<usize>> {
        self.placeholders
            .iter()
            .filter_map(|placeholder| placeholder.find_occurrences(text).into_iter().next())
            .collect()
    }

    /// Removes all but the first `keep_count` occurrences of each placeholder from `text`.
    fn remove_placeholders(&self, text: &str, keep_count: usize) -> String {
        let mut text = text.to_owned();
        for placeholder in &self.placeholders {
            for range in placeholder.find_occurrences(&text).into_iter().skip(keep_count).rev() {
                let precedes_word = text[range.end..].starts_with(char::is_alphanumeric);
                text.replace_range(
                    if precedes_word { range.start } else { text[..range.start].trim_end().len() }..range.end,
                    "",
                );
            }
        }
        text
    }

    /// Removes line breaks, loops, and hallucinated or duplicate placeholders from `output`. Returns the source if
    /// `output` has no words.
    pub(super) fn clean_output(&self, output: &str) -> String {
        let mut text =
            guards::remove_loops(&self.source.text, output.replace(OBJECT_REPLACEMENT, "").replace(['\n', '\r'], " "));
        for word in self.find_hallucinated_placeholders(&text).into_iter().rev() {
            text.replace_range(text[..word.start].trim_end().len()..word.end, "");
        }
        let has_words = has_letters(&self.remove_placeholders(&text, 0));
        if has_words { self.remove_placeholders(&text, 1).trim().into() } else { self.source.text.clone() }
    }

    /// Returns the words of `text` that look like placeholders but are not in the source.
    fn find_hallucinated_placeholders(&self, text: &str) -> Vec<Range<usize>> {
        if self.placeholders.is_empty() {
            return Vec::new();
        }
        let is_name = |word: &str| word.strip_prefix(['X', 'x']).is_some_and(|number| number.parse::<u8>().is_ok());
        let mut words = split_runs(text, |before, _, after| before.is_alphanumeric() && after.is_alphanumeric());
        words.retain(|word| is_name(&text[word.clone()]) && !self.source.text.contains(&text[word.clone()]));
        words
    }

    /// Inserts the placeholders that are missing from `text`, and also returns their start offsets.
    fn insert_missing_placeholders(
        &self,
        text: &str,
        source: &SegmentedText<'_>,
        attention: Option<Attention<'_>>,
    ) -> (String, Vec<usize>) {
        let missing: Vec<_> =
            self.placeholders.iter().filter(|placeholder| placeholder.find_occurrences(text).is_empty()).collect();
        if missing.is_empty() {
            return (text.into(), Vec::new());
        }
        let target = SegmentedText::new(text, &self.find_placeholders(text), &[], &[]);
        let alignment = WordAlignment::new(source, &target, attention);
        let get_gap_offset = |gap_index: usize| gap_index.checked_sub(1).map_or(0, |word| target.ranges[word].end);
        let last_gap = (0..target.len())
            .rfind(|&word| target.get_word(word).contains(char::is_alphanumeric))
            .map_or(0, |word| word + 1);
        let is_gap = |&gap_index: &usize| {
            let next = text[get_gap_offset(gap_index)..].chars().next().unwrap_or(' ');
            gap_index == 0 || gap_index == last_gap || next.is_whitespace() || is_unspaced(next)
        };
        let create_insertion = |placeholder: &&Placeholder| {
            let origin = placeholder
                .find_occurrences(source.text)
                .first()
                .map_or(0, |range| source.count_words_before(range.start));
            let offset = alignment.find_best_split(origin, (0..=last_gap).filter(is_gap)).map_or(0, get_gap_offset);
            (
                offset..offset,
                if offset == 0 { format!("{} ", placeholder.name) } else { format!(" {}", placeholder.name) },
            )
        };
        let mut edits: Vec<_> = missing.iter().map(create_insertion).collect();
        edits.sort_by_key(|(edit_range, _)| edit_range.start);
        let (passage, ranges) = Passage::from_text(text).apply_edits(&edits);
        let starts =
            ranges.iter().zip(&edits).map(|(range, (edit_range, _))| range.start + usize::from(edit_range.start > 0));
        (passage.text, starts.collect())
    }

    /// Replaces the placeholders at `ranges` in `passage` with the output of their spans.
    fn substitute_spans(&self, passage: &Passage, ranges: Vec<Range<usize>>) -> Passage {
        let mut ranges: Vec<_> = ranges.into_iter().zip(&self.placeholders).collect();
        ranges.sort_by_key(|(range, _)| range.start);
        // A program fills positional format specifiers in source order, whatever the word order of the translation.
        let mut positional = self.placeholders.iter().filter(|placeholder| placeholder.is_positional);
        let (mut edits, mut edited_end) = (Vec::new(), 0);
        for (range, placeholder) in ranges {
            let placeholder =
                if placeholder.is_positional { positional.next().unwrap_or(placeholder) } else { placeholder };
            let before =
                placeholder.added_spaces[0] && range.start > edited_end && passage.text[..range.start].ends_with(' ');
            let after = placeholder.added_spaces[1] && passage.text[range.end..].starts_with(' ');
            edits.extend(before.then(|| (range.start - 1..range.start, "")));
            edits.push((range.clone(), &*placeholder.output));
            edits.extend(after.then(|| (range.end..range.end + 1, "")));
            edited_end = range.end + usize::from(after);
        }
        passage.apply_edits(&edits).0
    }
}
