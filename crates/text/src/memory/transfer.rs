//! Builds the translation of a segment from a unit, with the segment's own markers and placeholders.

use super::MemoryVariant;
use super::coded_text::{CodedText, is_equal_after_normalization};
use crate::pipeline::has_icu_argument;
use crate::pipeline::literals::{find_partners, push_marker, push_text, split_at_markers};
use crate::prose::project_without_attention;
use crate::{LINE_BREAKS, Marker, MarkerKind, OBJECT_REPLACEMENT, Passage};

/// How closely the source of a unit fits a segment, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    /// Some markers of the segment have no code in the unit.
    Projected,
    /// Each marker has a code.
    Mapped,
    /// The texts are equal, including their tags and placeholders.
    Literal,
}

/// Returns the `target` of a unit as a translation of `segment`, or `None` if its `source` does not match.
pub(super) fn transfer_match(
    segment: &Passage,
    coded_segment: &CodedText,
    [source, target]: [&MemoryVariant; 2],
) -> Option<(Fit, Passage)> {
    if segment.markers.is_empty()
        && source.format_with_codes().is_some_and(|text| is_equal_after_normalization(&text, &segment.text))
        && let Some(text) = target.format_with_codes()
    {
        return Some((Fit::Literal, adopt_whitespace(segment, &Passage::from_text(text))));
    }
    let (coded_source, coded_target) = (CodedText::from_variant(source), CodedText::from_variant(target));
    if coded_source.key != coded_segment.key || !has_same_spacing(coded_segment, &coded_source) {
        return None;
    }
    let segment_indices = match_source_codes(coded_segment, &coded_source)?;
    let source_indices = match_target_codes([(source, &coded_source), (target, &coded_target)]);

    // Here the `markup` of a marker starts at its index in `coded_segment`.
    let mut indexed = coded_segment.passage.clone();
    indexed.markers.iter_mut().enumerate().for_each(|(index, marker)| marker.markup = index..index);
    let (mut translation, mut needs_space) = (Passage::default(), false);
    for (index, (text, marker)) in split_at_markers(&coded_target.passage).enumerate() {
        let text = text.trim_start_matches(OBJECT_REPLACEMENT);
        translation.text.extend((std::mem::take(&mut needs_space) && !text.starts_with([' ', '\n'])).then_some(' '));
        push_text(&mut translation, text);
        if marker.is_none() {
            break;
        }
        match source_indices[index].and_then(|source_index| segment_indices[source_index]) {
            Some(segment_index) => {
                push_marker(&mut translation, &indexed.markers[segment_index]);
                needs_space = indexed.markers[segment_index].kind == MarkerKind::LineBreak;
            }
            None if coded_target.get_placeholder(index).is_some() => return None,
            None => {}
        }
    }
    let (fit, mut translation) = complete_markers(&indexed, adopt_whitespace(&indexed, &translation))?;
    for marker in &mut translation.markers {
        marker.markup = coded_segment.passage.markers[marker.markup.start].markup.clone();
    }
    let mut translation = coded_segment.literals.restore(translation);
    translation
        .markers
        .iter_mut()
        .for_each(|marker| marker.markup = segment.markers[marker.markup.start].markup.clone());
    Some((fit, translation))
}

/// The key ignores white space next to punctuation. That may differ only where a standalone code hides it.
fn has_same_spacing(segment: &CodedText, source: &CodedText) -> bool {
    source.passage.text.contains(OBJECT_REPLACEMENT)
        || is_equal_after_normalization(&segment.passage.text, &source.passage.text)
}

/// Gives `translation` the leading and trailing white space of `segment`, and line breaks only if `segment` has some.
fn adopt_whitespace(segment: &Passage, translation: &Passage) -> Passage {
    let find_content = |text: &str| text.len() - text.trim_start().len()..text.trim_end().len();
    let (segment_content, content) = (find_content(&segment.text), find_content(&translation.text));
    if segment_content.is_empty() || content.is_empty() {
        return translation.clone();
    }
    let mut edits = vec![(0..content.start, &segment.text[..segment_content.start])];
    if !segment.text[segment_content.clone()].contains(LINE_BREAKS) {
        let line_breaks = translation.text[content.clone()].match_indices(LINE_BREAKS);
        edits.extend(
            line_breaks.map(|(offset, text)| (content.start + offset..content.start + offset + text.len(), " ")),
        );
    }
    edits.push((content.end..translation.text.len(), &segment.text[segment_content.end..]));
    let mut edited = translation.apply_edits(&edits).0;
    for marker in edited.markers.iter_mut().take_while(|marker| marker.offset == 0) {
        marker.offset = segment_content.start;
    }
    Passage { line: segment.line, ..edited }
}

fn list_partners(passage: &Passage) -> Vec<Option<usize>> {
    find_partners(passage.markers.iter().map(|marker| marker.kind))
}

/// For each marker of a unit's `source`, finds the marker of `segment` at the same position. Returns `None` unless all
/// placeholders correspond.
fn match_source_codes(segment: &CodedText, source: &CodedText) -> Option<Vec<Option<usize>>> {
    let (markers, codes) = (&segment.passage.markers, &source.passage.markers);
    let (partners, code_partners) = (list_partners(&segment.passage), list_partners(&source.passage));
    let mut matches = vec![None; codes.len()];
    // Objects choose first, since a standalone code can also represent other markup.
    let (objects, others): (Vec<_>, Vec<_>) = (0..markers.len()).partition(|&i| markers[i].kind == MarkerKind::Object);
    for index in objects.into_iter().chain(others) {
        let kind = markers[index].kind;
        let is_compatible = |&code: &usize| match (codes[code].kind, source.get_placeholder(code)) {
            _ if matches[code].is_some() => false,
            (_, Some(text)) => {
                kind == MarkerKind::Object && segment.get_placeholder(index).is_none_or(|own| own == text)
            }
            (MarkerKind::Object, _) => !matches.contains(&Some(index)),
            (MarkerKind::Open, _) => {
                let ends = partners[index].zip(code_partners[code]);
                kind == MarkerKind::Open && ends.is_some_and(|(a, b)| segment.positions[a] == source.positions[b])
            }
            (MarkerKind::Close, _) => false,
            (code_kind, _) => code_kind == kind,
        };
        let position = segment.positions[index];
        let first_code = source.positions.partition_point(|&other| other < position);
        match (first_code..codes.len()).take_while(|&code| source.positions[code] == position).find(is_compatible) {
            Some(code) => {
                matches[code] = Some(index);
                code_partners[code].into_iter().for_each(|close| matches[close] = partners[index]);
            }
            None if kind == MarkerKind::Object => return None,
            None => {}
        }
    }
    let is_complete =
        codes.iter().zip(&matches).all(|(code, index)| code.kind != MarkerKind::Object || index.is_some());
    is_complete.then_some(matches)
}

/// For each marker of a unit's target, finds the marker of its source with the same id, or else the same content.
fn match_target_codes([source, target]: [(&MemoryVariant, &CodedText); 2]) -> Vec<Option<usize>> {
    let [source_labels, target_labels] = [source, target].map(|(variant, coded)| {
        let get_label = |(index, marker): (usize, &Marker)| match coded.get_literal(index) {
            Some(text) => (marker.kind, "", text),
            None => {
                (marker.kind, &*variant.codes[marker.markup.start].id, &*variant.codes[marker.markup.start].content)
            }
        };
        coded.passage.markers.iter().enumerate().map(get_label).collect::<Vec<_>>()
    });
    let (source_partners, target_partners) = (list_partners(&source.1.passage), list_partners(&target.1.passage));
    let (mut matches, mut is_used) = (vec![None; target_labels.len()], vec![false; source_labels.len()]);
    for (index, &(kind, id, content)) in target_labels.iter().enumerate() {
        if kind == MarkerKind::Close {
            matches[index] = target_partners[index].and_then(|open| source_partners[matches[open]?]);
            continue;
        }
        // The tag name still identifies a tag whose attributes were translated.
        let get_name =
            |content: &'_ str| content.split(' ').next().filter(|name| name.starts_with('<')).map(String::from);
        let candidates = source_labels.iter().enumerate().filter_map(|(source_index, other)| {
            let similarity = [
                !id.is_empty() && other.1 == id,
                other.2 == content,
                get_name(content).is_some_and(|name| get_name(other.2) == Some(name)),
            ];
            (other.0 == kind && similarity.contains(&true)).then_some((
                similarity[0],
                !is_used[source_index],
                similarity,
                std::cmp::Reverse(source_index),
            ))
        });
        matches[index] = candidates.max().map(|(.., source_index)| source_index.0);
        matches[index].into_iter().for_each(|source_index: usize| is_used[source_index] = true);
    }
    matches
}

/// Adds the markers of `segment` that `translation` lacks. In both, a marker's `markup` starts at its index in `segment`.
fn complete_markers(segment: &Passage, mut translation: Passage) -> Option<(Fit, Passage)> {
    let mut counts = vec![0; segment.markers.len()];
    translation.markers.iter().for_each(|marker| counts[marker.markup.start] += 1);
    // The target of a plural message may have more branches, each with the same placeholders.
    let max_count = if has_icu_argument(&segment.text) { usize::MAX } else { 1 };
    let mut markers_and_counts = segment.markers.iter().zip(&counts);
    if markers_and_counts.any(|(marker, count)| marker.kind == MarkerKind::Object && !(1..=max_count).contains(count)) {
        return None;
    }
    let is_valid =
        |markers: &[Marker]| counts.iter().all(|&count| count <= max_count) && has_same_nesting(segment, markers);
    if !counts.contains(&0) && is_valid(&translation.markers) {
        return Some((Fit::Mapped, translation));
    }
    let projected = project_without_attention(segment, &translation)?;
    let mut merged = translation.markers;
    merged.extend(projected.iter().filter(|marker| counts[marker.markup.start] == 0).cloned());
    merged.sort_by_key(|marker| {
        (marker.offset, marker.kind != MarkerKind::Close, marker.kind == MarkerKind::Object, marker.markup.start)
    });
    translation.markers = if is_valid(&merged) { merged } else { projected };
    Some((Fit::Projected, translation))
}

/// Whether `markers` have the pairs of `segment`, and its barriers and unpaired tags in their order and outside pairs.
fn has_same_nesting(segment: &Passage, markers: &[Marker]) -> bool {
    let (partners, mut open_indices, mut last_barrier) = (list_partners(segment), Vec::new(), None);
    let is_nested = markers.iter().all(|marker| {
        let index = marker.markup.start;
        match (marker.kind, partners[index]) {
            (MarkerKind::Open, Some(_)) => {
                open_indices.push(index);
                true
            }
            (MarkerKind::Close, Some(open_index)) => open_indices.pop() == Some(open_index),
            (MarkerKind::Open | MarkerKind::Close | MarkerKind::Barrier, _) => {
                last_barrier.replace(index) < Some(index) && open_indices.is_empty()
            }
            _ => true,
        }
    });
    is_nested && open_indices.is_empty()
}
