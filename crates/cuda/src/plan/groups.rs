//! Partitions the nodes of a graph into groups, each of which becomes one launch or a few.

use tolka_graph::ops::{
    Activation, ActivationGradient, Binary, Broadcast, CacheWrite, Cast, Dropout, Lookup, Norm, Sinusoids, Unary,
};
use tolka_graph::{DType, Dim, Graph, Node, Type, Value};

use super::is_one_of;
use super::prepare::PackedLinear;
use super::rounding::RoundToBf16;
use super::storage::StoragePlanner;

pub enum NodeGroup<'a> {
    /// Ops over the same rows and columns, of which at most one is a norm.
    FusedElementwise(Vec<&'a Node>),
    /// A linear layer with packed weights, and the fused ops that compute its input if they directly precede it.
    Linear {
        prologue: Vec<&'a Node>,
        node: &'a Node,
    },
    Single(&'a Node),
}

impl NodeGroup<'_> {
    pub fn get_first_node_index(&self) -> usize {
        match self {
            Self::FusedElementwise(nodes) => nodes[0].index(),
            Self::Linear { prologue, node } => prologue.first().unwrap_or(node).index(),
            Self::Single(node) => node.index(),
        }
    }
}

/// Returns the groups in node order.
pub fn group_nodes<'a>(storage: &StoragePlanner<'a>) -> Vec<NodeGroup<'a>> {
    let mut groups = Vec::new();
    for node in storage.graph.nodes().iter().filter(|node| !storage.needs_no_launch(node)) {
        if node.op::<PackedLinear>().is_some() {
            let (x, dims) =
                (storage.lifetimes.get_base_value(node.inputs()[0]), &storage.graph.ty(node.inputs()[0]).dims);
            let produces_x = |fused_node: &&Node| fused_node.value() == x && fused_node.types[0].dims == *dims;
            let prologue = match groups
                .pop_if(|group| matches!(group, NodeGroup::FusedElementwise(nodes) if nodes.iter().any(produces_x)))
            {
                Some(NodeGroup::FusedElementwise(prologue)) => prologue,
                _ => Vec::new(),
            };
            groups.push(NodeGroup::Linear { prologue, node });
        } else if !is_fusible(storage.graph, node) {
            groups.push(NodeGroup::Single(node));
        } else {
            match groups.last_mut() {
                Some(NodeGroup::FusedElementwise(nodes)) if can_join(storage, nodes, node) => nodes.push(node),
                _ => groups.push(NodeGroup::FusedElementwise(vec![node])),
            }
        }
    }
    groups
}

/// Returns the value whose rows and columns a fused node iterates over.
pub fn get_iteration_value(node: &Node) -> Value {
    if node.op::<CacheWrite>().is_some() { node.inputs()[0] } else { node.value() }
}

/// How a fused kernel broadcasts an operand.
#[derive(Clone, Copy, PartialEq)]
pub enum BroadcastKind {
    Full,
    Row,
    Column,
    Scalar,
}

impl BroadcastKind {
    pub fn from_operand(operand: &Type, dims: &[Dim]) -> Option<Self> {
        let are_ones = |dims: &[Dim]| dims.iter().all(|dim| *dim == Dim::Fixed(1));
        match (operand.dims.split_last(), dims.split_last()?) {
            _ if operand.dims == dims => Some(Self::Full),
            _ if are_ones(&operand.dims) => Some(Self::Scalar),
            (Some((last, outer)), (width, _)) if last == width && are_ones(outer) => Some(Self::Row),
            (Some((Dim::Fixed(1), outer)), (_, rows)) if outer == rows => Some(Self::Column),
            _ => None,
        }
    }
}

pub fn is_elementwise(node: &Node) -> bool {
    is_one_of!(node, Activation, ActivationGradient, Binary, Broadcast, Cast, Dropout, RoundToBf16, Unary)
}

fn is_fusible(graph: &Graph, node: &Node) -> bool {
    let ty = graph.ty(get_iteration_value(node));
    let is_float = ty.dtype == DType::F32 || ty.dtype == DType::Bf16 && node.op::<Cast>().is_some();
    let can_read =
        |operand: &&Type| BroadcastKind::from_operand(operand, &ty.dims).is_some() && operand.dtype != DType::I32;
    let is_fusible_op = is_one_of!(node, CacheWrite, Lookup, Norm, Sinusoids)
        || is_elementwise(node) && graph.types(node.inputs()).iter().all(can_read);
    is_fusible_op && is_float && ty.width().is_some_and(|width| width > 0)
}

/// Whether `node` can be computed from the elements that each thread holds in registers after the `fused` nodes.
fn can_join(storage: &StoragePlanner<'_>, fused: &[&Node], node: &Node) -> bool {
    let norm_index = fused.iter().position(|fused_node| fused_node.op::<Norm>().is_some());
    let is_available = |(input_index, &input): (usize, &Value)| {
        let base = storage.lifetimes.get_base_value(input);
        let Some(producer_index) = fused.iter().position(|fused_node| fused_node.value() == base) else { return true };
        let needs_memory = node.op::<Lookup>().is_some() || node.op::<Norm>().is_some() && input_index > 0;
        base == input
            && get_iteration_value(fused[producer_index]) == input
            && producer_index >= norm_index.unwrap_or(0)
            && !needs_memory
    };
    storage.graph.ty(get_iteration_value(fused[0])).dims == storage.graph.ty(get_iteration_value(node)).dims
        && (norm_index.is_none() || node.op::<Norm>().is_none())
        && node.inputs().iter().enumerate().all(is_available)
}
