//! ONNX's Attention and RotaryEmbedding. Attention is decomposed into primitive ops, which the builder then fuses.

use tolka_graph::ops::{Activation, Pad, Padding, Softmax, Unary};
use tolka_graph::{DType, Size, Value, require};

use super::super::node::require_attribute;
use super::{ImportResult, Node, OperatorTable, single_output};

pub const OPS: OperatorTable = &[("Attention", convert_attention), ("RotaryEmbedding", convert_rotary_embedding)];

/// Converts `x` to `[batch, heads, tokens, head_dim]`. A rank-3 input is split by the head count in `attribute`.
fn split_heads(node: &mut Node, x: Value, attribute: &str) -> ImportResult<Value> {
    let head_count = node.get_int(attribute)?;
    if node.rank(x) == 4 {
        return Ok(x);
    }
    let ([batch, token_count, width], head_count) =
        (node.get_shape_array(x)?, require_attribute(attribute, head_count.filter(|&head_count| head_count > 0))?);
    let x = node.reshape(x, &[batch, token_count, head_count.into(), width.div_floor(head_count)])?;
    node.swap_axes(x, 1, 2)
}

/// Converts `x` from `[batch, heads, tokens, head_dim]` to the layout of the node's first input.
fn restore_input_layout(node: &mut Node, x: Value) -> ImportResult<Value> {
    if node.rank(node.get_input(0)?) == 4 {
        return Ok(x);
    }
    let ([batch, head_count, token_count, head_dim], x) = (node.get_shape_array(x)?, node.swap_axes(x, 1, 2)?);
    node.reshape(x, &[batch, token_count, head_count * head_dim])
}

/// Repeats each head of `x`, so that the result has `head_count` heads.
fn repeat_heads(node: &mut Node, x: Value, head_count: &Size) -> ImportResult<Value> {
    let [batch, kv_head_count, token_count, head_dim] = node.get_shape_array(x)?;
    let unsqueezed = node.unsqueeze(x, &[2.into()])?;
    let repeated = node.expand(
        unsqueezed,
        &[&batch, &kv_head_count, &head_count.div_floor(&kv_head_count), &token_count, &head_dim].map(Size::clone),
    )?;
    node.reshape(repeated, &[batch, head_count.clone(), token_count, head_dim])
}

fn convert_attention(node: &mut Node) -> ImportResult<Vec<Value>> {
    node.ignore_attributes(&["softmax_precision"]);
    let queries = split_heads(node, node.get_input(0)?, "q_num_heads")?;
    let ([_, head_count, token_count, head_dim], dtype) = (node.get_shape_array(queries)?, node.dtype(queries));
    let mut present = Vec::new();
    for (new, past) in [(1, 4), (2, 5)] {
        let new = split_heads(node, node.get_input(new)?, "kv_num_heads")?;
        present.push(node.get_optional_input(past).map_or(Ok(new), |past| node.concat(&[past, new], 2))?);
    }
    let (keys, values) = (repeat_heads(node, present[0], &head_count)?, repeat_heads(node, present[1], &head_count)?);
    let [_, _, key_count, _] = node.get_shape_array(keys)?;

    let keys = node.swap_axes(keys, 2, 3)?;
    let scores = node.matmul(queries, keys)?;
    let scaled = match node.get_float("scale")? {
        Some(scale) => node.mul(scores, f64::from(scale))?,
        None => {
            let head_dim = node.add_size_scalar(head_dim, dtype)?;
            let root = node.apply_unary(Unary::Sqrt, head_dim)?;
            node.div(scores, root)?
        }
    };
    let capped = match node.get_float("softcap")?.map(f64::from).filter(|&cap| cap > 0.0) {
        Some(cap) => {
            let squashed = node.div(scaled, cap)?;
            let squashed = node.apply_activation(Activation::Tanh, squashed)?;
            node.mul(squashed, cap)?
        }
        None => scaled,
    };
    let masked =
        build_mask(node, [&token_count, &key_count], dtype)?.map_or(Ok(capped), |mask| node.add(capped, mask))?;
    let weights = node.apply(Softmax { log: false }, &[masked])?;
    let is_number = node.equal(weights, weights)?;
    let is_nan = node.apply_unary(Unary::Not, is_number)?;
    let weights = node.select(is_nan, 0.0, weights)?;
    let context = node.matmul(weights, values)?;
    let output_mode = usize::try_from(node.get_int("qk_matmul_output_mode")?.unwrap_or(0)).ok();
    let qk_output = output_mode.and_then(|output_mode| [scaled, capped, masked, weights].get(output_mode).copied());
    Ok(vec![
        restore_input_layout(node, context)?,
        present[0],
        present[1],
        qk_output.ok_or("`qk_matmul_output_mode` is invalid")?,
    ])
}

/// Builds the additive mask from the explicit mask, the sequence lengths and the attention window.
fn build_mask(node: &mut Node, [token_count, key_count]: [&Size; 2], dtype: DType) -> ImportResult<Option<Value>> {
    let (masked_value, unmasked_value) = (node.add_scalar(f64::NEG_INFINITY, dtype), node.add_scalar(0, dtype));
    let mut mask = node.get_optional_input(3);
    if let Some(explicit_mask) = &mut mask {
        if node.dtype(*explicit_mask) == DType::Bool {
            *explicit_mask = node.select(*explicit_mask, unmasked_value, masked_value)?;
        }
        let (axis, len) =
            node.shape(*explicit_mask).into_iter().enumerate().next_back().ok_or("the mask is a scalar")?;
        if len != *key_count {
            let after = (key_count - len).max_with(0);
            *explicit_mask = node.apply(
                Pad { axis, before: 0.into(), after, padding: Padding::Constant },
                &[*explicit_mask, masked_value],
            )?;
        }
    }
    let (queries, keys) = (node.iota(token_count, 1)?, node.iota(key_count, 0)?);
    let lengths = node.get_optional_input(6).map(|lengths| node.append_unit_dims(lengths, 3)).transpose()?;
    let query_offset = match (node.get_optional_input(4), lengths) {
        (Some(past), _) => {
            node.get_shape_array(past).and_then(|[_, _, past, _]| node.add_size_scalar(past, DType::I64))?
        }
        (None, Some(lengths)) => {
            node.add_size_scalar(token_count, DType::I64).and_then(|token_count| node.sub(lengths, token_count))?
        }
        (None, None) => node.add_scalar(0, DType::I64),
    };
    let positions = node.add(queries, query_offset)?;
    let window_size = |name| node.get_int(name).map(|window_size| window_size.filter(|&window_size| window_size >= 0));
    let (left_window, right_window) = (window_size("left_window_size")?, window_size("right_window_size")?);
    let right_window = if node.get_bool("is_causal", false)? { Some(0) } else { right_window };
    let mut bounds = Vec::from_iter(lengths.map(|lengths| node.less(keys, lengths)));
    for (window_size, [a, b]) in [(left_window, [positions, keys]), (right_window, [keys, positions])] {
        bounds.extend(
            window_size
                .map(|window_size| node.sub(a, b).and_then(|distance| node.less(distance, window_size as f64 + 1.0))),
        );
    }
    for is_within in bounds {
        mask = Some(node.select(is_within?, mask.unwrap_or(unmasked_value), masked_value)?);
    }
    Ok(mask)
}

fn convert_rotary_embedding(node: &mut Node) -> ImportResult<Vec<Value>> {
    let x = split_heads(node, node.get_input(0)?, "num_heads")?;
    let (shape, mut tables) = (node.get_shape_array::<4>(x)?, [node.get_input(1)?, node.get_input(2)?]);
    for table in &mut tables {
        *table = node.get_optional_input(3).map_or(Ok(*table), |positions| node.gather(*table, 0, positions))?;
        require!(node.rank(*table) == 3, "the cos and sin caches must have a row for each token of each sequence");
        *table = node.unsqueeze(*table, &[1.into()])?;
    }
    let rotary_dim = node
        .get_int("rotary_embedding_dim")?
        .filter(|&rotary_dim| rotary_dim != 0)
        .map_or(shape[3].clone(), Size::from);
    let (half, is_interleaved) = (rotary_dim.div_floor(2), node.get_bool("interleaved", false)?);
    let mut slice_half = |index: usize| {
        let mut slices = shape.clone().map(|size| [0.into(), 1.into(), size]);
        slices[3] = if is_interleaved {
            [index.into(), 2.into(), half.clone()]
        } else {
            [&half * index, 1.into(), half.clone()]
        };
        node.strided_slice(x, &slices)
    };
    let ([a, b], [cos, sin]) = ([slice_half(0)?, slice_half(1)?], tables);
    let [a_cos, b_sin, a_sin, b_cos] = [node.mul(a, cos)?, node.mul(b, sin)?, node.mul(a, sin)?, node.mul(b, cos)?];
    let (real, imaginary) = (node.sub(a_cos, b_sin)?, node.add(a_sin, b_cos)?);
    let halves =
        [node.append_unit_dims(real, is_interleaved.into())?, node.append_unit_dims(imaginary, is_interleaved.into())?];
    let joined = node.concat(&halves, 3 + usize::from(is_interleaved))?;
    let mut parts = vec![node.reshape(joined, &[&shape[..3], std::slice::from_ref(&rotary_dim)].concat())?];
    if rotary_dim != shape[3] {
        parts.push(node.slice(x, 3, &rotary_dim, &shape[3] - &rotary_dim)?);
    }
    let rotated = node.concat(&parts, 3)?;
    single_output(restore_input_layout(node, rotated))
}
