//! Text with markup positions: the unit that a document passes to a translator and gets back.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// U+FFFC, which represents an opaque inline element in the text, such as a `code` element.
pub const OBJECT_REPLACEMENT: char = '\u{FFFC}';

/// Running text, such as a paragraph or a subtitle. Its translation is a passage with the same markers, so passages can
/// go through several translators in sequence.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Passage {
    /// The text, without markup or escapes.
    pub text: String,
    /// The 1-based line of the document on which the passage starts.
    pub line: usize,
    /// Sorted by offset.
    pub markers: Vec<Marker>,
    /// Whether a person should review this translation, which a format may record in its own way.
    pub needs_review: bool,
}

/// A byte offset in a passage at which its document has markup.
#[derive(Clone, Debug, PartialEq)]
pub struct Marker {
    /// The byte offset in the text.
    pub offset: usize,
    /// What the markup does there.
    pub kind: MarkerKind,
    /// The byte range of the markup in the document.
    pub markup: Range<usize>,
}

/// The kind of markup at a [`Marker`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MarkerKind {
    /// An opening tag. It and its matching `Close` move with the words between them.
    Open,
    /// A closing tag.
    Close,
    /// Markup without content, such as an image or a comment. It moves with the adjacent word.
    Standalone,
    /// Moves with the [`OBJECT_REPLACEMENT`] after it.
    Object,
    /// A line break, which replaces the white space after it.
    LineBreak,
    /// Markup that no other marker may be reordered across, such as an unmatched tag.
    Barrier,
}

impl Passage {
    /// Creates a passage without markers that starts on `line`.
    pub fn new(line: usize, text: &str) -> Self {
        Self { line, ..Self::from_text(text) }
    }

    /// Creates a passage without markers.
    pub fn from_text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// The heap size of the text and the markers, in bytes.
    pub fn heap_bytes(&self) -> usize {
        self.text.len() + size_of_val(&self.markers[..])
    }

    /// Appends the text and the markers of `other`.
    pub fn append(&mut self, other: &Self) {
        self.markers.extend(
            other.markers.iter().map(|marker| Marker { offset: self.text.len() + marker.offset, ..marker.clone() }),
        );
        self.text += &other.text;
        self.needs_review |= other.needs_review;
    }

    /// Applies `edits`, which must be sorted, and also returns the new range of each replacement. A marker inside an
    /// edited range moves to its boundary.
    pub fn apply_edits<S: AsRef<str>>(&self, edits: &[(Range<usize>, S)]) -> (Self, Vec<Range<usize>>) {
        let mut edited = Self { line: self.line, needs_review: self.needs_review, ..Self::default() };
        let mut replacement_ranges = Vec::new();
        let (mut markers, mut copied_offset) = (self.markers.iter().peekable(), 0);
        let end = self.text.len()..self.text.len();
        for (range, text) in edits.iter().map(|(range, text)| (range, text.as_ref())).chain([(&end, "")]) {
            let is_before = |marker: &&Marker| {
                marker.offset <= range.start || marker.offset < range.end && marker.kind == MarkerKind::Open
            };
            while let Some(marker) = markers.next_if(is_before) {
                let offset = edited.text.len() + marker.offset.clamp(copied_offset, range.start) - copied_offset;
                edited.markers.push(Marker { offset, ..marker.clone() });
            }
            edited.text += &self.text[copied_offset..range.start];
            replacement_ranges.push(edited.text.len()..edited.text.len() + text.len());
            edited.text += text;
            copied_offset = range.end;
        }
        replacement_ranges.pop();
        (edited, replacement_ranges)
    }
}
