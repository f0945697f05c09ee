//! Token selection from the weighted log-probabilities of an ensemble.

use tolka_graph::ops::{SampleTokens, SamplingRules, ScoredToken};
use tolka_kernels::{self as kernels, Matrix, MatrixMut};
use tolka_runtime::Result;

use crate::context::KernelContext;

/// The tokens are partitioned into at least this many groups, whose maximum scores give a lower bound for the top-k
/// scores.
const MIN_GROUP_COUNT: usize = 64;

pub fn run_ensemble_sample(context: KernelContext<'_>) -> Result<()> {
    let ((op, inputs), values) = (context.get_op_and_inputs::<SampleTokens>(), context.values);
    let (&[ref models @ .., rules, lists], [ids, scores, model_scores]) = (inputs, context.results) else {
        unreachable!("the type rule requires them")
    };
    let (max_top_k, vocab_size) = (ids.shape()[1], values.get_matrix(models[0]).column_count());
    let rules =
        SampleTokens::decode_rules([rules, lists].map(|input| values.get_tensor(input)), vocab_size, max_top_k)?;
    let (ids, scores, model_scores) = (ids.as_mut_slice::<i32>(), scores.as_mut_slice(), model_scores.as_mut_slice());
    ids.fill(-1);
    scores.fill(f32::NEG_INFINITY);
    model_scores.fill(f32::NEG_INFINITY);

    // For one row: each model's logits and log-probabilities, and their weighted sums, over the candidate tokens.
    let (mut logits, mut log_probs, mut sums, mut candidates) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (row, rules) in rules.iter().enumerate().filter(|(_, rules)| rules.result_count > 0) {
        logits.clear();
        for row_logits in models.iter().map(|&model| values.get_matrix(model).row(row)) {
            match rules.candidate_ids {
                [] => logits.extend_from_slice(row_logits),
                candidate_ids => logits.extend(candidate_ids.iter().map(|&id| row_logits[id as usize])),
            }
        }
        let count = logits.len() / models.len();
        log_probs.resize(logits.len(), 0.0);
        let out = MatrixMut::new(&mut log_probs, models.len(), count);
        kernels::softmax(&mut context.workspace.compute, Matrix::new(&logits, models.len(), count), true, out);
        sums.clear();
        sums.resize(count, 0.0);
        for (log_probs, weight) in log_probs.chunks_exact(count).zip(&op.weights) {
            sums.iter_mut().zip(log_probs).for_each(|(sum, log_prob)| *sum += weight * log_prob);
        }

        gather_candidates(rules, &mut sums, &mut candidates);
        // Any token's logit minus its log-probability is the log-sum-exp. A token with at least about the mean
        // probability gives it accurately.
        let log_sum_exp = |first: usize| {
            let likely_index = (first..first + count).find(|&index| log_probs[index] >= -(count as f32).ln() - 1.0);
            likely_index.map_or(f32::NAN, |index| logits[index] - log_probs[index])
        };
        let log_sum_exps = op.weights.iter().enumerate().map(|(model, weight)| weight * log_sum_exp(model * count));
        rules.apply(&mut candidates, log_sum_exps.sum(), &|values, temperature| {
            kernels::exp_with_temperature(context.workspace.cpu, values, temperature)
        });
        for (slot, candidate) in (row * max_top_k..).zip(&candidates) {
            (ids[slot], scores[slot]) = (candidate.id as i32, candidate.score);
            let index = rules.candidate_ids.binary_search(&candidate.id).unwrap_or(candidate.id as usize);
            let token_scores = (if rules.returns_logits { &logits } else { &log_probs })[index..].iter().step_by(count);
            model_scores[slot * models.len()..].iter_mut().zip(token_scores).for_each(|(slot, &score)| *slot = score);
        }
    }
    Ok(())
}

/// Fills `candidates` with every token that `rules` may select, and few others. It overwrites some of `scores`.
fn gather_candidates(rules: &SamplingRules<'_>, scores: &mut [f32], candidates: &mut Vec<ScoredToken>) {
    let make_candidate = |id: u32, scores: &[f32]| ScoredToken { id, score: scores[id as usize] };
    candidates.clear();
    match (rules.candidate_ids, rules.forced_id, rules.required_top_k()) {
        ([], Some(id), _) => candidates.push(make_candidate(id, scores)),
        ([], None, None) => candidates.extend((0..scores.len() as u32).map(|id| make_candidate(id, scores))),
        ([], None, Some(candidate_count)) => {
            candidates.extend(rules.penalized_ids.iter().map(|&id| make_candidate(id, scores)));
            rules.penalized_ids.iter().chain(rules.banned_ids).for_each(|&id| scores[id as usize] = f32::NAN);
            let threshold = find_top_k_threshold(scores, candidate_count);
            candidates.extend(
                (0..).zip(&*scores).filter(|&(_, &score)| score >= threshold).map(|(id, _)| make_candidate(id, scores)),
            );
        }
        (candidate_ids, ..) => {
            candidates.extend(candidate_ids.iter().zip(&*scores).map(|(&id, &score)| ScoredToken { id, score }))
        }
    }
}

/// Returns a lower bound of the `count` highest finite `scores`.
fn find_top_k_threshold(scores: &[f32], count: usize) -> f32 {
    let mut maxima = vec![f32::MIN; MIN_GROUP_COUNT.max(count.min(scores.len()))];
    for scores in scores.chunks(maxima.len()) {
        for (max, &score) in maxima.iter_mut().zip(scores) {
            *max = if score > *max && score < f32::INFINITY { score } else { *max };
        }
    }
    let last = count.min(maxima.len()) - 1;
    *maxima.select_nth_unstable_by(last, |a, b| b.total_cmp(a)).1
}
