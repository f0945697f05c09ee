use serde::{Deserialize, Serialize};

use super::Attention;
use super::indexing::infer_gradient_types;
use crate::{Backward, Call, DType, Dim, Inferred, LayoutRule, Op, Operands, Result, Sequences, Tensor, Type, require};

/// The softmax weights of a non-causal [`Attention`], averaged over its first `head_count` heads.
///
/// Inputs: the queries and keys. The result has one row of weights per query, padded with zeros.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttentionWeights {
    /// The attention.
    pub attention: Attention,
    /// The number of leading heads to average.
    pub head_count: usize,
    /// The result's second dimension, which must be at least the key count of every sequence.
    pub max_key_count: Dim,
}

impl AttentionWeights {
    /// Returns an error if `key_count` exceeds `max_key_count`.
    pub fn check_key_count(key_count: usize, max_key_count: usize) -> Result<()> {
        if key_count > max_key_count {
            Err(Self::make_error(format!("a sequence has more than {max_key_count} keys")))
        } else {
            Ok(())
        }
    }

    /// Adds the weights of one `query` to `out`. `keys` holds the keys of its sequence, in rows of `key_width`.
    fn accumulate_weights(&self, query: &[f32], keys: &[f32], key_width: usize, out: &mut [f32]) -> Result<()> {
        Self::check_key_count(keys.len() / key_width, out.len())?;
        let (head_dim, group_size) = (query.len() / self.attention.head_count, query.len() / key_width);
        for (head, query) in query.chunks(head_dim).take(self.head_count).enumerate() {
            let dot =
                |key: &[f32]| query.iter().zip(&key[head / group_size * head_dim..]).map(|(q, k)| q * k).sum::<f32>();
            let mut scores: Vec<_> = keys.chunks(key_width).map(|key| dot(key) * self.attention.scale).collect();
            let max_score = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            scores.iter_mut().for_each(|score| *score = (*score - max_score).exp());
            let total = scores.iter().sum::<f32>() * self.head_count as f32;
            out.iter_mut().zip(scores).for_each(|(weight, score)| *weight += score / total);
        }
        Ok(())
    }
}

impl Op for AttentionWeights {
    const NAME: &str = "attention_weights";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [queries, keys] = operands.exactly()?;
        self.attention.infer(Operands { types: &[queries, keys, keys], ..operands })?;
        require!(!self.attention.causal, "the attention must not be causal");
        require!(
            (1..=self.attention.head_count).contains(&self.head_count),
            "the attention has {} heads",
            self.attention.head_count
        );
        Ok(vec![Type::new(DType::F32, [queries.dims[0].clone(), self.max_key_count.clone()])])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let key_axis = &call.types[1].dims[0];
        let [query_sequences, key_sequences] =
            Attention::get_sequence_pair(call.extents, &call.types[0].dims[0], key_axis)?;
        let count_keys = |keys: &Sequences, index| {
            if let Dim::History(_) = key_axis { keys.history(index).len() } else { keys.token_range(index).len() }
        };
        let [width, key_width] = [0, 1].map(|input| call.inputs[input].shape()[1]);
        let [queries, mut rest] = [0, 1].map(|input| call.inputs[input].as_slice::<f32>());
        let mut result = Tensor::zeros(DType::F32, call.result_shape()?);
        let max_key_count = result.shape()[1];
        for sequence in 0..query_sequences.len() {
            let keys;
            (keys, rest) = rest.split_at(count_keys(key_sequences, sequence) * key_width);
            for row in query_sequences.token_range(sequence) {
                let out = &mut result.as_mut_slice()[row * max_key_count..][..max_key_count];
                self.accumulate_weights(&queries[row * width..][..width], keys, key_width, out)?;
            }
        }
        Ok(vec![result])
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        backward.accumulate_gradient_op(AttentionWeightsGradient { weights: self.clone() })
    }
}

/// The gradients of the queries and keys of [`AttentionWeights`]. Inputs: those, and the gradient of the weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct AttentionWeightsGradient {
    pub weights: AttentionWeights,
}

impl Op for AttentionWeightsGradient {
    const NAME: &str = "attention_weights_gradient";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        infer_gradient_types(&self.weights, operands)
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(2)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let AttentionWeights { attention, head_count, .. } = &self.weights;
        let [queries, keys, dy] = [0, 1, 2].map(|input| call.inputs[input].as_slice::<f32>());
        let [width, max_key_count] = [0, 2].map(|input| call.inputs[input].shape()[1]);
        let (head_dim, mut sums) =
            (width / attention.head_count, [0, 1].map(|input| Tensor::zeros(DType::F32, call.inputs[input].shape())));
        let [query_gradient, key_gradient] = sums.each_mut().map(Tensor::as_mut_slice::<f32>);
        attention.for_each_query_head(call, &call.inputs[..2], None, |query, entries| {
            let pairs = entries
                .iter()
                .zip(&dy[query / width * max_key_count..][..max_key_count])
                .filter(|_| query % width / head_dim < *head_count);
            let mean: f64 = pairs.clone().map(|(entry, &dy)| entry.weight * f64::from(dy)).sum();
            for (entry, &dy) in pairs {
                let dot_gradient =
                    (entry.weight * (f64::from(dy) - mean)) as f32 * attention.scale / *head_count as f32;
                for index in 0..head_dim {
                    query_gradient[query + index] += dot_gradient * keys[entry.key_offset + index];
                    key_gradient[entry.key_offset + index] += dot_gradient * queries[query + index];
                }
            }
        })?;
        Ok(sums.into())
    }
}
