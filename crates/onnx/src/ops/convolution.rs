//! Convolution, pooling and batch normalization.
//!
//! ONNX uses a channels-first layout, and the graph's window ops use channels-last. The transposes between two such ops
//! cancel when the graph is compiled.

use tolka_graph::ops::{Binary, MaxPoolIndices, Reduction, Unary, Window, WindowAxis};
use tolka_graph::{DType, Size, Value, require};

use super::super::node::require_attribute;
use super::{ImportResult, Node, OperatorTable, single_output};
use crate::ImportError;

pub const OPS: OperatorTable = &[
    ("AveragePool", convert_average_pool),
    ("BatchNormalization", convert_batch_norm),
    ("Conv", convert_conv),
    ("ConvTranspose", convert_conv_transpose),
    ("GlobalAveragePool", |node| convert_global_pool(node, |node, x, axis_mask| node.reduce_mean(x, axis_mask))),
    ("GlobalLpPool", |node| {
        convert_global_pool(node, |node, x, axis_mask| {
            compute_lp_norm(node, x, |node, x| node.reduce(Reduction::Sum, x, axis_mask))
        })
    }),
    ("GlobalMaxPool", |node| {
        convert_global_pool(node, |node, x, axis_mask| node.reduce(Reduction::Maximum, x, axis_mask))
    }),
    ("LpPool", convert_lp_pool),
    ("MaxPool", convert_max_pool),
];

/// Returns the first input, transposed to channels-last.
fn get_channels_last_input(node: &mut Node) -> ImportResult<Value> {
    let (x, rank) = node.get_input(0).map(|x| (x, node.rank(x)))?;
    require!(rank >= 3, "the input must have batch, channel and spatial dimensions");
    node.transpose(x, &Vec::from_iter([0].into_iter().chain(2..rank).chain([1])))
}

fn to_channels_first(node: &mut Node, images: Value) -> ImportResult<Value> {
    let last = node.rank(images) - 1;
    node.transpose(images, &Vec::from_iter([0, last].into_iter().chain(1..last)))
}

/// Returns the spatial sizes of channels-last `images`.
fn get_spatial_sizes(node: &Node, images: Value) -> Vec<Size> {
    node.shape(images)[1..node.rank(images) - 1].to_vec()
}

/// Reads an attribute of `len` non-negative integers. If it is absent, each is `default`.
fn get_unsigned_ints(node: &Node, name: &str, len: usize, default: usize) -> ImportResult<Vec<usize>> {
    let Some(ints) = node.get_ints(name)?.filter(|ints| !ints.is_empty()) else { return Ok(vec![default; len]) };
    require!(ints.len() == len, "`{name}` must have {len} values");
    ints.iter()
        .map(|&int| Ok(u32::try_from(int).map_err(|_| format!("`{name}` value {int} is out of range"))? as usize))
        .collect()
}

#[derive(Clone, Copy, PartialEq)]
enum AutoPad {
    /// The `pads` attribute specifies the padding.
    NotSet,
    Valid,
    /// The output size is `ceil(input / stride)`. With odd total padding, the extra element is at the end.
    SameUpper,
    SameLower,
}

impl AutoPad {
    fn is_same(self) -> bool {
        matches!(self, Self::SameUpper | Self::SameLower)
    }

    /// Returns the part of the `total` padding that precedes the input.
    fn compute_leading_padding(self, total: &Size) -> Size {
        if self == Self::SameUpper { total.div_floor(2) } else { total.div_ceil(2) }
    }
}

/// Parses the window attributes for a kernel of the shape `sizes`.
fn parse_window(node: &Node, sizes: &[usize]) -> ImportResult<(Window, AutoPad)> {
    let auto_pad = match node.get_string("auto_pad")?.unwrap_or_default() {
        "" | "NOTSET" => AutoPad::NotSet,
        "VALID" => AutoPad::Valid,
        "SAME_UPPER" => AutoPad::SameUpper,
        "SAME_LOWER" => AutoPad::SameLower,
        other => return Err(ImportError::unknown_value("auto_pad mode", other)),
    };
    let rank = sizes.len();
    let (strides, dilations) =
        (get_unsigned_ints(node, "strides", rank, 1)?, get_unsigned_ints(node, "dilations", rank, 1)?);
    let pads = get_unsigned_ints(node, "pads", 2 * rank, 0)?;
    require!(auto_pad == AutoPad::NotSet || pads.iter().all(|&pad| pad == 0), "it has both `auto_pad` and `pads`");
    let axis = |index: usize| {
        let (before, after) = (pads[index] as isize, pads[rank + index] as isize);
        let axis = WindowAxis { size: sizes[index], stride: strides[index], dilation: dilations[index], before, after };
        axis.validate().map(|()| axis)
    };
    Ok((Window { axes: (0..rank).map(axis).collect::<Result<_, _>>()? }, auto_pad))
}

/// A window, with its padding resolved for a specific input.
struct PaddedWindow {
    window: Window,
    /// The padding of each axis that depends on run-time sizes, and therefore is not part of `window`.
    dynamic_padding: Vec<[Size; 2]>,
    /// The part of the window's trailing padding on each axis that only serves to round the output size up.
    ceil_mode_padding: Vec<isize>,
}

impl PaddedWindow {
    fn new(node: &Node, images: Value, sizes: &[usize], ceil_mode: bool) -> ImportResult<Self> {
        let ((mut window, auto_pad), mut dynamic_padding, mut ceil_mode_padding) =
            (parse_window(node, sizes)?, Vec::new(), Vec::new());
        for (axis, input_size) in window.axes.iter_mut().zip(get_spatial_sizes(node, images)) {
            let mut padding = [0, 0].map(Size::from);
            if auto_pad.is_same() {
                let total =
                    ((input_size.div_ceil(axis.stride) - 1) * axis.stride + axis.span() - input_size).max_with(0);
                padding = [auto_pad.compute_leading_padding(&total), &total - auto_pad.compute_leading_padding(&total)];
            }
            if let (true, [Some(before), Some(after)]) = (auto_pad.is_same(), padding.each_ref().map(Size::fixed)) {
                (axis.before, axis.after, padding) = (before as isize, after as isize, [0, 0].map(Size::from));
            }
            // No window may start in the trailing padding.
            let max_extra_padding = (axis.stride as isize - 1).min(axis.span() as isize - 1 - axis.after).max(0);
            ceil_mode_padding.push(if ceil_mode && auto_pad == AutoPad::NotSet { max_extra_padding } else { 0 });
            axis.after += ceil_mode_padding[ceil_mode_padding.len() - 1];
            dynamic_padding.push(padding);
        }
        Ok(Self { window, dynamic_padding, ceil_mode_padding })
    }

    fn from_pool_node(node: &Node, images: Value) -> ImportResult<Self> {
        require_attribute("kernel_shape", node.get_ints("kernel_shape")?)?;
        let sizes = get_unsigned_ints(node, "kernel_shape", node.rank(images) - 2, 0)?;
        Self::new(node, images, &sizes, node.get_bool("ceil_mode", false)?)
    }

    /// Applies `dynamic_padding` to `images`, with the value `fill`.
    fn pad_input(&self, node: &mut Node, mut images: Value, fill: f64) -> ImportResult<Value> {
        for (axis, padding) in
            (1..).zip(&self.dynamic_padding).filter(|(_, padding)| **padding != [0, 0].map(Size::from))
        {
            let mut border = |len: &Size| {
                let mut shape = node.shape(images);
                shape[axis] = len.clone();
                node.full(&shape, fill, DType::F32)
            };
            let parts = [border(&padding[0])?, images, border(&padding[1])?];
            images = node.concat(&parts, axis)?;
        }
        Ok(images)
    }

    fn sum_pool(&self, node: &mut Node, images: Value) -> ImportResult<Value> {
        let images = self.pad_input(node, images, 0.0)?;
        node.add_ops(|graph| graph.sum_pool(images, &self.window))
    }
}

/// Returns the first two dimensions of the filters, and their spatial dimensions.
fn get_filter_shape(node: &Node, images: Value) -> ImportResult<([usize; 2], Vec<usize>)> {
    let ty = node.ty(node.get_input(1)?);
    let shape = ty.fixed_shape().filter(|shape| shape.len() == node.rank(images));
    let shape = shape.ok_or_else(|| format!("the filters, {ty}, must have fixed sizes and the input's rank"))?;
    let is_consistent = node.get_ints("kernel_shape")?.is_none()
        || get_unsigned_ints(node, "kernel_shape", shape.len() - 2, 0)? == shape[2..];
    require!(is_consistent, "`kernel_shape` does not match the filters, {ty}");
    Ok(([shape[0], shape[1]], shape[2..].to_vec()))
}

fn get_group_count(node: &Node) -> ImportResult<usize> {
    let group_count = node.get_int("group")?.unwrap_or(1);
    Ok(u32::try_from(group_count)
        .ok()
        .filter(|&group_count| group_count > 0)
        .ok_or_else(|| format!("invalid `group`: {group_count}"))? as usize)
}

fn assert_channel_count(node: &mut Node, images: Value, channels: Size) -> ImportResult<Value> {
    let sizes = [&node.shape(images)[..node.rank(images) - 1], &[channels]].concat();
    node.assert_shape(images, &sizes)
}

/// Adds the bias, if there is one, and puts the channels first.
fn finish_convolution(node: &mut Node, mut sums: Value) -> ImportResult<Vec<Value>> {
    if let Some(bias) = node.get_optional_input(2) {
        let channels = node.shape(sums).split_off(node.rank(sums) - 1);
        let bias = node.assert_shape(bias, &channels)?;
        sums = node.add(sums, bias)?;
    }
    single_output(to_channels_first(node, sums))
}

fn convert_conv(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (x, filters) = (get_channels_last_input(node)?, node.get_input(1)?);
    let (([_, channels], sizes), group_count) = (get_filter_shape(node, x)?, get_group_count(node)?);
    let (padded_window, x) = (
        PaddedWindow::new(node, x, &sizes, false)?,
        assert_channel_count(node, x, Size::from(channels) * group_count)?,
    );
    let x = padded_window.pad_input(node, x, 0.0)?;
    let sums = node.add_ops(|graph| graph.convolve(x, filters, &padded_window.window))?;
    finish_convolution(node, sums)
}

fn convert_conv_transpose(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (x, filters) = (get_channels_last_input(node)?, node.get_input(1)?);
    let (([channels, _], sizes), group_count) = (get_filter_shape(node, x)?, get_group_count(node)?);
    let ((mut window, auto_pad), output_padding) =
        (parse_window(node, &sizes)?, get_unsigned_ints(node, "output_padding", sizes.len(), 0)?);
    // Some exporters list the batch and the channels too.
    let output_shape = node.get_ints("output_shape")?.map(|shape| &shape[shape.len().saturating_sub(sizes.len())..]);
    require!(output_shape.is_none_or(|shape| shape.len() == sizes.len()), "`output_shape` lacks a size");
    let mut results = Vec::new();
    for (index, (axis, input_size)) in window.axes.iter_mut().zip(get_spatial_sizes(node, x)).enumerate() {
        let covered = (&input_size - 1) * axis.stride + axis.span();
        let (mut before, mut result) =
            (Size::from(axis.before as i64), &covered + output_padding[index] - (axis.before + axis.after) as i64);
        if output_shape.is_some() || auto_pad.is_same() {
            result = output_shape.map_or(input_size * axis.stride, |shape| shape[index].into());
            before = auto_pad.compute_leading_padding(&(&covered + output_padding[index] - &result).max_with(0));
        }
        let padding = before.fixed().zip((covered - &result - &before).fixed());
        let (before, after) = padding.ok_or("`output_shape` needs an input of fixed sizes")?;
        (axis.before, axis.after) = (before as isize, after as isize);
        results.push(result);
    }
    let (x, spatial_sizes) = (assert_channel_count(node, x, channels.into())?, node.create_dims(&results)?);
    let sums = node.add_ops(|graph| graph.convolve_transposed([x, filters], &window, &spatial_sizes, group_count))?;
    finish_convolution(node, sums)
}

fn convert_max_pool(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (x, column_major) = (get_channels_last_input(node)?, node.get_bool("storage_order", false)?);
    let (dtype, padded_window) = (node.dtype(x), PaddedWindow::from_pool_node(node, x)?);
    let x = if dtype.size() == 1 { node.cast(x, DType::F32)? } else { x };
    let padded = padded_window.pad_input(node, x, f64::NEG_INFINITY)?;
    let maxima = node.add_ops(|graph| graph.max_pool(padded, &padded_window.window))?;
    let mut results = vec![node.cast(maxima, dtype)?];
    if node.has_output(1) {
        require!(padded == x, "indices need padding that is the same in every run");
        results.push(node.apply(MaxPoolIndices { window: padded_window.window, column_major }, &[x])?);
    }
    results.into_iter().map(|result| to_channels_first(node, result)).collect()
}

fn convert_average_pool(node: &mut Node) -> ImportResult<Vec<Value>> {
    let x = get_channels_last_input(node)?;
    let (mut padded_window, mut spatial_sizes) = (PaddedWindow::from_pool_node(node, x)?, get_spatial_sizes(node, x));
    let sums = padded_window.sum_pool(node, x)?;
    // The divisor is the same sum pool over an input of ones, which may include the padding.
    if node.get_bool("count_include_pad", false)? {
        // PyTorch never counts the `ceil_mode` padding. It has no dilated average pooling, for which ONNX's own test
        // case does count it.
        if padded_window.window.axes.iter().any(|axis| axis.dilation > 1) {
            padded_window.ceil_mode_padding.fill(0);
        }
        for (index, (axis, input_size)) in padded_window.window.axes.iter_mut().zip(&mut spatial_sizes).enumerate() {
            let [before, after] = std::mem::replace(&mut padded_window.dynamic_padding[index], [0, 0].map(Size::from));
            *input_size = &*input_size
                + before
                + after
                + (axis.before + axis.after - padded_window.ceil_mode_padding[index]) as i64;
            (axis.before, axis.after) = (0, padded_window.ceil_mode_padding[index]);
        }
    }
    let ones = node.full(&[&[1.into()], &spatial_sizes[..], &[1.into()]].concat(), 1.0, DType::F32)?;
    let counts = padded_window.sum_pool(node, ones)?;
    let means = node.div(sums, counts)?;
    single_output(to_channels_first(node, means))
}

/// The norm of order `p`, where `sum` adds up the powers.
fn compute_lp_norm(
    node: &mut Node,
    x: Value,
    sum: impl FnOnce(&mut Node, Value) -> ImportResult<Value>,
) -> ImportResult<Value> {
    let order = node.get_int("p")?.unwrap_or(2);
    require!(order > 0, "p must be positive");
    let magnitudes = node.apply_unary(Unary::Abs, x)?;
    let powers = node.apply_binary(Binary::Pow, magnitudes, order as f64)?;
    let sums = sum(node, powers)?;
    node.apply_binary(Binary::Pow, sums, (order as f64).recip())
}

fn convert_lp_pool(node: &mut Node) -> ImportResult<Vec<Value>> {
    let x = get_channels_last_input(node)?;
    let padded_window = PaddedWindow::from_pool_node(node, x)?;
    let norms = compute_lp_norm(node, x, |node, powers| padded_window.sum_pool(node, powers))?;
    single_output(to_channels_first(node, norms))
}

fn convert_global_pool(
    node: &mut Node,
    reduce: fn(&mut Node, Value, &[Size]) -> ImportResult<Value>,
) -> ImportResult<Vec<Value>> {
    let x = get_channels_last_input(node)?;
    let axis_mask = [vec![0.into()], vec![1.into(); node.rank(x) - 2], vec![0.into()]].concat();
    let reduced = reduce(node, x, &axis_mask)?;
    single_output(to_channels_first(node, reduced))
}

/// Converts to a per-channel scale and shift, which the compiler folds into the filters of a preceding convolution.
fn convert_batch_norm(node: &mut Node) -> ImportResult<Vec<Value>> {
    let ([x, parameters @ ..], epsilon) =
        (node.get_inputs::<5>()?, f64::from(node.get_float("epsilon")?.unwrap_or(1e-5)));
    let (rank, momentum) = (node.rank(x), f64::from(node.get_float("momentum")?.unwrap_or(0.9)));
    require!(rank >= 2 && node.get_bool("spatial", true)?, "the input rank must be at least 2, and `spatial` 1");
    require!(node.opset() >= 7 || node.get_bool("is_test", false)?, "training mode requires opset 14");
    let (dtype, channels, mut columns) = (node.dtype(x), node.shape(x)[1..2].to_vec(), parameters);
    for column in &mut columns {
        let vector = node.cast(*column, dtype)?;
        require!(node.rank(vector) == 1, "the scale, bias, mean and variance must be per-channel vectors");
        *column = node.append_unit_dims(vector, rank - 2)?;
    }
    let ([scale, bias, mut mean, mut variance], mut running) = (columns, Vec::new());
    if node.get_bool("training_mode", false)? {
        let axis_mask = Vec::from_iter((0..rank).map(|axis| Size::from(i64::from(axis != 1))));
        mean = node.reduce_mean(x, &axis_mask)?;
        let centered = node.sub(x, mean)?;
        let squares = node.mul(centered, centered)?;
        variance = node.reduce_mean(squares, &axis_mask)?;
        for (old, new) in columns[2..].iter().zip([mean, variance]) {
            let (old_term, new_term) = (node.mul(*old, momentum)?, node.mul(new, 1.0 - momentum)?);
            let sum = node.add(old_term, new_term)?;
            running.push(node.reshape(sum, &channels)?);
        }
    }
    let variance = node.add(variance, epsilon)?;
    let std_dev = node.apply_unary(Unary::Sqrt, variance)?;
    let factor = node.div(scale, std_dev)?;
    let (scaled, scaled_mean) = (node.mul(x, factor)?, node.mul(mean, factor)?);
    let shift = node.sub(bias, scaled_mean)?;
    Ok([vec![node.add(scaled, shift)?], running].concat())
}
