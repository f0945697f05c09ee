//! The training kernels: matmuls, the loss, dropout and the gradients of layers.

use tolka_graph::ops::{
    ActivationGradient, Attention, AttentionGradient, CrossEntropy, Dropout, DropoutAttention, DropoutMask,
    FusedMatMul, Lookup, MatMulCrossEntropy, MatMulForm, NormGradient, Precision,
};
use tolka_graph::{Tensor, Value};
use tolka_kernels::{
    self as kernels, AdditiveAttentionBackward, GemmOperand, Labels, PackedOperand, RaggedMatrix, TrainingAttention,
};
use tolka_runtime::Result;
use tolka_runtime::memory::Location;

use super::rows::to_kernel_activation;
use crate::context::{KernelContext, RunValues, Workspace, as_matrix_mut};

/// The packed right operands of matmuls.
#[derive(Default)]
pub struct PackedOperands {
    panels: Vec<PackedOperand>,
    /// For each leading entry of `panels`, the index of the node whose operand it caches for all steps of the running
    /// scan.
    cached_nodes: Vec<usize>,
}

impl PackedOperands {
    /// Discards the cached operands. It is called when a scan starts and when it ends.
    pub fn invalidate(&mut self) {
        self.cached_nodes.clear();
    }
}

pub fn run_matmul(context: KernelContext<'_>) -> Result<()> {
    let (op, _) = context.get_op_and_inputs();
    compute_matmul(op, context.node, context.values, context.workspace, &mut context.results[0]);
    Ok(())
}

fn compute_matmul(
    op: &FusedMatMul,
    node: &tolka_graph::Node,
    values: RunValues<'_>,
    workspace: &mut Workspace,
    out: &mut Tensor,
) {
    let (inputs, Workspace { compute, packed_operands, .. }) = (node.inputs(), workspace);
    let [a, b] = [0, 1].map(|input| values.get_matrix(inputs[input]));
    let (rows, columns) = match op.form {
        MatMulForm::Plain => (GemmOperand::Rows(a), GemmOperand::Columns(b)),
        MatMulForm::Transposed => (GemmOperand::Rows(a), GemmOperand::Rows(b)),
        MatMulForm::Outer => (GemmOperand::Columns(a), GemmOperand::Columns(b)),
    };
    let cached_index = packed_operands.cached_nodes.iter().position(|&cached_node| cached_node == node.index());
    let index = cached_index.unwrap_or_else(|| {
        let index = packed_operands.cached_nodes.len();
        packed_operands.panels.resize_with(packed_operands.panels.len().max(index + 1), PackedOperand::default);
        packed_operands.panels[index].pack(compute, columns, op.precision != Precision::F32);
        if let &Location::Input(input) = values.memory.get_location(inputs[1])
            && values.inputs.is_captured(input)
        {
            packed_operands.cached_nodes.push(node.index());
        }
        index
    });
    let addends = (
        op.bias.then(|| values.get_f32_slice(inputs[2])),
        op.add.then(|| values.get_matrix(inputs[op.input_count() - 1])),
    );
    kernels::matmul(compute, rows, &packed_operands.panels[index], addends, as_matrix_mut(out));
}

pub fn run_matmul_loss(context: KernelContext<'_>) -> Result<()> {
    let (MatMulCrossEntropy { matmul, loss }, inputs) = context.get_op_and_inputs();
    compute_matmul(matmul, context.node, context.values, context.workspace, &mut context.results[3]);
    compute_loss_in_place(loss, &inputs[matmul.input_count()..], context)
}

pub fn run_loss(context: KernelContext<'_>) -> Result<()> {
    let (op, inputs) = context.get_op_and_inputs();
    context.results[3].bytes_mut().copy_from_slice(context.values.get_tensor(inputs[0]).bytes());
    compute_loss_in_place(op, &inputs[1..], context)
}

/// Computes the loss from the logits in the last result. `inputs` are the labels and, optionally, their weights.
fn compute_loss_in_place(op: &CrossEntropy, inputs: &[Value], context: KernelContext<'_>) -> Result<()> {
    let (classes, weights) = (
        context.values.get_tensor(inputs[0]).as_slice(),
        inputs.get(1).map(|&weights| context.values.get_f32_slice(weights)),
    );
    CrossEntropy::check_labels(classes, context.results[3].shape()[1])?;
    let labels = Labels { classes, weights, smoothing: op.label_smoothing };
    let totals =
        kernels::cross_entropy(&mut context.workspace.compute, &labels, as_matrix_mut(&mut context.results[3]));
    context.results.iter_mut().zip(totals).for_each(|(result, total)| result.as_mut_slice()[0] = total);
    Ok(())
}

fn build_mask(dropout: &Dropout, key: &Tensor) -> kernels::DropoutMask {
    let DropoutMask { seeds, threshold, scale } = dropout.make_mask(key);
    kernels::DropoutMask { seeds, threshold, scale }
}

pub fn run_dropout(context: KernelContext<'_>) -> Result<()> {
    let ((op, inputs), values) = (context.get_op_and_inputs(), context.values);
    let mask = build_mask(op, values.get_tensor(inputs[1]));
    kernels::apply_dropout(
        &mut context.workspace.compute,
        mask,
        values.get_f32_slice(inputs[0]),
        context.results[0].as_mut_slice(),
    );
    Ok(())
}

pub fn run_sum_rows(context: KernelContext<'_>) -> Result<()> {
    kernels::sum_rows(
        &mut context.workspace.compute,
        context.values.get_matrix(context.node.inputs()[0]),
        context.results[0].as_mut_slice(),
    );
    Ok(())
}

pub fn run_activation_gradient(context: KernelContext<'_>) -> Result<()> {
    let ((&ActivationGradient { activation }, inputs), cpu) = (context.get_op_and_inputs(), context.workspace.cpu);
    let [x, dy] = [0, 1].map(|input| context.values.get_f32_slice(inputs[input]));
    context.workspace.compute.fill_slice(context.results[0].as_mut_slice(), &|range, out| {
        kernels::compute_activation_gradient(
            cpu,
            to_kernel_activation(activation),
            [&x[range.clone()], &dy[range]],
            out,
        );
    });
    Ok(())
}

pub fn run_norm_gradient(context: KernelContext<'_>) -> Result<()> {
    let ((NormGradient { norm }, inputs), values) = (context.get_op_and_inputs(), context.values);
    let norm = kernels::NormParams {
        center: norm.center,
        epsilon: norm.epsilon,
        scale: values.get_f32_slice(inputs[1]),
        bias: None,
    };
    let [dx, scale_gradient] = context.results else { unreachable!("the op has two results") };
    let rows = [0, 2].map(|input| values.get_matrix(inputs[input]));
    kernels::compute_norm_gradient(
        &mut context.workspace.compute,
        &norm,
        rows,
        as_matrix_mut(dx),
        scale_gradient.as_mut_slice(),
    );
    Ok(())
}

pub fn run_lookup_gradient(context: KernelContext<'_>) -> Result<()> {
    let (inputs, values, table) = (context.node.inputs(), context.values, &mut context.results[0]);
    let (dy, ids) = (values.get_matrix(inputs[0]), values.get_tensor(inputs[1]).as_slice::<i32>());
    ids.iter().try_for_each(|&id| Lookup::resolve_row(id, table.shape()[0]).map(drop))?;
    let initial = inputs.get(2).map(|&initial| values.get_f32_slice(initial));
    context.workspace.compute.fill_slice(table.as_mut_slice(), &|range, out| match initial {
        Some(initial) => out.copy_from_slice(&initial[range]),
        None => out.fill(0.0),
    });
    for (row, id) in ids.iter().enumerate().filter_map(|(row, &id)| Some((row, usize::try_from(id).ok()?))) {
        table.as_mut_slice::<f32>()[id * dy.column_count()..]
            .iter_mut()
            .zip(dy.row(row))
            .for_each(|(sum, dy)| *sum += dy);
    }
    Ok(())
}

pub fn run_attention_with_dropout(context: KernelContext<'_>) -> Result<()> {
    let (DropoutAttention { attention, dropout }, inputs) = context.get_op_and_inputs();
    build_attention_inputs(attention, Some(dropout), inputs, context.values)?
        .forward(&mut context.workspace.compute, as_matrix_mut(&mut context.results[0]));
    Ok(())
}

pub fn run_attention_gradient(context: KernelContext<'_>) -> Result<()> {
    let (AttentionGradient { attention, dropout }, inputs) = context.get_op_and_inputs();
    let (&dy, inputs) = inputs.split_last().expect("the type rule requires inputs");
    let (gradients, bias_gradient) = context.results.split_first_chunk_mut().expect("the op has three results or four");
    let (gradients, bias_gradient) =
        (gradients.each_mut().map(as_matrix_mut), bias_gradient.first_mut().map(Tensor::as_mut_slice));
    let attention_inputs = build_attention_inputs(attention, dropout.as_ref(), inputs, context.values)?;
    attention_inputs.backward(
        &mut context.workspace.compute,
        context.values.get_matrix(dy),
        gradients,
        bias_gradient.unwrap_or_default(),
    );
    Ok(())
}

fn build_attention_inputs<'a>(
    op: &Attention,
    dropout: Option<&Dropout>,
    inputs: &[Value],
    values: RunValues<'a>,
) -> Result<TrainingAttention<'a>> {
    let (&Attention { head_count, scale, causal }, [queries, keys]) = (op, get_queries_and_keys(inputs, values)?);
    let (inputs, key) = inputs.split_at(inputs.len() - usize::from(dropout.is_some()));
    let (kv_head_count, bias) = (
        head_count * keys.rows.column_count() / queries.rows.column_count(),
        inputs.get(3).map(|&bias| values.get_matrix(bias)),
    );
    Ok(TrainingAttention {
        attention: kernels::AttentionConfig { head_count, kv_head_count, scale, causal, bias },
        queries,
        keys,
        values: values.get_matrix(inputs[2]),
        dropout: dropout
            .map(|dropout| (build_mask(dropout, values.get_tensor(key[0])), DropoutAttention::MASK_ROW_STRIDE)),
    })
}

/// The queries and the keys, which are the first two inputs.
fn get_queries_and_keys<'a>(inputs: &[Value], values: RunValues<'a>) -> Result<[RaggedMatrix<'a>; 2]> {
    let sequences =
        Attention::get_sequence_pair(values.extents(), values.get_row_dim(inputs[0]), values.get_row_dim(inputs[1]))?;
    Ok([0, 1].map(|input| RaggedMatrix { rows: values.get_matrix(inputs[input]), offsets: sequences[input].offsets() }))
}

pub fn run_additive_gradient(context: KernelContext<'_>) -> Result<()> {
    let (inputs, values) = (context.node.inputs(), context.values);
    let ([queries, keys], weights_gradient) =
        (get_queries_and_keys(inputs, values)?, inputs.get(5).map(|&weights| values.get_matrix(weights)));
    let (vector, output_gradient) = (values.get_f32_slice(inputs[3]), values.get_matrix(inputs[4]));
    let backward = AdditiveAttentionBackward {
        queries,
        keys,
        values: values.get_matrix(inputs[2]),
        vector,
        output_gradient,
        weights_gradient,
    };
    let (gradients, vector_gradient) = context.results.split_first_chunk_mut().expect("the op has four results");
    backward.compute_gradients(
        &mut context.workspace.compute,
        gradients.each_mut().map(as_matrix_mut),
        vector_gradient[0].as_mut_slice(),
    );
    Ok(())
}
