//! GPT-2's tensor names.

use crate::weights::Block::{FeedForward, SelfAttention};
use crate::weights::ProcessSite::{Final, Pre};
use crate::weights::WeightRole::*;
use crate::weights::{NameRow, NameTable, WeightStorage};

pub const GPT2: WeightStorage = WeightStorage {
    transposed: false,
    ..WeightStorage::new(NameTable { optional_prefix: "transformer.", ..NameTable::new(&[ROWS]) })
};

const ROWS: &[NameRow] = &[
    (SharedEmbedding, "transformer.wte.weight"),
    (TargetEmbedding, "transformer.wte.weight"),
    (PositionEmbedding, "transformer.wpe.weight"),
    (Norm(Pre(SelfAttention)), "transformer.h.{layer}.ln_1.{weight|bias}"),
    (QueryKeyValue(SelfAttention), "transformer.h.{layer}.attn.c_attn.{weight|bias}"),
    (AttentionOutput(SelfAttention), "transformer.h.{layer}.attn.c_proj.{weight|bias}"),
    (Norm(Pre(FeedForward)), "transformer.h.{layer}.ln_2.{weight|bias}"),
    (FfnInput, "transformer.h.{layer}.mlp.c_fc.{weight|bias}"),
    (FfnOutput, "transformer.h.{layer}.mlp.c_proj.{weight|bias}"),
    (Norm(Final), "transformer.ln_f.{weight|bias}"),
    (Output, "lm_head.weight"),
];
