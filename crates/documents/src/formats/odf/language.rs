//! Sets the language and the writing mode in styles.

use tolka_text::LanguageTag;

use super::NAMESPACE_PREFIX;
use crate::DocumentOptions;
use crate::formats::script_class::ScriptClass;
use crate::formats::xml::Node;
use crate::storage::PassageStore;

pub(super) struct LanguageSettings {
    tag: String,
    /// The suffix of the attributes for the script of the language.
    suffix: &'static str,
    language: String,
    /// Spell checkers need a region.
    region: String,
    /// The script and the full tag, if the language and the region do not imply the script.
    script: Option<(String, String)>,
    /// Whether the writing mode becomes right to left, unless it stays as it is.
    is_right_to_left: Option<bool>,
    is_source_right_to_left: bool,
}

impl LanguageSettings {
    pub fn new(options: &DocumentOptions) -> Option<Self> {
        let target = options.target_language.as_ref()?;
        let (full_tag, is_right_to_left) = (target.add_likely_subtags(), target.is_right_to_left());
        let (script, region) = (full_tag.script().unwrap_or("Latn"), full_tag.region().unwrap_or("none"));
        let implied = LanguageTag::parse(&format!("{}-{region}", target.language()));
        let is_script_implied = implied.is_none_or(|tag| tag.add_likely_subtags().script() == full_tag.script());
        let is_direction_kept =
            options.source_language.as_ref().is_some_and(|source| source.is_right_to_left() == is_right_to_left);
        Some(Self {
            tag: target.to_string(),
            suffix: match ScriptClass::new(target) {
                ScriptClass::EastAsian => "-asian",
                ScriptClass::Default if !matches!(script, "Ethi" | "Mong") => "",
                _ => "-complex",
            },
            language: target.language().into(),
            region: region.into(),
            script: (!is_script_implied).then(|| (script.into(), full_tag.to_string())),
            is_right_to_left: (!is_direction_kept).then_some(is_right_to_left),
            is_source_right_to_left: options.source_language.as_ref().is_some_and(LanguageTag::is_right_to_left),
        })
    }

    pub fn tag(&self) -> &str {
        &self.tag
    }

    /// Updates an element such as `style:text-properties`. Only a default style gets attributes that it lacks.
    pub fn set_properties(&self, properties: Node<'_>, formatting_prefix: Option<&str>, storage: &mut PassageStore) {
        let is_default = properties.parent().is_some_and(|style| style.name() == "default-style");
        let list_direction = |is_required| self.list_direction_attributes(properties, is_required, formatting_prefix);
        let attributes = match properties.name() {
            "text-properties" => {
                let language = self.list_language_attributes(properties, is_default, formatting_prefix);
                language.into_iter().chain(self.list_font_attributes(properties)).collect()
            }
            "page-layout-properties" => list_direction(true),
            "paragraph-properties" => list_direction(is_default),
            "section-properties" => list_direction(false),
            // Only a sheet has `display`. Reversing it would require mirroring the coordinates of its shapes.
            "table-properties" if properties.find_attribute("display").is_none() => list_direction(false),
            _ => return,
        };
        let attributes: Vec<_> = attributes.iter().map(|(name, value)| (&**name, *value)).collect();
        storage.set_xml_attributes(properties, &attributes);
    }

    fn list_language_attributes(
        &self,
        properties: Node<'_>,
        is_default: bool,
        formatting_prefix: Option<&str>,
    ) -> Vec<(String, Option<&str>)> {
        let (style_prefix, suffix) = (properties.prefix(), self.suffix);
        let current = properties.find_attribute(&format!("language{suffix}"));
        // The code `zxx` turns off proofing.
        let prefix = match current.filter(|current| is_default || !matches!(current.raw_value, "zxx" | "none")) {
            Some(current) => current.qualified_name.strip_suffix(current.name()),
            None if !is_default => None,
            None if suffix.is_empty() => formatting_prefix,
            None => Some(style_prefix),
        };
        let Some(prefix) = prefix else { return Vec::new() };
        let (script, full_tag) = self.script.as_ref().map(|(script, tag)| (&**script, &**tag)).unzip();
        vec![
            (format!("{prefix}language{suffix}"), Some(&self.language)),
            (format!("{prefix}country{suffix}"), Some(&self.region)),
            (format!("{prefix}script{suffix}"), script),
            (format!("{style_prefix}rfc-language-tag{suffix}"), full_tag),
        ]
    }

    /// Asian and complex scripts have font attributes of their own. Those that are missing get the Western values.
    fn list_font_attributes<'a>(&self, properties: Node<'a>) -> impl Iterator<Item = (String, Option<&'a str>)> {
        ["font-size", "font-style", "font-weight"].into_iter().filter_map(move |name| {
            let value = properties.find_attribute(name).filter(|value| !value.raw_value.contains('"'))?.raw_value;
            let name = [name, self.suffix].concat();
            properties.find_attribute(&name).is_none().then(|| ([properties.prefix(), &name].concat(), Some(value)))
        })
    }

    fn list_direction_attributes(
        &self,
        properties: Node<'_>,
        is_required: bool,
        formatting_prefix: Option<&str>,
    ) -> Vec<(String, Option<&str>)> {
        let Some(is_right_to_left) = self.is_right_to_left else { return Vec::new() };
        let get_value = |name| properties.find_attribute(name).map(|attribute| attribute.raw_value);
        let (is_changed, was_right_to_left) = match get_value("writing-mode") {
            Some("lr-tb" | "lr") => (is_right_to_left, false),
            Some("rl-tb" | "rl") => (!is_right_to_left, true),
            Some("page") => (false, self.is_source_right_to_left),
            None => (is_required && is_right_to_left, self.is_source_right_to_left),
            Some(_) => return Vec::new(),
        };
        let writing_mode = is_changed.then_some(if is_right_to_left { "rl-tb" } else { "lr-tb" });
        // LibreOffice takes `start` for left and `end` for right in either direction, so alignments are made absolute.
        let alignment = match (get_value("text-align"), is_right_to_left) {
            _ if was_right_to_left == is_right_to_left || !is_text_paragraph(properties) => None,
            (Some("left"), _) | (Some("start"), true) => Some("right"),
            (None, true) if is_required => Some("right"),
            (Some("right" | "end"), _) => Some("left"),
            _ => None,
        };
        let attributes =
            [(Some(properties.prefix()), "writing-mode", writing_mode), (formatting_prefix, "text-align", alignment)];
        attributes
            .into_iter()
            .filter_map(|(prefix, name, value)| Some(([prefix?, name].concat(), Some(value?))))
            .collect()
    }
}

/// Whether `properties` are those of paragraphs outside the cells of a sheet, whose columns keep their order.
fn is_text_paragraph(properties: Node<'_>) -> bool {
    let family = properties.parent().and_then(|style| style.get_attribute("family"));
    properties.name() == "paragraph-properties" && family.is_none_or(|family| family != "table-cell")
}

/// The prefix, with its colon, that `root` declares for the namespace that is usually called `fo`.
pub(super) fn find_formatting_prefix(root: Node<'_>) -> Option<String> {
    let declaration = root.attributes().find(|attribute| {
        attribute.qualified_name.starts_with("xmlns:")
            && attribute.raw_value.strip_prefix(NAMESPACE_PREFIX) == Some("xsl-fo-compatible:1.0")
    })?;
    Some(format!("{}:", declaration.name()))
}
