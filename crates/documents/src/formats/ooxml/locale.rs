//! Changes the language tags and the text direction of a part to those of the target language.

use tolka_text::LanguageTag;

use super::namespace::{
    Namespace, get_namespace, get_parent_name, has_attribute_value, is_enabled, iter_child_elements,
};
use super::records::Records;
use crate::DocumentOptions;
use crate::formats::script_class::ScriptClass;
use crate::formats::xml::Node;

/// The children of `w:pPr` that precede `w:bidi` in the schema.
const BEFORE_BIDI: &str = "pStyle keepNext keepLines pageBreakBefore framePr widowControl numPr suppressLineNumbers \
    pBdr shd tabs suppressAutoHyphens kinsoku wordWrap overflowPunct topLinePunct autoSpaceDE autoSpaceDN";
/// The children of `w:rPr` that precede `w:lang` in the schema.
const BEFORE_LANG: &str = "rStyle rFonts b bCs i iCs caps smallCaps strike dstrike outline shadow emboss imprint \
    noProof snapToGrid vanish webHidden color spacing w kern position sz szCs highlight u effect bdr shd fitText \
    vertAlign rtl cs em";
/// The language tag of text that is in no language.
pub(super) const NO_LANGUAGE: &str = "zxx";

impl ScriptClass {
    /// The attribute of `w:lang` for this class.
    fn get_attribute_name(self) -> &'static str {
        match self {
            Self::Default => "val",
            Self::EastAsian => "eastAsia",
            Self::Complex => "bidi",
        }
    }
}

struct Target {
    tag: String,
    /// The tag with a region, which Office needs to select a dictionary.
    regional_tag: String,
    script: ScriptClass,
}

pub(super) struct Locale {
    target: Option<Target>,
    pub source_script: Option<ScriptClass>,
    pub is_target_right_to_left: bool,
    /// `None` if the source language is unknown.
    is_source_right_to_left: Option<bool>,
}

impl Locale {
    pub fn new(options: &DocumentOptions) -> Self {
        let (source, target) = (options.source_language.as_ref(), options.target_language.as_ref());
        let create_target = |language: &LanguageTag| {
            let full_tag = language.add_likely_subtags();
            // Office distinguishes the scripts of Chinese by region alone.
            let script = language.script().filter(|_| language.language() != "zh");
            let subtags: Vec<_> =
                [Some(language.language()), script, full_tag.region()].into_iter().flatten().collect();
            Target { tag: language.to_string(), regional_tag: subtags.join("-"), script: ScriptClass::new(language) }
        };
        Self {
            target: target.map(create_target),
            source_script: source.map(ScriptClass::new),
            is_target_right_to_left: target.is_some_and(LanguageTag::is_right_to_left),
            is_source_right_to_left: source.map(LanguageTag::is_right_to_left),
        }
    }

    /// Whether right-to-left paragraphs become left-to-right. In a left-to-right source they are quotations, and stay.
    fn removes_right_to_left(&self) -> bool {
        !self.is_target_right_to_left && self.is_source_right_to_left != Some(false)
    }

    /// Records the edits of `element` and its descendants, except for formulas and the old state of revisions.
    pub fn edit_tree(&self, element: Node<'_>, records: &mut Records) {
        let Some(target) = &self.target else { return };
        if matches!(element.name(), "del" | "moveFrom" | "rPrChange" | "pPrChange" | "oMath") {
            return;
        }
        iter_child_elements(element).for_each(|child| self.edit_tree(child, records));
        match get_namespace(element) {
            Namespace::Word => self.edit_word_element(target, element, records),
            Namespace::Drawing => self.edit_drawing_element(target, element, records),
            Namespace::Chart if element.name() == "lang" => {
                records.set_attribute(element, "", "val", &target.regional_tag);
            }
            Namespace::DublinCore if element.name() == "language" && !element.content().is_empty() => {
                records.add_replacement(element.content(), &target.tag);
            }
            _ => {}
        }
    }

    fn edit_word_element(&self, target: &Target, element: Node<'_>, records: &mut Records) {
        let (name, prefix) = (element.name(), element.prefix());
        match name {
            "lang" | "themeFontLang" if !has_attribute_value(element, "val", &[NO_LANGUAGE]) => {
                let attribute_prefix = get_attribute_prefix(element, true);
                let attribute_name = target.script.get_attribute_name();
                records.set_attribute(element, &attribute_prefix, attribute_name, &target.regional_tag);
            }
            "styles" => add_default_language(target, element, records),
            "rPr" if target.script == ScriptClass::Complex => add_complex_script_properties(element, records),
            "cs" if target.script != ScriptClass::Complex && self.source_script != Some(ScriptClass::Default) => {
                records.add_replacement(element.range(), "");
            }
            "bidi" | "rtl" if self.removes_right_to_left() && is_enabled(element) => {
                // The writer sets the direction of each run from its text.
                if name == "bidi" || element.parent().map(get_parent_name) != Some("r") {
                    records.add_replacement(element.range(), "");
                }
            }
            "bidi" if self.is_target_right_to_left && !is_enabled(element) && get_parent_name(element) == "pPr" => {
                records.add_replacement(element.range(), format!("<{prefix}bidi/>"));
            }
            _ => {}
        }
    }

    /// Makes the `w:p` element `paragraph` right-to-left, if the target language is.
    pub fn set_paragraph_direction(&self, paragraph: Node<'_>, records: &mut Records) {
        if !self.is_target_right_to_left {
            return;
        }
        let prefix = paragraph.prefix();
        match paragraph.find_child("pPr") {
            Some(properties) if properties.find_child("bidi").is_some() => {}
            Some(properties) => {
                records.insert_child(properties, &Vec::from_iter(BEFORE_BIDI.split(' ')), &format!("<{prefix}bidi/>"));
            }
            None => records.insert_child(paragraph, &[], &format!("<{prefix}pPr><{prefix}bidi/></{prefix}pPr>")),
        }
    }

    fn edit_drawing_element(&self, target: &Target, element: Node<'_>, records: &mut Records) {
        match element.name() {
            "rPr" | "defRPr" | "endParaRPr" => {
                if element.find_attribute("lang").is_some_and(|attribute| attribute.raw_value != NO_LANGUAGE) {
                    records.set_attribute(element, "", "lang", &target.regional_tag);
                }
            }
            "p" if self.is_target_right_to_left && element.find_child("pPr").is_none() => {
                records.insert_child(element, &[], &format!("<{}pPr rtl=\"1\"/>", element.prefix()));
            }
            name if name.ends_with("pPr") && (name == "pPr" || name.starts_with("lvl")) => {
                let is_right_to_left = match element.find_attribute("rtl") {
                    Some(attribute) => matches!(attribute.raw_value, "1" | "true"),
                    None => self.is_source_right_to_left == Some(true),
                };
                let is_reversed =
                    if is_right_to_left { self.removes_right_to_left() } else { self.is_target_right_to_left };
                if is_reversed {
                    records.set_attribute(element, "", "rtl", if is_right_to_left { "0" } else { "1" });
                    // Unlike Word's, this alignment does not follow the direction.
                    match element.get_attribute("algn").as_deref() {
                        Some("l") => records.set_attribute(element, "", "algn", "r"),
                        Some("r") => records.set_attribute(element, "", "algn", "l"),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
}

/// The text before the local name of a new attribute in the namespace of `element`, on that element or on a new one.
fn get_attribute_prefix(element: Node<'_>, is_existing_element: bool) -> String {
    if !element.prefix().is_empty() {
        return element.prefix().into();
    }
    // An attribute cannot use the default namespace.
    let is_declared = is_existing_element && element.find_attribute("xmlns:w").is_some();
    if is_declared { "w:".into() } else { format!("xmlns:w=\"{}\" w:", element.namespace()) }
}

/// Adds `w:lang` to the default run properties in `styles` if they lack it.
fn add_default_language(target: &Target, styles: Node<'_>, records: &mut Records) {
    let (mut parent, mut missing_names) = (styles, &["docDefaults", "rPrDefault", "rPr", "lang"][..]);
    while let Some(child) = missing_names.first().and_then(|name| parent.find_child(name)) {
        (parent, missing_names) = (child, &missing_names[1..]);
    }
    let Some((_, ancestor_names)) = missing_names.split_last() else { return };
    let (prefix, attribute) =
        (parent.prefix(), get_attribute_prefix(parent, false) + target.script.get_attribute_name());
    let language = format!("<{prefix}lang {attribute}=\"{}\"/>", target.regional_tag);
    let markup =
        ancestor_names.iter().rfold(language, |inner, name| format!("<{prefix}{name}>{inner}</{prefix}{name}>"));
    records.insert_child(parent, &Vec::from_iter(BEFORE_LANG.split(' ')), &markup);
}

/// Copies bold, italic and font size to their complex script counterparts, which alone apply to such a script.
fn add_complex_script_properties(properties: Node<'_>, records: &mut Records) {
    for (name, counterpart) in [("b", "bCs"), ("i", "iCs"), ("sz", "szCs")] {
        let Some(property) = properties.find_child(name).filter(|_| properties.find_child(counterpart).is_none())
        else {
            continue;
        };
        let attributes: String = property
            .attributes()
            .filter(|attribute| !attribute.raw_value.contains('"'))
            .map(|attribute| format!(" {}=\"{}\"", attribute.qualified_name, attribute.raw_value))
            .collect();
        let end = property.range().end;
        records.add_replacement(end..end, format!("<{}{counterpart}{attributes}/>", property.prefix()));
    }
}
