//! OpenDocument. The input is the content of the root of `content.xml`. No model makes the output malformed.
#![no_main]

use std::io::{Cursor, Write};

use tolka_documents::{Document, DocumentOptions, Format};
use tolka_fuzz::check_result;
use tolka_fuzz::documents::translate_twice;
use tolka_text::LanguageTag;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

fn create_package(content: &str) -> Vec<u8> {
    let declare = |name| format!(r#" xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0""#);
    let declarations = ["office", "text", "table", "style", "drawing", "svg-compatible"].map(declare).concat();
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    writer.start_file("content.xml", options).unwrap();
    write!(writer, "<office:document-content{declarations}>{content}</office:document-content>").unwrap();
    writer.finish().unwrap().into_inner()
}

libfuzzer_sys::fuzz_target!(|content: &str| {
    let language = ["de", "ar", "ja"][content.len() % 3];
    let options = DocumentOptions { target_language: LanguageTag::parse(language), ..Default::default() };
    let read_package = |bytes: Vec<u8>| Document::read(Format::Odf, &bytes.into(), None, &options);
    let Some(document) = check_result(read_package(create_package(content)), "content.xml") else { return };
    assert!(document.passages().all(|passage| passage.markers.len() <= 1024));
    let [copied, changed] = translate_twice(&document);
    assert_eq!(copied.matches("<text:p").count(), changed.matches("<text:p").count(), "{changed}");
    for translated in [copied, changed] {
        if let Err(error) = read_package(document.encode(translated.clone()).unwrap()) {
            panic!("{error}: {translated}");
        }
    }
});
