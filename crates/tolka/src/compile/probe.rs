//! The precision probe: it runs the model on a few sentences in low precision and in f32, and promotes the matmuls with
//! the largest quantization error to a higher precision until the outputs agree.

use std::collections::BTreeMap;

use tolka_graph::ops::{MatMul, Precision};
use tolka_graph::passes::{Rewriter, expose_matmuls, find_weight_name};
use tolka_graph::{DType, Graph, Node, Sequences, Tensor};
use tolka_models::{Model, SEGMENTS, SOURCES};
use tolka_runtime::{Backend, Bindings, Precisions};
use tolka_search::{EncoderInput, Request, StopCriteria};
use tolka_text::Vocabulary;

use super::CompileTarget;
use crate::Result;

/// The mean KL divergence from f32, in nats per token, above which too many output lines would change. In int8, flan-t5
/// diverges by 0.00037 and half of its lines change; t5-small diverges by 0.00023 and a fifth change.
const KL_TOLERANCE: f32 = 0.0003;
/// The tolerance for embeddings and classifier logits, as a cosine distance. MiniLM's distance on real text equals that
/// on the probe's sentences.
const COSINE_TOLERANCE: f32 = 0.0008;
/// The allowed fraction of the tolerance after any promotion. Stopping at the first round within the tolerance would
/// leave no margin.
const MAX_ERROR_AFTER_PROMOTION: f32 = 0.85;
/// Each round promotes the matmuls whose own error is at least this fraction of the largest.
const PROMOTION_ERROR_FRACTION: f32 = 0.75;
/// A round promotes at most `1 / MIN_PROMOTION_ROUNDS` of the matmuls. Most have similar errors, so one round would
/// otherwise promote them all.
const MIN_PROMOTION_ROUNDS: usize = 10;
/// The number of candidates that are compared at each position.
const TOP_K: usize = 8;
/// A model with more parameters is lowered a second time, instead of staying in memory beside its f32 copy.
const MAX_DUPLICATED_PARAMETERS: usize = 300_000_000;
const MAX_PROBE_SOURCE_TOKENS: usize = 32;
const TARGET_TOKENS: usize = 20;

/// The probe inputs, varied in style and language. They only show the range of each layer's activations; nothing is
/// calibrated on them.
const SENTENCES: [&str; 8] = [
    "The council voted on Tuesday to close the old bridge, which 12,000 drivers use every day.",
    "\"I never thought we would win,\" she said, laughing, as her brother carried the cup away.",
    "Two children in red coats are playing with a dog near the water.",
    "If the light keeps flashing, unplug the device and call your dealer before using it again.",
    "Prices rose by 3.5% last year, but wages in Portugal and Greece did not keep up.",
    "Why has nobody answered my letter? Please tell me what else I should do.",
    "Morgen fahren wir mit dem Zug nach Hause. Nous avons déjà acheté les billets.",
    "El niño lee un libro. Сегодня холодно. 今天天气很好。",
];

/// Lowers `model` in the target precision, except for matmuls whose quantization error is too high. Its graph must end
/// in a top-k selection or output one row per sequence.
pub fn lower_with_precision_probe(model: &Model, target: CompileTarget<'_>) -> Result<(Graph, Precisions)> {
    let CompileTarget { backend, precision: requested, .. } = target;
    let mut precisions = Precisions::from(requested);
    let lowered = backend.lower(&model.graph, &precisions)?;
    if requested == Precision::F32 {
        return Ok((lowered, precisions));
    }

    let graph = &expose_matmuls(&model.graph)?;
    let probe = match model.target {
        Some(_) => PrecisionProbe::for_decoder(model, graph, target, &lowered)?,
        None => PrecisionProbe::for_encoder(model, graph, backend),
    };
    let mut approximate = probe.run(lowered.clone())?;
    let parameter_count: usize =
        model.parameters.iter().map(|parameter| parameter.shape.iter().product::<usize>()).sum();
    let mut lowered = (parameter_count <= MAX_DUPLICATED_PARAMETERS).then_some(lowered);
    let exact = probe.run(backend.lower(&expose_matmul_inputs(graph)?, &Precision::F32.into())?)?;
    let mut errors = BTreeMap::new();
    let mut max_error = 1.0;
    while !(probe.measure_error)(&exact, &approximate).le(&max_error) {
        (max_error, lowered) = (MAX_ERROR_AFTER_PROMOTION, None);
        for matmul in iter_matmuls(graph) {
            let name = find_weight_name(graph, matmul.inputs()[1]);
            let precision = precisions.get_precision(name);
            if precision != Precision::F32 && !errors.contains_key(name) {
                errors.insert(name, probe.measure_matmul_error(matmul, precision, &exact)?);
            }
        }
        // With every matmul in f32, the remaining error comes from the 16-bit embedding tables and caches.
        let Some(worst) = errors.values().copied().max_by(f32::total_cmp) else {
            precisions = Precision::F32.into();
            break;
        };
        let mut promoted: Vec<_> = errors.iter().map(|(&name, &error)| (name, error)).collect();
        promoted.retain(|(_, error)| !error.lt(&(worst * PROMOTION_ERROR_FRACTION)));
        promoted.sort_by(|a, b| b.1.total_cmp(&a.1));
        for (name, _) in promoted.into_iter().take(iter_matmuls(graph).count().div_ceil(MIN_PROMOTION_ROUNDS)) {
            errors.remove(name);
            let higher =
                if precisions.get_precision(name) == Precision::Int8 { Precision::Bf16 } else { Precision::F32 };
            precisions.overrides.insert(name.into(), higher);
        }
        approximate = probe.run(lowered.insert(backend.lower(&model.graph, &precisions)?).clone())?;
    }
    Ok((lowered.map_or_else(|| backend.lower(&model.graph, &precisions), Ok)?, precisions))
}

/// The probe sentences and the model's own output for them, which are scored as whole sequences.
struct PrecisionProbe<'a> {
    graph: &'a Graph,
    backend: &'a dyn Backend,
    inputs: Vec<(&'static str, Vec<Vec<i32>>)>,
    /// Takes the exact run and the low-precision run, and returns the error as a fraction of the tolerance.
    measure_error: fn(&Bindings, &Bindings) -> f32,
}

impl<'a> PrecisionProbe<'a> {
    fn for_encoder(model: &Model, graph: &'a Graph, backend: &'a dyn Backend) -> Self {
        let (vocabulary, max_positions) = (&model.sources[0], model.spec.max_positions.unwrap_or(usize::MAX));
        let template = vocabulary.template();
        let sequence = |sentence| {
            let mut ids = vocabulary.encode(sentence);
            ids.truncate(MAX_PROBE_SOURCE_TOKENS.min(max_positions.saturating_sub(template.special_token_count())));
            template.apply(&[&ids]).map(|(id, _)| id as i32).collect()
        };
        let inputs = vec![(SOURCES[0], SENTENCES.map(sequence).into())];
        Self {
            graph,
            backend,
            inputs,
            measure_error: |exact, approximate| compute_cosine_distance(exact, approximate) / COSINE_TOLERANCE,
        }
    }

    fn for_decoder(model: &Model, graph: &'a Graph, target: CompileTarget<'a>, lowered: &Graph) -> Result<Self> {
        let CompileTarget { backend, precision: cache_precision, limits } = target;
        let max_positions = model.spec.max_positions.unwrap_or(usize::MAX);
        let length = TARGET_TOKENS
            .min(max_positions.saturating_sub(1 + usize::from(model.spec.languages.forces_target_token())))
            .max(1);
        let decoding = super::get_decoding(&model.spec);
        let stop_criteria = StopCriteria { eos_ids: vec![decoding.eos], min_length: length, max_length: length };
        // A model that needs an instruction behaves quite differently without one.
        let prefix = model.spec.languages.build_any_prefix();
        let request = |sentence| {
            let encode = |vocabulary: &Vocabulary| {
                let mut ids = prefix.encode(vocabulary, sentence);
                ids.truncate(MAX_PROBE_SOURCE_TOKENS.min(max_positions).min(ids.len()).saturating_sub(1));
                [ids, vec![vocabulary.eos()]].concat()
            };
            let mut prompt = vec![decoding.start];
            prompt.extend(model.target.as_ref().and_then(|target| prefix.get_forced_start(target)).map(|id| id as i32));
            // Without a source, only a prompt makes the sentences differ.
            if let Some(target) = model.target.as_ref().filter(|_| model.sources.is_empty()) {
                prompt.extend(
                    target.encode(sentence).iter().take(max_positions.saturating_sub(length + 1)).map(|&id| id as i32),
                );
            }
            let encoder_inputs = model.sources.iter().map(encode).map(EncoderInput::Tokens).collect();
            Request {
                encoder_inputs,
                prompt_tokens: prompt,
                stop_criteria: stop_criteria.clone(),
                ..Request::default()
            }
        };
        let requests = SENTENCES.map(request);
        let engine = super::load_decoder_plan(backend, lowered, cache_precision, &model.spec)?.start_engine(limits)?;
        let to_i32 = |ids: &[u32]| ids.iter().map(|&id| id as i32).collect::<Vec<_>>();
        let targets = engine.submit(requests.to_vec())?.into_iter().zip(&requests).map(|(pending, request)| {
            // If the low-precision search fails, the first position is enough to reveal the error.
            let output = pending.wait().map(|mut hypotheses| hypotheses.remove(0).tokens).unwrap_or_default();
            [request.prompt_tokens.clone(), to_i32(&output)].concat()
        });
        let source = |index: usize| {
            (
                SOURCES[index],
                requests.iter().filter_map(|request| request.encoder_inputs[index].as_tokens()).map(to_i32).collect(),
            )
        };
        let inputs = (0..model.sources.len()).map(source).chain([("target", targets.collect())]).collect();
        Ok(Self {
            graph,
            backend,
            inputs,
            measure_error: |exact, approximate| compute_kl_divergence(exact, approximate) / KL_TOLERANCE,
        })
    }

    /// Runs a lowered graph on the sentences.
    fn run(&self, lowered: Graph) -> Result<Bindings> {
        let mut bindings = self.create_bindings();
        for (name, sequences) in &self.inputs {
            bindings.prepare(lowered.placeholder(name)?)?.as_mut_slice().copy_from_slice(&sequences.concat());
        }
        for (name, value) in [("counts", TOP_K as i32), (SEGMENTS[0], 0)] {
            if let Ok(input) = lowered.placeholder(name) {
                bindings.prepare(input)?.as_mut_slice().fill(value);
            }
        }
        self.execute(lowered, bindings)
    }

    /// The relative error of one matmul on its exact input. All columns have equal weight, so a large one cannot mask
    /// the others.
    fn measure_matmul_error(&self, matmul: &Node, precision: Precision, exact: &Bindings) -> Result<f32> {
        let mut subgraph = Rewriter::new(self.graph);
        let input = subgraph.new.input("x", self.graph.ty(matmul.inputs()[0]).clone())?;
        let weights = subgraph.import(matmul.inputs()[1])?;
        let result = subgraph.new.matmul(input, weights)?;
        subgraph.new.output("y", result)?;

        let x = get_output(exact, &format!("x{}", matmul.index()));
        let multiply = |precision: Precision| {
            let mut bindings = self.create_bindings();
            *bindings.prepare(subgraph.new.placeholder("x")?)? = x.clone();
            self.execute(self.backend.lower(&subgraph.new, &precision.into())?, bindings)
        };
        let (exact, approximate) = (multiply(Precision::F32)?, multiply(precision)?);
        let (y, approximate) = (get_output(&exact, "y"), get_output(&approximate, "y").as_slice::<f32>());
        let column_count = y.shape()[1];
        let mut sums = vec![(0.0, f32::MIN_POSITIVE); column_count];
        for (index, (exact, approximate)) in y.as_slice::<f32>().iter().zip(approximate).enumerate() {
            let (noise, power) = &mut sums[index % column_count];
            (*noise, *power) = (*noise + (approximate - exact).powi(2), *power + exact.powi(2));
        }
        Ok((sums.iter().map(|(noise, power)| noise / power).sum::<f32>() / column_count as f32).sqrt())
    }

    fn create_bindings(&self) -> Bindings {
        let mut bindings = Bindings::default();
        bindings.extents.set_size("max_top_k", TOP_K);
        bindings.extents.set_size("longest_source", MAX_PROBE_SOURCE_TOKENS + 1);
        for (name, sequences) in &self.inputs {
            *bindings.extents.sequences_mut(name) = Sequences::from_lengths(sequences.iter().map(Vec::len));
        }
        bindings
    }

    fn execute(&self, lowered: Graph, mut bindings: Bindings) -> Result<Bindings> {
        self.backend.load_plan(vec![lowered], Precision::F32)?.create_executor()?.run(0, &mut bindings)?;
        Ok(bindings)
    }
}

fn iter_matmuls(graph: &Graph) -> impl Iterator<Item = &Node> {
    let is_f32_matmul = |node: &Node| node.op::<MatMul>().is_some() && node.types[0].dtype == DType::F32;
    graph.nodes().iter().filter(move |node| is_f32_matmul(node) && !graph.needs_shape_check(node))
}

/// Adds the input of each matmul as an output. The results are recomputed when needed, since a large vocabulary's
/// logits take much memory.
fn expose_matmul_inputs(graph: &Graph) -> Result<Graph> {
    let mut tapped = graph.clone();
    for matmul in iter_matmuls(graph) {
        tapped.output(&format!("x{}", matmul.index()), matmul.inputs()[0])?;
    }
    Ok(tapped)
}

fn get_output<'a>(bindings: &'a Bindings, name: &str) -> &'a Tensor {
    bindings.find(name).expect("a run binds every output").1
}

/// Half the relative squared error of the vectors or logits. For unit vectors, that is the mean cosine distance.
fn compute_cosine_distance(exact: &Bindings, approximate: &Bindings) -> f32 {
    let name = if exact.find("vectors").is_some() { "vectors" } else { "logits" };
    let [exact, approximate] = [exact, approximate].map(|run| get_output(run, name).as_slice::<f32>());
    let noise: f32 = exact.iter().zip(approximate).map(|(exact, approximate)| (approximate - exact).powi(2)).sum();
    noise / exact.iter().fold(f32::MIN_POSITIVE, |power, exact| power + exact.powi(2)) / 2.0
}

/// The symmetric Kullback-Leibler divergence over the exact run's best candidates, as a mean over positions.
fn compute_kl_divergence(exact: &Bindings, approximate: &Bindings) -> f32 {
    let mut sum = 0.0;
    for ((ids, log_probs), (approximate_ids, approximate_log_probs)) in
        iter_top_k_rows(exact).zip(iter_top_k_rows(approximate))
    {
        for (id, &p) in ids.iter().zip(log_probs).filter(|(id, _)| **id >= 0) {
            // A candidate that fell out of the list is at most as likely as the last one in it.
            let rank = approximate_ids.iter().position(|other| other == id);
            let q = rank.map_or(approximate_log_probs[TOP_K - 1].min(p), |rank| approximate_log_probs[rank]);
            sum += (p.exp() - q.exp()) * (p - q) / 2.0;
        }
    }
    sum / iter_top_k_rows(exact).len() as f32
}

/// The best ids at each position, and their log-probabilities.
fn iter_top_k_rows(run: &Bindings) -> impl ExactSizeIterator<Item = (&[i32], &[f32])> {
    get_output(run, "ids").as_slice().chunks(TOP_K).zip(get_output(run, "log_probs").as_slice().chunks(TOP_K))
}
