//! The tensor names of CTranslate2's `TransformerSpec`.

use crate::weights::Block::{CrossAttention, FeedForward, SelfAttention};
use crate::weights::ProcessSite::{Embedding, Final, Post, Pre};
use crate::weights::WeightRole::*;
use crate::weights::{NameRow, NameTable, WeightStorage};

pub const STORAGE: WeightStorage = WeightStorage::new(NameTable::new(&[ROWS]));

const ROWS: &[NameRow] = &[
    (SourceEmbedding, "{stack}/embeddings/weight"),
    (SourceEmbedding, "{stack}/embeddings_0/weight"),
    (TargetEmbedding, "{stack}/embeddings/weight"),
    (TargetEmbedding, "{stack}/embeddings_0/weight"),
    (PositionEmbedding, "{stack}/position_encodings/encodings"),
    (RelativePositionBias, "{stack}/layer_0/self_attention/relative_attention_bias"),
    (Norm(Embedding), "{stack}/layernorm_embedding/{gamma|beta}"),
    (QueryKeyValue(SelfAttention), "{stack}/layer_{layer}/self_attention/linear_0/{weight|bias}"),
    (AttentionOutput(SelfAttention), "{stack}/layer_{layer}/self_attention/linear_1/{weight|bias}"),
    (RelativeKeys, "{stack}/layer_{layer}/self_attention/relative_position_keys"),
    (RelativeValues, "{stack}/layer_{layer}/self_attention/relative_position_values"),
    (Norm(Pre(SelfAttention)), "{stack}/layer_{layer}/self_attention/layer_norm/{gamma|beta}"),
    (Norm(Post(SelfAttention)), "{stack}/layer_{layer}/self_attention/layer_norm/{gamma|beta}"),
    (Query(CrossAttention), "{stack}/layer_{layer}/attention/linear_0/{weight|bias}"),
    (KeyValue(CrossAttention), "{stack}/layer_{layer}/attention/linear_1/{weight|bias}"),
    (AttentionOutput(CrossAttention), "{stack}/layer_{layer}/attention/linear_2/{weight|bias}"),
    (Norm(Pre(CrossAttention)), "{stack}/layer_{layer}/attention/layer_norm/{gamma|beta}"),
    (Norm(Post(CrossAttention)), "{stack}/layer_{layer}/attention/layer_norm/{gamma|beta}"),
    (FfnInput, "{stack}/layer_{layer}/ffn/linear_0/{weight|bias}"),
    (FfnLinear, "{stack}/layer_{layer}/ffn/linear_0_noact/{weight|bias}"),
    (FfnOutput, "{stack}/layer_{layer}/ffn/linear_1/{weight|bias}"),
    (Norm(Pre(FeedForward)), "{stack}/layer_{layer}/ffn/layer_norm/{gamma|beta}"),
    (Norm(Post(FeedForward)), "{stack}/layer_{layer}/ffn/layer_norm/{gamma|beta}"),
    (Norm(Final), "{stack}/layer_norm/{gamma|beta}"),
    (Output, "{stack}/projection/{weight|bias}"),
];

/// Whether `segment`, a part of a tensor name between slashes, occurs in any name that the table can produce.
pub fn is_known_segment(segment: &str) -> bool {
    ROWS.iter().flat_map(|(_, template)| template.split('/')).any(|pattern| match pattern {
        "{stack}" => matches!(segment, "encoder" | "decoder"),
        "layer_{layer}" => segment.strip_prefix("layer_").is_some_and(|index| index.parse::<usize>().is_ok()),
        _ => pattern.trim_matches(['{', '}']).split('|').any(|alternative| alternative == segment),
    })
}
