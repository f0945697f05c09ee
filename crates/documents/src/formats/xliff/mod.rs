//! XLIFF 1.2 and 2.x. Each entry without a translation gets a target.

pub(crate) mod entry;
pub(crate) mod inline;
mod target;

use std::ops::Range;

use tolka_text::{DocumentError, LanguageTag, Passage};

use self::entry::{Entry, Scope, Status, is_blank, list_scopes};
use self::inline::{InlineReader, index_segments, is_segment};
use self::target::NewTarget;
use super::xml::{Node, XmlTree};
use crate::DocumentOptions;
use crate::storage::PassageStore;

pub(crate) fn parse_xliff(text: &str, options: &DocumentOptions) -> Result<PassageStore, DocumentError> {
    let (tree, mut storage) = (XmlTree::parse(text)?, PassageStore::new(text));
    for scope in list_scopes(tree.root())? {
        let [source_language, declared] = scope.parse_languages();
        let requested = options.target_language.as_ref();
        // An export of the development language has that as its target language too.
        let is_template = declared.is_some()
            && declared == source_language
            && requested.is_some_and(|requested| Some(requested) != declared.as_ref());
        let language = choose_target_language(&scope, declared.filter(|_| !is_template), requested)?;
        if let Some(language) = language.as_ref().filter(|&tag| Some(tag) != scope.parse_languages()[1].as_ref()) {
            let [_, attribute_name] = scope.get_language_attributes();
            storage.set_xml_attributes(scope.element, &[(attribute_name, Some(&language.to_string()))]);
        }
        let mut entries = scope.list_entries();
        entries.retain(|entry| !entry.source.content().is_empty());
        let is_copy = !entries.is_empty() && entries.iter().all(Entry::is_copy_without_state);
        for entry in entries {
            let source = entry.find_segmented_source().unwrap_or(entry.source);
            let filled_target = entry.target.filter(|&target| !is_blank(target));
            let read_content = |element| InlineReader::read_content(element, entry.preserves_space);
            let (passages, keeps_previous) = match entry.get_status() {
                // The source of a template may be a key, whose text is in the target.
                _ if is_template => (read_content(filled_target.unwrap_or(source)), false),
                _ if is_copy => (read_content(source), false),
                status if status == Status::Untranslated || status == Status::NeedsReview && options.needs_review => {
                    (read_content(source), filled_target.is_some() && !entry.has_copied_target())
                }
                _ => {
                    match filled_target.and_then(|target| read_missing_segments(source, target, entry.preserves_space))
                    {
                        Some(passages) => (passages, false),
                        None => continue,
                    }
                }
            };
            NewTarget { entry, passages, language: language.as_ref(), keeps_previous }.add_to(&mut storage);
        }
    }
    Ok(storage)
}

/// The more specific of the `declared` and the `requested` target language, which must not contradict each other.
fn choose_target_language(
    scope: &Scope<'_>,
    declared: Option<LanguageTag>,
    requested: Option<&LanguageTag>,
) -> Result<Option<LanguageTag>, DocumentError> {
    let (Some(declared), Some(requested)) = (&declared, requested) else { return Ok(declared.or(requested.cloned())) };
    if !declared.is_compatible_with(requested) {
        let [_, attribute_name] = scope.get_language_attributes();
        return Err(scope.element.create_error(format!(
            "the file has {attribute_name}=\"{declared}\", but the requested target language is {requested}"
        )));
    }
    let is_specific = |tag: &LanguageTag| tag.script().or(tag.region()).is_some();
    Ok(Some(if is_specific(requested) && !is_specific(declared) { requested } else { declared }.clone()))
}

/// If some segments of `target` are empty, returns passages that take those from `source` and copy the rest.
fn read_missing_segments(
    source: Node<'_>,
    target: Node<'_>,
    preserves_space: bool,
) -> Option<Vec<(Passage, Range<usize>)>> {
    let mut source_segments = index_segments(source);
    let (mut reader, mut offset) = (InlineReader::new(preserves_space), target.content().start);
    for segment in target.descendants().filter(|&node| is_segment(node) && is_blank(node)) {
        let source_segment = segment.get_attribute("mid").and_then(|id| source_segments.remove(&id));
        if let Some(source_segment) = source_segment.filter(|_| segment.range().start >= offset) {
            reader.add_verbatim(offset..segment.range().start);
            reader.add_segment(source_segment);
            offset = segment.range().end;
        }
    }
    (offset > target.content().start).then(|| {
        reader.add_verbatim(offset..target.content().end);
        reader.finish()
    })
}
