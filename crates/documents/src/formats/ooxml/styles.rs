//! Finds the Word styles whose text is not translated.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use super::namespace::{get_child_value, iter_child_elements};
use crate::formats::xml::Node;

/// The ids of the styles for code or for text that must not be translated, and of the styles that are based on them.
#[derive(Default)]
pub(super) struct CodeStyles(HashSet<String>);

impl CodeStyles {
    /// Adds the styles in the `w:styles` element `root`.
    pub fn add_styles(&mut self, root: Node<'_>) {
        let (mut derived_ids, mut pending_ids) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for style in iter_child_elements(root) {
            let Some(id) = style.get_attribute("styleId") else { continue };
            if is_code_style_name(&get_child_value(style, "name").unwrap_or(id.clone())) {
                pending_ids.push(id);
            } else if let Some(base_id) = get_child_value(style, "basedOn") {
                derived_ids.entry(base_id).or_default().push(id);
            }
        }
        while let Some(id) = pending_ids.pop() {
            pending_ids.extend(derived_ids.remove(&id).unwrap_or_default());
            self.0.insert(id.into_owned());
        }
    }

    /// Whether the child `name` of `properties` refers to one of these styles.
    pub fn is_applied(&self, properties: Node<'_>, name: &str) -> bool {
        get_child_value(properties, name).is_some_and(|id| self.0.contains(&*id))
    }
}

fn is_code_style_name(name: &str) -> bool {
    static CODE_STYLE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?x-u) ^(
            (html|inline|source|sample|program|computer)? code (block|listing|sample|snippet|inline|text|example|line)?
            | html(preformatted|typewriter|keyboard|sample|variable) | preformatted(text)? | verbatim | macro(text)?
            | sourcetext | teletype | programlisting
            | (do)?not?translate | untranslatable | nontranslatable | tw4win(external|internal)
        )(char)?[0-9]*$";
        Regex::new(pattern).expect("the pattern is valid")
    });
    CODE_STYLE.is_match(&name.to_ascii_lowercase().replace([' ', '-', '_'], ""))
}
