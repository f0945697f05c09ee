//! The strings that a spreadsheet compares its cells against. Translating such a cell would change a result.

use std::collections::HashSet;

use regex::{Regex, RegexBuilder};
use tolka_text::{DocumentError, has_letters};

use super::strings::is_text;

/// The maximum size of the compiled wildcard patterns of a spreadsheet.
const MAX_PATTERN_BYTES: usize = 64 << 20;
/// The functions that search for one string inside another, and OpenDocument's conditions that do.
const SEARCH_FUNCTIONS: &str =
    "SEARCH FIND SUBSTITUTE TEXTBEFORE TEXTAFTER TEXTSPLIT REGEX contains-text( begins-with( ends-with(";

/// All strings are in lower case, since spreadsheets compare without regard to case.
#[derive(Default)]
pub(crate) struct ComparedStrings {
    strings: HashSet<String>,
    /// Regular expressions.
    patterns: HashSet<String>,
}

impl ComparedStrings {
    pub fn add_string(&mut self, text: &str) {
        if has_letters(text) {
            self.strings.insert(text.trim().to_lowercase());
        }
    }

    /// Adds a pattern in which `*` and `?` are wildcards.
    pub fn add_pattern(&mut self, pattern: &str) {
        if has_letters(pattern) {
            let expression = regex::escape(&pattern.to_lowercase()).replace(r"\*", ".*").replace(r"\?", ".");
            self.patterns.insert(expression);
        }
    }

    /// Adds a criterion of a filter or of a function such as `COUNTIF`.
    pub fn add_criterion(&mut self, criterion: &str) {
        let operand = criterion.trim_start_matches(['<', '>', '=']);
        self.add_string(criterion);
        if operand.contains(['*', '?']) { self.add_pattern(operand) } else { self.add_string(operand) }
    }

    /// Adds `literals`, the strings in `formula`.
    pub fn add_literals(&mut self, formula: &str, literals: &[String]) {
        let is_search = SEARCH_FUNCTIONS.split(' ').any(|name| formula.contains(name));
        let has_prefix_test = formula.contains("LEFT(") || formula.contains("RIGHT(");
        for literal in literals {
            self.add_criterion(literal);
            // A single letter would match almost every cell.
            if literal.chars().nth(1).is_some() && is_search {
                self.add_pattern(&format!("*{literal}*"));
            } else if literal.chars().nth(1).is_some() && has_prefix_test {
                [format!("{literal}*"), format!("*{literal}")].iter().for_each(|pattern| self.add_pattern(pattern));
            }
        }
    }

    pub fn compile(self) -> Result<CellFilter, DocumentError> {
        let pattern = (!self.patterns.is_empty()).then(|| {
            let expression = format!("(?s)^(?:{})$", Vec::from_iter(self.patterns).join("|"));
            RegexBuilder::new(&expression).size_limit(MAX_PATTERN_BYTES).build()
        });
        let pattern = pattern.transpose().map_err(|_| {
            let reason = format!("the wildcard patterns in the formulas exceed the limit of {MAX_PATTERN_BYTES} bytes");
            DocumentError::without_line(reason)
        })?;
        Ok(CellFilter { strings: self.strings, pattern })
    }
}

/// Selects the string cells to translate.
#[derive(Default)]
pub(crate) struct CellFilter {
    strings: HashSet<String>,
    pattern: Option<Regex>,
}

impl CellFilter {
    /// Whether a cell with `text` is translated. One with an identifier, a URL or a similar value is not.
    pub fn is_translated(&self, text: &str) -> bool {
        let lowercase = text.to_lowercase();
        is_text(text)
            && !self.strings.contains(lowercase.trim())
            && self.pattern.as_ref().is_none_or(|pattern| !pattern.is_match(&lowercase))
    }
}
