use serde::{Deserialize, Serialize};

use super::body_types::{get_input_types, get_output_types, have_same_dtypes_and_ranks, make_scalar_type};
use super::indexing::require_dense;
use crate::{
    Call, DType, Dim, Error, Extents, Inferred, LayoutRule, Op, Operands, Result, Sizing, Tensor, Type, check_memory,
    interpret, require,
};

/// Runs its one body while a condition holds, carrying states whose sizes may change.
///
/// | | Inputs | Outputs |
/// |---|---|---|
/// | op | max steps (i64), initial condition (bool), states, captured values | final states, stacked outputs |
/// | body | step index, true, states, captured values | next condition, next states, outputs |
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loop {
    /// The number of inputs that are loop-carried states.
    pub state_count: usize,
    /// The dimensions of each result. New symbols represent sizes that are known only at run time.
    pub dims: Vec<Vec<Dim>>,
}

impl Loop {
    /// A loop that exceeds this many steps is treated as infinite and fails.
    pub const MAX_STEPS: i64 = 1 << 22;

    /// Runs the loop on `inputs`, calling `body` for each step, and returns tensors of the types `results`.
    pub fn iterate<E: From<Error>>(
        &self,
        mut inputs: Vec<Tensor>,
        (results, extents): (&[Type], &Extents),
        mut body: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>, E>,
    ) -> Result<Vec<Tensor>, E> {
        let (max_steps, mut step_count) = (inputs[0].as_slice::<i64>()[0], 0);
        let mut stacks = vec![(None, Vec::new()); results.len() - self.state_count];
        while step_count < max_steps && inputs[1].bytes() != [0] {
            if step_count == Self::MAX_STEPS {
                return Err(Self::make_error(format!("the loop has not terminated after {step_count} steps")).into());
            }
            inputs[0].as_mut_slice()[0] = step_count;
            let mut outputs = body(&inputs)?.into_iter();
            inputs[1..2 + self.state_count].iter_mut().zip(&mut outputs).for_each(|(input, next)| *input = next);
            for ((shape, bytes), output) in stacks.iter_mut().zip(outputs) {
                if shape.get_or_insert_with(|| output.shape().to_vec()) != output.shape() {
                    return Err(Self::make_error("a stacked output changes its shape").into());
                }
                Tensor::check_size(DType::U8, &[bytes.len() + output.bytes().len()])?;
                if bytes.len() + output.bytes().len() > bytes.capacity() {
                    // The vector doubles its capacity, and is copied into a tensor at the end.
                    check_memory(4 * (bytes.len() + output.bytes().len()))?;
                }
                bytes.extend_from_slice(output.bytes());
            }
            step_count += 1;
        }
        let stacked = stacks.into_iter().zip(&results[self.state_count..]).map(|((shape, bytes), ty)| {
            let shape = shape
                .unwrap_or_else(|| ty.dims[1..].iter().map(|dim| extents.resolve_size(dim).unwrap_or(0)).collect());
            let mut stack = Tensor::zeros(ty.dtype, [vec![step_count as usize], shape].concat());
            stack.bytes_mut().copy_from_slice(&bytes);
            stack
        });
        Ok(inputs.drain(2..2 + self.state_count).chain(stacked).collect())
    }
}

impl Op for Loop {
    const NAME: &str = "loop";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [body] = operands.bodies else { return Err("expected one body".into()) };
        let (input_types, output_types, carried) =
            (get_input_types(body), get_output_types(body), self.state_count.saturating_add(2));
        let control = [&make_scalar_type(DType::I64), &make_scalar_type(DType::Bool)];
        require!(operands.types.starts_with(&control), "the first inputs must be an i64 and a bool scalar");
        require!(
            input_types.len() >= carried && have_same_dtypes_and_ranks(&input_types, operands.types.iter().copied()),
            "body inputs differ"
        );
        let has_loop_outputs = output_types.len() >= carried - 1
            && have_same_dtypes_and_ranks(&output_types[..carried - 1], input_types[1..carried].iter().copied());
        require!(has_loop_outputs, "the body must first return a bool scalar and the states");
        require!(self.dims.len() == output_types.len() - 1, "`dims` must have one entry per result");
        let mut results = Vec::new();
        for (index, (ty, dims)) in output_types[1..].iter().zip(&self.dims).enumerate() {
            require!(
                dims.len() == require_dense(ty)?.len() + usize::from(index >= self.state_count),
                "result {index} has the wrong rank"
            );
            results.push(Type::new(ty.dtype, dims.clone()));
        }
        Ok(results)
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::Inherit((2..).take(self.state_count).map(Some).collect())
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let body = |inputs: &[Tensor]| interpret(&call.bodies[0], inputs, call.extents, call.state);
        self.iterate(call.inputs.to_vec(), (call.results, call.extents), body)
    }

    fn sizing(&self) -> Sizing {
        Sizing::Decides
    }
}
