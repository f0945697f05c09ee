//! Finds the longest term that starts at each character of a text, in linear time.
//!
//! It is an Aho–Corasick automaton over the reversed terms, run from the end of the text. The `aho-corasick` crate is
//! quadratic here in either mode: its leftmost search scans a long partial match again after each short match, and its
//! overlapping search stores all nested terms in each state.

use crate::prose::script::is_word_character;

const ROOT: u32 = 0;
const NO_TERM: u32 = u32::MAX;

/// A character, with a flag on each side for a word boundary. A term has boundaries at both ends, so equal symbols
/// imply a whole-word match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Symbol(u32);

impl Symbol {
    const CHARACTER_BITS: u32 = 21;

    /// The symbol of `character` between the characters `before` and `after`.
    pub fn new(before: Option<char>, character: char, after: Option<char>) -> Self {
        let is_joined =
            |(left, right)| is_word_character(left) && is_word_character(right) || is_decomposed_mark(right);
        let [start, end] = [before.zip(Some(character)), Some(character).zip(after)]
            .map(|pair| u32::from(!pair.is_some_and(is_joined)));
        Self(u32::from(character) | (start << 1 | end) << Self::CHARACTER_BITS)
    }

    /// The symbol of the character in lower case. A final sigma folds to `σ`, since both have the same capital.
    fn fold_case(self) -> Self {
        let code = self.0 % (1 << Self::CHARACTER_BITS);
        let lowercase = char::from_u32(code).and_then(|character| character.to_lowercase().next());
        Self(self.0 - code + lowercase.map_or(code, |lowercase| if lowercase == 'ς' { 'σ' } else { lowercase }.into()))
    }
}

/// Whether `character` is a mark that decomposition separates from a letter of a script without spaces.
fn is_decomposed_mark(character: char) -> bool {
    matches!(character, '\u{3099}' | '\u{309A}')
}

/// A suffix of a term.
#[derive(Debug)]
struct AutomatonState {
    /// The first symbol of the suffix.
    symbol: Symbol,
    /// The longest proper prefix of the suffix that is a state too.
    failure_link: u32,
    /// The index of the longest term that the suffix starts with.
    term: u32,
}

/// It takes at most 16 bytes for each character of its terms.
#[derive(Debug, Default)]
pub(super) struct TermMatcher {
    /// In breadth-first order, so the children of a state are adjacent. They are sorted by symbol.
    states: Vec<AutomatonState>,
    /// The index of the first child of each state, and the end of the last one's children.
    child_starts: Vec<u32>,
    ignores_case: bool,
}

impl TermMatcher {
    /// Each of `terms` has an index and at least one character.
    pub fn new<'a>(terms: impl Iterator<Item = (u32, &'a str)>, ignores_case: bool) -> Self {
        let root = AutomatonState { symbol: Symbol(0), failure_link: ROOT, term: NO_TERM };
        let mut matcher = Self { states: vec![root], child_starts: Vec::new(), ignores_case };
        let mut cursors: Vec<_> = terms.map(|(index, term)| Cursor::new(index, term)).collect();
        while !cursors.is_empty() {
            cursors.iter_mut().for_each(|cursor| cursor.read_symbol(ignores_case));
            cursors.sort_unstable_by_key(|cursor| (cursor.state, cursor.symbol));
            for group in cursors.chunk_by_mut(|a, b| (a.state, a.symbol) == (b.state, b.symbol)) {
                let term = group.iter().filter(|cursor| cursor.offset == 0).map(|cursor| cursor.index).min();
                let child = matcher.add_state(group[0].state, group[0].symbol, term);
                group.iter_mut().for_each(|cursor| cursor.state = child);
            }
            cursors.retain(|cursor| cursor.offset > 0);
        }
        matcher.child_starts.resize(matcher.states.len() + 1, matcher.states.len() as u32);
        matcher
    }

    /// Yields the index of the longest term that starts at each of `symbols`, from the last symbol to the first.
    pub fn scan_backward<'a>(&'a self, symbols: &'a [Symbol]) -> impl Iterator<Item = Option<u32>> {
        symbols.iter().rev().scan(ROOT, |state, &symbol| {
            *state = self.find_next_state(*state, if self.ignores_case { symbol.fold_case() } else { symbol });
            Some(Some(self.states[*state as usize].term).filter(|&term| term != NO_TERM))
        })
    }

    /// Calls must be in ascending order of `(parent, symbol)`.
    fn add_state(&mut self, parent: u32, symbol: Symbol, term: Option<u32>) -> u32 {
        let state = self.states.len() as u32;
        self.child_starts.resize(parent as usize + 1, state);
        let failure_link = match parent {
            ROOT => ROOT,
            _ => self.find_next_state(self.states[parent as usize].failure_link, symbol),
        };
        let term = term.unwrap_or(self.states[failure_link as usize].term);
        self.states.push(AutomatonState { symbol, failure_link, term });
        state
    }

    fn find_next_state(&self, mut state: u32, symbol: Symbol) -> u32 {
        loop {
            let [start, end] = [state, state + 1].map(|state| self.child_starts[state as usize] as usize);
            match self.states[start..end].binary_search_by_key(&symbol, |child| child.symbol) {
                Ok(index) => return (start + index) as u32,
                Err(_) if state == ROOT => return ROOT,
                Err(_) => state = self.states[state as usize].failure_link,
            }
        }
    }
}

/// A term that is being inserted from its end.
struct Cursor<'a> {
    term: &'a str,
    index: u32,
    /// The byte at which `symbol` starts.
    offset: usize,
    symbol: Symbol,
    state: u32,
}

impl<'a> Cursor<'a> {
    fn new(index: u32, term: &'a str) -> Self {
        Self { term, index, offset: term.len(), symbol: Symbol(0), state: ROOT }
    }

    fn read_symbol(&mut self, ignores_case: bool) {
        let (offset, character) = self.term[..self.offset].char_indices().next_back().expect("offset is above 0");
        let (before, after) = (self.term[..offset].chars().next_back(), self.term[self.offset..].chars().next());
        let symbol = Symbol::new(before, character, after);
        (self.offset, self.symbol) = (offset, if ignores_case { symbol.fold_case() } else { symbol });
    }
}
