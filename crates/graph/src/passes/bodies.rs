//! Passes that transform the bodies of scans and other control-flow ops.

use std::collections::BTreeSet;

use super::constant_folding::find_constant_nodes;
use super::{Rewriter, remove_dead_code, rewrite};
use crate::ops::{Activation, Binary, If, Loop, MatMul, Norm, Scan};
use crate::{Application, DType, Error, Graph, Node, Result, Type, Value};

/// Applies `pass` to each body that is executed at run time. The constants that a scan captures are first moved into
/// its body, so that the body is transformed like any other graph.
pub fn transform_bodies<E: From<Error>>(graph: &Graph, pass: impl Fn(&Graph) -> Result<Graph, E>) -> Result<Graph, E> {
    let mut rewriter = Rewriter::new(graph);
    let is_constant = find_constant_nodes(graph);
    for node in graph.nodes() {
        if let Some(application) =
            node.application().filter(|_| node.op::<If>().is_some() || node.op::<Loop>().is_some())
        {
            let bodies = application.bodies.iter().map(&pass).collect::<Result<_, E>>()?;
            let inputs = rewriter.import_all(node.inputs())?;
            let results =
                rewriter.reapply(&Application { bodies, inputs: Vec::new(), op: application.op.clone() }, inputs)?;
            rewriter.replace_node(node, results);
            continue;
        }
        let Some(scan) = ScanNode::with_constants(graph, node, &is_constant)? else {
            rewriter.copy_node(node)?;
            continue;
        };
        let inputs = rewriter.import_all(&scan.inputs)?;
        let results = rewriter.new.apply_all(scan.op, &inputs, vec![pass(&scan.body)?])?;
        rewriter.replace_node(node, results);
    }
    Ok(remove_dead_code(&rewriter.finish()?)?)
}

/// Moves out of each scan the layers that read only its scanned inputs, so that they run once for all steps.
pub fn hoist_from_scans(graph: &Graph) -> Result<Graph> {
    let is_constant = find_constant_nodes(graph);
    rewrite(graph, |outer, node| {
        let Some(ScanNode { op, inputs, body }) = ScanNode::with_constants(graph, node, &is_constant)? else {
            return Ok(None);
        };
        let (states, rest) = body.inputs().split_at(op.state_count);
        let (scanned, captured) = rest.split_at(op.scanned_count);
        let is_hoistable = find_hoistable_nodes(&body, scanned.iter().map(|(_, value)| *value));
        let remaining_nodes = || body.nodes().iter().filter(|node| !is_hoistable[node.index()]);
        let used_values = remaining_nodes().flat_map(Node::inputs).chain(body.outputs().iter().map(|(_, value)| value));
        let hoisted: BTreeSet<_> = used_values.filter(|value| is_hoistable[value.node()]).copied().collect();
        if hoisted.iter().all(|&value| body.producer(value).application().is_none()) {
            return Ok(None);
        }

        let inputs = outer.import_all(&inputs)?;
        let (mut prologue, mut inner) = (Rewriter::new(&body), Rewriter::new(&body));
        for ((_, value), &all_steps) in scanned.iter().zip(&inputs[op.state_count..]) {
            prologue.replace_node(body.producer(*value), vec![all_steps]);
        }
        let mut new_inputs = inputs[..op.state_count].to_vec();
        states.iter().try_for_each(|(_, value)| inner.import(*value).map(drop))?;
        for &value in &hoisted {
            new_inputs.push(prologue.import_into(&mut outer.new, value)?);
            let step_input = inner.new.input(&format!("hoisted{}", value.node()), body.ty(value).clone())?;
            inner.replace_node(body.producer(value), vec![step_input]);
        }
        new_inputs.extend(&inputs[op.state_count + op.scanned_count..]);
        captured.iter().try_for_each(|(_, value)| inner.import(*value).map(drop))?;
        remaining_nodes().try_for_each(|node| inner.copy_node(node))?;
        outer.new.apply_all(Scan { scanned_count: hoisted.len(), ..op }, &new_inputs, vec![inner.finish()?]).map(Some)
    })
}

/// Returns, for each node of `body`, whether it is a `scanned` input or a row-wise layer that depends only on one.
fn find_hoistable_nodes(body: &Graph, scanned: impl Iterator<Item = Value>) -> Vec<bool> {
    let (is_constant, mut is_hoistable) = (find_constant_nodes(body), vec![false; body.nodes().len()]);
    scanned.for_each(|value| is_hoistable[value.node()] = true);
    for node in body.nodes() {
        let is_layer = node.op().copied().is_some_and(Binary::is_arithmetic)
            || node.op::<Activation>().is_some()
            || node.op::<Norm>().is_some();
        let max_weight_rank = if node.op::<MatMul>().is_some() { 2 } else { usize::from(is_layer) };
        let is_weight = |value: &Value| is_constant[value.node()] && body.ty(*value).rank() <= max_weight_rank;
        if let (1.., [x, weights @ ..]) = (max_weight_rank, node.inputs()) {
            is_hoistable[node.index()] =
                is_hoistable[x.node()] && body.ty(*x).rank() >= 2 && weights.iter().all(is_weight);
        }
    }
    is_hoistable
}

/// Duplicates each scan body's matmuls with a constant f32 matrix outside the scan, on the inputs of all steps. The
/// duplicates have no consumers: they let the caller observe the input and the result of each such matmul.
pub fn expose_matmuls(graph: &Graph) -> Result<Graph> {
    let graph = remove_dead_code(graph)?;
    let is_constant = find_constant_nodes(&graph);
    rewrite(&graph, |outer, node| {
        let Some(ScanNode { op, inputs, body }) = ScanNode::with_constants(&graph, node, &is_constant)? else {
            return Ok(None);
        };
        let (is_weight, mut instrumented, mut weights) = (find_constant_nodes(&body), body.clone(), Vec::new());
        let get_step_dim = |ty: &Type| ty.dims.first().filter(|dim| dim.sequences().is_some()).cloned();
        for matmul in body.nodes().iter().filter(|node| node.op::<MatMul>().is_some()) {
            let [x, w] = [0, 1].map(|input| matmul.inputs()[input]);
            // Batch dimensions of `w` would broadcast against the step dimension of the stacked `x`.
            let is_weight_matrix = is_weight[w.node()] && body.ty(w).rank() == 2 && body.ty(w).dtype == DType::F32;
            if is_weight_matrix && get_step_dim(body.ty(x)) == get_step_dim(&body.inputs()[op.state_count].0.ty) {
                instrumented.output(&format!("exposed{}", matmul.index()), x)?;
                weights.push(w);
            }
        }
        let inputs = outer.import_all(&inputs)?;
        let mut results = outer.new.apply_all(op, &inputs, vec![instrumented])?;
        let mut inner = Rewriter::new(&body);
        for (x, w) in results.split_off(node.types.len()).into_iter().zip(weights) {
            let w = inner.import_into(&mut outer.new, w)?;
            outer.new.matmul(x, w)?;
        }
        Ok(Some(results))
    })
}

/// A scan with its inputs and its body.
pub(crate) struct ScanNode {
    pub op: Scan,
    pub inputs: Vec<Value>,
    pub body: Graph,
}

impl ScanNode {
    /// Returns `node` as a scan with its captured constants inlined, or `None` if it is constant or not a scan.
    fn with_constants(graph: &Graph, node: &Node, is_constant: &[bool]) -> Result<Option<Self>> {
        let scan = node.op::<Scan>().zip(node.application()).filter(|_| !is_constant[node.index()]);
        let Some((op, application)) = scan else { return Ok(None) };
        let scan = Self { op: op.clone(), inputs: application.inputs.clone(), body: application.bodies[0].clone() };
        scan.inline_captures(graph, |value| is_constant[value.node()]).map(Some)
    }

    /// Moves into the body the computation, copied from `outer`, of each captured value that `should_inline` selects.
    pub fn inline_captures(self, outer: &Graph, should_inline: impl Fn(Value) -> bool) -> Result<Self> {
        let (mut outer, mut inner, mut inputs) = (Rewriter::new(outer), Rewriter::new(&self.body), Vec::new());
        for (index, (&input, (_, parameter))) in self.inputs.iter().zip(self.body.inputs()).enumerate() {
            if index >= self.op.state_count + self.op.scanned_count && should_inline(input) {
                let copy = outer.import_into(&mut inner.new, input)?;
                inner.replace_node(self.body.producer(*parameter), vec![copy]);
            } else {
                inner.import(*parameter)?;
                inputs.push(input);
            }
        }
        self.body.nodes().iter().try_for_each(|node| inner.copy_node(node))?;
        Ok(Self { op: self.op, inputs, body: inner.finish()? })
    }
}
