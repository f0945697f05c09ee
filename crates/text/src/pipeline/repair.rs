//! Enforces the invariants of a translated part that no single sentence can.

use std::collections::HashMap;
use std::ops::Range;

use super::Part;
use super::literals::{Literals, find_partners, push_marker, push_text, split_at_markers};
use crate::{Marker, MarkerKind, OBJECT_REPLACEMENT, Passage, find_printf_directives};

/// Returns `translation` of `part` with its directives in order, no emptied pair, and no accidental syntax.
pub(super) fn repair_translation(part: &Part, mut translation: Passage, is_icu_branch: bool) -> Passage {
    let source = &part.passage;
    if translation.text == source.text {
        translation.markers.clone_from(&source.markers);
        return translation;
    }
    if source.markers.iter().any(|marker| marker.kind == MarkerKind::Object) {
        translation = attach_objects(&translation);
    }
    restore_directive_order(source, &part.literals, &mut translation);
    let mut edits = Vec::new();
    // An apostrophe before a brace starts quoted text in ICU syntax. The typographic one does not, in any syntax.
    if source.text.contains('{') && !source.text.contains("'{") {
        let offsets = translation.text.match_indices("'{").map(|(offset, _)| offset);
        let elisions = offsets.filter(|&offset| translation.text[..offset].ends_with(char::is_alphabetic));
        edits.extend(elisions.map(|offset| (offset..offset + 1, "’")));
    }
    if (is_icu_branch || !part.literals.is_empty()) && !source.text.contains('<') {
        edits.extend(translation.text.match_indices('<').map(|(offset, _)| (offset..offset + 1, "< ")));
    }
    if !edits.is_empty() {
        edits.sort_by_key(|(range, _)| range.start);
        translation = translation.apply_edits(&edits).0;
    }
    fill_empty_pairs(source, translation)
}

/// Moves each U+FFFC to its marker, from which it is separated if the pair around it could not follow it.
fn attach_objects(passage: &Passage) -> Passage {
    let mut attached = Passage { needs_review: passage.needs_review, ..Passage::new(passage.line, "") };
    for (text, marker) in split_at_markers(passage) {
        push_text(&mut attached, text);
        marker.into_iter().for_each(|marker| push_marker(&mut attached, marker));
    }
    attached
}

/// Finds the format specifiers that a program fills by their position.
fn find_positional_directives(text: &str) -> Vec<Range<usize>> {
    let is_positional = |range: &Range<usize>| {
        let directive = &text[range.clone()];
        // In a URL, `%20d` is an escaped space followed by `d`.
        let is_escape = directive.as_bytes().get(1..3).is_some_and(|code| code.iter().all(u8::is_ascii_hexdigit));
        directive != "%%" && !directive.contains(['$', '(']) && !is_escape
    };
    let mut ranges: Vec<_> = find_printf_directives(text).filter(is_positional).collect();
    ranges.extend(text.match_indices("{}").map(|(offset, braces)| offset..offset + braces.len()));
    ranges.sort_by_key(|range| range.start);
    ranges
}

/// If a tag with a positional directive has moved across another directive, puts all markers in source order.
fn restore_directive_order(source: &Passage, literals: &Literals, translation: &mut Passage) {
    let has_directive = |marker: &Marker| {
        literals.get_literal(marker).is_some_and(|literal| !find_positional_directives(&literal.text).is_empty())
    };
    if !source.markers.iter().any(has_directive) {
        return;
    }
    let list_order = |passage: &Passage| {
        let directives = find_positional_directives(&passage.text);
        let locate = |marker: &Marker| (marker.markup.start, directives.partition_point(|d| d.end <= marker.offset));
        passage.markers.iter().filter(|marker| has_directive(marker)).map(locate).collect::<Vec<_>>()
    };
    // The directives and objects in the text are the slots, which are filled again in source order.
    let list_slots = |text: &str| {
        let mut slots = find_positional_directives(text);
        slots.extend(text.match_indices(OBJECT_REPLACEMENT).map(|(offset, object)| offset..offset + object.len()));
        slots.sort_by_key(|slot| slot.start);
        slots
    };
    if list_order(source) == list_order(translation) {
        return;
    }
    let (source_slots, slots) = (list_slots(&source.text), list_slots(&translation.text));
    if slots.len() != source_slots.len() {
        *translation = Passage { needs_review: true, ..source.clone() };
        return;
    }
    let edits: Vec<_> = slots.into_iter().zip(source_slots.iter().map(|slot| &source.text[slot.clone()])).collect();
    let (edited, slots) = translation.apply_edits(&edits);
    let offsets: HashMap<_, _> = edited.markers.iter().map(|marker| (marker.markup.clone(), marker.offset)).collect();
    let (mut markers, mut offset) = (source.markers.clone(), 0);
    for marker in &mut markers {
        let slot_index = source_slots.partition_point(|slot| slot.end <= marker.offset);
        let max_offset = slots.get(slot_index).map_or(edited.text.len(), |slot| slot.start);
        offset = offset.max(offsets.get(&marker.markup).copied().unwrap_or(0));
        if marker.kind == MarkerKind::Object {
            offset = max_offset;
        } else if has_directive(marker) {
            offset = offset.clamp(slot_index.checked_sub(1).map_or(0, |index| slots[index].end), max_offset);
        }
        marker.offset = offset;
    }
    for marker in markers.iter_mut().rev() {
        offset = offset.min(marker.offset);
        marker.offset = offset;
    }
    *translation = Passage { markers, needs_review: true, ..edited };
}

/// Iterates over the pairs of `passage` as the index of the opening marker and the text inside, inner pairs first.
fn iter_pairs(passage: &Passage) -> impl Iterator<Item = (usize, &str)> {
    let partners = find_partners(passage.markers.iter().map(|marker| marker.kind));
    passage.markers.iter().zip(partners).filter(|(marker, _)| marker.kind == MarkerKind::Close).filter_map(
        |(close, open_index)| Some((open_index?, passage.text.get(passage.markers[open_index?].offset..close.offset)?)),
    )
}

/// Copies a source word into each pair that had words and got no text, since the translation has too few characters.
fn fill_empty_pairs(source: &Passage, translation: Passage) -> Passage {
    let is_empty = |text: &str| text.trim_start().is_empty();
    if !iter_pairs(&translation).any(|(_, text)| is_empty(text)) {
        return translation;
    }
    // A second copy of a placeholder would break a format string.
    let find_word = |text: &'_ str| {
        let words = text.split(|c: char| c.is_whitespace() || c == OBJECT_REPLACEMENT);
        let mut words = words.filter(|word| !word.contains(['%', '{', '}', '<', '>', '$']));
        words.find(|word| word.contains(char::is_alphanumeric)).map(String::from)
    };
    let source_texts: HashMap<_, _> =
        iter_pairs(source).map(|(index, text)| (&source.markers[index].markup, text)).collect();
    let (mut fillers, mut last_filled_index) = (HashMap::new(), None);
    for (index, _) in iter_pairs(&translation).filter(|(_, text)| is_empty(text)) {
        let word = source_texts.get(&translation.markers[index].markup).and_then(|text| find_word(text));
        // The word in an inner pair also fills the pairs around it.
        if let Some(word) = word.filter(|_| last_filled_index.is_none_or(|filled_index| filled_index < index)) {
            fillers.insert(index, word);
            last_filled_index = Some(index);
        }
    }
    if fillers.is_empty() {
        return translation;
    }
    let mut filled = Passage { needs_review: true, ..Passage::new(translation.line, "") };
    for (index, (text, marker)) in split_at_markers(&translation).enumerate() {
        push_text(&mut filled, text);
        let word = fillers.get(&index);
        filled.text.extend((word.is_some() && filled.text.ends_with(char::is_alphanumeric)).then_some(' '));
        marker.into_iter().for_each(|marker| push_marker(&mut filled, marker));
        filled.text.extend(word.map(String::as_str));
    }
    filled
}
