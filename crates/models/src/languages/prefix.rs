//! The language tokens and task prefixes that are prepended to a line.

use serde::{Deserialize, Serialize};
use tolka_text::Vocabulary;

/// The maximum length of an inline task prefix. A longer one is treated as ordinary text.
const MAX_INSTRUCTION_BYTES: usize = 128;

/// The format of a model family's language tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum LanguageTokenFormat {
    /// OPUS-MT's `>>deu<<`.
    Arrows,
    /// MADLAD-400's `<2de>`.
    Tag,
    /// M2M-100's `__de__`.
    Underscores,
    /// NLLB's `deu_Latn` and mBART's `de_DE`.
    Bare,
}

impl LanguageTokenFormat {
    fn get_delimiters(self) -> (&'static str, &'static str) {
        match self {
            Self::Arrows => (">>", "<<"),
            Self::Tag => ("<2", ">"),
            Self::Underscores => ("__", "__"),
            Self::Bare => ("", ""),
        }
    }

    pub fn format_token(self, code: &str) -> String {
        let (before, after) = self.get_delimiters();
        format!("{before}{code}{after}")
    }

    /// Returns the code in `token`, if it is a language token of this format.
    pub fn parse_code(self, token: &str) -> Option<&str> {
        let (before, after) = self.get_delimiters();
        let code = token.strip_prefix(before)?.strip_suffix(after)?;
        let (base, variant) = code.split_once(['_', '-']).unwrap_or((code, ""));
        let has_base = (2..=3).contains(&base.len()) && base.bytes().all(|letter| letter.is_ascii_lowercase());
        let is_code = match self {
            Self::Arrows => code.starts_with(char::is_alphabetic),
            Self::Tag | Self::Underscores => has_base,
            Self::Bare => has_base && matches!(variant.as_bytes(), [b'A'..=b'Z', b'A'..=b'Z'] | [b'A'..=b'Z', _, _, _]),
        };
        is_code.then_some(code)
    }

    /// Returns the language token at the start of `line`, if there is one.
    fn find_leading_token(self, line: &str) -> Option<&str> {
        let (before, after) = self.get_delimiters();
        let rest = line.strip_prefix(before)?;
        let length = if after.is_empty() { rest.find(' ')? } else { rest.find(after)? };
        Some(&line[..before.len() + length + after.len()]).filter(|token| self.parse_code(token).is_some())
    }
}

/// A selected language pair, with the prefixes of the source and the target that request it.
#[derive(Clone, Debug, Default)]
pub struct LanguagePrefix {
    pub(super) start: PrefixKind,
    /// The first token that the decoder is forced to output.
    pub(super) target_start: PrefixKind,
    pub(super) source: Option<String>,
    pub(super) target: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) enum PrefixKind {
    #[default]
    Empty,
    Token(LanguageTokenFormat, String),
    Text(String),
    /// The line carries its own task prefix, if any.
    UserPrefix,
}

impl LanguagePrefix {
    /// The source language's ISO code, as in [`Language::iso`](crate::Language::iso), if it was requested or is
    /// implied.
    pub fn source_language(&self) -> Option<&str> {
        self.source.as_deref()
    }

    /// The same for the target language.
    pub fn target_language(&self) -> Option<&str> {
        self.target.as_deref()
    }

    /// The ids of the prefix, the line and the special tokens. A line that starts with a language token of the
    /// model keeps it.
    pub fn encode(&self, vocabulary: &Vocabulary, line: &str) -> Vec<u32> {
        self.encode_with(vocabulary, line, |text| vocabulary.encode(text))
    }

    /// Like [`encode`](Self::encode), but `tokenize` supplies the ids of a text, which may be sampled or precomputed.
    pub fn encode_with(
        &self,
        vocabulary: &Vocabulary,
        line: &str,
        tokenize: impl FnOnce(&str) -> Vec<u32>,
    ) -> Vec<u32> {
        let ids = match &self.start {
            PrefixKind::Empty | PrefixKind::UserPrefix => tokenize(line),
            PrefixKind::Text(text) => tokenize(&format!("{text}{line}")),
            PrefixKind::Token(token_format, selected_token) => {
                let (token, line) = self
                    .find_inline_prefix(vocabulary, line)
                    .map_or((&**selected_token, line), |inline_token| line.split_at(inline_token.len()));
                let id = vocabulary.find_id(token).unwrap_or(vocabulary.unknown_id());
                // A tag that is an ordinary piece is tokenized as part of the text, so the whitespace piece precedes
                // it.
                let tag_ids = (*token_format == LanguageTokenFormat::Tag)
                    .then(|| vocabulary.encode(token))
                    .filter(|ids| ids.contains(&id));
                let mut ids = tokenize(line);
                ids.splice(..0, tag_ids.unwrap_or_else(|| vec![id]));
                ids
            }
        };
        vocabulary.template().wrap(ids)
    }

    /// Returns the language token or task prefix at the start of `line`, which must be repeated before each of its
    /// sentences.
    pub fn find_inline_prefix<'a>(&self, vocabulary: &Vocabulary, line: &'a str) -> Option<&'a str> {
        match &self.start {
            PrefixKind::Token(token_format, _) => {
                token_format.find_leading_token(line).filter(|token| vocabulary.find_id(token).is_some())
            }
            PrefixKind::UserPrefix => Some(&line[..=line.find(": ")?])
                .filter(|start| start.starts_with("translate ") && start.len() <= MAX_INSTRUCTION_BYTES),
            PrefixKind::Empty | PrefixKind::Text(_) => None,
        }
    }

    /// The id that must follow the decoder's start token to name the target language.
    pub fn get_forced_start(&self, target: &Vocabulary) -> Option<u32> {
        if let PrefixKind::Token(_, token) = &self.target_start { target.find_id(token) } else { None }
    }

    /// Returns the prefix that prepends that token to a target text, for a model that is trained to predict it.
    pub fn to_target_prefix(&self) -> Option<Self> {
        matches!(self.target_start, PrefixKind::Token(..))
            .then(|| Self { start: self.target_start.clone(), ..Self::default() })
    }
}
