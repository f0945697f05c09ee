//! Builds the training graph, which connects a model type's parts to a loss.

use tolka_graph::ops::{Attention, AttentionWeights, DropoutAttention, Lookup};
use tolka_graph::passes::add_additive_weights_output;
use tolka_graph::{DType, Dim, Graph, Node, Type, Value};

use super::usages::EnsembleMember;
use super::{Checkpoint, DecoderOutput, Factory, TextConfig, VocabSizes};
use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::settings::{MAX_LAYERS, Settings};
use crate::training::losses::{Loss, LossConfig};
use crate::training::{DropoutRates, DropoutState, Objective, TrainableWeights, Training};
use crate::weights::Name;
use crate::{Model, SOURCES, ScoreActivation, TrainedPair, Usage};

/// The scope of the masked language model head.
const MASKED_LM_SCOPE: &str = "masked-lm";
/// The symbolic dimension of an alignment's columns.
const MAX_SOURCE_LEN_DIM: &str = "longest_source";

pub(super) fn build_model(factory: &Factory, checkpoints: &[Checkpoint]) -> Result<Model> {
    let [checkpoint] = checkpoints else { return Err(Error::Request("training takes exactly one model".into())) };
    let create_member = |trainable, dropout_state| {
        let mut builder = Builder::new(Graph::new(), checkpoint, 0, false);
        (builder.trainable_weights, builder.dropout_state) = (Some(trainable), dropout_state);
        EnsembleMember { factory, checkpoint, builder, is_raw: false, vocab_sizes: VocabSizes::default() }
    };
    let mut training = create_member(
        TrainableWeights::new(checkpoint)?,
        Some(DropoutState::new(DropoutRates::from_checkpoint(checkpoint)?)),
    );
    let objective = training.build_loss(&LossConfig::new(&checkpoint.settings, false)?)?;
    let mut validation =
        create_member(training.builder.trainable_weights.take().expect("trainable_weights is set"), None);
    validation.build_loss(&LossConfig::new(&checkpoint.settings, true)?)?;

    let TextConfig { sources, target, mut spec } =
        (checkpoint.model_type.load_text_config)(checkpoint, &training.vocab_sizes)?;
    // The recorded pair is only a default here, since the model may be fine-tuned for another.
    spec.languages =
        spec.languages.with_default_pair(TrainedPair::read(&checkpoint.package, checkpoint.model_type.format)?);
    if spec.scores != ScoreActivation::Softmax
        && (spec.labels.len() == 1 || checkpoint.settings.get_raw("problem_type").is_some())
    {
        return Err(Error::unsupported(checkpoint.weights.path(), "training a regression or multi-label head"));
    }
    let weights = validation.builder.trainable_weights.take().expect("trainable_weights is set").initial_values;
    let Builder { graph, parameters, .. } = training.builder;
    let training = Some(Training { objective, weights, validation: validation.builder.graph });
    let files = checkpoint.package.accessed_paths();
    Ok(Model { graph, sources, target, shortlist: None, spec, parameters, files, training })
}

impl EnsembleMember<'_> {
    /// Builds the model and its loss, and returns the training objective.
    fn build_loss(&mut self, loss_config: &LossConfig) -> Result<Objective> {
        let (objective, losses) = match self.checkpoint.usage {
            Usage::Classification => self.build_classification_losses(loss_config)?,
            Usage::Embedding | Usage::Similarity => self.build_ranking_loss(loss_config)?,
            _ => (Objective::Tokens, self.build_token_losses(loss_config)?),
        };
        loss_config.combine_losses(&mut self.builder.graph, &losses)?;
        Ok(objective)
    }

    fn build_token_losses(&mut self, loss_config: &LossConfig) -> Result<Vec<Loss>> {
        self.builder.needs_alignment = loss_config.guided_alignment_weight.is_some();
        let DecoderOutput { mut logits, alignment } = self.build_decoder()?;
        let graph = &mut self.builder.graph;
        let Some(weight) = loss_config.guided_alignment_weight else {
            return Ok(vec![loss_config.build_cross_entropy(graph, logits, "labels")?]);
        };
        graph.output("logits", logits)?;
        let attention = match (
            alignment,
            add_additive_weights_output(graph, SOURCES[0], &Dim::symbolic(MAX_SOURCE_LEN_DIM), "weights", &|_| true)?,
        ) {
            (Some(attention), _) => attention,
            (None, Some(graph_with_weights)) => {
                *graph = graph_with_weights;
                graph.take_output("weights")?
            }
            (None, None) => build_first_head_weights(graph, &self.checkpoint.settings)?,
        };
        logits = graph.take_output("logits")?;
        Ok(vec![
            loss_config.build_cross_entropy(graph, logits, "labels")?,
            LossConfig::build_alignment_loss(graph, attention, weight)?,
        ])
    }

    fn build_classification_losses(&mut self, loss_config: &LossConfig) -> Result<(Objective, Vec<Loss>)> {
        let (context, mut losses) = (self.build_encoder(0, SOURCES[0])?, Vec::new());
        let mut objective = if self.vocab_sizes.sources.is_empty() { Objective::Images } else { Objective::Classes };
        // As in Marian, the masked LM loss comes first, which matters to `multi-loss-type`.
        for &(stack, constructor) in
            self.checkpoint.model_type.classifiers.iter().filter(|(stack, _)| *stack == MASKED_LM_SCOPE)
        {
            let tokens = self.builder.graph.input("masked_tokens", Type::new(DType::I32, [Dim::symbolic("masked")]))?;
            let (rows, scope) = (self.builder.graph.apply(Lookup, &[context, tokens])?, Name::from_stack(stack));
            let logits = constructor(self.checkpoint, &scope)?.classify(&mut self.builder, &scope, rows)?;
            losses.push(loss_config.build_cross_entropy(&mut self.builder.graph, logits, "masked_labels")?);
            objective = Objective::MaskedLm;
        }
        let logits = self.build_first_classifier(context)?;
        losses.push(loss_config.build_cross_entropy(&mut self.builder.graph, logits, "labels")?);
        Ok((objective, losses))
    }

    fn build_ranking_loss(&mut self, loss_config: &LossConfig) -> Result<(Objective, Vec<Loss>)> {
        let settings = &self.checkpoint.settings;
        let file_count = settings.get_list::<String>("train-sets")?.len();
        let stream_count = settings.get("tsv-fields")?.unwrap_or(0).max(file_count).clamp(2, MAX_LAYERS);
        let name = |stream| if stream == 1 { SOURCES[0].into() } else { format!("{}{stream}", SOURCES[0]) };
        let vectors =
            (1..=stream_count).map(|stream| Ok(self.build_embedding(&name(stream))?.1)).collect::<Result<Vec<_>>>()?;
        Ok((
            Objective::Ranking { stream_count },
            vec![loss_config.build_ranking_loss(&mut self.builder.graph, &vectors)?],
        ))
    }
}

/// Builds the weights of the first cross-attention head over the first source, in the guided alignment layer.
fn build_first_head_weights(graph: &mut Graph, settings: &Settings) -> Result<Value> {
    let as_cross_attention = |node: &Node| {
        let attention = node.op::<Attention>().or(node.op::<DropoutAttention>().map(|op| &op.attention))?;
        let [queries, keys] = [0, 1].map(|input| node.inputs()[input]);
        let sequence_dims = [queries, keys].map(|value| graph.ty(value).dims[0].clone());
        (sequence_dims == ["target", SOURCES[0]].map(Dim::ragged)).then(|| (attention.clone(), [queries, keys]))
    };
    let (key, layers) =
        ("transformer-guided-alignment-layer", graph.nodes().iter().filter_map(as_cross_attention).collect::<Vec<_>>());
    let layer_number = match settings.get_raw(key).filter(|&layer| layer != "last") {
        Some(layer) => layer.to_string().trim_matches('"').parse().unwrap_or(0),
        None => layers.len(),
    };
    let missing_error = || {
        settings.make_invalid_error(
            "guided-alignment",
            format!("`{key}` must be one of the model's {} cross-attention layers", layers.len()),
        )
    };
    let (attention, inputs) = layers.get(layer_number.wrapping_sub(1)).ok_or_else(missing_error)?.clone();
    Ok(graph.apply(
        AttentionWeights { attention, head_count: 1, max_key_count: Dim::symbolic(MAX_SOURCE_LEN_DIM) },
        &inputs,
    )?)
}
