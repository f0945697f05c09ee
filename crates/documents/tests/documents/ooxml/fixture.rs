//! Builds minimal Office packages.

use std::io::{Cursor, Read, Write};

use tolka_documents::Format;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

const NAMESPACES: [(&str, &str); 11] = [
    ("", "http://schemas.openxmlformats.org/spreadsheetml/2006/main"),
    (":w", "http://schemas.openxmlformats.org/wordprocessingml/2006/main"),
    (":a", "http://schemas.openxmlformats.org/drawingml/2006/main"),
    (":c", "http://schemas.openxmlformats.org/drawingml/2006/chart"),
    (":p", "http://schemas.openxmlformats.org/presentationml/2006/main"),
    (":m", "http://schemas.openxmlformats.org/officeDocument/2006/math"),
    (":mc", "http://schemas.openxmlformats.org/markup-compatibility/2006"),
    (":wp", "http://schemas.openxmlformats.org/drawingml/2006/wordprocessingDrawing"),
    (":v", "urn:schemas-microsoft-com:vml"),
    (":dc", "http://purl.org/dc/elements/1.1/"),
    (":o", "urn:example:other"),
];
pub const MAIN_PART: &str = "files/main.xml";

/// A package whose part names are not those that Office uses.
#[derive(Clone, Debug, PartialEq)]
pub struct Fixture {
    pub format: Format,
    pub entries: Vec<(String, String)>,
}

fn format_relationship(relationship_type: &str, target: &str) -> String {
    let namespace = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    format!(r#"<Relationship Id="{target}" Type="{namespace}/{relationship_type}" Target="{target}"/>"#)
}

fn format_part(root: &str, content: &str) -> String {
    let declarations = NAMESPACES.map(|(prefix, uri)| format!(" xmlns{prefix}=\"{uri}\"")).concat();
    format!("<{root}{declarations}>{content}</{root}>")
}

impl Fixture {
    /// A package whose main part has the element `root` with `content`.
    pub fn new(format: Format, root: &str, content: &str) -> Self {
        let main_type =
            format!(r#"<Override PartName="/{MAIN_PART}" ContentType="{}.main+xml"/>"#, format.media_type());
        let entries = [
            ("[Content_Types].xml", format!("<Types>{main_type}</Types>")),
            (
                "_rels/.rels",
                format!("<Relationships>{}</Relationships>", format_relationship("officeDocument", MAIN_PART)),
            ),
            ("files/_rels/main.xml.rels", "<Relationships></Relationships>".into()),
            ("files/image.png", "not parsed".into()),
            (MAIN_PART, format_part(root, content)),
        ];
        Self { format, entries: entries.map(|(name, text)| (name.into(), text)).into() }
    }

    pub fn create_docx(body: &str) -> Self {
        Self::new(Format::Docx, "w:document", &format!("<w:body>{body}</w:body>"))
    }

    /// Adds the part `files/{relationship_type}.xml`, to which the main part refers.
    pub fn add_part(mut self, relationship_type: &str, root: &str, content: &str) -> Self {
        let relationship = format_relationship(relationship_type, &format!("{relationship_type}.xml"));
        self.entries[2].1.insert_str("<Relationships>".len(), &relationship);
        self.entries.push((format!("files/{relationship_type}.xml"), format_part(root, content)));
        self
    }

    /// Replaces `pattern` in all entries.
    pub fn replace_text(mut self, pattern: &str, replacement: &str) -> Self {
        self.entries.iter_mut().for_each(|(_, text)| *text = text.replace(pattern, replacement));
        self
    }

    /// The content of the root element of `files/{stem}.xml`.
    pub fn get_content(&self, stem: &str) -> &str {
        let (_, text) = self.entries.iter().find(|(name, _)| *name == format!("files/{stem}.xml")).unwrap();
        &text[text.find('>').unwrap() + 1..text.rfind('<').unwrap()]
    }

    pub fn get_body(&self) -> &str {
        self.get_content("main").strip_prefix("<w:body>").unwrap().strip_suffix("</w:body>").unwrap()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        write_entries(self.entries.iter().map(|(name, text)| (&**name, text.as_bytes())))
    }
}

pub fn write_entries<'a>(entries: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        writer.start_file(name, SimpleFileOptions::default().compression_level(Some(2))).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

pub fn read_entries(bytes: &[u8]) -> Vec<(String, String)> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).unwrap();
    let entry_count = archive.len();
    let read_entry = |index| {
        let (mut entry, mut text) = (archive.by_index(index).unwrap(), String::new());
        entry.read_to_string(&mut text).unwrap();
        (entry.name().unwrap().into(), text)
    };
    (0..entry_count).map(read_entry).collect()
}
