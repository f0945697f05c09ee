//! Converts the tokens of a paragraph into passages, in which only differences from the dominant format are markers.

use std::collections::HashMap;
use std::ops::Range;

use tolka_text::{MarkerKind, Passage, has_letters};

use super::part::PartReader;
use super::run_format::RunRole;
use super::tokens::{MarkupToken, TextToken, Token, TokenKind, protect_runs, resolve_pairs};
use super::writer::{Dialect, FormatChange, Fragment, Markup, ParagraphSyntax, Run, split_by_direction};
use crate::builder::PassageBuilder;
use crate::formats::xml::Node;

/// The weight of a character without emphasis in the choice of the dominant format. Words that a translation adds get
/// that format, so it should be the plain one unless that is rare.
const PLAIN_WEIGHT: usize = 4;

/// A format id, and a run that has it.
type BaseFormat = (u32, Run);

impl PartReader<'_> {
    /// Records that `range` of the element `paragraph` consists of `tokens`.
    pub fn add_paragraph(&mut self, paragraph: Node<'_>, dialect: Dialect, range: Range<usize>, tokens: Vec<Token>) {
        if !tokens.iter().filter_map(Token::as_text).any(|token| has_letters(&token.text)) {
            return;
        }
        let tokens = resolve_pairs(protect_runs(tokens));
        self.run_head_bytes = self.run_head_bytes.saturating_add(estimate_run_head_bytes(&tokens));
        let mut base_formats = find_base_formats(&tokens).into_iter();
        let (base_id, base_run) = base_formats.next().expect("the paragraph has a base format");
        let mut converter = Converter { start: range.start, base_ids: vec![base_id], ..Converter::default() };
        let next_texts = find_next_texts(&tokens);
        for (token, next_text) in tokens.into_iter().zip(next_texts) {
            match token {
                Token::Text(token) => converter.add_text(token, next_text),
                Token::Markup(token) => converter.add_markup(token, next_text, &mut base_formats),
            }
        }
        converter.close_format_unless(None);
        converter.finish_passage();
        let (prefix, is_right_to_left) = (paragraph.prefix().into(), self.context.locale.is_target_right_to_left);
        let syntax = ParagraphSyntax { dialect, prefix, is_right_to_left, base_run, markups: converter.markups };
        self.records.add_passages(converter.passages, range, syntax);
    }
}

/// Estimates the size of the start tags and properties of the runs that the translation of `tokens` will have.
fn estimate_run_head_bytes(tokens: &[Token]) -> usize {
    let (mut run_count, mut max_head_bytes) = (0, 0);
    for token in tokens {
        let fragments = match token {
            Token::Text(token) => {
                run_count += split_by_direction(&token.text, false).len();
                max_head_bytes = max_head_bytes.max(token.run.head_bytes());
                continue;
            }
            Token::Markup(token) => &token.fragments,
        };
        for fragment in fragments {
            let (count, run) = match fragment {
                Fragment::Text(text, run) => (split_by_direction(text, false).len(), Some(run)),
                Fragment::Source(_, run) => (1, run.as_ref()),
            };
            run_count += count;
            max_head_bytes = max_head_bytes.max(run.map_or(0, Run::head_bytes));
        }
    }
    run_count.saturating_mul(max_head_bytes)
}

/// A single space shows no formatting, so it has that of its surroundings.
fn has_visible_format(token: &TextToken) -> bool {
    token.text != " "
}

/// Returns the dominant format of the paragraph, and then that of each pair in the order of the opening tokens.
fn find_base_formats(tokens: &[Token]) -> Vec<BaseFormat> {
    /// The total weight and the index of the first token of each format.
    type Weights = HashMap<u32, (usize, usize)>;
    let (mut scopes, mut open_scopes) = (vec![(0, Weights::new())], vec![0]);
    let mut texts = tokens.iter().filter_map(Token::as_text);
    // A format at both ends of the paragraph is not an emphasis within it.
    let (first_text, last_text) = (texts.next(), texts.next_back());
    let outer_id =
        first_text.map(|first| first.format.id).filter(|&id| last_text.is_some_and(|last| last.format.id == id));
    for (index, token) in tokens.iter().enumerate() {
        let scope = open_scopes[open_scopes.len() - 1];
        match token {
            Token::Text(token) => {
                let weight = match token.format.role {
                    RunRole::Link | RunRole::Script | RunRole::Code => 0,
                    _ if token.format.is_emphasized && Some(token.format.id) != outer_id => 1,
                    _ => PLAIN_WEIGHT,
                };
                scopes[scope].1.entry(token.format.id).or_insert((0, index)).0 += weight * token.text.chars().count();
            }
            Token::Markup(MarkupToken { kind: TokenKind::Open(_), .. }) => {
                open_scopes.push(scopes.len());
                scopes.push((scope, Weights::new()));
            }
            Token::Markup(MarkupToken { kind: TokenKind::Close(_), .. }) => drop(open_scopes.pop()),
            Token::Markup(_) => {}
        }
    }
    let to_base_format = |token: &TextToken| (token.format.id, token.run.clone());
    let first_format = first_text.map(to_base_format).unwrap_or_default();
    let mut formats: Vec<BaseFormat> = Vec::with_capacity(scopes.len());
    for (parent, weights) in scopes {
        let dominant = weights.into_values().max_by_key(|&(weight, index)| (weight, std::cmp::Reverse(index)));
        let format = dominant.and_then(|(_, index)| tokens[index].as_text()).map(to_base_format);
        formats.push(format.unwrap_or_else(|| formats.get(parent).unwrap_or(&first_format).clone()));
    }
    formats
}

/// The first text after a token.
#[derive(Clone, Copy, Default)]
struct NextText {
    /// Its format, unless the start or the end of a pair or a barrier precedes it.
    format_id: Option<u32>,
    is_lowercase: bool,
}

fn find_next_texts(tokens: &[Token]) -> Vec<NextText> {
    let (mut next_texts, mut next) = (vec![NextText::default(); tokens.len()], NextText::default());
    for (token, next_text) in tokens.iter().zip(&mut next_texts).rev() {
        *next_text = next;
        match token {
            Token::Text(token) if has_visible_format(token) => {
                let is_lowercase = token.text.trim_start().starts_with(char::is_lowercase);
                next = NextText { format_id: Some(token.format.id), is_lowercase };
            }
            Token::Text(_) => {}
            Token::Markup(token) => match token.kind {
                TokenKind::Standalone => {}
                TokenKind::Object | TokenKind::LineBreak | TokenKind::Separator => next.is_lowercase = false,
                _ => next.format_id = None,
            },
        }
    }
    next_texts
}

#[derive(Default)]
struct Converter {
    /// The source offset of the record.
    start: usize,
    builder: PassageBuilder,
    passages: Vec<Passage>,
    markups: Vec<Markup>,
    /// The base format of the paragraph and of each open pair.
    base_ids: Vec<u32>,
    /// The format that a marker has opened.
    open_format_id: Option<u32>,
    /// Whether the last text ends in a letter or a comma.
    is_in_sentence: bool,
}

impl Converter {
    /// Stores a markup, and returns the range that identifies its marker.
    fn store_markup(&mut self, fragments: Vec<Fragment>, format_change: FormatChange) -> Range<usize> {
        if self.builder.is_full() {
            self.finish_passage();
        }
        self.markups.push(Markup { fragments, format_change });
        self.start + self.markups.len() - 1..self.start + self.markups.len()
    }

    fn finish_passage(&mut self) {
        self.passages.extend(self.builder.finish().map(|(passage, _)| passage));
    }

    fn close_format_unless(&mut self, format_id: Option<u32>) {
        if self.open_format_id.take_if(|open_id| Some(*open_id) != format_id).is_some() {
            let markup = self.store_markup(Vec::new(), FormatChange::Pop);
            self.builder.close_tag("", markup);
        }
    }

    fn add_text(&mut self, token: TextToken, next_text: NextText) {
        let format_id = has_visible_format(&token).then_some(token.format.id);
        self.close_format_unless(format_id.or(next_text.format_id));
        if format_id.is_some() && self.open_format_id.is_none() && format_id != self.base_ids.last().copied() {
            let markup = self.store_markup(Vec::new(), FormatChange::Push(token.run));
            self.builder.open_tag("", markup);
            self.open_format_id = format_id;
        }
        if format_id.is_some() {
            self.is_in_sentence = token.text.trim_end().ends_with(|c: char| c.is_alphanumeric() || c == ',');
        }
        for word in token.text.split_inclusive(' ') {
            let trimmed = word.trim_end_matches(' ');
            self.builder.add_text(trimmed, 0..0);
            if trimmed.len() < word.len() {
                if self.builder.is_full_before_space() {
                    self.finish_passage();
                }
                self.builder.add_text(" ", 0..0);
            }
        }
    }

    fn add_markup(&mut self, token: MarkupToken, next_text: NextText, bases: &mut impl Iterator<Item = BaseFormat>) {
        let MarkupToken { kind, fragments, .. } = token;
        let is_inline = matches!(kind, TokenKind::Standalone | TokenKind::Object | TokenKind::LineBreak);
        self.close_format_unless(next_text.format_id.filter(|_| is_inline));
        let format_change = match kind {
            TokenKind::Open(_) => {
                let (id, run) = bases.next().expect("each pair has a base format");
                self.base_ids.push(id);
                FormatChange::Push(run)
            }
            TokenKind::Close(_) => {
                self.base_ids.pop();
                FormatChange::Pop
            }
            _ => FormatChange::None,
        };
        let markup = self.store_markup(fragments, format_change);
        match kind {
            TokenKind::Open(_) => self.builder.open_tag("", markup),
            TokenKind::Close(_) => self.builder.close_tag("", markup),
            TokenKind::Standalone => self.builder.add_marker(MarkerKind::Standalone, markup),
            TokenKind::Object => self.builder.add_marker(MarkerKind::Object, markup),
            TokenKind::LineBreak | TokenKind::Separator => {
                let is_in_sentence = std::mem::take(&mut self.is_in_sentence);
                let is_soft = kind == TokenKind::LineBreak && is_in_sentence && next_text.is_lowercase;
                self.builder.add_line_break(is_soft, markup);
            }
            TokenKind::Barrier => self.builder.add_marker(MarkerKind::Barrier, markup),
            TokenKind::Boundary => {
                self.builder.add_marker(MarkerKind::Barrier, markup);
                self.finish_passage();
            }
        }
    }
}
