//! Elementwise fusion: the op that runs several elementwise ops in one loop, and the pass that creates it.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use tolka_graph::ops::{Activation, Binary, Slice};
use tolka_graph::passes::{self, Rewriter};
use tolka_graph::{DType, Dim, Graph, Inferred, Node, Op, Operands, Result, Sizing, Type, Value, require};

/// The maximum number of ops in one fused op, and so also of its results.
pub const MAX_OPS: usize = 16;
/// Each op may load two operands.
pub const MAX_INSTRUCTIONS: usize = 3 * MAX_OPS;

/// Elementwise ops on rows of f32. The value of each instruction has the type of the results.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FusedElementwise {
    /// The dimensions of the results. The last is fixed.
    pub dims: Vec<Dim>,
    pub instructions: Vec<FusedInstruction>,
    /// The indices of the instructions whose values are the results.
    pub results: Vec<usize>,
}

/// One instruction of a [`FusedElementwise`]. Operands are the indices of earlier instructions.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FusedInstruction {
    /// Loads an input's columns from `start` on. An input of one row, or of one column, is broadcast.
    Load {
        input: usize,
        start: usize,
    },
    Binary {
        op: Binary,
        a: usize,
        b: usize,
    },
    Activation {
        op: Activation,
        x: usize,
    },
}

/// Whether a fused op whose results have `dims` can load `operand` from column `start` on.
fn can_load(operand: &Type, start: usize, dims: &[Dim]) -> bool {
    let Some((Dim::Fixed(width), rows)) = dims.split_last() else { return false };
    let fits = match operand.dims.split_last() {
        None => start == 0,
        Some((&Dim::Fixed(columns), outer)) => {
            (outer == rows || outer.is_empty())
                && (start.saturating_add(*width) <= columns || (start, columns) == (0, 1))
        }
        Some(_) => false,
    };
    fits && *width > 0 && operand.dtype == DType::F32
}

impl Op for FusedElementwise {
    const NAME: &str = "cpu.fused_elementwise";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        require!(
            self.instructions.len() <= MAX_INSTRUCTIONS && (1..=MAX_OPS).contains(&self.results.len()),
            "the instruction or result count is out of range"
        );
        for (index, instruction) in self.instructions.iter().enumerate() {
            let is_valid = match *instruction {
                FusedInstruction::Load { input, start } => {
                    operands.types.get(input).is_some_and(|ty| can_load(ty, start, &self.dims))
                }
                FusedInstruction::Binary { op, a, b } => op.is_arithmetic() && a.max(b) < index,
                FusedInstruction::Activation { x, .. } => x < index,
            };
            require!(is_valid, "instruction {index} has an invalid operator or operand");
        }
        require!(
            self.results.iter().all(|&instruction| instruction < self.instructions.len()),
            "a result index is out of range"
        );
        Ok(vec![Type { dtype: DType::F32, dims: self.dims.clone() }; self.results.len()])
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        let width = self.dims.last().and_then(Dim::fixed).expect("the type rule requires a load");
        let mut values = Vec::new();
        for instruction in &self.instructions {
            values.push(match *instruction {
                FusedInstruction::Load { input, start } => match graph.ty(inputs[input]) {
                    ty if ty.width().is_none_or(|columns| columns == 1) => inputs[input],
                    ty => graph.apply(Slice::new(ty.rank() - 1, start..start + width), &[inputs[input]])?,
                },
                FusedInstruction::Binary { op, a, b } => graph.apply(op, &[values[a], values[b]])?,
                FusedInstruction::Activation { op, x } => graph.apply(op, &[values[x]])?,
            });
        }
        Ok(self.results.iter().map(|&instruction| values[instruction]).collect())
    }
}

/// Fuses elementwise ops with the same result type, and the column slices that they read, into [`FusedElementwise`]
/// ops. It also transforms bodies.
pub fn fuse_elementwise(graph: &Graph) -> Result<Graph> {
    let graph = passes::transform_bodies(graph, fuse_elementwise)?;
    let groups = group_nodes(&graph);
    let node_groups =
        groups.iter().flat_map(|group| group.iter().map(move |node| (node.index(), &group[..]))).collect();
    let mut fuser = Fuser { rewriter: Rewriter::new(&graph), node_groups, emitted: HashSet::new() };
    graph.inputs().iter().try_for_each(|(_, value)| fuser.emit_node(graph.producer(*value)))?;
    graph.nodes().iter().try_for_each(|node| fuser.emit_node(node))?;
    passes::remove_dead_code(&fuser.rewriter.finish()?)
}

/// Returns the groups of nodes that each become one fused op.
///
/// A node's level is the number of fusion boundaries on the longest path to it. No path leaves a level and returns to
/// it, so the elementwise nodes of one level can be fused.
fn group_nodes(graph: &Graph) -> Vec<Vec<&Node>> {
    let is_fusible = |node: &Node| {
        (node.op().copied().is_some_and(Binary::is_arithmetic) || node.op::<Activation>().is_some())
            && graph.match_ensemble(node.value()).is_none()
            && node.inputs().iter().all(|&input| can_load(graph.ty(input), 0, &node.types[0].dims))
    };
    let (mut levels, mut groups) = (Vec::<usize>::new(), Vec::<Vec<&Node>>::new());
    // No group spans a node with data-dependent sizes, because later nodes use those sizes without reading the node.
    let mut min_level = 0;
    for node in graph.nodes() {
        let is_same_group =
            |input: Value| is_fusible(node) && is_fusible(graph.producer(input)) && *graph.ty(input) == node.types[0];
        let level = match node.is_pinned() {
            // This keeps fusion from moving the node before an earlier one.
            true => levels.iter().max().map(|level| level + 1),
            false => node.inputs().iter().map(|&input| levels[input.node()] + usize::from(!is_same_group(input))).max(),
        };
        levels.push(level.unwrap_or(0).max(min_level));
        if node.sizing() == Sizing::Decides {
            min_level = levels[node.index()] + 1;
        }
        if is_fusible(node) {
            let is_compatible =
                |other: &Node| levels[other.index()] == levels[node.index()] && other.types == node.types;
            match groups.iter_mut().rfind(|group| is_compatible(group[0])).filter(|group| group.len() < MAX_OPS) {
                Some(group) => group.push(node),
                None => groups.push(vec![node]),
            }
        }
    }
    groups
}

struct Fuser<'a> {
    rewriter: Rewriter<'a>,
    node_groups: HashMap<usize, &'a [&'a Node]>,
    emitted: HashSet<usize>,
}

impl Fuser<'_> {
    /// Adds `node` to the new graph, after every value that it or its group reads.
    fn emit_node(&mut self, node: &Node) -> Result<()> {
        let graph = self.rewriter.old;
        if self.emitted.contains(&node.index()) {
            return Ok(());
        }
        let group = self.node_groups.get(&node.index()).copied();
        let members = group.unwrap_or(std::slice::from_ref(&node));
        self.emitted.extend(members.iter().map(|member| member.index()));
        for &input in members.iter().flat_map(|member| member.inputs()) {
            self.emit_node(graph.producer(input))?;
        }
        match group {
            Some(group) => self.emit_group(group),
            None => self.rewriter.copy_node(node),
        }
    }

    fn emit_group(&mut self, group: &[&Node]) -> Result<()> {
        let (graph, dims) = (self.rewriter.old, group[0].types[0].dims.clone());
        let (mut inputs, mut instructions, mut instruction_indices) = (Vec::new(), Vec::new(), HashMap::new());
        for node in group {
            for &operand in node.inputs() {
                instruction_indices.entry(operand).or_insert_with(|| {
                    let (base, start) = find_column_source(graph, operand, &dims);
                    inputs.push(base);
                    instructions.push(FusedInstruction::Load { input: inputs.len() - 1, start });
                    instructions.len() - 1
                });
            }
            let operand = |index: usize| instruction_indices[&node.inputs()[index]];
            instructions.push(match node.op() {
                Some(&op) => FusedInstruction::Activation { op, x: operand(0) },
                None => FusedInstruction::Binary {
                    op: *node.op().expect("the op is fusible"),
                    a: operand(0),
                    b: operand(1),
                },
            });
            instruction_indices.insert(node.value(), instructions.len() - 1);
        }

        let is_outside = |node: &&Node| group.iter().all(|member| member.index() != node.index());
        let used_values = graph.nodes().iter().filter(is_outside).flat_map(Node::inputs);
        let used_values: HashSet<_> = used_values.chain(graph.outputs().iter().map(|(_, value)| value)).collect();
        let result_nodes: Vec<_> = group.iter().filter(|node| used_values.contains(&node.value())).collect();
        let fused = FusedElementwise {
            dims,
            instructions,
            results: result_nodes.iter().map(|node| instruction_indices[&node.value()]).collect(),
        };
        let inputs = self.rewriter.import_all(&inputs)?;
        for (node, result) in result_nodes.into_iter().zip(self.rewriter.new.apply_all(fused, &inputs, Vec::new())?) {
            self.rewriter.replace_node(node, vec![result]);
        }
        Ok(())
    }
}

/// Returns the value from which a fused op loads `operand`, and the first column.
fn find_column_source(graph: &Graph, operand: Value, dims: &[Dim]) -> (Value, usize) {
    let node = graph.producer(operand);
    match Slice::match_fixed_range(graph, node) {
        Some((axis, range)) if axis + 1 == dims.len() && graph.ty(operand).dims == dims => {
            (node.inputs()[0], range.start)
        }
        _ => (operand, 0),
    }
}
