//! Builds the vocabularies that a Marian model names and that do not exist yet.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;
use tolka_formats::{Package, has_extension, strip_gz_suffix};
use tolka_models::{Settings, Table};
use tolka_text::{SentencePieceTrainer, Vocabulary, WordCounts};

use crate::config::model_settings::{VocabularyFiles, get_bert_symbols, get_type_name, get_vocab_sizes};
use crate::config::{DataConfig, SentencePieceConfig};
use crate::corpus::{Corpus, derive_rng};
use crate::files::{append_suffix, write_with_parents};
use crate::{Error, Result};

const DEFAULT_VOCAB_SIZE: usize = 32_000;

/// A vocabulary file to build, and the corpus fields to build it from.
struct VocabularyRequest<'a> {
    path: &'a Path,
    corpus: &'a Corpus,
    fields: Vec<usize>,
    /// The maximum vocabulary size. 0 selects the default.
    max_size: usize,
    /// Tokens that the vocabulary must contain.
    required_symbols: &'a [String],
    /// Whether it lists class labels rather than tokens.
    is_class_list: bool,
}

impl VocabularyRequest<'_> {
    fn build(&self, config: &SentencePieceConfig) -> Result<()> {
        if self.corpus.is_pipe() {
            return Err(Error::invalid(self.path, "no such file, and no vocabulary can be built from a pipe"));
        }
        let is_map = is_map_format(self.path);
        let bytes = if self.is_class_list {
            let labels = collect_labels(self.corpus, self.fields[0])?;
            let map: Table = labels.iter().zip(0..).map(|(label, class)| (label.clone(), json!(class))).collect();
            if is_map { json!(map).to_string() } else { labels.join("\n") + "\n" }.into()
        } else if has_extension(self.path, &["spm"]) {
            self.train_sentencepiece(config)?
        } else if is_map {
            let mut counts = WordCounts::default();
            self.for_each_text(|text| counts.add_line(text))?;
            self.required_symbols.iter().for_each(|symbol| counts.add_line(symbol));
            counts.to_yaml(self.max_size).into()
        } else {
            return Err(Error::invalid(self.path, "no such file; only a .spm or a .yml vocabulary can be built"));
        };
        write_with_parents(self.path, &bytes)
    }

    fn for_each_text(&self, mut callback: impl FnMut(&str)) -> Result<()> {
        for record in self.corpus.read_records()? {
            let record = record?;
            self.fields.iter().for_each(|&field| callback(record.text(field)));
        }
        Ok(())
    }

    fn train_sentencepiece(&self, config: &SentencePieceConfig) -> Result<Vec<u8>> {
        let (mut trainer, mut rng) = (create_sentencepiece_trainer(config)?, derive_rng(&[]));
        trainer.user_symbols.extend_from_slice(self.required_symbols);
        let line_count = self.corpus.compute_statistics()?.record_count * self.fields.len() as u64;
        let sample_size = Some(config.max_line_count).filter(|&max| max > 0);
        self.for_each_text(|text| {
            if rng.u64(..line_count) < sample_size.unwrap_or(line_count) {
                trainer.add_line(text);
            }
        })?;
        let size = if self.max_size == 0 { DEFAULT_VOCAB_SIZE } else { self.max_size };
        trainer.train(size).map_err(|error| Error::invalid(self.path, error))
    }
}

fn create_sentencepiece_trainer(config: &SentencePieceConfig) -> Result<SentencePieceTrainer> {
    if let Some(flag) = config.unsupported_flags.first() {
        return Err(Error::invalid_option("sentencepiece-options", format!("{flag} is not supported")));
    }
    let mut trainer = SentencePieceTrainer::default();
    trainer.character_coverage = config.character_coverage.unwrap_or(trainer.character_coverage);
    trainer.byte_fallback = config.byte_fallback;
    trainer.split_digits = config.split_digits;
    trainer.user_symbols.clone_from(&config.user_symbols);
    Ok(trainer)
}

/// Returns the distinct values of `field`, in numeric order if they are integers and otherwise in lexicographic order.
pub(crate) fn collect_labels(corpus: &Corpus, field: usize) -> Result<Vec<String>> {
    let labels = corpus.read_records()?.map(|record| Ok(record?.text(field).trim().to_owned()));
    let mut labels = Vec::from_iter(labels.collect::<Result<BTreeSet<_>>>()?);
    labels.retain(|label| !label.is_empty());
    labels.sort_by_key(|label| label.parse::<u64>().ok());
    Ok(labels)
}

/// Ensures that each stream has a vocabulary, and returns their paths and sizes.
///
/// `fields` has the corpus field index of each stream.
pub(crate) fn prepare_vocabularies(
    data: &DataConfig,
    settings: &Settings,
    corpus: &Corpus,
    fields: &[usize],
    notify: impl Fn(String),
) -> Result<VocabularyFiles> {
    let paths = match data.vocabularies.clone() {
        paths if paths.len() == fields.len() => paths,
        paths if paths.len() == 1 => vec![paths[0].clone(); fields.len()],
        paths if paths.is_empty() && corpus.tsv_field_count.is_none() => {
            fields.iter().map(|&field| append_suffix(corpus.get_field_path(field), ".yml")).collect()
        }
        paths => {
            let cause = format!("expected one for each of {} streams, but there are {}", fields.len(), paths.len());
            return Err(Error::invalid_option("vocabs", cause));
        }
    };
    let is_bert = get_type_name(settings)?.starts_with("bert");
    let symbols = if is_bert { get_bert_symbols(settings)?.into() } else { Vec::new() };
    let (declared_sizes, package) = (get_vocab_sizes(settings)?, Package::open(Path::new(""))?);
    let mut sizes = Vec::new();
    for (stream, path) in paths.iter().enumerate() {
        let (size, is_class_list) = (declared_sizes.get(stream).copied().unwrap_or(0), is_bert && stream > 0);
        if !path.exists() {
            notify(format!("creating the vocabulary {}", path.display()));
            let fields = fields.iter().zip(&paths).filter(|&(_, other)| other == path).map(|(&field, _)| field);
            VocabularyRequest {
                path,
                corpus,
                fields: fields.collect(),
                max_size: size,
                required_symbols: &symbols,
                is_class_list,
            }
            .build(&data.sentencepiece)?;
        }
        let name = path.to_string_lossy();
        let bytes = package.read(&name)?;
        sizes.push(match is_class_list {
            true if is_map_format(path) => package.read_yaml::<Table>(&name)?.len(),
            true => bytes.trim_ascii_end().split(|&byte| byte == b'\n').count(),
            false => match Vocabulary::parse(strip_gz_suffix(&name).as_ref(), &bytes)? {
                vocabulary if size == 0 || vocabulary.has_pieces() => vocabulary.len(),
                _ => size,
            },
        });
    }
    Ok(VocabularyFiles { paths, sizes })
}

fn is_map_format(path: &Path) -> bool {
    has_extension(path, &["yml", "yaml", "json"])
}
