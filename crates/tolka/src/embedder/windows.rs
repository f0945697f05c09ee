//! Embeds a text that exceeds the model's position limit.
//!
//! The graph is split at its pooling ops. Each window runs separately up to there, and the pooled rows are combined as
//! the rows of one sequence would be. The rest of the graph, such as dense layers and normalization, runs once on the
//! result.

use std::sync::Arc;

use tolka_graph::ops::{Pool, Pooling, Precision};
use tolka_graph::passes::Rewriter;
use tolka_graph::{Graph, Sequences};
use tolka_models::SOURCES;
use tolka_runtime::{Backend, Bindings, Plan};

use crate::Result;
use crate::encoding::OutputRows;

/// The part of a graph that follows pooling.
pub struct PoolingHead {
    plan: Arc<dyn Plan>,
    /// The pooling mode of each of its inputs.
    poolings: Vec<Pooling>,
}

impl PoolingHead {
    /// Extracts the head from `lowered`, and adds the pooled rows to the outputs of `lowered`. Returns `None` if the
    /// vectors also depend on the tokens other than through pooling.
    pub fn split_off(lowered: &mut Graph, backend: &dyn Backend) -> Result<Option<Self>> {
        let full_graph = lowered.clone();
        let (mut head, mut poolings) = (Rewriter::new(&full_graph), Vec::new());
        for (node, Pool { pooling }) in full_graph.nodes().iter().filter_map(|node| Some((node, node.op::<Pool>()?))) {
            let name = format!("pooled{}", poolings.len());
            let input = head.new.input(&name, full_graph.ty(node.value()).clone())?;
            head.replace_node(node, vec![input]);
            lowered.output(&name, node.value())?;
            poolings.push(*pooling);
        }
        let head = head.finish()?;
        if head.inputs().len() > poolings.len() {
            return Ok(None);
        }
        Ok(Some(Self { plan: backend.load_plan(vec![head], Precision::F32)?, poolings }))
    }

    /// Adds the outputs of a window of `token_count` tokens to `pooled`, which is empty before the first window.
    pub fn accumulate(&self, pooled: &mut Vec<Vec<f64>>, outputs: &OutputRows, token_count: usize) {
        pooled.resize(self.poolings.len(), Vec::new());
        for ((totals, pooling), row) in pooled.iter_mut().zip(&self.poolings).zip(&outputs[1..]) {
            totals.resize(row.len(), if *pooling == Pooling::Max { f64::NEG_INFINITY } else { 0.0 });
            for (total, &value) in totals.iter_mut().zip(row) {
                let value = f64::from(value);
                *total = match pooling {
                    Pooling::Max => total.max(value),
                    Pooling::Sum => *total + value,
                    // A first or last row represents its whole window, so every window must contribute.
                    Pooling::Mean | Pooling::First | Pooling::Last => *total + value * token_count as f64,
                };
            }
        }
    }

    /// The vector of a text of `token_count` tokens, from the [accumulated](Self::accumulate) rows of its windows.
    pub fn run(&self, pooled: &[Vec<f64>], token_count: usize) -> tolka_runtime::Result<Vec<f32>> {
        let graph = &self.plan.graphs()[0];
        let mut bindings = Bindings::default();
        *bindings.extents.sequences_mut(SOURCES[0]) = Sequences::from_lengths([token_count]);
        for (((input, _), pooling), totals) in graph.inputs().iter().zip(&self.poolings).zip(pooled) {
            let divisor = if matches!(pooling, Pooling::Max | Pooling::Sum) { 1.0 } else { token_count as f64 };
            for (value, total) in bindings.prepare(input)?.as_mut_slice::<f32>().iter_mut().zip(totals) {
                *value = (total / divisor) as f32;
            }
        }
        self.plan.clone().create_executor()?.run(0, &mut bindings)?;
        Ok(bindings.get(&graph.outputs()[0].0).expect("a run binds every output").as_slice().into())
    }
}

/// Splits `ids` into the fewest parts of at most `max_length` tokens, whose lengths differ by at most 1.
pub fn split_evenly(mut ids: &[u32], max_length: usize) -> impl Iterator<Item = &[u32]> {
    (1..=ids.len().div_ceil(max_length))
        .rev()
        .filter_map(move |remaining_count| ids.split_off(..ids.len().div_ceil(remaining_count)))
}
