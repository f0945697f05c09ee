//! Saves weights in the model's original format: Marian's `.npz` or `.bin`, or a Hugging Face directory.

use std::collections::BTreeMap;
use std::fs;
use std::path::{self, Path, PathBuf};

use serde_json::{Value, json};
use tolka_formats::{Packing, has_extension, write_weights};
use tolka_graph::Tensor;
use tolka_models::{Checkpoint, Format, Settings, Table};

use crate::base_model::OPUS_FILES;
use crate::error::WithPath;
use crate::files::{append_suffix, format_yaml, into_table, write_with_parents, write_yaml};
use crate::languages::MARIAN_LANGUAGES_FILE;
use crate::output_directory::remove_initial_model;
use crate::{Result, TrainConfig, backup};

pub(crate) const SAFETENSORS_FILE: &str = "model.safetensors";
const MARIAN_CONFIG_KEY: &str = "special:model.yml";
/// A tensor whose presence indicates that the weights have Nematus' names.
const NEMATUS_MARKER_KEY: &str = "decoder_c_tt";
/// The version string of a new model, which names the Marian release that it is numerically compatible with.
const MARIAN_VERSION: &str = concat!("v1.12.42 tolka ", env!("CARGO_PKG_VERSION"));
/// The name prefixes of the options that define a model's architecture.
const ARCHITECTURE_OPTION_PREFIXES: [&str; 18] = [
    "type",
    "version",
    "dim-",
    "enc-",
    "dec-",
    "skip",
    "layer-normalization",
    "right-left",
    "input-types",
    "tied-embeddings",
    "transformer-",
    "output-omit-bias",
    "bert-",
    "char-",
    "encoder-type",
    "decoder-type",
    "classifier-type",
    "pooler-type",
];
/// The options with those prefixes that only training reads.
const TRAINING_ONLY_PREFIXES: [&str; 3] = ["transformer-dropout", "transformer-depth-scaling", "bert-masking-fraction"];
/// The names under which transformers may store copies of a tied embedding matrix.
const TIED_EMBEDDING_NAMES: [&str; 4] = ["shared.weight", "wte.weight", "embed_tokens.weight", "lm_head.weight"];

pub(crate) struct ModelExporter {
    /// The path of the weights file.
    pub path: PathBuf,
    /// The other tensors of that file. A trained weight replaces the tensor of the same name.
    base_tensors: BTreeMap<String, Tensor>,
    format: ExportFormat,
}

enum ExportFormat {
    Marian {
        /// The decoder config, without its `models`.
        decoder: Table,
    },
    HuggingFace {
        /// The config and vocabulary files, relative to the model directory.
        auxiliary_files: Vec<PathBuf>,
        /// The name of each tied copy, and of the trained weight that it is tied to.
        tied_weights: Vec<(String, String)>,
    },
}

impl ModelExporter {
    /// Creates an exporter for the model of `config`, which was opened as `source` with `options`. `trained` has the
    /// initial trainable weights.
    pub fn new(
        config: &TrainConfig,
        source: &Checkpoint,
        options: &Table,
        trained: &[(String, Tensor)],
    ) -> Result<Self> {
        let path = &config.model.path;
        if source.model_type.format == Format::Marian {
            return Self::for_marian(path, source, options, config.validation.batch_size);
        }
        let base_tensors: BTreeMap<_, _> = source.weights.load_all()?.into_iter().collect();
        let is_embedding = |name: &str| TIED_EMBEDDING_NAMES.iter().any(|tied| name.ends_with(tied));
        let is_trained = |name: &str| trained.iter().any(|(other, _)| other == name);
        let embeddings = || base_tensors.iter().filter(|(name, _)| is_embedding(name));
        let tied_weights = embeddings().filter(|(name, _)| !is_trained(name)).filter_map(|(copy, values)| {
            let (original, _) =
                embeddings().find(|(name, other)| is_trained(name) && other.bytes() == values.bytes())?;
            Some((copy.clone(), original.clone()))
        });
        let format = ExportFormat::HuggingFace {
            auxiliary_files: list_auxiliary_files(path)?,
            tied_weights: tied_weights.collect(),
        };
        Ok(Self { path: path.join(SAFETENSORS_FILE), base_tensors, format })
    }

    fn for_marian(path: &Path, source: &Checkpoint, options: &Table, batch_size: usize) -> Result<Self> {
        let settings = &source.settings;
        let stored: Table = source.weights.parse_marian_config()?.unwrap_or_default();
        let has_prefix = |key: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| key.starts_with(prefix));
        let keys = options
            .keys()
            .chain(stored.keys())
            .filter(|key| has_prefix(key, &ARCHITECTURE_OPTION_PREFIXES) && !has_prefix(key, &TRAINING_ONLY_PREFIXES));
        let mut config = into_table(json!({
            "type": source.model_type.name, "version": MARIAN_VERSION,
            // Marian's defaults for the keys that the converters of CTranslate2 and transformers require.
            "dim-emb": 512, "enc-depth": 1, "dec-depth": 1, "tied-embeddings": false, "tied-embeddings-src": false,
            "tied-embeddings-all": false, "transformer-heads": 8, "transformer-dim-ffn": 2048,
            "transformer-ffn-depth": 2, "transformer-ffn-activation": "swish", "transformer-aan-activation": "swish",
            "transformer-preprocess": "", "transformer-postprocess": "dan", "transformer-postprocess-emb": "d",
            "transformer-decoder-autoreg": "self-attention", "transformer-no-projection": false,
            "transformer-guided-alignment-layer": "last",
        }));
        config.extend(keys.filter_map(|key| Some((key.clone(), settings.get_raw(key)?.clone()))));
        for (_, value) in config.iter_mut().filter(|(key, value)| key.contains("process") && **value == false) {
            // YAML parsed an unquoted `n` as `false`.
            *value = "n".into();
        }
        let text = format_yaml(&config) + "\0";
        let mut base_tensors = BTreeMap::from([(
            MARIAN_CONFIG_KEY.into(),
            Tensor::from_fn([text.len()], |index| text.as_bytes()[index] as i8),
        )]);
        base_tensors
            .extend(source.weights.get(NEMATUS_MARKER_KEY).ok().map(|marker| (NEMATUS_MARKER_KEY.into(), marker)));
        Ok(Self {
            path: path.into(),
            base_tensors,
            format: ExportFormat::Marian { decoder: build_decoder_config(path, settings, batch_size)? },
        })
    }

    /// Replaces the model with `weights`.
    pub fn save(&self, weights: &[(String, Tensor)]) -> Result<()> {
        self.write_model(&self.path, weights)?;
        remove_initial_model(&self.path.with_file_name(""))
    }

    /// Copies the saved model, with its vocabularies and settings, to a new subdirectory, and returns that directory.
    pub fn create_backup(&self) -> Result<PathBuf> {
        let weights = PathBuf::from(self.path.file_name().unwrap_or_default());
        let mut names = match &self.format {
            ExportFormat::HuggingFace { auxiliary_files, .. } => auxiliary_files.clone(),
            ExportFormat::Marian { decoder } => {
                let vocabularies = decoder["vocabs"].as_array().into_iter().flatten().filter_map(Value::as_str);
                let names = vocabularies.chain(OPUS_FILES).chain([MARIAN_LANGUAGES_FILE]).map(PathBuf::from);
                names.filter(|name| name.is_relative()).chain([append_suffix(&weights, ".decoder.yml")]).collect()
            }
        };
        names.push(weights);
        backup::copy_files(&self.path.with_file_name(""), &names)
    }

    /// Saves an additional model next to the main one, and returns the path that opens it.
    pub fn save_copy(&self, purpose: CopyPurpose<'_>, weights: &[(String, Tensor)]) -> Result<PathBuf> {
        let ExportFormat::HuggingFace { auxiliary_files, .. } = &self.format else {
            let extension = self.path.extension().unwrap_or_default().display();
            let path = match purpose {
                CopyPurpose::Update(_) => self.path.with_extension(format!("{purpose}.{extension}")),
                _ => append_suffix(&self.path, &format!(".{purpose}.{extension}")),
            };
            return self.write_model(&path, weights).map(|()| path);
        };
        let directory = match purpose {
            // It is deleted after use, so its name must not collide with a user's directory, such as `dev`.
            CopyPurpose::Validation => append_suffix(&self.path, &format!(".{purpose}")),
            _ => self.path.with_file_name(purpose.to_string()),
        };
        for name in auxiliary_files {
            let from = self.path.with_file_name(name);
            write_with_parents(&directory.join(name), &fs::read(&from).with_path(&from)?)?;
        }
        self.write_model(&directory.join(SAFETENSORS_FILE), weights).map(|()| directory)
    }

    /// Deletes a model that [`Self::save_copy`] wrote.
    pub fn remove_copy(&self, path: &Path) -> Result<()> {
        match self.format {
            ExportFormat::HuggingFace { .. } => fs::remove_dir_all(path).with_path(path),
            ExportFormat::Marian { .. } => {
                fs::remove_file(path).and(fs::remove_file(append_suffix(path, ".decoder.yml"))).with_path(path)
            }
        }
    }

    fn write_model(&self, path: &Path, weights: &[(String, Tensor)]) -> Result<()> {
        let mut tensors = self.base_tensors.clone();
        for (name, weight) in weights {
            tensors.insert(name.clone(), weight.cast(self.base_tensors.get(name).unwrap_or(weight).dtype()));
        }
        match &self.format {
            ExportFormat::HuggingFace { tied_weights, auxiliary_files } => {
                tied_weights
                    .iter()
                    .for_each(|(copy, original)| _ = tensors.insert(copy.clone(), tensors[original].clone()));
                // The weights of sentence-transformers' module `2_Dense` are named as in `2.linear.weight`.
                for (module_index, directory) in
                    auxiliary_files.iter().filter_map(|file| parse_module_directory(file.parent()?))
                {
                    let prefix = format!("{module_index}.");
                    let module_weights = tensors.extract_if(.., |name, _| name.starts_with(&prefix));
                    let module_weights: Vec<_> =
                        module_weights.map(|(name, weight)| (name[prefix.len()..].into(), weight)).collect();
                    if !module_weights.is_empty() {
                        write_weights(
                            &path.with_file_name(directory).join(SAFETENSORS_FILE),
                            &module_weights,
                            Packing::Float,
                        )?;
                    }
                }
            }
            ExportFormat::Marian { decoder } => {
                let mut config = decoder.clone();
                config.insert("models".into(), json!([path.file_name().unwrap_or_default().to_string_lossy()]));
                write_yaml(&append_suffix(path, ".decoder.yml"), &config)?;
            }
        }
        Ok(write_weights(path, &Vec::from_iter(tensors), Packing::Float)?)
    }
}

/// The reason why an additional model is saved. It is displayed as the corresponding part of the file name.
#[derive(Clone, Copy)]
pub(crate) enum CopyPurpose<'a> {
    Update(u64),
    Best(&'a str),
    Validation,
}

impl std::fmt::Display for CopyPurpose<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Update(update) => write!(f, "iter{update}"),
            Self::Best(metric) => write!(f, "best-{metric}"),
            Self::Validation => f.write_str("dev"),
        }
    }
}

/// Builds the decoder config. Paths inside the model directory are relative, so that it can be moved; others are
/// absolute.
fn build_decoder_config(model: &Path, settings: &Settings, batch_size: usize) -> Result<Table> {
    let directory = path::absolute(model).with_path(model)?.with_file_name("");
    let vocabularies = settings.get_list::<PathBuf>("vocabs")?;
    let vocabularies: Vec<_> = vocabularies.iter().map(|path| path.strip_prefix(&directory).unwrap_or(path)).collect();
    let setting = |key, default: u64| settings.get_raw(key).cloned().unwrap_or(Value::from(default));
    Ok(into_table(json!({
        "relative-paths": true, "vocabs": vocabularies, "beam-size": setting("beam-size", 12),
        "normalize": setting("normalize", 0), "word-penalty": setting("word-penalty", 0),
        "mini-batch": batch_size, "maxi-batch": 100, "maxi-batch-sort": "src",
    })))
}

/// Lists the config and vocabulary files in a Hugging Face directory and in its sentence-transformers modules.
pub(crate) fn list_auxiliary_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory).with_path(directory)? {
        let name = PathBuf::from(entry.with_path(directory)?.file_name());
        if parse_module_directory(&name).is_some() && directory.join(&name).is_dir() {
            let files = fs::read_dir(directory.join(&name)).with_path(directory)?.flatten();
            names.extend(files.map(|file| name.join(file.file_name())));
        } else if has_extension(&name, &["json", "txt", "spm", "model"]) {
            names.push(name);
        }
    }
    // The trained weights are one file, so an index of shards would be wrong.
    names.retain(|name| directory.join(name).is_file() && !name.to_string_lossy().ends_with(".index.json"));
    Ok(names)
}

/// Parses the name of a module directory such as `2_Dense` into its index and path.
fn parse_module_directory(directory: &Path) -> Option<(u8, &Path)> {
    Some((directory.to_str()?.split_once('_')?.0.parse().ok()?, directory))
}
