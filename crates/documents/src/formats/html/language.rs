//! Compares the languages that a page or a book declares with those of the translation.

use tolka_text::LanguageTag;

use crate::DocumentOptions;

pub(crate) struct Languages {
    source: Option<LanguageTag>,
    target: Option<LanguageTag>,
}

impl Languages {
    pub fn new(options: &DocumentOptions) -> Self {
        Self { source: options.source_language.clone(), target: options.target_language.clone() }
    }

    pub fn source(&self) -> Option<&LanguageTag> {
        self.source.as_ref()
    }

    pub fn target(&self) -> Option<&LanguageTag> {
        self.target.as_ref()
    }

    /// Makes `declared` the source language, unless that is known.
    pub fn infer_source(&mut self, declared: &LanguageTag) {
        self.source.get_or_insert_with(|| declared.clone());
    }

    /// Whether `declared` is the source language, in any script or region.
    pub fn is_source(&self, declared: &LanguageTag) -> bool {
        let is_norwegian = |tag: &LanguageTag| matches!(tag.language(), "no" | "nb");
        self.source.as_ref().is_some_and(|source| {
            source.language() == declared.language() || is_norwegian(source) && is_norwegian(declared)
        })
    }

    /// The value of `dir` for the source language, which is `ltr` if that is unknown.
    pub fn get_source_direction(&self) -> &'static str {
        self.source.as_ref().map_or("ltr", get_direction)
    }

    /// The value of `dir` for the target language.
    pub fn get_target_direction(&self) -> Option<&'static str> {
        self.target.as_ref().map(get_direction)
    }
}

fn get_direction(language: &LanguageTag) -> &'static str {
    if language.is_right_to_left() { "rtl" } else { "ltr" }
}
