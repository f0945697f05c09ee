//! Detects the format of a model, and opens it as a graph of backend-independent ops.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use tolka_formats::{container, has_extension, map_file};
use tolka_graph::{Graph, Registry, text};
use tolka_models::{Description, Factory, Languages, Model, Spec, Usage};

use crate::{Error, Result, bundle};

/// Loads models from files.
#[derive(Clone, Copy)]
pub(crate) struct ModelLoader<'a> {
    pub factory: &'a Factory,
    /// The custom ops.
    pub registry: &'a Registry,
    /// An in-memory graph that is used instead of files.
    pub graph: Option<&'a Graph>,
}

/// The source of a prebuilt graph. Other models have only settings, from which the factory builds the graph.
#[derive(Clone, Copy)]
enum GraphSource<'a> {
    InMemory(&'a Graph),
    Bundle(&'a Path),
    Onnx(&'a Path),
    Text(&'a Path),
}

impl<'a> GraphSource<'a> {
    fn detect(path: &'a Path) -> Option<Self> {
        let bytes = map_file(path).ok()?;
        if text::is_graph_text(&bytes) {
            return Some(Self::Text(path));
        }
        let is_bundle = container::has_signature(&bytes) || has_extension(path, &["tolka"]);
        is_bundle.then_some(Self::Bundle(path)).or(has_extension(path, &["onnx"]).then_some(Self::Onnx(path)))
    }

    /// The path to show in error messages.
    fn path(self) -> &'a Path {
        match self {
            Self::InMemory(_) => "the graph".as_ref(),
            Self::Bundle(path) | Self::Onnx(path) | Self::Text(path) => path,
        }
    }
}

impl<'a> ModelLoader<'a> {
    pub fn open(self, description: &'a Description) -> Result<Model> {
        let Some(graph_source) = self.find_graph_source(description) else {
            return Ok(self.factory.open(description)?);
        };
        if description.models.len() > usize::from(self.graph.is_none())
            || !description.weights.is_empty()
            || !description.options.is_empty()
        {
            let cause =
                "its graph is already built, so it cannot take options or a shortlist, or be part of an ensemble";
            return Err(create_invalid_error(graph_source.path(), cause));
        }
        let registry = self.extend_registry(Registry::builtin());
        match graph_source {
            GraphSource::Bundle(path) => bundle::read_model(path, description.usage, &registry),
            _ if description.usage != Usage::Raw => {
                Err(create_unsupported_usage_error(graph_source.path(), description.usage, &[Usage::Raw]))
            }
            GraphSource::InMemory(graph) => Ok(create_bare_model(graph.clone(), Vec::new())),
            #[cfg(not(feature = "onnx"))]
            GraphSource::Onnx(path) => Err(create_invalid_error(path, "this build lacks the Cargo feature `onnx`")),
            #[cfg(feature = "onnx")]
            GraphSource::Onnx(path) => {
                let (graph, data) = tolka_onnx::import_with_files(path)?;
                Ok(create_bare_model(graph, [vec![path.into()], data].concat()))
            }
            GraphSource::Text(path) => {
                let bytes = map_file(path)?;
                let source = str::from_utf8(&bytes).map_err(|error| create_invalid_error(path, error))?;
                Ok(create_bare_model(
                    text::parse(source, &[], &registry).map_err(|error| create_invalid_error(path, error))?,
                    vec![path.into()],
                ))
            }
        }
    }

    /// Opens the model for each of `usages` that it supports, and passes it to `visit`. It fails if none is supported.
    pub fn open_each_usage<T>(
        self,
        description: &Description,
        usages: &[Usage],
        mut visit: impl FnMut(Usage, Model) -> Result<ControlFlow<T>>,
    ) -> Result<Option<T>> {
        let (declared, is_native) =
            (self.read_declared_usages(description)?, self.find_graph_source(description).is_none());
        let (mut last_error, mut has_opened_any) = (None, false);
        for &usage in usages.iter().filter(|usage| declared.contains(usage)) {
            match self.open(&Description { usage, ..description.clone() }) {
                Ok(model) => {
                    has_opened_any = true;
                    if let ControlFlow::Break(value) = visit(usage, model)? {
                        return Ok(Some(value));
                    }
                }
                // A model type may support a classifier or a pooler that these weights lack.
                Err(error) if is_native && !matches!(usage, Usage::Translation | Usage::Scoring) => {
                    last_error = Some(error)
                }
                Err(error) => return Err(error),
            }
        }
        if has_opened_any {
            Ok(None)
        } else {
            Err(last_error.unwrap_or_else(|| {
                create_unsupported_usage_error(self.get_model_path(description), usages[0], &declared)
            }))
        }
    }

    /// The languages that the model declares, without reading its weights.
    pub fn read_languages(self, description: &'a Description) -> Result<Languages> {
        match self.find_graph_source(description) {
            None => Ok(self.factory.read_languages(description)?),
            Some(GraphSource::Bundle(path)) => Ok(bundle::read_spec(path, description.usage)?.languages),
            Some(graph_source) => {
                Err(create_unsupported_usage_error(graph_source.path(), description.usage, &[Usage::Raw]))
            }
        }
    }

    /// Adds the custom ops to `registry`. They take precedence over ops of the same name.
    pub fn extend_registry(self, registry: Registry) -> Registry {
        let mut all_ops = self.registry.clone();
        all_ops.merge(&registry);
        all_ops
    }

    pub fn read_declared_usages(self, description: &'a Description) -> Result<Vec<Usage>> {
        Ok(match self.find_graph_source(description) {
            Some(GraphSource::Bundle(path)) => bundle::read_usages(path)?,
            Some(_) => vec![Usage::Raw],
            None => {
                let members =
                    self.factory.open_checkpoints(&Description { usage: Usage::Raw, ..description.clone() })?;
                members.iter().take(1).flat_map(|member| member.model_type.usages()).collect()
            }
        })
    }

    fn find_graph_source(self, description: &'a Description) -> Option<GraphSource<'a>> {
        self.graph
            .map(GraphSource::InMemory)
            .or_else(|| description.models.iter().find_map(|path| GraphSource::detect(path)))
    }

    fn get_model_path(self, description: &'a Description) -> &'a Path {
        self.find_graph_source(description).map_or_else(|| &*description.models[0], GraphSource::path)
    }
}

/// Wraps `graph`, which was read from `files`, as a model without vocabularies.
pub(crate) fn create_bare_model(graph: Graph, files: Vec<PathBuf>) -> Model {
    let (sources, parameters, spec) = (Vec::new(), Vec::new(), Spec::default());
    Model { graph, sources, target: None, shortlist: None, spec, parameters, files, training: None }
}

pub(crate) fn create_invalid_error(path: &Path, cause: impl ToString) -> Error {
    // Causes quote names from the file, which may hold line breaks or terminal escapes.
    tolka_formats::Error::Invalid { path: path.into(), cause: cause.to_string().replace(char::is_control, " ") }.into()
}

/// The error for a `requested` usage that is not among the `supported` ones.
pub(crate) fn create_unsupported_usage_error(path: &Path, requested: Usage, supported: &[Usage]) -> Error {
    let supported: Vec<_> = supported.iter().map(Usage::to_string).collect();
    create_invalid_error(path, format!("it cannot be used for {requested}; its usages are {}", supported.join(", ")))
}
