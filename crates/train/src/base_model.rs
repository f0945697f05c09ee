//! The base model of a fine-tuning run. It is copied to the output directory and trained there.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tolka_formats::{Package, strip_gz_suffix};
use tolka_graph::{DType, Tensor};
use tolka_models::{Checkpoint, Description, Factory, Format, Table, Usage};

use crate::corpus::Corpus;
use crate::export::{SAFETENSORS_FILE, list_auxiliary_files};
use crate::files::into_table;
use crate::languages::MARIAN_LANGUAGES_FILE;
use crate::output_directory::{INITIAL_DIRECTORY, InitialFiles, ModelOrigin};
use crate::vocabularies::collect_labels;
use crate::{Error, Result};

/// The files that identify a directory as an OPUS-MT package.
pub(crate) const OPUS_FILES: [&str; 5] = ["source.spm", "target.spm", "preprocess.sh", "postprocess.sh", "README.md"];
/// Each encoder's `model_type`, its class name prefix in transformers, and its weight name prefix in a model with a
/// head.
const ENCODERS: [(&str, &str, &str); 5] = [
    ("bert", "Bert", "bert."),
    ("distilbert", "DistilBert", "distilbert."),
    ("mpnet", "MPNet", "mpnet."),
    ("roberta", "Roberta", "roberta."),
    ("xlm-roberta", "XLMRoberta", "roberta."),
];
/// The name prefixes of an encoder's weights, as opposed to those of its heads.
const ENCODER_PREFIXES: [&str; 3] = ["embeddings.", "encoder.", "transformer."];
/// The factor by which sentence-transformers scales cosine similarities in its ranking loss.
const COSINE_SCALE: f32 = 20.0;
/// A field with more distinct values than this is assumed to be text rather than labels.
const MAX_CLASSES: usize = 50_000;
/// The names of the label column that identify a header row.
const LABEL_COLUMN_NAMES: [&str; 3] = ["label", "labels", "label_text"];

pub(crate) const SOURCE_AND_TARGET: (RangeInclusive<usize>, &str) = (2..=2, "a source and a target");

/// The task for which a model is fine-tuned.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum FineTuningTask {
    Translation,
    /// Next-token prediction.
    LanguageModeling,
    Classification,
    Embedding,
}

/// The copy of a base model in an output directory.
#[derive(Serialize, Deserialize)]
pub(crate) struct BaseModelCopy {
    pub task: FineTuningTask,
    /// The path of the trained model.
    pub path: PathBuf,
    /// The path of the model until trained weights are saved.
    pub initial_path: PathBuf,
    /// Empty for a Hugging Face model.
    pub vocabularies: Vec<PathBuf>,
    /// The model settings for fine-tuning.
    pub settings: Table,
}

pub(crate) struct BaseModel {
    source: Checkpoint,
    /// The name of its file or directory, or the revision of a download.
    name: String,
    task: FineTuningTask,
}

impl BaseModel {
    pub fn open(factory: &Factory, path: &Path, embeds: bool) -> Result<Self> {
        let mut checkpoints = factory.open_checkpoints(&Description::new(path, Usage::Raw))?;
        let Some(source) = checkpoints.pop().filter(|_| checkpoints.is_empty()) else {
            return Err(Error::invalid(path, "an ensemble cannot be fine-tuned; name one of its models"));
        };
        let model_type = source.model_type;
        if model_type.format == Format::CTranslate2 {
            return Err(Error::invalid(
                path,
                "a model that was converted for CTranslate2 cannot be fine-tuned; name its original",
            ));
        }
        let task = match () {
            () if embeds || model_type.decoder.is_none() && model_type.classifiers.is_empty() => {
                FineTuningTask::Embedding
            }
            () if model_type.decoder.is_none() => FineTuningTask::Classification,
            () if model_type.encoders.is_empty() => FineTuningTask::LanguageModeling,
            () => FineTuningTask::Translation,
        };
        let name = path.canonicalize().as_deref().unwrap_or(path).file_name().unwrap_or_default().display().to_string();
        Ok(Self { source, name, task })
    }

    /// Returns the valid range of the field count of a line, and a description of the fields.
    pub fn get_expected_fields(&self) -> (RangeInclusive<usize>, &'static str) {
        match (self.task, self.source.model_type.encoders.len()) {
            (FineTuningTask::Translation, 2) => (3..=3, "two sources and a target"),
            (FineTuningTask::Translation, _) => SOURCE_AND_TARGET,
            (FineTuningTask::LanguageModeling, _) => (1..=1, "one text"),
            (FineTuningTask::Classification, _) => (2..=3, "one or two texts and a label"),
            (FineTuningTask::Embedding, _) => (2..=usize::MAX, "an anchor text, a positive and any negatives"),
        }
    }

    pub fn compute_origin(&self) -> Result<ModelOrigin> {
        let tensors = self.source.weights.load_all()?;
        let fingerprint =
            tensors.iter().fold(self.task as u32, |sum, (_, tensor)| crc32c::crc32c_append(sum, tensor.bytes()));
        Ok(ModelOrigin { name: self.name.clone(), fingerprint, weights: self.get_weights_file_name() })
    }

    /// The paths from which the model is read.
    pub fn list_files(&self) -> Vec<PathBuf> {
        let package = &self.source.package;
        let vocabularies = self.source.find_vocabulary_files().unwrap_or_default();
        let names = list_auxiliary_files(&package.get_path(""))
            .unwrap_or_default()
            .into_iter()
            .chain(vocabularies.into_iter().map(PathBuf::from));
        names.map(|name| package.get_path("").join(name)).chain(package.accessed_paths()).collect()
    }

    /// Returns the files and weights of the copy, adapted for a new classifier head if `corpus` needs one.
    pub fn build_initial_files(&self, corpus: &Corpus) -> Result<InitialFiles> {
        let Checkpoint { package, weights, model_type, .. } = &self.source;
        let names: Vec<(String, PathBuf)> = match model_type.format {
            Format::Marian => {
                let opus =
                    OPUS_FILES.into_iter().filter(|name| package.contains(name) && package.contains(OPUS_FILES[0]));
                let names = opus.chain(Some(MARIAN_LANGUAGES_FILE).filter(|name| package.contains(name)));
                self.list_vocabularies()?.into_iter().chain(names.map(|name| (name.into(), name.into()))).collect()
            }
            _ => list_auxiliary_files(&package.get_path(""))?
                .into_iter()
                .map(|name| (name.display().to_string(), name))
                .collect(),
        };
        let files = names.into_iter().map(|(name, copy)| Ok((copy, package.read(&name)?.to_vec())));
        let mut contents = InitialFiles {
            files: files.collect::<Result<_>>()?,
            weights: weights.load_all()?,
            generated_files: Vec::new(),
        };
        if self.task == FineTuningTask::Classification && model_type.format == Format::HuggingFace {
            self.adapt_classifier_head(&mut contents, corpus)?;
        }
        Ok(contents)
    }

    /// Describes the copy in `directory`, which must have been prepared.
    pub fn describe_copy(&self, directory: &Path) -> Result<BaseModelCopy> {
        let (mut path, mut initial_path) = (directory.to_owned(), directory.join(INITIAL_DIRECTORY));
        let (vocabularies, mut settings) = if self.source.model_type.format == Format::Marian {
            path.push(self.get_weights_file_name());
            initial_path.push(self.get_weights_file_name());
            let vocabularies = self.list_vocabularies()?.into_iter().map(|(_, copy)| directory.join(copy));
            (vocabularies.collect(), self.build_marian_settings())
        } else {
            (Vec::new(), self.build_hugging_face_settings(directory)?)
        };
        if self.task == FineTuningTask::Embedding {
            let modules: Vec<Table> = self.source.package.read_json("modules.json").unwrap_or_default();
            let mut kinds = modules.iter().filter_map(|module| module.get("type")?.as_str());
            let scale = kinds.next_back().filter(|kind| kind.ends_with("Normalize")).map(|_| COSINE_SCALE);
            settings.extend(into_table(json!({ "train-embedder-rank": [0.3], "embedder-rank-scale": scale })));
        }
        Ok(BaseModelCopy { task: self.task, path, initial_path, vocabularies, settings })
    }

    fn get_weights_file_name(&self) -> &'static str {
        match self.source.model_type.format {
            Format::Marian if strip_gz_suffix(&self.source.weights.path().to_string_lossy()).ends_with(".bin") => {
                "model.bin"
            }
            Format::Marian => "model.npz",
            _ => SAFETENSORS_FILE,
        }
    }

    /// Returns the path of each stream's vocabulary and the name of its copy. `en/vocab.yml` and `de/vocab.yml` must
    /// not collide.
    fn list_vocabularies(&self) -> Result<Vec<(String, PathBuf)>> {
        let names = self.source.find_vocabulary_files()?;
        let get_file_name =
            |name: &str| Path::new(strip_gz_suffix(name)).file_name().unwrap_or_default().display().to_string();
        let copy = |(stream, name): (usize, &String)| {
            let has_collision = names.iter().any(|other| other != name && get_file_name(other) == get_file_name(name));
            (
                name.clone(),
                if has_collision { format!("{stream}.{}", get_file_name(name)) } else { get_file_name(name) }.into(),
            )
        };
        Ok(names.iter().enumerate().map(copy).collect())
    }

    fn build_marian_settings(&self) -> Table {
        let mut settings =
            into_table(json!({ "transformer-dropout": 0.1, "dropout-rnn": 0.1, "label-smoothing": 0.1 }));
        let copy_entry = |key: &str| Some((key.to_owned(), self.source.settings.get_raw(key)?.clone()));
        settings.extend(["beam-size", "normalize", "word-penalty"].into_iter().filter_map(copy_entry));
        settings
    }

    fn build_hugging_face_settings(&self, directory: &Path) -> Result<Table> {
        let config: Table = Package::open(directory)?.read_json("config.json")?;
        let class_count = config.get("id2label").and_then(|labels| labels.as_object()).map(Table::len);
        Ok(into_table(json!({ "num_labels": class_count.filter(|_| self.task == FineTuningTask::Classification) })))
    }

    /// Unless the model has a classifier for the labels of `corpus`, removes its heads and writes those labels to the
    /// config.
    fn adapt_classifier_head(&self, contents: &mut InitialFiles, corpus: &Corpus) -> Result<()> {
        let Checkpoint { package, settings, model_type, .. } = &self.source;
        let (field, known_labels) =
            (corpus.field_count() - 1, settings.get::<BTreeMap<String, String>>("id2label")?.unwrap_or_default());
        let first = corpus.read_records()?.next().transpose()?;
        if let Some(first) =
            first.filter(|first| LABEL_COLUMN_NAMES.contains(&&*first.text(field).trim().to_lowercase()))
        {
            return Err(Error::invalid_line(
                corpus.get_field_path(field),
                first.line,
                "this is a header row, not an example; delete the line",
            ));
        }
        let labels = collect_labels(corpus, field)?;
        if !(2..=MAX_CLASSES).contains(&labels.len()) {
            let cause =
                format!("a classifier needs 2 to {MAX_CLASSES} distinct labels, but there are {}", labels.len());
            return Err(Error::invalid(corpus.get_field_path(field), cause));
        }
        let is_classifier = settings
            .get_list::<String>("architectures")?
            .iter()
            .all(|name| name.ends_with("ForSequenceClassification"));
        let Some(&(_, class, prefix)) = ENCODERS.iter().find(|family| family.0 == model_type.name) else {
            return Ok(());
        };
        if is_classifier && labels.iter().all(|label| known_labels.values().any(|other| other == label)) {
            return Ok(());
        }

        let mut config: Table = package.read_json("config.json")?;
        config.extend(into_table(json!({
            "architectures": [format!("{class}ForSequenceClassification")],
            "problem_type": "single_label_classification",
            "id2label": labels.iter().enumerate().collect::<BTreeMap<_, _>>(),
            "label2id": labels.iter().zip(0..).collect::<BTreeMap<_, u32>>(),
        })));
        config.retain(|key, _| {
            !["num_labels", "sentence_transformers", "sbert_ce_default_activation_function"].contains(&&**key)
        });
        contents.files.insert("config.json".into(), format!("{:#}\n", json!(config)).into());

        let needs_pooler = model_type.name == "bert";
        let encoder_weights = contents.weights.drain(..).filter_map(|(name, tensor)| {
            let unprefixed_name = name.strip_prefix(prefix).unwrap_or(&name);
            let is_needed = ENCODER_PREFIXES.iter().any(|encoder_prefix| unprefixed_name.starts_with(encoder_prefix))
                || needs_pooler && unprefixed_name.starts_with("pooler.");
            is_needed.then(|| (format!("{prefix}{unprefixed_name}"), tensor))
        });
        let mut encoder_weights: BTreeMap<_, _> = encoder_weights.collect();
        if needs_pooler {
            // A BERT that was saved as a masked language model has no pooler.
            let hidden_size = settings.size("hidden_size", 768)?;
            let identity = || {
                Tensor::from_fn([hidden_size, hidden_size], |index| {
                    f32::from(index / hidden_size == index % hidden_size)
                })
            };
            encoder_weights.entry("bert.pooler.dense.weight".into()).or_insert_with(identity);
            encoder_weights
                .entry("bert.pooler.dense.bias".into())
                .or_insert_with(|| Tensor::zeros(DType::F32, [hidden_size]));
        }
        contents.weights = Vec::from_iter(encoder_weights);
        Ok(())
    }
}
