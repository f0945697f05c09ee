//! Escapes the characters of a translation that would be markup at their position, and no others.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::syntax::{BlockContext, Piece, Role};
use crate::splice::Splice;

/// These characters are syntax in some dialect, so they stay escaped if the source has an escape for them.
const DIALECT_CHARACTERS: &str = "$@^~|{}";
/// The maximum length of a link label, in bytes.
const MAX_LABEL_BYTES: usize = 4 * 999;

/// Matches the start of a line that starts a block, up to and including the character to escape.
static BLOCK_MARKER: LazyLock<Regex> = LazyLock::new(|| {
    let alternatives = [
        r"([-+*:])(?:[ \t]|\z)|(#)#{0,5}(?:[ \t]|\z)|[0-9]{1,9}([.)])(?:[ \t]|\z)|(>)",
        // Thematic breaks, setext underlines and the delimiter rows of tables.
        r"([-=_*|:])[-=_*|: \t]*\z",
        r"(`)``|(~)~~|(:)::|(!)!![ a-zA-Z]|(\?)\?\?[+ a-zA-Z]|(=)==[ +!]|(/)//",
    ];
    Regex::new(&format!(r"\A(?:{})", alternatives.join("|"))).expect("the pattern is valid")
});

/// Returns the offset of the character that makes a line that starts with `text` something other than paragraph text.
pub(super) fn find_block_marker(text: &str) -> Option<usize> {
    let captures = (!text.starts_with(char::is_alphabetic)).then(|| BLOCK_MARKER.captures(text))??;
    captures.iter().skip(1).flatten().next().map(|group| group.start())
}

/// Whether `text` starts with something like `&amp;` or `&#38;`.
pub(super) fn starts_with_reference(text: &str) -> bool {
    let name = text.strip_prefix("&#").unwrap_or(&text[1..]);
    let rest = name.trim_start_matches(|c: char| c.is_ascii_alphanumeric());
    rest.len() < name.len() && rest.starts_with(';')
}

/// The form of a link label by which references match definitions.
pub(super) fn normalize_label(label: &str) -> String {
    label.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase().to_uppercase()
}

/// Concatenates `pieces`, with their text escaped.
pub(super) fn escape_pieces(pieces: &[Piece], context: BlockContext, splice: &Splice<'_>) -> String {
    let (mut line, mut ranges) = (String::new(), Vec::new());
    for piece in pieces {
        let start = line.len();
        line += if piece.is_break() { "\n" } else { &piece.text };
        ranges.push(start..line.len());
    }
    let source = &splice.source[splice.range.clone()];
    let mut escaper = Escaper { text: &line, pieces, ranges, context, source, is_escaped: vec![false; line.len()] };
    escaper.mark_brackets(splice);
    escaper.mark_delimiters();
    escaper.mark_single_characters(&splice.passages[0].text);
    escaper.write_output()
}

struct DelimiterRun {
    range: Range<usize>,
    can_open: bool,
    can_close: bool,
}

struct Escaper<'a> {
    /// The unescaped output, in which each line break is one line feed.
    text: &'a str,
    pieces: &'a [Piece],
    /// The range of each piece in `text`.
    ranges: Vec<Range<usize>>,
    context: BlockContext,
    /// The Markdown that the output replaces.
    source: &'a str,
    /// By byte of `text`. It has no effect outside text pieces.
    is_escaped: Vec<bool>,
}

impl Escaper<'_> {
    /// The role of the piece that has the byte at `offset`.
    fn get_role(&self, offset: usize) -> Option<&Role> {
        self.pieces.get(self.ranges.partition_point(|range| range.end <= offset)).map(|piece| &piece.role)
    }

    fn is_line_start(&self, offset: usize) -> bool {
        if offset == 0 { self.context.starts_line } else { self.text[..offset].ends_with('\n') }
    }

    /// Marks the brackets that would form a link, a definition, a task or an alert, or end a link early.
    fn mark_brackets(&mut self, splice: &Splice<'_>) {
        let text = self.text;
        // The open brackets, and for each open link the number of those that are outside it.
        let (mut open_offsets, mut link_floors) =
            (Vec::new(), Vec::from_iter(self.context.is_in_brackets.then_some(0)));
        let mut last_bracket_offset = 0;
        for (piece, range) in self.pieces.iter().zip(self.ranges.clone()) {
            match piece.role {
                Role::LinkOpen => link_floors.push(open_offsets.len()),
                Role::LinkClose | Role::LabelClose(_) => {
                    let floor = link_floors.pop().unwrap_or(0);
                    open_offsets.drain(floor..).for_each(|offset| self.is_escaped[offset] = true);
                }
                _ => {}
            }
            for (offset, bracket) in piece.text.match_indices(['[', ']']).filter(|_| piece.role == Role::Text) {
                let offset = range.start + offset;
                let previous_bracket_offset = std::mem::replace(&mut last_bracket_offset, offset);
                self.is_escaped[offset] = self.context.is_partial;
                if bracket == "[" {
                    open_offsets.push(offset);
                    continue;
                }
                let is_matched = open_offsets.len() > link_floors.last().copied().unwrap_or(0);
                let Some(start) = open_offsets.pop_if(|_| is_matched) else {
                    self.is_escaped[offset] |= !link_floors.is_empty();
                    continue;
                };
                let (label, after) = (&text[start + 1..offset], &text[offset + 1..]);
                let is_label = start == previous_bracket_offset && label.len() <= MAX_LABEL_BYTES;
                let is_markup = is_label && splice.labels.contains(&normalize_label(label))
                    || after.starts_with('(')
                    || after.starts_with('[') && self.get_role(offset + 1) != Some(&Role::Text)
                    || text[..start].ends_with(']') && self.get_role(start - 1) != Some(&Role::Text)
                    || label.starts_with('[') && label.ends_with(']')
                    || self.is_line_start(start)
                        && (after.starts_with(':') || matches!(label, " " | "x" | "X") || label.starts_with('!'));
                self.is_escaped[start] |= is_markup;
                self.is_escaped[offset] |= is_markup;
            }
        }
        if self.context.is_in_brackets {
            open_offsets.into_iter().for_each(|offset| self.is_escaped[offset] = true);
        }
    }

    /// Marks the runs of `*`, `_`, `~`, backticks and `$` that have another run to pair with.
    fn mark_delimiters(&mut self) {
        for delimiter in ['*', '_', '~', '`', '$'].into_iter().filter(|&c| self.text.contains(c)) {
            let runs = self.find_runs(delimiter);
            let first_open = runs.clone().find(|run| run.can_open).map(|run| run.range.start);
            let last_close = runs.clone().filter(|run| run.can_close).last().map(|run| run.range.start);
            // Text can also share a run with a delimiter of the source.
            let is_markup = |piece: &Piece| piece.role != Role::Text && piece.text.starts_with(delimiter);
            let has_markup = self.pieces.iter().any(is_markup);
            let mut is_escaped = self.is_escaped.clone();
            for DelimiterRun { range, can_open, can_close } in runs {
                let has_partner = can_open && last_close.is_some_and(|offset| offset > range.start)
                    || can_close && first_open.is_some_and(|offset| offset < range.start);
                let has_outer_text = self.context.is_partial || self.context.is_description && "`$".contains(delimiter);
                let may_pair = (can_open || can_close) && (has_outer_text || has_markup && delimiter != '$');
                if has_partner || may_pair || has_markup && range.len() > 1 {
                    is_escaped[range].fill(true);
                }
            }
            self.is_escaped = is_escaped;
        }
    }

    fn find_runs(&self, delimiter: char) -> impl Iterator<Item = DelimiterRun> + Clone {
        let (text, mut end) = (self.text, 0);
        let runs = std::iter::from_fn(move || {
            let start = end + text[end..].find(delimiter)?;
            end = text.len() - text[start..].trim_start_matches(delimiter).len();
            let (before, after) = (text[..start].chars().next_back(), text[end..].chars().next());
            let is_flanking = |inner: Option<char>, outer: Option<char>| match delimiter {
                '`' => true,
                '$' if end - start > 1 => true,
                '_' if outer.is_some_and(char::is_alphanumeric) => false,
                _ => inner.is_some_and(|c| !c.is_whitespace()),
            };
            let (can_open, can_close) = (is_flanking(after, before), is_flanking(before, after));
            Some(DelimiterRun { range: start..end, can_open, can_close })
        });
        // Code, tags and link destinations take precedence over emphasis.
        runs.filter(move |run| {
            let piece = &self.pieces[self.ranges.partition_point(|range| range.end <= run.range.start)];
            "`$".contains(delimiter) || piece.role == Role::Text || !piece.text.starts_with(['`', '<', ']'])
        })
    }

    /// Marks the characters whose meaning depends only on their neighbors. `source_text` is the decoded source.
    fn mark_single_characters(&mut self, source_text: &str) {
        let text = self.text;
        let last_tag_end = text.rfind('>').unwrap_or(0);
        let dialect_characters: String =
            DIALECT_CHARACTERS.chars().filter(|c| self.source.contains(&format!("\\{c}"))).collect();
        // Template syntax that the source has as plain text, and that was not recognized, stays as it is.
        let is_new = |c: &char| {
            let opener = format!("{{{c}");
            !(source_text.contains(&opener) && self.source.contains(&opener))
        };
        let template_characters: String = "{%#:.".chars().filter(is_new).collect();
        for (index, range) in self.ranges.clone().into_iter().enumerate() {
            let Piece { role: Role::Text, text: content } = &self.pieces[index] else { continue };
            let previous = index.checked_sub(1).map(|previous| &self.pieces[previous]);
            let is_after_bracket =
                previous.is_some_and(|piece| piece.role == Role::Markup && piece.text.ends_with(']'));
            if let Some(offset) = find_block_marker(content).filter(|_| self.is_line_start(range.start)) {
                self.is_escaped[range.start + offset] = true;
            }
            for (offset, c) in content.char_indices().filter(|(_, c)| c.is_ascii_punctuation()) {
                let (is_first, offset) = (offset == 0, range.start + offset);
                let (before, after) = (&text[..offset], &text[offset + 1..]);
                let is_last = offset + 1 == range.end;
                self.is_escaped[offset] |= match c {
                    _ if dialect_characters.contains(c) => true,
                    '\\' => !after.starts_with(|c: char| c == ' ' || c.is_alphanumeric()),
                    '|' => self.context.escapes_pipes,
                    '&' => starts_with_reference(&text[offset..]),
                    '<' => {
                        let may_close = offset < last_tag_end || self.context.is_partial || self.context.is_description;
                        after.starts_with(|c: char| c.is_ascii_alphabetic() || "/!?%".contains(c))
                            || may_close && after.starts_with(|c: char| c.is_ascii_graphic() && !"-=>".contains(c))
                    }
                    '{' => after.starts_with(|c| template_characters.contains(c)),
                    '!' => is_last && (after.starts_with('[') || after.is_empty() && self.context.is_partial),
                    '^' => is_first && previous.is_some_and(|piece| piece.role == Role::LinkOpen),
                    '(' => is_first && is_after_bracket,
                    ':' => is_first && is_after_bracket && self.is_line_start(self.ranges[index - 1].start),
                    // The closing sequence of an ATX heading.
                    '#' if self.context.is_heading && (before.is_empty() || before.ends_with([' ', '\t'])) => {
                        after.trim_start_matches('#').is_empty()
                    }
                    _ => false,
                };
            }
        }
    }

    fn write_output(&self) -> String {
        let encodes_no_break_space = self.source.contains("&nbsp;");
        let mut output = String::new();
        for (piece, range) in self.pieces.iter().zip(&self.ranges) {
            if !matches!(piece.role, Role::Text | Role::Space) {
                output += &piece.text;
                continue;
            }
            for (offset, c) in piece.text.char_indices() {
                match (c, self.is_escaped[range.start + offset]) {
                    ('\n' | '\r', _) => output += &format!("&#{};", u32::from(c)),
                    ('\u{A0}', _) if encodes_no_break_space => output += "&nbsp;",
                    (_, false) => output.push(c),
                    // Older dialects have no backslash escape for these, and a template engine ignores it.
                    ('<', _) => output += "&lt;",
                    ('&', _) => output += "&amp;",
                    // A backtick closes a code span even after a backslash.
                    ('`', _) if self.context.is_description => output += "&#96;",
                    ('{', _) if self.text[range.start + offset + 1..].starts_with(['{', '%', '#']) => {
                        output += "&#123;"
                    }
                    _ => output.extend(['\\', c]),
                }
            }
        }
        output
    }
}
