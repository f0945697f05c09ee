//! Selects the source of each `msgstr` of an entry, and writes the translated entry.

use serde::{Deserialize, Serialize};
use tolka_text::{Passage, find_count_substitution, select_source_form};

use super::accelerators::{AcceleratorUsage, insert_accelerator};
use super::entries::{MAX_PLURAL_FORMS, PoEntry, quote_string, visit_entries};
use crate::formats::printf::DirectiveSyntax;
use crate::splice::{Splice, Syntax};

/// The languages whose `-format` flag means printf directives, and those whose flag means fields in braces.
const PERCENT_FORMATS: &str = "awk boost c d gcc-internal go java-printf javascript lua objc perl php python ruby tcl";
const BRACE_FORMATS: &str = "c++ csharp python-brace rust";
/// `msgfmt` requires every argument in a plural form that more than this many numbers select.
const MAX_RARE_FORM_NUMBERS: usize = 5;

/// For each plural form of the target, the numbers that select it, each with the index of the source form for it.
pub(super) type FormSamples = Vec<Vec<(u64, usize)>>;

/// Writes a whole entry, whose source it parses again.
#[derive(Serialize, Deserialize)]
pub(super) struct MessageSyntax {
    /// For each `msgstr`, the index of its passage, or `None` if it stays.
    passage_indices: Vec<Option<u8>>,
    /// For each passage, the marker and the key of its accelerator.
    accelerators: Vec<Option<(char, char)>>,
    is_crlf: bool,
}

fn list_directive_syntaxes(entry: &PoEntry<'_>) -> impl Iterator<Item = DirectiveSyntax> {
    let has_flag = |names: &str| {
        entry
            .iter_flags()
            .filter_map(|flag| flag.strip_suffix("-format"))
            .any(|name| names.split(' ').any(|n| n == name))
    };
    let syntaxes = [(DirectiveSyntax::Percent, PERCENT_FORMATS), (DirectiveSyntax::Brace, BRACE_FORMATS)];
    syntaxes.map(|(syntax, names)| has_flag(names).then_some(syntax)).into_iter().flatten()
}

/// Whether `text` is a pattern of Java's `MessageFormat` in which each apostrophe is escaped by doubling.
fn has_doubled_apostrophes(entry: &PoEntry<'_>, text: &str) -> bool {
    entry.iter_flags().any(|flag| flag == "java-format") && !text.replace("''", "").contains('\'')
}

/// Whether `msgfmt -c`, which compares each form with `plural`, accepts the directives of `singular`.
fn has_valid_directives(entry: &PoEntry<'_>, [singular, plural]: [&str; 2], is_rare: bool) -> bool {
    list_directive_syntaxes(entry).all(|syntax| {
        let [mut used, mut available] =
            [singular, plural].map(|text| Vec::from_iter(syntax.find_directives(text).map(|range| &text[range])));
        let is_named = |directive: &&str| directive.starts_with(['{']) || directive.starts_with("%(");
        if available.iter().all(is_named) {
            for directives in [&mut used, &mut available] {
                directives.sort_unstable();
                directives.dedup();
            }
            return used == available || is_rare && used.iter().all(|name| available.binary_search(name).is_ok());
        }
        // Python rejects a tuple with unused items.
        let can_omit = is_rare && !entry.iter_flags().any(|flag| flag == "python-format");
        used == available || can_omit && available.starts_with(&used)
    })
}

/// Returns the index in `texts`, the source texts of `entry`, from which the form with `samples` is translated.
fn select_source_text(entry: &PoEntry<'_>, texts: &[&str], samples: &[(u64, usize)]) -> usize {
    let &[singular, plural] = texts else { return 0 };
    let is_singular = select_source_form(samples, texts) == Some(0)
        && has_valid_directives(entry, [singular, plural], samples.len() <= MAX_RARE_FORM_NUMBERS);
    usize::from(!is_singular)
}

/// Returns the singular of `texts` with the plural's placeholder in place of its number word, and that placeholder.
pub(super) fn format_counted_singular<'a>(texts: &[&'a str]) -> Option<(String, &'a str)> {
    let &[singular, plural] = texts else { return None };
    let (range, count) = find_count_substitution(singular, plural)?;
    Some(([&singular[..range.start], count, &singular[range.end..]].concat(), count))
}

impl MessageSyntax {
    /// Returns the passages of the forms of `entry` that are empty, or of all its forms if `replaces_all` is set.
    pub fn create_passages(
        entry: &PoEntry<'_>,
        replaces_all: bool,
        form_samples: &FormSamples,
        accelerator_usage: &AcceleratorUsage,
        is_crlf: bool,
    ) -> (Vec<Passage>, Self) {
        let (mut texts, forms) = (entry.list_source_texts(), entry.translations());
        let is_singular_unused = form_samples.iter().all(|samples| select_source_text(entry, &texts, samples) > 0);
        let counted_singular = is_singular_unused.then(|| format_counted_singular(&texts)).flatten();
        if let Some((singular, _)) = &counted_singular {
            texts[0] = singular;
        }
        let is_kept = |index: usize| !replaces_all && forms.get(index).is_some_and(|form| !form.text.is_empty());
        let kept_count = (0..MAX_PLURAL_FORMS).rfind(|&index| is_kept(index)).map_or(0, |index| index + 1);
        let form_count = if entry.is_plural() { form_samples.len() } else { 1 }.max(kept_count);
        let select_text = |index| select_source_text(entry, &texts, form_samples.get(index).map_or(&[], Vec::as_slice));
        let text_indices: Vec<_> = (0..form_count).map(|index| (!is_kept(index)).then(|| select_text(index))).collect();

        let used_indices: Vec<_> = (0..texts.len()).filter(|&index| text_indices.contains(&Some(index))).collect();
        let create_passage = |&index: &usize| {
            let (text, accelerator) = match accelerator_usage.strip_accelerator(texts[index]) {
                Some((label, marker, key)) => (label, Some((marker, key))),
                None => (texts[index].to_owned(), None),
            };
            let text = if has_doubled_apostrophes(entry, &text) { text.replace("''", "'") } else { text };
            (Passage::from_text(text), accelerator)
        };
        let (passages, accelerators) = used_indices.iter().map(create_passage).unzip();
        let find_passage = |index| used_indices.iter().position(|&used| Some(used) == index).map(|found| found as u8);
        (
            passages,
            Self { passage_indices: text_indices.into_iter().map(find_passage).collect(), accelerators, is_crlf },
        )
    }

    /// Returns the `msgstr` text of the passage at `index`, and whether it has all directives of its source.
    fn format_translation(&self, entry: &PoEntry<'_>, splice: &Splice<'_>, index: usize) -> (String, bool) {
        let (mut translation, mut is_complete) = (splice.translations[index].clone(), true);
        for syntax in list_directive_syntaxes(entry) {
            let (escaped, has_directives) = syntax.escape_stray_directives(&splice.passages[index].text, &translation);
            (translation, is_complete) = (escaped, is_complete && has_directives);
        }
        let mut text = translation.text;
        if entry.list_source_texts().iter().all(|source| has_doubled_apostrophes(entry, source)) {
            text = text.replace('\'', "''");
        }
        if let Some((marker, key)) = self.accelerators[index] {
            text = insert_accelerator(&text, marker, key);
        }
        (text, is_complete)
    }

    fn format_entry(&self, source: &str, entry: &PoEntry<'_>, splice: &Splice<'_>) -> String {
        let newline = if self.is_crlf { "\r\n" } else { "\n" };
        let (texts, completeness): (Vec<_>, Vec<_>) =
            (0..splice.passages.len()).map(|index| self.format_translation(entry, splice, index)).unzip();
        let get_text = |index: usize| self.passage_indices.get(index)?.map(|passage| &texts[usize::from(passage)]);
        let (forms, mut output) = (entry.translations(), String::new());
        for (index, form) in forms.iter().enumerate().filter(|_| entry.is_fuzzy()) {
            let is_kept = self.passage_indices.get(index) == Some(&None);
            if !form.text.is_empty() && !is_kept && get_text(index) != Some(&form.text) {
                output.extend(["# Previous ", form.keyword, ": ", &quote_string(&form.text), newline]);
            }
        }
        let (before_flags, rest) = source[..forms[0].keyword_offset].split_at(entry.flags_offset.unwrap_or_default());
        let needs_flag = !entry.is_fuzzy() && (splice.needs_review() || completeness.contains(&false));
        match rest.strip_prefix("#,") {
            _ if !needs_flag => output.extend([before_flags, rest]),
            Some(flags) => output.extend([before_flags, "#, fuzzy,", flags]),
            None => output.extend([before_flags, "#, fuzzy", newline, rest]),
        }
        for index in 0..self.passage_indices.len() {
            output += if index == 0 { "" } else { newline };
            match get_text(index) {
                None => output += &source[forms[index].keyword_offset..forms[index].range.end],
                Some(text) if entry.is_plural() => output.extend([format!("msgstr[{index}] "), quote_string(text)]),
                Some(text) => {
                    output.extend([&source[forms[0].keyword_offset..forms[0].range.start], &quote_string(text)])
                }
            }
        }
        output
    }
}

impl Syntax for MessageSyntax {
    fn write(&self, splice: &Splice<'_>) -> String {
        let (source, mut output) = (&splice.source[splice.range.clone()], String::new());
        visit_entries(source, |entry| output = self.format_entry(source, &entry, splice))
            .expect("the range is an entry that was parsed before");
        output
    }

    fn is_always_written(&self) -> bool {
        true
    }
}
