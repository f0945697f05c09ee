//! The decoder of `s2s`, which attends between the cells of its first layer. With no context it is a language model.

use tolka_graph::Value;
use tolka_graph::ops::{AdditiveAttention, Concat, Pool, Pooling, Reshape, SegmentBroadcast};

use super::cell::{Cell, CellPosition};
use super::projection::{Epilogue, NormStyle};
use super::recurrence::{Recurrence, RecurrentLayer, iter_upper_cell_scopes};
use crate::builder::Builder;
use crate::error::Result;
use crate::factory::{Decoder, DecoderOutput};
use crate::layers::{Embedding, OutputLayer};
use crate::weights::Name;

pub struct RecurrentDecoder {
    pub embedding: Embedding,
    pub cell: Cell,
    pub layer_count: usize,
    /// The number of cells per token in the first layer. `high_cell_depth` is the number in each other layer.
    pub base_cell_depth: usize,
    pub high_cell_depth: usize,
    /// Whether each layer above the first adds its input to its output.
    pub has_skip_connections: bool,
    pub norm_style: NormStyle,
    pub output: OutputLayer,
}

impl Decoder for RecurrentDecoder {
    fn decode(
        &self,
        builder: &mut Builder<'_>,
        scope: &Name,
        previous_tokens: Value,
        contexts: &[Value],
    ) -> Result<DecoderOutput> {
        let embedded = self.embedding.apply(builder, scope, previous_tokens)?;
        let initial = self.build_initial_state(builder, scope, contexts)?;

        let mut base = Recurrence::new(builder, self.cell, embedded, initial)?;
        let query = base.add_cell(builder, &scope.join("cell1"), CellPosition::Standard, Some(embedded))?;
        let attended = self.attend_to_contexts(builder, scope, query, contexts)?;
        for cell in 2..=self.base_cell_depth {
            let x = attended.filter(|_| cell == 2);
            base.add_cell(builder, &scope.join(format_args!("cell{cell}")), CellPosition::Final, x)?;
        }
        let results = base.finish(builder, attended.as_slice(), false)?;

        let mut x = results[0];
        for number in 2..=self.layer_count {
            let layer =
                RecurrentLayer { later_position: CellPosition::Standard, initial, ..RecurrentLayer::new(self.cell) };
            let output = layer.apply(builder, iter_upper_cell_scopes(scope, number, self.high_cell_depth), x)?;
            x = builder.graph.add_optional(output, self.has_skip_connections.then_some(x))?;
        }
        let inputs: Vec<_> = [embedded, x].into_iter().chain(results.get(1).copied()).collect();
        let hidden =
            self.norm_style.apply_tanh_layer(builder, &scope.join("ff_logit_l1"), &inputs, self.embedding.width)?;
        let logits = self.output.apply(builder, hidden, self.embedding.vocab_size)?;
        Ok(DecoderOutput { logits, alignment: None })
    }
}

impl RecurrentDecoder {
    fn build_initial_state(
        &self,
        builder: &mut Builder<'_>,
        scope: &Name,
        contexts: &[Value],
    ) -> Result<Option<Value>> {
        let Some(&first) = contexts.first() else { return Ok(None) };
        let mut means = Vec::new();
        for &context in contexts {
            let mut mean = builder.graph.apply(Pool { pooling: Pooling::Mean }, &[context])?;
            if context != first {
                // Broadcasting and pooling moves `mean` to the batch dimension of the first source.
                let broadcast = builder.graph.apply(SegmentBroadcast, &[mean, first])?;
                mean = builder.graph.apply(Pool { pooling: Pooling::First }, &[broadcast])?;
            }
            means.push(mean);
        }
        self.norm_style.apply_tanh_layer(builder, &scope.join("ff_state"), &means, self.cell.width).map(Some)
    }

    /// Returns the concatenated attention outputs over `contexts`, or `None` if there are no contexts.
    fn attend_to_contexts(
        &self,
        builder: &mut Builder<'_>,
        scope: &Name,
        query: Value,
        contexts: &[Value],
    ) -> Result<Option<Value>> {
        let mut attended = Vec::new();
        for (number, &context) in (1..).zip(contexts) {
            let scope = if contexts.len() == 1 { scope.clone() } else { scope.join(format_args!("att{number}")) };
            let inputs = self.build_attention_inputs(builder, &scope, query, context)?;
            attended.push(builder.graph.apply(AdditiveAttention::default(), &inputs)?);
        }
        Ok(if attended.len() > 1 { Some(builder.graph.apply(Concat { axis: 1 }, &attended)?) } else { attended.pop() })
    }

    fn build_attention_inputs(
        &self,
        builder: &mut Builder<'_>,
        scope: &Name,
        query: Value,
        context: Value,
    ) -> Result<[Value; 4]> {
        let width = builder.get_width(context);
        let mut project = |x, matrix, bias: Option<&Name>, scale| {
            let matrix = scope.join(matrix);
            let epilogue = match self.norm_style {
                NormStyle::None => Epilogue::Bias,
                NormStyle::Marian => Epilogue::NormThenBias { scale: scope.join(scale) },
                NormStyle::Nematus => Epilogue::for_nematus(&matrix),
            };
            epilogue.project(builder, x, (&matrix, bias), width)
        };
        let keys = project(context, "Wc_att", Some(&scope.join("b_att")), "att_gamma1")?;
        let query = project(query, "W_comb_att", None, "att_gamma2")?;
        let column = builder.load_matrix(&scope.join("U_att"), width, 1)?;
        Ok([query, keys, context, builder.graph.apply(Reshape { dims: vec![width.into()] }, &[column])?])
    }
}
