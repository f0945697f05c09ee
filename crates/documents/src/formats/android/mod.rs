//! Android string resources: `string`, `string-array` and `plurals`.

mod content;
mod syntax;

use tolka_text::{DocumentError, PluralCategory, PluralMapping, PluralRuleType, find_printf_directives};

use self::content::ContentParser;
use self::syntax::UnformattedString;
use super::plural_forms::{CountSubstitutions, PluralEdits, PluralForm, PluralLayout, parse_with_counted_singulars};
use super::xml::{Node, XmlTree};
use crate::DocumentOptions;
use crate::storage::PassageStore;

const PLURAL_LAYOUT: PluralLayout = PluralLayout { separator: "", removes_unused: true };
/// A single lowercase word in a resource with such a name is the key or the stored value of a preference.
const IDENTIFIER_NAME_SUFFIXES: [&str; 5] = ["_key", "_keys", "_value", "_values", "Values"];

pub(crate) fn parse_android(source: &str, options: &DocumentOptions) -> Result<PassageStore, DocumentError> {
    parse_with_counted_singulars(source, |source| parse_resources(source, options))
}

fn parse_resources(
    source: &str,
    options: &DocumentOptions,
) -> Result<(PassageStore, CountSubstitutions), DocumentError> {
    let (tree, mut substitutions) = (XmlTree::parse(source)?, Vec::new());
    let (root, mut storage) = (tree.root(), PassageStore::new(source));
    if root.name() != "resources" {
        let reason = format!("not an Android resource file: the root element is <{}>, not <resources>", root.name());
        return Err(root.create_error(reason));
    }
    if !is_translatable(root) {
        return Ok((storage, substitutions));
    }
    let target = options.target_language.as_ref();
    if let Some((attribute, target)) = root.find_attribute("tools:locale").zip(target) {
        storage.add_replacement(attribute.value_range, target.language());
    }
    let mapping =
        target.map(|target| PluralMapping::new(options.source_language.as_ref(), target, PluralRuleType::Cardinal));
    for resource in root.children().filter(|&resource| is_translatable(resource)) {
        let name = resource.get_attribute("name").unwrap_or_default();
        let items = resource.children().filter(|&item| item.name() == "item" && is_translatable(item));
        let mut add_value = |element| add_value(source, &mut storage, element, &name);
        match (resource.name(), resource.get_attribute("type").as_deref()) {
            ("string", _) | ("item", Some("string")) => add_value(resource)?,
            ("string-array", _) => items.into_iter().try_for_each(add_value)?,
            ("plurals", _) => {
                items.clone().try_for_each(add_value)?;
                let forms = items.map(parse_plural_form).collect::<Result<Vec<_>, _>>()?;
                let mut edits = PluralEdits::default();
                if let Some(mapping) = &mapping {
                    substitutions.extend(edits.add_message(source, &forms, mapping, PLURAL_LAYOUT));
                }
                edits.finish(resource.range(), &mut storage);
            }
            _ => {}
        }
    }
    Ok((storage, substitutions))
}

fn is_translatable(element: Node<'_>) -> bool {
    // Older sources of Android itself use `translate`.
    ["translatable", "translate"].iter().all(|name| element.get_attribute(name).is_none_or(|value| value != "false"))
}

/// Records the content of `element`, which is a value of the resource `name`.
fn add_value(source: &str, storage: &mut PassageStore, element: Node<'_>, name: &str) -> Result<(), DocumentError> {
    let text = element.collect_text();
    let value = text.trim_ascii();
    let is_reference = value.starts_with(['@', '?']) && !value.contains(char::is_whitespace);
    let is_identifier = value.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
        && (name.starts_with("pref_key") || IDENTIFIER_NAME_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)));
    if value.is_empty() || is_reference || is_identifier {
        return Ok(());
    }
    // Java also has flags and conversions that C lacks, as in `%,d` and `%1$tY`.
    let is_formatted = value.contains('%')
        && (find_printf_directives(value).next().is_some() || value.contains("%1$") || value.contains("%,"));
    ContentParser::add_element(source, storage, element, is_formatted)?;
    let is_string = element.parent().is_some_and(|parent| parent.name() == "resources");
    if is_string && !is_formatted && element.find_attribute("formatted").is_none() {
        storage.add_passages(&[], element.content().start - 1..element.content().end, &UnformattedString);
    }
    Ok(())
}

fn parse_plural_form(item: Node<'_>) -> Result<PluralForm, DocumentError> {
    let form = item.find_attribute("quantity").and_then(|quantity| {
        let category = PluralCategory::get_for_cldr_string(quantity.raw_value.trim())?;
        Some(PluralForm {
            category,
            text: item.collect_text(),
            range: item.range(),
            keyword_range: quantity.value_range,
        })
    });
    form.ok_or_else(|| item.create_error("the quantity of an item must be zero, one, two, few, many or other"))
}
