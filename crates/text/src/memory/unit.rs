//! The entries of a translation memory.

use serde::{Deserialize, Serialize};

use crate::LanguageTag;

/// One text in several languages, such as a `tu` element of TMX.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryUnit {
    /// The source text comes first, if the file distinguishes one.
    pub variants: Vec<MemoryVariant>,
}

/// The text of a [`MemoryUnit`] in one language.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryVariant {
    /// `None` if the file does not declare it. The first variant of a unit then has the source language of the
    /// translation, and any other has the target language.
    pub language: Option<LanguageTag>,
    /// The text, without escapes and inline codes.
    pub text: String,
    /// Sorted by offset.
    pub codes: Vec<InlineCode>,
}

/// Markup or a placeholder in a [`MemoryVariant`], such as TMX's `bpt`, `ept` and `ph`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InlineCode {
    /// The byte offset in the text.
    pub offset: usize,
    /// Whether it is part of a pair.
    pub kind: CodeKind,
    /// Equal for corresponding codes in the variants of a unit. If it is empty, codes correspond by `content` and
    /// then by order.
    pub id: String,
    /// The text of the original document that the code represents, such as `<b>` or `%s`. It may be empty.
    pub content: String,
}

/// The kind of an [`InlineCode`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CodeKind {
    /// The start of a pair.
    Open,
    /// The end of the innermost open pair.
    Close,
    /// A placeholder, or markup without a matching code.
    Standalone,
}

impl MemoryVariant {
    /// Creates a variant without inline codes.
    pub fn new(language: Option<LanguageTag>, text: impl Into<String>) -> Self {
        Self { language, text: text.into(), codes: Vec::new() }
    }

    /// Appends an inline code after the current text.
    pub fn push_code(&mut self, kind: CodeKind, id: impl Into<String>, content: impl Into<String>) {
        self.codes.push(InlineCode { offset: self.text.len(), kind, id: id.into(), content: content.into() });
    }

    /// Iterates over the codes, each with the text before it. The last text has no code.
    pub(super) fn split_at_codes(&self) -> impl Iterator<Item = (&str, Option<&InlineCode>)> {
        let mut start = 0;
        self.codes.iter().map(Some).chain([None]).map(move |code| {
            let end = self.text.floor_char_boundary(code.map_or(usize::MAX, |code| code.offset.max(start)));
            (&self.text[std::mem::replace(&mut start, end)..end], code)
        })
    }

    /// The text with the content of each code in its place, or `None` if a code has no content.
    pub(super) fn format_with_codes(&self) -> Option<String> {
        let parts = self.split_at_codes().flat_map(|(text, code)| [text, code.map_or("", |code| &code.content)]);
        self.codes.iter().all(|code| !code.content.is_empty()).then(|| parts.collect())
    }
}
