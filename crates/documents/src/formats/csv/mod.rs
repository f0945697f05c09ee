//! Tables of values separated by commas, semicolons or tabs. A passage is a cell of a selected column.

mod cells;
mod columns;

use serde::{Deserialize, Serialize};
use tolka_text::{DocumentError, Passage, convert_carriage_returns};

use self::cells::Table;
use super::strings::is_text;
use crate::DocumentOptions;
use crate::splice::{Splice, Syntax};
use crate::storage::PassageStore;

/// A spreadsheet evaluates a cell that starts with one of these.
const FORMULA_SIGNS: [char; 4] = ['=', '+', '-', '@'];

pub(crate) fn parse_csv(source: &str, options: &DocumentOptions) -> Result<PassageStore, DocumentError> {
    let source = &*convert_carriage_returns(source);
    let (table, selection) = columns::select_columns(Table::detect(source), &options.columns)?;
    let mut storage = PassageStore::new(source);
    for cell in table.iter_cells() {
        let cell = cell?;
        if cell.row < selection.first_row || !selection.indices.contains(&cell.column) {
            continue;
        }
        let text = cell.decode(source);
        if is_text(&text) && !is_formula(&text) {
            let syntax = CellSyntax { delimiter: table.delimiter.unwrap_or(b',').into(), is_quoted: cell.is_quoted };
            storage.add_passage(&Passage::from_text(text), cell.range, &syntax);
        }
    }
    Ok(storage)
}

/// Whether `text` is a formula, and not a list item or a mention that starts with the same sign.
fn is_formula(text: &str) -> bool {
    let Some(rest) = text.trim_start().strip_prefix(FORMULA_SIGNS) else { return false };
    let name_end = rest.find(|c: char| !c.is_ascii_alphanumeric() && !"._$".contains(c)).unwrap_or(rest.len());
    let (name, rest) = rest.split_at(name_end);
    let is_reference = name.starts_with(|c: char| c.is_ascii_uppercase() || c == '$')
        && name.ends_with(|c: char| c.is_ascii_digit())
        && !rest.starts_with(' ');
    text.trim_start().starts_with('=') || is_reference || rest.starts_with(['(', '|'])
}

#[derive(Serialize, Deserialize)]
struct CellSyntax {
    delimiter: char,
    is_quoted: bool,
}

impl Syntax for CellSyntax {
    fn write(&self, splice: &Splice<'_>) -> String {
        let (source, translation) = (&splice.passages[0].text, &splice.translation().text);
        let get_sign = |text: &str| text.trim_start().chars().next().filter(|c| FORMULA_SIGNS.contains(c));
        let is_new_formula =
            is_formula(translation) || get_sign(translation).is_some_and(|sign| Some(sign) != get_sign(source));
        let text = [if is_new_formula { "'" } else { "" }, translation].concat();
        // An unquoted source shows which characters the readers of this file accept without quotes.
        let is_new = |c: char| text.contains(c) && !source.contains(c);
        let needs_quotes = [self.delimiter, '"', '\n', '\r'].into_iter().any(is_new)
            || source.trim_start().starts_with('"') && text.contains(self.delimiter);
        // A leading quote is literal only if more text follows the closing one.
        let is_literal = text.trim_start().strip_prefix('"').is_none_or(|rest| {
            rest.split_once('"').is_some_and(|(_, after)| !after.trim().is_empty() && !after.starts_with('"'))
        });
        if !self.is_quoted && !needs_quotes && is_literal {
            return text;
        }
        // Strict readers ignore quotes that follow a space.
        let cell = &splice.source[splice.range.clone()];
        let padding = if self.is_quoted && !needs_quotes { cell.split('"').next().unwrap_or_default() } else { "" };
        let trailing_padding = if self.is_quoted { cell.rsplit('"').next().unwrap_or_default() } else { "" };
        format!("{padding}\"{}\"{trailing_padding}", text.replace('"', "\"\""))
    }
}
