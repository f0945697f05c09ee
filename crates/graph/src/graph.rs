//! The graph: a topologically ordered list of nodes, each of which produces typed values.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Dim, Error, Layout, Op, OpRef, Operands, Placeholder, Result, Sizing, Tensor, Type};

/// The maximum rank of a value. Several operations on types take time quadratic in the rank.
const MAX_RANK: usize = 64;

/// One result of one node. It is valid only in the graph that created it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value {
    node: u32,
    result: u32,
}

impl Value {
    /// The node's index in [`Graph::nodes`].
    pub fn node(self) -> usize {
        self.node as usize
    }

    /// The index among the node's results.
    pub fn result(self) -> usize {
        self.result as usize
    }
}

/// A tensor that is part of the graph.
#[derive(Clone, Debug)]
pub struct Constant {
    /// A descriptive name, such as the weight's name in its file. It need not be unique.
    pub name: String,
    /// Its value.
    pub tensor: Tensor,
    /// Its layout, if it is labelled.
    pub layout: Option<Layout>,
}

/// An op with its operands.
#[derive(Clone, Debug)]
pub struct Application {
    /// The op.
    pub op: OpRef,
    /// Results of earlier nodes.
    pub inputs: Vec<Value>,
    /// The op's subgraphs. Values that a body captures are listed in `inputs`, so passes see every use.
    pub bodies: Vec<Graph>,
}

/// The kind of a node: an input, a constant or an op.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Source {
    Input(Placeholder),
    Constant(Constant),
    Op(Application),
}

/// One node of a graph.
#[derive(Clone, Debug)]
pub struct Node {
    index: u32,
    /// What it computes.
    pub source: Source,
    /// The type of each result.
    pub types: Vec<Type>,
}

impl Node {
    /// The node's index in [`Graph::nodes`].
    pub fn index(&self) -> usize {
        self.index as usize
    }

    /// Its first result, which for most ops is the only one.
    pub fn value(&self) -> Value {
        Value { node: self.index, result: 0 }
    }

    /// All its results.
    pub fn values(&self) -> impl Iterator<Item = Value> + use<> {
        let node = self.index;
        (0..self.types.len() as u32).map(move |result| Value { node, result })
    }

    /// The op and operands, unless the node is an input or a constant.
    pub fn application(&self) -> Option<&Application> {
        if let Source::Op(application) = &self.source { Some(application) } else { None }
    }

    /// The values that it reads.
    pub fn inputs(&self) -> &[Value] {
        self.application().map_or(&[], |application| &application.inputs)
    }

    /// Its op, if that is a `T`.
    pub fn op<T: Op>(&self) -> Option<&T> {
        self.application()?.op.downcast()
    }

    /// How the node depends on or defines run-time sizes.
    pub fn sizing(&self) -> Sizing {
        self.application().map_or(Sizing::Static, |application| application.op.sizing_rule())
    }

    /// Whether the node has side effects on state or sizes, so that no pass may remove or merge it.
    pub fn is_pinned(&self) -> bool {
        self.sizing() == Sizing::Decides || self.is_stateful()
    }

    /// Whether the node's results are the same in every run. `is_constant` is the same predicate for its inputs.
    pub fn is_constant(&self, is_constant: impl Fn(Value) -> bool) -> bool {
        !matches!(self.source, Source::Input(_))
            && self.sizing() == Sizing::Static
            && !self.is_stateful()
            && self.types.iter().all(|ty| ty.fixed_shape().is_some())
            && self.inputs().iter().all(|&input| is_constant(input))
    }

    /// Whether it or one of its bodies reads or writes state.
    pub fn is_stateful(&self) -> bool {
        self.application().is_some_and(|Application { op, bodies, .. }| {
            op.is_stateful() || bodies.iter().flat_map(Graph::nodes).any(Node::is_stateful)
        })
    }
}

/// A computation on tensors. It is append-only, and each node is checked by its op's type rule. A pass builds a new
/// graph.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: Vec<Node>,
    inputs: Vec<(Placeholder, Value)>,
    outputs: Vec<(Placeholder, Value)>,
    /// The inputs and outputs by name.
    placeholders: BTreeMap<String, Placeholder>,
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input.
    pub fn input(&mut self, name: &str, ty: Type) -> Result<Value> {
        Ok(self.add(Source::Input(Placeholder::new(name, ty)))?.value())
    }

    /// Adds an unlabelled constant.
    pub fn constant(&mut self, name: &str, tensor: Tensor) -> Value {
        let types = vec![Type::from_tensor(&tensor)];
        self.push_node(Source::Constant(Constant { name: name.into(), tensor, layout: None }), types).value()
    }

    /// Applies an op and returns its first result.
    pub fn apply(&mut self, op: impl Op, inputs: &[Value]) -> Result<Value> {
        Ok(self.apply_all(op, inputs, Vec::new())?[0])
    }

    /// Applies an op, with its bodies if it has any, and returns all its results.
    pub fn apply_all(&mut self, op: impl Op, inputs: &[Value], bodies: Vec<Graph>) -> Result<Vec<Value>> {
        let application = Application { op: Arc::new(op), inputs: inputs.to_vec(), bodies };
        Ok(self.add(Source::Op(application))?.values().collect())
    }

    /// Adds a node of any kind.
    pub fn add(&mut self, source: Source) -> Result<&Node> {
        let types = match &source {
            Source::Input(placeholder) => vec![placeholder.ty.clone()],
            Source::Constant(constant) => vec![Type::from_tensor(&constant.tensor)],
            Source::Op(Application { op, inputs, bodies }) => {
                op.infer_types(Operands { types: &self.types(inputs), bodies })?
            }
        };
        if let Some(rank) = types.iter().map(Type::rank).find(|&rank| rank > MAX_RANK) {
            return Err(Error::Size(format!("rank {rank} exceeds the limit of {MAX_RANK}")));
        }
        if let Source::Input(placeholder) = &source {
            self.declare_placeholder(placeholder)?;
            self.inputs.push((placeholder.clone(), Value { node: self.nodes.len() as u32, result: 0 }));
        }
        Ok(self.push_node(source, types))
    }

    /// Makes `value` an output.
    pub fn output(&mut self, name: &str, value: Value) -> Result<Placeholder> {
        let placeholder = Placeholder::new(name, self.ty(value).clone());
        self.output_to(placeholder.clone(), value)?;
        Ok(placeholder)
    }

    /// Makes `value` an output under an existing placeholder.
    pub fn output_to(&mut self, placeholder: Placeholder, value: Value) -> Result<()> {
        if placeholder.ty != *self.ty(value) {
            let reason = format!("`{}` is declared as {}", placeholder.name, placeholder.ty).into();
            return Err(Error::Type { op: "an output", inputs: self.ty(value).to_string(), reason });
        }
        self.declare_placeholder(&placeholder)?;
        self.outputs.push((placeholder, value));
        Ok(())
    }

    /// Removes the output `name` and returns its value, so that the graph can be extended from it.
    pub fn take_output(&mut self, name: &str) -> Result<Value> {
        let index = self.outputs.iter().position(|(placeholder, _)| placeholder.name == name);
        let (_, value) = self.outputs.remove(index.ok_or_else(|| Error::UnknownName(name.into()))?);
        self.placeholders.remove(name);
        Ok(value)
    }

    /// The nodes in topological order.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The inputs, in the order in which they were added.
    pub fn inputs(&self) -> &[(Placeholder, Value)] {
        &self.inputs
    }

    /// The outputs, in the order in which they were added.
    pub fn outputs(&self) -> &[(Placeholder, Value)] {
        &self.outputs
    }

    /// The input or output called `name`.
    pub fn placeholder(&self, name: &str) -> Result<&Placeholder> {
        self.placeholders.get(name).ok_or_else(|| Error::UnknownName(name.into()))
    }

    /// The node that produces `value`.
    pub fn producer(&self, value: Value) -> &Node {
        &self.nodes[value.node()]
    }

    /// Returns the op that produces `value` and its inputs, if that op is a `T`.
    pub fn match_producer<T: Op>(&self, value: Value) -> Option<(&T, &[Value])> {
        let node = self.producer(value);
        Some((node.op()?, node.inputs()))
    }

    /// Returns the constant, if `value` is one.
    pub fn as_constant(&self, value: Value) -> Option<&Constant> {
        if let Source::Constant(constant) = &self.producer(value).source { Some(constant) } else { None }
    }

    /// The type of `value`.
    pub fn ty(&self, value: Value) -> &Type {
        &self.producer(value).types[value.result()]
    }

    /// The types of several values.
    pub fn types(&self, values: &[Value]) -> Vec<&Type> {
        values.iter().map(|&value| self.ty(value)).collect()
    }

    /// Whether the op of `node` [needs a run-time shape check](Op::needs_shape_check) for its inputs.
    pub fn needs_shape_check(&self, node: &Node) -> bool {
        node.application().is_some_and(|Application { op, inputs, .. }| op.has_unproven_shapes(&self.types(inputs)))
    }

    /// For each node, the index of the last node that reads it: its own if none does, `usize::MAX` for an output.
    pub fn compute_last_uses(&self) -> Vec<usize> {
        let mut last: Vec<_> = (0..self.nodes.len()).collect();
        for node in &self.nodes {
            node.inputs().iter().for_each(|input| last[input.node()] = node.index());
        }
        self.outputs.iter().for_each(|(_, value)| last[value.node()] = usize::MAX);
        last
    }

    /// Collects the [`Dim::thinned`] dimensions of all values. A run must [derive](crate::Extents::derive_thinned)
    /// their extents.
    pub fn collect_thinned_dims(&self) -> Vec<Dim> {
        let mut thinned = Vec::new();
        for dim in self.nodes.iter().flat_map(|node| &node.types).flat_map(|ty| &ty.dims) {
            if dim.parse_thinned().is_some() && !thinned.contains(dim) {
                thinned.push(dim.clone());
            }
        }
        thinned
    }

    fn declare_placeholder(&mut self, placeholder: &Placeholder) -> Result<()> {
        if self.placeholders.contains_key(&placeholder.name) {
            return Err(Error::DuplicateName(placeholder.name.clone()));
        }
        self.placeholders.insert(placeholder.name.clone(), placeholder.clone());
        Ok(())
    }

    fn push_node(&mut self, source: Source, types: Vec<Type>) -> &Node {
        self.nodes.push(Node { index: self.nodes.len() as u32, source, types });
        &self.nodes[self.nodes.len() - 1]
    }
}
