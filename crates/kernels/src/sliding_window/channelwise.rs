//! Pooling and depthwise convolution, in which channels are independent.

use super::ImageBatch;
use crate::cpu::dispatch;
use crate::simd::{Simd, for_lanes, vectorized};
use crate::{ComputeContext, MatrixMut};

/// How the pixels under a window are reduced.
#[derive(Copy, Clone, Debug)]
pub enum WindowReduction<'a> {
    /// The maximum, ignoring NaN.
    Max,
    /// Their sum.
    Sum,
    /// Their sum with weights `[taps, channels]`.
    Weighted(&'a [f32]),
}

/// Fills `out` with one pixel per window position. Panics if the sizes mismatch.
pub fn reduce_windows(context: &mut ComputeContext, images: ImageBatch, reduction: WindowReduction, out: &mut [f32]) {
    let (cpu, channels) = (context.cpu, images.channels);
    context.fill_rows(MatrixMut::new(out, images.position_count(), channels), &|positions, out| {
        dispatch!(cpu, s => vectorized!(s, for (position, out) in positions.zip(out.chunks_exact_mut(channels)) {
            reduce_window(s, &images, position, reduction, out);
        }))
    });
}

#[inline(always)]
fn reduce_window<S: Simd>(s: S, images: &ImageBatch, position: usize, reduction: WindowReduction, out: &mut [f32]) {
    let (origin, [depth, height, width], channels) = (images.get_window_origin(position), &images.axes, out.len());
    out.fill(if matches!(reduction, WindowReduction::Max) { f32::NEG_INFINITY } else { 0.0 });
    for plane in 0..depth.kernel_size {
        for row in 0..height.kernel_size {
            let line = images.get_pixel_row(origin, [plane, row]);
            for column in 0..if line.is_empty() { 0 } else { width.kernel_size } {
                let Some(pixel) = width.get_pixel_index(origin.corner[2], column) else { continue };
                let x = &line[pixel * channels..][..channels];
                macro_rules! update {
                    (|$at:ident, $x:ident, $y:ident| $value:expr) => {
                        for_lanes!(S, $at in channels, {
                            let ($x, $y) = (s.load(&x[$at.clone()]), s.load(&out[$at.clone()]));
                            s.store(&mut out[$at.clone()], $value)
                        })
                    };
                }
                match reduction {
                    WindowReduction::Max => update!(|lanes, x, max_value| s.max(x, max_value)),
                    WindowReduction::Sum => update!(|lanes, x, sum| s.add(x, sum)),
                    WindowReduction::Weighted(weights) => {
                        let tap = (plane * height.kernel_size + row) * width.kernel_size + column;
                        let weights = &weights[tap * channels..][..channels];
                        update!(|lanes, x, sum| s.mul_add(x, s.load(&weights[lanes.clone()]), sum));
                    }
                }
            }
        }
    }
}
