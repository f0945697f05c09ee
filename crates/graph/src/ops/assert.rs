use serde::{Deserialize, Serialize};

use crate::{Call, DType, Inferred, LayoutRule, Op, Operands, Result, Sizing, Tensor, require};

/// Fails the run unless all elements of its input are true. The result is the input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assert {
    /// The error message.
    pub reason: String,
}

impl Op for Assert {
    const NAME: &str = "assert";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        require!(x.dtype == DType::Bool, "expected bool");
        Ok(vec![x.clone()])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        if call.inputs[0].bytes().contains(&0) { Err(Self::make_error(&self.reason)) } else { Ok(call.inputs.to_vec()) }
    }

    fn sizing(&self) -> Sizing {
        Sizing::Decides
    }
}
