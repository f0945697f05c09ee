use tolka_graph::ops::{Lookup, Positions, Sinusoids, Slice};
use tolka_graph::{Tensor, Value};

use super::apply_scale;
use crate::builder::Builder;
use crate::error::Result;
use crate::weights::{Name, WeightRole};

/// Maps token ids to embeddings.
pub struct Embedding {
    pub table: Name,
    pub vocab_size: usize,
    pub width: usize,
    /// Multiplies the token embeddings, before positions are added.
    pub scale: Option<f32>,
    pub positions: Option<PositionEncoding>,
    /// The row count of the token type embeddings. If set, the graph gains one of the
    /// [`SEGMENTS`](crate::SEGMENTS) inputs.
    pub segment_count: Option<usize>,
}

pub enum PositionEncoding {
    Sinusoids(Sinusoids),
    /// A table that the file stores.
    Stored {
        row_count: usize,
        /// The row of position 0.
        offset: usize,
    },
    /// A table of Marian's sinusoids whose positions start at `offset`, as in fairseq and OpenNMT-tf.
    OffsetSinusoids {
        row_count: usize,
        offset: usize,
    },
}

impl PositionEncoding {
    /// An upper bound on the row count of a [`Self::OffsetSinusoids`] table.
    pub const MAX_COMPUTED_ROWS: usize = 1 << 14;
}

impl Embedding {
    pub fn apply(&self, builder: &mut Builder<'_>, scope: &Name, ids: Value) -> Result<Value> {
        let table = builder.table(&self.table, self.vocab_size, self.width)?;
        let embedded = builder.graph.apply(Lookup, &[table, ids])?;
        let embedded = builder.drop_tokens(scope, embedded)?;
        let mut embedded = apply_scale(builder, embedded, self.scale)?;
        if let Some(row_count) = self.segment_count {
            let ty = builder.graph.ty(ids).clone();
            let name = format!("{}_segments", ty.dims[0].sequences().expect("ids are ragged"));
            let segments = builder.graph.input(&name, ty)?;
            let table = builder.table(&scope.with_role(WeightRole::TokenTypeEmbedding), row_count, self.width)?;
            let types = builder.graph.apply(Lookup, &[table, segments])?;
            embedded = builder.graph.plus(embedded, types)?;
        }
        let Some(encoding) = &self.positions else { return Ok(embedded) };
        let positions = builder.graph.apply(Positions, &[ids])?;
        let encoding = match encoding {
            PositionEncoding::Sinusoids(sinusoids) => builder.graph.apply(sinusoids.clone(), &[positions])?,
            &PositionEncoding::OffsetSinusoids { row_count, offset } => {
                let offset_positions = Tensor::from_fn([row_count], |row| (offset + row) as i32);
                let offset_positions = builder.graph.constant(&scope.join("positions").to_string(), offset_positions);
                let sinusoids = Sinusoids { width: self.width, exponent_divisor: (self.width / 2).saturating_sub(1) };
                let table = builder.graph.apply(sinusoids, &[offset_positions])?;
                builder.graph.apply(Lookup, &[table, positions])?
            }
            &PositionEncoding::Stored { row_count, offset } => {
                let mut table =
                    builder.table(&scope.with_role(WeightRole::PositionEmbedding), row_count, self.width)?;
                if offset > 0 {
                    table = builder.graph.apply(Slice::new(0, offset..row_count), &[table])?;
                }
                builder.graph.apply(Lookup, &[table, positions])?
            }
        };
        Ok(builder.graph.plus(embedded, encoding)?)
    }
}
