//! Quantization of a rotated row, within limits that keep integer dot products exact.
//!
//! A *quad* is four SIMD vectors. Lane `j` of each becomes one byte of the quad's word `j`. Any order of the inputs is
//! valid if both operands use it, and this one needs no shuffles.

use super::layout::Encoding;
use crate::math::ROUNDING_MAGIC;
use crate::simd::Simd;

/// Bounds on a row after scaling and before rounding. Only a dot product with 16-bit accumulators needs bounds other
/// than `I8_MAX`.
///
/// In such a dot product, each 16-bit half of a lane accumulates the products of two bytes of each word in a group. By
/// the Cauchy-Schwarz inequality, the exact sum is at most the product of the operands' norms over those bytes, so
/// intermediate wrapping is harmless if that bound fits in 16 bits. Rounding `n` values adds at most `sqrt(n) / 2` to
/// their norm.
#[derive(Copy, Clone)]
pub struct QuantizationLimits {
    /// Whether the sum of two bytes that share a 16-bit half must also fit in a byte, so that 255 times it does not
    /// saturate.
    limits_pair_sums: bool,
    max_norm: f32,
    /// The number of 32-bit words in a group.
    group_words: usize,
}

const I8_MAX: f32 = 127.0;

impl QuantizationLimits {
    /// The limits for int8 weights: 16 bytes per 16-bit accumulator, so the norm is at most 192 after rounding.
    pub const WEIGHTS: QuantizationLimits = QuantizationLimits {
        limits_pair_sums: false,
        max_norm: 190.0,
        group_words: Encoding::Int8.narrow_group_steps(),
    };

    /// Returns the limits for input rows that are multiplied by weights in `encoding`.
    #[inline(always)]
    pub fn for_input_rows(encoding: Encoding) -> QuantizationLimits {
        let group_words = encoding.narrow_group_steps();
        match encoding {
            // 128 weights of at most 8 have a norm under 90.6, and 90.6 * (355 + 5.7) < 2^15.
            Encoding::Int4 => QuantizationLimits { limits_pair_sums: false, max_norm: 355.0, group_words },
            // 192 * (168 + 2) < 2^15.
            _ => QuantizationLimits { limits_pair_sums: true, max_norm: 168.0, group_words },
        }
    }

    /// Returns the smallest quantization scale that keeps `row` within the limits, or NaN if `row` is not finite.
    #[inline(always)]
    pub fn compute_scale<S: Simd>(self, s: S, row: &[f32]) -> f32 {
        let (mut maxima, mut nan_marker) = (s.zero(), s.zero());
        for quad in row.chunks_exact(4 * S::LANES) {
            let [a, b, c, d] = load_quad(s, quad);
            // The rotation has propagated any NaN or infinity to the whole quad.
            nan_marker = s.add(nan_marker, s.sub(a, a));
            maxima = s.max(maxima, s.max(self.compute_pair_max(s, a, b), self.compute_pair_max(s, c, d)));
        }
        let max_value = s.reduce_max(maxima);
        let norm = match S::NARROW_DOT {
            false => 0.0,
            true if (1e-15..1e15).contains(&max_value) => self.compute_max_squared_norm(s, row).sqrt(),
            // The squares would overflow or underflow f32, so use the worst-case bound.
            true => max_value * ((2 * self.group_words) as f32).sqrt(),
        };
        (max_value / I8_MAX).max(norm / self.max_norm).max(f32::MIN_POSITIVE) + s.reduce_sum(nan_marker)
    }

    #[inline(always)]
    fn compute_pair_max<S: Simd>(self, s: S, a: S::Vector, b: S::Vector) -> S::Vector {
        let max_value = s.max(s.abs(a), s.abs(b));
        if S::NARROW_DOT && self.limits_pair_sums { s.max(max_value, s.abs(s.add(a, b))) } else { max_value }
    }

    /// Returns the maximum squared norm over the 16-bit halves of all groups.
    #[inline(always)]
    fn compute_max_squared_norm<S: Simd>(self, s: S, row: &[f32]) -> f32 {
        let (len, mut maxima) = (4 * self.group_words, s.zero());
        for four_groups in row.chunks(4 * len) {
            let mut halves = [s.zero(); 8];
            for (index, [low, high]) in halves.as_chunks_mut().0.iter_mut().enumerate() {
                for first in (index * len..(index + 1) * len).step_by(4 * S::LANES) {
                    if let Some(quad) = four_groups.get(first..first + 4 * S::LANES) {
                        let [a, b, c, d] = load_quad(s, quad);
                        *low = s.add(*low, s.mul_add(a, a, s.mul(b, b)));
                        *high = s.add(*high, s.mul_add(c, c, s.mul(d, d)));
                    }
                }
            }
            maxima = s.max(maxima, s.load(&s.reduce_sum_x8(halves)));
        }
        s.reduce_max(maxima)
    }
}

#[inline(always)]
fn load_quad<S: Simd>(s: S, quad: &[f32]) -> [S::Vector; 4] {
    [s.load(quad), s.load(&quad[S::LANES..]), s.load(&quad[2 * S::LANES..]), s.load(&quad[3 * S::LANES..])]
}

/// Multiplies `quad` by `factor` and rounds it to signed bytes.
#[inline(always)]
pub fn quantize_quad<S: Simd>(s: S, quad: &[f32], factor: f32) -> S::Vector {
    let mut words = s.zero();
    for (byte, v) in load_quad(s, quad).into_iter().enumerate() {
        let rounded = s.and(s.mul_add(v, s.splat(factor), s.splat(ROUNDING_MAGIC)), s.splat_bits(0xff));
        words = s.or(words, s.shift_left(rounded, 8 * byte as i32));
    }
    words
}

/// Replaces `row` by quantization levels from -8 to 7, and returns the scale.
///
/// The levels are spaced to minimize the squared error for a normal distribution, which rotated values approximately
/// follow. The scale is then fitted so that the error is orthogonal to the row; otherwise the largest dot products
/// would be biased toward zero.
#[inline(always)]
pub fn quantize_to_i4<S: Simd>(s: S, row: &mut [f32]) -> f32 {
    const SCALE_PER_STD_DEV: f32 = 0.34;
    let squares = crate::math::dot_product(s, row, row);
    let scale = (SCALE_PER_STD_DEV * (squares / row.len() as f32).sqrt()).max(f32::MIN_POSITIVE);
    let mut correlation = s.zero();
    for lanes in row.chunks_exact_mut(S::LANES) {
        let v = s.load(lanes);
        let clipped = s.min(s.max(s.mul(v, s.splat(1.0 / scale)), s.splat(-8.0)), s.splat(7.0));
        let levels = s.sub(s.add(clipped, s.splat(ROUNDING_MAGIC)), s.splat(ROUNDING_MAGIC));
        correlation = s.mul_add(levels, v, correlation);
        s.store(lanes, levels);
    }
    squares / s.reduce_sum(correlation).max(f32::MIN_POSITIVE)
}
