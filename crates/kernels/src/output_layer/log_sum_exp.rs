//! The log-sum-exp of a row's logits, computed in chunks.

use crate::math::{EXP_VECTORS, approximate_exp, compute_shifted_exp, find_max};
use crate::simd::Simd;

/// A log-sum-exp accumulator: a sum of exponentials, represented as `exp(max_logit) * sum`.
#[derive(Copy, Clone, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct LogSumExp {
    pub max_logit: f32,
    sum: f32,
}

impl LogSumExp {
    /// Accumulates `logits`, whose length must be a multiple of [`EXP_VECTORS`] vectors.
    #[inline(always)]
    pub fn from_logits<S: Simd>(s: S, logits: &[f32], is_approximate: bool) -> Self {
        let max_logit = find_max(s, logits);
        Self {
            max_logit,
            sum: if is_approximate { sum_approximate_exp(s, logits, max_logit) } else { sum_exp(s, logits, max_logit) },
        }
    }

    #[inline(always)]
    pub fn log(self) -> f32 {
        self.max_logit + self.sum.ln()
    }
}

pub fn merge_log_sum_exp(partials: impl Iterator<Item = LogSumExp> + Clone) -> f64 {
    log_sum_exp(partials.map(|partial| (partial.max_logit.into(), partial.sum.into())))
}

/// Returns the logarithm of the sum of `exp(exponent) * factor` over `terms`.
pub fn log_sum_exp(terms: impl Iterator<Item = (f64, f64)> + Clone) -> f64 {
    let max_exponent = terms.clone().map(|(exponent, _)| exponent).fold(f64::MIN, f64::max);
    max_exponent
        + terms.map(|(exponent, factor)| f64::from(((exponent - max_exponent) as f32).exp()) * factor).sum::<f64>().ln()
}

/// An approximate [`sum_exp`] for coarse logits, whose quantization errors are far larger.
#[inline(always)]
fn sum_approximate_exp<S: Simd>(s: S, logits: &[f32], max_logit: f32) -> f32 {
    let mut sums = [s.zero(); 2];
    for pair in logits.chunks_exact(2 * S::LANES) {
        for (sum, lanes) in sums.iter_mut().zip(pair.chunks_exact(S::LANES)) {
            *sum = s.add(*sum, approximate_exp(s, s.sub(s.load(lanes), s.splat(max_logit))));
        }
    }
    s.reduce_sum(s.add(sums[0], sums[1]))
}

/// Returns the sum of `exp(logit - max_logit)`. The length of `logits` must be a multiple of [`EXP_VECTORS`] vectors.
#[inline(always)]
fn sum_exp<S: Simd>(s: S, logits: &[f32], max_logit: f32) -> f32 {
    let mut sums = s.zero();
    for logits in logits.chunks_exact(EXP_VECTORS * S::LANES) {
        let [a, b, c, d] = compute_shifted_exp(s, logits, max_logit);
        sums = s.add(sums, s.add(s.add(a, b), s.add(c, d)));
    }
    s.reduce_sum(sums)
}
