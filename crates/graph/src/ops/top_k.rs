use serde::{Deserialize, Serialize};

use crate::{Call, DType, Dim, Inferred, Op, Operands, Result, Tensor, Type, require};

/// Top-k with log-softmax: `scores f32 [rows, vocab_size]`, `counts i32 [rows]` → `ids i32` and `log_probs f32`, both
/// `[rows, max_top_k]`.
///
/// Each row returns its `count` highest-scoring tokens in descending order. Ties go to the lower id. Rows are padded
/// with -1 and minus infinity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopK {
    /// The results' second dimension, which must be at least the largest count.
    pub max_top_k: Dim,
    /// Token ids, strictly increasing, that are included in the softmax but never returned.
    pub banned_ids: Vec<u32>,
}

impl TopK {
    /// Checks that each of the `counts` is in `1..=max_top_k`.
    pub fn check_top_k(counts: &[i32], max_top_k: usize) -> Result<()> {
        match counts.iter().find(|&&count| count < 1 || count as usize > max_top_k) {
            Some(count) => Err(Self::make_error(format!("top_k ({count}) must be from 1 to max_top_k ({max_top_k})"))),
            None => Ok(()),
        }
    }
}

impl Op for TopK {
    const NAME: &str = "top_k";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [scores, counts] = operands.exactly()?;
        let (DType::F32, [rows, Dim::Fixed(vocab_size @ 1..)]) = (scores.dtype, &scores.dims[..]) else {
            return Err("the scores must be rows of f32".into());
        };
        require!(*counts == Type::new(DType::I32, [rows.clone()]), "expected an i32 count for each row");
        let is_valid =
            self.banned_ids.is_sorted_by(|a, b| a < b) && self.banned_ids.iter().all(|&id| (id as usize) < *vocab_size);
        require!(is_valid, "the banned ids must be increasing and below {vocab_size}");
        Ok([DType::I32, DType::F32].map(|dtype| Type::new(dtype, [rows.clone(), self.max_top_k.clone()])).into())
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (shape, vocab_size, counts) = (call.result_shape()?, call.inputs[0].shape()[1], call.inputs[1].as_slice());
        Self::check_top_k(counts, shape[1])?;
        let (mut ids, mut log_probs) = (vec![-1; shape[0] * shape[1]], vec![f32::NEG_INFINITY; shape[0] * shape[1]]);
        for (row, scores) in call.inputs[0].as_slice::<f32>().chunks(vocab_size).enumerate() {
            let max_score = f64::from(scores.iter().copied().fold(f32::NEG_INFINITY, f32::max));
            let log_sum_exp =
                max_score + scores.iter().map(|&score| (f64::from(score) - max_score).exp()).sum::<f64>().ln();
            let mut ranked: Vec<_> =
                (0..vocab_size).filter(|&id| self.banned_ids.binary_search(&(id as u32)).is_err()).collect();
            // Adding 0.0 makes -0.0 and 0.0 compare equal.
            ranked.sort_by(|&a, &b| (scores[b] + 0.0).total_cmp(&(scores[a] + 0.0)));
            for (rank, &id) in ranked.iter().take(counts[row] as usize).enumerate() {
                ids[row * shape[1] + rank] = id as i32;
                log_probs[row * shape[1] + rank] = (f64::from(scores[id]) - log_sum_exp) as f32;
            }
        }
        Ok(vec![Tensor::new(shape.clone(), ids), Tensor::new(shape, log_probs)])
    }
}
