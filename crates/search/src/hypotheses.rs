//! The live and finished hypotheses of one request, which every decoding strategy advances.
//!
//! The score of a live hypothesis is its summed log-probability. The word penalty and length normalization only rank
//! finished hypotheses.

use tolka_runtime::{CacheAllocator, CacheSlot};

use crate::backpointers::{Backpointer, BackpointerTable};
use crate::selection::{StepOutput, TokenCandidate};
use crate::{Error, Hypothesis, Request, Result};

pub(crate) struct HypothesisSet {
    /// The number of tokens in each live hypothesis, including the prefix.
    length: usize,
    /// Best first.
    live: Vec<LiveHypothesis>,
    /// The best finished hypotheses so far, best first. There are at most `beam_size`.
    finished: Vec<FinishedHypothesis>,
    beam_size: usize,
    backpointers: BackpointerTable,
    length_penalty: LengthPenalty,
}

pub(crate) struct LiveHypothesis {
    pub slot: CacheSlot,
    score: f32,
    /// `None` until the first step has prefilled the prompt and the prefix.
    last_node: Backpointer,
}

struct FinishedHypothesis {
    score: f32,
    last_node: Backpointer,
    truncated: bool,
}

/// A live hypothesis with one more token.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub is_eos: bool,
    score: f32,
    parent_index: usize,
    token: TokenCandidate,
}

/// The output of a step, as one request's strategy sees it.
pub(crate) struct StepResult<'a> {
    pub request: &'a Request,
    pub output: StepOutput<'a>,
    /// The request's first row in `output`. It is advanced past the rows that are read.
    pub next_row: &'a mut usize,
    pub cache: &'a mut CacheAllocator,
    pub scratch: &'a mut HypothesisScratch,
}

/// Scratch buffers that all requests of a worker reuse.
#[derive(Default)]
pub(crate) struct HypothesisScratch {
    candidates: Vec<Candidate>,
    parents: Vec<LiveHypothesis>,
}

impl HypothesisSet {
    /// Starts with one live hypothesis. With `forces_eos`, a truncated hypothesis counts one more token in its length.
    pub fn new(request: &Request, forces_eos: bool, cache: &mut CacheAllocator) -> Self {
        let (config, mut slot) = (&*request.config, cache.create_slot());
        cache.extend(&mut slot, request.prompt_tokens.len() + request.prefix.len());
        Self {
            length: request.prefix.len(),
            live: vec![LiveHypothesis { slot, score: 0.0, last_node: None }],
            finished: Vec::new(),
            beam_size: config.beam(),
            backpointers: BackpointerTable::default(),
            length_penalty: LengthPenalty {
                word_penalty: config.word_penalty(),
                exponent: config.normalize(),
                forced_token_count: config.forced_token_count,
                forced_eos_count: usize::from(forces_eos),
            },
        }
    }

    /// The number of tokens in each live hypothesis, including the prefix.
    pub fn length(&self) -> usize {
        self.length
    }

    /// The live hypotheses, best first. There are none when the search has finished.
    pub fn live(&self) -> &[LiveHypothesis] {
        &self.live
    }

    /// The last token of `live`, or `None` before the first step.
    pub fn get_last_token(&self, live: &LiveHypothesis) -> Option<u32> {
        self.backpointers.iter_backward(live.last_node).next().map(|(token, _)| token)
    }

    /// The tokens of the prompt and of `live`, last first.
    pub fn iter_history_backward(&self, live: &LiveHypothesis, request: &Request) -> impl Iterator<Item = u32> {
        let prefix = if live.last_node.is_none() { &request.prefix[..] } else { &[] };
        let prompt = request.prompt_tokens.iter().filter_map(|&id| u32::try_from(id).ok());
        let output = self.backpointers.iter_backward(live.last_node).map(|(token, _)| token);
        output.chain(prompt.chain(prefix.iter().copied()).rev())
    }

    /// The tokens after `cursor` that are certain to be in the best output, and their scores, last first and without
    /// EOS. It advances `cursor` past them. With several hypotheses, there are none until the search has finished.
    pub fn iter_committed_tokens(&self, cursor: &mut Backpointer) -> impl Iterator<Item = (u32, f32)> + use<'_> {
        let last_node = match (self.live.first(), self.finished.first()) {
            (Some(live), _) if self.beam_size == 1 => live.last_node,
            (None, Some(best)) if best.truncated => best.last_node,
            (None, Some(best)) => self.backpointers.get_parent(best.last_node),
            _ => None,
        };
        self.backpointers.iter_backward_until(last_node, std::mem::replace(cursor, last_node.max(*cursor)))
    }

    /// Appends one token. `select` receives the candidates of all live hypotheses, best first, and removes those that
    /// the strategy rejects. Of the others, those that end in EOS finish, and the rest replace the live hypotheses.
    pub fn extend(&mut self, step: &mut StepResult<'_>, select: impl FnOnce(&mut Vec<Candidate>)) {
        self.rank_candidates(step);
        let (request, output, cache) = (step.request, step.output, &mut *step.cache);
        let HypothesisScratch { candidates, parents } = &mut *step.scratch;
        select(candidates);
        self.length += 1;
        parents.append(&mut self.live);
        for (index, &Candidate { is_eos, score, parent_index, token }) in candidates.iter().enumerate() {
            let parent = &mut parents[parent_index];
            let last_node = self.backpointers.push(parent.last_node, token, output, request);
            if is_eos {
                self.add_finished(score, last_node, false);
                continue;
            }
            let is_last_child =
                candidates[index + 1..].iter().all(|later| later.is_eos || later.parent_index != parent_index);
            let mut slot = match is_last_child {
                true => std::mem::replace(&mut parent.slot, cache.create_slot()),
                false => cache.fork(&parent.slot),
            };
            cache.extend(&mut slot, 1);
            self.live.push(LiveHypothesis { slot, score, last_node });
        }
        parents.drain(..).for_each(|parent| cache.free(parent.slot));
    }

    /// Reads the request's rows of `step` into its scratch buffer, and sorts the allowed candidates by score.
    fn rank_candidates(&mut self, step: &mut StepResult<'_>) {
        let (request, output, next_row) = (step.request, step.output, &mut *step.next_row);
        if let [LiveHypothesis { score, last_node: last_node @ None, .. }] = &mut self.live[..] {
            *next_row += request.prompt_tokens.len() - 1 + request.prefix.len();
            (*last_node, *score) =
                self.backpointers.push_forced_rows(*next_row - request.prefix.len()..*next_row, output, request);
        }
        let (stop_criteria, candidates) = (&request.stop_criteria, &mut step.scratch.candidates);
        let is_eos_allowed = self.length >= stop_criteria.min_length;
        candidates.clear();
        for (parent_index, live) in self.live.iter().enumerate() {
            candidates.extend(output.iter_candidates(*next_row + parent_index).filter_map(|token| {
                let is_eos = stop_criteria.eos_ids.contains(&token.id);
                let candidate = Candidate { is_eos, score: live.score + token.score, parent_index, token };
                (token.score.is_finite() && (is_eos_allowed || !is_eos)).then_some(candidate)
            }));
        }
        *next_row += self.live.len();
        candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
    }

    /// Finishes the live hypotheses without EOS.
    pub fn truncate_live(&mut self, cache: &mut CacheAllocator) {
        for LiveHypothesis { slot, score, last_node } in std::mem::take(&mut self.live) {
            self.add_finished(score, last_node, true);
            cache.free(slot);
        }
    }

    /// Discards the live hypotheses, which ends the search.
    pub fn discard_live(&mut self, cache: &mut CacheAllocator) {
        self.live.drain(..).for_each(|live| cache.free(live.slot));
    }

    fn add_finished(&mut self, log_prob: f32, last_node: Backpointer, truncated: bool) {
        let eos_count = if truncated { self.length_penalty.forced_eos_count } else { 0 };
        let score = self.length_penalty.compute_score(log_prob, self.length, self.length + eos_count);
        let index = self.finished.partition_point(|other| other.score >= score);
        self.finished.insert(index, FinishedHypothesis { score, last_node, truncated });
        self.finished.truncate(self.beam_size);
    }

    /// The final score of the finished hypothesis at `rank`, which is 0 for the best.
    pub fn get_finished_score(&self, rank: usize) -> Option<f32> {
        self.finished.get(rank).map(|finished| finished.score)
    }

    /// The final score that the best live hypothesis would have if it finished now.
    pub fn score_best_live(&self) -> Option<f32> {
        self.live.first().map(|best| self.length_penalty.compute_score(best.score, self.length, self.length))
    }

    /// Whether no live hypothesis can enter the n-best list, even if it reaches `max_length` with an unchanged score.
    /// The model's token scores must be at most 0.
    pub fn is_n_best_final(&self, request: &Request) -> bool {
        let (config, penalty) = (&*request.config, &self.length_penalty);
        let (Some(worst_score), Some(best)) = (self.get_finished_score(config.n_best() - 1), self.live.first()) else {
            return false;
        };
        let can_score_increase = penalty.word_penalty < 0.0
            || penalty.exponent < 0.0
            || config.repetition_penalty() < 1.0
            || config.skip_cost;
        let max_length = request.stop_criteria.max_length.saturating_add(penalty.forced_eos_count);
        !can_score_increase && penalty.compute_score(best.score, self.length, max_length) < worst_score
    }

    /// Builds the `n_best` finished hypotheses, best first.
    pub fn build_n_best(&self, request: &Request) -> Result<Vec<Hypothesis>> {
        if self.finished.is_empty() {
            return Err(Error::NoCandidates);
        }
        let build = |&FinishedHypothesis { score, last_node, truncated }: &FinishedHypothesis| {
            self.backpointers.build_hypothesis(last_node, score, truncated, request)
        };
        Ok(self.finished.iter().take(request.config.n_best()).map(build).collect())
    }
}

/// Converts a summed log-probability into a final score.
struct LengthPenalty {
    word_penalty: f32,
    exponent: f32,
    /// The number of prompt tokens that count toward the normalization length.
    forced_token_count: usize,
    /// The number of EOS tokens (0 or 1) that count toward the normalization length of a truncated hypothesis.
    forced_eos_count: usize,
}

impl LengthPenalty {
    fn compute_score(&self, log_prob: f32, penalized_length: usize, normalized_length: usize) -> f32 {
        (log_prob - self.word_penalty * penalized_length as f32)
            / (self.forced_token_count.saturating_add(normalized_length) as f32).powf(self.exponent)
    }
}
