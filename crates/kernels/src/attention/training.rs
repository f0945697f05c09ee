//! Attention with dropout on its weights, and the attention backward pass. The weights are recomputed, never stored.

use std::ops::Range;

use super::softmax::softmax;
use super::{AttentionConfig, RaggedMatrix};
use crate::buffer::AlignedBuffer;
use crate::compute_context::JobCost;
use crate::cpu::dispatch;
use crate::gemm::operand::copy_transposed;
use crate::matrix::SharedMatrix;
use crate::simd::{Simd, for_lanes, vectorized};
use crate::{ComputeContext, DropoutMask, Matrix, MatrixMut};

/// The number of rows in a tile of [`matmul_small`].
const MATMUL_TILE_ROWS: usize = 4;

/// Attention over full sequences for training. The keys and values must have the same width.
#[derive(Copy, Clone)]
#[allow(missing_docs)]
pub struct TrainingAttention<'a> {
    pub attention: AttentionConfig<'a>,
    pub queries: RaggedMatrix<'a>,
    pub keys: RaggedMatrix<'a>,
    pub values: Matrix<'a>,
    /// The dropout mask on the weights, and its index stride between the weights of consecutive heads.
    pub dropout: Option<(DropoutMask, usize)>,
}

impl TrainingAttention<'_> {
    /// Computes the forward pass. Panics if the shapes mismatch.
    pub fn forward(&self, context: &mut ComputeContext, out: MatrixMut) {
        self.attention.validate_shapes(self.queries, self.keys.rows.column_count(), self.values.column_count(), &out);
        self.run_tasks(context, Direction::Forward(out.into_shared()), &mut []);
    }

    /// Computes the `gradients` of the queries, keys and values, and `bias_gradient` if there is a bias, from the
    /// output gradient `dy`. Panics if the shapes mismatch.
    pub fn backward(
        &self,
        context: &mut ComputeContext,
        dy: Matrix,
        gradients: [MatrixMut; 3],
        bias_gradient: &mut [f32],
    ) {
        self.attention.validate_shapes(
            self.queries,
            self.keys.rows.column_count(),
            self.values.column_count(),
            &gradients[0],
        );
        assert_eq!(
            gradients.each_ref().map(MatrixMut::shape),
            [dy.shape(), self.keys.rows.shape(), self.values.shape()]
        );
        self.run_tasks(context, Direction::Backward(dy, gradients.map(MatrixMut::into_shared)), bias_gradient);
    }

    fn run_tasks(&self, context: &mut ComputeContext, direction: Direction, bias_gradient: &mut [f32]) {
        let (cpu, sequence_count) = (context.cpu, self.queries.get_sequence_count());
        assert_eq!(
            (self.keys.get_sequence_count(), self.keys.rows.shape()),
            (sequence_count, self.values.shape()),
            "keys must match the sequence count of the queries and the shape of the values"
        );
        let pair_count: usize = (0..sequence_count)
            .map(|index| self.queries.get_row_range(index).len() * self.keys.get_row_range(index).len())
            .sum();
        let worker_count = context
            .workers
            .get_worker_count(JobCost { bytes: 0, multiply_adds: 4 * pair_count * self.queries.rows.column_count() });
        context.reduce_tasks(worker_count, sequence_count, bias_gradient, &|sequence, worker, bias_gradient| {
            let task = SequenceTask {
                operands: self,
                direction,
                queries: self.queries.get_row_range(sequence),
                keys: self.keys.get_row_range(sequence),
            };
            dispatch!(cpu, s => vectorized!(s, task.run(s, &mut worker.scratch, bias_gradient)));
        });
    }
}

#[derive(Copy, Clone)]
enum Direction<'a> {
    Forward(SharedMatrix<'a, f32>),
    Backward(Matrix<'a>, [SharedMatrix<'a, f32>; 3]),
}

/// The task for one sequence. It has exclusive access to that sequence's rows of the results.
struct SequenceTask<'a> {
    operands: &'a TrainingAttention<'a>,
    direction: Direction<'a>,
    queries: Range<usize>,
    keys: Range<usize>,
}

impl SequenceTask<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, scratch: &mut AlignedBuffer, bias_gradient: &mut [f32]) {
        let TrainingAttention { attention, .. } = self.operands;
        let (query_count, key_count, head_dim) = (self.queries.len(), self.keys.len(), self.head_dim());
        // Rows and columns are padded to whole tiles. Inner dimensions are exact.
        let [padded_queries, padded_keys, padded_dim] =
            [query_count, key_count, head_dim].map(|size| size.max(1).next_multiple_of(2 * S::LANES));
        let (query_len, key_len, score_len) =
            (padded_queries * padded_dim, padded_keys * padded_dim, padded_queries * padded_keys);
        let [queries, dy, keys, values, keys_t, values_t, weights, score_gradients, dropout_factors, out] = scratch
            .split([
                query_len,
                query_len,
                key_len,
                key_len,
                key_len,
                key_len,
                score_len,
                score_len,
                padded_keys,
                query_len.max(key_len),
            ]);
        for kv_head in 0..attention.kv_head_count {
            self.gather_head(s, (self.operands.keys.rows, &self.keys), kv_head, 1.0, keys);
            self.gather_head(s, (self.operands.values, &self.keys), kv_head, 1.0, values);
            transpose_matrix(s, keys, [padded_keys, padded_dim], keys_t);
            transpose_matrix(s, values, [padded_keys, padded_dim], values_t);
            for (index_in_group, head) in attention.get_query_heads(kv_head).enumerate() {
                self.gather_head(s, (self.operands.queries.rows, &self.queries), head, attention.scale, queries);
                matmul_small(s, (queries, [padded_dim, 1]), keys_t, [query_count, head_dim, padded_keys], weights);
                if let Some(bias) = &attention.bias {
                    self.for_each_bias(padded_keys, |index, row| weights[index] += bias.row(row)[head]);
                }
                let count_visible = |row: usize| {
                    attention.count_visible_keys((row + key_count) as isize - query_count as isize, key_count)
                };
                softmax(s, &mut weights[..query_count * padded_keys], padded_keys, count_visible);

                if let Direction::Backward(output_gradient, _) = self.direction {
                    self.gather_head(s, (output_gradient, &self.queries), head, 1.0, dy);
                    matmul_small(
                        s,
                        (dy, [padded_dim, 1]),
                        values_t,
                        [query_count, head_dim, padded_keys],
                        score_gradients,
                    );
                }
                for (row, (weights, score_gradients)) in self
                    .queries
                    .clone()
                    .zip(weights.chunks_exact_mut(padded_keys).zip(score_gradients.chunks_exact_mut(padded_keys)))
                {
                    self.apply_dropout_row(
                        s,
                        row * attention.head_count + head,
                        [weights, score_gradients, dropout_factors],
                    );
                }
                match self.direction {
                    Direction::Forward(result) => {
                        matmul_small(s, (weights, [padded_keys, 1]), values, [query_count, key_count, padded_dim], out);
                        self.scatter_head(s, out, (result, &self.queries), head, [1.0, 0.0]);
                    }
                    Direction::Backward(_, [query_gradient, key_gradient, value_gradient]) => {
                        self.for_each_bias(padded_keys, |index, row| {
                            bias_gradient[row * attention.head_count + head] += score_gradients[index]
                        });
                        matmul_small(
                            s,
                            (score_gradients, [padded_keys, 1]),
                            keys,
                            [query_count, key_count, padded_dim],
                            out,
                        );
                        self.scatter_head(s, out, (query_gradient, &self.queries), head, [attention.scale, 0.0]);
                        for (a, b, gradient) in
                            [(&*score_gradients, &*queries, key_gradient), (&*weights, &*dy, value_gradient)]
                        {
                            matmul_small(s, (a, [1, padded_keys]), b, [key_count, query_count, padded_dim], out);
                            self.scatter_head(
                                s,
                                out,
                                (gradient, &self.keys),
                                kv_head,
                                [1.0, f32::from(index_in_group > 0)],
                            );
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn head_dim(&self) -> usize {
        self.operands.queries.rows.column_count() / self.operands.attention.head_count
    }

    /// Applies dropout to one row of `weights`. In the backward pass it also converts `score_gradients` in place from
    /// the gradients of the weights to those of the scores.
    #[inline(always)]
    fn apply_dropout_row<S: Simd>(
        &self,
        s: S,
        row_index: usize,
        [weights, score_gradients, dropout_factors]: [&mut [f32]; 3],
    ) {
        match self.operands.dropout {
            Some((mask, stride)) => {
                for (key, factor) in dropout_factors.iter_mut().enumerate() {
                    *factor = mask.get_factor(((row_index * stride) as u32).wrapping_add(key as u32));
                }
            }
            None => dropout_factors.fill(1.0),
        }
        let (len, mut mean) = (weights.len(), s.zero());
        let (score_gradients, dropout_factors) = (&mut score_gradients[..len], &dropout_factors[..len]);
        for_lanes!(S, lanes in len, {
            let kept_weights = s.mul(s.load(&weights[lanes.clone()]), s.load(&dropout_factors[lanes.clone()]));
            mean = s.mul_add(kept_weights, s.load(&score_gradients[lanes]), mean)
        });
        let mean = s.splat(-s.reduce_sum(mean));
        for_lanes!(S, lanes in len, {
            let (weight, factor) = (s.load(&weights[lanes.clone()]), s.load(&dropout_factors[lanes.clone()]));
            let score_gradient = s.mul(weight, s.mul_add(s.load(&score_gradients[lanes.clone()]), factor, mean));
            s.store(&mut score_gradients[lanes.clone()], score_gradient);
            s.store(&mut weights[lanes], s.mul(weight, factor));
        });
    }

    /// If there is a bias, calls `visit` with the index of each score and the corresponding row index of the bias.
    #[inline(always)]
    fn for_each_bias(&self, padded_keys: usize, mut visit: impl FnMut(usize, usize)) {
        let Some(max_relative_distance) = self.operands.attention.bias.map(|bias| bias.row_count() as isize / 2) else {
            return;
        };
        let (query_count, key_count) = (self.queries.len(), self.keys.len());
        for row in 0..query_count {
            for key in 0..key_count {
                let distance = (key + query_count) as isize - (row + key_count) as isize;
                visit(
                    row * padded_keys + key,
                    (distance.clamp(-max_relative_distance, max_relative_distance) + max_relative_distance) as usize,
                );
            }
        }
    }

    /// Copies the columns of `head`, multiplied by `scale`, into the zero-padded rows of `to`.
    #[inline(always)]
    fn gather_head<S: Simd>(
        &self,
        s: S,
        (from, rows): (Matrix, &Range<usize>),
        head: usize,
        scale: f32,
        to: &mut [f32],
    ) {
        let (head_dim, padded_dim) = (self.head_dim(), self.head_dim().next_multiple_of(2 * S::LANES));
        to[if head_dim == padded_dim { rows.len() * padded_dim } else { 0 }..].fill(0.0);
        for (row, to) in rows.clone().zip(to.chunks_exact_mut(padded_dim)) {
            let (from, to) = (&from.row(row)[head * head_dim..][..head_dim], &mut to[..head_dim]);
            for_lanes!(S, lanes in head_dim, {
                s.store(&mut to[lanes.clone()], s.mul(s.load(&from[lanes]), s.splat(scale)))
            });
        }
    }

    /// Sets the columns of `head` to `scale` times the padded rows of `from`, plus their previous values unless `beta`
    /// is 0.
    #[inline(always)]
    fn scatter_head<S: Simd>(
        &self,
        s: S,
        from: &[f32],
        (to, rows): (SharedMatrix<f32>, &Range<usize>),
        head: usize,
        [scale, beta]: [f32; 2],
    ) {
        let head_dim = self.head_dim();
        for (row, from) in rows.clone().zip(from.chunks_exact(head_dim.next_multiple_of(2 * S::LANES))) {
            // SAFETY: these rows belong to this task.
            let (from, to) =
                (&from[..head_dim], unsafe { to.get_row_slice(row, head * head_dim..(head + 1) * head_dim) });
            for_lanes!(S, lanes in head_dim, {
                let previous = if beta == 0.0 { s.zero() } else { s.load(&to[lanes.clone()]) };
                s.store(&mut to[lanes.clone()], s.mul_add(s.load(&from[lanes]), s.splat(scale), previous));
            });
        }
    }
}

/// Transposes a matrix whose dimensions are multiples of `S::LANES`.
#[inline(always)]
fn transpose_matrix<S: Simd>(s: S, from: &[f32], [rows, cols]: [usize; 2], to: &mut [f32]) {
    for row in (0..rows).step_by(S::LANES) {
        for col in (0..cols).step_by(S::LANES) {
            copy_transposed(s, (&from[row * cols + col..], cols), (&mut to[col * rows + row..], rows));
        }
    }
}

/// `out [m, n] = a [m, k] · b [k, n]`, where `a` has arbitrary strides. The operands are too small to amortize packing.
///
/// `n` must be a multiple of `2 * S::LANES`, and `a` and `out` must be padded to a multiple of [`MATMUL_TILE_ROWS`]
/// rows.
#[inline(always)]
fn matmul_small<S: Simd>(
    s: S,
    (a, [row_stride, column_stride]): (&[f32], [usize; 2]),
    b: &[f32],
    [m, k, n]: [usize; 3],
    out: &mut [f32],
) {
    let m = m.next_multiple_of(MATMUL_TILE_ROWS);
    assert!(n.is_multiple_of(2 * S::LANES) && k * n <= b.len() && m * n <= out.len());
    assert!(m == 0 || k == 0 || (m - 1) * row_stride + (k - 1) * column_stride < a.len());
    for row in (0..m).step_by(MATMUL_TILE_ROWS) {
        for col in (0..n).step_by(2 * S::LANES) {
            let mut sums = [[s.zero(); 2]; MATMUL_TILE_ROWS];
            for step in 0..k {
                // SAFETY: the assertions cover every index.
                unsafe {
                    let b = b.as_ptr().add(step * n + col);
                    let b = [s.read(b), s.read(b.add(S::LANES))];
                    for (tile_row, sums) in sums.iter_mut().enumerate() {
                        let a = s.splat(*a.get_unchecked((row + tile_row) * row_stride + step * column_stride));
                        *sums = [s.mul_add(a, b[0], sums[0]), s.mul_add(a, b[1], sums[1])];
                    }
                }
            }
            for (tile_row, sums) in sums.into_iter().enumerate() {
                let out = &mut out[(row + tile_row) * n + col..][..2 * S::LANES];
                s.store(out, sums[0]);
                s.store(&mut out[S::LANES..], sums[1]);
            }
        }
    }
}
