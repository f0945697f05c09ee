//! YAML. A passage is a string value. Aliases are not expanded, so an anchored value is translated once.

mod locale;
mod plurals;
mod scalar;
mod syntax;

use std::ops::Range;

use granit_parser::{ErrorKind, Event, Parser, Span, StructureStyle};
use tolka_text::{DocumentError, PluralMapping, PluralRuleType};

use self::locale::RootKeys;
use self::plurals::PluralMap;
use self::scalar::Scalar;
use super::strings::is_text_at_key;
use crate::DocumentOptions;
use crate::storage::PassageStore;

/// The maximum nesting depth of block collections, and separately of flow collections.
const MAX_NESTING_DEPTH: usize = 128;

pub(crate) fn parse_yaml(source: &str, options: &DocumentOptions) -> Result<PassageStore, DocumentError> {
    let mut storage = PassageStore::new(source);
    let plural_mapping = (options.target_language.as_ref())
        .map(|target| PluralMapping::new(options.source_language.as_ref(), target, PluralRuleType::Cardinal));
    let mut root_keys = RootKeys::find(source, options)?;
    let is_translated = |key: &str, value: &str| {
        let is_rails_setting = matches!((key, value), ("order", "year" | "month" | "day") | ("round_mode", _));
        !is_rails_setting && is_text_at_key(key, value)
    };
    let mut plural_map = PluralMap::default();
    visit_nodes(source, 0..source.len(), |visit| {
        match visit {
            Visit::Key { key, depth: 1 } => {
                if let Some(new_key) = root_keys.handle_key(key) {
                    plural_map.flush(&mut storage);
                    storage.add_replacement(key.range.clone(), new_key);
                }
            }
            Visit::Key { .. } => {}
            _ if root_keys.is_in_other_locale() => {}
            Visit::CollectionStart { is_mapping } => plural_map.restart(is_mapping, &mut storage),
            Visit::CollectionEnd => plural_map.finish(source, plural_mapping.as_ref(), &mut storage),
            Visit::Value { key, mut value } => {
                value.is_text &= is_translated(key.map_or("", |key| &key.value), &value.value);
                plural_map.add_entry(key, value, &mut storage);
            }
        }
        Ok(())
    })?;
    plural_map.flush(&mut storage);
    Ok(storage)
}

/// Adds the string values in `range` of `source` for which `is_translated(key, value)` holds. It adds nothing if the
/// range is not valid YAML.
pub(crate) fn add_selected_values(
    storage: &mut PassageStore,
    source: &str,
    range: Range<usize>,
    is_translated: impl Fn(&str, &str) -> bool,
) -> Result<(), DocumentError> {
    visit_nodes(source, range.clone(), |_| Ok(()))?;
    visit_nodes(source, range, |visit| {
        if let Visit::Value { key: Some(key), value } = visit
            && is_translated(&key.value, &value.value)
        {
            value.add_record(storage);
        }
        Ok(())
    })
}

/// An event outside complex mapping keys.
enum Visit<'a, 'source> {
    /// `is_mapping` is false for a single pair without braces in a flow sequence, which cannot take further entries.
    CollectionStart {
        is_mapping: bool,
    },
    CollectionEnd,
    /// A key inside `depth` collections.
    Key {
        key: &'a Scalar<'source>,
        depth: usize,
    },
    /// A scalar or an alias, with the key of the innermost mapping entry that contains it.
    Value {
        key: Option<&'a Scalar<'source>>,
        value: Scalar<'source>,
    },
}

/// An open collection.
struct Frame<'source> {
    is_mapping: bool,
    is_flow: bool,
    is_inside_key: bool,
    /// The number of completed child nodes. In a mapping, an even count means that a key follows.
    child_count: usize,
    key: Option<Scalar<'source>>,
}

/// Parses `range` of `source`, and calls `visit` for its nodes in source order.
fn visit_nodes<'source>(
    source: &'source str,
    range: Range<usize>,
    mut visit: impl FnMut(Visit<'_, 'source>) -> Result<(), DocumentError>,
) -> Result<(), DocumentError> {
    let text = source[range.clone()].trim_start_matches('\u{FEFF}');
    let start_offset = range.end - text.len();
    let get_range = |span: &Span| {
        let range = span.byte_range().expect("a string input has byte offsets");
        start_offset + range.start..start_offset + range.end
    };
    let parser_options = granit_parser::options! {
        flow_nesting_limit: MAX_NESTING_DEPTH,
        block_nesting_limit: MAX_NESTING_DEPTH,
    };
    let is_crlf = text.split_once('\n').is_some_and(|(line, _)| line.ends_with('\r'));
    let mut frames = Vec::<Frame<'source>>::new();
    for result in Parser::new_from_str_with_options(text, parser_options) {
        let (event, span) = result.map_err(|error| {
            let reason = match error.kind() {
                ErrorKind::RecursionLimitExceeded => {
                    format!("the YAML is nested deeper than the limit of {MAX_NESTING_DEPTH} levels")
                }
                _ => format!("invalid YAML: {}", error.info()),
            };
            DocumentError::at_offset(source, start_offset + error.marker().byte_offset().unwrap_or(0), reason)
        })?;
        let parent = frames.last();
        let is_key = parent.is_some_and(|frame| frame.is_mapping && frame.child_count.is_multiple_of(2));
        let (is_flow, is_inside_key) = parent.map_or((false, false), |frame| (frame.is_flow, frame.is_inside_key));
        match event {
            Event::MappingStart { style, .. } | Event::SequenceStart { style, .. } => {
                let is_mapping = matches!(event, Event::MappingStart { .. });
                let (is_flow, is_inside_key) = (is_flow || style == StructureStyle::Flow, is_inside_key || is_key);
                if let Some(parent) = frames.last_mut().filter(|_| is_key) {
                    parent.key = None;
                }
                frames.push(Frame { is_mapping, is_flow, is_inside_key, child_count: 0, key: None });
                let has_braces = source[get_range(&span)].starts_with('{');
                visit(Visit::CollectionStart { is_mapping: is_mapping && !is_inside_key && (!is_flow || has_braces) })?;
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                frames.pop();
                visit(Visit::CollectionEnd)?;
            }
            Event::Scalar { .. } | Event::Alias { .. } if is_inside_key => {}
            Event::Scalar { .. } | Event::Alias { .. } => {
                let scalar = Scalar::new(source, event, &span, get_range(&span), is_flow, is_crlf);
                let depth = frames.len();
                if let Some(parent) = frames.last_mut().filter(|_| is_key) {
                    visit(Visit::Key { key: parent.key.insert(scalar), depth })?;
                } else {
                    let key = frames.iter().rfind(|frame| frame.is_mapping).and_then(|frame| frame.key.as_ref());
                    visit(Visit::Value { key, value: scalar })?;
                }
            }
            _ => continue,
        }
        if let Some(parent) = frames.last_mut() {
            parent.child_count += 1;
        }
    }
    Ok(())
}
