//! Word, PowerPoint and Excel files. Every output must be a readable package.
//!
//! The first character selects the format. The rest is the content of the root element of each part, separated by NUL.
#![no_main]

use std::io::{Cursor, Write};

use tolka_documents::{Document, DocumentOptions, Format};
use tolka_fuzz::check_result;
use tolka_fuzz::documents::translate_twice;
use tolka_text::LanguageTag;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

const NAMESPACES: &str = "xmlns='http://purl.oclc.org/ooxml/spreadsheetml/main' \
    xmlns:w='http://purl.oclc.org/ooxml/wordprocessingml/main' xmlns:a='http://purl.oclc.org/ooxml/drawingml/main' \
    xmlns:c='http://purl.oclc.org/ooxml/drawingml/chart' xmlns:p='http://purl.oclc.org/ooxml/presentationml/main'";

/// Each of `parts` is a relationship type and a root element.
fn build_package(parts: &[(&str, &str)], contents: &str) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    let mut add_entry = |name: &str, text: &str| {
        writer.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
        writer.write_all(text.as_bytes()).unwrap();
    };
    let mut relationships = String::from("<Relationship Type='officeDocument' Target='main.xml'/>");
    for ((relationship_type, root), content) in parts.iter().zip(contents.split('\0')) {
        relationships += &format!("<Relationship Type='{relationship_type}' Target='{relationship_type}.xml'/>");
        add_entry(&format!("{relationship_type}.xml"), &format!("<{root} {NAMESPACES}>{content}</{root}>"));
    }
    add_entry("main.xml", &format!("<workbook {NAMESPACES}/>"));
    add_entry("_rels/.rels", &format!("<Relationships>{relationships}</Relationships>"));
    add_entry("[Content_Types].xml", "<Types/>");
    writer.finish().unwrap().into_inner()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some((selector, contents)) = text.split_at_checked(1) else { return };
    let (format, parts): (_, &[(&str, &str)]) = match selector {
        "p" => (Format::Pptx, &[("slide", "p:sld"), ("slideLayout", "p:sldLayout")]),
        "x" => (Format::Xlsx, &[("worksheet", "worksheet"), ("sharedStrings", "sst"), ("table", "table")]),
        _ => (Format::Docx, &[("header", "w:hdr"), ("styles", "w:styles")]),
    };
    let target_language = LanguageTag::parse(if text.len().is_multiple_of(2) { "ar" } else { "de" });
    let options = DocumentOptions { target_language, ..DocumentOptions::default() };
    let read_package = |bytes: Vec<u8>| Document::read(format, &bytes.into(), None, &options);
    let Some(document) = check_result(read_package(build_package(parts, contents)), "") else { return };
    for translated in translate_twice(&document) {
        // The properties that a translation adds can exceed the limit on nesting.
        check_result(document.encode(translated).and_then(read_package), "nested deeper");
    }
});
