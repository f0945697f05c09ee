//! Trains a unigram model with the ids that Marian expects: `</s>` is 0, `<unk>` is 1, and there is no `<s>`.

mod estimate;
mod nfkc;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use unicode_properties::{GeneralCategoryGroup, UnicodeGeneralCategory};

use super::normalizer::{DummySpace, NormalizationRules, Normalizer};
use super::{Piece, SPACE, model_file};
use crate::ErrorKind;
use crate::token_table::{EOS_TOKEN, TokenKind, UNKNOWN_TOKEN};
use crate::trie::Trie;

/// Counts the words of a corpus, and then trains a `.spm` model on them. Training is deterministic.
pub struct SentencePieceTrainer {
    /// The fraction of the corpus's characters that must have a piece.
    pub character_coverage: f64,
    /// Whether the other characters are encoded as byte pieces rather than as the unknown token.
    pub byte_fallback: bool,
    /// Whether every digit is a piece by itself.
    pub split_digits: bool,
    /// User-defined symbols, each of which is always a single piece.
    pub user_symbols: Vec<String>,
    rules: Vec<u8>,
    normalizer: Normalizer,
    word_counts: HashMap<String, u64>,
}

impl Default for SentencePieceTrainer {
    fn default() -> Self {
        let rules = nfkc::compile_rules();
        let normalizer = Normalizer {
            rules: NormalizationRules::parse(&rules).expect("the rules were just compiled"),
            dummy_space: DummySpace::Before,
            collapse_spaces: true,
            escape_spaces: true,
        };

        Self {
            character_coverage: 0.9995,
            byte_fallback: false,
            split_digits: false,
            user_symbols: Vec::new(),
            rules,
            normalizer,
            word_counts: HashMap::new(),
        }
    }
}

impl SentencePieceTrainer {
    /// Counts the words of `line`.
    pub fn add_line(&mut self, line: &str) {
        let line = self.user_symbols.iter().fold(line.to_owned(), |line, symbol| line.replace(symbol, " "));
        let text = self.normalizer.normalize(&line, &Trie::default());
        let (mut start, mut class) = (0, None);
        for (offset, character) in text.char_indices().chain([(text.len(), SPACE)]) {
            let next = CharacterClass::from_char(character).or(class);
            let is_digit = self.split_digits && next == Some(CharacterClass::Digit);
            if offset > start && (character == SPACE || is_digit || class.is_some() && next != class) {
                match self.word_counts.get_mut(&text[start..offset]) {
                    Some(count) => *count += 1,
                    None => _ = self.word_counts.insert(text[start..offset].into(), 1),
                }
                start = offset;
            }
            class = next.filter(|_| character != SPACE);
        }
    }

    /// Trains a model with `vocab_size` pieces, or fewer if the corpus has no more, and returns its file contents.
    pub fn train(&self, vocab_size: usize) -> Result<Vec<u8>, ErrorKind> {
        let create_special_piece = |text: &str, kind| Piece { text: text.into(), score: 0.0, kind };
        let mut pieces = vec![
            create_special_piece(EOS_TOKEN, TokenKind::Control),
            create_special_piece(UNKNOWN_TOKEN, TokenKind::Unknown),
        ];
        pieces.extend(self.user_symbols.iter().map(|symbol| create_special_piece(symbol, TokenKind::UserDefined)));
        let bytes = (0..=u8::MAX).filter(|_| self.byte_fallback);
        pieces.extend(bytes.map(|byte| create_special_piece(&format!("<0x{byte:02X}>"), TokenKind::Byte(byte))));

        let alphabet = self.select_alphabet();
        let min_size = pieces.len() + alphabet.len();
        if alphabet.is_empty() {
            return Err(ErrorKind::Training("there is no text".into()));
        } else if vocab_size < min_size {
            return Err(ErrorKind::Training(format!(
                "the alphabet needs {min_size} pieces, but the vocabulary size is {vocab_size}"
            )));
        }
        let mut words = BTreeMap::<&str, f64>::new();
        for (word, &count) in &self.word_counts {
            let parts = word.split(|character| !alphabet.contains(&character)).filter(|part| !part.is_empty());
            parts.for_each(|part| *words.entry(part).or_default() += count as f64);
        }
        let estimated = estimate::estimate_pieces(&Vec::from_iter(words), vocab_size - pieces.len());
        let to_piece =
            |(text, score): (&str, f64)| Piece { text: text.into(), score: score as f32, kind: TokenKind::Normal };
        pieces.extend(estimated.into_iter().map(to_piece));
        Ok(model_file::serialize_model(pieces, &self.rules))
    }

    /// Selects the most frequent characters, up to `character_coverage`.
    fn select_alphabet(&self) -> BTreeSet<char> {
        let mut counts = BTreeMap::<char, u64>::new();
        for (word, count) in &self.word_counts {
            word.chars().filter(|&c| c != '\0').for_each(|character| *counts.entry(character).or_default() += count);
        }
        let mut remaining_count = counts.values().sum::<u64>() as f64 * self.character_coverage;
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let needed = counts.into_iter().take_while(|&(_, count)| {
            remaining_count -= count as f64;
            remaining_count + count as f64 > 0.0
        });
        needed.map(|(character, _)| character).collect()
    }
}

/// No piece mixes characters of two classes.
#[derive(Clone, Copy, PartialEq)]
enum CharacterClass {
    Letter,
    Digit,
    Symbol,
}

impl CharacterClass {
    /// Returns `None` for spaces and combining marks, which have no class.
    fn from_char(character: char) -> Option<Self> {
        match character.general_category_group() {
            _ if character == SPACE => None,
            GeneralCategoryGroup::Mark => None,
            GeneralCategoryGroup::Letter => Some(Self::Letter),
            GeneralCategoryGroup::Number => Some(Self::Digit),
            _ => Some(Self::Symbol),
        }
    }
}
