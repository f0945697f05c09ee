//! Linear layers with packed weights.

use tolka_graph::ops::{Binary, Linear, LinearOperands, LinearTopK, Precision, TopK};
use tolka_graph::{Op, Tensor};
use tolka_kernels::{self as kernels, Combine, Cpu, Epilogue, OutputLayer, PackedWeights, TopKOptions, TopKOutput};
use tolka_runtime::Result;

use super::rows::to_kernel_activation;
use crate::context::{KernelContext, as_matrix_mut};
use crate::packing::{Packing, to_format};

pub const PACKED_LENGTH_ERROR: &str = "the packed weights have the wrong length";

pub fn run_linear(context: KernelContext<'_>) -> Result<()> {
    let ((op, inputs), values) = (context.get_op_and_inputs::<Linear>(), context.values);
    let LinearOperands { x, weights, bias, other } = op.split_operands(inputs);
    let (packed, workspace) = (values.get_tensor(weights), context.workspace);
    let format = Packing::from_linear(op, &context.node.types[0]).get_format();
    let weights = PackedWeights::new(workspace.cpu, format, packed.shape()[0], packed.shape()[1], packed.bytes());
    let combine = if op.combine == Some(Binary::Mul) { Combine::Mul } else { Combine::Add };
    let epilogue = Epilogue {
        bias: bias.map(|bias| values.get_f32_slice(bias)),
        activation: op.activation.map(to_kernel_activation),
        combine: other.map(|other| combine(values.get_matrix(other))),
    };
    let weights = weights.ok_or_else(|| Linear::make_error(PACKED_LENGTH_ERROR))?;
    kernels::linear(
        &mut workspace.compute,
        values.get_matrix(x),
        weights,
        epilogue,
        as_matrix_mut(&mut context.results[0]),
    );
    Ok(())
}

pub fn run_linear_top_k(context: KernelContext<'_>) -> Result<()> {
    let ((op, inputs), values) = (context.get_op_and_inputs::<LinearTopK>(), context.values);
    let LinearOperands { x, weights, bias, .. } = op.to_linear().split_operands(inputs);
    let (packed, workspace) = (values.get_tensor(weights), context.workspace);
    let output_layer = load_output_layer(workspace.cpu, op.precision, packed)?;

    let [ids, log_probs] = context.results else { unreachable!("a selection has two results") };
    let (max_top_k, counts) = (ids.shape()[1], values.get_tensor(inputs[inputs.len() - 1]).as_slice());
    TopK::check_top_k(counts, max_top_k)?;
    let selection =
        TopKOptions { bias: bias.map(|bias| values.get_f32_slice(bias)), banned: &op.top_k.banned_ids, counts };
    let top_k = TopKOutput { k: max_top_k, ids: ids.as_mut_slice(), log_probs: log_probs.as_mut_slice() };
    kernels::select_top_k(&mut workspace.compute, values.get_matrix(x), output_layer, &selection, top_k);
    Ok(())
}

/// Interprets `packed` as the weights of an output layer.
pub fn load_output_layer(cpu: Cpu, precision: Precision, packed: &Tensor) -> Result<OutputLayer<'_>> {
    let output_layer =
        OutputLayer::new(cpu, to_format(precision), packed.shape()[0], packed.shape()[1], packed.bytes());
    Ok(output_layer.ok_or_else(|| LinearTopK::make_error(PACKED_LENGTH_ERROR))?)
}
