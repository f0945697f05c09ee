//! Reverse-mode automatic differentiation as a graph transformation. Each op defines its own gradient rule.

mod scan;

use std::collections::HashMap;
use std::ops::Range;

pub(crate) use self::scan::differentiate_scan;
use crate::ops::{Concat, SumTo, Zeros};
use crate::passes::{Rewriter, remove_dead_code};
use crate::{DType, Error, Graph, Node, Result, Tensor, Value};

/// Adds an output `gradient:NAME` for each trainable input, in input order. It is the gradient of the scalar output
/// `loss`.
pub fn differentiate(graph: &Graph, loss: &str) -> Result<Graph> {
    let mut graph = remove_dead_code(graph)?;
    let output = graph.outputs().iter().find(|(output, _)| output.name == loss);
    let loss = output.ok_or_else(|| Error::UnknownName(loss.into()))?.1;
    if graph.ty(loss).dtype != DType::F32 || graph.ty(loss).rank() != 0 {
        return Err(Error::Pass {
            pass: "differentiation",
            reason: format!("the loss is {}, not f32[]", graph.ty(loss)),
        });
    }
    let trainable: Vec<_> = graph.inputs().iter().filter(|(input, _)| input.trainable).cloned().collect();
    let (forward, one) = (0..graph.nodes().len(), graph.scalar(1.0));
    let mut tape = Tape::new(&graph, trainable.iter().map(|&(_, value)| value));
    tape.accumulate(&mut graph, loss, one)?;
    tape.propagate(&mut graph, forward)?;
    for (input, value) in trainable {
        let gradient = tape.take_gradient_or_zeros(&mut graph, value)?;
        graph.output(&format!("gradient:{}", input.name), gradient)?;
    }
    tape.finish(&graph)
}

/// The context of an op's [gradient rule](crate::Op::gradient).
pub struct Backward<'a> {
    /// The graph to which the rule adds the ops that compute gradients.
    pub graph: &'a mut Graph,
    /// The op's inputs.
    pub inputs: &'a [Value],
    /// The op's results.
    pub results: &'a [Value],
    /// The gradient of the loss for each result, or `None` if the loss does not depend on it. At least one is `Some`.
    pub gradients: &'a [Option<Value>],
    tape: &'a mut Tape,
}

impl Backward<'_> {
    /// The gradient of the first result, or zeros if it has none.
    pub fn gradient(&mut self) -> Result<Value> {
        self.gradients[0].map_or_else(|| zeros_like(self.graph, self.results[0]), Ok)
    }

    /// Whether the input at `input_index` depends on a trainable value.
    pub fn needs(&mut self, input_index: usize) -> bool {
        self.tape.is_active(self.graph, self.inputs[input_index])
    }

    /// Adds `term` to the gradient of the input at index `input`, summing over dimensions that were broadcast.
    pub fn accumulate(&mut self, input: usize, term: Value) -> Result<()> {
        self.tape.accumulate(self.graph, self.inputs[input], term)
    }

    /// Applies `op` to `operands`, and adds result `i` to the gradient of input `i`.
    pub fn accumulate_results(&mut self, op: impl crate::Op, operands: &[Value]) -> Result<()> {
        let terms = self.graph.apply_all(op, operands, Vec::new())?;
        terms.into_iter().enumerate().try_for_each(|(input, term)| self.accumulate(input, term))
    }

    /// Calls [`accumulate_results`](Self::accumulate_results) with the inputs followed by the first result's gradient.
    pub fn accumulate_gradient_op(&mut self, op: impl crate::Op) -> Result<()> {
        let dy = self.gradient()?;
        self.accumulate_results(op, &[self.inputs, &[dy]].concat())
    }

    /// Adds `term` to the slice of the first input's gradient that begins at `start` along `axis`.
    pub(crate) fn accumulate_slice(&mut self, axis: usize, start: usize, term: Value) {
        self.tape.gradients.entry(self.inputs[0]).or_default().slices.push(SliceGradient { axis, start, term });
    }

    /// Replaces the op by the equivalent ops that `build` adds, and differentiates those.
    pub fn differentiate_decomposition(
        &mut self,
        build: impl FnOnce(&mut Graph, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<()> {
        let start = self.graph.nodes().len();
        let values = build(self.graph, self.inputs)?;
        let added = start..self.graph.nodes().len();
        for (&value, gradient) in values.iter().zip(self.gradients) {
            gradient.map_or(Ok(()), |gradient| self.tape.accumulate(self.graph, value, gradient))?;
        }
        self.replace_results(values);
        self.tape.propagate(self.graph, added)
    }

    /// Replaces the op's results by `values`, which must not depend on them.
    fn replace_results(&mut self, values: Vec<Value>) {
        self.tape.replacements.insert(self.results[0].node(), values);
    }
}

/// The state of the backward pass.
struct Tape {
    /// For each node so far, whether it depends on a value whose gradient is requested.
    active: Vec<bool>,
    gradients: HashMap<Value, PartialGradient>,
    replacements: HashMap<usize, Vec<Value>>,
}

/// A partly accumulated gradient. Slices are deferred, so that adjacent ones are concatenated without padding each.
#[derive(Default)]
struct PartialGradient {
    dense: Option<Value>,
    slices: Vec<SliceGradient>,
}

struct SliceGradient {
    axis: usize,
    start: usize,
    term: Value,
}

impl Tape {
    fn new(graph: &Graph, sources: impl Iterator<Item = Value>) -> Self {
        let mut active = vec![false; graph.nodes().len()];
        sources.for_each(|value| active[value.node()] = true);
        for node in graph.nodes() {
            active[node.index()] |= Self::has_active_input(graph, &active, node);
        }
        Self { active, gradients: HashMap::new(), replacements: HashMap::new() }
    }

    fn has_active_input(graph: &Graph, active: &[bool], node: &Node) -> bool {
        node.inputs().iter().any(|&input| active[input.node()] && graph.ty(input).dtype.is_float())
    }

    fn is_active(&mut self, graph: &Graph, value: Value) -> bool {
        for node in &graph.nodes()[self.active.len()..] {
            self.active.push(Self::has_active_input(graph, &self.active, node));
        }
        self.active[value.node()] && graph.ty(value).dtype.is_float()
    }

    fn accumulate(&mut self, graph: &mut Graph, value: Value, mut term: Value) -> Result<()> {
        if !self.is_active(graph, value) {
            return Ok(());
        }
        if graph.ty(term) != graph.ty(value) {
            term = graph.apply(SumTo { dims: graph.ty(value).dims.clone() }, &[term])?;
        }
        let dense = &mut self.gradients.entry(value).or_default().dense;
        *dense = Some(dense.map_or(Ok(term), |sum| graph.plus(sum, term))?);
        Ok(())
    }

    /// Removes and returns the fully accumulated gradient of `value`.
    fn take_gradient(&mut self, graph: &mut Graph, value: Value) -> Result<Option<Value>> {
        let PartialGradient { mut dense, mut slices } = self.gradients.remove(&value).unwrap_or_default();
        slices.sort_by_key(|slice| slice.start);
        while let Some(axis) = slices.first().map(|slice| slice.axis) {
            let ty = graph.ty(value).clone();
            let size = |graph: &Graph, value| graph.ty(value).dims[axis].fixed().expect("slices have fixed sizes");
            let make_padding =
                |graph: &mut Graph, len: usize| (len > 0).then(|| graph.zeros(&ty.with_dim(axis, len))).transpose();
            let (mut pieces, mut filled) = (Vec::new(), 0);
            for slice in std::mem::take(&mut slices) {
                if slice.axis == axis && slice.start >= filled {
                    pieces.extend(make_padding(graph, slice.start - filled)?.into_iter().chain([slice.term]));
                    filled = slice.start + size(graph, slice.term);
                } else {
                    slices.push(slice);
                }
            }
            let rest = size(graph, value) - filled;
            pieces.extend(make_padding(graph, rest)?);
            let term = graph.apply(Concat { axis }, &pieces)?;
            dense = Some(dense.map_or(Ok(term), |sum| graph.plus(sum, term))?);
        }
        Ok(dense)
    }

    fn take_gradient_or_zeros(&mut self, graph: &mut Graph, value: Value) -> Result<Value> {
        self.take_gradient(graph, value)?.map_or_else(|| zeros_like(graph, value), Ok)
    }

    /// Applies the gradient rule of each of the `nodes` that has a gradient, in reverse order.
    fn propagate(&mut self, graph: &mut Graph, nodes: Range<usize>) -> Result<()> {
        for index in nodes.rev() {
            let node = &graph.nodes()[index];
            let Some(application) = node.application() else { continue };
            let (op, inputs) = (application.op.clone(), application.inputs.clone());
            let results: Vec<_> = node.values().collect();
            let gradients =
                results.iter().map(|&result| self.take_gradient(graph, result)).collect::<Result<Vec<_>>>()?;
            if gradients.iter().any(Option::is_some) {
                op.differentiate(&mut Backward {
                    graph,
                    inputs: &inputs,
                    results: &results,
                    gradients: &gradients,
                    tape: self,
                })?;
            }
        }
        Ok(())
    }

    /// Returns a copy of `graph` with the replacements applied and dead code removed.
    fn finish(&self, graph: &Graph) -> Result<Graph> {
        let (mut rewriter, mut visited) = (Rewriter::new(graph), vec![false; graph.nodes().len()]);
        graph.nodes().iter().try_for_each(|node| self.emit_node(&mut rewriter, &mut visited, node))?;
        remove_dead_code(&rewriter.finish()?)
    }

    fn emit_node(&self, rewriter: &mut Rewriter<'_>, visited: &mut [bool], node: &Node) -> Result<()> {
        if std::mem::replace(&mut visited[node.index()], true) {
            return Ok(());
        }
        let replacements = self.replacements.get(&node.index());
        for &value in replacements.map_or(node.inputs(), Vec::as_slice) {
            self.emit_node(rewriter, visited, rewriter.old.producer(value))?;
        }
        let Some(values) = replacements else { return rewriter.copy_node(node) };
        let values = rewriter.import_all(values)?;
        rewriter.replace_node(node, values);
        Ok(())
    }
}

fn zeros_like(graph: &mut Graph, value: Value) -> Result<Value> {
    graph.zeros(&graph.ty(value).clone())
}

impl Graph {
    fn zeros(&mut self, ty: &crate::Type) -> Result<Value> {
        let zeros = self.apply(Zeros { dims: ty.dims.clone() }, &[])?;
        if ty.dtype == DType::F32 { Ok(zeros) } else { self.apply(crate::ops::Cast { to: ty.dtype }, &[zeros]) }
    }

    /// Whether `value` is the constant scalar 1, which is the initial gradient of the loss.
    pub(crate) fn is_one(&self, value: Value) -> bool {
        self.as_constant(value).is_some_and(|constant| constant.tensor == Tensor::scalar(1.0_f32))
    }
}
