//! Builds and pattern-matches ensemble scores: the weighted sum of the member models' log-probabilities.
//!
//! The sum consists of primitive ops, so every backend can run it. Bundles store this pattern, so it must remain
//! recognized.

use super::{Binary, LogSoftmax};
use crate::{DType, Graph, Op, Result, Value};

impl Graph {
    /// Adds the ensemble scores for `members`, given as pairs of logits and weight.
    pub fn combine_ensemble(&mut self, members: impl IntoIterator<Item = (Value, f32)>) -> Result<Value> {
        let mut sum = None;
        for (logits, weight) in members {
            let (log_probs, weight) = (self.apply(LogSoftmax, &[logits])?, self.scalar(weight));
            let term = self.times(log_probs, weight)?;
            sum = Some(sum.map_or(Ok(term), |sum| self.plus(sum, term))?);
        }
        sum.ok_or_else(|| LogSoftmax::make_error("an ensemble needs a member"))
    }

    /// Returns the logits and weights of the members if `scores` is a full or partial sum from
    /// [`combine_ensemble`](Self::combine_ensemble).
    ///
    /// Elementwise fusion must skip such values, since the search matches this pattern.
    pub fn match_ensemble(&self, mut scores: Value) -> Option<Vec<(Value, f32)>> {
        let mut members = Vec::new();
        while let Some((Binary::Add, &[rest, last])) = self.match_producer(scores) {
            members.push(self.match_ensemble_member(last)?);
            scores = rest;
        }
        members.push(self.match_ensemble_member(scores)?);
        members.reverse();
        Some(members)
    }

    fn match_ensemble_member(&self, term: Value) -> Option<(Value, f32)> {
        let (Binary::Mul, &[log_probs, weight]) = self.match_producer(term)? else { return None };
        let (logits, weight) = (self.match_producer::<LogSoftmax>(log_probs)?.1[0], &self.as_constant(weight)?.tensor);
        (weight.dtype() == DType::F32 && weight.shape().is_empty()).then(|| (logits, weight.as_slice()[0]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Tensor, Type};

    #[test]
    fn match_ensemble_accepts_only_weighted_log_softmax_sums() -> Result<()> {
        let mut graph = Graph::new();
        let [a, b] = ["a", "b"].map(|name| graph.input(name, Type::new(DType::F32, [1, 2])).unwrap());
        let members = vec![(a, 0.5), (b, -1.0), (a, 2.0)];
        let scores = graph.combine_ensemble(members.clone())?;
        assert_eq!(graph.match_ensemble(scores), Some(members));

        // A model's own decoder may end in ops that look like these.
        let (log_probs, factors) = (graph.apply(LogSoftmax, &[a])?, graph.constant("", Tensor::new([2], [1_f32, 2.])));
        let (per_token_weights, term) = (graph.times(log_probs, factors)?, graph.combine_ensemble([(b, 1.0)])?);
        let with_logits = graph.plus(a, term)?;
        assert_eq!([a, per_token_weights, with_logits].map(|scores| graph.match_ensemble(scores)), [None, None, None]);
        Ok(())
    }
}
