//! The gradient of a scan is a scan in the opposite direction that carries the gradients of the states.
//!
//! The forward scan stacks the activations that the backward scan needs. Sums over tokens, such as weight gradients,
//! are computed outside both loops, in one matmul over all steps.

use std::collections::HashMap;

use super::{Backward, Tape, zeros_like};
use crate::ops::{Binary, FusedMatMul, MatMulForm, Scan, SumTo};
use crate::{Application, Dim, Graph, Result, Source, Value};

pub(crate) fn differentiate_scan(scan: &Scan, backward: &mut Backward<'_>) -> Result<()> {
    let joint = JointGraph::new(scan, backward)?;
    let terms: Vec<_> = joint.gradients.iter().map(|&(input, value)| joint.split_terms(input, value)).collect();
    let mut required = Vec::new();
    for term in terms.iter().flatten() {
        match *term {
            GradientTerm::InLoop(value) => required.push(value),
            GradientTerm::Hoisted(value) => required.extend(joint.graph.producer(value).inputs()),
        }
    }
    required.sort_unstable();
    required.dedup();
    let (saved, returned): (Vec<_>, Vec<_>) = required.into_iter().partition(|&value| joint.can_save(value));
    let backward_outputs = [&joint.carried[..], &returned].concat();
    let saved_inputs = joint.find_saved_values(&backward_outputs);

    // Maps each value of the body to the corresponding value outside the loops.
    let mut outer: HashMap<_, _> =
        joint.parameters.iter().copied().zip(backward.inputs.iter().copied()).skip(scan.state_count).collect();
    let mut stacked = joint.results.clone();
    for &value in saved_inputs.iter().chain(&saved) {
        if !outer.contains_key(&value) && !stacked[scan.state_count..].contains(&value) {
            stacked.push(value);
        }
    }
    let results = backward.graph.apply_all(
        scan.clone(),
        backward.inputs,
        vec![joint.extract_subgraph(&joint.parameters, &stacked)?],
    )?;
    outer.extend(stacked.iter().copied().zip(results.iter().copied()).skip(scan.state_count));
    backward.replace_results(results[..backward.results.len()].to_vec());

    let (mut parameters, mut inputs) = (Vec::new(), Vec::new());
    for &(result, seed) in &joint.seeds {
        parameters.push(seed);
        inputs
            .push(backward.gradients[result].map_or_else(|| zeros_like(backward.graph, backward.results[result]), Ok)?);
    }
    let mut backward_inputs = saved_inputs;
    if parameters.len() + backward_inputs.len() == joint.carried.len() {
        // A scan needs at least one scanned input to determine its step count.
        backward_inputs.push(joint.parameters[scan.state_count]);
    }
    let (state_count, scanned_count) =
        (joint.carried.len(), parameters.len() + backward_inputs.len() - joint.carried.len());
    backward_inputs.extend(&joint.parameters[scan.state_count + scan.scanned_count..]);
    inputs.extend(backward_inputs.iter().map(|value| outer[value]));
    let body = joint.extract_subgraph(&[parameters, backward_inputs].concat(), &backward_outputs)?;
    let results =
        backward.graph.apply_all(Scan { state_count, scanned_count, reverse: !scan.reverse }, &inputs, vec![body])?;
    outer.extend(returned.into_iter().zip(results[state_count..].iter().copied()));

    joint
        .seeds
        .iter()
        .zip(&results[..state_count])
        .try_for_each(|(&(state, _), &gradient)| backward.accumulate(state, gradient))?;
    for (&(input, _), terms) in joint.gradients.iter().zip(terms) {
        for term in terms {
            let term = match term {
                GradientTerm::InLoop(value) => outer[&value],
                GradientTerm::Hoisted(value) => copy_op(&joint.graph, value, backward.graph, &outer)?[0],
            };
            backward.accumulate(input, term)?;
        }
    }
    Ok(())
}

/// The forward and backward computations of a scan body in one graph.
struct JointGraph {
    graph: Graph,
    /// The inputs of the forward body. `results` holds its outputs.
    parameters: Vec<Value>,
    results: Vec<Value>,
    /// The number of `parameters` that change from step to step: the states and the scanned inputs.
    varying_input_count: usize,
    /// The inputs that hold the gradients of results, each with its result index. States come first.
    seeds: Vec<(usize, Value)>,
    /// The gradients of the states that have seeds.
    carried: Vec<Value>,
    /// The gradients of the other inputs, each with its input index.
    gradients: Vec<(usize, Value)>,
    /// The ragged dimension of a step's rows.
    step_dim: Option<Dim>,
    /// For each node, whether it depends on a state or a scanned input, and on no seed.
    is_forward: Vec<bool>,
}

/// A term of an input's gradient.
#[derive(Clone, Copy)]
enum GradientTerm {
    /// A value that one of the loops outputs.
    InLoop(Value),
    /// A sum over rows, whose op is applied once, outside the loops, to the rows of all steps.
    Hoisted(Value),
}

impl JointGraph {
    fn new(scan: &Scan, backward: &mut Backward<'_>) -> Result<Self> {
        let mut graph =
            backward.graph.producer(backward.results[0]).application().expect("it is an op").bodies[0].clone();
        let (body_inputs, outputs) = (collect_values(graph.inputs()), collect_values(graph.outputs()));
        let states: Vec<_> =
            (0..scan.state_count).filter(|&state| graph.ty(body_inputs[state]).dtype.is_float()).collect();
        let others: Vec<_> = (scan.state_count..body_inputs.len()).filter(|&input| backward.needs(input)).collect();
        let stacked = (scan.state_count..outputs.len()).filter(|&result| backward.gradients[result].is_some());
        let seeded: Vec<_> = states.iter().copied().chain(stacked).collect();

        let forward = 0..graph.nodes().len();
        let mut tape = Tape::new(&graph, states.iter().chain(&others).map(|&input| body_inputs[input]));
        for &result in &seeded {
            let seed = graph.input(&format!("seed:{result}"), graph.ty(outputs[result]).clone())?;
            tape.accumulate(&mut graph, outputs[result], seed)?;
        }
        tape.propagate(&mut graph, forward)?;
        for &input in states.iter().chain(&others) {
            let gradient = tape.take_gradient_or_zeros(&mut graph, body_inputs[input])?;
            graph.output(&format!("gradient:{input}"), gradient)?;
        }

        let graph = tape.finish(&graph)?;
        let (mut parameters, mut results) = (collect_values(graph.inputs()), collect_values(graph.outputs()));
        let (seeds, mut carried) = (parameters.split_off(body_inputs.len()), results.split_off(outputs.len()));
        let varying_input_count = scan.state_count + scan.scanned_count;
        let (varies, is_backward) =
            (find_dependents(&graph, &parameters[..varying_input_count]), find_dependents(&graph, &seeds));
        let is_ragged = matches!(backward.graph.ty(backward.inputs[scan.state_count]).dims[0], Dim::Ragged(_));
        Ok(Self {
            step_dim: is_ragged.then(|| graph.ty(parameters[scan.state_count]).dims[0].clone()),
            is_forward: varies
                .into_iter()
                .zip(is_backward)
                .map(|(varies, is_backward)| varies && !is_backward)
                .collect(),
            gradients: others.into_iter().zip(carried.split_off(states.len())).collect(),
            seeds: seeded.into_iter().zip(seeds).collect(),
            graph,
            parameters,
            results,
            varying_input_count,
            carried,
        })
    }

    fn can_stack(&self, value: Value) -> bool {
        self.step_dim.is_none() || self.graph.ty(value).dims.first() == self.step_dim.as_ref()
    }

    /// Whether the forward scan can save `value` for the backward scan.
    fn can_save(&self, value: Value) -> bool {
        self.is_forward[value.node()] && self.can_stack(value)
    }

    fn split_terms(&self, input: usize, gradient: Value) -> Vec<GradientTerm> {
        let node = self.graph.producer(gradient);
        let has_gradient_type = |&value: &Value| self.graph.ty(value) == self.graph.ty(gradient);
        let sums_rows = node.op::<SumTo>().is_some() || node.op() == Some(&FusedMatMul::new(MatMulForm::Outer));
        if input < self.varying_input_count {
            vec![GradientTerm::InLoop(gradient)]
        } else if node.op() == Some(&Binary::Add) && node.inputs().iter().all(has_gradient_type) {
            node.inputs().iter().flat_map(|&term| self.split_terms(input, term)).collect()
        } else if sums_rows && node.inputs().iter().all(|&value| self.can_stack(value)) {
            vec![GradientTerm::Hoisted(gradient)]
        } else {
            vec![GradientTerm::InLoop(gradient)]
        }
    }

    /// Finds the saved values of the forward scan from which `roots` are computed.
    fn find_saved_values(&self, roots: &[Value]) -> Vec<Value> {
        self.trace_back(roots, |value| self.can_save(value)).1
    }

    /// Traverses the graph backward from `roots`, stopping where `is_boundary` holds. Returns whether each node was
    /// visited, and the boundary values reached.
    fn trace_back(&self, roots: &[Value], is_boundary: impl Fn(Value) -> bool) -> (Vec<bool>, Vec<Value>) {
        let (mut visited, mut reached, mut pending) =
            (vec![false; self.graph.nodes().len()], Vec::new(), roots.to_vec());
        while let Some(value) = pending.pop() {
            if is_boundary(value) {
                reached.push(value);
            } else if !std::mem::replace(&mut visited[value.node()], true) {
                pending.extend(self.graph.producer(value).inputs());
            }
        }
        reached.sort_unstable();
        reached.dedup();
        (visited, reached)
    }

    /// Extracts the subgraph that computes `outputs`, with `parameters` as its inputs.
    fn extract_subgraph(&self, parameters: &[Value], outputs: &[Value]) -> Result<Graph> {
        let (mut body, mut inner) = (Graph::new(), HashMap::new());
        for (index, &value) in parameters.iter().enumerate() {
            inner.insert(value, body.input(&format!("input{index}"), self.graph.ty(value).clone())?);
        }
        let (visited, _) = self.trace_back(outputs, |value| parameters.contains(&value));
        for node in self.graph.nodes().iter().filter(|node| visited[node.index()]) {
            let copies = copy_op(&self.graph, node.value(), &mut body, &inner)?;
            inner.extend(node.values().zip(copies));
        }
        for (index, value) in outputs.iter().enumerate() {
            body.output(&format!("output{index}"), inner[value])?;
        }
        Ok(body)
    }
}

/// Copies the producer of `value` into the graph `to`, mapping its inputs through `value_map`.
fn copy_op(from: &Graph, value: Value, to: &mut Graph, value_map: &HashMap<Value, Value>) -> Result<Vec<Value>> {
    let source = match from.producer(value).source.clone() {
        Source::Op(op) => {
            Source::Op(Application { inputs: op.inputs.iter().map(|input| value_map[input]).collect(), ..op })
        }
        leaf => leaf,
    };
    Ok(to.add(source)?.values().collect())
}

fn collect_values<T>(placeholders: &[(T, Value)]) -> Vec<Value> {
    placeholders.iter().map(|(_, value)| *value).collect()
}

/// For each node, whether it is one of `origins` or depends on one.
fn find_dependents(graph: &Graph, origins: &[Value]) -> Vec<bool> {
    let mut depends = Vec::new();
    for node in graph.nodes() {
        depends.push(origins.contains(&node.value()) || node.inputs().iter().any(|input| depends[input.node()]));
    }
    depends
}
