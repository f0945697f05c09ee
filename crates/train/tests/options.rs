//! The conversion of Marian's options to a `TrainConfig`.

use std::path::PathBuf;

use serde_json::{Value, json};
use tolka_runtime::optimizer::Optimizer;
use tolka_train::config::{BatchLimit, FieldSource, Metric, ShuffleMode};
use tolka_train::{Interval, IntervalUnit, Result, TrainConfig};

fn apply_options(config: TrainConfig, options: Value) -> Result<TrainConfig> {
    config.apply_options(options.as_object().unwrap())
}

fn parse_options(options: Value) -> TrainConfig {
    apply_options(TrainConfig::default(), options).unwrap()
}

#[test]
fn options_override_only_their_own_fields() {
    let mut base = TrainConfig { seed: Some(1), ..TrainConfig::default() };
    base.limits.max_epochs = 3;
    base.schedule.learning_rate = 0.5;
    base.batching.limit = BatchLimit::SourceTokens(1000);
    base.data.sentencepiece.max_line_count = 7;
    let options = json!({
        "after-batches": "20", "learn-rate": null, "mini-batch": 8, "seed": 0, "valid-metrics": ["chrf", "bleu"],
        "save-freq": "1e,2kt", "valid-freq": [], "sentencepiece-options": "--split_digits",
    });
    let mut expected = TrainConfig { seed: None, ..base.clone() };
    expected.limits.max_updates = 20;
    expected.batching.batch_size = 8;
    expected.validation.metrics = vec![Metric::CHRF, Metric::BLEU];
    expected.checkpointing.intervals =
        vec![Interval::from_epochs(1), Interval { count: 2000, unit: IntervalUnit::Labels }];
    expected.data.sentencepiece.split_digits = true;
    assert_eq!(apply_options(base, options).unwrap(), expected);
}

#[test]
fn only_keys_without_a_field_become_model_settings() {
    let base = parse_options(json!({ "dim-emb": 16, "enc-depth": 2 }));
    let config = apply_options(base, json!({ "dim-emb": 32, "enc-depth": null, "clip-norm": 0, "workspace": 9 }));
    assert_eq!(json!(config.unwrap().model.settings), json!({ "dim-emb": 32, "enc-depth": 2 }));
}

#[test]
fn switches_have_priority_over_the_options_that_they_replace() {
    let options = json!({
        "mini-batch-words": 50, "mini-batch-fit": true, "workspace": 100, "shuffle": "batches", "no-shuffle": true,
    });
    let batching = parse_options(options).batching;
    assert_eq!((batching.limit, batching.shuffle), (BatchLimit::WorkspaceMegabytes(100.0), ShuffleMode::None));
}

#[test]
fn number_names_a_field_only_in_a_tsv_corpus() {
    let parse_source =
        |files: Value| parse_options(json!({ "train-sets": files, "data-weighting": 2 })).data.loss_weights;
    assert_eq!(parse_source(json!("stdin")), Some(FieldSource::TsvField(2)));
    assert_eq!(parse_source(json!(["en", "de"])), Some(FieldSource::File(PathBuf::from("2"))));
}

#[test]
fn hyperparameters_are_kept_only_for_the_same_optimizer() {
    let base = parse_options(json!({ "optimizer-params": [0.8, 0.98] }));
    let select = |name: &str| apply_options(base.clone(), json!({ "optimizer": name })).unwrap().optimizer.algorithm;
    assert_eq!(select("adam"), Optimizer::Adam { beta1: 0.8, beta2: 0.98, epsilon: 1e-8, weight_decay: 0.0 });
    assert_eq!(select("adagrad"), Optimizer::Adagrad { epsilon: 1e-8 });
}

#[test]
fn error_names_the_key_and_the_cause() {
    for (key, value, cause) in [
        ("mini-batch", json!(0), "0 is not between 1 and"),
        ("max-length", json!(0), "0 is not between 1 and"),
        ("learn-rate", json!(-1), "-1 is not a number of at least 0"),
        ("clip-norm", json!([]), "expected a value"),
        ("exponential-smoothing", json!(2), "2 is not a number from 0 to 1"),
        ("optimizer-params", json!([1]), "Adam needs betas below 1"),
        ("quantize-bits", json!(1), "expected 0, or 2 to 24"),
        ("shuffle", json!("all"), "\"all\" is not one of data, batches, none"),
        ("lr-decay-inv-sqrt", json!(["1e", "2u"]), "expected one or two intervals in the same unit"),
        ("overwrite", json!("maybe"), "invalid type"),
    ] {
        let message = apply_options(TrainConfig::default(), json!({ key: value })).unwrap_err().to_string();
        assert!(message.starts_with(&format!("the options: `{key}`: {cause}")), "{message}");
    }
}
