//! Every token that one search has selected, each with a backpointer to its predecessor.

use std::ops::Range;

use crate::selection::{StepOutput, TokenCandidate};
use crate::{Hypothesis, Request};

/// The index of the last node of a hypothesis, or `None` if the hypothesis is empty.
pub(crate) type Backpointer = Option<u32>;

#[derive(Default)]
pub(crate) struct BackpointerTable {
    nodes: Vec<TokenNode>,
    /// `model_scores` and the alignments have an entry for each node, if the request asks for them.
    model_scores: Vec<f32>,
    alignment: Vec<f32>,
    input_alignment: Vec<f32>,
}

struct TokenNode {
    token: u32,
    score: f32,
    parent: Backpointer,
}

impl BackpointerTable {
    pub fn push(
        &mut self,
        parent: Backpointer,
        candidate: TokenCandidate,
        step_output: StepOutput<'_>,
        request: &Request,
    ) -> Backpointer {
        if request.config.model_scores {
            self.model_scores.extend(step_output.get_model_scores(candidate));
        }
        if request.config.alignment {
            let source_length = request.encoder_inputs[0].len();
            self.alignment.extend(step_output.get_alignment(candidate, source_length));
            step_output.append_input_alignment(candidate, source_length, &mut self.input_alignment);
        }
        self.nodes.push(TokenNode { token: candidate.id, score: candidate.score, parent });
        Some(self.nodes.len() as u32 - 1)
    }

    /// Starts a path with the forced tokens of `rows`. Returns its last node and the sum of its scores.
    pub fn push_forced_rows(
        &mut self,
        rows: Range<usize>,
        step_output: StepOutput<'_>,
        request: &Request,
    ) -> (Backpointer, f32) {
        rows.flat_map(|row| step_output.iter_candidates(row)).fold((None, 0.0), |(parent, score), candidate| {
            (self.push(parent, candidate, step_output, request), score + candidate.score)
        })
    }

    pub fn get_parent(&self, last_node: Backpointer) -> Backpointer {
        self.nodes[last_node? as usize].parent
    }

    /// The tokens and scores on the path to `last_node`, in reverse order.
    pub fn iter_backward(&self, last_node: Backpointer) -> impl Iterator<Item = (u32, f32)> {
        self.iter_path_indices(last_node).map(|index| (self.nodes[index].token, self.nodes[index].score))
    }

    /// Like [`iter_backward`](Self::iter_backward), but only the nodes after `ancestor`.
    pub fn iter_backward_until(
        &self,
        last_node: Backpointer,
        ancestor: Backpointer,
    ) -> impl Iterator<Item = (u32, f32)> {
        let indices = self.iter_path_indices(last_node).take_while(move |&index| Some(index as u32) > ancestor);
        indices.map(|index| (self.nodes[index].token, self.nodes[index].score))
    }

    /// Builds the hypothesis that ends at `last_node`. That node is EOS unless `truncated` is set.
    pub fn build_hypothesis(
        &self,
        last_node: Backpointer,
        score: f32,
        truncated: bool,
        request: &Request,
    ) -> Hypothesis {
        let mut path: Vec<_> = self.iter_path_indices(last_node).collect();
        path.reverse();
        let tokens = path[..path.len() - usize::from(!truncated)].iter().map(|&index| self.nodes[index].token);
        let mut hypothesis = Hypothesis { tokens: tokens.collect(), score, truncated, ..Hypothesis::default() };
        let [model_count, source_length] =
            [&self.model_scores, &self.alignment].map(|values| values.len() / self.nodes.len().max(1));
        hypothesis.model_scores.resize(model_count, 0.0);
        for index in path {
            if request.config.word_scores {
                hypothesis.word_scores.push(self.nodes[index].score);
            }
            if source_length > 0 {
                hypothesis.alignment.push(self.alignment[index * source_length..][..source_length].to_vec());
            }
            if !self.input_alignment.is_empty() {
                hypothesis
                    .input_alignment
                    .push(self.input_alignment[index * source_length..][..source_length].to_vec());
            }
            let node_scores = &self.model_scores[index * model_count..];
            hypothesis.model_scores.iter_mut().zip(node_scores).for_each(|(sum, score)| *sum += score);
        }
        hypothesis
    }

    fn iter_path_indices(&self, last_node: Backpointer) -> impl Iterator<Item = usize> {
        std::iter::successors(last_node, |&index| self.nodes[index as usize].parent).map(|index| index as usize)
    }
}
