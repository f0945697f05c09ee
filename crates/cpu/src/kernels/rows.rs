//! The ops that work row by row.

use half::f16;
use half::slice::HalfFloatSliceExt;
use tolka_graph::ops::{Activation, Binary, Lookup, Norm, Sinusoids};
use tolka_graph::{DType, Graph, Node};
use tolka_kernels::{self as kernels, MatrixMut};
use tolka_runtime::Result;

use crate::context::{KernelContext, as_matrix_mut};

pub fn run_norm(context: KernelContext<'_>) -> Result<()> {
    let ((&Norm { center, epsilon }, inputs), values) = (context.get_op_and_inputs(), context.values);
    let (scale, bias) = (values.get_f32_slice(inputs[1]), inputs.get(2).map(|&bias| values.get_f32_slice(bias)));
    let norm = kernels::NormParams { center, epsilon, scale, bias };
    let (cpu, x) = (context.workspace.cpu, values.get_matrix(inputs[0]));
    context.workspace.compute.fill_rows(as_matrix_mut(&mut context.results[0]), &|rows, out| {
        kernels::normalize(cpu, &norm, x.slice_rows(rows.clone()), MatrixMut::new(out, rows.len(), x.column_count()));
    });
    Ok(())
}

pub fn run_activation(context: KernelContext<'_>) -> Result<()> {
    let (&activation, inputs) = context.get_op_and_inputs();
    let (x, out) = (context.values.get_f32_slice(inputs[0]), context.results[0].as_mut_slice());
    let (cpu, activation) = (context.workspace.cpu, to_kernel_activation(activation));
    context.workspace.compute.fill_slice(out, &|range, out| kernels::apply_activation(cpu, activation, &x[range], out));
    Ok(())
}

pub fn to_kernel_activation(activation: Activation) -> kernels::Activation {
    match activation {
        Activation::Relu => kernels::Activation::Relu,
        Activation::Swish => kernels::Activation::Swish,
        Activation::Gelu => kernels::Activation::Gelu,
        Activation::GeluTanh => kernels::Activation::GeluTanh,
        Activation::GeluSigmoid => kernels::Activation::GeluSigmoid,
        Activation::Sigmoid => kernels::Activation::Sigmoid,
        Activation::Tanh => kernels::Activation::Tanh,
    }
}

/// Whether `node` is basic arithmetic in which broadcasting only repeats the whole second operand, such as a bias.
pub fn is_row_arithmetic(graph: &Graph, node: &Node) -> bool {
    node.op().copied().is_some_and(Binary::is_arithmetic)
        && graph.ty(node.inputs()[0]).dims.ends_with(&graph.ty(node.inputs()[1]).dims)
}

pub fn run_binary(context: KernelContext<'_>) -> Result<()> {
    let ((&op, inputs), compute) = (context.get_op_and_inputs::<Binary>(), &mut context.workspace.compute);
    let (a, out) = (context.values.get_f32_slice(inputs[0]), context.results[0].as_mut_slice::<f32>());
    match context.values.get_f32_slice(inputs[1]) {
        [] => {}
        &[b] => compute.fill_slice(out, &|range, out| apply_arithmetic(op, a[range].iter().map(|&a| (a, b)), out)),
        b if b.len() == a.len() => {
            compute.fill_slice(out, &|range, out| apply_arithmetic(op, zip_rows(&a[range.clone()], &b[range]), out))
        }
        b => out
            .chunks_mut(b.len())
            .zip(a.chunks(b.len()))
            .for_each(|(out, a)| apply_arithmetic(op, zip_rows(a, b), out)),
    }
    Ok(())
}

fn zip_rows(a: &[f32], b: &[f32]) -> impl Iterator<Item = (f32, f32)> {
    a.iter().copied().zip(b.iter().copied())
}

fn apply_arithmetic(op: Binary, operands: impl Iterator<Item = (f32, f32)>, out: &mut [f32]) {
    let elements = out.iter_mut().zip(operands);
    match op {
        Binary::Add => elements.for_each(|(out, (a, b))| *out = a + b),
        Binary::Sub => elements.for_each(|(out, (a, b))| *out = a - b),
        Binary::Mul => elements.for_each(|(out, (a, b))| *out = a * b),
        Binary::Div => elements.for_each(|(out, (a, b))| *out = a / b),
        _ => unreachable!("the kernel is selected only for arithmetic"),
    }
}

pub fn run_lookup(context: KernelContext<'_>) -> Result<()> {
    let [table, ids] = [0, 1].map(|input| context.values.get_tensor(context.node.inputs()[input]));
    let (rows, width) = (table.shape()[0], table.shape()[1]);
    for (out, &id) in context.results[0].as_mut_slice().chunks_mut(width.max(1)).zip(ids.as_slice()) {
        match Lookup::resolve_row(id, rows)?.map(|row| row * width..(row + 1) * width) {
            None => out.fill(0.0),
            Some(row) if table.dtype() == DType::F16 => table.as_slice::<f16>()[row].convert_to_f32_slice(out),
            Some(row) => out.copy_from_slice(&table.as_slice()[row]),
        }
    }
    Ok(())
}

pub fn run_positions(context: KernelContext<'_>) -> Result<()> {
    let positions = context.values.extents().sequences(context.values.get_row_dim(context.node.value()))?.positions();
    context.results[0].as_mut_slice().iter_mut().zip(positions).for_each(|(out, position)| *out = position as i32);
    Ok(())
}

pub fn run_sinusoids(context: KernelContext<'_>) -> Result<()> {
    let (op @ &Sinusoids { width, exponent_divisor }, inputs) = context.get_op_and_inputs();
    let table = context.workspace.sinusoids.entry((width, exponent_divisor)).or_default();
    let positions = context.values.get_tensor(inputs[0]).as_slice::<i32>();
    for (out, &position) in context.results[0].as_mut_slice().chunks_mut(width.max(1)).zip(positions) {
        for missing_position in (table.len() / width) as i32..=position {
            table.extend(op.encode_position(missing_position));
        }
        out.copy_from_slice(&table[position as usize * width..][..width]);
    }
    Ok(())
}
