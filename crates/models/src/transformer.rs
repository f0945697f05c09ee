//! The transformer stack. Every transformer family is a configuration of it.

use std::rc::Rc;

use tolka_graph::Value;
use tolka_graph::ops::{Pool, Pooling, SegmentBroadcast};

use crate::builder::Builder;
use crate::error::Result;
use crate::factory::{Decoder, DecoderOutput, Encoder};
use crate::layers::{
    Dense, Embedding, FeedForward, KeyValueInput, MultiHeadAttention, OutputLayer, ProcessSteps, RelativeBias,
};
use crate::weights::{Block, Name, ProcessSite, WeightRole};

/// The cross-attention block for each of the [`SOURCES`](crate::SOURCES).
const CROSS_ATTENTION_BLOCKS: [Block; crate::SOURCES.len()] = [Block::CrossAttention, Block::SecondCrossAttention];

/// An encoder, or the body of a decoder.
pub struct Transformer {
    pub embedding: Embedding,
    /// Applied before the first layer.
    pub embedding_steps: ProcessSteps,
    pub relative_bias: Option<RelativeBias>,
    pub layers: Vec<LayerConfig>,
    /// Applied after the last layer, with the embeddings as the residual.
    pub final_steps: ProcessSteps,
}

/// The configuration of one layer. Each of its blocks computes `post_steps(f(pre_steps(x)), x)`.
#[derive(Clone)]
pub struct LayerConfig {
    /// The index of the layer whose weights it uses. Tied layers have the same index.
    pub weight_layer: usize,
    pub attention: MultiHeadAttention,
    pub feed_forward: FeedForward,
    pub pre_steps: ProcessSteps,
    pub post_steps: ProcessSteps,
    /// Whether self-attention takes its keys and values from before `pre_steps`.
    pub has_unnormalized_keys: bool,
    /// In a decoder, replaces self-attention.
    pub autoregressive_block: Option<Rc<dyn AutoregressiveBlock>>,
    /// In a decoder, whether the first row of a context replaces cross-attention over it.
    pub pools_context: bool,
}

pub struct TransformerDecoder {
    pub body: Transformer,
    pub output: OutputLayer,
}

/// A replacement for the causal self-attention block of a decoder layer.
pub trait AutoregressiveBlock {
    /// Applies the whole block, including the pre- and postprocessing steps of `layer`, whose weights are in `scope`.
    fn apply(&self, builder: &mut Builder<'_>, scope: &Name, layer: &LayerConfig, x: Value) -> Result<Value>;
}

/// The inputs that the layers of a stack share.
struct StackInputs<'a> {
    causal: bool,
    relative_bias: Option<Value>,
    contexts: &'a [Value],
}

impl LayerConfig {
    /// Creates a layer with standard self-attention and cross-attention.
    pub fn new(
        attention: MultiHeadAttention,
        feed_forward: FeedForward,
        pre_steps: ProcessSteps,
        post_steps: ProcessSteps,
    ) -> Self {
        Self {
            weight_layer: 0,
            attention,
            feed_forward,
            pre_steps,
            post_steps,
            has_unnormalized_keys: false,
            autoregressive_block: None,
            pools_context: false,
        }
    }

    /// Returns `layer_count` layers with this configuration, each with its own weights.
    pub fn repeat(&self, layer_count: usize) -> Vec<Self> {
        (0..layer_count).map(|weight_layer| Self { weight_layer, ..self.clone() }).collect()
    }

    /// Applies `pre_steps` to the `input` of `block`.
    pub fn preprocess(&self, builder: &mut Builder<'_>, scope: &Name, block: Block, input: Value) -> Result<Value> {
        self.pre_steps.apply(builder, scope, ProcessSite::Pre(block), input, input)
    }

    /// Applies `post_steps` to the `output` of `block`.
    pub fn postprocess(
        &self,
        builder: &mut Builder<'_>,
        scope: &Name,
        block: Block,
        output: Value,
        residual: Value,
    ) -> Result<Value> {
        self.post_steps.apply(builder, scope, ProcessSite::Post(block), output, residual)
    }

    fn apply(&self, builder: &mut Builder<'_>, stack: &Name, inputs: &StackInputs<'_>, mut x: Value) -> Result<Value> {
        let scope = &stack.with_layer(self.weight_layer);
        x = match &self.autoregressive_block {
            Some(block) => block.apply(builder, scope, self, x)?,
            None => self.apply_self_attention(builder, scope, inputs, x)?,
        };
        for (block, &context) in CROSS_ATTENTION_BLOCKS.into_iter().zip(inputs.contexts) {
            let output = if self.pools_context {
                self.pool_context(builder, scope, block, x, context)?
            } else {
                let queries = self.preprocess(builder, scope, block, x)?;
                let keys = KeyValueInput { rows: context, causal: false, bias: None };
                self.attention.apply(builder, scope, block, queries, keys)?
            };
            x = self.postprocess(builder, scope, block, output, x)?;
        }
        let input = self.preprocess(builder, scope, Block::FeedForward, x)?;
        let output = self.feed_forward.apply(builder, scope, input)?;
        self.postprocess(builder, scope, Block::FeedForward, output, x)
    }

    fn apply_self_attention(
        &self,
        builder: &mut Builder<'_>,
        scope: &Name,
        inputs: &StackInputs<'_>,
        x: Value,
    ) -> Result<Value> {
        let queries = self.preprocess(builder, scope, Block::SelfAttention, x)?;
        let rows = if self.has_unnormalized_keys { x } else { queries };
        let keys = KeyValueInput { rows, causal: inputs.causal, bias: inputs.relative_bias };
        let output = self.attention.apply(builder, scope, Block::SelfAttention, queries, keys)?;
        self.postprocess(builder, scope, Block::SelfAttention, output, x)
    }

    /// Broadcasts the first row of each sequence of `context` to the tokens of `x`.
    fn pool_context(
        &self,
        builder: &mut Builder<'_>,
        scope: &Name,
        block: Block,
        x: Value,
        context: Value,
    ) -> Result<Value> {
        let mut first = builder.graph.apply(Pool { pooling: Pooling::First }, &[context])?;
        if self.attention.has_output_projection {
            let projection = Dense { output_dim: builder.get_width(x), has_bias: true };
            first = projection.apply(builder, &scope.with_role(WeightRole::AttentionOutput(block)), first)?;
        }
        Ok(builder.graph.apply(SegmentBroadcast, &[first, x])?)
    }
}

impl Transformer {
    /// Encodes rows that are already embedded.
    pub fn encode_embedded(&self, builder: &mut Builder<'_>, scope: &Name, embedded: Value) -> Result<Value> {
        let relative_bias = self.build_relative_bias(builder, scope, false)?;
        self.apply_layers(builder, scope, &StackInputs { causal: false, relative_bias, contexts: &[] }, embedded)
    }

    fn apply_layers(
        &self,
        builder: &mut Builder<'_>,
        scope: &Name,
        inputs: &StackInputs<'_>,
        embedded: Value,
    ) -> Result<Value> {
        let x = self.embedding_steps.apply(builder, scope, ProcessSite::Embedding, embedded, embedded)?;
        let x = self.layers.iter().try_fold(x, |x, layer| layer.apply(builder, scope, inputs, x))?;
        self.final_steps.apply(builder, scope, ProcessSite::Final, x, embedded)
    }

    fn build_relative_bias(&self, builder: &mut Builder<'_>, scope: &Name, causal: bool) -> Result<Option<Value>> {
        let Some((bias, layer)) = self.relative_bias.as_ref().zip(self.layers.first()) else { return Ok(None) };
        bias.build_table(builder, scope, layer.attention.head_count, causal).map(Some)
    }
}

impl Encoder for Transformer {
    fn words(&self) -> Option<usize> {
        Some(self.embedding.vocab_size)
    }

    fn encode(&self, builder: &mut Builder<'_>, scope: &Name, ids: Value) -> Result<Value> {
        let embedded = self.embedding.apply(builder, scope, ids)?;
        self.encode_embedded(builder, scope, embedded)
    }
}

impl Decoder for TransformerDecoder {
    fn decode(
        &self,
        builder: &mut Builder<'_>,
        scope: &Name,
        previous_tokens: Value,
        contexts: &[Value],
    ) -> Result<DecoderOutput> {
        let Self { body, output } = self;
        let relative_bias = body.build_relative_bias(builder, scope, true)?;
        let embedded = body.embedding.apply(builder, scope, previous_tokens)?;
        let inputs = StackInputs { causal: true, relative_bias, contexts };
        let states = body.apply_layers(builder, scope, &inputs, embedded)?;
        Ok(DecoderOutput { logits: output.apply(builder, states, body.embedding.vocab_size)?, alignment: None })
    }
}
