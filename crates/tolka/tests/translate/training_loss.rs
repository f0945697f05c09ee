//! The training loss and gradients of every model type.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tolka_cpu::CpuBackend;
use tolka_graph::ops::Precision;
use tolka_graph::{DType, Tensor};
use tolka_models::{Description, Factory, Format, Model, Objective, Usage};
use tolka_runtime::{Batch, BatchLoss, Learner, Step};

fn get_fixture_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

fn open_for_training(path: PathBuf, options: Value) -> tolka_models::Result<Model> {
    let options = serde_json::from_value(options).unwrap();
    Factory::default().open(&Description { options, ..Description::new(path, Usage::Training) })
}

/// A tiny model of a Marian type, with no file and every kind of dropout.
fn create_model(type_name: &str, extra_options: Value) -> Model {
    let directory = get_fixture_root().join("factory");
    let stream_count = if type_name.contains("multi") { 3 } else { 2 };
    let vocabulary =
        |stream| directory.join(if type_name.starts_with("bert") && stream == 1 { "classes.yml" } else { "bert.txt" });
    let mut options = json!({
        "type": type_name, "vocabs": (0..stream_count).map(vocabulary).collect::<Vec<_>>(),
        "dim-vocabs": vec![7; stream_count],
        "dim-emb": 8, "dim-rnn": 8, "transformer-heads": 2, "transformer-dim-ffn": 8, "transformer-dim-aan": 8,
        "char-conv-filters-widths": [1, 2], "char-conv-filters-num": [3, 4], "char-stride": 2, "char-highway": 1,
        "tied-embeddings-all": true, "label-smoothing": 0.1, "dropout-rnn": 0.1, "dropout-src": 0.1, "dropout-trg": 0.1,
        "transformer-dropout": 0.1, "transformer-dropout-attention": 0.1, "transformer-dropout-ffn": 0.1, "seed": 3,
    });
    options.as_object_mut().unwrap().extend(extra_options.as_object().unwrap().clone());
    open_for_training(directory.join("new.npz"), options).unwrap_or_else(|error| panic!("{type_name}: {error}"))
}

/// Three examples, repeated `repeat_count` times, with every input that the model takes.
fn create_batch(model: &Model, repeat_count: usize) -> Batch {
    let (mut batch, mut rng) = (Batch::default(), fastrand::Rng::with_seed(5));
    for (name, lengths) in
        [("source", [4, 2, 5]), ("source2", [3, 3, 1]), ("source3", [1, 2, 2]), ("target", [3, 5, 2])]
    {
        let sequences =
            lengths.repeat(repeat_count).into_iter().map(|len| (0..len).map(|_| rng.i32(0..7)).collect::<Vec<_>>());
        batch.insert_sequences(name, &sequences.collect::<Vec<_>>());
    }
    [("images", 3), ("masked", 4), ("longest_source", 5)]
        .iter()
        .for_each(|&(name, size)| batch.extents.set_size(name, size));
    for (input, _) in model.graph.inputs().iter().filter(|(input, _)| !input.trainable) {
        let shape = batch.extents.resolve_shape(&input.ty).unwrap();
        match (input.ty.dtype, &*input.name) {
            (_, "links") => {
                batch.insert("links", Tensor::from_fn(shape, |index| f32::from(index % 5 == 0 || index % 15 == 1)))
            }
            (DType::F32, name) => batch.insert(name, Tensor::from_fn(shape, |_| rng.f32())),
            (DType::I32, name) if name.contains("segments") => batch.insert(name, Tensor::zeros(DType::I32, shape)),
            (DType::I32, name) if name.contains("labels") || name.contains("masked") => {
                batch.insert(name, Tensor::from_fn(shape, |_| rng.i32(0..2)));
            }
            _ => {}
        }
    }
    batch
}

struct TrainingRun {
    learner: Learner,
    weights: Vec<Tensor>,
    batch: Batch,
}

impl TrainingRun {
    fn new(model: &Model, precision: Precision, repeat_count: usize) -> Self {
        let training = model.training.as_ref().unwrap();
        let learner =
            Learner::new(&CpuBackend::detect().unwrap(), [&model.graph, &training.validation], precision).unwrap();
        assert!(learner.weights().iter().map(|weight| &weight.name).eq(model.parameters.iter().map(|item| &item.name)));
        Self { learner, weights: training.weights.clone(), batch: create_batch(model, repeat_count) }
    }

    fn compute_gradients(&mut self, key: u64) -> (BatchLoss, Vec<Tensor>) {
        let (step, mut gradients) = (Step { weights: &self.weights, batch: &self.batch, key }, Vec::new());
        (self.learner.gradients(&step, &mut gradients, |_, _| ()).unwrap(), gradients)
    }
}

fn iter_values(tensors: &[Tensor]) -> impl Iterator<Item = f64> {
    tensors.iter().flat_map(Tensor::as_slice::<f32>).map(|&x| f64::from(x))
}

fn compute_l2_norm(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|x| x * x).sum::<f64>().sqrt()
}

/// The finite-difference slope of the loss along the gradient must equal the gradient's L2 norm.
#[track_caller]
fn assert_gradient_matches_finite_difference(name: &str, model: &Model) {
    let mut run = TrainingRun::new(model, Precision::F32, 1);
    let ((loss, gradients), start) = (run.compute_gradients(1), run.weights.clone());
    let slope = compute_l2_norm(iter_values(&gradients));
    let step_size = 1e-3 * loss.loss / slope;
    let [above, below] = [step_size, -step_size].map(|step_size| {
        let perturb = |(weight, gradient): (&Tensor, &Tensor)| {
            let (weight, gradient, shape) = (weight.as_slice::<f32>(), gradient.as_slice::<f32>(), weight.shape());
            Tensor::from_fn(shape, |index| weight[index] + (step_size / slope) as f32 * gradient[index])
        };
        run.weights = start.iter().zip(&gradients).map(perturb).collect();
        run.compute_gradients(1).0.loss
    });
    let measured = (above - below) / (2.0 * step_size);
    assert!((measured / slope - 1.0).abs() < 0.02, "{name}: the slope is {measured}, not {slope}");
    assert!(run.learner.compute_loss(&run.weights, &run.batch).unwrap().loss > 0.0, "{name}");
}

#[test]
fn gradient_check_passes_for_every_marian_type() {
    for model_type in Factory::default().types().iter().filter(|model_type| model_type.format == Format::Marian) {
        let small = get_fixture_root().join(format!("factory/{}.npz", model_type.name));
        let model = if model_type.name.starts_with("mnist") {
            open_for_training(small, json!({})).unwrap()
        } else {
            create_model(model_type.name, json!({}))
        };
        assert_gradient_matches_finite_difference(model_type.name, &model);
    }
}

#[test]
fn gradient_check_passes_for_every_cell_and_loss() {
    for cell in ["gru-nematus", "lstm", "mlstm", "tanh", "relu"] {
        assert_gradient_matches_finite_difference(
            cell,
            &create_model("s2s", json!({"enc-cell": cell, "dec-cell": cell, "layer-normalization": true})),
        );
    }
    for (type_name, options) in [
        ("transformer", json!({"transformer-decoder-autoreg": "rnn", "dec-cell": "ssru"})),
        ("transformer", json!({"transformer-decoder-autoreg": "average-attention", "transformer-pool": true})),
        (
            "transformer",
            json!({"guided-alignment": "links", "guided-alignment-weight": 2, "data-weighting": "weights"}),
        ),
        ("s2s", json!({"guided-alignment": "links", "guided-alignment-weight": 2, "multi-loss-type": "scaled"})),
        ("bert", json!({"multi-loss-type": "mean"})),
        ("transformer", json!({"train-embedder-rank": [0.2, 5], "tsv-fields": 3})),
    ] {
        assert_gradient_matches_finite_difference(&options.to_string(), &create_model(type_name, options));
    }
}

#[test]
fn gradient_check_passes_for_every_hugging_face_family() {
    for name in ["t5", "flan-t5", "hf-marian", "hf-marian-pickle"] {
        assert_gradient_matches_finite_difference(
            name,
            &open_for_training(crate::get_shared_fixture_root().join(name), json!({})).unwrap(),
        );
    }
    for (name, options) in [
        ("bart", json!({})),
        ("gpt2", json!({})),
        ("distilbert-classifier", json!({})),
        ("bert-sentences", json!({"num_labels": 3})),
        ("mpnet-sentences", json!({"train-embedder-rank": 0.3})),
    ] {
        assert_gradient_matches_finite_difference(
            name,
            &open_for_training(get_fixture_root().join("families").join(name), options).unwrap(),
        );
    }
}

#[test]
fn gradients_depend_on_dropout_key_and_not_thread_count() {
    for (type_name, precision) in [("transformer", Precision::Bf16), ("s2s", Precision::F32)] {
        let mut run = TrainingRun::new(&create_model(type_name, json!({"dim-emb": 128, "dim-rnn": 64})), precision, 20);
        let single_threaded = run.compute_gradients(1);
        assert_ne!(run.compute_gradients(2).0, single_threaded.0);
        run.learner.set_thread_count(3);
        assert!(run.compute_gradients(1) == single_threaded, "{type_name}");
    }
}

#[test]
fn bf16_gradients_are_close_to_f32() {
    let model = create_model("transformer", json!({"dim-emb": 64}));
    let [exact, rounded] = [Precision::F32, Precision::Bf16]
        .map(|precision| TrainingRun::new(&model, precision, 4).compute_gradients(1).1);
    assert!(
        compute_l2_norm(iter_values(&exact).zip(iter_values(&rounded)).map(|(a, b)| a - b))
            < 0.02 * compute_l2_norm(iter_values(&exact))
    );
}

/// With every weight at zero, all logits, attention weights and vectors are equal, so each loss has a closed form.
#[test]
fn losses_at_zero_weights_match_closed_form() {
    let (token_loss, class_loss) = (7_f64.ln(), 3_f64.ln());
    // Each label's links share a weight of 1, and sources have 4, 2 and 5 tokens. There are 10 + 4 links.
    let alignment = 0.5 * (3.0 * 4_f64.ln() + 5.0 * 2_f64.ln() + 2.0 * 5_f64.ln());
    let guided = json!({"guided-alignment": "links", "guided-alignment-weight": 0.5});
    let ranking_loss = |negative_count: f64| 3.0 * 2.0 * (1.0 + negative_count * 0.3_f64.exp()).ln();
    for (type_name, options, expected) in [
        ("transformer", guided.clone(), [10.0 * token_loss + alignment, 17.0]),
        ("s2s", guided, [10.0 * token_loss + alignment, 17.0]),
        ("bert", json!({"dim-vocabs": [7, 3]}), [4.0 * token_loss + 3.0 * class_loss, 7.0]),
        ("bert", json!({"dim-vocabs": [7, 3], "multi-loss-type": "scaled"}), [4.0 * (token_loss + class_loss), 4.0]),
        ("bert", json!({"dim-vocabs": [7, 3], "multi-loss-type": "mean"}), [token_loss + class_loss, 1.0]),
        ("laser", json!({}), [ranking_loss(3.0), 3.0]),
        ("laser", json!({"tsv-fields": 3}), [ranking_loss(1.0), 3.0]),
        ("laser", json!({"train-embedder-rank": [0.3, 10]}), [ranking_loss(10.0), 3.0]),
    ] {
        let mut run = TrainingRun::new(&create_model(type_name, options.clone()), Precision::F32, 1);
        run.weights.iter_mut().for_each(|weight| weight.bytes_mut().fill(0));
        let BatchLoss { loss, label_count, .. } = run.compute_gradients(1).0;
        assert!(
            (loss - expected[0]).abs() < 1e-3 && label_count == expected[1],
            "{type_name} {options}: {loss} for {label_count}"
        );
    }
}

#[test]
fn initial_weights_match_marian_shapes_and_ranges() {
    let options = json!({"dim-emb": 64, "enc-depth": 4, "transformer-depth-scaling": true});
    let model = create_model("transformer", options.clone());
    let training = model.training.as_ref().unwrap();
    assert_eq!(training.objective, Objective::Tokens);
    for (name, shape, max_value) in [
        ("Wemb", [7, 64], (3.0_f64 / 64.0).sqrt()),
        ("encoder_l4_self_Wq", [64, 64], (6.0_f64 / 128.0).sqrt() / 2.0),
        ("encoder_l1_self_bq", [1, 64], 0.0),
        ("encoder_l1_self_Wo_ln_scale", [1, 64], 1.0),
    ] {
        let weight = &training.weights[model.parameters.iter().position(|item| item.name == name).unwrap()..][..1];
        assert_eq!(weight[0].shape(), shape);
        assert!((0.97 * max_value..=max_value).contains(&iter_values(weight).fold(0.0, f64::max)), "{name}");
    }
    assert!(create_model("transformer", options).training.unwrap().weights == training.weights);
    let wemb = |seed| create_model("lm", json!({"seed": seed})).training.unwrap().weights.remove(0);
    assert!(wemb(1) != wemb(2));
}

#[test]
fn fine_tuning_uses_dropout_rate_from_config() {
    for (name, key) in [("mt5", "dropout_rate"), ("m2m-100", "dropout"), ("mbart-50", "dropout")] {
        let model =
            open_for_training(get_fixture_root().join("multilingual").join(name), json!({ key: 0.25 })).unwrap();
        let mut dropouts = model.graph.nodes().iter().filter_map(|node| node.op::<tolka_graph::ops::Dropout>());
        assert_eq!(dropouts.next().map(|dropout| dropout.rate), Some(0.25), "{name}");
    }
}
