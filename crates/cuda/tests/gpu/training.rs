//! Training, on the GPU and on the CPU.

use std::fs;
use std::sync::atomic::AtomicBool;

use serde_json::{Value as Json, json};
use tolka_cpu::CpuBackend;
use tolka_models::{Description, Factory, Format, Model, Usage};
use tolka_runtime::Batch;
use tolka_runtime::optimizer::{Optimizer, OptimizerStep};
use tolka_runtime::training_state::{
    AccumulationMode, GradientPass, StateArray, TrainingSetup, TrainingState, WeightLayout,
};
use tolka_train::{Job, SingleProcess, TrainConfig};

use super::fixtures::{list_training_variants, merge_options, open_model};
use super::*;

const ARRAYS: [StateArray; 4] =
    [StateArray::FirstMoment, StateArray::SecondMoment, StateArray::Ema, StateArray::QuantizationError];
const ADAM: Optimizer = Optimizer::Adam { beta1: 0.9, beta2: 0.98, epsilon: 0.01, weight_decay: 0.1 };

/// Three examples, with every input that the model takes.
fn build_batch(model: &Model, seed: u64) -> Batch {
    let (mut batch, mut rng) = (Batch::default(), fastrand::Rng::with_seed(seed));
    let sequence_inputs =
        [("source", [4, 2, 9]), ("source2", [3, 3, 1]), ("source3", [1, 2, 2]), ("target", [3, 8, 7])];
    for (name, lengths) in sequence_inputs {
        batch.insert_sequences(name, &lengths.map(|len| Vec::from_iter((0..len).map(|_| rng.i32(0..7)))));
    }
    for (name, size) in [("images", 3), ("masked", 4), ("longest_source", 9)] {
        batch.extents.set_size(name, size);
    }
    for (input, _) in model.graph.inputs().iter().filter(|(input, _)| !input.trainable) {
        let (name, shape) = (&*input.name, batch.extents.resolve_shape(&input.ty).unwrap());
        match input.ty.dtype {
            DType::F32 => batch.insert(name, Tensor::from_fn(shape, |_| rng.f32())),
            DType::I32 if sequence_inputs.iter().all(|sequence_input| sequence_input.0 != name) => {
                batch.insert(name, Tensor::from_fn(shape, |_| rng.i32(0..2) * i32::from(!name.contains("segments"))));
            }
            _ => {}
        }
    }
    batch
}

/// Creates a training state in which the third weight is frozen.
fn create_training_state(backend: &dyn Backend, model: &Model, precision: Precision) -> Box<dyn TrainingState> {
    let training = model.training.as_ref().unwrap();
    let (weights, graphs) = (training.weights.clone(), [&model.graph, &training.validation]);
    let layout = WeightLayout::new(&weights, (0..weights.len()).rev().map(|weight| (weight, weight == 2)));
    backend
        .create_training_state(TrainingSetup {
            graphs,
            precision,
            thread_count: 1,
            weights,
            layout,
            arrays: ARRAYS.into(),
        })
        .unwrap()
}

/// Runs one update on two micro-batches, with an all-reduce that doubles the gradient. Returns the losses, the gradient
/// norm and the arrays.
fn run_update(
    state: &mut dyn TrainingState,
    model: &Model,
    (optimizer, levels): (Optimizer, Option<f32>),
) -> Vec<Vec<f32>> {
    let (before, mut scalars) = (state.read_array(StateArray::Weights).unwrap(), Vec::new());
    let double = |values: &mut [f32]| values.iter_mut().for_each(|value| *value *= 2.0);
    for (key, accumulation) in [(1, AccumulationMode::Replace), (2, AccumulationMode::Add)] {
        let all_reduce = (accumulation == AccumulationMode::Add).then_some(&double as _);
        let loss = state
            .compute_gradients(GradientPass { batch: &build_batch(model, key), key, accumulation, all_reduce })
            .unwrap();
        scalars.extend([loss.loss, loss.label_count]);
    }
    let norm = state.compute_gradient_norm().unwrap();
    let scale = norm.recip() as f32;
    state
        .apply_optimizer_step(OptimizerStep {
            optimizer,
            learning_rate: 0.1,
            gradient_scale: scale,
            bias_correction: [10.0, 50.0],
            ema_rate: 0.5,
            quantization_levels: levels,
        })
        .unwrap();
    let loss = state.compute_validation_loss(&build_batch(model, 3)).unwrap();
    scalars.extend([norm, loss.loss, loss.label_count]);
    let after = state.read_array(StateArray::Weights).unwrap();
    let changes = after.as_slice::<f32>().iter().zip(before.as_slice::<f32>()).map(|(after, before)| after - before);
    let arrays = ARRAYS.map(|array| state.read_array(array).unwrap().as_slice().to_vec());
    scalars.into_iter().map(|scalar| vec![scalar as f32]).chain([changes.collect()]).chain(arrays).collect()
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32, label: impl Debug) {
    let compute_norm = |values: &mut dyn Iterator<Item = f32>| values.map(|x| x * x).sum::<f32>().sqrt();
    let error = compute_norm(&mut actual.iter().zip(expected).map(|(a, b)| a - b));
    let expected_norm = compute_norm(&mut expected.iter().copied());
    assert!(
        actual.len() == expected.len() && error <= tolerance * expected_norm,
        "{label:?} has an error of {error} at an expected norm of {expected_norm}"
    );
}

fn compare_with_cpu(model: &Model, precision: Precision, update: (Optimizer, Option<f32>)) {
    let actual = run_update(&mut *create_training_state(&*GPU, model, precision), model, update);
    let expected =
        run_update(&mut *create_training_state(&CpuBackend::detect().unwrap(), model, Precision::F32), model, update);
    for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        assert_close(actual, expected, if precision == Precision::F32 { 1e-3 } else { 0.08 }, index);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn marian_model_types_train_like_cpu() {
    let factory = Factory::default();
    let types = factory.types().iter().filter(|row| row.format == Format::Marian).map(|row| row.name);
    check_each(types, |name| compare_with_cpu(&open_model(name, &json!({})), Precision::F32, (ADAM, None)));
}

#[test]
#[ignore = "needs a GPU"]
fn cells_losses_and_families_train_like_cpu() {
    check_each(list_training_variants(), |(name, options)| {
        compare_with_cpu(&open_model(name, options), Precision::F32, (ADAM, None))
    });
}

#[test]
#[ignore = "needs a GPU"]
fn bf16_and_all_optimizers_agree_with_cpu() {
    check_each(["transformer", "s2s"], |name| {
        compare_with_cpu(&open_model(name, &json!({"dim-emb": 64})), Precision::Bf16, (ADAM, None))
    });
    let updates = [(Optimizer::Sgd, None), (Optimizer::Adagrad { epsilon: 0.01 }, None), (ADAM, Some(3.0))];
    check_each(updates, |&update| compare_with_cpu(&open_model("transformer", &json!({})), Precision::F32, update));
}

/// Trains a model in `directory` with the option `overrides`, and returns its weights.
fn train_model(backend: &dyn Backend, precision: Precision, directory: &Path, overrides: Json) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(14);
    let mut line = || (0..rng.usize(20..40)).map(|_| format!("w{} ", rng.u8(..50))).collect::<String>() + "\n";
    let [corpus, model, vocabulary_path] = ["corpus", "model.npz", "words.yml"].map(|name| directory.join(name));
    fs::write(&corpus, (0..400).map(|_| line()).collect::<String>()).unwrap();
    let options = json!({
        "type": "transformer", "model": model, "train-sets": [corpus, corpus],
        "vocabs": [vocabulary_path, vocabulary_path], "seed": 1,
        "dim-emb": 64, "transformer-heads": 2, "transformer-dim-ffn": 1024, "exponential-smoothing": 0.1,
        "learn-rate": 0.1, "optimizer": "sgd", "mini-batch": 200,
    });
    let job = Job {
        config: &TrainConfig::from_options(&merge_options(options, &overrides)).unwrap(),
        factory: &Factory::default(),
        backend,
        precision,
        thread_count: 1,
        transport: &SingleProcess,
        translate: &|_, _| unreachable!("nothing is validated"),
        observer: &|_| (),
        on_start: &|| (),
        stop: &AtomicBool::new(false),
    };
    job.run().unwrap();
    let weights = Factory::default().open(&Description {
        options: merge_options(json!({"vocabs": [vocabulary_path, vocabulary_path]}), &json!({})),
        ..Description::new(model, Usage::Training)
    });
    weights.unwrap().training.unwrap().weights.iter().flat_map(|weight| weight.as_slice().to_vec()).collect()
}

#[test]
#[ignore = "needs a GPU"]
fn resumed_training_is_bit_identical() {
    let [uninterrupted, resumed] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let run = |directory: &Path, updates: u64| {
        train_model(
            &*GPU,
            Precision::Bf16,
            directory,
            json!({"after-batches": updates, "optimizer": "adam", "learn-rate": 0.001, "transformer-dropout": 0.1}),
        )
    };
    let halfway = run(resumed.path(), 3);
    let end = run(uninterrupted.path(), 6);
    assert!(end != halfway && end == run(resumed.path(), 6));
}

#[test]
#[ignore = "needs a GPU"]
fn oversized_batch_is_split_into_micro_batches() {
    // The hidden layers of one batch alone take 100 MB.
    let [limited, unlimited] = [Some(60 << 20), None].map(|limit| {
        train_model(
            &open_backend(limit),
            Precision::F32,
            tempfile::tempdir().unwrap().path(),
            json!({"after-batches": 2}),
        )
    });
    assert_close(&limited, &unlimited, 1e-5, "the model");
}
