//! Builds the launches for each group of nodes. A kernel is a `.cu` file or a generated expression, specialized by
//! macro definitions that are prepended to it.

mod attention;
mod builder;
mod elementwise;
mod fused_elementwise;
mod gemm;
mod general_attention;
mod gradients;
mod images;
mod indexed;
pub mod optimizer;
mod sampling;
mod scan;
mod sequences;
mod shapes;
mod top_k;

use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use tolka_graph::ops::{self, MatMulForm};
use tolka_graph::{Dim, Graph, Node, Op, Sizing};
use tolka_runtime::Result;

pub use self::builder::get_numeric_view;
pub use self::shapes::build_copy;
use crate::driver::{Compiler, Function, KernelSource};
use crate::plan::groups::{NodeGroup, group_nodes, is_elementwise};
use crate::plan::prepare::{NormGradients, PackedLinear, RowLosses};
use crate::plan::requirements::MatrixView;
use crate::plan::storage::StoragePlanner;
use crate::plan::{build_unsupported_error, is_one_of};

/// The default number of threads per block.
const THREADS: usize = 256;
const MAX_THREADS: usize = 1024;
const WARP_SIZE: usize = 32;
const WARPS_PER_BLOCK: usize = THREADS / WARP_SIZE;
const ANY_ROWS: RangeInclusive<usize> = 1..=usize::MAX;

/// A unit of GPU work: a kernel, a cuBLASLt call or a scan.
pub struct Launch {
    /// The dimensions whose product is the row count.
    pub row_dims: Vec<Dim>,
    /// The row counts for which the launch runs.
    pub row_range: RangeInclusive<usize>,
    pub kind: LaunchKind,
}

pub enum LaunchKind {
    Kernel(Kernel),
    Blas(Box<BlasGemm>),
    /// A naive matmul for an inner dimension of 0, which cuBLASLt rejects. The outer launch's `row_dims` and
    /// `row_range` only determine whether it runs.
    Fallback(Box<Launch>),
    /// The launches of each step of a scan along `dim`. In a ragged scan, `step_dim` counts the active sequences.
    Scan {
        dim: Dim,
        step_dim: Option<Dim>,
        launches: Vec<Launch>,
    },
}

pub struct Kernel {
    pub source: KernelSource,
    /// Set by [`compile_kernels`].
    pub function: OnceLock<Arc<Function>>,
    /// The fields of the kernel's parameter struct after the row count.
    pub arguments: Vec<KernelArgument>,
    pub grid_size: GridSize,
    pub threads_per_block: usize,
}

pub enum KernelArgument {
    Address(MatrixView),
    Size(Dim),
    /// The step index of the innermost scan.
    ScanStep,
    Constant(u64),
}

#[derive(Clone, Copy)]
pub enum GridSize {
    /// `count` blocks for every `rows` rows.
    PerRows { count: usize, rows: usize },
    /// A block count that does not depend on the row count.
    Fixed(usize),
}

impl GridSize {
    /// One block for every `rows` rows.
    fn one_per_rows(rows: usize) -> Self {
        Self::PerRows { count: 1, rows }
    }

    pub fn count_blocks(self, total_rows: usize) -> usize {
        match self {
            Self::PerRows { count, rows } => total_rows.div_ceil(rows) * count,
            Self::Fixed(count) => count,
        }
    }
}

/// A [`GemmParams`](crate::driver::GemmParams) whose sizes and addresses are resolved at run time.
pub struct BlasGemm {
    pub form: MatMulForm,
    pub sizes: [Vec<Dim>; 3],
    pub operands: [MatrixView; 2],
    pub bias: Option<MatrixView>,
    pub addend: Option<MatrixView>,
    pub result: MatrixView,
    pub workspace: MatrixView,
}

type LaunchesResult = Result<Vec<Launch>>;
type LaunchBuilder = for<'a> fn(&'a Node, &mut StoragePlanner<'a>) -> LaunchesResult;
/// An op's name, a test of whether a node applies that op, and the function that builds the node's launches.
type KernelTableRow = (&'static str, fn(&Node) -> bool, LaunchBuilder);

/// Lists the ops that have their own kernels. Elementwise ops, norms and linear layers are fused instead.
pub fn get_kernel_table() -> &'static [KernelTableRow] {
    macro_rules! table {
        ($($($op:ty),* => $builder:expr;)*) => {
            &[$($((<$op as Op>::NAME, |node| node.op::<$op>().is_some(), $builder),)*)*]
        };
    }
    table! {
        ops::Attention, ops::DropoutAttention => attention::build_attention;
        ops::AttentionGradient => attention::build_attention_gradient;
        ops::RelativeAttention => general_attention::build_relative_attention;
        ops::AttentionWeights, ops::AttentionWeightsGradient => general_attention::build_attention_weights;
        ops::AdditiveAttention, ops::AdditiveAttentionGradient => general_attention::build_additive_attention;
        ops::FusedMatMul => gemm::build_matmul;
        ops::MatMul => shapes::build_batched_matmul;
        ops::TopK => top_k::build_launches;
        ops::SampleTokens => sampling::build_launches;
        ops::Scan => scan::build_launches;
        RowLosses => gradients::build_losses;
        NormGradients => gradients::build_norm_gradient;
        ops::LookupGradient => gradients::build_lookup_gradient;
        ops::SumTo => gradients::build_sum_to;
        ops::Reduce, ops::MaxGradient => shapes::build_reduce;
        ops::Reshape, ops::Zeros, ops::IdentityMatrix, ops::Transpose, ops::Slice => shapes::build_rearrange;
        ops::Concat => shapes::build_concat;
        ops::Pool, ops::PoolGradient => sequences::build_pool;
        ops::SegmentBroadcast => sequences::build_segment_broadcast;
        ops::SequenceIm2Col, ops::SequenceIm2ColGradient => sequences::build_im2col;
        ops::StateWrite => sequences::build_state_write;
        ops::StateRead => sequences::build_state_read;
        ops::Im2Col, ops::Col2Im => images::build_im2col;
    }
}

/// Returns the function that builds the launches of `node` when it is not fused with other nodes.
fn find_launch_builder(node: &Node) -> Option<LaunchBuilder> {
    let row = get_kernel_table().iter().find(|(_, matches_node, _)| matches_node(node));
    row.map(|&(.., builder)| builder).or(is_elementwise(node).then_some(elementwise::build_broadcast))
}

/// Whether the op has a kernel, and so need not be decomposed.
pub fn has_kernel(node: &Node) -> bool {
    find_launch_builder(node).is_some() || is_one_of!(node, PackedLinear, ops::Norm)
}

/// Returns why the kernel of the node's op does not cover this node, if it does not.
fn find_unsupported_reason(graph: &Graph, node: &Node) -> Option<String> {
    use ops::{Binary, Reduce, Reduction, Unary};
    let input = graph.ty(*node.inputs().first()?);
    let variant = match (node.op::<Binary>(), node.op::<Unary>(), node.op::<Reduce>()) {
        _ if graph.needs_shape_check(node) => "shapes that need a run-time check".into(),
        _ if is_one_of!(node, ops::MatMul, Reduce) && !input.dtype.is_float() => input.dtype.to_string(),
        (Some(op), ..) if !op.is_arithmetic() => format!("{op:?}"),
        (_, Some(op), _) if !matches!(op, Unary::Neg | Unary::Exp | Unary::Log | Unary::Sqrt) => format!("{op:?}"),
        (.., Some(op)) if op.get_single_axis(input).is_none() => {
            "reductions that are not along exactly one axis".into()
        }
        (.., Some(op)) if !matches!(op.reduction, Reduction::Sum | Reduction::Mean | Reduction::Max) => {
            format!("{:?}", op.reduction)
        }
        _ => return None,
    };
    Some(format!("it has no kernel for {variant}"))
}

/// Builds the launches of a graph. Fails at the first op that has no kernel.
pub fn build_launches(storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    // Data-dependent shapes are not supported.
    if let Some(node) = storage.graph.nodes().iter().find(|node| node.sizing() == Sizing::Decides) {
        return Err(build_unsupported_error(node, "every size must be known before a run"));
    }
    for node in storage.graph.nodes().iter().filter(|node| !storage.needs_no_launch(node)) {
        if let Some(reason) = find_unsupported_reason(storage.graph, node) {
            return Err(build_unsupported_error(node, reason));
        }
    }
    let mut launches = Vec::new();
    for group in group_nodes(storage) {
        storage.begin_group(group.get_first_node_index());
        launches.extend(match group {
            NodeGroup::FusedElementwise(nodes) => vec![fused_elementwise::build_launch(&nodes, storage)?],
            NodeGroup::Linear { prologue, node } => gemm::build_packed_linear(&prologue, node, storage)?,
            NodeGroup::Single(node) => find_launch_builder(node)
                .ok_or_else(|| build_unsupported_error(node, "it has no kernel"))?(
                node, storage
            )?,
        });
    }
    Ok(launches)
}

/// Returns every kernel in `launches`, including those in fallbacks and scan bodies.
pub fn collect_kernels<'a>(launches: impl IntoIterator<Item = &'a Launch>) -> Vec<&'a Kernel> {
    let (mut pending, mut kernels) = (Vec::from_iter(launches), Vec::new());
    while let Some(launch) = pending.pop() {
        match &launch.kind {
            LaunchKind::Kernel(kernel) => kernels.push(kernel),
            LaunchKind::Blas(_) => {}
            LaunchKind::Fallback(launch) => pending.push(launch),
            LaunchKind::Scan { launches, .. } => pending.extend(launches),
        }
    }
    kernels
}

/// Compiles each of `kernels` and sets its `function`.
pub fn compile_kernels(kernels: &[&Kernel], compiler: &Compiler) -> Result<()> {
    let functions = compiler.load_functions(&kernels.iter().map(|kernel| &kernel.source).collect::<Vec<_>>())?;
    kernels.iter().zip(functions).for_each(|(kernel, function)| _ = kernel.function.set(function));
    Ok(())
}
