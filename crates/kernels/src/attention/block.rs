//! Attention arithmetic on one block of KV cache rows.

use std::marker::PhantomData;
use std::ops::Range;

use super::KvCache;
use crate::buffer::CACHE_LINE;
use crate::simd::{Element, Simd, for_lanes, vectorized};

/// The number of cache rows in a block.
pub const BLOCK_ROWS: usize = 8;
/// This `head_dim` gets loops of constant length, which frees registers for the row pointers.
const COMMON_HEAD_DIM: usize = 64;

/// A block of cache rows. A partial block is padded by repeating its last row.
#[derive(Copy, Clone)]
pub struct KvBlock<'a, T> {
    rows: [*const T; BLOCK_ROWS],
    width: usize,
    cache: PhantomData<&'a KvCache>,
}

impl<'a, T: Element> KvBlock<'a, T> {
    /// Creates a block from the first [`BLOCK_ROWS`] of `ids`, which must not be empty.
    #[inline(always)]
    pub fn new(cache: &'a KvCache, ids: &[u32]) -> Self {
        let mut rows = [std::ptr::null(); BLOCK_ROWS];
        for (index, row) in rows.iter_mut().enumerate() {
            *row = cache.get_row(ids[index.min(ids.len() - 1)]).as_ptr();
        }
        Self { rows, width: cache.width, cache: PhantomData }
    }

    /// # Safety
    /// `first + len` must not exceed the row width.
    #[inline(always)]
    unsafe fn load<S: Simd>(&self, s: S, row: usize, first: usize, len: usize) -> S::Vector {
        // SAFETY: guaranteed by the caller.
        s.load(unsafe { std::slice::from_raw_parts(self.rows[row].add(first), len) })
    }

    /// Prefetches the cache line at `column` of each of `rows`.
    #[inline(always)]
    pub fn prefetch<S: Simd>(&self, s: S, rows: Range<usize>, column: usize) {
        for row in &self.rows[rows] {
            s.prefetch(row.wrapping_add(column).cast());
        }
    }
}

/// One query's pass over a block.
pub struct BlockPass<'a, T> {
    pub block: &'a KvBlock<'a, T>,
    /// The next block. Its prefetches are interleaved with the arithmetic, so that a full load queue does not stall it.
    pub next: &'a KvBlock<'a, T>,
    /// The rows of `next` that this query prefetches.
    pub prefetch_rows: Range<usize>,
    /// The number of columns in a head.
    pub head_dim: usize,
    /// The number of query heads per KV head.
    pub group_size: usize,
    /// The stride between the scores of consecutive heads.
    pub score_stride: usize,
}

/// Runs `$body` for each vector-sized range `$at` of the head that starts at column `$first`, interleaved with
/// prefetches.
macro_rules! for_head {
    ($pass:expr, $s:expr, $first:expr, $width:expr, $at:ident, $body:expr) => {{
        let per_line = CACHE_LINE / size_of::<T>();
        for start in (0..$width / per_line).map(|line| line * per_line) {
            $pass.prefetch($s, $first + start);
            for vector in 0..per_line / S::LANES {
                let $at = start + vector * S::LANES..start + (vector + 1) * S::LANES;
                $body;
            }
        }
        let start = $width - $width % per_line;
        if start < $width {
            $pass.prefetch($s, $first + start);
            for_lanes!(S, rest in $width - start, {
                let $at = start + rest.start..start + rest.end;
                $body
            });
        }
    }};
}

impl<T: Element> BlockPass<'_, T> {
    #[inline(always)]
    fn prefetch<S: Simd>(&self, s: S, column: usize) {
        // The common case gets a constant trip count.
        if self.prefetch_rows.len() == BLOCK_ROWS {
            self.next.prefetch(s, 0..BLOCK_ROWS, column);
        } else {
            self.next.prefetch(s, self.prefetch_rows.clone(), column);
        }
    }

    #[inline(always)]
    fn has_common_shape(&self) -> bool {
        self.head_dim == COMMON_HEAD_DIM && self.group_size == 1
    }

    /// Yields the index of each query head and the first column of its KV head in the block.
    #[inline(always)]
    fn iter_heads(&self, len: usize, [head_dim, group_size]: [usize; 2]) -> impl Iterator<Item = (usize, usize)> {
        assert_eq!(len, self.block.width * group_size);
        let (mut first, mut index_in_group, end) = (0, 0, self.block.width);
        (0..).map_while(move |head| {
            if index_in_group == group_size {
                (first, index_in_group) = (first + head_dim, 0);
            }
            index_in_group += 1;
            (head_dim > 0 && first + head_dim <= end).then_some((head, first))
        })
    }

    /// Writes to `scores` the dot product of each head of `query` with each row of the block.
    #[inline(never)]
    pub fn compute_scores<S: Simd>(&self, s: S, query: &[f32], scores: &mut [f32]) {
        vectorized!(
            s,
            match self.has_common_shape() {
                true => self.compute_head_scores(s, [COMMON_HEAD_DIM, 1], query, scores),
                false => self.compute_head_scores(s, [self.head_dim, self.group_size], query, scores),
            }
        )
    }

    #[inline(always)]
    fn compute_head_scores<S: Simd>(&self, s: S, shape @ [head_dim, _]: [usize; 2], query: &[f32], scores: &mut [f32]) {
        let block = *self.block;
        for (head, first) in self.iter_heads(query.len(), shape) {
            let (query, mut sums) = (&query[head * head_dim..][..head_dim], [s.zero(); BLOCK_ROWS]);
            for_head!(self, s, first, head_dim, lanes, {
                // SAFETY: the lane range is within the head, and `iter_heads` keeps the head within the block.
                let factors = s.load(unsafe { query.get_unchecked(lanes.clone()) });
                for (row, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: as above.
                    *sum = s.mul_add(
                        factors,
                        unsafe { block.load(s, row, first + lanes.start, lanes.end - lanes.start) },
                        *sum,
                    );
                }
            });
            scores[head * self.score_stride..][..BLOCK_ROWS].copy_from_slice(&s.reduce_sum_x8(sums));
        }
    }

    /// Adds the block's rows, multiplied by `weights`, to each head of `out`.
    #[inline(never)]
    pub fn accumulate_values<S: Simd>(&self, s: S, weights: &[f32], out: &mut [f32]) {
        vectorized!(
            s,
            match self.has_common_shape() {
                true => self.accumulate_head_values(s, [COMMON_HEAD_DIM, 1], weights, out),
                false => self.accumulate_head_values(s, [self.head_dim, self.group_size], weights, out),
            }
        )
    }

    #[inline(always)]
    fn accumulate_head_values<S: Simd>(
        &self,
        s: S,
        shape @ [head_dim, _]: [usize; 2],
        weights: &[f32],
        out: &mut [f32],
    ) {
        let block = *self.block;
        for (head, first) in self.iter_heads(out.len(), shape) {
            let (out, mut factors) = (&mut out[head * head_dim..][..head_dim], [s.zero(); BLOCK_ROWS]);
            for (factor, &weight) in factors.iter_mut().zip(&weights[head * self.score_stride..][..BLOCK_ROWS]) {
                *factor = s.splat(weight);
            }
            for_head!(self, s, first, head_dim, lanes, {
                // SAFETY: the lane range is within the head, and `iter_heads` keeps the head within the block.
                let out = unsafe { out.get_unchecked_mut(lanes.clone()) };
                let mut sum = s.load(out);
                for (row, &factor) in factors.iter().enumerate() {
                    // SAFETY: as above.
                    sum = s.mul_add(
                        factor,
                        unsafe { block.load(s, row, first + lanes.start, lanes.end - lanes.start) },
                        sum,
                    );
                }
                s.store(out, sum);
            });
        }
    }
}
