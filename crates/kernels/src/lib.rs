//! GEMM, attention and vector math kernels for each CPU instruction set.
//!
//! Each row of a result is bit-identical regardless of the other rows and of the thread count of the
//! [`ComputeContext`]. Results may differ between instruction sets. Mismatched shapes are a caller error and panic;
//! element values never cause a panic.

#![allow(unsafe_code)]

mod attention;
mod buffer;
mod compute_context;
mod cpu;
mod fused_elementwise;
mod gemm;
mod math;
mod matrix;
mod norm;
mod output_layer;
mod simd;
mod sliding_window;
mod softmax;
#[cfg(test)]
mod tests;
mod thread_pool;
mod training;

pub use attention::{
    AdditiveAttention, AttentionConfig, CachedKv, KvCache, KvSource, RaggedMatrix, compute_additive_attention,
    compute_attention, compute_cached_attention,
};
pub use attention::{
    AdditiveAttentionBackward, RelativeAttention, StridedHeads, TrainingAttention, compute_cached_attention_weights,
    compute_dense_attention, compute_relative_attention,
};
pub use compute_context::ComputeContext;
pub use cpu::{Cpu, UnknownIsa};
pub use fused_elementwise::{Instruction, run_fused_elementwise};
pub use gemm::dynamic::{PackedOperand, matmul};
pub use gemm::epilogue::{Combine, Epilogue};
pub use gemm::operand::GemmOperand;
pub use gemm::recurrent::PanelOrder;
pub use gemm::{PackedWeights, WeightFormat, get_packed_len, linear, pack_linear_weights};
pub use math::{Activation, apply_activation, compute_activation_gradient, exp_with_temperature};
pub use matrix::{Matrix, MatrixMut};
pub use norm::{NormParams, compute_norm_gradient, normalize};
pub use output_layer::{
    OutputLayer, PerRowTopKOptions, RequestedTokens, RowMajorWeights, TopKOptions, TopKOutput,
    get_packed_output_layer_len, pack_output_layer, score_candidates, select_top_k, select_top_k_per_row,
};
pub use sliding_window::channelwise::{WindowReduction, reduce_windows};
pub use sliding_window::convolve::{ConvAlgorithm, ConvEpilogue, ConvFilters};
pub use sliding_window::{ConvAxis, ImageBatch};
pub use softmax::softmax;
pub use training::{DropoutMask, Labels, apply_dropout, cross_entropy, sum_rows};
