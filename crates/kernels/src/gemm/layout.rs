//! The memory layout of GEMM operands.
//!
//! A micro-kernel advances along the inner dimension in *steps*. Each step multiplies one 32-bit word of an input row
//! by a few vectors of weights, with one lane per output. A *panel* holds those vectors for all steps. Packed weights
//! consist of one scale per output, followed by the panels. A *prepared* input row consists of its words, an initial
//! accumulator value for each group of steps, and its scale.

use super::rotate::MIN_BLOCK;
use super::tile::CHUNK_STEPS;
use crate::buffer::CACHE_LINE;
use crate::cpu::dispatch;
use crate::simd::Simd;
use crate::{Cpu, WeightFormat};

/// The maximum input count for which an int8 dot product cannot overflow an `i32`.
const MAX_INTEGER_INPUTS: usize = 1 << 17;

/// The maximum input count for which 16-bit integers, scaled by the row's L2 norm, are more accurate than bfloat16.
const MAX_INT16_INPUTS: usize = 1 << 13;

/// The number of values prepared in one batch, small enough to stay in the L1 cache.
const PREPARE_BATCH_VALUES: usize = 2048;

/// The type of packed weights.
#[derive(Copy, Clone, Debug, PartialEq)]
pub enum Encoding {
    F32,
    Bf16,
    /// Plain integers, with no rotation and no offset.
    Int16,
    Int8,
    Int4,
}

impl From<WeightFormat> for Encoding {
    fn from(format: WeightFormat) -> Self {
        match format {
            WeightFormat::F32 => Self::F32,
            WeightFormat::Bf16 => Self::Bf16,
            WeightFormat::Int16 => Self::Int16,
            WeightFormat::Int8 => Self::Int8,
        }
    }
}

impl Encoding {
    /// Returns whether values are Hadamard-rotated and quantized to 8 bits or fewer.
    pub fn is_rotated(self) -> bool {
        matches!(self, Self::Int8 | Self::Int4)
    }

    /// Returns whether the accumulators are `i32`.
    #[inline]
    pub fn has_integer_sums(self) -> bool {
        self.is_rotated() || self == Self::Int16
    }

    /// Returns the number of steps that a dot product with 16-bit accumulators takes before it widens them.
    pub const fn narrow_group_steps(self) -> usize {
        match self {
            Self::Int4 => 8 * CHUNK_STEPS,
            _ => CHUNK_STEPS,
        }
    }

    /// Returns the zero point that is added to each weight before it is stored.
    pub fn weight_offset<S: Simd>(self) -> u8 {
        if self == Self::Int4 { 8 } else { S::WEIGHT_OFFSET }
    }
}

/// The dimensions of the operands of one GEMM.
#[derive(Copy, Clone, Debug)]
pub struct GemmLayout {
    pub cpu: Cpu,
    pub encoding: Encoding,
    pub output_count: usize,
    pub input_count: usize,
    /// The input count, including zero padding.
    pub padded_inputs: usize,
    /// The number of outputs in a panel.
    pub panel_width: usize,
    /// The number of 32-bit words that hold one output's weights.
    pub words_per_output: usize,
    pub step_count: usize,
    /// The index of the scale in a prepared row.
    pub scale_index: usize,
}

impl GemmLayout {
    pub fn new(cpu: Cpu, encoding: Encoding, output_count: usize, input_count: usize) -> Self {
        fn get_simd_properties<S: Simd>(s: S) -> (usize, usize, bool, bool, bool) {
            (S::LANES, S::PANEL, S::NARROW_DOT, s.has_bf16(), s.has_i16())
        }
        let (lanes, panel_width, narrow, bf16, i16) = dispatch!(cpu, s => get_simd_properties(s));
        let encoding = match encoding {
            Encoding::Int16 if !i16 || input_count > MAX_INT16_INPUTS => Encoding::Bf16,
            // Sums of longer rows could overflow.
            _ if encoding.is_rotated() && input_count > MAX_INTEGER_INPUTS => Encoding::Bf16,
            _ => encoding,
        };
        let (multiple, per_word, per_step) = match encoding {
            Encoding::F32 => (CHUNK_STEPS, 1, 1),
            Encoding::Bf16 => (2 * CHUNK_STEPS, 2, if bf16 { 2 } else { 1 }),
            Encoding::Int16 => (2 * lanes.max(CHUNK_STEPS), 2, 2),
            Encoding::Int8 => (MIN_BLOCK, 4, 4),
            Encoding::Int4 => (MIN_BLOCK, 8, 4),
        };
        let padded_inputs = input_count.max(1).next_multiple_of(multiple);
        let step_count = padded_inputs / per_step;
        let group = if narrow && encoding.is_rotated() { encoding.narrow_group_steps() } else { step_count };
        let scale_index = step_count + step_count.div_ceil(group);
        Self {
            cpu,
            encoding,
            output_count,
            input_count,
            padded_inputs,
            panel_width,
            words_per_output: padded_inputs / per_word,
            step_count,
            scale_index,
        }
    }

    pub fn panel_count(&self) -> usize {
        self.output_count.div_ceil(self.panel_width)
    }

    /// Returns the number of 32-bit words in a panel.
    pub fn panel_len(&self) -> usize {
        self.words_per_output * self.panel_width
    }

    /// Returns the number of 32-bit words before the first panel.
    pub fn scales_len(&self) -> usize {
        (self.panel_count() * self.panel_width).next_multiple_of(CACHE_LINE / 4)
    }

    /// Returns the size of the packed weights in bytes, a multiple of a cache line.
    pub fn byte_len(&self) -> usize {
        4 * (self.scales_len() + self.panel_count() * self.panel_len())
    }

    /// Returns the number of rows that are prepared in one batch.
    pub fn rows_per_batch(&self) -> usize {
        (PREPARE_BATCH_VALUES / self.padded_inputs).max(1)
    }

    /// Returns the stride between prepared rows, in 32-bit words.
    pub fn row_stride(&self) -> usize {
        (self.scale_index + 1).next_multiple_of(CACHE_LINE / 4)
    }
}
