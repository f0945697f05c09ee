use super::rewrite;
use crate::{Graph, Registry, Result};

/// Replaces each op that is not in `known` by its decomposition, if it has one, so that it runs on the known ops'
/// kernels.
pub fn expand_foreign_ops(graph: &Graph, known: &Registry) -> Result<Graph> {
    rewrite(graph, |rewriter, node| {
        let Some(application) = node.application() else { return Ok(None) };
        if known.contains_op(&*application.op) {
            return Ok(None);
        }
        let inputs = rewriter.import_all(node.inputs())?;
        let results = application.op.build_decomposition(&mut rewriter.new, &inputs).ok();
        Ok(results.filter(|results| rewriter.new.types(results).into_iter().eq(&node.types)))
    })
}
