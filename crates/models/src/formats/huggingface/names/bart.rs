//! The tensor names of MarianMT, BART, mBART and M2M-100.

use crate::weights::Block::{CrossAttention, FeedForward, SelfAttention};
use crate::weights::ProcessSite::{Embedding, Final, Post, Pre};
use crate::weights::WeightRole::*;
use crate::weights::{Component, NameRow, NameTable, WeightStorage};

/// transformers does not train MarianMT's sinusoids and output bias.
pub const MARIAN_MT: WeightStorage = WeightStorage {
    frozen: &[(PositionEmbedding, Component::Weight), (Output, Component::Bias)],
    ..WeightStorage::new(NAMES)
};

pub const BART: WeightStorage = WeightStorage {
    frozen: &[(Output, Component::Bias)],
    ..WeightStorage::new(NameTable { optional_prefix: "model.", ..NAMES })
};

const NAMES: NameTable = NameTable::new(&[ROWS]);

const ROWS: &[NameRow] = &[
    (SharedEmbedding, "model.shared.weight"),
    (SharedEmbedding, "model.encoder.embed_tokens.weight"),
    (SharedEmbedding, "model.decoder.embed_tokens.weight"),
    (SharedEmbedding, "lm_head.weight"),
    (SourceEmbedding, "model.{stack}.embed_tokens.weight"),
    (TargetEmbedding, "model.decoder.embed_tokens.weight"),
    (TargetEmbedding, "lm_head.weight"),
    (PositionEmbedding, "model.{stack}.embed_positions.weight"),
    (Norm(Embedding), "model.{stack}.layernorm_embedding.{weight|bias}"),
    (Query(SelfAttention), "model.{stack}.layers.{layer}.self_attn.q_proj.{weight|bias}"),
    (Key(SelfAttention), "model.{stack}.layers.{layer}.self_attn.k_proj.{weight|bias}"),
    (Value(SelfAttention), "model.{stack}.layers.{layer}.self_attn.v_proj.{weight|bias}"),
    (AttentionOutput(SelfAttention), "model.{stack}.layers.{layer}.self_attn.out_proj.{weight|bias}"),
    (Norm(Pre(SelfAttention)), "model.{stack}.layers.{layer}.self_attn_layer_norm.{weight|bias}"),
    (Norm(Post(SelfAttention)), "model.{stack}.layers.{layer}.self_attn_layer_norm.{weight|bias}"),
    (Query(CrossAttention), "model.{stack}.layers.{layer}.encoder_attn.q_proj.{weight|bias}"),
    (Key(CrossAttention), "model.{stack}.layers.{layer}.encoder_attn.k_proj.{weight|bias}"),
    (Value(CrossAttention), "model.{stack}.layers.{layer}.encoder_attn.v_proj.{weight|bias}"),
    (AttentionOutput(CrossAttention), "model.{stack}.layers.{layer}.encoder_attn.out_proj.{weight|bias}"),
    (Norm(Pre(CrossAttention)), "model.{stack}.layers.{layer}.encoder_attn_layer_norm.{weight|bias}"),
    (Norm(Post(CrossAttention)), "model.{stack}.layers.{layer}.encoder_attn_layer_norm.{weight|bias}"),
    (FfnInput, "model.{stack}.layers.{layer}.fc1.{weight|bias}"),
    (FfnOutput, "model.{stack}.layers.{layer}.fc2.{weight|bias}"),
    (Norm(Pre(FeedForward)), "model.{stack}.layers.{layer}.final_layer_norm.{weight|bias}"),
    (Norm(Post(FeedForward)), "model.{stack}.layers.{layer}.final_layer_norm.{weight|bias}"),
    (Norm(Final), "model.{stack}.layer_norm.{weight|bias}"),
    (Output, "{lm_head.weight|final_logits_bias}"),
];
