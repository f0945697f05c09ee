//! The ops on dense tensors that have SIMD kernels, or whose results are large enough to be worth keeping in the arena.

use tolka_graph::ops::{Binary, DenseAttention, DenseHeadLayout, Gather, MatMul, Softmax};
use tolka_kernels::{self as kernels, GemmOperand, Matrix, MatrixMut, StridedHeads};
use tolka_runtime::Result;
use tolka_runtime::memory::Location;

use crate::context::{KernelContext, as_matrix_mut};

/// Runs a [`Binary`] of any kind, with any dtype and broadcasting.
pub fn run_binary(context: KernelContext<'_>) -> Result<()> {
    let &op = context.get_op_and_inputs::<Binary>().0;
    let [a, b] = [0, 1].map(|input| context.values.get_tensor(context.node.inputs()[input]));
    Ok(op.compute_into(a, b, &mut context.results[0])?)
}

pub fn run_gather(context: KernelContext<'_>) -> Result<()> {
    let (op, inputs) = context.get_op_and_inputs::<Gather>();
    Ok(op.compute_into(
        context.values.get_tensor(inputs[0]),
        context.values.get_tensor(inputs[1]),
        &mut context.results[0],
    )?)
}

pub fn run_softmax(context: KernelContext<'_>) -> Result<()> {
    let (&Softmax { log }, inputs) = context.get_op_and_inputs();
    kernels::softmax(
        &mut context.workspace.compute,
        context.values.get_matrix(inputs[0]),
        log,
        as_matrix_mut(&mut context.results[0]),
    );
    Ok(())
}

pub fn run_batched_matmul(context: KernelContext<'_>) -> Result<()> {
    let ([a, b], result) =
        ([0, 1].map(|input| context.values.get_tensor(context.node.inputs()[input])), &mut context.results[0]);
    let (pairs, (_, &[m, n])) = (MatMul::iter_batch_indices(a.shape(), b.shape(), result.shape())?, {
        result.shape().split_last_chunk().expect("the type rule gives matrices")
    });
    let (k, workspace, mut packed_index) = (b.shape()[b.shape().len() - 2], context.workspace, None);
    for ([i, j], out) in pairs.zip(result.as_mut_slice().chunks_mut((m * n).max(1))) {
        if packed_index.replace(j) != Some(j) {
            let columns = GemmOperand::Columns(Matrix::new(&b.as_slice()[j * k * n..], k, n));
            workspace.panels.pack(&mut workspace.compute, columns, false);
        }
        let rows = GemmOperand::Rows(Matrix::new(&a.as_slice()[i * m * k..], m, k));
        kernels::matmul(&mut workspace.compute, rows, &workspace.panels, (None, None), MatrixMut::new(out, m, n));
    }
    Ok(())
}

pub fn run_dense_attention(context: KernelContext<'_>) -> Result<()> {
    let ((op, inputs), values) = (context.get_op_and_inputs::<DenseAttention>(), context.values);
    let (mut shapes, mut strides, mut data) = ([[0; 4]; 4], [0; 4], [&[][..]; 4]);
    for (index, &input) in inputs.iter().enumerate() {
        let (ty, (base, start)) = match values.memory.get_location(input) {
            &Location::Columns { base, start } => (values.graph.ty(input), (values.get_tensor(base), start)),
            _ => (values.graph.ty(input), (values.get_tensor(input), 0)),
        };
        shapes[index][..ty.rank()].copy_from_slice(base.shape());
        data[index] = base.as_slice().get(start..).unwrap_or_default();
        if let Some(width) = ty.width() {
            strides[index] = std::mem::replace(&mut shapes[index][ty.rank() - 1], width);
        }
    }
    let shape = |index: usize| &shapes[index][..inputs.get(index).map_or(0, |&input| values.graph.ty(input).rank())];
    let shapes: [_; 4] = std::array::from_fn(shape);
    let (operands, mask) = op.compute_head_layouts(&shapes[..inputs.len()], [strides[0], strides[1], strides[2]])?;
    let build_heads = |index: usize, DenseHeadLayout { token_count, head_dim, strides }| StridedHeads {
        data: data[index],
        token_count,
        head_dim,
        strides,
    };
    let attention = kernels::AttentionConfig {
        head_count: op.head_count,
        kv_head_count: op.kv_head_count,
        scale: op.scale,
        causal: false,
        bias: None,
    };
    let (operands, mask) =
        ([0, 1, 2].map(|index| build_heads(index, operands[index])), mask.map(|mask| build_heads(3, mask)));
    kernels::compute_dense_attention(
        &mut context.workspace.compute,
        &attention,
        operands,
        mask,
        as_matrix_mut(&mut context.results[0]),
    );
    Ok(())
}
