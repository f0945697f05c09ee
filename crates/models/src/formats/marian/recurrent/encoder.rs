//! The encoders of `s2s` and `laser`.

use tolka_graph::Value;
use tolka_graph::ops::Concat;

use super::cell::Cell;
use super::recurrence::{RecurrentLayer, iter_upper_cell_scopes};
use crate::builder::Builder;
use crate::error::Result;
use crate::factory::Encoder;
use crate::layers::Embedding;
use crate::weights::Name;

pub struct RecurrentEncoder {
    pub embedding: Embedding,
    pub cell: Cell,
    pub directions: Directions,
    pub layer_count: usize,
    /// The number of cells per token in each layer.
    pub cell_depth: usize,
    /// Whether each layer above a stack's first adds its input to its output.
    pub has_skip_connections: bool,
}

pub enum Directions {
    /// A forward and a backward stack, concatenated at the top.
    Bidirectional,
    /// Two such stacks, each of which reverses its direction at every layer.
    Alternating,
    /// One layer in both directions, then a forward stack.
    BiUnidirectional,
    /// Both directions, concatenated after every layer, as in LASER. The weights are named after the cell type.
    ConcatPerLayer { cell_name: String },
}

impl RecurrentEncoder {
    /// Applies the recurrent layers to the embeddings `x`.
    pub fn apply_layers(&self, builder: &mut Builder<'_>, scope: &Name, mut x: Value) -> Result<Value> {
        if let Directions::ConcatPerLayer { cell_name } = &self.directions {
            for layer in 0..self.layer_count {
                let scope = scope.join(format_args!("{cell_name}_l{layer}"));
                let backward = RecurrentLayer { reverse: true, ..RecurrentLayer::new(self.cell) };
                let both = [
                    RecurrentLayer::new(self.cell).apply(builder, [scope.clone()], x)?,
                    backward.apply(builder, [scope.join("reverse")], x)?,
                ];
                x = builder.graph.apply(Concat { axis: 1 }, &both)?;
            }
            return Ok(x);
        }
        let bidirectional_count =
            if matches!(self.directions, Directions::BiUnidirectional) { 1 } else { self.layer_count };
        let mut stack =
            |name, reverse| self.apply_stack(builder, &scope.join(name), 1..=bidirectional_count, reverse, x);
        let both = [stack("bi", false)?, stack("bi_r", true)?];
        let concatenated = builder.graph.apply(Concat { axis: 1 }, &both)?;
        self.apply_stack(builder, scope, bidirectional_count + 1..=self.layer_count, false, concatenated)
    }

    fn apply_stack(
        &self,
        builder: &mut Builder<'_>,
        scope: &Name,
        layers: impl Iterator<Item = usize>,
        reverse: bool,
        mut x: Value,
    ) -> Result<Value> {
        for (index, number) in layers.enumerate() {
            let is_flipped = matches!(self.directions, Directions::Alternating) && index % 2 == 1;
            let layer = RecurrentLayer { reverse: reverse != is_flipped, ..RecurrentLayer::new(self.cell) };
            let output = if number == 1 {
                let later_scopes = (2..=self.cell_depth).map(|cell| scope.join(format_args!("cell{cell}")));
                layer.apply(builder, [scope.clone()].into_iter().chain(later_scopes), x)?
            } else {
                layer.apply(builder, iter_upper_cell_scopes(scope, number, self.cell_depth), x)?
            };
            x = builder.graph.add_optional(output, (self.has_skip_connections && index > 0).then_some(x))?;
        }
        Ok(x)
    }
}

impl Encoder for RecurrentEncoder {
    fn words(&self) -> Option<usize> {
        Some(self.embedding.vocab_size)
    }

    fn encode(&self, builder: &mut Builder<'_>, scope: &Name, ids: Value) -> Result<Value> {
        let embedded = self.embedding.apply(builder, scope, ids)?;
        self.apply_layers(builder, scope, embedded)
    }
}
