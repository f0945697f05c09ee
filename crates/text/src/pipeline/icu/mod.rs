//! Translates the `plural`, `selectordinal` and `select` arguments of ICU MessageFormat branch by branch.

mod expansion;
mod parser;
mod plurals;
mod syntax;

use std::sync::LazyLock;

use regex::Regex;

use self::expansion::{Expander, Expansion};
use self::parser::Parser;
pub(super) use self::plurals::PluralCompleter;
use self::syntax::{Atom, Escaping, convert_to_atoms, create_marker_atom, write_atoms};
use super::literals::{owns_all_objects, push_marker};
use crate::{Marker, MarkerKind, Passage};

/// A longer passage is not parsed as a message.
const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// Added categories may make a message this many times longer, and so may the copies of the text around arguments.
const MAX_GROWTH_FACTOR: usize = 32;
/// The `markup` of a placeholder's marker starts at this offset plus its index in the variant.
const PLACEHOLDER_MARKUP_START: usize = usize::MAX / 4 * 3;

static ARGUMENT_START: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\{\s*[^\s{},]+\s*,\s*(?:plural|selectordinal|select)\s*,").expect("the pattern is valid")
});

fn find_first_argument(text: &str) -> Option<usize> {
    let may_match = text.contains('{') && (text.contains("plural") || text.contains("select"));
    may_match.then(|| ARGUMENT_START.find(text)).flatten().map(|matched| matched.start())
}

/// Whether `text` has an ICU argument with branches.
pub fn has_icu_argument(text: &str) -> bool {
    find_first_argument(text).is_some()
}

/// A message with branches, and its variants: the texts that the model translates.
pub(super) struct Message {
    line: usize,
    /// The source, with the categories of the target language.
    atoms: Vec<Atom>,
    escaping: Escaping,
    variants: Vec<Vec<Atom>>,
    expansion: Expansion,
}

impl Message {
    /// Returns `None` unless `passage` is a valid message with branches, outside code spans and matches of `patterns`.
    pub fn parse(passage: &Passage, patterns: &[Regex], plural_completer: Option<&PluralCompleter>) -> Option<Self> {
        let (text, start) = (&passage.text, find_first_argument(&passage.text)?);
        let is_in_code_span = text[..start].matches('`').count() % 2 == 1 && text[start..].contains('`');
        let is_protected = |pattern: &Regex| pattern.find_iter(text).any(|matched| matched.range().contains(&start));
        if text.len() > MAX_MESSAGE_BYTES
            || is_in_code_span
            || patterns.iter().any(is_protected)
            || !owns_all_objects(passage)
        {
            return None;
        }
        let input = convert_to_atoms(passage, create_marker_atom);
        let atom_budget = MAX_GROWTH_FACTOR * input.len();
        let (atoms, has_doubled_apostrophe) = [true, false].into_iter().find_map(|has_quoting| {
            let mut parser = Parser {
                input: &input,
                position: 0,
                has_quoting,
                plural_completer,
                atom_budget,
                has_doubled_apostrophe: false,
            };
            Some((parser.parse_message()?, parser.has_doubled_apostrophe))
        })?;
        atoms.iter().find_map(Atom::as_argument)?;
        let mut expander = Expander { variants: Vec::new(), atom_budget };
        let expansion = expander.expand_message(&atoms);
        let escaping = if has_doubled_apostrophe { Escaping::DoubledApostrophes } else { Escaping::Minimal };
        Some(Self { line: passage.line, atoms, escaping, variants: expander.variants, expansion })
    }

    pub fn heap_bytes(&self) -> usize {
        self.variants.iter().chain([&self.atoms]).map(|atoms| size_of_val(&atoms[..])).sum()
    }

    /// Iterates over the texts to translate, in which placeholders are objects.
    pub fn iter_variants(&self) -> impl Iterator<Item = Passage> {
        self.variants.iter().map(|variant| convert_to_passage(variant, self.line))
    }

    /// Returns the message with `translations` of its variants. `report_lost_number` gets the index of each variant whose
    /// translation lacks the sample number.
    pub fn assemble(&self, translations: Vec<Passage>, mut report_lost_number: impl FnMut(usize)) -> Passage {
        let mut output = Passage::new(self.line, "");
        if self.iter_variants().zip(&translations).all(|(variant, translation)| variant.text == translation.text) {
            write_atoms(&self.atoms, None, Escaping::None, &mut output);
            return output;
        }
        let convert_translation = |(index, (variant, translation)): (usize, (&Vec<Atom>, Passage))| {
            let (atoms, has_number) = convert_from_passage(variant, &translation);
            if !has_number {
                report_lost_number(index);
            }
            atoms
        };
        let translations: Vec<_> =
            self.variants.iter().zip(translations).enumerate().map(convert_translation).collect();
        write_atoms(&self.expansion.build_message(&translations), None, self.escaping, &mut output);
        output
    }
}

/// The digits that the model reads for the `#` at `index`. They occur only once in the text of `variant`.
fn format_sample(variant: &[Atom], index: usize) -> Option<String> {
    let get_sample = |atom: &Atom| if let Atom::Number(number) = atom { number.sample } else { None };
    let sample = get_sample(&variant[index])?;
    let is_digit = |atom: &Atom| atom.as_character().is_some_and(|c| c.is_ascii_digit());
    // Only one number is unambiguous in a translation.
    let is_first = variant[..index].iter().rev().all(|atom| get_sample(atom).is_none());
    (is_first && !variant.iter().any(is_digit)).then(|| sample.to_string())
}

fn convert_to_passage(variant: &[Atom], line: usize) -> Passage {
    let mut passage = Passage::new(line, "");
    for (index, atom) in variant.iter().enumerate() {
        match (atom, atom.as_character(), format_sample(variant, index)) {
            (_, Some(character), _) => passage.text.push(character),
            (_, _, Some(digits)) => passage.text += &digits,
            (Atom::Marker(marker), ..) => push_marker(&mut passage, marker),
            _ => push_marker(&mut passage, &create_placeholder_marker(index)),
        }
    }
    passage
}

fn create_placeholder_marker(index: usize) -> Marker {
    let start = PLACEHOLDER_MARKUP_START + index;
    Marker { offset: 0, kind: MarkerKind::Object, markup: start..start }
}

/// Converts the `translation` of `variant` to atoms, and returns whether it has the sample number. Without that number
/// the result is `variant` itself, unless the number is 1, which a translation may spell out.
fn convert_from_passage(variant: &[Atom], translation: &Passage) -> (Vec<Atom>, bool) {
    let mut atoms = convert_to_atoms(translation, |marker| {
        let placeholder =
            marker.markup.start.checked_sub(PLACEHOLDER_MARKUP_START).and_then(|index| variant.get(index));
        placeholder.cloned().unwrap_or_else(|| create_marker_atom(marker))
    });
    if let Some((index, digits)) = (0..variant.len()).find_map(|index| Some((index, format_sample(variant, index)?))) {
        let digits: Vec<_> = digits.chars().map(Atom::Character).collect();
        let Some(start) = atoms.windows(digits.len()).position(|window| window == digits) else {
            return (if digits == [Atom::Character('1')] { atoms } else { variant.to_vec() }, false);
        };
        atoms.splice(start..start + digits.len(), [variant[index].clone()]);
    }
    (atoms, true)
}
