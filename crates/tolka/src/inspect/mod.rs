//! Reports on a model's structure, compilation and execution. Each report prints as text and serializes with serde.
//!
//! ```no_run
//! use tolka::inspect::{Inspection, Sizes};
//!
//! let inspection = Inspection::builder("google-t5/t5-small").build()?;
//! println!("{}", inspection.summary());
//! let compilation = inspection.compile()?;
//! println!("{}", compilation.layers());
//! println!("{}", compilation.profile(&mut compilation.sample(&Sizes::new())?)?);
//! # Ok::<(), tolka::Error>(())
//! ```

mod dot;
mod layers;
mod memory;
mod op_count;
mod profile;
mod repeats;
mod sample;
mod summary;
mod table;

use std::ops::ControlFlow;
use std::sync::Arc;

use tolka_engine::EngineLimits;
use tolka_graph::ops::Precision;
use tolka_graph::passes::remove_dead_code;
use tolka_graph::{Graph, Node};
use tolka_models::{Model, Usage};
use tolka_runtime::{Backend, Precisions};

pub use self::dot::dot;
pub use self::layers::{Layer, Layers};
pub use self::memory::{Buffer, Memory};
pub use self::profile::{OpTime, Profile};
pub use self::sample::Sizes;
pub use self::summary::{Parameter, Parameters, Port, Summary};
use crate::compile::append_token_selection;
use crate::graph::{Origin, Runner};
use crate::{Builder, Result};

/// By default, a model is inspected for the first of these usages that it supports.
const DEFAULT_USAGE_ORDER: [Usage; 4] = [Usage::Translation, Usage::Classification, Usage::Embedding, Usage::Raw];

/// A model, opened but not compiled.
pub struct Inspection {
    builder: InspectionBuilder,
    usage: Usage,
    model: Model,
}

/// A model compiled for one device.
pub struct Compilation {
    runner: Runner,
    precisions: Precisions,
    backend: Arc<dyn Backend>,
    limits: EngineLimits,
}

/// The builder of an [`Inspection`].
pub type InspectionBuilder = Builder<InspectionSettings>;

/// The settings that are specific to an [`InspectionBuilder`].
#[derive(Clone, Default)]
pub struct InspectionSettings {
    usage: Option<Usage>,
}

impl InspectionBuilder {
    /// Selects the usage whose graph is inspected. By default, the first supported one of translation, classification,
    /// embedding and raw.
    pub fn usage(mut self, usage: impl Into<Option<Usage>>) -> Self {
        self.settings.usage = usage.into();
        self
    }

    /// Downloads the model if necessary, and builds its graph.
    pub fn build(&self) -> Result<Inspection> {
        let usages = self.settings.usage.as_ref().map_or(&DEFAULT_USAGE_ORDER[..], std::slice::from_ref);
        let take_first = |usage, model| Ok(ControlFlow::Break((usage, model)));
        let opened = self.model_loader().open_each_usage(&self.resolve_description(Usage::Raw)?, usages, take_first)?;
        let (usage, mut model) = opened.expect("it opens a model or fails");
        self.check_outputs(&model.files)?;
        model.graph = remove_dead_code(&model.graph)?;
        Ok(Inspection { builder: self.clone(), usage, model })
    }
}

impl Inspection {
    /// Creates a builder for the inspection of a graph or of any model.
    pub fn builder(origin: impl Into<Origin>) -> InspectionBuilder {
        InspectionBuilder::from_origin(origin.into())
    }

    /// The graph before lowering, without dead code.
    pub fn graph(&self) -> &Graph {
        &self.model.graph
    }

    /// Compiles the model as its usage does, including the precision probe, unless the plan cache has it.
    pub fn compile(&self) -> Result<Compilation> {
        let is_quantized =
            matches!(self.usage, Usage::Translation | Usage::Embedding) && !self.model.sources.is_empty();
        let default_precision = if is_quantized { Precision::Int8 } else { Precision::F32 };
        let (compiled, backend) =
            self.builder.compile(&self.builder.resolve_description(self.usage)?, default_precision)?;
        let limits = self.builder.limits;
        let runner = Runner::load(&*backend, compiled.graph, limits)?;
        Ok(Compilation { runner, precisions: compiled.precisions, backend, limits })
    }

    /// Lowers the model again. It calls `observe` with the initial graph under the name `source`, and after each pass
    /// with that pass's name.
    pub fn passes(&self, mut observe: impl FnMut(&'static str, &Graph)) -> Result<()> {
        let Compilation { backend, precisions, .. } = self.compile()?;
        let mut graph = self.model.graph.clone();
        append_token_selection(&mut graph, self.usage, &self.model.spec)?;
        observe("source", &graph);
        Ok(backend.lower_observed(&graph, &precisions, &mut observe).map(drop)?)
    }
}

impl Compilation {
    /// The runner of the compiled graph. For a decoder, this is the whole-sequence graph from which the step graph is
    /// derived.
    pub fn runner(&self) -> &Runner {
        &self.runner
    }
}

/// Each node with its graph, and after each node those of its bodies.
fn collect_all_nodes(graph: &Graph) -> Vec<(&Graph, &Node)> {
    let with_bodies = |node| std::iter::once((graph, node)).chain(get_bodies(node).iter().flat_map(collect_all_nodes));
    graph.nodes().iter().flat_map(with_bodies).collect()
}

fn get_bodies(node: &Node) -> &[Graph] {
    node.application().map_or(&[], |application| &application.bodies)
}
