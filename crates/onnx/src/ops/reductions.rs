//! The operators that reduce, accumulate or sort along axes.

use tolka_graph::ops::{ArgSort, CumulativeReduce, Reduction, Unary};
use tolka_graph::{DType, Size, Value};

use super::super::node::require_attribute;
use super::indexing::take_along_axis;
use super::{ImportResult, Node, OperatorTable, single_output};

pub const OPS: OperatorTable = &[
    ("ArgMax", |node| single_output(find_arg_extremum(node, true))),
    ("ArgMin", |node| single_output(find_arg_extremum(node, false))),
    ("CumProd", |node| convert_cumulative(node, Reduction::Product)),
    ("CumSum", |node| convert_cumulative(node, Reduction::Sum)),
    ("ReduceL1", |node| convert_reduce(node, |node, x, axis_mask| reduce_norm(node, x, axis_mask, 1))),
    ("ReduceL2", |node| convert_reduce(node, |node, x, axis_mask| reduce_norm(node, x, axis_mask, 2))),
    ("ReduceLogSum", |node| convert_reduce(node, reduce_log_sum)),
    ("ReduceLogSumExp", |node| convert_reduce(node, reduce_log_sum_exp)),
    ("ReduceMax", |node| convert_reduce(node, |node, x, axis_mask| node.reduce(Reduction::Maximum, x, axis_mask))),
    ("ReduceMean", |node| convert_reduce(node, |node, x, axis_mask| node.reduce_mean(x, axis_mask))),
    ("ReduceMin", |node| convert_reduce(node, |node, x, axis_mask| node.reduce(Reduction::Minimum, x, axis_mask))),
    ("ReduceProd", |node| convert_reduce(node, |node, x, axis_mask| node.reduce(Reduction::Product, x, axis_mask))),
    ("ReduceSum", |node| convert_reduce(node, |node, x, axis_mask| node.reduce(Reduction::Sum, x, axis_mask))),
    ("ReduceSumSquare", |node| convert_reduce(node, reduce_sum_square)),
    ("TopK", convert_top_k),
];

/// `combine` receives the data and an axis mask, and keeps the reduced axes with size 1.
fn convert_reduce(
    node: &mut Node,
    combine: fn(&mut Node, Value, &[Size]) -> ImportResult<Value>,
) -> ImportResult<Vec<Value>> {
    let (x, mut axes) = (node.get_input(0)?, node.get_int_list("axes", 1)?.unwrap_or_default());
    let rank = node.rank(x);
    if !node.get_bool("noop_with_empty_axes", false)? && axes.is_empty() {
        axes.extend((0..rank).map(Size::from));
    }
    let axis_mask = node.build_axis_mask(&axes, rank)?;
    let combined = combine(node, x, &axis_mask)?;
    single_output(if node.get_bool("keepdims", true)? {
        Ok(combined)
    } else {
        node.squeeze(combined, &axis_mask, axes.len())
    })
}

fn reduce_sum_square(node: &mut Node, x: Value, axis_mask: &[Size]) -> ImportResult<Value> {
    let squares = node.mul(x, x)?;
    node.reduce(Reduction::Sum, squares, axis_mask)
}

/// The norm of order 1 or 2.
pub fn reduce_norm(node: &mut Node, x: Value, axis_mask: &[Size], order: i64) -> ImportResult<Value> {
    if order == 1 {
        let magnitudes = node.apply_unary(Unary::Abs, x)?;
        return node.reduce(Reduction::Sum, magnitudes, axis_mask);
    }
    let (sum, dtype) = (reduce_sum_square(node, x, axis_mask)?, node.dtype(x));
    let sum = if dtype.is_float() { sum } else { node.cast(sum, DType::F64)? };
    let root = node.apply_unary(Unary::Sqrt, sum)?;
    node.cast(root, dtype)
}

fn reduce_log_sum(node: &mut Node, x: Value, axis_mask: &[Size]) -> ImportResult<Value> {
    let sum = node.reduce(Reduction::Sum, x, axis_mask)?;
    node.apply_unary(Unary::Log, sum)
}

fn reduce_log_sum_exp(node: &mut Node, x: Value, axis_mask: &[Size]) -> ImportResult<Value> {
    let max_value = node.reduce(Reduction::Maximum, x, axis_mask)?;
    // An infinite shift would make NaNs.
    let magnitude = node.apply_unary(Unary::Abs, max_value)?;
    let is_finite = node.less(magnitude, f64::INFINITY)?;
    let shift = node.select(is_finite, max_value, 0.0)?;
    let shifted = node.sub(x, shift)?;
    let exponentials = node.apply_unary(Unary::Exp, shifted)?;
    let log = reduce_log_sum(node, exponentials, axis_mask)?;
    node.add(log, shift)
}

/// The indices of the first `count` elements along `axis` in sorted order.
pub fn top_k_indices(node: &mut Node, x: Value, axis: usize, count: Size, largest: bool) -> ImportResult<Value> {
    let (last, count) = (node.rank(x) - 1, node.create_dims(&[count])?.remove(0));
    let rows = node.swap_axes(x, axis, last)?;
    let indices = node.apply(ArgSort { count, largest }, &[rows])?;
    node.swap_axes(indices, axis, last)
}

fn find_arg_extremum(node: &mut Node, largest: bool) -> ImportResult<Value> {
    let x = node.get_input(0)?;
    let (shape, axis) = (node.shape(x), node.get_axis(0, node.rank(x))?);
    let index = if node.get_bool("select_last_index", false)? {
        let (reversed, last) = (node.reverse(x, axis)?, node.add_size_scalar(&shape[axis] - 1, DType::I64)?);
        let from_end = top_k_indices(node, reversed, axis, 1.into(), largest)?;
        node.sub(last, from_end)?
    } else {
        top_k_indices(node, x, axis, 1.into(), largest)?
    };
    if node.get_bool("keepdims", true)? {
        Ok(index)
    } else {
        node.reshape(index, &[&shape[..axis], &shape[axis + 1..]].concat())
    }
}

fn convert_top_k(node: &mut Node) -> ImportResult<Vec<Value>> {
    node.ignore_attributes(&["sorted"]);
    let count = match node.get_optional_input(1) {
        Some(count) => node.read_size(count)?,
        None => require_attribute("k", node.get_int("k")?)?.into(),
    };
    let x = node.get_input(0)?;
    let (axis, largest) = (node.get_axis(-1, node.rank(x))?, node.get_bool("largest", true)?);
    let indices = top_k_indices(node, x, axis, count, largest)?;
    Ok(vec![take_along_axis(node, x, indices, axis)?, indices])
}

fn convert_cumulative(node: &mut Node, reduction: Reduction) -> ImportResult<Vec<Value>> {
    let [x, axis] = node.get_inputs()?;
    let (shape, axis) = (node.shape(x), node.read_size(axis)?);
    // The sizes before the axis, along it and after it.
    let (mut sizes, mut is_after_axis) = ([1, 1, 1].map(Size::from), Size::from(0));
    for (size, is_selected) in shape.iter().zip(node.build_axis_mask(&[axis], shape.len())?) {
        for (product, is_included) in
            sizes.iter_mut().zip([-&is_after_axis - &is_selected + 1, is_selected.clone(), is_after_axis.clone()])
        {
            *product = node.limit_expression(&*product * is_included.select_if_positive(size, 1))?;
        }
        is_after_axis = node.limit_expression(is_after_axis + is_selected)?;
    }
    let op = CumulativeReduce {
        reduction,
        exclusive: node.get_bool("exclusive", false)?,
        reverse: node.get_bool("reverse", false)?,
    };
    let reshaped = node.reshape(x, &sizes)?;
    let totals = node.apply(op, &[reshaped])?;
    single_output(node.reshape(totals, &shape))
}
