//! The vectorized exponential, the activations built on it, and reductions.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use crate::Cpu;
use crate::cpu::dispatch;
use crate::simd::{Element, Simd, for_lanes, vectorized};

/// Adding this to a small number rounds it to an integer, left in the low bits in two's complement.
pub(crate) const ROUNDING_MAGIC: f32 = 1.5 * (1 << 23) as f32;

/// Evaluates a polynomial by Horner's method. `coefficients` start with the highest power.
#[inline(always)]
fn evaluate_polynomial<S: Simd, const N: usize, const TERMS: usize>(
    s: S,
    x: [S::Vector; N],
    coefficients: [f32; TERMS],
) -> [S::Vector; N] {
    let mut y = [s.splat(coefficients[0]); N];
    for &coefficient in &coefficients[1..] {
        for (y, &x) in y.iter_mut().zip(&x) {
            *y = s.mul_add(*y, x, s.splat(coefficient));
        }
    }
    y
}

/// `e^x` for `x <= 88`. It is exactly 1 at 0, and 0 for `x <= -88`.
///
/// Each stage runs over all `N` vectors, because a single vector is one long dependency chain.
#[inline(always)]
pub(crate) fn exp<S: Simd, const N: usize>(s: S, mut x: [S::Vector; N]) -> [S::Vector; N] {
    // ln 2 in two parts. The first has so few significant bits that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
    // With the exponent's bias added, the rounded bits only need shifting to become a power of two.
    let magic = s.splat(ROUNDING_MAGIC + 127.0);
    let mut biased = x;
    for (x, biased) in x.iter_mut().zip(&mut biased) {
        *x = s.max(s.splat(-88.0), *x);
        *biased = s.mul_add(*x, s.splat(LOG2_E), magic);
    }
    for part in LN_2 {
        for (x, &biased) in x.iter_mut().zip(&biased) {
            *x = s.mul_add(s.sub(biased, magic), s.splat(-part), *x);
        }
    }
    let mut y = evaluate_polynomial(s, x, [0.008_290_315, 0.041_897_93, 0.166_676_36, 0.499_991_5, 0.999_999_7, 1.0]);
    for (y, &biased) in y.iter_mut().zip(&biased) {
        *y = s.mul(*y, s.shift_left(biased, 23));
    }
    y
}

/// The number of vectors per call at which [`exp`] is fastest.
pub(crate) const EXP_VECTORS: usize = 4;

/// `exp(value - shift)` for the first [`EXP_VECTORS`] vectors of `values`.
#[inline(always)]
pub(crate) fn compute_shifted_exp<S: Simd>(s: S, values: &[f32], shift: f32) -> [S::Vector; EXP_VECTORS] {
    let mut x = [s.zero(); EXP_VECTORS];
    for (index, x) in x.iter_mut().enumerate() {
        *x = s.sub(s.load(&values[index * S::LANES..][..S::LANES]), s.splat(shift));
    }
    exp(s, x)
}

/// Returns the maximum non-NaN value in the whole vectors of `values`, or `f32::MIN` if that is greater.
#[inline(always)]
pub(crate) fn find_max<S: Simd>(s: S, values: &[f32]) -> f32 {
    // Two independent accumulators hide the latency of the comparisons.
    let (mut maxima, pairs) = ([s.splat(f32::MIN); 2], values.chunks_exact(2 * S::LANES));
    if let Some(lanes) = pairs.remainder().get(..S::LANES) {
        maxima[0] = s.max(s.load(lanes), maxima[0]);
    }
    for pair in pairs {
        maxima = [s.max(s.load(pair), maxima[0]), s.max(s.load(&pair[S::LANES..]), maxima[1])];
    }
    s.reduce_max(s.max(maxima[0], maxima[1]))
}

/// A function applied to each element.
#[derive(Copy, Clone, Debug, PartialEq)]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `x * sigmoid(x)`.
    Swish,
    /// `x` times the normal distribution function of `x`.
    Gelu,
    /// The approximation of GELU by `tanh`.
    GeluTanh,
    /// `x * sigmoid(1.702 x)`.
    GeluSigmoid,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
}

/// `numerator * sigmoid(slope * x)`.
#[inline(always)]
fn apply_sigmoid_gate<S: Simd>(s: S, numerator: S::Vector, slope: f32, x: S::Vector) -> S::Vector {
    let [power] = exp(s, [s.min(s.splat(88.0), s.mul(x, s.splat(-slope)))]);
    s.div(numerator, s.add(s.splat(1.0), power))
}

/// Returns `|x|`, and the factor that multiplies `exp(-x² / 2)` to give twice the normal distribution's tail
/// probability, from formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
fn compute_normal_tail<S: Simd>(s: S, x: S::Vector) -> [S::Vector; 2] {
    let magnitude = s.min(s.splat(16.0), s.abs(x));
    let t = s.div(s.splat(1.0), s.mul_add(magnitude, s.splat(0.327_591_1 * FRAC_1_SQRT_2), s.splat(1.0)));
    let [series] =
        evaluate_polynomial(s, [t], [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6, 0.0]);
    [magnitude, series]
}

#[inline(always)]
fn gelu<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let [magnitude, series] = compute_normal_tail(s, x);
    let minus_half = s.mul(magnitude, s.splat(-0.5));
    s.mul_add(s.mul(minus_half, series), exp(s, [s.mul(minus_half, magnitude)])[0], s.max(s.zero(), x))
}

/// `x` times a distribution function whose tail, for `|x|` up to `limit`, is the eighth power of the polynomial `tail`.
#[inline(always)]
fn approximate_gate<S: Simd, const TERMS: usize>(s: S, x: S::Vector, limit: f32, tail: [f32; TERMS]) -> S::Vector {
    let magnitude = s.min(s.splat(limit), s.abs(x));
    let [root] = evaluate_polynomial(s, [magnitude], tail);
    let square = s.mul(root, root);
    let fourth = s.mul(square, square);
    s.sub(s.max(s.zero(), x), s.mul(s.mul(fourth, magnitude), fourth))
}

/// Approximates `e^x` for `x <= 0` in three instructions, to within 4% and with zero mean error.
#[inline(always)]
pub(crate) fn approximate_exp<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    // For values from 512 up, the mantissa is a fixed-point number with 9 integer bits. Shifted into the sign and
    // exponent, those bits form a power of two, and the fraction interpolates linearly to the next power, which is on
    // average 0.0573 too high in log2.
    let fixed = s.mul_add(s.max(s.splat(-87.0), x), s.splat(LOG2_E), s.splat(512.0 + 127.0 - 0.0573));
    s.shift_left(fixed, 9)
}

impl Activation {
    /// Approximates the activation to within 6e-4, far below the quantization error of an integer GEMM. GELU and Swish
    /// take a third of the instructions, with minimax polynomials.
    #[inline(always)]
    pub(crate) fn apply_approximate<S: Simd>(self, s: S, x: S::Vector) -> S::Vector {
        match self {
            Self::Gelu => approximate_gate(s, x, 5.0, [0.005_348_811, -0.040_560_09, -0.086_653_78, 0.916_212_8]),
            Self::Swish => approximate_gate(
                s,
                x,
                10.0,
                [-1.364_927_7e-4, 0.002_520_882, -0.012_650_739, -0.059_346_672, 0.918_024_36],
            ),
            _ => self.apply(s, x),
        }
    }

    #[inline(always)]
    pub(crate) fn apply<S: Simd>(self, s: S, x: S::Vector) -> S::Vector {
        match self {
            Self::Relu => s.max(s.zero(), x),
            Self::Swish => apply_sigmoid_gate(s, x, 1.0, x),
            Self::Gelu => gelu(s, x),
            Self::GeluTanh => {
                let cubic = s.mul(x, s.mul_add(s.mul(x, x), s.splat(0.044_715), s.splat(1.0)));
                apply_sigmoid_gate(s, x, 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2, cubic)
            }
            Self::GeluSigmoid => apply_sigmoid_gate(s, x, 1.702, x),
            Self::Sigmoid => apply_sigmoid_gate(s, s.splat(1.0), 1.0, x),
            Self::Tanh => s.sub(apply_sigmoid_gate(s, s.splat(2.0), 2.0, x), s.splat(1.0)),
        }
    }
}

/// Applies `activation` to each element. Panics if the lengths differ.
pub fn apply_activation(cpu: Cpu, activation: Activation, x: &[f32], out: &mut [f32]) {
    #[inline(always)]
    fn run_simd<S: Simd>(s: S, activation: Activation, x: &[f32], out: &mut [f32]) {
        for_lanes!(S, lanes in x.len(), s.store(&mut out[lanes.clone()], activation.apply(s, s.load(&x[lanes]))));
    }
    assert_eq!(x.len(), out.len(), "x and out must have the same length");
    dispatch!(cpu, s => vectorized!(s, run_simd(s, activation, x, out)))
}

/// Replaces each value, which must be at most 0, by `exp(value / temperature)`. The result is 0 for exponents of -88 or
/// less.
pub fn exp_with_temperature(cpu: Cpu, values: &mut [f32], temperature: f32) {
    #[inline(always)]
    fn run_simd<S: Simd>(s: S, values: &mut [f32], temperature: f32) {
        for_lanes!(S, lanes in values.len(), {
            let [power] = exp(s, [s.div(s.load(&values[lanes.clone()]), s.splat(temperature))]);
            s.store(&mut values[lanes], power)
        });
    }
    dispatch!(cpu, s => vectorized!(s, run_simd(s, values, temperature)))
}

/// Returns the derivative of `x * sigmoid(u)`, given `u` and `x * du/dx`.
#[inline(always)]
fn compute_gate_derivative<S: Simd>(s: S, u: S::Vector, x_du_dx: S::Vector) -> S::Vector {
    let sigmoid = apply_sigmoid_gate(s, s.splat(1.0), 1.0, u);
    s.mul_add(s.mul(sigmoid, x_du_dx), s.sub(s.splat(1.0), sigmoid), sigmoid)
}

#[inline(always)]
fn compute_derivative<S: Simd>(s: S, activation: Activation, x: S::Vector) -> S::Vector {
    let one = s.splat(1.0);
    match activation {
        Activation::Relu => s.min(one, s.mul(s.max(s.zero(), x), s.splat(f32::MAX))),
        Activation::Swish => compute_gate_derivative(s, x, x),
        Activation::Gelu => {
            let [magnitude, series] = compute_normal_tail(s, x);
            let [gaussian] = exp(s, [s.mul(s.mul(magnitude, s.splat(-0.5)), magnitude)]);
            let factor =
                s.mul_add(magnitude, s.splat(0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2), s.mul(series, s.splat(-0.5)));
            let signs = s.or(one, s.and(x, s.splat(-0.0)));
            s.mul_add(signs, s.mul_add(gaussian, factor, s.splat(0.5)), s.splat(0.5))
        }
        Activation::GeluTanh => {
            let linear = s.mul(x, s.splat(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2));
            let cubic = s.mul(linear, s.mul(s.mul(x, x), s.splat(0.044_715)));
            compute_gate_derivative(s, s.add(linear, cubic), s.mul_add(cubic, s.splat(3.0), linear))
        }
        Activation::GeluSigmoid => compute_gate_derivative(s, s.mul(x, s.splat(1.702)), s.mul(x, s.splat(1.702))),
        Activation::Sigmoid => {
            let y = activation.apply(s, x);
            s.mul(y, s.sub(one, y))
        }
        Activation::Tanh => {
            let y = activation.apply(s, x);
            s.sub(one, s.mul(y, y))
        }
    }
}

/// Multiplies each element of `dy` by the derivative of `activation` at `x`. Panics if either is shorter than `out`.
pub fn compute_activation_gradient(cpu: Cpu, activation: Activation, [x, dy]: [&[f32]; 2], out: &mut [f32]) {
    #[inline(always)]
    fn run_simd<S: Simd>(s: S, activation: Activation, [x, dy]: [&[f32]; 2], out: &mut [f32]) {
        let (x, dy) = (&x[..out.len()], &dy[..out.len()]);
        for_lanes!(S, lanes in out.len(), {
            let derivative = compute_derivative(s, activation, s.load(&x[lanes.clone()]));
            s.store(&mut out[lanes.clone()], s.mul(derivative, s.load(&dy[lanes])))
        });
    }
    dispatch!(cpu, s => vectorized!(s, run_simd(s, activation, [x, dy], out)))
}

/// Returns the dot product of two slices of equal length.
#[inline(always)]
pub(crate) fn dot_product<S: Simd, T: Element>(s: S, a: &[f32], b: &[T]) -> f32 {
    // Several independent accumulators hide the latency of the additions.
    const ACCUMULATORS: usize = 4;
    let mut sums = [s.zero(); ACCUMULATORS];
    let main_len = a.len() - a.len() % (ACCUMULATORS * S::LANES);
    for (a, b) in a.chunks_exact(ACCUMULATORS * S::LANES).zip(b.chunks_exact(ACCUMULATORS * S::LANES)) {
        for (index, sum) in sums.iter_mut().enumerate() {
            *sum = s.mul_add(s.load(&a[index * S::LANES..]), s.load(&b[index * S::LANES..]), *sum);
        }
    }
    let (a, b) = (&a[main_len..], &b[main_len..]);
    for_lanes!(S, lanes in a.len(), sums[0] = s.mul_add(s.load(&a[lanes.clone()]), s.load(&b[lanes]), sums[0]));
    s.reduce_sum(s.add(s.add(sums[0], sums[1]), s.add(sums[2], sums[3])))
}
