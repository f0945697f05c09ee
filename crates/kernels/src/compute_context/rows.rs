//! Parallel loops and reductions over the rows of a matrix.

use std::ops::Range;

use super::{ComputeContext, JobCost};
use crate::MatrixMut;
use crate::matrix::SharedMatrix;

/// The approximate number of values that one task writes.
const TASK_VALUES: usize = 8 << 10;
/// The minimum number of rows that one task reduces, so that the partial sums are much smaller than the matrix.
const MIN_REDUCTION_ROWS: usize = 32;

impl ComputeContext {
    /// Calls `job` with ranges of rows and their values in `out`.
    pub fn fill_rows(&mut self, mut out: MatrixMut, job: &(dyn Fn(Range<usize>, &mut [f32]) + Sync)) {
        let (rows, cols) = out.shape();
        match self.workers.get_worker_count(JobCost::from_elementwise(rows * cols)) {
            1 => job(0..rows, out.as_mut_slice()),
            worker_count => {
                let block_rows = TASK_VALUES.div_ceil(cols).min(rows.div_ceil(worker_count));
                self.run_row_blocks(out, block_rows, &mut [], &|rows, out, _| job(rows, out))
            }
        }
    }

    /// Like [`fill_rows`](Self::fill_rows), with each element of `out` treated as a row.
    pub fn fill_slice(&mut self, out: &mut [f32], job: &(dyn Fn(Range<usize>, &mut [f32]) + Sync)) {
        let len = out.len();
        self.fill_rows(MatrixMut::new(out, len, 1), job);
    }

    /// Like [`fill_rows`](Self::fill_rows), but `job` also accumulates into a zeroed buffer of `total.len()` values,
    /// and `total` is set to the sum of those buffers. The order of additions depends only on the shapes. `out` may
    /// have no columns.
    pub fn reduce_rows(&mut self, out: MatrixMut, total: &mut [f32], job: ReductionJob) {
        let rows = TASK_VALUES.div_ceil(out.shape().1.max(total.len()).max(1)).max(MIN_REDUCTION_ROWS);
        self.run_row_blocks(out, rows, total, job);
    }

    fn run_row_blocks(&mut self, mut out: MatrixMut, block_rows: usize, total: &mut [f32], job: ReductionJob) {
        let ((rows, cols), width) = (out.shape(), total.len());
        let (task_count, worker_count) = (
            rows.div_ceil(block_rows),
            self.workers.get_worker_count(JobCost::from_elementwise(rows * cols.max(width))),
        );
        let out = SharedMatrix::new(out.as_mut_slice(), 1, rows * cols);
        self.reduce_tasks(worker_count, task_count, total, &|task, _, sums| {
            let rows = task * block_rows..rows.min((task + 1) * block_rows);
            // SAFETY: each block of rows belongs to one task.
            job(rows.clone(), unsafe { out.get_row_slice(0, rows.start * cols..rows.end * cols) }, sums);
        });
    }

    /// Passes each task a zeroed buffer of `total.len()` values, and sets `total` to the sum of the buffers in task
    /// order.
    pub(crate) fn reduce_tasks(
        &mut self,
        worker_count: usize,
        task_count: usize,
        total: &mut [f32],
        job: &(dyn Fn(usize, &mut super::WorkerState, &mut [f32]) + Sync),
    ) {
        let (width, partials) = (total.len(), self.partials.get_mut_slice::<f32>(task_count * total.len()));
        let shared = SharedMatrix::new(partials, task_count, width);
        self.workers.run(worker_count, task_count, &|task, worker| {
            // SAFETY: each row belongs to one task.
            let sums = unsafe { shared.get_row_slice(task, 0..width) };
            sums.fill(0.0);
            job(task, worker, sums);
        });
        total.fill(0.0);
        for sums in partials.chunks_exact(width.max(1)) {
            total.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
        }
    }
}

/// Receives a range of rows, their output values, and the partial sums to accumulate into.
type ReductionJob<'a> = &'a (dyn Fn(Range<usize>, &mut [f32], &mut [f32]) + Sync);
