//! The geometry of the sliding window of a convolution or pooling op.

use serde::{Deserialize, Serialize};

use crate::{DType, Dim, Size, Type, TypeError, require};

/// The maximum span, stride or padding of a window along one axis, in pixels.
const MAX_EXTENT: usize = 1 << 24;

/// How a [`Window`] moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowAxis {
    /// The kernel size.
    pub size: usize,
    /// The distance between consecutive window positions.
    pub stride: usize,
    /// The distance between consecutive kernel taps.
    pub dilation: usize,
    /// The padding before the first pixel. A negative value crops the image.
    pub before: isize,
    /// The padding after the last pixel. A negative value crops the image.
    pub after: isize,
}

impl WindowAxis {
    /// Creates an axis with stride 1, dilation 1 and no padding.
    pub const fn new(size: usize) -> Self {
        Self { size, stride: 1, dilation: 1, before: 0, after: 0 }
    }

    /// Sets the `padding` at both ends.
    #[must_use]
    pub const fn padded(self, padding: isize) -> Self {
        Self { before: padding, after: padding, ..self }
    }

    /// Returns an error if a field is out of range. The other methods assume a valid axis.
    pub fn validate(&self) -> Result<(), TypeError> {
        require!(self.size.min(self.stride).min(self.dilation) > 0, "a window's size, stride and dilation start at 1");
        let span = self.size.saturating_mul(self.dilation);
        let extent = span.max(self.stride).max(self.before.unsigned_abs()).max(self.after.unsigned_abs());
        require!(extent <= MAX_EXTENT, "a window's span, stride or padding exceeds {MAX_EXTENT} pixels");
        Ok(())
    }

    /// The effective kernel size, including dilation.
    pub fn span(&self) -> usize {
        (self.size - 1) * self.dilation + 1
    }

    /// Computes the number of window positions along an axis of size `pixels`, or `None` if the window does not fit.
    pub fn compute_output_size(&self, pixels: usize) -> Option<usize> {
        Some(pixels.checked_add_signed(self.before + self.after)?.checked_sub(self.span())? / self.stride + 1)
    }

    fn infer_output_dim(&self, pixels: &Dim) -> Result<Dim, TypeError> {
        if let Dim::Fixed(pixels) = *pixels {
            return self
                .compute_output_size(pixels)
                .map(Dim::Fixed)
                .ok_or_else(|| format!("the window does not fit {pixels} pixels").into());
        }
        let pixels = Size::from_dim(pixels).ok_or_else(|| format!("a window cannot move along {pixels}"))?;
        Ok(((pixels + (self.before + self.after) as i64 - self.span()).div_floor(self.stride) + 1).to_dim())
    }
}

/// A sliding window over images `[images, height, width, channels]`, or with any other number of spatial axes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// One entry per spatial axis.
    pub axes: Vec<WindowAxis>,
}

impl Window {
    /// Creates a square window with stride 1 and no padding.
    pub fn square(size: usize) -> Self {
        Self { axes: vec![WindowAxis::new(size); 2] }
    }

    /// Returns the number of pixels in the window, or `None` on overflow.
    pub fn count_taps(&self) -> Option<usize> {
        self.axes.iter().try_fold(1_usize, |tap_count, axis| tap_count.checked_mul(axis.size))
    }

    /// Returns the type of `images` with each spatial size replaced by the number of window positions.
    pub fn infer_output_type(&self, images: &Type) -> Result<Type, TypeError> {
        let axis_count = self.axes.len();
        require!(images.rank() == axis_count + 2, "expected images with {axis_count} spatial axes");
        require!(images.dtype == DType::F32 && images.width() > Some(0), "expected a fixed number of channels of f32");
        let mut result = images.clone();
        for (axis, dim) in self.axes.iter().zip(&mut result.dims[1..]) {
            axis.validate()?;
            *dim = axis.infer_output_dim(dim)?;
        }
        Ok(result)
    }

    /// Returns the pixel indices of the window at `position` in an image of `spatial_sizes`. Padding is not iterated
    /// over.
    pub(super) fn collect_window_pixels(&self, spatial_sizes: &[usize], mut position: usize) -> Vec<usize> {
        let (mut pixels, mut area) = (vec![0], 1);
        for (axis, &spatial_size) in self.axes.iter().zip(spatial_sizes).rev() {
            let position_count = axis.compute_output_size(spatial_size).expect("the window fits the image");
            let first = (position % position_count * axis.stride) as isize - axis.before;
            let skipped = first.min(0).unsigned_abs().div_ceil(axis.dilation);
            let coordinate = (skipped..axis.size).map(|tap| (first + (tap * axis.dilation) as isize) as usize);
            let coordinate = coordinate.take_while(|&index| index < spatial_size);
            pixels = coordinate.flat_map(|index| pixels.iter().map(move |inner| index * area + inner)).collect();
            (position, area) = (position / position_count, area * spatial_size);
        }
        pixels
    }

    /// Yields the index of each pixel of each patch in a tensor of `shape`, or `None` for padding.
    pub(super) fn iter_patch_pixels(&self, shape: &[usize]) -> impl Iterator<Item = Option<usize>> {
        // The indices for the first image, built up one axis at a time.
        let (mut first, mut tap_count, mut area) = (vec![Some(0); shape[0].min(1)], 1, 1);
        for (axis, &spatial_size) in self.axes.iter().zip(&shape[1..]) {
            let (position_count, outer) =
                (axis.compute_output_size(spatial_size).unwrap_or(0), std::mem::take(&mut first));
            for (patch, position) in
                outer.chunks(tap_count).flat_map(|patch| (0..position_count).map(move |position| (patch, position)))
            {
                let coordinate =
                    |tap: usize| (position * axis.stride + tap * axis.dilation).checked_add_signed(-axis.before);
                let pixel = |outer: Option<usize>, tap| {
                    Some(outer? * spatial_size + coordinate(tap).filter(|&index| index < spatial_size)?)
                };
                patch.iter().for_each(|&outer| first.extend((0..axis.size).map(|tap| pixel(outer, tap))));
            }
            (tap_count, area) = (tap_count * axis.size, area * spatial_size);
        }
        let len = first.len();
        let indices = (0..shape[0]).flat_map(move |image| (0..len).map(move |index| (image, index)));
        indices.map(move |(image, index)| Some(image * area + first[index]?))
    }
}
