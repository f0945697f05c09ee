//! Office Open XML: Word documents, PowerPoint presentations and Excel workbooks.
//!
//! The three formats store a paragraph as a sequence of runs, each with its own formatting. A reader converts the runs
//! into tokens, `paragraph` converts the tokens into passages, and `writer` creates new runs for their translations.

mod dependencies;
mod fields;
mod header_footer;
mod locale;
mod namespace;
mod paragraph;
mod part;
mod records;
mod relationships;
mod run_format;
mod spreadsheet;
mod styles;
mod tables;
mod toc;
mod tokens;
mod word;
mod writer;

use tolka_text::DocumentError;

use self::dependencies::Dependencies;
use self::locale::Locale;
use self::part::{Context, parse_part};
use self::relationships::{Part, PartKind, list_parts};
use self::styles::CodeStyles;
use self::tables::TableParts;
use super::package::Package;
use super::xml::XmlTree;
use crate::{DocumentOptions, Format};

pub(crate) fn parse_docx(package: &mut Package, options: &DocumentOptions) -> Result<(), DocumentError> {
    parse_package(Format::Docx, package, options)
}

pub(crate) fn parse_pptx(package: &mut Package, options: &DocumentOptions) -> Result<(), DocumentError> {
    parse_package(Format::Pptx, package, options)
}

pub(crate) fn parse_xlsx(package: &mut Package, options: &DocumentOptions) -> Result<(), DocumentError> {
    parse_package(Format::Xlsx, package, options)
}

fn parse_package(format: Format, package: &mut Package, options: &DocumentOptions) -> Result<(), DocumentError> {
    let mut parts = list_parts(format, package)?;
    let (mut code_styles, mut dependencies) = (CodeStyles::default(), Dependencies::default());
    for part in &mut parts {
        match (format, part.kind) {
            (Format::Docx, PartKind::Styles) => package.read_part(&part.name, |source| {
                XmlTree::parse(source).map(|tree| code_styles.add_styles(tree.root()))
            })?,
            (Format::Xlsx, PartKind::Main | PartKind::Worksheet | PartKind::Table | PartKind::Data) => {
                package.read_part(&part.name, |source| {
                    let tree = XmlTree::parse(source)?;
                    dependencies.add_part(tree.root());
                    // A worksheet can be very large, and usually has all its text in the shared strings.
                    if part.kind == PartKind::Worksheet && !spreadsheet::has_own_text(tree.root()) {
                        part.kind = PartKind::Data;
                    }
                    Ok(())
                })?;
            }
            (_, PartKind::Program) => dependencies.keeps_table_labels = true,
            _ => {}
        }
    }
    let context = Context { locale: Locale::new(options), code_styles, kept_strings: dependencies.finish()? };
    for part in parts.iter().filter(|part| !matches!(part.kind, PartKind::Table | PartKind::Program | PartKind::Data)) {
        package.add_part(&part.name, |source| parse_part(source, part.kind, &context))?;
    }
    add_tables(package, &parts)
}

/// Makes the column names of the tables among `parts` follow their header cells.
fn add_tables(package: &mut Package, parts: &[Part]) -> Result<(), DocumentError> {
    let list_names = |kind| parts.iter().filter(move |part| part.kind == kind).map(|part| &part.name);
    let string_names = list_names(PartKind::SharedStrings).chain(list_names(PartKind::Worksheet));
    let string_indices: Vec<_> = string_names.filter_map(|name| package.get_part_index(name)).collect();
    if string_indices.is_empty() {
        return Ok(());
    }
    let table_indices: Vec<_> =
        list_names(PartKind::Table).map(|name| package.add_unchanged_part(name)).collect::<Result<_, _>>()?;
    if !table_indices.is_empty() {
        let tables = TableParts { string_indices, table_indices };
        package.set_postprocessor(Box::new(move |sources, texts| tables.synchronize(sources, texts)));
    }
    Ok(())
}
