//! Winograd's F(4×4, 3×3), after Lavin and Gray (2016): a 4 by 4 output tile takes 36 multiplications instead of 144.
//!
//! Image tiles and filters are transformed to 36 points, each point is one GEMM over the channels, and the sums are
//! transformed back. Along each axis the interpolation points are 0, ±A, ±B and infinity.

use std::ops::Range;

use super::convolve::{ConvFilters, ConvJob, TaskPartition, activate_in_place};
use super::{ConvAxis, ImageBatch, WindowOrigin};
use crate::cpu::dispatch;
use crate::gemm::driver::Gemm;
use crate::gemm::epilogue::OutputView;
use crate::gemm::layout::{Encoding, GemmLayout};
use crate::gemm::pack::pack_weights;
use crate::gemm::tile::TILE_ROWS;
use crate::matrix::SharedMatrix;
use crate::simd::{Simd, vectorized};
use crate::{ComputeContext, Epilogue, Matrix, PackedWeights};

/// The side length of an output tile. The next two constants are those of a filter and of an input tile.
const OUTPUT_TILE: usize = 4;
const KERNEL_SIZE: usize = 3;
const INPUT_TILE: usize = OUTPUT_TILE + KERNEL_SIZE - 1;
pub const POINTS: usize = INPUT_TILE * INPUT_TILE;
/// The interpolation points `A` and `B` give a smaller rounding error than the conventional 1 and 2.
const A: f32 = 0.625;
const B: f32 = 1.5;
/// The maximum number of tiles in one task: enough for the arithmetic to hide the latency of reading the filters.
const BAND_TILES: usize = 3 * TILE_ROWS;

/// Returns the layout of the packed filters of one point.
pub fn get_point_layout(filters: &ConvFilters) -> GemmLayout {
    GemmLayout::new(filters.cpu, Encoding::F32, filters.output_count, filters.input_count / (KERNEL_SIZE * KERNEL_SIZE))
}

/// Returns the coefficient of each filter tap in the transform to `point`.
fn compute_tap_weights(point: usize) -> [f64; KERNEL_SIZE] {
    let finite = [0.0, A, -A, B, -B].map(f64::from);
    let Some(&x) = finite.get(point) else { return [0.0, 0.0, 1.0] };
    let scale: f64 = finite.iter().filter(|&&other| other != x).map(|other| x - other).product();
    [1.0, x, x * x].map(|power| power / scale)
}

pub fn pack_filters(filters: &ConvFilters, weights: Matrix, out: &mut [u8]) {
    let (layout, mut sums) = (get_point_layout(filters), Vec::new());
    for (point, out) in out.chunks_exact_mut(layout.byte_len()).enumerate() {
        let (row_weights, column_weights) =
            (compute_tap_weights(point / INPUT_TILE), compute_tap_weights(point % INPUT_TILE));
        pack_weights(&layout, out, |output, row| {
            sums.clear();
            sums.resize(row.len(), 0.0);
            for (tap, weights) in weights.row(output).chunks_exact(row.len()).enumerate() {
                let factor = row_weights[tap / KERNEL_SIZE] * column_weights[tap % KERNEL_SIZE];
                sums.iter_mut().zip(weights).for_each(|(sum, &weight)| *sum += factor * f64::from(weight));
            }
            row.iter_mut().zip(&sums).for_each(|(weight, &sum)| *weight = sum as f32);
        });
    }
}

pub(super) fn convolve(context: &mut ComputeContext, worker_count: usize, job: &ConvJob) {
    let (layout, [depth, height, width]) = (get_point_layout(job.filters), job.images.axes);
    assert!(
        [height, width].iter().all(|axis| (axis.kernel_size, axis.stride, axis.dilation) == (KERNEL_SIZE, 1, 1))
            && depth.kernel_size == 1
    );
    assert!(
        [layout.input_count, layout.output_count]
            .iter()
            .all(|len| len.is_multiple_of(super::convolve::ConvAlgorithm::WINOGRAD_CHANNELS))
    );
    // The tiles are the positions of a larger sliding window.
    let tiled = |axis: ConvAxis| ConvAxis {
        output_len: axis.output_len.div_ceil(OUTPUT_TILE),
        kernel_size: INPUT_TILE,
        stride: OUTPUT_TILE,
        ..axis
    };
    let tiles = ImageBatch { axes: [depth, tiled(height), tiled(width)], ..job.images };
    let (partition, stride) =
        (TaskPartition::new(&layout, tiles.position_count(), BAND_TILES, worker_count), layout.row_stride());
    context.workers.run(worker_count, partition.task_count(), &|task, worker| {
        let [band, panels] = partition.get_task_ranges(task);
        let columns = panels.start * layout.panel_width..layout.output_count.min(panels.end * layout.panel_width);
        // A stride of an odd number of cache lines between the points avoids cache conflict misses.
        let [rows_len, sums_len] = [stride, columns.len()].map(|width| (band.len() * width) | 16);
        let [rows, sums, zeros, scratch] = worker.scratch.split([
            POINTS * rows_len,
            POINTS * sums_len,
            layout.input_count,
            TILE_ROWS * layout.panel_width,
        ]);
        zeros.fill(0.0);
        dispatch!(layout.cpu, s => vectorized!(s, for (row, tile) in band.clone().enumerate() {
            let rows = &mut rows[row * stride..];
            transform_pixels(s, &gather_tile_pixels(&tiles, tiles.get_window_origin(tile), zeros), rows, rows_len);
            (0..POINTS).for_each(|point| rows[point * rows_len + layout.scale_index] = 1.0);
        }));
        for (point, packed) in job.packed.chunks_exact(layout.byte_len()).enumerate() {
            let weights = PackedWeights::with_layout(layout, packed).expect("the packed filters are aligned");
            let rows = Matrix::new(&rows[point * rows_len..], band.len(), stride);
            let out = SharedMatrix::new(&mut sums[point * sums_len..], band.len(), columns.len());
            let gemm = Gemm { rows, weights, epilogue: Epilogue::default() };
            // SAFETY: the sums are in this task's own scratch buffer.
            unsafe { gemm.multiply(panels.clone(), OutputView { out, first_output: columns.start }, scratch) };
        }
        dispatch!(layout.cpu, s => vectorized!(s, for (row, tile) in band.enumerate() {
            // SAFETY: these columns of this tile belong to one task.
            unsafe { store_tile(s, job, tile, columns.clone(), (&sums[row * columns.len()..], sums_len)) };
        }));
    });
}

/// Returns the channel values of each pixel of a tile.
#[inline(always)]
fn gather_tile_pixels<'a>(
    tiles: &ImageBatch<'a>,
    origin: WindowOrigin,
    zeros: &'a [f32],
) -> [[&'a [f32]; INPUT_TILE]; INPUT_TILE] {
    let mut pixels = [[zeros; INPUT_TILE]; INPUT_TILE];
    for (row, pixels) in pixels.iter_mut().enumerate() {
        let line = tiles.get_pixel_row(origin, [0, row]);
        for (column, pixel) in pixels.iter_mut().enumerate() {
            if let Some(offset) = tiles.axes[2].get_pixel_index(origin.corner[2], column).filter(|_| !line.is_empty()) {
                *pixel = &line[offset * zeros.len()..][..zeros.len()];
            }
        }
    }
    pixels
}

/// Applies the input transform to a tile, and writes the channels of each point `stride` values apart.
#[inline(always)]
fn transform_pixels<S: Simd>(s: S, pixels: &[[&[f32]; INPUT_TILE]; INPUT_TILE], out: &mut [f32], stride: usize) {
    let channels = pixels[0][0].len();
    assert!(
        (POINTS - 1) * stride + channels <= out.len()
            && pixels.as_flattened().iter().all(|pixel| pixel.len() == channels)
    );
    for offset in (0..channels / S::LANES).map(|vector| vector * S::LANES) {
        let mut intermediate = [[s.zero(); INPUT_TILE]; INPUT_TILE];
        for (intermediate, pixels) in intermediate.iter_mut().zip(pixels) {
            for (value, pixel) in intermediate.iter_mut().zip(pixels) {
                // SAFETY: by the assertion.
                *value = unsafe { s.read(pixel.as_ptr().add(offset)) };
            }
            *intermediate = transform_input(s, *intermediate);
        }
        for column in 0..INPUT_TILE {
            for (row, value) in transform_input(s, get_column(&intermediate, column)).into_iter().enumerate() {
                // SAFETY: by the assertion.
                unsafe { s.write(out.as_mut_ptr().add((row * INPUT_TILE + column) * stride + offset), value) };
            }
        }
    }
}

/// Applies the output transform to `sums`, whose points are `stride` values apart, and stores `columns` of the tile.
///
/// # Safety
/// The caller must have exclusive access to those outputs during the call.
#[inline(always)]
unsafe fn store_tile<S: Simd>(
    s: S,
    job: &ConvJob,
    tile: usize,
    columns: Range<usize>,
    (sums, stride): (&[f32], usize),
) {
    let [_, ConvAxis { output_len: height, .. }, ConvAxis { output_len: width, .. }] = job.images.axes;
    let (tile_rows, tile_columns) = (height.div_ceil(OUTPUT_TILE), width.div_ceil(OUTPUT_TILE));
    let (plane, top, left) = (
        tile / tile_columns / tile_rows,
        tile / tile_columns % tile_rows * OUTPUT_TILE,
        tile % tile_columns * OUTPUT_TILE,
    );
    let (rows, cols, outputs) =
        (OUTPUT_TILE.min(height - top), OUTPUT_TILE.min(width - left), job.filters.output_count);
    let get_position = |row: usize, column: usize| (plane * height + top + row) * width + left + column;
    assert!((POINTS - 1) * stride + columns.len() <= sums.len());
    let (out, _) = job.out.get_column_pointer(get_position(rows - 1, cols - 1) + 1, columns.start, columns.len());
    for offset in (0..columns.len() / S::LANES).map(|vector| vector * S::LANES) {
        let mut intermediate = [[s.zero(); OUTPUT_TILE]; INPUT_TILE];
        for (row, intermediate) in intermediate.iter_mut().enumerate() {
            let mut points = [s.zero(); INPUT_TILE];
            for (column, point) in points.iter_mut().enumerate() {
                // SAFETY: by the assertion.
                *point = unsafe { s.read(sums.as_ptr().add((row * INPUT_TILE + column) * stride + offset)) };
            }
            *intermediate = transform_output(s, points);
        }
        let bias = match job.epilogue.bias {
            Some(bias) => s.load(&bias[columns.start + offset..][..S::LANES]),
            None => s.zero(),
        };
        for column in 0..cols {
            for (row, sum) in transform_output(s, get_column(&intermediate, column)).into_iter().enumerate().take(rows)
            {
                let (index, mut y) = (get_position(row, column) * outputs + offset, s.add(sum, bias));
                if let Some(residual) = job.epilogue.residual {
                    y = s.add(y, s.load(&residual[columns.start + index..][..S::LANES]));
                }
                // SAFETY: `get_column_pointer` checked the bounds, and the caller guarantees exclusive access.
                unsafe { s.write(out.add(index), y) };
            }
        }
    }
    let Some(activation) = job.epilogue.activation else { return };
    for row in 0..rows {
        for column in 0..cols {
            // SAFETY: guaranteed by the caller.
            activate_in_place(s, activation, unsafe {
                job.out.get_row_slice(get_position(row, column), columns.clone())
            });
        }
    }
}

#[inline(always)]
fn get_column<T: Copy, const N: usize>(rows: &[[T; N]; INPUT_TILE], column: usize) -> [T; INPUT_TILE] {
    [rows[0][column], rows[1][column], rows[2][column], rows[3][column], rows[4][column], rows[5][column]]
}

/// `factor · x + y`.
#[inline(always)]
fn scale_and_add<S: Simd>(s: S, factor: f32, x: S::Vector, y: S::Vector) -> S::Vector {
    s.mul_add(s.splat(factor), x, y)
}

#[inline(always)]
fn transform_input<S: Simd>(s: S, [x0, x1, x2, x3, x4, x5]: [S::Vector; INPUT_TILE]) -> [S::Vector; INPUT_TILE] {
    let (even_a, odd_a) = (scale_and_add(s, -B * B, x2, x4), scale_and_add(s, -B * B, x1, x3));
    let (even_b, odd_b) = (scale_and_add(s, -A * A, x2, x4), scale_and_add(s, -A * A, x1, x3));
    [
        scale_and_add(s, -A * A, scale_and_add(s, -B * B, x0, x2), even_a),
        scale_and_add(s, A, odd_a, even_a),
        scale_and_add(s, -A, odd_a, even_a),
        scale_and_add(s, B, odd_b, even_b),
        scale_and_add(s, -B, odd_b, even_b),
        scale_and_add(s, -A * A, odd_a, scale_and_add(s, -B * B, x3, x5)),
    ]
}

#[inline(always)]
fn transform_output<S: Simd>(
    s: S,
    [zero, a, minus_a, b, minus_b, infinity]: [S::Vector; INPUT_TILE],
) -> [S::Vector; OUTPUT_TILE] {
    let (even_a, odd_a, even_b, odd_b) = (s.add(a, minus_a), s.sub(a, minus_a), s.add(b, minus_b), s.sub(b, minus_b));
    [
        s.add(s.add(even_a, even_b), zero),
        scale_and_add(s, A, odd_a, s.mul(s.splat(B), odd_b)),
        scale_and_add(s, A * A, even_a, s.mul(s.splat(B * B), even_b)),
        scale_and_add(s, A * A * A, odd_a, scale_and_add(s, B * B * B, odd_b, infinity)),
    ]
}
