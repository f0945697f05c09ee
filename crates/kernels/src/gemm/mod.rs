//! GEMM of input rows and packed weights.

pub(crate) mod driver;
pub(crate) mod dynamic;
pub(crate) mod epilogue;
#[cfg(target_arch = "aarch64")]
mod i8mm;
pub(crate) mod layout;
pub(crate) mod operand;
pub(crate) mod pack;
mod quantize;
pub(crate) mod recurrent;
pub(crate) mod rotate;
pub(crate) mod tile;

use std::ops::Range;

use crate::buffer::CACHE_LINE;
use crate::matrix::{get_partition, split_evenly};
use crate::{ComputeContext, Cpu, Matrix, MatrixMut};
use driver::{Gemm, ROW_BLOCK_BYTES, prepare_input};
use epilogue::{Epilogue, OutputView};
use layout::GemmLayout;
use tile::TILE_ROWS;

/// The number of tasks per worker in a GEMM, so that idle workers can steal the remaining ones.
const TASKS_PER_WORKER: usize = 8;

/// The precision of packed weights, and of the arithmetic on them.
#[derive(Copy, Clone, Debug, PartialEq)]
pub enum WeightFormat {
    /// Single precision throughout.
    F32,
    /// bfloat16 weights. The rows are rounded likewise where the CPU multiplies bfloat16.
    Bf16,
    /// Weights and rows are quantized to 16-bit integers, scaled by the L2 norm of each row, if the CPU multiplies
    /// those faster than floats. Otherwise it is the same as [`Bf16`](Self::Bf16).
    Int16,
    /// Weights and rows are Hadamard-rotated and quantized to int8, with one scale per output and one per row.
    Int8,
}

/// Returns the number of bytes that [`pack_linear_weights`] writes.
pub fn get_packed_len(cpu: Cpu, format: WeightFormat, output_count: usize, input_count: usize) -> usize {
    GemmLayout::new(cpu, format.into(), output_count, input_count).byte_len()
}

/// Packs `weights`, which has one row per output. Panics unless `out` has [`get_packed_len`] bytes and is 64-byte
/// aligned.
pub fn pack_linear_weights(cpu: Cpu, format: WeightFormat, weights: Matrix, out: &mut [u8]) {
    let layout = GemmLayout::new(cpu, format.into(), weights.row_count(), weights.column_count());
    pack::pack_weights(&layout, out, |output, row| row.copy_from_slice(weights.row(output)));
}

/// A view of the bytes that [`pack_linear_weights`] wrote.
#[derive(Copy, Clone)]
pub struct PackedWeights<'a> {
    pub(crate) layout: GemmLayout,
    scales: &'a [f32],
    panels: &'a [f32],
}

impl<'a> PackedWeights<'a> {
    /// Returns `None` if `bytes` has the wrong length or is not 64-byte aligned. Arbitrary contents are memory-safe.
    pub fn new(
        cpu: Cpu,
        format: WeightFormat,
        output_count: usize,
        input_count: usize,
        bytes: &'a [u8],
    ) -> Option<Self> {
        Self::with_layout(GemmLayout::new(cpu, format.into(), output_count, input_count), bytes)
    }

    pub(crate) fn with_layout(layout: GemmLayout, bytes: &'a [u8]) -> Option<Self> {
        if bytes.len() != layout.byte_len() {
            return None;
        }
        let words = if bytes.is_empty() { &[] } else { bytemuck::try_cast_slice(bytes).ok()? };
        let (scales, panels) = words.split_at(layout.scales_len());
        (bytes.is_empty() || bytes.as_ptr().addr().is_multiple_of(CACHE_LINE)).then_some(Self {
            layout,
            scales,
            panels,
        })
    }

    #[inline]
    pub(crate) fn get_panel(&self, index: usize) -> &'a [f32] {
        self.get_panels(index..index + 1)
    }

    #[inline]
    pub(crate) fn get_panels(&self, range: Range<usize>) -> &'a [f32] {
        &self.panels[range.start * self.layout.panel_len()..range.end * self.layout.panel_len()]
    }

    /// Panics if the instruction set of `context`, the width of `x` or the length of `bias` mismatches these weights.
    pub(crate) fn validate_operands(&self, context: &ComputeContext, x: Matrix, bias: Option<&[f32]>) {
        let GemmLayout { cpu, input_count, output_count, .. } = self.layout;
        assert_eq!(context.cpu, cpu, "the context and the weights must use the same instruction set");
        assert_eq!(x.column_count(), input_count, "x must have input_count columns");
        assert_eq!(bias.map_or(output_count, <[f32]>::len), output_count, "bias must have output_count elements");
    }
}

/// Computes `epilogue(x · weightsᵀ)`. Panics if the shapes or the instruction sets mismatch.
pub fn linear(context: &mut ComputeContext, x: Matrix, weights: PackedWeights, epilogue: Epilogue, out: MatrixMut) {
    let layout = &weights.layout;
    weights.validate_operands(context, x, epilogue.bias);
    assert_eq!(out.shape(), (x.row_count(), layout.output_count), "out has the wrong shape");
    if let Some(other) = epilogue.get_combine_operand() {
        assert_eq!(other.shape(), out.shape(), "the combine operand must have the shape of out");
    }
    let out = out.into_shared();
    for block in split_evenly(x.row_count(), (ROW_BLOCK_BYTES / (4 * layout.row_stride())).max(4 * TILE_ROWS)) {
        let rows =
            prepare_input(&mut context.workers, layout, x.slice_rows(block.clone()), None, &mut context.prepared_rows);
        let gemm = Gemm { rows, weights, epilogue: epilogue.slice_rows(block.clone()) };
        let target = OutputView { out: out.slice_rows(block), first_output: 0 };
        let worker_count = context.workers.get_worker_count(gemm.estimate_cost());
        let panel_order = context.panel_order.filter(|_| x.row_count() <= TILE_ROWS);
        // Weights stay in a worker's cache only if it is assigned the same panels on every call.
        let task_count = layout.panel_count().min(if worker_count == 1 || panel_order.is_some() {
            worker_count
        } else {
            worker_count * TASKS_PER_WORKER
        });
        context.workers.run(worker_count, task_count, &|task, worker| {
            let (panels, scratch) = (
                get_partition(layout.panel_count(), task_count, task),
                worker.scratch.get_mut_slice(gemm.scratch_len()),
            );
            // SAFETY: each panel belongs to one task.
            unsafe {
                match panel_order {
                    Some(panel_order) => gemm.multiply_in_order(panels, panel_order, target, scratch),
                    None => gemm.multiply(panels, target, scratch),
                }
            }
        });
    }
}
