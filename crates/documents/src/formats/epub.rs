//! EPUB 2 and 3: the metadata of each package document, its content documents and its NCX.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};
use tolka_text::{DocumentError, LanguageTag, MarkerKind};

use super::html::language::Languages;
use super::html::parse_epub_content;
use super::package::{Package, resolve_part_name};
use super::xml::{Node, NodeKind, XmlSyntax, XmlTree};
use crate::DocumentOptions;
use crate::builder::PassageBuilder;
use crate::storage::PassageStore;

const CONTAINER_PART: &str = "META-INF/container.xml";
const ENCRYPTION_PART: &str = "META-INF/encryption.xml";
/// The algorithms of the IDPF and of Adobe that obfuscate embedded fonts, and need no key.
const OBFUSCATION_ALGORITHMS: [&str; 2] = ["http://www.idpf.org/2008/embedding", "http://ns.adobe.com/pdf/enc#RC"];
const PACKAGE_MEDIA_TYPE: &str = "application/oebps-package+xml";
const NCX_MEDIA_TYPE: &str = "application/x-dtbncx+xml";
const CONTENT_MEDIA_TYPES: [&str; 3] = ["application/xhtml+xml", "text/html", "text/x-oeb1-document"];
/// Languages that can be set in vertical lines, whose pages then progress from right to left.
const VERTICAL_LANGUAGES: [&str; 3] = ["ja", "ko", "zh"];

pub(crate) fn parse_epub(package: &mut Package, options: &DocumentOptions) -> Result<(), DocumentError> {
    reject_drm(package)?;
    for name in package.read_part(CONTAINER_PART, list_package_documents)? {
        let name = find_part(package, "", &name).unwrap_or(name);
        add_rendition(package, &name, options)?;
    }
    Ok(())
}

fn reject_drm(package: &mut Package) -> Result<(), DocumentError> {
    if !package.contains(ENCRYPTION_PART) {
        return Ok(());
    }
    let references = package.read_part(ENCRYPTION_PART, |source| {
        let tree = XmlTree::parse(source)?;
        let is_encrypted = |entry: &Node<'_>| {
            let algorithm = entry.find_child("EncryptionMethod").and_then(|method| method.get_attribute("Algorithm"));
            algorithm.is_none_or(|algorithm| !OBFUSCATION_ALGORITHMS.contains(&algorithm.trim()))
        };
        let get_reference = |entry: Node<'_>| {
            Some(entry.find_child("CipherData")?.find_child("CipherReference")?.get_attribute("URI")?.into_owned())
        };
        Ok(tree.root().children().filter(is_encrypted).filter_map(get_reference).collect::<Vec<_>>())
    })?;
    match references.iter().find_map(|reference| find_part(package, "", reference)) {
        Some(name) => Err(DocumentError::without_line(format!(
            "the book is protected by DRM: {ENCRYPTION_PART} lists {name} as encrypted; use a copy without DRM"
        ))),
        None => Ok(()),
    }
}

fn list_package_documents(source: &str) -> Result<Vec<String>, DocumentError> {
    let tree = XmlTree::parse(source)?;
    let is_package_document = |node: &Node<'_>| {
        node.name() == "rootfile" && node.get_attribute("media-type").is_none_or(|name| name == PACKAGE_MEDIA_TYPE)
    };
    let root_files = tree.root().descendants().filter(is_package_document);
    let mut names: Vec<_> = root_files.filter_map(|node| Some(node.get_attribute("full-path")?.into_owned())).collect();
    names.sort();
    names.dedup();
    match names.is_empty() {
        true => Err(tree.root().create_error("no rootfile element names a package document")),
        false => Ok(names),
    }
}

/// The name of the part that the URL `reference` in the part `base` denotes, if `package` has it.
fn find_part(package: &Package, base: &str, reference: &str) -> Option<String> {
    // Some producers do not encode file names, which may contain a percent sign.
    let paths = [percent_decode_str(reference).decode_utf8_lossy(), reference.into()];
    paths.iter().map(|path| resolve_part_name(base, path)).find(|name| package.contains(name))
}

/// Adds the package document `name` and the parts that it lists.
fn add_rendition(package: &mut Package, name: &str, options: &DocumentOptions) -> Result<(), DocumentError> {
    let (mut languages, mut items) = (Languages::new(options), Vec::new());
    package.add_part(name, |source| {
        let source = &*escape_stray_ampersands(source);
        let tree = XmlTree::parse(source)?;
        let manifest = tree.root().find_child("manifest");
        let manifest = manifest.ok_or_else(|| tree.root().create_error("the package document has no manifest"))?;
        items.extend(manifest.children().filter_map(|item| {
            let media_type = item.get_attribute("media-type")?.trim().to_ascii_lowercase();
            Some((item.get_attribute("href")?.into_owned(), media_type))
        }));
        if let Some(language) = iter_language_elements(tree.root()).find_map(parse_language) {
            languages.infer_source(&language);
        }
        Ok(parse_metadata(source, tree.root(), &languages))
    })?;
    let options = DocumentOptions { source_language: languages.source().cloned(), ..options.clone() };
    for (reference, media_type) in items {
        // Reading systems skip a remote or missing resource too.
        let Some(item_name) = find_part(package, name, &reference) else { continue };
        if CONTENT_MEDIA_TYPES.contains(&&*media_type) {
            package.add_part(&item_name, |source| parse_epub_content(source, &options))?;
        } else if media_type == NCX_MEDIA_TYPE {
            package.add_part(&item_name, |source| {
                let source = &*escape_stray_ampersands(source);
                Ok(parse_metadata(source, XmlTree::parse(source)?.root(), &languages))
            })?;
        }
    }
    Ok(())
}

/// Escapes each ampersand that starts no reference. Some producers write titles such as `Q & A` unescaped.
fn escape_stray_ampersands(source: &str) -> Cow<'_, str> {
    static AMPERSAND: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"&(#?[A-Za-z0-9_.:-]+;)?").expect("the pattern is valid"));
    if !source.contains('&') || XmlTree::parse(source).is_ok() {
        return source.into();
    }
    AMPERSAND
        .replace_all(source, |captures: &Captures<'_>| captures.get(1).map_or("&amp;", |_| &captures[0]).to_owned())
}

fn iter_language_elements(root: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let descendants = root.find_child("metadata").into_iter().flat_map(Node::descendants);
    descendants.filter(|node| node.name().eq_ignore_ascii_case("language"))
}

fn parse_language(element: Node<'_>) -> Option<LanguageTag> {
    LanguageTag::parse(&element.children().filter_map(Node::decode_text).collect::<String>())
}

/// Parses a package document or an NCX, whose root element is `root`.
fn parse_metadata(source: &str, root: Node<'_>, languages: &Languages) -> PassageStore {
    let is_source = |element: &Node<'_>| parse_language(*element).is_some_and(|tag| languages.is_source(&tag));
    // A book can list further languages, which stay.
    let language_element = iter_language_elements(root).find(is_source).or(iter_language_elements(root).next());
    let language_range = language_element.filter(|element| !element.end_tag().is_empty()).map(Node::content);
    let mut parser = MetadataParser { storage: PassageStore::new(source), languages, language_range };
    parser.add_element(root, false);
    parser.storage
}

struct MetadataParser<'a> {
    storage: PassageStore,
    languages: &'a Languages,
    /// The content of the `dc:language` element that becomes the target language.
    language_range: Option<Range<usize>>,
}

impl MetadataParser<'_> {
    /// The depth limit of [`XmlTree`] bounds the recursion.
    fn add_element(&mut self, element: Node<'_>, is_parent_foreign: bool) {
        let (name, is_root) = (element.name().to_ascii_lowercase(), element.parent().is_none());
        let language = element.get_attribute("xml:lang").and_then(|tag| LanguageTag::parse(&tag));
        let is_foreign = !is_root && language.map_or(is_parent_foreign, |tag| !self.languages.is_source(&tag));
        match &*name {
            // Names and page numbers stay.
            "docauthor" | "pagetarget" | "manifest" => {}
            "spine" => self.set_page_progression(element),
            "language" => {
                if let Some(target) = self.languages.target()
                    && self.language_range == Some(element.content())
                {
                    self.storage.add_replacement(element.content(), target.to_string());
                }
            }
            "title" | "description" | "text" | "reference" if is_foreign => {}
            "title" | "description" | "text" => {
                self.set_language_attributes(element);
                self.add_text(element);
            }
            "reference" => {
                element.find_attribute("title").iter().for_each(|title| self.storage.add_xml_attribute(title))
            }
            _ => {
                if is_root || !is_foreign && matches!(&*name, "doctitle" | "navlabel" | "navinfo") {
                    self.set_language_attributes(element);
                }
                let children = element.children().filter(|child| child.kind() == NodeKind::Element);
                children.for_each(|child| self.add_element(child, is_foreign));
            }
        }
    }

    fn set_language_attributes(&mut self, element: Node<'_>) {
        for attribute in element.attributes() {
            let value = match (attribute.qualified_name, attribute.raw_value) {
                ("xml:lang", _) => self.languages.target().map(LanguageTag::to_string),
                ("dir", "ltr" | "rtl") => self.languages.get_target_direction().map(String::from),
                _ => None,
            };
            value.into_iter().for_each(|value| self.storage.add_replacement(attribute.value_range.clone(), value));
        }
    }

    fn set_page_progression(&mut self, spine: Node<'_>) {
        let Some((target, direction)) = self.languages.target().zip(self.languages.get_target_direction()) else {
            return;
        };
        let version = spine.parent().and_then(|package| package.get_attribute("version"));
        match spine.find_attribute("page-progression-direction") {
            Some(attribute) => {
                let is_vertical =
                    VERTICAL_LANGUAGES.contains(&target.language()) && self.languages.get_source_direction() == "ltr";
                if direction == "rtl" || attribute.raw_value == "rtl" && !is_vertical {
                    self.storage.add_replacement(attribute.value_range, direction);
                }
            }
            // EPUB 2 does not have the attribute.
            None if direction == "rtl" && version.is_some_and(|version| version.starts_with('3')) => {
                let offset = spine.range().start + "<".len() + spine.qualified_name().len();
                self.storage.add_replacement(offset..offset, " page-progression-direction=\"rtl\"");
            }
            None => {}
        }
    }

    fn add_text(&mut self, element: Node<'_>) {
        let (mut builder, mut children) = (PassageBuilder::default(), element.children().peekable());
        while let Some(child) = children.next() {
            match child.decode_text() {
                Some(text) => builder.add_text(&unwrap_lines(&text), child.range()),
                None if child.kind() == NodeKind::Other => builder.add_marker(MarkerKind::Standalone, child.range()),
                None => builder.add_marker(MarkerKind::Object, child.range()),
            }
            if (builder.is_full() || children.peek().is_none())
                && let Some((passage, range)) = builder.finish()
            {
                self.storage.add_passage(&passage, range, &XmlSyntax::Content);
            }
        }
    }
}

/// Joins the consecutive non-blank lines of `text`, since a line break would end a sentence.
fn unwrap_lines(text: &str) -> String {
    let (mut output, mut follows_text) = (String::with_capacity(text.len()), false);
    for (index, line) in text.split('\n').enumerate() {
        let has_text = !line.trim_ascii().is_empty();
        if follows_text && has_text {
            output.truncate(output.trim_ascii_end().len());
            output.extend([" ", line.trim_ascii_start()]);
        } else {
            output.extend([if index > 0 { "\n" } else { "" }, line]);
        }
        follows_text = has_text;
    }
    output
}
