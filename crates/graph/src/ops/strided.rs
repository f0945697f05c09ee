//! Joint iteration over strided tensors, coalescing dimensions into the longest possible runs.

use crate::{DType, Tensor};

/// Iterates in row-major order, yielding the start offset of each run in each of `N` operands.
pub struct StridedRuns<const N: usize> {
    /// The number of elements in a run.
    pub len: usize,
    /// Each operand's stride within a run.
    pub strides: [isize; N],
    /// The outer dimensions, innermost first: size, strides and current index.
    outer: Vec<(usize, [isize; N], usize)>,
    next: Option<[isize; N]>,
}

impl<const N: usize> StridedRuns<N> {
    /// Creates an iterator over `shape`, given each operand's `strides`.
    pub fn new(shape: &[usize], strides: [&[isize]; N]) -> Self {
        let mut outer: Vec<(usize, [isize; N], usize)> = Vec::new();
        let is_empty = shape.contains(&0);
        for (axis, &size) in shape.iter().enumerate().rev().filter(|&(_, &size)| size > 1 && !is_empty) {
            let strides = strides.map(|strides| strides[axis]);
            match outer.last_mut() {
                Some((len, inner, _)) if inner.map(|stride| stride * *len as isize) == strides => *len *= size,
                _ => outer.push((size, strides, 0)),
            }
        }
        let (len, strides, _) = if outer.is_empty() { (1, [0; N], 0) } else { outer.remove(0) };
        Self { len, strides, outer, next: (!is_empty).then_some([0; N]) }
    }
}

impl<const N: usize> Iterator for StridedRuns<N> {
    type Item = [isize; N];

    #[inline]
    fn next(&mut self) -> Option<[isize; N]> {
        let current = self.next.take()?;
        let mut next = current;
        for (size, strides, index) in &mut self.outer {
            *index = if *index + 1 < *size { *index + 1 } else { 0 };
            let index_delta = if *index > 0 { 1 } else { 1 - *size as isize };
            next.iter_mut().zip(*strides).for_each(|(offset, stride)| *offset += stride * index_delta);
            if *index > 0 {
                self.next = Some(next);
                break;
            }
        }
        Some(current)
    }
}

/// The error of [`compute_broadcast_strides`].
#[derive(Debug, thiserror::Error)]
#[error("{from:?} does not broadcast to {to:?}")]
pub struct BroadcastError {
    from: Vec<usize>,
    to: Vec<usize>,
}

/// Computes the strides that broadcast a tensor of shape `from` to shape `to`, or returns an error.
pub fn compute_broadcast_strides(from: &[usize], to: &[usize]) -> Result<Vec<isize>, BroadcastError> {
    let (mut strides, mut stride) = (vec![0; to.len()], 1_isize);
    for ((result_stride, expected), &size) in strides.iter_mut().zip(to).rev().zip(from.iter().rev()) {
        if size != 1 && size != *expected {
            return Err(BroadcastError { from: from.to_vec(), to: to.to_vec() });
        }
        *result_stride = if size == 1 { 0 } else { stride };
        stride = stride.wrapping_mul(size as isize);
    }
    Ok(strides)
}

/// Creates a tensor of `shape` whose element at each index is the one at `start + index · strides` in `tensor`.
pub fn copy_strided_signed(tensor: &Tensor, start: usize, shape: &[usize], strides: &[isize]) -> Tensor {
    fn copy_runs<T: bytemuck::Pod>(from: &[u8], start: usize, runs: StridedRuns<1>, to: &mut [u8]) {
        let (from, to, len, [stride]): (&[T], &mut [T], _, _) =
            (bytemuck::cast_slice(from), bytemuck::cast_slice_mut(to), runs.len, runs.strides);
        for (to, [offset]) in to.chunks_exact_mut(len).zip(runs) {
            let first = start as isize + offset;
            match stride {
                0 => to.fill(from[first as usize]),
                1 => to.copy_from_slice(&from[first as usize..][..len]),
                _ => to.iter_mut().zip(0..).for_each(|(to, offset)| *to = from[(first + offset * stride) as usize]),
            }
        }
    }
    let mut result = Tensor::zeros(tensor.dtype(), shape);
    if !result.is_empty() {
        let copy = match tensor.dtype() {
            DType::F64 | DType::I64 => copy_runs::<u64>,
            DType::F32 | DType::I32 => copy_runs::<u32>,
            dtype if dtype.size() == 2 => copy_runs::<u16>,
            _ => copy_runs::<u8>,
        };
        copy(tensor.bytes(), start, StridedRuns::new(shape, [strides]), result.bytes_mut());
    }
    result
}
