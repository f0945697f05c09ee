//! Converts the rows or columns of any matrix to either operand of the micro-kernels, at about the speed of a copy.
//!
//! A *line* is a row or a column that runs along the inner dimension. Each 16-bit value shares its 32-bit word with the
//! value one SIMD vector further along the line, so that no lanes are shuffled.

use std::ops::Range;

use super::layout::{Encoding, GemmLayout};
use crate::Matrix;
use crate::buffer::AlignedBuffer;
use crate::math::{ROUNDING_MAGIC, dot_product};
use crate::simd::{MAX_LANES, Simd, for_lanes, transpose};

/// The maximum number of lines that are encoded together: a multiple of every panel width.
pub const STRIP_LINES: usize = 128;
/// The L2 norm to which a line of 16-bit integers is scaled, so that no dot product of two lines overflows.
const I16_NORM: f32 = 32_700.0;
/// Added to the norm of each line, because the squares of very small values may underflow to zero.
const MIN_NORM: f32 = 1e-17;
/// How many rows ahead a narrow column range of a matrix is prefetched.
const PREFETCH_DISTANCE: usize = 8;

/// A GEMM operand: a matrix, and whether its rows or its columns are the lines along the inner dimension.
#[derive(Copy, Clone, Debug)]
#[allow(missing_docs)]
pub enum GemmOperand<'a> {
    Rows(Matrix<'a>),
    Columns(Matrix<'a>),
}

impl GemmOperand<'_> {
    /// Returns the number of lines and their length.
    pub(super) fn shape(&self) -> [usize; 2] {
        match self {
            Self::Rows(matrix) => [matrix.row_count(), matrix.column_count()],
            Self::Columns(matrix) => [matrix.column_count(), matrix.row_count()],
        }
    }
}

/// The range `inner` of the inner dimension, for at most [`STRIP_LINES`] lines.
pub struct OperandStrip<'a> {
    pub source: GemmOperand<'a>,
    pub lines: Range<usize>,
    pub inner: Range<usize>,
    pub layout: &'a GemmLayout,
}

impl OperandStrip<'_> {
    /// Writes the lines as prepared rows. `scratch` must be large enough for a strip's scales and panels.
    #[inline(always)]
    pub fn write_rows<S: Simd>(&self, s: S, out: &mut [f32], scratch: &mut [f32]) {
        let (GemmLayout { words_per_output: words, scale_index, .. }, stride) =
            (*self.layout, self.layout.row_stride());
        match self.source {
            GemmOperand::Rows(matrix) => {
                for (line, out) in self.lines.clone().zip(out.chunks_exact_mut(stride)) {
                    out[scale_index] = self.encode_row(s, matrix, line, &mut out[..words]);
                }
            }
            GemmOperand::Columns(matrix) => {
                let (scales, panels) = scratch.split_at_mut(STRIP_LINES);
                self.encode_columns(s, matrix, scales, panels);
                for (group, out) in out.chunks_mut(S::LANES * stride).enumerate() {
                    let column = &panels[self.get_panel_offset::<S>(group * S::LANES)..];
                    for step in (0..words).step_by(S::LANES) {
                        copy_transposed(s, (&column[step * S::PANEL..], S::PANEL), (&mut out[step..], stride));
                    }
                }
                out.chunks_exact_mut(stride).zip(scales).for_each(|(row, scale)| row[scale_index] = *scale);
            }
        }
    }

    /// Writes the lines as whole panels.
    #[inline(always)]
    pub fn write_panels<S: Simd>(&self, s: S, scales: &mut [f32], panels: &mut [f32], scratch: &mut AlignedBuffer) {
        let matrix = match self.source {
            GemmOperand::Rows(matrix) => matrix,
            GemmOperand::Columns(matrix) => return self.encode_columns(s, matrix, scales, panels),
        };
        let words = self.layout.words_per_output;
        let rows = scratch.get_mut_slice::<f32>(S::LANES * words);
        for first in (0..scales.len()).step_by(S::LANES) {
            for (line, row) in (first..).zip(rows.chunks_exact_mut(words)) {
                if line < self.lines.len() {
                    scales[line] = self.encode_row(s, matrix, self.lines.start + line, row);
                } else {
                    row.fill(0.0);
                }
            }
            let column = &mut panels[self.get_panel_offset::<S>(first)..];
            for step in (0..words).step_by(S::LANES) {
                let square = &mut column[step * S::PANEL..][..(S::LANES - 1) * S::PANEL + S::LANES];
                copy_transposed(s, (&rows[step..], words), (square, S::PANEL));
            }
        }
    }

    /// Returns the offset of the first word of `line` in the panels.
    #[inline(always)]
    fn get_panel_offset<S: Simd>(&self, line: usize) -> usize {
        line / S::PANEL * S::PANEL * self.layout.words_per_output + line % S::PANEL
    }

    /// Writes the words of one line and returns its scale.
    #[inline(always)]
    fn encode_row<S: Simd>(&self, s: S, matrix: Matrix, line: usize, words: &mut [f32]) -> f32 {
        let (x, encoding) = (&matrix.row(line)[self.inner.clone()], self.layout.encoding);
        s.prefetch_slice(matrix.get_values_from(line + 2).get(self.inner.clone()).unwrap_or_default());
        if encoding == Encoding::F32 {
            let (values, padding) = words.split_at_mut(x.len());
            values.copy_from_slice(x);
            padding.fill(0.0);
            return 1.0;
        }
        encode_16_bit(s, encoding, x, words)
    }

    /// Encodes columns by reading `matrix` row by row, because column-wise reads would cause cache conflict misses.
    #[inline(always)]
    fn encode_columns<S: Simd>(&self, s: S, matrix: Matrix, scales: &mut [f32], panels: &mut [f32]) {
        static ZEROS: [f32; STRIP_LINES] = [0.0; STRIP_LINES];
        let (GemmLayout { encoding, words_per_output: words, .. }, width) = (*self.layout, self.lines.len());
        let row = |index: usize| {
            if index < self.inner.len() {
                &matrix.row(self.inner.start + index)[self.lines.clone()]
            } else {
                &ZEROS[..width]
            }
        };
        let mut factors = [0.0; STRIP_LINES];
        scales.fill(1.0);
        if encoding == Encoding::Int16 {
            for first in (0..self.inner.len()).step_by(4) {
                let rows = [0, 1, 2, 3].map(|offset| &row(first + offset)[..width]);
                (0..4).for_each(|offset| s.prefetch_slice(row(first + offset + PREFETCH_DISTANCE)));
                for_lanes!(S, lanes in width, {
                    let mut squares = s.load(&factors[lanes.start..][..S::LANES]);
                    for row in rows {
                        let x = s.load(&row[lanes.clone()]);
                        squares = s.mul_add(x, x, squares);
                    }
                    s.store(&mut factors[lanes.start..][..S::LANES], squares);
                });
            }
            for (scale, factor) in scales.iter_mut().zip(&mut factors) {
                *scale = compute_i16_scale(*factor);
                *factor = 1.0 / *scale;
            }
        }
        for step in 0..words {
            let panels = &mut panels[step * S::PANEL..];
            if encoding == Encoding::F32 {
                let x = &row(step)[..width];
                s.prefetch_slice(row(step + PREFETCH_DISTANCE));
                for_lanes!(S, lanes in width, {
                    s.store(&mut panels[self.get_panel_offset::<S>(lanes.start)..][..S::LANES], s.load(&x[lanes]))
                });
            } else {
                let first = step + step / S::LANES * S::LANES;
                let (low, high) = (&row(first)[..width], &row(first + S::LANES)[..width]);
                for_lanes!(S, lanes in width, {
                    let x = [s.load(&low[lanes.clone()]), s.load(&high[lanes.clone()])];
                    let factor = s.load(&factors[lanes.start..][..S::LANES]);
                    let out = &mut panels[self.get_panel_offset::<S>(lanes.start)..][..S::LANES];
                    s.store(out, pack_16_bit_pair(s, encoding, x, factor));
                });
            }
        }
    }
}

/// Fills `words` with pairs of 16-bit values followed by zeros, and returns their scale.
#[inline(always)]
pub(super) fn encode_16_bit<S: Simd>(s: S, encoding: Encoding, x: &[f32], words: &mut [f32]) -> f32 {
    let scale = if encoding == Encoding::Int16 { compute_i16_scale(dot_product(s, x, x)) } else { 1.0 };
    let (factor, pairs, mut words) =
        (s.splat(1.0 / scale), x.chunks_exact(2 * S::LANES), words.chunks_exact_mut(S::LANES));
    let mut rest = pairs.remainder();
    for (x, words) in pairs.zip(&mut words) {
        s.store(words, pack_16_bit_pair(s, encoding, [s.load(x), s.load(&x[S::LANES..])], factor));
    }
    for words in words {
        let high = rest.get(S::LANES..).unwrap_or_default();
        s.store(words, pack_16_bit_pair(s, encoding, [s.load(rest), s.load(high)], factor));
        rest = &[];
    }
    scale
}

/// Returns the quantization scale of a line of 16-bit integers. It is NaN if any value is NaN.
#[inline(always)]
fn compute_i16_scale(sum_of_squares: f32) -> f32 {
    (sum_of_squares.sqrt() + MIN_NORM) / I16_NORM
}

/// Rounds `low` and `high` into the two 16-bit halves of each lane. For integers, both are first multiplied by
/// `factor`.
#[inline(always)]
fn pack_16_bit_pair<S: Simd>(s: S, encoding: Encoding, [low, high]: [S::Vector; 2], factor: S::Vector) -> S::Vector {
    if encoding == Encoding::Int16 {
        let (low, high) =
            (s.mul_add(low, factor, s.splat(ROUNDING_MAGIC)), s.mul_add(high, factor, s.splat(ROUNDING_MAGIC)));
        s.or(s.and(low, s.splat_bits(0xffff)), s.shift_left(high, 16))
    } else {
        let rounding_bias = s.splat_bits(0x8000);
        s.or(s.shift_right(s.add_i32(low, rounding_bias), 16), s.high_bf16(s.add_i32(high, rounding_bias)))
    }
}

/// Transposes a `LANES` by `LANES` block between two strided slices. Rows beyond the end of `to` are skipped.
#[inline(always)]
pub(crate) fn copy_transposed<S: Simd>(
    s: S,
    (from, from_stride): (&[f32], usize),
    (to, to_stride): (&mut [f32], usize),
) {
    let mut square = [s.zero(); MAX_LANES];
    for (row, v) in square[..S::LANES].iter_mut().enumerate() {
        *v = s.load(&from[row * from_stride..][..S::LANES]);
    }
    for (row, &v) in transpose(s, square)[..S::LANES].iter().enumerate() {
        if let Some(to) = to.get_mut(row * to_stride..row * to_stride + S::LANES) {
            s.store(to, v);
        }
    }
}
