//! The tensor names of T5 and mT5.

use crate::weights::Block::{CrossAttention, FeedForward, SelfAttention};
use crate::weights::ProcessSite::{Final, Pre};
use crate::weights::WeightRole::*;
use crate::weights::{NameRow, NameTable, WeightStorage};

pub const T5: WeightStorage = WeightStorage::new(NameTable { decoder_rows: DECODER_ROWS, ..NameTable::new(&[ROWS]) });

const ROWS: &[NameRow] = &[
    (SharedEmbedding, "shared.weight"),
    (SharedEmbedding, "encoder.embed_tokens.weight"),
    (SharedEmbedding, "decoder.embed_tokens.weight"),
    (SharedEmbedding, "lm_head.weight"),
    (SourceEmbedding, "{stack}.embed_tokens.weight"),
    (TargetEmbedding, "{stack}.embed_tokens.weight"),
    (RelativePositionBias, "{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"),
    (Norm(Pre(SelfAttention)), "{stack}.block.{layer}.layer.0.layer_norm.weight"),
    (Query(SelfAttention), "{stack}.block.{layer}.layer.0.SelfAttention.q.weight"),
    (Key(SelfAttention), "{stack}.block.{layer}.layer.0.SelfAttention.k.weight"),
    (Value(SelfAttention), "{stack}.block.{layer}.layer.0.SelfAttention.v.weight"),
    (AttentionOutput(SelfAttention), "{stack}.block.{layer}.layer.0.SelfAttention.o.weight"),
    (Norm(Pre(FeedForward)), "{stack}.block.{layer}.layer.1.layer_norm.weight"),
    (FfnInput, "{stack}.block.{layer}.layer.1.DenseReluDense.wi.weight"),
    (FfnInput, "{stack}.block.{layer}.layer.1.DenseReluDense.wi_0.weight"),
    (FfnLinear, "{stack}.block.{layer}.layer.1.DenseReluDense.wi_1.weight"),
    (FfnOutput, "{stack}.block.{layer}.layer.1.DenseReluDense.wo.weight"),
    (Norm(Final), "{stack}.final_layer_norm.weight"),
    (Output, "lm_head.weight"),
];

/// Blocks are numbered within their layer, so cross-attention shifts the index of the feed-forward block.
const DECODER_ROWS: &[NameRow] = &[
    (Norm(Pre(CrossAttention)), "{stack}.block.{layer}.layer.1.layer_norm.weight"),
    (Query(CrossAttention), "{stack}.block.{layer}.layer.1.EncDecAttention.q.weight"),
    (Key(CrossAttention), "{stack}.block.{layer}.layer.1.EncDecAttention.k.weight"),
    (Value(CrossAttention), "{stack}.block.{layer}.layer.1.EncDecAttention.v.weight"),
    (AttentionOutput(CrossAttention), "{stack}.block.{layer}.layer.1.EncDecAttention.o.weight"),
    (Norm(Pre(FeedForward)), "{stack}.block.{layer}.layer.2.layer_norm.weight"),
    (FfnInput, "{stack}.block.{layer}.layer.2.DenseReluDense.wi.weight"),
    (FfnInput, "{stack}.block.{layer}.layer.2.DenseReluDense.wi_0.weight"),
    (FfnLinear, "{stack}.block.{layer}.layer.2.DenseReluDense.wi_1.weight"),
    (FfnOutput, "{stack}.block.{layer}.layer.2.DenseReluDense.wo.weight"),
];
