//! Finds the most probable segmentation under a unigram model, by the Viterbi algorithm.

use super::lattice::{Edge, Lattice};
use super::{PieceSpan, SentencePiece};
use crate::token_table::TokenKind;

/// How far an unknown character scores below the rarest piece.
const UNKNOWN_PENALTY: f32 = 10.0;

/// Scores of this magnitude are rebased to zero, since `f32` could no longer distinguish close segmentations.
const REBASE_THRESHOLD: f32 = 100_000.0;

/// The score and the last piece of the best segmentation that ends at a byte offset. A length of 0 means none yet.
#[derive(Clone, Copy, Default)]
struct ViterbiNode {
    score: f32,
    length: u32,
    id: u32,
}

pub(super) fn segment_text(model: &SentencePiece, text: &str) -> Vec<PieceSpan> {
    let mut best = vec![ViterbiNode::default(); text.len() + 1];
    let mut max_end = 0;
    for (start, character) in text.char_indices() {
        let base = best[start].score;
        if base.abs() > REBASE_THRESHOLD {
            best[start..=max_end].iter_mut().for_each(|node| node.score -= base);
        }
        let base = best[start].score;
        visit_prefix_pieces(model, &text[start..], character, |length, id, score| {
            let (node, score) = (&mut best[start + length], base + score);
            if node.length == 0 || score > node.score {
                *node = ViterbiNode { score, length: length as u32, id };
            }
            max_end = max_end.max(start + length);
        });
    }
    trace_back(&best)
}

pub(super) fn sample_segmentation(
    model: &SentencePiece,
    text: &str,
    alpha: f32,
    uniform: impl FnMut() -> f64,
) -> Vec<PieceSpan> {
    let mut edges = Vec::new();
    for (start, character) in text.char_indices() {
        visit_prefix_pieces(model, &text[start..], character, |length, id, score| {
            edges.push(Edge { start, end: start + length, id, score: (alpha * score).into() });
        });
    }
    let path = Lattice { edges, text_length: text.len() }.sample_path(uniform);
    path.into_iter().map(|edge| PieceSpan { bytes: edge.start..edge.end, id: edge.id }).collect()
}

/// Calls `visit` with the length, id and score of each piece that is a prefix of `text`, which starts with `character`.
#[inline(always)]
fn visit_prefix_pieces(model: &SentencePiece, text: &str, character: char, mut visit: impl FnMut(usize, u32, f32)) {
    let mut character_is_known = false;
    for (length, id) in model.tokens.find_prefixes(text) {
        let score = match model.tokens.get_kind(id) {
            TokenKind::Normal => model.scores[id as usize],
            // Log-probabilities are negative, so this beats any other segmentation, and longer symbols win.
            TokenKind::UserDefined => (0.1 * (length - 1) as f64) as f32,
            _ => continue,
        };
        visit(length, id, score);
        character_is_known |= length == character.len_utf8();
    }
    if !character_is_known {
        visit(character.len_utf8(), model.tokens.unknown_id, model.min_score - UNKNOWN_PENALTY);
    }
}

fn trace_back(best: &[ViterbiNode]) -> Vec<PieceSpan> {
    let mut spans = Vec::with_capacity(best.len() / 4);
    let mut end = best.len() - 1;
    while end > 0 {
        let start = end - best[end].length as usize;
        spans.push(PieceSpan { bytes: start..end, id: best[end].id });
        end = start;
    }
    spans.reverse();
    spans
}
