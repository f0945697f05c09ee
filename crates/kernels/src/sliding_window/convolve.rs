//! Convolution as a GEMM whose rows are patches (im2col). Patches are gathered one block at a time and never fully
//! materialized.

use std::ops::Range;

use super::{ImageBatch, WindowOrigin, winograd};
use crate::compute_context::JobCost;
use crate::cpu::dispatch;
use crate::gemm::driver::Gemm;
use crate::gemm::epilogue::OutputView;
use crate::gemm::layout::{Encoding, GemmLayout};
use crate::gemm::pack::{pack_weights, prepare_rows};
use crate::gemm::rotate::MIN_BLOCK;
use crate::gemm::tile::TILE_ROWS;
use crate::matrix::{SharedMatrix, get_partition};
use crate::simd::{Simd, for_lanes, vectorized};
use crate::{Activation, Combine, ComputeContext, Cpu, Epilogue, Matrix, PackedWeights, WeightFormat};

/// The maximum number of inputs in one pass over the result, so that a band of patches stays in the L2 cache.
const BLOCK_INPUTS: usize = 10 * MIN_BLOCK;
/// The maximum number of patches in one task.
const BAND_ROWS: usize = 12 * TILE_ROWS;
/// With fewer tasks per worker than this, a leftover task would leave the other workers idle for a significant time.
const MIN_BALANCED_TASKS: usize = 8;

/// The convolution algorithm, which determines how the filters are packed.
#[derive(Copy, Clone, Debug, PartialEq)]
pub enum ConvAlgorithm {
    /// A GEMM of the image patches with the filters.
    Im2col(WeightFormat),
    /// Winograd's F(4×4, 3×3) in f32, which needs a quarter of the multiplications. The window must be 3 by 3, with
    /// stride and dilation 1, and both channel counts must be multiples of [`ConvAlgorithm::WINOGRAD_CHANNELS`].
    Winograd,
}

impl ConvAlgorithm {
    /// A multiple of the lane count of every instruction set.
    pub const WINOGRAD_CHANNELS: usize = crate::simd::MAX_LANES;
}

/// The shape `[output_count, input_count]` of filters whose inputs are in patch order, and how they are packed.
#[derive(Copy, Clone, Debug)]
#[allow(missing_docs)]
pub struct ConvFilters {
    pub cpu: Cpu,
    pub algorithm: ConvAlgorithm,
    pub output_count: usize,
    pub input_count: usize,
}

/// The operations applied to a convolution's sums, in field order.
#[derive(Copy, Clone, Debug, Default)]
pub struct ConvEpilogue<'a> {
    /// One bias per output channel.
    pub bias: Option<&'a [f32]>,
    /// A residual with the shape of the output.
    pub residual: Option<&'a [f32]>,
    /// An element-wise activation.
    pub activation: Option<Activation>,
}

impl ConvFilters {
    /// The number of bytes that [`pack`](Self::pack) writes.
    pub fn packed_len(&self) -> usize {
        match self.algorithm {
            ConvAlgorithm::Im2col(format) => self.iter_blocks(format).map(|(_, layout)| layout.byte_len()).sum(),
            ConvAlgorithm::Winograd => winograd::POINTS * winograd::get_point_layout(self).byte_len(),
        }
    }

    /// Panics unless `weights` has this shape, and `out` has [`packed_len`](Self::packed_len) bytes, aligned to 64.
    pub fn pack(&self, weights: Matrix, mut out: &mut [u8]) {
        assert_eq!((weights.shape(), out.len()), ((self.output_count, self.input_count), self.packed_len()));
        let ConvAlgorithm::Im2col(format) = self.algorithm else { return winograd::pack_filters(self, weights, out) };
        for (inner, layout) in self.iter_blocks(format) {
            let block = out.split_off_mut(..layout.byte_len()).expect("the blocks were counted");
            pack_weights(&layout, block, |output, row| row.copy_from_slice(&weights.row(output)[inner.clone()]));
        }
    }

    /// Fills `out` with one pixel per window position. Panics if the sizes or the instruction sets mismatch.
    pub fn convolve(
        &self,
        context: &mut ComputeContext,
        images: ImageBatch,
        packed: &[u8],
        epilogue: ConvEpilogue,
        out: &mut [f32],
    ) {
        let rows = images.position_count();
        assert_eq!(
            (context.cpu, packed.len()),
            (self.cpu, self.packed_len()),
            "packed has the wrong instruction set or length"
        );
        assert_eq!((images.tap_count() * images.channels, out.len()), (self.input_count, rows * self.output_count));
        assert!(
            epilogue.bias.is_none_or(|bias| bias.len() == self.output_count),
            "bias must have output_count elements"
        );
        assert!(
            epilogue.residual.is_none_or(|residual| residual.len() == out.len()),
            "residual must have the length of out"
        );
        if out.is_empty() {
            return;
        }
        let job =
            ConvJob { filters: self, images, packed, epilogue, out: SharedMatrix::new(out, rows, self.output_count) };
        let worker_count = context.workers.get_worker_count(JobCost {
            bytes: packed.len(),
            multiply_adds: rows * self.input_count * self.output_count,
        });
        match self.algorithm {
            ConvAlgorithm::Im2col(format) => job.multiply_patches(context, worker_count, format),
            ConvAlgorithm::Winograd => winograd::convolve(context, worker_count, &job),
        }
    }

    /// Yields the input range and the layout of each block, which is packed as a separate matrix.
    fn iter_blocks(&self, format: WeightFormat) -> impl Iterator<Item = (Range<usize>, GemmLayout)> {
        let len = self
            .input_count
            .div_ceil(self.input_count.div_ceil(BLOCK_INPUTS).max(1))
            .max(1)
            .next_multiple_of(MIN_BLOCK);
        (0..self.input_count).step_by(len).map(move |start| {
            let inner = start..self.input_count.min(start + len);
            (inner.clone(), GemmLayout::new(self.cpu, format.into(), self.output_count, inner.len()))
        })
    }
}

/// The operands of one convolution.
pub(super) struct ConvJob<'a> {
    pub filters: &'a ConvFilters,
    pub images: ImageBatch<'a>,
    pub packed: &'a [u8],
    pub epilogue: ConvEpilogue<'a>,
    pub out: SharedMatrix<'a, f32>,
}

/// Partitions a GEMM into tasks, each a band of rows times a group of panels.
#[derive(Copy, Clone)]
pub(super) struct TaskPartition {
    rows: usize,
    panels: usize,
    bands: usize,
    groups: usize,
}

impl TaskPartition {
    /// Each task prepares its own rows and reads its own weights, so the larger of those two dimensions is split.
    pub fn new(layout: &GemmLayout, rows: usize, max_rows: usize, worker_count: usize) -> Self {
        let (bands, panels) = (rows.div_ceil(max_rows), layout.panel_count());
        let (bands, groups) = match bands {
            _ if bands >= MIN_BALANCED_TASKS * worker_count => (bands, 1),
            _ if 2 * rows > layout.output_count => (bands.next_multiple_of(worker_count), 1),
            _ => (bands, worker_count.min(panels)),
        };
        Self { rows, panels, bands: bands.min(rows.div_ceil(TILE_ROWS)), groups }
    }

    pub fn task_count(&self) -> usize {
        self.bands * self.groups
    }

    /// Returns the rows of `task`, which are whole tiles except for the last, and its panels.
    pub fn get_task_ranges(&self, task: usize) -> [Range<usize>; 2] {
        let tiles = get_partition(self.rows.div_ceil(TILE_ROWS), self.bands, task % self.bands);
        let rows = tiles.start * TILE_ROWS..self.rows.min(tiles.end * TILE_ROWS);
        [rows, get_partition(self.panels, self.groups, task / self.bands)]
    }
}

impl ConvJob<'_> {
    fn multiply_patches(&self, context: &mut ComputeContext, worker_count: usize, format: WeightFormat) {
        let (ConvFilters { cpu, output_count, .. }, position_count) = (*self.filters, self.images.position_count());
        let (_, first) = self.filters.iter_blocks(format).next().expect("a patch is not empty");
        let partition = TaskPartition::new(&first, position_count, BAND_ROWS, worker_count);
        let residual =
            self.epilogue.residual.map(|values| Combine::Add(Matrix::new(values, position_count, output_count)));
        context.workers.run(worker_count, partition.task_count(), &|task, worker| {
            let ([rows, panels], mut packed) = (partition.get_task_ranges(task), self.packed);
            let mut origins = [WindowOrigin::default(); BAND_ROWS];
            origins
                .iter_mut()
                .zip(rows.clone())
                .for_each(|(origin, position)| *origin = self.images.get_window_origin(position));
            let target = OutputView { out: self.out.slice_rows(rows.clone()), first_output: 0 };
            let mut gemm_epilogue =
                Epilogue { bias: self.epilogue.bias, activation: None, combine: residual }.slice_rows(rows.clone());
            for (inner, layout) in self.filters.iter_blocks(format) {
                let block = packed.split_off(..layout.byte_len()).expect("the blocks were counted");
                let weights = PackedWeights::with_layout(layout, block).expect("the packed filters are aligned");
                let (stride, origins) = (layout.row_stride(), &origins[..rows.len()]);
                let [prepared, patches, scratch] = worker.scratch.split([
                    rows.len() * stride,
                    TILE_ROWS * layout.input_count,
                    TILE_ROWS * layout.padded_inputs.max(layout.panel_width),
                ]);
                dispatch!(cpu, s => vectorized!(s, {
                    self.prepare_patches(s, origins, (inner, &layout), prepared, [patches, scratch])
                }));
                let gemm = Gemm { rows: Matrix::new(prepared, rows.len(), stride), weights, epilogue: gemm_epilogue };
                // SAFETY: each panel of each band belongs to one task.
                unsafe { gemm.multiply(panels.clone(), target, scratch) };
                gemm_epilogue = Epilogue { combine: Some(Combine::Accumulate), ..Epilogue::default() };
            }
            let Some(activation) = self.epilogue.activation else { return };
            let columns = panels.start * first.panel_width..output_count.min(panels.end * first.panel_width);
            dispatch!(cpu, s => vectorized!(s, for row in rows {
                // SAFETY: as above.
                activate_in_place(s, activation, unsafe { self.out.get_row_slice(row, columns.clone()) });
            }));
        });
    }

    /// Writes the range `inner` of the patches at `origins` in the format that the micro-kernels read.
    #[inline(always)]
    fn prepare_patches<S: Simd>(
        &self,
        s: S,
        origins: &[WindowOrigin],
        (inner, layout): (Range<usize>, &GemmLayout),
        prepared: &mut [f32],
        [patches, scratch]: [&mut [f32]; 2],
    ) {
        let stride = layout.row_stride();
        for (origins, prepared) in origins.chunks(TILE_ROWS).zip(prepared.chunks_mut(TILE_ROWS * stride)) {
            if layout.encoding == Encoding::F32 {
                self.gather_patches(s, origins, inner.clone(), prepared, stride);
                for row in prepared.chunks_exact_mut(stride) {
                    row[inner.len()..layout.step_count].fill(0.0);
                    row[layout.scale_index] = 1.0;
                }
            } else {
                self.gather_patches(s, origins, inner.clone(), patches, inner.len());
                prepare_rows(s, layout, Matrix::new(patches, origins.len(), inner.len()), scratch, prepared);
            }
        }
    }

    /// Copies the range `inner` of each patch, in runs that are contiguous in the image.
    #[inline(always)]
    fn gather_patches<S: Simd>(
        &self,
        s: S,
        origins: &[WindowOrigin],
        inner: Range<usize>,
        out: &mut [f32],
        stride: usize,
    ) {
        let ImageBatch { axes: [_, height, width], channels, .. } = self.images;
        let runs_in_line = if width.dilation == 1 { 1 } else { width.kernel_size };
        let run_len = width.kernel_size / runs_in_line * channels;
        for run in inner.start / run_len..inner.end.div_ceil(run_len) {
            let (line, column) = (run / runs_in_line, run % runs_in_line);
            let (taps, copied_range) = (
                [line / height.kernel_size, line % height.kernel_size],
                inner.start.max(run * run_len)..inner.end.min((run + 1) * run_len),
            );
            let offset = (column * width.dilation * channels + copied_range.start - run * run_len) as isize;
            for (row, &origin) in origins.iter().enumerate() {
                let to = &mut out[row * stride + copied_range.start - inner.start..][..copied_range.len()];
                copy_padded(
                    s,
                    self.images.get_pixel_row(origin, taps),
                    origin.corner[2] * channels as isize + offset,
                    to,
                );
            }
        }
    }
}

/// Fills `to` with the values of `line` from index `start`, with zeros for indices outside `line`.
#[inline(always)]
fn copy_padded<S: Simd>(s: S, line: &[f32], start: isize, to: &mut [f32]) {
    let len = to.len();
    match line.get(start as usize..).and_then(|rest| rest.get(..len)) {
        Some(from) if len >= S::LANES => {
            for lanes in crate::simd::iter_full_vectors(len, S::LANES) {
                s.store(&mut to[lanes.clone()], s.load(&from[lanes]));
            }
            s.store(&mut to[len - S::LANES..], s.load(&from[len - S::LANES..]));
        }
        _ => {
            let skipped = start.min(0).unsigned_abs().min(len);
            let from = line.get(start.max(0) as usize..).unwrap_or_default();
            let taken = from.len().min(len - skipped);
            to.fill(0.0);
            to[skipped..][..taken].copy_from_slice(&from[..taken]);
        }
    }
}

#[inline(always)]
pub(super) fn activate_in_place<S: Simd>(s: S, activation: Activation, values: &mut [f32]) {
    macro_rules! apply {
        ($activation:expr) => {
            for_lanes!(S, lanes in values.len(), {
                let y = $activation.apply(s, s.load(&values[lanes.clone()]));
                s.store(&mut values[lanes], y)
            })
        };
    }
    // The most common activation gets a specialized loop with no branch.
    if activation == Activation::Relu { apply!(Activation::Relu) } else { apply!(activation) }
}
