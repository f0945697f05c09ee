//! Fused convolution and pooling give the same results as the primitive ops.

use tolka_graph::ops::{Activation, Precision, Transpose, Window, WindowAxis};
use tolka_graph::{DType, Dim, Graph, Result, Type, Value};

use super::*;

/// Checks a graph on images of `shape`, with a dynamic batch size, against the reference. Returns the names of its
/// lowered ops.
fn check_fusion(
    shape: &[usize],
    precision: Precision,
    build: impl Fn(&mut Graph, Value) -> Result<Vec<Value>>,
) -> Vec<&'static str> {
    let (mut graph, inputs) = (Graph::new(), [generate_random_tensor(1, shape, 1.0)]);
    let x = graph.input("x", Type::from_tensor(&inputs[0]).with_dim(0, Dim::symbolic("n"))).unwrap();
    for (index, value) in build(&mut graph, x).unwrap().into_iter().enumerate() {
        graph.output(&format!("y{index}"), value).unwrap();
    }
    let (lowered, tolerance) = (lower_graph(&graph, precision), if precision == Precision::F32 { 2e-5 } else { 0.05 });
    for (actual, expected) in run_lowered(&lowered, &inputs).iter().zip(run_reference(&graph, &inputs)) {
        assert_close(actual, expected.as_slice(), tolerance, (shape, precision));
    }
    list_op_names(&lowered)
}

fn add_weights(graph: &mut Graph, shape: &[usize]) -> Value {
    graph.constant("", generate_random_tensor(graph.nodes().len() as u64, shape, 0.2))
}

fn build_same_padding_window() -> Window {
    Window { axes: vec![WindowAxis::new(3).padded(1); 2] }
}

#[test]
fn channels_first_residual_block_fuses_to_two_convolutions() {
    // Only the first shape is large enough for Winograd's method.
    for (side, precision) in [(11, Precision::F32), (5, Precision::F32), (5, Precision::Bf16), (5, Precision::Int8)] {
        let ops = check_fusion(&[2, 16, side, 10], precision, |graph, x| {
            let layer = |graph: &mut Graph, x, residual| {
                let [filters, bias, scale, shift] = [&[16, 16, 3, 3][..], &[16, 1, 1], &[1, 16, 1, 1], &[16, 1, 1]]
                    .map(|shape| add_weights(graph, shape));
                let images = graph.apply(Transpose { order: vec![0, 2, 3, 1] }, &[x])?;
                let convolved = graph.convolve(images, filters, &build_same_padding_window())?;
                let mut y = graph.apply(Transpose { order: vec![0, 3, 1, 2] }, &[convolved])?;
                y = graph.plus(y, bias)?;
                y = graph.times(scale, y)?;
                y = graph.plus(y, shift)?;
                y = graph.add_optional(y, residual)?;
                graph.apply(Activation::Relu, &[y])
            };
            let hidden = layer(graph, x, None)?;
            Ok(vec![layer(graph, hidden, Some(hidden))?])
        });
        assert_eq!(ops, ["transpose", "cpu.fused_convolution", "cpu.fused_convolution", "transpose"]);
    }
}

#[test]
fn convolution_fusion_skips_unsafe_patterns() {
    check_fusion(&[2, 4, 5, 3], Precision::F32, |graph, x| {
        let [filters, scale, by_column] = [&[3, 3, 3, 3][..], &[3], &[5, 1]].map(|shape| add_weights(graph, shape));
        let [shared, activated, added, columns] =
            [(); 4].map(|()| graph.convolve(x, filters, &build_same_padding_window()).unwrap());
        let (activated, added) = (graph.apply(Activation::Tanh, &[activated])?, graph.plus(added, x)?);
        let scaled = [shared, activated, added].map(|y| graph.times(y, scale).unwrap());
        Ok([&scaled[..], &[shared, graph.plus(columns, by_column)?]].concat())
    });
}

#[test]
fn grouped_convolution_and_pooling_match_reference_at_any_rank() {
    let axis = WindowAxis { size: 3, stride: 2, dilation: 2, before: 3, after: -1 };
    for rank in 1..=4 {
        let window = &Window { axes: [axis, WindowAxis::new(2), axis, WindowAxis::new(1)][..rank].into() };
        let sizes: Vec<_> = window.axes.iter().map(|axis| axis.size).collect();
        let ops = check_fusion(&[&[2], &[7, 3, 5, 2][..rank], &[6]].concat(), Precision::F32, |graph, x| {
            let mut results = vec![graph.max_pool(x, window)?, graph.sum_pool(x, window)?];
            for channels in [[6, 1], [4, 3], [12, 1]] {
                let filters = add_weights(graph, &[&channels[..], &sizes].concat());
                results.push(graph.convolve(x, filters, window)?);
            }
            Ok(results)
        });
        let count = |name| ops.iter().filter(|op| **op == name).count();
        assert_eq!(
            [count("cpu.window_reduction"), count("cpu.fused_convolution")],
            if rank <= 3 { [3, 8] } else { [0, 0] }
        );
    }
}

#[test]
fn invalid_windows_are_rejected() {
    let mut graph = Graph::new();
    let x = graph.input("x", Type::new(DType::F32, [1, 4, 6])).unwrap();
    for (axis, expected) in [
        (WindowAxis::new(5), "does not fit"),
        (WindowAxis { stride: 0, ..WindowAxis::new(1) }, "start at 1"),
        (WindowAxis { dilation: usize::MAX, ..WindowAxis::new(2) }, "padding exceeds"),
        (WindowAxis::new(1).padded(isize::MAX), "padding exceeds"),
    ] {
        let message = graph.max_pool(x, &Window { axes: vec![axis] }).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    for shape in [[4, 4, 1], [5, 3, 1], [4, 12, 1], [4, 6, 2]] {
        let filters = add_weights(&mut graph, &shape);
        assert!(graph.convolve(x, filters, &Window { axes: vec![WindowAxis::new(1)] }).is_err(), "{shape:?}");
    }
}
