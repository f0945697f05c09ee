//! The content of a paragraph as a flat list, and the passes that reduce it to few, properly nested markers.

use tolka_text::has_letters;

use super::run_format::{RunFormat, RunRole};
use super::writer::{Fragment, Run};
use crate::builder::{MAX_DEPTH, is_ordinal_suffix};

/// Identifies the two tokens of a pair.
#[derive(Clone, PartialEq)]
pub(super) enum PairKey {
    /// An element or a field, by its source offset.
    Offset(usize),
    /// A bookmark, a comment range or a similar range, by its type and id. These may overlap.
    Range(Box<str>),
}

#[derive(Clone, PartialEq)]
pub(super) enum TokenKind {
    Open(PairKey),
    Close(PairKey),
    /// It is invisible or no part of the sentence, and moves with the adjacent word.
    Standalone,
    /// It acts as a word of the sentence.
    Object,
    /// A sentence continues across it if a lowercase word follows.
    LineBreak,
    /// A tab or a page break, which ends a sentence.
    Separator,
    /// Nothing moves across it.
    Barrier,
    /// A barrier that also ends a sentence.
    Boundary,
}

pub(super) struct TextToken {
    pub text: String,
    pub run: Run,
    pub format: RunFormat,
}

pub(super) struct MarkupToken {
    pub kind: TokenKind,
    pub fragments: Vec<Fragment>,
    /// The text that it displays, such as the result of a field.
    pub display_text: String,
}

pub(super) enum Token {
    Text(TextToken),
    Markup(MarkupToken),
}

impl TextToken {
    /// Converts it into markup, so that it is not translated.
    pub fn protect(self, kind: TokenKind) -> MarkupToken {
        MarkupToken { kind, display_text: self.text.clone(), fragments: vec![Fragment::Text(self.text, self.run)] }
    }

    /// Removes and returns the text from `offset` on.
    pub fn split_off(&mut self, offset: usize) -> Self {
        Self { text: self.text.split_off(offset), run: self.run.clone(), format: self.format }
    }
}

impl MarkupToken {
    pub fn new(kind: TokenKind, fragment: Fragment) -> Self {
        Self { kind, fragments: vec![fragment], display_text: String::new() }
    }

    pub fn append(&mut self, other: Self) {
        self.fragments.extend(other.fragments);
        self.display_text += &other.display_text;
    }
}

impl Token {
    pub fn as_text(&self) -> Option<&TextToken> {
        if let Self::Text(token) = self { Some(token) } else { None }
    }

    pub fn kind(&self) -> Option<&TokenKind> {
        if let Self::Markup(token) = self { Some(&token.kind) } else { None }
    }
}

/// Appends `token` to `tokens`, or merges it into the last one if they are equivalent. Empty text is dropped.
pub(super) fn push_token(tokens: &mut Vec<Token>, token: Token) {
    match (tokens.last_mut(), token) {
        (_, Token::Text(next)) if next.text.is_empty() => {}
        (Some(Token::Text(last)), Token::Text(next))
            if last.format.id == next.format.id && last.format.role == next.format.role =>
        {
            last.text += &next.text;
        }
        (Some(Token::Markup(last)), Token::Markup(next))
            if last.kind == next.kind && matches!(next.kind, TokenKind::Standalone | TokenKind::Object) =>
        {
            last.append(next);
        }
        (_, token) => tokens.push(token),
    }
}

/// Converts the text that its formatting excludes from translation into markup.
pub(super) fn protect_runs(tokens: Vec<Token>) -> Vec<Token> {
    let is_prose = |token: &TextToken| token.format.role == RunRole::Prose && has_letters(&token.text);
    let has_prose = tokens.iter().filter_map(Token::as_text).any(is_prose);
    let (mut output, mut tokens) = (Vec::with_capacity(tokens.len()), tokens.into_iter().peekable());
    while let Some(token) = tokens.next() {
        let Token::Text(mut token) = token else {
            push_token(&mut output, token);
            continue;
        };
        // The format of an ordinal suffix would make a whole word of the translation superscript.
        if let (RunRole::Script, Some(Token::Text(number))) = (token.format.role, output.last_mut())
            && is_ordinal_suffix(&number.text, &token.text)
        {
            number.text += &token.text;
            continue;
        }
        let is_blank = token.text.trim_start().is_empty();
        let kind = match token.format.role {
            RunRole::Hidden => TokenKind::Standalone,
            // Underlined spaces are a blank in a form.
            _ if is_blank && token.text.len() > 1 && token.format.is_underlined => TokenKind::Object,
            RunRole::Code | RunRole::Monospaced if !is_blank && (has_prose || token.format.role == RunRole::Code) => {
                // The surrounding spaces separate it from the other words.
                let mut code = token.split_off(token.text.len() - token.text.trim_start().len());
                let trailing_space = code.split_off(code.text.trim_end().len());
                let code = Token::Markup(code.protect(TokenKind::Object));
                for token in [Token::Text(token), code, Token::Text(trailing_space)] {
                    push_token(&mut output, token);
                }
                continue;
            }
            RunRole::Script if !has_letters(&token.text) && token.text.trim() == token.text => {
                match tokens.peek_mut() {
                    Some(Token::Text(next)) if next.text.starts_with(|c: char| c.is_ascii_alphanumeric()) => {
                        protect_formula(&mut output, token, next);
                        continue;
                    }
                    _ => TokenKind::Standalone,
                }
            }
            _ => {
                push_token(&mut output, Token::Text(token));
                continue;
            }
        };
        push_token(&mut output, Token::Markup(token.protect(kind)));
    }
    output
}

/// Appends `script`, which precedes a letter of `next`. Inside a word, as in H₂O, it protects the whole word.
fn protect_formula(output: &mut Vec<Token>, script: TextToken, next: &mut TextToken) {
    let is_word_character = |c: char| c.is_ascii_alphanumeric();
    let word_start = match output.last_mut() {
        Some(Token::Text(last)) if last.text.ends_with(is_word_character) => {
            Some(last.split_off(last.text.trim_end_matches(is_word_character).len()))
        }
        Some(Token::Markup(last)) if last.kind == TokenKind::Object => None,
        _ => return push_token(output, Token::Markup(script.protect(TokenKind::Standalone))),
    };
    output.pop_if(|last| last.as_text().is_some_and(|last| last.text.is_empty()));
    let rest = next.split_off(next.text.len() - next.text.trim_start_matches(is_word_character).len());
    for token in word_start.into_iter().chain([script, std::mem::replace(next, rest)]) {
        push_token(output, Token::Markup(token.protect(TokenKind::Object)));
    }
}

/// Converts the tokens that do not form properly nested pairs into barriers, and each pair without text into one token.
pub(super) fn resolve_pairs(tokens: Vec<Token>) -> Vec<Token> {
    let (mut output, mut open_indices) = (Vec::with_capacity(tokens.len()), Vec::new());
    for token in tokens {
        let Token::Markup(mut token) = token else {
            push_token(&mut output, token);
            continue;
        };
        match &token.kind {
            TokenKind::Open(_) if open_indices.len() < MAX_DEPTH => open_indices.push(output.len()),
            TokenKind::Close(key) if move_to_top(&mut output, &open_indices, key) => {
                let start = open_indices.pop().expect("`move_to_top` found the opening token");
                token = collapse_empty_pair(&mut output, start, token);
            }
            TokenKind::Open(_) | TokenKind::Close(_) | TokenKind::Barrier | TokenKind::Boundary => {
                convert_to_barriers(&mut output, open_indices.drain(..));
                if token.kind != TokenKind::Boundary {
                    token.kind = TokenKind::Barrier;
                }
            }
            _ => {}
        }
        push_token(&mut output, Token::Markup(token));
    }
    convert_to_barriers(&mut output, open_indices.into_iter());
    output
}

fn convert_to_barriers(tokens: &mut [Token], indices: impl Iterator<Item = usize>) {
    for index in indices {
        if let Token::Markup(token) = &mut tokens[index] {
            token.kind = TokenKind::Barrier;
        }
    }
}

/// Whether the innermost open token has `key`, after reordering ranges that start together, as a comment and its
/// replies do.
fn move_to_top(tokens: &mut [Token], open_indices: &[usize], key: &PairKey) -> bool {
    let Some(&top) = open_indices.last() else { return false };
    for (distance, &index) in open_indices.iter().rev().enumerate() {
        let Some(TokenKind::Open(open_key)) = tokens[index].kind().filter(|_| index + distance == top) else { break };
        let is_range = matches!(open_key, PairKey::Range(_));
        if open_key == key && (is_range || distance == 0) {
            tokens[index..=top].rotate_left(1);
            return true;
        }
        if !is_range {
            break;
        }
    }
    false
}

/// Returns `close`, or the whole pair as one token if `tokens[start..]` has no text.
fn collapse_empty_pair(tokens: &mut Vec<Token>, start: usize, close: MarkupToken) -> MarkupToken {
    let content = &tokens[start + 1..];
    if !content.iter().all(|token| matches!(token.kind(), Some(TokenKind::Standalone | TokenKind::Object))) {
        return close;
    }
    let has_object = content.iter().any(|token| token.kind() == Some(&TokenKind::Object));
    let kind = if has_object { TokenKind::Object } else { TokenKind::Standalone };
    let mut merged = MarkupToken { kind, fragments: Vec::new(), display_text: String::new() };
    for token in tokens.drain(start..).chain([Token::Markup(close)]) {
        if let Token::Markup(token) = token {
            merged.append(token);
        }
    }
    merged
}
