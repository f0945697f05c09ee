//! Decodes with a hand-built bigram model, whose logits are a row of a table plus the mean of the encoder's features.
//! The expected scores are products of the table's probabilities.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use tolka_cpu::CpuBackend;
use tolka_engine::{Engine, EngineLimits};
use tolka_generation::BeamRefill;
use tolka_graph::ops::{Attention, Binary, Lookup, Precision, Sampling};
use tolka_graph::{DType, Dim, Graph, Tensor, Type};
use tolka_runtime::Backend;
use tolka_search::{
    AlignmentConfig, DecoderPlan, EncoderInput, Error, GenerationConfig, Hypothesis, Request, ScoringPlan,
    ScoringRequest, StopCriteria, add_selection,
};

const VOCAB_SIZE: usize = 16;
const EOS: u32 = 1;
const END_OF_TURN: u32 = 2;
/// Each token with the probabilities of its successors. All other probabilities are negligible.
const BIGRAMS: [(u32, &[(u32, f32)]); 7] = [
    (0, &[(3, 0.6), (4, 0.4)]),
    (END_OF_TURN, &[(5, 1.0)]),
    (3, &[(END_OF_TURN, 0.5), (EOS, 0.3), (5, 0.2)]),
    (4, &[(EOS, 0.9), (5, 0.1)]),
    (5, &[(EOS, 1.0)]),
    (6, &[(EOS, 0.3), (END_OF_TURN, 0.28), (4, 0.22), (7, 0.2)]),
    (7, &[(EOS, 1.0)]),
];
const LIMITS: EngineLimits = EngineLimits { threads: std::num::NonZeroUsize::new(1), max_batch_size: None };

fn lower_model(backend: &CpuBackend) -> Graph {
    let mut logits = [[-40.0f32; VOCAB_SIZE]; VOCAB_SIZE];
    for (token, successors) in BIGRAMS {
        successors.iter().for_each(|&(next, probability)| logits[token as usize][next as usize] = probability.ln());
    }
    let mut graph = Graph::new();
    let features = graph.input("frames", Type::new(DType::F32, [Dim::ragged("frames"), VOCAB_SIZE.into()])).unwrap();
    let target = graph.input("target", Type::new(DType::I32, [Dim::ragged("target")])).unwrap();
    let table = graph.constant("bigrams", Tensor::new([VOCAB_SIZE; 2], logits.as_flattened()));
    let rows = graph.apply(Lookup, &[table, target]).unwrap();
    // With a scale of 0, every position gets the same weight.
    let attention = Attention { head_count: 1, scale: 0.0, causal: false };
    let mean = graph.apply(attention, &[rows, features, features]).unwrap();
    let logits = graph.apply(Binary::Add, &[rows, mean]).unwrap();
    graph.output("logits", logits).unwrap();
    add_selection(&mut graph, &[]).unwrap();
    backend.lower(&graph, &Precision::F32.into()).unwrap()
}

fn start_engine() -> Engine<Request> {
    let backend = CpuBackend::detect().unwrap();
    let plan = DecoderPlan::load(&backend, &lower_model(&backend), Precision::F32, &[], AlignmentConfig::default());
    plan.unwrap().start_engine(LIMITS).unwrap()
}

/// Features whose mean multiplies the probability of token 4 by `factor`. Only the last row is not zero.
fn build_features(row_count: usize, factor: f32) -> Vec<EncoderInput> {
    let last_index = (row_count - 1) * VOCAB_SIZE + 4;
    let element = |index| if index == last_index { factor.ln() * row_count as f32 } else { 0.0 };
    vec![EncoderInput::Features(Tensor::from_fn([row_count, VOCAB_SIZE], element))]
}

fn build_request(config: GenerationConfig) -> Request {
    Request {
        encoder_inputs: build_features(1, 1.0),
        prompt_tokens: vec![0],
        stop_criteria: StopCriteria { eos_ids: vec![EOS, END_OF_TURN], min_length: 0, max_length: 10 },
        config: Arc::new(config),
        ..Request::default()
    }
}

/// A greedy search, both beam searches and sampling.
fn build_request_per_strategy() -> [Request; 4] {
    let beam = GenerationConfig { beam: Some(2), n_best: Some(2), ..GenerationConfig::default() };
    let refilled = GenerationConfig { refill: Some(BeamRefill::default()), ..beam.clone() };
    let sampling =
        GenerationConfig { beam: Some(32), n_best: Some(32), sampling: Some(Sampling::default()), ..beam.clone() };
    [GenerationConfig::default(), beam, refilled, sampling].map(build_request)
}

fn decode<const N: usize>(requests: [Request; N]) -> [Vec<Hypothesis>; N] {
    let engine = start_engine();
    let mut pending = engine.submit(requests.into()).unwrap().into_iter();
    std::array::from_fn(|_| pending.next().unwrap().wait().unwrap())
}

#[track_caller]
fn assert_hypotheses(actual: &[Hypothesis], expected: &[(&[u32], f32)]) {
    assert_eq!(actual.len(), expected.len(), "{actual:?}");
    for (hypothesis, &(tokens, probability)) in actual.iter().zip(expected) {
        assert_eq!(hypothesis.tokens, tokens);
        assert!((hypothesis.score - probability.ln()).abs() < 1e-4, "{hypothesis:?} should have {probability}");
    }
}

fn list_distinct_outputs(hypotheses: Vec<Hypothesis>) -> Vec<Vec<u32>> {
    let mut outputs: Vec<_> = hypotheses.into_iter().map(|hypothesis| hypothesis.tokens).collect();
    outputs.sort();
    outputs.dedup();
    outputs
}

#[test]
fn features_pass_through_encoder() {
    let [neutral, biased] = decode([(2, 1.0), (3, 6.0)].map(|(row_count, factor)| Request {
        encoder_inputs: build_features(row_count, factor),
        ..build_request(GenerationConfig::default())
    }));
    assert_hypotheses(&neutral, &[(&[3], 0.6 * 0.5)]);
    assert_hypotheses(&biased, &[(&[4], 2.4 / (0.6 + 2.4) * 0.9)]);
}

#[test]
fn scoring_takes_features_and_rejects_only_mismatched_request() {
    let backend = CpuBackend::detect().unwrap();
    let plan = Arc::new(ScoringPlan::load(&backend, &lower_model(&backend), AlignmentConfig::default()).unwrap());
    let engine = plan.start_engine(&backend, LIMITS).unwrap();
    let requests = [build_features(3, 6.0), Vec::new()].map(|encoder_inputs| {
        ScoringRequest(Request { encoder_inputs, prefix: vec![3, EOS], ..build_request(GenerationConfig::default()) })
    });
    let mut results = engine.submit(requests.into()).unwrap().into_iter().map(|pending| pending.wait());
    assert_hypotheses(&[results.next().unwrap().unwrap()], &[(&[3, EOS], 0.6 / (0.6 + 2.4) * 0.3)]);
    assert_eq!(results.next().unwrap().unwrap_err().to_string(), "the model takes 1 encoder inputs, not 0");
}

#[test]
fn every_eos_id_ends_hypothesis() {
    let [greedy, shrinking, refilled, samples] = decode(build_request_per_strategy());
    assert_hypotheses(&greedy, &[(&[3], 0.6 * 0.5)]);
    for hypotheses in [shrinking, refilled] {
        assert_hypotheses(&hypotheses, &[(&[4], 0.4 * 0.9), (&[3], 0.6 * 0.5)]);
    }
    assert!(samples.iter().all(|sample| !sample.truncated && !sample.tokens.contains(&END_OF_TURN)));

    let mut request = build_request(GenerationConfig::default());
    request.stop_criteria.eos_ids = vec![EOS];
    assert_hypotheses(&decode([request])[0], &[(&[3, END_OF_TURN, 5], 0.6 * 0.5)]);
}

#[test]
fn min_length_bans_every_eos_id() {
    let mut requests = build_request_per_strategy();
    requests.iter_mut().for_each(|request| request.stop_criteria.min_length = 2);
    let [greedy, shrinking, refilled, samples] = decode(requests);
    assert_hypotheses(&greedy, &[(&[3, 5], 0.6 * 0.2)]);
    for hypotheses in [shrinking, refilled] {
        assert_hypotheses(&hypotheses, &[(&[3, 5], 0.6 * 0.2), (&[4, 5], 0.4 * 0.1)]);
    }
    assert_eq!(list_distinct_outputs(samples), [[3, 5], [4, 5]]);
}

#[test]
fn max_length_truncates_hypothesis() {
    let mut requests = build_request_per_strategy();
    requests.iter_mut().for_each(|request| request.stop_criteria.max_length = 1);
    for hypotheses in decode(requests) {
        assert_hypotheses(&hypotheses[..1], &[(&[3], 0.6)]);
        assert!(hypotheses.iter().all(|hypothesis| hypothesis.truncated));
    }
}

#[test]
fn refilled_beam_replaces_every_eos_candidate() {
    // Both EOS ids are the best successors of token 6. With length normalization, the fourth best wins.
    let config = GenerationConfig {
        beam: Some(2),
        n_best: Some(2),
        normalize: Some(1.0),
        refill: Some(BeamRefill::default()),
        ..GenerationConfig::default()
    };
    let [hypotheses] = decode([Request { prompt_tokens: vec![6], ..build_request(config) }]);
    assert_hypotheses(&hypotheses, &[(&[7], 0.2f32.sqrt()), (&[4], (0.22f32 * 0.9).sqrt())]);
}

#[test]
fn different_strategies_share_batch_without_changing_results() {
    let mut requests = build_request_per_strategy();
    let emitted = Arc::new(Mutex::new(Vec::new()));
    for (index, request) in requests.iter_mut().enumerate() {
        let emitted = emitted.clone();
        request.stop_criteria.min_length = 2;
        request.token_callback = Some(Arc::new(move |_, _| {
            emitted.lock().unwrap().push(index);
            ControlFlow::Continue(())
        }));
    }
    // A single sample, like a greedy search, emits each token in the step that selects it.
    let sampling = GenerationConfig { sampling: Some(Sampling::default()), ..GenerationConfig::default() };
    requests[3].config = Arc::new(sampling);
    let batched = decode(requests.clone());
    assert_eq!(*emitted.lock().unwrap(), [0, 3, 0, 3, 1, 1, 2, 2]);
    assert_eq!(batched, requests.map(|request| decode([request])[0].clone()));
}

#[test]
fn invalid_requests_fail_with_typed_errors_and_do_not_affect_batch() {
    let valid = build_request(GenerationConfig::default());
    let with_input = |input| Request { encoder_inputs: vec![input], ..valid.clone() };
    let expected = Type::new(DType::F32, [Dim::ragged("frames"), VOCAB_SIZE.into()]);
    let type_error = |actual| Error::EncoderInputType { index: 0, expected: expected.clone(), actual };
    let stop_criteria = StopCriteria { eos_ids: vec![EOS, 16], ..valid.stop_criteria.clone() };
    let (mut requests, errors): (Vec<_>, Vec<_>) = [
        (with_input(EncoderInput::Tokens(vec![3, 4])), type_error(Type::new(DType::I32, [2]))),
        (
            with_input(EncoderInput::Features(Tensor::zeros(DType::F32, [2, 5]))),
            type_error(Type::new(DType::F32, [2, 5])),
        ),
        (Request { encoder_inputs: Vec::new(), ..valid.clone() }, Error::EncoderInputCount { expected: 1, actual: 0 }),
        (Request { stop_criteria, ..valid.clone() }, Error::TokenOutOfRange { id: 16, vocab_size: VOCAB_SIZE }),
    ]
    .into_iter()
    .unzip();
    requests.push(valid);
    let engine = start_engine();
    let mut pending = engine.submit(requests).unwrap();
    assert_hypotheses(&pending.pop().unwrap().wait().unwrap(), &[(&[3], 0.6 * 0.5)]);
    for (pending, error) in pending.into_iter().zip(errors) {
        let Err(tolka_engine::Error::Request(cause)) = pending.wait() else { panic!("expected {error:?}") };
        assert_eq!(cause.downcast_ref(), Some(&error));
    }
}
