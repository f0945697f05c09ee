//! GEMM whose operands both change between runs, as in training. It uses the same driver as packed weights.

use std::ops::Range;

use super::PackedWeights;
use super::driver::Gemm;
use super::epilogue::{Combine, Epilogue, OutputView};
use super::layout::{Encoding, GemmLayout};
use super::operand::{GemmOperand, OperandStrip, STRIP_LINES};
use super::tile::TILE_ROWS;
use crate::buffer::AlignedBuffer;
use crate::compute_context::JobCost;
use crate::cpu::dispatch;
use crate::matrix::{SharedMatrix, get_partition};
use crate::simd::{MAX_LANES, Simd, vectorized};
use crate::{ComputeContext, Cpu, Matrix, MatrixMut};

/// The maximum number of steps in one pass over the result, so that a panel stays in the L1 cache.
const BLOCK_STEPS: usize = 256;
/// The maximum number of row tiles in one task, so that they stay in the L2 cache.
const TASK_TILES: usize = STRIP_LINES / TILE_ROWS;

/// The packed right-hand operand of a GEMM. Its memory is reused when another operand is packed.
#[derive(Default)]
pub struct PackedOperand {
    words: AlignedBuffer,
    blocks: Vec<InnerBlock>,
}

/// A range of the inner dimension.
struct InnerBlock {
    inner: Range<usize>,
    layout: GemmLayout,
    /// The range of this block's 32-bit words in the buffer.
    word_range: Range<usize>,
}

/// Returns the fastest encoding of at least 16 bits.
fn select_16_bit_encoding(cpu: Cpu) -> Encoding {
    dispatch!(cpu, s => match (s.has_bf16(), s.has_i16()) {
        (true, _) => Encoding::Bf16,
        (_, true) => Encoding::Int16,
        _ => Encoding::F32,
    })
}

impl PackedOperand {
    /// Packs `lines`, which has one line per column of the result.
    ///
    /// With `use_16_bits`, both operands are rounded to 16 bits if that is faster: to bfloat16 if the CPU has a
    /// bfloat16 dot product, and on other x86 CPUs to integers, scaled by the L2 norm of each block of a line.
    /// Accumulators have 32 bits.
    pub fn pack(&mut self, context: &mut ComputeContext, lines: GemmOperand, use_16_bits: bool) {
        let (cpu, [count, inner]) = (context.cpu, lines.shape());
        let encoding = if use_16_bits { select_16_bit_encoding(cpu) } else { Encoding::F32 };
        let per_word = if encoding == Encoding::F32 { 1 } else { 2 };
        let round_to_vectors = |len: usize| len.max(1).next_multiple_of(per_word * MAX_LANES);
        let len = round_to_vectors(inner.div_ceil(inner.div_ceil(per_word * BLOCK_STEPS).max(1)));
        self.blocks.clear();
        let mut words = 0;
        for start in (0..inner.max(1)).step_by(len) {
            let inner = start..inner.min(start + len);
            let layout = GemmLayout::new(cpu, encoding, count, round_to_vectors(inner.len()));
            let word_range = words..words + layout.byte_len() / 4;
            words = word_range.end;
            self.blocks.push(InnerBlock { inner, layout, word_range });
        }

        let (out, blocks, strip_count) =
            (SharedMatrix::new(self.words.get_mut_slice(words), 1, words), &self.blocks, count.div_ceil(STRIP_LINES));
        let worker_count = context.workers.get_worker_count(JobCost { bytes: 4 * count * inner, multiply_adds: 0 });
        context.workers.run(worker_count, blocks.len() * strip_count, &|task, worker| {
            let (InnerBlock { inner, layout, word_range }, first) =
                (&blocks[task / strip_count], task % strip_count * STRIP_LINES);
            let strip = OperandStrip {
                source: lines,
                lines: first..count.min(first + STRIP_LINES),
                inner: inner.clone(),
                layout,
            };
            let width = strip.lines.len().next_multiple_of(layout.panel_width);
            let (scales, panels) =
                (word_range.start + first, word_range.start + layout.scales_len() + first * layout.words_per_output);
            // SAFETY: each strip of each block belongs to one task.
            let [scales, panels] = [scales..scales + width, panels..panels + width * layout.words_per_output]
                .map(|range| unsafe { out.get_row_slice(0, range) });
            dispatch!(cpu, s => vectorized!(s, strip.write_panels(s, scales, panels, &mut worker.scratch)));
        });
    }
}

/// Sets each `out[i][j]` to the dot product of line `i` of `rows` and line `j` of `columns`, plus `bias[j]` and
/// `addend[i][j]`. Panics if the shapes or the instruction sets mismatch.
pub fn matmul(
    context: &mut ComputeContext,
    rows: GemmOperand,
    columns: &PackedOperand,
    (bias, addend): (Option<&[f32]>, Option<Matrix>),
    out: MatrixMut,
) {
    let ([height, inner], last) = (rows.shape(), columns.blocks.last().expect("the columns were packed"));
    let (cpu, width, panels) = (context.cpu, last.layout.output_count, last.layout.panel_count());
    assert_eq!(
        (last.layout.cpu, last.inner.end),
        (cpu, inner),
        "the operands must have the same instruction set and inner dimension"
    );
    assert_eq!(out.shape(), (height, width), "out has the wrong shape");
    assert!(bias.is_none_or(|bias| bias.len() == width) && addend.is_none_or(|addend| addend.shape() == out.shape()));
    if height == 0 || width == 0 {
        return;
    }
    let worker_count = context
        .workers
        .get_worker_count(JobCost { bytes: 4 * last.word_range.end, multiply_adds: height * inner * width });
    let (tiles, out) = (height.div_ceil(TILE_ROWS), out.into_shared());
    // Each task prepares the rows that it needs, so the columns are split only if there are too few rows.
    let (bands, groups) = match tiles.div_ceil(TASK_TILES) {
        bands if bands >= worker_count => (bands.next_multiple_of(worker_count), 1),
        bands => (bands, worker_count.div_ceil(bands).min(panels)),
    };
    context.workers.run(worker_count, bands * groups, &|task, worker| {
        let tiles = get_partition(tiles, bands, task / groups);
        let lines = tiles.start * TILE_ROWS..height.min(tiles.end * TILE_ROWS);
        let target = OutputView { out: out.slice_rows(lines.clone()), first_output: 0 };
        let mut epilogue =
            Epilogue { bias, activation: None, combine: addend.map(Combine::Add) }.slice_rows(lines.clone());
        for InnerBlock { inner, layout, word_range } in &columns.blocks {
            let strip = OperandStrip { source: rows, lines: lines.clone(), inner: inner.clone(), layout };
            let [prepared, scratch] =
                worker.scratch.split([lines.len() * layout.row_stride(), STRIP_LINES * (layout.words_per_output + 1)]);
            dispatch!(cpu, s => vectorized!(s, strip.write_rows(s, prepared, scratch)));
            let words = bytemuck::cast_slice(&columns.words.as_slice::<f32>()[word_range.clone()]);
            let weights = PackedWeights::with_layout(*layout, words).expect("blocks are whole cache lines");
            let gemm = Gemm { rows: Matrix::new(prepared, lines.len(), layout.row_stride()), weights, epilogue };
            // SAFETY: each panel of each band belongs to one task.
            unsafe { gemm.multiply(get_partition(panels, groups, task % groups), target, scratch) };
            epilogue = Epilogue { combine: Some(Combine::Accumulate), ..Epilogue::default() };
        }
    });
}
