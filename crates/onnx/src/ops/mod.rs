//! The converter of each ONNX operator, grouped by category.

mod activations;
mod attention;
mod control;
mod convolution;
mod creation;
mod elementwise;
mod indexing;
mod matmul;
mod normalization;
mod quantized;
mod recurrent;
mod reductions;
mod resize;
mod shapes;

use tolka_graph::Value;

use super::ImportResult;
use super::node::Node;
use super::proto::{NodeProto, is_standard_domain};

/// Adds the ops of one node, and returns its outputs in order.
pub type Converter = fn(&mut Node<'_, '_>) -> ImportResult<Vec<Value>>;

/// Converters by operator name.
type OperatorTable = &'static [(&'static str, Converter)];

/// The operators that receive every dtype unchanged.
const NATIVE_DTYPE_OPS: &[OperatorTable] = &[control::OPS, indexing::OPS, quantized::OPS, shapes::OPS, creation::OPS];
/// The operators whose 16-bit float inputs are upcast to f32, and whose results are cast back.
const UPCAST_OPS: &[OperatorTable] = &[
    attention::OPS,
    elementwise::OPS,
    normalization::OPS,
    matmul::OPS,
    recurrent::OPS,
    reductions::OPS,
    resize::OPS,
    convolution::OPS,
];
/// Discontinuous operators, which must receive the same rounded values as [`NATIVE_DTYPE_OPS`] do.
const DISCONTINUOUS_OPS: &[&str] = &[
    "ArgMax",
    "ArgMin",
    "Ceil",
    "Equal",
    "Floor",
    "Greater",
    "GreaterOrEqual",
    "Hardmax",
    "IsInf",
    "Less",
    "LessOrEqual",
    "Mod",
    "Round",
    "Sign",
    "TopK",
];

#[derive(Clone, Copy)]
pub struct Operator {
    pub converter: Converter,
    /// Whether the operator is in [`UPCAST_OPS`].
    pub upcasts_inputs: bool,
    /// Whether the operator is in [`DISCONTINUOUS_OPS`].
    pub is_discontinuous: bool,
}

fn iter_operators() -> impl Iterator<Item = (&'static str, Operator)> {
    [(NATIVE_DTYPE_OPS, false), (UPCAST_OPS, true)].into_iter().flat_map(|(tables, upcasts_inputs)| {
        let operator = move |name, converter| Operator {
            converter,
            upcasts_inputs,
            is_discontinuous: DISCONTINUOUS_OPS.contains(&name),
        };
        tables.iter().copied().flatten().map(move |&(name, converter)| (name, operator(name, converter)))
    })
}

pub fn iter_names() -> impl Iterator<Item = &'static str> {
    iter_operators().map(|(name, _)| name)
}

pub fn find_operator(node: &NodeProto) -> Option<Operator> {
    iter_operators()
        .find(|(name, _)| *name == node.op_type && is_standard_domain(&node.domain))
        .map(|(_, operator)| operator)
}

/// Wraps `value` as the output list of an operator with one output.
fn single_output(value: ImportResult<Value>) -> ImportResult<Vec<Value>> {
    value.map(|value| vec![value])
}
