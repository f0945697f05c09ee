use serde::{Deserialize, Serialize};

use super::body_types::{get_input_types, get_output_types, have_same_dtypes_and_ranks, make_scalar_type};
use crate::{Call, DType, Dim, Inferred, Op, Operands, Result, Sizing, Tensor, Type, interpret, require};

/// Runs its first body if its first input, a bool scalar, is true, and otherwise its second body.
///
/// Both bodies take the remaining inputs and return the op's results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct If {
    /// The dimensions of each result. Where the bodies differ, a new symbol represents the run-time size.
    pub dims: Vec<Vec<Dim>>,
}

impl Op for If {
    const NAME: &str = "if";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [then, _] = operands.bodies else { return Err("expected two bodies".into()) };
        let (&condition, captured) = operands.types.split_first().ok_or("expected a condition")?;
        require!(*condition == make_scalar_type(DType::Bool), "the condition must be a bool scalar");
        let results =
            get_output_types(then).into_iter().zip(&self.dims).map(|(ty, dims)| Type::new(ty.dtype, dims.clone()));
        let results: Vec<_> = results.collect();
        for body in operands.bodies {
            require!(get_input_types(body) == captured, "each body must take the inputs after the condition");
            require!(
                have_same_dtypes_and_ranks(&get_output_types(body), &results),
                "each body must return the dtypes and ranks of the results"
            );
        }
        Ok(results)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let body = &call.bodies[usize::from(call.inputs[0].bytes() == [0])];
        interpret(body, &call.inputs[1..], call.extents, call.state)
    }

    fn sizing(&self) -> Sizing {
        Sizing::Decides
    }
}
