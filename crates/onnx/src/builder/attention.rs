//! Fuses the attention pattern: a matmul, then scales and masks, a softmax and a second matmul.

use tolka_graph::ops::{Binary, Broadcast, DenseAttention, MatMul, Reshape, Softmax, Transpose, Unary, Where};
use tolka_graph::{DType, Dim, Size, Value};

use super::arithmetic::Operand;
use super::{Builder, ImportResult};

/// The maximum number of ops that are matched from the softmax back to the first matmul.
const MAX_SCORE_OPS: usize = 6;
/// A fill value below this acts as a mask, because adding any score to it is lost in rounding.
const MASK_THRESHOLD: f64 = -1e30;

/// Attention scores, decomposed into a scaled matmul plus mask terms.
struct Scores {
    queries: Value,
    /// The keys, with their last two dimensions transposed.
    keys: Value,
    scale: f64,
    terms: Vec<MaskTerm>,
}

enum MaskTerm {
    /// A tensor multiplied by a scalar.
    Additive(Value, f64),
    /// Replaces the scores with `fill` where `condition` equals `masked_when`.
    MaskedFill { condition: Value, masked_when: bool, fill: f64 },
}

impl Builder<'_> {
    /// Fuses the matmul of `weights` and `values` into one attention op, if `weights` matches the attention pattern.
    pub(super) fn fuse_attention(&mut self, weights: Value, values: Value) -> ImportResult<Option<Value>> {
        let scores = self.match_softmax(weights).and_then(|scores| self.match_scores(scores, 1.0, MAX_SCORE_OPS));
        let Some(scores) = scores.filter(|scores| self.can_fuse_attention(scores, weights, values)) else {
            return Ok(None);
        };
        let rank = self.rank(weights);
        let (mut operands, mut scale) = ([scores.queries, scores.keys, values], scores.scale);
        for operand in &mut operands[..2] {
            if let Some((unscaled, factor)) = self.match_scaled(*operand) {
                (*operand, scale) = (unscaled, scale * factor);
            }
        }
        operands[1] = self.swap_axes(operands[1], rank - 2, rank - 1)?;
        if let Some((unscaled, factor)) = self.match_scaled(operands[1]) {
            (operands[1], scale) = (unscaled, scale * factor);
        }
        let get_head_count =
            |builder: &Self, x: Value| builder.ty(x).dims[1].fixed().filter(|_| rank == 4).unwrap_or(1);
        let head_count = get_head_count(self, scores.queries);
        if let [Some(keys), Some(values)] = [1, 2].map(|index| self.match_repeated_kv_heads(operands[index]))
            && get_head_count(self, keys) == get_head_count(self, values)
        {
            operands[1..].copy_from_slice(&[keys, values]);
        }
        let attention =
            DenseAttention { head_count, kv_head_count: get_head_count(self, operands[1]), scale: scale as f32 };
        let mut inputs =
            operands.into_iter().map(|x| self.transpose_to_token_major(x)).collect::<ImportResult<Vec<_>>>()?;
        inputs.extend(self.build_mask(scores.terms, rank)?);
        let context = self.apply(attention, &inputs)?;
        if rank == 3 {
            return Ok(Some(context));
        }
        let [batch, token_count, width] = self.get_shape_array(context)?;
        let by_head = self.reshape(context, &[batch, token_count, head_count.into(), width.div_floor(head_count)])?;
        self.swap_axes(by_head, 1, 2).map(Some)
    }

    /// Returns the input of the softmax that produces `weights`. It skips PyTorch's replacement of NaNs by zeros in
    /// fully masked rows, since the attention op does the same.
    fn match_softmax(&self, mut weights: Value) -> Option<Value> {
        if let Some((Where, &[is_nan, zero, probabilities])) = self.graph.match_producer(weights) {
            let (Unary::Not, &[is_number]) = self.graph.match_producer(is_nan)? else { return None };
            let clears_nans =
                self.match_binary(Binary::Equal, is_number)? == [probabilities; 2] && self.get_scalar(zero)? == 0.0;
            weights = clears_nans.then_some(probabilities)?;
        }
        let (softmax, inputs) = self.graph.match_producer::<Softmax>(weights)?;
        (!softmax.log).then_some(inputs[0])
    }

    fn match_scores(&self, x: Value, scale: f64, remaining_ops: usize) -> Option<Scores> {
        let remaining_ops = remaining_ops.checked_sub(1)?;
        if let Some((MatMul, &[queries, keys])) = self.graph.match_producer(x)
            && self.rank(keys) > 2
        {
            return Some(Scores { queries, keys, scale, terms: Vec::new() });
        }
        if let Some((unscaled, factor)) = self.match_scaled(x) {
            return self.match_scores(unscaled, scale * factor, remaining_ops);
        }
        let with_term = |rest: Value, term: MaskTerm| {
            self.match_scores(rest, scale, remaining_ops).map(|mut scores| {
                scores.terms.push(term);
                scores
            })
        };
        if let Some((Where, &[condition, a, b])) = self.graph.match_producer(x) {
            return [(a, b, false), (b, a, true)].into_iter().find_map(|(rest, fill, masked_when)| {
                let fill = Some(self.get_scalar(fill)? * scale).filter(|&fill| fill < MASK_THRESHOLD)?;
                with_term(rest, MaskTerm::MaskedFill { condition, masked_when, fill })
            });
        }
        self.match_commutative(Binary::Add, x).find_map(|[rest, term]| with_term(rest, MaskTerm::Additive(term, scale)))
    }

    /// Whether the head count and head dimensions are fixed, and no operand is known to broadcast the queries.
    fn can_fuse_attention(&self, scores: &Scores, weights: Value, values: Value) -> bool {
        let [queries, keys, values, weights] = [scores.queries, scores.keys, values, weights].map(|x| self.ty(x));
        let rank = queries.rank();
        if !(3..=4).contains(&rank)
            || [keys, values, weights].iter().any(|ty| ty.rank() != rank || ty.dtype != DType::F32)
        {
            return false;
        }
        let is_fixed_nonzero = |dim: &Dim| dim.fixed().is_some_and(|size| size > 0);
        let head_dims = [&queries.dims[rank - 1], &values.dims[rank - 1]];
        let has_fixed_heads = is_fixed_nonzero(&queries.dims[1])
            && [keys, values, weights].iter().all(|ty| ty.dims[1] == queries.dims[1]);
        let broadcasts_query_batch =
            queries.dims[0] == Dim::Fixed(1) && [keys, values].iter().any(|ty| ty.dims[0] != Dim::Fixed(1));
        let is_broadcast = |dim: &Dim, axis: usize| {
            weights.dims[axis].fixed().is_some() && *dim == Dim::Fixed(1) && weights.dims[axis] != *dim
        };
        let broadcasts_queries = is_broadcast(&queries.dims[0], 0) || is_broadcast(&queries.dims[rank - 2], rank - 2);
        (rank == 3 || has_fixed_heads)
            && head_dims.into_iter().all(is_fixed_nonzero)
            && keys.dims[rank - 2] == *head_dims[0]
            && !broadcasts_query_batch
            && !broadcasts_queries
    }

    /// Returns the key or value heads that `x` repeats for grouped-query attention.
    fn match_repeated_kv_heads(&self, x: Value) -> Option<Value> {
        let (Reshape { .. }, &[repeated]) = self.graph.match_producer(x)? else { return None };
        let (Broadcast { dims }, &[unsqueezed]) = self.graph.match_producer(repeated)? else { return None };
        let (Reshape { .. }, &[kv_heads]) = self.graph.match_producer(unsqueezed)? else { return None };
        let ([batch, kv_head_count @ Dim::Fixed(1..), token_count, head_dim], [_, Dim::Fixed(_), _, _]) =
            (&self.ty(kv_heads).dims[..], &self.ty(x).dims[..])
        else {
            return None;
        };
        let is_match =
            self.ty(unsqueezed).dims.iter().eq([batch, kv_head_count, &Dim::Fixed(1), token_count, head_dim])
                && dims.len() == 5
                && [0, 1, 3, 4].map(|axis| &dims[axis]) == [batch, kv_head_count, token_count, head_dim]
                && [0, 2, 3].map(|axis| &self.ty(x).dims[axis]) == [batch, token_count, head_dim];
        is_match.then_some(kv_heads)
    }

    /// Undoes the transpose that moved the head axis before the token axis, since the op accepts both layouts.
    fn transpose_to_token_major(&mut self, x: Value) -> ImportResult<Value> {
        match self.graph.match_producer::<Transpose>(x) {
            Some((transpose, &[input])) if transpose.order == [0, 2, 1, 3] => {
                let [batch, token_count, head_count, head_dim] = self.get_shape_array(input)?;
                self.reshape(input, &[batch, token_count, head_count * head_dim])
            }
            _ => Ok(x),
        }
    }

    /// Combines `terms` into an additive mask for scores of rank `rank`. A masked fill replaces the preceding terms, as
    /// it replaces the score.
    fn build_mask(&mut self, terms: Vec<MaskTerm>, rank: usize) -> ImportResult<Option<Value>> {
        let mut sum = None;
        for term in terms {
            let previous = sum.map_or(Operand::Scalar(0.0), Operand::Value);
            sum = Some(match term {
                MaskTerm::Additive(term, scale) => {
                    let term = self.mul(term, scale)?;
                    sum.map_or(Ok(term), |sum| self.add(sum, term))?
                }
                MaskTerm::MaskedFill { condition, masked_when: true, fill } => {
                    self.select(condition, fill, previous)?
                }
                MaskTerm::MaskedFill { condition, masked_when: false, fill } => {
                    self.select(condition, previous, fill)?
                }
            });
        }
        match sum {
            Some(sum) if rank == 3 && self.rank(sum) == 3 => self.unsqueeze(sum, &[Size::from(1)]).map(Some),
            _ => Ok(sum),
        }
    }
}
