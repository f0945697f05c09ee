//! Moves first-token and last-token pooling ahead of row-wise ops.

use std::collections::{BTreeSet, HashMap};

use super::{Rewriter, remove_dead_code, rewrite};
use crate::ops::{Linear, Norm, Pool, Pooling};
use crate::{DType, Dim, Graph, LayoutRule, Node, Result, Value};

/// Moves a first-token or last-token [`Pool`] ahead of linear layers, norms and element-wise ops, which then process
/// one row per sequence.
///
/// This saves most of a classifier's last layer. No sequence may be empty, because its zero row would then pass through
/// those ops.
pub fn hoist_pooling(graph: &Graph) -> Result<Graph> {
    remove_dead_code(&rewrite(graph, |rewriter, node| {
        let Some(&Pool { pooling: pooling @ (Pooling::First | Pooling::Last) }) = node.op() else { return Ok(None) };
        let mut pooled = HashMap::new();
        let get_pooled_operand =
            |rewriter: &mut Rewriter<'_>, pooled: &HashMap<Value, Value>, old| match pooled.get(&old) {
                Some(&new) => Ok(new),
                None if is_ragged(graph, old) => {
                    rewriter.import(old).and_then(|unpooled| rewriter.new.apply(Pool { pooling }, &[unpooled]))
                }
                None => rewriter.import(old),
            };
        for producer in find_row_wise_producers(graph, node).into_iter().map(|index| &graph.nodes()[index]) {
            let inputs = producer
                .inputs()
                .iter()
                .map(|&old| get_pooled_operand(rewriter, &pooled, old))
                .collect::<Result<_>>()?;
            pooled.insert(
                producer.value(),
                rewriter.reapply(producer.application().expect("a row-wise node has an op"), inputs)?[0],
            );
        }
        Ok(Some(vec![get_pooled_operand(rewriter, &pooled, node.inputs()[0])?]))
    })?)
}

/// Returns the indices of the row-wise nodes whose results are consumed, directly or transitively, only by `pool`.
fn find_row_wise_producers(graph: &Graph, pool: &Node) -> BTreeSet<usize> {
    let (rows, mut producers) = (&graph.ty(pool.inputs()[0]).dims[0], BTreeSet::new());
    let can_pool = |&value: &Value| {
        let ty = graph.ty(value);
        ty.dtype == DType::F32 && ty.rank() == 2 && ty.dims[0] == *rows
    };
    for node in graph.nodes()[..pool.index()].iter().rev() {
        let is_elementwise =
            node.application().is_some_and(|application| application.op.layout_rule() == LayoutRule::Elementwise);
        let is_row_wise = is_elementwise || node.op::<Linear>().is_some() || node.op::<Norm>().is_some();
        if !is_row_wise || !can_pool(&node.value()) || graph.outputs().iter().any(|(_, output)| *output == node.value())
        {
            continue;
        }
        let mut consumers =
            graph.nodes()[node.index()..].iter().filter(|consumer| consumer.inputs().contains(&node.value()));
        if node.inputs().iter().filter(|&&input| is_ragged(graph, input)).all(can_pool)
            && consumers.all(|consumer| consumer.index() == pool.index() || producers.contains(&consumer.index()))
        {
            producers.insert(node.index());
        }
    }
    producers
}

fn is_ragged(graph: &Graph, value: Value) -> bool {
    graph.ty(value).dims.iter().any(|dim| matches!(dim, Dim::Ragged(_)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::{Activation, Attention};
    use crate::{Extents, InterpreterState, Sequences, Tensor, Type, interpret};

    #[test]
    fn hoists_pooling_only_past_ops_with_no_other_consumer() -> Result<()> {
        let ramp = |shape: [usize; 2]| Tensor::from_fn(shape, |index| (index * 7 % 11) as f32 / 4.0 - 1.0);
        let mut graph = Graph::new();
        let input = graph.input("x", Type::new(DType::F32, [Dim::ragged("x"), 4.into()]))?;
        let (x, weights) = (graph.apply(Activation::Gelu, &[input])?, graph.constant("w", ramp([4, 4])));
        let attended = graph.apply(Attention { head_count: 2, scale: 1.0, causal: false }, &[x, x, x])?;
        let sum = graph.plus(x, attended)?;
        let hidden = graph.apply(Linear::default(), &[sum, weights])?;
        let last = graph.plus(sum, hidden)?;
        let pooled = graph.apply(Pool { pooling: Pooling::Last }, &[last])?;
        graph.output("y", pooled)?;

        let hoisted = hoist_pooling(&graph)?;
        let on_tokens = hoisted.nodes().iter().filter(|node| is_ragged(&hoisted, node.value()));
        let names: Vec<_> = on_tokens.filter_map(|node| Some(node.application()?.op.name())).collect();
        assert_eq!(names, ["activation", "attention"]);
        let mut extents = Extents::default();
        *extents.sequences_mut("x") = Sequences::from_lengths([2, 3]);
        let run = |graph| interpret(graph, &[ramp([5, 4])], &extents, &mut InterpreterState::default());
        assert_eq!(run(&hoisted)?, run(&graph)?);
        Ok(())
    }
}
