//! The syntax tree of an ICU message, and its conversion to text.

use std::sync::Arc;

use crate::pipeline::literals::{push_marker, split_at_markers};
use crate::{Marker, MarkerKind, OBJECT_REPLACEMENT, Passage};

/// An element of a message or a branch.
#[derive(Clone, PartialEq)]
pub(super) enum Atom {
    Character(char),
    /// `''`, which is displayed as one apostrophe.
    DoubledApostrophe,
    /// A marker of the document. An object includes its U+FFFC.
    Marker(Arc<Marker>),
    /// A simple argument or quoted text, which is copied.
    Verbatim(Arc<Verbatim>),
    Number(Arc<NumberSign>),
    Argument(Arc<Argument>),
}

#[derive(PartialEq)]
pub(super) struct Verbatim {
    /// The index in the message, which distinguishes equal texts.
    pub position: usize,
    pub atoms: Vec<Atom>,
}

/// `#`, the number of the enclosing plural argument.
#[derive(Clone, PartialEq)]
pub(super) struct NumberSign {
    pub position: usize,
    /// The position of the argument whose branch contains it.
    pub owner_position: usize,
    /// The name by which `{name, number}` gives the same number in another argument's branch, if there is one.
    pub name: Option<String>,
    /// The number that the model reads in its place, so that it inflects the words around it.
    pub sample: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ArgumentKind {
    Plural,
    Ordinal,
    Select,
}

/// A `plural`, `selectordinal` or `select` argument.
#[derive(Clone, PartialEq)]
pub(super) struct Argument {
    pub position: usize,
    pub kind: ArgumentKind,
    pub has_offset: bool,
    /// The source text before the white space of the first branch, and after the last branch.
    pub header: Vec<Atom>,
    pub trailer: Vec<Atom>,
    pub branches: Vec<Branch>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Branch {
    /// The white space before and after the selector.
    pub padding: [Vec<Atom>; 2],
    pub selector: String,
    pub body: Vec<Atom>,
}

impl Atom {
    pub fn as_character(&self) -> Option<char> {
        match self {
            Self::Character(character) => Some(*character),
            Self::DoubledApostrophe => Some('\''),
            _ => None,
        }
    }

    pub fn as_argument(&self) -> Option<&Arc<Argument>> {
        if let Self::Argument(argument) = self { Some(argument) } else { None }
    }

    pub fn get_marker_kind(&self) -> Option<MarkerKind> {
        if let Self::Marker(marker) = self { Some(marker.kind) } else { None }
    }

    pub fn is_whitespace(&self) -> bool {
        self.as_character().is_some_and(char::is_whitespace) || self.get_marker_kind() == Some(MarkerKind::LineBreak)
    }
}

/// Converts `passage` to atoms. `convert_marker` gives the atom of each marker.
pub(super) fn convert_to_atoms(passage: &Passage, convert_marker: impl Fn(&Marker) -> Atom) -> Vec<Atom> {
    let atoms = split_at_markers(passage).flat_map(|(text, marker)| {
        text.chars().filter(|&c| c != OBJECT_REPLACEMENT).map(Atom::Character).chain(marker.map(&convert_marker))
    });
    atoms.collect()
}

/// The atom of a marker of the document, which is equal wherever the marker is.
pub(super) fn create_marker_atom(marker: &Marker) -> Atom {
    Atom::Marker(Marker { offset: 0, ..marker.clone() }.into())
}

/// The number of atoms, including nested ones.
pub(super) fn count_atoms(atoms: &[Atom]) -> usize {
    let count_branch = |Branch { padding, selector, body }: &Branch| {
        padding[0].len() + selector.len() + padding[1].len() + count_atoms(body)
    };
    let count = |atom: &Atom| match atom {
        Atom::Argument(argument) => {
            argument.header.len() + argument.branches.iter().map(count_branch).sum::<usize>() + argument.trailer.len()
        }
        Atom::Verbatim(verbatim) => verbatim.atoms.len(),
        _ => 1,
    };
    atoms.iter().map(count).sum()
}

/// Whether `atoms` can be repeated in a document: its pairs are complete in each branch, and it has no barrier.
pub(super) fn is_balanced(atoms: &[Atom]) -> bool {
    let update_depth = |depth: usize, atom: &Atom| match (atom, atom.get_marker_kind()) {
        (_, Some(MarkerKind::Open)) => Some(depth + 1),
        (_, Some(MarkerKind::Close)) => depth.checked_sub(1),
        (_, Some(MarkerKind::Barrier)) => None,
        (Atom::Argument(argument), _) => argument.branches.iter().all(|b| is_balanced(&b.body)).then_some(depth),
        (Atom::Verbatim(verbatim), _) => is_balanced(&verbatim.atoms).then_some(depth),
        _ => Some(depth),
    };
    atoms.iter().try_fold(0, update_depth) == Some(0)
}

/// How the characters of a message are written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Escaping {
    /// They are those of the source.
    None,
    /// An apostrophe is changed only where it would start quoted text.
    Minimal,
    /// Each apostrophe is doubled, as in the source.
    DoubledApostrophes,
}

/// Appends `atoms`, which are the body of a branch of `parent` or else the whole message, to `output`.
pub(super) fn write_atoms(atoms: &[Atom], parent: Option<&Argument>, escaping: Escaping, output: &mut Passage) {
    let is_in_plural = parent.is_some_and(|parent| parent.kind != ArgumentKind::Select);
    // Braces in the source are all syntax, so any in the text come from the model.
    let is_written = |atom: &&Atom| escaping == Escaping::None || !matches!(atom, Atom::Character('{' | '}'));
    let (mut atoms, mut follows_quote) = (atoms.iter().filter(is_written).peekable(), false);
    while let Some(atom) = atoms.next() {
        let start = output.text.len();
        match atom {
            Atom::DoubledApostrophe if escaping == Escaping::None => output.text += "''",
            Atom::Character(character) if escaping == Escaping::None => output.text.push(*character),
            Atom::Character('\'') | Atom::DoubledApostrophe => {
                let precedes_syntax = match atoms.peek() {
                    Some(Atom::Character(next)) => "'#<|".contains(*next),
                    Some(Atom::Marker(marker)) => marker.kind != MarkerKind::Object,
                    Some(_) => true,
                    None => parent.is_some(),
                };
                // Angular and Flutter display a doubled apostrophe as two, whereas all display a typographic one.
                output.text += match escaping {
                    _ if follows_quote => "’",
                    Escaping::DoubledApostrophes => "''",
                    _ if precedes_syntax => "’",
                    _ => "'",
                };
            }
            Atom::Character('#') if is_in_plural => output.text += "'#'",
            Atom::Character(character) => output.text.push(*character),
            Atom::Marker(marker) => push_marker(output, marker),
            Atom::Verbatim(verbatim) => write_atoms(&verbatim.atoms, None, Escaping::None, output),
            Atom::Number(number) => match &number.name {
                Some(name) if parent.map(|parent| parent.position) != Some(number.owner_position) => {
                    output.text.extend(["{", name, ", number}"]);
                }
                _ => output.text.push('#'),
            },
            Atom::Argument(argument) => write_argument(argument, escaping, output),
        }
        follows_quote = output.text.len() > start + 2 && output.text.ends_with('\'');
    }
}

fn write_argument(argument: &Argument, escaping: Escaping, output: &mut Passage) {
    write_atoms(&argument.header, None, Escaping::None, output);
    for Branch { padding, selector, body } in &argument.branches {
        write_atoms(&padding[0], None, Escaping::None, output);
        output.text += selector;
        write_atoms(&padding[1], None, Escaping::None, output);
        output.text.push('{');
        write_atoms(body, Some(argument), escaping, output);
        output.text.push('}');
    }
    write_atoms(&argument.trailer, None, Escaping::None, output);
}
