//! The interface through which a format writes a translation into its source.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tolka_text::{MarkerKind, OBJECT_REPLACEMENT, Passage};

/// How translations are written at one range of a source. A value is stored with each record, so it should be small.
pub(crate) trait Syntax: Serialize + DeserializeOwned + 'static {
    /// Returns the text that replaces `splice.range`. No translation may become markup in it.
    fn write(&self, splice: &Splice<'_>) -> String;

    /// Whether the range is replaced even if the passages have no letters or equal their translations, as an empty
    /// target of a bilingual file is.
    fn is_always_written(&self) -> bool {
        false
    }
}

/// A range of the source, with the translations of its passages.
pub(crate) struct Splice<'a> {
    /// The whole text of the file or part.
    pub source: &'a str,
    pub range: Range<usize>,
    pub passages: &'a [Passage],
    /// One for each of `passages`, with the same markers, though possibly in another order.
    pub translations: &'a [Passage],
    pub edits: &'a Edits,
    /// The `labels` of the [`PassageStore`](crate::storage::PassageStore).
    pub labels: &'a BTreeSet<String>,
}

impl Splice<'_> {
    /// The first translation.
    pub fn translation(&self) -> &Passage {
        &self.translations[0]
    }

    /// Whether the format should mark the translations for review.
    pub fn needs_review(&self) -> bool {
        self.translations.iter().any(|translation| translation.needs_review)
    }

    pub fn is_changed(&self) -> bool {
        let mut pairs = self.passages.iter().zip(self.translations);
        pairs.any(|(source, translation)| source.text != translation.text || source.markers != translation.markers)
    }

    /// Appends `range` of the source to `output`, with the records that are nested in it already replaced.
    pub fn copy_source(&self, range: Range<usize>, output: &mut String) {
        self.edits.apply(self.source, range, output);
    }

    /// Returns `translation` with the markup of its markers. `escape_text` appends the text between them.
    pub fn format_passage(&self, translation: &Passage, mut escape_text: impl FnMut(&str, &mut String)) -> String {
        let mut output = String::new();
        for part in split_at_markers(translation) {
            match part {
                PassagePart::Text(text) => escape_text(text, &mut output),
                PassagePart::Marker(marker) => self.copy_source(marker.markup.clone(), &mut output),
            }
        }
        output
    }
}

pub(crate) enum PassagePart<'a> {
    /// It is not empty.
    Text(&'a str),
    Marker(&'a tolka_text::Marker),
}

/// Iterates over the text and the markers of `passage`, without the characters that stand for objects and line breaks.
pub(crate) fn split_at_markers(passage: &Passage) -> impl Iterator<Item = PassagePart<'_>> {
    let mut text_offset = 0;
    passage.markers.iter().map(Some).chain([None]).flat_map(move |marker| {
        let end = marker.map_or(passage.text.len(), |marker| marker.offset.max(text_offset));
        let texts = passage.text[text_offset..end].split(OBJECT_REPLACEMENT).filter(|text| !text.is_empty());
        let is_line_break = marker.is_some_and(|marker| marker.kind == MarkerKind::LineBreak);
        text_offset = end + usize::from(is_line_break && passage.text[end..].starts_with([' ', '\n']));
        texts.map(PassagePart::Text).chain(marker.map(PassagePart::Marker))
    })
}

/// Replacements of disjoint ranges of a source, in source order.
#[derive(Clone, Default)]
pub(crate) struct Edits {
    /// Each range, with the end offset of its replacement in `texts`.
    ranges: Vec<(Range<usize>, usize)>,
    texts: String,
}

impl Edits {
    /// Adds a replacement, which supersedes those inside `range`.
    pub fn push(&mut self, range: Range<usize>, text: String) {
        self.ranges.truncate(self.ranges.partition_point(|(earlier, _)| earlier.end <= range.start));
        self.texts.truncate(self.get_text_offset(self.ranges.len()));
        if self.texts.is_empty() {
            self.texts = text;
        } else {
            self.texts += &text;
        }
        self.ranges.push((range, self.texts.len()));
    }

    pub fn heap_bytes(&self) -> usize {
        self.texts.len() + size_of_val(&self.ranges[..])
    }

    fn get_text_offset(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |previous| self.ranges[previous].1)
    }

    /// Appends `range` of `source` to `output`, with the replacements inside it. An insertion belongs to the range
    /// that ends at its offset.
    fn apply(&self, source: &str, range: Range<usize>, output: &mut String) {
        let is_before = |edit: &Range<usize>| edit.end <= range.start || edit.start < range.start;
        self.apply_from(self.ranges.partition_point(|(edit, _)| is_before(edit)), source, range, output);
    }

    /// Appends the whole of `source` to `output`, with all replacements.
    pub fn apply_all(&self, source: &str, output: &mut String) {
        let replaced_bytes: usize = self.ranges.iter().map(|(range, _)| range.len()).sum();
        output.reserve(source.len() + self.texts.len() - replaced_bytes);
        self.apply_from(0, source, 0..source.len(), output);
    }

    fn apply_from(&self, first_index: usize, source: &str, mut range: Range<usize>, output: &mut String) {
        let mut text_start = self.get_text_offset(first_index);
        for (edit, text_end) in self.ranges[first_index..].iter().take_while(|(edit, _)| edit.end <= range.end) {
            output.extend([&source[range.start..edit.start], &self.texts[text_start..*text_end]]);
            (range.start, text_start) = (edit.end, *text_end);
        }
        *output += &source[range];
    }
}
