//! The CPU's kernel for each op: thin adapters from a [`KernelContext`] to `tolka_kernels`.

mod attention;
mod branches;
mod control;
mod copies;
mod dense;
mod ensemble;
mod fused_elementwise;
mod images;
mod linear;
mod pool;
mod rows;
mod sampling;
mod scan;
mod training;
mod windows;

use tolka_graph::ops::*;
use tolka_graph::{Call, DType, Graph, InterpreterState, Node, Value};

pub use self::branches::BranchState;
pub use self::control::BodyState;
pub use self::sampling::RowMajorCache;
pub use self::scan::ScanState;
pub use self::training::PackedOperands;
use super::branches::ParallelBranches;
use super::context::KernelContext;
use super::fused_elementwise::FusedElementwise;
use super::windows::{FusedConvolution, WindowReduction};
use tolka_runtime::memory::{Location, MemoryPlan, may_alias_input};
use tolka_runtime::{Error, Result};

pub type Kernel = fn(KernelContext<'_>) -> Result<()>;

/// Returns the kernel that runs `node`, or `None` if there is nothing to compute.
pub fn select_kernel(graph: &Graph, memory: &MemoryPlan, node: &Node) -> Result<Option<Kernel>> {
    let Some(application) = node.application() else { return Ok(None) };
    let unsupported =
        |reason: &str| Error::Unsupported { backend: "CPU", op: application.op.name(), reason: reason.into() };
    let is_cache = |value: &Value| matches!(memory.get_location(*value), Location::Cache(_));
    let inputs = node.inputs();
    let is_attention = node.op::<Attention>().is_some() || node.op::<AdditiveAttention>().is_some();
    let is_attention = is_attention || node.op::<RelativeAttention>().is_some();
    let reads_caches = is_attention && inputs[1..3].iter().all(is_cache);
    let reads_caches = reads_caches || node.op::<AttentionWeights>().is_some() && is_cache(&inputs[1]);
    let is_output = graph.outputs().iter().any(|(_, output)| *output == node.value());
    if inputs.iter().any(is_cache) && !reads_caches || is_output && is_cache(&node.value()) {
        return Err(unsupported("a cache can only be read as the keys and values of an attention"));
    }

    macro_rules! table {
        ($($op:ty $(where $condition:expr)? => $kernel:expr,)*) => {
            $(if node.op::<$op>().is_some() $(&& $condition)? {
                return Ok(Some($kernel));
            })*
        };
    }
    let has_f32_results = node.types.iter().all(|ty| ty.dtype == DType::F32);
    let has_buffer = node.values().all(|value| matches!(memory.get_location(value), Location::Buffer(_)));
    table! {
        Linear => linear::run_linear,
        LinearTopK => linear::run_linear_top_k,
        Attention where reads_caches => attention::run_cached,
        Attention => attention::run_uncached,
        AttentionWeights where reads_caches => attention::run_cached_weights,
        LinearSampleTokens => sampling::run_linear_sample,
        SampleTokens => ensemble::run_ensemble_sample,
        CacheWrite => attention::run_cache_write,
        Norm => rows::run_norm,
        Activation where has_f32_results => rows::run_activation,
        Binary where has_f32_results && rows::is_row_arithmetic(graph, node) => rows::run_binary,
        Binary => dense::run_binary,
        Gather => dense::run_gather,
        MatMul where has_f32_results => dense::run_batched_matmul,
        Softmax where has_f32_results => dense::run_softmax,
        DenseAttention => dense::run_dense_attention,
        If => control::run_if,
        tolka_graph::ops::Loop => control::run_loop,
        Lookup where matches!(graph.ty(inputs[0]).dtype, DType::F32 | DType::F16) => rows::run_lookup,
        Pool => pool::run_pool,
        SegmentBroadcast => pool::run_segment_broadcast,
        AdditiveAttention => attention::run_additive,
        RelativeAttention => attention::run_relative,
        FusedElementwise => fused_elementwise::run_fused_elementwise,
        FusedMatMul => training::run_matmul,
        MatMulCrossEntropy => training::run_matmul_loss,
        CrossEntropy => training::run_loss,
        Dropout => training::run_dropout,
        DropoutAttention => training::run_attention_with_dropout,
        AttentionGradient => training::run_attention_gradient,
        AdditiveAttentionGradient => training::run_additive_gradient,
        ActivationGradient => training::run_activation_gradient,
        NormGradient => training::run_norm_gradient,
        LookupGradient => training::run_lookup_gradient,
        SumTo where has_f32_results && is_row_sum(graph, node) => training::run_sum_rows,
        FusedConvolution => windows::run_convolution,
        WindowReduction => windows::run_window_reduction,
        Im2Col => images::run_im2col,
        Col2Im => images::run_col2im,
        Reduce where has_f32_results && images::find_max_axis(graph, node).is_some() => images::run_max,
        MaxGradient => images::run_max_gradient,
        Scan => scan::run_scan,
        ParallelBranches => branches::run_branches,
        StateWrite => scan::run_state_write,
        StateRead => scan::run_state_read,
        Zeros => copies::run_zeros,
        Concat => copies::run_concat,
        Reshape where !may_alias_input(graph, node) => copies::run_reshape,
        Slice where has_buffer && !graph.needs_shape_check(node) => copies::run_slice,
        Positions => rows::run_positions,
        Sinusoids where graph.match_producer::<Positions>(inputs[0]).is_some() => rows::run_sinusoids,
    }
    match memory.get_location(node.value()) {
        Location::Cache(_) | Location::Columns { .. } => Ok(None),
        _ if node.is_stateful() => Err(unsupported("the op is stateful and has no kernel")),
        _ => Ok(Some(run_reference)),
    }
}

/// Whether the result of `node` is a vector along the last dimension of its input.
fn is_row_sum(graph: &Graph, node: &Node) -> bool {
    node.types[0].dims == graph.ty(node.inputs()[0]).dims.last().cloned().as_slice()
}

/// Whether `kernel` runs the op's reference implementation. A false negative only costs time.
pub fn is_reference(kernel: Kernel) -> bool {
    std::ptr::fn_addr_eq(kernel, run_reference as Kernel)
}

fn run_reference(KernelContext { node, values, results, .. }: KernelContext<'_>) -> Result<()> {
    let inputs: Vec<_> = node.inputs().iter().map(|&input| values.get_tensor(input).clone()).collect();
    let (op, mut state) = (&node.application().expect("only ops have kernels").op, InterpreterState::default());
    let computed = op.evaluate(&mut Call::new(values.graph, node, &inputs, values.extents(), &mut state))?;
    results.iter_mut().zip(computed).for_each(|(result, tensor)| *result = tensor);
    Ok(())
}
