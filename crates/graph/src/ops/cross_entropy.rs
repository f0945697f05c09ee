use serde::{Deserialize, Serialize};

use super::FusedMatMul;
use crate::{
    Backward, Call, DType, Dim, Graph, Inferred, LayoutRule, Op, Operands, Result, Tensor, Type, Value, require,
};

/// The cross-entropy of the softmax of each row, summed.
///
/// Inputs: logits `f32 [n, classes]`, labels `i32 [n]` and optionally weights `f32 [n]`. Rows with a negative label are
/// ignored. Results: three scalars (the loss, the label count, and the number of labels whose logit is the row's
/// maximum), then the gradient of the loss for the logits, which adds little cost.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CrossEntropy {
    /// The fraction of each label's probability that is distributed uniformly over all classes.
    pub label_smoothing: f32,
}

impl CrossEntropy {
    /// Returns an error if a label is not below `class_count`.
    pub fn check_labels(labels: &[i32], class_count: usize) -> Result<()> {
        let invalid = labels.iter().find(|&&label| usize::try_from(label).is_ok_and(|label| label >= class_count));
        invalid.map_or(Ok(()), |label| {
            Err(Self::make_error(format!("label {label} is outside the {class_count} classes")))
        })
    }
}

impl Op for CrossEntropy {
    const NAME: &str = "cross_entropy";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let ([logits, labels, weights @ ..], 2..=3) = (operands.types, operands.types.len()) else {
            return Err("expected logits, labels and optionally weights".into());
        };
        let (DType::F32, [rows, Dim::Fixed(1..)]) = (logits.dtype, &logits.dims[..]) else {
            return Err("the logits must be a matrix of f32 with a fixed width".into());
        };
        require!(**labels == Type::new(DType::I32, [rows.clone()]), "the labels must be i32[{rows}]");
        require!(
            weights.iter().all(|&ty| *ty == Type::new(DType::F32, [rows.clone()])),
            "the weights must be f32[{rows}]"
        );
        let scalar = Type { dtype: DType::F32, dims: Vec::new() };
        Ok(vec![scalar.clone(), scalar.clone(), scalar, (*logits).clone()])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::Inherit(vec![None, None, None, Some(0)])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (mut logit_gradients, labels) = (call.inputs[0].cast(DType::F64), call.inputs[1].as_slice::<i32>());
        let (class_count, label_smoothing, mut totals) =
            (logit_gradients.shape()[1], f64::from(self.label_smoothing), [0.0; 3]);
        Self::check_labels(labels, class_count)?;
        for (index, row) in logit_gradients.as_mut_slice::<f64>().chunks_mut(class_count).enumerate() {
            let Ok(label) = usize::try_from(labels[index]) else {
                row.fill(0.0);
                continue;
            };
            let weight = call.inputs.get(2).map_or(1.0, |weights| f64::from(weights.as_slice::<f32>()[index]));
            let max_logit = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let log_sum_exp = max_logit + row.iter().map(|logit| (logit - max_logit).exp()).sum::<f64>().ln();
            totals[1] += 1.0;
            totals[2] += f64::from(row[label] == max_logit);
            for (class, logit) in row.iter_mut().enumerate() {
                let target = (1.0 - label_smoothing) * f64::from(class == label) + label_smoothing / class_count as f64;
                totals[0] += weight * target * (log_sum_exp - *logit);
                *logit = weight * ((*logit - log_sum_exp).exp() - target);
            }
        }
        Ok(totals
            .into_iter()
            .map(Tensor::scalar)
            .chain([logit_gradients])
            .map(|result| result.cast(DType::F32))
            .collect())
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        if backward.gradients[3].is_some() || backward.inputs.len() > 2 && backward.needs(2) {
            return Err(Self::make_error("only its loss has a gradient, and only for the logits"));
        }
        let (Some(dy), logit_gradients) = (backward.gradients[0], backward.results[3]) else { return Ok(()) };
        let term =
            if backward.graph.is_one(dy) { logit_gradients } else { backward.graph.times(logit_gradients, dy)? };
        backward.accumulate(0, term)
    }
}

/// [`CrossEntropy`] fused with a [`FusedMatMul`], so that the gradient overwrites the logits in place. A pass creates
/// it.
///
/// Inputs: those of the matmul, then the labels and any weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct MatMulCrossEntropy {
    pub matmul: FusedMatMul,
    pub loss: CrossEntropy,
}

impl Op for MatMulCrossEntropy {
    const NAME: &str = "matmul_cross_entropy";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let (matmul_inputs, rest) =
            operands.types.split_at_checked(self.matmul.input_count()).ok_or("too few inputs")?;
        let logits = self.matmul.infer(Operands { types: matmul_inputs, ..operands })?;
        self.loss.infer(Operands { types: &[&[&logits[0]], rest].concat(), ..operands })
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        let (matmul_inputs, rest) = inputs.split_at(self.matmul.input_count());
        let logits = graph.apply(self.matmul, matmul_inputs)?;
        graph.apply_all(self.loss, &[&[logits], rest].concat(), Vec::new())
    }
}
