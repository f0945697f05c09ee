//! The inspection reports, on a graph whose figures are easy to derive, and on models.

use std::path::Path;

use tolka::Precision;
use tolka::graph::ops::Activation;
use tolka::graph::{DType, Dim, Graph, Tensor, Type};
use tolka::inspect::{Inspection, Sizes, dot};
use tolka_models::Usage;

use super::create_disabled_cache;

/// Four layers of `relu(x · w + b)`, 8 wide.
fn inspect_mlp() -> Inspection {
    let mut graph = Graph::new();
    let mut x = graph.input("in \"x\"", Type::new(DType::F32, [Dim::symbolic("n"), 8.into()])).unwrap();
    for layer in 0..4 {
        let w = graph.constant(&format!("w{layer}"), Tensor::from_fn([8, 8], |index| (index + layer) as f32 / 99.0));
        let b = graph.constant(&format!("b{layer}"), Tensor::from_fn([8], |index| (index + layer) as f32));
        x = graph.matmul(x, w).and_then(|projected| graph.plus(projected, b)).unwrap();
        x = graph.apply(Activation::Relu, &[x]).unwrap();
    }
    graph.output("y", x).unwrap();
    Inspection::builder(graph).precision(Precision::Bf16).threads(1).cache(create_disabled_cache()).build().unwrap()
}

#[test]
fn summary_counts_parameters_and_ops() {
    let expected = "usage: raw\nparameters: 288 (1.2 kB)\nops: 4 activation, 4 binary, 4 matmul\n\n\
        input   type\nin \"x\"  f32[n, 8]\n\noutput  type\ny       f32[n, 8]\n";
    assert_eq!(inspect_mlp().summary().to_string(), expected);
}

#[test]
fn passes_run_from_source_graph_to_compiled_graph() {
    let (inspection, mut seen) = (inspect_mlp(), Vec::new());
    inspection.passes(|pass, graph| seen.push((pass, graph.to_string()))).unwrap();
    assert_eq!(seen[0], ("source", inspection.graph().to_string()));
    assert_eq!(seen.iter().find(|(_, text)| text.contains("linear(")).unwrap().0, "fuse_linear_layers");
    assert_eq!(seen.last().unwrap().1, inspection.compile().unwrap().runner().graph().to_string());
}

#[test]
fn dot_output_collapses_repeated_layers() {
    let dot_source = dot(inspect_mlp().graph());
    assert_eq!(
        ["label=\"× 4\"", "matmul\\nw0", "dashed", "w1"].map(|part| dot_source.matches(part).count()),
        [1, 1, 1, 0]
    );
    assert!(dot_source.contains(r#"in \"x\""#) && dot_source.matches("->").count() == 5, "{dot_source}");
}

#[test]
fn memory_and_operation_counts_scale_with_input_sizes() {
    let compilation = inspect_mlp().compile().unwrap();
    let mut bindings = compilation.sample(&Sizes::from([("n".into(), 10)])).unwrap();
    let memory = compilation.memory(&mut bindings).unwrap();
    assert_eq!((memory.buffers.len(), memory.arena, memory.unshared), (2, 2 * 10 * 8 * 4, 4 * 10 * 8 * 4));

    let profile = compilation.profile(&mut bindings).unwrap();
    let [linear] = &profile.ops[..] else { panic!("{profile}") };
    assert_eq!((linear.op, linear.precision, linear.nodes), ("linear", Some(Precision::Bf16), 4));
    assert_eq!(linear.operations, f64::from(4 * 2 * 10 * 8 * 8));
    assert!(compilation.sample(&Sizes::from([("m".into(), 1)])).unwrap_err().to_string().contains(r#"["n"]"#));
}

#[test]
fn inspection_selects_default_usage_per_model() {
    for (name, usage, precision) in [
        ("factory/firefox", Usage::Translation, Precision::Int8),
        ("families/gpt2", Usage::Translation, Precision::F32),
        ("families/bert-sentences", Usage::Embedding, Precision::Int8),
        ("families/distilbert-classifier", Usage::Classification, Precision::F32),
        ("factory/mnist-lenet.npz", Usage::Classification, Precision::F32),
    ] {
        let model = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
        let inspection = Inspection::builder(model).threads(1).cache(create_disabled_cache()).build().unwrap();
        let compilation = inspection.compile().unwrap();
        let layers = compilation.layers();
        assert_eq!((inspection.summary().usage, layers.usual), (usage, precision), "{name}");
        let memory = compilation.memory(&mut compilation.sample(&Sizes::new()).unwrap()).unwrap();
        assert!(!layers.layers.is_empty() && memory.buffers.iter().all(|buffer| buffer.bytes > 0), "{name}");
    }
}
