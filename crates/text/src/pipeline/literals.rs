//! Replaces ranges of a passage's text with markers, and restores them after translation.

use std::ops::Range;

use crate::{Marker, MarkerKind, OBJECT_REPLACEMENT, Passage};

/// The `markup` of a marker for literal text starts at this offset plus the index of that text. No document is as long.
const LITERAL_MARKUP_START: usize = usize::MAX / 2;

/// A range of text that becomes one marker.
pub(crate) struct Extraction {
    pub range: Range<usize>,
    pub kind: MarkerKind,
    /// The text that follows the marker: U+FFFC for an object, and white space for a line break.
    pub substitute: Option<char>,
}

impl Extraction {
    pub fn new(range: Range<usize>, kind: MarkerKind) -> Self {
        Self { range, kind, substitute: (kind == MarkerKind::Object).then_some(OBJECT_REPLACEMENT) }
    }
}

/// The extracted ranges of one passage, with the markers inside them.
#[derive(Default)]
pub(crate) struct Literals(Vec<Passage>);

impl Literals {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.iter().map(|literal| size_of::<Passage>() + literal.heap_bytes()).sum()
    }

    /// The text that `marker` replaces, or `None` for a marker of the document.
    pub fn get_literal(&self, marker: &Marker) -> Option<&Passage> {
        self.0.get(marker.markup.start.checked_sub(LITERAL_MARKUP_START)?)
    }

    /// Returns `passage` with a marker for each of `extractions`, which must be sorted and disjoint.
    pub fn extract(&mut self, passage: &Passage, extractions: &[Extraction]) -> Passage {
        let (mut output, mut markers) = (Passage::new(passage.line, ""), passage.markers.iter().peekable());
        // At the boundary of a range, only a marker that owns the next character comes after the boundary.
        let mut copy_range = |range: Range<usize>, is_literal: bool, destination: &mut Passage| {
            let is_inside = |marker: &&Marker| {
                let owns_character = matches!(marker.kind, MarkerKind::Object | MarkerKind::LineBreak);
                let is_at_end = marker.offset == range.end && !is_literal;
                marker.offset < range.end || is_at_end && (!owns_character || range.end == passage.text.len())
            };
            while let Some(marker) = markers.next_if(is_inside) {
                let offset = destination.text.len() + marker.offset.saturating_sub(range.start);
                destination.markers.push(Marker { offset, ..marker.clone() });
            }
            destination.text += &passage.text[range];
        };
        let mut copied_offset = 0;
        for Extraction { range, kind, substitute } in extractions {
            let (mut literal, markup_start) = (Passage::default(), LITERAL_MARKUP_START + self.0.len());
            copy_range(copied_offset..range.start, false, &mut output);
            copy_range(range.clone(), true, &mut literal);
            output.markers.push(Marker { offset: output.text.len(), kind: *kind, markup: markup_start..markup_start });
            output.text.extend(*substitute);
            self.0.push(literal);
            copied_offset = range.end;
        }
        copy_range(copied_offset..passage.text.len(), false, &mut output);
        output
    }

    /// Replaces the markers from [`extract`](Self::extract) in `passage` with their text.
    pub fn restore(&self, passage: Passage) -> Passage {
        if self.is_empty() {
            return passage;
        }
        let mut output = Passage { needs_review: passage.needs_review, ..Passage::new(passage.line, "") };
        let mut skips_space = false;
        for (text, marker) in split_at_markers(&passage) {
            push_text(&mut output, text.strip_prefix([' ', '\n']).filter(|_| skips_space).unwrap_or(text));
            skips_space &= text.is_empty();
            let Some(marker) = marker else { break };
            match self.get_literal(marker) {
                Some(literal) => {
                    skips_space |= marker.kind == MarkerKind::LineBreak;
                    match literal.markers.iter().any(|inner| self.get_literal(inner).is_some()) {
                        true => output.append(&self.restore(literal.clone())),
                        false => output.append(literal),
                    }
                }
                None => push_marker(&mut output, marker),
            }
        }
        output
    }
}

/// Iterates over the markers of `passage`, each with the text before it. The last text has no marker.
pub(crate) fn split_at_markers(passage: &Passage) -> impl Iterator<Item = (&str, Option<&Marker>)> {
    let mut start = 0;
    passage.markers.iter().map(Some).chain([None]).map(move |marker| {
        let end = marker.map_or(passage.text.len(), |marker| marker.offset.max(start));
        (&passage.text[std::mem::replace(&mut start, end)..end], marker)
    })
}

/// Appends `text` without U+FFFC, which only [`push_marker`] adds.
pub(crate) fn push_text(passage: &mut Passage, text: &str) {
    passage.text.extend(text.split(OBJECT_REPLACEMENT));
}

/// Appends `marker`, and U+FFFC if it is an object.
pub(crate) fn push_marker(passage: &mut Passage, marker: &Marker) {
    passage.markers.push(Marker { offset: passage.text.len(), ..marker.clone() });
    passage.text.extend((marker.kind == MarkerKind::Object).then_some(OBJECT_REPLACEMENT));
}

/// Whether each U+FFFC in `passage` belongs to a marker. One in plain text does not, so restoring would drop it.
pub(crate) fn owns_all_objects(passage: &Passage) -> bool {
    let object_count = passage.markers.iter().filter(|marker| marker.kind == MarkerKind::Object).count();
    passage.text.matches(OBJECT_REPLACEMENT).count() == object_count
}

/// For each of `kinds` that opens or closes a pair, the index of the other marker of that pair.
pub(crate) fn find_partners(kinds: impl IntoIterator<Item = MarkerKind>) -> Vec<Option<usize>> {
    let (mut partners, mut open_indices) = (Vec::new(), Vec::new());
    for (index, kind) in kinds.into_iter().enumerate() {
        let open_index = open_indices.pop_if(|_| kind == MarkerKind::Close);
        partners.push(open_index);
        open_index.into_iter().for_each(|open_index: usize| partners[open_index] = Some(index));
        open_indices.extend((kind == MarkerKind::Open).then_some(index));
    }
    partners
}
