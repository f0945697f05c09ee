//! Vocabularies: text to ids and back.

mod chunks;
mod detokenizer;
mod marian;
mod opus;
mod spec;

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::chunks::{CHUNK_BYTES, encode_in_chunks};
pub use self::detokenizer::Detokenizer;
use self::spec::{Edit, EmbeddedFile, VocabularySource, VocabularySpec};
use crate::sentencepiece::SentencePiece;
use crate::token_table::{TokenKind, TokenTable, UNKNOWN_TOKEN};
use crate::tokenizer::Tokenizer;
use crate::{Error, ErrorKind, Template, TokenizerFiles, TokenizerSettings};

/// Seeds the checksum of the cached form. Increment it whenever a serialized type changes.
const CACHE_FORMAT_VERSION: u32 = 3;

/// The characters that Unicode defines as mandatory line breaks.
pub const LINE_BREAKS: [char; 7] = ['\n', '\u{B}', '\u{C}', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

/// Turns text into a model's ids and back. Clones share their tables.
#[derive(Clone)]
pub struct Vocabulary(Arc<VocabularyData>);

#[derive(Clone, Serialize, Deserialize)]
struct VocabularyData {
    /// The file's name, for messages.
    name: String,
    tokenization: Tokenization,
    unknown_text: String,
    opus_cleanup: bool,
    template: Option<Template>,
    #[serde(skip)]
    spec: Option<VocabularySpec>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Tokenization {
    /// Text is split at spaces.
    Words(TokenTable),
    /// Text is segmented by a SentencePiece model, whose ids are used.
    Pieces(SentencePiece),
    /// Text is segmented by a SentencePiece model, and the pieces are looked up in another table.
    MappedPieces(SentencePiece, TokenTable),
    /// Text is encoded by a Hugging Face tokenizer.
    Tokenizer(Box<Tokenizer>),
}

/// The special tokens of a token list.
#[derive(Clone, Copy)]
pub struct SpecialTokens<'a> {
    /// The end-of-sequence token.
    pub eos: &'a str,
    /// The token for out-of-vocabulary text.
    pub unknown: &'a str,
    /// The tokens that decoding skips. Those that are not in the list are ignored.
    pub controls: &'a [&'a str],
}

impl Vocabulary {
    /// Parses a vocabulary by Marian's rules. The extension of `name` selects the format: `.spm` or `.model` is a
    /// SentencePiece model; `.yml`, `.yaml` or `.json` is a map from tokens to ids; anything else has one token per
    /// line. The file itself is not opened, so `bytes` may come from an archive.
    pub fn parse(name: &Path, bytes: &[u8]) -> Result<Self, Error> {
        let tokenization = match name.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("spm" | "model") => {
                Tokenization::Pieces(SentencePiece::from_model_file(bytes).map_err(|cause| cause.in_file(name))?)
            }
            Some("yml" | "yaml" | "json") => Tokenization::Words(marian::read_map(name, bytes)?),
            Some("fsv") => return Err(ErrorKind::Unsupported("a factored vocabulary".into()).in_file(name)),
            _ => Tokenization::Words(marian::read_list(name, bytes)?),
        };
        Ok(Self::new(name, tokenization, VocabularySource::Marian(EmbeddedFile::new((name, bytes)))))
    }

    /// Creates a word vocabulary in which each token's id is its index in `list`. A duplicate token encodes to its
    /// first index.
    pub fn from_list(name: &Path, list: &[&str], specials: SpecialTokens<'_>) -> Result<Self, Error> {
        let build = || {
            let mut tokens = TokenTable::new(list.iter().copied().zip(0..).collect())?;
            let controls: HashSet<_> = specials.controls.iter().collect();
            for (_, id) in list.iter().zip(0..).filter(|(token, _)| controls.contains(token)) {
                tokens.set_kind(id, TokenKind::Control);
            }
            let require_id = |token| tokens.find_id(token).ok_or_else(|| ErrorKind::MissingToken(token.into()));
            let (eos, unknown) = (require_id(specials.eos)?, require_id(specials.unknown)?);
            tokens.with_specials(Some(eos), Some(unknown))
        };
        let tokens = build().map_err(|cause| cause.in_file(name))?;
        Ok(Self::new(name, Tokenization::Words(tokens), VocabularySource::from_list(list, specials)))
    }

    /// Reads a Hugging Face `tokenizer.json` that was converted from SentencePiece, and rejects other kinds by name.
    /// It behaves as the model from which it was converted; its special tokens are control pieces.
    pub fn from_tokenizer_json(name: &Path, bytes: &[u8]) -> Result<Self, Error> {
        let model =
            SentencePiece::from_tokenizer_json(decode_utf8(name, bytes)?).map_err(|cause| cause.in_file(name))?;
        Ok(Self::new(name, Tokenization::Pieces(model), VocabularySource::Unigram(EmbeddedFile::new((name, bytes)))))
    }

    /// Reads a Hugging Face tokenizer of any kind, which gives the ids of transformers' fast tokenizers. It never
    /// truncates or pads. EOS is the `eos_token` of the settings, or else their `sep_token`.
    pub fn from_tokenizer(files: TokenizerFiles<'_>, settings: &TokenizerSettings) -> Result<Self, Error> {
        let tokenization = Tokenization::Tokenizer(Tokenizer::from_files(files, settings)?.into());
        Ok(Self::new(files.path(), tokenization, VocabularySource::from_tokenizer(files, settings)))
    }

    fn new(name: &Path, tokenization: Tokenization, source: VocabularySource) -> Self {
        let unknown_text = match &tokenization {
            Tokenization::Pieces(model) => model.unknown_text.clone(),
            _ => tokenization
                .token_table()
                .get_token(tokenization.token_table().unknown_id)
                .unwrap_or(UNKNOWN_TOKEN)
                .into(),
        };
        let spec = Some(VocabularySpec { read: source, edits: Vec::new() });
        Self(Arc::new(VocabularyData {
            name: name.display().to_string(),
            tokenization,
            unknown_text,
            opus_cleanup: false,
            template: None,
            spec,
        }))
    }

    /// As in OPUS-MT and MarianMT: text is segmented by the SentencePiece model `pieces`, the pieces are looked up in
    /// `self`, and decoding joins them. `<pad>` and the model's control pieces are neither encoded nor decoded.
    pub fn with_segmenter(self, pieces: &Vocabulary) -> Result<Self, Error> {
        let Tokenization::Pieces(model) = &pieces.0.tokenization else {
            let cause = ErrorKind::malformed("SentencePiece model", "it is a word vocabulary");
            return Err(cause.in_file(pieces.0.name.as_ref()));
        };
        let mut tokens = self.token_table().clone();
        let special_pieces =
            model.tokens.iter_kinds().filter(|(_, kind)| matches!(kind, TokenKind::Control | TokenKind::Byte(_)));
        let special_pieces = special_pieces.filter_map(|(id, kind)| Some((model.tokens.get_token(id)?, kind)));
        for (piece, kind) in special_pieces.chain([("<pad>", TokenKind::Control)]) {
            if let Some(id) = tokens.find_id(piece) {
                tokens.set_kind(id, kind);
            }
        }
        let edit = Edit::SegmentedBy(pieces.0.spec.clone());
        Ok(self.apply_edit(edit, |data| data.tokenization = Tokenization::MappedPieces(model.clone(), tokens)))
    }

    /// Cleans text before encoding, as the `preprocess.sh` of an OPUS-MT package does: full-width and typographic
    /// punctuation becomes ASCII, and control and format characters become spaces.
    #[must_use]
    pub fn with_opus_cleanup(self) -> Self {
        self.apply_edit(Edit::OpusCleanup, |data| data.opus_cleanup = true)
    }

    /// Marian's `dim-vocabs`: drops the ids of a map or list that are at or above `vocab_size`. It has no effect on a
    /// SentencePiece model, or if `vocab_size` is 0. EOS and `<unk>` are always kept.
    #[must_use]
    pub fn with_max_size(self, vocab_size: usize) -> Self {
        self.apply_edit(Edit::LimitedTo(vocab_size), |data| match &mut data.tokenization {
            Tokenization::Words(tokens) | Tokenization::MappedPieces(_, tokens) if vocab_size > 0 => {
                tokens.truncate(vocab_size)
            }
            Tokenization::Tokenizer(tokenizer) if vocab_size > 0 => tokenizer.tokens.truncate(vocab_size),
            _ => {}
        })
    }

    /// Sets how the unknown token is printed. The default is Marian's: ` ⁇ ` for a SentencePiece model, and the
    /// token itself for a map or list. transformers' `skip_special_tokens` prints nothing.
    #[must_use]
    pub fn with_unknown_text(self, text: &str) -> Self {
        self.apply_edit(Edit::UnknownText(text.into()), |data| data.unknown_text = text.into())
    }

    /// Overrides the template that [`Self::template`] returns.
    #[must_use]
    pub fn with_template(self, template: Template) -> Self {
        self.apply_edit(Edit::Template(template.clone()), |data| data.template = Some(template))
    }

    /// Returns the ids of `text`, without EOS. A SentencePiece model never produces control ids such as that of `</s>`.
    pub fn encode(&self, text: &str) -> Vec<u32> {
        let text: Cow<str> = if self.0.opus_cleanup { opus::clean_text(text).into() } else { text.into() };
        encode_in_chunks(&text, |chunk| self.encode_chunk(chunk))
    }

    fn encode_chunk(&self, text: &str) -> Vec<u32> {
        let mut ids = Vec::with_capacity(text.len() / 3);
        match &self.0.tokenization {
            Tokenization::Words(tokens) => {
                let words = text.split(' ').filter(|word| !word.is_empty());
                ids.extend(words.map(|word| tokens.find_id(word).unwrap_or(tokens.unknown_id)));
            }
            Tokenization::Pieces(model) => model.segment_text(text, |_, id| ids.push(id)),
            Tokenization::MappedPieces(model, tokens) => model.segment_text(text, |piece, _| {
                ids.push(
                    tokens
                        .find_id(piece)
                        .filter(|&id| tokens.get_kind(id) != TokenKind::Control)
                        .unwrap_or(tokens.unknown_id),
                );
            }),
            Tokenization::Tokenizer(tokenizer) => return tokenizer.encode(text),
        }
        ids
    }

    /// Like [`Self::encode`], but a unigram SentencePiece model samples a segmentation by its probability to the power
    /// `alpha`. `uniform` returns random numbers from 0 to 1. A text of over 32 KiB is not sampled.
    pub fn encode_sampled(&self, text: &str, alpha: f32, uniform: impl FnMut() -> f64) -> Vec<u32> {
        let sampled = match &self.0.tokenization {
            Tokenization::Pieces(model) if text.len() <= CHUNK_BYTES => model.sample_ids(text, alpha, uniform),
            _ => None,
        };
        sampled.unwrap_or_else(|| self.encode(text))
    }

    /// Whether this is a subword vocabulary, which encodes and decodes untokenized text.
    pub fn has_pieces(&self) -> bool {
        !matches!(self.0.tokenization, Tokenization::Words(_))
    }

    /// The special tokens around a single text. The default is EOS after it.
    pub fn template(&self) -> Template {
        match (&self.0.template, &self.0.tokenization) {
            (Some(template), _) => template.clone(),
            (_, Tokenization::Tokenizer(tokenizer)) => tokenizer.templates[0].clone(),
            _ => Template::with_eos(self.eos()),
        }
    }

    /// The special tokens around a pair of texts, which only a Hugging Face tokenizer defines.
    pub fn pair_template(&self) -> Option<Template> {
        if let Tokenization::Tokenizer(tokenizer) = &self.0.tokenization {
            Some(tokenizer.templates[1].clone())
        } else {
            None
        }
    }

    /// Decodes `ids` to a single line. EOS, control tokens and out-of-range ids are skipped.
    pub fn decode(&self, ids: &[u32]) -> String {
        self.decode_lines(ids).replace(LINE_BREAKS, " ")
    }

    /// Like [`Self::decode`], but keeps line breaks.
    pub fn decode_lines(&self, ids: &[u32]) -> String {
        let unknown_text = self.0.unknown_text.as_str();
        match &self.0.tokenization {
            Tokenization::Words(tokens) => {
                let words = ids.iter().filter_map(|&id| match tokens.get_kind(id) {
                    TokenKind::Control => None,
                    TokenKind::Unknown => Some(unknown_text).filter(|text| !text.is_empty()),
                    _ => tokens.get_token(id),
                });
                words.collect::<Vec<_>>().join(" ")
            }
            Tokenization::Pieces(model) => model.decode(ids, &model.tokens, unknown_text),
            Tokenization::MappedPieces(model, tokens) => model.decode(ids, tokens, unknown_text).trim().into(),
            Tokenization::Tokenizer(tokenizer) => tokenizer.decode(ids),
        }
    }

    /// The largest id plus one.
    #[expect(clippy::len_without_is_empty, reason = "every vocabulary has EOS and the unknown token")]
    pub fn len(&self) -> usize {
        self.token_table().len()
    }

    /// The id of the end-of-sequence token.
    pub fn eos(&self) -> u32 {
        self.token_table().eos_id
    }

    /// The id of the unknown token.
    pub fn unknown_id(&self) -> u32 {
        self.token_table().unknown_id
    }

    /// The id of a token of any kind, such as `<pad>` or `>>deu<<`.
    pub fn find_id(&self, token: &str) -> Option<u32> {
        self.token_table().find_id(token)
    }

    /// Returns the token with this `id`, as it appears in the vocabulary file.
    pub fn get_token(&self, id: u32) -> Option<&str> {
        self.token_table().get_token(id)
    }

    /// The ids of the byte pieces `<0x00>` to `<0x1F>`, which Marian bans from its output.
    pub fn list_control_byte_ids(&self) -> Vec<u32> {
        self.token_table()
            .iter_kinds()
            .filter(|(_, kind)| matches!(kind, TokenKind::Byte(..0x20)))
            .map(|(id, _)| id)
            .collect()
    }

    /// Serializes the built tables and all settings for a cache, so that loading rebuilds nothing. The format is not
    /// stable across versions.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = postcard::to_vec(&*self.0).expect("plain data serializes into memory");
        bytes.extend(compute_checksum(&bytes));
        bytes
    }

    /// Loads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let (body, _) = bytes
            .split_last_chunk()
            .filter(|&(body, stored_checksum)| compute_checksum(body) == *stored_checksum)
            .ok_or(Error::Corrupt)?;
        postcard::from_bytes(body).map(Self).map_err(|_| Error::Corrupt)
    }

    fn token_table(&self) -> &TokenTable {
        self.0.tokenization.token_table()
    }

    fn apply_edit(mut self, edit: Edit, apply: impl FnOnce(&mut VocabularyData)) -> Self {
        let data = Arc::make_mut(&mut self.0);
        apply(data);
        if let Some(spec) = &mut data.spec {
            spec.edits.push(edit);
        }
        self
    }
}

impl fmt::Debug for Vocabulary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vocabulary").field("name", &self.0.name).field("len", &self.len()).finish_non_exhaustive()
    }
}

impl Tokenization {
    /// The table whose ids the model uses.
    fn token_table(&self) -> &TokenTable {
        match self {
            Self::Words(tokens) | Self::MappedPieces(_, tokens) => tokens,
            Self::Pieces(model) => &model.tokens,
            Self::Tokenizer(tokenizer) => &tokenizer.tokens,
        }
    }
}

fn compute_checksum(bytes: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(CACHE_FORMAT_VERSION);
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

/// The text of a file, without its byte order mark.
pub(crate) fn decode_utf8<'a>(name: &Path, bytes: &'a [u8]) -> Result<&'a str, Error> {
    let text = str::from_utf8(bytes).map_err(|error| {
        ErrorKind::NotUtf8.at_line(name, bytes[..error.valid_up_to()].split(|&b| b == b'\n').count())
    })?;
    Ok(text.strip_prefix('\u{FEFF}').unwrap_or(text))
}
