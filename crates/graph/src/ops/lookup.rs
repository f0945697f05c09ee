use serde::{Deserialize, Serialize};

use super::Cast;
use super::indexing::copy_strided;
use crate::{Backward, Call, DType, Dim, Inferred, Op, Operands, Result, Tensor, Type, require};

/// Reads rows of a float table as f32: `table [rows, width]`, `ids i32 [n]` → `[n, width]`.
///
/// A negative id produces zeros, which Marian's decoders use as the start embedding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lookup;

impl Lookup {
    /// Returns the row index for `id` in a table of `row_count` rows, or `None` for a negative id.
    pub fn resolve_row(id: i32, row_count: usize) -> Result<Option<usize>> {
        match usize::try_from(id) {
            Ok(row) if row >= row_count => {
                Err(Self::make_error(format!("id {id} is outside a table of {row_count} rows")))
            }
            row => Ok(row.ok()),
        }
    }
}

impl Op for Lookup {
    const NAME: &str = "lookup";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [table, ids] = operands.exactly()?;
        require!(table.dtype.is_float() && table.rank() == 2, "the table must be a matrix of floats");
        require!(ids.dtype == DType::I32 && ids.rank() == 1, "the ids must be a vector of i32");
        Ok(vec![Type::new(DType::F32, [ids.dims[0].clone(), table.dims[1].clone()])])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (table, ids) = (&call.inputs[0], call.inputs[1].as_slice::<i32>());
        let width = table.shape()[1];
        let mut result = Tensor::zeros(DType::F32, [ids.len(), width]);
        for (to, &id) in result.as_mut_slice::<f32>().chunks_mut(width.max(1)).zip(ids) {
            if let Some(row) = Self::resolve_row(id, table.shape()[0])? {
                to.copy_from_slice(copy_strided(table, row * width, &[width], &[1]).cast(DType::F32).as_slice());
            }
        }
        Ok(vec![result])
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let (dy, table) = (backward.gradient()?, backward.graph.ty(backward.inputs[0]).clone());
        let term = backward.graph.apply(LookupGradient { rows: table.dims[0].clone() }, &[dy, backward.inputs[1]])?;
        if table.dtype == DType::F32 {
            backward.accumulate(0, term)
        } else {
            backward.accumulate_results(Cast { to: table.dtype }, &[term])
        }
    }
}

/// The gradient of a [`Lookup`]'s table: adds each row of the first input to the table row at its id.
///
/// Inputs: `f32 [n, width]`, the ids, and optionally an initial table to use instead of zeros.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LookupGradient {
    /// The table's first dimension.
    pub rows: Dim,
}

impl Op for LookupGradient {
    const NAME: &str = "lookup_gradient";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let ([dy, ids, initial @ ..], 2..=3) = (operands.types, operands.types.len()) else {
            return Err("expected rows, ids and optionally a table".into());
        };
        require!(dy.rank() == 2, "the rows must be a matrix");
        let table = dy.with_dim(0, self.rows.clone());
        require!(
            Lookup.infer(Operands { types: &[&table, ids], ..operands })?[0] == **dy,
            "expected a row of f32 for each id"
        );
        require!(initial.iter().all(|&ty| *ty == table), "the initial table must be {table}");
        Ok(vec![table])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let shape = call.result_shape()?;
        let mut table = call.inputs.get(2).cloned().unwrap_or_else(|| Tensor::zeros(DType::F32, shape.clone()));
        for (dy, &id) in call.inputs[0].as_slice::<f32>().chunks(shape[1].max(1)).zip(call.inputs[1].as_slice()) {
            if let Some(row) = Lookup::resolve_row(id, shape[0])? {
                table.as_mut_slice::<f32>()[row * shape[1]..].iter_mut().zip(dy).for_each(|(sum, dy)| *sum += dy);
            }
        }
        Ok(vec![table])
    }
}
