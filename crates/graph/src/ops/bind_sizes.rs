use serde::{Deserialize, Serialize};

use crate::{Call, DType, Dim, Inferred, Op, Operands, Result, Size, Sizing, Symbol, Tensor, Type, require};

/// Binds symbolic sizes to the elements of an i64 vector, clamped to [`Size::LIMIT`].
///
/// The result is empty. Its dimensions are 0, followed by those sizes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BindSizes {
    /// The name of each size.
    pub names: Vec<Symbol>,
    /// Whether elements may be negative. Each element then has two names, and equals the first size minus the second.
    pub signed: bool,
}

impl Op for BindSizes {
    const NAME: &str = "bind_sizes";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let ([x], per_element) = (operands.exactly()?, 1 + usize::from(self.signed));
        let expected = Type::new(DType::I64, [self.names.len() / per_element]);
        require!(*x == expected && self.names.len().is_multiple_of(per_element), "expected {expected}");
        let names = self.names.iter().cloned().map(Dim::Symbolic);
        Ok(vec![Type::new(DType::U8, [Dim::Fixed(0)].into_iter().chain(names))])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let mut shape = vec![0];
        for value in call.inputs[0].as_slice::<i64>().iter().map(|&value| value.clamp(-Size::LIMIT, Size::LIMIT)) {
            if value < 0 && !self.signed {
                return Err(Self::make_error(format!("{value} is not a size")));
            }
            shape.push(value.max(0) as usize);
            shape.extend(self.signed.then_some((-value).max(0) as usize));
        }
        Ok(vec![Tensor::zeros(DType::U8, shape)])
    }

    fn sizing(&self) -> Sizing {
        Sizing::Decides
    }
}
