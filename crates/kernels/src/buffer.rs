//! Memory aligned to a cache line.

use bytemuck::{Pod, Zeroable};

/// The bytes in a cache line.
pub const CACHE_LINE: usize = 64;

#[derive(Copy, Clone, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; CACHE_LINE]);

/// A cache-line-aligned buffer that grows on demand and never shrinks.
#[derive(Default)]
pub struct AlignedBuffer(Vec<CacheLine>);

impl AlignedBuffer {
    /// Returns the first `len` values, growing the buffer if needed. Values that were never written are zero.
    pub fn get_mut_slice<T: Pod>(&mut self, len: usize) -> &mut [T] {
        let line_count = (len * size_of::<T>()).div_ceil(CACHE_LINE);
        if self.0.len() < line_count {
            self.0.resize(line_count, CacheLine::zeroed());
        }
        &mut bytemuck::cast_slice_mut(&mut self.0[..line_count])[..len]
    }

    /// Returns disjoint slices with the lengths `lens`, each aligned to a cache line.
    pub fn split<const N: usize>(&mut self, lens: [usize; N]) -> [&mut [f32]; N] {
        let padded = |len: usize| len.next_multiple_of(CACHE_LINE / size_of::<f32>());
        let mut rest = self.get_mut_slice(lens.into_iter().map(padded).sum());
        lens.map(|len| &mut rest.split_off_mut(..padded(len)).expect("the buffer holds the sum of lens")[..len])
    }

    #[inline]
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.0)
    }
}
