//! The lexer of the text form. Whitespace and `//` comments may appear between any two tokens.

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;

use super::MAX_DEPTH;

/// An error in parsing the text form.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {reason}")]
pub struct ParseError {
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1, in characters.
    pub column: usize,
    /// The cause.
    pub reason: String,
}

pub(super) type ParseResult<T> = Result<T, ParseError>;

/// Whether a byte can be part of a name that needs no quotes.
pub(super) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// A position in the text, always at the start of a token or at the end.
pub(super) struct Cursor<'a> {
    text: &'a str,
    offset: usize,
    depth: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut cursor = Self { text: text.strip_prefix('\u{feff}').unwrap_or(text), offset: 0, depth: 0 };
        cursor.advance(0);
        cursor
    }

    pub fn offset(&self) -> usize {
        self.offset
    }

    pub fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    pub fn make_error_at(&self, offset: usize, reason: impl Display) -> ParseError {
        let before = &self.text[..offset];
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let (line, column) = (before.matches('\n').count() + 1, before[line_start..].chars().count() + 1);
        ParseError { line, column, reason: reason.to_string() }
    }

    pub fn make_expected_error(&self, description: impl Display) -> ParseError {
        let ending = if self.peek().is_none() { ", but the text ends" } else { "" };
        self.make_error_at(self.offset, format_args!("expected {description}{ending}"))
    }

    /// Consumes the ASCII `symbol` if it is next.
    pub fn eat(&mut self, symbol: u8) -> bool {
        let is_next = self.peek() == Some(symbol);
        if is_next {
            self.advance(1);
        }
        is_next
    }

    pub fn expect(&mut self, symbol: u8) -> ParseResult<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.make_expected_error(format_args!("`{}`", char::from(symbol)))) }
    }

    /// Consumes `keyword` if it is the next complete word.
    pub fn eat_keyword(&mut self, keyword: &str) -> bool {
        let after = self.rest().strip_prefix(keyword.as_bytes());
        let is_next = after.is_some_and(|after| !after.first().is_some_and(|&byte| is_word_byte(byte)));
        if is_next {
            self.advance(keyword.len());
        }
        is_next
    }

    pub fn parse_word(&mut self, description: &str) -> ParseResult<&'a str> {
        self.take_while(description, is_word_byte)
    }

    /// The text of a number, with any sign, fraction and exponent.
    pub fn parse_numeral(&mut self, description: &str) -> ParseResult<&'a str> {
        self.take_while(description, |byte| is_word_byte(byte) || b"+-.".contains(&byte))
    }

    pub fn parse_number<T: FromStr>(&mut self, description: &str) -> ParseResult<T> {
        let start = self.offset;
        let numeral = self.parse_numeral(description)?;
        numeral.parse().map_err(|_| self.make_error_at(start, format_args!("`{numeral}` is not {description}")))
    }

    /// Parses a string with JSON's quotes and escapes.
    pub fn parse_string(&mut self) -> ParseResult<Cow<'a, str>> {
        if self.peek() != Some(b'"') {
            return Err(self.make_expected_error("a quoted string"));
        }
        let (start, mut last, mut is_escaped) = (self.offset, 1, false);
        loop {
            match self.rest().get(last) {
                Some(b'"') => break,
                Some(b'\\') => (last, is_escaped) = (last + 2, true),
                None | Some(b'\n') => return Err(self.make_error_at(start, "the string is never closed")),
                Some(_) => last += 1,
            }
        }
        let quoted = self.advance(last + 1);
        if !is_escaped {
            return Ok(quoted[1..last].into());
        }
        serde_json::from_str(quoted)
            .map(Cow::Owned)
            .map_err(|_| self.make_error_at(start, "the string has a bad escape"))
    }

    /// Parses a word or a quoted string.
    pub fn parse_name(&mut self, description: &str) -> ParseResult<Cow<'a, str>> {
        if self.peek() == Some(b'"') { self.parse_string() } else { self.parse_word(description).map(Cow::Borrowed) }
    }

    /// Parses comma-separated items between `brackets`.
    pub fn parse_list<T>(
        &mut self,
        brackets: &[u8; 2],
        mut item: impl FnMut(&mut Self) -> ParseResult<T>,
    ) -> ParseResult<Vec<T>> {
        let (&[open, close], mut items) = (brackets, Vec::new());
        self.expect(open)?;
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(b',') {
                return Err(self.make_expected_error(format_args!("`,` or `{}`", char::from(close))));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Calls `read` one nesting level deeper. All recursion goes through here, which bounds the stack depth.
    pub fn parse_nested<T>(&mut self, read: impl FnOnce(&mut Self) -> ParseResult<T>) -> ParseResult<T> {
        if self.depth == MAX_DEPTH {
            return Err(self.make_error_at(self.offset, format_args!("this is nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.offset..]
    }

    fn take_while(&mut self, description: &str, predicate: impl Fn(u8) -> bool) -> ParseResult<&'a str> {
        match self.rest().iter().take_while(|&&byte| predicate(byte)).count() {
            0 => Err(self.make_expected_error(description)),
            len => Ok(self.advance(len)),
        }
    }

    /// Consumes and returns the next `len` bytes, then skips whitespace and comments.
    fn advance(&mut self, len: usize) -> &'a str {
        let token = &self.text[self.offset..self.offset + len];
        self.offset += len;
        loop {
            match self.rest() {
                [b' ' | b'\t' | b'\r' | b'\n', ..] => self.offset += 1,
                comment @ [b'/', b'/', ..] => self.offset += comment.iter().take_while(|&&byte| byte != b'\n').count(),
                _ => return token,
            }
        }
    }
}
