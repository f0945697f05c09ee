//! Adds ops to a graph, and folds small constants and shape arithmetic as they are added.

mod arithmetic;
mod attention;
mod layers;
mod shapes;
mod symbolic;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use tolka_graph::ops::Reshape;
use tolka_graph::passes::Rewriter;
use tolka_graph::{
    Call, DType, Extents, Graph, InterpreterState, Node, Op, Size, Sizing, Symbol, Tensor, Type, Value, require,
};

use super::{ImportResult, MAX_RANK};

/// Constants with more elements are folded by the compiler instead, which frees each as early as possible.
const MAX_FOLDED_ELEMENTS: usize = 4096;
/// The approximate memory use of a node, including its copies in the compiler passes.
const NODE_BYTES: usize = 1024;

/// The number of times that each symbol name has been requested.
pub type SymbolCounts = RefCell<HashMap<String, usize>>;

/// A graph under construction. All its dimensions are dense.
pub struct Builder<'m> {
    pub graph: Graph,
    symbols: &'m SymbolCounts,
    /// Whether each node is constant, by node index. It is extended on demand.
    constant_flags: Vec<bool>,
    /// The symbolic sizes that were created for the run-time elements of values. `size_aliases` has those of long
    /// expressions.
    runtime_sizes: HashMap<Value, Vec<Size>>,
    size_aliases: HashMap<Size, Size>,
    /// The sizes that have a run-time check that they fit in an i32.
    i32_checked_sizes: HashSet<Size>,
    /// The reshapes within layers such as pooling. The backends match those layers whole, so they are never merged.
    layer_reshapes: HashSet<Value>,
    /// The number of nodes that [`take_added_bytes`](Self::take_added_bytes) has counted.
    counted_node_count: usize,
    /// Maps each result that was rounded to 16 bits to its f32 value, which the next operator uses instead.
    pub unrounded: HashMap<Value, Value>,
}

impl<'m> Builder<'m> {
    pub fn new(symbols: &'m SymbolCounts) -> Self {
        let (graph, constant_flags, runtime_sizes, size_aliases, i32_checked_sizes, unrounded) = Default::default();
        Self {
            graph,
            symbols,
            constant_flags,
            runtime_sizes,
            size_aliases,
            i32_checked_sizes,
            layer_reshapes: HashSet::new(),
            counted_node_count: 0,
            unrounded,
        }
    }

    /// Estimates the memory use of the nodes that were added since the last call, including any folded constants.
    pub fn take_added_bytes(&mut self) -> usize {
        let new_nodes =
            &self.graph.nodes()[std::mem::replace(&mut self.counted_node_count, self.graph.nodes().len())..];
        let constants =
            new_nodes.iter().filter_map(|node| self.graph.as_constant(node.value())).map(|constant| &constant.tensor);
        let folded = constants.filter(|tensor| tensor.len() <= MAX_FOLDED_ELEMENTS).map(|tensor| tensor.bytes().len());
        new_nodes.len() * NODE_BYTES + folded.sum::<usize>()
    }

    /// Calls `add` with a temporary builder for `graph`. `add` must not create symbols.
    pub fn extend_graph<T>(
        graph: &mut Graph,
        add: impl FnOnce(&mut Builder) -> ImportResult<T>,
    ) -> tolka_graph::Result<T> {
        let symbols = SymbolCounts::default();
        let mut builder = Builder { graph: std::mem::take(graph), ..Builder::new(&symbols) };
        let added = add(&mut builder);
        *graph = builder.graph;
        added.map_err(|reason| tolka_graph::Error::Pass { pass: "importing", reason: reason.to_string() })
    }

    /// Calls `add` on the underlying graph, and checks the sizes of the nodes that it adds.
    pub fn add_ops<T>(&mut self, add: impl FnOnce(&mut Graph) -> tolka_graph::Result<T>) -> ImportResult<T> {
        let node_count = self.graph.nodes().len();
        let added = add(&mut self.graph)?;
        let nodes = &self.graph.nodes()[node_count..];
        self.layer_reshapes.extend(nodes.iter().filter(|node| node.op::<Reshape>().is_some()).map(Node::value));
        nodes.iter().flat_map(|node| &node.types).try_for_each(check_size).map(|()| added)
    }

    /// Creates a symbol name that starts with `prefix` and is unique within the model.
    pub fn create_symbol(&self, prefix: &str) -> Symbol {
        let (mut symbols, mut name) = (self.symbols.borrow_mut(), prefix.to_string());
        while let Some(count) = symbols.get_mut(&name) {
            *count += 1;
            name = format!("{name}_{count}");
        }
        symbols.insert(name.clone(), 1);
        name.into()
    }

    pub fn add_input(&mut self, name: &str, ty: Type) -> ImportResult<Value> {
        check_size(&ty)?;
        Ok(self.graph.input(name, ty)?)
    }

    /// Adds `outputs` and returns the graph. An output whose name is already in use, such as by an input, gets a
    /// suffix.
    pub fn finish(mut self, outputs: impl IntoIterator<Item = (String, Value)>) -> ImportResult<Graph> {
        for (index, (name, value)) in outputs.into_iter().enumerate() {
            let name = if self.graph.placeholder(&name).is_ok() { format!("{name}.{index}") } else { name };
            self.graph.output(&name, value)?;
        }
        Ok(self.graph)
    }

    /// Imports `values` from the enclosing graph `outer` into this subgraph. Returns their counterparts here, and the
    /// values of `outer` that must be passed as inputs.
    pub fn capture_values(&mut self, outer: &mut Self, values: &[Value]) -> ImportResult<(Vec<Value>, Vec<Value>)> {
        let can_inline = Vec::from_iter(
            values.iter().map(|&value| outer.is_constant(value) || outer.get_symbolic_elements(value).is_some()),
        );
        let (mut rewriter, mut copies, mut captured_inputs) = (Rewriter::new(&outer.graph), Vec::new(), Vec::new());
        for (&value, can_inline) in values.iter().zip(can_inline) {
            copies.push(if can_inline {
                rewriter.import_into(&mut self.graph, value)?
            } else {
                captured_inputs.push(value);
                self.add_input(&format!("captured{}", captured_inputs.len()), outer.ty(value).clone())?
            });
        }
        Ok((copies, captured_inputs))
    }

    /// Applies an op and returns its first result.
    pub fn apply(&mut self, op: impl Op, inputs: &[Value]) -> ImportResult<Value> {
        Ok(self.apply_all(op, inputs, Vec::new())?[0])
    }

    /// Applies an op with the subgraphs `bodies`, and returns all its results.
    pub fn apply_all(&mut self, op: impl Op, inputs: &[Value], bodies: Vec<Graph>) -> ImportResult<Vec<Value>> {
        let results = self.graph.apply_all(op, inputs, bodies)?;
        self.fold_constants(results)
    }

    /// Replaces the `results` of the last node with constants or symbolic sizes where possible.
    fn fold_constants(&mut self, results: Vec<Value>) -> ImportResult<Vec<Value>> {
        let node = self.graph.nodes().last().expect("a node was just added").clone();
        node.types.iter().try_for_each(check_size)?;
        // An empty dimension counts as 1, because an op may still iterate over the other dimensions.
        let len = |shape: Vec<usize>| shape.iter().map(|&size| size.max(1)).product::<usize>();
        let is_small = |ty: &Type| ty.fixed_shape().is_some_and(|shape| len(shape) <= MAX_FOLDED_ELEMENTS);
        if !node.types.iter().all(is_small) || node.sizing() != Sizing::Static {
            return Ok(results);
        }
        let constants: Option<Vec<_>> = node.inputs().iter().map(|&input| self.get_constant(input).cloned()).collect();
        let Some(constants) = constants else {
            return Ok(self.fold_sizes(&node)?.map_or(results, |value| vec![value]));
        };
        let name = node
            .inputs()
            .first()
            .and_then(|&first| self.graph.as_constant(first))
            .map(|constant| constant.name.clone());
        let tensors = self.evaluate(&node, &constants)?.into_iter();
        Ok(tensors.map(|tensor| self.graph.constant(name.as_deref().unwrap_or_default(), tensor)).collect())
    }

    fn evaluate(&self, node: &Node, inputs: &[Tensor]) -> ImportResult<Vec<Tensor>> {
        let (extents, mut state) = (Extents::default(), InterpreterState::default());
        let call = &mut Call::new(&self.graph, node, inputs, &extents, &mut state);
        Ok(node.application().expect("the node is an op").op.evaluate(call)?)
    }

    pub fn add_constant(&mut self, tensor: Tensor) -> Value {
        self.graph.constant("", tensor)
    }

    /// Adds a constant of rank 0.
    pub fn add_scalar(&mut self, value: impl Into<f64>, dtype: DType) -> Value {
        self.add_constant(Tensor::scalar(value.into()).cast(dtype))
    }

    /// Returns the tensor of `value` if it is a constant node. A large result of ops on constants is not one yet.
    pub fn get_constant(&self, value: Value) -> Option<&Tensor> {
        self.graph.as_constant(value).map(|constant| &constant.tensor)
    }

    /// Returns the element of `value` if it is a constant with exactly one element.
    pub fn get_scalar(&self, value: Value) -> Option<f64> {
        Some(self.get_constant(value).filter(|tensor| tensor.len() == 1)?.cast(DType::F64).as_slice()[0])
    }

    /// Whether `value` is the same in every run, so that the compiler will fold it.
    pub fn is_constant(&mut self, value: Value) -> bool {
        for node in &self.graph.nodes()[self.constant_flags.len()..] {
            self.constant_flags.push(node.is_constant(|input| self.constant_flags[input.node()]));
        }
        self.constant_flags[value.node()]
    }

    pub fn ty(&self, value: Value) -> &Type {
        self.graph.ty(value)
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype
    }

    pub fn rank(&self, value: Value) -> usize {
        self.ty(value).rank()
    }

    /// The size of each dimension of `value`.
    pub fn shape(&self, value: Value) -> Vec<Size> {
        self.ty(value).dims.iter().map(|dim| Size::from_dim(dim).expect("all dimensions are dense")).collect()
    }

    /// Returns the shape of `value`, or an error if its rank is not `N`.
    pub fn get_shape_array<const N: usize>(&self, value: Value) -> ImportResult<[Size; N]> {
        self.shape(value).try_into().map_err(|_| format!("{} does not have {N} dimensions", self.ty(value)).into())
    }
}

fn check_size(ty: &Type) -> ImportResult<()> {
    require!(ty.rank() <= MAX_RANK, "a tensor would have more than {MAX_RANK} dimensions");
    let min_shape = Vec::from_iter(ty.dims.iter().map(|dim| dim.fixed().unwrap_or(1)));
    Ok(Tensor::check_size(ty.dtype, &min_shape)?)
}
