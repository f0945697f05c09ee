//! Builds the graph of each usage from a model type's parts.

use tolka_graph::ops::{Activation, Binary, Pool, Pooling, Reduce, Reduction, SegmentBroadcast, Unary};
use tolka_graph::{DType, Dim, Graph, Type, Value};
use tolka_text::Vocabulary;

use super::{Checkpoint, DecoderOutput, Factory, TextConfig, VocabSizes, create_part};
use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::formats::marian;
use crate::weights::Name;
use crate::{Decoding, Description, Model, SOURCES, TrainedPair, Usage};

/// Added to the product of two squared norms, so that a zero vector has similarity 0.
const COSINE_EPSILON: f32 = 1e-20;

/// One model of an ensemble, or the only model, while its graph is built.
pub(super) struct EnsembleMember<'a> {
    pub factory: &'a Factory,
    pub checkpoint: &'a Checkpoint,
    pub builder: Builder<'a>,
    pub is_raw: bool,
    pub vocab_sizes: VocabSizes,
}

pub(super) fn build_model(factory: &Factory, checkpoints: &[Checkpoint], description: &Description) -> Result<Model> {
    let weights = resolve_ensemble_weights(checkpoints, description)?;
    let (mut graph, mut parameters) = (Graph::new(), Vec::new());
    let (mut outputs, mut text_configs) = (Vec::new(), Vec::new());
    for (member_index, checkpoint) in checkpoints.iter().enumerate() {
        let builder = Builder::new(graph, checkpoint, member_index, description.alignment && member_index == 0);
        let is_raw = description.usage == Usage::Raw;
        let mut member = EnsembleMember { factory, checkpoint, builder, is_raw, vocab_sizes: VocabSizes::default() };
        outputs.push(member.build_output().map_err(|error| match error {
            Error::Graph(cause) => Error::invalid(checkpoint.weights.path(), cause),
            other => other,
        })?);
        let mut text_config = (checkpoint.model_type.load_text_config)(checkpoint, &member.vocab_sizes)?;
        let pair = TrainedPair::read(&checkpoint.package, checkpoint.model_type.format)?;
        text_config.spec.languages = text_config.spec.languages.with_trained_pair(pair);
        text_configs.push((text_config, member.vocab_sizes));
        parameters.extend(member.builder.parameters);
        graph = member.builder.graph;
    }

    let (text_config, vocab_sizes) = merge_text_configs(checkpoints, text_configs)?;
    let shortlist = match description.usage {
        Usage::Translation => marian::load_shortlist(&checkpoints[0], &text_config, &vocab_sizes)?,
        _ => None,
    };
    let TextConfig { sources, target, mut spec } = text_config;
    let (name, mut output) = outputs[0];
    if let Some(weights) = &weights {
        output = graph.combine_ensemble(outputs.iter().zip(weights).map(|(&(_, logits), &weight)| (logits, weight)))?;
    }
    graph.output(name, output)?;
    if let Some(decoding) = &mut spec.decoding {
        decoding.normalized = weights.is_some();
        decoding.banned.retain(|&id| id != decoding.eos);
        decoding.banned.sort_unstable();
        decoding.banned.dedup();
    }
    let files = checkpoints.iter().flat_map(|checkpoint| checkpoint.package.accessed_paths()).collect();
    Ok(Model { graph, sources, target, shortlist, spec, parameters, files, training: None })
}

impl EnsembleMember<'_> {
    /// Builds the usage's main output, and returns its name and value. Other outputs are added to the graph directly.
    fn build_output(&mut self) -> Result<(&'static str, Value)> {
        Ok(match self.checkpoint.usage {
            Usage::Raw | Usage::Training | Usage::Translation | Usage::Scoring => ("logits", self.build_logits()?),
            Usage::Classification => ("logits", self.build_classifiers()?),
            Usage::Embedding => ("vectors", self.build_embedding(SOURCES[0])?.1),
            Usage::Similarity => ("similarity", self.build_similarity()?),
        })
    }

    /// Returns the graph input `name`, adding it if it is absent. The members of an ensemble share their inputs.
    fn get_or_add_input(&mut self, name: &str, ty: Type) -> Result<Value> {
        let graph = &mut self.builder.graph;
        let existing = graph.inputs().iter().find(|(input, _)| *input.name == *name).map(|&(_, value)| value);
        Ok(existing.map_or_else(|| graph.input(name, ty), Ok)?)
    }

    pub fn build_encoder(&mut self, encoder: usize, input: &str) -> Result<Value> {
        let (stack, default_part) = self.checkpoint.model_type.encoders[encoder];
        let scope = Name::from_stack(stack);
        let encoder = create_part(self.checkpoint, "encoder-type", &self.factory.encoders, (&scope, default_part))?;
        let ids = self.get_or_add_input(input, encoder.get_input_type(input))?;
        self.vocab_sizes.sources.extend(encoder.words());
        encoder.encode(&mut self.builder, &scope, ids)
    }

    fn build_logits(&mut self) -> Result<Value> {
        let DecoderOutput { logits, alignment } = self.build_decoder()?;
        if let Some(alignment) = alignment {
            self.builder.graph.output("alignment", alignment)?;
        }
        Ok(logits)
    }

    pub fn build_decoder(&mut self) -> Result<DecoderOutput> {
        let model_type = self.checkpoint.model_type;
        if model_type.encoders.len() > SOURCES.len() {
            return Err(Error::Request(format!(
                "the type {:?} has more than {} encoders",
                model_type.name,
                SOURCES.len()
            )));
        }
        let contexts: Vec<_> = (0..model_type.encoders.len())
            .map(|index| self.build_encoder(index, SOURCES[index]))
            .collect::<Result<_>>()?;
        let previous_tokens = self.get_or_add_input("target", Type::new(DType::I32, [Dim::ragged("target")]))?;
        let default_part = (&Name::DECODER, model_type.decoder.expect("the usage was checked"));
        let decoder = create_part(self.checkpoint, "decoder-type", &self.factory.decoders, default_part)?;
        let decoded = decoder.decode(&mut self.builder, &Name::DECODER, previous_tokens, &contexts)?;
        self.vocab_sizes.target = Some(self.builder.get_width(decoded.logits));
        Ok(decoded)
    }

    fn build_classifiers(&mut self) -> Result<Value> {
        let context = self.build_encoder(0, SOURCES[0])?;
        let others = &self.checkpoint.model_type.classifiers[1..];
        for &(stack, constructor) in if self.is_raw { others } else { &[] } {
            let scope = Name::from_stack(stack);
            let logits = constructor(self.checkpoint, &scope)?.classify(&mut self.builder, &scope, context)?;
            self.builder.graph.output(stack, logits)?;
        }
        self.build_first_classifier(context)
    }

    pub fn build_first_classifier(&mut self, context: Value) -> Result<Value> {
        let (stack, default_part) = self.checkpoint.model_type.classifiers[0];
        let scope = Name::from_stack(stack);
        let classifier =
            create_part(self.checkpoint, "classifier-type", &self.factory.classifiers, (&scope, default_part))?;
        classifier.classify(&mut self.builder, &scope, context)
    }

    /// Returns the encoder states of `input` and its pooled vectors.
    pub fn build_embedding(&mut self, input: &str) -> Result<(Value, Value)> {
        let (context, scope) = (self.build_encoder(0, input)?, Name::from_stack("pooler"));
        let default_part = (&scope, self.checkpoint.model_type.pooler.expect("the usage was checked"));
        let pooler = create_part(self.checkpoint, "pooler-type", &self.factory.poolers, default_part)?;
        Ok((context, pooler.pool(&mut self.builder, &scope, context)?))
    }

    fn build_similarity(&mut self) -> Result<Value> {
        let ((context, a), (_, b)) = (self.build_embedding(SOURCES[0])?, self.build_embedding(SOURCES[1])?);
        let graph = &mut self.builder.graph;
        // Broadcasting and pooling moves `b` to the batch dimension of `a`.
        let b = graph.apply(SegmentBroadcast, &[b, context])?;
        let b = graph.apply(Pool { pooling: Pooling::First }, &[b])?;
        let mut dot = |x, y| -> Result<Value> {
            let products = graph.times(x, y)?;
            Ok(graph.apply(Reduce::new(Reduction::Sum, 1), &[products])?)
        };
        let (ab, aa, bb) = (dot(a, b)?, dot(a, a)?, dot(b, b)?);
        let (squared_norm_product, epsilon) = (graph.times(aa, bb)?, graph.scalar(COSINE_EPSILON));
        let squared_norm_product = graph.plus(squared_norm_product, epsilon)?;
        let norm_product = graph.apply(Unary::Sqrt, &[squared_norm_product])?;
        let cosine = graph.apply(Binary::Div, &[ab, norm_product])?;
        Ok(graph.apply(Activation::Relu, &[cosine])?)
    }
}

/// Returns the weight of each member, or `None` for a single model whose logits are left unchanged.
fn resolve_ensemble_weights(checkpoints: &[Checkpoint], description: &Description) -> Result<Option<Vec<f32>>> {
    let first = checkpoints.first().ok_or_else(|| Error::Request("no model is specified".into()))?;
    let mut weights = description.weights.clone();
    if weights.is_empty() {
        weights = first.settings.get_list("weights")?;
    }
    if weights.is_empty() {
        weights = vec![1.0; checkpoints.len()];
    }
    if weights.len() != checkpoints.len() || !weights.iter().all(|weight| weight.is_finite()) {
        let model_count = checkpoints.len();
        return Err(Error::Request(format!(
            "`weights` needs a number for each of {model_count} models, not {weights:?}"
        )));
    }
    let has_decoder = |checkpoint: &Checkpoint| matches!(checkpoint.usage, Usage::Translation | Usage::Scoring);
    match checkpoints.iter().all(has_decoder) {
        true => Ok((weights != [1.0]).then_some(weights)),
        false if checkpoints.len() == 1 && !description.alignment => Ok(None),
        false => Err(Error::Request("only translation and scoring have ensembles and alignments".into())),
    }
}

/// Returns the text config of the first member that has all the sources. The others must use the same token ids.
fn merge_text_configs(
    checkpoints: &[Checkpoint],
    mut text_configs: Vec<(TextConfig, VocabSizes)>,
) -> Result<(TextConfig, VocabSizes)> {
    let primary_index = (0..text_configs.len())
        .rev()
        .max_by_key(|&index| text_configs[index].0.sources.len())
        .expect("there is a model");
    let (primary, primary_sizes) = &text_configs[primary_index];
    let get_start_and_direction = |text_config: &TextConfig| {
        text_config.spec.decoding.as_ref().map(|decoding| (decoding.start, text_config.spec.right_left))
    };
    for (index, (text_config, vocab_sizes)) in
        text_configs.iter().enumerate().filter(|&(index, _)| index != primary_index)
    {
        let mut pairs =
            text_config.sources.iter().zip(&primary.sources).chain(text_config.target.iter().zip(&primary.target));
        let mismatch = if vocab_sizes.target != primary_sizes.target || pairs.any(|(a, b)| !has_same_tokens(a, b)) {
            "vocabularies"
        } else if get_start_and_direction(text_config) != get_start_and_direction(primary) {
            "start token and direction"
        } else {
            continue;
        };
        let cause = format!(
            "in an ensemble it needs the {mismatch} of {}",
            checkpoints[primary_index].weights.path().display()
        );
        return Err(Error::invalid(checkpoints[index].weights.path(), cause));
    }
    let max_positions = text_configs.iter().filter_map(|(text_config, _)| text_config.spec.max_positions).min();
    let first_search = text_configs[0].0.spec.decoding.as_ref().map(|decoding| decoding.search.clone());
    let (mut primary, primary_sizes) = text_configs.swap_remove(primary_index);
    if let Some((Decoding { search, .. }, first)) = primary.spec.decoding.as_mut().zip(first_search) {
        // Alignments come from the first member, even if another has more sources.
        (search.alignment_layer, search.alignment_heads) = (first.alignment_layer, first.alignment_heads);
    }
    primary.spec.max_positions = max_positions;
    Ok((primary, primary_sizes))
}

pub fn has_same_tokens(a: &Vocabulary, b: &Vocabulary) -> bool {
    a.len() == b.len() && (0..a.len() as u32).all(|id| a.get_token(id) == b.get_token(id))
}
