//! Stores the passages of a text as varint records, so that a short passage costs about a dozen bytes.

use std::any::TypeId;
use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tolka_text::{Marker, MarkerKind, Passage, find_line_ranges, has_letters};

use crate::splice::{Splice, Syntax};

/// Deserializes a [`Syntax`] and calls it. `None` keeps the source.
type WriteFunction = fn(&[u8], &Splice<'_>) -> Option<String>;

/// The source of a text file or of one part of a package, and the passages that a parser found in it.
///
/// Records must be added in the order in which their ranges end. Two ranges are either disjoint or nested, and a nested
/// one, such as an attribute or a text box in a paragraph, comes before the one that encloses it.
#[derive(Default)]
pub(crate) struct PassageStore {
    pub source: String,
    /// The names that the document defines and that a translation must not refer to, such as Markdown's link labels.
    pub labels: BTreeSet<String>,
    /// Serialized [`Record`]s.
    records: Vec<u8>,
    syntaxes: Vec<(TypeId, WriteFunction)>,
}

/// A range of the source, and the passages whose translations replace it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record<'a> {
    start: usize,
    length: usize,
    /// The number of lines between the start of the range and the passages.
    line_offset: usize,
    syntax_index: usize,
    syntax: &'a [u8],
    #[serde(borrow)]
    passages: Vec<StoredPassage<'a>>,
}

#[derive(Serialize, Deserialize)]
struct StoredPassage<'a> {
    text: &'a str,
    /// For each marker: its offset in `text`, its kind, its markup's offset from the record, and its markup's length.
    markers: Vec<(usize, MarkerKind, isize, usize)>,
}

impl Record<'_> {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.length
    }

    pub fn passage_count(&self) -> usize {
        self.passages.len()
    }

    /// Decodes the passages, whose `line` is relative to the start of the range.
    pub fn iter_passages(&self) -> impl Iterator<Item = Passage> {
        let to_marker = |&(text_offset, kind, offset, length): &(usize, MarkerKind, isize, usize)| {
            let start = self.start.wrapping_add_signed(offset);
            Marker { offset: text_offset, kind, markup: start..start + length }
        };
        self.passages.iter().map(move |StoredPassage { text, markers }| Passage {
            markers: markers.iter().map(to_marker).collect(),
            ..Passage::new(self.line_offset, text)
        })
    }
}

impl PassageStore {
    pub fn new(source: impl Into<String>) -> Self {
        Self { source: source.into(), ..Self::default() }
    }

    /// Stores plain text, in which each line is a passage.
    pub fn from_lines(text: &str) -> Self {
        let mut storage = Self::new(text);
        for line in find_line_ranges(text) {
            storage.add_passage(&Passage::from_text(&text[line.clone()]), line, &PlainText);
        }
        storage
    }

    /// Records that the translation of `passage` replaces `range`, and is written in `syntax`.
    pub fn add_passage(&mut self, passage: &Passage, range: Range<usize>, syntax: &impl Syntax) {
        self.add_passages(std::slice::from_ref(passage), range, syntax);
    }

    /// Like [`add_passage`](Self::add_passage), for passages that are written together, such as the plural forms of a
    /// message.
    pub fn add_passages<S: Syntax>(&mut self, passages: &[Passage], range: Range<usize>, syntax: &S) {
        self.add_passages_at_line(passages, range, 0, syntax);
    }

    /// Like [`add_passages`](Self::add_passages), for passages that start `line_offset` lines after `range` does.
    pub fn add_passages_at_line<S: Syntax>(
        &mut self,
        passages: &[Passage],
        range: Range<usize>,
        line_offset: usize,
        syntax: &S,
    ) {
        if !syntax.is_always_written() && !passages.iter().any(|passage| has_letters(&passage.text)) {
            return;
        }
        let known_index = self.syntaxes.iter().position(|&(type_id, _)| type_id == TypeId::of::<S>());
        let syntax_index = known_index.unwrap_or_else(|| {
            self.syntaxes.push((TypeId::of::<S>(), write_in_syntax::<S>));
            self.syntaxes.len() - 1
        });
        let to_tuple = |Marker { offset, kind, markup }: &Marker| {
            (*offset, *kind, markup.start.wrapping_sub(range.start).cast_signed(), markup.len())
        };
        let passages = passages
            .iter()
            .map(|passage| StoredPassage {
                text: &passage.text,
                markers: passage.markers.iter().map(to_tuple).collect(),
            })
            .collect();
        let syntax = &postcard::to_vec(syntax).expect("plain data serializes into memory");
        let record = Record { start: range.start, length: range.len(), line_offset, syntax_index, syntax, passages };
        postcard::to_extend(&record, &mut self.records).expect("plain data serializes into memory");
    }

    /// Records that `text` replaces `range`, as the target language replaces the value of a language attribute.
    pub fn add_replacement(&mut self, range: Range<usize>, text: impl Into<String>) {
        self.add_passages(&[], range, &Replacement(text.into()));
    }

    /// Whether the output will equal the source.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn shrink_to_fit(&mut self) {
        self.source.shrink_to_fit();
        self.records.shrink_to_fit();
    }

    /// The record at byte `offset` of the records and the offset of the next, or `None` at the end.
    pub fn read_record(&self, offset: usize) -> Option<(Record<'_>, usize)> {
        (offset < self.records.len()).then(|| {
            let (record, rest) =
                postcard::take_from_bytes(&self.records[offset..]).expect("`add_passages` wrote the record");
            (record, self.records.len() - rest.len())
        })
    }

    /// Returns the text that replaces the range of `record`, or `None` if the source stays.
    pub fn write_record(&self, record: &Record<'_>, splice: &Splice<'_>) -> Option<String> {
        self.syntaxes[record.syntax_index].1(record.syntax, splice)
    }
}

fn write_in_syntax<S: Syntax>(syntax: &[u8], splice: &Splice<'_>) -> Option<String> {
    let syntax: S = postcard::from_bytes(syntax).expect("`add_passages` wrote the syntax");
    (syntax.is_always_written() || splice.is_changed()).then(|| syntax.write(splice))
}

#[derive(Serialize, Deserialize)]
struct PlainText;

impl Syntax for PlainText {
    fn write(&self, splice: &Splice<'_>) -> String {
        splice.translation().text.clone()
    }
}

#[derive(Serialize, Deserialize)]
struct Replacement(String);

impl Syntax for Replacement {
    fn write(&self, _: &Splice<'_>) -> String {
        self.0.clone()
    }

    fn is_always_written(&self) -> bool {
        true
    }
}
