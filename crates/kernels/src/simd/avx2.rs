//! AVX2 with FMA and F16C.

use std::arch::asm;
use std::arch::x86_64::{_mm256_castps_si256 as int, _mm256_castsi256_ps as float, *};
use std::mem::transmute;

use half::f16;

use super::Simd;

#[derive(Copy, Clone, Debug, PartialEq)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && is_x86_feature_detected!("popcnt");
        present.then_some(Self(()))
    }
}

#[target_feature(enable = "avx2,fma,f16c,popcnt")]
fn run_with_features<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Written in assembly, because the compiler would reassociate the integer additions and run out of registers.
macro_rules! dot_twice {
    ($name:ident, $multiply:literal, $add:literal) => {
        #[inline]
        #[target_feature(enable = "avx2")]
        fn $name([mut first, mut second]: [__m256; 2], weights: [__m256; 2], inputs: __m256) -> [__m256; 2] {
            // SAFETY: it touches the named registers only.
            unsafe {
                asm!(
                    concat!($multiply, " {pairs}, {first_weights}, {inputs}"),
                    concat!($multiply, " {inputs}, {second_weights}, {inputs}"),
                    concat!($add, " {first}, {first}, {pairs}"),
                    concat!($add, " {second}, {second}, {inputs}"),
                    first = inout(ymm_reg) first,
                    second = inout(ymm_reg) second,
                    first_weights = in(ymm_reg) weights[0],
                    second_weights = in(ymm_reg) weights[1],
                    inputs = inout(ymm_reg) inputs => _,
                    pairs = out(ymm_reg) _,
                    options(nomem, nostack, preserves_flags),
                );
            }
            [first, second]
        }
    };
}
dot_twice!(dot_twice, "vpmaddubsw", "vpaddw");
dot_twice!(dot_i16_twice, "vpmaddwd", "vpaddd");

/// Combines all lanes with `$operation`, leaving the result in each.
macro_rules! reduce {
    ($v:expr, $operation:expr) => {{
        let v = $operation($v, _mm256_permute2f128_ps::<1>($v, $v));
        let v = $operation(v, _mm256_permute_ps::<0b01_00_11_10>(v));
        $operation(v, _mm256_permute_ps::<0b10_11_00_01>(v))
    }};
}

#[inline]
#[target_feature(enable = "avx2")]
fn add_i16(a: __m256, b: __m256) -> __m256 {
    float(_mm256_add_epi16(int(a), int(b)))
}

/// `_mm256_hadd_ps`, in fewer micro-operations.
#[inline]
#[target_feature(enable = "avx2")]
fn add_pairs(a: __m256, b: __m256) -> __m256 {
    _mm256_add_ps(_mm256_shuffle_ps::<0b10_00_10_00>(a, b), _mm256_shuffle_ps::<0b11_01_11_01>(a, b))
}

impl Simd for Avx2 {
    type Vector = __m256;
    const LANES: usize = 8;
    const PANEL_VECTORS: usize = 2;
    const NARROW_DOT: bool = true;

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: `self` proves that the CPU has the features.
        unsafe { run_with_features(body) }
    }

    #[inline(always)]
    fn has_i16(self) -> bool {
        true
    }

    wrappers! {
        fn splat(value: f32) -> __m256 = _mm256_set1_ps(value);
        unsafe fn read(from: *const f32) -> __m256 = _mm256_loadu_ps(from);
        unsafe fn write(to: *mut f32, v: __m256) = _mm256_storeu_ps(to, v);
        unsafe fn read_f16(from: *const f16) -> __m256 = _mm256_cvtph_ps(_mm_loadu_si128(from.cast()));
        unsafe fn write_f16(to: *mut f16, v: __m256) =
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(v));
        fn prefetch(address: *const u8) = _mm_prefetch::<_MM_HINT_T0>(address.cast());
        fn prefetch_l2(address: *const u8) = _mm_prefetch::<_MM_HINT_T1>(address.cast());

        fn add(a: __m256, b: __m256) -> __m256 = _mm256_add_ps(a, b);
        fn sub(a: __m256, b: __m256) -> __m256 = _mm256_sub_ps(a, b);
        fn mul(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
        fn div(a: __m256, b: __m256) -> __m256 = _mm256_div_ps(a, b);
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 = _mm256_fmadd_ps(a, b, c);
        fn max(a: __m256, b: __m256) -> __m256 = _mm256_max_ps(a, b);
        fn min(a: __m256, b: __m256) -> __m256 = _mm256_min_ps(a, b);
        fn compare_ge(a: __m256, b: __m256) -> u32 = _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_GE_OQ>(a, b)) as u32;
        fn reduce_sum(v: __m256) -> f32 = _mm256_cvtss_f32(reduce!(v, _mm256_add_ps));
        fn reduce_max(v: __m256) -> f32 = _mm256_cvtss_f32(reduce!(v, _mm256_max_ps));
        fn reduce_sum_x8(v: [__m256; 8]) -> [f32; 8] = {
            let a = add_pairs(add_pairs(v[0], v[1]), add_pairs(v[2], v[3]));
            let b = add_pairs(add_pairs(v[4], v[5]), add_pairs(v[6], v[7]));
            let sums = _mm256_add_ps(_mm256_permute2f128_ps::<0x20>(a, b), _mm256_permute2f128_ps::<0x31>(a, b));
            transmute::<__m256, [f32; 8]>(sums)
        };
        fn interleave(a: __m256, b: __m256) -> [__m256; 2] = {
            let (low, high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            [_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)]
        };
        fn hadamard(v: __m256) -> __m256 = {
            let signs = _mm256_setr_ps(1.0, -1.0, 1.0, -1.0, 1.0, -1.0, 1.0, -1.0);
            let v = _mm256_fmadd_ps(v, signs, _mm256_permute_ps::<0b10_11_00_01>(v));
            let signs = _mm256_setr_ps(1.0, 1.0, -1.0, -1.0, 1.0, 1.0, -1.0, -1.0);
            let v = _mm256_fmadd_ps(v, signs, _mm256_permute_ps::<0b01_00_11_10>(v));
            let signs = _mm256_setr_ps(1.0, 1.0, 1.0, 1.0, -1.0, -1.0, -1.0, -1.0);
            _mm256_fmadd_ps(v, signs, _mm256_permute2f128_ps::<1>(v, v))
        };

        fn and(a: __m256, b: __m256) -> __m256 = _mm256_and_ps(a, b);
        fn or(a: __m256, b: __m256) -> __m256 = _mm256_or_ps(a, b);
        fn shift_left(v: __m256, bits: i32) -> __m256 = float(_mm256_sll_epi32(int(v), _mm_cvtsi32_si128(bits)));
        fn shift_right(v: __m256, bits: i32) -> __m256 = float(_mm256_srl_epi32(int(v), _mm_cvtsi32_si128(bits)));
        fn add_i32(a: __m256, b: __m256) -> __m256 = float(_mm256_add_epi32(int(a), int(b)));
        fn i32_to_f32(v: __m256) -> __m256 = _mm256_cvtepi32_ps(int(v));

        fn dot(sums: __m256, weights: __m256, inputs: __m256) -> __m256 =
            add_i16(sums, float(_mm256_maddubs_epi16(int(weights), int(inputs))));
        fn dot_twice(sums: [__m256; 2], weights: [__m256; 2], inputs: __m256) -> [__m256; 2] =
            dot_twice(sums, weights, inputs);
        fn dot_i16_twice(sums: [__m256; 2], weights: [__m256; 2], inputs: __m256) -> [__m256; 2] =
            dot_i16_twice(sums, weights, inputs);
        fn widen(sums: __m256) -> __m256 = float(_mm256_madd_epi16(int(sums), _mm256_set1_epi16(1)));
        fn reduce_negated_sum(sums: __m256) -> u32 =
            _mm256_cvtsi256_si32(_mm256_sub_epi16(_mm256_setzero_si256(), int(reduce!(sums, add_i16)))).cast_unsigned();
    }
}
