//! gettext catalogs. Each entry that lacks a translation is one record, whose passages are its `msgid` and its
//! `msgid_plural`.

mod accelerators;
mod entries;
mod header;
mod message;
mod plural_rule;

use tolka_text::{DocumentError, LanguageTag, convert_carriage_returns};

use self::accelerators::AcceleratorUsage;
use self::entries::{PoEntry, visit_entries};
use self::header::{HeaderUpdate, PluralUsage};
use self::message::{FormSamples, MessageSyntax, format_counted_singular};
use self::plural_rule::PluralRule;
use crate::DocumentOptions;
use crate::storage::PassageStore;

/// What the first pass over a catalog finds.
#[derive(Default)]
struct CatalogSummary<'a> {
    header: Option<PoEntry<'a>>,
    has_entries: bool,
    plural_usage: PluralUsage,
    accelerator_usage: AcceleratorUsage,
}

impl<'a> CatalogSummary<'a> {
    fn parse(source: &'a str) -> Result<Self, DocumentError> {
        let mut summary = Self::default();
        visit_entries(source, |entry| {
            summary.has_entries = true;
            summary.accelerator_usage.add_label(&entry.msgid().text);
            if entry.is_header() {
                summary.header.get_or_insert(entry);
            } else if entry.is_plural() {
                let is_translated = entry.translations().iter().any(|form| !form.text.is_empty());
                summary.plural_usage.has_plurals = true;
                summary.plural_usage.has_translated_plurals |= is_translated && !is_source_copy(&entry);
            }
        })?;
        Ok(summary)
    }

    fn get_header_text(&self) -> &str {
        self.header.as_ref().map_or("", |entry| &entry.translations()[0].text)
    }
}

/// Whether each `msgstr` of `entry` repeats a source text, as `msgen` writes it.
fn is_source_copy(entry: &PoEntry<'_>) -> bool {
    let texts = entry.list_source_texts();
    entry.translations().iter().all(|form| texts.contains(&&*form.text))
}

/// Removes a byte order mark, which `msgfmt` rejects, and converts lines that end in CR alone.
fn normalize_source(source: &str) -> String {
    convert_carriage_returns(source.trim_start_matches('\u{FEFF}')).into_owned()
}

pub(crate) fn parse_po(source: &str, options: &DocumentOptions) -> Result<PassageStore, DocumentError> {
    let source = normalize_source(source);
    let summary = CatalogSummary::parse(&source)?;
    let header_range = summary.header.as_ref().map(|entry| entry.translations()[0].range.clone());
    let update = HeaderUpdate::new(summary.get_header_text(), summary.plural_usage, options).map_err(|reason| {
        let start = header_range.as_ref().map_or(0, |range| range.start);
        DocumentError::at_offset(&source, start + source[start..].find("\"Language:").unwrap_or(0), reason)
    })?;
    let is_crlf = source.contains("\r\n");
    let newline = if is_crlf { "\r\n" } else { "\n" };
    // gettext selects `msgid` for 1 and `msgid_plural` otherwise, in any source language.
    let to_samples = |numbers: &Vec<u64>| numbers.iter().map(|&number| (number, usize::from(number != 1))).collect();
    let form_samples: FormSamples = update.plural_rule.0.iter().map(to_samples).collect();

    let mut storage = PassageStore::default();
    if header_range.is_none() && summary.has_entries {
        let strings = update.rewrite_strings("\"\"", newline);
        storage.add_replacement(0..0, format!("msgid \"\"{newline}msgstr {strings}{newline}{newline}"));
    }
    visit_entries(&source, |entry| {
        let (forms, range) = (entry.translations(), entry.range());
        if entry.is_header() {
            if header_range.as_ref() == Some(&forms[0].range) && !update.fields.is_empty() {
                let strings = update.rewrite_strings(&source[forms[0].range.clone()], newline);
                storage.add_replacement(forms[0].range.clone(), strings);
            }
            return;
        }
        let replaces_all =
            options.needs_review && entry.is_fuzzy() || update.is_source_catalog && is_source_copy(&entry);
        if replaces_all || forms.iter().any(|form| form.text.is_empty()) {
            let (passages, syntax) = MessageSyntax::create_passages(
                &entry,
                replaces_all,
                &form_samples,
                &summary.accelerator_usage,
                is_crlf,
            );
            let line_offset = source[range.start..entry.msgid().keyword_offset].matches('\n').count();
            storage.add_passages_at_line(&passages, range, line_offset, &syntax);
        }
    })?;
    drop(summary);
    storage.source = source;
    Ok(storage)
}

/// The finished translations of a catalog.
pub(crate) struct CatalogTranslations {
    /// The language of the `msgstr`, if the header declares it.
    pub language: Option<LanguageTag>,
    /// Each `msgid` and `msgid_plural` with its `msgstr`, without accelerator markers.
    pub pairs: Vec<(String, String)>,
}

/// Lists the entries of the catalog `source` that are translated and not fuzzy.
///
/// A `msgid_plural` is listed only if one form serves both 2 and 5, since otherwise it has no single translation.
pub(crate) fn list_translations(source: &str) -> Result<CatalogTranslations, DocumentError> {
    let source = normalize_source(source);
    let summary = CatalogSummary::parse(&source)?;
    let language = header::parse_language(summary.get_header_text());
    let declared_rule = header::get_field(summary.get_header_text(), "Plural-Forms").and_then(PluralRule::parse);
    let rule = declared_rule.unwrap_or_else(|| PluralRule::from_language(language.as_ref()));
    let [singular_form, dual_form, plural_form] = [1, 2, 5].map(|number| rule.find_form(number));
    let mut pairs = Vec::new();
    visit_entries(&source, |entry| {
        if entry.is_header() || entry.is_fuzzy() {
            return;
        }
        let form_indices = match entry.is_plural() {
            true => [Some(singular_form), (dual_form == plural_form).then_some(plural_form)],
            false => [Some(0), None],
        };
        let texts = entry.list_source_texts();
        let counted_singular = format_counted_singular(&texts);
        for (&(mut text), index) in texts.iter().zip(form_indices) {
            let form = index.and_then(|index| entry.translations().get(index));
            let Some(translation) = form.map(|form| &form.text).filter(|text| !text.is_empty()) else { continue };
            // In Russian, the form for `One file` has the count, which a message with that text has no argument for.
            let count_sigils = |text: &str| text.matches(['%', '{']).count();
            if entry.is_plural() && text == texts[0] && count_sigils(translation) > count_sigils(text) {
                match &counted_singular {
                    Some((singular, count)) if translation.contains(count) => text = singular,
                    _ => continue,
                }
            }
            pairs.push(match summary.accelerator_usage.strip_accelerator(text) {
                Some((label, marker, _)) => (label, accelerators::remove_accelerator(translation, marker)),
                None => (text.to_owned(), translation.clone()),
            });
        }
    })?;
    Ok(CatalogTranslations { language, pairs })
}
