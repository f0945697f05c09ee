use serde::{Deserialize, Serialize};

use super::{AttentionGradient, CacheWrite, DropoutAttention, DropoutMask};
use crate::{
    Backward, Call, Continuation, ContinuationResult, DType, Dim, Extents, Inferred, LayoutRule, Op, Operands, Result,
    Sequences, Tensor, require,
};

/// Scaled dot-product attention, in which each query sequence attends to the corresponding key sequence.
///
/// Inputs: queries `[~a, head_count · head_dim]`; keys and values `[~b or ^b, kv_head_count · head_dim]`; and
/// optionally a relative position bias `[2 · R + 1, head_count]`, where `R` is the maximum relative distance. Its row
/// `clamp(key position - query position, ±R) + R` is added to each score. Each head is a contiguous range of columns.
/// The queries are aligned with the last positions of the keys. A query without keys produces zeros.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attention {
    /// The number of query heads, which must be a multiple of the number of key and value heads.
    pub head_count: usize,
    /// Multiplies each dot product.
    pub scale: f32,
    /// Whether a query attends only to the keys up to its own position.
    pub causal: bool,
}

impl Attention {
    /// Returns the sequences of the dimensions `queries` and `keys`, which must be equal in number.
    pub fn get_sequence_pair<'a>(extents: &'a Extents, queries: &Dim, keys: &Dim) -> Result<[&'a Sequences; 2]> {
        let pair = [extents.sequences(queries)?, extents.sequences(keys)?];
        match pair.map(Sequences::len) {
            [a, b] if a != b => Err(Self::make_error(format!("{queries} has {a} sequences, but {keys} has {b}"))),
            _ => Ok(pair),
        }
    }

    /// Writes the new keys and values (inputs 1 and 2) to the KV cache, and applies `op` to the cached histories.
    pub(super) fn build_cached_attention(&self, op: impl Op, step: Continuation<'_>) -> ContinuationResult {
        if !step.is_new_tokens(step.inputs[1]) {
            return Ok(None);
        }
        if !self.causal {
            return Err(Continuation::make_error("self-attention must be causal"));
        }
        let mut inputs = step.inputs.to_vec();
        for (input, prefix) in inputs[1..3].iter_mut().zip(["keys", "values"]) {
            *input = step.graph.apply(CacheWrite { cache: step.make_cache_name(prefix) }, &[*input])?;
        }
        step.graph.apply_all(op, &inputs, Vec::new()).map(Some)
    }

    /// Computes the attention output for `inputs`, a prefix of `call.inputs`, with an optional dropout `mask` on the
    /// weights.
    pub(super) fn compute_output(
        &self,
        call: &Call<'_>,
        inputs: &[Tensor],
        mask: Option<DropoutMask>,
    ) -> Result<Vec<Tensor>> {
        let (mut result, head_dim) =
            (Tensor::zeros(DType::F64, inputs[0].shape()), inputs[0].shape()[1] / self.head_count);
        self.for_each_query_head(call, inputs, mask, |query, entries| {
            for entry in entries {
                let pairs = result.as_mut_slice::<f64>()[query..][..head_dim]
                    .iter_mut()
                    .zip(&inputs[2].as_slice::<f32>()[entry.key_offset..]);
                pairs.for_each(|(sum, &value)| *sum += entry.weight * entry.dropout_factor * f64::from(value));
            }
        })?;
        Ok(vec![result.cast(DType::F32)])
    }

    /// Calls `visit` for each head of each query, with the offset of its first element and an entry per attended key.
    pub(super) fn for_each_query_head(
        &self,
        call: &Call<'_>,
        inputs: &[Tensor],
        mask: Option<DropoutMask>,
        mut visit: impl FnMut(usize, &[AttentionEntry]),
    ) -> Result<()> {
        let key_axis = &call.types[1].dims[0];
        let [query_sequences, key_sequences] = Self::get_sequence_pair(call.extents, &call.types[0].dims[0], key_axis)?;
        let (width, key_width) = (inputs[0].shape()[1], inputs[1].shape()[1]);
        let (head_dim, group_size) = (width / self.head_count, width / key_width);
        let read_head = |input: usize, offset: usize| {
            inputs[input].as_slice::<f32>()[offset..][..head_dim].iter().map(|&x| f64::from(x))
        };

        let mut keys = 0..0;
        for sequence in 0..query_sequences.len() {
            let is_history = matches!(key_axis, Dim::History(_));
            let key_count = if is_history {
                key_sequences.history(sequence).len()
            } else {
                key_sequences.token_range(sequence).len()
            };
            let queries = query_sequences.token_range(sequence);
            keys = keys.end..keys.end + key_count;
            for (row, head) in queries.clone().flat_map(|row| (0..self.head_count).map(move |head| (row, head))) {
                let (query, mask_offset) =
                    (row * width + head * head_dim, (row * self.head_count + head) * DropoutAttention::MASK_ROW_STRIDE);
                let distance = |key: usize| (queries.end - row) as isize - (keys.end - key) as isize;
                let make_entry = |key_row: usize| {
                    let key = key_row * key_width + head / group_size * head_dim;
                    let max_distance = inputs.get(3).map(|table| table.shape()[0] as isize / 2);
                    let bias = max_distance.map(|max_distance| {
                        (distance(key_row).clamp(-max_distance, max_distance) + max_distance) as usize * self.head_count
                            + head
                    });
                    let dot: f64 = read_head(0, query).zip(read_head(1, key)).map(|(q, k)| q * k).sum();
                    let term = bias.map_or(0.0, |index| inputs[3].as_slice::<f32>()[index]);
                    let dropout_factor =
                        mask.map_or(1.0, |mask| mask.compute_multiplier(mask_offset + key_row - keys.start).into());
                    let score = dot * f64::from(self.scale) + f64::from(term);
                    AttentionEntry {
                        key_offset: key,
                        distance: distance(key_row),
                        bias_index: bias,
                        score,
                        weight: 0.0,
                        dropout_factor,
                    }
                };
                let mut entries: Vec<_> =
                    keys.clone().filter(|&key| !self.causal || distance(key) <= 0).map(make_entry).collect();
                let max_score = entries.iter().fold(f64::NEG_INFINITY, |max_score, entry| max_score.max(entry.score));
                let total: f64 = entries.iter().map(|entry| (entry.score - max_score).exp()).sum();
                entries.iter_mut().for_each(|entry| entry.weight = (entry.score - max_score).exp() / total);
                visit(query, &entries);
            }
        }
        Ok(())
    }
}

/// The attention of one query head to one key.
pub(super) struct AttentionEntry {
    /// The offset of the key's first element, which is also that of the value.
    pub key_offset: usize,
    /// The key's position minus the query's.
    pub distance: isize,
    /// The index into the relative position bias.
    pub bias_index: Option<usize>,
    /// The score before the softmax.
    pub score: f64,
    pub weight: f64,
    /// The dropout multiplier of `weight`.
    pub dropout_factor: f64,
}

impl Op for Attention {
    const NAME: &str = "attention";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let ([queries, keys, values, bias @ ..], 3..=4) = (operands.types, operands.types.len()) else {
            return Err("expected queries, keys, values and optionally a bias".into());
        };
        require!(operands.types.iter().all(|ty| ty.dtype == DType::F32), "expected f32 inputs");
        let ([Dim::Ragged(query_symbol), Dim::Fixed(width)], [key_axis, Dim::Fixed(key_width)]) =
            (&queries.dims[..], &keys.dims[..])
        else {
            return Err("the queries and keys must be ragged rows".into());
        };
        let key_symbol = key_axis.sequences().ok_or("the keys must be ragged rows")?;
        require!(keys == values, "the keys and values must have the same type");
        require!(
            *width > 0 && width.is_multiple_of(self.head_count),
            "head_count ({}) must divide the query width",
            self.head_count
        );
        let is_valid = key_width.is_multiple_of(width / self.head_count) && width.is_multiple_of(*key_width);
        require!(is_valid, "the key heads must divide the query heads");
        require!(
            query_symbol == key_symbol || !self.causal && bias.is_empty(),
            "a causal mask or bias requires self-attention"
        );
        if let [bias] = bias {
            let is_valid =
                matches!(bias.dims[..], [Dim::Fixed(rows), Dim::Fixed(n)] if rows % 2 == 1 && n == self.head_count);
            require!(is_valid, "the bias needs an odd number of rows and a column for each head");
        }
        Ok(vec![(*queries).clone()])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        self.compute_output(call, call.inputs, None)
    }

    fn continuation(&self, step: Continuation<'_>) -> ContinuationResult {
        self.build_cached_attention(self.clone(), step)
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        backward.accumulate_gradient_op(AttentionGradient { attention: self.clone(), dropout: None })
    }
}
