//! AVX-512 with VNNI, and with BF16 where the CPU has it.

use std::arch::asm;
use std::arch::x86_64::{_mm512_castps_si512 as int, _mm512_castsi512_ps as float, *};
use std::mem::transmute;

use half::f16;

use super::Simd;

#[derive(Copy, Clone, Debug, PartialEq)]
pub struct Avx512 {
    bf16: bool,
}

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vnni")
            && is_x86_feature_detected!("popcnt");
        present.then_some(Self { bf16: is_x86_feature_detected!("avx512bf16") })
    }

    /// Disables BF16, to test the code path of a CPU that has only VNNI.
    #[cfg(test)]
    pub fn without_bf16(self) -> Self {
        Self { bf16: false }
    }

    /// Adds the two halves of `a` and of `b`, and interleaves the lanes of the two results.
    #[inline(always)]
    fn fold_halves(self, a: __m512, b: __m512) -> __m512 {
        let [low, high] = self.interleave(a, b);
        self.add(low, high)
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512dq,avx512vnni,popcnt")]
fn run_with_features<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Defines `sums += a . b` as one instruction. Assembly keeps the compiler from splitting or regrouping it,
/// and lets one copy of the other kernels serve CPUs with and without BF16.
macro_rules! accumulate {
    ($name:ident, $instruction:literal) => {
        /// # Safety
        /// The CPU must have the instruction.
        #[inline]
        #[target_feature(enable = "avx512f")]
        unsafe fn $name(mut sums: __m512, a: __m512, b: __m512) -> __m512 {
            // SAFETY: it touches the named registers only.
            unsafe {
                asm!(
                    concat!($instruction, " {}, {}, {}"),
                    inout(zmm_reg) sums,
                    in(zmm_reg) a,
                    in(zmm_reg) b,
                    options(nomem, nostack, preserves_flags),
                );
            }
            sums
        }
    };
}
accumulate!(dot, "vpdpbusd");
accumulate!(dot_i16, "vpdpwssd");
accumulate!(dot_bf16, "vdpbf16ps");

#[inline]
#[target_feature(enable = "avx512f,avx512dq")]
fn add_halves(v: __m512) -> __m256 {
    _mm256_add_ps(_mm512_castps512_ps256(v), _mm512_extractf32x8_ps::<1>(v))
}

/// `partners + v`, or `partners - v` in the lanes of `upper`.
#[inline]
#[target_feature(enable = "avx512f")]
fn butterfly(v: __m512, partners: __m512, upper: __mmask16) -> __m512 {
    _mm512_fmadd_ps(v, _mm512_mask_blend_ps(upper, _mm512_set1_ps(1.0), _mm512_set1_ps(-1.0)), partners)
}

impl Simd for Avx512 {
    type Vector = __m512;
    const LANES: usize = 16;
    const PANEL_VECTORS: usize = 4;

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: `self` proves that the CPU has the features.
        unsafe { run_with_features(body) }
    }

    #[inline(always)]
    fn has_bf16(self) -> bool {
        self.bf16
    }

    #[inline(always)]
    fn has_i16(self) -> bool {
        true
    }

    wrappers! {
        fn splat(value: f32) -> __m512 = _mm512_set1_ps(value);
        unsafe fn read(from: *const f32) -> __m512 = _mm512_loadu_ps(from);
        unsafe fn write(to: *mut f32, v: __m512) = _mm512_storeu_ps(to, v);
        unsafe fn read_f16(from: *const f16) -> __m512 = _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()));
        unsafe fn write_f16(to: *mut f16, v: __m512) =
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(v));
        fn prefetch(address: *const u8) = _mm_prefetch::<_MM_HINT_T0>(address.cast());
        fn prefetch_l2(address: *const u8) = _mm_prefetch::<_MM_HINT_T1>(address.cast());

        fn add(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
        fn sub(a: __m512, b: __m512) -> __m512 = _mm512_sub_ps(a, b);
        fn mul(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
        fn div(a: __m512, b: __m512) -> __m512 = _mm512_div_ps(a, b);
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 = _mm512_fmadd_ps(a, b, c);
        fn max(a: __m512, b: __m512) -> __m512 = _mm512_max_ps(a, b);
        fn min(a: __m512, b: __m512) -> __m512 = _mm512_min_ps(a, b);
        fn compare_ge(a: __m512, b: __m512) -> u32 = _mm512_cmp_ps_mask::<_CMP_GE_OQ>(a, b).into();
        fn reduce_sum(v: __m512) -> f32 = _mm512_reduce_add_ps(v);
        fn reduce_max(v: __m512) -> f32 = _mm512_reduce_max_ps(v);
        fn interleave(a: __m512, b: __m512) -> [__m512; 2] = {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            [_mm512_permutex2var_ps(a, low, b), _mm512_permutex2var_ps(a, high, b)]
        };
        fn hadamard(v: __m512) -> __m512 = {
            let v = butterfly(v, _mm512_permute_ps::<0b10_11_00_01>(v), 0xaaaa);
            let v = butterfly(v, _mm512_permute_ps::<0b01_00_11_10>(v), 0xcccc);
            let v = butterfly(v, _mm512_shuffle_f32x4::<0b10_11_00_01>(v, v), 0xf0f0);
            butterfly(v, _mm512_shuffle_f32x4::<0b01_00_11_10>(v, v), 0xff00)
        };

        fn and(a: __m512, b: __m512) -> __m512 = _mm512_and_ps(a, b);
        fn or(a: __m512, b: __m512) -> __m512 = _mm512_or_ps(a, b);
        fn shift_left(v: __m512, bits: i32) -> __m512 = float(_mm512_sll_epi32(int(v), _mm_cvtsi32_si128(bits)));
        fn shift_right(v: __m512, bits: i32) -> __m512 = float(_mm512_srl_epi32(int(v), _mm_cvtsi32_si128(bits)));
        fn add_i32(a: __m512, b: __m512) -> __m512 = float(_mm512_add_epi32(int(a), int(b)));
        fn i32_to_f32(v: __m512) -> __m512 = _mm512_cvtepi32_ps(int(v));

        fn dot(sums: __m512, weights: __m512, inputs: __m512) -> __m512 = dot(sums, weights, inputs);
        unsafe fn dot_bf16(sums: __m512, a: __m512, b: __m512) -> __m512 = dot_bf16(sums, a, b);
        fn dot_i16_twice(sums: [__m512; 2], weights: [__m512; 2], inputs: __m512) -> [__m512; 2] =
            [dot_i16(sums[0], weights[0], inputs), dot_i16(sums[1], weights[1], inputs)];
        fn reduce_negated_sum(sums: __m512) -> u32 = _mm512_reduce_add_epi32(int(sums)).wrapping_neg().cast_unsigned();
    }

    #[inline(always)]
    fn reduce_sum_x8(self, v: [__m512; 8]) -> [f32; 8] {
        let even = self.fold_halves(self.fold_halves(v[0], v[4]), self.fold_halves(v[2], v[6]));
        let odd = self.fold_halves(self.fold_halves(v[1], v[5]), self.fold_halves(v[3], v[7]));
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe { transmute::<__m256, [f32; 8]>(add_halves(self.fold_halves(even, odd))) }
    }
}
