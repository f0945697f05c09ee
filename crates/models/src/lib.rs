//! Layers and the model factory of tolka: a model's files become one graph of plain ops.
//!
//! A file format provides settings, a [`NameTable`] and vocabularies. The [`Factory`] finds the model's type, which
//! lists its encoders, decoder, classifiers and pooler. A [`Usage`] connects those parts, which build the graph from
//! format-independent [`layers`].
//!
//! ```no_run
//! use tolka_models::{Description, Factory, Usage};
//!
//! let model = Factory::default().open(&Description::new("opus-mt-en-de", Usage::Translation))?;
//! let prefix = model.spec.languages.build_prefix(Some("en"), Some("de"))?;
//! let source_ids = prefix.encode(&model.sources[0], "The house is small.");
//! # Ok::<(), tolka_models::Error>(())
//! ```

mod builder;
mod description;
mod error;
mod factory;
mod formats;
mod languages;
#[allow(missing_docs, reason = "most field names are self-explanatory")]
pub mod layers;
mod settings;
mod spec;
mod training;
mod transformer;
mod weights;

use std::path::{Path, PathBuf};

use tolka_graph::Graph;
use tolka_text::Vocabulary;

pub use builder::{Builder, Parameter, WeightKind};
pub use description::{Description, Usage};
pub use error::{Error, Result};
pub use factory::{
    Checkpoint, Classifier, Decoder, DecoderOutput, Encoder, Factory, ModelType, PartConstructor, Pooler, TextConfig,
    VocabSizes,
};
pub use formats::Format;
pub use languages::{Language, LanguageCodes, LanguagePrefix, LanguageSide, Languages, TrainedPair};
pub use settings::{Settings, Table};
pub use spec::{Decoding, Preprocessing, ScoreActivation, SimilarityMetric, Spec};
pub use tolka_formats::Shortlist;
pub use training::{DropoutSite, Objective, Training};
pub use weights::{Block, Component, Name, NameRow, NameTable, ProcessSite, WeightRole, WeightStorage};

/// The names of a graph's source inputs, and of their ragged dimensions.
pub const SOURCES: [&str; 2] = ["source", "source2"];
/// The token type inputs for each of the [`SOURCES`], in a model that has them. They are all 0 for a single text.
pub const SEGMENTS: [&str; 2] = ["source_segments", "source2_segments"];

/// A model, ready to be compiled.
#[derive(Clone, Debug)]
pub struct Model {
    /// Its inputs and outputs are those of its [`Usage`].
    pub graph: Graph,
    /// The vocabulary of each of its [`SOURCES`]. A language model has none.
    pub sources: Vec<Vocabulary>,
    /// The vocabulary of its decoder.
    pub target: Option<Vocabulary>,
    /// For translation, the candidate target tokens for each token of the first source.
    pub shortlist: Option<Shortlist>,
    /// The runtime settings that are not in the graph.
    pub spec: Spec,
    /// Its weights, in the order in which layers loaded them.
    pub parameters: Vec<Parameter>,
    /// Every path on disk that was read or looked for.
    pub files: Vec<PathBuf>,
    /// For [`Usage::Training`].
    pub training: Option<Training>,
}

/// Opens a model of a built-in type for translation, with its own settings.
pub fn open(path: &Path) -> Result<Model> {
    Factory::default().open(&Description::new(path, Usage::Translation))
}
