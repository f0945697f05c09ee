//! Self-attention with learned relative position embeddings added to the keys and values.

use super::kv_source::{KvSource, SequenceAttention};
use super::softmax::softmax;
use super::{AttentionConfig, RaggedMatrix, get_relative_bias};
use crate::buffer::AlignedBuffer;
use crate::matrix::SharedMatrix;
use crate::simd::{Element, MAX_LANES, Simd, for_lanes};
use crate::{ComputeContext, Matrix, MatrixMut};

/// The operands of [`compute_relative_attention`].
#[derive(Copy, Clone)]
pub struct RelativeAttention<'a> {
    /// The configuration, which must have no bias and `kv_head_count == head_count`.
    pub attention: AttentionConfig<'a>,
    /// The queries.
    pub queries: RaggedMatrix<'a>,
    /// The keys and values of each sequence of queries.
    pub kv: KvSource<'a>,
    /// The embeddings for the keys and for the values, each `[2 * max_relative_distance + 1, head_dim]` and indexed
    /// like a relative position bias.
    pub tables: [Matrix<'a>; 2],
}

/// Writes the weighted sum of the values for each query. Panics if the shapes mismatch or a cache row id is out of
/// range.
pub fn compute_relative_attention(context: &mut ComputeContext, relative: &RelativeAttention, out: MatrixMut) {
    let RelativeAttention { attention, queries, kv, tables } = relative;
    let width = queries.rows.column_count();
    let head_dim = attention.validate_shapes(*queries, width, width, &out).key;
    assert!(attention.bias.is_none(), "relative attention does not support a bias");
    assert!(
        tables.iter().all(|table| table.row_count() % 2 == 1 && table.column_count() == head_dim),
        "tables must have an odd row count and head_dim columns"
    );
    kv.for_each_sequence(context, *queries, &RelativeJob { relative, out: out.into_shared() });
}

struct RelativeJob<'a> {
    relative: &'a RelativeAttention<'a>,
    out: SharedMatrix<'a, f32>,
}

impl SequenceAttention for RelativeJob<'_> {
    #[inline(always)]
    unsafe fn process_sequence<'a, S: Simd, T: Element>(
        &self,
        s: S,
        sequence: usize,
        get_kv: impl Fn(usize) -> [&'a [T]; 2],
        scratch: &mut AlignedBuffer,
    ) {
        let RelativeAttention { attention, queries, kv, tables } = self.relative;
        let (span, key_count, head_dim) =
            (queries.get_row_range(sequence), kv.get_key_count(sequence), tables[0].column_count());
        let score_stride = key_count.max(1).next_multiple_of(MAX_LANES);
        let scores = scratch.get_mut_slice(attention.head_count * score_stride);
        for row in span.clone() {
            let position = (row + key_count) as isize - span.end as isize;
            let visible_count = attention.count_visible_keys(position, key_count);
            for key_index in 0..visible_count {
                let embedding = &get_relative_bias(&tables[0], key_index as isize - position)[..head_dim];
                let heads =
                    queries.rows.row(row).chunks_exact(head_dim).zip(get_kv(key_index)[0].chunks_exact(head_dim));
                for (head, (query, key)) in heads.enumerate() {
                    let mut sums = s.zero();
                    for_lanes!(S, lanes in head_dim, {
                        let key = s.add(s.load(&key[lanes.clone()]), s.load(&embedding[lanes.clone()]));
                        sums = s.mul_add(s.load(&query[lanes]), key, sums);
                    });
                    scores[head * score_stride + key_index] = s.reduce_sum(sums) * attention.scale;
                }
            }
            softmax(s, scores, score_stride, |_| visible_count);

            // SAFETY: the caller has exclusive access to the rows of `sequence`.
            let out = unsafe { self.out.get_row_slice(row, 0..attention.head_count * head_dim) };
            out.fill(0.0);
            for key_index in 0..visible_count {
                let embedding = &get_relative_bias(&tables[1], key_index as isize - position)[..head_dim];
                for (head, (out, value)) in
                    out.chunks_exact_mut(head_dim).zip(get_kv(key_index)[1].chunks_exact(head_dim)).enumerate()
                {
                    let weight = s.splat(scores[head * score_stride + key_index]);
                    for_lanes!(S, lanes in head_dim, {
                        let value = s.add(s.load(&value[lanes.clone()]), s.load(&embedding[lanes.clone()]));
                        let sum = s.mul_add(weight, value, s.load(&out[lanes.clone()]));
                        s.store(&mut out[lanes], sum);
                    });
                }
            }
        }
    }
}
