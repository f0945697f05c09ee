//! Elementwise ops.

use tolka_graph::ops::{Activation, ActivationGradient, Binary, Cast, Dropout, Unary};
use tolka_graph::{DType, Node};

use super::LaunchesResult;
use super::indexed::IndexedKernel;
use crate::plan::build_unsupported_error;
use crate::plan::rounding::RoundToBf16;
use crate::plan::storage::StoragePlanner;

/// Returns the CUDA expression of an elementwise op other than dropout, on the elements `a` and `b`.
pub fn format_expression(node: &Node, a: &str, b: &str) -> String {
    if let Some(binary) = node.op::<Binary>() {
        let operator = match binary {
            Binary::Add => '+',
            Binary::Sub => '-',
            Binary::Mul => '*',
            Binary::Div => '/',
            _ => unreachable!("`find_unsupported_reason` rejects the other operators"),
        };
        format!("{a} {operator} {b}")
    } else if let Some(gradient) = node.op::<ActivationGradient>() {
        format!("{}_derivative({a}) * {b}", get_activation_function(&gradient.activation))
    } else if node.op::<RoundToBf16>().is_some() || node.types[0].dtype == DType::Bf16 && node.op::<Cast>().is_some() {
        format!("round_to<bf16>({a})")
    } else {
        format!(
            "{}({a})",
            node.op().map(get_unary_function).or(node.op().map(get_activation_function)).unwrap_or("float")
        )
    }
}

/// Builds the kernel for the elementwise ops that cannot be fused: those with general broadcasting or a dynamic row
/// width.
pub fn build_broadcast(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    if !node.types[0].dtype.is_float() {
        return Err(build_unsupported_error(node, "integer values must depend only on graph inputs, outside any scan"));
    }
    let mut kernel = IndexedKernel::from_node(node, storage)?;
    let indices = kernel.get_index_names();
    let mut operands = storage
        .graph
        .types(node.inputs())
        .into_iter()
        .enumerate()
        .map(|(input_index, ty)| format!("X{input_index}[{}]", kernel.format_broadcast_index(&ty.dims, &indices)));
    let [a, b] = [(); 2].map(|()| operands.next().unwrap_or_default());
    let element = match node.op::<Dropout>() {
        Some(dropout) => format!(
            "{a} * {}.get_factor(index)",
            kernel.source.format_dropout_mask(dropout, storage.get_view(node.inputs()[1])?)
        ),
        None => format_expression(node, &a, &b),
    };
    kernel.source.push_code(include_str!("elementwise.cu"));
    Ok(vec![kernel.build_from_expression("elementwise", &element)])
}

fn get_unary_function(op: &Unary) -> &'static str {
    match op {
        Unary::Neg => "-",
        Unary::Exp => "expf",
        Unary::Log => "logf",
        Unary::Sqrt => "sqrtf",
        _ => unreachable!("`find_unsupported_reason` rejects the other functions"),
    }
}

fn get_activation_function(op: &Activation) -> &'static str {
    match op {
        Activation::Relu => "relu",
        Activation::Swish => "swish",
        Activation::Gelu => "gelu",
        Activation::GeluTanh => "gelu_tanh",
        Activation::GeluSigmoid => "gelu_sigmoid",
        Activation::Sigmoid => "sigmoid",
        Activation::Tanh => "tanh_activation",
    }
}
