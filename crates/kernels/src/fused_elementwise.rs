//! The fused elementwise kernel: several element-wise operations in one pass over their operands.

use std::ops::Range;

use crate::compute_context::JobCost;
use crate::cpu::dispatch;
use crate::matrix::{SharedMatrix, get_partition};
use crate::simd::{Simd, for_lanes, vectorized};
use crate::{Activation, ComputeContext, Matrix};

/// The number of columns that each instruction processes at a time, small enough to stay in the L1 cache.
const TILE_COLUMNS: usize = 128;
/// The maximum number of results of one fused kernel.
const MAX_RESULTS: usize = 16;

/// One instruction of [`run_fused_elementwise`]. Operands are the indices of earlier instructions.
#[derive(Copy, Clone, Debug)]
#[allow(missing_docs)]
pub enum Instruction<'a> {
    /// Loads a matrix with the shape of the results, or with one column, which is broadcast.
    Load(Matrix<'a>),
    Add(usize, usize),
    Sub(usize, usize),
    Mul(usize, usize),
    Div(usize, usize),
    Activate(Activation, usize),
}

/// Runs `instructions` on each element of a matrix of `shape`. Each element of `results` is the index of an instruction
/// and the slice that receives its values. Panics if the shapes mismatch or an operand is not an earlier instruction.
pub fn run_fused_elementwise(
    context: &mut ComputeContext,
    instructions: &[Instruction],
    shape: [usize; 2],
    results: &mut [(usize, &mut [f32])],
) {
    let ([rows, cols], cpu, mut targets) = (shape, context.cpu, [None; MAX_RESULTS]);
    for (index, (instruction, result)) in results.iter_mut().enumerate() {
        targets[index] = Some((*instruction, SharedMatrix::new(result, rows, cols)));
    }
    let worker_count =
        context.workers.get_worker_count(JobCost { bytes: rows * cols * instructions.len(), multiply_adds: 0 });
    context.workers.run(worker_count, worker_count, &|task, worker| {
        let tiles = worker.scratch.get_mut_slice(instructions.len() * TILE_COLUMNS).as_chunks_mut().0;
        dispatch!(cpu, s => vectorized!(s, for row in get_partition(rows, worker_count, task) {
            for start in (0..cols).step_by(TILE_COLUMNS) {
                let len = TILE_COLUMNS.min(cols - start);
                for (index, instruction) in instructions.iter().enumerate() {
                    let (earlier_tiles, rest) = tiles.split_at_mut(index);
                    let operands =
                        TileOperands { instructions, tiles: earlier_tiles, row, columns: start..start + len };
                    instruction.execute(s, &operands, &mut rest[0][..len]);
                }
                let values = TileOperands { instructions, tiles, row, columns: start..start + len };
                for (instruction, result) in targets.iter().map_while(Option::as_ref) {
                    // SAFETY: each row belongs to one task.
                    let out = unsafe { result.get_row_slice(row, start..start + len) };
                    out.copy_from_slice(values.get_values(*instruction));
                }
            }
        }))
    });
}

/// The values that the instructions so far have computed for `columns` of `row`.
struct TileOperands<'a> {
    instructions: &'a [Instruction<'a>],
    tiles: &'a [[f32; TILE_COLUMNS]],
    row: usize,
    columns: Range<usize>,
}

impl TileOperands<'_> {
    /// Returns the values of `instruction`. Loaded matrices are read in place, without a copy.
    #[inline(always)]
    fn get_values(&self, instruction: usize) -> &[f32] {
        let tile = &self.tiles[instruction];
        match &self.instructions[instruction] {
            Instruction::Load(matrix) if matrix.column_count() > 1 => &matrix.row(self.row)[self.columns.clone()],
            _ => &tile[..self.columns.len()],
        }
    }
}

impl Instruction<'_> {
    #[inline(always)]
    fn execute<S: Simd>(self, s: S, operands: &TileOperands, out: &mut [f32]) {
        let len = out.len();
        macro_rules! map_lanes {
            ($($operand:ident),+ => $value:expr) => {{
                $(let $operand = &operands.get_values($operand)[..len];)+
                for_lanes!(S, lanes in len, {
                    $(let $operand = s.load(&$operand[lanes.clone()]);)+
                    s.store(&mut out[lanes], $value)
                })
            }};
        }
        match self {
            Self::Load(matrix) if matrix.column_count() == 1 => out.fill(matrix.row(operands.row)[0]),
            Self::Load(_) => {}
            Self::Add(a, b) => map_lanes!(a, b => s.add(a, b)),
            Self::Sub(a, b) => map_lanes!(a, b => s.sub(a, b)),
            Self::Mul(a, b) => map_lanes!(a, b => s.mul(a, b)),
            Self::Div(a, b) => map_lanes!(a, b => s.div(a, b)),
            // The gate activations get specialized loops with no branch on the activation.
            Self::Activate(Activation::Sigmoid, x) => map_lanes!(x => Activation::Sigmoid.apply(s, x)),
            Self::Activate(Activation::Tanh, x) => map_lanes!(x => Activation::Tanh.apply(s, x)),
            Self::Activate(activation, x) => map_lanes!(x => activation.apply(s, x)),
        }
    }
}
