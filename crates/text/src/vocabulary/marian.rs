//! Reads Marian's two text formats: a YAML or JSON map from tokens to ids, and a list of tokens.

use std::collections::HashSet;
use std::path::Path;

use granit_parser::{Event, Options, Parser};

use super::decode_utf8;
use crate::token_table::{EOS_TOKEN, TokenTable, UNKNOWN_TOKEN};
use crate::{Error, ErrorKind};

const MAP_FORMAT: &str = "map from tokens to ids";

/// Marian accepts raw characters that YAML forbids. They pass through the parser shifted into this private-use plane.
const PRIVATE_USE_OFFSET: u32 = 0x10_0000;

/// YAML's own limit is 1,024, but Marian writes longer keys.
const MAX_KEY_CHARACTERS: usize = 1 << 20;

pub(super) fn read_list(name: &Path, bytes: &[u8]) -> Result<TokenTable, Error> {
    // Text is split at spaces, so spaces around a token cannot be part of it.
    let lines = decode_utf8(name, bytes)?.trim_end_matches([' ', '\r', '\n']).lines();
    let entries: Vec<_> = lines.map(|line| line.trim_matches(' ')).zip(0..).collect();
    let mut seen = HashSet::new();
    for (&(token, _), line) in entries.iter().zip(1..) {
        if token.is_empty() {
            return Err(ErrorKind::malformed("list of tokens", "an empty line would shift the ids").at_line(name, line));
        }
        if !seen.insert(token) {
            return Err(ErrorKind::DuplicateToken(token.into()).at_line(name, line));
        }
    }
    let tokens = TokenTable::new(entries).and_then(|tokens| {
        let (eos, unknown) = (tokens.find_id(EOS_TOKEN), tokens.find_id(UNKNOWN_TOKEN));
        tokens.with_specials(eos, unknown)
    });
    tokens.map_err(|cause| cause.in_file(name))
}

pub(super) fn read_map(name: &Path, bytes: &[u8]) -> Result<TokenTable, Error> {
    let pairs = parse_pairs(name, decode_utf8(name, &repair_overlong_deletes(bytes))?)?;
    let mut seen = HashSet::new();
    let entries = pairs.iter().map(|(token, id)| (token.as_str(), *id)).filter(|&(token, _)| seen.insert(token));
    let tokens = TokenTable::new(entries.collect()).and_then(|tokens| {
        // Nematus fixes the ids 0 and 1, and names them differently or not at all.
        let find_special_id = |id, alias, token| match tokens.get_token(id) {
            Some(other) if other != alias => tokens.find_id(token),
            _ => Some(id),
        };
        let (eos, unknown) = (find_special_id(0, "eos", EOS_TOKEN), find_special_id(1, "UNK", UNKNOWN_TOKEN));
        tokens.with_specials(eos, unknown)
    });
    tokens.map_err(|cause| cause.in_file(name))
}

/// Reads the parser's events rather than its values, since every key is a string here, even `null` or `1.0`.
fn parse_pairs(name: &Path, text: &str) -> Result<Vec<(String, u32)>, Error> {
    let mut options = Options::default();
    options.simple_key_max_lookahead = MAX_KEY_CHARACTERS;
    let text: String = text.chars().map(escape_character).collect();
    let (mut pairs, mut key, mut in_map) = (Vec::new(), None, false);
    for event in Parser::new_from_str_with_options(&text, options) {
        let (event, span) = event
            .map_err(|error| ErrorKind::malformed(MAP_FORMAT, error.info()).at_line(name, error.marker().line()))?;
        let malformed = |reason: String| ErrorKind::malformed(MAP_FORMAT, reason).at_line(name, span.start.line());
        match event {
            Event::MappingStart { .. } if !in_map => in_map = true,
            Event::Scalar { value, .. } if in_map => match key.take() {
                None => key = Some(value.chars().map(unescape_character).collect::<String>()),
                Some(token) => {
                    let id = value.parse().map_err(|_| malformed(format!("the id of {token:?} is {value:?}")))?;
                    pairs.push((token, id));
                }
            },
            _ if event.is_node() => return Err(malformed("expected `token: id`".into())),
            _ => {}
        }
    }
    Ok(pairs)
}

fn is_forbidden(character: char) -> bool {
    (character.is_control() && !matches!(character, '\t' | '\n' | '\r'))
        || matches!(character, '\u{FEFF}' | '\u{FFFE}' | '\u{FFFF}')
}

fn escape_character(character: char) -> char {
    char::from_u32(character as u32 + PRIVATE_USE_OFFSET).filter(|_| is_forbidden(character)).unwrap_or(character)
}

fn unescape_character(character: char) -> char {
    let original = (character as u32).checked_sub(PRIVATE_USE_OFFSET).and_then(char::from_u32);
    original.filter(|&original| is_forbidden(original)).unwrap_or(character)
}

/// Marian writes U+007F as the overlong sequence C1 BF, which is not UTF-8.
fn repair_overlong_deletes(bytes: &[u8]) -> Vec<u8> {
    let mut repaired = Vec::with_capacity(bytes.len());
    for &byte in bytes {
        match repaired.last_mut() {
            Some(last @ 0xC1) if byte == 0xBF => *last = 0x7F,
            _ => repaired.push(byte),
        }
    }
    repaired
}
