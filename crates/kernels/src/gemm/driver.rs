//! The loops around the micro-kernels, shared by every encoding and instruction set.

use std::ops::Range;

use super::PackedWeights;
use super::epilogue::{Epilogue, OutputView, PanelEpilogue};
use super::layout::{Encoding, GemmLayout};
use super::pack::prepare_rows;
use super::tile::{self, CHUNK_STEPS, MicroKernel, Prefetch, TILE_ROWS, Tile, with_kernel};
use crate::Matrix;
use crate::buffer::{AlignedBuffer, CACHE_LINE};
use crate::compute_context::{JobCost, Workers};
use crate::cpu::dispatch;
use crate::matrix::{SharedMatrix, get_partition, split_evenly};
use crate::simd::{Simd, vectorized};

/// The size in bytes of a block of input rows, which stays in the L2 cache while it is multiplied by all panels.
pub const ROW_BLOCK_BYTES: usize = 192 << 10;
/// The prefetch distance for weights when there is a single tile of rows.
const PREFETCH_DISTANCE_BYTES: usize = 2048;
/// Up to this row count, 4-bit weights are unpacked in registers.
const MAX_REGISTER_UNPACK_ROWS: usize = 4;

/// Converts the rows of `x` to the micro-kernels' input format, after multiplying each column by `factors` if given.
pub fn prepare_input<'a>(
    workers: &mut Workers,
    layout: &GemmLayout,
    x: Matrix,
    factors: Option<&[f32]>,
    buffer: &'a mut AlignedBuffer,
) -> Matrix<'a> {
    let (rows, stride) = (x.row_count(), layout.row_stride());
    let prepared = buffer.get_mut_slice(rows * stride);
    let (out, inputs, batch_rows) =
        (SharedMatrix::new(prepared, 1, rows * stride), layout.input_count, layout.rows_per_batch());
    let worker_count = workers.get_worker_count(JobCost::from_elementwise(rows * layout.padded_inputs));
    workers.run(worker_count, worker_count, &|task, worker| {
        let task_rows = get_partition(rows, worker_count, task);
        let [scaled, rotated] = worker.scratch.split([batch_rows * inputs, batch_rows * layout.padded_inputs]);
        dispatch!(layout.cpu, s => vectorized!(s, for first in task_rows.clone().step_by(batch_rows) {
            let rows = first..task_rows.end.min(first + batch_rows);
            let mut x = x.slice_rows(rows.clone());
            if let Some(factors) = factors {
                for row in 0..x.row_count() {
                    for ((scaled, x), factor) in scaled[row * inputs..].iter_mut().zip(x.row(row)).zip(factors) {
                        *scaled = x * factor;
                    }
                }
                x = Matrix::new(scaled, x.row_count(), inputs);
            }
            // SAFETY: each row belongs to one task.
            let out = unsafe { out.get_row_slice(0, rows.start * stride..rows.end * stride) };
            prepare_rows(s, layout, x, rotated, out);
        }))
    });
    Matrix::new(prepared, rows, stride)
}

/// A GEMM of prepared rows and packed weights.
pub struct Gemm<'a> {
    pub rows: Matrix<'a>,
    pub weights: PackedWeights<'a>,
    pub epilogue: Epilogue<'a>,
}

impl Gemm<'_> {
    pub fn estimate_cost(&self) -> JobCost {
        let layout = &self.weights.layout;
        JobCost {
            bytes: layout.byte_len(),
            multiply_adds: self.rows.row_count() * layout.input_count * layout.output_count,
        }
    }

    /// Returns the number of `f32` scratch values that [`Gemm::multiply`] needs.
    pub fn scratch_len(&self) -> usize {
        let layout = &self.weights.layout;
        (TILE_ROWS + if layout.encoding == Encoding::Int4 { layout.step_count } else { 0 }) * layout.panel_width
    }

    /// Computes the outputs of `panels` for all rows.
    ///
    /// # Safety
    /// The caller must have exclusive access to those outputs during the call.
    pub unsafe fn multiply(&self, panels: Range<usize>, target: OutputView, scratch: &mut [f32]) {
        // SAFETY: guaranteed by the caller.
        dispatch!(self.weights.layout.cpu, s => vectorized!(s, for panel in panels {
            unsafe { self.multiply_panel(s, panel, target, scratch) }
        }))
    }

    /// # Safety
    /// As for [`Gemm::multiply`].
    #[inline(always)]
    unsafe fn multiply_panel<S: Simd>(&self, s: S, index: usize, target: OutputView, scratch: &mut [f32]) {
        let layout = &self.weights.layout;
        let (sums, unpacked) = scratch.split_at_mut(TILE_ROWS * S::PANEL);
        let packed = self.weights.get_panel(index);
        let unpack = layout.encoding == Encoding::Int4 && self.rows.row_count() > MAX_REGISTER_UNPACK_ROWS;
        if unpack {
            unpack_i4(s, packed, unpacked);
        }
        let panel = if unpack { unpacked } else { packed };
        let epilogue = PanelEpilogue::new(s, self, index, target);
        let mut prefetcher =
            PanelPrefetcher::new(packed, layout.step_count / CHUNK_STEPS, self.rows.row_count().div_ceil(TILE_ROWS));
        for rows in split_evenly(self.rows.row_count(), TILE_ROWS) {
            epilogue.prefetch(s, rows.clone());
            let tile = Tile {
                height: rows.len(),
                rows: self.rows.get_values_from(rows.start),
                row_stride: self.rows.column_count(),
                panel,
                step_count: layout.step_count,
                prefetch: prefetcher.next(),
            };
            match layout.encoding {
                Encoding::Int4 if unpack => tile.multiply::<S, tile::UnpackedI4Kernel>(s, sums, S::PANEL),
                encoding => with_kernel!(s, encoding, K => tile.multiply::<S, K>(s, sums, S::PANEL)),
            }
            // SAFETY: guaranteed by the caller.
            unsafe { epilogue.store_tile(s, rows, sums) };
        }
    }
}

#[inline(always)]
fn unpack_i4<S: Simd>(s: S, packed: &[f32], out: &mut [f32]) {
    for (packed, out) in packed.chunks_exact(S::PANEL).zip(out.chunks_exact_mut(2 * S::PANEL)) {
        for n in 0..S::PANEL_VECTORS {
            let v = s.load(&packed[n * S::LANES..]);
            for part in 0..2 {
                s.store(&mut out[part * S::PANEL + n * S::LANES..], tile::I4Kernel::unpack(s, v, part));
            }
        }
    }
}

/// Distributes the prefetching of the next panel over the tiles of the current one, to overlap memory access with
/// arithmetic.
struct PanelPrefetcher {
    prefetch: Prefetch,
    end: *const u8,
    chunk_count: usize,
}

impl PanelPrefetcher {
    #[inline(always)]
    fn new(panel: &[f32], chunk_count: usize, tile_count: usize) -> Self {
        let bytes = size_of_val(panel);
        let start =
            panel.as_ptr().cast::<u8>().wrapping_add(if tile_count == 1 { PREFETCH_DISTANCE_BYTES } else { bytes });
        let lines_per_chunk = (bytes / CACHE_LINE).div_ceil(chunk_count * tile_count);
        Self { prefetch: Prefetch { start, lines_per_chunk }, end: start.wrapping_add(bytes), chunk_count }
    }

    #[inline(always)]
    fn next(&mut self) -> Prefetch {
        let prefetch = self.prefetch;
        self.prefetch.start = prefetch.start.wrapping_add(self.chunk_count * prefetch.lines_per_chunk * CACHE_LINE);
        if prefetch.start < self.end { prefetch } else { Prefetch::NONE }
    }
}
