//! The root key of a Rails locale file, which names the language of everything below it.

use tolka_text::{DocumentError, LanguageTag};

use super::scalar::Scalar;
use super::syntax::is_typed_plain;
use super::{Visit, visit_nodes};
use crate::DocumentOptions;

#[derive(Default)]
pub(super) struct RootKeys {
    /// The source offsets of the root keys that are the source language and have a mapping as their value.
    source_key_offsets: Vec<usize>,
    /// Whether every root key is a language, so that the others hold existing translations.
    has_only_locales: bool,
    target_language: Option<LanguageTag>,
    is_in_other_locale: bool,
}

/// Parses a key such as `en`, `pt_BR` or the Ruby symbol `:en`.
fn parse_locale(key: &str) -> Option<LanguageTag> {
    let tag = LanguageTag::parse(key.trim_start_matches(':'))?;
    // Any word of three letters, such as `app`, is a well-formed tag.
    (tag.add_likely_subtags().script().is_some()).then_some(tag)
}

impl RootKeys {
    pub fn find(source: &str, options: &DocumentOptions) -> Result<Self, DocumentError> {
        let source_language = options.source_language.as_ref().map_or("en", LanguageTag::language);
        let target_language = options.target_language.clone();
        // The language and the offset of each root key that is a locale and has a mapping as its value.
        let (mut locales, mut candidate, mut key_count) = (Vec::new(), None, 0);
        visit_nodes(source, 0..source.len(), |visit| {
            match (visit, candidate.take()) {
                (Visit::Key { key, depth: 1 }, _) => {
                    key_count += 1;
                    candidate = parse_locale(&key.value).map(|tag| (tag, key.range.start));
                }
                (Visit::CollectionStart { is_mapping: true }, Some(locale)) => locales.push(locale),
                _ => {}
            }
            Ok(())
        })?;
        // Of `en` and `en-GB`, only one can take the target's name.
        let tags = || locales.iter().map(|(tag, _)| tag).filter(|tag| tag.language() == source_language);
        let source_tag = tags().find(|&tag| options.source_language.as_ref() == Some(tag)).or(tags().next());
        let Some(source_tag) = source_tag else { return Ok(Self::default()) };
        let is_target = |tag| tag != source_tag && Some(tag) == target_language.as_ref();
        if let Some((tag, offset)) = locales.iter().find(|(tag, _)| is_target(tag)) {
            let reason =
                format!("the root key {source_tag} cannot become {tag}, because the file already has that key");
            return Err(DocumentError::at_offset(source, *offset, reason));
        }
        Ok(Self {
            source_key_offsets: locales.iter().filter(|(tag, _)| tag == source_tag).map(|locale| locale.1).collect(),
            has_only_locales: locales.len() == key_count,
            target_language,
            is_in_other_locale: false,
        })
    }

    /// Takes each root `key` in source order, and returns its replacement if it is the source language.
    pub fn handle_key(&mut self, key: &Scalar<'_>) -> Option<String> {
        let is_source = self.source_key_offsets.binary_search(&key.range.start).is_ok();
        self.is_in_other_locale = self.has_only_locales && !is_source;
        let target = self.target_language.as_ref().filter(|_| is_source)?;
        let name = target.to_string().replace('-', if key.value.contains('_') { "_" } else { "-" });
        let name = if key.value.starts_with(':') { format!(":{name}") } else { name };
        // Norwegian, `no`, is a boolean in YAML 1.1.
        let needs_quotes = key.get_quote().is_empty() && !name.starts_with(':') && is_typed_plain(&name);
        let quote = if needs_quotes { "\"" } else { key.get_quote() };
        Some(format!("{quote}{name}{quote}"))
    }

    pub fn is_in_other_locale(&self) -> bool {
        self.is_in_other_locale
    }
}
