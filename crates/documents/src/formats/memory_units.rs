//! Converts the entries of TMX, XLIFF and gettext files into the units of a translation memory.

use std::collections::HashMap;

use tolka_text::{CodeKind, DocumentError, LanguageTag, MarkerKind, MemoryUnit, MemoryVariant};

use super::po;
use super::xliff::entry::{Status, is_blank, list_scopes};
use super::xliff::inline::{InlineReader, index_segments, is_segment};
use super::xml::{Node, NodeKind, XmlTree};
use crate::splice::{PassagePart, split_at_markers};

pub(crate) fn list_catalog_units(text: &str) -> Result<Vec<MemoryUnit>, DocumentError> {
    let po::CatalogTranslations { language, pairs } = po::list_translations(text)?;
    let create_unit = |(source, target)| MemoryUnit {
        variants: vec![MemoryVariant::new(None, source), MemoryVariant::new(language.clone(), target)],
    };
    Ok(pairs.into_iter().map(create_unit).collect())
}

pub(crate) fn list_xml_units(text: &str) -> Result<Vec<MemoryUnit>, DocumentError> {
    let tree = XmlTree::parse(text)?;
    match tree.root().name() {
        "tmx" => Ok(list_tmx_units(tree.root())),
        "xliff" => list_xliff_units(tree.root()),
        name => Err(tree.root().create_error(format!("the root element is {name}, but expected tmx or xliff"))),
    }
}

fn list_tmx_units(root: Node<'_>) -> Vec<MemoryUnit> {
    // Canonicalizing a tag is slow, and a file has few distinct ones.
    let mut languages = HashMap::new();
    let mut parse_language = |element: Node<'_>, name| {
        let tag = &root.source()[element.find_attribute(name)?.value_range];
        languages.entry(tag).or_insert_with(|| LanguageTag::parse(tag)).clone()
    };
    let default_source_language = root.find_child("header").and_then(|header| parse_language(header, "srclang"));
    let mut units = Vec::new();
    for unit in root.descendants().filter(|node| node.name() == "tu") {
        let read_element = |variant: Node<'_>| {
            let segment = variant.find_child("seg").filter(|&segment| !is_blank(segment))?;
            Some(read_variant(segment, Some(parse_language(variant, "lang")?), true, "x"))
        };
        let mut variants: Vec<_> = unit.children().filter_map(read_element).collect();
        let source_language = parse_language(unit, "srclang").or_else(|| default_source_language.clone());
        variants.sort_by_key(|variant| variant.language != source_language);
        variants.shrink_to_fit();
        units.extend((variants.len() > 1).then_some(MemoryUnit { variants }));
    }
    units
}

fn list_xliff_units(root: Node<'_>) -> Result<Vec<MemoryUnit>, DocumentError> {
    let mut units = Vec::new();
    for scope in list_scopes(root)? {
        let ([source_language, target_language], entries) = (scope.parse_languages(), scope.list_entries());
        if entries.iter().all(|entry| entry.is_copy_without_state()) {
            continue;
        }
        for entry in entries.into_iter().filter(|entry| entry.get_status() == Status::Translated) {
            let Some(target) = entry.target else { continue };
            let source_segments = entry.find_segmented_source().map(index_segments).unwrap_or_default();
            let find_pair = |segment| Some((*source_segments.get(&Node::get_attribute(segment, "mid")?)?, segment));
            let mut pairs: Vec<_> =
                target.descendants().filter(|&node| is_segment(node)).filter_map(find_pair).collect();
            pairs.extend(pairs.is_empty().then_some((entry.source, target)));
            // In XLIFF 1, the language may be declared on each target instead.
            let target_language =
                target_language.clone().or_else(|| LanguageTag::parse(&target.get_attribute("xml:lang")?));
            for (source, target) in pairs.into_iter().filter(|&(source, target)| !is_blank(source) && !is_blank(target))
            {
                let variants = [(source, &source_language), (target, &target_language)]
                    .map(|(element, language)| read_variant(element, language.clone(), entry.preserves_space, "id"));
                units.push(MemoryUnit { variants: variants.into() });
            }
        }
    }
    Ok(units)
}

/// Reads the content of `element`, whose codes correspond to those of other variants by the attribute `id_name`.
fn read_variant(
    element: Node<'_>,
    language: Option<LanguageTag>,
    preserves_space: bool,
    id_name: &str,
) -> MemoryVariant {
    // The end tag of an element such as `<x/>` is empty, and must not hide the tag after it.
    let elements = element.descendants().filter(|&node| node.kind() == NodeKind::Element && !is_segment(node));
    let tags = elements.flat_map(|code| [(code.start_tag(), code), (code.end_tag(), code)]);
    let codes: HashMap<_, _> = tags.filter(|(tag, _)| !tag.is_empty()).map(|(tag, code)| (tag.start, code)).collect();
    let (mut variant, mut open_ids) = (MemoryVariant::new(language, ""), Vec::new());
    for (passage, _) in InlineReader::read_content(element, preserves_space) {
        for part in split_at_markers(&passage) {
            let marker = match part {
                PassagePart::Text(text) => {
                    variant.text += text;
                    continue;
                }
                PassagePart::Marker(marker) => marker,
            };
            let Some(&code) = codes.get(&marker.markup.start).filter(|_| !marker.markup.is_empty()) else { continue };
            let mut id = code.get_attribute(id_name).unwrap_or_default();
            let content = match code.get_attribute("equiv-text").or_else(|| code.get_attribute("disp")) {
                Some(content) => content.into_owned(),
                None if marker.markup == code.range() => code.collect_text(),
                None => String::new(),
            };
            let kind = match marker.kind {
                MarkerKind::Open => {
                    open_ids.push(id.clone());
                    CodeKind::Open
                }
                MarkerKind::Close => {
                    id = open_ids.pop().unwrap_or_default();
                    CodeKind::Close
                }
                _ => CodeKind::Standalone,
            };
            variant.push_code(kind, id, content);
            // The passage of a document has white space after a line break too.
            variant
                .text
                .extend(passage.text[marker.offset..].chars().next().filter(|_| marker.kind == MarkerKind::LineBreak));
        }
    }
    variant
}
