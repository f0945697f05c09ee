//! Finds the cell values on which formulas, filters and pivot tables depend. They are not translated.

use std::collections::HashSet;

use tolka_text::DocumentError;

use super::namespace::{decode_content, decode_xstring, get_parent_name, has_attribute_value};
use super::spreadsheet::is_string_value;
use super::tables::list_table_labels;
use crate::formats::compared_strings::{CellFilter, ComparedStrings};
use crate::formats::xml::{Node, NodeKind};

#[derive(Default)]
pub(super) struct Dependencies {
    compared: ComparedStrings,
    /// The names of the sheets and ranges, which `INDIRECT` can take from a cell.
    names: Vec<String>,
    has_indirect_references: bool,
    has_text_results: bool,
    table_labels: Vec<String>,
    /// The strings in the `v` elements of cells. A table's labels follow only shared and inline strings.
    string_values: HashSet<String>,
    /// Whether something that cannot be analyzed may refer to the columns of tables.
    pub keeps_table_labels: bool,
}

pub(super) struct KeptStrings {
    filter: CellFilter,
    /// Whether the cached result of any formula is text, which the translation can make stale.
    pub has_text_results: bool,
}

impl KeptStrings {
    /// Whether a cell with `text` is translated. One with an identifier, a URL or a similar value is not.
    pub fn is_translated(&self, text: &str) -> bool {
        self.filter.is_translated(text)
    }
}

impl Dependencies {
    /// Adds the dependencies of a workbook, a worksheet, a table, a pivot table or a pivot cache.
    pub fn add_part(&mut self, root: Node<'_>) {
        self.table_labels.extend(list_table_labels(root).map(|(label, _)| label.to_lowercase()));
        // A slicer names its column.
        self.compared.add_string(&root.get_attribute("sourceName").unwrap_or_default());
        for element in root.descendants().filter(|node| node.kind() == NodeKind::Element) {
            let get_value = |name| element.get_attribute(name).map(|value| decode_xstring(&value)).unwrap_or_default();
            match element.name() {
                "f" | "formula" | "formula1" | "formula2" | "calculatedColumnFormula" | "totalsRowFormula" => {
                    let is_list = [element.name(), get_parent_name(element)].contains(&"formula1");
                    self.add_formula(&decode_xstring(&decode_content(element).unwrap_or_default()), is_list);
                    let cell = element.parent().filter(|&cell| has_attribute_value(cell, "t", &["str"]));
                    self.has_text_results |= cell.is_some();
                }
                "definedName" => {
                    self.names.push(get_value("name"));
                    self.add_formula(&decode_xstring(&decode_content(element).unwrap_or_default()), false);
                }
                "sheet" => self.names.push(get_value("name")),
                "v" if is_string_value(element) => drop(
                    self.string_values
                        .insert(decode_xstring(&decode_content(element).unwrap_or_default()).to_lowercase()),
                ),
                "filter" | "customFilter" => self.compared.add_criterion(&get_value("val")),
                "cfRule" => self.compared.add_pattern(&format!("*{}*", get_value("text"))),
                "cacheField" | "dataField" => self.compared.add_string(&get_value("name")),
                "s" => self.compared.add_string(&get_value("v")),
                _ => {}
            }
        }
    }

    /// Adds the string literals of `formula`. With `is_list`, they are the comma-separated items of a validation list.
    fn add_formula(&mut self, formula: &str, is_list: bool) {
        self.has_indirect_references |= formula.contains("INDIRECT(");
        list_column_references(formula).iter().for_each(|name| self.compared.add_string(name));
        if !formula.contains('"') {
            return;
        }
        let literals = list_string_literals(formula);
        self.compared.add_literals(formula, &literals);
        for item in literals.iter().filter(|_| is_list).flat_map(|literal| literal.split(',')) {
            self.compared.add_string(item);
        }
    }

    pub fn finish(mut self) -> Result<KeptStrings, DocumentError> {
        if self.has_indirect_references {
            std::mem::take(&mut self.names).iter().for_each(|name| self.compared.add_string(name));
        }
        for label in std::mem::take(&mut self.table_labels) {
            if self.keeps_table_labels || self.has_indirect_references || self.string_values.contains(&label) {
                self.compared.add_string(&label);
            }
        }
        Ok(KeptStrings { filter: self.compared.compile()?, has_text_results: self.has_text_results })
    }
}

/// Lists the column names in the structured references of `formula`, such as `Sales[[#This Row],[Unit price]]`.
fn list_column_references(formula: &str) -> Vec<String> {
    let (mut names, mut name, mut characters) = (Vec::new(), None::<String>, formula.chars());
    while let Some(c) = characters.next() {
        match (c, &mut name) {
            ('[', _) => name = Some(String::new()),
            (']', _) => names.extend(name.take()),
            ('\'', Some(name)) => name.extend(characters.next()),
            ('@', Some(name)) if name.is_empty() => {}
            (_, Some(name)) => name.push(c),
            (_, None) => {}
        }
    }
    names
}

fn list_string_literals(formula: &str) -> Vec<String> {
    let (mut literals, mut characters) = (Vec::new(), formula.chars().peekable());
    let (mut is_in_sheet_name, mut bracket_depth) = (false, 0_usize);
    while let Some(c) = characters.next() {
        match c {
            // In a structured reference, an apostrophe escapes the next character.
            '\'' if bracket_depth > 0 => drop(characters.next()),
            '\'' => is_in_sheet_name = !is_in_sheet_name,
            _ if is_in_sheet_name => {}
            '[' => bracket_depth += 1,
            ']' => bracket_depth = bracket_depth.saturating_sub(1),
            '"' if bracket_depth == 0 => {
                let read_character =
                    || characters.next().filter(|&c| c != '"' || characters.next_if_eq(&'"').is_some());
                literals.push(std::iter::from_fn(read_character).collect());
            }
            _ => {}
        }
    }
    literals
}
