//! The SIMD abstraction in which every kernel is written, once for all instruction sets.
//!
//! Code that uses these operations must be inlined into [`Simd::run`] to get its target features. Such functions are
//! therefore `#[inline(always)]`, and use `for` loops where an iterator adapter would move the arithmetic into a
//! closure.

use half::f16;

use crate::buffer::CACHE_LINE;

/// Defines trait methods that each consist of one expression of intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! wrappers {
    ($($($word:ident)+ ($($argument:ident: $type:ty),*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        $($word)+ (self, $($argument: $type),*) $(-> $result)? {
            // SAFETY: `self` proves that the CPU has the base instruction set. A method that needs more, such as a
            // valid pointer or an optional instruction, is unsafe, and its caller guarantees that.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
#[cfg(target_arch = "aarch64")]
pub mod neon;
pub mod portable;

/// The maximum lane count of any instruction set.
pub const MAX_LANES: usize = 16;

/// An instruction set. A value is proof that the CPU has it.
///
/// A lane is 32 bits, read as an `f32` unless the operation says otherwise.
pub trait Simd: Copy + Send + Sync + 'static {
    type Vector: Copy;
    const LANES: usize;
    /// The width of a GEMM tile in vectors: 2 or 4.
    const PANEL_VECTORS: usize;
    /// The width of a GEMM tile in outputs.
    const PANEL: usize = Self::LANES * Self::PANEL_VECTORS;
    /// Whether [`Simd::dot`] sums in wrapping 16-bit halves of a lane.
    const NARROW_DOT: bool = false;
    /// The zero point added to an int8 weight to make it the `weights` operand of [`Simd::dot`].
    const WEIGHT_OFFSET: u8 = 128;
    /// Whether unrolling the inner GEMM loop is worth its compile time.
    const UNROLL: bool = true;

    /// Calls `body` with the target features enabled.
    fn run<R>(self, body: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Vector;
    /// # Safety
    /// `LANES` values are readable.
    unsafe fn read(self, from: *const f32) -> Self::Vector;
    /// # Safety
    /// `LANES` values are writable.
    unsafe fn write(self, to: *mut f32, v: Self::Vector);
    /// # Safety
    /// `LANES` values are readable.
    unsafe fn read_f16(self, from: *const f16) -> Self::Vector;
    /// # Safety
    /// `LANES` values are writable.
    unsafe fn write_f16(self, to: *mut f16, v: Self::Vector);
    /// Prefetches the cache line at `address` into the L1 cache. The address need not be valid.
    fn prefetch(self, address: *const u8);
    /// Prefetches the cache line at `address` into the L2 cache, for data that is not needed soon.
    fn prefetch_l2(self, address: *const u8);

    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn div(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a * b + c`.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// Returns `b` if either is NaN.
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Returns `b` if either is NaN.
    fn min(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Returns a bit mask with one bit per lane, set where `a >= b`.
    fn compare_ge(self, a: Self::Vector, b: Self::Vector) -> u32;
    fn reduce_sum(self, v: Self::Vector) -> f32;
    fn reduce_max(self, v: Self::Vector) -> f32;
    /// Returns the horizontal sum of each vector, all with the same order of additions.
    fn reduce_sum_x8(self, vectors: [Self::Vector; 8]) -> [f32; 8];
    /// Interleaves the lanes of `a` and `b`, starting with the first lane of `a`.
    fn interleave(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];
    /// Multiplies the lanes by a Hadamard matrix.
    fn hadamard(self, v: Self::Vector) -> Self::Vector;

    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn or(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn shift_left(self, v: Self::Vector, bits: i32) -> Self::Vector;
    /// A logical right shift.
    fn shift_right(self, v: Self::Vector, bits: i32) -> Self::Vector;
    fn add_i32(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn i32_to_f32(self, v: Self::Vector) -> Self::Vector;

    /// Adds to each lane the products of its four bytes of offset `weights` and of signed `inputs`.
    fn dot(self, sums: Self::Vector, weights: Self::Vector, inputs: Self::Vector) -> Self::Vector;
    /// [`Simd::dot`] for two vectors of weights.
    #[inline(always)]
    fn dot_twice(self, sums: [Self::Vector; 2], weights: [Self::Vector; 2], inputs: Self::Vector) -> [Self::Vector; 2] {
        [self.dot(sums[0], weights[0], inputs), self.dot(sums[1], weights[1], inputs)]
    }
    /// Converts the accumulators of [`Simd::dot`] to `i32`.
    #[inline(always)]
    fn widen(self, sums: Self::Vector) -> Self::Vector {
        sums
    }
    /// Returns the lane value that cancels the sum of all lanes, in the arithmetic of [`Simd::dot`].
    fn reduce_negated_sum(self, sums: Self::Vector) -> u32;

    /// This instruction set, if it is NEON with the int8 matrix extension.
    #[cfg(target_arch = "aarch64")]
    fn with_i8mm(self) -> Option<neon::Neon> {
        None
    }

    /// Whether [`Simd::dot_bf16`] is fast, and may be called.
    #[inline(always)]
    fn has_bf16(self) -> bool {
        false
    }
    /// Adds to each lane the products of its two bf16 values of `a` and of `b`.
    ///
    /// # Safety
    /// [`Simd::has_bf16`] must be true.
    #[inline(always)]
    unsafe fn dot_bf16(self, sums: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        let sums = self.mul_add(self.high_bf16(a), self.high_bf16(b), sums);
        self.mul_add(self.low_bf16(a), self.low_bf16(b), sums)
    }

    /// Whether [`Simd::dot_i16_twice`] is faster than the same products in `f32`.
    #[inline(always)]
    fn has_i16(self) -> bool {
        false
    }
    /// For two vectors of weights, adds to each `i32` the products of its two `i16` of `weights` and of `inputs`.
    #[inline(always)]
    fn dot_i16_twice(
        self,
        _sums: [Self::Vector; 2],
        _weights: [Self::Vector; 2],
        _inputs: Self::Vector,
    ) -> [Self::Vector; 2] {
        unreachable!("dot_i16_twice requires has_i16()")
    }

    #[inline(always)]
    fn prefetch_slice<T>(self, values: &[T]) {
        self.prefetch_span(values.as_ptr(), values.len());
    }
    #[inline(always)]
    fn prefetch_span<T>(self, start: *const T, len: usize) {
        for line in 0..(len * size_of::<T>()).div_ceil(CACHE_LINE) {
            self.prefetch(start.cast::<u8>().wrapping_add(line * CACHE_LINE));
        }
    }
    #[inline(always)]
    fn low_bf16(self, v: Self::Vector) -> Self::Vector {
        self.shift_left(v, 16)
    }
    #[inline(always)]
    fn high_bf16(self, v: Self::Vector) -> Self::Vector {
        self.and(v, self.splat_bits(0xffff_0000))
    }
    #[inline(always)]
    fn zero(self) -> Self::Vector {
        self.splat(0.0)
    }
    #[inline(always)]
    fn splat_bits(self, bits: u32) -> Self::Vector {
        self.splat(f32::from_bits(bits))
    }
    #[inline(always)]
    fn abs(self, v: Self::Vector) -> Self::Vector {
        self.and(v, self.splat_bits(0x7fff_ffff))
    }
    /// Loads the first `LANES` values of `from`, padded with zeros if it is shorter.
    #[inline(always)]
    fn load<T: Element>(self, from: &[T]) -> Self::Vector {
        if from.len() >= Self::LANES {
            // SAFETY: the length was checked above.
            unsafe { T::read(self, from.as_ptr()) }
        } else {
            const { assert!(Self::LANES <= MAX_LANES) };
            let mut lanes = [T::default(); MAX_LANES];
            copy_short(from, &mut lanes[..from.len()]);
            // SAFETY: no vector is longer than the array.
            unsafe { T::read(self, lanes.as_ptr()) }
        }
    }
    /// Stores the first `min(LANES, to.len())` lanes of `v`.
    #[inline(always)]
    fn store<T: Element>(self, to: &mut [T], v: Self::Vector) {
        if to.len() >= Self::LANES {
            // SAFETY: the length was checked above.
            unsafe { T::write(self, to.as_mut_ptr(), v) }
        } else {
            const { assert!(Self::LANES <= MAX_LANES) };
            let mut lanes = [T::default(); MAX_LANES];
            // SAFETY: no vector is longer than the array.
            unsafe { T::write(self, lanes.as_mut_ptr(), v) };
            copy_short(&lanes[..to.len()], to);
        }
    }
}

/// Copies without calling `memcpy`, because the call would make the compiler spill the enclosing loop's vectors.
#[inline(always)]
fn copy_short<T: Copy>(from: &[T], to: &mut [T]) {
    #[cold]
    fn mark_cold() {}
    mark_cold();
    for (from, to) in from.iter().zip(to) {
        // SAFETY: a reference is valid to write to.
        unsafe { std::ptr::write_volatile(to, *from) };
    }
}

/// Transposes the first `LANES` vectors.
#[inline(always)]
pub fn transpose<S: Simd>(s: S, mut square: [S::Vector; MAX_LANES]) -> [S::Vector; MAX_LANES] {
    for _ in 0..S::LANES.ilog2() {
        let before = square;
        for index in 0..S::LANES / 2 {
            [square[2 * index], square[2 * index + 1]] = s.interleave(before[index], before[index + S::LANES / 2]);
        }
    }
    square
}

/// Yields the index range of each full vector in `0..len`.
#[inline(always)]
pub fn iter_full_vectors(len: usize, lanes: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    (0..len / lanes).map(move |index| {
        let range = index * lanes..index * lanes + lanes;
        // SAFETY: `index` is below `len / lanes`. This hint removes the bounds checks from the loop body.
        unsafe { std::hint::assert_unchecked(range.start < range.end && range.end <= len) };
        range
    })
}

/// A storage type that is converted to `f32` when it is loaded into a vector.
pub trait Element: bytemuck::Pod + Default + Send + Sync {
    /// # Safety
    /// `LANES` values are readable.
    unsafe fn read<S: Simd>(s: S, from: *const Self) -> S::Vector;
    /// Saturates if the type is narrower than `f32`.
    ///
    /// # Safety
    /// `LANES` values are writable.
    unsafe fn write<S: Simd>(s: S, to: *mut Self, v: S::Vector);
}

impl Element for f32 {
    #[inline(always)]
    unsafe fn read<S: Simd>(s: S, from: *const f32) -> S::Vector {
        // SAFETY: guaranteed by the caller.
        unsafe { s.read(from) }
    }
    #[inline(always)]
    unsafe fn write<S: Simd>(s: S, to: *mut f32, v: S::Vector) {
        // SAFETY: guaranteed by the caller.
        unsafe { s.write(to, v) }
    }
}

impl Element for f16 {
    #[inline(always)]
    unsafe fn read<S: Simd>(s: S, from: *const f16) -> S::Vector {
        // SAFETY: guaranteed by the caller.
        unsafe { s.read_f16(from) }
    }
    #[inline(always)]
    unsafe fn write<S: Simd>(s: S, to: *mut f16, v: S::Vector) {
        const LIMIT: f32 = f16::MAX.to_f32_const();
        // SAFETY: guaranteed by the caller.
        unsafe { s.write_f16(to, s.min(s.splat(LIMIT), s.max(s.splat(-LIMIT), v))) }
    }
}

/// Evaluates `$body` with the target features of `$simd`.
macro_rules! vectorized {
    ($simd:expr, $body:expr) => {
        $crate::simd::Simd::run(
            $simd,
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use vectorized;

/// Runs `$body` for each vector-sized range of `0..$len`, with `$at` bound to that range.
///
/// The partial last range has its own copy of the body, so that loads and stores in the main loop need no length check.
macro_rules! for_lanes {
    ($simd:ty, $at:ident in $len:expr, $body:expr) => {{
        let (len, lanes): (usize, usize) = ($len, <$simd>::LANES);
        for $at in $crate::simd::iter_full_vectors(len, lanes) {
            $body;
        }
        if !len.is_multiple_of(lanes) {
            let $at = len - len % lanes..len;
            $body;
        }
    }};
}
pub(crate) use for_lanes;
