//! Parses JSON into a flat array of nodes. The syntax tree of `jsonc_parser` takes several times as much memory.

use std::borrow::Cow;
use std::ops::Range;

use jsonc_parser::tokens::Token;
use jsonc_parser::{Scanner, ScannerOptions};
use tolka_text::DocumentError;

/// The maximum nesting of objects and arrays, which bounds the recursion of every function that walks the tree.
const MAX_DEPTH: usize = 128;

/// A value, as offsets into the source. Array elements that cannot contain a string have no node.
struct NodeData {
    /// The start of the key of a member, or else of the value.
    start: u32,
    value_start: u32,
    end: u32,
    /// The index after its last descendant.
    subtree_end: u32,
}

/// One or more top-level values, as in JSON Lines.
pub(super) struct JsonTree<'a> {
    source: &'a str,
    /// In document order.
    nodes: Vec<NodeData>,
}

#[derive(Clone, Copy)]
pub(super) struct JsonNode<'a> {
    tree: &'a JsonTree<'a>,
    index: usize,
}

impl<'a> JsonTree<'a> {
    /// Accepts comments, trailing commas and the other extensions of JSON5.
    pub fn parse(source: &'a str) -> Result<Self, DocumentError> {
        if u32::try_from(source.len()).is_err() {
            return Err(DocumentError::without_line("the JSON document is longer than the limit of 4 GiB"));
        }
        let mut parser =
            Parser { source, scanner: Scanner::new(source, &ScannerOptions::default()), nodes: Vec::new() };
        while let Some(token) = parser.read_token()? {
            parser.parse_value(Some(token), None, 0)?;
        }
        Ok(Self { source, nodes: parser.nodes })
    }

    pub fn iter_roots(&self) -> impl Iterator<Item = JsonNode<'_>> + Clone {
        self.iter_siblings(0..self.nodes.len())
    }

    fn iter_siblings(&self, indices: Range<usize>) -> impl Iterator<Item = JsonNode<'_>> + Clone {
        let get_node = move |index| (index < indices.end).then_some(JsonNode { tree: self, index });
        std::iter::successors(get_node(indices.start), move |node| get_node(node.get_data().subtree_end as usize))
    }
}

impl<'a> JsonNode<'a> {
    fn get_data(self) -> &'a NodeData {
        &self.tree.nodes[self.index]
    }

    /// The source range of the value, and of its key if it has one.
    pub fn range(self) -> Range<usize> {
        self.get_data().start as usize..self.get_data().end as usize
    }

    pub fn value_range(self) -> Range<usize> {
        self.get_data().value_start as usize..self.get_data().end as usize
    }

    pub fn is_object(self) -> bool {
        self.tree.source[self.value_range()].starts_with('{')
    }

    /// The key of a member with its source range, or `None` for an array element or a top-level value.
    pub fn decode_key(self) -> Option<(Cow<'a, str>, Range<usize>)> {
        let start = self.range().start;
        let raw_key = &self.tree.source[start..self.value_range().start];
        let mut scanner = Scanner::new(raw_key, &ScannerOptions::default());
        let key = match scanner.scan().ok()?? {
            Token::String(key) => key,
            _ => raw_key[..scanner.token_end()].into(),
        };
        Some((key, start..start + scanner.token_end()))
    }

    pub fn has_key(self, key: &str) -> bool {
        self.decode_key().is_some_and(|(own_key, _)| own_key == key)
    }

    /// The value, if it is a string.
    pub fn decode_string(self) -> Option<Cow<'a, str>> {
        decode_string(&self.tree.source[self.value_range()])
    }

    pub fn children(self) -> impl Iterator<Item = Self> + Clone {
        self.tree.iter_siblings(self.index + 1..self.get_data().subtree_end as usize)
    }

    pub fn find_member(self, key: &str) -> Option<Self> {
        self.children().find(|child| child.has_key(key))
    }
}

/// Decodes the string at the start of `literal`, or returns `None` if there is none.
pub(super) fn decode_string(literal: &str) -> Option<Cow<'_, str>> {
    match Scanner::new(literal, &ScannerOptions::default()).scan() {
        Ok(Some(Token::String(text))) => Some(text),
        _ => None,
    }
}

struct Parser<'a> {
    source: &'a str,
    scanner: Scanner<'a>,
    nodes: Vec<NodeData>,
}

impl<'a> Parser<'a> {
    /// Reads the next token that is not a comment.
    fn read_token(&mut self) -> Result<Option<Token<'a>>, DocumentError> {
        loop {
            match self.scanner.scan() {
                Ok(Some(Token::CommentLine(_) | Token::CommentBlock(_))) => {}
                Ok(token) => return Ok(token),
                Err(error) => {
                    let reason = format!("invalid JSON: {}", error.kind());
                    return Err(DocumentError::at_offset(self.source, error.range().start, reason));
                }
            }
        }
    }

    fn create_error(&self, expected: &str) -> DocumentError {
        let offset = self.scanner.token_start().min(self.source.trim_end().len());
        DocumentError::at_offset(self.source, offset, format!("invalid JSON: expected {expected}"))
    }

    /// Parses the value that starts with `token`. A member of an object has the offset of its key, `key_start`.
    fn parse_value(
        &mut self,
        token: Option<Token<'a>>,
        key_start: Option<usize>,
        depth: usize,
    ) -> Result<(), DocumentError> {
        let (index, value_start) = (self.nodes.len(), self.scanner.token_start());
        let start = key_start.unwrap_or(value_start) as u32;
        self.nodes.push(NodeData { start, value_start: value_start as u32, end: 0, subtree_end: 0 });
        match token {
            Some(Token::OpenBrace | Token::OpenBracket) if depth == MAX_DEPTH => {
                let reason = format!("the JSON values are nested deeper than the limit of {MAX_DEPTH} levels");
                return Err(DocumentError::at_offset(self.source, value_start, reason));
            }
            Some(Token::OpenBrace) => self.parse_children(&Token::CloseBrace, depth + 1)?,
            Some(Token::OpenBracket) => self.parse_children(&Token::CloseBracket, depth + 1)?,
            Some(Token::String(_) | Token::Number(_) | Token::Boolean(_) | Token::Null) => {}
            _ => return Err(self.create_error("a value")),
        }
        let has_text = self.nodes.len() > index + 1 || matches!(token, Some(Token::String(text)) if !text.is_empty());
        if key_start.is_some() || has_text {
            (self.nodes[index].end, self.nodes[index].subtree_end) =
                (self.scanner.token_end() as u32, self.nodes.len() as u32);
        } else {
            self.nodes.pop();
        }
        Ok(())
    }

    fn parse_children(&mut self, closing_token: &Token<'a>, depth: usize) -> Result<(), DocumentError> {
        loop {
            let (mut token, mut key_start) = (self.read_token()?, None);
            if token.as_ref() == Some(closing_token) {
                return Ok(());
            }
            if *closing_token == Token::CloseBrace {
                if !matches!(token, Some(Token::String(_) | Token::Word(_) | Token::Number(_))) {
                    return Err(self.create_error("a key or `}`"));
                }
                key_start = Some(self.scanner.token_start());
                if self.read_token()? != Some(Token::Colon) {
                    return Err(self.create_error("`:`"));
                }
                token = self.read_token()?;
            }
            self.parse_value(token, key_start, depth)?;
            match self.read_token()? {
                Some(Token::Comma) => {}
                token if token.as_ref() == Some(closing_token) => return Ok(()),
                _ => return Err(self.create_error(&format!("`,` or `{}`", closing_token.as_str()))),
            }
        }
    }
}
