//! Makes emphasis parse at its position in a translation, under CommonMark's rules for flanking delimiter runs.

use std::sync::LazyLock;

use pulldown_cmark::{Event, Options, Parser, Tag};
use regex::Regex;

use super::syntax::{Piece, Role};

/// Punctuation that can move out of emphasis without separating a pair of brackets or quotation marks.
const CLAUSE_PUNCTUATION: &str = ".,:;!?。，、：；！？";

static PUNCTUATION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\p{P}\p{S}]").expect("the pattern is valid"));

#[derive(Clone, Copy, PartialEq)]
enum CharacterClass {
    Space,
    Punctuation,
    Word,
}

/// The edge of a passage, `None`, counts as white space.
fn classify_character(c: Option<char>) -> CharacterClass {
    match c.filter(|c| !c.is_whitespace()) {
        None => CharacterClass::Space,
        Some(c) if c.is_alphanumeric() => CharacterClass::Word,
        Some(c) if c.is_ascii_punctuation() || PUNCTUATION.is_match(c.encode_utf8(&mut [0; 4])) => {
            CharacterClass::Punctuation
        }
        Some(_) => CharacterClass::Word,
    }
}

fn is_delimiter(piece: &Piece) -> bool {
    matches!(piece.role, Role::EmphasisOpen | Role::EmphasisClose)
}

/// The classes of the first and the last character of `piece`.
fn classify_edges(piece: &Piece) -> [CharacterClass; 2] {
    match piece.role {
        // The prefix of a line is not inline content.
        Role::SoftBreak | Role::HardBreak => [piece.text.chars().next(), None],
        _ => [piece.text.chars().next(), piece.text.chars().next_back()],
    }
    .map(classify_character)
}

/// Returns `pieces` with the first choice of delimiters that parses as intended: those of the source, alternating
/// ones, or else HTML tags.
pub(super) fn repair_emphasis(mut pieces: Vec<Piece>) -> Vec<Piece> {
    if !pieces.iter().any(is_delimiter) {
        return pieces;
    }
    for choose_delimiters in [replace_intraword_underscores, alternate_delimiters] {
        let mut candidate = pieces.clone();
        choose_delimiters(&mut candidate);
        // An encoded character can invalidate the delimiter on its other side.
        (0..2).for_each(|_| repair_flanking(&mut candidate));
        if parses_as_intended(&candidate) {
            return candidate;
        }
    }
    for (open, close) in find_pairs(&pieces) {
        let name = match &*pieces[open].text {
            "*" | "_" => "em",
            "**" | "__" => "strong",
            _ => "del",
        };
        pieces[open] = Piece::new(Role::Markup, format!("<{name}>"));
        pieces[close] = Piece::new(Role::Markup, format!("</{name}>"));
    }
    pieces
}

/// The indices of each opening delimiter and its closing one, sorted. A partial passage can have unpaired delimiters.
fn find_pairs(pieces: &[Piece]) -> Vec<(usize, usize)> {
    let (mut open_indices, mut pairs) = (Vec::new(), Vec::new());
    for (index, piece) in pieces.iter().enumerate() {
        match piece.role {
            Role::EmphasisOpen => open_indices.push(index),
            Role::EmphasisClose => pairs.extend(open_indices.pop().map(|open| (open, index))),
            _ => {}
        }
    }
    pairs.sort_unstable();
    pairs
}

fn set_delimiter(pieces: &mut [Piece], (open, close): (usize, usize), character: &str) {
    pieces[open].text = character.repeat(pieces[open].text.len());
    pieces[close].text = pieces[open].text.clone();
}

fn replace_intraword_underscores(pieces: &mut [Piece]) {
    for (open, close) in find_pairs(pieces) {
        let before = pieces[..open].iter().rfind(|piece| !is_delimiter(piece)).map(|piece| classify_edges(piece)[1]);
        let after = pieces[close..].iter().find(|piece| !is_delimiter(piece)).map(|piece| classify_edges(piece)[0]);
        if pieces[open].text.starts_with('_') && [before, after].contains(&Some(CharacterClass::Word)) {
            set_delimiter(pieces, (open, close), "*");
        }
    }
}

/// Gives each pair another character than the pair that ends directly before it, or else than its parent.
fn alternate_delimiters(pieces: &mut [Piece]) {
    let mut parents = Vec::<(usize, usize)>::new();
    for (open, close) in find_pairs(pieces) {
        if pieces[open].text.starts_with('~') {
            continue;
        }
        while parents.pop_if(|parent| parent.1 < open).is_some() {}
        let previous = open.checked_sub(1).filter(|&index| is_delimiter(&pieces[index]));
        let neighbor = previous.or(parents.last().map(|parent| parent.0));
        let follows_asterisk = neighbor.is_some_and(|index| pieces[index].text.starts_with('*'));
        set_delimiter(pieces, (open, close), if follows_asterisk { "_" } else { "*" });
        parents.push((open, close));
    }
}

/// Repairs each delimiter run that has a word outside it and that is an underscore or has punctuation inside it.
fn repair_flanking(pieces: &mut Vec<Piece>) {
    let mut index = 0;
    while index < pieces.len() {
        let first_character = pieces[index].text.chars().next();
        let is_in_run = |piece: &&Piece| is_delimiter(piece) && piece.text.chars().next() == first_character;
        let end = index + pieces[index..].iter().take_while(is_in_run).count();
        if end == index || index == 0 || end == pieces.len() {
            index = end.max(index + 1);
            continue;
        }
        let (before, after) = (classify_edges(&pieces[index - 1])[1], classify_edges(&pieces[end])[0]);
        let is_strict = first_character == Some('_') || pieces[index].text == "~";
        let is_blocked = |outer, inner| outer == CharacterClass::Word && (is_strict || inner != CharacterClass::Word);
        if pieces[end - 1].role == Role::EmphasisOpen && is_blocked(before, after) {
            encode_edge(&mut pieces[index - 1], false)
                .into_iter()
                .for_each(|reference| pieces.insert(index, reference));
        } else if pieces[index].role == Role::EmphasisClose && is_blocked(after, before) {
            let inner = &mut pieces[index - 1];
            let word_length = inner.text.trim_end_matches(|c| CLAUSE_PUNCTUATION.contains(c)).len();
            let can_move = inner.role == Role::Text
                && word_length < inner.text.len()
                && inner.text[..word_length].ends_with(char::is_alphanumeric);
            let inserted = match can_move {
                true => Some(Piece::new(Role::Text, inner.text.split_off(word_length))),
                false => encode_edge(&mut pieces[end], true),
            };
            inserted.into_iter().for_each(|piece| pieces.insert(end, piece));
        }
        index = end;
    }
    pieces.retain(|piece| !piece.text.is_empty());
}

/// Removes the first or the last character of the text `piece`, and returns it as a character reference, which starts
/// and ends with punctuation.
fn encode_edge(piece: &mut Piece, is_first: bool) -> Option<Piece> {
    if piece.role != Role::Text || piece.text.is_empty() {
        return (piece.role == Role::Url).then(|| Piece::new(Role::Space, " "));
    }
    let c = if is_first { piece.text.remove(0) } else { piece.text.pop()? };
    Some(Piece::new(Role::Markup, format!("&#{};", u32::from(c))))
}

/// Parses a skeleton of `pieces`, in which all but the delimiters is reduced to its character classes.
fn parses_as_intended(pieces: &[Piece]) -> bool {
    let pairs = find_pairs(pieces);
    let mut is_paired = vec![false; pieces.len()];
    pairs.iter().for_each(|&(open, close)| (is_paired[open], is_paired[close]) = (true, true));
    let (mut skeleton, mut ranges) = (String::from("a "), Vec::new());
    for (piece, is_paired) in pieces.iter().zip(is_paired) {
        let start = skeleton.len();
        match piece.role {
            _ if is_paired => skeleton += &piece.text,
            Role::LinkOpen => skeleton.push('['),
            Role::LinkClose | Role::LabelClose(_) => skeleton += "](a)",
            _ => skeleton.extend(classify_edges(piece).map(|class| match class {
                CharacterClass::Space => ' ',
                CharacterClass::Punctuation => '.',
                CharacterClass::Word => 'a',
            })),
        }
        ranges.push(start..skeleton.len());
    }
    let events = Parser::new_ext(&skeleton, Options::ENABLE_STRIKETHROUGH).into_offset_iter();
    let actual = events.filter_map(|(event, range)| {
        matches!(event, Event::Start(Tag::Emphasis | Tag::Strong | Tag::Strikethrough)).then_some(range)
    });
    actual.eq(pairs.iter().map(|&(open, close)| ranges[open].start..ranges[close].end))
}
