//! The per-row parameters of [`SampleTokens`](super::SampleTokens).

use super::{ExpKernel, Sampling};

/// The logits processors and sampling parameters of one row. Each list of token ids is strictly increasing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SamplingRules<'a> {
    /// The number of tokens to return. A row with 0 is skipped.
    pub result_count: usize,
    /// If set, the row returns only this token, regardless of `banned_ids` and the repetition penalty.
    pub forced_id: Option<u32>,
    /// If not empty, the softmax is restricted to these tokens.
    pub candidate_ids: &'a [u32],
    /// Tokens that are included in the softmax but never returned.
    pub banned_ids: &'a [u32],
    /// The tokens to which the repetition penalty applies.
    pub penalized_ids: &'a [u32],
    /// Multiplies a negative score and divides a positive one.
    pub repetition_penalty: f32,
    /// Whether the penalty applies to logits, not log-probabilities.
    pub penalize_logits: bool,
    /// Whether the returned scores are logits instead of log-probabilities.
    pub returns_logits: bool,
    /// If set, the tokens are sampled independently instead of taking the highest scores.
    pub sampling: Option<Sampling>,
    /// The key of the counter-based random number generator.
    pub rng_key: u64,
}

/// A token id and its score.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct ScoredToken {
    pub id: u32,
    pub score: f32,
}

impl SamplingRules<'_> {
    /// The number of top tokens, excluding banned and penalized ones, that can affect the result, or `None` if any
    /// token can.
    pub fn required_top_k(&self) -> Option<usize> {
        match self.sampling {
            Some(sampling) if self.forced_id.is_none() => Some(sampling.top_k).filter(|&top_k| top_k > 0),
            _ => Some(self.result_count),
        }
    }

    /// Reduces `candidates`, scored by log-probability, to the row's result. `log_sum_exp` is that of the row's logits.
    /// If [`required_top_k`](Self::required_top_k) is `None`, `candidates` must be sorted by id.
    pub fn apply(&self, candidates: &mut Vec<ScoredToken>, log_sum_exp: f32, exponentiate: ExpKernel<'_>) {
        if let Some(forced_id) = self.forced_id {
            candidates.retain(|candidate| candidate.id == forced_id);
            candidates.truncate(1);
        } else {
            let shift = if self.penalize_logits { log_sum_exp } else { 0.0 };
            // Binary search, since the id lists are short. A full vocabulary of candidates is already sorted.
            if self.required_top_k().is_some() {
                candidates.sort_unstable_by_key(|candidate| candidate.id);
            }
            debug_assert!(candidates.is_sorted_by_key(|candidate| candidate.id));
            let mut update_scores = |ids: &[u32], update: &dyn Fn(f32) -> f32| {
                for id in ids {
                    if let Ok(index) = candidates.binary_search_by_key(id, |candidate| candidate.id) {
                        candidates[index].score = update(candidates[index].score);
                    }
                }
            };
            update_scores(self.penalized_ids, &|score| {
                let shifted = score + shift;
                (if shifted < 0.0 { shifted * self.repetition_penalty } else { shifted / self.repetition_penalty })
                    - shift
            });
            update_scores(self.banned_ids, &|_| f32::NAN);
            candidates.retain(|candidate| candidate.score.is_finite());
            match self.sampling {
                Some(sampling) => sampling.sample_tokens(candidates, self.result_count, self.rng_key, exponentiate),
                None => retain_top_k(candidates, self.result_count),
            }
        }
        if self.returns_logits {
            candidates.iter_mut().for_each(|candidate| candidate.score += log_sum_exp);
        }
    }
}

/// Keeps the `k` highest-scoring candidates in descending order. Ties go to the lower id.
pub(super) fn retain_top_k(candidates: &mut Vec<ScoredToken>, k: usize) {
    // Adding 0.0 makes -0.0 and 0.0 compare equal.
    let order = |a: &ScoredToken, b: &ScoredToken| (b.score + 0.0).total_cmp(&(a.score + 0.0)).then(a.id.cmp(&b.id));
    if (1..candidates.len()).contains(&k) {
        candidates.select_nth_unstable_by(k - 1, order);
    }
    candidates.truncate(k);
    candidates.sort_unstable_by(order);
}
