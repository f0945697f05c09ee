use std::collections::{HashMap, HashSet};

use super::constant_folding::find_constant_nodes;
use super::rewrite;
use crate::layout::{self, Canonical};
use crate::ops::{Concat, Linear, Scan, Slice};
use crate::{DType, Graph, Node, Result};

/// Merges the linear layers that share an input and have constant weights, such as the query, key and value
/// projections, into one [`Linear`] whose output columns are then sliced. The input is prepared once, and the threads
/// synchronize once.
pub fn merge_sibling_linears(graph: &Graph) -> Result<Graph> {
    let is_constant = find_constant_nodes(graph);
    // Inputs of a dense scan are excluded: the scan would have to copy its columns, and it may run its linear layer on
    // a separate core.
    let scans = graph.nodes().iter().filter(|node| node.op::<Scan>().is_some());
    let scanned: HashSet<_> = scans.flat_map(Node::inputs).filter(|&&input| graph.ty(input).is_dense()).collect();
    let layouts = layout::infer(graph, &Canonical);
    let get_group_key = |node: &Node| {
        let linear = node.op::<Linear>().filter(|linear| linear.is_affine() && !scanned.contains(&node.value()))?;
        let (x, parameters) = node.inputs().split_first()?;
        let is_mergeable =
            parameters.iter().all(|&value| is_constant[value.node()] && graph.ty(value).dtype == DType::F32);
        // Concatenating parameters with different layouts would make a later pass transpose or reject them.
        let parameter_layouts: Vec<_> = parameters.iter().map(|&value| layouts.get_layout(value)).collect();
        is_mergeable.then_some((*x, linear.bias, linear.precision, parameter_layouts))
    };
    let mut groups: HashMap<_, Vec<&Node>> = HashMap::new();
    for node in graph.nodes() {
        groups.entry(get_group_key(node)).or_default().push(node);
    }

    rewrite(graph, |rewriter, node| {
        let (Some(key), Some(application)) = (get_group_key(node), node.application()) else { return Ok(None) };
        let siblings @ [_, _, ..] = &groups[&Some(key)][..] else { return Ok(None) };
        let mut inputs = vec![rewriter.import(application.inputs[0])?];
        for operand in 1..application.inputs.len() {
            let parts: Vec<_> = siblings.iter().map(|sibling| sibling.inputs()[operand]).collect();
            let parts = rewriter.import_all(&parts)?;
            inputs.push(rewriter.new.apply(Concat { axis: 0 }, &parts)?);
        }
        let merged = rewriter.reapply(application, inputs)?;
        let mut start = 0;
        for sibling in siblings {
            let end = start + sibling.types[0].width().expect("a linear has a fixed width");
            let columns = rewriter.new.apply(Slice::new(sibling.types[0].rank() - 1, start..end), &merged)?;
            rewriter.replace_node(sibling, vec![columns]);
            start = end;
        }
        Ok(Some(vec![rewriter.import(node.value())?]))
    })
}
