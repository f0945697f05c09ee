//! NEON with the dot product extension, and with i8mm where the CPU has it.

use std::arch::aarch64::{vreinterpretq_f32_u32 as float, vreinterpretq_u32_f32 as int, *};
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use half::f16;

use super::Simd;

#[derive(Copy, Clone, Debug, PartialEq)]
pub struct Neon {
    i8mm: bool,
}

impl Neon {
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self { i8mm: is_aarch64_feature_detected!("i8mm") })
    }
}

#[target_feature(enable = "neon,dotprod")]
fn run_with_features<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// In assembly, because `vdotq_s32` is unstable in Rust 1.96, with which `scripts/test-arm` must also build.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn dot(mut sums: float32x4_t, a: float32x4_t, b: float32x4_t) -> float32x4_t {
    // SAFETY: it touches the named registers only.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sums,
            in(vreg) a,
            in(vreg) b,
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl Simd for Neon {
    type Vector = float32x4_t;
    const LANES: usize = 4;
    const PANEL_VECTORS: usize = 4;
    const WEIGHT_OFFSET: u8 = 0;

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: `self` proves that the CPU has the features.
        unsafe { run_with_features(body) }
    }

    fn with_i8mm(self) -> Option<Self> {
        self.i8mm.then_some(self)
    }

    wrappers! {
        fn splat(value: f32) -> float32x4_t = vdupq_n_f32(value);
        unsafe fn read(from: *const f32) -> float32x4_t = vld1q_f32(from);
        unsafe fn write(to: *mut f32, v: float32x4_t) = vst1q_f32(to, v);
        unsafe fn read_f16(from: *const f16) -> float32x4_t = vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from.cast())));
        unsafe fn write_f16(to: *mut f16, v: float32x4_t) = vst1_u16(to.cast(), vreinterpret_u16_f16(vcvt_f16_f32(v)));
        fn prefetch(address: *const u8) =
            asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
        fn prefetch_l2(address: *const u8) =
            asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));

        fn add(a: float32x4_t, b: float32x4_t) -> float32x4_t = vaddq_f32(a, b);
        fn sub(a: float32x4_t, b: float32x4_t) -> float32x4_t = vsubq_f32(a, b);
        fn mul(a: float32x4_t, b: float32x4_t) -> float32x4_t = vmulq_f32(a, b);
        fn div(a: float32x4_t, b: float32x4_t) -> float32x4_t = vdivq_f32(a, b);
        fn mul_add(a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t = vfmaq_f32(c, a, b);
        fn max(a: float32x4_t, b: float32x4_t) -> float32x4_t = vbslq_f32(vcgtq_f32(a, b), a, b);
        fn min(a: float32x4_t, b: float32x4_t) -> float32x4_t = vbslq_f32(vcltq_f32(a, b), a, b);
        fn compare_ge(a: float32x4_t, b: float32x4_t) -> u32 =
            vaddvq_u32(vandq_u32(vcgeq_f32(a, b), vld1q_u32([1, 2, 4, 8].as_ptr())));
        fn reduce_sum(v: float32x4_t) -> f32 = vaddvq_f32(v);
        fn reduce_max(v: float32x4_t) -> f32 = vmaxvq_f32(v);
        fn reduce_sum_x8(v: [float32x4_t; 8]) -> [f32; 8] = transmute::<[float32x4_t; 2], [f32; 8]>([
            vpaddq_f32(vpaddq_f32(v[0], v[1]), vpaddq_f32(v[2], v[3])),
            vpaddq_f32(vpaddq_f32(v[4], v[5]), vpaddq_f32(v[6], v[7])),
        ]);
        fn interleave(a: float32x4_t, b: float32x4_t) -> [float32x4_t; 2] = [vzip1q_f32(a, b), vzip2q_f32(a, b)];
        fn hadamard(v: float32x4_t) -> float32x4_t = {
            let v = vfmaq_f32(vrev64q_f32(v), v, vld1q_f32([1.0, -1.0, 1.0, -1.0].as_ptr()));
            vfmaq_f32(vextq_f32::<2>(v, v), v, vld1q_f32([1.0, 1.0, -1.0, -1.0].as_ptr()))
        };

        fn and(a: float32x4_t, b: float32x4_t) -> float32x4_t = float(vandq_u32(int(a), int(b)));
        fn or(a: float32x4_t, b: float32x4_t) -> float32x4_t = float(vorrq_u32(int(a), int(b)));
        fn shift_left(v: float32x4_t, bits: i32) -> float32x4_t = float(vshlq_u32(int(v), vdupq_n_s32(bits)));
        fn shift_right(v: float32x4_t, bits: i32) -> float32x4_t = float(vshlq_u32(int(v), vdupq_n_s32(-bits)));
        fn add_i32(a: float32x4_t, b: float32x4_t) -> float32x4_t = float(vaddq_u32(int(a), int(b)));
        fn i32_to_f32(v: float32x4_t) -> float32x4_t = vcvtq_f32_s32(vreinterpretq_s32_f32(v));

        fn dot(sums: float32x4_t, weights: float32x4_t, inputs: float32x4_t) -> float32x4_t =
            dot(sums, weights, inputs);
        fn reduce_negated_sum(sums: float32x4_t) -> u32 = vaddvq_u32(int(sums)).wrapping_neg();
    }
}
