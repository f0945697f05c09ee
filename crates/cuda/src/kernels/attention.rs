//! Scaled dot-product attention: selects the decoding kernel, the tensor-core kernel or the general kernel.

use tolka_graph::ops::{Attention, AttentionGradient, DropoutAttention};
use tolka_graph::{DType, Node};

use super::builder::KernelBuilder;
use super::general_attention::{AttentionKernel, AttentionPass};
use super::{GridSize, Launch, LaunchesResult, WARP_SIZE, WARPS_PER_BLOCK};
use crate::plan::storage::StoragePlanner;

/// The row count of a tensor-core tile.
const TILE_ROWS: usize = 16;
/// The column count of one load. The head dimension must be a multiple of it.
const CHUNK_COLUMNS: usize = 32;
/// Above this head dimension, the tiles do not fit in a warp's registers.
const MAX_TILED_HEAD_DIM: usize = 128;
const TILE_WARPS: usize = 4;

pub fn build_attention(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let with_dropout = node.op::<DropoutAttention>();
    let op = with_dropout.map(|op| &op.attention).or(node.op::<Attention>()).expect("the op is an attention");
    let kernel = AttentionKernel::from_attention(node, op, with_dropout.map(|op| op.dropout), storage)?;
    let (mut source, rows) = (kernel.build_source(AttentionPass::Forward, storage), &node.types[0].dims[..1]);
    let vector_width =
        source.define_matrix("RESULT", storage.allocate_result(node.value())).get_vector_width(kernel.head_dim, 8);
    if supports_tensor_cores(&kernel, vector_width) {
        return Ok(vec![build_tiled_kernel(&kernel, AttentionPass::Forward, source)]);
    }
    if with_dropout.is_some() || kernel.head_dim / vector_width > WARP_SIZE {
        return Ok(vec![kernel.build_launch(AttentionPass::Forward, source)]);
    }
    source
        .define("VECTOR_WIDTH", vector_width)
        .define("LANES_PER_KEY", (kernel.head_dim / vector_width).next_power_of_two());
    source.push_code(include_str!("attention.cu"));
    Ok(vec![source.build_launch("attention", rows, GridSize::PerRows { count: op.head_count, rows: WARPS_PER_BLOCK })])
}

pub fn build_attention_gradient(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let AttentionGradient { attention, dropout } = node.op().expect("the op is an attention gradient");
    let mut kernel = AttentionKernel::from_attention(node, attention, *dropout, storage)?;
    kernel.bind_input("RESULT_GRAD", node.inputs()[node.inputs().len() - 1], storage)?;
    kernel.build_gradients(storage, |kernel, pass, source| {
        match supports_tensor_cores(kernel, source.get_vector_width(kernel.head_dim, 8)) {
            true => build_tiled_kernel(kernel, pass, source),
            false => kernel.build_launch(pass, source),
        }
    })
}

/// Whether the operands are uncached bf16 sequences without a bias, with a head dimension that the tensor-core kernel
/// supports.
fn supports_tensor_cores(kernel: &AttentionKernel<'_>, vector_width: usize) -> bool {
    let are_bf16_without_bias = kernel.views.iter().all(|(name, view)| view.dtype == DType::Bf16 && *name != "BIAS");
    are_bf16_without_bias
        && vector_width == 8
        && kernel.head_dim.is_multiple_of(CHUNK_COLUMNS)
        && kernel.head_dim <= MAX_TILED_HEAD_DIM
}

fn build_tiled_kernel(kernel: &AttentionKernel<'_>, pass: AttentionPass, mut source: KernelBuilder) -> Launch {
    source.threads_per_block = TILE_WARPS * WARP_SIZE;
    source.push_code(include_str!("tiled_attention.cu"));
    let (name, head_count) = match pass {
        AttentionPass::Forward => ("tiled_attention", kernel.head_count),
        AttentionPass::QueryGradient => ("tiled_attention_query_gradient", kernel.head_count),
        AttentionPass::KeyGradient => ("tiled_attention_key_gradient", kernel.head_count / kernel.heads_per_kv_head),
    };
    source.build_launch(
        name,
        kernel.get_row_dims(pass),
        GridSize::PerRows { count: head_count.div_ceil(TILE_WARPS), rows: TILE_ROWS },
    )
}
