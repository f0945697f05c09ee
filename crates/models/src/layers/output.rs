use tolka_graph::Value;

use super::apply_scale;
use super::dense::Dense;
use crate::builder::Builder;
use crate::error::Result;
use crate::weights::Name;

/// Projects states to a logit for each token or class.
pub struct OutputLayer {
    pub matrix: OutputMatrix,
    pub bias: Option<Name>,
    /// Multiplies the states.
    pub scale: Option<f32>,
}

pub enum OutputMatrix {
    /// A table with a row for each logit. A tied output layer names the token embeddings here.
    Rows(Name),
    /// A dense layer's matrix, with a column for each logit.
    Columns(Name),
}

impl OutputLayer {
    /// Creates a layer with no bias and no scale, whose matrix is `table`.
    pub fn new(table: Name) -> Self {
        Self { matrix: OutputMatrix::Rows(table), bias: None, scale: None }
    }

    pub fn apply(&self, builder: &mut Builder<'_>, x: Value, logit_count: usize) -> Result<Value> {
        let width = builder.get_width(x);
        let x = apply_scale(builder, x, self.scale)?;
        let matrix = match &self.matrix {
            OutputMatrix::Rows(name) => {
                let table = builder.table(name, logit_count, width)?;
                builder.graph.transpose_matrix(table)?
            }
            OutputMatrix::Columns(name) => builder.load_matrix(name, width, logit_count)?,
        };
        Dense::apply_matrix(builder, matrix, self.bias.as_ref(), x)
    }
}
