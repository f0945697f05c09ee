//! The mapping between tokens and ids, which every kind of vocabulary has.

use serde::{Deserialize, Serialize};

use crate::ErrorKind;
use crate::trie::Trie;

pub(crate) const EOS_TOKEN: &str = "</s>";
pub(crate) const UNKNOWN_TOKEN: &str = "<unk>";

/// Bounds the table size that a sparse map can request. The largest word vocabularies have a few million entries.
const MAX_VOCAB_SIZE: u32 = 1 << 24;

/// The type of a token, as in SentencePiece.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum TokenKind {
    Normal,
    Unknown,
    /// Never produced by encoding, and skipped in decoding.
    Control,
    /// Exempt from normalization, and always matched as one token.
    UserDefined,
    /// Decoded normally, but never produced by encoding.
    Unused,
    /// One byte of a character that has no piece.
    Byte(u8),
}

impl TokenKind {
    /// Whether the token decodes to its own text.
    pub fn is_literal(self) -> bool {
        matches!(self, Self::Normal | Self::UserDefined | Self::Unused)
    }

    /// Parses a byte piece such as `<0x0A>`.
    pub fn from_byte_piece(piece: &str) -> Option<Self> {
        let digits = piece.strip_prefix("<0x")?.strip_suffix('>')?;
        u8::from_str_radix(digits, 16).ok().map(Self::Byte)
    }
}

/// Flat arrays rather than a string for each token, so that the stored form loads with a few copies.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TokenTable {
    /// The concatenated text of all tokens, in id order. An unassigned id has empty text.
    token_text: String,
    /// The start offset of each token in `token_text`, followed by the end of the last.
    offsets: Vec<usize>,
    kinds: Vec<TokenKind>,
    index: Trie,
    pub eos_id: u32,
    pub unknown_id: u32,
}

impl TokenTable {
    /// Creates a table of normal tokens, to be completed by [`Self::with_specials`]. Ids may have gaps, and tokens may
    /// share an id.
    pub fn new(mut entries: Vec<(&str, u32)>) -> Result<Self, ErrorKind> {
        if let Some(&(_, id)) = entries.iter().find(|&&(_, id)| id >= MAX_VOCAB_SIZE) {
            return Err(ErrorKind::IdTooLarge { id, limit: MAX_VOCAB_SIZE });
        }
        let index = Trie::build(entries.iter().copied()).map_err(|error| ErrorKind::malformed("vocabulary", error))?;
        // Of tokens that share an id, Marian decodes to the last in byte order.
        entries.sort_unstable_by_key(|&(token, id)| (id, std::cmp::Reverse(token)));
        entries.dedup_by_key(|&mut (_, id)| id);
        let (mut token_text, mut offsets) = (String::new(), vec![0]);
        for (token, id) in entries {
            offsets.resize(id as usize + 1, token_text.len());
            token_text.push_str(token);
            offsets.push(token_text.len());
        }
        let kinds = vec![TokenKind::Normal; offsets.len() - 1];
        Ok(Self { token_text, offsets, kinds, index, eos_id: 0, unknown_id: 0 })
    }

    pub fn with_specials(mut self, eos_id: Option<u32>, unknown_id: Option<u32>) -> Result<Self, ErrorKind> {
        let require = |id: Option<u32>, name: &str| {
            id.filter(|&id| (id as usize) < self.len()).ok_or_else(|| ErrorKind::MissingToken(name.into()))
        };
        (self.eos_id, self.unknown_id) = (require(eos_id, EOS_TOKEN)?, require(unknown_id, UNKNOWN_TOKEN)?);
        self.set_kind(self.eos_id, TokenKind::Control);
        self.set_kind(self.unknown_id, TokenKind::Unknown);
        Ok(self)
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    pub fn find_id(&self, token: &str) -> Option<u32> {
        self.index.get(token).filter(|&id| (id as usize) < self.len())
    }

    pub fn get_token(&self, id: u32) -> Option<&str> {
        let &[start, end] = self.offsets.get(id as usize..)?.first_chunk()?;
        self.token_text.get(start..end).filter(|token| !token.is_empty())
    }

    /// Ids beyond the table act as control tokens: models pad their output layers with such ids.
    #[inline]
    pub fn get_kind(&self, id: u32) -> TokenKind {
        self.kinds.get(id as usize).copied().unwrap_or(TokenKind::Control)
    }

    pub fn set_kind(&mut self, id: u32, kind: TokenKind) {
        self.kinds[id as usize] = kind;
    }

    /// The id and kind of every token.
    pub fn iter_kinds(&self) -> impl Iterator<Item = (u32, TokenKind)> {
        (0..).zip(self.kinds.iter().copied())
    }

    /// The length and id of each token that `text` starts with, shortest first.
    #[inline]
    pub fn find_prefixes(&self, text: &str) -> impl Iterator<Item = (usize, u32)> {
        self.index.find_prefixes(text)
    }

    /// Drops the ids from `vocab_size` on, but never EOS or the unknown token.
    pub fn truncate(&mut self, vocab_size: usize) {
        let vocab_size = vocab_size.clamp(self.eos_id.max(self.unknown_id) as usize + 1, self.len());
        self.kinds.truncate(vocab_size);
        self.offsets.truncate(vocab_size + 1);
    }
}
