//! The masked softmax of attention scores.

use crate::math::{EXP_VECTORS, compute_shifted_exp, exp, find_max};
use crate::simd::{MAX_LANES, Simd};

/// Applies softmax to the first `get_visible_count(row_index)` scores of each row, and sets the rest to zero.
///
/// `row_len` must be a multiple of `S::LANES`. Rows are often short, so each stage runs over all rows before the next.
#[inline(always)]
pub fn softmax<S: Simd>(s: S, scores: &mut [f32], row_len: usize, get_visible_count: impl Fn(usize) -> usize) {
    for (index, row) in scores.chunks_mut(row_len).enumerate() {
        mask_tail(s, row, get_visible_count(index));
        let max_value = s.splat(find_max(s, row));
        for lanes in row.chunks_exact_mut(S::LANES) {
            s.store(lanes, s.sub(s.load(lanes), max_value));
        }
    }
    let mut chunks = scores.chunks_exact_mut(EXP_VECTORS * S::LANES);
    for chunk in &mut chunks {
        for (index, weights) in compute_shifted_exp(s, chunk, 0.0).into_iter().enumerate() {
            s.store(&mut chunk[index * S::LANES..], weights);
        }
    }
    for lanes in chunks.into_remainder().chunks_exact_mut(S::LANES) {
        s.store(lanes, exp(s, [s.load(lanes)])[0]);
    }
    for row in scores.chunks_mut(row_len) {
        let mut totals = s.zero();
        for lanes in row.chunks_exact(S::LANES) {
            totals = s.add(totals, s.load(lanes));
        }
        // The maximum contributes exp(0) = 1, so only a fully masked row has a total below 1.
        let factor = s.div(s.splat(1.0), s.max(s.splat(1.0), s.splat(s.reduce_sum(totals))));
        for lanes in row.chunks_exact_mut(S::LANES) {
            s.store(lanes, s.mul(s.load(lanes), factor));
        }
    }
}

/// Sets the scores from index `visible_count` on to negative infinity. It stores whole vectors, so that the following
/// loads do not stall on store forwarding.
#[inline(always)]
fn mask_tail<S: Simd>(s: S, row: &mut [f32], visible_count: usize) {
    // A vector loaded at an offset into these tables keeps the lanes before a boundary and fills the others.
    static KEEP: [[f32; MAX_LANES]; 2] = [[f32::from_bits(!0); MAX_LANES], [0.0; MAX_LANES]];
    static FILL: [[f32; MAX_LANES]; 2] = [[0.0; MAX_LANES], [f32::NEG_INFINITY; MAX_LANES]];
    let mut window = MAX_LANES - visible_count % S::LANES;
    for lanes in row[visible_count - visible_count % S::LANES..].chunks_exact_mut(S::LANES) {
        let kept = s.and(s.load(lanes), s.load(&KEEP.as_flattened()[window..]));
        s.store(lanes, s.or(kept, s.load(&FILL.as_flattened()[window..])));
        window = MAX_LANES;
    }
}
