//! Convolution and pooling without materialized im2col patches: the ops, and the pass that creates them.

mod fusion;

use serde::{Deserialize, Serialize};
use tolka_graph::ops::{Activation, Im2Col, Linear, Precision, Reduction, Window};
use tolka_graph::{DType, Graph, Inferred, Op, Operands, Result, Type, Value, require};
use tolka_kernels::ConvAlgorithm;

pub use self::fusion::fuse_windows;

/// The maximum number of window axes that the kernels support.
const MAX_AXES: usize = 3;

/// `activation(im2col(x) · filtersᵀ + bias + residual)`, where each step after the matmul is optional.
///
/// Inputs: the images, `filters [outputs, inputs]`, then the bias and the residual if used.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FusedConvolution {
    pub window: Window,
    pub bias: bool,
    pub residual: bool,
    pub activation: Option<Activation>,
    pub precision: Precision,
    /// Whether it uses [`ConvAlgorithm::Winograd`], whatever the precision.
    pub winograd: bool,
}

impl FusedConvolution {
    /// Whether Winograd's method can compute it.
    fn supports_winograd(&self, channels: [usize; 2]) -> bool {
        self.window.axes.len() == 2
            && self.window.axes.iter().all(|axis| (axis.size, axis.stride, axis.dilation) == (3, 1, 1))
            && channels.iter().all(|count| count.is_multiple_of(ConvAlgorithm::WINOGRAD_CHANNELS))
    }

    fn to_im2col(&self) -> Im2Col {
        Im2Col { window: self.window.clone(), pad_value: 0.0 }
    }

    /// Returns the matmul with its bias and residual.
    fn to_linear(&self) -> Linear {
        let combine = self.residual.then_some(tolka_graph::ops::Binary::Add);
        Linear { bias: self.bias, combine, activation: None, precision: self.precision }
    }
}

impl Op for FusedConvolution {
    const NAME: &str = "cpu.fused_convolution";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let (&images, rest) = operands.types.split_first().ok_or("the op needs at least one input")?;
        require!(self.window.axes.len() <= MAX_AXES, "the window has more than {MAX_AXES} axes");
        let patches = self.to_im2col().infer(Operands { types: &[images], ..operands })?;
        let results = self.to_linear().infer(Operands { types: &[&[&patches[0]], rest].concat(), ..operands })?;
        let channels = [images, &results[0]].map(|ty| ty.width().unwrap_or_default());
        require!(
            !self.winograd || self.supports_winograd(channels),
            "Winograd convolution does not support this window or these channel counts"
        );
        Ok(results)
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        let patches = graph.apply(self.to_im2col(), &inputs[..1])?;
        let sums = graph.apply(self.to_linear(), &[&[patches], &inputs[1..]].concat())?;
        Ok(vec![self.activation.map_or(Ok(sums), |activation| graph.apply(activation, &[sums]))?])
    }
}

/// The maximum or the sum of each channel over a sliding window. Inputs: the images, and for a sum, optional weights
/// `[taps, channels]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WindowReduction {
    pub window: Window,
    pub reduction: Reduction,
}

impl Op for WindowReduction {
    const NAME: &str = "cpu.window_reduction";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let (&images, weights) = operands.types.split_first().ok_or("the op needs at least one input")?;
        require!(self.window.axes.len() <= MAX_AXES, "the window has more than {MAX_AXES} axes");
        let result = self.window.infer_output_type(images)?;
        let taps = self.window.count_taps().ok_or("the window size overflows")?;
        let expected = Type::new(DType::F32, [taps, images.width().unwrap_or_default()]);
        let is_valid = match (self.reduction, weights) {
            (Reduction::Max | Reduction::Sum, []) => true,
            (Reduction::Sum, &[weights]) => *weights == expected,
            _ => false,
        };
        require!(is_valid, "the reduction must be a max, a sum, or a sum with weights of {expected}");
        Ok(vec![result])
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![match (self.reduction, inputs) {
            (_, &[images, weights]) => graph.convolve_depthwise(images, weights, &self.window)?,
            (Reduction::Max, _) => graph.max_pool(inputs[0], &self.window)?,
            _ => graph.sum_pool(inputs[0], &self.window)?,
        }])
    }
}
