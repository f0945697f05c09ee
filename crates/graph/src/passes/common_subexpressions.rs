use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::rewrite;
use crate::{Error, Graph, Result};

/// Common subexpression elimination: merges nodes that have the same op, attributes and inputs.
pub fn merge_common_subexpressions(graph: &Graph) -> Result<Graph> {
    let mut seen = HashMap::new();
    rewrite(graph, |rewriter, node| {
        let mergeable = node.application().filter(|application| application.bodies.is_empty() && !node.is_pinned());
        let Some(application) = mergeable else { return Ok(None) };
        let (op, inputs) = (&application.op, rewriter.import_all(&application.inputs)?);
        let attributes = op.attributes().map_err(|error| Error::Value { op: op.name(), reason: error.to_string() })?;
        Ok(Some(match seen.entry((op.name(), op.version(), attributes, inputs.clone())) {
            Entry::Occupied(entry) => Vec::clone(entry.get()),
            Entry::Vacant(entry) => entry.insert(rewriter.reapply(application, inputs)?).clone(),
        }))
    })
}
