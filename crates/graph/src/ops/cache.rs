//! The ops that write and read per-token caches, such as the KV cache.

use serde::{Deserialize, Serialize};

use crate::{Call, DType, Dim, Inferred, LayoutRule, Op, Operands, Result, Symbol, Tensor, Type, require};

/// Writes the rows `f32 [~name, width]` to their tokens' cache rows, and returns the full history `[^name, width]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CacheWrite {
    /// The cache's name.
    pub cache: String,
}

impl Op for CacheWrite {
    const NAME: &str = "cache_write";
    const STATEFUL: bool = true;

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        let [Dim::Ragged(name), Dim::Fixed(width)] = &x.dims[..] else { return Err("expected ragged rows".into()) };
        require!(x.dtype == DType::F32 && *width > 0, "expected rows of f32");
        Ok(vec![x.with_dim(0, Dim::History(name.clone()))])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (x, sequences) = (&call.inputs[0], call.extents.sequences(&call.types[0].dims[0])?);
        if sequences.new_cache_rows().count() != sequences.token_count() {
            return Err(Self::make_error("the sequences have no cache rows"));
        }
        let rows = x.as_slice::<f32>().chunks(x.shape()[1]).map(<[f32]>::to_vec);
        call.state.0.entry(self.cache.clone()).or_default().extend(sequences.new_cache_rows().zip(rows));
        read_history(&self.cache, call)
    }
}

/// Reads the history `[^sequences, width]` that [`CacheWrite`] stored in earlier runs, possibly of another graph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CacheRead {
    /// The cache's name.
    pub cache: String,
    /// The ragged dimension whose histories are read.
    pub sequences: Symbol,
    /// The length of a row.
    pub width: usize,
}

impl Op for CacheRead {
    const NAME: &str = "cache_read";
    const STATEFUL: bool = true;

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [] = operands.exactly()?;
        Ok(vec![Type::new(DType::F32, [Dim::History(self.sequences.clone()), self.width.into()])])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        read_history(&self.cache, call)
    }
}

fn read_history(cache: &str, call: &Call<'_>) -> Result<Vec<Tensor>> {
    let (sequences, shape) = (call.extents.sequences(&call.results[0].dims[0])?, call.result_shape()?);
    let mut rows = Vec::new();
    for id in (0..sequences.len()).flat_map(|sequence| sequences.history(sequence)) {
        let row = call.state.0.get(cache).and_then(|rows| rows.get(id)).filter(|row| row.len() == shape[1]);
        rows.extend_from_slice(row.ok_or_else(|| CacheRead::make_error(format!("cache `{cache}` has no row {id}")))?);
    }
    Ok(vec![Tensor::new(shape, rows)])
}
