//! The portable form of a vocabulary: its source files, and the edits that were applied to it.
//!
//! Bundles store this, so a serialized name must never change, and a new field needs a default.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::{SpecialTokens, Vocabulary};
use crate::{Error, ErrorKind, Template, TokenizerFiles, TokenizerSettings};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct VocabularySpec {
    pub read: VocabularySource,
    pub edits: Vec<Edit>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum VocabularySource {
    Marian(EmbeddedFile),
    Unigram(EmbeddedFile),
    List { tokens: Arc<[String]>, eos: String, unknown: String, controls: Vec<String> },
    Tokenizer { files: EmbeddedTokenizerFiles, settings: Box<TokenizerSettings>, double_separator: bool },
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum EmbeddedTokenizerFiles {
    Json(EmbeddedFile),
    WordPieces(EmbeddedFile),
    BytePairs(EmbeddedFile, EmbeddedFile),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Edit {
    SegmentedBy(Option<VocabularySpec>),
    OpusCleanup,
    LimitedTo(usize),
    UnknownText(String),
    Template(Template),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct EmbeddedFile {
    /// The file name without its directory, which is meaningless on another machine.
    name: PathBuf,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    base64: Arc<[u8]>,
}

fn to_base64<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Arc<[u8]>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Arc::from).map_err(serde::de::Error::custom)
}

impl EmbeddedFile {
    pub fn new((path, bytes): (&Path, &[u8])) -> Self {
        Self { name: path.file_name().unwrap_or_default().to_string_lossy().as_ref().into(), base64: bytes.into() }
    }

    fn as_named_bytes(&self) -> (&Path, &[u8]) {
        (&self.name, &self.base64)
    }
}

impl VocabularySource {
    pub fn from_list(tokens: &[&str], SpecialTokens { eos, unknown, controls }: SpecialTokens<'_>) -> Self {
        let to_owned_list = |tokens: &[&str]| tokens.iter().map(|&token| token.into()).collect::<Vec<String>>();
        Self::List {
            tokens: to_owned_list(tokens).into(),
            eos: eos.into(),
            unknown: unknown.into(),
            controls: to_owned_list(controls),
        }
    }

    pub fn from_tokenizer(files: TokenizerFiles<'_>, settings: &TokenizerSettings) -> Self {
        let files = match files {
            TokenizerFiles::Json(file) => EmbeddedTokenizerFiles::Json(EmbeddedFile::new(file)),
            TokenizerFiles::WordPieces(file) => EmbeddedTokenizerFiles::WordPieces(EmbeddedFile::new(file)),
            TokenizerFiles::BytePairs(tokens, merges) => {
                EmbeddedTokenizerFiles::BytePairs(EmbeddedFile::new(tokens), EmbeddedFile::new(merges))
            }
        };
        Self::Tokenizer { files, settings: settings.clone().into(), double_separator: settings.double_separator }
    }
}

impl VocabularySpec {
    fn build_vocabulary(self) -> Result<Vocabulary, Error> {
        let base = match self.read {
            VocabularySource::Marian(file) => Vocabulary::parse(&file.name, &file.base64),
            VocabularySource::Unigram(file) => Vocabulary::from_tokenizer_json(&file.name, &file.base64),
            VocabularySource::List { tokens, eos, unknown, controls } => {
                let [tokens, controls] =
                    [&tokens[..], &controls].map(|list| list.iter().map(String::as_str).collect::<Vec<_>>());
                Vocabulary::from_list(
                    "vocabulary".as_ref(),
                    &tokens,
                    SpecialTokens { eos: &eos, unknown: &unknown, controls: &controls },
                )
            }
            VocabularySource::Tokenizer { files, settings, double_separator } => {
                let files = match &files {
                    EmbeddedTokenizerFiles::Json(file) => TokenizerFiles::Json(file.as_named_bytes()),
                    EmbeddedTokenizerFiles::WordPieces(file) => TokenizerFiles::WordPieces(file.as_named_bytes()),
                    EmbeddedTokenizerFiles::BytePairs(tokens, merges) => {
                        TokenizerFiles::BytePairs(tokens.as_named_bytes(), merges.as_named_bytes())
                    }
                };
                Vocabulary::from_tokenizer(files, &TokenizerSettings { double_separator, ..*settings })
            }
        };
        self.edits.into_iter().try_fold(base?, |vocabulary, edit| match edit {
            Edit::SegmentedBy(pieces) => vocabulary.with_segmenter(&pieces.ok_or(Error::Corrupt)?.build_vocabulary()?),
            Edit::OpusCleanup => Ok(vocabulary.with_opus_cleanup()),
            Edit::LimitedTo(size) => Ok(vocabulary.with_max_size(size)),
            Edit::UnknownText(text) => Ok(vocabulary.with_unknown_text(&text)),
            Edit::Template(template) => Ok(vocabulary.with_template(template)),
        })
    }
}

impl Vocabulary {
    /// Serializes the vocabulary in a form that any later release can read. Returns `None` if it was loaded by
    /// [`from_bytes`](Self::from_bytes).
    pub fn to_portable(&self) -> Option<Vec<u8>> {
        let spec = self.0.spec.as_ref()?;
        let is_complete = !spec.edits.iter().any(|edit| matches!(edit, Edit::SegmentedBy(None)));
        is_complete.then(|| serde_json::to_vec(spec).expect("plain data serializes into memory"))
    }

    /// Rebuilds a vocabulary from the output of [`to_portable`](Self::to_portable). `name` is used in error messages.
    pub fn from_portable(name: &Path, bytes: &[u8]) -> Result<Self, Error> {
        let spec = serde_json::from_slice::<VocabularySpec>(bytes);
        spec.map_err(|error| ErrorKind::malformed("vocabulary", error).in_file(name))?.build_vocabulary()
    }
}
