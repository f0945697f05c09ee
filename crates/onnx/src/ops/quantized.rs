//! The operators for linear quantization with a scale and a zero point.

use tolka_graph::ops::{Reduction, Unary};
use tolka_graph::{DType, Size, Value, require};

use super::super::tensor::parse_dtype;
use super::matmul::matmul;
use super::{ImportResult, Node, OperatorTable, single_output};

pub const OPS: OperatorTable = &[
    ("DequantizeLinear", convert_dequantize_linear),
    ("DynamicQuantizeLinear", convert_dynamic_quantize_linear),
    ("MatMulInteger", |node| single_output(apply_integer_matmul(node, [0, 1], [2, 3]))),
    ("QLinearMatMul", convert_qlinear_matmul),
    ("QuantizeLinear", convert_quantize_linear),
];

/// Converts a scale or a zero point to a shape that broadcasts to the first input.
fn broadcast_parameter(node: &mut Node, parameter: Value) -> ImportResult<Value> {
    let (shape, block_size) = (node.shape(node.get_input(0)?), node.get_int("block_size")?.unwrap_or(0));
    if Size::product(&node.shape(parameter)).fixed() == Some(1) {
        node.ignore_attributes(&["axis"]);
        return node.reshape(parameter, &[]);
    }
    let axis = node.get_axis(1, shape.len())?;
    if block_size <= 0 {
        return node.append_unit_dims(parameter, shape.len() - 1 - axis);
    }
    require!(node.rank(parameter) == shape.len(), "blocked scales and zero points must have the rank of the data");
    let indices = node.iota(&shape[axis], 0)?;
    let block_indices = node.div(indices, block_size as f64)?;
    node.gather(parameter, axis, block_indices)
}

/// The `output_dtype` attribute.
fn get_output_dtype(node: &Node) -> ImportResult<Option<DType>> {
    node.get_int("output_dtype")?.filter(|&code| code != 0).map(parse_dtype).transpose()
}

/// Casts `x` to `dtype` and subtracts `zero_point`.
fn subtract_zero_point(node: &mut Node, x: Value, zero_point: Option<Value>, dtype: DType) -> ImportResult<Value> {
    let x = node.cast(x, dtype)?;
    let Some(zero_point) = zero_point.filter(|&zero_point| node.get_scalar(zero_point) != Some(0.0)) else {
        return Ok(x);
    };
    let zero_point = node.cast(zero_point, dtype)?;
    node.sub(x, zero_point)
}

/// Rounds floats, adds a zero point, and saturates to `to`.
fn round_and_saturate(node: &mut Node, x: Value, zero_point: Option<Value>, to: DType) -> ImportResult<Value> {
    require!(to.is_integer(), "cannot quantize to {to}");
    let (rounded, dtype) = (node.apply_unary(Unary::Round, x)?, node.dtype(x));
    let shifted = zero_point.map_or(Ok(rounded), |zero_point| {
        node.cast(zero_point, dtype).and_then(|zero_point| node.add(rounded, zero_point))
    })?;
    node.cast(shifted, to)
}

fn convert_dequantize_linear(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (scale, zero_point) = (
        broadcast_parameter(node, node.get_input(1)?)?,
        node.get_optional_input(2).map(|zero_point| broadcast_parameter(node, zero_point)).transpose()?,
    );
    let to = get_output_dtype(node)?.unwrap_or(node.dtype(scale));
    let (x, scale) =
        (subtract_zero_point(node, node.get_input(0)?, zero_point, DType::F32)?, node.cast(scale, DType::F32)?);
    let scaled = node.mul(x, scale)?;
    single_output(node.cast(scaled, to))
}

fn convert_quantize_linear(node: &mut Node) -> ImportResult<Vec<Value>> {
    node.ignore_attributes(&["saturate"]);
    let (scale, zero_point) = (
        broadcast_parameter(node, node.get_input(1)?)?,
        node.get_optional_input(2).map(|zero_point| broadcast_parameter(node, zero_point)).transpose()?,
    );
    let to = get_output_dtype(node)?.or(zero_point.map(|zero_point| node.dtype(zero_point))).unwrap_or(DType::U8);
    let precision = node.get_int("precision")?.filter(|&code| code != 0).map_or(Ok(node.dtype(scale)), parse_dtype)?;
    let x = node.get_input(0)?;
    let (x, scale) = (node.cast(x, precision)?, node.cast(scale, precision)?);
    let scaled = node.div(x, scale)?;
    let scaled = node.cast(scaled, DType::F32)?;
    single_output(round_and_saturate(node, scaled, zero_point, to))
}

fn convert_dynamic_quantize_linear(node: &mut Node) -> ImportResult<Vec<Value>> {
    let x = node.get_input(0)?;
    let mut reduce_all = |reduction| {
        let axis_mask = vec![1.into(); node.rank(x)];
        let reduced = node.reduce(reduction, x, &axis_mask)?;
        node.reshape(reduced, &[])
    };
    let (min_value, max_value) = (reduce_all(Reduction::Minimum)?, reduce_all(Reduction::Maximum)?);
    let (min_value, max_value) = (node.min(min_value, 0.0)?, node.max(max_value, 0.0)?);
    let range = node.sub(max_value, min_value)?;
    let is_range_zero = node.equal(range, 0.0)?;
    let range = node.select(is_range_zero, 255.0, range)?;
    let scale = node.div(range, 255.0)?;
    let (scaled_min, scaled) = (node.div(min_value, scale)?, node.div(x, scale)?);
    let zero_point = node.apply_unary(Unary::Neg, scaled_min)?;
    let zero_point = round_and_saturate(node, zero_point, None, DType::U8)?;
    Ok(vec![round_and_saturate(node, scaled, Some(zero_point), DType::U8)?, scale, zero_point])
}

/// Reshapes a per-row scale or zero point of the left operand from a vector to a column.
fn reshape_per_row(node: &mut Node, parameter: Value) -> ImportResult<Value> {
    let unit_dim_count = usize::from(node.rank(parameter) == 1);
    node.append_unit_dims(parameter, unit_dim_count)
}

/// Computes the i32 matmul of the inputs at `operand_inputs`, after subtracting those at `zero_point_inputs`.
fn apply_integer_matmul(
    node: &mut Node,
    operand_inputs: [usize; 2],
    zero_point_inputs: [usize; 2],
) -> ImportResult<Value> {
    let a_zero_point = node
        .get_optional_input(zero_point_inputs[0])
        .map(|zero_point| reshape_per_row(node, zero_point))
        .transpose()?;
    let a = subtract_zero_point(node, node.get_input(operand_inputs[0])?, a_zero_point, DType::I32)?;
    let b = subtract_zero_point(
        node,
        node.get_input(operand_inputs[1])?,
        node.get_optional_input(zero_point_inputs[1]),
        DType::I32,
    )?;
    matmul(node, a, b)
}

fn convert_qlinear_matmul(node: &mut Node) -> ImportResult<Vec<Value>> {
    let [_, a_scale, _, _, b_scale, _, scale, zero_point] = node.get_inputs()?;
    let (accumulator, a_scale) = (apply_integer_matmul(node, [0, 3], [2, 5])?, reshape_per_row(node, a_scale)?);
    let [accumulator, a_scale, b_scale, scale] =
        [accumulator, a_scale, b_scale, scale].map(|x| node.cast(x, DType::F32));
    let factor = node.mul(a_scale?, b_scale?)?;
    let factor = node.div(factor, scale?)?;
    let scaled = node.mul(accumulator?, factor)?;
    single_output(round_and_saturate(node, scaled, Some(zero_point), node.dtype(zero_point)))
}
