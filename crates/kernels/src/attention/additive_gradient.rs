//! The gradients of attention whose scores are `tanh(query + key) · vector`.

use super::RaggedMatrix;
use super::softmax::softmax;
use crate::buffer::AlignedBuffer;
use crate::compute_context::JobCost;
use crate::cpu::dispatch;
use crate::math::dot_product;
use crate::matrix::SharedMatrix;
use crate::simd::{MAX_LANES, Simd, for_lanes, vectorized};
use crate::{Activation, ComputeContext, Matrix, MatrixMut};

/// The operands of an additive attention over full sequences, and the gradients of its results.
#[derive(Copy, Clone)]
#[allow(missing_docs)]
pub struct AdditiveAttentionBackward<'a> {
    pub queries: RaggedMatrix<'a>,
    pub keys: RaggedMatrix<'a>,
    pub values: Matrix<'a>,
    pub vector: &'a [f32],
    pub output_gradient: Matrix<'a>,
    /// The gradient of the leading attention weights of each query.
    pub weights_gradient: Option<Matrix<'a>>,
}

impl AdditiveAttentionBackward<'_> {
    /// Computes the `gradients` of the queries, keys and values, and `vector_gradient`. Panics if the shapes mismatch.
    pub fn compute_gradients(
        &self,
        context: &mut ComputeContext,
        gradients: [MatrixMut; 3],
        vector_gradient: &mut [f32],
    ) {
        let (cpu, sequence_count) = (context.cpu, self.queries.get_sequence_count());
        assert_eq!(
            gradients.each_ref().map(MatrixMut::shape),
            [self.queries.rows, self.keys.rows, self.values].map(|x| x.shape())
        );
        assert_eq!(
            self.keys.get_sequence_count(),
            sequence_count,
            "keys and queries must have the same sequence count"
        );
        let worker_count = context.workers.get_worker_count(JobCost {
            bytes: 4 * self.values.row_count() * self.values.column_count(),
            multiply_adds: 0,
        });
        let gradients = gradients.map(MatrixMut::into_shared);
        context.reduce_tasks(worker_count, sequence_count, vector_gradient, &|sequence, worker, vector_gradient| {
            dispatch!(cpu, s => vectorized!(s, {
                self.compute_sequence(s, sequence, (gradients, vector_gradient), &mut worker.scratch)
            }));
        });
    }

    #[inline(always)]
    fn compute_sequence<S: Simd>(
        &self,
        s: S,
        sequence: usize,
        results: ([SharedMatrix<f32>; 3], &mut [f32]),
        scratch: &mut AlignedBuffer,
    ) {
        let (keys, key_dim, value_dim) =
            (self.keys.get_row_range(sequence), self.vector.len(), self.values.column_count());
        let (vector, vector_gradient, score_stride) =
            (&self.vector[..key_dim], &mut results.1[..key_dim], keys.len().max(1).next_multiple_of(MAX_LANES));
        // SAFETY: each row belongs to one sequence, and therefore to one task, which holds one slice of it at a time.
        let get_gradient_row = |operand: usize, row: usize| unsafe {
            results.0[operand].get_row_slice(row, 0..if operand == 2 { value_dim } else { key_dim })
        };
        for key in keys.clone() {
            get_gradient_row(1, key).fill(0.0);
            get_gradient_row(2, key).fill(0.0);
        }
        let [activated, weights, weight_gradients] = scratch.split([keys.len() * key_dim, score_stride, score_stride]);
        for row in self.queries.get_row_range(sequence) {
            let (query, dy) = (&self.queries.rows.row(row)[..key_dim], &self.output_gradient.row(row)[..value_dim]);
            for (key_index, activated) in activated.chunks_exact_mut(key_dim).enumerate() {
                let key = &self.keys.rows.row(keys.start + key_index)[..key_dim];
                for_lanes!(S, lanes in key_dim, {
                    let sums = s.add(s.load(&query[lanes.clone()]), s.load(&key[lanes.clone()]));
                    s.store(&mut activated[lanes], Activation::Tanh.apply(s, sums));
                });
                weights[key_index] = dot_product(s, activated, vector);
                let external_gradient = self
                    .weights_gradient
                    .and_then(|weights_gradient| weights_gradient.row(row).get(key_index))
                    .unwrap_or(&0.0);
                weight_gradients[key_index] =
                    external_gradient + dot_product(s, dy, self.values.row(keys.start + key_index));
            }
            softmax(s, weights, score_stride, |_| keys.len());
            let (mean, query_gradient) = (
                dot_product(s, &weights[..keys.len()], &weight_gradients[..keys.len()]),
                &mut get_gradient_row(0, row)[..key_dim],
            );
            query_gradient.fill(0.0);
            for (key_index, activated) in activated.chunks_exact(key_dim).enumerate() {
                let (weight, score_gradient) =
                    (weights[key_index], weights[key_index] * (weight_gradients[key_index] - mean));
                for (sum, dy) in get_gradient_row(2, keys.start + key_index).iter_mut().zip(dy) {
                    *sum += weight * dy;
                }
                let key_gradient = &mut get_gradient_row(1, keys.start + key_index)[..key_dim];
                for column in 0..key_dim {
                    let sum_gradient = score_gradient * vector[column] * (1.0 - activated[column] * activated[column]);
                    query_gradient[column] += sum_gradient;
                    key_gradient[column] += sum_gradient;
                    vector_gradient[column] += score_gradient * activated[column];
                }
            }
        }
    }
}
