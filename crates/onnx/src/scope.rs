//! Imports the nodes of a graph, a subgraph or a function, and maps their ONNX names to values.

use std::cell::Cell;
use std::collections::HashMap;
use std::path::Path;

use prost::Message;
use tolka_graph::{Dim, Graph, Tensor, Type, Value, require};

use super::budget::MemoryBudget;
use super::builder::{Builder, SymbolCounts};
use super::node::Node;
use super::proto::{
    AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSet, TensorProto, ValueInfo,
    is_standard_domain,
};
use super::tensor::{self, TensorReader};
use super::{ImportResult, MAX_RANK, OPSETS, ops};

/// The maximum nesting depth of subgraphs and functions.
const MAX_DEPTH: usize = 24;
/// The maximum node count. A function's nodes are counted once per call.
const MAX_NODES: usize = 500_000;

/// The state that all scopes of a model share.
pub struct ModelContext<'m> {
    pub tensors: TensorReader,
    pub budget: MemoryBudget,
    symbols: SymbolCounts,
    functions: HashMap<[&'m str; 3], &'m FunctionProto>,
    node_count: Cell<usize>,
}

impl<'m> ModelContext<'m> {
    pub fn new(path: &Path, proto: &'m ModelProto) -> Self {
        let functions = proto
            .functions
            .iter()
            .map(|function| ([&*function.domain, &function.name, &function.overload], function))
            .collect();
        let (tensors, budget) = (TensorReader::new(path), MemoryBudget::new());
        Self { tensors, budget, symbols: SymbolCounts::default(), functions, node_count: Cell::new(0) }
    }

    pub fn read_tensor(&self, proto: &TensorProto) -> ImportResult<Tensor> {
        self.tensors.read(proto, &self.budget).map_err(|error| error.with_location(format!("tensor `{}`", proto.name)))
    }

    /// Finds the model-local function that `node` calls, if any.
    pub fn find_function(&self, node: &NodeProto) -> Option<&FunctionProto> {
        self.functions.get(&[&*node.domain, &node.op_type, &node.overload]).copied()
    }

    fn add_node_count(&self, count: usize) -> ImportResult<()> {
        self.node_count.set(self.node_count.get() + count);
        require!(self.node_count.get() <= MAX_NODES, "the model has more than {MAX_NODES} nodes");
        Ok(())
    }

    /// Replaces each attribute reference in `nodes` with its value in `arguments`, and removes those that have none.
    ///
    /// Each copy of a subgraph counts toward `MAX_NODES`, since one that is forwarded twice doubles with each call.
    fn substitute_attributes(&self, nodes: &mut [NodeProto], arguments: &[&AttributeProto]) -> ImportResult<()> {
        for node in nodes {
            for mut attribute in std::mem::take(&mut node.attribute) {
                if attribute.ref_attr_name.is_empty() {
                    if let Some(body) = &mut attribute.g {
                        self.add_node_count(body.node.len())?;
                        self.substitute_attributes(&mut body.node, arguments)?;
                    }
                    node.attribute.push(attribute);
                } else if let Some(&value) = arguments.iter().find(|value| value.name == attribute.ref_attr_name) {
                    self.add_node_count(value.g.as_deref().map_or(0, GraphProto::count_graphs_and_nodes))?;
                    self.budget.consume(value.encoded_len())?;
                    node.attribute.push(AttributeProto { name: attribute.name, ..value.clone() });
                }
            }
        }
        Ok(())
    }
}

/// Finds the version of the standard opset in `imports`, and checks that it is supported.
pub fn find_opset_version(imports: &[OperatorSet]) -> ImportResult<Option<i64>> {
    let version = imports.iter().find(|set| is_standard_domain(&set.domain)).map(|set| set.version);
    match version.filter(|version| !OPSETS.contains(version)) {
        Some(version) => Err(format!("opset {version} is not supported, only those up to {}", OPSETS.end()).into()),
        None => Ok(version),
    }
}

/// A graph under construction, with the value of each ONNX name. An omitted input of a function has none.
pub struct Scope<'m> {
    pub builder: Builder<'m>,
    pub model: &'m ModelContext<'m>,
    pub opset: i64,
    names: HashMap<String, Option<Value>>,
    depth: usize,
}

impl<'m> Scope<'m> {
    /// Imports a model's main graph.
    pub fn import_main_graph(model: &'m ModelContext<'m>, proto: &GraphProto, opset: i64) -> ImportResult<Graph> {
        let mut scope = Self { builder: Builder::new(&model.symbols), model, opset, names: HashMap::new(), depth: 0 };
        // Older files also list their weights as inputs.
        let weights: std::collections::HashSet<_> = proto.initializer.iter().map(|tensor| &tensor.name).collect();
        for input in proto.input.iter().filter(|input| !weights.contains(&input.name)) {
            let ty = scope
                .parse_input_type(input)
                .map_err(|error| error.with_location(format!("input `{}`", input.name)))?;
            let value = scope.builder.add_input(&input.name, ty)?;
            scope.define_value(&input.name, Some(value))?;
        }
        require!(!proto.output.is_empty(), "the graph has no outputs");
        let outputs = scope.import_graph(proto)?;
        scope.builder.finish(proto.output.iter().map(|output| output.name.clone()).zip(outputs))
    }

    /// Imports a subgraph whose inputs have `input_types`, followed by the non-constant values of `captured`.
    ///
    /// Returns its builder, its outputs, and those captured values.
    pub fn import_subgraph(
        &mut self,
        proto: &GraphProto,
        input_types: &[Type],
        captured: &[&str],
    ) -> ImportResult<(Builder<'m>, Vec<Value>, Vec<Value>)> {
        self.import_subgraph_with(proto, input_types, captured, |_, inputs| Ok(inputs))
    }

    /// Like [`import_subgraph`](Self::import_subgraph), but `adapt` converts the inputs to those that `proto` declares.
    pub fn import_subgraph_with(
        &mut self,
        proto: &GraphProto,
        input_types: &[Type],
        captured: &[&str],
        adapt: impl FnOnce(&mut Builder<'m>, Vec<Value>) -> ImportResult<Vec<Value>>,
    ) -> ImportResult<(Builder<'m>, Vec<Value>, Vec<Value>)> {
        let (builder, names) = (Builder::new(&self.model.symbols), HashMap::new());
        let mut inner = Self { builder, model: self.model, opset: self.opset, names, depth: self.depth + 1 };
        let inputs = input_types
            .iter()
            .enumerate()
            .map(|(index, ty)| inner.builder.add_input(&format!("given{index}"), ty.clone()));
        let inputs = inputs.collect::<ImportResult<Vec<_>>>()?;
        let outer = captured.iter().map(|name| self.lookup_value(name)).collect::<ImportResult<Vec<_>>>()?;
        let (copies, captured_inputs) =
            inner.builder.capture_values(&mut self.builder, &Vec::from_iter(outer.iter().flatten().copied()))?;
        let (used_names, mut copies) = (proto.list_captures(), copies.into_iter());
        for (name, value) in captured.iter().zip(outer).map(|(name, value)| (name, value.and_then(|_| copies.next()))) {
            if used_names.contains(name) {
                inner.define_value(name, value)?;
            }
        }
        let inputs = adapt(&mut inner.builder, inputs)?;
        require!(
            proto.input.len() == inputs.len(),
            "its body takes {} inputs, not {}",
            proto.input.len(),
            inputs.len()
        );
        proto.input.iter().zip(inputs).try_for_each(|(input, value)| inner.define_value(&input.name, Some(value)))?;
        let outputs = inner.import_graph(proto)?;
        self.model.budget.consume(inner.builder.take_added_bytes())?;
        Ok((inner.builder, outputs, captured_inputs))
    }

    /// Adds the nodes of a subgraph without inputs to this graph, and returns its outputs.
    pub fn inline_subgraph(&mut self, proto: &GraphProto) -> ImportResult<Vec<Value>> {
        let captured = proto.list_captures().into_iter().map(|name| Ok((name.into(), self.lookup_value(name)?)));
        self.with_nested_scope(captured.collect::<ImportResult<_>>()?, self.opset, |scope| scope.import_graph(proto))
    }

    fn with_nested_scope<T>(
        &mut self,
        names: HashMap<String, Option<Value>>,
        opset: i64,
        run: impl FnOnce(&mut Self) -> ImportResult<T>,
    ) -> ImportResult<T> {
        let outer = (std::mem::replace(&mut self.names, names), self.opset, self.depth);
        (self.opset, self.depth) = (opset, self.depth + 1);
        let result = run(self);
        (self.names, self.opset, self.depth) = outer;
        result
    }

    /// Each dynamic dimension gets a unique symbol, since exporters reuse one name for sizes that differ.
    fn parse_input_type(&self, input: &ValueInfo) -> ImportResult<Type> {
        let ty = input.ty.as_ref().and_then(|ty| ty.tensor_type.as_ref()).ok_or("only tensors are supported")?;
        let dims = &ty.shape.as_ref().ok_or("its rank is not declared")?.dim;
        require!(dims.len() <= MAX_RANK, "it has more than {MAX_RANK} dimensions");
        let dims = dims.iter().enumerate().map(|(axis, dim)| match dim.dim_value.map(usize::try_from) {
            Some(Ok(size)) => Dim::Fixed(size),
            _ if dim.dim_param.is_empty() => {
                Dim::Symbolic(self.builder.create_symbol(&format!("{}_{axis}", input.name)))
            }
            _ => Dim::Symbolic(self.builder.create_symbol(&dim.dim_param)),
        });
        Ok(Type::new(tensor::parse_dtype(ty.elem_type.into())?, dims))
    }

    fn import_graph(&mut self, proto: &GraphProto) -> ImportResult<Vec<Value>> {
        require!(proto.sparse_initializer.is_empty(), "sparse tensors are not supported");
        for initializer in &proto.initializer {
            let value = self.builder.graph.constant(&initializer.name, self.model.read_tensor(initializer)?);
            self.define_value(&initializer.name, Some(value))?;
        }
        self.add_nodes(&proto.node)?;
        proto.output.iter().map(|output| self.lookup_required_value(&output.name)).collect()
    }

    fn add_nodes(&mut self, nodes: &[NodeProto]) -> ImportResult<()> {
        require!(self.depth <= MAX_DEPTH, "subgraphs and functions nest more than {MAX_DEPTH} deep");
        self.model.add_node_count(nodes.len() + 1)?;
        for node in sort_topologically(nodes)? {
            self.add_node(node).map_err(|error| error.with_location(describe_node(node)))?;
        }
        Ok(())
    }

    fn add_node(&mut self, proto: &NodeProto) -> ImportResult<()> {
        let inputs = proto.input.iter().map(|name| self.lookup_value(name)).collect::<ImportResult<Vec<_>>>()?;
        let results = match (self.model.find_function(proto), ops::find_operator(proto)) {
            (Some(function), _) => self.inline_function(function, proto, inputs)?,
            (None, operator) => Node::convert(self, proto, inputs, operator.ok_or("it is not supported")?)?,
        };
        self.model.budget.consume(self.builder.take_added_bytes())?;
        for (index, name) in proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let result = *results.get(index).ok_or_else(|| format!("output {index} is not supported"))?;
            self.define_value(name, Some(result))?;
        }
        Ok(())
    }

    fn inline_function(
        &mut self,
        function: &FunctionProto,
        call: &NodeProto,
        inputs: Vec<Option<Value>>,
    ) -> ImportResult<Vec<Value>> {
        let names = function.input.iter().cloned().zip(inputs.into_iter().chain(std::iter::repeat(None))).collect();
        self.model.budget.consume(function.encoded_len())?;
        let mut nodes = function.node.clone();
        self.model.substitute_attributes(
            &mut nodes,
            &Vec::from_iter(call.attribute.iter().chain(&function.attribute_proto)),
        )?;
        self.with_nested_scope(names, find_opset_version(&function.opset_import)?.unwrap_or(self.opset), |scope| {
            scope.add_nodes(&nodes)?;
            function.output.iter().map(|name| scope.lookup_required_value(name)).collect()
        })
    }

    fn define_value(&mut self, name: &str, value: Option<Value>) -> ImportResult<()> {
        require!(self.names.insert(name.into(), value).is_none(), "`{name}` is defined twice");
        Ok(())
    }

    fn lookup_value(&self, name: &str) -> ImportResult<Option<Value>> {
        if name.is_empty() {
            return Ok(None);
        }
        self.names.get(name).copied().ok_or_else(|| format!("`{name}` is not defined").into())
    }

    fn lookup_required_value(&self, name: &str) -> ImportResult<Value> {
        self.lookup_value(name)?.ok_or_else(|| format!("output `{name}` has no value").into())
    }
}

fn describe_node(node: &NodeProto) -> String {
    let name = node.output.first().filter(|_| node.name.is_empty()).unwrap_or(&node.name);
    format!("{} `{name}`", node.op_type)
}

/// Sorts `nodes` topologically, and otherwise keeps the file's order.
fn sort_topologically(nodes: &[NodeProto]) -> ImportResult<Vec<&NodeProto>> {
    #[derive(Clone, Copy, PartialEq)]
    enum VisitState {
        Unvisited,
        InProgress,
        Done,
    }
    let outputs =
        nodes.iter().enumerate().flat_map(|(index, node)| node.output.iter().map(move |name| (&**name, index)));
    let (producers, mut visit_states): (HashMap<_, _>, _) =
        (outputs.collect(), vec![VisitState::Unvisited; nodes.len()]);
    let (mut order, mut stack) = (Vec::new(), Vec::from_iter((0..nodes.len()).rev().map(|index| (index, false))));
    while let Some((index, is_ready)) = stack.pop() {
        match visit_states[index] {
            VisitState::InProgress if is_ready => {
                visit_states[index] = VisitState::Done;
                order.push(&nodes[index]);
            }
            VisitState::InProgress => {
                return Err(format!("the graph has a cycle through {}", describe_node(&nodes[index])).into());
            }
            VisitState::Unvisited => {
                visit_states[index] = VisitState::InProgress;
                stack.push((index, true));
                stack.extend(
                    nodes[index].list_dependencies().iter().filter_map(|name| Some((*producers.get(name)?, false))),
                );
            }
            VisitState::Done => {}
        }
    }
    Ok(order)
}
