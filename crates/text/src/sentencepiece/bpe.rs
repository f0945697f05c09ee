//! Byte-pair encoding: adjacent symbols are merged while they form a piece, the highest-scoring pair first.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;

use super::{PieceSpan, SentencePiece};
use crate::token_table::TokenKind;

/// Two adjacent symbols, `start..middle` and `middle..end`, that together form the piece `id`.
struct Merge {
    score: f32,
    start: usize,
    middle: usize,
    end: usize,
    id: u32,
}

impl Ord for Merge {
    fn cmp(&self, other: &Self) -> Ordering {
        self.score.total_cmp(&other.score).then(other.start.cmp(&self.start))
    }
}

impl PartialOrd for Merge {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Merge {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Merge {}

/// A node in the linked list of symbols, stored at the symbol's start offset.
#[derive(Clone, Copy)]
struct Symbol {
    previous: Option<usize>,
    end: usize,
    /// A user-defined symbol, which never merges.
    is_frozen: bool,
}

struct Merger<'a> {
    model: &'a SentencePiece,
    text: &'a str,
    symbols: Vec<Option<Symbol>>,
    queue: BinaryHeap<Merge>,
    /// The offsets at which to undo the merges that made unused pieces. Those pieces are still intermediate steps
    /// toward longer ones.
    split_offsets: HashMap<Range<usize>, usize>,
}

pub(super) fn segment_text(model: &SentencePiece, text: &str) -> Vec<PieceSpan> {
    let symbols = vec![None; text.len() + 1];
    let mut merger = Merger { model, text, symbols, queue: BinaryHeap::new(), split_offsets: HashMap::new() };
    merger.split_into_characters();
    while let Some(merge) = merger.queue.pop() {
        merger.apply_merge(&merge);
    }
    let (mut spans, mut start) = (Vec::new(), 0);
    while let Some(symbol) = merger.symbols[start] {
        merger.emit_spans(start..symbol.end, &mut spans);
        start = symbol.end;
    }
    spans
}

impl Merger<'_> {
    fn split_into_characters(&mut self) {
        let (mut previous, mut start) = (None, 0);
        while let Some(character) = self.text[start..].chars().next() {
            let user_defined = self.model.user_defined.find_longest_prefix(&self.text[start..]);
            let end = start + user_defined.map_or(character.len_utf8(), |(length, _)| length);
            self.symbols[start] = Some(Symbol { previous, end, is_frozen: user_defined.is_some() });
            self.queue.extend(self.find_merge(start));
            (previous, start) = (Some(start), end);
        }
    }

    /// Returns the merge of the symbol at `middle` with its predecessor, if they form a piece.
    fn find_merge(&self, middle: usize) -> Option<Merge> {
        let right = self.symbols[middle].filter(|right| !right.is_frozen)?;
        let start = right.previous?;
        self.symbols[start].filter(|left| !left.is_frozen)?;
        let id = self.find_piece_id(start..right.end)?;
        Some(Merge { score: self.model.scores[id as usize], start, middle, end: right.end, id })
    }

    fn apply_merge(&mut self, &Merge { start, middle, end, id, .. }: &Merge) {
        let (Some(left), Some(right)) = (self.symbols[start], self.symbols[middle]) else { return };
        if right.end != end {
            return;
        }
        self.symbols[start] = Some(Symbol { end, ..left });
        self.symbols[middle] = None;
        if let Some(next) = &mut self.symbols[end] {
            next.previous = Some(start);
        }
        if self.model.tokens.get_kind(id) == TokenKind::Unused {
            self.split_offsets.insert(start..end, middle);
        }
        self.queue.extend(self.find_merge(start));
        self.queue.extend(self.find_merge(end));
    }

    fn emit_spans(&self, bytes: Range<usize>, spans: &mut Vec<PieceSpan>) {
        if let Some(&split_offset) = self.split_offsets.get(&bytes) {
            self.emit_spans(bytes.start..split_offset, spans);
            self.emit_spans(split_offset..bytes.end, spans);
        } else {
            let id = self.find_piece_id(bytes.clone()).unwrap_or(self.model.tokens.unknown_id);
            spans.push(PieceSpan { bytes, id });
        }
    }

    fn find_piece_id(&self, bytes: Range<usize>) -> Option<u32> {
        let tokens = &self.model.tokens;
        tokens.find_id(&self.text[bytes]).filter(|&id| tokens.get_kind(id).is_literal())
    }
}
