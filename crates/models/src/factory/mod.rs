//! The registry of model types and parts.

mod parts;
mod training;
mod usages;

use std::collections::BTreeMap;
use std::path::Path;

pub use parts::{
    Checkpoint, Classifier, Decoder, DecoderOutput, Encoder, ModelType, PartConstructor, Pooler, TextConfig, VocabSizes,
};
use tolka_graph::ops::Pooling;
pub(crate) use usages::has_same_tokens;

use crate::error::{Error, Result};
use crate::formats::{self, Format};
use crate::weights::Name;
use crate::{Description, Languages, Model, Settings, Table, Usage};

/// Builds models. By default it knows the built-in types, and a program may add its own types and parts.
///
/// A registered part replaces the type's default in any model that names it in the setting `encoder-type`,
/// `decoder-type`, `classifier-type` or `pooler-type`. Compiled models are cached under these names, so within one
/// program a name must always refer to the same implementation.
#[derive(Clone)]
pub struct Factory {
    types: Vec<ModelType>,
    encoders: PartRegistry<dyn Encoder>,
    decoders: PartRegistry<dyn Decoder>,
    classifiers: PartRegistry<dyn Classifier>,
    poolers: PartRegistry<dyn Pooler>,
    registrations: Vec<String>,
}

type PartRegistry<T> = BTreeMap<&'static str, PartConstructor<T>>;

impl Default for Factory {
    fn default() -> Self {
        let poolers: [(_, PartConstructor<dyn Pooler>); 4] = [
            ("last", |_, _| Ok(Box::new(Pooling::Last))),
            ("max", |_, _| Ok(Box::new(Pooling::Max))),
            ("mean", |_, _| Ok(Box::new(Pooling::Mean))),
            ("slice", |_, _| Ok(Box::new(Pooling::First))),
        ];
        Self {
            types: formats::list_builtin_types(),
            encoders: PartRegistry::new(),
            decoders: PartRegistry::new(),
            classifiers: PartRegistry::new(),
            poolers: poolers.into(),
            registrations: Vec::new(),
        }
    }
}

impl Factory {
    /// Adds a model type, or replaces the one with the same format and name.
    pub fn register_type(&mut self, model_type: ModelType) -> &mut Self {
        self.types.retain(|registered| (registered.format, registered.name) != (model_type.format, model_type.name));
        self.types.push(model_type);
        self.record_registration("type", model_type.name)
    }

    /// Adds an encoder for the setting `encoder-type`.
    pub fn register_encoder(&mut self, name: &'static str, constructor: PartConstructor<dyn Encoder>) -> &mut Self {
        self.encoders.insert(name, constructor);
        self.record_registration("encoder", name)
    }

    /// Adds a decoder for the setting `decoder-type`.
    pub fn register_decoder(&mut self, name: &'static str, constructor: PartConstructor<dyn Decoder>) -> &mut Self {
        self.decoders.insert(name, constructor);
        self.record_registration("decoder", name)
    }

    /// Adds a classifier for the setting `classifier-type`, which replaces a type's first classifier.
    pub fn register_classifier(
        &mut self,
        name: &'static str,
        constructor: PartConstructor<dyn Classifier>,
    ) -> &mut Self {
        self.classifiers.insert(name, constructor);
        self.record_registration("classifier", name)
    }

    /// Adds a pooler for the setting `pooler-type`, in addition to `last`, `max`, `mean` and `slice`.
    pub fn register_pooler(&mut self, name: &'static str, constructor: PartConstructor<dyn Pooler>) -> &mut Self {
        self.poolers.insert(name, constructor);
        self.record_registration("pooler", name)
    }

    /// The registered model types.
    pub fn types(&self) -> &[ModelType] {
        &self.types
    }

    /// Returns [`Description::compute_cache_key`], followed by the names of the registered types and parts.
    pub fn compute_cache_key(&self, description: &Description) -> String {
        // Only custom parts can build a different graph when alignments are requested.
        let alignment = description.alignment && !self.registrations.is_empty();
        let description = Description { alignment, ..description.clone() };
        [&[description.compute_cache_key()], &self.registrations[..]].concat().join(" ")
    }

    /// Opens the files of each model, without building anything.
    pub fn open_checkpoints(&self, description: &Description) -> Result<Vec<Checkpoint>> {
        let mut members = Vec::new();
        for path in &description.models {
            members.extend(formats::open_checkpoints(self, path, description)?);
        }
        drop_unused_vocabularies(&mut members)?;
        Ok(members)
    }

    /// Returns the languages that the first model declares. Reads settings and vocabularies, but no weights.
    pub fn read_languages(&self, description: &Description) -> Result<Languages> {
        let first = description.models.first().ok_or_else(|| Error::Request("no model is specified".into()))?;
        formats::read_languages(self, first, description)
    }

    /// Reads the files and builds the graph. Nothing is downloaded.
    pub fn open(&self, description: &Description) -> Result<Model> {
        let members = self.open_checkpoints(description)?;
        match description.usage {
            Usage::Training => training::build_model(self, &members),
            _ => usages::build_model(self, &members, description),
        }
    }

    /// Finds the model type `name` of `format`, and the usage whose graph implements `requested`. Errors name `path`.
    pub(crate) fn find_type(
        &self,
        format: Format,
        name: &str,
        path: &Path,
        requested: Usage,
    ) -> Result<(ModelType, Usage)> {
        let iter_candidates = || self.types.iter().filter(|candidate| candidate.format == format);
        let Some(model_type) = iter_candidates().find(|candidate| candidate.name == name) else {
            let mut names: Vec<_> = iter_candidates().map(|candidate| candidate.name).collect();
            names.sort_unstable();
            return Err(Error::unsupported(path, format!("the model type {name:?} (supported: {})", names.join(", "))));
        };
        let candidate_usages = match requested {
            Usage::Raw => &[Usage::Scoring, Usage::Classification, Usage::Embedding][..],
            Usage::Training => &[Usage::Scoring, Usage::Classification, Usage::Similarity],
            _ => &[requested],
        };
        let usage = candidate_usages
            .iter()
            .find(|&&candidate_usage| model_type.usages().any(|usage| usage == candidate_usage))
            .ok_or_else(|| {
                let usages = Usage::format_list(model_type.usages());
                Error::invalid(
                    path,
                    format!("the model type {name:?} cannot be used for {requested}; its usages are {usages}"),
                )
            })?;
        Ok((*model_type, *usage))
    }

    fn record_registration(&mut self, kind: &str, name: &str) -> &mut Self {
        self.registrations.push(format!("+{kind}:{name}"));
        self
    }
}

/// In an ensemble with one list of `vocabs`, a member with fewer encoders than another reads the leading sources.
fn drop_unused_vocabularies(members: &mut [Checkpoint]) -> Result<()> {
    let max_source_count = members.iter().map(|member| member.model_type.encoders.len()).max().unwrap_or(0);
    for Checkpoint { model_type, settings, .. } in members {
        let source_count = model_type.encoders.len();
        if (1..max_source_count).contains(&source_count)
            && let mut names = settings.get_list::<String>("vocabs")?
            && names.len() == max_source_count + 1
        {
            names.drain(source_count..max_source_count);
            let table = Table::from_iter([("vocabs".into(), names.into())]);
            *settings = settings.clone().with_overrides(&Settings::new(settings.get_path("vocabs").into(), table));
        }
    }
    Ok(())
}

/// Creates the part that the setting `key` names, or `default_part` if `key` is unset.
fn create_part<T: ?Sized>(
    checkpoint: &Checkpoint,
    key: &str,
    parts: &PartRegistry<T>,
    default_part: (&Name, PartConstructor<T>),
) -> Result<Box<T>> {
    let (scope, default_part) = default_part;
    let Some(name) = checkpoint.settings.get::<String>(key)? else { return default_part(checkpoint, scope) };
    let names: Vec<_> = parts.keys().collect();
    let unknown_error = || {
        checkpoint
            .settings
            .make_invalid_error(key, format!("{name:?} is not registered; the registered names are {names:?}"))
    };
    parts.get(&*name).ok_or_else(unknown_error)?(checkpoint, scope)
}
