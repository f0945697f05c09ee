//! Runs a model's raw graph on ids or tensors.

use std::collections::BTreeMap;

use tolka_graph::ops::Precision;
use tolka_graph::{Graph, Tensor};
use tolka_models::{Spec, Usage};
use tolka_text::Vocabulary;

use crate::compile::CompiledModel;
use crate::graph::{Input, Runner};
use crate::{Builder, Error, Result};

/// A [`Runner`] of a model's raw graph, with its vocabularies. [`Usage`] lists the inputs and outputs.
///
/// ```no_run
/// use tolka::{Input, RawModel};
///
/// let model = RawModel::builder("model.npz").build()?;
/// let source = &model.sources()[0];
/// let ids = source.encode("the red door").into_iter().chain([source.eos()]).map(|id| id as i32).collect();
/// let start = model.spec().decoding.as_ref().unwrap().start;
/// let outputs = model.run([("source", Input::Ids(vec![ids])), ("target", Input::Ids(vec![vec![start]]))])?;
/// let first_token_logits: &[f32] = outputs["logits"].as_slice();
/// # Ok::<(), tolka::Error>(())
/// ```
pub struct RawModel {
    runner: Runner,
    sources: Vec<Vocabulary>,
    target: Option<Vocabulary>,
    spec: Spec,
}

/// The builder of a [`RawModel`].
pub type RawBuilder = Builder<RawSettings>;

/// The settings that are specific to a [`RawBuilder`].
#[derive(Clone, Default)]
pub struct RawSettings {
    usage: Option<Usage>,
}

impl RawBuilder {
    /// Selects the usage whose graph is built. By default, [`Usage::Raw`].
    pub fn usage(mut self, usage: Usage) -> Self {
        self.settings.usage = Some(usage);
        self
    }

    /// Downloads and compiles the model if necessary.
    pub fn build(&self) -> Result<RawModel> {
        let usage = self.settings.usage.unwrap_or(Usage::Raw);
        if matches!(usage, Usage::Translation | Usage::Scoring) {
            return Err(Error::Setting(format!(
                "the {usage} graph ends in token selection; use the raw usage for logits"
            )));
        }
        let (CompiledModel { graph, sources, target, spec, .. }, backend) =
            self.compile(&self.resolve_description(usage)?, Precision::F32)?;
        Ok(RawModel { runner: Runner::load(&*backend, graph, self.limits)?, sources, target, spec })
    }
}

impl RawModel {
    /// Creates a builder. `model` is a Hugging Face name, a directory, or a Marian model.
    pub fn builder(model: impl Into<String>) -> RawBuilder {
        RawBuilder::new(model)
    }

    /// Runs the graph on `inputs`, and returns each output by name.
    pub fn run<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, Input)>) -> Result<BTreeMap<String, Tensor>> {
        Ok(self.runner.outputs().map(|output| output.name.clone()).zip(self.runner.call(inputs)?).collect())
    }

    /// The runner of the graph.
    pub fn runner(&self) -> &Runner {
        &self.runner
    }

    /// The lowered graph, which lists the inputs and outputs with their types.
    pub fn graph(&self) -> &Graph {
        self.runner.graph()
    }

    /// The vocabulary of each source.
    pub fn sources(&self) -> &[Vocabulary] {
        &self.sources
    }

    /// The vocabulary of the decoder, if the graph has one.
    pub fn target(&self) -> Option<&Vocabulary> {
        self.target.as_ref()
    }

    /// The settings that are not in the graph, such as the token that starts a target.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }
}
