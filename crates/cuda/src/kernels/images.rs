//! Kernels for im2col patches, from which convolution and pooling are built.

use tolka_graph::ops::{Col2Im, Im2Col, WindowAxis};
use tolka_graph::{Dim, Node};

use super::LaunchesResult;
use super::builder::format_f32_literal;
use super::indexed::IndexedKernel;
use crate::plan::storage::StoragePlanner;

/// Builds the im2col kernel or its gradient.
pub fn build_im2col(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let (im2col, mut kernel) = (node.op::<Im2Col>(), IndexedKernel::from_node(node, storage)?);
    let window = im2col.map(|op| &op.window).or(node.op::<Col2Im>().map(|op| &op.window));
    let (axes, mut indices) = (&window.expect("the op has a window").axes, kernel.get_index_names());
    let (channel_axis, source_dims) =
        (axes.len() + 1, &storage.graph.ty(*node.inputs().last().expect("the op has inputs")).dims);
    let channels = kernel.source.format_size(&storage.graph.ty(node.inputs()[0]).dims[channel_axis..]);
    let sizes: Vec<Dim> = axes.iter().map(|axis| axis.size.into()).collect();
    let taps = kernel
        .unravel_index(&sizes, &if im2col.is_some() { format!("(i{channel_axis} / {channels})") } else { "k".into() });

    // Maps the result's indices to the source's indices, and collects their bounds checks.
    let mut is_inside = String::from("true");
    for (axis, (&WindowAxis { stride, dilation, before, .. }, tap)) in (1..).zip(axes.iter().zip(taps)) {
        let offset = format!("({tap} * {dilation} - ({before}))");
        if im2col.is_some() {
            indices[axis] = format!("(i{axis} * {stride} + {offset})");
        } else {
            is_inside += &format!(" && (i{axis} - {offset}) % {stride} == 0");
            indices[axis] = format!("((i{axis} - {offset}) / {stride})");
        }
        is_inside +=
            &format!(" && {0} >= 0 && {0} < {1}", indices[axis], kernel.source.format_size(&source_dims[axis..=axis]));
    }
    indices[channel_axis] = if im2col.is_some() {
        format!("i{channel_axis} % {channels}")
    } else {
        format!("k * {channels} + i{channel_axis}")
    };
    let (flat_index, taps) = (kernel.format_flat_index(source_dims, &indices), kernel.source.format_size(&sizes));
    Ok(vec![match im2col {
        Some(im2col) => kernel.build_from_expression(
            "im2col",
            &format!("{is_inside} ? X0[{flat_index}] : {}", format_f32_literal(im2col.pad_value)),
        ),
        None => kernel.build_from_expression(
            "col2im",
            &format!("reduce_sum(0, {taps}, TERM({is_inside} ? X1[{flat_index}] : 0.f))"),
        ),
    }])
}
