//! Kernels for the ops that rearrange or reduce the elements of dense tensors.

use tolka_graph::ops::{Concat, IdentityMatrix, MaxGradient, Reduce, Reduction, Slice, Transpose, Zeros};
use tolka_graph::{Dim, Node, Type};

use super::indexed::IndexedKernel;
use super::{Launch, LaunchesResult};
use crate::plan::requirements::MatrixView;
use crate::plan::storage::StoragePlanner;

/// Builds a kernel that assigns the expression `element` to `output`. It may read `X0` if `input` is given.
pub fn build_assignment(
    ty: &Type,
    input: Option<MatrixView>,
    output: MatrixView,
    element: &str,
    storage: &mut StoragePlanner<'_>,
) -> Launch {
    let mut kernel = IndexedKernel::from_dims(&ty.dims, storage);
    input.into_iter().for_each(|input| _ = kernel.source.define_matrix("X0", input));
    kernel.source.define_matrix("Y", output);
    kernel.build_from_expression("assign", element)
}

pub fn build_copy(ty: &Type, [input, output]: [MatrixView; 2], storage: &mut StoragePlanner<'_>) -> Launch {
    build_assignment(ty, Some(input), output, "X0[index]", storage)
}

/// Builds a reshape, a transpose, a slice, a zero tensor or an identity matrix.
pub fn build_rearrange(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let mut kernel = IndexedKernel::from_node(node, storage)?;
    let mut indices = kernel.get_index_names();
    let element = if node.op::<Zeros>().is_some() {
        "0.f".into()
    } else if node.op::<IdentityMatrix>().is_some() {
        "float(i0 == i1)".into()
    } else if let Some(Transpose { order }) = node.op() {
        order.iter().enumerate().for_each(|(output_axis, &input_axis)| indices[input_axis] = format!("i{output_axis}"));
        format!("X0[{}]", kernel.format_flat_index(&storage.graph.ty(node.inputs()[0]).dims, &indices))
    } else if let Some((axis, range)) = Slice::match_fixed_range(storage.graph, node) {
        indices[axis] = format!("(i{axis} + {})", range.start);
        format!("X0[{}]", kernel.format_flat_index(&storage.graph.ty(node.inputs()[0]).dims, &indices))
    } else {
        "X0[index]".into()
    };
    Ok(vec![kernel.build_from_expression("rearrange", &element)])
}

pub fn build_concat(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let (&Concat { axis }, mut kernel) =
        (node.op().expect("the op is a concat"), IndexedKernel::from_node(node, storage)?);
    let (mut indices, mut branches, mut end) = (kernel.get_index_names(), String::new(), String::from("0"));
    for (input_index, part) in storage.graph.types(node.inputs()).into_iter().enumerate() {
        indices[axis] = format!("(i{axis} - ({end}))");
        end += &format!(" + {}", kernel.source.format_size(&part.dims[axis..=axis]));
        branches += &format!("i{axis} < {end} ? X{input_index}[{}] : ", kernel.format_flat_index(&part.dims, &indices));
    }
    Ok(vec![kernel.build_from_expression("concat", &format!("{branches}0"))])
}

/// Builds a reduction, or the gradient of a max reduction.
pub fn build_reduce(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let (mut kernel, dims) = (IndexedKernel::from_node(node, storage)?, &storage.graph.ty(node.inputs()[0]).dims);
    let axis = node.op::<Reduce>().and_then(|op| op.get_single_axis(storage.graph.ty(node.inputs()[0])));
    let axis = axis.or(node.op().map(|&MaxGradient { axis }| axis));
    let (axis, mut indices) = (axis.expect("the op has a reduction axis"), kernel.get_index_names());
    indices[axis] = "k".into();
    let (size, term) = (kernel.source.format_size(&dims[axis..=axis]), kernel.format_flat_index(dims, &indices));
    let reduction_arguments = format!("(0, {size}, TERM(X0[{term}]))");
    let Some(Reduce { reduction, .. }) = node.op() else {
        let dy = kernel.format_broadcast_index(&storage.graph.ty(node.inputs()[1]).dims, &kernel.get_index_names());
        return Ok(vec![kernel.build_from_expression(
            "max_gradient",
            &format!("find_argmax{reduction_arguments} == i{axis} ? X1[{dy}] : 0.f"),
        )]);
    };
    kernel.set_reduction_size(&dims[axis..=axis]);
    let element = match reduction {
        Reduction::Sum => format!("reduce_sum{reduction_arguments}"),
        Reduction::Mean => format!("reduce_sum{reduction_arguments} / {size}"),
        Reduction::Max => format!("reduce_max{reduction_arguments}"),
        _ => unreachable!("`find_unsupported_reason` rejects the other reductions"),
    };
    Ok(vec![kernel.build_from_expression("reduce", &element)])
}

/// Sums the input over the axes along which the result would be broadcast.
pub fn build_sum_to(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let (mut kernel, dims) = (IndexedKernel::from_node(node, storage)?, &storage.graph.ty(node.inputs()[0]).dims);
    let (result_dims, mut indices) = (&node.types[0].dims, kernel.get_index_names());
    let leading_rank = dims.len() - result_dims.len();
    indices.splice(..0, vec![String::new(); leading_rank]);
    let axes = Vec::from_iter(
        (0..dims.len()).filter(|&axis| axis < leading_rank || result_dims[axis - leading_rank] != dims[axis]),
    );
    let summed: Vec<Dim> = axes.iter().map(|&axis| dims[axis].clone()).collect();
    axes.into_iter().zip(kernel.unravel_index(&summed, "k")).for_each(|(axis, index)| indices[axis] = index);
    kernel.set_reduction_size(&summed);
    let element = format!(
        "reduce_sum(0, {}, TERM(X0[{}]))",
        kernel.source.format_size(&summed),
        kernel.format_flat_index(dims, &indices)
    );
    Ok(vec![kernel.build_from_expression("sum_to", &element)])
}

/// Builds a naive batched matmul, which no built-in model uses.
pub fn build_batched_matmul(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let (mut kernel, types) = (IndexedKernel::from_node(node, storage)?, storage.graph.types(node.inputs()));
    let [a, b] = [0, 1].map(|input| {
        let mut indices = kernel.get_index_names();
        let inner = indices.len() - 1 - input;
        indices[inner] = "k".into();
        kernel.format_broadcast_index(&types[input].dims, &indices)
    });
    let inner_size = kernel.source.format_size(&types[0].dims[types[0].rank() - 1..]);
    Ok(vec![
        kernel
            .build_from_expression("batched_matmul", &format!("reduce_sum(0, {inner_size}, TERM(X0[{a}] * X1[{b}]))")),
    ])
}
