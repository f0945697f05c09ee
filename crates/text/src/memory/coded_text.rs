//! The common form in which a segment and the variants of a unit are compared.

use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization_alignments::UnicodeNormalization;

use super::{CodeKind, MemoryVariant};
use crate::pipeline::literals::{Extraction, Literals, owns_all_objects, push_marker, push_text, split_at_markers};
use crate::pipeline::tags::extract_tags;
use crate::{Marker, MarkerKind, OBJECT_REPLACEMENT, Passage, find_printf_directives};

static NAMED_PLACEHOLDERS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{ ?[A-Za-z0-9_.]+ ?\}\}|[$%]?\{[A-Za-z0-9_.]+\}").expect("the pattern is valid"));

/// A text whose codes, literal tags and placeholders are all markers.
pub(super) struct CodedText {
    /// The `markup` of a marker that is not in `literals` starts at its index in the segment or the variant.
    pub passage: Passage,
    pub literals: Literals,
    /// The text in NFC without markers, with white space only between letters and digits.
    pub key: String,
    /// For each marker, the number of characters before it in `key`, without spaces.
    pub positions: Vec<usize>,
}

impl CodedText {
    pub fn from_segment(segment: &Passage) -> Self {
        let mut passage = segment.clone();
        passage.markers.iter_mut().enumerate().for_each(|(index, marker)| marker.markup = index..index);
        Self::new(passage)
    }

    pub fn from_variant(variant: &MemoryVariant) -> Self {
        let mut passage = Passage::default();
        for (index, (text, code)) in variant.split_at_codes().enumerate() {
            push_text(&mut passage, text);
            let kind = match code.map(|code| code.kind) {
                Some(CodeKind::Open) => MarkerKind::Open,
                Some(CodeKind::Close) => MarkerKind::Close,
                Some(CodeKind::Standalone) => MarkerKind::Object,
                None => break,
            };
            push_marker(&mut passage, &Marker { offset: 0, kind, markup: index..index });
        }
        Self::new(passage)
    }

    fn new(passage: Passage) -> Self {
        let mut literals = Literals::default();
        let passage = extract_tags(&passage, &[], &mut literals).unwrap_or(passage);
        let passage = extract_placeholders(&passage, &mut literals).unwrap_or(passage);
        let (mut key, mut positions, mut position, mut follows_space) = (String::new(), Vec::new(), 0, false);
        for (text, marker) in split_at_markers(&passage) {
            for (character, _) in text.nfc() {
                if character.is_whitespace() || character == OBJECT_REPLACEMENT {
                    follows_space = true;
                    continue;
                }
                let separates_words = character.is_alphanumeric() && key.ends_with(char::is_alphanumeric);
                key.extend((std::mem::take(&mut follows_space) && separates_words).then_some(' '));
                key.push(character);
                position += 1;
            }
            positions.extend(marker.map(|_| position));
        }
        Self { passage, literals, key, positions }
    }

    /// The literal text of the marker at `index`, if it is a tag or a placeholder in the text.
    pub fn get_literal(&self, index: usize) -> Option<&str> {
        self.literals.get_literal(&self.passage.markers[index]).map(|literal| &*literal.text)
    }

    /// Like [`get_literal`](Self::get_literal), but not for a tag.
    pub fn get_placeholder(&self, index: usize) -> Option<&str> {
        self.get_literal(index)
            .filter(|text| self.passage.markers[index].kind == MarkerKind::Object && !text.starts_with(['<', '[']))
    }
}

fn extract_placeholders(passage: &Passage, literals: &mut Literals) -> Option<Passage> {
    let text = &passage.text;
    if !text.contains(['%', '{']) || !owns_all_objects(passage) {
        return None;
    }
    let mut ranges: Vec<_> = find_printf_directives(text).filter(|range| &text[range.clone()] != "%%").collect();
    ranges.extend(NAMED_PLACEHOLDERS.find_iter(text).map(|matched| matched.range()));
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, previous| next.start < previous.end);
    ranges.retain(|range| {
        let next_marker = passage.markers.get(passage.markers.partition_point(|marker| marker.offset <= range.start));
        next_marker.is_none_or(|marker| marker.offset >= range.end)
    });
    let extractions: Vec<_> = ranges.into_iter().map(|range| Extraction::new(range, MarkerKind::Object)).collect();
    Some(literals.extract(passage, &extractions))
}

/// Whether `a` and `b` are equal in NFC, with each run of white space as one space and none at the ends.
pub(super) fn is_equal_after_normalization(a: &str, b: &str) -> bool {
    let normalize = |word: &str| word.nfc().map(|(character, _)| character).collect::<String>();
    a.split_whitespace().map(normalize).eq(b.split_whitespace().map(normalize))
}
