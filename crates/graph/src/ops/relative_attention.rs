use serde::{Deserialize, Serialize};

use super::attention::{Attention, AttentionEntry};
use crate::{
    Call, Continuation, ContinuationResult, DType, Dim, Inferred, LayoutRule, Op, Operands, Result, Tensor, require,
};

/// Self-attention with the relative positions of Shaw, Uszkoreit and Vaswani (2018).
///
/// Inputs: queries, keys and values as for [`Attention`], all of the same width; then two tables `[2 · R + 1,
/// head_dim]`, where `R` is the maximum relative distance. Their rows `clamp(key position - query position, ±R) + R`
/// are added to each head of the key and of the value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RelativeAttention {
    /// The head count, scale and causal flag.
    pub attention: Attention,
}

impl Op for RelativeAttention {
    const NAME: &str = "relative_attention";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [queries, keys, _, key_table, value_table] = operands.exactly()?;
        let result = self.attention.infer(Operands { types: &operands.types[..3], ..operands })?;
        require!(queries.dims[0].sequences() == keys.dims[0].sequences(), "relative positions require self-attention");
        require!(queries.width() == keys.width(), "the queries and the keys must have the same width");
        let head_dim = queries.width().map(|width| width / self.attention.head_count);
        let has_valid_shape =
            matches!(key_table.dims[..], [Dim::Fixed(rows), Dim::Fixed(n)] if rows % 2 == 1 && Some(n) == head_dim);
        let have_same_type = key_table == value_table && key_table.dtype == DType::F32;
        require!(
            has_valid_shape && have_same_type,
            "both tables must be f32[rows, head_dim] with the same odd row count"
        );
        Ok(result)
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let [queries, _, values, key_table, value_table] =
            std::array::from_fn(|index| call.inputs[index].as_slice::<f32>());
        let (max_distance, head_dim) = (call.inputs[3].shape()[0] as isize / 2, call.inputs[3].shape()[1]);
        let mut result = Tensor::zeros(DType::F64, call.inputs[0].shape());
        self.attention.for_each_query_head(call, &call.inputs[..3], None, |query, entries| {
            let row =
                |distance: isize| (distance.clamp(-max_distance, max_distance) + max_distance) as usize * head_dim;
            let score = |entry: &AttentionEntry| {
                let pairs = queries[query..][..head_dim].iter().zip(&key_table[row(entry.distance)..]);
                entry.score
                    + pairs.map(|(&q, &k)| f64::from(q) * f64::from(k)).sum::<f64>() * f64::from(self.attention.scale)
            };
            let max_score = entries.iter().map(score).fold(f64::NEG_INFINITY, f64::max);
            let total: f64 = entries.iter().map(|entry| (score(entry) - max_score).exp()).sum();
            for entry in entries {
                let (weight, terms) = ((score(entry) - max_score).exp() / total, &value_table[row(entry.distance)..]);
                let sums = result.as_mut_slice::<f64>()[query..][..head_dim].iter_mut();
                for ((sum, &value), &term) in sums.zip(&values[entry.key_offset..]).zip(terms) {
                    *sum += weight * (f64::from(value) + f64::from(term));
                }
            }
        })?;
        Ok(vec![result.cast(DType::F32)])
    }

    fn continuation(&self, step: Continuation<'_>) -> ContinuationResult {
        self.attention.build_cached_attention(self.clone(), step)
    }
}
