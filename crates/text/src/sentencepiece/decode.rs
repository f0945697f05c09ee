//! Joins pieces back into text.

use super::normalizer::DummySpace;
use super::{SPACE, SentencePiece};
use crate::token_table::{TokenKind, TokenTable};
use crate::trie::Trie;

impl SentencePiece {
    /// Decodes `ids` with the table `tokens`: this model's own, or one that maps its pieces to other ids.
    pub fn decode(&self, ids: &[u32], tokens: &TokenTable, unknown_text: &str) -> String {
        let collapses_spaces = self.normalizer.collapse_spaces;
        let mut drop_leading_space = collapses_spaces || self.normalizer.dummy_space != DummySpace::None;
        let (mut text, mut bytes) = (String::new(), Vec::new());
        for &id in ids {
            let kind = tokens.get_kind(id);
            if let TokenKind::Byte(byte) = kind {
                bytes.push(byte);
                continue;
            }
            flush_bytes(&mut bytes, &mut text);
            if kind == TokenKind::Unknown {
                text.push_str(unknown_text);
            } else if kind.is_literal() {
                let mut piece = tokens.get_token(id).unwrap_or_default();
                if drop_leading_space && text.is_empty() {
                    piece = piece.strip_prefix(SPACE).unwrap_or(piece);
                    drop_leading_space = collapses_spaces;
                }
                text.extend(piece.chars().map(|character| if character == SPACE { ' ' } else { character }));
            }
        }
        flush_bytes(&mut bytes, &mut text);
        match &self.denormalizer {
            Some(denormalizer) => denormalizer.normalize(&text, &Trie::default()),
            None => text,
        }
    }

    /// Whether decoding applies replacement rules to the joined text.
    pub fn has_denormalizer(&self) -> bool {
        self.denormalizer.is_some()
    }
}

/// Moves a run of byte pieces into the text. Each byte that is part of no character becomes U+FFFD.
fn flush_bytes(bytes: &mut Vec<u8>, text: &mut String) {
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    bytes.clear();
}
