//! Collects the strings that formulas, validation lists, filters and pivot tables compare cells against.

use std::sync::LazyLock;

use regex::Regex;
use tolka_text::DocumentError;

use super::get_name;
use crate::formats::compared_strings::{CellFilter, ComparedStrings};
use crate::formats::xml::Node;

/// A string, a quoted column label, or a reference, which may have a quoted sheet name.
static FORMULA_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""(?:[^"]|"")*"|'(?:[^']|'')*'|\[(?:[^\]']|'[^']*')*\]"#).expect("the pattern is valid")
});

/// Creates the filter for the cells of the spreadsheet in the part `root`.
pub(super) fn create_cell_filter(root: Node<'_>) -> Result<CellFilter, DocumentError> {
    let (mut compared, mut has_indirect_reference, mut names) = (ComparedStrings::default(), false, Vec::new());
    for node in root.descendants() {
        let get_value = |name| node.get_attribute(name).unwrap_or_default();
        let mut add_formula = |name| {
            let formula = get_value(name);
            has_indirect_reference |= formula.contains("INDIRECT(");
            if formula.contains(['"', '\'']) {
                compared.add_literals(&formula, &list_literals(&formula));
            }
        };
        match node.name() {
            "table-cell" | "covered-table-cell" => add_formula("formula"),
            "content-validation" | "map" => add_formula("condition"),
            "condition" => add_formula("value"),
            "named-expression" => add_formula("expression"),
            "filter-condition" if get_value("operator").contains(char::is_alphabetic) => {
                compared.add_pattern(&format!("*{}*", get_value("value")));
            }
            "filter-condition" | "filter-set-item" => compared.add_criterion(&get_value("value")),
            "data-pilot-field" => compared.add_string(&get_value("source-field-name")),
            "data-pilot-member" | "data-pilot-group-member" => compared.add_string(&get_value("name")),
            "table" | "named-range" | "database-range" => names.push(get_value("name")),
            _ => {}
        }
    }
    // `INDIRECT` reads the name of a sheet or a range from a cell.
    names.iter().filter(|_| has_indirect_reference).for_each(|name| compared.add_string(name));
    compared.compile()
}

/// The strings and the column labels in `formula`. The `.*` of a regular expression becomes the wildcard `*`.
fn list_literals(formula: &str) -> Vec<String> {
    let tokens = FORMULA_TOKEN.find_iter(formula).map(|token| token.as_str().split_at(1));
    let unquote = |(quote, rest): (&str, &str)| rest[..rest.len() - 1].replace(&quote.repeat(2), quote);
    tokens.filter(|&(quote, _)| quote != "[").map(|token| unquote(token).replace(".*", "*")).collect()
}

/// The value of the string cell `cell`.
pub(super) fn collect_cell_text(cell: Node<'_>) -> String {
    /// A longer run of spaces is not expanded.
    const MAX_SPACE_COUNT: usize = 16;
    if let Some(value) = cell.get_attribute("string-value") {
        return value.into();
    }
    let mut text = String::new();
    for paragraph in cell.children().filter(|&child| get_name(child) == ("text", "p")) {
        for node in paragraph.descendants() {
            match get_name(node) {
                ("text", "s") => {
                    let count = node.get_attribute("c").and_then(|count| count.parse().ok()).unwrap_or(1);
                    text.extend(std::iter::repeat_n(' ', MAX_SPACE_COUNT.min(count)));
                }
                _ => text.extend(node.decode_text()),
            }
        }
        text.push('\n');
    }
    text.pop();
    text
}
