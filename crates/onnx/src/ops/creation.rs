//! The operators that create tensors from attributes and shapes, and the casts.

use tolka_graph::ops::Unary;
use tolka_graph::{DType, Size, Tensor, Value, require};

use super::super::node::require_attribute;
use super::super::tensor::parse_dtype;
use super::{ImportResult, Node, OperatorTable, single_output};

pub const OPS: OperatorTable = &[
    ("Cast", |node| convert_cast(node, parse_dtype(require_attribute("to", node.get_int("to")?)?)?)),
    ("CastLike", |node| convert_cast(node, node.dtype(node.get_input(1)?))),
    ("Constant", convert_constant),
    ("ConstantOfShape", convert_constant_of_shape),
    ("EyeLike", convert_eye_like),
    ("Identity", |node| single_output(node.get_input(0))),
    ("Range", convert_range),
    ("Shape", convert_shape),
    ("Size", convert_size),
];

fn convert_cast(node: &mut Node, to: DType) -> ImportResult<Vec<Value>> {
    // These attributes apply only to 8-bit floats.
    node.ignore_attributes(&["saturate", "round_mode"]);
    let x = node.get_input(0)?;
    single_output(node.cast(x, to))
}

fn convert_constant(node: &mut Node) -> ImportResult<Vec<Value>> {
    let tensors = [
        node.get_tensor("value")?,
        node.get_float("value_float")?.map(Tensor::scalar),
        node.get_int("value_int")?.map(Tensor::scalar),
        node.get_floats("value_floats")?.map(|floats| Tensor::new([floats.len()], floats)),
        node.get_ints("value_ints")?.map(|ints| Tensor::new([ints.len()], ints)),
    ];
    let tensor = tensors.into_iter().flatten().next().ok_or("only dense tensors of numbers are supported")?;
    let proto = node.proto;
    Ok(vec![node.graph.constant(proto.output.first().map_or("", String::as_str), tensor)])
}

fn convert_constant_of_shape(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (shape, value) = (node.get_input(0)?, node.get_tensor("value")?.unwrap_or_else(|| Tensor::scalar(0.0_f32)));
    require!(value.len() == 1, "the value must have one element");
    let (sizes, value) = (node.read_sizes(shape)?, node.add_constant(value.into_shape([])));
    single_output(node.expand(value, &sizes))
}

fn convert_eye_like(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (x, offset) = (node.get_input(0)?, node.get_int("k")?.unwrap_or(0));
    let (to, [rows, columns]) =
        (node.get_int("dtype")?.map_or(Ok(node.dtype(x)), parse_dtype)?, node.get_shape_array(x)?);
    let (rows, columns) = (node.iota(&rows, 1)?, node.iota(&columns, 0)?);
    let offsets = node.sub(columns, rows)?;
    let diagonal = node.equal(offsets, offset as f64)?;
    single_output(node.cast(diagonal, to))
}

fn convert_range(node: &mut Node) -> ImportResult<Vec<Value>> {
    node.ignore_attributes(&["stash_type"]);
    let (mut bounds, dtype) = (node.get_inputs::<3>()?, node.dtype(node.get_input(0)?));
    let compute_dtype = if dtype.is_float() { DType::F64 } else { DType::I64 };
    for bound in &mut bounds {
        *bound = node.reshape(*bound, &[])?;
        *bound = node.cast(*bound, compute_dtype)?;
    }
    let [start, limit, step] = bounds;
    let span = node.sub(limit, start)?;
    let len = if dtype.is_float() {
        let steps = node.div(span, step)?;
        let steps = node.apply_unary(Unary::Ceil, steps)?;
        node.read_size(steps)?
    } else {
        node.read_size(span)?.div_ceil(node.read_size(step)?)
    };
    let indices = node.iota(&len.max_with(0), 0)?;
    let indices = node.cast(indices, compute_dtype)?;
    let offsets = node.mul(indices, step)?;
    let values = if node.get_scalar(start) == Some(0.0) { offsets } else { node.add(offsets, start)? };
    single_output(node.cast(values, dtype))
}

fn convert_shape(node: &mut Node) -> ImportResult<Vec<Value>> {
    let sizes = node.shape(node.get_input(0)?);
    let rank = sizes.len() as i64;
    let clamp_axis = |index: i64| if index < 0 { (index + rank).max(0) } else { index.min(rank) } as usize;
    let (start, end) =
        (clamp_axis(node.get_int("start")?.unwrap_or(0)), clamp_axis(node.get_int("end")?.unwrap_or(rank)));
    let sizes = sizes.get(start..end).unwrap_or_default();
    single_output(node.add_size_tensor(&[sizes.len()], sizes.to_vec(), DType::I64))
}

fn convert_size(node: &mut Node) -> ImportResult<Vec<Value>> {
    let size = Size::product(&node.shape(node.get_input(0)?));
    single_output(node.add_size_scalar(size, DType::I64))
}
