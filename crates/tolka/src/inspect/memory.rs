//! Reports which values share which buffer.

use std::fmt;

use serde::Serialize;
use tolka_runtime::Bindings;
use tolka_runtime::memory::{Location, MemoryPlan};

use super::{Compilation, Parameters, table};
use crate::Result;

/// The memory plan of a compiled graph, with the sizes of one run. Bodies have arenas of their own, not counted here.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Memory {
    /// The bytes of its packed weights.
    pub weights: usize,
    /// The bytes of all the buffers.
    pub arena: usize,
    /// The bytes that a buffer for each value would take.
    pub unshared: usize,
    /// The buffers of the arena.
    pub buffers: Vec<Buffer>,
}

/// A buffer that is reused by values with disjoint lifetimes.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Buffer {
    /// The type of its values.
    #[serde(rename = "type")]
    pub ty: String,
    /// Its size, or 0 if the run did not need it.
    pub bytes: usize,
    /// The nodes of the compiled graph that write it.
    pub nodes: Vec<usize>,
}

impl Compilation {
    /// The memory plan. It runs the graph once on the bound inputs, to learn every size.
    pub fn memory(&self, bindings: &mut Bindings) -> Result<Memory> {
        self.runner.run(bindings)?;
        let graph = self.runner.graph();
        let plan = MemoryPlan::new(graph);
        let (mut buffers, mut unshared) = (vec![Buffer::default(); plan.buffer_count()], 0);
        for value in graph.nodes().iter().flat_map(|node| node.values()) {
            let (&Location::Buffer(index), ty) = (plan.get_location(value), graph.ty(value)) else { continue };
            let bytes =
                bindings.extents.resolve_shape(ty).map_or(0, |shape| shape.iter().product::<usize>() * ty.dtype.size());
            let buffer = &mut buffers[index];
            (buffer.ty, buffer.bytes) = (ty.to_string(), buffer.bytes.max(bytes));
            buffer.nodes.push(value.node());
            unshared += bytes;
        }
        let weights = Parameters::from_graph(graph).0.iter().map(|weights| weights.bytes).sum();
        Ok(Memory { weights, arena: buffers.iter().map(|buffer| buffer.bytes).sum(), unshared, buffers })
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_SHOWN_NODES: usize = 6;
        let [weights, arena, unshared] = [self.weights, self.arena, self.unshared].map(table::format_bytes);
        writeln!(f, "weights: {weights}; arena: {arena}, where a buffer for each value would take {unshared}\n")?;
        let format_row = |(index, Buffer { ty, bytes, nodes }): (usize, &Buffer)| {
            let shown: Vec<_> = nodes.iter().take(MAX_SHOWN_NODES).map(|node| format!("%{node}")).collect();
            let shown = shown.join(" ") + if nodes.len() > MAX_SHOWN_NODES { " …" } else { "" };
            [index.to_string(), ty.clone(), table::format_bytes(*bytes), nodes.len().to_string(), shown]
        };
        table::write_table(
            f,
            [">buffer", "type", ">size", ">values", "written by"],
            self.buffers.iter().enumerate().map(format_row),
        )
    }
}
