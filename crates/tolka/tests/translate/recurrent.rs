//! Marian's recurrent types and blocks, compared with Marian's outputs for the same tiny models.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tolka::{PlanCache, Precision, ScoreOptions, Scorer, Translator};
use tolka_cpu::CpuBackend;
use tolka_graph::passes::make_incremental;
use tolka_graph::{Graph, Sequences, Tensor};
use tolka_models::{Description, Factory, Model, SOURCES, Usage};
use tolka_runtime::{Backend, Bindings, CacheAllocator, CacheSlot, Executor};

const TRANSLATORS: [&str; 10] = [
    "amun",
    "nematus",
    "s2s-deep",
    "s2s-lstm",
    "s2s-plain",
    "s2s-tanh",
    "transformer-aan",
    "transformer-rnn",
    "transformer-s2s",
    "transformer-ssru",
];
const OTHER_DECODERS: [&str; 4] = ["char-s2s", "lm", "multi-s2s", "shared-multi-s2s"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Case {
    source: String,
    source2: String,
    target: String,
    log_prob: f32,
    greedy: String,
    beam4: String,
    first_alignment: Vec<f32>,
    vector: Vec<f32>,
    similarity: f32,
}

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/recurrent").join(name)
}

fn create_disabled_cache() -> PlanCache {
    PlanCache::new(Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-plans"), 0)
}

fn load_cases(name: &str) -> Vec<Case> {
    #[derive(Deserialize)]
    struct Expected {
        cases: Vec<Case>,
    }
    serde_json::from_slice::<Expected>(&fs::read(get_fixture_path(name).join("expected.json")).unwrap()).unwrap().cases
}

/// A model in f32, with the ids of all its cases for each of its inputs.
struct ModelRun {
    lowered: Graph,
    inputs: Vec<(&'static str, Vec<Vec<i32>>)>,
    cases: Vec<Case>,
}

impl ModelRun {
    fn new(name: &str, usage: Usage) -> Self {
        let description = Description::new(get_fixture_path(name), usage);
        let (Model { graph, sources, target, .. }, cases) =
            (Factory::default().open(&description).unwrap(), load_cases(name));
        let mut inputs = Vec::new();
        for (index, vocabulary) in sources.iter().enumerate() {
            let ids = |case: &Case| {
                let line = [&case.source, if usage == Usage::Similarity { &case.target } else { &case.source2 }][index];
                vocabulary.encode(line).into_iter().chain([vocabulary.eos()]).map(|id| id as i32).collect()
            };
            inputs.push((SOURCES[index], cases.iter().map(ids).collect()));
        }
        if let Some(vocabulary) = target {
            let ids = |case: &Case| {
                [-1].into_iter().chain(vocabulary.encode(&case.target).iter().map(|&id| id as i32)).collect()
            };
            inputs.push(("target", cases.iter().map(ids).collect()));
        }
        Self { lowered: CpuBackend::detect().unwrap().lower(&graph, &Precision::F32.into()).unwrap(), inputs, cases }
    }

    /// Computes `output` for all the cases, in one batch of full sequences.
    fn run_full_sequences(&self, output: &str) -> Tensor {
        let mut bindings = Bindings::default();
        for (name, lines) in &self.inputs {
            *bindings.extents.sequences_mut(name) = Sequences::from_lengths(lines.iter().map(Vec::len));
            self.bind_ids(&mut bindings, name, &lines.concat());
        }
        create_executor(vec![self.lowered.clone()]).run(0, &mut bindings).unwrap();
        bindings.find(output).unwrap().1.clone()
    }

    fn bind_ids(&self, bindings: &mut Bindings, input: &str, ids: &[i32]) {
        bindings.prepare(self.lowered.placeholder(input).unwrap()).unwrap().as_mut_slice().copy_from_slice(ids);
    }

    fn targets(&self) -> &[Vec<i32>] {
        &self.inputs[self.inputs.len() - 1].1
    }
}

fn create_executor(graphs: Vec<Graph>) -> Box<dyn Executor> {
    CpuBackend::detect().unwrap().load_plan(graphs, Precision::F32).unwrap().create_executor().unwrap()
}

fn assert_close(name: &str, actual: &[f32], expected: &[f32], tolerance: f32) {
    let are_close =
        actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < tolerance);
    assert!(are_close, "{name}: {actual:?} is not {expected:?}");
}

#[test]
fn scores_match_reference() {
    for name in TRANSLATORS.into_iter().chain(OTHER_DECODERS) {
        let run = ModelRun::new(name, Usage::Scoring);
        let logits = run.run_full_sequences("logits");
        let mut rows = logits.as_slice::<f32>().chunks(logits.shape()[1]);
        let mut log_prob = |&id: &i32| {
            let row = rows.next().unwrap();
            row[id as usize] - row.iter().map(|logit| logit.exp()).sum::<f32>().ln()
        };
        let actual: Vec<f32> =
            run.targets().iter().map(|ids| ids[1..].iter().chain(&[0]).map(&mut log_prob).sum()).collect();
        assert_close(name, &actual, &run.cases.iter().map(|case| case.log_prob).collect::<Vec<_>>(), 1e-3);
    }
}

#[test]
fn search_results_match_marian() {
    for (name, beam) in
        TRANSLATORS.into_iter().chain(["multi-s2s", "shared-multi-s2s"]).flat_map(|name| [(name, 1), (name, 4)])
    {
        let (builder, cases) = (
            Translator::builder(get_fixture_path(name).to_str().unwrap()).raw(true).cache(create_disabled_cache()),
            load_cases(name),
        );
        let line = |case: &Case| format!("{}\t{}", case.source, case.source2).trim_end().to_owned();
        let translator = builder.precision(Precision::F32).beam(beam).build().unwrap();
        for (case, actual) in cases.iter().zip(translator.translate(cases.iter().map(line)).unwrap()) {
            assert_eq!(actual.text, *if beam == 1 { &case.greedy } else { &case.beam4 }, "{name} at beam {beam}");
        }
    }
}

#[test]
fn incremental_steps_match_full_sequence_logits() {
    let mut rng = fastrand::Rng::with_seed(1);
    for name in TRANSLATORS.into_iter().chain(OTHER_DECODERS) {
        let run = ModelRun::new(name, Usage::Scoring);
        let (full_logits, parts) =
            (run.run_full_sequences("logits"), make_incremental(&run.lowered, &SOURCES).unwrap());
        let (mut executor, mut bindings) = (create_executor(vec![parts.context, parts.step]), Bindings::default());
        let (sources, targets, vocab_size) =
            (&run.inputs[..run.inputs.len() - 1], run.targets(), full_logits.shape()[1]);
        let set_sources = |bindings: &mut Bindings, are_new: bool| {
            for (input, lines) in sources {
                let (sequences, mut rows) = (bindings.extents.sequences_mut(input), 0..);
                sequences.clear();
                for line in lines {
                    let history: Vec<u32> = rows.by_ref().take(line.len()).collect();
                    sequences.push(if are_new { line.len() } else { 0 }, &history);
                }
            }
        };
        set_sources(&mut bindings, true);
        sources.iter().for_each(|(input, lines)| run.bind_ids(&mut bindings, input, &lines.concat()));
        executor.run(0, &mut bindings).unwrap();
        set_sources(&mut bindings, false);

        let mut allocator = CacheAllocator::default();
        let mut slots: Vec<CacheSlot> = targets.iter().map(|_| allocator.create_slot()).collect();
        while slots.iter().zip(targets).any(|(slot, ids)| slot.rows().len() < ids.len()) {
            let (mut tokens, mut expected, mut row_offset) = (Vec::new(), Vec::<f32>::new(), 0);
            let sequences = bindings.extents.sequences_mut("target");
            sequences.clear();
            for (slot, ids) in slots.iter_mut().zip(targets) {
                // An unfinished sequence continues in a forked slot, sometimes from an earlier token.
                let cached_len = slot.rows().len();
                let start = cached_len.saturating_sub(usize::from(cached_len < ids.len() && rng.bool()));
                let (end, fork) = (ids.len().min(start + rng.usize(..5)), allocator.fork(slot));
                allocator.free(std::mem::replace(slot, fork));
                allocator.truncate(slot, start);
                allocator.extend(slot, end - start);
                sequences.push(end - start, slot.rows());
                tokens.extend(&ids[start..end]);
                expected.extend(
                    &full_logits.as_slice()[(row_offset + start) * vocab_size..(row_offset + end) * vocab_size],
                );
                row_offset += ids.len();
            }
            run.bind_ids(&mut bindings, "target", &tokens);
            executor.run(1, &mut bindings).unwrap();
            assert_close(name, bindings.find("logits").unwrap().1.as_slice(), &expected, 1e-4);
        }
    }
}

#[test]
fn alignments_match_marian() {
    for name in ["amun", "s2s-deep"] {
        let builder = Scorer::builder(get_fixture_path(name).to_str().unwrap()).cache(create_disabled_cache());
        let scorer = builder.with(ScoreOptions { alignment: true, ..ScoreOptions::default() }).build().unwrap();
        let cases = load_cases(name);
        let scores = scorer.score(cases.iter().map(|case| format!("{}\t{}", case.source, case.target))).unwrap();
        for (case, score) in cases.iter().zip(scores) {
            assert_close(name, &score.alignment.unwrap().weights[0], &case.first_alignment, 1e-4);
        }
    }
}

#[test]
fn ensemble_has_no_alignments_if_its_first_model_has_none() {
    for first in ["lm", "char-s2s"] {
        let builder = Scorer::builder(get_fixture_path(first).to_str().unwrap())
            .ensemble([get_fixture_path("amun").to_str().unwrap()]);
        let options = ScoreOptions { alignment: true, ..ScoreOptions::default() };
        let scores =
            builder.cache(create_disabled_cache()).with(options).build().and_then(|scorer| scorer.score(["red\trot"]));
        let message = scores.expect_err(first).to_string();
        assert!(message.contains("gives no alignments"), "{first}: {message}");
    }
}

#[test]
fn recurrent_matmul_with_outlier_channel_uses_higher_precision() {
    let translator = Translator::builder(get_fixture_path("s2s-outlier").to_str().unwrap())
        .raw(true)
        .cache(create_disabled_cache())
        .build()
        .unwrap();
    let precisions = translator.precisions();
    assert!(
        precisions.get_precision("decoder_cell1_U") > Precision::Int8
            && precisions.default_precision == Precision::Int8,
        "{precisions:?}"
    );
}

#[test]
fn laser_embeddings_and_similarities_match_marian() {
    for name in ["laser", "laser-sim"] {
        let run = ModelRun::new(name, Usage::Embedding);
        let expected: Vec<_> = run.cases.iter().flat_map(|case| case.vector.clone()).collect();
        assert_close(name, run.run_full_sequences("vectors").as_slice(), &expected, 1e-4);
        let expected: Vec<_> = run.cases.iter().map(|case| case.similarity).collect();
        assert_close(
            name,
            ModelRun::new(name, Usage::Similarity).run_full_sequences("similarity").as_slice(),
            &expected,
            1e-4,
        );
    }
}
