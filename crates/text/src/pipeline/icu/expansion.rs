//! Expands a message into the whole sentences that it can produce, and factors their translations into a message.

use std::sync::Arc;

use super::syntax::{Argument, Atom, Branch, count_atoms, is_balanced};
use crate::MarkerKind;

/// The arguments of one sentence are combined only if that gives at most this many variants.
const MAX_COMBINED_VARIANTS: usize = 36;
const SENTENCE_TERMINATORS: &str = ".!?…。！？";
/// A shorter word before a period may be an abbreviation.
const MIN_FULL_WORD_LENGTH: usize = 4;

/// How the translations of the variants form a message.
pub(super) enum Expansion {
    /// An index in [`Expander::variants`].
    Variant(usize),
    Sequence(Vec<Expansion>),
    /// Each of `branches` has the text before and after `argument`, which is `context`.
    Choice {
        argument: Arc<Argument>,
        context: [Vec<Atom>; 2],
        branches: Vec<Expansion>,
    },
}

pub(super) struct Expander {
    /// Texts without `plural` or `select` arguments.
    pub variants: Vec<Vec<Atom>>,
    /// The number of atoms that copies of context may still have.
    pub atom_budget: usize,
}

impl Expander {
    pub fn expand_message(&mut self, atoms: &[Atom]) -> Expansion {
        if atoms.iter().all(|atom| atom.as_argument().is_none()) {
            // An added plural category often equals a branch shortly before or after it.
            let mut recent_indices = (0..self.variants.len()).rev().take(MAX_COMBINED_VARIANTS);
            return Expansion::Variant(recent_indices.find(|&index| self.variants[index] == atoms).unwrap_or_else(
                || {
                    self.variants.push(atoms.to_vec());
                    self.variants.len() - 1
                },
            ));
        }
        Expansion::Sequence(split_sentences(atoms).into_iter().map(|sentence| self.expand_sentence(sentence)).collect())
    }

    fn expand_sentence(&mut self, atoms: &[Atom]) -> Expansion {
        let mut arguments = atoms.iter().enumerate().filter_map(|(index, atom)| Some((index, atom.as_argument()?)));
        let Some((index, argument)) = arguments.next() else { return self.expand_message(atoms) };
        let context = [&atoms[..index], &atoms[index + 1..]];
        let cost = context.map(count_atoms).iter().sum::<usize>() * argument.branches.len();
        let can_move_context = atoms.len() == 1
            || cost <= self.atom_budget
                && (arguments.next().is_none() || count_variants(atoms) <= MAX_COMBINED_VARIANTS)
                && is_balanced(atoms)
                && !atoms.iter().any(|atom| matches!(atom, Atom::Number(number) if number.name.is_none()));
        if !can_move_context {
            let pieces = atoms.chunk_by(|a, b| a.as_argument().is_none() && b.as_argument().is_none());
            return Expansion::Sequence(pieces.map(|piece| self.expand_sentence(piece)).collect());
        }
        self.atom_budget -= cost;
        let expand_branch = |branch: &Branch| self.expand_message(&[context[0], &branch.body, context[1]].concat());
        let branches = argument.branches.iter().map(expand_branch).collect();
        Expansion::Choice { argument: argument.clone(), context: context.map(<[Atom]>::to_vec), branches }
    }
}

/// The number of variants of `atoms`. An argument with one branch counts as two, which bounds the recursion.
fn count_variants(atoms: &[Atom]) -> usize {
    let count = |argument: &Arc<Argument>| {
        argument.branches.iter().map(|branch| count_variants(&branch.body)).fold(0, usize::saturating_add).max(2)
    };
    atoms.iter().filter_map(Atom::as_argument).map(count).fold(1, usize::saturating_mul)
}

/// Splits `atoms` at unambiguous sentence boundaries, so that a sentence is not repeated for the arguments of another.
fn split_sentences(atoms: &[Atom]) -> Vec<&[Atom]> {
    let (mut sentences, mut start, mut depth) = (Vec::new(), 0, 0);
    for (index, atom) in atoms.iter().enumerate().skip(1) {
        match atoms[index - 1].get_marker_kind() {
            Some(MarkerKind::Open) => depth += 1,
            Some(MarkerKind::Close) => depth -= 1,
            _ => {}
        }
        let starts_sentence = || {
            let next = atoms[index..].iter().find(|atom| !atom.is_whitespace());
            !next.and_then(Atom::as_character).is_some_and(char::is_lowercase)
        };
        let follows_line_feed = atoms[index - 1] == Atom::Character('\n') && !atom.is_whitespace();
        if depth == 0
            && (follows_line_feed || atom.is_whitespace() && ends_sentence(&atoms[start..index]) && starts_sentence())
        {
            sentences.push(&atoms[std::mem::replace(&mut start, index)..index]);
        }
    }
    sentences.push(&atoms[start..]);
    sentences
}

fn ends_sentence(atoms: &[Atom]) -> bool {
    match atoms.split_last() {
        Some((Atom::Argument(argument), _)) => argument.branches.iter().all(|branch| ends_sentence(&branch.body)),
        Some((Atom::Character('.'), before)) => {
            let is_letter = |atom: &&Atom| atom.as_character().is_some_and(char::is_alphabetic);
            before.iter().rev().take_while(is_letter).count() >= MIN_FULL_WORD_LENGTH
                || before.last().is_some_and(|atom| matches!(atom, Atom::Argument(_) | Atom::Verbatim(_)))
        }
        Some((Atom::Character(last), _)) => SENTENCE_TERMINATORS.contains(*last),
        _ => false,
    }
}

impl Expansion {
    /// Returns the message in which each variant is replaced by the one at its index in `translations`.
    pub fn build_message(&self, translations: &[Vec<Atom>]) -> Vec<Atom> {
        match self {
            Self::Variant(index) => translations[*index].clone(),
            Self::Sequence(expansions) => expansions.iter().flat_map(|e| e.build_message(translations)).collect(),
            Self::Choice { argument, context, branches } => {
                let bodies: Vec<_> = branches.iter().map(|branch| branch.build_message(translations)).collect();
                let [prefix_length, suffix_length] = measure_common_context(&bodies, context);
                let branches = argument.branches.iter().zip(&bodies).map(|(branch, body)| Branch {
                    body: body[prefix_length..body.len() - suffix_length].to_vec(),
                    ..branch.clone()
                });
                let argument =
                    Atom::Argument(Argument { branches: branches.collect(), ..Argument::clone(argument) }.into());
                [&bodies[0][..prefix_length], &[argument], &bodies[0][bodies[0].len() - suffix_length..]].concat()
            }
        }
    }
}

/// Returns the lengths of a prefix and a suffix of all `bodies` that can be written outside the argument. They have at
/// most as many words as the source's `context`.
fn measure_common_context(bodies: &[Vec<Atom>], [prefix, suffix]: &[Vec<Atom>; 2]) -> [usize; 2] {
    let has_source_context = |body: &Vec<Atom>| {
        let inner = body.strip_prefix(&prefix[..]).and_then(|rest| rest.strip_suffix(&suffix[..]));
        inner.is_some_and(is_balanced)
    };
    if bodies.iter().all(has_source_context) {
        return [prefix.len(), suffix.len()];
    }
    let mut available = bodies.iter().map(Vec::len).min().unwrap_or(0);
    [(prefix, false), (suffix, true)].map(|(context, is_suffix)| {
        let get_atom = |body_index: usize, index: usize| {
            let body = &bodies[body_index];
            &body[if is_suffix { body.len() - 1 - index } else { index }]
        };
        // A tag stays in the branch, together with its matching tag.
        let is_movable = |atom: &Atom| match atom {
            Atom::Character(character) => !"<>[]".contains(*character),
            Atom::Marker(marker) if matches!(marker.kind, MarkerKind::Open | MarkerKind::Close) => false,
            Atom::Argument(argument) => {
                context.iter().filter_map(Atom::as_argument).any(|a| a.position == argument.position)
            }
            _ => context.contains(atom),
        };
        let (mut length, mut space_count) = (0, context.iter().filter(|atom| atom.is_whitespace()).count());
        let is_punctuation = |atom: &Atom| atom.as_character().is_some_and(|c| SENTENCE_TERMINATORS.contains(c));
        for index in 0..available {
            let atom = get_atom(0, index);
            if !is_movable(atom) || (1..bodies.len()).any(|body_index| get_atom(body_index, index) != atom) {
                break;
            }
            if atom.as_character().is_some_and(char::is_whitespace) {
                // The marker of a line break precedes its white space, and must not be separated from it.
                let has_line_break = |body: &Vec<Atom>| {
                    is_suffix
                        && body[..body.len() - 1 - index].last().is_some_and(|atom| atom.get_marker_kind().is_some())
                };
                if space_count == 0 || bodies.iter().any(has_line_break) {
                    break;
                }
                (length, space_count) = (index + 1, space_count - 1);
            } else if is_suffix && length == index && is_punctuation(atom) && !context.is_empty() {
                length += 1;
            }
        }
        available -= length;
        length
    })
}
