//! ONNX models that PyTorch exported or that were written by hand, whose expected outputs come from ONNX Runtime.

use std::fs;
use std::path::{Path, PathBuf};

use tolka::graph::{DType, Extents, Graph, InterpreterState, Registry, Runner, Tensor, interpret, text};
use tolka_formats::Package;

use crate::{create_disabled_cache, get_shared_fixture_root};

const EXPORTED: [&str; 6] = ["bert-11", "bert-17", "bert-20", "t5-14", "gpt2-14", "llama-23"];
const OTHER_MODELS: [&str; 8] = ["quantized", "external", "sizes", "control", "masks", "breaks", "halves", "wraps"];

fn get_fixture_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/onnx")
}

fn get_model_path(name: &str) -> PathBuf {
    get_fixture_root().join(format!("{name}.onnx"))
}

/// The inputs and the expected outputs of each run.
fn load_runs(name: &str, graph: &Graph) -> Vec<[Vec<Tensor>; 2]> {
    let arrays = Package::open(&get_fixture_root()).unwrap().open_weights(&format!("{name}.npz")).unwrap();
    let run = |run: usize| {
        let array = |key: &str| arrays.get(&format!("{run}/{key}")).ok();
        let inputs = graph.inputs().iter().map(|(input, _)| array(&input.name)).collect::<Option<_>>()?;
        Some([inputs, (0..graph.outputs().len()).map(|index| array(&index.to_string()).unwrap()).collect()])
    };
    let runs: Vec<_> = (0..).map_while(run).collect();
    assert!(!runs.is_empty());
    runs
}

fn run_model(runner: &Runner, inputs: &[Tensor]) -> tolka::Result<Vec<Tensor>> {
    runner.call(runner.inputs().map(|input| &input.name).zip(inputs.iter().cloned()))
}

#[track_caller]
fn assert_close(name: &str, actual: &[Tensor], expected: &[Tensor]) {
    for (actual, expected) in actual.iter().zip(expected) {
        assert_eq!((actual.dtype(), actual.shape()), (expected.dtype(), expected.shape()), "{name}");
        let [actual, expected] = [actual, expected].map(|tensor| tensor.cast(DType::F64));
        let mut pairs = actual.as_slice::<f64>().iter().zip(expected.as_slice::<f64>());
        assert!(pairs.all(|(a, b)| (a - b).abs() < 1e-4), "{name}: {actual:?} is not {expected:?}");
    }
}

#[test]
fn one_plan_matches_onnx_runtime_for_every_shape() {
    for name in EXPORTED.into_iter().chain(OTHER_MODELS) {
        let runner = Runner::builder(get_model_path(name)).cache(create_disabled_cache()).threads(2).build().unwrap();
        // Repeating the first shape detects any stale size from a previous run.
        let runs = load_runs(name, runner.graph());
        for [inputs, expected] in runs.iter().chain(&runs[..1]) {
            assert_close(name, &run_model(&runner, inputs).unwrap(), expected);
        }
    }
}

#[test]
fn imported_graph_round_trips_through_text_and_interprets_correctly() {
    for name in EXPORTED.into_iter().chain(OTHER_MODELS) {
        let mut tensors = Vec::new();
        let source = text::print(&tolka_onnx::import(&get_model_path(name)).unwrap(), &mut tensors);
        let graph = text::parse(&source, &tensors, &Registry::builtin()).unwrap();
        assert_eq!(text::print(&graph, &mut tensors), source);
        for [inputs, expected] in load_runs(name, &graph) {
            assert_close(
                name,
                &interpret(&graph, &inputs, &Extents::default(), &mut InterpreterState::default()).unwrap(),
                &expected,
            );
        }
    }
}

#[test]
fn attention_norms_and_activations_are_fused() {
    for name in EXPORTED.into_iter().chain(["quantized"]) {
        let listing = tolka_onnx::import(&get_model_path(name)).unwrap().to_string();
        for fused in ["dense_attention(", "norm(", "activation("] {
            assert!(listing.contains(fused), "{name} lacks {fused}\n{listing}");
        }
        for unfused in ["softmax(", "\"erf\"", "\"tanh\"", "\"sigmoid\"", "\"sqrt\"", "bind_sizes("] {
            assert!(!listing.contains(unfused), "{name} has {unfused}\n{listing}");
        }
    }
    assert_eq!(
        tolka_onnx::import(&get_model_path("masks")).unwrap().to_string().matches("dense_attention(").count(),
        2
    );
}

#[test]
fn inconsistent_inputs_are_rejected_and_runner_stays_usable() {
    let runner = Runner::builder(get_model_path("sizes")).cache(create_disabled_cache()).build().unwrap();
    let rows = |count: usize| Tensor::zeros(DType::F32, [count, 3]);
    for (b, shape, reason) in
        [(3, [-1, 3], "do not agree"), (2, [5, 5], "cannot be reshaped"), (2, [1 << 40; 2], "limit")]
    {
        let error = run_model(&runner, &[rows(2), rows(b), rows(1), Tensor::new::<i64>([2], shape)]).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
    let [inputs, expected] = load_runs("sizes", runner.graph()).remove(0);
    assert_close("sizes", &run_model(&runner, &inputs).unwrap(), &expected);
}

#[test]
fn size_product_that_overflows_int32_is_rejected() {
    let runner = Runner::builder(get_model_path("wraps")).cache(create_disabled_cache()).build().unwrap();
    let error = run_model(&runner, &[Tensor::zeros(DType::F32, [216])]).unwrap_err().to_string();
    assert!(error.contains("n * n * n * n does not fit in an int32"), "{error}");
}

#[track_caller]
fn assert_rejected(path: &Path, reason: &str) {
    let error = tolka_onnx::import(path).unwrap_err().to_string();
    assert!(error.starts_with(path.to_str().unwrap()) && error.contains(reason), "{error}");
}

#[test]
fn invalid_model_is_rejected_with_cause() {
    assert_rejected(&get_model_path("bad-cycle"), "the graph has a cycle");
    assert_rejected(&get_model_path("bad-huge"), "f32[1000000, 1000000] is larger than the limit");
    assert_rejected(&get_model_path("bad-overflow"), "larger than the limit");
    assert_rejected(&get_model_path("bad-undefined"), "`z` is not defined");
    assert_rejected(&get_model_path("bad-unsupported"), "not supported: Det, StringSplit, own.Thing");
    assert_rejected(&get_model_path("bad-attribute"), "attribute `leak` is not supported");
    assert_rejected(&get_model_path("bad-split"), "Split");
    assert_rejected(&get_model_path("bad-doubling"), "more than 500000 nodes");
    assert_rejected(&get_model_path("bad-constants"), "expands to more than 512 MiB");
    assert_rejected(&get_model_path("bad-groups"), "group count 100000 exceeds the limit");
}

#[test]
fn external_data_must_be_complete_and_inside_model_directory() {
    let root = tempfile::tempdir().unwrap();
    let (model, data_path) = (root.path().join("inner/model.onnx"), root.path().join("inner/external.data"));
    let (bytes, data) =
        (fs::read(get_model_path("external")).unwrap(), fs::read(get_fixture_root().join("external.data")).unwrap());
    fs::create_dir(root.path().join("inner")).unwrap();
    fs::write(root.path().join("other.data"), &data).unwrap();
    for location in ["../other.data", "/a/other.data"] {
        let mut moved = bytes.clone();
        for index in (0..bytes.len()).filter(|&index| bytes[index..].starts_with(b"external.data")) {
            moved[index..][..location.len()].copy_from_slice(location.as_bytes());
        }
        fs::write(&model, moved).unwrap();
        assert_rejected(&model, "is outside the model's directory");
    }
    fs::write(&model, bytes).unwrap();
    assert_rejected(&model, "external.data");
    fs::write(&data_path, &data[..data.len() - 1]).unwrap();
    assert_rejected(&model, "are beyond the");
    #[cfg(unix)]
    {
        fs::remove_file(&data_path).unwrap();
        std::os::unix::fs::symlink("../other.data", &data_path).unwrap();
        assert_rejected(&model, "leads outside the model's directory");
    }
}

#[test]
fn corrupt_file_does_not_panic() {
    let (directory, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(6));
    for name in ["sizes", "control"] {
        let (bytes, inputs) = (
            fs::read(get_model_path(name)).unwrap(),
            load_runs(name, &tolka_onnx::import(&get_model_path(name)).unwrap()).remove(0),
        );
        for round in 0..300 {
            let (mut corrupt, file) = (bytes.clone(), directory.path().join(format!("{name}{round}.onnx")));
            if round < 40 {
                fs::write(&file, &bytes[..rng.usize(..bytes.len())]).unwrap();
                assert!(tolka_onnx::import(&file).is_err());
                continue;
            }
            corrupt[rng.usize(..bytes.len())] ^= 1 << rng.u8(..8);
            fs::write(&file, corrupt).unwrap();
            if let Some(runner) = tolka_onnx::import(&file).ok().and_then(|graph| Runner::builder(graph).build().ok()) {
                let _ = run_model(&runner, &inputs[0]);
            }
        }
    }
}

#[test]
fn docs_list_supported_operators() {
    let docs = fs::read_to_string(get_shared_fixture_root().join("../docs/onnx.md")).unwrap();
    let section = docs.split("## Operators").nth(1).unwrap().split("\n## ").next().unwrap();
    assert_eq!(Vec::from_iter(section.split('`').skip(1).step_by(2)), tolka_onnx::list_operators());
    assert!(section.contains(&tolka_onnx::list_operators().len().to_string()));
}
