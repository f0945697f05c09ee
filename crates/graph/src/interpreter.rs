//! The reference interpreter. It is unoptimized, and is the test oracle for every pass and backend.

use std::collections::HashMap;

use crate::{Error, Extents, Graph, Node, Result, Source, Tensor, Type, Value, check_memory};

/// The rows that stateful ops have stored, by cache name and row id.
#[derive(Clone, Debug, Default)]
pub struct InterpreterState(pub(crate) HashMap<String, HashMap<u32, Vec<f32>>>);

/// Runs `graph` on one tensor per input, and returns one tensor per output.
pub fn interpret(
    graph: &Graph,
    inputs: &[Tensor],
    extents: &Extents,
    state: &mut InterpreterState,
) -> Result<Vec<Tensor>> {
    if inputs.len() != graph.inputs().len() {
        return Err(Error::InputCount { expected: graph.inputs().len(), found: inputs.len() });
    }
    let mut extents = extents.clone();
    graph.collect_thinned_dims().iter().try_for_each(|dim| extents.derive_thinned(dim))?;
    extents.bind_input_sizes(
        graph.inputs().iter().zip(inputs).map(|((input, _), tensor)| (&*input.name, &input.ty, tensor)),
    )?;

    let (last_uses, mut inputs) = (graph.compute_last_uses(), inputs.iter().cloned());
    let mut results: Vec<Vec<Tensor>> = Vec::with_capacity(graph.nodes().len());
    let read = |results: &[Vec<Tensor>], value: &Value| results[value.node()][value.result()].clone();
    for node in graph.nodes() {
        let operands: Vec<_> = node.inputs().iter().map(|input| read(&results, input)).collect();
        results.push(match &node.source {
            Source::Input(_) => inputs.next().into_iter().collect(),
            Source::Constant(constant) => vec![constant.tensor.clone()],
            Source::Op(application) => {
                application.op.evaluate(&mut Call::new(graph, node, &operands, &extents, state))?
            }
        });
        extents.bind_result_sizes(node, results[node.index()].iter())?;
        for input in node.inputs().iter().filter(|input| last_uses[input.node()] == node.index()) {
            results[input.node()].clear();
        }
    }
    Ok(graph.outputs().iter().map(|(_, value)| read(&results, value)).collect())
}

/// The arguments of an op's reference implementation.
pub struct Call<'a> {
    /// The value of each input.
    pub inputs: &'a [Tensor],
    /// The static type of each input.
    pub types: Vec<&'a Type>,
    /// The static type of each result.
    pub results: &'a [Type],
    /// The op's subgraphs.
    pub bodies: &'a [Graph],
    /// The sizes and sequences of this run.
    pub extents: &'a Extents,
    /// The caches of stateful ops.
    pub state: &'a mut InterpreterState,
}

impl<'a> Call<'a> {
    /// Creates the arguments for evaluating `node` on `inputs`.
    pub fn new(
        graph: &'a Graph,
        node: &'a Node,
        inputs: &'a [Tensor],
        extents: &'a Extents,
        state: &'a mut InterpreterState,
    ) -> Self {
        let bodies = node.application().map_or(&[][..], |application| &application.bodies);
        Self { inputs, types: graph.types(node.inputs()), results: &node.types, bodies, extents, state }
    }

    /// The shape that the first result must have.
    pub fn result_shape(&self) -> Result<Vec<usize>> {
        self.extents.resolve_shape(&self.results[0])
    }

    /// Returns an error if the results do not fit in memory. An op that determines its own sizes must check them
    /// itself.
    pub(crate) fn check_memory(&self) -> Result<()> {
        let bytes = |ty: &Type| {
            ty.dims.iter().try_fold(ty.dtype.size(), |bytes, dim| {
                Some(bytes.saturating_mul(self.extents.resolve_size(dim).ok()?))
            })
        };
        match self.results.iter().filter_map(bytes).fold(0, usize::saturating_add) {
            // If the per-tensor size limit is exceeded, report that, since it is the clearer error.
            bytes if bytes as u64 > Tensor::MAX_BYTES => self.result_shape().and_then(|_| check_memory(bytes)),
            bytes => check_memory(bytes),
        }
    }

    /// Interprets the graph that `build` constructs from this call's inputs.
    pub(crate) fn interpret_decomposition(
        &mut self,
        build: impl FnOnce(&mut Graph, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Tensor>> {
        let mut graph = Graph::new();
        let inputs =
            self.types.iter().enumerate().map(|(index, &ty)| graph.input(&format!("input{index}"), ty.clone()));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        for (index, result) in build(&mut graph, &inputs)?.into_iter().enumerate() {
            graph.output(&format!("output{index}"), result)?;
        }
        interpret(&graph, self.inputs, self.extents, self.state)
    }
}
