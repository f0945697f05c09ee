use serde::{Deserialize, Serialize};

use crate::{Call, DType, Dim, Inferred, Op, Operands, Result, Tensor, Type, require};

/// Each token's position in its sequence, as i32. Only the input's ragged first dimension is used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Positions;

impl Op for Positions {
    const NAME: &str = "positions";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        require!(matches!(x.dims.first(), Some(Dim::Ragged(_))), "the first dimension must be ragged");
        Ok(vec![Type::new(DType::I32, [x.dims[0].clone()])])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let positions: Vec<_> = call.extents.sequences(&call.types[0].dims[0])?.positions().map(|p| p as i32).collect();
        Ok(vec![Tensor::new([positions.len()], positions)])
    }
}

/// Encodes positions `i32 [n]` as `[n, width]`: sines, then cosines, of `position · 10000^(-i / exponent_divisor)`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sinusoids {
    /// An even number of columns.
    pub width: usize,
    /// `width / 2 - 1` in Marian, but `width / 2` in Hugging Face's port of it.
    pub exponent_divisor: usize,
}

impl Sinusoids {
    /// Computes the encoding of one `position`.
    pub fn encode_position(&self, position: i32) -> impl Iterator<Item = f32> {
        let angles = (0..self.width / 2)
            .map(move |i| position as f64 * 1e4_f64.powf(-(i as f64) / self.exponent_divisor as f64));
        angles.clone().map(f64::sin).chain(angles.map(f64::cos)).map(|value| value as f32)
    }
}

impl Op for Sinusoids {
    const NAME: &str = "sinusoids";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [positions] = operands.exactly()?;
        require!(positions.dtype == DType::I32 && positions.rank() == 1, "expected a vector of i32");
        require!(
            self.width.is_multiple_of(2) && self.exponent_divisor > 0,
            "`width` must be even and `exponent_divisor` positive"
        );
        Ok(vec![Type::new(DType::F32, [positions.dims[0].clone(), self.width.into()])])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let rows: Vec<_> =
            call.inputs[0].as_slice().iter().flat_map(|&position| self.encode_position(position)).collect();
        Ok(vec![Tensor::new(call.result_shape()?, rows)])
    }
}
