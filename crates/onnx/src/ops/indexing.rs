//! The operators that select or update elements by index or mask tensors.

use tolka_graph::ops::{Binary, NonZero, Scatter};
use tolka_graph::{DType, Size, Value, require};

use super::super::node::normalize_axis;
use super::{ImportResult, Node, OperatorTable, single_output};
use crate::ImportError;

pub const OPS: OperatorTable = &[
    ("Compress", convert_compress),
    ("Gather", convert_gather),
    ("GatherElements", convert_gather_elements),
    ("GatherND", convert_gather_nd),
    ("NonZero", |node| single_output(find_nonzero(node, node.get_input(0)?))),
    ("OneHot", convert_one_hot),
    ("ReverseSequence", convert_reverse_sequence),
    ("Scatter", convert_scatter_elements),
    ("ScatterElements", convert_scatter_elements),
    ("ScatterND", convert_scatter_nd),
    ("Trilu", convert_trilu),
    ("Where", |node| node.get_inputs().and_then(|[condition, a, b]| single_output(node.select(condition, a, b)))),
];

fn convert_gather(node: &mut Node) -> ImportResult<Vec<Value>> {
    let [x, indices] = node.get_inputs()?;
    let axis = node.get_axis(0, node.rank(x))?;
    single_output(node.gather(x, axis, indices))
}

/// Computes row-major flat indices into a tensor of `shape`, from one tensor of `indices` per dimension.
fn compute_flat_indices(node: &mut Node, shape: &[Size], indices: &[Value]) -> ImportResult<Value> {
    let mut flat_indices = node.add_scalar(0, DType::I64);
    for (size, &index) in shape.iter().zip(indices) {
        // Gathering from an iota checks the index's bounds and normalizes a negative index.
        let valid_indices = node.iota(size, 0)?;
        let (index, size) = (node.gather(valid_indices, 0, index)?, node.add_size_scalar(size, DType::I64)?);
        flat_indices = node.mul(flat_indices, size)?;
        flat_indices = node.add(flat_indices, index)?;
    }
    Ok(flat_indices)
}

/// Computes flat indices into `x` whose coordinate along `axis` is from `indices`. The other coordinates are the
/// positions within `indices`.
fn compute_element_indices(node: &mut Node, x: Value, indices: Value, axis: usize) -> ImportResult<Value> {
    let (shape, sizes) = (node.shape(x), node.shape(indices));
    require!(shape.len() == sizes.len(), "the indices must have the rank of the data");
    let coordinates =
        |(index, size)| if index == axis { Ok(indices) } else { node.iota(size, shape.len() - 1 - index) };
    let coordinates = sizes.iter().enumerate().map(coordinates).collect::<ImportResult<Vec<_>>>()?;
    compute_flat_indices(node, &shape, &coordinates)
}

/// Gathers the elements of `x` at `indices` along `axis`. `indices` has the rank of `x`.
pub fn take_along_axis(node: &mut Node, x: Value, indices: Value, axis: usize) -> ImportResult<Value> {
    let (flat_indices, len) = (compute_element_indices(node, x, indices, axis)?, Size::product(&node.shape(x)));
    let flat = node.reshape(x, &[len])?;
    node.gather(flat, 0, flat_indices)
}

fn convert_gather_elements(node: &mut Node) -> ImportResult<Vec<Value>> {
    let [x, indices] = node.get_inputs()?;
    single_output(take_along_axis(node, x, indices, node.get_axis(0, node.rank(x))?))
}

/// Computes flat indices from the index tuples in `indices`, after `batch` batch dimensions. Also returns the number of
/// dimensions that they index.
fn compute_nd_indices(node: &mut Node, x: Value, indices: Value, batch: usize) -> ImportResult<(Value, usize)> {
    let (shape, sizes) = (node.shape(x), node.shape(indices));
    let (index_depth, outer) = sizes.split_last().ok_or("the indices must have a dimension")?;
    let index_depth = index_depth.fixed().ok_or("the last dimension of the indices must be fixed")? as usize;
    require!(
        batch <= outer.len() && index_depth > 0 && batch + index_depth <= shape.len(),
        "the indices do not match the rank of the data"
    );
    let mut coordinates =
        (0..batch).map(|index| node.iota(&outer[index], outer.len() - 1 - index)).collect::<ImportResult<Vec<_>>>()?;
    for index in 0..index_depth {
        let column = node.add_size_scalar(index, DType::I64)?;
        coordinates.push(node.gather(indices, outer.len(), column)?);
    }
    Ok((compute_flat_indices(node, &shape, &coordinates)?, batch + index_depth))
}

fn convert_gather_nd(node: &mut Node) -> ImportResult<Vec<Value>> {
    let ([x, indices], batch) = (node.get_inputs()?, node.get_int("batch_dims")?.unwrap_or(0));
    let ((flat_indices, indexed_rank), shape) = (compute_nd_indices(node, x, indices, batch as usize)?, node.shape(x));
    let rows = node.reshape(x, &[&[Size::product(&shape[..indexed_rank])], &shape[indexed_rank..]].concat())?;
    single_output(node.gather(rows, 0, flat_indices))
}

/// Writes the updates at `flat_indices`, which index the first `indexed_rank` dimensions of the data.
fn apply_scatter(node: &mut Node, flat_indices: Value, indexed_rank: usize) -> ImportResult<Vec<Value>> {
    let ([x, _, updates], outer) = (node.get_inputs()?, node.shape(flat_indices));
    let reduction = node.get_string("reduction")?.unwrap_or("none");
    let combine = match reduction {
        "none" => None,
        "add" | "mean" => Some(Binary::Add),
        "mul" => Some(Binary::Mul),
        "min" => Some(Binary::Min),
        "max" => Some(Binary::Max),
        other => return Err(ImportError::unknown_value("reduction", other)),
    };
    let shape = node.shape(x);
    let [rows, width, count] = [&shape[..indexed_rank], &shape[indexed_rank..], &outer].map(Size::product);
    let table = node.reshape(x, &[rows, width.clone()])?;
    let updates = node.assert_shape(updates, &[&outer, &shape[indexed_rank..]].concat())?;
    let (flat_indices, updates) =
        (node.reshape(flat_indices, std::slice::from_ref(&count))?, node.reshape(updates, &[count, width])?);
    let operands = [table, flat_indices, updates];
    let table =
        if reduction == "mean" { scatter_mean(node, operands)? } else { node.apply(Scatter { combine }, &operands)? };
    single_output(node.reshape(table, &shape))
}

/// Computes the mean of each row of `table` and its updates. Integers are rounded down.
fn scatter_mean(node: &mut Node, [table, flat_indices, updates]: [Value; 3]) -> ImportResult<Value> {
    let dtype = node.dtype(table);
    let accumulator_dtype = if dtype.is_float() { DType::F64 } else { DType::I64 };
    let mut total = |term: &dyn Fn(&mut Node, Value) -> ImportResult<Value>| {
        let operands = [term(node, table)?, flat_indices, term(node, updates)?];
        node.apply(Scatter { combine: Some(Binary::Add) }, &operands)
    };
    let mut sums = total(&|node, x| node.cast(x, accumulator_dtype))?;
    let counts = total(&|node, x| {
        let shape = node.shape(x);
        node.full(&shape, 1.0, accumulator_dtype)
    })?;
    if accumulator_dtype == DType::I64 {
        let remainders = node.apply_binary(Binary::Mod, sums, counts)?;
        sums = node.sub(sums, remainders)?;
    }
    let means = node.div(sums, counts)?;
    node.cast(means, dtype)
}

fn convert_scatter_elements(node: &mut Node) -> ImportResult<Vec<Value>> {
    let [x, indices] = node.get_inputs()?;
    let flat_indices = compute_element_indices(node, x, indices, node.get_axis(0, node.rank(x))?)?;
    apply_scatter(node, flat_indices, node.rank(x))
}

fn convert_scatter_nd(node: &mut Node) -> ImportResult<Vec<Value>> {
    let [x, indices] = node.get_inputs()?;
    let (flat_indices, indexed_rank) = compute_nd_indices(node, x, indices, 0)?;
    apply_scatter(node, flat_indices, indexed_rank)
}

fn find_nonzero(node: &mut Node, x: Value) -> ImportResult<Value> {
    let (is_nonzero, count) = (node.cast(x, DType::Bool)?, node.create_symbol("found"));
    node.apply(NonZero { count }, &[is_nonzero])
}

fn convert_compress(node: &mut Node) -> ImportResult<Vec<Value>> {
    let ([x, condition], len) = (node.get_inputs()?, Size::product(&node.shape(node.get_input(0)?)));
    let (x, axis) = match node.get_int("axis")? {
        Some(raw_axis) => (x, normalize_axis(raw_axis, node.rank(x))?),
        None => (node.reshape(x, &[len])?, 0),
    };
    require!(node.rank(condition) == 1, "the condition must be a vector");
    let nonzero_indices = find_nonzero(node, condition)?;
    let [_, count] = node.get_shape_array(nonzero_indices)?;
    let indices = node.reshape(nonzero_indices, &[count])?;
    single_output(node.gather(x, axis, indices))
}

fn convert_one_hot(node: &mut Node) -> ImportResult<Vec<Value>> {
    let [indices, depth, values] = node.get_inputs()?;
    let (depth, rank) = (node.read_size(depth)?, node.rank(indices) + 1);
    let (axis, indices) = (node.get_axis(-1, rank)?, node.cast(indices, DType::I64)?);
    let (indices, classes) = (node.unsqueeze(indices, &[axis.into()])?, node.iota(&depth, rank - 1 - axis)?);
    let depth = node.add_size_scalar(depth, DType::I64)?;
    let from_end = node.sub(classes, depth)?;
    let (is_hot, is_hot_from_end) = (node.equal(indices, classes)?, node.equal(indices, from_end)?);
    let is_hot = if node.opset() < 11 { is_hot } else { node.apply_binary(Binary::Or, is_hot, is_hot_from_end)? };
    let (choices, values) = (node.cast(is_hot, DType::I64)?, node.assert_shape(values, &[2.into()])?);
    single_output(node.gather(values, 0, choices))
}

fn convert_reverse_sequence(node: &mut Node) -> ImportResult<Vec<Value>> {
    let [x, lengths] = node.get_inputs()?;
    let (batch, time) = (node.get_int("batch_axis")?.unwrap_or(1), node.get_int("time_axis")?.unwrap_or(0));
    let (shape, time) = (node.shape(x), time as usize);
    require!(shape.len() >= 2 && matches!((batch, time), (0, 1) | (1, 0)), "batch and time must be the first two axes");
    let (steps, lengths) = (node.iota(&shape[time], 1 - time)?, node.append_unit_dims(lengths, time)?);
    let (is_within, last) = (node.less(steps, lengths)?, node.sub(lengths, 1.0)?);
    let mirrored = node.sub(last, steps)?;
    let source_indices = node.select(is_within, mirrored, steps)?;
    let source_indices = node.append_unit_dims(source_indices, shape.len() - 2)?;
    let source_indices = node.expand(source_indices, &shape)?;
    single_output(take_along_axis(node, x, source_indices, time))
}

fn convert_trilu(node: &mut Node) -> ImportResult<Vec<Value>> {
    let x = node.get_input(0)?;
    let [.., rows, columns] = &node.shape(x)[..] else { return Err("the input must have rank 2 or more".into()) };
    let offset = node.get_optional_input(1).unwrap_or_else(|| node.add_scalar(0, DType::I64));
    let (rows, columns, offset) = (node.iota(rows, 1)?, node.iota(columns, 0)?, node.reshape(offset, &[])?);
    let diagonal = node.add(rows, offset)?;
    let is_cleared =
        if node.get_bool("upper", true)? { node.less(columns, diagonal)? } else { node.less(diagonal, columns)? };
    single_output(node.select(is_cleared, 0.0, x))
}
