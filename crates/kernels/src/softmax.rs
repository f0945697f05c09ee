//! The softmax of rows of any length.

use crate::cpu::dispatch;
use crate::math::{exp, find_max};
use crate::simd::{Simd, for_lanes, vectorized};
use crate::{ComputeContext, Matrix, MatrixMut};

/// Applies softmax to each row of `x`, or log-softmax if `log`. Panics if the shapes mismatch.
pub fn softmax(context: &mut ComputeContext, x: Matrix, log: bool, out: MatrixMut) {
    assert_eq!(x.shape(), out.shape(), "x and out must have the same shape");
    let cpu = context.cpu;
    context.fill_rows(out, &|rows, out| {
        dispatch!(cpu, s => vectorized!(s, for (row, out) in rows.zip(out.chunks_exact_mut(x.column_count().max(1))) {
            softmax_row(s, x.row(row), log, out);
        }))
    });
}

#[inline(always)]
fn softmax_row<S: Simd>(s: S, x: &[f32], log: bool, out: &mut [f32]) {
    let (len, mut totals) = (x.len(), s.zero());
    let max_value = s.splat(x[len - len % S::LANES..].iter().fold(find_max(s, x), |max_value, &x| max_value.max(x)));
    // Storing and reloading zeroes the lanes beyond the end of the row.
    for_lanes!(S, lanes in len, {
        s.store(&mut out[lanes.clone()], exp(s, [s.sub(s.load(&x[lanes.clone()]), max_value)])[0]);
        totals = s.add(totals, s.load(&out[lanes]));
    });
    if log {
        // The maximum's term of 1 is excluded from the sum and restored by `ln_1p`, to keep the precision of small
        // terms.
        let Some(max_index) = out.iter().position(|&weight| weight == 1.0) else { return out.fill(f32::NAN) };
        (out[max_index], totals) = (0.0, s.zero());
        for_lanes!(S, lanes in len, totals = s.add(totals, s.load(&out[lanes])));
        let log_total = s.splat(s.reduce_sum(totals).ln_1p());
        for_lanes!(S, lanes in len, {
            s.store(&mut out[lanes.clone()], s.sub(s.sub(s.load(&x[lanes]), max_value), log_total))
        });
    } else {
        let factor = s.splat(1.0 / s.reduce_sum(totals));
        for_lanes!(S, lanes in len, {
            let weights = s.load(&out[lanes.clone()]);
            s.store(&mut out[lanes], s.mul(weights, factor));
        });
    }
}
