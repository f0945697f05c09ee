use serde::{Deserialize, Serialize};

use super::Attention;
use crate::{
    Backward, Call, Continuation, ContinuationResult, DType, Dim, Inferred, LayoutRule, Op, Operands, Result, Tensor,
    Type, require,
};

/// Bahdanau attention: the score of a query and a key is `tanh(query + key) · vector`.
///
/// Inputs: queries `[~a, d]`, keys `[~b or ^b, d]`, values `[~b or ^b, width]` and the vector `[d]`.
/// The result is `[~a, width]`, the sum of the values weighted by the softmax of the scores, or zeros if there are no
/// keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AdditiveAttention {
    /// If set, the attention weights are a second result with this many columns, truncated or padded with zeros.
    pub weights: Option<Dim>,
}

impl Op for AdditiveAttention {
    const NAME: &str = "additive_attention";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [queries, keys, values, vector] = operands.exactly()?;
        require!(operands.types.iter().all(|ty| ty.dtype == DType::F32), "expected f32 inputs");
        let ([rows @ Dim::Ragged(_), Dim::Fixed(key_dim @ 1..)], [key_axis, width @ Dim::Fixed(1..)]) =
            (&queries.dims[..], &values.dims[..])
        else {
            return Err("the queries and values must be ragged rows".into());
        };
        require!(key_axis.sequences().is_some(), "the values must be ragged rows");
        require!(*keys == values.with_dim(1, *key_dim), "there must be a key of {key_dim} for each value");
        require!(*vector == Type::new(DType::F32, [*key_dim]), "the vector must be f32[{key_dim}]");
        let result = |columns: &Dim| Type::new(DType::F32, [rows.clone(), columns.clone()]);
        Ok([width].into_iter().chain(&self.weights).map(result).collect())
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let key_axis = &call.types[1].dims[0];
        let [query_sequences, key_sequences] =
            Attention::get_sequence_pair(call.extents, &call.types[0].dims[0], key_axis)?;
        let row = |input: usize, row: usize| {
            let width = call.inputs[input].shape().last().copied().unwrap_or_default();
            call.inputs[input].as_slice::<f32>()[row * width..][..width].iter().map(|&x| f64::from(x))
        };
        let (width, weight_column_count) =
            (call.inputs[2].shape()[1], self.weights.as_ref().map(|dim| call.extents.resolve_size(dim)));
        let weight_column_count = weight_column_count.transpose()?.unwrap_or(0);
        let [mut context, mut weights] = [width, weight_column_count]
            .map(|columns| Tensor::zeros(DType::F64, [query_sequences.token_count(), columns]));

        let mut keys = 0..0;
        for sequence in 0..query_sequences.len() {
            let is_history = matches!(key_axis, Dim::History(_));
            let key_count = if is_history {
                key_sequences.history(sequence).len()
            } else {
                key_sequences.token_range(sequence).len()
            };
            keys = keys.end..keys.end + key_count;
            for query in query_sequences.token_range(sequence) {
                let score =
                    |key| row(0, query).zip(row(1, key)).zip(row(3, 0)).map(|((q, k), v)| (q + k).tanh() * v).sum();
                let scores: Vec<f64> = keys.clone().map(score).collect();
                for (key_index, score) in scores.iter().enumerate() {
                    let weight = 1.0 / scores.iter().map(|other_score| (other_score - score).exp()).sum::<f64>();
                    let sums = &mut context.as_mut_slice::<f64>()[query * width..];
                    sums.iter_mut().zip(row(2, keys.start + key_index)).for_each(|(sum, value)| *sum += weight * value);
                    if key_index < weight_column_count {
                        weights.as_mut_slice()[query * weight_column_count + key_index] = weight;
                    }
                }
            }
        }
        Ok([context, weights].iter().take(call.results.len()).map(|result| result.cast(DType::F32)).collect())
    }

    fn continuation(&self, step: Continuation<'_>) -> ContinuationResult {
        if step.is_new_tokens(step.inputs[1]) {
            Err(Continuation::make_error("self-attention must be causal"))
        } else {
            Ok(None)
        }
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let dy = [backward.gradient()?].into_iter().chain(backward.gradients.get(1).copied().flatten());
        backward.accumulate_results(
            AdditiveAttentionGradient,
            &backward.inputs.iter().copied().chain(dy).collect::<Vec<_>>(),
        )
    }
}

/// The gradients of the four inputs of an [`AdditiveAttention`] over full sequences.
///
/// Inputs: those four, the gradient of its first result, and optionally that of its weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdditiveAttentionGradient;

impl Op for AdditiveAttentionGradient {
    const NAME: &str = "additive_attention_gradient";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let (types, gradients) = operands.types.split_at_checked(4).ok_or("too few inputs")?;
        let weights = gradients.get(1).and_then(|weights| weights.dims.last()).cloned();
        let results = AdditiveAttention { weights }.infer(Operands { types, ..operands })?;
        require!(results.iter().eq(gradients.iter().copied()), "the gradients must have the types of the results");
        require!(matches!(types[1].dims[0], Dim::Ragged(_)), "the keys must be full sequences");
        Ok(types.iter().map(|&ty| ty.clone()).collect())
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(4)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let [query_sequences, key_sequences] =
            Attention::get_sequence_pair(call.extents, &call.types[0].dims[0], &call.types[1].dims[0])?;
        let width = |input: usize| call.inputs[input].shape().last().copied().unwrap_or_default();
        let get = |input: usize, row: usize, index: usize| {
            f64::from(call.inputs[input].as_slice::<f32>()[row * width(input) + index])
        };
        let mut sums: Vec<_> = call.inputs[..4].iter().map(|input| vec![0.0; input.len()]).collect();
        for (query, keys) in (0..query_sequences.len()).flat_map(|index| {
            query_sequences.token_range(index).map(move |query| (query, key_sequences.token_range(index)))
        }) {
            let activation = |key, index| (get(0, query, index) + get(1, key, index)).tanh();
            let scores: Vec<f64> = keys
                .clone()
                .map(|key| (0..width(0)).map(|index| activation(key, index) * get(3, 0, index)).sum())
                .collect();
            let weight = |key: usize| {
                1.0 / scores.iter().map(|other_score| (other_score - scores[key - keys.start]).exp()).sum::<f64>()
            };
            let weight_gradient = |key: usize| {
                let has_direct_gradient = call.inputs.len() > 5 && key - keys.start < width(5);
                let direct = if has_direct_gradient { get(5, query, key - keys.start) } else { 0.0 };
                direct + (0..width(2)).map(|index| get(4, query, index) * get(2, key, index)).sum::<f64>()
            };
            let mean: f64 = keys.clone().map(|key| weight(key) * weight_gradient(key)).sum();
            for key in keys.clone() {
                let (weight, centered_gradient) = (weight(key), weight_gradient(key) - mean);
                (0..width(2)).for_each(|index| sums[2][key * width(2) + index] += weight * get(4, query, index));
                for index in 0..width(0) {
                    let preactivation_gradient =
                        weight * centered_gradient * get(3, 0, index) * (1.0 - activation(key, index).powi(2));
                    sums[0][query * width(0) + index] += preactivation_gradient;
                    sums[1][key * width(0) + index] += preactivation_gradient;
                    sums[3][index] += weight * centered_gradient * activation(key, index);
                }
            }
        }
        Ok(call
            .inputs
            .iter()
            .zip(sums)
            .map(|(input, sums)| Tensor::new(input.shape(), sums).cast(DType::F32))
            .collect())
    }
}
