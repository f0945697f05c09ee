//! Compiles a model's files into a lowered graph, through the plan cache.

mod loader;
mod probe;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tolka_engine::EngineLimits;
use tolka_graph::ops::Precision;
use tolka_graph::{Bytes, DType, Graph, Node, Registry, Tensor, text};
use tolka_models::{Decoding, Description, Model, Shortlist, Spec, Usage};
use tolka_runtime::{Backend, Precisions};
use tolka_search::{AlignmentConfig, DecoderPlan, add_selection};
use tolka_text::Vocabulary;

pub(crate) use self::loader::{ModelLoader, create_bare_model, create_invalid_error, create_unsupported_usage_error};
use crate::{PlanCache, Result};

/// A model, built for one usage and lowered for one backend.
pub(crate) struct CompiledModel {
    pub graph: Graph,
    pub precisions: Precisions,
    pub sources: Vec<Vocabulary>,
    pub target: Option<Vocabulary>,
    pub shortlist: Option<Arc<Shortlist>>,
    pub spec: Spec,
    /// The paths from which the model was read.
    pub files: Vec<PathBuf>,
}

/// The backend and precision for which a model is lowered.
#[derive(Clone, Copy)]
pub(crate) struct CompileTarget<'a> {
    pub backend: &'a dyn Backend,
    pub precision: Precision,
    /// The resource limits of the precision probe.
    pub limits: EngineLimits,
}

/// The part of a [`CompiledModel`] that is not stored in blobs. The blobs are the vocabularies, the shortlist, then the
/// tensors.
#[derive(Serialize, Deserialize)]
struct CachedPlan {
    graph: String,
    /// The number of distinct vocabularies. `sources` and `target` are indices into them.
    vocabulary_count: usize,
    sources: Vec<usize>,
    target: Option<usize>,
    tensors: Vec<(DType, Vec<usize>)>,
    precisions: Precisions,
    spec: Spec,
    files: Vec<PathBuf>,
}

impl CompiledModel {
    /// Loads the model from `cache`, or compiles it and saves it there.
    pub fn open(
        loader: ModelLoader<'_>,
        description: &Description,
        target: CompileTarget<'_>,
        cache: Option<&PlanCache>,
    ) -> Result<Self> {
        let (backend, precision) = (target.backend, target.backend.resolve_precision(target.precision));
        let cache_key = format!("{} {precision} {}", backend.id(), loader.factory.compute_cache_key(description));
        let (target, registry) =
            (CompileTarget { precision, ..target }, loader.extend_registry(backend.build_registry()));
        let load_cached =
            || cache?.load(&cache_key).and_then(|(cached_plan, blobs)| Self::restore(cached_plan, blobs, &registry));
        if let Some(compiled) = load_cached() {
            return Ok(compiled);
        }

        let read_at = SystemTime::now();
        let mut model = loader.open(description)?;
        append_token_selection(&mut model.graph, description.usage, &model.spec)?;
        let (graph, precisions) = match description.usage {
            Usage::Translation | Usage::Scoring => probe::lower_with_precision_probe(&model, target)?,
            Usage::Embedding | Usage::Classification if !model.sources.is_empty() => {
                probe::lower_with_precision_probe(&model, target)?
            }
            _ => (backend.lower(&model.graph, &precision.into())?, precision.into()),
        };
        let Model { sources, target, shortlist, spec, files, .. } = model;
        let compiled = Self { graph, precisions, sources, target, shortlist: shortlist.map(Arc::new), spec, files };
        if let Some(cache) = cache {
            compiled.save(|cached_plan, blobs| cache.save(&cache_key, (&compiled.files, read_at), cached_plan, blobs));
        }
        // The mapped copy is shared with other processes, and its unused parts take no memory.
        Ok(load_cached().unwrap_or(compiled))
    }

    /// The size of the packed weights in bytes.
    pub fn count_weight_bytes(&self) -> usize {
        let constants =
            self.graph.nodes().iter().flat_map(Node::values).filter_map(|value| self.graph.as_constant(value));
        constants.map(|constant| constant.tensor.bytes().len()).sum()
    }

    /// Loads the plan for incremental decoding.
    pub fn load_decoder_plan(&self, backend: &dyn Backend) -> Result<DecoderPlan> {
        load_decoder_plan(backend, &self.graph, self.precisions.default_precision, &self.spec)
    }

    fn save(&self, write: impl FnOnce(CachedPlan, &[&[u8]]) -> Option<()>) -> Option<()> {
        let mut tensors = Vec::new();
        let graph = text::print(&self.graph, &mut tensors);
        let mut vocabularies = Vec::new();
        let mut add_vocabulary = |vocabulary: &Vocabulary| find_or_insert(&mut vocabularies, vocabulary.to_bytes());
        let (sources, target) =
            (self.sources.iter().map(&mut add_vocabulary).collect(), self.target.as_ref().map(add_vocabulary));
        let shortlist = self.shortlist.as_deref().map(Shortlist::to_bytes).unwrap_or_default();
        let blobs: Vec<_> = vocabularies
            .iter()
            .chain([&shortlist])
            .map(Vec::as_slice)
            .chain(tensors.iter().map(Tensor::bytes))
            .collect();
        let tensors = tensors.iter().map(|tensor| (tensor.dtype(), tensor.shape().to_vec())).collect();
        let (precisions, spec, files) = (self.precisions.clone(), self.spec.clone(), self.files.clone());
        write(
            CachedPlan {
                graph,
                vocabulary_count: vocabularies.len(),
                sources,
                target,
                tensors,
                precisions,
                spec,
                files,
            },
            &blobs,
        )
    }

    fn restore(cached_plan: CachedPlan, blobs: Vec<Bytes>, registry: &Registry) -> Option<Self> {
        let mut blobs = blobs.into_iter();
        let vocabularies =
            blobs.by_ref().take(cached_plan.vocabulary_count).map(|blob| Vocabulary::from_bytes(&blob).ok());
        let vocabularies: Vec<_> = vocabularies.collect::<Option<_>>()?;
        let sources =
            cached_plan.sources.iter().map(|&index| vocabularies.get(index).cloned()).collect::<Option<_>>()?;
        let target = if let Some(index) = cached_plan.target { Some(vocabularies.get(index)?.clone()) } else { None };
        let shortlist = Some(blobs.next()?).filter(|blob| !blob.is_empty());
        let shortlist =
            shortlist.map(|blob| Shortlist::from_bytes("".as_ref(), &blob).map(Arc::new)).transpose().ok()?;
        let tensor = |((dtype, shape), bytes)| Tensor::from_bytes(dtype, shape, bytes).ok();
        let tensors: Vec<_> = cached_plan.tensors.into_iter().zip(blobs).map(tensor).collect::<Option<_>>()?;
        let graph = text::parse(&cached_plan.graph, &tensors, registry).ok()?;
        Some(Self {
            graph,
            precisions: cached_plan.precisions,
            sources,
            target,
            shortlist,
            spec: cached_plan.spec,
            files: cached_plan.files,
        })
    }
}

/// Appends the top-k selection to `graph` if `usage` is translation or scoring.
pub(crate) fn append_token_selection(graph: &mut Graph, usage: Usage, spec: &Spec) -> Result<()> {
    if matches!(usage, Usage::Translation | Usage::Scoring) {
        add_selection(graph, &get_decoding(spec).banned)?;
    }
    Ok(())
}

/// Returns the index of `item` in `list`, and appends it first if it is absent.
pub(crate) fn find_or_insert<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|existing| *existing == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

/// The decoding settings of a model that was opened for translation or scoring.
pub(crate) fn get_decoding(spec: &Spec) -> &Decoding {
    spec.decoding.as_ref().expect("the factory rejects these usages for a model without a decoder")
}

/// The attention layer and heads that provide the alignments of a model with a decoder.
pub(crate) fn get_alignment_config(spec: &Spec) -> AlignmentConfig {
    let search = &get_decoding(spec).search;
    AlignmentConfig { layer_index: search.alignment_layer, head_count: search.alignment_heads }
}

fn load_decoder_plan(
    backend: &dyn Backend,
    lowered: &Graph,
    cache_precision: Precision,
    spec: &Spec,
) -> Result<DecoderPlan> {
    Ok(DecoderPlan::load(backend, lowered, cache_precision, &get_decoding(spec).banned, get_alignment_config(spec))?)
}
