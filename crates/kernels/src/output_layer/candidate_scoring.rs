//! The softmax over a list of candidate tokens for each row, computed from a row-major copy of the output layer.

use std::sync::OnceLock;

use super::OutputLayer;
use super::log_sum_exp::LogSumExp;
use crate::compute_context::JobCost;
use crate::cpu::dispatch;
use crate::gemm::layout::Encoding;
use crate::math::{EXP_VECTORS, dot_product};
use crate::matrix::SharedMatrix;
use crate::simd::{Element, Simd, vectorized};
use crate::{ComputeContext, Matrix};

/// How many tokens ahead weight rows are prefetched.
const PREFETCH_DISTANCE: usize = 4;

/// The row-major weights of one [`OutputLayer`] whose format does not store them. They are unpacked on first use.
#[derive(Default)]
pub struct RowMajorWeights(OnceLock<Vec<f32>>);

/// The tokens to score for each row, and the buffers for the results.
pub struct RequestedTokens<'a> {
    /// Each row's token ids, strictly increasing and below `vocab_size`.
    pub token_ids: &'a [&'a [u32]],
    /// The tokens' log-probabilities, concatenated over the rows.
    pub log_probs: &'a mut [f32],
    /// The log-sum-exp of each row's logits.
    pub log_normalizers: &'a mut [f32],
}

impl RequestedTokens<'_> {
    /// Returns the offset of each row's tokens in `log_probs`. Panics if the buffer lengths mismatch `row_count`.
    pub(super) fn compute_offsets(&self, row_count: usize) -> Vec<usize> {
        let mut total = 0;
        let offsets = self.token_ids.iter().map(|token_ids| {
            total += token_ids.len();
            total - token_ids.len()
        });
        let offsets: Vec<_> = offsets.collect();
        assert_eq!(
            [offsets.len(), self.log_normalizers.len(), self.log_probs.len()],
            [row_count, row_count, total],
            "the requested token lists and buffers have mismatched lengths"
        );
        offsets
    }
}

/// Scores each row's requested tokens, with the softmax restricted to those tokens. Panics if the shapes mismatch.
pub fn score_candidates(
    context: &mut ComputeContext,
    x: Matrix,
    layer: (OutputLayer, &RowMajorWeights),
    bias: Option<&[f32]>,
    requested: RequestedTokens,
) {
    let (output_layer, row_major) = layer;
    output_layer.coarse.validate_operands(context, x, bias);
    let (offsets, len, cpu) = (requested.compute_offsets(x.row_count()), requested.log_probs.len(), context.cpu);
    let (log_probs, log_normalizers) = (
        SharedMatrix::new(requested.log_probs, 1, len),
        SharedMatrix::new(requested.log_normalizers, 1, x.row_count()),
    );
    let worker_count =
        context.workers.get_worker_count(JobCost { bytes: 2 * len * x.column_count(), multiply_adds: 0 });
    context.workers.run(worker_count, x.row_count(), &|row, worker| {
        let (token_ids, x) = (requested.token_ids[row], x.row(row));
        // SAFETY: each row belongs to one task.
        let (log_probs, log_normalizer) = unsafe {
            (
                log_probs.get_row_slice(0, offsets[row]..offsets[row] + token_ids.len()),
                log_normalizers.get_row_slice(0, row..row + 1),
            )
        };
        let total = dispatch!(cpu, s => {
            let logits = worker.scratch.get_mut_slice(token_ids.len().next_multiple_of(get_group_len(s)));
            logits[token_ids.len()..].fill(f32::NEG_INFINITY);
            match output_layer.rescoring {
                Some(rescoring) => vectorized!(s, compute_logits(s, x, rescoring.rows, token_ids, logits)),
                None => {
                    let rows = row_major.0.get_or_init(|| output_layer.unpack_rows());
                    vectorized!(s, compute_logits(s, x, rows, token_ids, logits))
                }
            }
            for (logit, &id) in logits.iter_mut().zip(token_ids) {
                let scale = output_layer.rescoring.map_or(1.0, |rescoring| rescoring.scales[id as usize]);
                *logit = *logit * scale + bias.map_or(0.0, |bias| bias[id as usize]);
            }
            let total = vectorized!(s, LogSumExp::from_logits(s, logits, false).log());
            log_probs.iter_mut().zip(logits).for_each(|(log_prob, logit)| *log_prob = *logit - total);
            total
        });
        log_normalizer[0] = total + output_layer.compute_logit_offset(x);
    });
}

fn get_group_len<S: Simd>(_: S) -> usize {
    EXP_VECTORS * S::LANES
}

#[inline(always)]
fn compute_logits<S: Simd, T: Element>(s: S, x: &[f32], rows: &[T], token_ids: &[u32], out: &mut [f32]) {
    let row = |id: u32| &rows[id as usize * x.len()..][..x.len()];
    for (index, (out, &id)) in out.iter_mut().zip(token_ids).enumerate() {
        if let Some(&upcoming_id) = token_ids.get(index + PREFETCH_DISTANCE) {
            s.prefetch_slice(row(upcoming_id));
        }
        *out = dot_product(s, x, row(id));
    }
}

impl OutputLayer<'_> {
    /// Unpacks unquantized coarse weights into a row-major `f32` matrix with one row per token.
    fn unpack_rows(&self) -> Vec<f32> {
        let layout = &self.coarse.layout;
        let mut rows = Vec::with_capacity(layout.output_count * layout.input_count);
        for token in 0..layout.output_count {
            let packed = self.coarse.get_panel(token / layout.panel_width)[token % layout.panel_width..]
                .iter()
                .step_by(layout.panel_width);
            if layout.encoding == Encoding::F32 {
                rows.extend(packed.take(layout.input_count));
            } else {
                let halves = packed.flat_map(|pair| [pair.to_bits() << 16, pair.to_bits() & 0xFFFF_0000]);
                rows.extend(halves.map(f32::from_bits).take(layout.input_count));
            }
        }
        rows
    }
}
