//! JSON message files, including ARB and those of i18next, vue-i18n, FormatJS and browser extensions. Each string value
//! that is text is translated.

mod string;
mod tree;

use std::borrow::Cow;
use std::collections::BTreeMap;

use tolka_text::{DocumentError, LanguageTag, PluralCategory, PluralMapping, PluralRuleType};

use self::string::EscapeStyle;
use self::tree::{JsonNode, JsonTree};
use super::plural_forms::{CountSubstitutions, PluralEdits, PluralForm, PluralLayout, parse_with_counted_singulars};
use super::strings::is_text_at_key;
use crate::DocumentOptions;
use crate::storage::PassageStore;

/// Files in JSON whose strings must not all be translated, each with two keys of its top-level object.
const UNSUPPORTED_DOCUMENTS: [(&str, [&str; 2]); 2] =
    [("a Jupyter notebook", ["cells", "nbformat"]), ("an Xcode string catalog", ["sourceLanguage", "strings"])];
/// The keys that hold the message in a file whose top-level members all describe one message each.
const MESSAGE_KEYS: [&str; 3] = ["message", "string", "translation"];
/// The key that holds the message in a descriptor of FormatJS, at any depth.
const FORMATJS_KEYS: [&str; 1] = ["defaultMessage"];
/// The other keys of a descriptor.
const DESCRIPTOR_KEYS: &str = "character_limit col comment context description developer_comment end example file hash \
    id line meaning notes placeholders start";
const PLURAL_LAYOUT: PluralLayout = PluralLayout { separator: ",", removes_unused: false };

struct JsonParser<'a> {
    source: &'a str,
    storage: PassageStore,
    style: EscapeStyle,
    target_language: Option<&'a LanguageTag>,
    /// For cardinal and for ordinal numbers.
    plural_mappings: Option<[PluralMapping; 2]>,
    substitutions: CountSubstitutions,
}

pub(crate) fn parse_json(source: &str, options: &DocumentOptions) -> Result<PassageStore, DocumentError> {
    parse_with_counted_singulars(source, |source| parse_messages(source, options))
}

fn parse_messages(
    source: &str,
    options: &DocumentOptions,
) -> Result<(PassageStore, CountSubstitutions), DocumentError> {
    let tree = JsonTree::parse(source)?;
    let target_language = options.target_language.as_ref();
    let plural_mappings = target_language.map(|target| {
        [PluralRuleType::Cardinal, PluralRuleType::Ordinal]
            .map(|rule_type| PluralMapping::new(options.source_language.as_ref(), target, rule_type))
    });
    let (storage, style) = (PassageStore::new(source), EscapeStyle::detect(source));
    let mut parser = JsonParser { source, storage, style, target_language, plural_mappings, substitutions: Vec::new() };
    let has_one_root = tree.iter_roots().nth(1).is_none();
    for root in tree.iter_roots() {
        let has_keys = |keys: &[&str]| keys.iter().all(|key| root.find_member(key).is_some());
        if let Some((name, _)) = UNSUPPORTED_DOCUMENTS.iter().find(|(_, keys)| has_keys(keys)) {
            return Err(DocumentError::without_line(format!("it is {name}, which is not supported")));
        }
        let is_descriptor_file = has_one_root && root.is_object() && is_descriptor_file(root);
        parser.add_value(root, "", is_descriptor_file);
    }
    Ok((parser.storage, parser.substitutions))
}

/// Whether the value of `key` is for tools and translators, as ARB's `@key` and JSON Schema's `$ref` are.
fn is_metadata_key(key: &str) -> bool {
    key.starts_with(['@', '$']) && !key.contains(' ') && !key.ends_with('$')
        || key.starts_with("//")
        || key.starts_with('_') && key.to_ascii_lowercase().contains("comment")
}

/// Whether each member of `root` has a message, and most have only notes besides, as in Chrome's `messages.json`.
fn is_descriptor_file(root: JsonNode<'_>) -> bool {
    let members = root.children().filter(|node| node.decode_key().is_some_and(|(key, _)| !is_metadata_key(&key)));
    members.clone().all(|node| find_message(node, &MESSAGE_KEYS).is_some())
        && 2 * members.clone().filter(|&node| is_descriptor(node, &MESSAGE_KEYS)).count() > members.count()
}

/// Whether each key of `object` is one of `message_keys` or of [`DESCRIPTOR_KEYS`].
fn is_descriptor(object: JsonNode<'_>, message_keys: &[&str]) -> bool {
    let is_known = |key: &str| message_keys.contains(&key) || DESCRIPTOR_KEYS.split(' ').any(|known| known == key);
    object.children().all(|child| child.decode_key().is_some_and(|(key, _)| is_known(&key)))
}

fn find_message<'a>(object: JsonNode<'a>, keys: &[&str]) -> Option<JsonNode<'a>> {
    keys.iter().find_map(|key| object.find_member(key)).filter(|message| message.decode_string().is_some())
}

impl JsonParser<'_> {
    /// Records the text in `node`, which is the value of `key` or an element of it. `has_descriptors` applies to its
    /// children.
    fn add_value(&mut self, node: JsonNode<'_>, key: &str, has_descriptors: bool) {
        if let Some(text) = node.decode_string() {
            if is_text_at_key(key, &text) {
                string::add_string(&mut self.storage, self.source, node.value_range(), self.style);
            }
            return;
        }
        if let Some(message) = find_message(node, &FORMATJS_KEYS).filter(|_| is_descriptor(node, &FORMATJS_KEYS)) {
            return self.add_value(message, "", false);
        }
        for child in node.children() {
            match child.decode_key() {
                None => self.add_value(child, key, false),
                Some((key, _)) if key == "@@locale" => self.replace_locale(child),
                Some((key, _)) if is_metadata_key(&key) => {}
                Some(_) if has_descriptors => {
                    self.add_value(find_message(child, &MESSAGE_KEYS).unwrap_or(child), "", false)
                }
                Some((key, _)) => self.add_value(child, &key, false),
            }
        }
        if node.is_object() {
            self.add_plural_forms(node);
        }
    }

    fn replace_locale(&mut self, node: JsonNode<'_>) {
        if let Some(language) = self.target_language.filter(|_| node.decode_string().is_some()) {
            let range = node.value_range();
            self.storage.add_replacement(range.start + 1..range.end - 1, language.to_string().replace('-', "_"));
        }
    }

    /// Adds the plural forms that the target needs to `object`, whose keys are either i18next's `name_one` and
    /// `name_other`, or just the categories.
    fn add_plural_forms(&mut self, object: JsonNode<'_>) {
        let Some([cardinal_mapping, ordinal_mapping]) = &self.plural_mappings else { return };
        let mut messages = BTreeMap::<String, Vec<PluralForm>>::new();
        for (prefix, form) in object.children().filter_map(|member| self.parse_plural_form(member)) {
            messages.entry(prefix).or_default().push(form);
        }
        let mut edits = PluralEdits::default();
        for (prefix, forms) in messages {
            let find_form = |category| forms.iter().find(|form| form.category == category);
            let has_count = |form: &PluralForm| form.text.contains("{{count");
            // A lone `gender_other` is not a plural, and neither is `other` among unrelated keys.
            let is_plural = find_form(PluralCategory::Other)
                .is_some_and(|other| find_form(PluralCategory::One).is_some() || has_count(other))
                && forms.len() <= PluralCategory::all().len()
                && (!prefix.is_empty() || forms.len() == object.children().count());
            if is_plural {
                let mapping = if prefix.ends_with("_ordinal_") { ordinal_mapping } else { cardinal_mapping };
                self.substitutions.extend(edits.add_message(self.source, &forms, mapping, PLURAL_LAYOUT));
            }
        }
        edits.finish(object.value_range(), &mut self.storage);
    }

    /// If the key of `member` ends in a plural category, returns the rest of the key and the form.
    fn parse_plural_form(&self, member: JsonNode<'_>) -> Option<(String, PluralForm)> {
        let (key, key_range) = member.decode_key().filter(|(key, _)| !is_metadata_key(key))?;
        let (prefix, keyword) = key.split_at(key.rfind('_').map_or(0, |underscore| underscore + 1));
        let category = PluralCategory::get_for_cldr_string(keyword)?;
        let before_keyword = self.source[key_range.clone()].trim_end_matches(['"', '\'']).strip_suffix(keyword)?;
        let keyword_start = key_range.start + before_keyword.len();
        let (text, keyword_range) =
            (member.decode_string().map(Cow::into_owned)?, keyword_start..keyword_start + keyword.len());
        Some((prefix.into(), PluralForm { category, text, range: member.range(), keyword_range }))
    }
}
