use half::f16;

use super::rewrite;
use crate::ops::Lookup;
use crate::{DType, Graph, Node, Result, Source};

/// Converts to f16 the constants that only [`Lookup`] reads, if their values are within the range of f16. Unlike the
/// other passes, this one is lossy.
///
/// An embedding table is often a third of a model.
pub fn convert_tables_to_f16(graph: &Graph) -> Result<Graph> {
    let is_lookup_only = |table: &Node| {
        let mut consumers = graph.nodes().iter().filter(|node| node.inputs().contains(&table.value()));
        consumers.all(|node| node.op::<Lookup>().is_some()) && graph.outputs().iter().all(|(_, v)| *v != table.value())
    };
    rewrite(graph, |rewriter, node| match &node.source {
        Source::Constant(table) if table.tensor.dtype() == DType::F32 && is_lookup_only(node) => {
            let fits = table.tensor.as_slice::<f32>().iter().all(|value| value.abs() <= f16::MAX.to_f32());
            let converted = fits.then(|| vec![rewriter.new.constant(&table.name, table.tensor.cast(DType::F16))]);
            table.tensor.release_pages();
            Ok(converted)
        }
        _ => Ok(None),
    })
}
