//! The output layer, fused with top-k selection.
//!
//! With int8, a *coarse* pass scores every token with 4-bit weights, and the best few are then *rescored* with f16
//! weights.

mod candidate_list;
mod candidate_scoring;
mod log_sum_exp;
mod logit_mask;
mod rescoring;
mod top_k;

use half::f16;

use crate::buffer::CACHE_LINE;
use crate::cpu::dispatch;
use crate::gemm::layout::{Encoding, GemmLayout};
use crate::gemm::pack::pack_weights;
use crate::simd::{Simd, for_lanes, vectorized};
use crate::{Cpu, Matrix, PackedWeights, WeightFormat};
pub(crate) use candidate_list::CandidateList;
pub use candidate_scoring::{RequestedTokens, RowMajorWeights, score_candidates};
pub use top_k::{PerRowTopKOptions, TopKOptions, TopKOutput, select_top_k, select_top_k_per_row};

/// The sizes of the sections of a packed output layer. f32 has only `coarse`, and only int8 has `rescoring`.
struct PackedSections {
    coarse: GemmLayout,
    /// The size in bytes of [`OutputLayer::mean`].
    mean: usize,
    /// The sizes in bytes of [`RescoringWeights::std_devs`], [`RescoringWeights::scales`] and
    /// [`RescoringWeights::rows`].
    rescoring: [usize; 3],
}

impl PackedSections {
    fn new(cpu: Cpu, format: WeightFormat, vocab_size: usize, input_count: usize) -> Self {
        let (encoding, rescoring) = match format {
            WeightFormat::Int8 if vocab_size * input_count > 0 => {
                (Encoding::Int4, [4 * input_count, 4 * vocab_size, 2 * vocab_size * input_count])
            }
            _ => (format.into(), [0; 3]),
        };
        let rescoring = rescoring.map(|bytes| bytes.next_multiple_of(CACHE_LINE));
        let mean = if format == WeightFormat::F32 { 0 } else { (4 * input_count).next_multiple_of(CACHE_LINE) };
        Self { coarse: GemmLayout::new(cpu, encoding, vocab_size, input_count), mean, rescoring }
    }

    fn byte_len(&self) -> usize {
        self.coarse.byte_len() + self.mean + self.rescoring.iter().sum::<usize>()
    }
}

/// Returns the number of bytes that [`pack_output_layer`] writes.
pub fn get_packed_output_layer_len(cpu: Cpu, format: WeightFormat, vocab_size: usize, input_count: usize) -> usize {
    PackedSections::new(cpu, format, vocab_size, input_count).byte_len()
}

/// Packs an output layer, whose `weights` have one row per token. Panics unless `out` has
/// [`get_packed_output_layer_len`] bytes and is 64-byte aligned.
pub fn pack_output_layer(cpu: Cpu, format: WeightFormat, weights: Matrix, out: &mut [u8]) {
    let (vocab_size, input_count) = weights.shape();
    let sections = PackedSections::new(cpu, format, vocab_size, input_count);
    assert_eq!(out.len(), sections.byte_len(), "out must have the length of the packed output layer");
    let (coarse, mut rest) = out.split_at_mut(sections.coarse.byte_len());
    if format == WeightFormat::F32 {
        return crate::pack_linear_weights(cpu, format, weights, coarse);
    }
    // Subtracting the mean row shifts all logits equally, and leaves smaller values to quantize.
    let means = compute_column_means(weights, |_, weight| weight);
    rest.fill(0);
    let stored: &mut [f32] = bytemuck::cast_slice_mut(rest.split_off_mut(..sections.mean).expect("length checked"));
    stored[..input_count].copy_from_slice(&means);
    let center = |token: usize, row: &mut [f32]| {
        for ((centered, weight), mean) in row.iter_mut().zip(weights.row(token)).zip(&means) {
            *centered = weight - mean;
        }
    };
    if rest.is_empty() {
        return pack_weights(&sections.coarse, coarse, center);
    }

    let [std_devs, scales, rows] = sections.rescoring.map(|bytes| rest.split_off_mut(..bytes).expect("length checked"));
    let [std_devs, scales]: [&mut [f32]; 2] = [std_devs, scales].map(bytemuck::cast_slice_mut);
    let rows: &mut [f16] = bytemuck::cast_slice_mut(rows);
    let variances = compute_column_means(weights, |column, weight| (weight - f64::from(means[column])).powi(2));
    for (std_dev, variance) in std_devs.iter_mut().zip(variances) {
        *std_dev = variance.sqrt();
    }
    pack_weights(&sections.coarse, coarse, |token, row| {
        center(token, row);
        let f16_row = &mut rows[token * input_count..][..input_count];
        scales[token] = dispatch!(cpu, s => vectorized!(s, quantize_row_to_f16(s, row, f16_row)));
        for (weight, std_dev) in row.iter_mut().zip(&*std_devs) {
            *weight = if *std_dev > 0.0 { *weight / std_dev } else { 0.0 };
        }
    });
}

/// Returns the mean of `term(column, weight)` for each column.
fn compute_column_means(weights: Matrix, term: impl Fn(usize, f64) -> f64) -> Vec<f32> {
    let mut totals = vec![0.0; weights.column_count()];
    for row in 0..weights.row_count() {
        for (column, (total, &weight)) in totals.iter_mut().zip(weights.row(row)).enumerate() {
            *total += term(column, weight.into());
        }
    }
    totals.into_iter().map(|total| (total / weights.row_count() as f64) as f32).collect()
}

/// Writes `row` divided by its maximum magnitude to `out`, and returns that magnitude.
#[inline(always)]
fn quantize_row_to_f16<S: Simd>(s: S, row: &[f32], out: &mut [f16]) -> f32 {
    let mut maxima = s.splat(f32::MIN_POSITIVE);
    for_lanes!(S, lanes in row.len(), maxima = s.max(s.abs(s.load(&row[lanes])), maxima));
    let max_value = s.reduce_max(maxima);
    for_lanes!(S, lanes in row.len(), {
        s.store(&mut out[lanes.clone()], s.mul(s.load(&row[lanes]), s.splat(1.0 / max_value)))
    });
    max_value
}

/// A view of the bytes that [`pack_output_layer`] wrote.
#[derive(Copy, Clone)]
pub struct OutputLayer<'a> {
    coarse: PackedWeights<'a>,
    /// The mean row that was subtracted from every token's weights, or empty if none was.
    mean: &'a [f32],
    rescoring: Option<RescoringWeights<'a>>,
}

#[derive(Copy, Clone)]
struct RescoringWeights<'a> {
    /// The standard deviation of each column over the tokens. The coarse weights are divided by it and the inputs are
    /// multiplied by it, because decoder states tend to be very large in the columns where tokens barely differ, which
    /// would amplify quantization errors.
    std_devs: &'a [f32],
    scales: &'a [f32],
    rows: &'a [f16],
}

impl<'a> OutputLayer<'a> {
    /// Returns `None` if `bytes` has the wrong length or is not 64-byte aligned. Arbitrary contents are memory-safe.
    pub fn new(cpu: Cpu, format: WeightFormat, vocab_size: usize, input_count: usize, bytes: &'a [u8]) -> Option<Self> {
        let sections = PackedSections::new(cpu, format, vocab_size, input_count);
        if bytes.len() != sections.byte_len() {
            return None;
        }
        let (coarse, mut rest) = bytes.split_at(sections.coarse.byte_len());
        let coarse = PackedWeights::with_layout(sections.coarse, coarse)?;
        let mean = bytemuck::cast_slice(rest.split_off(..sections.mean)?);
        let rescoring = (!rest.is_empty()).then(|| {
            let [std_devs, scales, rows] =
                sections.rescoring.map(|bytes| rest.split_off(..bytes).expect("length checked"));
            let [std_devs, scales] = [std_devs, scales].map(bytemuck::cast_slice);
            RescoringWeights { std_devs, scales, rows: bytemuck::cast_slice(rows) }
        });
        Some(Self { coarse, mean, rescoring })
    }

    /// Returns the difference between the true logits of the row `x` and those computed from the centered weights.
    fn compute_logit_offset(&self, x: &[f32]) -> f32 {
        x.iter().zip(self.mean).map(|(x, mean)| x * mean).sum()
    }
}
