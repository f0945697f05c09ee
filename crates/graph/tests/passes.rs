//! Each test checks that a pass applies its rewrite and preserves the outputs.

use tolka_graph::ops::*;
use tolka_graph::passes::*;
use tolka_graph::*;

const WIDTH: usize = 8;

fn create_random_tensor(shape: &[usize], seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    Tensor::from_fn(shape, |_| rng.f32() - 0.5)
}

fn add_weights(graph: &mut Graph, name: &str, shape: &[usize]) -> Value {
    graph.constant(name, create_random_tensor(shape, graph.nodes().len() as u64))
}

fn add_dense_layer(graph: &mut Graph, name: &str, x: Value) -> Value {
    let (w, b) = (add_weights(graph, name, &[WIDTH, WIDTH]), add_weights(graph, "bias", &[WIDTH]));
    let output = graph.matmul(x, w).unwrap();
    graph.plus(output, b).unwrap()
}

fn add_ragged_input(graph: &mut Graph, name: &str) -> Value {
    graph.input(name, Type::new(DType::F32, [Dim::ragged(name), WIDTH.into()])).unwrap()
}

fn get_op_names(graph: &Graph) -> Vec<&str> {
    graph.nodes().iter().filter_map(|node| Some(node.application()?.op.name())).collect()
}

fn assert_close(a: &[f32], b: &[f32], tolerance: f32) {
    assert!(a.len() == b.len() && a.iter().zip(b).all(|(a, b)| (a - b).abs() <= tolerance), "{a:?}\n{b:?}");
}

/// Builds a graph with one input, applies `pass`, asserts that the outputs are preserved, and returns the new graph.
fn check_pass(build: impl Fn(&mut Graph, Value) -> Vec<Value>, pass: impl Fn(&Graph) -> Result<Graph>) -> Graph {
    let mut graph = Graph::new();
    let x = add_ragged_input(&mut graph, "x");
    for (index, value) in build(&mut graph, x).into_iter().enumerate() {
        graph.output(&format!("y{index}"), value).unwrap();
    }
    let (transformed, mut extents) = (pass(&graph).unwrap(), Extents::default());
    *extents.sequences_mut("x") = Sequences::from_lengths([2, 3]);
    let run = |graph| {
        interpret(graph, &[create_random_tensor(&[5, WIDTH], 99)], &extents, &mut InterpreterState::default()).unwrap()
    };
    for (a, b) in run(&graph).iter().zip(run(&transformed)) {
        assert_close(a.cast(DType::F32).as_slice(), b.cast(DType::F32).as_slice(), 1e-3);
    }
    assert_eq!(graph.outputs().len(), transformed.outputs().len());
    transformed
}

fn fuse_and_fold(graph: &Graph) -> Result<Graph> {
    fold_constants(&fuse_linear_layers(graph, |name| if name == "up" { Precision::Int8 } else { Precision::F32 })?)
}

#[test]
fn dead_code_is_removed_and_live_code_is_kept() {
    let build = |graph: &mut Graph, x| {
        add_dense_layer(graph, "unread", x);
        vec![graph.apply(Unary::Exp, &[x]).unwrap()]
    };
    let transformed = check_pass(build, remove_dead_code);
    assert_eq!((get_op_names(&transformed), transformed.nodes().len()), (vec!["unary"], 2));
}

#[test]
fn only_equal_ops_on_equal_inputs_merge() {
    let build = |graph: &mut Graph, x| {
        let firsts = [Unary::Exp, Unary::Exp, Unary::Neg].map(|op| graph.apply(op, &[x]).unwrap());
        firsts.map(|first| graph.apply(Activation::Tanh, &[first]).unwrap()).into()
    };
    assert_eq!(
        get_op_names(&check_pass(build, merge_common_subexpressions)),
        ["unary", "unary", "activation", "activation"]
    );
}

#[test]
fn constants_fold_into_one_that_keeps_their_names() {
    let build = |graph: &mut Graph, x| {
        let (a, b) = (add_weights(graph, "a", &[WIDTH]), add_weights(graph, "b", &[WIDTH]));
        let sum = graph.plus(a, b).unwrap();
        let scale = graph.apply(Unary::Exp, &[sum]).unwrap();
        vec![graph.times(x, scale).unwrap()]
    };
    let transformed = check_pass(build, fold_constants);
    assert_eq!((get_op_names(&transformed), transformed.nodes().len()), (vec!["binary"], 3));
    assert_eq!(transformed.as_constant(transformed.nodes()[1].value()).unwrap().name, "a+b");
}

#[test]
fn folding_skips_nodes_above_the_element_budget() {
    let mut graph = Graph::new();
    graph.constant("stores nothing", Tensor::zeros(DType::F32, [1 << 30, 0]));
    // Zero-initialized memory is allocated lazily, and this test never touches it.
    for (name, len) in [("huge", 1 << 31), ("first", 40 << 20), ("second", 41 << 20), ("small", 2)] {
        let zeros = graph.apply(Zeros { dims: vec![Dim::Fixed(len)] }, &[]).unwrap();
        let head = graph.apply(Slice::new(0, 0..1), &[zeros]).unwrap();
        graph.output(name, head).unwrap();
    }
    let transformed = fold_constants(&graph).unwrap();
    let is_folded = transformed.outputs().iter().map(|&(_, value)| transformed.as_constant(value).is_some());
    assert_eq!(Vec::from_iter(is_folded), [false, true, false, true]);
}

#[test]
fn import_handles_deep_dependency_paths() {
    let mut graph = Graph::new();
    let x = add_ragged_input(&mut graph, "x");
    let last = (0..50_000).fold(x, |x, _| graph.apply(Unary::Neg, &[x]).unwrap());
    let mut rewriter = Rewriter::new(&graph);
    assert_eq!(rewriter.import(last).unwrap(), last);
}

#[test]
fn gated_block_fuses_into_three_linears() {
    let build = |graph: &mut Graph, x| {
        let (gate, up) = (add_dense_layer(graph, "gate", x), add_dense_layer(graph, "up", x));
        let gate = graph.apply(Activation::Swish, &[gate]).unwrap();
        let hidden = graph.times(up, gate).unwrap();
        let down = add_dense_layer(graph, "down", hidden);
        vec![graph.plus(x, down).unwrap()]
    };
    let transformed = check_pass(build, fuse_and_fold);
    let linears: Vec<_> = transformed.nodes().iter().filter_map(Node::op::<Linear>).cloned().collect();
    let linear = |activation, combine, precision| Linear { bias: true, activation, combine, precision };
    assert_eq!(get_op_names(&transformed).len(), 3);
    assert_eq!(linears[0], linear(Some(Activation::Swish), None, Precision::F32));
    assert_eq!(linears[1], linear(None, Some(Binary::Mul), Precision::Int8));
    assert_eq!(linears[2], linear(None, Some(Binary::Add), Precision::F32));
}

#[test]
fn linear_with_two_uses_is_not_fused_with_activation() {
    let build = |graph: &mut Graph, x| {
        let y = add_dense_layer(graph, "w", x);
        vec![y, graph.apply(Activation::Relu, &[y]).unwrap()]
    };
    assert_eq!(get_op_names(&check_pass(build, fuse_and_fold)), ["linear", "activation"]);
}

#[test]
fn top_k_fuses_with_its_linear() {
    let build = |graph: &mut Graph, x| {
        let (scores, positions) = (add_dense_layer(graph, "w", x), graph.apply(Positions, &[x]).unwrap());
        let (zero, two) = (graph.constant("", Tensor::scalar(0)), graph.constant("", Tensor::scalar(2)));
        let zeros = graph.times(positions, zero).unwrap();
        let counts = graph.plus(zeros, two).unwrap();
        graph.apply_all(TopK { max_top_k: 2.into(), banned_ids: vec![1, 4] }, &[scores, counts], Vec::new()).unwrap()
    };
    assert_eq!(get_op_names(&check_pass(build, fuse_and_fold)), ["positions", "binary", "binary", "linear_top_k"]);
}

#[test]
fn sibling_linears_of_equal_precision_are_merged() {
    let build = |graph: &mut Graph, x| ["q", "up", "k", "v"].map(|name| add_dense_layer(graph, name, x)).into();
    let transformed = check_pass(build, |graph| fold_constants(&merge_sibling_linears(&fuse_and_fold(graph)?)?));
    assert_eq!(get_op_names(&transformed), ["linear", "slice", "slice", "slice", "linear"]);
}

#[test]
fn table_is_converted_to_f16_only_if_in_range_and_lookup_only() {
    for (scale, also_summed, expected) in [(1.0, false, DType::F16), (1e6, false, DType::F32), (1.0, true, DType::F32)]
    {
        let build = |graph: &mut Graph, x| {
            let table = graph.constant("table", Tensor::from_fn([3, WIDTH], |index| scale * index as f32 / 30.0));
            let positions = graph.apply(Positions, &[x]).unwrap();
            let sum = also_summed.then(|| graph.plus(table, table).unwrap());
            sum.into_iter().chain([graph.apply(Lookup, &[table, positions]).unwrap()]).collect()
        };
        assert_eq!(check_pass(build, convert_tables_to_f16).nodes()[1].types[0].dtype, expected);
    }
}

/// A decoder block over an encoded source, with `causal` self-attention.
fn build_encoder_decoder(causal: bool) -> Graph {
    let mut graph = Graph::new();
    let (source, target) = (add_ragged_input(&mut graph, "source"), add_ragged_input(&mut graph, "target"));
    let attend = |graph: &mut Graph, causal, queries, memory| {
        let inputs = [
            add_dense_layer(graph, "q", queries),
            add_dense_layer(graph, "k", memory),
            add_dense_layer(graph, "v", memory),
        ];
        graph.apply(Attention { head_count: 2, scale: 0.5, causal }, &inputs).unwrap()
    };
    let encoded = attend(&mut graph, false, source, source);
    let positions = graph.apply(Positions, &[target]).unwrap();
    let positions = graph.apply(Sinusoids { width: WIDTH, exponent_divisor: 3 }, &[positions]).unwrap();
    let x = graph.plus(target, positions).unwrap();
    let x = attend(&mut graph, causal, x, x);
    let y = attend(&mut graph, false, x, encoded);
    graph.output("y", y).unwrap();
    graph
}

#[test]
fn incremental_steps_of_any_size_match_full_sequence() {
    let graph = build_encoder_decoder(true);
    let (source, target, mut extents) =
        (create_random_tensor(&[3, WIDTH], 1), create_random_tensor(&[6, WIDTH], 2), Extents::default());
    *extents.sequences_mut("source") = Sequences::from_lengths([3]);
    *extents.sequences_mut("target") = Sequences::from_lengths([6]);
    let expected =
        interpret(&graph, &[source.clone(), target.clone()], &extents, &mut InterpreterState::default()).unwrap();

    let Incremental { context, step } = make_incremental(&graph, &["source"]).unwrap();
    assert_eq!(
        get_op_names(&step).iter().filter(|&&op| op == "matmul").count(),
        4,
        "the matmuls on the source must not be in the step graph"
    );
    let (mut state, mut extents, mut actual) = (InterpreterState::default(), Extents::default(), Vec::new());
    extents.sequences_mut("source").push(3, &[7, 2, 5]);
    interpret(&context, &[source], &extents, &mut state).unwrap();
    for tokens in [0..1, 1..4, 4..6] {
        let mut extents = Extents::default();
        extents.sequences_mut("source").push(0, &[7, 2, 5]);
        extents.sequences_mut("target").push(tokens.len(), &[9, 0, 4, 3, 8, 1][..tokens.end]);
        let x = Tensor::new([tokens.len(), WIDTH], &target.as_slice::<f32>()[tokens.start * WIDTH..tokens.end * WIDTH]);
        actual.extend_from_slice(interpret(&step, &[x], &extents, &mut state).unwrap()[0].as_slice());
    }
    assert_close(&actual, expected[0].as_slice(), 1e-6);
}

#[test]
fn make_incremental_rejects_non_causal_self_attention() {
    let error = make_incremental(&build_encoder_decoder(false), &["source"]).unwrap_err();
    assert!(error.to_string().contains("must be causal"), "{error}");
}

#[test]
fn expose_matmuls_skips_batched_and_integer_weights() -> Result<()> {
    for (dtype, shape, expected_count) in
        [(DType::F32, &[4, 4][..], 1), (DType::F32, &[3, 4, 4], 0), (DType::I32, &[4, 4], 0)]
    {
        let mut graph = Graph::new();
        let x = graph.input("x", Type::new(dtype, [5, 2, 4]))?;
        let weights = graph.constant("w", Tensor::zeros(dtype, shape));
        let sweep = Sweep { states: &[], scanned: &[x], captured: &[weights], reverse: false };
        let results = graph.sweep(sweep, |body, step| Ok(vec![body.matmul(step.scanned[0], step.captured[0])?]))?;
        graph.output("y", results[0])?;
        let exposed = expose_matmuls(&graph)?;
        let matmul_count = exposed.nodes().iter().filter(|node| node.op::<MatMul>().is_some()).count();
        assert_eq!(matmul_count, expected_count, "{dtype}{shape:?}");
    }
    Ok(())
}
