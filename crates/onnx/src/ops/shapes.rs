//! The layout operators, whose element order depends only on shapes.

use tolka_graph::ops::{Pad, Padding};
use tolka_graph::{Size, Value, require};

use super::super::node::{normalize_axis, require_attribute};
use super::{ImportResult, Node, OperatorTable, single_output};
use crate::ImportError;

pub const OPS: OperatorTable = &[
    ("Concat", convert_concat),
    ("DepthToSpace", convert_depth_to_space),
    ("Expand", convert_expand),
    ("Flatten", convert_flatten),
    ("Pad", convert_pad),
    ("Reshape", convert_reshape),
    ("Slice", convert_slice),
    ("SpaceToDepth", convert_space_to_depth),
    ("Split", convert_split),
    ("Squeeze", convert_squeeze),
    ("Tile", convert_tile),
    ("Transpose", convert_transpose),
    ("Unsqueeze", convert_unsqueeze),
];

fn convert_concat(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (parts, axis) = (node.get_inputs_from(0)?, node.get_axis(1, node.rank(node.get_input(0)?))?);
    single_output(node.concat(&parts, axis))
}

fn convert_expand(node: &mut Node) -> ImportResult<Vec<Value>> {
    let [x, shape] = node.get_inputs()?;
    let (mut long, mut short) = (node.read_sizes(shape)?, node.shape(x));
    if long.len() < short.len() {
        std::mem::swap(&mut long, &mut short);
    }
    for (size, other) in long.iter_mut().rev().zip(short.iter().rev()) {
        let is_incompatible = matches!((size.fixed(), other.fixed()), (Some(a), Some(b)) if a != b && a != 1 && b != 1);
        require!(!is_incompatible, "sizes {size} and {other} do not broadcast");
        *size = size.broadcast(other);
    }
    single_output(node.expand(x, &long))
}

fn convert_flatten(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (x, raw_axis) = (node.get_input(0)?, node.get_int("axis")?.unwrap_or(1));
    let shape = node.shape(x);
    let (outer, inner) = shape.split_at(normalize_axis(raw_axis, shape.len() + usize::from(raw_axis >= 0))?);
    single_output(node.reshape(x, &[Size::product(outer), Size::product(inner)]))
}

fn convert_reshape(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (x, copies_zeros) = (node.get_input(0)?, !node.get_bool("allowzero", false)?);
    let (input_sizes, mut sizes) = (node.shape(x), require_attribute("shape", node.get_int_list("shape", 1)?)?);
    // An expression of tensor sizes is assumed to be a literal size. If it evaluates to 0 or -1, the run fails.
    let is_data_dependent = node.get_optional_input(1).is_some_and(|shape| node.get_symbolic_elements(shape).is_none());
    let is_special = |size: &Size, code: i64| {
        if is_data_dependent || size.fixed().is_some() { size.equal_to(code) } else { 0.into() }
    };
    let is_inferred = Vec::from_iter(sizes.iter().map(|size| is_special(size, -1)));
    require!(is_inferred.iter().filter(|inferred| inferred.is_at_least(1)).count() <= 1, "several sizes are -1");
    for (size, input_size) in sizes.iter_mut().zip(&input_sizes).filter(|_| copies_zeros) {
        *size = is_special(size, 0).select_if_positive(input_size, &*size);
    }
    // Sizes that occur in both shapes cancel, which simplifies the quotient.
    let (mut unmatched, mut divisor) = (input_sizes, Size::from(1));
    // Attention splits and merges heads using the batch size and length of another tensor. They are assumed to equal
    // those of `x`, so that the head dimensions stay fixed. If they differ at run time, the element count check fails.
    if let ([batch, token_count, rest @ ..], [other, length, later @ ..]) = (&mut unmatched[..], &sizes[..])
        && rest.iter().chain(later).all(|size| size.fixed().is_some())
        && later.contains(&(-1).into())
        && [(&*batch, other), (&*token_count, length)]
            .iter()
            .all(|(a, b)| a == b || a.is_single_factor() && b.is_single_factor())
    {
        (*batch, *token_count) = (other.clone(), length.clone());
    }
    for size in sizes.iter().zip(&is_inferred).map(|(size, inferred)| inferred.select_if_positive(1, size)) {
        match unmatched.iter().position(|input_size| *input_size == size) {
            Some(index) => drop(unmatched.remove(index)),
            None => divisor = node.limit_expression(divisor * size)?,
        }
    }
    let rest = Size::product(&unmatched).div_floor(divisor);
    let sizes =
        Vec::from_iter(sizes.iter().zip(is_inferred).map(|(size, inferred)| inferred.select_if_positive(&rest, size)));
    single_output(node.reshape(x, &sizes))
}

fn convert_squeeze(node: &mut Node) -> ImportResult<Vec<Value>> {
    let x = node.get_input(0)?;
    let shape = node.shape(x);
    let axes = match node.get_int_list("axes", 1)? {
        Some(axes) => axes,
        None => {
            let ones = shape.iter().filter(|size| size.fixed().is_none()).map(|size| size.equal_to(1));
            let ones = ones.fold(Size::from(0), |count, one| count + one);
            node.add_assertion(ones.equal_to(0), "a Squeeze without axes would change its rank from run to run")?;
            (0..shape.len()).filter(|&axis| shape[axis].fixed() == Some(1)).map(Size::from).collect()
        }
    };
    let axis_mask = node.build_axis_mask(&axes, shape.len())?;
    single_output(node.squeeze(x, &axis_mask, axes.len()))
}

fn convert_unsqueeze(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (x, axes) = (node.get_input(0)?, require_attribute("axes", node.get_int_list("axes", 1)?)?);
    single_output(node.unsqueeze(x, &axes))
}

fn convert_transpose(node: &mut Node) -> ImportResult<Vec<Value>> {
    let x = node.get_input(0)?;
    let rank = node.rank(x);
    let order: Vec<_> = match node.get_ints("perm")? {
        Some(order) => order.iter().map(|&raw_axis| normalize_axis(raw_axis, rank)).collect::<ImportResult<_>>()?,
        None => (0..rank).rev().collect(),
    };
    single_output(node.transpose(x, &order))
}

fn convert_slice(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (x, starts, ends) = (
        node.get_input(0)?,
        require_attribute("starts", node.get_int_list("starts", 1)?)?,
        require_attribute("ends", node.get_int_list("ends", 2)?)?,
    );
    let axes = node.get_int_list("axes", 3)?.unwrap_or_else(|| (0..starts.len()).map(Size::from).collect());
    let steps = node.get_int_list("steps", 4)?.unwrap_or_else(|| vec![1.into(); starts.len()]);
    require!(!steps.contains(&0.into()), "a step is 0");
    let (rank, mut slices) = (node.rank(x), Vec::new());
    let (axis_mask, starts) = (node.build_axis_mask(&axes, rank)?, node.expand_per_axis(&axes, &starts, rank, 0)?);
    let (ends, steps) =
        (node.expand_per_axis(&axes, &ends, rank, i64::MAX)?, node.expand_per_axis(&axes, &steps, rank, 1)?);
    for (axis, size) in node.shape(x).into_iter().enumerate() {
        let (step, last) = (&steps[axis], &size - 1);
        let clamp_index = |index: &Size, min_value: Size| {
            let max_value = step.select_if_positive(&size, &last);
            (-index).select_if_positive((index + &size).max_with(min_value), index.min_with(max_value))
        };
        let start = node.limit_expression(clamp_index(&starts[axis], step.select_if_positive(0, last.min_with(0))))?;
        let end = node.limit_expression(clamp_index(&ends[axis], step.select_if_positive(0, -1)))?;
        let len = (end - &start).div_ceil(step).max_with(0);
        slices.push([
            axis_mask[axis].select_if_positive(start, 0),
            step.clone(),
            axis_mask[axis].select_if_positive(len, size),
        ]);
    }
    single_output(node.strided_slice(x, &slices))
}

fn convert_split(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (x, count) = (node.get_input(0)?, node.proto.output.len());
    let axis = node.get_axis(0, node.rank(x))?;
    require!(
        count > 0 && node.get_int("num_outputs")?.is_none_or(|declared| declared == count as i64),
        "the output count ({count}) must be positive and equal `num_outputs`"
    );
    let (size, allows_shorter_last) = (node.shape(x).swap_remove(axis), node.opset() >= 18);
    let lens = node.get_int_list("split", 1)?.unwrap_or_else(|| {
        let even = size.div_ceil(count);
        let last = if allows_shorter_last { &size - &even * (count - 1) } else { even.clone() };
        [vec![even; count - 1], vec![last]].concat()
    });
    let (mut start, mut parts) = (Size::from(0), Vec::new());
    for len in lens {
        parts.push(node.slice(x, axis, &start, &len)?);
        start = node.limit_expression(start + len)?;
    }
    node.add_assertion(start.equal_to(size), "the lengths of a Split must sum to the axis size").map(|()| parts)
}

fn convert_tile(node: &mut Node) -> ImportResult<Vec<Value>> {
    let [x, repeats] = node.get_inputs()?;
    let (shape, repeats) = (node.shape(x), node.read_sizes(repeats)?);
    require!(repeats.len() == shape.len(), "`repeats` must have one element per dimension");
    let pairs = || repeats.iter().zip(&shape);
    let unsqueezed = node.reshape(x, &Vec::from_iter(pairs().flat_map(|(_, size)| [1.into(), size.clone()])))?;
    let repeated =
        node.expand(unsqueezed, &Vec::from_iter(pairs().flat_map(|(count, size)| [count.clone(), size.clone()])))?;
    single_output(node.reshape(repeated, &Vec::from_iter(pairs().map(|(count, size)| count * size))))
}

fn convert_pad(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (mut x, pads) = (node.get_input(0)?, require_attribute("pads", node.get_int_list("pads", 1)?)?);
    let (rank, dtype) = (node.rank(x), node.dtype(x));
    let axes = node.get_int_list("axes", 3)?.unwrap_or_else(|| (0..rank).map(Size::from).collect());
    let (before, after) = pads.split_at(pads.len() / 2);
    node.build_axis_mask(&axes, rank)?;
    let (before, after) = (node.expand_per_axis(&axes, before, rank, 0)?, node.expand_per_axis(&axes, after, rank, 0)?);
    let padding = match node.get_string("mode")?.unwrap_or("constant") {
        "constant" => Padding::Constant,
        "edge" => Padding::Edge,
        "reflect" => Padding::Reflect,
        "wrap" => Padding::Wrap,
        mode => return Err(ImportError::unknown_value("mode", mode)),
    };
    let fill = match (node.get_float("value")?, node.get_optional_input(2)) {
        (_, Some(fill)) => node.reshape(fill, &[])?,
        (value, None) => node.add_scalar(value.unwrap_or(0.0), dtype),
    };
    for (axis, (before, after)) in before.iter().zip(&after).enumerate() {
        // Negative padding crops. Cropping comes first, except in constant mode, where it may extend into the padding
        // of the other end.
        let [skipped, dropped] = [before, after].map(|pad| (-pad).max_with(0));
        let crop = |node: &mut Node, x: Value| {
            let len = node.shape(x).swap_remove(axis) - &skipped - &dropped;
            node.slice(x, axis, &skipped, len)
        };
        let (pad, is_constant) =
            (Pad { axis, before: before.max_with(0), after: after.max_with(0), padding }, padding == Padding::Constant);
        x = if is_constant { x } else { crop(node, x)? };
        if (&pad.before + &pad.after).fixed() != Some(0) {
            x = node.apply(pad, &[x, fill][..1 + usize::from(is_constant)])?;
        }
        x = if is_constant { crop(node, x)? } else { x };
    }
    Ok(vec![x])
}

/// Returns the block size, and whether the mode is CRD, in which a channel's blocks are adjacent.
fn parse_block_attributes(node: &Node) -> ImportResult<(Size, bool)> {
    let (block_size, mode) =
        (require_attribute("blocksize", node.get_int("blocksize")?)?, node.get_string("mode")?.unwrap_or("DCR"));
    require!(block_size > 0 && matches!(mode, "DCR" | "CRD"), "`blocksize` must be positive, and `mode` DCR or CRD");
    Ok((block_size.into(), mode == "CRD"))
}

fn convert_depth_to_space(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (x, (block_size, by_channel)) = (node.get_input(0)?, parse_block_attributes(node)?);
    let [batch, depth, height, width] = node.get_shape_array(x)?;
    let channels = depth.div_floor(&block_size * &block_size);
    let (parts, order) = match by_channel {
        true => ([&batch, &channels, &block_size, &block_size, &height, &width], [0, 1, 4, 2, 5, 3]),
        false => ([&batch, &block_size, &block_size, &channels, &height, &width], [0, 3, 4, 1, 5, 2]),
    };
    let x = node.reshape(x, &parts.map(Size::clone))?;
    let x = node.transpose(x, &order)?;
    single_output(node.reshape(x, &[batch, channels, height * &block_size, width * &block_size]))
}

fn convert_space_to_depth(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (x, (block_size, by_channel)) = (node.get_input(0)?, parse_block_attributes(node)?);
    let [batch, channels, height, width] = node.get_shape_array(x)?;
    let (height, width) = (height.div_floor(&block_size), width.div_floor(&block_size));
    let x = node.reshape(x, &[&batch, &channels, &height, &block_size, &width, &block_size].map(Size::clone))?;
    let x = node.transpose(x, &if by_channel { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] })?;
    single_output(node.reshape(x, &[batch, channels * &block_size * &block_size, height, width]))
}
