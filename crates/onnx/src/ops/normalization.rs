//! Norms, softmaxes and dropout.

use tolka_graph::ops::{Assert, Softmax, Unary};
use tolka_graph::{DType, Size, Value, require};

use super::super::node::require_attribute;
use super::reductions::{reduce_norm, top_k_indices};
use super::{ImportResult, Node, OperatorTable, single_output};

pub const OPS: OperatorTable = &[
    ("Dropout", convert_dropout),
    ("GroupNormalization", convert_group_norm),
    ("Hardmax", |node| apply_rowwise(node, apply_hardmax)),
    ("InstanceNormalization", convert_instance_norm),
    ("LayerNormalization", |node| convert_layer_norm(node, true)),
    ("LogSoftmax", |node| apply_rowwise(node, |node, x| node.apply(Softmax { log: true }, &[x]))),
    ("LpNormalization", convert_lp_norm),
    ("MeanVarianceNormalization", convert_mean_variance_norm),
    ("RMSNormalization", |node| convert_layer_norm(node, false)),
    ("Softmax", |node| apply_rowwise(node, |node, x| node.apply(Softmax { log: false }, &[x]))),
];

/// Applies `function` along the axis or, before opset 13, along all the dimensions from it on.
fn apply_rowwise(node: &mut Node, function: fn(&mut Node, Value) -> ImportResult<Value>) -> ImportResult<Vec<Value>> {
    let (x, is_legacy) = (node.get_input(0)?, node.opset() < 13);
    let (shape, axis) = (node.shape(x), node.get_axis(if is_legacy { 1 } else { -1 }, node.rank(x))?);
    let rows = if is_legacy { flatten_from(node, x, axis)? } else { node.swap_axes(x, axis, shape.len() - 1)? };
    let rows = function(node, rows)?;
    single_output(if is_legacy { node.reshape(rows, &shape) } else { node.swap_axes(rows, axis, shape.len() - 1) })
}

/// Flattens the dimensions of `x` from `axis` on into one.
fn flatten_from(node: &mut Node, x: Value, axis: usize) -> ImportResult<Value> {
    let shape = node.shape(x);
    node.reshape(x, &[&shape[..axis], &[Size::product(&shape[axis..])]].concat())
}

fn apply_hardmax(node: &mut Node, x: Value) -> ImportResult<Value> {
    let (shape, dtype) = (node.shape(x), node.dtype(x));
    let (argmax, indices) =
        (top_k_indices(node, x, shape.len() - 1, 1.into(), true)?, node.iota(&shape[shape.len() - 1], 0)?);
    let is_argmax = node.equal(indices, argmax)?;
    node.cast(is_argmax, dtype)
}

/// Normalizes `x` over its dimensions from `axis` on. Returns the result, the means and the standard deviations.
///
/// The builder fuses this into one op if the normalized dimensions are fixed.
fn standardize(node: &mut Node, x: Value, axis: usize, center: bool) -> ImportResult<[Value; 3]> {
    node.ignore_attributes(&["stash_type"]);
    let (shape, epsilon) = (node.shape(x), f64::from(node.get_float("epsilon")?.unwrap_or(1e-5)));
    let rows = flatten_from(node, x, axis)?;
    let axis_mask = node.build_axis_mask(&[axis.into()], axis + 1)?;
    let mean = node.reduce_mean(rows, &axis_mask)?;
    let rows = if center { node.sub(rows, mean)? } else { rows };
    let squares = node.mul(rows, rows)?;
    let variance = node.reduce_mean(squares, &axis_mask)?;
    let variance = node.add(variance, epsilon)?;
    let std_dev = node.apply_unary(Unary::Sqrt, variance)?;
    let rows = node.div(rows, std_dev)?;
    Ok([node.reshape(rows, &shape)?, mean, std_dev])
}

fn convert_layer_norm(node: &mut Node, center: bool) -> ImportResult<Vec<Value>> {
    let [x, scale] = node.get_inputs()?;
    let (rank, axis) = (node.rank(x), node.get_axis(-1, node.rank(x))?);
    let [normalized, mean, std_dev] = standardize(node, x, axis, center)?;
    let scaled = node.mul(normalized, scale)?;
    let mut results = vec![node.get_optional_input(2).map_or(Ok(scaled), |bias| node.add(scaled, bias))?];
    for statistic in [mean, node.div(1.0, std_dev)?] {
        let statistic = node.append_unit_dims(statistic, rank - 1 - axis)?;
        results.push(node.cast(statistic, DType::F32)?);
    }
    node.downcast_output_count = 1;
    Ok(results)
}

/// Applies the scale and the bias along the second dimension.
fn scale_channels(node: &mut Node, x: Value) -> ImportResult<Value> {
    let ([_, scale, bias], unit_dim_count) = (node.get_inputs()?, node.rank(x) - 2);
    let (scale, bias) = (node.append_unit_dims(scale, unit_dim_count)?, node.append_unit_dims(bias, unit_dim_count)?);
    let scaled = node.mul(x, scale)?;
    node.add(scaled, bias)
}

fn convert_instance_norm(node: &mut Node) -> ImportResult<Vec<Value>> {
    let x = node.get_input(0)?;
    require!(node.rank(x) >= 2, "the input must have batch and channel dimensions");
    let [normalized, ..] = standardize(node, x, 2, true)?;
    single_output(scale_channels(node, normalized))
}

fn convert_group_norm(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (x, group_count) = (node.get_input(0)?, require_attribute("num_groups", node.get_int("num_groups")?)?);
    let shape = node.shape(x);
    require!(shape.len() >= 2 && group_count > 0, "the input rank must be at least 2, and `num_groups` positive");
    let grouped =
        node.reshape(x, &[shape[0].clone(), group_count.into(), Size::product(&shape[1..]).div_floor(group_count)])?;
    let [normalized, ..] = standardize(node, grouped, 2, true)?;
    // Before opset 21, the scale is per group. From opset 21 on, it is per channel.
    let normalized = if node.opset() < 21 { normalized } else { node.reshape(normalized, &shape)? };
    let scaled = scale_channels(node, normalized)?;
    single_output(node.reshape(scaled, &shape))
}

fn convert_lp_norm(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (x, order) = (node.get_input(0)?, node.get_int("p")?.unwrap_or(2));
    require!(matches!(order, 1 | 2), "p must be 1 or 2");
    let (rank, axis) = (node.rank(x), node.get_axis(-1, node.rank(x))?);
    let axis_mask = node.build_axis_mask(&[axis.into()], rank)?;
    let norm = reduce_norm(node, x, &axis_mask, order)?;
    let is_zero = node.equal(norm, 0.0)?;
    let divisor = node.select(is_zero, 1.0, norm)?;
    single_output(node.div(x, divisor))
}

fn convert_mean_variance_norm(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (x, axes) =
        (node.get_input(0)?, node.get_int_list("axes", 1)?.unwrap_or_else(|| [0, 2, 3].map(Size::from).into()));
    let (rank, epsilon) = (node.rank(x), f64::from(node.get_float("epsilon")?.unwrap_or(1e-9)));
    let axis_mask = node.build_axis_mask(&axes, rank)?;
    let mean = node.reduce_mean(x, &axis_mask)?;
    let centered = node.sub(x, mean)?;
    let squares = node.mul(centered, centered)?;
    let variance = node.reduce_mean(squares, &axis_mask)?;
    let std_dev = node.apply_unary(Unary::Sqrt, variance)?;
    let std_dev = node.add(std_dev, epsilon)?;
    single_output(node.div(centered, std_dev))
}

fn convert_dropout(node: &mut Node) -> ImportResult<Vec<Value>> {
    node.ignore_attributes(&["ratio", "seed"]);
    let x = node.get_input(0)?;
    if let Some(is_training) =
        node.get_optional_input(2).filter(|&is_training| node.get_scalar(is_training) != Some(0.0))
    {
        let ratio = node.get_optional_input(1).unwrap_or_else(|| node.add_scalar(0.5, DType::F32));
        let (is_ratio_zero, is_inference) = (node.equal(ratio, 0.0)?, node.apply_unary(Unary::Not, is_training)?);
        let is_identity = node.apply_binary(tolka_graph::ops::Binary::Or, is_ratio_zero, is_inference)?;
        node.apply(Assert { reason: "Dropout in training mode is not supported".into() }, &[is_identity])?;
    }
    let (shape, dtype) = (node.shape(x), if node.opset() < 10 { node.dtype(x) } else { DType::Bool });
    Ok(vec![x, node.full(&shape, 1.0, dtype)?])
}
