//! Borrowed row-major matrices of `f32`.

use std::marker::PhantomData;
use std::ops::Range;

/// A read-only view of a matrix with a row stride.
#[derive(Copy, Clone, Debug)]
pub struct Matrix<'a> {
    data: &'a [f32],
    row_count: usize,
    column_count: usize,
    stride: usize,
}

impl<'a> Matrix<'a> {
    /// Views the start of `data` as contiguous rows. Panics if `data` is too short.
    #[inline]
    pub fn new(data: &'a [f32], row_count: usize, column_count: usize) -> Self {
        Self::strided(data, row_count, column_count, column_count)
    }

    /// Views rows that start `stride` values apart. Panics if `data` is too short.
    #[inline]
    pub fn strided(data: &'a [f32], row_count: usize, column_count: usize, stride: usize) -> Self {
        let required_len =
            row_count.checked_sub(1).map_or(0, |last| last.saturating_mul(stride).saturating_add(column_count));
        assert!(
            required_len <= data.len(),
            "shape ({row_count}, {column_count}) with stride {stride} exceeds data length {}",
            data.len()
        );
        Self { data, row_count, column_count, stride }
    }

    /// The number of rows.
    #[inline]
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// The number of columns.
    #[inline]
    pub fn column_count(&self) -> usize {
        self.column_count
    }

    /// Returns the row at `index`. Panics if `index` is out of range.
    #[inline]
    pub fn row(&self, index: usize) -> &'a [f32] {
        assert!(index < self.row_count, "row index is out of range");
        // SAFETY: the constructor checked that the last row fits.
        unsafe { self.data.get_unchecked(index * self.stride..index * self.stride + self.column_count) }
    }

    pub(crate) fn shape(&self) -> (usize, usize) {
        (self.row_count, self.column_count)
    }

    #[inline]
    pub(crate) fn stride(&self) -> usize {
        self.stride
    }

    /// Returns all values from the start of `row` to the end of the data.
    #[inline]
    pub(crate) fn get_values_from(&self, row: usize) -> &'a [f32] {
        self.data.get(row * self.stride..).unwrap_or_default()
    }

    /// Returns a view of the range `rows`. Panics if it is out of range.
    #[inline]
    pub fn slice_rows(&self, rows: Range<usize>) -> Self {
        assert!(rows.end <= self.row_count);
        Self::strided(self.get_values_from(rows.start), rows.len(), self.column_count, self.stride)
    }
}

/// A mutable view of a matrix with contiguous rows.
#[derive(Debug)]
pub struct MatrixMut<'a> {
    data: &'a mut [f32],
    row_count: usize,
    column_count: usize,
}

impl<'a> MatrixMut<'a> {
    /// Views the start of `data` as rows. Panics if it is too short.
    pub fn new(data: &'a mut [f32], row_count: usize, column_count: usize) -> Self {
        assert!(
            row_count.saturating_mul(column_count) <= data.len(),
            "shape ({row_count}, {column_count}) exceeds data length {}",
            data.len()
        );
        Self { data, row_count, column_count }
    }

    pub(crate) fn shape(&self) -> (usize, usize) {
        (self.row_count, self.column_count)
    }

    pub(crate) fn row(&mut self, index: usize) -> &mut [f32] {
        &mut self.data[index * self.column_count..][..self.column_count]
    }

    pub(crate) fn as_mut_slice(&mut self) -> &mut [f32] {
        &mut self.data[..self.row_count * self.column_count]
    }

    pub(crate) fn into_shared(self) -> SharedMatrix<'a, f32> {
        SharedMatrix::new(self.data, self.row_count, self.column_count)
    }
}

/// A matrix whose disjoint parts are written by different tasks.
pub(crate) struct SharedMatrix<'a, T> {
    start: *mut T,
    row_count: usize,
    column_count: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// A derive would require `T: Copy`.
impl<T> Copy for SharedMatrix<'_, T> {}

impl<T> Clone for SharedMatrix<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

// SAFETY: the callers of `get_row_slice` guarantee that threads access disjoint elements.
unsafe impl<T: Send> Sync for SharedMatrix<'_, T> {}

impl<'a, T> SharedMatrix<'a, T> {
    pub fn new(data: &'a mut [T], row_count: usize, column_count: usize) -> Self {
        assert!(row_count.saturating_mul(column_count) <= data.len());
        Self { start: data.as_mut_ptr(), row_count, column_count, borrow: PhantomData }
    }

    pub fn slice_rows(self, rows: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.row_count);
        Self { start: self.start.wrapping_add(rows.start * self.column_count), row_count: rows.len(), ..self }
    }

    /// Returns the address of column `first` and the row stride, after checking that `row_count` rows of `width`
    /// columns fit.
    #[inline(always)]
    pub fn get_column_pointer(self, row_count: usize, first: usize, width: usize) -> (*mut T, usize) {
        assert!(row_count <= self.row_count && first <= self.column_count && width <= self.column_count - first);
        (self.start.wrapping_add(first), self.column_count)
    }

    /// # Safety
    /// The caller must have exclusive access to these elements while the slice lives.
    #[inline(always)]
    pub unsafe fn get_row_slice(self, row: usize, columns: Range<usize>) -> &'a mut [T] {
        assert!(row < self.row_count && columns.start <= columns.end && columns.end <= self.column_count);
        // SAFETY: in bounds by the assertion, and exclusive by the caller's guarantee.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.start.add(row * self.column_count + columns.start),
                columns.end - columns.start,
            )
        }
    }
}

/// Splits `0..len` into `part_count` nearly equal ranges, and returns the one at `index`.
#[inline]
pub(crate) fn get_partition(len: usize, part_count: usize, index: usize) -> Range<usize> {
    len * index / part_count..len * (index + 1) / part_count
}

/// Splits `0..len` into the fewest nearly equal ranges of at most `max_len` elements.
pub(crate) fn split_evenly(len: usize, max_len: usize) -> impl Iterator<Item = Range<usize>> {
    let part_count = len.div_ceil(max_len);
    let (size, remainder) = (len / part_count.max(1), len % part_count.max(1));
    let start = move |index: usize| index * size + index.min(remainder);
    (0..part_count).map(move |index| start(index)..start(index + 1))
}
