//! The zip reader's handling of corrupt, encrypted and unusual archives.

use tolka_documents::{Document, Format};

use super::fixture::{Fixture, MAIN_PART, read_entries, write_entries};
use super::{create_model, expand_runs};

/// Offsets in a header of the central directory.
const FLAGS_OFFSET: usize = 8;
const METHOD_OFFSET: usize = 10;
const CHECKSUM_OFFSET: usize = 16;
const COMPRESSED_SIZE_OFFSET: usize = 20;
const SIZE_OFFSET: usize = 24;
const NAME_OFFSET: usize = 46;

fn create_fixture() -> Fixture {
    Fixture::create_docx(&expand_runs("<w:p>[The door is red.]</w:p>"))
}

#[track_caller]
fn assert_rejected(bytes: &[u8], expected: &str) {
    let result = Document::read(Format::Docx, &bytes.into(), None, &Default::default());
    let message = result.err().expect("the archive is accepted").to_string();
    assert!(message.contains(expected), "{message}");
}

/// Overwrites the central header of the entry `name` with `value` at `offset`.
fn patch_header(mut bytes: Vec<u8>, name: &str, offset: usize, value: &[u8]) -> Vec<u8> {
    let start = bytes.windows(name.len()).rposition(|window| window == name.as_bytes()).unwrap() - NAME_OFFSET;
    bytes[start + offset..][..value.len()].copy_from_slice(value);
    bytes
}

/// The fixture with an extra entry, whose name is then overwritten with `name` of the same length.
fn add_duplicate(name: &str, text: &str) -> Vec<u8> {
    let (mut fixture, temporary_name) = (create_fixture(), "z".repeat(name.len()));
    fixture.entries.push((temporary_name.clone(), text.into()));
    let mut bytes = fixture.to_bytes();
    while let Some(offset) = bytes.windows(name.len()).position(|window| window == temporary_name.as_bytes()) {
        bytes[offset..][..name.len()].copy_from_slice(name.as_bytes());
    }
    bytes
}

#[test]
fn truncated_archive_is_rejected() {
    let bytes = create_fixture().to_bytes();
    (0..bytes.len() - 2).step_by(37).for_each(|length| assert_rejected(&bytes[..length], "corrupt"));
    assert_rejected(b"Plain text with the wrong extension.", "not a Word document");
}

#[test]
fn corrupt_entry_is_rejected() {
    let patch =
        |name, offset, value: u32| patch_header(create_fixture().to_bytes(), name, offset, &value.to_le_bytes());
    assert_rejected(&patch(MAIN_PART, CHECKSUM_OFFSET, 1), "files/main.xml: the archive is corrupt");
    assert_rejected(&patch(MAIN_PART, SIZE_OFFSET, 10), "corrupt");
    assert_rejected(&patch(MAIN_PART, SIZE_OFFSET, 100_000), "corrupt");
    assert_rejected(&patch("files/image.png", COMPRESSED_SIZE_OFFSET, 1 << 30), "corrupt");
    let bzip2 = patch_header(create_fixture().to_bytes(), MAIN_PART, METHOD_OFFSET, &[12]);
    assert_rejected(&bzip2, "compression method");
}

#[test]
fn encrypted_file_is_rejected() {
    assert_rejected(b"\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1", "encrypted with a password");
    for name in [MAIN_PART, "files/image.png"] {
        assert_rejected(&patch_header(create_fixture().to_bytes(), name, FLAGS_OFFSET, &[1]), "it is encrypted");
    }
}

#[test]
fn expansion_is_limited_whatever_size_is_declared() {
    let bytes = Fixture::create_docx(&" ".repeat(17 << 20)).to_bytes();
    assert_rejected(&bytes, "expands to more than the limit");
    assert_rejected(&patch_header(bytes, MAIN_PART, SIZE_OFFSET, &1000_u32.to_le_bytes()), "corrupt");
}

#[test]
fn duplicate_name_is_rejected_only_if_it_is_ambiguous() {
    assert_rejected(&add_duplicate(MAIN_PART, "<other/>"), "duplicate entries named files/main.xml");
    for bytes in [add_duplicate("files/image.png", "not parsed"), add_duplicate("files/MAIN.xml", "<other/>")] {
        let document = Document::read(Format::Docx, &bytes.into(), None, &Default::default()).unwrap();
        assert_eq!(Vec::from_iter(document.passages().map(|passage| passage.text)), ["The door is red."]);
    }
    let mut fixture = create_fixture().replace_text(MAIN_PART, "files/Main.xml");
    fixture.entries.push(("files/MAIN.xml".into(), "<other/>".into()));
    assert_rejected(&fixture.to_bytes(), "differ only in case");
}

#[test]
fn invalid_xml_is_rejected_with_its_part_name() {
    let add_doctype = |doctype| create_fixture().replace_text("<w:document", &format!("{doctype}<w:document"));
    let cases = [
        (add_doctype(r#"<!DOCTYPE d [<!ENTITY a "a"><!ENTITY b "&a;&a;">]>"#), "entity"),
        (add_doctype(r#"<!DOCTYPE d [<!ENTITY a SYSTEM "other.xml">]>"#), "entity"),
        (Fixture::create_docx(&"<w:sdt>".repeat(300)), "nested deeper than the limit"),
        (Fixture::create_docx("\n<w:p>"), "line 2"),
        (Fixture::create_docx("\0"), "NUL"),
    ];
    for (fixture, expected) in cases {
        assert_rejected(&fixture.to_bytes(), expected);
        assert_rejected(&fixture.to_bytes(), MAIN_PART);
    }
}

#[test]
fn nesting_within_the_limit_is_translated() {
    let nest = |text| {
        let (start, end) = ("<w:p><w:r><w:pict><w:txbxContent>", "</w:txbxContent></w:pict></w:r></w:p>");
        expand_runs(&format!("{}<w:p>[{text}]</w:p>{}", start.repeat(62), end.repeat(62)))
    };
    assert_eq!(Fixture::create_docx(&nest("Door")).translate(create_model(&[("Door", "Tor")])).get_body(), nest("Tor"));
}

#[test]
fn other_package_type_is_rejected_by_name() {
    assert_rejected(&write_entries([("a.txt", &b"text"[..])]), "not a Word document");
    assert_rejected(&Fixture::new(Format::Xlsx, "workbook", "").to_bytes(), "it is an Excel workbook");
    let content_type = format!("{}.main+xml", Format::Docx.media_type());
    let drawing = create_fixture().replace_text(&content_type, "application/vnd.ms-visio.drawing.main+xml");
    assert_rejected(&drawing.to_bytes(), "unsupported content type");
}

#[test]
fn part_in_utf16_is_written_in_utf8() {
    let mut entries: Vec<_> =
        create_fixture().entries.into_iter().map(|(name, text)| (name, text.into_bytes())).collect();
    let (_, main) = entries.last_mut().unwrap();
    let text = format!("\u{FEFF}<?xml version=\"1.0\" encoding=\"UTF-16\"?>{}", str::from_utf8(main).unwrap());
    *main = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let bytes = write_entries(entries.iter().map(|(name, bytes)| (&**name, &**bytes)));
    let document = Document::read(Format::Docx, &bytes.into(), None, &Default::default()).unwrap();
    let output = document.encode(document.render([tolka_text::Passage::from_text("Die Tür ist rot.")])).unwrap();
    let (_, main) = read_entries(&output).pop().unwrap();
    assert!(
        main.starts_with("<?xml version=\"1.0\" encoding=\"UTF-8\"?>") && main.contains("Die Tür ist rot."),
        "{main}"
    );
}

#[test]
fn relationship_target_is_normalized() {
    for target in ["/files/Page%20Header.xml", "../files/page header.xml", "./Page Header.xml"] {
        let mut fixture = Fixture::create_docx("")
            .add_part("header", "w:hdr", &expand_runs("<w:p>[Door]</w:p>"))
            .replace_text("header.xml", target);
        fixture.entries.last_mut().unwrap().0 = "files/Page Header.xml".into();
        assert_eq!(fixture.list_texts(), ["Door"], "{target}");
    }
}

#[test]
fn quadratic_output_is_rejected() {
    let properties = format!("<w:rPr>{}</w:rPr>", "<w:b/>".repeat(1000));
    for content in ["<w:t>a</w:t><w:tab/>".repeat(1000), format!("<w:t>{}</w:t>", "a א ".repeat(1000))] {
        let fixture = Fixture::create_docx(&format!("<w:p><w:r>{properties}{content}</w:r></w:p>"));
        assert_rejected(&fixture.to_bytes(), "repeated properties of its runs");
    }
}
