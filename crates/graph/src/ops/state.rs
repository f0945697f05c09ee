//! The ops that carry a recurrent state, one row per sequence, from run to run.
//!
//! A state is stored in the cache row of a token, so a forked sequence shares it and a truncated sequence finds its
//! earlier state. These caches always hold f32, since a recurrence would accumulate rounding errors.

use serde::{Deserialize, Serialize};

use crate::{
    Call, DType, Dim, Extents, Inferred, LayoutRule, Op, Operands, Result, Sequences, Symbol, Tensor, Type, TypeError,
    require,
};

/// Stores `f32 [rows, width]` for [`StateRead`]. Its result is empty.
///
/// Ragged rows are stored at their tokens' cache rows. Otherwise there is one row per sequence, stored at its last
/// token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateWrite {
    /// The cache's name.
    pub cache: String,
    /// The ragged dimension whose tokens provide the cache rows.
    pub sequences: Symbol,
}

impl StateWrite {
    /// Calls `store` with the index and the cache row of each of the `rows`.
    pub fn for_each_row(&self, extents: &Extents, rows: &Dim, mut store: impl FnMut(usize, u32)) -> Result<()> {
        if rows.sequences().is_none() {
            let sequences = get_matching_sequences::<Self>(extents, &self.sequences, extents.resolve_size(rows)?)?;
            for row in 0..sequences.len() {
                sequences.history(row).last().into_iter().for_each(|&id| store(row, id));
            }
            return Ok(());
        }
        let sequences = extents.sequences(rows)?;
        if sequences.new_cache_rows().count() != sequences.token_count() {
            return Err(Self::make_error("the sequences have no cache rows"));
        }
        sequences.new_cache_rows().enumerate().for_each(|(row, id)| store(row, id));
        Ok(())
    }
}

impl Op for StateWrite {
    const NAME: &str = "state_write";
    const STATEFUL: bool = true;

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let rows = require_f32_rows(operands)?.dims[0].clone();
        require!(
            rows.sequences().is_none() || rows == Dim::Ragged(self.sequences.clone()),
            "{rows} does not match the attribute `sequences`"
        );
        Ok(vec![Type::new(DType::F32, [0])])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (x, width) = (call.inputs[0].as_slice::<f32>(), call.inputs[0].shape()[1]);
        let cache = call.state.0.entry(self.cache.clone()).or_default();
        self.for_each_row(call.extents, &call.types[0].dims[0], |row, id| {
            cache.insert(id, x[row * width..][..width].to_vec());
        })?;
        Ok(vec![Tensor::zeros(DType::F32, [0])])
    }
}

/// For each sequence, reads the row that [`StateWrite`] stored at its last token before this run. A sequence with no
/// earlier token gets its row of the input, the initial state `f32 [sequences, width]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateRead {
    /// The cache's name.
    pub cache: String,
    /// The ragged dimension whose sequences are continued.
    pub sequences: Symbol,
}

impl StateRead {
    /// Writes the state of each sequence to `result`. `get_cached_row` looks up a cache row by id.
    pub fn gather_states<'a>(
        &self,
        extents: &Extents,
        initial: &Tensor,
        get_cached_row: impl Fn(u32) -> Option<&'a [f32]>,
        result: &mut Tensor,
    ) -> Result<()> {
        let (sequences, width) =
            (get_matching_sequences::<Self>(extents, &self.sequences, initial.shape()[0])?, initial.shape()[1]);
        for (sequence, row) in result.as_mut_slice().chunks_mut(width).enumerate() {
            let missing = |id| Self::make_error(format!("cache `{}` has no row {id}", self.cache));
            row.copy_from_slice(match sequences.last_cached_row(sequence) {
                Some(id) => get_cached_row(id).filter(|row| row.len() == width).ok_or_else(|| missing(id))?,
                None => &initial.as_slice()[sequence * width..][..width],
            });
        }
        Ok(())
    }
}

impl Op for StateRead {
    const NAME: &str = "state_read";
    const STATEFUL: bool = true;

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let initial = require_f32_rows(operands)?;
        require!(initial.dims[0].sequences().is_none(), "expected one row per sequence");
        Ok(vec![initial.clone()])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (cache, mut result) = (call.state.0.get(&self.cache), call.inputs[0].clone());
        self.gather_states(call.extents, &call.inputs[0], |id| Some(cache?.get(&id)?), &mut result)?;
        Ok(vec![result])
    }
}

fn require_f32_rows(operands: Operands<'_>) -> Result<&Type, TypeError> {
    let [x] = operands.exactly()?;
    require!(x.dtype == DType::F32 && matches!(x.dims[..], [_, Dim::Fixed(1..)]), "expected rows of f32");
    Ok(x)
}

/// Returns the sequences of the dimension `name`, or an error unless there are `row_count` of them.
fn get_matching_sequences<'a, T: Op>(extents: &'a Extents, name: &Symbol, row_count: usize) -> Result<&'a Sequences> {
    match extents.sequences(&Dim::Ragged(name.clone()))? {
        sequences if sequences.len() == row_count => Ok(sequences),
        sequences => Err(T::make_error(format!("there are {row_count} rows for {} sequences", sequences.len()))),
    }
}
