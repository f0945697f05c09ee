//! Assigns a location to each value of a graph. Values whose lifetimes do not overlap share a buffer.

use tolka_graph::ops::{
    Attention, Broadcast, CacheRead, CacheWrite, DenseAttention, RelativeAttention, Reshape, Slice,
};
use tolka_graph::{Graph, Node, Source, Type, Value};

/// Where a value is found during a run.
#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    /// The tensor bound to the graph input at this index.
    Input(usize),
    /// The tensor of the constant node that produces the value.
    Constant,
    /// The arena buffer at this index.
    Buffer(usize),
    /// Some columns of another value, read in place.
    Columns {
        /// The underlying matrix, which is not itself a column view.
        base: Value,
        /// The first column.
        start: usize,
    },
    /// The cache of this name, read in place.
    Cache(String),
}

/// The [`Location`] of each value. Sizes are left to the run, so one plan serves every batch.
#[derive(Clone, Debug)]
pub struct MemoryPlan {
    locations: Vec<Vec<Location>>,
    buffer_count: usize,
    /// For each node, the buffers that alias another buffer's memory and are not read after it.
    released_buffers: Vec<Vec<usize>>,
}

impl MemoryPlan {
    /// Plans `graph`. An op's results never share a buffer with its inputs.
    pub fn new(graph: &Graph) -> Self {
        let views = find_column_views(graph);
        let mut last_uses = graph.compute_last_uses();
        for view in graph.nodes().iter().rev().filter(|node| views[node.index()] || may_alias_input(graph, node)) {
            let base = view.inputs()[0].node();
            last_uses[base] = last_uses[base].max(last_uses[view.index()]);
        }

        // Each buffer's type and the last node that reads it. Keeping to one type stops every buffer from growing
        // to the size of the largest value.
        let mut buffers: Vec<((&Type, bool), usize)> = Vec::new();
        let mut released = vec![Vec::new(); graph.nodes().len()];
        let mut inputs = 0..;
        let mut locate = |node: &Node, value: Value| match &node.source {
            Source::Input(_) => Location::Input(inputs.next().expect("the range is endless")),
            Source::Constant(_) => Location::Constant,
            Source::Op(_) => find_in_place_location(graph, node, views[node.index()]).unwrap_or_else(|| {
                let ty = (graph.ty(value), may_alias_input(graph, node));
                let free =
                    buffers.iter().position(|&(buffer_type, last_use)| buffer_type == ty && last_use < node.index());
                let buffer = free.unwrap_or_else(|| {
                    buffers.push((ty, 0));
                    buffers.len() - 1
                });
                buffers[buffer].1 = last_uses[node.index()];
                released
                    .get_mut(buffers[buffer].1)
                    .filter(|_| may_alias_input(graph, node))
                    .into_iter()
                    .for_each(|list| list.push(buffer));
                Location::Buffer(buffer)
            }),
        };
        let locations = graph.nodes().iter().map(|node| node.values().map(|value| locate(node, value)).collect());
        Self { locations: locations.collect(), buffer_count: buffers.len(), released_buffers: released }
    }

    /// Where `value` is found.
    pub fn get_location(&self, value: Value) -> &Location {
        &self.locations[value.node()][value.result()]
    }

    /// Returns the buffers to clear after `node` has run, so that the buffers that they alias can be written again.
    pub fn get_released_buffers(&self, node: usize) -> &[usize] {
        &self.released_buffers[node]
    }

    /// The number of buffers in the arena.
    pub fn buffer_count(&self) -> usize {
        self.buffer_count
    }
}

/// Whether the node's result may be its input under another shape.
///
/// Two kinds of reshape copy into their own buffer instead, which allocates nothing: that of ragged rows, and that of a
/// graph output with a proven shape.
pub fn may_alias_input(graph: &Graph, node: &Node) -> bool {
    let is_output = || graph.outputs().iter().any(|(_, output)| *output == node.value());
    match node.op::<Reshape>() {
        Some(_) => graph.needs_shape_check(node) || node.types[0].is_dense() && !is_output(),
        None => node.op::<Broadcast>().is_some(),
    }
}

fn find_in_place_location(graph: &Graph, node: &Node, is_view: bool) -> Option<Location> {
    let cache = node.op::<CacheWrite>().map(|write| &write.cache).or(node.op::<CacheRead>().map(|read| &read.cache));
    let columns = Slice::match_fixed_range(graph, node).filter(|_| is_view);
    let columns = columns.map(|(_, range)| Location::Columns { base: node.inputs()[0], start: range.start });
    cache.cloned().map(Location::Cache).or(columns)
}

/// For each node, whether it slices the columns of a matrix only for ops whose kernels take any row stride.
fn find_column_views(graph: &Graph) -> Vec<bool> {
    let slices_columns = |node: &Node| {
        Slice::match_fixed_range(graph, node).is_some_and(|(axis, _)| axis > 0 && axis + 1 == node.types[0].rank())
    };
    let mut views: Vec<_> = graph.nodes().iter().map(slices_columns).collect();
    graph.outputs().iter().for_each(|(_, value)| views[value.node()] = false);
    for node in graph.nodes() {
        let is_attention = node.op::<DenseAttention>().is_some()
            || node.op::<Attention>().is_some()
            || node.op::<RelativeAttention>().is_some();
        let strided_inputs = if is_attention { 3 } else { usize::from(node.op::<CacheWrite>().is_some()) };
        node.inputs()[strided_inputs..].iter().for_each(|input| views[input.node()] = false);
    }
    views
}
