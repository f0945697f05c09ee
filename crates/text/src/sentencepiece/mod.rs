//! SentencePiece: text is normalized, then segmented into pieces. The results match the C++ library, version 0.2.3.

mod bpe;
mod decode;
mod lattice;
mod model_file;
mod normalizer;
mod tokenizer_json;
mod trainer;
mod unigram;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::ErrorKind;
use crate::token_table::{TokenKind, TokenTable};
use crate::trie::Trie;
use normalizer::Normalizer;
pub use trainer::SentencePieceTrainer;

/// The character that represents a space in pieces.
const SPACE: char = '▁';

/// The default surface form of the unknown piece.
const UNKNOWN_TEXT: &str = " ⁇ ";

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Algorithm {
    Unigram,
    Bpe,
}

/// A model as its file defines it.
struct ModelDefinition {
    pieces: Vec<Piece>,
    algorithm: Algorithm,
    normalizer: Normalizer,
    denormalizer: Option<Normalizer>,
    eos: String,
    unknown_text: String,
    byte_fallback: bool,
}

struct Piece {
    text: String,
    score: f32,
    kind: TokenKind,
}

/// One piece of a normalized text.
struct PieceSpan {
    bytes: Range<usize>,
    id: u32,
}

/// A model with its lookup tables.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SentencePiece {
    pub tokens: TokenTable,
    pub unknown_text: String,
    scores: Vec<f32>,
    min_score: f32,
    algorithm: Algorithm,
    user_defined: Trie,
    /// The id of each byte value, if the model has byte fallback.
    byte_ids: Option<Vec<u32>>,
    normalizer: Normalizer,
    denormalizer: Option<Normalizer>,
}

impl SentencePiece {
    /// Reads a `.spm` or `.model` file.
    pub fn from_model_file(bytes: &[u8]) -> Result<Self, ErrorKind> {
        Self::build(model_file::parse_model(bytes)?)
    }

    /// Reads a `tokenizer.json` that was converted from such a file.
    pub fn from_tokenizer_json(text: &str) -> Result<Self, ErrorKind> {
        Self::build(tokenizer_json::parse_tokenizer_json(text)?)
    }

    fn build(definition: ModelDefinition) -> Result<Self, ErrorKind> {
        let pieces = &definition.pieces;
        let iter_entries = || pieces.iter().map(|piece| piece.text.as_str()).zip(0..);
        let mut tokens = TokenTable::new(iter_entries().collect())?;
        for (piece, id) in pieces.iter().zip(0..) {
            if tokens.find_id(&piece.text).is_some_and(|first| first != id) {
                return Err(ErrorKind::DuplicateToken(piece.text.clone()));
            }
            tokens.set_kind(id, piece.kind);
        }
        let find_first_id = |kind| tokens.iter_kinds().find(|&(_, other)| other == kind).map(|(id, _)| id);
        let find_byte_id = |byte| {
            find_first_id(TokenKind::Byte(byte)).ok_or_else(|| ErrorKind::MissingToken(format!("<0x{byte:02X}>")))
        };
        let byte_ids = definition.byte_fallback.then(|| (0..=u8::MAX).map(find_byte_id).collect()).transpose()?;
        let user_defined = Trie::build(iter_entries().filter(|&(_, id)| tokens.get_kind(id) == TokenKind::UserDefined))
            .map_err(|error| ErrorKind::malformed("vocabulary", error))?;
        let normal_scores = pieces.iter().filter(|piece| piece.kind == TokenKind::Normal).map(|piece| piece.score);
        let (eos, unknown) = (tokens.find_id(&definition.eos), find_first_id(TokenKind::Unknown));
        Ok(Self {
            tokens: tokens.with_specials(eos, unknown)?,
            unknown_text: definition.unknown_text,
            scores: pieces.iter().map(|piece| piece.score).collect(),
            min_score: normal_scores.fold(f32::MAX, f32::min),
            algorithm: definition.algorithm,
            user_defined,
            byte_ids,
            normalizer: definition.normalizer,
            denormalizer: definition.denormalizer,
        })
    }

    /// Calls `emit` with the text and the id of each piece. A run of unknown characters is one piece with its original
    /// text.
    pub fn segment_text(&self, text: &str, emit: impl FnMut(&str, u32)) {
        let text = self.normalizer.normalize(text, &self.user_defined);
        let spans = match self.algorithm {
            Algorithm::Unigram => unigram::segment_text(self, &text),
            Algorithm::Bpe => bpe::segment_text(self, &text),
        };
        self.emit_pieces(&text, &spans, emit);
    }

    /// Samples a segmentation by its probability to the power `alpha`, and returns its ids. Returns `None` for a BPE
    /// model.
    pub fn sample_ids(&self, text: &str, alpha: f32, uniform: impl FnMut() -> f64) -> Option<Vec<u32>> {
        matches!(self.algorithm, Algorithm::Unigram).then(|| {
            let (text, mut ids) = (self.normalizer.normalize(text, &self.user_defined), Vec::new());
            self.emit_pieces(&text, &unigram::sample_segmentation(self, &text, alpha, uniform), |_, id| ids.push(id));
            ids
        })
    }

    fn emit_pieces(&self, text: &str, spans: &[PieceSpan], mut emit: impl FnMut(&str, u32)) {
        let unknown = self.tokens.unknown_id;
        for run in spans.chunk_by(|a, b| a.id == unknown && b.id == unknown) {
            let (first, last) = (&run[0], &run[run.len() - 1]);
            let piece = &text[first.bytes.start..last.bytes.end];
            match &self.byte_ids {
                Some(byte_ids) if first.id == unknown => {
                    for id in piece.bytes().map(|byte| byte_ids[usize::from(byte)]) {
                        emit(self.tokens.get_token(id).unwrap_or_default(), id);
                    }
                }
                _ => emit(piece, first.id),
            }
        }
    }
}
