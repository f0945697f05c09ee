//! Layer normalization and RMS normalization.

use std::ops::Range;

use crate::cpu::dispatch;
use crate::math::dot_product;
use crate::matrix::split_evenly;
use crate::simd::{Simd, for_lanes, vectorized};
use crate::{ComputeContext, Cpu, Matrix, MatrixMut};

const BATCH_ROWS: usize = 4;

/// The parameters of a row normalization.
#[derive(Copy, Clone, Debug)]
pub struct NormParams<'a> {
    /// Whether to subtract the mean first: true for layer normalization, false for RMS normalization.
    pub center: bool,
    /// Added to the mean square before its root is taken.
    pub epsilon: f32,
    /// One scale per column.
    pub scale: &'a [f32],
    /// One bias per column, added last.
    pub bias: Option<&'a [f32]>,
}

/// Normalizes each row of `x`. Panics if the shapes mismatch.
pub fn normalize(cpu: Cpu, norm: &NormParams, x: Matrix, mut out: MatrixMut) {
    assert_eq!(x.shape(), out.shape(), "x and out must have the same shape");
    assert_eq!(norm.scale.len(), x.column_count(), "scale must have one element per column");
    assert_eq!(
        norm.bias.map_or(x.column_count(), <[f32]>::len),
        x.column_count(),
        "bias must have one element per column"
    );
    dispatch!(cpu, s => vectorized!(s, for rows in split_evenly(x.row_count(), BATCH_ROWS) {
        normalize_rows(s, norm, x, rows, &mut out);
    }))
}

/// Runs each stage over all `rows` before the next, to hide the latency of each row's reduction.
#[inline(always)]
fn normalize_rows<S: Simd>(s: S, norm: &NormParams, x: Matrix, rows: Range<usize>, out: &mut MatrixMut) {
    let (len, mut means, mut factors) = (x.column_count(), [0.0; BATCH_ROWS], [0.0; BATCH_ROWS]);
    if norm.center {
        for (row, mean) in rows.clone().zip(&mut means) {
            let (x, mut sums) = (&x.row(row)[..len], s.zero());
            for_lanes!(S, lanes in len, sums = s.add(sums, s.load(&x[lanes])));
            *mean = s.reduce_sum(sums) / len as f32;
        }
    }
    for ((row, &mean), factor) in rows.clone().zip(&means).zip(&mut factors) {
        let (mut x, out) = (&x.row(row)[..len], &mut out.row(row)[..len]);
        if norm.center {
            for_lanes!(S, lanes in len, s.store(&mut out[lanes.clone()], s.sub(s.load(&x[lanes]), s.splat(mean))));
            x = out;
        }
        *factor = 1.0 / (dot_product(s, x, x) / len as f32 + norm.epsilon).sqrt();
    }
    for ((row, mean), factor) in rows.zip(means).zip(factors) {
        let (x, scale, out) = (&x.row(row)[..len], &norm.scale[..len], &mut out.row(row)[..len]);
        for_lanes!(S, lanes in len, {
            let centered = s.sub(s.load(&x[lanes.clone()]), s.splat(mean));
            let mut y = s.mul(s.mul(centered, s.splat(factor)), s.load(&scale[lanes.clone()]));
            if let Some(bias) = norm.bias {
                y = s.add(y, s.load(&bias[lanes.clone()]));
            }
            s.store(&mut out[lanes], y);
        });
    }
}

/// Computes `dx` and `scale_gradient` from the output gradient `dy`. Panics if the shapes mismatch.
pub fn compute_norm_gradient(
    context: &mut ComputeContext,
    norm: &NormParams,
    [x, dy]: [Matrix; 2],
    dx: MatrixMut,
    scale_gradient: &mut [f32],
) {
    assert_eq!([x.shape(), dy.shape()], [dx.shape(); 2], "x, dy and dx must have the same shape");
    let cpu = context.cpu;
    context.reduce_rows(dx, scale_gradient, &|rows, dx, scale_gradient| {
        dispatch!(cpu, s => vectorized!(s, for (row, dx) in rows.zip(dx.chunks_exact_mut(x.column_count().max(1))) {
            compute_row_gradient(s, norm, [x.row(row), dy.row(row)], dx, scale_gradient);
        }))
    });
}

#[inline(always)]
fn compute_row_gradient<S: Simd>(
    s: S,
    norm: &NormParams,
    [x, dy]: [&[f32]; 2],
    dx: &mut [f32],
    scale_gradient: &mut [f32],
) {
    let len = x.len();
    let (scale, dy, dx, scale_gradient) = (&norm.scale[..len], &dy[..len], &mut dx[..len], &mut scale_gradient[..len]);
    let (mut mean, mut squares, mut projection, mut shift) = (s.zero(), s.zero(), s.zero(), s.zero());
    if norm.center {
        for_lanes!(S, lanes in len, mean = s.add(mean, s.load(&x[lanes])));
        mean = s.splat(s.reduce_sum(mean) / len as f32);
    }
    // Storing and reloading zeroes the lanes beyond the end of the row.
    for_lanes!(S, lanes in len, {
        s.store(&mut dx[lanes.clone()], s.sub(s.load(&x[lanes.clone()]), mean));
        let (centered, scaled) = (s.load(&dx[lanes.clone()]), s.mul(s.load(&dy[lanes.clone()]), s.load(&scale[lanes])));
        squares = s.mul_add(centered, centered, squares);
        projection = s.mul_add(centered, scaled, projection);
        shift = s.add(shift, scaled);
    });
    let factor = 1.0 / (s.reduce_sum(squares) / len as f32 + norm.epsilon).sqrt();
    let projection = s.splat(-s.reduce_sum(projection) * factor / len as f32);
    let (shift, factor) = (s.splat(if norm.center { -s.reduce_sum(shift) / len as f32 } else { 0.0 }), s.splat(factor));
    for_lanes!(S, lanes in len, {
        let (normalized, dy) = (s.mul(s.load(&dx[lanes.clone()]), factor), s.load(&dy[lanes.clone()]));
        let sum = s.mul_add(dy, normalized, s.load(&scale_gradient[lanes.clone()]));
        s.store(&mut scale_gradient[lanes.clone()], sum);
        let residual = s.mul_add(normalized, projection, s.mul_add(dy, s.load(&scale[lanes.clone()]), shift));
        s.store(&mut dx[lanes], s.mul(residual, factor));
    });
}
