//! The im2col and col2im ops, from which convolution and pooling are built.

use serde::{Deserialize, Serialize};

use super::Window;
use super::indexing::infer_gradient_types;
use super::reduce::find_first_argmax;
use crate::{Backward, Call, DType, Inferred, LayoutRule, Op, Operands, Result, Tensor, Type};

/// Concatenates the pixels at each window position in row-major order: `f32 [images, height, width, channels]` →
/// `[images, rows, columns, window size · channels]`, and likewise for any other number of spatial axes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Im2Col {
    /// The sliding window.
    pub window: Window,
    /// The value of the padding.
    pub pad_value: f32,
}

impl Op for Im2Col {
    const NAME: &str = "im2col";
    const VERSION: u32 = 2;

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        let output_type = self.window.infer_output_type(x)?;
        let len = self.window.axes.iter().try_fold(x.width().unwrap_or(0), |len, axis| len.checked_mul(axis.size));
        Ok(vec![output_type.with_dim(x.rank() - 1, len.ok_or("a patch is too large")?)])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let mut result = Tensor::zeros(DType::F32, call.result_shape()?);
        self.gather_patches(call.inputs[0].shape(), call.inputs[0].as_slice(), result.as_mut_slice());
        Ok(vec![result])
    }

    fn layouts(&self) -> LayoutRule {
        let images = "NHWC".parse().ok().filter(|_| self.window.axes.len() == 2);
        LayoutRule::Fixed { inputs: vec![images], results: Vec::new() }
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        backward.accumulate_gradient_op(Col2Im { window: self.window.clone() })
    }
}

impl Im2Col {
    /// Fills `patches` from `images`, which holds one or more complete images of a tensor of `shape`.
    pub fn gather_patches(&self, shape: &[usize], images: &[f32], patches: &mut [f32]) {
        let channels = shape[shape.len() - 1];
        for (to, from) in patches.chunks_mut(channels).zip(self.window.iter_patch_pixels(shape)) {
            match from {
                Some(from) => to.copy_from_slice(&images[from * channels..][..channels]),
                None => to.fill(self.pad_value),
            }
        }
    }
}

/// The gradient of [`Im2Col`]. Inputs: its input, and the gradient of its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Col2Im {
    pub window: Window,
}

impl Col2Im {
    /// Fills `images`, one or more complete images of a tensor of `shape`, with the sums of their overlapping
    /// `patches`.
    pub fn scatter_patches(&self, shape: &[usize], patches: &[f32], images: &mut [f32]) {
        let channels = shape[shape.len() - 1];
        images.fill(0.0);
        for (from, to) in patches.chunks(channels).zip(self.window.iter_patch_pixels(shape)) {
            if let Some(to) = to {
                images[to * channels..].iter_mut().zip(from).for_each(|(sum, dy)| *sum += dy);
            }
        }
    }
}

impl Op for Col2Im {
    const NAME: &str = "col2im";
    const VERSION: u32 = 2;

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        infer_gradient_types(&Im2Col { window: self.window.clone(), pad_value: 0.0 }, operands)
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let mut result = Tensor::zeros(DType::F32, call.inputs[0].shape());
        self.scatter_patches(call.inputs[0].shape(), call.inputs[1].as_slice(), result.as_mut_slice());
        Ok(vec![result])
    }

    /// This op needs a gradient because it is also the second half of a transposed convolution.
    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let dy = backward.gradient()?;
        let term = backward.graph.apply(Im2Col { window: self.window.clone(), pad_value: 0.0 }, &[dy])?;
        backward.accumulate(1, term)
    }
}

/// The argmax of max pooling. For each window position and channel, it returns the `i64` index of the first maximum in
/// the flattened `[images, channels, pixels]`, or -1 if the window covers only padding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaxPoolIndices {
    /// The pooling window.
    pub window: Window,
    /// Whether the pixels of an image are indexed in column-major order.
    pub column_major: bool,
}

impl Op for MaxPoolIndices {
    const NAME: &str = "max_pool_indices";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        Ok(vec![Type { dtype: DType::I64, ..self.window.infer_output_type(x)? }])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (x, shape) = (call.inputs[0].as_slice::<f32>(), call.inputs[0].shape());
        let (spatial_sizes, channels) = (&shape[1..shape.len() - 1], shape[shape.len() - 1]);
        let (area, output_shape) = (spatial_sizes.iter().product::<usize>(), call.result_shape()?);
        let positions_per_image = output_shape[1..output_shape.len() - 1].iter().product::<usize>();
        let to_column_major =
            |pixel| spatial_sizes.iter().rfold((0, pixel), |(to, rest), side| (to * side + rest % side, rest / side)).0;
        let mut window_pixels = Vec::new();
        Ok(vec![Tensor::from_fn(output_shape, |index| {
            let (image, position) = (index / channels / positions_per_image, index / channels % positions_per_image);
            if index % channels == 0 {
                window_pixels = self.window.collect_window_pixels(spatial_sizes, position);
            }
            let elements = window_pixels.iter().map(|pixel| (image * area + pixel) * channels + index % channels);
            find_first_argmax(x, elements).map_or(-1, |best| {
                let pixel = best / channels % area;
                let pixel = if self.column_major { to_column_major(pixel) } else { pixel };
                ((image * channels + index % channels) * area + pixel) as i64
            })
        })])
    }
}
