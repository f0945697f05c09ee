//! The GEMM micro-kernels: a few rows times one panel, with the accumulators in registers.

use super::layout::Encoding;
use crate::buffer::CACHE_LINE;
use crate::simd::{MAX_LANES, Simd, vectorized};

/// The maximum number of rows in a tile.
pub const TILE_ROWS: usize = 6;
/// The maximum width of a tile, in SIMD vectors.
pub const MAX_VECTORS: usize = 4;
/// The number of panels that a single row is multiplied by at once, so that enough independent accumulators hide the
/// instruction latency.
pub const ROW_PANELS: usize = 4;
/// The number of steps in one iteration of the inner loop.
pub const CHUNK_STEPS: usize = 8;
/// The maximum stride and step count of a tile, small enough that its bounds checks cannot overflow.
const MAX_EXTENT: usize = usize::MAX / (2 * ROW_PANELS * MAX_VECTORS * MAX_LANES);

/// The arithmetic of one step.
pub trait MicroKernel {
    /// The quantized encoding that defines the rows' groups and initial accumulator values. If set, accumulators are
    /// `i32`.
    const QUANTIZED_ENCODING: Option<Encoding> = None;
    /// The number of steps that share one vector of packed weights.
    const STEPS_PER_VECTOR: usize = 1;
    /// The maximum width of this kernel's tiles, in outputs.
    const MAX_OUTPUTS: usize = usize::MAX;

    /// Whether the CPU has the optional instructions that [`MicroKernel::accumulate`] uses.
    #[inline(always)]
    fn is_supported<S: Simd>(_: S) -> bool {
        true
    }

    #[inline(always)]
    fn vector_count<S: Simd>() -> usize {
        S::PANEL_VECTORS.min(Self::MAX_OUTPUTS / S::LANES)
    }

    /// Returns the number of outputs in a panel.
    #[inline(always)]
    fn panel_width<S: Simd>() -> usize {
        Self::vector_count::<S>() * S::LANES
    }

    #[inline(always)]
    fn unpack<S: Simd>(_: S, packed: S::Vector, _part: usize) -> S::Vector {
        packed
    }

    /// Accumulates two vectors of a row at once, because the order of their instructions matters on AVX2.
    ///
    /// # Safety
    /// [`MicroKernel::is_supported`] must be true.
    #[inline(always)]
    unsafe fn accumulate<S: Simd>(
        s: S,
        sums: VectorPair<S>,
        weights: VectorPair<S>,
        inputs: S::Vector,
    ) -> VectorPair<S> {
        match Self::QUANTIZED_ENCODING {
            Some(_) => s.dot_twice(sums, weights, inputs),
            None => [s.mul_add(weights[0], inputs, sums[0]), s.mul_add(weights[1], inputs, sums[1])],
        }
    }
}

type VectorPair<S> = [<S as Simd>::Vector; 2];

pub struct F32Kernel;
impl MicroKernel for F32Kernel {}

/// For operands so small that they would leave much of a wide panel empty.
pub struct NarrowF32Kernel;
impl MicroKernel for NarrowF32Kernel {
    const MAX_OUTPUTS: usize = 32;
}

/// bf16 weights times `f32` rows.
pub struct WidenedBf16Kernel;
impl MicroKernel for WidenedBf16Kernel {
    const STEPS_PER_VECTOR: usize = 2;

    #[inline(always)]
    fn unpack<S: Simd>(s: S, packed: S::Vector, part: usize) -> S::Vector {
        if part == 0 { s.low_bf16(packed) } else { s.high_bf16(packed) }
    }
}

/// bf16 weights times bf16 rows.
pub struct Bf16Kernel;
impl MicroKernel for Bf16Kernel {
    #[inline(always)]
    fn is_supported<S: Simd>(s: S) -> bool {
        s.has_bf16()
    }

    #[inline(always)]
    unsafe fn accumulate<S: Simd>(
        s: S,
        sums: VectorPair<S>,
        weights: VectorPair<S>,
        inputs: S::Vector,
    ) -> VectorPair<S> {
        // SAFETY: guaranteed by the caller.
        unsafe { [s.dot_bf16(sums[0], weights[0], inputs), s.dot_bf16(sums[1], weights[1], inputs)] }
    }
}

pub struct I16Kernel;
impl MicroKernel for I16Kernel {
    #[inline(always)]
    unsafe fn accumulate<S: Simd>(
        s: S,
        sums: VectorPair<S>,
        weights: VectorPair<S>,
        inputs: S::Vector,
    ) -> VectorPair<S> {
        s.dot_i16_twice(sums, weights, inputs)
    }
}

pub struct I8Kernel;
impl MicroKernel for I8Kernel {
    const QUANTIZED_ENCODING: Option<Encoding> = Some(Encoding::Int8);
}

pub struct I4Kernel;
impl MicroKernel for I4Kernel {
    const QUANTIZED_ENCODING: Option<Encoding> = Some(Encoding::Int4);
    const STEPS_PER_VECTOR: usize = 2;

    #[inline(always)]
    fn unpack<S: Simd>(s: S, packed: S::Vector, part: usize) -> S::Vector {
        s.and(s.shift_right(packed, 4 * part as i32), s.splat_bits(0x0f0f_0f0f))
    }
}

/// 4-bit weights that were unpacked beforehand.
pub struct UnpackedI4Kernel;
impl MicroKernel for UnpackedI4Kernel {
    const QUANTIZED_ENCODING: Option<Encoding> = Some(Encoding::Int4);
}

/// Evaluates `$body` with `$kernel` bound to the [`MicroKernel`] type for `$encoding`.
macro_rules! with_kernel {
    ($simd:expr, $encoding:expr, $kernel:ident => $body:expr) => {
        with_kernel!(@match $encoding, $kernel, $body;
            F32 => F32Kernel,
            Bf16 if $simd.has_bf16() => Bf16Kernel,
            Bf16 => WidenedBf16Kernel,
            Int16 => I16Kernel,
            Int8 => I8Kernel,
            Int4 => I4Kernel
        )
    };
    (@match $encoding:expr, $kernel:ident, $body:expr; $($name:ident $(if $guard:expr)? => $kernel_type:ident),*) => {
        match $encoding {
            $($crate::gemm::layout::Encoding::$name $(if $guard)? => {
                type $kernel = $crate::gemm::tile::$kernel_type;
                $body
            })*
        }
    };
}
pub(crate) use with_kernel;

/// The memory to prefetch while a tile is computed.
#[derive(Copy, Clone)]
pub struct Prefetch {
    pub start: *const u8,
    pub lines_per_chunk: usize,
}

impl Prefetch {
    pub const NONE: Prefetch = Prefetch { start: std::ptr::null(), lines_per_chunk: 0 };
}

/// The operands of a micro-kernel.
pub struct Tile<'a> {
    /// From 1 to [`TILE_ROWS`].
    pub height: usize,
    pub rows: &'a [f32],
    pub row_stride: usize,
    pub panel: &'a [f32],
    /// A multiple of [`CHUNK_STEPS`].
    pub step_count: usize,
    pub prefetch: Prefetch,
}

impl Tile<'_> {
    /// Writes one panel width of sums for each row to `out`, with a row stride of `out_stride`.
    #[inline(always)]
    pub fn multiply<S: Simd, K: MicroKernel>(&self, s: S, out: &mut [f32], out_stride: usize) {
        self.validate_operands::<S, K>(s, 1, out, out_stride);
        #[cfg(target_arch = "aarch64")]
        if let Some(neon) = s.with_i8mm().filter(|_| K::QUANTIZED_ENCODING.is_some() && self.height > 1) {
            use super::i8mm::run_kernel;
            let kernels = [run_kernel::<K, 1>, run_kernel::<K, 2>, run_kernel::<K, 3>];
            // SAFETY: the CPU has the instruction, and the assertions cover all that the kernel reads and writes.
            return unsafe { kernels[(self.height - 1) / 2](neon, self, out.as_mut_ptr(), out_stride) };
        }
        let kernels = const {
            [
                Self::run_kernel::<S, K, 1, false>,
                Self::run_kernel::<S, K, 2, false>,
                Self::run_kernel::<S, K, 3, false>,
                Self::run_kernel::<S, K, 4, false>,
                Self::run_kernel::<S, K, 5, false>,
                Self::run_kernel::<S, K, 6, false>,
            ]
        };
        // SAFETY: the assertions cover all that the kernel reads and writes.
        unsafe { kernels[self.height - 1](self, s, out.as_mut_ptr(), out_stride) }
    }

    /// Multiplies the first row by [`ROW_PANELS`] adjacent panels. The tile's `height` must equal that panel count.
    #[inline(always)]
    pub fn multiply_row_by_panels<S: Simd, K: MicroKernel>(&self, s: S, out: &mut [f32]) {
        assert_eq!(self.height, ROW_PANELS);
        self.validate_operands::<S, K>(s, ROW_PANELS, out, K::panel_width::<S>());
        // SAFETY: the assertions cover all that the kernel reads and writes.
        unsafe { self.run_kernel::<S, K, ROW_PANELS, true>(s, out.as_mut_ptr(), K::panel_width::<S>()) }
    }

    /// Panics unless the CPU supports `K` and all that the kernel accesses is in bounds.
    #[inline(always)]
    fn validate_operands<S: Simd, K: MicroKernel>(&self, s: S, panels: usize, out: &[f32], out_stride: usize) {
        assert!(K::is_supported(s), "the CPU lacks the instructions of this micro-kernel");
        // A wrapped product could pass the comparisons below.
        assert!((self.row_stride | self.step_count | out_stride) <= MAX_EXTENT);
        let group_count =
            if K::QUANTIZED_ENCODING.is_some() { self.step_count.div_ceil(self.get_group_steps::<S, K>()) } else { 0 };
        assert!(
            (1..=TILE_ROWS).contains(&self.height)
                && self.step_count > 0
                && self.step_count.is_multiple_of(CHUNK_STEPS)
        );
        assert!((self.height - 1) * self.row_stride + self.step_count + group_count <= self.rows.len());
        assert!(panels * (self.step_count / K::STEPS_PER_VECTOR * K::panel_width::<S>()) <= self.panel.len());
        assert!((self.height - 1) * out_stride + K::panel_width::<S>() <= out.len());
    }

    /// Returns the number of steps after which the accumulators are flushed to memory.
    #[inline(always)]
    fn get_group_steps<S: Simd, K: MicroKernel>(&self) -> usize {
        match K::QUANTIZED_ENCODING {
            Some(encoding) if S::NARROW_DOT => encoding.narrow_group_steps(),
            _ => self.step_count,
        }
    }

    /// With `MULTI_PANEL`, each row of accumulators uses its own panel and all share one input row.
    ///
    /// # Safety
    /// `height` must equal `M`, and the assertions of [`Tile::validate_operands`] must hold.
    unsafe fn run_kernel<S: Simd, K: MicroKernel, const M: usize, const MULTI_PANEL: bool>(
        &self,
        s: S,
        out: *mut f32,
        out_stride: usize,
    ) {
        // SAFETY: guaranteed by the caller.
        vectorized!(s, unsafe { self.accumulate_groups::<S, K, M, MULTI_PANEL>(s, out, out_stride) })
    }

    /// # Safety
    /// As for [`Tile::run_kernel`].
    #[inline(always)]
    unsafe fn accumulate_groups<S: Simd, K: MicroKernel, const M: usize, const MULTI_PANEL: bool>(
        &self,
        s: S,
        out: *mut f32,
        out_stride: usize,
    ) {
        let Tile { step_count: steps, prefetch: Prefetch { start: mut prefetch, lines_per_chunk }, .. } = *self;
        let (row_stride, panel_stride) =
            if MULTI_PANEL { (0, steps / K::STEPS_PER_VECTOR * K::panel_width::<S>()) } else { (self.row_stride, 0) };
        let (mut rows, mut panel) = (self.rows.as_ptr(), self.panel.as_ptr());
        let narrow = S::NARROW_DOT && K::QUANTIZED_ENCODING.is_some();
        let group = self.get_group_steps::<S, K>() / CHUNK_STEPS;
        // SAFETY: the pointers advance over exactly the asserted extents.
        unsafe {
            let mut initial_sums = rows.add(steps);
            if narrow {
                for m in 0..M {
                    for n in 0..K::vector_count::<S>() {
                        s.write(out.add(m * out_stride + n * S::LANES), s.zero());
                    }
                }
            }
            let mut chunks_left = steps / CHUNK_STEPS;
            while chunks_left > 0 {
                let mut sums = [[s.zero(); MAX_VECTORS]; M];
                if K::QUANTIZED_ENCODING.is_some() {
                    for (m, sums) in sums.iter_mut().enumerate() {
                        *sums = [s.splat(*initial_sums.add(m * row_stride)); MAX_VECTORS];
                    }
                    initial_sums = initial_sums.add(1);
                }
                let chunks = group.min(chunks_left);
                chunks_left -= chunks;
                for _ in 0..chunks {
                    for _ in 0..lines_per_chunk {
                        s.prefetch_l2(prefetch);
                        prefetch = prefetch.wrapping_add(CACHE_LINE);
                    }
                    accumulate_chunk::<S, K, M, MULTI_PANEL>(s, &mut sums, (rows, row_stride), (panel, panel_stride));
                    rows = rows.add(CHUNK_STEPS);
                    panel = panel.add(CHUNK_STEPS / K::STEPS_PER_VECTOR * K::panel_width::<S>());
                }
                for (m, sums) in sums.iter().enumerate() {
                    for (n, &sum) in sums[..K::vector_count::<S>()].iter().enumerate() {
                        let to = out.add(m * out_stride + n * S::LANES);
                        s.write(to, if narrow { s.add_i32(s.widen(sum), s.read(to)) } else { sum });
                    }
                }
            }
        }
    }
}

/// # Safety
/// The rows and the panels must have at least [`CHUNK_STEPS`] steps left, and the CPU must support `K`.
#[inline(always)]
unsafe fn accumulate_chunk<S: Simd, K: MicroKernel, const M: usize, const MULTI_PANEL: bool>(
    s: S,
    sums: &mut [[S::Vector; MAX_VECTORS]; M],
    (rows, row_stride): (*const f32, usize),
    (panel, panel_stride): (*const f32, usize),
) {
    macro_rules! steps {
        ($($step:expr),*) => {{$(
            let mut weights = [s.zero(); MAX_VECTORS];
            for (m, sums) in sums.iter_mut().enumerate() {
                if m == 0 || MULTI_PANEL {
                    for (n, weights) in weights[..K::vector_count::<S>()].iter_mut().enumerate() {
                        let offset =
                            m * panel_stride + $step / K::STEPS_PER_VECTOR * K::panel_width::<S>() + n * S::LANES;
                        // SAFETY: guaranteed by the caller.
                        *weights = K::unpack(s, unsafe { s.read(panel.add(offset)) }, $step % K::STEPS_PER_VECTOR);
                    }
                }
                // SAFETY: guaranteed by the caller.
                let inputs = s.splat(unsafe { *rows.add(m * row_stride + $step) });
                for pair in 0..K::vector_count::<S>() / 2 {
                    let (a, b) = (2 * pair, 2 * pair + 1);
                    // SAFETY: guaranteed by the caller.
                    [sums[a], sums[b]] =
                        unsafe { K::accumulate(s, [sums[a], sums[b]], [weights[a], weights[b]], inputs) };
                }
            }
        )*}};
    }
    if S::UNROLL {
        steps!(0, 1, 2, 3, 4, 5, 6, 7)
    } else {
        for step in 0..CHUNK_STEPS {
            steps!(step)
        }
    }
}
