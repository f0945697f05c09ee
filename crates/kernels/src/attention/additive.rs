//! Attention whose scores are `tanh(query + key) · vector`.

use super::RaggedMatrix;
use super::kv_source::{KvSource, SequenceAttention};
use super::softmax::softmax;
use crate::buffer::AlignedBuffer;
use crate::matrix::SharedMatrix;
use crate::simd::{Element, MAX_LANES, Simd, for_lanes};
use crate::{Activation, ComputeContext, MatrixMut};

/// The operands of [`compute_additive_attention`].
#[derive(Copy, Clone)]
pub struct AdditiveAttention<'a> {
    /// The queries.
    pub queries: RaggedMatrix<'a>,
    /// The keys and values of each sequence of queries.
    pub kv: KvSource<'a>,
    /// The scoring vector, with one element per key column.
    pub vector: &'a [f32],
}

/// Writes the weighted sum of the values for each query to `out`. Each row of `weights` receives that query's attention
/// weights, truncated or zero-padded to its width.
///
/// Panics if the shapes mismatch or a cache row id is out of range.
pub fn compute_additive_attention(
    context: &mut ComputeContext,
    attention: &AdditiveAttention,
    out: MatrixMut,
    weights: MatrixMut,
) {
    let job = AdditiveJob {
        attention,
        widths: [out.shape().1, weights.shape().1],
        results: [out.into_shared(), weights.into_shared()],
    };
    attention.kv.for_each_sequence(context, attention.queries, &job);
}

struct AdditiveJob<'a> {
    attention: &'a AdditiveAttention<'a>,
    /// The output and the attention weights. `widths` holds their column counts.
    results: [SharedMatrix<'a, f32>; 2],
    widths: [usize; 2],
}

impl SequenceAttention for AdditiveJob<'_> {
    #[inline(always)]
    unsafe fn process_sequence<'a, S: Simd, T: Element>(
        &self,
        s: S,
        sequence: usize,
        get_kv: impl Fn(usize) -> [&'a [T]; 2],
        scratch: &mut AlignedBuffer,
    ) {
        let (AdditiveAttention { queries, vector, .. }, key_count) =
            (*self.attention, self.attention.kv.get_key_count(sequence));
        let score_stride = key_count.max(1).next_multiple_of(MAX_LANES);
        let scores = scratch.get_mut_slice(score_stride);
        for row in queries.get_row_range(sequence) {
            let query = &queries.rows.row(row)[..vector.len()];
            for (key_index, score) in scores[..key_count].iter_mut().enumerate() {
                let (key, mut sums) = (&get_kv(key_index)[0][..vector.len()], s.zero());
                for_lanes!(S, lanes in vector.len(), {
                    let preactivation = s.add(s.load(&query[lanes.clone()]), s.load(&key[lanes.clone()]));
                    let activated = Activation::Tanh.apply(s, preactivation);
                    sums = s.mul_add(activated, s.load(&vector[lanes]), sums);
                });
                *score = s.reduce_sum(sums);
            }
            softmax(s, scores, score_stride, |_| key_count);

            // SAFETY: the caller has exclusive access to the rows of `sequence`.
            let [out, weights] =
                [0, 1].map(|result| unsafe { self.results[result].get_row_slice(row, 0..self.widths[result]) });
            out.fill(0.0);
            for (key_index, &weight) in scores[..key_count].iter().enumerate() {
                let (value, weight) = (&get_kv(key_index)[1][..out.len()], s.splat(weight));
                for_lanes!(S, lanes in value.len(), {
                    let sum = s.mul_add(weight, s.load(&value[lanes.clone()]), s.load(&out[lanes.clone()]));
                    s.store(&mut out[lanes], sum);
                });
            }
            weights.fill(0.0);
            weights.iter_mut().zip(&scores[..key_count]).for_each(|(weight, score)| *weight = *score);
        }
    }
}
