//! Top-k selection for each row, one chunk of the vocabulary at a time.

use std::ops::Range;

use super::candidate_list::{Candidate, CandidateList, MAX_BATCH_CANDIDATES};
use super::log_sum_exp::{LogSumExp, log_sum_exp, merge_log_sum_exp};
use super::logit_mask::LogitMask;
use super::rescoring::{compute_rescoring_threshold, get_rescored_count};
use super::{OutputLayer, RequestedTokens};
use crate::buffer::{AlignedBuffer, CACHE_LINE};
use crate::compute_context::{JobCost, WorkerState};
use crate::cpu::dispatch;
use crate::gemm::driver::{Gemm, ROW_BLOCK_BYTES, prepare_input};
use crate::gemm::epilogue::OutputView;
use crate::gemm::tile::TILE_ROWS;
use crate::math::approximate_exp;
use crate::matrix::{SharedMatrix, split_evenly};
use crate::simd::{Simd, vectorized};
use crate::{ComputeContext, Epilogue, Matrix};

/// The number of tokens whose logits are materialized at a time. It is fixed because it determines the summation order
/// of the log-sum-exp.
const CHUNK_TOKENS: usize = MAX_BATCH_CANDIDATES;
/// The stride between rows of logits. The extra cache line maps the rows to different cache sets.
const LOGITS_STRIDE: usize = CHUNK_TOKENS + CACHE_LINE / 4;
/// The number of banned tokens that are rescored for each row.
const RESCORED_BANNED_COUNT: usize = 4;

/// The options of a top-k selection.
#[derive(Copy, Clone, Debug)]
pub struct TopKOptions<'a> {
    /// One logit bias per token.
    pub bias: Option<&'a [f32]>,
    /// Token ids, in increasing order, that contribute to the log-sum-exp but are never selected.
    pub banned: &'a [u32],
    /// The number of tokens to select for each row, at most `k`.
    pub counts: &'a [i32],
}

/// [`TopKOptions`] with a separate list of banned tokens for each row.
#[derive(Copy, Clone, Debug)]
#[allow(missing_docs)]
pub struct PerRowTopKOptions<'a> {
    pub bias: Option<&'a [f32]>,
    pub banned: &'a [&'a [u32]],
    pub counts: &'a [i32],
    /// The sampling temperature that will be applied to each row's scores.
    pub temperatures: &'a [f32],
}

/// The inputs and outputs of a selection that differ between rows.
#[derive(Copy, Clone)]
struct PerRowState<'a> {
    banned: &'a [&'a [u32]],
    requested: &'a [&'a [u32]],
    temperatures: &'a [f32],
    /// The offset of each row's requested tokens in `scores`, which holds first their logits and then their
    /// log-probabilities.
    offsets: &'a [usize],
    scores: SharedMatrix<'a, f32>,
    log_normalizers: SharedMatrix<'a, f32>,
}

/// `k` entries per row, best first, with ties resolved to the lower id. Unused entries hold -1 and negative infinity.
///
/// A token whose logit is NaN or negative infinity is never selected, so a row can get fewer tokens than it requests.
#[derive(Debug)]
pub struct TopKOutput<'a> {
    /// The number of entries per row.
    pub k: usize,
    /// The token ids.
    pub ids: &'a mut [i32],
    /// Each token's logit minus the log-sum-exp of its row.
    pub log_probs: &'a mut [f32],
}

/// Finds the most probable tokens for each row of `x`. Panics if the shapes or the instruction sets mismatch.
pub fn select_top_k(
    context: &mut ComputeContext,
    x: Matrix,
    output_layer: OutputLayer,
    options: &TopKOptions,
    out: TopKOutput,
) {
    select_blocks(context, RowBlock { x, output_layer, options: *options, per_row: None, first_row: 0 }, out);
}

/// Produces results bit-identical to [`select_top_k`], and also scores the requested tokens of each row.
pub fn select_top_k_per_row(
    context: &mut ComputeContext,
    x: Matrix,
    output_layer: OutputLayer,
    rows: &PerRowTopKOptions,
    out: (TopKOutput, RequestedTokens),
) {
    let (PerRowTopKOptions { bias, banned, counts, temperatures }, (top_k, requested)) = (*rows, out);
    // Without an early exit this loop is vectorized, which matters for a list of the whole vocabulary.
    let is_increasing =
        |ids: &&[u32]| ids.iter().zip(ids.iter().skip(1)).fold(true, |is_increasing, (a, b)| is_increasing & (a < b));
    assert!(
        banned.len() == x.row_count() && banned.iter().all(|ids| ids.is_sorted()),
        "banned must have one sorted list per row"
    );
    assert!(requested.token_ids.iter().all(is_increasing), "requested token ids must be strictly increasing");
    let (offsets, len) = (&requested.compute_offsets(x.row_count()), requested.log_probs.len());
    let (scores, log_normalizers) = (
        SharedMatrix::new(requested.log_probs, 1, len),
        SharedMatrix::new(requested.log_normalizers, 1, x.row_count()),
    );
    let per_row =
        Some(PerRowState { banned, requested: requested.token_ids, temperatures, offsets, scores, log_normalizers });
    let options = TopKOptions { bias, banned: &[], counts };
    select_blocks(context, RowBlock { x, output_layer, options, per_row, first_row: 0 }, top_k);
}

fn select_blocks(context: &mut ComputeContext, all_rows: RowBlock, out: TopKOutput) {
    let RowBlock { x, output_layer, options, .. } = all_rows;
    let TopKOutput { k, ids, log_probs } = out;
    output_layer.coarse.validate_operands(context, x, options.bias);
    assert_eq!(options.counts.len(), x.row_count(), "counts must have one element per row");
    assert!(
        options.counts.iter().all(|&count| usize::try_from(count).is_ok_and(|count| count <= k)),
        "each count must be in 0..=k"
    );
    assert!(options.banned.is_sorted(), "banned token ids must be sorted");
    assert_eq!([ids.len(), log_probs.len()], [x.row_count() * k; 2], "ids and log_probs must have k elements per row");
    ids.fill(-1);
    log_probs.fill(f32::NEG_INFINITY);
    let row_bytes = 4 * (output_layer.coarse.layout.row_stride() + LOGITS_STRIDE / 2);
    for rows in split_evenly(x.row_count(), (ROW_BLOCK_BYTES / row_bytes).max(4 * TILE_ROWS)) {
        let options = TopKOptions { counts: &options.counts[rows.clone()], ..options };
        let output_range = rows.start * k..rows.end * k;
        let block = RowBlock { first_row: rows.start, x: x.slice_rows(rows), options, ..all_rows };
        block.run_coarse_pass(context);
        block.write_results(
            context,
            TopKOutput { k, ids: &mut ids[output_range.clone()], log_probs: &mut log_probs[output_range] },
        );
    }
}

/// A block of rows that is small enough to stay in the cache.
#[derive(Copy, Clone)]
struct RowBlock<'a> {
    x: Matrix<'a>,
    output_layer: OutputLayer<'a>,
    options: TopKOptions<'a>,
    per_row: Option<PerRowState<'a>>,
    /// The index of this block's first row in `per_row`.
    first_row: usize,
}

impl RowBlock<'_> {
    fn vocab_size(&self) -> usize {
        self.output_layer.coarse.layout.output_count
    }

    fn chunk_count(&self) -> usize {
        self.vocab_size().div_ceil(CHUNK_TOKENS)
    }

    /// Writes the log-sum-exp of each chunk and row to the context's `partials`, and the best tokens to each worker's
    /// candidate lists.
    fn run_coarse_pass(&self, context: &mut ComputeContext) {
        let (rows, OutputLayer { coarse, rescoring, .. }) = (self.x.row_count(), self.output_layer);
        for worker in context.workers.iter_states_mut() {
            worker.candidate_lists.resize_with(rows.max(worker.candidate_lists.len()), CandidateList::default);
            for ((candidate_list, &count), row) in
                worker.candidate_lists.iter_mut().zip(self.options.counts).zip(self.first_row..)
            {
                // Tokens that are banned because they are scored separately are often the most probable.
                let requested_banned_count = self
                    .per_row
                    .map_or(0, |per_row| per_row.requested[row].len().min(per_row.banned[row].len()).saturating_sub(1));
                let capacity = if rescoring.is_some() { get_rescored_count(count as usize) } else { count as usize };
                candidate_list.allowed.reset(capacity.min(self.vocab_size()));
                candidate_list.banned.reset(if rescoring.is_some() {
                    RESCORED_BANNED_COUNT + requested_banned_count
                } else {
                    0
                });
            }
        }
        let std_devs = rescoring.map(|rescoring| rescoring.std_devs);
        let gemm = Gemm {
            rows: prepare_input(&mut context.workers, &coarse.layout, self.x, std_devs, &mut context.prepared_rows),
            weights: coarse,
            epilogue: Epilogue { bias: self.options.bias, ..Epilogue::default() },
        };
        let partials =
            SharedMatrix::new(context.partials.get_mut_slice(self.chunk_count() * rows), self.chunk_count(), rows);
        context.workers.run(
            context.workers.get_worker_count(gemm.estimate_cost()),
            self.chunk_count(),
            &|chunk, worker| {
                let tokens = chunk * CHUNK_TOKENS..self.vocab_size().min((chunk + 1) * CHUNK_TOKENS);
                // SAFETY: each chunk belongs to one task.
                self.score_chunk(&gemm, tokens, worker, unsafe { partials.get_row_slice(chunk, 0..rows) });
            },
        );
    }

    fn score_chunk(&self, gemm: &Gemm, tokens: Range<usize>, worker: &mut WorkerState, partials: &mut [LogSumExp]) {
        let layout = &gemm.weights.layout;
        let [logits, scratch] = worker.scratch.split([partials.len() * LOGITS_STRIDE, gemm.scratch_len()]);
        let target =
            OutputView { out: SharedMatrix::new(logits, partials.len(), LOGITS_STRIDE), first_output: tokens.start };
        // SAFETY: the logits are in this worker's own scratch buffer.
        unsafe {
            gemm.multiply(tokens.start / layout.panel_width..tokens.end.div_ceil(layout.panel_width), target, scratch)
        };

        let find_chunk_range = |ids: &[u32]| {
            let [first, end] = [tokens.start, tokens.end].map(|token| ids.partition_point(|&id| (id as usize) < token));
            first..end
        };
        let is_approximate = self.output_layer.rescoring.is_some();
        let shared_banned = &self.options.banned[find_chunk_range(self.options.banned)];
        // Collecting candidates branches unpredictably, so the log-sum-exp has its own loop, in which the CPU can
        // overlap rows.
        let rows = logits.as_chunks_mut::<LOGITS_STRIDE>().0.iter_mut().zip(&mut *partials);
        dispatch!(layout.cpu, s => vectorized!(s, for (logits, partial) in rows {
            logits[tokens.len()..CHUNK_TOKENS].fill(f32::NEG_INFINITY);
            *partial = LogSumExp::from_logits(s, &logits[..CHUNK_TOKENS], is_approximate);
        }));
        let rows = logits
            .as_chunks_mut::<LOGITS_STRIDE>()
            .0
            .iter_mut()
            .zip(&mut worker.candidate_lists)
            .zip(partials)
            .zip(self.first_row..);
        dispatch!(layout.cpu, s => vectorized!(s, for (((logits, candidate_list), partial), row) in rows {
            let mut banned = shared_banned;
            if let Some(per_row) = &self.per_row {
                banned = &per_row.banned[row][find_chunk_range(per_row.banned[row])];
                let (requested, start) = (find_chunk_range(per_row.requested[row]), per_row.offsets[row]);
                // SAFETY: each chunk belongs to one task, and a row's requested tokens are sorted.
                let scores = unsafe { per_row.scores.get_row_slice(0, start + requested.start..start + requested.end) };
                if per_row.requested[row].len() == self.vocab_size() {
                    scores.copy_from_slice(&logits[..tokens.len()]);
                } else {
                    for (score, &id) in scores.iter_mut().zip(&per_row.requested[row][requested]) {
                        *score = logits[id as usize - tokens.start];
                    }
                }
            }
            let logits = logits.first_chunk_mut().expect("a row of logits holds one chunk");
            collect_candidates(s, logits, partial.max_logit, (tokens.start, banned), candidate_list);
        }))
    }

    /// Merges the partial results of [`RowBlock::run_coarse_pass`] and writes the outputs.
    fn write_results(&self, context: &mut ComputeContext, out: TopKOutput) {
        let (rows, cpu) = (self.x.row_count(), context.cpu);
        // The merged lists are moved out of worker 0's state, so that every worker can read them.
        let mut states = context.workers.iter_states_mut();
        let mut candidate_lists = std::mem::take(&mut states.next().expect("worker 0 always exists").candidate_lists);
        for worker in states {
            candidate_lists[..rows]
                .iter_mut()
                .zip(&worker.candidate_lists)
                .for_each(|(own, other)| own.merge_from(other));
        }
        candidate_lists[..rows].iter_mut().for_each(CandidateList::retain_top_k);
        let partials: &[LogSumExp] = context.partials.as_slice();
        let (ids, log_probs) = (SharedMatrix::new(out.ids, rows, out.k), SharedMatrix::new(out.log_probs, rows, out.k));
        let worker_count = context.workers.get_worker_count(JobCost {
            bytes: rows * get_rescored_count(1) * 2 * self.x.column_count(),
            multiply_adds: 0,
        });
        context.workers.run(worker_count, rows, &|row, worker| {
            let partial = |chunk: usize| partials[chunk * rows + row];
            let (best, log_normalizer) =
                dispatch!(cpu, s => self.rank_candidates(s, row, &candidate_lists[row], partial, &mut worker.scratch));
            if let Some(per_row) = &self.per_row {
                dispatch!(cpu, s => vectorized!(s, self.finalize_requested_scores(s, per_row, row, log_normalizer)));
            }
            let output_range = 0..self.options.counts[row] as usize;
            // SAFETY: each row belongs to one task.
            let (ids, log_probs) =
                unsafe { (ids.get_row_slice(row, output_range.clone()), log_probs.get_row_slice(row, output_range)) };
            for ((candidate, id), log_prob) in best.iter().zip(ids).zip(log_probs) {
                (*id, *log_prob) = (candidate.id() as i32, (f64::from(candidate.logit()) - log_normalizer) as f32);
            }
        });
        context.workers.iter_states_mut().next().expect("worker 0 always exists").candidate_lists = candidate_lists;
    }

    /// Converts the coarse logits of a row's requested tokens to log-probabilities.
    #[inline(always)]
    fn finalize_requested_scores<S: Simd>(&self, s: S, per_row: &PerRowState, row: usize, log_normalizer: f64) {
        let (x, row) = (self.x.row(row), self.first_row + row);
        let (ids, start) = (per_row.requested[row], per_row.offsets[row]);
        // SAFETY: each row belongs to one task.
        let (scores, total) = unsafe {
            (
                per_row.scores.get_row_slice(0, start..start + ids.len()),
                per_row.log_normalizers.get_row_slice(0, row..row + 1),
            )
        };
        total[0] = log_normalizer as f32 + self.output_layer.compute_logit_offset(x);
        if let Some(rescoring) = self.output_layer.rescoring {
            let requests_all = ids.len() == self.vocab_size();
            let threshold = if requests_all {
                compute_rescoring_threshold(s, scores, log_normalizer, per_row.temperatures[row])
            } else {
                f32::MIN
            };
            for (scores, ids) in scores.chunks_mut(CHUNK_TOKENS).zip(ids.chunks(CHUNK_TOKENS)) {
                let mask = LogitMask::new(s, scores, threshold);
                for index in mask.iter_indices() {
                    s.prefetch_slice(rescoring.get_weights(x, ids[index] as usize));
                }
                for index in mask.iter_indices() {
                    scores[index] = rescoring.compute_logit(s, x, self.options.bias, ids[index] as usize);
                }
            }
        }
        for score in scores {
            *score = (f64::from(*score) - log_normalizer) as f32;
        }
    }

    /// Returns the allowed candidates of `row`, best first, and its log-sum-exp, both after any rescoring.
    fn rank_candidates<'b, S: Simd>(
        &self,
        s: S,
        row: usize,
        candidate_list: &CandidateList,
        partial: impl Fn(usize) -> LogSumExp + Copy,
        scratch: &'b mut AlignedBuffer,
    ) -> (&'b [Candidate], f64) {
        let CandidateList { allowed, banned } = candidate_list;
        let mut log_normalizer = merge_log_sum_exp((0..self.chunk_count()).map(partial));
        let count = allowed.candidates().len();
        let candidates = scratch.get_mut_slice(count + banned.candidates().len());
        candidates[..count].copy_from_slice(allowed.candidates());
        candidates[count..].copy_from_slice(banned.candidates());
        if let Some(rescoring) = self.output_layer.rescoring {
            for candidate in &*candidates {
                s.prefetch_slice(rescoring.get_weights(self.x.row(row), candidate.id()));
            }
            // The candidate order depends on thread scheduling, and the sums below must not.
            candidates[..count].sort_unstable();
            candidates[count..].sort_unstable();
            // Subtract from the total exactly the approximate amount that each candidate contributed.
            let mut candidate_fraction = 0.0;
            vectorized!(
                s,
                for candidate in &*candidates {
                    let max_logit = partial(candidate.id() / CHUNK_TOKENS).max_logit;
                    let added = s.reduce_max(approximate_exp(s, s.splat(candidate.logit() - max_logit)));
                    candidate_fraction += f64::from(added) * (f64::from(max_logit) - log_normalizer).exp();
                }
            );
            // The subtraction may leave only rounding error, so bound it: no other token exceeds the lists' thresholds.
            let upper_bound = f64::from(allowed.threshold().max(banned.threshold())) + (self.vocab_size() as f64).ln();
            let log_remainder = (log_normalizer + (1.0 - candidate_fraction).max(0.0).ln()).min(upper_bound);
            vectorized!(s, rescoring.rescore(s, self.x.row(row), self.options.bias, candidates));
            log_normalizer = log_sum_exp(
                candidates.iter().map(|candidate| (candidate.logit().into(), 1.0)).chain([(log_remainder, 1.0)]),
            );
        }
        candidates[..count].sort_unstable_by(|a, b| b.cmp(a));
        (&candidates[..count], log_normalizer)
    }
}

/// Adds a chunk of a row's `logits`, starting at token id `first`, to `candidate_list`.
#[inline(always)]
fn collect_candidates<S: Simd>(
    s: S,
    logits: &mut [f32; CHUNK_TOKENS],
    max_logit: f32,
    (first, banned): (usize, &[u32]),
    candidate_list: &mut CandidateList,
) {
    for &id in banned {
        candidate_list.banned.push(id as usize, std::mem::replace(&mut logits[id as usize - first], f32::NEG_INFINITY));
    }
    candidate_list.banned.prune_if_full();
    candidate_list.allowed.push_chunk(s, first, logits, max_logit);
}
