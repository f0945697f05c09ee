//! Finds the parts of a package through its relationships and content types.

use std::collections::{HashMap, HashSet};

use percent_encoding::percent_decode_str;
use tolka_text::DocumentError;

use super::namespace::{has_attribute_value, iter_child_elements};
use crate::Format;
use crate::formats::package::{Package, resolve_part_name};
use crate::formats::xml::XmlTree;

const CONTENT_TYPES_PART: &str = "[Content_Types].xml";
/// Substrings of the content types of each format's main part.
const MAIN_CONTENT_TYPES: [(Format, [&str; 2]); 3] = [
    (Format::Docx, ["wordprocessingml", "ms-word"]),
    (Format::Pptx, ["presentationml", "ms-powerpoint"]),
    (Format::Xlsx, ["spreadsheetml", "ms-excel"]),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PartKind {
    Main,
    Styles,
    Worksheet,
    SharedStrings,
    Table,
    /// Macros or a data connection, which can refer to any column of a table by its name.
    Program,
    /// A slide layout or a master, whose placeholders contain only prompts.
    Template,
    /// Any other part with text or language tags.
    Content,
    /// A part that is not translated, but can depend on the values of cells.
    Data,
}

pub(super) struct Part {
    pub name: String,
    pub kind: PartKind,
}

/// Classifies a relationship type by its last segment, which the transitional and the strict form share.
fn classify_relationship(format: Format, relationship_type: &str) -> Option<PartKind> {
    Some(match relationship_type.rsplit('/').next()? {
        "officeDocument" => PartKind::Main,
        "styles" | "stylesWithEffects" if format == Format::Docx => PartKind::Styles,
        "worksheet" => PartKind::Worksheet,
        "slideLayout" | "slideMaster" | "notesMaster" | "handoutMaster" => PartKind::Template,
        "chart" | "chartEx" | "chartsheet" | "chartUserShapes" | "comments" | "core-properties" | "diagramData"
        | "diagramDrawing" | "drawing" | "endnotes" | "footer" | "footnotes" | "glossaryDocument" | "header"
        | "notesSlide" | "numbering" | "settings" | "slide" | "threadedComment" => PartKind::Content,
        "sharedStrings" => PartKind::SharedStrings,
        "table" => PartKind::Table,
        "vbaProject" | "connections" => PartKind::Program,
        "pivotCacheDefinition" | "pivotTable" | "slicerCache" | "xlMacrosheet" => PartKind::Data,
        _ => return None,
    })
}

/// Lists the parts that are reachable from the root of `package`, in breadth-first order.
pub(super) fn list_parts(format: Format, package: &mut Package) -> Result<Vec<Part>, DocumentError> {
    let description = format.get_row().description;
    let mut parts = read_relationships(format, package, "")?;
    let Some(main_part) = parts.iter().find(|part| part.kind == PartKind::Main) else {
        return Err(DocumentError::without_line(format!("it is corrupt, or not {description}: it has no main part")));
    };
    let content_type = read_content_type(package, &main_part.name)?;
    let actual = MAIN_CONTENT_TYPES.iter().find(|(_, names)| names.iter().any(|name| content_type.contains(name)));
    if let Some((actual, _)) = actual.filter(|(actual, _)| *actual != format) {
        let actual = actual.get_row().description;
        return Err(DocumentError::without_line(format!("it is {actual}, not {description}")));
    }
    if content_type.contains("binary") || actual.is_none() && content_type.starts_with("application/vnd.") {
        return Err(DocumentError::without_line(format!(
            "its main part has the unsupported content type {content_type}; save it as {description}"
        )));
    }
    let mut visited_names: HashSet<_> = parts.iter().map(|part| part.name.to_lowercase()).collect();
    let mut index = 0;
    while let Some(part) = parts.get(index) {
        let targets = read_relationships(format, package, &part.name)?;
        parts.extend(targets.into_iter().filter(|target| visited_names.insert(target.name.to_lowercase())));
        index += 1;
    }
    Ok(parts)
}

/// Lists the existing parts of known kinds that the part `source_name` refers to. The root has an empty name.
fn read_relationships(format: Format, package: &mut Package, source_name: &str) -> Result<Vec<Part>, DocumentError> {
    let (directory, file_name) = source_name.split_at(source_name.rfind('/').map_or(0, |slash| slash + 1));
    let relationships_name = format!("{directory}_rels/{file_name}.rels");
    if !package.contains(&relationships_name) {
        return Ok(Vec::new());
    }
    let mut parts: Vec<_> = package.read_part(&relationships_name, |source| {
        let tree = XmlTree::parse(source)?;
        let internal = iter_child_elements(tree.root())
            .filter(|&relationship| !has_attribute_value(relationship, "TargetMode", &["External"]));
        let parts = internal.filter_map(|relationship| {
            let kind = classify_relationship(format, &relationship.get_attribute("Type")?)?;
            let target = relationship.get_attribute("Target")?.replace('\\', "/");
            Some(Part { name: resolve_part_name(source_name, &target), kind })
        });
        Ok(parts.collect())
    })?;
    parts.retain_mut(|part| {
        // Producers differ on whether the names of zip entries are percent-encoded.
        if !package.contains(&part.name) {
            part.name = percent_decode_str(&part.name).decode_utf8_lossy().into_owned();
        }
        package.contains(&part.name)
    });
    // Relationships are unordered. This sorts `slide2.xml` before `slide10.xml`.
    parts.sort_by_cached_key(|part| (part.kind != PartKind::Main, part.name.len(), part.name.clone()));
    parts.dedup_by(|next, previous| next.name == previous.name);
    Ok(parts)
}

/// The content type that the package declares for the part `name`, or an empty string.
fn read_content_type(package: &mut Package, name: &str) -> Result<String, DocumentError> {
    package.read_part(CONTENT_TYPES_PART, |source| {
        let tree = XmlTree::parse(source)?;
        let entries = iter_child_elements(tree.root()).filter_map(|entry| {
            let key = entry.get_attribute("PartName").or_else(|| entry.get_attribute("Extension"))?;
            Some((key.to_lowercase(), entry.get_attribute("ContentType")?.into_owned()))
        });
        let mut content_types: HashMap<_, _> = entries.collect();
        let name = name.to_lowercase();
        let overridden = content_types.remove(&format!("/{name}"));
        Ok(overridden.or_else(|| content_types.remove(name.rsplit('.').next()?)).unwrap_or_default())
    })
}
