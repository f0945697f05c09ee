//! Attention over a padded batch with a mask, as used by imported models.

use super::full_sequence::HeadTask;
use super::{AttentionConfig, HeadDims};
use crate::compute_context::JobCost;
use crate::cpu::dispatch;
use crate::simd::vectorized;
use crate::{ComputeContext, Matrix, MatrixMut};

/// A strided tensor with one vector per sequence, head and token.
#[derive(Copy, Clone, Debug)]
pub struct StridedHeads<'a> {
    /// The values, starting at the first vector.
    pub data: &'a [f32],
    /// The length of each sequence.
    pub token_count: usize,
    /// The length of each vector.
    pub head_dim: usize,
    /// The strides between sequences, heads and tokens. Any of them may be 0.
    pub strides: [usize; 3],
}

impl<'a> StridedHeads<'a> {
    /// Returns a matrix with one row per token of `sequence`. Each row spans all `head_count` heads.
    fn get_sequence_rows(&self, sequence: usize, head_count: usize) -> Matrix<'a> {
        let data = self.data.get(sequence * self.strides[0]..).unwrap_or_default();
        Matrix::strided(data, self.token_count, (head_count - 1) * self.strides[1] + self.head_dim, self.strides[2])
    }
}

/// Computes attention of each sequence's queries over its keys and values. `out` has one row per query of each
/// sequence.
///
/// `mask` is additive and has one vector per query and head, with either one element per key or a single element that
/// is broadcast. Panics if the shapes mismatch.
pub fn compute_dense_attention(
    context: &mut ComputeContext,
    attention: &AttentionConfig,
    operands: [StridedHeads; 3],
    mask: Option<StridedHeads>,
    out: MatrixMut,
) {
    let [queries, keys, values] = operands;
    let (head_dims, (rows, columns)) = (HeadDims { key: keys.head_dim, value: values.head_dim }, out.shape());
    assert!(
        attention.head_count > 0 && attention.head_count.is_multiple_of(attention.kv_head_count),
        "kv_head_count must divide head_count"
    );
    assert_eq!(
        [queries.head_dim, keys.token_count, columns],
        [keys.head_dim, values.token_count, attention.head_count * values.head_dim]
    );
    let (cpu, out, sequence_count) = (context.cpu, out.into_shared(), rows / queries.token_count.max(1));
    let multiply_adds = rows * keys.token_count * attention.head_count * (head_dims.key + head_dims.value);
    let worker_count = context.workers.get_worker_count(JobCost {
        bytes: 4 * sequence_count * keys.token_count * attention.kv_head_count * keys.head_dim,
        multiply_adds,
    });
    context.workers.run(worker_count, sequence_count * attention.kv_head_count, &|task, worker| {
        let (sequence, kv_head) = (task / attention.kv_head_count, task % attention.kv_head_count);
        let head = HeadTask {
            attention,
            head_dims,
            kv_head,
            queries: queries.get_sequence_rows(sequence, attention.head_count),
            keys: keys.get_sequence_rows(sequence, attention.kv_head_count),
            values: values.get_sequence_rows(sequence, attention.kv_head_count),
            head_strides: operands.map(|operand| operand.strides[1]),
            mask: mask
                .filter(|_| keys.token_count > 0)
                .map(|mask| (mask.get_sequence_rows(sequence, attention.head_count), mask)),
            out: out.slice_rows(sequence * queries.token_count..(sequence + 1) * queries.token_count),
        };
        // SAFETY: each KV head of each sequence belongs to one task, and the sequences' rows are disjoint.
        dispatch!(cpu, s => vectorized!(s, unsafe { head.run(s, &mut worker.scratch) }));
    });
}
