//! Reads and writes a `.spm` file: the fields of `sentencepiece_model.proto` that affect encoding and decoding.

use prost::Message;

use super::normalizer::{DummySpace, NormalizationRules, Normalizer};
use super::{Algorithm, ModelDefinition, Piece, UNKNOWN_TEXT};
use crate::ErrorKind;
use crate::token_table::{EOS_TOKEN, TokenKind};

const FORMAT: &str = "SentencePiece model";

#[derive(Message)]
struct ModelProto {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<PieceProto>,
    #[prost(message, optional, tag = "2")]
    trainer_spec: Option<TrainerSpec>,
    #[prost(message, optional, tag = "3")]
    normalizer_spec: Option<NormalizerSpec>,
    #[prost(message, optional, tag = "5")]
    denormalizer_spec: Option<NormalizerSpec>,
}

#[derive(Message)]
struct PieceProto {
    #[prost(string, tag = "1")]
    piece: String,
    #[prost(float, tag = "2")]
    score: f32,
    #[prost(int32, optional, tag = "3", default = "1")]
    kind: Option<i32>,
}

#[derive(Message)]
struct TrainerSpec {
    #[prost(int32, optional, tag = "3", default = "1")]
    model_type: Option<i32>,
    #[prost(bool, tag = "24")]
    treat_whitespace_as_suffix: bool,
    #[prost(bool, tag = "35")]
    byte_fallback: bool,
    #[prost(string, optional, tag = "44")]
    unk_surface: Option<String>,
    #[prost(string, optional, tag = "47")]
    eos_piece: Option<String>,
}

#[derive(Message)]
struct NormalizerSpec {
    #[prost(bytes = "vec", tag = "2")]
    precompiled_charsmap: Vec<u8>,
    #[prost(bool, optional, tag = "3", default = "true")]
    add_dummy_prefix: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    remove_extra_whitespaces: Option<bool>,
    #[prost(bool, optional, tag = "5", default = "true")]
    escape_whitespaces: Option<bool>,
}

pub(super) fn parse_model(bytes: &[u8]) -> Result<ModelDefinition, ErrorKind> {
    let model = ModelProto::decode(bytes).map_err(|error| ErrorKind::malformed(FORMAT, error))?;
    // The trainer always writes both specs after the pieces. Requiring them detects a file that is truncated between
    // two pieces.
    let (Some(trainer), Some(normalizer)) = (model.trainer_spec, model.normalizer_spec) else {
        return Err(ErrorKind::malformed(FORMAT, "it is truncated"));
    };
    let algorithm = match trainer.model_type() {
        1 => Algorithm::Unigram,
        2 => Algorithm::Bpe,
        3 => return Err(ErrorKind::Unsupported("the SentencePiece model type \"word\"".into())),
        4 => return Err(ErrorKind::Unsupported("the SentencePiece model type \"char\"".into())),
        other => return Err(ErrorKind::malformed(FORMAT, format!("its model type is {other}"))),
    };
    let dummy_space = if trainer.treat_whitespace_as_suffix { DummySpace::After } else { DummySpace::Before };
    let denormalizer = model.denormalizer_spec.filter(|spec| !spec.precompiled_charsmap.is_empty());
    Ok(ModelDefinition {
        pieces: model.pieces.into_iter().map(PieceProto::into_piece).collect::<Result<_, _>>()?,
        algorithm,
        normalizer: normalizer.build_normalizer(dummy_space)?,
        denormalizer: denormalizer.map(|spec| spec.build_normalizer(DummySpace::Before)).transpose()?,
        eos: trainer.eos_piece.unwrap_or_else(|| EOS_TOKEN.into()),
        unknown_text: trainer.unk_surface.unwrap_or_else(|| UNKNOWN_TEXT.into()),
        byte_fallback: trainer.byte_fallback,
    })
}

/// Serializes a unigram model whose first pieces are EOS and the unknown piece. The library finds both by their text.
pub(super) fn serialize_model(pieces: Vec<Piece>, rules: &[u8]) -> Vec<u8> {
    let byte_fallback = pieces.iter().any(|piece| matches!(piece.kind, TokenKind::Byte(_)));
    let model = ModelProto {
        pieces: pieces.into_iter().map(PieceProto::from_piece).collect(),
        trainer_spec: Some(TrainerSpec { byte_fallback, ..Default::default() }),
        normalizer_spec: Some(NormalizerSpec { precompiled_charsmap: rules.into(), ..Default::default() }),
        denormalizer_spec: None,
    };
    model.encode_to_vec()
}

impl PieceProto {
    fn from_piece(piece: Piece) -> Self {
        let kind = match piece.kind {
            TokenKind::Normal => 1,
            TokenKind::Unknown => 2,
            TokenKind::Control => 3,
            TokenKind::UserDefined => 4,
            TokenKind::Unused => 5,
            TokenKind::Byte(_) => 6,
        };
        Self { piece: piece.text, score: piece.score, kind: Some(kind) }
    }

    fn into_piece(self) -> Result<Piece, ErrorKind> {
        let kind = match self.kind() {
            1 => Some(TokenKind::Normal),
            2 => Some(TokenKind::Unknown),
            3 => Some(TokenKind::Control),
            4 => Some(TokenKind::UserDefined),
            5 => Some(TokenKind::Unused),
            6 => TokenKind::from_byte_piece(&self.piece),
            _ => None,
        };
        let kind = kind
            .ok_or_else(|| ErrorKind::malformed(FORMAT, format!("the piece {:?} has an invalid type", self.piece)))?;
        Ok(Piece { text: self.piece, score: self.score, kind })
    }
}

impl NormalizerSpec {
    fn build_normalizer(&self, dummy_space: DummySpace) -> Result<Normalizer, ErrorKind> {
        Ok(Normalizer {
            rules: NormalizationRules::parse(&self.precompiled_charsmap)?,
            dummy_space: if self.add_dummy_prefix() { dummy_space } else { DummySpace::None },
            collapse_spaces: self.remove_extra_whitespaces(),
            escape_spaces: self.escape_whitespaces(),
        })
    }
}
