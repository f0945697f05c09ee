//! Convolution and pooling of images in channels-last layout.

pub(crate) mod channelwise;
pub(crate) mod convolve;
mod winograd;

/// The geometry of a sliding window along one axis.
#[derive(Copy, Clone, Debug)]
pub struct ConvAxis {
    /// The length of the image.
    pub input_len: usize,
    /// The length of the result.
    pub output_len: usize,
    /// The number of pixels that the window reads.
    pub kernel_size: usize,
    /// The distance between consecutive window positions.
    pub stride: usize,
    /// The distance between the pixels that the window reads.
    pub dilation: usize,
    /// The padding before the image. It may be negative.
    pub padding_before: isize,
}

impl ConvAxis {
    /// A placeholder for an axis that the images do not have.
    pub const NONE: ConvAxis =
        ConvAxis { input_len: 1, output_len: 1, kernel_size: 1, stride: 1, dilation: 1, padding_before: 0 };

    /// Returns the index of the pixel that `tap` reads when the window starts at `origin`, or `None` outside the image.
    #[inline(always)]
    fn get_pixel_index(&self, origin: isize, tap: usize) -> Option<usize> {
        let pixel = (origin + (tap * self.dilation) as isize) as usize;
        (pixel < self.input_len).then_some(pixel)
    }
}

/// A batch of images `[images, depth, height, width, channels]`, and a window that moves over them.
#[derive(Copy, Clone, Debug)]
#[allow(missing_docs)]
pub struct ImageBatch<'a> {
    pub values: &'a [f32],
    pub count: usize,
    pub axes: [ConvAxis; 3],
    pub channels: usize,
}

/// Where a window starts.
#[derive(Copy, Clone, Default)]
struct WindowOrigin {
    image: usize,
    corner: [isize; 3],
}

impl<'a> ImageBatch<'a> {
    /// Returns the number of window positions over all images.
    fn position_count(&self) -> usize {
        self.count * self.axes.iter().map(|axis| axis.output_len).product::<usize>()
    }

    fn tap_count(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel_size).product()
    }

    #[inline(always)]
    fn get_window_origin(&self, mut position: usize) -> WindowOrigin {
        let mut corner = [0; 3];
        for (corner, axis) in corner.iter_mut().zip(&self.axes).rev() {
            *corner = (position % axis.output_len * axis.stride) as isize - axis.padding_before;
            position /= axis.output_len;
        }
        WindowOrigin { image: position, corner }
    }

    /// Returns the row of pixels that the depth and height indices `taps` read. It is empty outside the image.
    #[inline(always)]
    fn get_pixel_row(&self, WindowOrigin { image, corner }: WindowOrigin, taps: [usize; 2]) -> &'a [f32] {
        let [depth, height, width] = &self.axes;
        let (Some(plane), Some(row)) =
            (depth.get_pixel_index(corner[0], taps[0]), height.get_pixel_index(corner[1], taps[1]))
        else {
            return &[];
        };
        let len = width.input_len * self.channels;
        &self.values[((image * depth.input_len + plane) * height.input_len + row) * len..][..len]
    }
}
