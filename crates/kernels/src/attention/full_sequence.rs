//! Attention over full sequences (prefill and encoders), as two small GEMMs per head.

use std::ops::Range;

use super::softmax::softmax;
use super::{AttentionConfig, HeadDims, RaggedMatrix, StridedHeads, get_relative_bias};
use crate::buffer::AlignedBuffer;
use crate::compute_context::JobCost;
use crate::cpu::dispatch;
use crate::gemm::tile::{CHUNK_STEPS, MicroKernel, NarrowF32Kernel, Prefetch, TILE_ROWS, Tile};
use crate::matrix::{SharedMatrix, split_evenly};
use crate::simd::{MAX_LANES, Simd, for_lanes, transpose, vectorized};
use crate::{ComputeContext, Matrix, MatrixMut};

/// The maximum number of keys prefetched during one tile. More would evict the tile's own operands.
const MAX_PREFETCH_KEYS: usize = 32;

/// Computes attention of each sequence of `queries` over the corresponding sequence of `keys` and `values`.
///
/// Scratch memory is linear in the sequence length. Panics if the shapes mismatch.
pub fn compute_attention(
    context: &mut ComputeContext,
    attention: &AttentionConfig,
    queries: RaggedMatrix,
    keys: RaggedMatrix,
    values: Matrix,
    out: MatrixMut,
) {
    let head_dims = attention.validate_shapes(queries, keys.rows.column_count(), values.column_count(), &out);
    let sequence_count = queries.get_sequence_count();
    assert_eq!(keys.get_sequence_count(), sequence_count, "keys and queries must have the same sequence count");
    assert_eq!(keys.rows.row_count(), values.row_count(), "keys and values must have the same row count");
    let pair_count: usize =
        (0..sequence_count).map(|index| queries.get_row_range(index).len() * keys.get_row_range(index).len()).sum();
    let multiply_adds = pair_count * attention.head_count * (head_dims.key + head_dims.value);
    let (cpu, out) = (context.cpu, out.into_shared());
    context.workers.run(
        context.workers.get_worker_count(JobCost { bytes: 0, multiply_adds }),
        sequence_count * attention.kv_head_count,
        &|task, worker| {
            let (sequence, kv_head) = (task / attention.kv_head_count, task % attention.kv_head_count);
            let head = HeadTask {
                attention,
                head_dims,
                kv_head,
                queries: queries.rows.slice_rows(queries.get_row_range(sequence)),
                keys: keys.rows.slice_rows(keys.get_row_range(sequence)),
                values: values.slice_rows(keys.get_row_range(sequence)),
                head_strides: [head_dims.key, head_dims.key, head_dims.value],
                mask: None,
                out: out.slice_rows(queries.get_row_range(sequence)),
            };
            // SAFETY: each KV head of each sequence belongs to one task, and the sequences' rows are disjoint.
            dispatch!(cpu, s => vectorized!(s, unsafe { head.run(s, &mut worker.scratch) }));
        },
    );
}

/// The task for one KV head of one sequence.
pub(super) struct HeadTask<'a> {
    pub attention: &'a AttentionConfig<'a>,
    pub head_dims: HeadDims,
    pub kv_head: usize,
    pub queries: Matrix<'a>,
    pub keys: Matrix<'a>,
    pub values: Matrix<'a>,
    /// The stride between heads within a row of `queries`, `keys` and `values`.
    pub head_strides: [usize; 3],
    /// The additive mask: one row per query, and the layout of the heads within a row.
    pub mask: Option<(Matrix<'a>, StridedHeads<'a>)>,
    pub out: SharedMatrix<'a, f32>,
}

/// The scratch memory of one head.
struct HeadScratch<'a> {
    /// The inner dimension of the first GEMM: the key `head_dim`, padded.
    padded_dim: usize,
    /// The key count, padded to whole panels.
    padded_keys: usize,
    keys: &'a mut [f32],
    values: &'a mut [f32],
    /// The bias for each relative distance, from (last query, first key) to (first query, last key).
    biases: &'a mut [f32],
    /// This and the following buffers hold one tile each.
    queries: &'a mut [f32],
    scores: &'a mut [f32],
    sums: &'a mut [f32],
}

impl HeadTask<'_> {
    /// # Safety
    /// The caller must have exclusive access to the columns of `out` for the query heads of `kv_head`.
    #[inline(always)]
    pub unsafe fn run<S: Simd>(&self, s: S, scratch: &mut AlignedBuffer) {
        let (query_count, key_count) = (self.queries.row_count(), self.keys.row_count());
        let (padded_dim, panel_width) =
            (self.head_dims.key.next_multiple_of(CHUNK_STEPS), NarrowF32Kernel::panel_width::<S>());
        let padded_keys = key_count.max(1).next_multiple_of(panel_width);
        let [keys_t, values, biases, queries, scores, sums] = scratch.split([
            padded_keys * padded_dim,
            padded_keys * self.head_dims.value.next_multiple_of(panel_width),
            query_count + padded_keys,
            TILE_ROWS * padded_dim,
            TILE_ROWS * padded_keys,
            TILE_ROWS * panel_width,
        ]);
        let mut buffers = HeadScratch { padded_dim, padded_keys, keys: keys_t, values, biases, queries, scores, sums };
        self.pack_kv(s, &mut buffers);
        for head in self.attention.get_query_heads(self.kv_head) {
            if let Some(bias) = &self.attention.bias {
                for (index, term) in buffers.biases.iter_mut().enumerate() {
                    *term = get_relative_bias(bias, index as isize + 1 - key_count as isize)[head];
                }
            }
            for rows in split_evenly(query_count, TILE_ROWS) {
                self.prefetch_next_head(s, head, rows.clone());
                let steps = self.compute_weights(s, head, rows.clone(), &mut buffers);
                // SAFETY: guaranteed by the caller.
                unsafe { self.accumulate_values(s, head, rows, steps, &mut buffers) };
            }
        }
    }

    /// Prefetches `rows` of the next head. Their stride is too large for the hardware prefetcher.
    #[inline(always)]
    fn prefetch_next_head<S: Simd>(&self, s: S, head: usize, rows: Range<usize>) {
        let (HeadDims { key, value }, query_count, key_count) =
            (self.head_dims, self.queries.row_count(), self.keys.row_count());
        if head + 1 == self.attention.head_count {
            return;
        }
        let (out, out_stride) = self.out.get_column_pointer(query_count, (head + 1) * value, value);
        for row in rows.clone() {
            s.prefetch_slice(&self.queries.row(row)[(head + 1) * self.head_strides[0]..][..key]);
            s.prefetch_span(out.wrapping_add(row * out_stride), value);
        }
        if head + 1 == self.attention.get_query_heads(self.kv_head).end {
            for row in
                (rows.start * key_count / query_count..rows.end * key_count / query_count).take(MAX_PREFETCH_KEYS)
            {
                s.prefetch_slice(&self.keys.row(row)[(self.kv_head + 1) * self.head_strides[1]..][..key]);
                s.prefetch_slice(&self.values.row(row)[(self.kv_head + 1) * self.head_strides[2]..][..value]);
            }
        }
    }

    /// Packs the keys and the values as weight panels for the micro-kernel.
    #[inline(always)]
    fn pack_kv<S: Simd>(&self, s: S, scratch: &mut HeadScratch) {
        let HeadDims { key: key_dim, value: value_dim } = self.head_dims;
        let (key_count, panel_width) = (self.keys.row_count(), NarrowF32Kernel::panel_width::<S>());
        // Padding is multiplied by zeros, so it must be finite. Other stale scratch values affect no result.
        if key_dim < scratch.padded_dim {
            scratch.keys.fill(0.0);
            scratch.queries.fill(0.0);
        }
        for panel in scratch.values.chunks_exact_mut(scratch.padded_keys * panel_width) {
            panel[key_count * panel_width..key_count.max(1).next_multiple_of(CHUNK_STEPS) * panel_width].fill(0.0);
        }
        for first in (0..key_count).step_by(S::LANES) {
            let panel =
                &mut scratch.keys[first / panel_width * panel_width * scratch.padded_dim + first % panel_width..];
            for_lanes!(S, lanes in key_dim, {
                let mut square = [s.zero(); MAX_LANES];
                for (key, v) in square[..S::LANES].iter_mut().enumerate() {
                    let row = self.keys.row((first + key).min(key_count - 1));
                    *v = s.load(&row[self.kv_head * self.head_strides[1]..][lanes.clone()]);
                }
                for (column, v) in lanes.zip(transpose(s, square)) {
                    s.store(&mut panel[column * panel_width..][..S::LANES], v);
                }
            });
        }
        for key in 0..key_count {
            let row = &self.values.row(key)[self.kv_head * self.head_strides[2]..][..value_dim];
            for_lanes!(S, lanes in value_dim, {
                let offset =
                    (lanes.start / panel_width * scratch.padded_keys + key) * panel_width + lanes.start % panel_width;
                s.store(&mut scratch.values[offset..][..S::LANES], s.load(&row[lanes]));
            });
        }
    }

    /// Writes the attention weights of the queries in `rows` to the scores buffer, and returns the padded number of
    /// keys visible to them.
    #[inline(always)]
    fn compute_weights<S: Simd>(&self, s: S, head: usize, rows: Range<usize>, scratch: &mut HeadScratch) -> usize {
        let (query_count, key_count, key_dim) = (self.queries.row_count(), self.keys.row_count(), self.head_dims.key);
        let count_visible = |row: usize| {
            self.attention.count_visible_keys((row + key_count) as isize - query_count as isize, key_count)
        };
        let (steps, panel_width) =
            (count_visible(rows.end - 1).max(1).next_multiple_of(CHUNK_STEPS), NarrowF32Kernel::panel_width::<S>());
        for (row, scaled) in rows.clone().zip(scratch.queries.chunks_exact_mut(scratch.padded_dim)) {
            let (query, scaled) =
                (&self.queries.row(row)[head * self.head_strides[0]..][..key_dim], &mut scaled[..key_dim]);
            let scale = s.splat(self.attention.scale);
            for_lanes!(S, lanes in key_dim, s.store(&mut scaled[lanes.clone()], s.mul(s.load(&query[lanes]), scale)));
        }
        for first in (0..steps).step_by(panel_width) {
            let tile = Tile {
                height: rows.len(),
                rows: scratch.queries,
                row_stride: scratch.padded_dim,
                panel: &scratch.keys[first * scratch.padded_dim..],
                step_count: scratch.padded_dim,
                prefetch: Prefetch::NONE,
            };
            tile.multiply::<S, NarrowF32Kernel>(s, &mut scratch.scores[first..], scratch.padded_keys);
        }
        let scores = &mut scratch.scores[..rows.len() * scratch.padded_keys];
        if self.attention.bias.is_some() {
            for (row, scores) in rows.clone().zip(scores.chunks_exact_mut(scratch.padded_keys)) {
                let biases = &scratch.biases[query_count - 1 - row..];
                for (scores, biases) in scores.chunks_exact_mut(S::LANES).zip(biases.chunks_exact(S::LANES)) {
                    s.store(scores, s.add(s.load(scores), s.load(biases)));
                }
            }
        }
        if let Some((mask_values, StridedHeads { head_dim: mask_len, strides, .. })) = self.mask {
            for (row, scores) in rows.clone().zip(scores.chunks_exact_mut(scratch.padded_keys)) {
                let mask_values = &mask_values.row(row)[head * strides[1]..][..mask_len];
                for_lanes!(S, lanes in key_count, {
                    let term =
                        if mask_len == 1 { s.splat(mask_values[0]) } else { s.load(&mask_values[lanes.clone()]) };
                    let scores = &mut scores[lanes.start..][..S::LANES];
                    s.store(scores, s.add(s.load(scores), term));
                });
            }
        }
        softmax(s, scores, scratch.padded_keys, |index| count_visible(rows.start + index));
        steps
    }

    /// Writes the weighted sums of the values for the queries in `rows`.
    ///
    /// # Safety
    /// The caller must have exclusive access to the columns of `out` for `head`.
    #[inline(always)]
    unsafe fn accumulate_values<S: Simd>(
        &self,
        s: S,
        head: usize,
        rows: Range<usize>,
        steps: usize,
        scratch: &mut HeadScratch,
    ) {
        let (value_dim, panel_width) = (self.head_dims.value, NarrowF32Kernel::panel_width::<S>());
        for first in (0..value_dim).step_by(panel_width) {
            let tile = Tile {
                height: rows.len(),
                rows: scratch.scores,
                row_stride: scratch.padded_keys,
                panel: &scratch.values[first * scratch.padded_keys..],
                step_count: steps,
                prefetch: Prefetch::NONE,
            };
            tile.multiply::<S, NarrowF32Kernel>(s, scratch.sums, panel_width);
            let columns = head * value_dim + first..head * value_dim + value_dim.min(first + panel_width);
            for (row, sums) in rows.clone().zip(scratch.sums.chunks_exact(panel_width)) {
                // SAFETY: guaranteed by the caller.
                let out = unsafe { self.out.get_row_slice(row, columns.clone()) };
                for_lanes!(S, lanes in out.len(), s.store(&mut out[lanes.clone()], s.load(&sums[lanes])));
            }
        }
    }
}
