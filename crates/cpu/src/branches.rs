//! Runs the two directions of a recurrent layer on separate cores: the op that runs graphs in parallel, and the pass
//! that creates it.
//!
//! A core that runs a whole direction keeps that direction's weights in its own caches, and needs no synchronization
//! between steps.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use tolka_graph::ops::{Linear, Scan};
use tolka_graph::passes;
use tolka_graph::{
    Application, Call, Graph, Inferred, Node, Op, Operands, Result, Sizing, Source, Tensor, Value, interpret, require,
};

/// Runs each of its bodies on all its inputs. The results are the outputs of all bodies, concatenated in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ParallelBranches;

impl Op for ParallelBranches {
    const NAME: &str = "cpu.branches";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let mut results = Vec::new();
        for body in operands.bodies {
            let input_types = body.inputs().iter().map(|(input, _)| &input.ty);
            require!(input_types.eq(operands.types.iter().copied()), "each body must take all the inputs");
            require!(!body.nodes().iter().any(Node::is_stateful), "no body may have state");
            let output_values: BTreeSet<_> = body.outputs().iter().map(|&(_, value)| value).collect();
            let are_computed = output_values.iter().all(|&value| body.producer(value).application().is_some());
            require!(
                are_computed && output_values.len() == body.outputs().len(),
                "each body output must be a distinct op result"
            );
            results.extend(body.outputs().iter().map(|(output, _)| output.ty.clone()));
        }
        require!(!results.is_empty(), "the op must have at least one result");
        Ok(results)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let outputs = call.bodies.iter().map(|body| interpret(body, call.inputs, call.extents, call.state));
        Ok(outputs.collect::<Result<Vec<_>>>()?.concat())
    }
}

/// Merges each dense scan with the next one, if that is independent of it, into [`ParallelBranches`]. A branch includes
/// the linear ops that only its scan reads. Ragged scans are not merged, since their batches already run on one worker
/// per core.
pub fn parallelize_scans(graph: &Graph) -> Result<Graph> {
    let graph = &passes::transform_bodies(graph, parallelize_scans)?;
    let merged = passes::rewrite(graph, |rewriter, first| {
        let Some(second) = find_independent_scan(graph, first) else { return Ok(None) };
        let members = [first, second].map(|scan| {
            let is_exclusive = |&&input: &&Value| rewriter.match_single_use::<Linear>(input).is_some();
            let linears = scan.inputs().iter().filter(is_exclusive).map(|&input| graph.producer(input));
            linears.chain([scan]).collect::<Vec<_>>()
        });
        let is_member = |value: Value| members.iter().flatten().any(|member| member.index() == value.node());
        let operands = members.iter().flatten().flat_map(|member| member.inputs());
        let outer: BTreeSet<_> =
            operands.filter(|&&value| !is_member(value) && graph.as_constant(value).is_none()).collect();

        let outer: Vec<_> = outer.into_iter().copied().collect();
        let bodies = members.iter().map(|members| build_body(graph, members, &outer)).collect::<Result<_>>()?;
        let inputs = rewriter.import_all(&outer)?;
        let mut results = rewriter.new.apply_all(ParallelBranches, &inputs, bodies)?;
        rewriter.replace_node(second, results.split_off(first.types.len()));
        Ok(Some(results))
    })?;
    passes::remove_dead_code(&merged)
}

/// Builds the graph whose inputs are the `outer` values and whose outputs are the results of the last of `members`.
fn build_body(graph: &Graph, members: &[&Node], outer: &[Value]) -> Result<Graph> {
    let (mut body, mut inner, mut results) = (Graph::new(), HashMap::new(), Vec::new());
    for (index, &value) in outer.iter().enumerate() {
        inner.insert(value, body.input(&format!("input{index}"), graph.ty(value).clone())?);
    }
    for member in members {
        let mut import = |value: &Value| match inner.get(value) {
            Some(&existing) => Ok(existing),
            None => Ok(body.add(graph.producer(*value).source.clone())?.value()),
        };
        let inputs = member.inputs().iter().map(&mut import).collect::<Result<_>>()?;
        let application = Application { inputs, ..member.application().expect("the node is an op").clone() };
        results = body.add(Source::Op(application))?.values().collect();
        inner.extend(member.values().zip(results.iter().copied()));
    }
    for (index, result) in results.into_iter().enumerate() {
        body.output(&format!("output{index}"), result)?;
    }
    Ok(body)
}

fn is_dense_scan(graph: &Graph, node: &Node) -> bool {
    node.op::<Scan>().is_some_and(|scan| graph.ty(node.inputs()[scan.state_count]).is_dense() && !node.is_stateful())
}

/// Returns the next dense scan after `first`, if `first` is a dense scan too and both can start together.
fn find_independent_scan<'a>(graph: &'a Graph, first: &Node) -> Option<&'a Node> {
    if !is_dense_scan(graph, first) {
        return None;
    }
    let mut dependents = BTreeSet::from([first.index()]);
    let can_reorder = |node: &&Node| !node.is_stateful() && node.sizing() != Sizing::Decides;
    for node in graph.nodes()[first.index() + 1..].iter().take_while(can_reorder) {
        let is_dependent = node.inputs().iter().any(|input| dependents.contains(&input.node()));
        if is_dense_scan(graph, node) {
            return (!is_dependent).then_some(node);
        }
        dependents.extend(is_dependent.then_some(node.index()));
    }
    None
}
