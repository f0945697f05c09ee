//! Mappings from plural categories to messages, as in Rails and go-i18n.

use tolka_text::{PluralCategory, PluralMapping, find_count_substitution, get_plural_keyword};

use super::scalar::Scalar;
use super::syntax::{NewEntry, ScalarSyntax};
use crate::storage::PassageStore;

/// The keys that go-i18n allows next to the plural categories.
const METADATA_KEYS: [&str; 3] = ["id", "description", "hash"];
/// A mapping with more entries is not a plural map.
const MAX_ENTRIES: usize = 16;

struct Entry<'source> {
    category: Option<PluralCategory>,
    key: Scalar<'source>,
    value: Scalar<'source>,
}

/// Buffers the entries of the innermost mapping for as long as it can be a plural map.
#[derive(Default)]
pub(super) struct PluralMap<'source> {
    entries: Vec<Entry<'source>>,
    is_candidate: bool,
}

impl<'source> PluralMap<'source> {
    /// Starts a nested collection.
    pub fn restart(&mut self, is_mapping: bool, storage: &mut PassageStore) {
        self.flush(storage);
        self.is_candidate = is_mapping;
    }

    /// Adds the buffered entries as ordinary values.
    pub fn flush(&mut self, storage: &mut PassageStore) {
        self.is_candidate = false;
        self.entries.drain(..).for_each(|entry| entry.value.add_record(storage));
    }

    pub fn add_entry(&mut self, key: Option<&Scalar<'source>>, value: Scalar<'source>, storage: &mut PassageStore) {
        if let Some(key) = key.filter(|key| self.is_candidate && !key.has_properties) {
            let category = PluralCategory::get_for_cldr_string(key.value.trim_start_matches(':'));
            let is_metadata = METADATA_KEYS.contains(&&*key.value) || key.value.parse::<u32>().is_ok();
            if (category.is_some() || is_metadata) && self.entries.len() < MAX_ENTRIES {
                return self.entries.push(Entry { category, key: key.clone(), value });
            }
        }
        self.flush(storage);
        value.add_record(storage);
    }

    /// Ends the innermost collection. A plural map gains the categories of the target language of `mapping`.
    pub fn finish(&mut self, source: &str, mapping: Option<&PluralMapping>, storage: &mut PassageStore) {
        let forms: Vec<_> = self.entries.iter().filter_map(|entry| Some((entry.category?, entry))).collect();
        // A lone `other` without a number is more often the label "Other".
        let is_plural = |(category, entry): &(_, &Entry<'_>)| {
            *category == PluralCategory::Other
                && (forms.len() > 1 || entry.value.value.to_ascii_lowercase().contains("count}"))
        };
        let is_implicit_key = |entry: &Entry<'_>| entry.get_separator(source).trim_start_matches(' ').starts_with(':');
        let has_plural_keys = forms.iter().any(is_plural) && self.entries.iter().all(is_implicit_key);
        let Some(mapping) = mapping.filter(|_| has_plural_keys) else { return self.flush(storage) };

        let texts: Vec<_> = forms.iter().map(|(category, entry)| (*category, &*entry.value.value)).collect();
        let (present, mut missing): (Vec<_>, Vec<_>) = (mapping.map_forms(&texts).into_iter())
            .map(|(category, index)| (category, forms[index].1))
            .partition(|(category, _)| forms.iter().any(|form| form.0 == *category));
        for entry in &self.entries {
            let is_earlier = |(category, origin): &mut (PluralCategory, &Entry<'_>)| {
                // An alias must not move before its anchor.
                let is_alias = source[origin.value.range.clone()].starts_with('*');
                let precedes = entry.category.is_some_and(|next| (*category as u8) < next as u8);
                if is_alias { std::ptr::eq(*origin, entry) } else { precedes }
            };
            for (category, origin) in missing.extract_if(.., is_earlier) {
                entry.insert_before(category, origin, source, storage);
            }
            // Russian uses `one` for 21, so "One file" is a source for it only with the count in place of "One".
            let origin = present.iter().find(|form| entry.category == Some(form.0)).map(|form| form.1);
            let is_required = matches!(entry.category, Some(PluralCategory::One | PluralCategory::Other));
            match origin.filter(|origin| is_required && origin.category != entry.category) {
                Some(origin) if entry.value.is_text && origin.value.is_string => {
                    let syntax = ScalarSyntax { is_always_written: true, ..entry.value.syntax };
                    let (singular, plural) = (entry.value.to_passage(), origin.value.to_passage());
                    let substitution = find_count_substitution(&singular.text, &plural.text);
                    let counted_singular = substitution.map(|edit| singular.apply_edits(&[edit]).0);
                    storage.add_passage(&counted_singular.unwrap_or(plural), entry.value.range.clone(), &syntax);
                }
                _ => entry.value.add_record(storage),
            }
        }
        self.entries.clear();
        self.is_candidate = false;
    }
}

impl Entry<'_> {
    /// The source between the key and the value.
    fn get_separator<'a>(&self, source: &'a str) -> &'a str {
        source.get(self.key.range.end..self.value.range.start).unwrap_or_default()
    }

    /// Inserts an entry for `category`, in the style of `origin` and with the translation of its value.
    fn insert_before(&self, category: PluralCategory, origin: &Self, source: &str, storage: &mut PassageStore) {
        let (quote, sigil) = (origin.key.get_quote(), if origin.key.value.starts_with(':') { ":" } else { "" });
        // An anchor can be defined only once.
        let separator = origin.get_separator(source).split_inclusive([' ', '\n']).map(|word| match word {
            _ if word.starts_with('&') => word.trim_start_matches(|c: char| !c.is_ascii_whitespace() || c == ' '),
            _ => word,
        });
        let mut prefix = format!("{quote}{sigil}{}{quote}", get_plural_keyword(category));
        prefix.extend(separator);
        let passages = Vec::from_iter(origin.value.is_text.then(|| origin.value.to_passage()));
        if passages.is_empty() {
            prefix += &source[origin.value.range.clone()];
        }
        let entry = NewEntry { prefix, key_column: self.key.column, value: origin.value.syntax };
        storage.add_passages(&passages, self.key.range.start..self.key.range.start, &entry);
    }
}
