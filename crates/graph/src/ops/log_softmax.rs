use serde::{Deserialize, Serialize};

use super::unary::infer_float_unary;
use super::{Binary, Reduce, Reduction, Unary};
use crate::{Graph, Inferred, LayoutRule, Op, Operands, Result, Value, require};

/// Turns logits into log-probabilities, along the last dimension.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogSoftmax;

impl Op for LogSoftmax {
    const NAME: &str = "log_softmax";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let types = infer_float_unary(operands)?;
        require!(types[0].width().is_some(), "the last dimension must be fixed");
        Ok(types)
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        let axis = graph.ty(inputs[0]).rank() - 1;
        let max = graph.apply(Reduce::new(Reduction::Max, axis), inputs)?;
        let shifted = graph.apply(Binary::Sub, &[inputs[0], max])?;
        let exponentials = graph.apply(Unary::Exp, &[shifted])?;
        let sum = graph.apply(Reduce::new(Reduction::Sum, axis), &[exponentials])?;
        let log_sum = graph.apply(Unary::Log, &[sum])?;
        Ok(vec![graph.apply(Binary::Sub, &[shifted, log_sum])?])
    }
}
