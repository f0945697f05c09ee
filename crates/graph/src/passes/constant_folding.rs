use std::collections::HashSet;

use super::rewrite;
use crate::layout::{self, Canonical};
use crate::{Call, Constant, Dim, Extents, Graph, InterpreterState, Node, Result, Source, Tensor, Type, Value};

/// The number of elements that folding may compute for any graph. It is bounded because a few bytes of graph text can
/// declare an arbitrarily large tensor.
const BASE_ELEMENT_BUDGET: usize = 1 << 26;
/// The additional budget for each element of the graph's stored constants. Quantizing a weight takes about eight ops.
const BUDGET_PER_STORED_ELEMENT: usize = 32;

/// Returns, for each node, whether its results are the same in every run.
pub fn find_constant_nodes(graph: &Graph) -> Vec<bool> {
    let mut is_constant = Vec::new();
    for node in graph.nodes() {
        is_constant.push(node.is_constant(|input| is_constant[input.node()]));
    }
    is_constant
}

/// Returns, for each node, whether it is constant and fits in the element budget of folding.
fn find_foldable_nodes(graph: &Graph) -> Vec<bool> {
    let constants = graph.nodes().iter().filter_map(|node| graph.as_constant(node.values().next()?));
    // Constants that share their memory count once.
    let stored: HashSet<_> =
        constants.map(|constant| (constant.tensor.bytes().as_ptr(), constant.tensor.len())).collect();
    let stored: usize = stored.iter().map(|(_, len)| len).sum();
    let mut budget = stored.saturating_mul(BUDGET_PER_STORED_ELEMENT).saturating_add(BASE_ELEMENT_BUDGET);
    let mut is_folded = Vec::new();
    for node in graph.nodes() {
        let cost = node
            .is_constant(|input| is_folded[input.node()])
            .then(|| node.application().map_or(0, |_| count_elements(node)));
        let remaining = cost.and_then(|cost| budget.checked_sub(cost));
        budget = remaining.unwrap_or(budget);
        is_folded.push(remaining.is_some());
    }
    is_folded
}

/// Counts the elements of the results of `node` and of all values in its bodies. A dimension of size 0 counts as 1,
/// because an op may still iterate over the other dimensions.
fn count_elements(node: &Node) -> usize {
    let len =
        |ty: &Type| ty.dims.iter().filter_map(Dim::fixed).fold(1, |len: usize, size| len.saturating_mul(size.max(1)));
    let inner = node.application().into_iter().flat_map(|application| &application.bodies).flat_map(Graph::nodes);
    node.types.iter().map(len).chain(inner.map(count_elements)).fold(0, usize::saturating_add)
}

/// Evaluates the ops whose inputs are all constant, and keeps only the constants that a remaining node or an output
/// uses. Ops that would compute far more elements than the graph stores are left to run time.
///
/// Intermediate results are freed after their last use, so that converting a model's weights needs little more memory
/// than the result.
pub fn fold_constants(graph: &Graph) -> Result<Graph> {
    let (is_constant, last_uses) = (find_foldable_nodes(graph), graph.compute_last_uses());
    let mut is_kept: Vec<_> = last_uses.iter().map(|&last| last == usize::MAX).collect();
    for node in graph.nodes().iter().filter(|node| !is_constant[node.index()]) {
        node.inputs().iter().for_each(|input| is_kept[input.node()] = true);
    }

    let layouts = layout::infer(graph, &Canonical);
    let evaluate = |node: &Node, folded: &[Vec<Constant>]| -> Result<Vec<Constant>> {
        let Source::Op(application) = &node.source else { return Ok(Vec::new()) };
        let operands = node.inputs().iter().map(|input| &folded[input.node()][input.result()]);
        let names: Vec<_> = operands.clone().map(|operand| &*operand.name).filter(|name| !name.is_empty()).collect();
        let tensors: Vec<_> = operands.map(|operand| operand.tensor.clone()).collect();
        let (extents, mut state) = (Extents::default(), InterpreterState::default());
        let results = application.op.evaluate(&mut Call::new(graph, node, &tensors, &extents, &mut state))?;
        tensors.iter().for_each(Tensor::release_pages);
        let get_layout = |value: Value| Some(layouts.get_layout(value)).filter(|layout| !layout.is_any()).cloned();
        let constant = |(value, tensor)| Constant { name: names.join("+"), tensor, layout: get_layout(value) };
        Ok(node.values().zip(results).map(constant).collect())
    };
    let get_stored_constants =
        |node: &Node| node.values().filter_map(|value| graph.as_constant(value).cloned()).collect();
    let mut folded: Vec<Vec<Constant>> = graph.nodes().iter().map(get_stored_constants).collect();

    // A conversion holds both its input and its result, so the largest runs first, to minimize peak memory.
    let input_size = |node: &Node| -> Option<usize> {
        node.inputs().iter().map(|&input| Some(graph.as_constant(input)?.tensor.len())).sum()
    };
    let conversions = graph.nodes().iter().filter(|node| is_constant[node.index()] && is_kept[node.index()]);
    if let Some(largest) = conversions.filter(|node| input_size(node) > Some(0)).max_by_key(|node| input_size(node)) {
        folded[largest.index()] = evaluate(largest, &folded)?;
    }

    rewrite(graph, |rewriter, node: &Node| {
        if !is_constant[node.index()] {
            return Ok(None);
        }
        if folded[node.index()].is_empty() {
            folded[node.index()] = evaluate(node, &folded)?;
        }
        for input in node.inputs().iter().filter(|input| last_uses[input.node()] == node.index()) {
            folded[input.node()].clear();
        }
        let kept = folded[node.index()].iter().filter(|_| is_kept[node.index()]);
        let add = |constant: &Constant| Ok(rewriter.new.add(Source::Constant(constant.clone()))?.value());
        kept.map(add).collect::<Result<_>>().map(Some)
    })
}
