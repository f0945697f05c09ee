//! Counts the arithmetic operations of the nodes of a compiled graph.

use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};
use tolka_graph::attribute::Attribute;
use tolka_graph::ops::{Attention, DenseAttention, MatMul, Precision, Scan};
use tolka_graph::{Constant, DType, Dim, Extents, Graph, Node, Sequences};

use super::get_bodies;

/// The CPU's op that runs each of its bodies once.
const BRANCHES: &str = "cpu.branches";

/// The `precision` attribute, which every op has that multiplies by packed weights. Winograd's method is always f32.
pub fn get_precision(node: &Node) -> Option<Precision> {
    let attributes = node.application()?.op.attributes().ok()?;
    match (attributes.get("precision")?, attributes.get("winograd")) {
        (_, Some(Attribute::Bool(true))) => Some(Precision::F32),
        (Attribute::String(name), _) => Precision::deserialize(StrDeserializer::<Error>::new(name)).ok(),
        _ => None,
    }
}

/// The node's operands that a backend has packed.
pub fn iter_packed_weights<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = &'a Constant> {
    let constants = node.inputs().iter().filter_map(|&input| graph.as_constant(input));
    constants.filter(|constant| constant.tensor.dtype() == DType::Opaque)
}

/// The number of multiplications and additions in the node's matmuls, if it has any and their sizes are known.
pub fn count_operations(graph: &Graph, node: &Node, extents: &Extents) -> Option<f64> {
    if let Some(scan) = node.op::<Scan>() {
        return count_scan_operations(graph, node, scan, extents);
    }
    if node.application()?.op.name() == BRANCHES {
        return get_bodies(node).iter().filter_map(|body| count_graph_operations(body, extents)).reduce(|a, b| a + b);
    }
    let count_elements =
        |dims: &[Dim]| dims.iter().map(|dim| Some(extents.resolve_size(dim).ok()? as f64)).product::<Option<f64>>();
    let get_input_dims = |index: usize| &graph.ty(node.inputs()[index]).dims;
    let result = &node.types.first()?.dims;
    let multiply_count = if node.op::<MatMul>().is_some() {
        count_elements(result)? * count_elements(&get_input_dims(0)[get_input_dims(0).len() - 1..])?
    } else if node.op::<DenseAttention>().is_some() {
        2.0 * count_elements(result)?
            * extents.resolve_size(&get_input_dims(1)[get_input_dims(1).len() - 2]).ok()? as f64
    } else if let Some(attention) = node.op::<Attention>() {
        let [queries, keys] =
            Attention::get_sequence_pair(extents, &get_input_dims(0)[0], &get_input_dims(1)[0]).ok()?;
        let count_pairs = |index| {
            let (queries, keys) = (queries.token_range(index).len() as f64, keys.token_range(index).len() as f64);
            queries * if attention.causal { keys - (queries - 1.0) / 2.0 } else { keys }
        };
        2.0 * (0..queries.len()).map(count_pairs).sum::<f64>() * count_elements(&result[1..])?
    } else {
        // Each row of the result takes one multiplication per weight.
        count_elements(result.split_last()?.1)? * iter_packed_weights(graph, node).next()?.tensor.len() as f64
    };
    (multiply_count > 0.0).then_some(2.0 * multiply_count)
}

fn count_graph_operations(graph: &Graph, extents: &Extents) -> Option<f64> {
    graph.nodes().iter().filter_map(|node| count_operations(graph, node, extents)).reduce(|a, b| a + b)
}

fn count_scan_operations(graph: &Graph, node: &Node, scan: &Scan, extents: &Extents) -> Option<f64> {
    let (body, scan_dim) = (&get_bodies(node)[0], &graph.ty(node.inputs()[scan.state_count]).dims[0]);
    let (mut extents, mut step_count) = (extents.clone(), extents.resolve_size(scan_dim).ok()?);
    // A ragged scan's body sees each token once, as if they all came in one step.
    if let (Dim::Ragged(_), Some(Dim::Ragged(step))) = (scan_dim, body.inputs()[scan.state_count].0.ty.dims.first()) {
        *extents.sequences_mut(step) = Sequences::from_lengths([step_count]);
        step_count = 1;
    }
    Some(count_graph_operations(body, &extents)? * step_count as f64)
}
