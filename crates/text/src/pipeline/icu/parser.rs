//! Parses ICU MessageFormat. A text that is not a valid message gives `None`.

use super::plurals::PluralCompleter;
use super::syntax::{Argument, ArgumentKind, Atom, Branch, NumberSign, Verbatim};

/// A message with arguments that are nested deeper is not parsed.
const MAX_DEPTH: usize = 8;
/// The English ordinal suffixes, each with a number that takes it and that a model does not spell out.
const ORDINAL_SAMPLES: [(&str, u64); 3] = [("st", 21), ("nd", 22), ("rd", 23)];
const DEFAULT_ORDINAL_SAMPLE: u64 = 24;
/// A model takes a placeholder for a name, so it reads these numbers in the branches with these selectors.
const CARDINAL_SAMPLES: [(&str, u64); 3] = [("one", 1), ("=1", 1), ("other", 25)];

pub(super) struct Parser<'a> {
    /// Characters and markers.
    pub input: &'a [Atom],
    pub position: usize,
    /// Whether an apostrophe before a syntax character starts quoted text. It does not in Angular and Flutter.
    pub has_quoting: bool,
    pub plural_completer: Option<&'a PluralCompleter>,
    /// The number of atoms that added branches may still have.
    pub atom_budget: usize,
    pub has_doubled_apostrophe: bool,
}

/// The argument whose branch is being parsed.
#[derive(Clone, Copy, Default)]
struct Scope<'a> {
    depth: usize,
    kind: Option<ArgumentKind>,
    /// The meaning of `#`, if the branch is in a plural argument.
    number_sign: Option<&'a NumberSign>,
}

impl Parser<'_> {
    pub fn parse_message(&mut self) -> Option<Vec<Atom>> {
        self.parse_body(Scope::default())
    }

    fn get_character(&self, lookahead: usize) -> Option<char> {
        self.input.get(self.position + lookahead)?.as_character()
    }

    fn consume_character(&mut self, expected: char) -> Option<()> {
        (self.get_character(0) == Some(expected)).then(|| self.position += 1)
    }

    fn consume_whitespace(&mut self) -> Vec<Atom> {
        let atoms: Vec<_> = self.input[self.position..].iter().take_while(|a| a.is_whitespace()).cloned().collect();
        self.position += atoms.len();
        atoms
    }

    fn consume_word(&mut self) -> String {
        let mut word = String::new();
        while let Some(character) = self.get_character(0).filter(|&c| !c.is_whitespace() && !"{},".contains(c)) {
            word.push(character);
            self.position += 1;
        }
        word
    }

    /// Parses up to the end of the input, or to the closing brace of a branch.
    fn parse_body(&mut self, scope: Scope<'_>) -> Option<Vec<Atom>> {
        let mut body = Vec::new();
        while let Some(atom) = self.input.get(self.position) {
            let (start, next) = (self.position, self.get_character(1));
            let is_in_plural = scope.kind.is_some_and(|kind| kind != ArgumentKind::Select);
            self.position += 1;
            body.push(match (atom.as_character(), scope.number_sign) {
                (Some('}'), _) if scope.depth > 0 => return Some(body),
                (Some('}'), _) => self.create_verbatim(start),
                (Some('{'), _) => self.parse_argument(scope)?,
                (Some('#'), Some(number_sign)) => {
                    let sample = self.find_ordinal_sample().filter(|_| scope.kind == Some(ArgumentKind::Ordinal));
                    let sample = sample.or(number_sign.sample);
                    Atom::Number(NumberSign { position: start, sample, ..number_sign.clone() }.into())
                }
                (Some('\''), _) if self.has_quoting && next == Some('\'') => {
                    (self.position, self.has_doubled_apostrophe) = (start + 2, true);
                    Atom::DoubledApostrophe
                }
                (Some('\''), _)
                    if self.has_quoting && next.is_some_and(|c| "{}".contains(c) || c == '#' && is_in_plural) =>
                {
                    self.skip_quoted_text()?;
                    self.create_verbatim(start)
                }
                _ => atom.clone(),
            });
        }
        (scope.depth == 0).then_some(body)
    }

    /// Returns a number that fits the ordinal suffix at the current position, if there is one.
    fn find_ordinal_sample(&self) -> Option<u64> {
        let suffix: String =
            (0..2).map_while(|index| self.get_character(index).filter(|c| c.is_alphabetic())).collect();
        let sample = ORDINAL_SAMPLES.iter().find(|(known_suffix, _)| *known_suffix == suffix);
        (!suffix.is_empty()).then(|| sample.map_or(DEFAULT_ORDINAL_SAMPLE, |&(_, number)| number))
    }

    fn skip_quoted_text(&mut self) -> Option<()> {
        loop {
            let is_apostrophe = self.input.get(self.position)?.as_character() == Some('\'');
            self.position += 1;
            if is_apostrophe && self.consume_character('\'').is_none() {
                return Some(());
            }
        }
    }

    fn create_verbatim(&self, start: usize) -> Atom {
        Atom::Verbatim(Verbatim { position: start, atoms: self.input[start..self.position].to_vec() }.into())
    }

    /// Parses the rest of an argument after its opening brace.
    fn parse_argument(&mut self, scope: Scope<'_>) -> Option<Atom> {
        let start = self.position - 1;
        let Some((name, kind)) = self.parse_argument_type() else {
            self.position = start + 1;
            let mut brace_depth = 1;
            while brace_depth > 0 {
                let character = self.input.get(self.position)?.as_character();
                brace_depth += i32::from(character == Some('{')) - i32::from(character == Some('}'));
                self.position += 1;
            }
            return Some(self.create_verbatim(start));
        };
        let has_offset = self.skip_offset();
        let header = self.input[start..self.position].to_vec();
        let name = (kind != ArgumentKind::Select && !has_offset).then_some(name);
        let number_sign = NumberSign { position: start, owner_position: start, name, sample: None };
        // Implementations differ on `#` in a select inside a plural, so it is kept in its branch.
        let has_number = kind != ArgumentKind::Select || scope.number_sign.is_some();
        let depth = Some(scope.depth + 1).filter(|&depth| depth <= MAX_DEPTH)?;
        let mut branches = Vec::new();
        let trailer = loop {
            let mut whitespace = self.consume_whitespace();
            if self.consume_character('}').is_some() {
                whitespace.push(Atom::Character('}'));
                break whitespace;
            }
            let selector = Some(self.consume_word()).filter(|selector| !selector.is_empty())?;
            let padding = [whitespace, self.consume_whitespace()];
            self.consume_character('{')?;
            let sample = CARDINAL_SAMPLES.iter().find(|sample| kind == ArgumentKind::Plural && sample.0 == selector);
            let number_sign = NumberSign { sample: sample.map(|sample| sample.1), ..number_sign.clone() };
            let scope = Scope { depth, kind: Some(kind), number_sign: has_number.then_some(&number_sign) };
            branches.push(Branch { padding, selector, body: self.parse_body(scope)? });
        };
        let mut argument = Argument { position: start, kind, has_offset, header, trailer, branches };
        if let Some(completer) = self.plural_completer {
            completer.add_categories(&mut argument, &mut self.atom_budget);
        }
        (!argument.branches.is_empty()).then(|| Atom::Argument(argument.into()))
    }

    /// Parses `name, type,` if the type has branches.
    fn parse_argument_type(&mut self) -> Option<(String, ArgumentKind)> {
        let [name, type_name] = [(); 2].map(|()| {
            self.consume_whitespace();
            let word = self.consume_word();
            self.consume_whitespace();
            self.consume_character(',').map(|()| word)
        });
        let kind = match &*type_name? {
            "plural" => ArgumentKind::Plural,
            "selectordinal" => ArgumentKind::Ordinal,
            "select" => ArgumentKind::Select,
            _ => return None,
        };
        Some((name?, kind))
    }

    /// Skips `offset:N`, and returns whether it is present.
    fn skip_offset(&mut self) -> bool {
        let start = self.position;
        self.consume_whitespace();
        let has_offset = "offset:".chars().all(|character| self.consume_character(character).is_some());
        if has_offset {
            self.consume_whitespace();
            while self.get_character(0).is_some_and(|c| c.is_ascii_digit() || c == '-') {
                self.position += 1;
            }
        } else {
            self.position = start;
        }
        has_offset
    }
}
