//! The paged KV cache, which keeps keys or values across decoding steps.

use half::f16;

use crate::buffer::AlignedBuffer;
use crate::cpu::dispatch;
use crate::simd::{Element, Simd, for_lanes, vectorized};
use crate::{Cpu, Matrix};

const PAGE_ROWS: usize = 128;
/// How many rows ahead the destination of a write is prefetched.
const PREFETCH_DISTANCE: usize = 3;

/// A table of key or value rows addressed by id. It grows by pages, which never move, to hold the largest id written.
pub struct KvCache {
    pub(super) width: usize,
    pub(super) is_f16: bool,
    pages: Vec<AlignedBuffer>,
}

impl KvCache {
    /// Creates an empty cache with `width` values per row, stored as saturating `f16` if `is_f16` and otherwise as
    /// `f32`.
    pub fn new(width: usize, is_f16: bool) -> Self {
        Self { width, is_f16, pages: Vec::new() }
    }

    /// Stores each of `rows` under the corresponding element of `ids`. Panics if the shapes mismatch.
    pub fn write_rows(&mut self, cpu: Cpu, ids: &[u32], rows: Matrix) {
        assert_eq!(rows.shape(), (ids.len(), self.width), "rows must have shape (ids.len(), width)");
        dispatch!(cpu, s => vectorized!(s, match self.is_f16 {
            true => self.write_rows_as::<_, f16>(s, ids, rows),
            false => self.write_rows_as::<_, f32>(s, ids, rows),
        }))
    }

    #[inline(always)]
    fn write_rows_as<S: Simd, T: Element>(&mut self, s: S, ids: &[u32], rows: Matrix) {
        for (index, &id) in ids.iter().enumerate() {
            let (page, page_row) = (id as usize / PAGE_ROWS, id as usize % PAGE_ROWS);
            if page >= self.pages.len() {
                self.pages.resize_with(page + 1, AlignedBuffer::default);
            }
            if let Some(upcoming_row) = ids.get(index + PREFETCH_DISTANCE).and_then(|&id| self.try_get_row::<T>(id)) {
                s.prefetch_slice(upcoming_row);
            }
            let from = rows.row(index);
            let to =
                &mut self.pages[page].get_mut_slice::<T>(PAGE_ROWS * self.width)[page_row * self.width..][..from.len()];
            for_lanes!(S, lanes in from.len(), s.store(&mut to[lanes.clone()], s.load(&from[lanes])));
        }
    }

    /// Panics if nothing was written to the row's page.
    #[inline(always)]
    pub(super) fn get_row<T: Element>(&self, id: u32) -> &[T] {
        self.try_get_row(id).expect("the page of the KV cache row is allocated")
    }

    #[inline(always)]
    fn try_get_row<T: Element>(&self, id: u32) -> Option<&[T]> {
        let start = id as usize % PAGE_ROWS * self.width;
        self.pages.get(id as usize / PAGE_ROWS)?.as_slice().get(start..start + self.width)
    }
}
