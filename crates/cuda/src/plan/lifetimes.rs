//! Liveness analysis: which values need their own memory, in which dtype, and until which node.

use std::collections::{HashMap, HashSet};

use tolka_graph::ops::{CacheRead, CacheWrite, FusedMatMul, Positions, RelabelBatch, Reshape, Scan, Slice};
use tolka_graph::{DType, Graph, Node, Value};

use super::is_one_of;
use super::prepare::PackedLinear;
use super::rounding::RoundToBf16;

pub struct Lifetimes<'a> {
    graph: &'a Graph,
    /// The values that their kernel stores as bf16, because their only reader is a [`RoundToBf16`].
    bf16_values: HashSet<Value>,
    /// The last node that reads each value, or any view of it.
    last_uses: HashMap<Value, usize>,
    /// For each node, whether its results are integers that depend only on graph inputs and constants.
    is_host_computed: Vec<bool>,
}

impl<'a> Lifetimes<'a> {
    /// `is_body` marks a scan body, whose inputs are not available on the host.
    pub fn new(graph: &'a Graph, is_body: bool) -> Self {
        let outputs = graph.outputs().iter().map(|(_, value)| (*value, usize::MAX));
        let reads = graph.nodes().iter().flat_map(|node| node.inputs().iter().map(|&input| (input, node.index())));
        let reads: Vec<_> = reads.chain(outputs).collect();
        let mut use_counts = HashMap::<Value, usize>::new();
        reads.iter().for_each(|(value, _)| *use_counts.entry(*value).or_default() += 1);

        let mut lifetimes =
            Self { graph, bf16_values: HashSet::new(), last_uses: HashMap::new(), is_host_computed: Vec::new() };
        for node in graph.nodes() {
            if let (Some(RoundToBf16), &[x]) = (node.op(), node.inputs())
                && use_counts[&x] == 1
                && lifetimes.can_store_bf16(graph.producer(x))
            {
                lifetimes.bf16_values.insert(x);
            }
            let has_integer_results = node.types.iter().all(|ty| !ty.dtype.is_float() && ty.dtype != DType::Opaque);
            let has_host_inputs = node.inputs().iter().all(|input| lifetimes.is_host_computed[input.node()]);
            lifetimes.is_host_computed.push(!is_body && has_integer_results && has_host_inputs && !node.is_stateful());
        }
        for (value, reader) in reads {
            lifetimes.last_uses.insert(lifetimes.get_base_value(value), reader);
        }
        lifetimes
    }

    fn can_store_bf16(&self, node: &Node) -> bool {
        let addends = node.inputs().get(2..).unwrap_or_default();
        // cuBLASLt requires the bias and the addend to have the result's dtype.
        let adds_f32 = is_one_of!(node, PackedLinear, FusedMatMul)
            && addends.iter().any(|&addend| self.get_storage_dtype(addend) != DType::Bf16);
        node.application().is_some()
            && self.get_view_source(node).is_none()
            && !adds_f32
            && !is_one_of!(node, CacheWrite, CacheRead, Scan)
    }

    /// Returns the input whose memory holds the result of `node`, if that result is a view.
    pub fn get_view_source(&self, node: &Node) -> Option<Value> {
        let (&x, result) = (node.inputs().first()?, &node.types[0]);
        let is_view = Slice::match_fixed_range(self.graph, node).is_some_and(|(axis, _)| axis + 1 == result.rank())
            || node.op::<Reshape>().is_some() && result.width().is_some() && result.width() == self.graph.ty(x).width()
            || node.op::<RelabelBatch>().is_some()
            || node.op::<RoundToBf16>().is_some() && self.get_storage_dtype(self.get_base_value(x)) == DType::Bf16;
        (is_view && !self.graph.needs_shape_check(node)).then_some(x)
    }

    /// Returns the value of which `value` is a view, or `value` itself if it is not a view.
    pub fn get_base_value(&self, value: Value) -> Value {
        self.get_view_source(self.graph.producer(value)).map_or(value, |x| self.get_base_value(x))
    }

    /// Returns the dtype in which `value`, which must not be a view, is stored.
    pub fn get_storage_dtype(&self, value: Value) -> DType {
        let is_bf16 = self.bf16_values.contains(&value) || self.graph.match_producer::<RoundToBf16>(value).is_some();
        if is_bf16 { DType::Bf16 } else { self.graph.ty(value).dtype }
    }

    /// Returns the index of the last node that reads `value`, which must not be a view. This is its producer if it is
    /// unused, and `usize::MAX` for a graph output.
    pub fn get_last_use(&self, value: Value) -> usize {
        self.last_uses.get(&value).copied().unwrap_or(value.node())
    }

    /// Whether the host computes the results of `node`, and uploads those that a kernel reads.
    pub fn is_host_computed(&self, node: &Node) -> bool {
        self.is_host_computed[node.index()] || node.op::<Positions>().is_some()
    }
}
