//! The GEMM epilogue: scaling, bias, activation and combination of a tile's accumulators before they are stored.

use std::ops::Range;

use super::driver::Gemm;
use super::tile::MAX_VECTORS;
use crate::buffer::CACHE_LINE;
use crate::matrix::SharedMatrix;
use crate::simd::Simd;
use crate::{Activation, Matrix};

/// How a GEMM result is combined with another matrix of the same shape.
#[derive(Copy, Clone, Debug)]
pub enum Combine<'a> {
    /// Adds it, as for a residual connection.
    Add(Matrix<'a>),
    /// Multiplies by it, as for a gate.
    Mul(Matrix<'a>),
    /// Adds what the output already holds.
    Accumulate,
}

/// The operations applied to a GEMM result before it is stored, in field order.
#[derive(Copy, Clone, Debug, Default)]
pub struct Epilogue<'a> {
    /// One bias per output.
    pub bias: Option<&'a [f32]>,
    /// An element-wise activation.
    pub activation: Option<Activation>,
    /// An element-wise operation with another matrix.
    pub combine: Option<Combine<'a>>,
}

impl<'a> Epilogue<'a> {
    pub(super) fn get_combine_operand(&self) -> Option<Matrix<'a>> {
        if let Some(Combine::Add(other) | Combine::Mul(other)) = self.combine { Some(other) } else { None }
    }

    pub(crate) fn slice_rows(self, rows: Range<usize>) -> Self {
        let combine = self.combine.map(|combine| match combine {
            Combine::Add(other) => Combine::Add(other.slice_rows(rows)),
            Combine::Mul(other) => Combine::Mul(other.slice_rows(rows)),
            Combine::Accumulate => Combine::Accumulate,
        });
        Self { combine, ..self }
    }
}

/// The destination of a GEMM.
#[derive(Copy, Clone)]
pub struct OutputView<'a> {
    pub out: SharedMatrix<'a, f32>,
    /// The index of the output that is stored in column 0 of `out`.
    pub first_output: usize,
}

/// A pointer to a column of a matrix whose bounds have already been checked.
#[derive(Copy, Clone)]
struct ColumnPointer {
    start: *const f32,
    stride: usize,
}

impl ColumnPointer {
    #[inline(always)]
    fn from_matrix(matrix: Matrix, rows: usize, cols: Range<usize>) -> Self {
        assert!(rows <= matrix.row_count() && cols.end <= matrix.column_count());
        Self { start: matrix.get_values_from(0).as_ptr().wrapping_add(cols.start), stride: matrix.stride() }
    }

    #[inline(always)]
    fn get_row_pointer(self, row: usize) -> *const f32 {
        self.start.wrapping_add(row * self.stride)
    }
}

#[derive(Copy, Clone, PartialEq)]
enum CombineOp {
    Add,
    Mul,
}

/// The options on which the epilogue branches.
#[derive(Copy, Clone, PartialEq)]
struct EpilogueMode {
    width: usize,
    has_integer_sums: bool,
    activation: Option<Activation>,
    operation: Option<CombineOp>,
}

/// Multiplies `sums` by the per-output and per-row `scales`, and adds `bias`.
#[inline(always)]
pub fn apply_scales_and_bias<S: Simd>(
    s: S,
    sums: S::Vector,
    has_integer_sums: bool,
    scales: [S::Vector; 2],
    bias: S::Vector,
) -> S::Vector {
    s.mul_add(s.mul(if has_integer_sums { s.i32_to_f32(sums) } else { sums }, scales[0]), scales[1], bias)
}

/// The epilogue of one panel, with all row-independent values precomputed.
#[derive(Copy, Clone)]
pub struct PanelEpilogue<S: Simd> {
    scales: [S::Vector; MAX_VECTORS],
    biases: [S::Vector; MAX_VECTORS],
    row_count: usize,
    mode: EpilogueMode,
    row_scales: ColumnPointer,
    /// The second operand of the combination. It aliases `out` if there is no other matrix.
    other: ColumnPointer,
    out: ColumnPointer,
}

impl<S: Simd> PanelEpilogue<S> {
    #[inline(always)]
    pub fn new(s: S, gemm: &Gemm, panel: usize, target: OutputView) -> Self {
        let (layout, epilogue, rows) = (&gemm.weights.layout, &gemm.epilogue, gemm.rows.row_count());
        let outputs = panel * S::PANEL..layout.output_count.min((panel + 1) * S::PANEL);
        let (mut scales, mut biases) = ([s.zero(); MAX_VECTORS], [s.zero(); MAX_VECTORS]);
        for n in 0..S::PANEL_VECTORS {
            let first = outputs.start + n * S::LANES;
            scales[n] = s.load(&gemm.weights.scales[first..]);
            if let Some(bias) = epilogue.bias {
                biases[n] = s.load(&bias[first.min(outputs.end)..]);
            }
        }
        let (start, stride) = target.out.get_column_pointer(rows, outputs.start - target.first_output, outputs.len());
        let out = ColumnPointer { start, stride };
        let operation = epilogue.combine.map(|combine| match combine {
            Combine::Add(_) | Combine::Accumulate => CombineOp::Add,
            Combine::Mul(_) => CombineOp::Mul,
        });
        let has_integer_sums = layout.encoding.has_integer_sums();
        let mode = EpilogueMode { width: outputs.len(), has_integer_sums, activation: epilogue.activation, operation };
        let row_scales = ColumnPointer::from_matrix(gemm.rows, rows, layout.scale_index..layout.scale_index + 1);
        let other =
            epilogue.get_combine_operand().map_or(out, |other| ColumnPointer::from_matrix(other, rows, outputs));
        Self { scales, biases, row_count: rows, mode, row_scales, other, out }
    }

    /// Prefetches the memory that [`Self::store_tile`] will read and write for `rows`.
    #[inline(always)]
    pub fn prefetch(&self, s: S, rows: Range<usize>) {
        for row in rows {
            for line in 1..=(4 * S::PANEL).div_ceil(CACHE_LINE) {
                // Prefetch the last byte of each line-sized range. If the range straddles two cache lines, the previous
                // panel has fetched the first.
                s.prefetch(self.out.get_row_pointer(row).cast::<u8>().wrapping_add(line * CACHE_LINE - 1));
                if self.mode.operation.is_some() {
                    s.prefetch(self.other.get_row_pointer(row).cast::<u8>().wrapping_add(line * CACHE_LINE - 1));
                }
            }
        }
    }

    /// Scales a tile's sums, applies the epilogue and stores the results.
    ///
    /// # Safety
    /// The GEMM operands and the target must still be alive, and the caller must have exclusive access to these
    /// outputs.
    #[inline(always)]
    pub unsafe fn store_tile(&self, s: S, rows: Range<usize>, sums: &[f32]) {
        assert!(rows.end <= self.row_count && rows.len() * S::PANEL <= sums.len());
        // A branch per vector is measurable at this tile size, so the most common modes get specialized loops.
        let plain = EpilogueMode { width: S::PANEL, has_integer_sums: true, activation: None, operation: None };
        let residual = EpilogueMode { operation: Some(CombineOp::Add), ..plain };
        let [floats, float_residual] = [plain, residual].map(|mode| EpilogueMode { has_integer_sums: false, ..mode });
        let [relu, gelu, swish] = [Activation::Relu, Activation::Gelu, Activation::Swish]
            .map(|activation| EpilogueMode { activation: Some(activation), ..plain });
        // SAFETY: guaranteed by the caller and by the assertion.
        unsafe {
            match self.mode {
                mode if mode == plain => self.store_tile_with_mode(s, rows, sums, plain),
                mode if mode == residual => self.store_tile_with_mode(s, rows, sums, residual),
                mode if mode == relu => self.store_tile_with_mode(s, rows, sums, relu),
                mode if mode == gelu => self.store_tile_with_mode(s, rows, sums, gelu),
                mode if mode == swish => self.store_tile_with_mode(s, rows, sums, swish),
                mode if mode == floats => self.store_tile_with_mode(s, rows, sums, floats),
                mode if mode == float_residual => self.store_tile_with_mode(s, rows, sums, float_residual),
                mode if mode.width == S::PANEL => {
                    self.store_tile_with_mode(s, rows, sums, EpilogueMode { width: S::PANEL, ..mode })
                }
                mode => self.store_tile_with_mode(s, rows, sums, mode),
            }
        }
    }

    /// # Safety
    /// As for [`PanelEpilogue::store_tile`], whose assertion must hold. `mode` must equal `self.mode`.
    #[inline(always)]
    unsafe fn store_tile_with_mode(&self, s: S, rows: Range<usize>, sums: &[f32], mode: EpilogueMode) {
        for (row, sums) in rows.zip(sums.chunks_exact(S::PANEL)) {
            // SAFETY: `new` checked that the columns have these rows and this width.
            let scale = s.splat(unsafe { *self.row_scales.get_row_pointer(row) });
            for n in 0..S::PANEL_VECTORS {
                let first = mode.width.min(n * S::LANES);
                let sum = s.load(&sums[n * S::LANES..]);
                let mut y =
                    apply_scales_and_bias(s, sum, mode.has_integer_sums, [self.scales[n], scale], self.biases[n]);
                match mode.activation {
                    Some(activation) if mode.has_integer_sums => y = activation.apply_approximate(s, y),
                    Some(activation) => y = activation.apply(s, y),
                    None => {}
                }
                if let Some(operation) = mode.operation {
                    // SAFETY: as above.
                    let other = s.load(
                        &unsafe { std::slice::from_raw_parts(self.other.get_row_pointer(row), mode.width) }[first..],
                    );
                    y = if operation == CombineOp::Mul { s.mul(y, other) } else { s.add(y, other) };
                }
                // SAFETY: as above. `other` may alias `out`, but it has already been read.
                let out =
                    unsafe { std::slice::from_raw_parts_mut(self.out.get_row_pointer(row).cast_mut(), mode.width) };
                s.store(&mut out[first..], y);
            }
        }
    }
}
