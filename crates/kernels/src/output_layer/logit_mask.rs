//! Finds the logits of a vocabulary chunk that reach a threshold, without a branch per vector.

use super::candidate_list::MAX_BATCH_CANDIDATES;
use crate::simd::{Simd, for_lanes};

const BITS: usize = u64::BITS as usize;

/// A bit mask over up to [`MAX_BATCH_CANDIDATES`] logits.
#[derive(Copy, Clone)]
pub struct LogitMask([u64; MAX_BATCH_CANDIDATES / BITS]);

impl LogitMask {
    #[inline(always)]
    pub fn new<S: Simd>(s: S, logits: &[f32], threshold: f32) -> Self {
        let mut words = [0; MAX_BATCH_CANDIDATES / BITS];
        for_lanes!(S, lanes in logits.len(), {
            let lane_mask = u64::from(s.compare_ge(s.load(&logits[lanes.clone()]), s.splat(threshold)));
            words[lanes.start / BITS] |= (lane_mask & u64::MAX >> (BITS - lanes.len())) << (lanes.start % BITS);
        });
        Self(words)
    }

    #[inline(always)]
    pub fn count_ones(self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// Yields the index of each set bit.
    #[inline(always)]
    pub fn iter_indices(self) -> impl Iterator<Item = usize> {
        let (mut index, mut word) = (0, self.0[0]);
        std::iter::from_fn(move || {
            while word == 0 {
                index += 1;
                word = *self.0.get(index)?;
            }
            let logit_index = index * BITS + word.trailing_zeros() as usize;
            word &= word - 1;
            Some(logit_index)
        })
    }
}
