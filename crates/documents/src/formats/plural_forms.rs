//! Gives a message whose plural forms are separate members of a file the forms that the target language needs.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tolka_text::{DocumentError, Passage, PluralCategory, PluralMapping, find_count_substitution, get_plural_keyword};

use crate::splice::{Splice, Syntax};
use crate::storage::PassageStore;

/// One plural form in the source, such as `<item quantity="one">…</item>` or `"key_one": "…"`.
pub(crate) struct PluralForm {
    pub category: PluralCategory,
    pub text: String,
    /// The source range of the whole member.
    pub range: Range<usize>,
    /// The source range of the category's keyword, inside `range`.
    pub keyword_range: Range<usize>,
}

/// How a format lists the forms of a message.
#[derive(Clone, Copy)]
pub(crate) struct PluralLayout {
    /// What separates two members, besides white space.
    pub separator: &'static str,
    /// Whether forms that the target language never selects are removed. This requires an empty `separator`.
    pub removes_unused: bool,
}

#[derive(Serialize, Deserialize)]
enum Piece {
    /// A range of the source, with the translations inside it.
    Source(Range<usize>),
    Literal(String),
}

/// Writes a range as a sequence of pieces.
#[derive(Serialize, Deserialize)]
struct Composition(Vec<Piece>);

impl Syntax for Composition {
    fn write(&self, splice: &Splice<'_>) -> String {
        let mut output = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Source(range) => splice.copy_source(range.clone(), &mut output),
                Piece::Literal(text) => output += text,
            }
        }
        output
    }

    fn is_always_written(&self) -> bool {
        true
    }
}

/// Ranges of a source that spell out the number of a singular, each with the placeholder that replaces it.
pub(crate) type CountSubstitutions = Vec<(Range<usize>, String)>;

/// Runs `parse` on `source`. If that finds substitutions, it runs again on the source that has them applied.
pub(crate) fn parse_with_counted_singulars(
    source: &str,
    parse: impl Fn(&str) -> Result<(PassageStore, CountSubstitutions), DocumentError>,
) -> Result<PassageStore, DocumentError> {
    let (storage, mut substitutions) = parse(source)?;
    if substitutions.is_empty() {
        return Ok(storage);
    }
    substitutions.sort_by_key(|(range, _)| range.start);
    let edited_source = Passage::from_text(source).apply_edits(&substitutions).0.text;
    // A placeholder can be invalid in the singular, for example if that has other quotation marks.
    Ok(parse(&edited_source).map_or(storage, |(storage, _)| storage))
}

/// The insertions, replacements and removals of plural forms in one container, such as a JSON object.
#[derive(Default)]
pub(crate) struct PluralEdits(Vec<(Range<usize>, Vec<Piece>)>);

impl PluralEdits {
    /// Adds the edits of the message that has `forms`, in source order. Returns the substitution that makes its singular
    /// usable, if the target needs one.
    pub fn add_message(
        &mut self,
        source: &str,
        forms: &[PluralForm],
        mapping: &PluralMapping,
        layout: PluralLayout,
    ) -> Option<(Range<usize>, String)> {
        let targets = mapping.map_forms(&Vec::from_iter(forms.iter().map(|form| (form.category, &*form.text))));
        let find_indentation = |form: &PluralForm| source[..form.range.start].trim_ascii_end().len()..form.range.start;
        let format_delimiter = |form: &PluralForm| {
            let indentation = &source[find_indentation(form)];
            let line_start = indentation.rfind('\n').map_or(0, |end| indentation[..end].trim_end_matches('\r').len());
            Piece::Literal([layout.separator, &indentation[line_start..]].concat())
        };
        for &(category, index) in &targets {
            let PluralForm { range, keyword_range, .. } = &forms[index];
            let mut pieces = vec![
                Piece::Source(range.start..keyword_range.start),
                Piece::Literal(get_plural_keyword(category).into()),
                Piece::Source(keyword_range.end..range.end),
            ];
            if let Some(form) = forms.iter().find(|form| form.category == category) {
                self.0.extend((form.range != *range).then(|| (form.range.clone(), pieces)));
                continue;
            }
            let next_form = forms.iter().find(|form| form.category > category);
            let anchor = next_form.unwrap_or(&forms[forms.len() - 1]);
            // The new member goes before the indentation of the next one, which may be removed with it.
            let (offset, delimiter_index) = match next_form {
                Some(_) if layout.removes_unused => (find_indentation(anchor).start, 0),
                Some(_) => (anchor.range.start, pieces.len()),
                None => (anchor.range.end, 0),
            };
            pieces.insert(delimiter_index, format_delimiter(anchor));
            self.0.push((offset..offset, pieces));
        }
        // Some libraries select `zero` in every language.
        let is_unused = |form: &&PluralForm| {
            form.category != PluralCategory::Zero && targets.iter().all(|&(category, _)| category != form.category)
        };
        for form in forms.iter().filter(|_| layout.removes_unused).filter(is_unused) {
            self.0.push((find_indentation(form).start..form.range.end, Vec::new()));
        }
        let singular = forms.iter().find(|form| form.category == PluralCategory::One)?;
        let &(_, index) = targets.iter().find(|&&(category, _)| category == PluralCategory::One)?;
        let plural = Some(&forms[index]).filter(|form| form.category != PluralCategory::One)?;
        let [singular_text, plural_text] =
            [singular, plural].map(|form| &source[form.keyword_range.end..form.range.end]);
        let (range, count) = find_count_substitution(singular_text, plural_text)?;
        let offset = singular.keyword_range.end;
        (!count.contains('\n')).then(|| (offset + range.start..offset + range.end, count.into()))
    }

    /// Records the edits. `range` is the container, whose other records must be in `storage` already.
    pub fn finish(mut self, range: Range<usize>, storage: &mut PassageStore) {
        if self.0.is_empty() {
            return;
        }
        self.0.sort_by_key(|(edited, _)| (edited.start, edited.end));
        let (mut pieces, mut copied_offset) = (Vec::new(), range.start);
        for (edited, replacement) in self.0 {
            pieces.push(Piece::Source(copied_offset..edited.start));
            pieces.extend(replacement);
            copied_offset = edited.end;
        }
        pieces.push(Piece::Source(copied_offset..range.end));
        storage.add_passages(&[], range, &Composition(pieces));
    }
}
