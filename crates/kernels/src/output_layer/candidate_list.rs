//! Streaming top-k selection over the logits of a row.

use std::hint::select_unpredictable;

use super::logit_mask::LogitMask;
use crate::simd::Simd;

/// The maximum number of pushes between two calls of [`TopKBuffer::prune_if_full`] for which memory is reserved.
pub const MAX_BATCH_CANDIDATES: usize = 256;
/// How far below the maximum logit the bisection for a threshold starts. Neither this nor `BISECTION_STEPS` affects
/// results.
const BISECTION_RANGE: f32 = 24.0;
const BISECTION_STEPS: usize = 6;

/// A token id and its logit, packed so that the better token compares greater: by logit, then by lower id.
#[derive(Copy, Clone, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Candidate(i64);

impl Candidate {
    pub fn new(id: usize, logit: f32) -> Self {
        // Adding zero converts -0.0 to 0.0, so that the two compare equal.
        Self(i64::from(Self::to_sortable_bits((logit + 0.0).to_bits().cast_signed())) << 32 | i64::from(!(id as u32)))
    }

    pub fn id(self) -> usize {
        !(self.0 as u32) as usize
    }

    pub fn logit(self) -> f32 {
        f32::from_bits(Self::to_sortable_bits((self.0 >> 32) as i32).cast_unsigned())
    }

    /// Maps the bits of a float to an integer with the same ordering. The mapping is its own inverse.
    fn to_sortable_bits(bits: i32) -> i32 {
        if bits < 0 { bits ^ i32::MAX } else { bits }
    }
}

/// The best candidates pushed so far. The set does not depend on the order of the pushes.
///
/// Candidates are buffered and pruned in batches, which is faster than a heap with its unpredictable branches.
#[derive(Default)]
pub struct TopKBuffer {
    candidates: Vec<Candidate>,
    capacity: usize,
    threshold: f32,
}

impl TopKBuffer {
    pub fn reset(&mut self, capacity: usize) {
        self.candidates.clear();
        self.candidates.reserve(2 * capacity + MAX_BATCH_CANDIDATES);
        self.capacity = capacity;
        self.threshold = if capacity == 0 { f32::INFINITY } else { f32::MIN };
    }

    /// The logit below which candidates are rejected.
    pub fn threshold(&self) -> f32 {
        self.threshold
    }

    /// Adds a candidate if `logit` reaches the threshold. NaN and negative infinity are always rejected.
    #[inline]
    pub fn push(&mut self, id: usize, logit: f32) {
        if logit >= self.threshold {
            self.candidates.push(Candidate::new(id, logit));
        }
    }

    /// Pushes a chunk of `logits` that starts at token id `first`. No logit may exceed `max_logit`.
    #[inline(always)]
    pub fn push_chunk<S: Simd>(&mut self, s: S, first: usize, logits: &[f32; MAX_BATCH_CANDIDATES], max_logit: f32) {
        if max_logit < self.threshold {
            return;
        }
        let mut mask = LogitMask::new(s, logits, self.threshold);
        if mask.count_ones() > self.capacity {
            self.raise_threshold(
                max_logit,
                #[inline(always)]
                |trial| LogitMask::new(s, logits, trial).count_ones(),
            );
            mask = LogitMask::new(s, logits, self.threshold);
        }
        for index in mask.iter_indices() {
            self.candidates.push(Candidate::new(first + index, logits[index]));
        }
        self.prune_if_full();
    }

    /// Raises the threshold to about the highest value that keeps `capacity` candidates. `count_at_least` returns how
    /// many logits reach a given value.
    ///
    /// Unlike an exact selection, bisection has no branch to mispredict.
    #[inline(always)]
    fn raise_threshold(&mut self, max_logit: f32, count_at_least: impl Fn(f32) -> usize) {
        let mut step = (max_logit - self.threshold).min(BISECTION_RANGE);
        let mut low = max_logit - step;
        for _ in 0..BISECTION_STEPS {
            step /= 2.0;
            let (trial, is_enough) = (low + step, count_at_least(low + step) >= self.capacity);
            (low, self.threshold) =
                select_unpredictable(is_enough, (trial, trial.max(self.threshold)), (low, self.threshold));
        }
    }

    /// Prunes the buffer if it holds more than twice its `capacity`.
    #[inline(always)]
    pub fn prune_if_full(&mut self) {
        if self.candidates.len() > 2 * self.capacity {
            self.prune();
        }
        // Bisection cannot separate many equal logits, so fall back to an exact selection.
        if self.candidates.len() > 2 * self.capacity {
            self.retain_top_k();
        }
    }

    /// Drops most of the candidates that cannot be in the top k.
    #[inline(always)]
    fn prune(&mut self) {
        let mut candidates = std::mem::take(&mut self.candidates);
        let min_candidate = |trial| Candidate::new(u32::MAX as usize, trial);
        let best = candidates.iter().fold(i64::MIN, |best, candidate| best.max(candidate.0));
        self.raise_threshold(Candidate(best).logit(), |trial| {
            candidates.iter().filter(|candidate| candidate.0 >= min_candidate(trial).0).count()
        });
        let (min_candidate, mut kept) = (min_candidate(self.threshold), 0);
        for index in 0..candidates.len() {
            candidates[kept] = candidates[index];
            kept += usize::from(candidates[index].0 >= min_candidate.0);
        }
        candidates.truncate(kept);
        self.candidates = candidates;
    }

    /// Keeps exactly the best `capacity` candidates, or all if there are fewer.
    pub fn retain_top_k(&mut self) {
        if (1..=self.candidates.len()).contains(&self.capacity) {
            self.threshold = self.candidates.select_nth_unstable_by(self.capacity - 1, |a, b| b.cmp(a)).1.logit();
        }
        self.candidates.truncate(self.capacity);
    }

    /// Returns the candidates in no particular order.
    pub fn candidates(&self) -> &[Candidate] {
        &self.candidates
    }
}

/// The best tokens of one row.
#[derive(Default)]
pub struct CandidateList {
    pub allowed: TopKBuffer,
    /// Banned tokens cannot be selected, but they may dominate the log-sum-exp and therefore need rescoring too.
    pub banned: TopKBuffer,
}

impl CandidateList {
    pub fn merge_from(&mut self, other: &CandidateList) {
        for (own, other) in [(&mut self.allowed, &other.allowed), (&mut self.banned, &other.banned)] {
            for batch in other.candidates.chunks(MAX_BATCH_CANDIDATES) {
                batch.iter().for_each(|candidate| own.push(candidate.id(), candidate.logit()));
                own.prune_if_full();
            }
        }
    }

    pub fn retain_top_k(&mut self) {
        self.allowed.retain_top_k();
        self.banned.retain_top_k();
    }
}
