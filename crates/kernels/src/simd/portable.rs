//! Vectors as plain arrays, for any CPU.

use std::array::from_fn;

use half::f16;

use super::Simd;

/// Portable Rust with `LANES` lanes. Tests also use it to emulate the shape of instruction sets that their CPU may
/// lack.
#[derive(Copy, Clone, Debug, PartialEq)]
pub struct Portable<const LANES: usize, const PANEL_VECTORS: usize> {
    pub bf16: bool,
}

#[inline(always)]
fn zip<const N: usize>(mut a: [f32; N], b: [f32; N], f: impl Fn(f32, f32) -> f32) -> [f32; N] {
    for lane in 0..N {
        a[lane] = f(a[lane], b[lane]);
    }
    a
}

#[inline(always)]
fn zip_bits<const N: usize>(a: [f32; N], b: [f32; N], f: impl Fn(u32, u32) -> u32) -> [f32; N] {
    zip(a, b, |a, b| f32::from_bits(f(a.to_bits(), b.to_bits())))
}

impl<const N: usize, const PANEL_VECTORS: usize> Simd for Portable<N, PANEL_VECTORS> {
    type Vector = [f32; N];
    const LANES: usize = N;
    const PANEL_VECTORS: usize = PANEL_VECTORS;
    const UNROLL: bool = false;

    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }
    fn splat(self, value: f32) -> [f32; N] {
        [value; N]
    }
    unsafe fn read(self, from: *const f32) -> [f32; N] {
        // SAFETY: guaranteed by the caller.
        unsafe { *from.cast() }
    }
    unsafe fn write(self, to: *mut f32, v: [f32; N]) {
        // SAFETY: guaranteed by the caller.
        unsafe { *to.cast() = v }
    }
    unsafe fn read_f16(self, from: *const f16) -> [f32; N] {
        // SAFETY: guaranteed by the caller.
        unsafe { *from.cast::<[f16; N]>() }.map(f16::to_f32)
    }
    unsafe fn write_f16(self, to: *mut f16, v: [f32; N]) {
        // SAFETY: guaranteed by the caller.
        unsafe { *to.cast() = v.map(f16::from_f32) }
    }
    fn prefetch(self, _: *const u8) {}
    fn prefetch_l2(self, _: *const u8) {}

    fn add(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip(a, b, |a, b| a + b)
    }
    fn sub(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip(a, b, |a, b| a - b)
    }
    fn mul(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip(a, b, |a, b| a * b)
    }
    fn div(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip(a, b, |a, b| a / b)
    }
    fn mul_add(self, a: [f32; N], b: [f32; N], c: [f32; N]) -> [f32; N] {
        // A fused multiply-add would be a library call on CPUs without the instruction.
        self.add(self.mul(a, b), c)
    }
    fn max(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip(a, b, |a, b| if a > b { a } else { b })
    }
    fn min(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip(a, b, |a, b| if a < b { a } else { b })
    }
    fn compare_ge(self, a: [f32; N], b: [f32; N]) -> u32 {
        (0..N).map(|lane| u32::from(a[lane] >= b[lane]) << lane).sum()
    }
    fn reduce_sum(self, v: [f32; N]) -> f32 {
        v.into_iter().sum()
    }
    fn reduce_max(self, v: [f32; N]) -> f32 {
        v.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }
    fn reduce_sum_x8(self, vectors: [[f32; N]; 8]) -> [f32; 8] {
        vectors.map(|v| self.reduce_sum(v))
    }
    fn interleave(self, a: [f32; N], b: [f32; N]) -> [[f32; N]; 2] {
        [0, N / 2].map(|first| from_fn(|lane| [a, b][lane % 2][first + lane / 2]))
    }
    fn hadamard(self, v: [f32; N]) -> [f32; N] {
        (0..N.ilog2())
            .map(|stage| 1 << stage)
            .fold(v, |v, bit| from_fn(|lane| v[lane ^ bit] + if lane & bit == 0 { v[lane] } else { -v[lane] }))
    }

    fn and(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip_bits(a, b, |a, b| a & b)
    }
    fn or(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip_bits(a, b, |a, b| a | b)
    }
    fn shift_left(self, v: [f32; N], bits: i32) -> [f32; N] {
        zip_bits(v, v, |lane, _| lane << bits)
    }
    fn shift_right(self, v: [f32; N], bits: i32) -> [f32; N] {
        zip_bits(v, v, |lane, _| lane >> bits)
    }
    fn add_i32(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip_bits(a, b, u32::wrapping_add)
    }
    fn i32_to_f32(self, v: [f32; N]) -> [f32; N] {
        zip(v, v, |lane, _| lane.to_bits().cast_signed() as f32)
    }
    fn dot(self, sums: [f32; N], weights: [f32; N], inputs: [f32; N]) -> [f32; N] {
        let products = zip_bits(weights, inputs, |weights, inputs| {
            let product = |shift: u32| i32::from((weights >> shift) as u8) * i32::from((inputs >> shift) as i8);
            (product(0) + product(8) + product(16) + product(24)).cast_unsigned()
        });
        self.add_i32(sums, products)
    }
    fn reduce_negated_sum(self, sums: [f32; N]) -> u32 {
        sums.into_iter().map(f32::to_bits).fold(0, u32::wrapping_sub)
    }
    fn has_bf16(self) -> bool {
        self.bf16
    }
}
