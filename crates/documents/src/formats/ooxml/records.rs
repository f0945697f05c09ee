//! Collects the records of a part in any order, and edits its attributes and elements.

use std::cmp::Reverse;
use std::ops::Range;

use tolka_text::{Passage, has_letters};

use super::namespace::{decode_content, iter_child_elements};
use crate::formats::strings::is_text;
use crate::formats::xml::{Node, XmlSyntax};
use crate::splice::Syntax;
use crate::storage::PassageStore;

type AddRecord = Box<dyn FnOnce(&mut PassageStore, Range<usize>)>;

#[derive(Default)]
pub(super) struct Records(Vec<(Range<usize>, AddRecord)>);

impl Records {
    pub fn add_passages(&mut self, passages: Vec<Passage>, range: Range<usize>, syntax: impl Syntax) {
        if passages.iter().any(|passage| has_letters(&passage.text)) {
            self.0.push((range, Box::new(move |store, range| store.add_passages(&passages, range, &syntax))));
        }
    }

    pub fn add_replacement(&mut self, range: Range<usize>, text: impl Into<String>) {
        let text = text.into();
        self.0.push((range, Box::new(move |store, range| store.add_replacement(range, text))));
    }

    /// Records that the attribute `name` of `element` is translated, unless it is absent, a file name or an identifier.
    pub fn add_attribute(&mut self, element: Node<'_>, name: &str) {
        if let Some(attribute) = element.find_attribute(name)
            && let Some(value) = attribute.decode_value().filter(|value| is_text(value))
        {
            self.add_passages(vec![Passage::from_text(value)], attribute.value_range, XmlSyntax::Attribute);
        }
    }

    /// Records that the character data of `element` is translated.
    pub fn add_content(&mut self, element: Node<'_>) {
        if let Some(text) = decode_content(element) {
            self.add_passages(vec![Passage::from_text(text)], element.content(), XmlSyntax::Content);
        }
    }

    /// Sets the attribute `name` of `element` to `value`, which needs no escapes. A new attribute gets `prefix`.
    pub fn set_attribute(&mut self, element: Node<'_>, prefix: &str, name: &str, value: &str) {
        match element.find_attribute(name) {
            Some(attribute) if attribute.raw_value == value => {}
            Some(attribute) => self.add_replacement(attribute.value_range, value),
            None => {
                let offset = element.get_attributes_end();
                self.add_replacement(offset..offset, format!(" {prefix}{name}=\"{value}\""));
            }
        }
    }

    /// Inserts `markup` into `parent`, after the last child whose name is one of `predecessors`.
    pub fn insert_child(&mut self, parent: Node<'_>, predecessors: &[&str], markup: &str) {
        if parent.end_tag().is_empty() {
            let end = parent.range().end;
            return self.add_replacement(end - "/>".len()..end, format!(">{markup}</{}>", parent.qualified_name()));
        }
        let previous = iter_child_elements(parent).filter(|child| predecessors.contains(&child.name())).last();
        let offset = previous.map_or(parent.content().start, |child| child.range().end);
        self.add_replacement(offset..offset, markup);
    }

    pub fn into_store(mut self, source: &str) -> PassageStore {
        let mut store = PassageStore::new(if self.0.is_empty() { "" } else { source });
        self.0.sort_by_key(|(range, _)| (range.end, Reverse(range.start)));
        self.0.into_iter().for_each(|(range, add_record)| add_record(&mut store, range));
        store
    }
}
