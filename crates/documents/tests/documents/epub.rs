//! EPUB books, with mock models.

use std::io::{Cursor, Read, Write};

use fastrand::Rng;
use tolka_documents::{Document, Format};
use tolka_text::DocumentError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::html::{generate_xhtml_content, list_xml_paths};
use crate::mock::{create_options, create_segmenter, scramble_words, translate_document};

const CONTAINER: &str = "<container><rootfiles>\
    <rootfile full-path='OPS/book.opf' media-type='application/oebps-package+xml'/></rootfiles></container>";
const PACKAGE: &str = "<package version='3.0' xml:lang='en' xmlns:dc='http://purl.org/dc/elements/1.1/'><metadata>\
    <dc:identifier>mill</dc:identifier><dc:title>the mill</dc:title><dc:title xml:lang='fr'>le moulin</dc:title>\
    <dc:creator>anna</dc:creator><dc:description>a long\n  story</dc:description>\
    <dc:language>fr</dc:language><dc:language>en-GB</dc:language></metadata><manifest>\
    <item href='text/caf%C3%A9%201.xhtml' media-type='application/xhtml+xml'/>\
    <item href='../nav.xhtml' media-type='application/xhtml+xml' properties='nav'/>\
    <item href='missing.xhtml' media-type='application/xhtml+xml'/>\
    <item href='toc.ncx' media-type='application/x-dtbncx+xml'/><item href='a.css' media-type='text/css'/>\
    </manifest><spine toc='ncx'/><guide><reference type='toc' title='contents'/></guide></package>";
const NAVIGATION: &str = "<html xmlns:epub='http://www.idpf.org/2007/ops'><nav epub:type='toc'><a>start</a></nav>\
    <nav epub:type='page-list'><a>iv</a></nav></html>";
const NCX: &str = "<ncx xml:lang='en'><docTitle><text>the mill</text></docTitle><docAuthor><text>anna</text>\
    </docAuthor><navMap><navPoint><navLabel><text>start</text></navLabel></navPoint></navMap>\
    <pageList><pageTarget><navLabel><text>iv</text></navLabel></pageTarget></pageList></ncx>";
const CHAPTER_NAME: &str = "OPS/text/café 1.xhtml";
const CHAPTER: &str = "<html lang='en'><title/><p>the <i>old</i> mill</p></html>";

/// Builds a book in which `overrides` replace or extend the default entries.
fn build_book(overrides: &[(&str, &str)]) -> Vec<u8> {
    let defaults = [
        ("mimetype", "application/epub+zip"),
        ("META-INF/container.xml", CONTAINER),
        ("OPS/book.opf", PACKAGE),
        ("nav.xhtml", NAVIGATION),
        ("OPS/toc.ncx", NCX),
        ("OPS/a.css", "p { color: red }"),
        (CHAPTER_NAME, CHAPTER),
    ];
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    let kept = defaults.iter().filter(|(name, _)| overrides.iter().all(|(other, _)| other != name));
    for &(name, text) in kept.chain(overrides) {
        let method = if name == "mimetype" { CompressionMethod::Stored } else { CompressionMethod::Deflated };
        writer.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
        writer.write_all(text.as_bytes()).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn translate_book(book: &[u8], language: &str, model: impl FnMut(&str) -> String) -> Result<Vec<u8>, DocumentError> {
    let document = Document::read(Format::Epub, &book.into(), None, &create_options(language))?;
    document.encode(translate_document(&create_segmenter(), &document, model))
}

fn read_entry(book: &[u8], name: &str) -> String {
    let mut text = String::new();
    ZipArchive::new(Cursor::new(book)).unwrap().by_name(name).unwrap().read_to_string(&mut text).unwrap();
    text
}

#[test]
fn metadata_navigation_and_content_are_translated() {
    let output = translate_book(&build_book(&[]), "de", str::to_uppercase).unwrap();
    let translate_expected = |source: &str| {
        let edits = [
            ("lang='en'", "lang='de'"),
            (">en-GB<", ">de<"),
            ("the mill", "THE MILL"),
            ("a long\n  story", "A LONG STORY"),
            ("contents", "CONTENTS"),
            ("start", "START"),
            ("the <i>old</i> mill", "THE <i>OLD</i> MILL"),
        ];
        edits.iter().fold(source.to_owned(), |text, (old, new)| text.replace(old, new))
    };
    for (name, source) in
        [("OPS/book.opf", PACKAGE), ("nav.xhtml", NAVIGATION), ("OPS/toc.ncx", NCX), (CHAPTER_NAME, CHAPTER)]
    {
        assert_eq!(read_entry(&output, name), translate_expected(source));
    }
    assert_eq!(read_entry(&output, "OPS/a.css"), "p { color: red }");
    // The container format requires these bytes after the first local header.
    assert!(output[30..].starts_with(b"mimetypeapplication/epub+zip"));
}

#[test]
fn stray_ampersand_in_a_title_is_escaped() {
    let book = build_book(&[("OPS/toc.ncx", "<ncx><text>q & a &amp; b</text></ncx>")]);
    let output = translate_book(&book, "de", str::to_uppercase).unwrap();
    assert_eq!(read_entry(&output, "OPS/toc.ncx"), "<ncx><text>Q &amp; A &amp; B</text></ncx>");
}

#[test]
fn page_progression_follows_the_target() {
    let cases = [
        ("3.0", "", "ar", " page-progression-direction=\"rtl\""),
        ("2.0", "", "ar", ""),
        ("3.0", " page-progression-direction='ltr'", "he", " page-progression-direction='rtl'"),
        ("3.0", " page-progression-direction='rtl'", "de", " page-progression-direction='ltr'"),
        ("3.0", " page-progression-direction='default'", "de", " page-progression-direction='default'"),
    ];
    for (version, attribute, language, expected) in cases {
        let package = PACKAGE.replace("3.0", version).replace("<spine", &format!("<spine{attribute}"));
        let output = translate_book(&build_book(&[("OPS/book.opf", &package)]), language, str::to_owned).unwrap();
        let package = read_entry(&output, "OPS/book.opf");
        assert!(package.contains(&format!("<spine{expected} toc=")), "{package}");
    }
}

#[test]
fn drm_is_rejected_and_font_obfuscation_is_accepted() {
    let translate_encrypted = |algorithm: &str| {
        let encryption = format!(
            "<encryption><EncryptedData><EncryptionMethod Algorithm='{algorithm}'/>\
             <CipherData><CipherReference URI='OPS/a.otf'/></CipherData></EncryptedData></encryption>"
        );
        translate_book(&build_book(&[("META-INF/encryption.xml", &encryption), ("OPS/a.otf", "")]), "de", str::to_owned)
    };
    assert!(translate_encrypted("http://www.idpf.org/2008/embedding").is_ok());
    assert!(translate_encrypted("http://ns.adobe.com/pdf/enc#RC").is_ok());
    let error = translate_encrypted("http://www.w3.org/2001/04/xmlenc#aes128-cbc").unwrap_err();
    assert!(error.reason.contains("protected by DRM"), "{error}");
}

#[test]
fn error_names_the_invalid_part() {
    for (name, text, expected) in [
        ("META-INF/container.xml", "<container/>", "no rootfile"),
        ("OPS/book.opf", "<package/>", "no manifest"),
        ("OPS/book.opf", "<package>", "invalid XML"),
        (CHAPTER_NAME, &"<div>".repeat(300), "nested deeper"),
    ] {
        let error = translate_book(&build_book(&[(name, text)]), "de", str::to_owned).unwrap_err();
        assert!(error.reason.starts_with(name) && error.reason.contains(expected), "{error}");
    }
    assert!(translate_book(b"PK\x03\x04", "de", str::to_owned).unwrap_err().reason.contains("not an EPUB book"));
}

#[test]
fn generated_books_keep_their_structure() {
    let mut rng = Rng::with_seed(8);
    for _ in 0..20 {
        let chapter = format!("<html>{}</html>", generate_xhtml_content(&mut rng, 2));
        let book = build_book(&[(CHAPTER_NAME, &chapter)]);
        let document = Document::read(Format::Epub, &book[..].into(), None, &create_options("de")).unwrap();
        assert_eq!(read_entry(&document.encode(document.render(document.passages())).unwrap(), CHAPTER_NAME), chapter);
        let output = translate_book(&book, "de", |text| scramble_words(&mut rng, text)).unwrap();
        for name in ["OPS/book.opf", "nav.xhtml", "OPS/toc.ncx", CHAPTER_NAME] {
            assert_eq!(list_xml_paths(&read_entry(&output, name)), list_xml_paths(&read_entry(&book, name)));
        }
    }
}
