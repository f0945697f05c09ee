//! Error handling: missing devices, unsupported ops, corrupt caches and out-of-memory conditions.

use std::fs;
use std::sync::Arc;

use tolka_engine::EngineLimits;
use tolka_graph::ops::{MaxPoolIndices, Unary, Window};
use tolka_models::{Description, Factory, Usage};
use tolka_runtime::Error;
use tolka_search::{
    AlignmentConfig, DecoderPlan, EncoderInput, GenerationConfig, Request, StopCriteria, add_selection,
};

use super::*;

fn build_negation_graph() -> Graph {
    let mut graph = Graph::new();
    let x = add_ragged_input(&mut graph, "x", "t", 1024);
    let y = graph.apply(Unary::Neg, &[x]).unwrap();
    graph.output("y", y).unwrap();
    graph
}

#[test]
fn open_reports_missing_driver_or_device() {
    let error = CudaBackend::open(CudaOptions { device: 999, ..CudaOptions::default() }).err().unwrap().to_string();
    assert!(error.contains("no NVIDIA driver") || error.contains("no device cuda:999"), "{error}");
}

#[test]
#[ignore = "needs a GPU"]
fn load_rejects_op_without_kernel() {
    let mut graph = Graph::new();
    let x = graph.input("x", Type::new(DType::F32, [1, 4, 4, 2])).unwrap();
    let indices = graph.apply(MaxPoolIndices { window: Window::square(2), column_major: false }, &[x]).unwrap();
    graph.output("indices", indices).unwrap();
    let error = GPU.load_plan(vec![graph], Precision::F32).err().unwrap();
    assert_eq!(error.to_string(), "the CUDA backend cannot run max_pool_indices: it has no kernel");
}

#[test]
#[ignore = "needs a GPU"]
fn executor_is_usable_after_out_of_memory() {
    let backend = open_backend(Some(20 << 20));
    let (mut harness, rng) = (
        ComparisonHarness::with_backend(&backend, vec![build_negation_graph()], Precision::F32, 0.0),
        &mut fastrand::Rng::with_seed(9),
    );
    harness.compare_random(rng, &build_extents("t", &[4]));
    let result = harness.run_on_gpu(0, &[Tensor::zeros(DType::F32, [4000, 1024])], &build_extents("t", &[4000]));
    assert!(matches!(result, Err(Error::OutOfMemory)));
    harness.compare_random(rng, &build_extents("t", &[4]));
}

#[test]
#[ignore = "needs a GPU"]
fn kernel_cache_persists_and_recompiles_corrupt_files() {
    let directory = tempfile::tempdir().unwrap();
    let open_and_run = || {
        let options = CudaOptions { kernel_cache: Some(directory.path().into()), ..CudaOptions::default() };
        let mut harness = ComparisonHarness::with_backend(
            &CudaBackend::open(options).unwrap(),
            vec![build_negation_graph()],
            Precision::F32,
            0.0,
        );
        harness.compare_random(&mut fastrand::Rng::with_seed(10), &build_extents("t", &[2]));
        let file = fs::read_dir(directory.path()).unwrap().next().unwrap().unwrap();
        (file.path(), file.metadata().unwrap().modified().unwrap())
    };
    let (path, modified_time) = open_and_run();
    assert_eq!(open_and_run().1, modified_time);
    let cubin = fs::read(&path).unwrap();
    fs::write(&path, &cubin[..cubin.len() / 2]).unwrap();
    open_and_run();
    assert_eq!(fs::read(&path).unwrap().len(), cubin.len());
}

#[test]
#[ignore = "needs a GPU"]
fn engine_completes_all_requests_under_memory_limit() {
    let description = Description::new(Path::new(FIXTURES).join("marian-spm"), Usage::Translation);
    let mut model = Factory::default().open(&description).unwrap();
    let decoding = model.spec.decoding.unwrap();
    add_selection(&mut model.graph, &decoding.banned).unwrap();
    let config = Arc::new(GenerationConfig { beam: Some(4), normalize: Some(1.0), ..GenerationConfig::default() });
    let request = |line: u32| Request {
        encoder_inputs: vec![EncoderInput::Tokens((0..300).map(|index| 2 + (line + index) % 40).collect())],
        prompt_tokens: vec![decoding.start],
        stop_criteria: StopCriteria { eos_ids: vec![decoding.eos], min_length: 0, max_length: 12 },
        config: config.clone(),
        ..Request::default()
    };
    let compute_scores = |memory_limit| {
        let backend = open_backend(memory_limit);
        let lowered = backend.lower(&model.graph, &Precision::F32.into()).unwrap();
        let plan = DecoderPlan::load(&backend, &lowered, Precision::F32, &decoding.banned, AlignmentConfig::default())
            .unwrap();
        let engine = plan.start_engine(EngineLimits { threads: 4.try_into().ok(), max_batch_size: None }).unwrap();
        let pending = engine.submit((0..300).map(request).collect()).unwrap();
        pending.into_iter().map(|pending| Some(pending.wait().ok()?[0].score)).collect::<Vec<_>>()
    };
    // The sources alone fill 34 MB of KV cache, and the limit fits only two of the four workers.
    let (limited, unlimited) = (compute_scores(Some(20 << 20)), compute_scores(None));
    assert!(
        limited.iter().zip(&unlimited).all(|(limited, unlimited)| (limited.unwrap() - unlimited.unwrap()).abs() < 1e-3)
    );
    assert!(compute_scores(Some(1 << 20)).iter().all(Option::is_none));
}
