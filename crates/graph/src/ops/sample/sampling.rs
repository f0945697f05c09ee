//! Token sampling with a counter-based random number generator.

use serde::{Deserialize, Serialize};

use super::SamplingError;
use super::rules::{ScoredToken, retain_top_k};

/// Replaces each value `x` by `exp(x / temperature)`. This dominates the cost of sampling from the full vocabulary, so
/// each backend supplies an optimized version.
pub type ExpKernel<'a> = &'a dyn Fn(&mut [f32], f32);

/// Sampling parameters. The filters apply in field order, each to the tokens that the previous one kept.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sampling {
    /// Divides the log-probabilities. Values below 1 favor likely tokens.
    pub temperature: f32,
    /// Keeps this many of the most likely tokens. 0 keeps all.
    pub top_k: usize,
    /// Keeps a token if the tokens ranked above it have at most this total probability. 1 keeps all.
    pub top_p: f32,
    /// Keeps the tokens with at least this probability, and always the most likely one.
    pub epsilon: f32,
    /// Applies the temperature after the filters, as Marian does. transformers applies it before them.
    pub temperature_last: bool,
}

impl Default for Sampling {
    /// Samples from the model's unmodified distribution.
    fn default() -> Self {
        Self { temperature: 1.0, top_k: 0, top_p: 1.0, epsilon: 0.0, temperature_last: false }
    }
}

impl Sampling {
    /// Returns an error if `temperature`, `top_p` or `epsilon` is out of range.
    pub fn validate(&self) -> Result<(), SamplingError> {
        let Self { temperature, top_p, epsilon, .. } = *self;
        if !(temperature > 0.0 && temperature.is_finite()) {
            Err(SamplingError::InvalidTemperature(temperature))
        } else if !(0.0..=1.0).contains(&top_p) {
            Err(SamplingError::InvalidTopP(top_p))
        } else if !(0.0..=1.0).contains(&epsilon) {
            Err(SamplingError::InvalidEpsilon(epsilon))
        } else {
            Ok(())
        }
    }

    /// Derives an independent key from `key` and `counter` with the SplitMix64 output function.
    pub fn split_key(key: u64, counter: u64) -> u64 {
        let mut z = key.wrapping_add(counter.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        z ^ (z >> 31)
    }

    /// Replaces `candidates` by `sample_count` independent samples from them.
    pub(super) fn sample_tokens(
        &self,
        candidates: &mut Vec<ScoredToken>,
        sample_count: usize,
        key: u64,
        exponentiate: ExpKernel<'_>,
    ) {
        if self.top_k > 0 {
            retain_top_k(candidates, self.top_k);
        }
        if candidates.is_empty() {
            return;
        }
        let top_score = find_max_score(candidates);
        let compute_weights = |candidates: &[ScoredToken], temperature: f32| -> Vec<f32> {
            let mut weights: Vec<_> = candidates.iter().map(|candidate| candidate.score - top_score).collect();
            exponentiate(&mut weights, temperature);
            weights
        };
        let retain_at_least = |candidates: &mut Vec<ScoredToken>, weights: &[f32], threshold: f64| {
            let mut weights = weights.iter();
            candidates.retain(|_| weights.next().is_some_and(|&weight| f64::from(weight) >= threshold.min(1.0)));
        };

        let filter_temperature = if self.temperature_last { 1.0 } else { self.temperature };
        if self.top_p < 1.0 {
            let weights = compute_weights(candidates, filter_temperature);
            let (total, top_p) = (sum_weights(&weights), f64::from(self.top_p));
            // Tokens below this threshold sum to less than 1 - top_p, so they are dropped before sorting.
            retain_at_least(candidates, &weights, (1.0 - top_p) * total / weights.len() as f64);
            retain_top_k(candidates, usize::MAX);
            let cutoff = iter_cumulative_sums(&compute_weights(candidates, filter_temperature))
                .position(|cumulative| cumulative > top_p * total);
            candidates.truncate(cutoff.map_or(usize::MAX, |last| last + 1));
        }
        if self.epsilon > 0.0 {
            let weights = compute_weights(candidates, filter_temperature);
            retain_at_least(candidates, &weights, f64::from(self.epsilon) * sum_weights(&weights));
        }

        let weights = compute_weights(candidates, self.temperature);
        let total = sum_weights(&weights);
        let sample = |sample_index| {
            let uniform = (Self::split_key(key, sample_index) >> 11) as f64 / (1_u64 << 53) as f64;
            candidates[iter_cumulative_sums(&weights)
                .position(|cumulative| cumulative > uniform * total)
                .unwrap_or(candidates.len() - 1)]
        };
        *candidates = (0..sample_count as u64).map(sample).collect();
    }
}

/// Uses 8 accumulators to break the dependency chain between comparisons.
fn find_max_score(candidates: &[ScoredToken]) -> f32 {
    let ((chunks, rest), mut maxima) = (candidates.as_chunks::<8>(), [f32::MIN; 8]);
    for chunk in chunks {
        maxima =
            std::array::from_fn(|lane| if chunk[lane].score > maxima[lane] { chunk[lane].score } else { maxima[lane] });
    }
    maxima.into_iter().chain(rest.iter().map(|candidate| candidate.score)).fold(f32::MIN, f32::max)
}

/// Uses 8 accumulators to break the dependency chain between additions.
fn sum_weights(weights: &[f32]) -> f64 {
    let ((chunks, rest), mut sums) = (weights.as_chunks::<8>(), [0.0; 8]);
    for chunk in chunks {
        sums = std::array::from_fn(|lane| sums[lane] + f64::from(chunk[lane]));
    }
    sums.into_iter().chain(rest.iter().map(|&weight| weight.into())).sum()
}

fn iter_cumulative_sums(weights: &[f32]) -> impl Iterator<Item = f64> {
    weights.iter().scan(0.0, |sum, &weight| {
        *sum += f64::from(weight);
        Some(*sum)
    })
}
