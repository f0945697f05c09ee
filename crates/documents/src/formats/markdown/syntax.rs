//! Writes a translation as inline Markdown that has the structure of its source.

use pulldown_cmark::{Event, Parser, Tag};
use serde::{Deserialize, Serialize};
use tolka_text::{Marker, OBJECT_REPLACEMENT};

use super::anchors::Anchors;
use super::emphasis::repair_emphasis;
use super::escaping::{escape_pieces, find_block_marker, starts_with_reference};
use crate::splice::{PassagePart, Splice, Syntax, split_at_markers};

/// A zero-width space, for where the syntax requires content and the translation has none.
const FILLER: &str = "&#8203;";

/// What the block around a passage means for its escaping.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct BlockContext {
    /// Whether the passage starts where a block could start.
    pub starts_line: bool,
    pub is_heading: bool,
    pub escapes_pipes: bool,
    /// Whether an unbalanced bracket could end the passage.
    pub is_in_brackets: bool,
    /// Whether the block has further passages, with which a delimiter could pair.
    pub is_partial: bool,
    /// Whether the passage describes an image. Code, math and tags can start in it and end after the image.
    pub is_description: bool,
}

/// What a [`Piece`] is in Markdown.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Role {
    /// Text that neither starts nor ends with white space.
    Text,
    Space,
    /// Markup that is copied, such as code or a tag.
    Markup,
    /// A URL without delimiters.
    Url,
    /// A line ending with the prefix of the next line. It can move or become a space.
    SoftBreak,
    /// A line ending that must stay.
    HardBreak,
    EmphasisOpen,
    EmphasisClose,
    LinkOpen,
    LinkClose,
    /// The end of a shortcut or collapsed reference link, whose source text is this label.
    LabelClose(String),
}

/// A part of the output. Text is not yet escaped.
#[derive(Clone)]
pub(super) struct Piece {
    pub role: Role,
    pub text: String,
}

impl Piece {
    pub fn new(role: Role, text: impl Into<String>) -> Self {
        Self { role, text: text.into() }
    }

    pub fn create_filler() -> Self {
        Self::new(Role::Markup, FILLER)
    }

    pub fn is_break(&self) -> bool {
        matches!(self.role, Role::SoftBreak | Role::HardBreak)
    }

    fn is_blank(&self) -> bool {
        self.role == Role::Space && self.text.trim_ascii().is_empty()
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct InlineSyntax {
    pub context: BlockContext,
    /// One for each marker of the source passage.
    pub roles: Vec<Role>,
    pub anchors: Anchors,
}

impl Syntax for InlineSyntax {
    fn write(&self, splice: &Splice<'_>) -> String {
        let (source, translation) = (&splice.passages[0], splice.translation());
        if translation.text.chars().all(|c| c.is_whitespace() || c == OBJECT_REPLACEMENT) {
            let mut output = String::new();
            splice.copy_source(splice.range.clone(), &mut output);
            return output;
        }
        let pieces = move_spaces_out_of_emphasis(self.split_into_pieces(splice));
        let mut pieces = self.normalize_lines(pieces);
        separate_pieces(&mut pieces);
        let mut pieces = repair_emphasis(pieces);
        resolve_labels(&mut pieces);
        let output = escape_pieces(&pieces, self.context, splice);
        // A change of case alone does not change the generated identifier of a heading.
        let keeps_slug = || source.text.to_lowercase() == translation.text.to_lowercase();
        if self.context.is_heading && !keeps_slug() { self.anchors.add_to_heading(&output) } else { output }
    }
}

impl InlineSyntax {
    fn get_role(&self, splice: &Splice<'_>, marker: &Marker) -> Role {
        let index = splice.passages[0].markers.binary_search_by_key(&marker.markup.start, |known| known.markup.start);
        index.map_or(Role::Markup, |index| self.roles[index].clone())
    }

    fn split_into_pieces(&self, splice: &Splice<'_>) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for part in split_at_markers(splice.translation()) {
            match part {
                PassagePart::Text(text) => push_text(&mut pieces, text),
                PassagePart::Marker(marker) => {
                    let mut piece = Piece::new(self.get_role(splice, marker), "");
                    splice.copy_source(marker.markup.clone(), &mut piece.text);
                    let attribute_offset = piece.text.find('{').filter(|_| piece.role == Role::EmphasisClose);
                    let attributes = attribute_offset.map(|offset| piece.text.split_off(offset));
                    pieces.push(piece);
                    pieces.extend(attributes.map(|text| Piece::new(Role::Markup, text)));
                }
            }
        }
        pieces
    }

    /// Removes empty lines and the spaces around line breaks, and keeps each line from starting a block.
    fn normalize_lines(&self, pieces: Vec<Piece>) -> Vec<Piece> {
        let mut output = Vec::<Piece>::new();
        // A partial passage can start or end in the middle of a line.
        let trims_edges = !self.context.is_partial;
        for piece in pieces {
            if piece.is_break() {
                while output.pop_if(|last| last.is_blank() || last.role == Role::SoftBreak).is_some() {}
            }
            let is_line_start = output.last().map_or(trims_edges, Piece::is_break);
            if is_line_start && (piece.is_blank() || piece.role == Role::SoftBreak) {
                continue;
            }
            if is_line_start && piece.is_break() && !piece.text.starts_with('\\') {
                output.push(Piece::create_filler());
            }
            output.push(piece);
        }
        while output.pop_if(|last| trims_edges && (last.is_blank() || last.role == Role::SoftBreak)).is_some() {}
        if trims_edges && output.last().is_some_and(Piece::is_break) {
            output.push(Piece::create_filler());
        }

        let mut index = 0;
        while index < output.len() {
            let previous = index.checked_sub(1).map(|previous| &output[previous]);
            let is_after_soft_break = previous.is_some_and(|previous| previous.role == Role::SoftBreak);
            let is_line_start = previous.map_or(self.context.starts_line, Piece::is_break);
            if is_after_soft_break && output[index].role == Role::Text {
                move_break_past_block_marker(&mut output, index);
            } else if is_line_start && starts_markup_block(&output[index..], index == 0) {
                match is_after_soft_break {
                    true => output[index - 1] = Piece::new(Role::Space, " "),
                    false => output.insert(index, Piece::create_filler()),
                }
            }
            index += 1;
        }
        output
    }
}

/// Appends `text` as up to three pieces, of which the outer ones are its white space.
fn push_text(pieces: &mut Vec<Piece>, text: &str) {
    let (start, content) = (text.len() - text.trim_start().len(), text.trim());
    let parts = [(Role::Space, &text[..start]), (Role::Text, content), (Role::Space, &text[start + content.len()..])];
    pieces.extend(parts.into_iter().filter(|part| !part.1.is_empty()).map(|(role, text)| Piece::new(role, text)));
}

/// Emphasis cannot start or end with white space, and cannot be empty.
fn move_spaces_out_of_emphasis(pieces: Vec<Piece>) -> Vec<Piece> {
    let is_space = |piece: &Piece| piece.role == Role::Space || piece.is_break();
    let mut output = Vec::<Piece>::new();
    for piece in pieces {
        let count_trailing = |matches: &dyn Fn(&Piece) -> bool| output.iter().rev().take_while(|p| matches(p)).count();
        let skipped_count = match piece.role {
            Role::EmphasisClose => count_trailing(&is_space),
            _ if is_space(&piece) => count_trailing(&|last| last.role == Role::EmphasisOpen),
            _ => 0,
        };
        if piece.role == Role::EmphasisClose && output.last().is_some_and(|last| last.role == Role::EmphasisOpen) {
            output.push(Piece::create_filler());
        }
        output.insert(output.len() - skipped_count, piece);
    }
    output
}

/// Moves the soft break before the text at `index` to the first word that cannot start a block, or else removes it.
/// That is more readable than an escape, as in `1\. Mai`.
fn move_break_past_block_marker(pieces: &mut Vec<Piece>, index: usize) {
    let text = &pieces[index].text;
    if find_block_marker(text).is_none() {
        return;
    }
    let next_word = text.match_indices(' ').find(|(offset, _)| text[offset + 1..].starts_with(char::is_alphabetic));
    let split_offset = next_word.map(|(offset, _)| offset);
    let line_break = std::mem::replace(&mut pieces[index - 1], Piece::new(Role::Space, " "));
    if let Some(offset) = split_offset {
        let rest = Piece::new(Role::Text, &pieces[index].text[offset + 1..]);
        pieces[index].text = pieces[index].text[..offset].trim_end().into();
        pieces.splice(index + 1..index + 1, [line_break, rest]);
    }
}

/// Whether the line that `pieces` start with would be an HTML block or a code fence.
fn starts_markup_block(pieces: &[Piece], is_first_line: bool) -> bool {
    let Piece { role: Role::Markup, text } = &pieces[0] else { return false };
    if !text.starts_with('<') {
        return text.starts_with("```") && text.contains('\n');
    }
    let line = pieces.iter().take_while(|piece| !piece.is_break()).take(3).map(|piece| piece.text.replace('\n', " "));
    let block: String = (!is_first_line).then(|| "a\n".into()).into_iter().chain(line).collect();
    Parser::new(&block).any(|event| event == Event::Start(Tag::HtmlBlock))
}

/// Inserts a separator between adjacent pieces that would merge into one token.
fn separate_pieces(pieces: &mut Vec<Piece>) {
    for index in (1..pieces.len()).rev() {
        let (left, right) = (&pieces[index - 1], &pieces[index]);
        let is_markup = |piece: &Piece| piece.role != Role::Text;
        let share = |c| is_markup(left) && is_markup(right) && left.text.ends_with(c) && right.text.starts_with(c);
        let ends_url = |text: &str| {
            let rest = text.trim_start_matches(['?', '!', '.', ',', ':', ';', ')', '\'', '"']);
            !rest.starts_with(|c: char| c.is_alphanumeric() || "*_~\\&[".contains(c))
        };
        let is_url_extended = left.role == Role::Url
            && (right.role == Role::Url || !is_markup(right) && !ends_url(&right.text))
            || right.role == Role::Url && left.text.ends_with(char::is_alphanumeric);
        // A footnote reference is the text of a link if a bracket follows.
        let is_link_text = left.role == Role::Markup
            && left.text.starts_with('[')
            && left.text.ends_with(']')
            && is_markup(right)
            && right.text.starts_with('[')
            && !right.text.starts_with("[^");
        if is_url_extended || is_link_text || share('`') || share('$') {
            pieces.insert(index, Piece::new(Role::Space, " "));
        } else if share('~') {
            pieces.insert(index, Piece::create_filler());
        }
    }
}

/// Turns each shortcut or collapsed reference link whose text is no longer its label into a full reference link.
fn resolve_labels(pieces: &mut [Piece]) {
    for index in 0..pieces.len() {
        let Role::LabelClose(label) = &pieces[index].role else { continue };
        let open_index = pieces[..index].iter().rposition(|piece| piece.role == Role::LinkOpen);
        let content = &pieces[open_index.map_or(index, |open_index| open_index + 1)..index];
        let may_be_escaped =
            |piece: &Piece| piece.role == Role::Text && piece.text.contains(|c| "\\*_~`<&$|{^!@".contains(c));
        let is_unchanged = content.iter().map(|piece| &*piece.text).collect::<String>() == *label
            && !content.iter().any(may_be_escaped)
            && !pieces.get(index + 1).is_some_and(|next| next.text.starts_with(['(', '[', ':']));
        if !is_unchanged {
            pieces[index].text = format!("][{label}]{}", pieces[index].text.trim_start_matches([']', '[']));
        }
    }
}

/// The title of an inline link, without its delimiters.
#[derive(Serialize, Deserialize)]
pub(super) struct TitleSyntax {
    pub closer: char,
    pub escapes_pipes: bool,
}

impl Syntax for TitleSyntax {
    fn write(&self, splice: &Splice<'_>) -> String {
        let (text, mut output) = (&splice.translation().text, String::new());
        let has_template = ["{{", "{%"].iter().any(|opener| splice.source[splice.range.clone()].contains(opener));
        for (offset, c) in text.char_indices() {
            let rest = &text[offset + c.len_utf8()..];
            match c {
                '\r' | '\n' => output.push(' '),
                '`' => output += "&#96;",
                '&' if starts_with_reference(&text[offset..]) => output += "&amp;",
                '{' if !has_template && rest.starts_with(['{', '%']) => output += "&#123;",
                '\\' if !rest.starts_with(char::is_alphanumeric) => output += "\\\\",
                '(' if self.closer == ')' => output += "\\(",
                _ if c == self.closer || c == '|' && self.escapes_pipes => output.extend(['\\', c]),
                _ => output.push(c),
            }
        }
        output
    }
}
