//! Attention of a few queries over the KV cache. It is bound by memory bandwidth.

use std::ops::Range;

use half::f16;

use super::block::{BLOCK_ROWS, BlockPass, KvBlock};
use super::softmax::softmax;
use super::{AttentionConfig, KvCache, RaggedMatrix, get_relative_bias};
use crate::buffer::AlignedBuffer;
use crate::compute_context::JobCost;
use crate::cpu::dispatch;
use crate::matrix::{SharedMatrix, get_partition};
use crate::simd::{Element, MAX_LANES, Simd, vectorized};
use crate::{ComputeContext, MatrixMut};

/// The maximum number of queries that share one pass over their keys.
const MAX_GROUP_QUERIES: usize = 8;

/// The location of each sequence's keys and values in the KV cache.
#[derive(Copy, Clone)]
pub struct CachedKv<'a> {
    /// The keys.
    pub keys: &'a KvCache,
    /// The values, under the same ids and in the same precision.
    pub values: &'a KvCache,
    /// Ids of cache rows.
    pub row_ids: &'a [u32],
    /// For each sequence, the range of `row_ids` that lists its keys in order.
    pub spans: &'a [Range<u32>],
}

/// Computes attention of each sequence of `queries` over its rows of `kv_cache`. Adjacent sequences with equal spans
/// share one pass over those rows.
///
/// Panics if the shapes mismatch or a cache row id is out of range.
pub fn compute_cached_attention(
    context: &mut ComputeContext,
    attention: &AttentionConfig,
    queries: RaggedMatrix,
    kv_cache: &CachedKv,
    out: MatrixMut,
) {
    attention.validate_shapes(queries, kv_cache.keys.width, kv_cache.values.width, &out);
    run_job(context, attention, queries, kv_cache, OutputKind::WeightedValues, out);
}

/// Writes each query's attention weights, averaged over the first `head_count` heads and zero-padded, to `out`.
///
/// Panics as [`compute_cached_attention`] does, and if a sequence has more keys than `out` has columns.
pub fn compute_cached_attention_weights(
    context: &mut ComputeContext,
    attention: &AttentionConfig,
    head_count: usize,
    queries: RaggedMatrix,
    kv_cache: &CachedKv,
    out: MatrixMut,
) {
    attention.validate_key_dim(queries, kv_cache.keys.width);
    assert!((1..=attention.head_count).contains(&head_count), "head_count is out of range");
    assert_eq!(out.shape().0, queries.rows.row_count(), "out must have one row per query");
    run_job(context, attention, queries, kv_cache, OutputKind::Weights { head_count }, out);
}

/// What a row of the output holds.
#[derive(Copy, Clone)]
enum OutputKind {
    WeightedValues,
    Weights { head_count: usize },
}

fn run_job(
    context: &mut ComputeContext,
    attention: &AttentionConfig,
    queries: RaggedMatrix,
    kv_cache: &CachedKv,
    output_kind: OutputKind,
    out: MatrixMut,
) {
    let CachedKv { keys, values, spans, .. } = *kv_cache;
    assert_eq!(queries.get_sequence_count(), spans.len(), "spans must have one element per sequence");
    assert_eq!(keys.is_f16, values.is_f16, "keys and values must have the same precision");
    let pair_count: usize =
        spans.iter().enumerate().map(|(index, span)| queries.get_row_range(index).len() * span.len()).sum();
    let worker_count =
        context.workers.get_worker_count(JobCost { bytes: pair_count * (keys.width + values.width), multiply_adds: 0 });
    let (first, count) = (queries.offsets[0] as usize, (queries.offsets[spans.len()] - queries.offsets[0]) as usize);
    let task_count = if worker_count == 1 { 1 } else { count.min(2 * worker_count) };
    let (cpu, job) = (
        context.cpu,
        CachedAttentionJob { attention, output_kind, queries, kv_cache, width: out.shape().1, out: out.into_shared() },
    );
    context.workers.run(worker_count, task_count, &|task, worker| {
        let rows = get_partition(count, task_count, task);
        let groups = QueryGroups { job: &job, rows: first + rows.start..first + rows.end, sequence: 0 };
        dispatch!(cpu, s => match keys.is_f16 {
            true => vectorized!(s, job.process_groups::<_, f16>(s, groups, &mut worker.scratch)),
            false => vectorized!(s, job.process_groups::<_, f32>(s, groups, &mut worker.scratch)),
        })
    });
}

struct CachedAttentionJob<'a> {
    attention: &'a AttentionConfig<'a>,
    output_kind: OutputKind,
    queries: RaggedMatrix<'a>,
    kv_cache: &'a CachedKv<'a>,
    /// The column count of `out`.
    width: usize,
    out: SharedMatrix<'a, f32>,
}

/// Adjacent queries with the same keys.
struct QueryGroup<'a> {
    rows: Range<usize>,
    positions: [isize; MAX_GROUP_QUERIES],
    ids: &'a [u32],
}

/// Splits a task's queries into groups.
struct QueryGroups<'a> {
    job: &'a CachedAttentionJob<'a>,
    rows: Range<usize>,
    sequence: usize,
}

impl<'a> Iterator for QueryGroups<'a> {
    type Item = QueryGroup<'a>;

    fn next(&mut self) -> Option<QueryGroup<'a>> {
        let CachedAttentionJob { queries, kv_cache, .. } = self.job;
        let (first, mut positions, mut group_span) = (self.rows.start, [0; MAX_GROUP_QUERIES], None);
        for (row, position) in self.rows.clone().zip(&mut positions) {
            while queries.get_row_range(self.sequence).end <= row {
                self.sequence += 1;
            }
            let span = &kv_cache.spans[self.sequence];
            if *group_span.get_or_insert(span) != span {
                break;
            }
            *position = (row + span.len()) as isize - queries.get_row_range(self.sequence).end as isize;
            self.rows.start += 1;
        }
        let ids = group_span.map(|span| &kv_cache.row_ids[span.start as usize..span.end as usize])?;
        Some(QueryGroup { rows: first..self.rows.start, positions, ids })
    }
}

impl CachedAttentionJob<'_> {
    #[inline(always)]
    fn process_groups<S: Simd, T: Element>(&self, s: S, groups: QueryGroups, scratch: &mut AlignedBuffer) {
        let CachedKv { keys, values, .. } = *self.kv_cache;
        let head_count = self.attention.head_count;
        let mut groups = groups.peekable();
        while let Some(group) = groups.next() {
            // SAFETY: each row belongs to one task, which holds one slice of it at a time.
            let out = |query: usize| unsafe { self.out.get_row_slice(group.rows.start + query, 0..self.width) };
            (0..group.rows.len()).for_each(|query| out(query).fill(0.0));
            if group.ids.is_empty() {
                continue;
            }
            // One row of scores for each query and head.
            let score_stride = group.ids.len().next_multiple_of(MAX_LANES);
            let scores = scratch.get_mut_slice(group.rows.len() * head_count * score_stride);
            let next = groups.peek().map(|next| next.ids).filter(|ids| !ids.is_empty()).unwrap_or(group.ids);
            let rows_after_keys =
                if let OutputKind::WeightedValues = self.output_kind { (values, group.ids) } else { (keys, next) };
            self.for_each_block(&group, [(keys, group.ids), rows_after_keys], |query, first, pass: BlockPass<T>| {
                let row = self.queries.rows.row(group.rows.start + query);
                pass.compute_scores(s, row, &mut scores[query * head_count * score_stride + first..]);
            });
            for (&position, scores) in group.positions.iter().zip(scores.chunks_exact_mut(head_count * score_stride)) {
                self.convert_scores_to_weights(s, position, group.ids.len(), scores);
            }
            if let OutputKind::Weights { head_count: averaged_heads } = self.output_kind {
                for (query, head_weights) in scores.chunks_exact(head_count * score_stride).enumerate() {
                    for weights in head_weights.chunks_exact(score_stride).take(averaged_heads) {
                        let means = out(query)[..group.ids.len()].iter_mut().zip(weights);
                        means.for_each(|(mean, weight)| *mean += weight / averaged_heads as f32);
                    }
                }
                continue;
            }
            self.for_each_block(&group, [(values, group.ids), (keys, next)], |query, first, pass: BlockPass<T>| {
                let (weights, ids) = (&scores[query * head_count * score_stride + first..], &group.ids[first..]);
                match self.attention.count_visible_keys(group.positions[query], group.ids.len()).saturating_sub(first) {
                    0 => {}
                    // Skip masked values: one could be infinite, and zero times infinity is NaN.
                    visible_count if visible_count < ids.len().min(BLOCK_ROWS) => {
                        BlockPass { block: &KvBlock::new(values, &ids[..visible_count]), ..pass }.accumulate_values(
                            s,
                            weights,
                            out(query),
                        )
                    }
                    _ => pass.accumulate_values(s, weights, out(query)),
                }
            });
        }
    }

    /// For each block of `ids` and each query of `group`, calls `visit` with the query index, the index of the block's
    /// first key, and the pass. `next_rows` is prefetched during the last block.
    #[inline(always)]
    fn for_each_block<T: Element>(
        &self,
        group: &QueryGroup,
        [(cache, ids), next_rows]: [(&KvCache, &[u32]); 2],
        mut visit: impl FnMut(usize, usize, BlockPass<T>),
    ) {
        let AttentionConfig { head_count, kv_head_count, .. } = *self.attention;
        let (head_dim, group_size, score_stride) =
            (cache.width / kv_head_count, head_count / kv_head_count, ids.len().next_multiple_of(MAX_LANES));
        let prefetch_count = BLOCK_ROWS.div_ceil(group.rows.len());
        // Double buffering: copying a block just after its row pointers were written would stall.
        let mut blocks = [KvBlock::new(cache, ids), KvBlock::new(cache, &ids[..1])];
        for (block_index, first) in (0..ids.len()).step_by(BLOCK_ROWS).enumerate() {
            let (cache, ids) =
                if first + BLOCK_ROWS < ids.len() { (cache, &ids[first + BLOCK_ROWS..]) } else { next_rows };
            blocks[(block_index + 1) % 2] = KvBlock::new(cache, ids);
            let (block, next) = (&blocks[block_index % 2], &blocks[(block_index + 1) % 2]);
            for query in 0..group.rows.len() {
                let prefetch_rows =
                    BLOCK_ROWS.min(query * prefetch_count)..BLOCK_ROWS.min((query + 1) * prefetch_count);
                visit(query, first, BlockPass { block, next, prefetch_rows, head_dim, group_size, score_stride });
            }
        }
    }

    /// Applies the scale, the bias and softmax to the `scores` of the query at `position`.
    #[inline(always)]
    fn convert_scores_to_weights<S: Simd>(&self, s: S, position: isize, key_count: usize, scores: &mut [f32]) {
        let (visible_count, score_stride) =
            (self.attention.count_visible_keys(position, key_count), scores.len() / self.attention.head_count);
        for lanes in scores.chunks_exact_mut(S::LANES) {
            s.store(lanes, s.mul(s.load(lanes), s.splat(self.attention.scale)));
        }
        if let Some(bias) = &self.attention.bias {
            for key in 0..visible_count {
                for (head, term) in get_relative_bias(bias, key as isize - position).iter().enumerate() {
                    scores[head * score_stride + key] += term;
                }
            }
        }
        softmax(s, scores, score_stride, |_| visible_count);
    }
}
