//! The kernel for fused elementwise ops.

use tolka_graph::ops::Binary;
use tolka_kernels::{self as kernels, Instruction, Matrix};
use tolka_runtime::Result;

use super::rows::to_kernel_activation;
use crate::context::{KernelContext, get_matrix_shape};
use crate::fused_elementwise::{FusedElementwise, FusedInstruction, MAX_INSTRUCTIONS, MAX_OPS};

/// The capacity used for short programs. In a recurrent cell's step, initializing arrays of the maximum size would take
/// longer than filling them.
const SMALL_INSTRUCTION_COUNT: usize = 16;

pub fn run_fused_elementwise(context: KernelContext<'_>) -> Result<()> {
    let FusedElementwise { instructions: fused_instructions, results, .. } = context.get_op_and_inputs().0;
    if fused_instructions.len() <= SMALL_INSTRUCTION_COUNT && results.len() <= 2 {
        run_with_capacity::<SMALL_INSTRUCTION_COUNT, 2>(context)
    } else {
        run_with_capacity::<MAX_INSTRUCTIONS, MAX_OPS>(context)
    }
}

fn run_with_capacity<const INSTRUCTIONS: usize, const RESULTS: usize>(context: KernelContext<'_>) -> Result<()> {
    let ((fused, inputs), values) = (context.get_op_and_inputs::<FusedElementwise>(), context.values);
    let (rows, width) = get_matrix_shape(&context.results[0]);
    let mut instructions = [Instruction::Add(0, 0); INSTRUCTIONS];
    for (instruction, &fused_instruction) in instructions.iter_mut().zip(&fused.instructions) {
        *instruction = match fused_instruction {
            FusedInstruction::Load { input, start } => {
                let tensor = values.get_tensor(inputs[input]);
                let (data, columns) = (tensor.as_slice().get(start..).unwrap_or_default(), get_matrix_shape(tensor).1);
                let stride = if tensor.shape().len() > 1 { columns } else { 0 };
                Instruction::Load(Matrix::strided(data, rows, width.min(columns), stride))
            }
            FusedInstruction::Binary { op: Binary::Add, a, b } => Instruction::Add(a, b),
            FusedInstruction::Binary { op: Binary::Sub, a, b } => Instruction::Sub(a, b),
            FusedInstruction::Binary { op: Binary::Mul, a, b } => Instruction::Mul(a, b),
            FusedInstruction::Binary { op: Binary::Div, a, b } => Instruction::Div(a, b),
            FusedInstruction::Binary { .. } => unreachable!("the type rule allows only arithmetic"),
            FusedInstruction::Activation { op, x } => Instruction::Activate(to_kernel_activation(op), x),
        };
    }
    let mut results: [(usize, &mut [f32]); RESULTS] = std::array::from_fn(|_| Default::default());
    for (result, (&fused_instruction, tensor)) in results.iter_mut().zip(fused.results.iter().zip(context.results)) {
        *result = (fused_instruction, tensor.as_mut_slice());
    }
    let (instructions, results) = (&instructions[..fused.instructions.len()], &mut results[..fused.results.len()]);
    kernels::run_fused_elementwise(&mut context.workspace.compute, instructions, [rows, width], results);
    Ok(())
}
