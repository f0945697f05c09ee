//! Fused convolution and pooling.

use tolka_graph::ops::{Reduction, Window};
use tolka_graph::{Op, Tensor};
use tolka_kernels::{self as kernels, ConvAxis, ConvEpilogue, ImageBatch};
use tolka_runtime::Result;

use super::linear::PACKED_LENGTH_ERROR;
use super::rows::to_kernel_activation;
use crate::context::KernelContext;
use crate::packing::Packing;
use crate::windows::{FusedConvolution, WindowReduction};

fn describe_images<'a>(window: &Window, x: &'a Tensor, result: &Tensor) -> ImageBatch<'a> {
    let (shape, mut axes) = (x.shape(), [ConvAxis::NONE; 3]);
    for (index, (kernel_axis, axis)) in axes[3 - window.axes.len()..].iter_mut().zip(&window.axes).enumerate() {
        let (input_len, output_len) = (shape[index + 1], result.shape()[index + 1]);
        *kernel_axis = ConvAxis {
            input_len,
            output_len,
            kernel_size: axis.size,
            stride: axis.stride,
            dilation: axis.dilation,
            padding_before: axis.before,
        };
    }
    ImageBatch { values: x.as_slice(), count: shape[0], axes, channels: shape[shape.len() - 1] }
}

pub fn run_convolution(context: KernelContext<'_>) -> Result<()> {
    let ((op, inputs), values, result) =
        (context.get_op_and_inputs::<FusedConvolution>(), context.values, &mut context.results[0]);
    let (images, packed) =
        (describe_images(&op.window, values.get_tensor(inputs[0]), result), values.get_tensor(inputs[1]));
    let filters = Packing::from_convolution(op).get_filters(context.workspace.cpu, packed.shape());
    let filters = filters.filter(|filters| filters.packed_len() == packed.bytes().len());
    let epilogue = ConvEpilogue {
        bias: op.bias.then(|| values.get_f32_slice(inputs[2])),
        residual: op.residual.then(|| values.get_f32_slice(inputs[inputs.len() - 1])),
        activation: op.activation.map(to_kernel_activation),
    };
    let filters = filters.ok_or_else(|| FusedConvolution::make_error(PACKED_LENGTH_ERROR))?;
    filters.convolve(&mut context.workspace.compute, images, packed.bytes(), epilogue, result.as_mut_slice());
    Ok(())
}

pub fn run_window_reduction(context: KernelContext<'_>) -> Result<()> {
    let ((op, inputs), values, result) =
        (context.get_op_and_inputs::<WindowReduction>(), context.values, &mut context.results[0]);
    let reduction = match inputs.get(1) {
        Some(&weights) => kernels::WindowReduction::Weighted(values.get_f32_slice(weights)),
        None if op.reduction == Reduction::Max => kernels::WindowReduction::Max,
        None => kernels::WindowReduction::Sum,
    };
    let images = describe_images(&op.window, values.get_tensor(inputs[0]), result);
    kernels::reduce_windows(&mut context.workspace.compute, images, reduction, result.as_mut_slice());
    Ok(())
}
