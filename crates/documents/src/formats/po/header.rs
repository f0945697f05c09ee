//! Checks and completes the header of a gettext catalog.

use tolka_text::{LanguageTag, format_plural_forms};

use super::entries::{quote_string, unescape_string};
use super::plural_rule::PluralRule;
use crate::DocumentOptions;

/// Values of `Language` that templates use in place of a code.
const LANGUAGE_PLACEHOLDERS: [&str; 6] = ["", "LANGUAGE", "LL", "ll_CC", "xx", "xx_XX"];

/// What the entries of a catalog require of its header.
#[derive(Clone, Copy, Default)]
pub(super) struct PluralUsage {
    pub has_plurals: bool,
    /// Whether an entry has translated plural forms, which depend on the declared rule.
    pub has_translated_plurals: bool,
}

/// The header that a translated catalog needs.
pub(super) struct HeaderUpdate {
    /// The fields to replace or append.
    pub fields: Vec<(&'static str, String)>,
    pub plural_rule: PluralRule,
    /// Whether the catalog declares the source language, so that its `msgstr` can be copies of the `msgid`.
    pub is_source_catalog: bool,
}

impl HeaderUpdate {
    /// Fails if `header` declares a language other than the source, English or the target.
    pub fn new(header: &str, usage: PluralUsage, options: &DocumentOptions) -> Result<Self, String> {
        let mut fields = Vec::new();
        if !get_field(header, "Content-Type").is_some_and(|value| value.to_lowercase().contains("charset=utf-8")) {
            fields.push(("Content-Type", "text/plain; charset=UTF-8".into()));
        }
        let code = get_field(header, "Language").filter(|code| !LANGUAGE_PLACEHOLDERS.contains(code));
        let (declared, target) = (parse_language(header), options.target_language.as_ref());
        let is_source = |tag: &LanguageTag| {
            tag.language() == "en"
                || options.source_language.as_ref().is_some_and(|source| tag.is_compatible_with(source))
        };
        let is_target_catalog =
            declared.as_ref().zip(target).is_some_and(|(tag, target)| tag.is_compatible_with(target));
        let is_source_catalog = target.is_some() && !is_target_catalog && declared.as_ref().is_some_and(is_source);
        let mut language = declared.as_ref();
        if let Some(target) = target {
            let target_code = format_language(target);
            if let Some(code) = code.filter(|_| !is_target_catalog && !is_source_catalog) {
                return Err(format!(
                    "the catalog has the header \"Language: {code}\", but the target language is {target}; \
                     translate its template, or change the header to {target_code}"
                ));
            }
            // A header that has a region, a script or a modifier is at least as specific as the target.
            if !is_target_catalog || code == Some(target.language()) && target_code != target.language() {
                fields.push(("Language", target_code));
                language = Some(target);
            }
        }
        let is_new_language = target.is_some() && !is_target_catalog;
        // Templates have the rule of their source language.
        let is_stale = |rule: &PluralRule| {
            is_new_language
                && !usage.has_translated_plurals
                && (is_source_catalog || *rule == PluralRule::from_language(None))
        };
        let declared_value = get_field(header, "Plural-Forms");
        let plural_rule =
            declared_value.and_then(PluralRule::parse).filter(|rule| !is_stale(rule)).unwrap_or_else(|| {
                if usage.has_plurals || is_new_language || declared_value.is_some() && language.is_some() {
                    fields.push(("Plural-Forms", format_plural_forms(language)));
                }
                PluralRule::from_language(language)
            });
        fields.retain(|(key, value)| get_field(header, key) != Some(value));
        Ok(Self { fields, plural_rule, is_source_catalog })
    }

    /// Applies the update to `strings`, the quoted lines of a header. The lines of other fields keep their bytes.
    pub fn rewrite_strings(&self, strings: &str, newline: &str) -> String {
        let mut pending_fields: Vec<_> = self.fields.iter().collect();
        let format_field = |(key, value): &(&str, String)| format!("{key}: {value}\n");
        // `text` and `raw_lines` are a run of strings that ends with a complete field.
        let (mut output, mut text, mut raw_lines) = (String::new(), String::new(), String::new());
        let mut lines = strings.lines().peekable();
        while let Some(line) = lines.next() {
            text += &unescape_string(line.trim()).unwrap_or_default();
            raw_lines.extend([line, newline]);
            if !text.is_empty() && !text.ends_with('\n') && lines.peek().is_some() {
                continue;
            }
            let mut new_text = String::new();
            for field_line in text.lines() {
                match pending_fields.iter().position(|(key, _)| get_field(field_line, key).is_some()) {
                    Some(index) => new_text += &format_field(pending_fields.remove(index)),
                    None => new_text.extend([field_line, "\n"]),
                }
            }
            if new_text == text {
                output += &raw_lines;
            } else {
                new_text.split_inclusive('\n').for_each(|field| output.extend([&quote_string(field), newline]));
            }
            text.clear();
            raw_lines.clear();
        }
        pending_fields.into_iter().for_each(|field| output.extend([&quote_string(&format_field(field)), newline]));
        output.truncate(output.trim_end().len());
        output
    }
}

pub(super) fn get_field<'a>(header: &'a str, key: &str) -> Option<&'a str> {
    header.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).map(str::trim)
}

/// The language of `header`, whose code has the form `ll_CC.encoding@modifier`.
pub(super) fn parse_language(header: &str) -> Option<LanguageTag> {
    let code = get_field(header, "Language").filter(|code| !LANGUAGE_PLACEHOLDERS.contains(code))?;
    let (locale, modifier) = code.split_once('@').unwrap_or((code, ""));
    let mut tag = locale.split('.').next()?.to_owned();
    let script =
        [("lat", "_Latn"), ("cyr", "_Cyrl")].into_iter().find(|row| modifier.to_lowercase().starts_with(row.0));
    tag.insert_str(tag.find(['_', '-']).unwrap_or(tag.len()), script.map_or("", |row| row.1));
    LanguageTag::parse(&tag)
}

fn format_language(tag: &LanguageTag) -> String {
    tag.to_string().replace('-', "_")
}
