//! The control flow operators, which have subgraphs.

use tolka_graph::ops::{Assert, If, Loop, Unary};
use tolka_graph::{DType, Dim, Graph, Size, Type, Value, passes, require};

use super::super::builder::Builder;
use super::super::node::{normalize_axis, require_attribute};
use super::super::proto::GraphProto;
use super::{ImportResult, Node, OperatorTable};

pub const OPS: OperatorTable = &[("If", convert_if), ("Loop", convert_loop), ("Scan", convert_scan)];

fn finish_subgraph(builder: Builder<'_>, outputs: Vec<Value>) -> ImportResult<Graph> {
    let graph =
        builder.finish(outputs.into_iter().enumerate().map(|(index, value)| (format!("output{index}"), value)))?;
    Ok(passes::remove_dead_code(&graph)?)
}

fn get_output_types(body: &Graph) -> Vec<&Type> {
    body.outputs().iter().map(|(output, _)| &output.ty).collect()
}

fn create_dynamic_dim(node: &Node) -> Dim {
    Dim::Symbolic(node.create_symbol("size"))
}

fn convert_if(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (condition, protos) =
        (node.get_input(0)?, [node.get_subgraph("then_branch")?, node.get_subgraph("else_branch")?]);
    let condition = node.reshape(condition, &[])?;
    if let Some(condition_value) = node.get_scalar(condition) {
        return node.scope.inline_subgraph(protos[usize::from(condition_value == 0.0)]);
    }
    let mut captured = protos.map(GraphProto::list_captures).concat();
    captured.sort_unstable();
    captured.dedup();
    let branches = protos.map(|proto| {
        let (builder, outputs, captured_inputs) = node.scope.import_subgraph(proto, &[], &captured)?;
        ImportResult::Ok((finish_subgraph(builder, outputs)?, captured_inputs))
    });
    let ranks = |body: &Graph| Vec::from_iter(get_output_types(body).iter().map(|ty| ty.rank()));
    // Exporters use a condition to guard ops that are valid only for some shapes. A run that takes an unsupported
    // branch fails.
    let (branch_index, reason) = match branches {
        [Ok((then, captured_inputs)), Ok((otherwise, _))] if ranks(&then) == ranks(&otherwise) => {
            let merged = |(a, b): (&Type, &Type)| {
                Vec::from_iter(
                    a.dims.iter().zip(&b.dims).map(|(a, b)| if a == b { a.clone() } else { create_dynamic_dim(node) }),
                )
            };
            let dims = get_output_types(&then).into_iter().zip(get_output_types(&otherwise)).map(merged).collect();
            return node.apply_all(If { dims }, &[vec![condition], captured_inputs].concat(), vec![then, otherwise]);
        }
        [Ok(_), Ok(_)] => (0, "its results differ in rank from those of the other branch".into()),
        [Ok(_), Err(reason)] => (0, reason),
        [Err(reason), Ok(_)] => (1, reason),
        [Err(reason), Err(_)] => return Err(reason),
    };
    let is_taken = if branch_index == 0 { condition } else { node.apply_unary(Unary::Not, condition)? };
    let reason = format!("these inputs lead to a branch of If `{}` that is not supported: {reason}", node.proto.name);
    node.apply(Assert { reason }, &[is_taken])?;
    node.scope.inline_subgraph(protos[branch_index])
}

/// Adds a [`Loop`] on `inputs`: the maximum iteration count, the condition, `state_count` loop-carried states, and
/// loop-invariant values.
///
/// `build` imports the body for the input types that it receives. A state's dimension becomes dynamic only if the body
/// changes it.
fn add_loop(
    node: &mut Node,
    mut inputs: Vec<Value>,
    (state_count, iteration_count): (usize, Dim),
    build: impl Fn(&mut Node, &[Type]) -> ImportResult<(Graph, Vec<Value>)>,
) -> ImportResult<Vec<Value>> {
    let initial = Vec::from_iter(inputs.iter().map(|&input| node.ty(input).clone()));
    let (mut input_types, mut dynamic_axes) = (initial.clone(), std::collections::HashSet::new());
    let (body, captured_inputs) = loop {
        let ((body, captured_inputs), previous_count) = (build(node, &input_types)?, dynamic_axes.len());
        let outputs = get_output_types(&body);
        require!(outputs.len() > state_count, "its body has too few outputs");
        for (state, (current, next)) in input_types[2..2 + state_count].iter_mut().zip(&outputs[1..]).enumerate() {
            require!(current.rank() == next.rank(), "a state changes its rank");
            for (axis, (current, next)) in current.dims.iter_mut().zip(&next.dims).enumerate() {
                if current != next && dynamic_axes.insert((state, axis)) {
                    *current = create_dynamic_dim(node);
                }
            }
        }
        if dynamic_axes.len() == previous_count {
            break (body, captured_inputs);
        }
    };
    let mut dims = Vec::new();
    for (state_type, initial) in input_types.iter().zip(&initial).skip(2).take(state_count) {
        let final_dim = |(dim, initial): (&Dim, &Dim)| {
            if dim == initial { dim.clone() } else { create_dynamic_dim(node) }
        };
        dims.push(state_type.dims.iter().zip(&initial.dims).map(final_dim).collect());
    }
    for stacked in &get_output_types(&body)[1 + state_count..] {
        let is_outer = |dim: &Dim| dim.fixed().is_some() || initial.iter().any(|ty| ty.dims.contains(dim));
        let inner = stacked.dims.iter().map(|dim| if is_outer(dim) { dim.clone() } else { create_dynamic_dim(node) });
        dims.push([iteration_count.clone()].into_iter().chain(inner).collect());
    }
    inputs.extend(captured_inputs);
    node.apply_all(Loop { state_count, dims }, &inputs, vec![body])
}

fn convert_loop(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (proto, states) = (node.get_subgraph("body")?, node.get_inputs_from(2)?);
    let max_iterations = node.get_optional_input(0).unwrap_or_else(|| node.add_scalar(f64::MAX, DType::I64));
    let initial_condition = node.get_optional_input(1).unwrap_or_else(|| node.add_scalar(1, DType::Bool));
    let inputs = [&[node.reshape(max_iterations, &[])?, node.reshape(initial_condition, &[])?], &states[..]].concat();
    add_loop(node, inputs, (states.len(), create_dynamic_dim(node)), |node, body_inputs| {
        let (mut builder, mut outputs, captured_inputs) = node.scope.import_subgraph_with(
            proto,
            body_inputs,
            &proto.list_captures(),
            |builder, mut body_inputs| {
                // The iteration index and the condition may be declared as vectors of one element.
                for (value, declared) in body_inputs.iter_mut().zip(&proto.input).take(2) {
                    *value = builder.append_unit_dims(*value, usize::from(declared.rank() == Some(1)))?;
                }
                Ok(body_inputs)
            },
        )?;
        let next_condition = outputs.first_mut().ok_or("its body has no outputs")?;
        // As in ONNX Runtime, the body may terminate a loop that has no condition input.
        *next_condition = builder.reshape(*next_condition, &[])?;
        Ok((finish_subgraph(builder, outputs)?, captured_inputs))
    })
}

/// Reverses `x` along `axis` if `reverse` is set, and then moves `axis` to the position `to`.
fn move_axis(node: &mut Node, mut x: Value, [axis, to]: [usize; 2], reverse: bool) -> ImportResult<Value> {
    let shape = node.shape(x);
    if reverse {
        x = node.reverse(x, axis)?;
    }
    let mut order = Vec::from_iter((0..shape.len()).filter(|&other| other != axis));
    order.insert(to, axis);
    node.transpose(x, &order)
}

fn convert_scan(node: &mut Node) -> ImportResult<Vec<Value>> {
    let (proto, scan_input_count) =
        (node.get_subgraph("body")?, require_attribute("num_scan_inputs", node.get_int("num_scan_inputs")?)? as usize);
    let is_batched = node.opset() < 9;
    require!(!is_batched || node.get_optional_input(0).is_none(), "`sequence_lens` of opset 8 is not supported");
    let mut inputs = node.get_inputs_from(is_batched.into())?;
    require!(
        (1..=inputs.len()).contains(&scan_input_count),
        "it cannot scan {scan_input_count} of {} inputs",
        inputs.len()
    );
    let state_count = inputs.len() - scan_input_count;
    let get_list_item = |node: &Node, name, index: usize| {
        ImportResult::Ok(node.get_ints(name)?.and_then(|all| all.get(index).copied()).unwrap_or(0))
    };
    for (index, input) in inputs.iter_mut().enumerate() {
        if is_batched {
            let shape = node.shape(*input);
            require!(shape.first() == Some(&1.into()), "in opset 8, only a batch of one is supported");
            *input = node.reshape(*input, &shape[1..])?;
        }
        if let Some(index) = index.checked_sub(state_count) {
            let scan_axis = normalize_axis(get_list_item(node, "scan_input_axes", index)?, node.rank(*input))?;
            let reverse =
                get_list_item(node, if is_batched { "directions" } else { "scan_input_directions" }, index)? != 0;
            *input = move_axis(node, *input, [scan_axis, 0], reverse)?;
        }
    }
    let iteration_count = node.shape(inputs[state_count]).swap_remove(0);
    for &input in &inputs[state_count..] {
        let has_same_length = node.shape(input)[0].equal_to(&iteration_count);
        node.add_assertion(has_same_length, "the inputs of a Scan must have the same length")?;
    }
    let inputs =
        [vec![node.add_size_scalar(&iteration_count, DType::I64)?, node.add_scalar(1, DType::Bool)], inputs].concat();
    let mut results = add_loop(node, inputs, (state_count, iteration_count.to_dim()), |node, body_inputs| {
        let (mut builder, outputs, captured_inputs) =
            node.scope.import_subgraph_with(proto, body_inputs, &proto.list_captures(), |builder, body_inputs| {
                let rows =
                    body_inputs[2 + state_count..].iter().map(|&sequence| builder.gather(sequence, 0, body_inputs[0]));
                body_inputs[2..2 + state_count].iter().copied().map(Ok).chain(rows).collect()
            })?;
        let outputs = [vec![builder.add_scalar(1, DType::Bool)], outputs].concat();
        Ok((finish_subgraph(builder, outputs)?, captured_inputs))
    })?;
    node.ignore_attributes(&["scan_output_axes", "scan_output_directions"]);
    for (index, result) in results.iter_mut().enumerate() {
        if let Some(index) = index.checked_sub(state_count) {
            let scan_axis = normalize_axis(get_list_item(node, "scan_output_axes", index)?, node.rank(*result))?;
            *result =
                move_axis(node, *result, [0, scan_axis], get_list_item(node, "scan_output_directions", index)? != 0)?;
        }
        if is_batched {
            *result = node.unsqueeze(*result, &[Size::from(0)])?;
        }
    }
    Ok(results)
}
