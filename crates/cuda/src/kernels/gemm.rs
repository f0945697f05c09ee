//! GEMM: cuBLASLt in general, and for a small batch with packed weights a custom kernel with a fused elementwise
//! prologue.

use tolka_graph::ops::{FusedMatMul, MatMulForm};
use tolka_graph::{DType, Dim, Node};
use tolka_runtime::Result;

use super::builder::{KernelBuilder, get_numeric_view};
use super::indexed::IndexedKernel;
use super::shapes::build_copy;
use super::{ANY_ROWS, BlasGemm, GridSize, Launch, LaunchKind, LaunchesResult, fused_elementwise};
use crate::packing::{Pack, round_up_to_tile};
use crate::plan::build_unsupported_error;
use crate::plan::requirements::{MatrixView, split_matrix_dims};
use crate::plan::storage::StoragePlanner;

/// The batch rows of one tensor-core instruction.
const MAX_SMALL_BATCH_ROWS: usize = 8;
/// The output features of one tensor-core instruction.
const TILE_OUTPUTS: usize = 16;
/// The input features of two tensor-core instructions.
const CHUNK_INPUTS: usize = 32;
/// Above this input size, a tile of weights does not fit in a block's registers.
const MAX_INPUT_SIZE: usize = 4096;
/// Enough loads in flight to saturate the memory bandwidth. More blocks would only recompute the prologue.
const BLOCKS_PER_MULTIPROCESSOR: usize = 3;
/// The cuBLASLt workspace size in floats. A reduction over all rows of a batch is split among blocks, and needs the
/// larger size.
const WORKSPACE_LEN: usize = 1 << 20;
const OUTER_WORKSPACE_LEN: usize = 8 << 20;

/// Builds a linear layer with packed weights, preceded by the fused `prologue` that computes its input.
pub fn build_packed_linear(prologue: &[&Node], node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let mut launches = Vec::new();
    if !prologue.is_empty() {
        launches.push(fused_elementwise::build_launch(prologue, storage)?);
    }
    let (x, weights) = (get_numeric_view(storage, node, node.inputs()[0])?, node.inputs()[1]);
    let packed = storage.graph.as_constant(weights).map(|constant| &constant.tensor);
    let packed =
        packed.filter(|packed| packed.bytes().len() == Pack { dtype: x.dtype }.get_packed_size(packed.shape()));
    let input_size =
        packed.ok_or_else(|| build_unsupported_error(node, "its weights are not packed for this backend"))?.shape()[1];
    let weights =
        MatrixView { dtype: x.dtype, stride: round_up_to_tile(input_size).into(), ..storage.get_view(weights)? };
    let (rows, result) = (split_matrix_dims(&node.types[0]).0, storage.allocate_result(node.value()));
    let gemm = BlasGemm {
        form: MatMulForm::Transposed,
        // The result's padding is computed too.
        sizes: [rows.into(), vec![input_size.into()], vec![result.stride.clone()]],
        operands: [x, weights],
        bias: node.inputs().get(2).map(|&bias| get_numeric_view(storage, node, bias)).transpose()?,
        addend: None,
        result,
        workspace: storage.allocate_scratch(node, [WORKSPACE_LEN.into()]),
    };
    let small_batch = build_small_batch_kernel(prologue, node, &gemm, storage)?;
    launches.push(build_blas_launch(node, gemm)?);
    if let Some(small_batch) = small_batch {
        launches.iter_mut().for_each(|launch| launch.row_range = MAX_SMALL_BATCH_ROWS + 1..=usize::MAX);
        launches.push(Launch { row_range: 1..=MAX_SMALL_BATCH_ROWS, ..small_batch });
    }
    Ok(launches)
}

fn build_small_batch_kernel(
    prologue: &[&Node],
    node: &Node,
    gemm: &BlasGemm,
    storage: &mut StoragePlanner<'_>,
) -> Result<Option<Launch>> {
    let (BlasGemm { operands: [x, weights], bias, result, .. }, mut source) = (gemm, KernelBuilder::default());
    let [input_size, output_size] = [&x.columns, &result.stride].map(|dim| dim.fixed().expect("the weights fix them"));
    let is_aligned = x.offset.is_multiple_of(8) && input_size.is_multiple_of(CHUNK_INPUTS);
    // The kernel reads the bias before the preceding kernel has finished.
    let has_constant_bias = node.inputs()[2..].iter().all(|&bias| storage.graph.as_constant(bias).is_some());
    if !(x.dtype == DType::Bf16 && is_aligned && input_size <= MAX_INPUT_SIZE && has_constant_bias) {
        return Ok(None);
    }
    source
        .define("INPUT_SIZE", input_size)
        .define("OUTPUT_SIZE", output_size)
        .define("HAS_PROLOGUE", u8::from(!prologue.is_empty()));
    if prologue.is_empty() {
        source.define_matrix("X", x.clone());
    } else {
        // The extra chunk puts adjacent rows in different shared-memory banks.
        let stride = input_size + CHUNK_INPUTS;
        source.shared_bytes = MAX_SMALL_BATCH_ROWS * stride * DType::Bf16.size();
        source.push_code("extern __shared__ uint4 shared_memory[];");
        source.define("X", format!("Matrix<bf16>(i64(shared_memory), INPUT_SIZE, {stride})"));
        fused_elementwise::emit_fused_ops(prologue, Some(node), storage, &mut source)?;
    }
    if let Some(bias) = bias {
        source.define_matrix("BIAS", bias.clone());
    }
    source
        .define_matrix("WEIGHTS", weights.clone())
        .define_matrix("RESULT", result.clone())
        .push_code(include_str!("gemm.cu"));
    let block_count = (output_size / TILE_OUTPUTS).min(BLOCKS_PER_MULTIPROCESSOR * storage.multiprocessor_count);
    Ok(Some(source.build_launch("small_batch_gemm", &gemm.sizes[0], GridSize::Fixed(block_count))))
}

/// Builds a matmul whose operands may both change in every run.
pub fn build_matmul(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let (op, types) = (node.op::<FusedMatMul>().expect("the op is a matmul"), storage.graph.types(node.inputs()));
    let [(rows, width), (_, columns)] = [types[0], &node.types[0]].map(|ty| ty.dims.split_at(ty.rank() - 1));
    let sizes =
        if op.form == MatMulForm::Outer { [width, rows, columns] } else { [rows, width, columns] }.map(<[Dim]>::to_vec);
    if types[0].rank() == 1 {
        return Ok(vec![build_naive_matmul(node, op, &sizes, storage)?]);
    }
    storage.disable_padding();
    let views =
        node.inputs().iter().map(|&input| get_numeric_view(storage, node, input)).collect::<Result<Vec<_>>>()?;
    let (result, mut addend, mut launches) = (storage.allocate_result(node.value()), None, Vec::new());
    if op.add {
        let addend_view = views[op.input_count() - 1].clone();
        if addend_view.dtype != result.dtype {
            launches.push(build_copy(&node.types[0], [addend_view.clone(), result.clone()], storage));
        }
        addend = Some(if addend_view.dtype == result.dtype { addend_view } else { result.clone() });
    }
    // cuBLASLt does not accept an inner dimension of 0.
    if sizes[1].iter().any(|dim| dim.fixed().is_none_or(|size| size == 0)) {
        let kind = LaunchKind::Fallback(Box::new(build_naive_matmul(node, op, &sizes, storage)?));
        launches.push(Launch { row_dims: sizes[1].clone(), row_range: 0..=0, kind });
    }
    let workspace = storage.allocate_scratch(
        node,
        [if op.form == MatMulForm::Outer { OUTER_WORKSPACE_LEN } else { WORKSPACE_LEN }.into()],
    );
    let (operands, bias) = ([views[0].clone(), views[1].clone()], op.bias.then(|| views[2].clone()));
    launches
        .push(build_blas_launch(node, BlasGemm { form: op.form, sizes, operands, bias, addend, result, workspace })?);
    Ok(launches)
}

fn build_blas_launch(node: &Node, gemm: BlasGemm) -> Result<Launch> {
    let ([a, b], result) = (gemm.operands.each_ref().map(|operand| operand.dtype), gemm.result.dtype);
    if a != b || a == DType::F32 && result != a || gemm.bias.as_ref().is_some_and(|bias| bias.dtype != result) {
        return Err(build_unsupported_error(node, "its operands are stored in different precisions"));
    }
    Ok(Launch { row_dims: gemm.sizes[0].clone(), row_range: ANY_ROWS, kind: LaunchKind::Blas(Box::new(gemm)) })
}

fn build_naive_matmul(
    node: &Node,
    op: &FusedMatMul,
    sizes: &[Vec<Dim>; 3],
    storage: &mut StoragePlanner<'_>,
) -> Result<Launch> {
    let mut kernel = IndexedKernel::from_node(node, storage)?;
    ["M", "K", "N"].into_iter().zip(sizes).for_each(|(name, dims)| _ = kernel.source.define_size(name, dims));
    let mut element = String::from(match op.form {
        MatMulForm::Plain => "reduce_sum(0, K, TERM(X0[index / N * K + k] * X1[k * N + index % N]))",
        MatMulForm::Transposed => "reduce_sum(0, K, TERM(X0[index / N * K + k] * X1[index % N * K + k]))",
        MatMulForm::Outer => "reduce_sum(0, K, TERM(X0[k * M + index / N] * X1[k * N + index % N]))",
    });
    element.extend(op.bias.then_some(" + X2[index % N]"));
    element.extend(op.add.then(|| format!(" + X{}[index]", op.input_count() - 1)));
    Ok(kernel.build_from_expression("naive_matmul", &element))
}
