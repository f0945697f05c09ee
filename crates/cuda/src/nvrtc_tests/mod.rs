//! Generates the kernels of every model family and op without a device, and compiles them with NVRTC.
//!
//! `.ci/run` runs this test with `libnvrtc` on `LD_LIBRARY_PATH`. If `TOLKA_PTX_DIRECTORY` is set, the test writes the
//! source and the PTX of each kernel there, so that two revisions can be compared.

mod backend;
#[path = "../../tests/gpu/fixtures.rs"]
#[allow(dead_code, reason = "only the GPU tests read a fixture's target language")]
mod fixtures;
#[path = "../../tests/gpu/gradients.rs"]
mod gradients;
mod unsupported;

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::json;
use tolka_graph::ops::Precision;
use tolka_models::{Description, Factory, Format, Model, Usage};
use tolka_runtime::optimizer::{Optimizer, OptimizerStep};
use tolka_runtime::training_state::WeightLayout;
use tolka_runtime::{Backend, lower_training_graphs};
use tolka_search::{AlignmentConfig, DecoderPlan, ScoringPlan, add_selection};

use self::backend::RecordingBackend;
use self::fixtures::{FIXTURES, Fixture, OTHER_FIXTURES, load_fixtures, open_model};
use crate::driver::compiler::map_in_parallel;
use crate::driver::nvrtc::Nvrtc;
use crate::kernels::optimizer::{self, OptimizerArrays};
use crate::kernels::{collect_kernels, get_kernel_table};
use crate::training_state::locate_weights_and_gradients;

/// Hopper, for which kernels include the code for dependent launches.
const COMPUTE_CAPABILITY: i32 = 90;
/// The CUDA backend resolves every other precision to bf16.
const PRECISIONS: [Precision; 2] = [Precision::F32, Precision::Bf16];

/// Plans `fixture` for each inference usage that it supports.
fn record_inference(backend: &RecordingBackend, fixture: &Fixture) {
    let usages = Usage::ALL.into_iter().filter(|&usage| usage != Usage::Training);
    let open_usage = |usage| {
        let options = serde_json::from_value(fixture.options.clone()).unwrap();
        let description = Description { models: fixture.models.clone(), usage, options, ..Description::default() };
        Some((usage, Factory::default().open(&description).ok()?))
    };
    let models = Vec::from_iter(usages.filter_map(open_usage));
    assert!(!models.is_empty(), "{fixture:?} supports no usage");
    for (usage, model) in &models {
        for precision in PRECISIONS {
            load_inference_plan(backend, model, *usage, precision)
                .unwrap_or_else(|error| panic!("{fixture:?}, {usage}, {precision:?}: {error}"));
        }
    }
}

/// A decoder's plan has the steps of greedy search, beam search, sampling and alignment.
fn load_inference_plan(
    backend: &RecordingBackend,
    model: &Model,
    usage: Usage,
    precision: Precision,
) -> Result<(), Box<dyn std::error::Error>> {
    let mut graph = model.graph.clone();
    if !matches!(usage, Usage::Translation | Usage::Scoring) {
        backend.load_plan(vec![backend.lower(&graph, &precision.into())?], Precision::F32)?;
        return Ok(());
    }
    let decoding = model.spec.decoding.as_ref().ok_or("the model has no decoder")?;
    add_selection(&mut graph, &decoding.banned)?;
    let lowered = backend.lower(&graph, &precision.into())?;
    if usage == Usage::Scoring {
        ScoringPlan::load(backend, &lowered, AlignmentConfig::default())?;
    } else {
        DecoderPlan::load(backend, &lowered, precision, &decoding.banned, AlignmentConfig::default())?;
    }
    Ok(())
}

fn record_training(backend: &RecordingBackend, model: &Model) {
    let training = model.training.as_ref().unwrap();
    let layout = WeightLayout::new(&training.weights, (0..training.weights.len()).map(|index| (index, false)));
    for precision in PRECISIONS {
        let graphs = lower_training_graphs(backend, [&model.graph, &training.validation], precision).unwrap();
        backend.record_graphs(&graphs, Precision::F32, &locate_weights_and_gradients(&graphs[0], &layout)).unwrap();
    }
}

/// Addresses and step parameters are kernel arguments, so their values do not affect the source.
fn record_optimizers(backend: &RecordingBackend) {
    use tolka_graph::DType::{Bf16, F32};
    let range = &(0..64);
    let sums = [(&[][..], F32), (&[0], F32), (&[0], Bf16), (&[0, 0], F32)];
    let mut launches = Vec::from(sums.map(|(terms, dtype)| optimizer::build_array_sum(range, terms, (0, dtype))));
    launches.push(optimizer::build_sum_of_squares(range, 0, 0));
    launches.extend(optimizer::build_quantization(range, 3.0, [0; 3]));
    for (optimizer, moments) in [
        (Optimizer::Sgd, [None, None]),
        (Optimizer::Adagrad { epsilon: 0.01 }, [Some(0), None]),
        (Optimizer::Adam { beta1: 0.9, beta2: 0.98, epsilon: 0.01, weight_decay: 0.1 }, [Some(0), Some(0)]),
    ] {
        let step = OptimizerStep {
            optimizer,
            learning_rate: 0.1,
            gradient_scale: 1.0,
            bias_correction: [1.0; 2],
            ema_rate: 0.5,
            quantization_levels: None,
        };
        launches.extend([None, Some(0)].map(|ema| {
            optimizer::build_optimizer_step(range, step, &OptimizerArrays { weights: 0, gradients: 0, moments, ema })
        }));
    }
    backend.record_kernels(collect_kernels(&launches));
}

fn record_op_cases(backend: &RecordingBackend) {
    let mut cases = gradients::GradientCases::new();
    gradients::add_elementwise_cases(&mut cases);
    gradients::add_shape_and_reduction_cases(&mut cases);
    gradients::add_pooling_and_im2col_cases(&mut cases);
    gradients::add_matmul_norm_and_loss_cases(&mut cases);
    gradients::add_attention_cases(&mut cases);
    gradients::add_tensor_core_attention_cases(&mut cases);
    gradients::add_scan_cases(&mut cases);
    for (precision, graph) in cases {
        backend.load_plan(vec![backend.lower_for_training(&graph, precision).unwrap()], Precision::F32).unwrap();
    }
}

fn record_all_kernels() -> RecordingBackend {
    let backend = RecordingBackend::default();
    let mut inference_fixtures = load_fixtures(FIXTURES);
    inference_fixtures.extend(fixtures::load_factory_fixtures());
    for directory in ["ctranslate2", "families", "multilingual", "recurrent"] {
        inference_fixtures.extend(load_fixtures(Path::new(OTHER_FIXTURES).join(directory)));
    }
    map_in_parallel(&inference_fixtures, |fixture| record_inference(&backend, fixture));

    let factory = Factory::default();
    let marian_types = factory.types().iter().filter(|row| row.format == Format::Marian);
    let mut training_models = Vec::from_iter(marian_types.map(|row| (row.name, json!({}))));
    training_models.extend(fixtures::list_training_variants());
    map_in_parallel(&training_models, |(name, options)| record_training(&backend, &open_model(name, options)));
    record_optimizers(&backend);
    record_op_cases(&backend);
    backend
}

fn assert_complete_coverage(backend: &RecordingBackend) {
    let (sources, table_ops) = (backend.sources.lock().unwrap(), backend.table_ops.lock().unwrap());
    let paths = fs::read_dir("src/kernels").unwrap().map(|entry| entry.unwrap().path());
    let mut files = Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|extension| extension == "cu")));
    assert!(!files.is_empty());
    files.retain(|path| {
        let text = fs::read_to_string(path).unwrap();
        !sources.keys().any(|source| source.contains(&text))
    });
    assert!(files.is_empty(), "no generated kernel includes {files:?}");
    let ops = Vec::from_iter(get_kernel_table().iter().map(|row| row.0).filter(|name| !table_ops.contains(name)));
    assert!(ops.is_empty(), "no kernel was generated for the ops {ops:?}");
}

#[test]
#[ignore = "needs NVRTC"]
fn every_generated_kernel_compiles() {
    let (nvrtc, backend) = (Nvrtc::load().unwrap(), record_all_kernels());
    assert_complete_coverage(&backend);
    let sources = Vec::from_iter(backend.sources.into_inner().unwrap().into_iter().enumerate());
    println!("compiling {} distinct kernels", sources.len());
    let dump_directory = env::var_os("TOLKA_PTX_DIRECTORY").map(PathBuf::from);
    dump_directory.iter().for_each(|directory| fs::create_dir_all(directory).unwrap());
    let results = map_in_parallel(&sources, |(index, (source, name))| {
        let dump = |extension: &str, text: &str| {
            if let Some(directory) = &dump_directory {
                fs::write(directory.join(format!("{name}-{index:04}.{extension}")), text).unwrap();
            }
        };
        dump("cu", source);
        let program =
            nvrtc.compile(source, COMPUTE_CAPABILITY).map_err(|error| format!("{name}-{index:04}: {error}"))?;
        assert!(program.read_cubin().unwrap().starts_with(b"\x7fELF"), "{name} has no cubin");
        let ptx = program.read_ptx().unwrap();
        assert!(ptx.contains(&format!(".entry {name}(")), "the source of {name} defines no such kernel");
        dump("ptx", &ptx);
        Ok::<_, String>(())
    });
    let errors = Vec::from_iter(results.into_iter().filter_map(Result::err));
    assert!(errors.is_empty(), "{} kernels do not compile. The first is {}", errors.len(), errors[0]);
}
