//! Attention for training: dropout on the attention weights, and the gradient.

use serde::{Deserialize, Serialize};

use super::{Attention, Dropout};
use crate::{
    Backward, Call, Continuation, ContinuationResult, DType, Dim, Inferred, LayoutRule, Op, Operands, Result, Tensor,
    require,
};

/// [`Attention`] over full sequences with [`Dropout`] on its weights. Inputs: those of the attention, then the dropout
/// key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct DropoutAttention {
    pub attention: Attention,
    pub dropout: Dropout,
}

impl DropoutAttention {
    /// The index of a weight in the dropout mask is `(query row · head_count + head) · MASK_ROW_STRIDE + key position`.
    pub const MASK_ROW_STRIDE: usize = 4096;
}

impl Op for DropoutAttention {
    const NAME: &str = "dropout_attention";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        infer_full_sequence_attention(&self.attention, Some(self.dropout), operands)
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (key, inputs) = call.inputs.split_last().expect("the type rule requires a key");
        self.attention.compute_output(call, inputs, Some(self.dropout.make_mask(key)))
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        backward.accumulate_gradient_op(AttentionGradient {
            attention: self.attention.clone(),
            dropout: Some(self.dropout),
        })
    }

    fn continuation(&self, step: Continuation<'_>) -> ContinuationResult {
        step.require_full_sequences(Self::NAME)
    }
}

fn infer_full_sequence_attention(attention: &Attention, dropout: Option<Dropout>, operands: Operands<'_>) -> Inferred {
    let mut types = operands.types;
    if let Some(dropout) = dropout {
        dropout.validate(types.split_off_last().ok_or("expected a dropout key")?)?;
    }
    let results = attention.infer(Operands { types, ..operands })?;
    require!(matches!(types[1].dims[0], Dim::Ragged(_)), "the keys must be full sequences");
    Ok(results)
}

/// The gradients of an attention's queries, keys, values and any bias.
///
/// Inputs: those of the [`Attention`] or [`DropoutAttention`], then the gradient of its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct AttentionGradient {
    pub attention: Attention,
    pub dropout: Option<Dropout>,
}

impl Op for AttentionGradient {
    const NAME: &str = "attention_gradient";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let (&dy, types) = operands.types.split_last().ok_or("too few inputs")?;
        let result =
            infer_full_sequence_attention(&self.attention, self.dropout, Operands { types, ..operands })?.remove(0);
        require!(*dy == result, "the gradient must be {result}");
        Ok(types.iter().filter(|ty| ty.dtype == DType::F32).map(|&ty| ty.clone()).collect())
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(3)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (inputs, rest) = call.inputs.split_at(call.results.len());
        let (mask, head_count) = (self.dropout.map(|dropout| dropout.make_mask(&rest[0])), self.attention.head_count);
        let [queries, keys, values, dy] =
            [&inputs[0], &inputs[1], &inputs[2], &rest[rest.len() - 1]].map(|x| x.cast(DType::F64));
        let [queries, keys, values, dy] = [&queries, &keys, &values, &dy].map(Tensor::as_slice::<f64>);
        let mut sums: Vec<_> = inputs.iter().map(|input| vec![0.0; input.len()]).collect();
        let (head_dim, scale) = (inputs[0].shape()[1] / head_count, f64::from(self.attention.scale));
        self.attention.for_each_query_head(call, inputs, mask, |query, entries| {
            let weight_gradient =
                |key: usize| (0..head_dim).map(|index| dy[query + index] * values[key + index]).sum::<f64>();
            let mean: f64 = entries
                .iter()
                .map(|entry| entry.weight * entry.dropout_factor * weight_gradient(entry.key_offset))
                .sum();
            for entry in entries {
                let score_gradient = entry.weight * (entry.dropout_factor * weight_gradient(entry.key_offset) - mean);
                for index in 0..head_dim {
                    sums[0][query + index] += score_gradient * scale * keys[entry.key_offset + index];
                    sums[1][entry.key_offset + index] += score_gradient * scale * queries[query + index];
                    sums[2][entry.key_offset + index] += entry.weight * entry.dropout_factor * dy[query + index];
                }
                entry.bias_index.into_iter().for_each(|index| sums[3][index] += score_gradient);
            }
        })?;
        Ok(inputs.iter().zip(sums).map(|(input, sums)| Tensor::new(input.shape(), sums).cast(DType::F32)).collect())
    }
}
