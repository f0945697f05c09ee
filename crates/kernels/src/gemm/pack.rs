//! Converts weights and input rows to the formats that the micro-kernels read.

use half::bf16;

use super::layout::{Encoding, GemmLayout};
use super::operand::encode_16_bit;
use super::quantize::{QuantizationLimits, quantize_quad, quantize_to_i4};
use super::rotate::{get_block_len, rotate_row};
use crate::Matrix;
use crate::buffer::AlignedBuffer;
use crate::cpu::dispatch;
use crate::simd::{Simd, for_lanes, vectorized};

/// Packs weights into `out`. `fill` is called with each output index and writes that output's weights.
pub fn pack_weights(layout: &GemmLayout, out: &mut [u8], mut fill: impl FnMut(usize, &mut [f32])) {
    assert_eq!(out.len(), layout.byte_len(), "out must have the length of the packed weights");
    if out.is_empty() {
        return;
    }
    let out: &mut [f32] = bytemuck::cast_slice_mut(out);
    out.fill(0.0);
    let (scales, panels) = out.split_at_mut(layout.scales_len());
    let mut buffer = AlignedBuffer::default();
    let [weights, scratch, words] = buffer.split([layout.input_count, layout.padded_inputs, layout.padded_inputs]);
    for (output, scale) in scales[..layout.output_count].iter_mut().enumerate() {
        fill(output, weights);
        *scale = encode_output(layout, weights, scratch, words);
        let panel = &mut panels[output / layout.panel_width * layout.panel_len()..];
        for (step, &word) in panel.chunks_exact_mut(layout.panel_width).zip(&words[..layout.words_per_output]) {
            step[output % layout.panel_width] = word;
        }
    }
}

/// Writes the words of one output and returns its scale.
fn encode_output(layout: &GemmLayout, weights: &[f32], rotated: &mut [f32], words: &mut [f32]) -> f32 {
    dispatch!(layout.cpu, s => vectorized!(s, encode_weights(s, layout, weights, rotated, words)))
}

#[inline(always)]
fn encode_weights<S: Simd>(s: S, layout: &GemmLayout, weights: &[f32], rotated: &mut [f32], words: &mut [f32]) -> f32 {
    let encoding = layout.encoding;
    if encoding == Encoding::Int16 {
        return encode_16_bit(s, encoding, weights, &mut words[..layout.words_per_output]);
    }
    if !encoding.is_rotated() {
        encode_floats(s, weights, encoding == Encoding::Bf16, &mut words[..layout.words_per_output]);
        return 1.0;
    }
    rotate_row(s, weights, rotated);
    let (scale, factor) = if encoding == Encoding::Int4 {
        (quantize_to_i4(s, rotated), 1.0)
    } else {
        let scale = QuantizationLimits::WEIGHTS.compute_scale(s, rotated);
        (scale, 1.0 / scale)
    };
    for (quad, words) in rotated.chunks_exact(4 * S::LANES).zip(words.chunks_exact_mut(S::LANES)) {
        s.store(words, quantize_quad(s, quad, factor));
    }
    for byte in bytemuck::cast_slice_mut::<f32, u8>(&mut words[..layout.step_count]) {
        *byte = byte.wrapping_add(encoding.weight_offset::<S>());
    }
    if encoding == Encoding::Int4 {
        for word in 0..layout.words_per_output {
            words[word] = f32::from_bits(words[2 * word].to_bits() | words[2 * word + 1].to_bits() << 4);
        }
    }
    scale / get_block_len(layout.padded_inputs) as f32
}

/// Fills `words` with `values`, as `f32` or as pairs of bf16, followed by zeros.
#[inline(always)]
fn encode_floats<S: Simd>(s: S, values: &[f32], use_bf16: bool, words: &mut [f32]) {
    if use_bf16 {
        let (halves, padding) = bytemuck::cast_slice_mut::<f32, bf16>(words).split_at_mut(values.len());
        for (half, &value) in halves.iter_mut().zip(values) {
            *half = bf16::from_f32(value);
        }
        padding.fill(bf16::ZERO);
    } else {
        for_lanes!(S, lanes in values.len(), s.store(&mut words[lanes.clone()], s.load(&values[lanes])));
        words[values.len()..].fill(0.0);
    }
}

/// Prepares the rows of `x` for a GEMM with weights in `layout`. `rotated` is scratch for the same number of padded
/// rows.
#[inline(always)]
pub fn prepare_rows<S: Simd>(s: S, layout: &GemmLayout, x: Matrix, rotated: &mut [f32], out: &mut [f32]) {
    // Passing each encoding as a constant lets the compiler unroll the loops over its groups.
    match layout.encoding {
        Encoding::Int8 => quantize_rows(s, Encoding::Int8, layout, x, rotated, out),
        Encoding::Int4 => quantize_rows(s, Encoding::Int4, layout, x, rotated, out),
        encoding => {
            for (row, out) in (0..x.row_count()).zip(out.chunks_exact_mut(layout.row_stride())) {
                let words = &mut out[..layout.step_count];
                out[layout.scale_index] = if encoding == Encoding::Int16 {
                    encode_16_bit(s, encoding, x.row(row), words)
                } else {
                    encode_floats(s, x.row(row), layout.step_count < layout.padded_inputs, words);
                    1.0
                };
            }
        }
    }
}

/// Runs each stage over all rows before the next, because the stages of a single short row would be latency-bound.
#[inline(always)]
fn quantize_rows<S: Simd>(
    s: S,
    encoding: Encoding,
    layout: &GemmLayout,
    x: Matrix,
    rotated: &mut [f32],
    out: &mut [f32],
) {
    let (&GemmLayout { padded_inputs: padded, step_count: steps, scale_index, .. }, stride) =
        (layout, layout.row_stride());
    for row in 0..x.row_count() {
        rotate_row(s, x.row(row), &mut rotated[row * padded..][..padded]);
    }
    for row in 0..x.row_count() {
        out[row * stride + scale_index] =
            QuantizationLimits::for_input_rows(encoding).compute_scale(s, &rotated[row * padded..][..padded]);
    }
    for row in 0..x.row_count() {
        let (scale, (words, initial_sums)) =
            (out[row * stride + scale_index], out[row * stride..][..scale_index].split_at_mut(steps));
        round_row(s, encoding, &rotated[row * padded..][..padded], scale, words, initial_sums);
    }
}

/// Quantizes the rotated `row` into `words`, and writes the initial accumulator value of each group.
#[inline(always)]
fn round_row<S: Simd>(s: S, encoding: Encoding, row: &[f32], scale: f32, words: &mut [f32], initial_sums: &mut [f32]) {
    for (quad, words) in row.chunks_exact(4 * S::LANES).zip(words.chunks_exact_mut(S::LANES)) {
        s.store(words, quantize_quad(s, quad, 1.0 / scale));
    }
    // Each group's accumulators start at a value that cancels the contribution of the weights' zero point.
    let offsets = s.splat_bits(u32::from_ne_bytes([encoding.weight_offset::<S>(); 4]));
    let group = if S::NARROW_DOT { encoding.narrow_group_steps() } else { words.len() };
    for (words, initial_sum) in words.chunks(group).zip(initial_sums) {
        let mut zero_point_sums = s.zero();
        for bytes in words.chunks_exact(S::LANES) {
            zero_point_sums = s.dot(zero_point_sums, offsets, s.load(bytes));
        }
        *initial_sum = f32::from_bits(s.reduce_negated_sum(zero_point_sums));
    }
}
