//! The tensor names of BERT, DistilBERT, MPNet, RoBERTa and XLM-R.
//!
//! Models that were converted from TensorFlow keep its names `gamma` and `beta` for the weights of a norm.

use crate::weights::Block::{FeedForward, SelfAttention};
use crate::weights::ProcessSite::{Embedding, Post};
use crate::weights::WeightRole::*;
use crate::weights::{NameRow, NameTable, WeightStorage};

pub const BERT: WeightStorage = define_storage("bert.", &[COMMON_ROWS, BERT_ATTENTION, BERT_FEED_FORWARD, BERT_HEAD]);
pub const DISTILBERT: WeightStorage = define_storage("distilbert.", &[COMMON_ROWS, DISTILBERT_ROWS]);
pub const MPNET: WeightStorage =
    define_storage("mpnet.", &[COMMON_ROWS, MPNET_ATTENTION, BERT_FEED_FORWARD, ROBERTA_HEAD]);
pub const ROBERTA: WeightStorage =
    define_storage("roberta.", &[COMMON_ROWS, BERT_ATTENTION, BERT_FEED_FORWARD, ROBERTA_HEAD]);

const fn define_storage(optional_prefix: &'static str, rows: &'static [&'static [NameRow]]) -> WeightStorage {
    WeightStorage::new(NameTable { optional_prefix, ..NameTable::new(rows) })
}

const COMMON_ROWS: &[NameRow] = &[
    (SharedEmbedding, "embeddings.word_embeddings.weight"),
    (SourceEmbedding, "embeddings.word_embeddings.weight"),
    (PositionEmbedding, "embeddings.position_embeddings.weight"),
    (TokenTypeEmbedding, "embeddings.token_type_embeddings.weight"),
    (Norm(Embedding), "embeddings.LayerNorm.{weight|bias}"),
    (Norm(Embedding), "embeddings.LayerNorm.{gamma|beta}"),
    (PoolerDense, "{layer}.linear.{weight|bias}"),
];

const BERT_ATTENTION: &[NameRow] = &[
    (Query(SelfAttention), "encoder.layer.{layer}.attention.self.query.{weight|bias}"),
    (Key(SelfAttention), "encoder.layer.{layer}.attention.self.key.{weight|bias}"),
    (Value(SelfAttention), "encoder.layer.{layer}.attention.self.value.{weight|bias}"),
    (AttentionOutput(SelfAttention), "encoder.layer.{layer}.attention.output.dense.{weight|bias}"),
    (Norm(Post(SelfAttention)), "encoder.layer.{layer}.attention.output.LayerNorm.{weight|bias}"),
    (Norm(Post(SelfAttention)), "encoder.layer.{layer}.attention.output.LayerNorm.{gamma|beta}"),
];

const BERT_FEED_FORWARD: &[NameRow] = &[
    (FfnInput, "encoder.layer.{layer}.intermediate.dense.{weight|bias}"),
    (FfnOutput, "encoder.layer.{layer}.output.dense.{weight|bias}"),
    (Norm(Post(FeedForward)), "encoder.layer.{layer}.output.LayerNorm.{weight|bias}"),
    (Norm(Post(FeedForward)), "encoder.layer.{layer}.output.LayerNorm.{gamma|beta}"),
];

const BERT_HEAD: &[NameRow] =
    &[(ClassifierHidden, "pooler.dense.{weight|bias}"), (ClassifierOutput, "classifier.{weight|bias}")];

const ROBERTA_HEAD: &[NameRow] =
    &[(ClassifierHidden, "classifier.dense.{weight|bias}"), (ClassifierOutput, "classifier.out_proj.{weight|bias}")];

const MPNET_ATTENTION: &[NameRow] = &[
    (RelativePositionBias, "encoder.relative_attention_bias.weight"),
    (Query(SelfAttention), "encoder.layer.{layer}.attention.attn.q.{weight|bias}"),
    (Key(SelfAttention), "encoder.layer.{layer}.attention.attn.k.{weight|bias}"),
    (Value(SelfAttention), "encoder.layer.{layer}.attention.attn.v.{weight|bias}"),
    (AttentionOutput(SelfAttention), "encoder.layer.{layer}.attention.attn.o.{weight|bias}"),
    (Norm(Post(SelfAttention)), "encoder.layer.{layer}.attention.LayerNorm.{weight|bias}"),
    (Norm(Post(SelfAttention)), "encoder.layer.{layer}.attention.LayerNorm.{gamma|beta}"),
];

const DISTILBERT_ROWS: &[NameRow] = &[
    (Query(SelfAttention), "transformer.layer.{layer}.attention.q_lin.{weight|bias}"),
    (Key(SelfAttention), "transformer.layer.{layer}.attention.k_lin.{weight|bias}"),
    (Value(SelfAttention), "transformer.layer.{layer}.attention.v_lin.{weight|bias}"),
    (AttentionOutput(SelfAttention), "transformer.layer.{layer}.attention.out_lin.{weight|bias}"),
    (Norm(Post(SelfAttention)), "transformer.layer.{layer}.sa_layer_norm.{weight|bias}"),
    (Norm(Post(SelfAttention)), "transformer.layer.{layer}.sa_layer_norm.{gamma|beta}"),
    (FfnInput, "transformer.layer.{layer}.ffn.lin1.{weight|bias}"),
    (FfnOutput, "transformer.layer.{layer}.ffn.lin2.{weight|bias}"),
    (Norm(Post(FeedForward)), "transformer.layer.{layer}.output_layer_norm.{weight|bias}"),
    (Norm(Post(FeedForward)), "transformer.layer.{layer}.output_layer_norm.{gamma|beta}"),
    (ClassifierHidden, "pre_classifier.{weight|bias}"),
    (ClassifierOutput, "classifier.{weight|bias}"),
];
