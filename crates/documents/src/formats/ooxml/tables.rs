//! Keeps the column names of Excel's tables equal to their header cells, without which Excel reports a corrupt file.
//!
//! The header cells are translated as shared or inline strings. The names are copied from those when the package is written.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use tolka_text::DocumentError;

use super::namespace::{count_utf16_units, decode_xstring, escape_xstring, iter_child_elements};
use super::spreadsheet::collect_string;
use crate::formats::xml::{Node, XmlSyntax, XmlTree};

const MAX_NAME_LENGTH: usize = 255;

/// The column names and the labels of the totals row in the table `root`, with the source ranges of their values.
pub(super) fn list_table_labels(root: Node<'_>) -> impl Iterator<Item = (String, Range<usize>)> {
    let columns = root.find_child("tableColumns").into_iter().flat_map(iter_child_elements);
    let attributes = columns.flat_map(Node::attributes);
    attributes
        .filter(|attribute| matches!(attribute.qualified_name, "name" | "totalsRowLabel"))
        .filter_map(|attribute| Some((decode_xstring(&attribute.decode_value()?), attribute.value_range)))
}

/// The parts of a workbook that must agree, as indices into those of its package.
pub(super) struct TableParts {
    /// The shared strings, and the worksheets that have text of their own.
    pub string_indices: Vec<usize>,
    pub table_indices: Vec<usize>,
}

impl TableParts {
    /// Copies the translations of the header cells into the tables. `texts` are the translations of `sources`.
    ///
    /// A header cell reverts to its source if its translation is too long or equals another name.
    pub fn synchronize(&self, sources: &[&str], texts: &mut [Cow<'_, str>]) -> Result<(), DocumentError> {
        let mut tables = Vec::new();
        for &index in &self.table_indices {
            tables.push((index, Vec::from_iter(list_table_labels(XmlTree::parse(sources[index])?.root()))));
        }
        let labels: HashSet<_> = tables.iter().flat_map(|(_, labels)| labels).map(|(label, _)| &**label).collect();
        let mut used_names: HashSet<_> = labels.iter().map(|label| label.to_lowercase()).collect();
        // For each label, its final text and the content of the first element that has that text.
        let (mut translations, mut outputs) = (HashMap::new(), Vec::new());
        for &index in &self.string_indices {
            let (source, text) = (sources[index], &*texts[index]);
            let (source_tree, tree, mut edits) = (XmlTree::parse(source)?, XmlTree::parse(text)?, Vec::new());
            for (source_string, string) in iter_strings(&source_tree).zip(iter_strings(&tree)) {
                let Some(&label) = labels.get(&*collect_string(source_string)) else { continue };
                let translation = collect_string(string);
                let (name, content) = translations.entry(label).or_insert_with(|| {
                    let lowercase = translation.to_lowercase();
                    let is_valid = count_utf16_units(&translation) <= MAX_NAME_LENGTH
                        && (lowercase == label.to_lowercase() || used_names.insert(lowercase));
                    if is_valid {
                        (translation.clone(), &text[string.content()])
                    } else {
                        (label.into(), &source[source_string.content()])
                    }
                });
                edits.extend((*name != translation).then(|| (string.content(), Cow::Borrowed(*content))));
            }
            outputs.push((index, replace_ranges(text, edits)));
        }
        for (index, labels) in &tables {
            let edits = labels.iter().filter_map(|(label, range)| {
                let (name, _) = translations.get(&**label).filter(|(name, _)| name != label)?;
                Some((range.clone(), escape_xstring(name, XmlSyntax::Attribute).into()))
            });
            outputs.push((*index, replace_ranges(sources[*index], edits)));
        }
        outputs.into_iter().for_each(|(index, output)| texts[index] = output.into());
        Ok(())
    }
}

/// Iterates over the shared or inline strings in `tree`, except for those inside another one.
fn iter_strings<'a>(tree: &'a XmlTree<'a>) -> impl Iterator<Item = Node<'a>> {
    let mut previous_end = 0;
    tree.root().descendants().filter(move |node| {
        let is_string = matches!(node.name(), "si" | "is") && node.range().start >= previous_end;
        previous_end = if is_string { node.range().end } else { previous_end };
        is_string
    })
}

/// Applies sorted, disjoint `edits` to `text`.
fn replace_ranges<'a>(text: &str, edits: impl IntoIterator<Item = (Range<usize>, Cow<'a, str>)>) -> String {
    let (mut output, mut copied_offset) = (String::with_capacity(text.len()), 0);
    for (range, replacement) in edits {
        output.extend([&text[copied_offset..range.start], &replacement]);
        copied_offset = range.end;
    }
    output + &text[copied_offset..]
}
