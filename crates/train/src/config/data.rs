//! The configuration of the training corpus and its batches.

use std::path::PathBuf;

use tolka_text::Encoding;

use crate::corpus::is_standard_input;

/// The training corpus and its tokenization.
#[derive(Clone, Debug, PartialEq)]
pub struct DataConfig {
    /// One file for each stream, or one TSV file.
    pub files: Vec<PathBuf>,
    /// Whether one file holds all streams, separated by tabs. Standard input always does.
    pub is_tsv: bool,
    /// The number of TSV fields. `None` infers it from the model type and the vocabularies.
    pub tsv_field_count: Option<usize>,
    /// The encoding of training and validation files without a byte order mark. `None` is UTF-8.
    pub encoding: Option<Encoding>,
    /// The source language, for a multilingual model.
    pub source_language: Option<String>,
    /// The target language, for a multilingual model.
    pub target_language: Option<String>,
    /// The vocabulary of each stream of a Marian model, or one for all. A missing `.yml` or `.spm` is built.
    pub vocabularies: Vec<PathBuf>,
    /// How a missing `.spm` is built.
    pub sentencepiece: SentencePieceConfig,
    /// The subword sampling exponent of each stream. 0 disables sampling.
    pub sampling_alphas: Vec<f64>,
    /// The maximum token count of a text, including EOS. It must be at least 1.
    pub max_length: usize,
    /// Whether longer texts are truncated instead of skipped.
    pub truncates: bool,
    /// The word alignments for the guided alignment loss.
    pub alignments: Option<FieldSource>,
    /// The weights of the loss.
    pub loss_weights: Option<FieldSource>,
    /// Whether `loss_weights` has one weight for each target token, instead of one for each line.
    pub has_token_weights: bool,
}

impl Default for DataConfig {
    fn default() -> Self {
        Self {
            files: Vec::new(),
            is_tsv: false,
            tsv_field_count: None,
            encoding: None,
            source_language: None,
            target_language: None,
            vocabularies: Vec::new(),
            sentencepiece: SentencePieceConfig::default(),
            sampling_alphas: Vec::new(),
            max_length: 50,
            truncates: false,
            alignments: None,
            loss_weights: None,
            has_token_weights: false,
        }
    }
}

impl DataConfig {
    /// Whether the corpus is one input with tab-separated fields.
    pub(crate) fn reads_tsv(&self) -> bool {
        matches!(&self.files[..], [file] if self.is_tsv || is_standard_input(file))
    }
}

/// The location of per-line data other than the streams.
#[derive(Clone, Debug, PartialEq)]
pub enum FieldSource {
    /// A file that is parallel to the corpus.
    File(PathBuf),
    /// The 0-based index of a field of the TSV corpus.
    TsvField(usize),
}

/// How a SentencePiece vocabulary is built.
#[derive(Clone, Debug, PartialEq)]
pub struct SentencePieceConfig {
    /// The approximate number of lines that are sampled. 0 uses all.
    pub max_line_count: u64,
    /// The fraction of the characters that must have a piece. `None` uses SentencePiece's default.
    pub character_coverage: Option<f64>,
    /// Whether the other characters are encoded as bytes rather than as the unknown token.
    pub byte_fallback: bool,
    /// Whether every digit is a piece by itself.
    pub split_digits: bool,
    /// Symbols that are always a single piece.
    pub user_symbols: Vec<String>,
    /// The requested flags of `spm_train` that tolka lacks. They are an error only if a vocabulary must be built.
    pub unsupported_flags: Vec<String>,
}

impl Default for SentencePieceConfig {
    fn default() -> Self {
        Self {
            max_line_count: 2_000_000,
            character_coverage: None,
            byte_fallback: false,
            split_digits: false,
            user_symbols: Vec::new(),
            unsupported_flags: Vec::new(),
        }
    }
}

/// How examples are grouped into batches.
#[derive(Clone, Debug, PartialEq)]
pub struct BatchingConfig {
    /// The number of examples in a batch, unless `limit` counts something else. It must be at least 1.
    pub batch_size: usize,
    /// What determines the end of a batch.
    pub limit: BatchLimit,
    /// The number of examples that are sorted together, as a multiple of `batch_size`. It must be at least 1.
    pub sort_window: usize,
    /// The key by which they are sorted.
    pub sort_order: SortOrder,
    /// What is shuffled in each epoch.
    pub shuffle: ShuffleMode,
    /// The directory in which a large corpus is shuffled. `None` uses the system's temporary directory.
    pub temporary_directory: Option<PathBuf>,
    /// The number of micro-batches per process over which a gradient is accumulated. It must be at least 1.
    pub micro_batch_count: usize,
}

impl Default for BatchingConfig {
    fn default() -> Self {
        Self {
            batch_size: 64,
            limit: BatchLimit::Examples,
            sort_window: 100,
            sort_order: SortOrder::TargetLength,
            shuffle: ShuffleMode::Examples,
            temporary_directory: None,
            micro_batch_count: 1,
        }
    }
}

/// What determines the end of a batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BatchLimit {
    /// A batch has [`BatchingConfig::batch_size`] examples.
    Examples,
    /// A batch ends once the token count of its first stream exceeds this value.
    SourceTokens(usize),
    /// A micro-batch has about the tokens that Marian would fit into this many megabytes.
    WorkspaceMegabytes(f32),
}

/// The key by which examples are sorted before they are split into batches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SortOrder {
    /// The stream lengths, from the last stream to the first.
    TargetLength,
    /// The stream lengths, from the first stream to the last.
    SourceLength,
    /// The position in the input.
    Input,
}

/// What is shuffled in each epoch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ShuffleMode {
    /// The whole corpus, and then the batches of each sort window.
    Examples,
    /// Only the batches of each sort window.
    Batches,
    /// Nothing.
    None,
}
