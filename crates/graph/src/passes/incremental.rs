//! Derives incremental decoding from a graph over full sequences.

use std::collections::{BTreeMap, BTreeSet};

use super::Rewriter;
use crate::ops::{CacheRead, CacheWrite, StateRead, StateWrite, Zeros};
use crate::{Continuation, Dim, Graph, Node, Result, Source, Value};

/// A graph split into a context part and a step part, which share their caches.
#[derive(Clone, Debug)]
pub struct Incremental {
    /// Runs once per sequence: computes the values that depend only on the context, and writes them to caches.
    pub context: Graph,
    /// Extends each sequence by any number of tokens, and computes the original graph's outputs for those tokens.
    pub step: Graph,
}

/// Splits off the nodes that depend only on the inputs along the ragged dimensions `contexts`, such as an encoder and
/// the keys and values of cross-attention, and replaces each other op by its [continuation](crate::Op::continuation).
pub fn make_incremental(graph: &Graph, contexts: &[&str]) -> Result<Incremental> {
    let stages = assign_stages(graph, &contexts.iter().map(|name| Dim::ragged(name)).collect::<Vec<_>>());
    let in_stage = |stage| graph.nodes().iter().filter(|node| stages[node.index()] == stage).collect::<Vec<_>>();
    let (context_nodes, step_nodes) = (in_stage(Stage::Context), in_stage(Stage::Step));
    let step_operands =
        step_nodes.iter().flat_map(|node| node.inputs()).chain(graph.outputs().iter().map(|(_, value)| value));
    let cached_values: BTreeSet<_> = step_operands.filter(|value| stages[value.node()] == Stage::Context).collect();

    let (mut context, mut step) = (Rewriter::new(graph), Rewriter::new(graph));
    for node in context_nodes {
        context.copy_node(node)?;
    }
    let mut cache_reads = BTreeMap::new();
    for (index, &value) in cached_values.into_iter().enumerate() {
        let stored = context.import(value)?;
        cache_reads
            .insert(value, transfer_through_cache(&mut context.new, stored, &mut step.new, format!("context{index}"))?);
    }
    for (&value, &placeholder) in &cache_reads {
        // The step graph uses none of the node's other results, so any value can be their placeholder.
        let node = graph.producer(value);
        step.replace_node(
            node,
            node.values().map(|result| *cache_reads.get(&result).unwrap_or(&placeholder)).collect(),
        );
    }
    for node in step_nodes {
        add_incremental_node(&mut step, node)?;
    }
    Ok(Incremental { context: context.new, step: step.finish()? })
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Constant,
    Context,
    Step,
}

fn assign_stages(graph: &Graph, contexts: &[Dim]) -> Vec<Stage> {
    let mut stages: Vec<Stage> = Vec::new();
    for node in graph.nodes() {
        stages.push(match &node.source {
            Source::Input(input) if input.ty.dims.first().is_some_and(|dim| contexts.contains(dim)) => Stage::Context,
            Source::Input(_) => Stage::Step,
            _ => node.inputs().iter().map(|input| stages[input.node()]).max().unwrap_or(Stage::Constant),
        });
    }
    stages
}

/// Writes `value` to `cache` in the `context` graph, and returns the value that reads it back in the `step` graph.
fn transfer_through_cache(context: &mut Graph, value: Value, step: &mut Graph, cache: String) -> Result<Value> {
    let ty = context.ty(value).clone();
    match &ty.dims[..] {
        [Dim::Ragged(sequences), Dim::Fixed(width)] => {
            context.apply(CacheWrite { cache: cache.clone() }, &[value])?;
            step.apply(CacheRead { cache, sequences: sequences.clone(), width: *width }, &[])
        }
        [Dim::Batch(sequences), Dim::Fixed(_)] => {
            context.apply(StateWrite { cache: cache.clone(), sequences: sequences.clone() }, &[value])?;
            let initial_value = step.apply(Zeros { dims: ty.dims.clone() }, &[])?;
            step.apply(StateRead { cache, sequences: sequences.clone() }, &[initial_value])
        }
        _ => Err(Continuation::make_error(format!("each step needs a value of type {ty}, which no cache can hold"))),
    }
}

/// Adds to `step` the incremental form of `node` if its op defines one, and otherwise a copy of `node`.
fn add_incremental_node(step: &mut Rewriter<'_>, node: &Node) -> Result<()> {
    let Some(application) = node.application() else { return step.copy_node(node) };
    let inputs = step.import_all(&application.inputs)?;
    let continuation =
        Continuation { graph: &mut step.new, inputs: &inputs, bodies: &application.bodies, node_index: node.index() };
    let results = match application.op.build_continuation(continuation)? {
        Some(results) => results,
        None => step.reapply(application, inputs)?,
    };
    step.replace_node(node, results);
    Ok(())
}
