//! Each tiny model's unfused graph reproduces the scores of Marian or transformers.

mod common;

use std::fs;

use serde::Deserialize;
use tolka_graph::ops::{CacheRead, CacheWrite, Linear, LinearTopK};
use tolka_graph::{Extents, InterpreterState, Sequences, Source, Tensor, interpret};
use tolka_models::{Model, open};

use common::get_fixture_path;

#[derive(Deserialize)]
struct Expected {
    model: String,
    to: Option<String>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    source: String,
    target: String,
    log_prob: f64,
}

/// Scores all the cases in one ragged batch.
fn compute_log_probs(model: &Model, expected: &Expected) -> Vec<f64> {
    let prefix = model.spec.languages.build_prefix(None, expected.to.as_deref()).unwrap();
    let to_i32 = |ids: Vec<u32>| ids.into_iter().map(|id| id as i32);
    let (mut sources, mut targets): (Vec<Vec<i32>>, Vec<Vec<i32>>) = Default::default();
    for case in &expected.cases {
        sources.push(to_i32(prefix.encode(&model.sources[0], &case.source)).collect());
        targets.push(
            [model.spec.decoding.as_ref().unwrap().start]
                .into_iter()
                .chain(to_i32(model.target.as_ref().unwrap().encode(&case.target)))
                .collect(),
        );
    }
    let mut extents = Extents::default();
    let inputs = [("source", &sources), ("target", &targets)].map(|(name, lines)| {
        *extents.sequences_mut(name) = Sequences::from_lengths(lines.iter().map(Vec::len));
        let ids = lines.concat();
        Tensor::new([ids.len()], ids)
    });
    let logits = interpret(&model.graph, &inputs, &extents, &mut InterpreterState::default()).unwrap().remove(0);

    let mut rows = logits.as_slice::<f32>().chunks(logits.shape()[1]);
    let mut log_prob = |id: i32| {
        let row = rows.next().unwrap();
        f64::from(row[id as usize]) - row.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln()
    };
    let eos = model.spec.decoding.as_ref().unwrap().eos as i32;
    targets.iter().map(|ids| ids[1..].iter().copied().chain([eos]).map(&mut log_prob).sum()).collect()
}

fn assert_scores_match_reference(name: &str) {
    let directory = get_fixture_path(name);
    let expected: Expected = serde_json::from_slice(&fs::read(directory.join("expected.json")).unwrap()).unwrap();
    let model = open(&directory.join(&expected.model)).unwrap();
    for (case, actual) in expected.cases.iter().zip(compute_log_probs(&model, &expected)) {
        assert!((actual - case.log_prob).abs() < 1e-3, "{:?}: {actual}, not {}", case.source, case.log_prob);
    }

    let mut weights = Vec::new();
    for node in model.graph.nodes() {
        let fused = node.op::<Linear>().is_some() || node.op::<LinearTopK>().is_some();
        assert!(!fused && node.op::<CacheWrite>().is_none() && node.op::<CacheRead>().is_none());
        if let Source::Constant(constant) = &node.source
            && constant.tensor.shape().len() == 2
            && !constant.name.contains("embed_positions")
        {
            assert!(!weights.contains(&constant.tensor.bytes()), "{} is in the graph twice", constant.name);
            weights.push(constant.tensor.bytes());
        }
    }
}

macro_rules! fixtures {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            assert_scores_match_reference(&stringify!($name).replace('_', "-"));
        }
    )*};
}

fixtures!(marian_spm, marian_prenorm, marian_tied_layers, marian_highway, marian_legacy, opus_zip);
fixtures!(hf_marian, hf_marian_pickle, t5, flan_t5);

#[test]
fn search_defaults_come_from_model_files() {
    let search = |name| {
        let config = open(&get_fixture_path(name)).unwrap().spec.decoding.unwrap().search;
        (config.beam(), [config.normalize(), config.word_penalty(), config.max_length_factor()], config.max_output)
    };
    assert_eq!(search("marian-highway"), (12, [0.0, 0.0, 3.0], None));
    assert_eq!(search("marian-spm"), (4, [0.6, 0.25, 3.0], None));
    // A forced EOS token takes the last position.
    for (name, tokens) in [("hf-marian", 62), ("hf-marian-pickle", 62), ("t5", 63)] {
        assert_eq!(search(name), (4, [1.0, 0.0, 3.0], Some(tokens)), "{name}");
    }
}

#[test]
fn banned_ids_and_position_limits_come_from_model_files() {
    let model = |name| open(&get_fixture_path(name)).unwrap();
    assert_eq!(model("marian-spm").spec.decoding.as_ref().unwrap().banned, [1]);
    assert_eq!(model("marian-prenorm").spec.decoding.as_ref().unwrap().banned, [1, 22, 23, 24, 25, 26, 27, 28, 29]);
    let marian_mt = model("hf-marian");
    assert_eq!(
        marian_mt.spec.decoding.as_ref().unwrap().banned,
        [marian_mt.target.as_ref().unwrap().find_id("<pad>").unwrap()]
    );
    assert_eq!((marian_mt.spec.max_positions, model("t5").spec.max_positions), (Some(128), None));
}

#[test]
fn model_lists_accessed_files() {
    let files = open(&get_fixture_path("flan-t5")).unwrap().files;
    for name in ["config.json", "model.safetensors", "tokenizer.json", "spiece.model"] {
        assert!(files.iter().any(|file| file.ends_with(name)), "{name} is not in {files:?}");
    }
}
