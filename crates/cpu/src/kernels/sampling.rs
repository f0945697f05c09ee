//! Token selection with per-row logits processors, computing only the logits that they need.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tolka_graph::Tensor;
use tolka_graph::ops::{LinearOperands, LinearSampleTokens, SampleTokens, SamplingRules, ScoredToken};
use tolka_kernels::{self as kernels, Matrix, PerRowTopKOptions, RequestedTokens, RowMajorWeights, TopKOutput};
use tolka_runtime::{Result, lock};

use super::linear::load_output_layer;
use crate::context::KernelContext;

/// The row-major copies of a plan's output layers, keyed by the address of the packed weights. The plan's executors
/// share them.
#[derive(Clone, Default)]
pub struct RowMajorCache(Arc<Mutex<HashMap<usize, Arc<RowMajorWeights>>>>);

impl RowMajorCache {
    fn get_or_create(&self, packed: &Tensor) -> Arc<RowMajorWeights> {
        lock(&self.0).entry(packed.bytes().as_ptr().addr()).or_default().clone()
    }
}

pub fn run_linear_sample(context: KernelContext<'_>) -> Result<()> {
    let ((op, inputs), values, workspace) =
        (context.get_op_and_inputs::<LinearSampleTokens>(), context.values, context.workspace);
    let LinearOperands { x, weights, bias, .. } = op.to_linear().split_operands(inputs);
    let (x, packed, bias) =
        (values.get_matrix(x), values.get_tensor(weights), bias.map(|bias| values.get_f32_slice(bias)));
    let (output_layer, vocab_size) = (load_output_layer(workspace.cpu, op.precision, packed)?, packed.shape()[0]);
    let [ids, scores] = context.results else { unreachable!("the op has two results") };
    let max_top_k = ids.shape()[1];
    let rules = SampleTokens::decode_rules(
        [2, 1].map(|offset_from_end| values.get_tensor(inputs[inputs.len() - offset_from_end])),
        vocab_size,
        max_top_k,
    )?;
    let (ids, scores) = (ids.as_mut_slice::<i32>(), scores.as_mut_slice::<f32>());
    ids.fill(-1);
    scores.fill(f32::NEG_INFINITY);

    let (mut all_ids, mut candidates) = (Vec::new(), Vec::new());
    if rules.iter().any(|rules| rules.required_top_k().is_none()) {
        all_ids.extend(0..vocab_size as u32);
    }
    for has_shortlist in [false, true] {
        let is_in_group = |(_, rules): &(usize, &SamplingRules<'_>)| {
            rules.result_count > 0 && rules.candidate_ids.is_empty() != has_shortlist
        };
        let (rows, rules): (Vec<usize>, Vec<&SamplingRules<'_>>) = rules.iter().enumerate().filter(is_in_group).unzip();
        if rows.is_empty() {
            continue;
        }
        let gathered = rows.iter().map(|&row| x.row(row)).collect::<Vec<_>>().concat();
        let x = Matrix::new(&gathered, rows.len(), x.column_count());
        let requests: Vec<_> = rules.iter().map(|rules| ScoreRequest::new(rules, &all_ids, vocab_size)).collect();
        let scored_ids: Vec<_> = requests.iter().map(|request| request.scored_ids).collect();
        let k = requests.iter().map(|request| request.top_k).max().unwrap_or(0);
        let (mut best_ids, mut best_log_probs) = (vec![0; rows.len() * k], vec![0.0; rows.len() * k]);
        let (mut log_probs, mut log_sum_exps) =
            (vec![0.0; scored_ids.iter().map(|ids| ids.len()).sum()], vec![0.0; rows.len()]);

        let out =
            RequestedTokens { token_ids: &scored_ids, log_probs: &mut log_probs, log_normalizers: &mut log_sum_exps };
        if has_shortlist {
            kernels::score_candidates(
                &mut workspace.compute,
                x,
                (output_layer, &workspace.row_major_cache.get_or_create(packed)),
                bias,
                out,
            );
        } else {
            let counts: Vec<_> = requests.iter().map(|request| request.top_k as i32).collect();
            let banned: Vec<_> = requests.iter().map(|request| &*request.excluded_ids).collect();
            let best = TopKOutput { k, ids: &mut best_ids, log_probs: &mut best_log_probs };
            let temperatures: Vec<_> =
                rules.iter().map(|rules| rules.sampling.unwrap_or_default().temperature).collect();
            let selection = PerRowTopKOptions { bias, banned: &banned, counts: &counts, temperatures: &temperatures };
            kernels::select_top_k_per_row(&mut workspace.compute, x, output_layer, &selection, (best, out));
        }

        let mut log_probs = log_probs.iter();
        for (index, (&row, rules)) in rows.iter().zip(rules).enumerate() {
            candidates.clear();
            candidates.extend(
                scored_ids[index].iter().zip(log_probs.by_ref()).map(|(&id, &score)| ScoredToken { id, score }),
            );
            if rules.forced_id.is_none() && rules.required_top_k().is_some() {
                let best = best_ids[index * k..][..k].iter().map_while(|&id| u32::try_from(id).ok());
                candidates.extend(best.zip(&best_log_probs[index * k..]).map(|(id, &score)| ScoredToken { id, score }));
            }
            rules.apply(&mut candidates, log_sum_exps[index], &|values, temperature| {
                kernels::exp_with_temperature(workspace.cpu, values, temperature)
            });
            for (output_index, candidate) in (row * max_top_k..).zip(&candidates) {
                (ids[output_index], scores[output_index]) = (candidate.id as i32, candidate.score);
            }
        }
    }
    Ok(())
}

/// The tokens whose scores can determine a row's result: those in `scored_ids`, and the `top_k` best that are not in
/// `excluded_ids`.
struct ScoreRequest<'a> {
    scored_ids: &'a [u32],
    top_k: usize,
    excluded_ids: Cow<'a, [u32]>,
}

impl<'a> ScoreRequest<'a> {
    fn new(rules: &'a SamplingRules<'a>, all_ids: &'a [u32], vocab_size: usize) -> Self {
        let mut excluded_ids = Cow::from(rules.banned_ids);
        // A row that needs no top-k tokens still requests one, because they make its log-sum-exp accurate.
        let (scored_ids, top_k) = match rules.required_top_k() {
            _ if !rules.candidate_ids.is_empty() => (rules.candidate_ids, 0),
            _ if rules.forced_id.is_some() => (rules.forced_id.as_slice(), 1),
            None => (all_ids, 1),
            Some(candidate_count) => {
                if !rules.penalized_ids.is_empty() {
                    let excluded_ids = excluded_ids.to_mut();
                    excluded_ids.extend(rules.penalized_ids);
                    excluded_ids.sort_unstable();
                }
                (rules.penalized_ids, candidate_count.min(vocab_size))
            }
        };
        Self { scored_ids, top_k, excluded_ids }
    }
}
