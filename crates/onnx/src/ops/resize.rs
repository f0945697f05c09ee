//! Resize, applied to one axis at a time. Each output element is a weighted sum of the inputs around its source
//! coordinate.

use tolka_graph::ops::{Binary, Reduction, Unary};
use tolka_graph::{DType, Size, Tensor, Value, require};

use super::super::node::normalize_axis;
use super::{ImportResult, Node, OperatorTable};
use crate::ImportError;

pub const OPS: OperatorTable = &[("Resize", convert_resize), ("Upsample", convert_resize)];

/// The resizing of one axis. `scale` and `exact_len` are f32 scalars.
struct AxisResize {
    axis: usize,
    scale: Value,
    len: Size,
    /// The new length before it is rounded.
    exact_len: Value,
}

fn get_element(node: &mut Node, vector: Value, index: usize) -> ImportResult<Value> {
    let index = node.add_size_scalar(index, DType::I64)?;
    let element = node.gather(vector, 0, index)?;
    node.cast(element, DType::F32)
}

/// Returns the input at `index`, unless it is omitted or empty.
fn get_nonempty_input(node: &Node, index: usize) -> Option<Value> {
    node.get_optional_input(index).filter(|&input| !node.shape(input).contains(&0.into()))
}

/// Resizes `axis` to the length `floor(len · scale + offset)`.
fn scale_axis(node: &mut Node, axis: usize, len: &Size, scale: Value, offset: f64) -> ImportResult<AxisResize> {
    let old_len = node.add_size_scalar(len, DType::F32)?;
    let exact_len = node.mul(old_len, scale)?;
    let len = match node.get_scalar(scale) {
        Some(factor) if factor.fract() == 0.0 => len * factor as i64,
        _ => node.add(exact_len, offset).and_then(|len| node.read_size(len))?,
    };
    Ok(AxisResize { axis, scale, len, exact_len })
}

fn parse_axis_resizes(node: &mut Node, shape: &[Size]) -> ImportResult<Vec<AxisResize>> {
    let axes: Vec<_> = match node.get_ints("axes")? {
        Some(axes) => {
            axes.iter().map(|&raw_axis| normalize_axis(raw_axis, shape.len())).collect::<ImportResult<_>>()?
        }
        None => (0..shape.len()).collect(),
    };
    let policy = node.get_string("keep_aspect_ratio_policy")?.unwrap_or("stretch");
    let attribute_scales =
        node.get_floats("scales")?.map(|scales| node.add_constant(Tensor::new([scales.len()], scales)));
    let mut axis_resizes = Vec::new();
    if let Some(scales) = attribute_scales.or(get_nonempty_input(node, if node.opset() < 11 { 1 } else { 2 })) {
        let scales = node.assert_shape(scales, &[axes.len().into()])?;
        for (index, &axis) in axes.iter().enumerate() {
            let scale = get_element(node, scales, index)?;
            axis_resizes.push(scale_axis(node, axis, &shape[axis], scale, 0.0)?);
        }
        return Ok(axis_resizes);
    }
    let sizes = get_nonempty_input(node, 3).ok_or("either `scales` or `sizes` is required")?;
    let sizes = node.read_sizes(sizes)?;
    require!(sizes.len() == axes.len(), "`sizes` must have one element per axis");
    for (len, axis) in sizes.into_iter().zip(axes) {
        let (exact_len, old_len) =
            (node.add_size_scalar(&len, DType::F32)?, node.add_size_scalar(&shape[axis], DType::F32)?);
        let scale = if len == shape[axis] { node.add_scalar(1, DType::F32) } else { node.div(exact_len, old_len)? };
        axis_resizes.push(AxisResize { axis, scale, len, exact_len });
    }
    let (op, [first, rest @ ..]) = (if policy == "not_larger" { Binary::Min } else { Binary::Max }, &axis_resizes[..])
    else {
        return Ok(axis_resizes);
    };
    match policy {
        "stretch" => Ok(axis_resizes),
        "not_larger" | "not_smaller" => {
            let scale = rest.iter().try_fold(first.scale, |scale, other| node.apply_binary(op, scale, other.scale))?;
            axis_resizes
                .iter()
                .map(|&AxisResize { axis, .. }| scale_axis(node, axis, &shape[axis], scale, 0.5))
                .collect()
        }
        _ => Err(ImportError::unknown_value("aspect ratio policy", policy)),
    }
}

fn convert_resize(node: &mut Node) -> ImportResult<Vec<Value>> {
    node.ignore_attributes(&["antialias", "cubic_coeff_a", "exclude_outside", "mode", "nearest_mode"]);
    let (mut x, mut outside) = (node.get_input(0)?, Vec::new());
    let (shape, fill) = (node.shape(x), f64::from(node.get_float("extrapolation_value")?.unwrap_or(0.0)));
    let default = if node.opset() < 11 { "asymmetric" } else { "half_pixel" };
    let (axis_resizes, transform) =
        (parse_axis_resizes(node, &shape)?, node.get_string("coordinate_transformation_mode")?.unwrap_or(default));
    for (index, axis_resize) in axis_resizes.iter().enumerate() {
        let (crops, unit_dim_count) = (transform == "tf_crop_and_resize", shape.len() - 1 - axis_resize.axis);
        if !crops && node.get_scalar(axis_resize.scale) == Some(1.0) {
            continue;
        }
        let last_index = node.add_size_scalar(&shape[axis_resize.axis] - 1, DType::F32)?;
        let mut region = [node.add_scalar(0, DType::F32), node.add_scalar(1, DType::F32)];
        if let Some(roi) = get_nonempty_input(node, 1).filter(|_| crops) {
            region = [get_element(node, roi, index)?, get_element(node, roi, axis_resizes.len() + index)?];
        }
        let source_coordinates = compute_source_coordinates(node, axis_resize, transform, last_index, region)?;
        if crops {
            let (is_before, is_after) =
                (node.less(source_coordinates, 0.0)?, node.less(last_index, source_coordinates)?);
            let is_outside = node.apply_binary(Binary::Or, is_before, is_after)?;
            outside.push(node.append_unit_dims(is_outside, unit_dim_count)?);
        }
        x = interpolate(node, x, axis_resize, source_coordinates, last_index)?;
    }
    outside.into_iter().try_fold(x, |x, is_outside| node.select(is_outside, fill, x)).map(|x| vec![x])
}

/// Computes the input coordinate of each output index. `last_index` is the last index of the input.
fn compute_source_coordinates(
    node: &mut Node,
    axis_resize: &AxisResize,
    transform: &str,
    last_index: Value,
    [from, to]: [Value; 2],
) -> ImportResult<Value> {
    let (indices, len) = (node.iota(&axis_resize.len, 0)?, node.add_size_scalar(&axis_resize.len, DType::F32)?);
    let (indices, is_single) = (node.cast(indices, DType::F32)?, node.equal(len, 1.0)?);
    let centers = node.add(indices, 0.5)?;
    let centers = node.div(centers, axis_resize.scale)?;
    let half_pixel = node.sub(centers, 0.5)?;
    match transform {
        "asymmetric" => node.div(indices, axis_resize.scale),
        "half_pixel" => Ok(half_pixel),
        "tf_half_pixel_for_nn" => Ok(centers),
        "pytorch_half_pixel" => node.select(is_single, -0.5, half_pixel),
        "half_pixel_symmetric" => {
            let rounding_error = node.sub(axis_resize.exact_len, len)?;
            let rounding_error = node.div(rounding_error, axis_resize.scale)?;
            let offset = node.mul(rounding_error, 0.5)?;
            node.add(half_pixel, offset)
        }
        "align_corners" | "tf_crop_and_resize" => {
            let (span, start, steps) = (node.sub(to, from)?, node.mul(from, last_index)?, node.sub(len, 1.0)?);
            let span = node.mul(span, last_index)?;
            let (scaled_indices, middle) =
                (node.mul(indices, span)?, node.mul(span, if transform == "align_corners" { 0.0 } else { 0.5 })?);
            let offsets = node.div(scaled_indices, steps)?;
            let offsets = node.select(is_single, middle, offsets)?;
            node.add(offsets, start)
        }
        _ => Err(ImportError::unknown_value("coordinate transformation", transform)),
    }
}

fn interpolate(
    node: &mut Node,
    x: Value,
    axis_resize: &AxisResize,
    source_coordinates: Value,
    last_index: Value,
) -> ImportResult<Value> {
    let support = match node.get_string("mode")?.unwrap_or("nearest") {
        "nearest" => {
            return round_to_nearest(node, axis_resize, source_coordinates)
                .and_then(|indices| gather_clamped(node, x, axis_resize.axis, indices, last_index));
        }
        "linear" | "bilinear" => 1.0,
        "cubic" => 2.0,
        mode => return Err(ImportError::unknown_value("mode", mode)),
    };
    // With antialiasing, downsampling widens the filter.
    let filter_scale = if node.get_bool("antialias", false)? {
        node.min(axis_resize.scale, 1.0)?
    } else {
        node.add_scalar(1, DType::F32)
    };
    let radius = node.div(support, filter_scale)?;
    let radius = node.apply_unary(Unary::Ceil, radius)?;
    let (tap_count, source_coordinates) = (node.read_size(radius)? * 2, node.append_unit_dims(source_coordinates, 1)?);
    let (steps, floor) = (node.iota(&tap_count, 0)?, node.apply_unary(Unary::Floor, source_coordinates)?);
    let (steps, left_tap_count) = (node.cast(steps, DType::F32)?, node.sub(radius, 1.0)?);
    let offsets = node.sub(steps, left_tap_count)?;
    let indices = node.add(floor, offsets)?;
    let distances = node.sub(indices, source_coordinates)?;
    let distances = node.mul(distances, filter_scale)?;
    let mut weights = evaluate_filter(node, distances, support)?;
    if node.get_bool("exclude_outside", false)? {
        for is_outside in [node.less(indices, 0.0)?, node.less(last_index, indices)?] {
            weights = node.select(is_outside, 0.0, weights)?;
        }
    }
    let totals = node.reduce(Reduction::Sum, weights, &[0.into(), 1.into()])?;
    let (weights, rank, dtype) = (node.div(weights, totals)?, node.rank(x), node.dtype(x));
    require!(dtype.is_float(), "only floats are interpolated");
    let weights = node.cast(weights, dtype)?;
    let (weights, gathered) = (
        node.append_unit_dims(weights, rank - 1 - axis_resize.axis)?,
        gather_clamped(node, x, axis_resize.axis, indices, last_index)?,
    );
    let (terms, axis_mask) =
        (node.mul(gathered, weights)?, node.build_axis_mask(&[(axis_resize.axis + 1).into()], rank + 1)?);
    let sums = node.reduce(Reduction::Sum, terms, &axis_mask)?;
    node.squeeze(sums, &axis_mask, 1)
}

fn round_to_nearest(node: &mut Node, axis_resize: &AxisResize, source_coordinates: Value) -> ImportResult<Value> {
    if node.opset() < 11 {
        // ONNX Runtime's rule for the opsets that specify no rounding mode.
        let (is_downsampling, up, down) = (
            node.less(axis_resize.scale, 1.0)?,
            node.apply_unary(Unary::Ceil, source_coordinates)?,
            node.apply_unary(Unary::Floor, source_coordinates)?,
        );
        return node.select(is_downsampling, up, down);
    }
    let (shift, rounding) = match node.get_string("nearest_mode")?.unwrap_or("round_prefer_floor") {
        "round_prefer_floor" => (-0.5, Unary::Ceil),
        "round_prefer_ceil" => (0.5, Unary::Floor),
        "floor" => (0.0, Unary::Floor),
        "ceil" => (0.0, Unary::Ceil),
        mode => return Err(ImportError::unknown_value("rounding mode", mode)),
    };
    let shifted = node.add(source_coordinates, shift)?;
    node.apply_unary(rounding, shifted)
}

/// Gathers the slices at `indices`, clamped to `0..=last_index`.
fn gather_clamped(node: &mut Node, x: Value, axis: usize, indices: Value, last_index: Value) -> ImportResult<Value> {
    let indices = node.min(indices, last_index)?;
    let indices = node.max(indices, 0.0)?;
    let indices = node.cast(indices, DType::I64)?;
    node.gather(x, axis, indices)
}

/// Evaluates the triangle filter if `support` is 1, or the cubic convolution filter if it is 2.
fn evaluate_filter(node: &mut Node, distances: Value, support: f64) -> ImportResult<Value> {
    let (a, abs_distances) =
        (f64::from(node.get_float("cubic_coeff_a")?.unwrap_or(-0.75)), node.apply_unary(Unary::Abs, distances)?);
    let abs_distances = node.min(abs_distances, support)?;
    if support == 1.0 {
        return node.sub(1.0, abs_distances);
    }
    let mut polynomial = |[first, rest @ ..]: [f64; 4]| {
        let first = node.add_scalar(first, DType::F32);
        rest.into_iter().try_fold(first, |sum, next| node.mul(sum, abs_distances).and_then(|sum| node.add(sum, next)))
    };
    let (near, far) = (polynomial([a + 2.0, -(a + 3.0), 0.0, 1.0])?, polynomial([a, -5.0 * a, 8.0 * a, -4.0 * a])?);
    let is_near = node.less(abs_distances, 1.0)?;
    node.select(is_near, near, far)
}
