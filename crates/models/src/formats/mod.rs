//! What each file format contributes: settings, the names of weights, and vocabularies.

mod ctranslate2;
pub mod huggingface;
pub mod marian;

use std::ffi::OsStr;
use std::path::Path;

use tolka_formats::{Package, strip_gz_suffix};
use tolka_text::Vocabulary;

use crate::error::{Error, Result};
use crate::factory::{Checkpoint, Factory, ModelType};
use crate::settings::Settings;
use crate::{Description, Languages, TrainedPair, Usage};

/// The label that error messages use instead of a file path for a description's options.
const OPTIONS_LABEL: &str = "the options";

/// A model file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// An `.npz` or `.bin`, whose setting `type` names its type.
    Marian,
    /// A directory whose `config.json` has a `model_type`.
    HuggingFace,
    /// A directory with CTranslate2's `model.bin`, whose header names its type, or an Argos package.
    CTranslate2,
}

/// The first reader that recognizes a model opens it.
const READERS: &[FormatReader] = &[ctranslate2::READER, huggingface::READER, marian::READER];

/// How the models of one [`Format`] are opened.
pub struct FormatReader {
    format: Format,
    list_types: fn() -> Vec<ModelType>,
    recognizes: fn(&Package, SelectedFile<'_>) -> bool,
    open: fn(&OpenRequest<'_>, Package, SelectedFile<'_>) -> Result<Vec<Checkpoint>>,
    /// Reads no weights.
    read_languages: fn(&OpenRequest<'_>, &Package, SelectedFile<'_>) -> Result<Languages>,
}

/// The file of a package that the user named, if any.
type SelectedFile<'a> = Option<&'a str>;

/// The built-in types of every format.
pub fn list_builtin_types() -> Vec<ModelType> {
    READERS.iter().rev().flat_map(|reader| (reader.list_types)()).collect()
}

/// Opens the model at `path`, or the members of the ensemble that it lists.
pub fn open_checkpoints(factory: &Factory, path: &Path, description: &Description) -> Result<Vec<Checkpoint>> {
    let (package, file) = open_package(path, description)?;
    (select_reader(&package, file).open)(&OpenRequest::new(factory, description), package, file)
}

/// Reads the languages that the model at `path` declares.
pub fn read_languages(factory: &Factory, path: &Path, description: &Description) -> Result<Languages> {
    let (package, file) = open_package(path, description)?;
    let reader = select_reader(&package, file);
    let languages = (reader.read_languages)(&OpenRequest::new(factory, description), &package, file)?;
    Ok(languages.with_trained_pair(TrainedPair::read(&package, reader.format)?))
}

fn select_reader(package: &Package, file: SelectedFile<'_>) -> &'static FormatReader {
    READERS.iter().find(|reader| (reader.recognizes)(package, file)).expect("the last reader accepts any package")
}

/// Opens the package of the model at `path`. Also returns the file name, if `path` is a file within the package.
fn open_package<'a>(path: &'a Path, description: &Description) -> Result<(Package, SelectedFile<'a>)> {
    let is_new = description.usage == Usage::Training && !path.exists() && has_extension(path, &["npz", "bin"]);
    if !(path.is_file() || is_new) || has_extension(path, &["zip", "argosmodel"]) {
        return Ok((Package::open(path)?, None));
    }
    match path.file_name().and_then(OsStr::to_str) {
        Some(name)
            if has_extension(name, &["npz", "bin", "yml", "yaml"]) && !huggingface::WEIGHTS_FILES.contains(&name) =>
        {
            Ok((Package::open(path.parent().unwrap_or(path))?, Some(name)))
        }
        _ => Err(Error::invalid(
            path,
            "expected a model directory, an OPUS-MT zip, an .argosmodel, or a Marian .npz, .bin or decoder .yml",
        )),
    }
}

/// The arguments with which a format opens a model.
pub struct OpenRequest<'a> {
    factory: &'a Factory,
    description: &'a Description,
    options: Settings,
}

impl<'a> OpenRequest<'a> {
    fn new(factory: &'a Factory, description: &'a Description) -> Self {
        Self { factory, description, options: Settings::new(OPTIONS_LABEL.into(), description.resolve_option_paths()) }
    }

    /// Returns the usage that the model type must support. Training with a ranking loss needs only its encoder and
    /// pooler.
    fn resolve_usage(&self, settings: &Settings) -> Result<Usage> {
        let key = "train-embedder-rank";
        let trains_ranking = settings.get_raw(key).is_some_and(|rank| rank != false)
            && !settings.get_list::<serde_json::Value>(key)?.is_empty();
        Ok(if trains_ranking && self.description.usage == Usage::Training {
            Usage::Similarity
        } else {
            self.description.usage
        })
    }
}

/// Whether `path` has one of `extensions`, ignoring a trailing `.gz`.
fn has_extension(path: impl AsRef<Path>, extensions: &[&str]) -> bool {
    let path = path.as_ref();
    tolka_formats::has_extension(path.to_str().map_or(path, |path| strip_gz_suffix(path).as_ref()), extensions)
}

/// A `tokenizer.json` is read as the SentencePiece model that it was converted from.
fn read_vocabulary(package: &Package, name: &str) -> Result<Vocabulary> {
    let parse = if name == "tokenizer.json" { Vocabulary::from_tokenizer_json } else { Vocabulary::parse };
    Ok(parse(&package.get_path(strip_gz_suffix(name)), &package.read(name)?)?)
}

impl Checkpoint {
    fn load_vocabulary(&self, name: &str) -> Result<Vocabulary> {
        read_vocabulary(&self.package, name)
    }

    /// Checks that the vocabulary from the file `name` has `row_count` tokens, or at most `max_padding_rows` fewer.
    fn check_vocab_size(
        &self,
        name: &str,
        vocabulary: &Vocabulary,
        row_count: usize,
        max_padding_rows: usize,
    ) -> Result<()> {
        if (row_count.saturating_sub(max_padding_rows)..=row_count).contains(&vocabulary.len()) {
            return Ok(());
        }
        let (token_count, weights) = (vocabulary.len(), self.weights.path().display());
        let cause = format!("the vocabulary has {token_count} tokens, but {weights} has embeddings for {row_count}");
        Err(Error::invalid(&self.package.get_path(name), cause))
    }
}
