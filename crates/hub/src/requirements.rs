//! Selects the files of a model that tolka reads. Others, such as other frameworks' weights, are not downloaded.

use std::fs;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tolka_formats::{INDEX_SUFFIX, Result, ShardIndex, config, has_extension, map_file};

use self::Requirement::{Optional, Required, Supplementary};
use super::cache::Snapshot;
use super::name::is_safe_path;

const CONFIG: &str = "config.json";
const MODULES: &str = "modules.json";
const TOKENIZER: &str = "tokenizer.json";
const FAIRSEQ_SENTENCEPIECE: &str = "sentencepiece.bpe.model";
const CTRANSLATE2: &str = "model.bin";
/// Every model has one of these. CTranslate2 wrote no `config.json` before its version 3.
pub(super) const ENTRY_FILES: &[&str] = &[CONFIG, CTRANSLATE2];
pub(super) const WEIGHTS: &[&str] = &[
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    CTRANSLATE2,
];
/// The common names of a converted model's tokenizer, or of its source side. Others are found in the hub's listing.
const CTRANSLATE2_TOKENIZERS: &[&str] = &[
    "spiece.model",
    "source.spm",
    "src.spm.model",
    FAIRSEQ_SENTENCEPIECE,
    "sentencepiece.model",
    "spm.model",
    "tokenizer.model",
    TOKENIZER,
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Requirement {
    Required,
    /// A model may lack it. It changes results, so it must be cached or known to be absent.
    Optional,
    /// It is downloaded where the hub has it, but a cached model opens without it.
    Supplementary,
}

/// Supplies a snapshot's files. One implementation downloads them, and another only records which are not cached.
///
/// Each list of `files` holds alternatives in order of preference.
pub(super) trait FileSource {
    fn snapshot(&self) -> &Snapshot<'_>;
    /// The first of the required `files` that the commit has, if that can be known. It is not downloaded.
    fn select_uncached<'f>(&mut self, files: &[&'f str]) -> Result<Option<&'f str>>;
    fn fetch_uncached(&mut self, files: &[&str], requirement: Requirement) -> Result<()>;
    /// The commit's files, or none if they cannot be listed.
    fn list_files(&mut self) -> Result<Vec<String>>;

    /// Fetches one of `files` unless one is cached, and returns the one that is cached afterwards.
    fn fetch<'f>(&mut self, files: &[&'f str], requirement: Requirement) -> Result<Option<&'f str>> {
        if self.snapshot().find_first(files).is_none() {
            self.fetch_uncached(files, requirement)?;
        }
        Ok(self.snapshot().find_first(files))
    }
}

/// Fetches small files first, so that a model that lacks one fails early.
pub(super) fn fetch_model(source: &mut impl FileSource) -> Result<()> {
    let cached_weights = source.snapshot().find_first(WEIGHTS);
    let weights = if cached_weights.is_some() { cached_weights } else { source.select_uncached(WEIGHTS)? };
    let Some(weights) = weights else { return Ok(()) };
    if weights == CTRANSLATE2 {
        fetch_ctranslate2_files(source)?;
    } else {
        fetch_transformers_files(source)?;
    }
    source.fetch(&[weights], Required)?;
    if weights.ends_with(INDEX_SUFFIX) {
        let path = source.snapshot().directory().join(weights);
        for shard in ShardIndex::parse(&path, &map_file(&path)?)?.list_files() {
            source.fetch(&[shard], Required)?;
        }
    }
    Ok(())
}

pub(super) fn format_alternatives(files: &[&str]) -> String {
    let is_shown = |file: &&str| files.len() == 1 || !file.ends_with(INDEX_SUFFIX);
    files.iter().copied().filter(is_shown).collect::<Vec<_>>().join(" or ")
}

/// Requests only the files that each family's Python library would, so that a cache filled by that library is complete.
fn fetch_transformers_files(source: &mut impl FileSource) -> Result<()> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Config {
        architectures: Vec<String>,
        is_encoder_decoder: bool,
    }
    source.fetch(&[CONFIG], Required)?;
    let Config { architectures, is_encoder_decoder } = read_json(source.snapshot(), CONFIG);
    let heads = ["LMHeadModel", "ForCausalLM", "ForConditionalGeneration", "MTModel"];
    let has_generation_head = architectures.iter().any(|name| heads.iter().any(|head| name.ends_with(head)));
    let is_generative = is_encoder_decoder || has_generation_head;
    if is_generative || architectures.is_empty() {
        source.fetch(&["generation_config.json"], Optional)?;
    }
    fetch_tokenizer(source)?;
    if is_generative { Ok(()) } else { fetch_modules(source) }
}

fn fetch_tokenizer(source: &mut impl FileSource) -> Result<()> {
    source.fetch(&["tokenizer_config.json"], Optional)?;
    let files = ["spiece.model", "source.spm", TOKENIZER, "vocab.txt", "merges.txt", FAIRSEQ_SENTENCEPIECE];
    match source.fetch(&files, Required)? {
        Some("source.spm") => {
            source.fetch(&["target.spm"], Required)?;
            source.fetch(&["vocab.json"], Required)?;
            source.fetch(&["target_vocab.json"], Supplementary)?;
        }
        // Only a model that was given new tokens has this file, and newer ones list them in `tokenizer_config.json`.
        Some("spiece.model") => _ = source.fetch(&["added_tokens.json"], Supplementary)?,
        Some(file) => {
            source.fetch(&["special_tokens_map.json"], Optional)?;
            if source.fetch(&[TOKENIZER], Optional)?.is_none() {
                source.fetch(&["added_tokens.json"], Optional)?;
                match file {
                    "merges.txt" => _ = source.fetch(&["vocab.json"], Required)?,
                    FAIRSEQ_SENTENCEPIECE => _ = source.fetch(&["vocab.json"], Optional)?,
                    _ => {}
                }
            }
        }
        None => {}
    }
    Ok(())
}

/// The files of sentence-transformers, whose `modules.json` names each module's directory.
fn fetch_modules(source: &mut impl FileSource) -> Result<()> {
    #[derive(Deserialize)]
    struct Module {
        path: String,
        #[serde(rename = "type")]
        class: String,
    }
    let requirement = if source.fetch(&[MODULES], Optional)?.is_some() { Optional } else { Supplementary };
    source.fetch(&["config_sentence_transformers.json"], requirement)?;
    source.fetch(&["sentence_bert_config.json"], requirement)?;
    let modules: Vec<Module> = read_json(source.snapshot(), MODULES);
    for Module { path, class } in modules.iter().filter(|module| is_safe_path(&module.path)) {
        if class.ends_with(".Pooling") || class.ends_with(".Dense") {
            source.fetch(&[&format!("{path}/{CONFIG}")], Required)?;
        }
        if class.ends_with(".Dense") {
            source.fetch(&[&format!("{path}/model.safetensors"), &format!("{path}/pytorch_model.bin")], Required)?;
        }
    }
    Ok(())
}

/// A converted model has whichever tokenizer its publisher copied, under any name, or none.
fn fetch_ctranslate2_files(source: &mut impl FileSource) -> Result<()> {
    source.fetch(&[CONFIG], Optional)?;
    if source.fetch(&["shared_vocabulary.json", "shared_vocabulary.txt"], Optional)?.is_none() {
        source.fetch(&["source_vocabulary.json", "source_vocabulary.txt"], Required)?;
        source.fetch(&["target_vocabulary.json", "target_vocabulary.txt"], Required)?;
    }
    match source.fetch(CTRANSLATE2_TOKENIZERS, Supplementary)? {
        Some("source.spm") => _ = source.fetch(&["target.spm"], Required)?,
        Some("src.spm.model") => _ = source.fetch(&["tgt.spm.model", "trg.spm.model"], Required)?,
        Some(TOKENIZER) | None => {
            let is_sentencepiece_model = |name: &String| has_extension(name, &["spm", "model"]) && !name.contains('/');
            for name in
                source.list_files()?.into_iter().filter(is_sentencepiece_model).filter(|name| is_safe_path(name))
            {
                source.fetch(&[&name], Required)?;
            }
        }
        Some(_) => {}
    }
    Ok(())
}

/// Returns the default value for a missing or invalid file. The model's reader reports that error later, with its line
/// number.
fn read_json<T: DeserializeOwned + Default>(snapshot: &Snapshot<'_>, file: &str) -> T {
    let bytes = fs::read(snapshot.directory().join(file)).unwrap_or_default();
    config::parse_json(&bytes).unwrap_or_default()
}
