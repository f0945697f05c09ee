//! The description of a model to open: its files, options and usage.

use std::fmt;
use std::path::{self, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Error;
use crate::settings::Table;

/// What a model's graph is built for. Inputs are ids, `i32`, each along a ragged dimension of its own name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Usage {
    /// The unmodified graph of the model type's decoder, or else of its classifiers, or else of its pooler.
    ///
    /// Each classifier after the first adds an output that is named after its scope.
    Raw,
    /// Maps `source`, an optional `source2`, and `target` to `logits: [~target, vocab_size]`. A language model has no
    /// source.
    ///
    /// At each position `target` holds the previous token, so its sequences begin with
    /// [`Decoding::start`](crate::Decoding::start).
    #[default]
    Translation,
    /// The same graph as for translation, used to score given targets.
    Scoring,
    /// Maps `source` to `vectors: [@source, width]`.
    Embedding,
    /// Maps `source` and `source2`, through one encoder, to `similarity: [@source, 1]`: their cosine, clamped to at
    /// least 0.
    Similarity,
    /// Maps `source` to `logits: [@source, classes]`.
    Classification,
    /// The weights are inputs, and the outputs are a batch's `loss` and `count`. See [`Training`](crate::Training).
    Training,
}

impl Usage {
    /// Every usage.
    pub const ALL: [Self; 7] = [
        Self::Raw,
        Self::Translation,
        Self::Scoring,
        Self::Embedding,
        Self::Similarity,
        Self::Classification,
        Self::Training,
    ];

    pub(crate) fn format_list(usages: impl IntoIterator<Item = Self>) -> String {
        usages.into_iter().map(|usage| usage.to_string()).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Usage {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let unknown_error =
            || Error::Request(format!("there is no usage {name:?}; there are {}", Self::format_list(Self::ALL)));
        Self::ALL.into_iter().find(|usage| usage.to_string() == name).ok_or_else(unknown_error)
    }
}

/// Everything that a [`Factory`](crate::Factory) needs to build a model, apart from the contents of the files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Description {
    /// Each is a directory, an OPUS-MT zip, an `.argosmodel`, or a Marian `.npz`, `.bin` or decoder `.yml`. Several
    /// form an ensemble.
    pub models: Vec<PathBuf>,
    /// The ensemble weights, which multiply each model's log-probabilities. The default is 1.
    pub weights: Vec<f32>,
    /// What the graph is for.
    pub usage: Usage,
    /// Whether the graph also outputs `alignment`, the first model's attention to its first source, when that attention
    /// is inside a scan. A transformer's alignment can be added to any graph later.
    pub alignment: bool,
    /// Marian's options by their long names, such as `vocabs`, or the keys of a `config.json`.
    ///
    /// They override config files. As in Marian, the settings embedded in a model's weight file override them in turn,
    /// unless `ignore-model-config` is set. Relative paths are resolved against the working directory.
    pub options: Table,
}

impl Description {
    /// Describes a single model, with no option overrides.
    pub fn new(model: impl Into<PathBuf>, usage: Usage) -> Self {
        Self { models: vec![model.into()], usage, ..Self::default() }
    }

    /// Returns a one-line key that is equal for two descriptions only if they build the same model, regardless of the
    /// working directory.
    pub fn compute_cache_key(&self) -> String {
        let models = self.models.iter().map(|model| make_absolute(model).display().to_string());
        let mut parts: Vec<_> = [self.usage.to_string()].into_iter().chain(models).collect();
        parts.extend((!self.weights.is_empty()).then(|| format!("{:?}", self.weights)));
        parts.extend(self.alignment.then(|| "alignment".into()));
        parts.extend((!self.options.is_empty()).then(|| Value::Object(self.resolve_option_paths()).to_string()));
        parts.join(" ")
    }

    /// Returns the options, with the paths in `vocabs` and `shortlist` made absolute.
    pub(crate) fn resolve_option_paths(&self) -> Table {
        let mut options = self.options.clone();
        for (key, max_path_count) in [("vocabs", usize::MAX), ("shortlist", 1)] {
            let items = match options.get_mut(key) {
                Some(Value::Array(items)) => &mut items[..],
                item => item.map(std::slice::from_mut).unwrap_or_default(),
            };
            for item in items.iter_mut().take(max_path_count) {
                if let Value::String(path) = item {
                    *path = make_absolute(Path::new(path)).display().to_string();
                }
            }
        }
        options
    }
}

fn make_absolute(path: &Path) -> PathBuf {
    path::absolute(path).unwrap_or_else(|_| path.into())
}
