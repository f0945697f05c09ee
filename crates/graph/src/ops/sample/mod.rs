//! Token selection with per-row logits processors and sampling parameters.

mod encoding;
mod error;
mod rules;
mod sampling;

pub use error::SamplingError;
pub use rules::{SamplingRules, ScoredToken};
pub use sampling::{ExpKernel, Sampling};
use serde::{Deserialize, Serialize};

use super::{Linear, Precision};
use crate::{Call, DType, Dim, Graph, Inferred, Op, Operands, Result, Tensor, Type, Value, require};

/// [`TopK`](super::TopK) with per-row [`SamplingRules`], over the weighted sum of several models' log-probabilities.
///
/// Inputs: each model's logits `f32 [rows, vocab_size]`; `rules i32 [rows, SamplingRules::ENCODED_LEN]`; and `lists i32
/// [any]`. Results: `ids i32` and `scores f32`, both `[rows, max_top_k]` and padded with -1 and minus infinity; and
/// each model's score for those tokens, `f32 [rows, max_top_k, models]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SampleTokens {
    /// The results' second dimension, which must be at least the `result_count` of every row.
    pub max_top_k: Dim,
    /// The weight of each model.
    pub weights: Vec<f32>,
}

impl SampleTokens {
    /// Decodes the rules of each row from the op's last two inputs.
    pub fn decode_rules<'a>(
        [rules, lists]: [&'a Tensor; 2],
        vocab_size: usize,
        max_top_k: usize,
    ) -> Result<Vec<SamplingRules<'a>>> {
        let [rules, lists] = [rules, lists].map(|input| bytemuck::cast_slice::<i32, u32>(input.as_slice()));
        rules
            .chunks(SamplingRules::ENCODED_LEN)
            .map(|row| SamplingRules::decode(row, lists, vocab_size, max_top_k))
            .collect::<Result<_, _>>()
            .map_err(|error| Self::make_error(error.to_string()))
    }
}

impl Op for SampleTokens {
    const NAME: &str = "sample_tokens";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [models @ .., rules, lists] = operands.types else { return Err("expected rules and lists".into()) };
        require!(!models.is_empty() && models.len() == self.weights.len(), "expected one logits input per weight");
        let (DType::F32, [rows, Dim::Fixed(1..)]) = (models[0].dtype, &models[0].dims[..]) else {
            return Err("the logits must be rows of f32".into());
        };
        require!(models.iter().all(|logits| *logits == models[0]), "the logits must have the same type");
        require!(
            **rules == Type::new(DType::I32, [rows.clone(), SamplingRules::ENCODED_LEN.into()]),
            "expected rules per row"
        );
        require!(lists.dtype == DType::I32 && lists.rank() == 1, "the lists must be a vector of i32");
        let [ids, scores] =
            [DType::I32, DType::F32].map(|dtype| Type::new(dtype, [rows.clone(), self.max_top_k.clone()]));
        Ok(vec![ids, scores, Type::new(DType::F32, [rows.clone(), self.max_top_k.clone(), models.len().into()])])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let [models @ .., rules, lists] = call.inputs else { unreachable!("the type rule requires them") };
        let (shape, vocab_size) = (call.result_shape()?, models[0].shape()[1]);
        let (mut ids, mut scores) = (vec![-1; shape[0] * shape[1]], vec![f32::NEG_INFINITY; shape[0] * shape[1]]);
        let mut model_scores = vec![f32::NEG_INFINITY; ids.len() * models.len()];
        let all_ids: Vec<_> = (0..vocab_size as u32).collect();
        let rules = Self::decode_rules([rules, lists], vocab_size, shape[1])?;
        for (row, rules) in rules.iter().enumerate().filter(|(_, rules)| rules.result_count > 0) {
            let candidate_ids = if rules.candidate_ids.is_empty() { &all_ids } else { rules.candidate_ids };
            let mut candidates: Vec<_> = candidate_ids.iter().map(|&id| ScoredToken { id, score: 0.0 }).collect();
            let logits: Vec<_> =
                models.iter().map(|model| &model.as_slice::<f32>()[row * vocab_size..][..vocab_size]).collect();
            let log_sums: Vec<_> =
                logits.iter().map(|row| log_sum_exp(candidate_ids.iter().map(|&id| row[id as usize]))).collect();
            for ((logits, log_sum), weight) in logits.iter().zip(&log_sums).zip(&self.weights) {
                candidates
                    .iter_mut()
                    .for_each(|candidate| candidate.score += weight * (logits[candidate.id as usize] - log_sum));
            }
            let weighted_log_sum = log_sums.iter().zip(&self.weights).map(|(log_sum, weight)| log_sum * weight).sum();
            rules.apply(&mut candidates, weighted_log_sum, &|values, temperature| {
                values.iter_mut().for_each(|value| *value = (*value / temperature).exp());
            });
            for (index, candidate) in (row * shape[1]..).zip(candidates) {
                (ids[index], scores[index]) = (candidate.id as i32, candidate.score);
                for ((model_score, logits), log_sum) in
                    model_scores[index * models.len()..].iter_mut().zip(&logits).zip(&log_sums)
                {
                    *model_score = logits[candidate.id as usize] - if rules.returns_logits { 0.0 } else { *log_sum };
                }
            }
        }
        let model_scores = Tensor::new([shape[0], shape[1], models.len()], model_scores);
        Ok(vec![Tensor::new(shape.clone(), ids), Tensor::new(shape, scores), model_scores])
    }
}

fn log_sum_exp(logits: impl Iterator<Item = f32> + Clone) -> f32 {
    let max = logits.clone().fold(f32::NEG_INFINITY, f32::max);
    (f64::from(max) + logits.map(|logit| f64::from((logit - max).exp())).sum::<f64>().ln()) as f32
}

/// [`SampleTokens`] fused with one model's output layer `x · weightsᵀ + bias`, so that each row computes only the
/// logits that it needs.
///
/// Inputs: those of a [`Linear`] with no activation or combination, then the rules and the lists. It has the first two
/// results of [`SampleTokens`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct LinearSampleTokens {
    pub bias: bool,
    pub precision: Precision,
    pub max_top_k: Dim,
}

impl LinearSampleTokens {
    /// The linear layer that computes the logits.
    pub fn to_linear(&self) -> Linear {
        Linear { bias: self.bias, precision: self.precision, ..Linear::default() }
    }

    fn to_sample_tokens(&self) -> SampleTokens {
        SampleTokens { max_top_k: self.max_top_k.clone(), weights: vec![1.0] }
    }
}

impl Op for LinearSampleTokens {
    const NAME: &str = "linear_sample_tokens";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [linear_inputs @ .., rules, lists] = operands.types else { return Err("expected rules and lists".into()) };
        let logits = self.to_linear().infer(Operands { types: linear_inputs, ..operands })?;
        Ok(self.to_sample_tokens().infer(Operands { types: &[&logits[0], rules, lists], ..operands })?[..2].into())
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        let &[ref linear_inputs @ .., rules, lists] = inputs else { unreachable!("the type rule requires them") };
        let logits = graph.apply(self.to_linear(), linear_inputs)?;
        Ok(graph.apply_all(self.to_sample_tokens(), &[logits, rules, lists], Vec::new())?[..2].into())
    }
}
