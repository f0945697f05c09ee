//! Tests of the passes that insert layout conversions and cancel redundant ones.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tolka_graph::layout::{Canonical, Policy};
use tolka_graph::ops::{Activation, Binary, Cast, Concat, Im2Col, Reduce, Reduction, Slice, Transpose, Window};
use tolka_graph::passes::{cancel_transposes, convert_layouts, merge_sibling_linears};
use tolka_graph::*;

use super::{parse_graph, parse_layout};

fn get_op_names(graph: &Graph) -> Vec<&str> {
    graph.nodes().iter().filter_map(|node| Some(node.application()?.op.name())).collect()
}

fn create_tensor(shape: &[usize]) -> Tensor {
    Tensor::from_fn(shape, |index| (index * 7 % 23) as f32 - 11.0)
}

fn run_graph(graph: &Graph) -> Vec<Tensor> {
    let inputs: Vec<_> =
        graph.inputs().iter().map(|(input, _)| create_tensor(&input.ty.fixed_shape().unwrap())).collect();
    interpret(graph, &inputs, &Extents::default(), &mut InterpreterState::default()).unwrap()
}

fn build_image_graph(label: &str) -> (Graph, Value) {
    let graph = parse_graph(&format!(r#"%x = input "x" : f32[2, 3, 3, 3] layout "{label}""#));
    let x = graph.inputs()[0].1;
    (graph, x)
}

fn build_convolution(label: &str, order: Option<[usize; 4]>) -> Graph {
    let (mut graph, x) = build_image_graph(label);
    let x = order.map_or(x, |order| graph.apply(Transpose { order: order.into() }, &[x]).unwrap());
    let filters = graph.constant("", create_tensor(&[4, 3, 2, 2]));
    let y = graph.convolve(x, filters, &Window::square(2)).unwrap();
    graph.output("y", y).unwrap();
    graph
}

#[test]
fn order_for_returns_only_permutations_that_fix_the_layout() {
    for (actual, required, order) in [
        ("TBC", "BCT", Some(vec![1, 2, 0])),
        ("NCHW", "***C", Some(vec![0, 2, 3, 1])),
        ("*CN", "NHC", Some(vec![2, 0, 1])),
        ("NC", "NC", None),
        ("NC", "KN", None),
        ("CNH", "NC", None),
    ] {
        assert_eq!(parse_layout(actual).find_permutation(&parse_layout(required)), order, "{actual} to {required}");
    }
}

#[test]
fn convolution_input_is_transposed_to_channels_last() {
    assert!(verify(&build_convolution("*", None), &Canonical).is_ok());
    for (label, order) in [("NWCH", [0, 3, 1, 2]), ("NCHW", [0, 2, 3, 1])] {
        let mismatched = build_convolution(label, None);
        assert!(verify(&mismatched, &Canonical).is_err());
        let converted = convert_layouts(&mismatched, &Canonical).unwrap();
        verify(&converted, &Canonical).unwrap();
        assert_eq!(run_graph(&converted), run_graph(&build_convolution("*", Some(order))));
    }
    assert!(verify(&convert_layouts(&build_convolution("TBCD", None), &Canonical).unwrap(), &Canonical).is_err());
}

#[test]
fn operands_and_outputs_are_transposed_by_name() {
    let mismatched = parse_graph(
        r#"%a = input "a" : f32[2, 2] layout "TC"
        %b = input "b" : f32[2, 2] layout "CT"
        %c = input "c" : f32[1, 2] layout "TC"
        %difference = binary(%a, %b) {kind = "sub"}
        output "difference" = %difference
        output "column" layout "CT" = %c"#,
    );
    let converted = convert_layouts(&mismatched, &Canonical).unwrap();
    verify(&converted, &Canonical).unwrap();
    let expected = [Tensor::new([2, 2], [0.0_f32, -7.0, 7.0, 0.0]), Tensor::new([2, 1], [-11.0_f32, -4.0])];
    assert_eq!(run_graph(&converted), expected);

    let (mut graph, x) = build_image_graph("NCHW");
    assert_eq!(graph.arrange(x, &parse_layout("NC**")).unwrap(), x);
    let last = graph.arrange(x, &parse_layout("NHWC")).unwrap();
    assert_eq!(graph.match_producer::<Transpose>(last).unwrap().0.order, [0, 2, 3, 1]);
    assert!(graph.arrange(x, &parse_layout("TBCD")).is_err());
}

#[test]
fn merging_sibling_linears_does_not_transpose_labeled_weights() {
    let attributes = r#"{activation = none, bias = false, combine = none, precision = "f32"}"#;
    let siblings = parse_graph(&format!(
        r#"%x = input "x" : f32[1, 2]
        %a = constant "a" : f32[2, 2] layout "AB" = [1.0, 2.0, 3.0, 4.0]
        %b = constant "b" : f32[2, 2] layout "BA" = [5.0, 6.0, 7.0, 8.0]
        %first = linear(%x, %a) {attributes}
        %second = linear(%x, %b) {attributes}
        output "first" = %first
        output "second" = %second"#
    ));
    let lowered = convert_layouts(&merge_sibling_linears(&siblings).unwrap(), &Canonical).unwrap();
    assert_eq!(run_graph(&lowered), run_graph(&siblings));
}

/// An identity op that changes only the encoding in the layout label.
#[derive(Debug, Serialize, Deserialize)]
struct Repack {
    to: Layout,
}

impl Op for Repack {
    const NAME: &str = "lab.repack";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        Ok(vec![operands.types[0].clone()])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        Ok(call.inputs.to_vec())
    }
}

/// Requires activations in the given layout and patch extraction in `NCHW`, and delegates other ops to `Canonical`.
struct DevicePolicy(&'static str);

impl Policy for DevicePolicy {
    fn rule(&self, graph: &Graph, node: &Node) -> LayoutRule {
        let fixed =
            |required, produced| LayoutRule::Fixed { inputs: vec![Some(required)], results: vec![Some(produced)] };
        match node.op::<Repack>() {
            Some(Repack { to }) if *to == to.strip_extensions() => fixed(parse_layout(self.0), to.clone()),
            Some(Repack { to }) => fixed(to.strip_extensions(), to.clone()),
            None if node.op::<Activation>().is_some() => fixed(parse_layout(self.0), parse_layout(self.0)),
            None if node.op::<Im2Col>().is_some() => fixed(parse_layout("NCHW"), parse_layout("NCHW")),
            None => Canonical.rule(graph, node),
        }
    }

    fn conversion(&self, actual: &Layout, required: &Layout) -> Option<OpRef> {
        let is_repack = actual != required && actual.strip_extensions() == required.strip_extensions();
        is_repack.then(|| Arc::new(Repack { to: required.clone() }) as OpRef)
    }
}

#[test]
fn layout_override_propagates_through_delegated_nodes() {
    let (mut graph, x) = build_image_graph("NCHW");
    let patches = graph.apply(Im2Col { window: Window::square(2), pad_value: 0.0 }, &[x]).unwrap();
    let converted = graph.apply(Cast { to: DType::F16 }, &[patches]).unwrap();
    assert!(verify(&graph, &Canonical).is_err() && verify(&graph, &DevicePolicy("*")).is_ok());
    assert_eq!(*layout::infer(&graph, &DevicePolicy("*")).get_layout(converted), parse_layout("NCHW"));
}

#[test]
fn op_sequence_in_backend_layout_is_converted_only_at_its_ends() {
    let (mut graph, x) = build_image_graph("NCHW");
    let y = [Activation::Relu, Activation::Tanh].iter().fold(x, |x, &op| graph.apply(op, &[x]).unwrap());
    graph.output("y", y).unwrap();
    let policy = DevicePolicy("NHWC");
    let converted = convert_layouts(&graph, &policy).unwrap();
    verify(&converted, &policy).unwrap();
    assert_eq!(get_op_names(&converted), ["transpose", "activation", "transpose"].repeat(2));
    assert_eq!(run_graph(&converted), run_graph(&graph));

    let policy = DevicePolicy("NHWC[lab:tiled]");
    let converted = convert_layouts(&graph, &policy).unwrap();
    verify(&converted, &policy).unwrap();
    assert_eq!(run_graph(&converted), run_graph(&graph));
    let canceled = convert_layouts(&cancel_transposes(&converted).unwrap(), &policy).unwrap();
    verify(&canceled, &policy).unwrap();
    assert_eq!(
        get_op_names(&canceled),
        ["transpose", "lab.repack", "activation", "activation", "lab.repack", "transpose"]
    );
    assert_eq!(run_graph(&canceled), run_graph(&graph));
}

#[test]
fn transposes_sink_past_a_residual_block_and_cancel() {
    let block = parse_graph(
        r#"%x = input "x" : f32[1, 2, 4, 3]
        %gate = input "gate" : f32[1, 3, 1, 1]
        %bias = constant "" : f32[3, 1, 1] = [1.0, 2.0, 3.0]
        %first = transpose(%x) {order = [0, 3, 1, 2]}
        %biased = binary(%first, %bias) {kind = "add"}
        %half = cast(%biased) {to = "f16"}
        %full = cast(%half) {to = "f32"}
        %gated = binary(%gate, %full) {kind = "mul"}
        %sum = binary(%gated, %first) {kind = "sub"}
        %last = transpose(%sum) {order = [0, 2, 3, 1]}
        output "y" = %last"#,
    );
    let canceled = cancel_transposes(&block).unwrap();
    assert!(!get_op_names(&canceled).contains(&"transpose"), "{canceled}");
    assert!(canceled.to_string().contains(": f32[3]\n"), "{canceled}");
    assert_eq!(run_graph(&canceled), run_graph(&block));
}

#[test]
fn sinking_preserves_outputs_of_random_graphs() {
    let mut removed = 0;
    for seed in 0..300 {
        let (mut rng, mut graph) = (fastrand::Rng::with_seed(seed), Graph::new());
        let mut values = vec![graph.input("x", Type::new(DType::F32, [2, 3, 2])).unwrap()];
        for _ in 0..10 {
            let (a, b, axis) = (values[values.len() - 1], rng.choice(values.clone()).unwrap(), rng.usize(..3));
            let mut order = vec![0, 1, 2];
            rng.shuffle(&mut order);
            let sizes = graph.ty(a).fixed_shape().unwrap();
            let shape: Vec<_> =
                sizes[rng.usize(..=3)..].iter().map(|&size| if rng.bool() { size } else { 1 }).collect();
            let constant = graph.constant("", create_tensor(&shape));
            values.extend(match rng.u8(..8) {
                0..3 => graph.apply(Transpose { order }, &[a]),
                3 => graph.apply(Binary::Sub, &[a, b]),
                4 => graph.apply(Binary::Sub, &[constant, a]),
                5 => graph.apply(Concat { axis }, &[b, a]),
                6 => graph.apply(Slice::new(axis, sizes[axis] / 2..sizes[axis]), &[a]),
                _ => graph.apply(Reduce::new(Reduction::Max, axis), &[a]),
            });
        }
        graph.output("last", values[values.len() - 1]).unwrap();
        graph.output("other", rng.choice(values).unwrap()).unwrap();
        let canceled = cancel_transposes(&graph).unwrap();
        assert_eq!(run_graph(&canceled), run_graph(&graph), "{graph}{canceled}");
        let count = |graph| get_op_names(graph).iter().filter(|&&op| op == "transpose").count();
        removed += count(&graph).saturating_sub(count(&canceled));
    }
    assert!(removed > 300, "{removed}");
}
