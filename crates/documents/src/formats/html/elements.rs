//! The stack of open HTML elements, without an allocation for each element.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use super::labels::TagRole;

#[derive(Clone, Copy)]
pub(super) struct ElementState {
    /// Whether its type and its `translate` attribute, or those of its ancestors, allow translation.
    pub is_translatable: bool,
    /// Whether it is in a language other than the source language.
    pub is_foreign: bool,
    /// Whether it inherits the direction of the target language.
    pub has_direction: bool,
    pub role: TagRole,
}

impl ElementState {
    /// The state outside all elements.
    const INITIAL: Self = Self { is_translatable: true, is_foreign: false, has_direction: false, role: TagRole::Span };

    pub fn is_translated(self) -> bool {
        self.is_translatable && !self.is_foreign
    }
}

#[derive(Default)]
pub(super) struct OpenElements {
    /// The concatenated names, outermost first.
    names: String,
    /// For each element, the length of its name and its state.
    elements: Vec<(u32, ElementState)>,
    /// How many elements are open, by the keyed 64-bit hash of their name.
    counts: BTreeMap<u64, u32>,
    hasher: RandomState,
}

impl OpenElements {
    pub fn depth(&self) -> usize {
        self.elements.len()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.counts.contains_key(&self.hasher.hash_one(name))
    }

    /// The state of the innermost element.
    pub fn get_state(&self) -> ElementState {
        self.elements.last().map_or(ElementState::INITIAL, |&(_, state)| state)
    }

    /// The names, innermost first.
    pub fn iter_names(&self) -> impl Iterator<Item = &str> {
        self.elements.iter().rev().scan(self.names.len(), |end, &(length, _)| {
            *end -= length as usize;
            Some(&self.names[*end..*end + length as usize])
        })
    }

    pub fn push(&mut self, name: &str, state: ElementState) {
        self.names += name;
        self.elements.push((name.len().try_into().expect("a tag name is shorter than 4 GiB"), state));
        *self.counts.entry(self.hasher.hash_one(name)).or_default() += 1;
    }

    /// Closes the innermost element.
    pub fn pop(&mut self) {
        let Some((length, _)) = self.elements.pop() else { return };
        let start = self.names.len() - length as usize;
        let hash = self.hasher.hash_one(&self.names[start..]);
        self.names.truncate(start);
        if let Some(count @ 2..) = self.counts.remove(&hash) {
            self.counts.insert(hash, count - 1);
        }
    }

    /// Closes the innermost element with this `name` and those inside it, if one is open.
    pub fn close(&mut self, name: &str) {
        if self.contains(name) {
            let inner_count = self.iter_names().take_while(|&open| open != name).count();
            (0..=inner_count).for_each(|_| self.pop());
        }
    }
}
