//! EPUB. The input is the text of each of `PART_NAMES`, separated by NUL. Every output must be a readable book.
#![no_main]

use std::io::{Cursor, Write};

use tolka_documents::{Document, DocumentOptions, Format};
use tolka_fuzz::check_result;
use tolka_fuzz::documents::translate_twice;
use tolka_text::LanguageTag;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

const PART_NAMES: [&str; 5] = ["META-INF/container.xml", "a.opf", "a.ncx", "a.xhtml", "META-INF/encryption.xml"];

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, part) in PART_NAMES.into_iter().zip(text.split('\0')) {
        writer.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
        writer.write_all(part.as_bytes()).unwrap();
    }
    let options = DocumentOptions { target_language: LanguageTag::parse("ar"), ..DocumentOptions::default() };
    let read_book = |bytes: Vec<u8>| Document::read(Format::Epub, &bytes.into(), None, &options);
    let Some(document) = check_result(read_book(writer.finish().unwrap().into_inner()), "") else { return };
    for translated in translate_twice(&document) {
        read_book(document.encode(translated).unwrap()).unwrap();
    }
});
