//! Detects the format of a file, and names the types of file that have no parser.

use tolka_text::{Encoding, FILE_HEAD_BYTES, LineReader};

use crate::format::FORMATS;
use crate::{Format, signatures};

/// Extensions that are also language codes, as in `news.pl`. They count only if the content looks like source code.
const LANGUAGE_CODE_EXTENSIONS: [&str; 6] = ["cs", "lua", "ml", "pl", "sh", "ts"];
/// The extensions that template engines append to `.html`, as in `index.html.erb`.
const TEMPLATE_EXTENSIONS: [&str; 12] =
    ["eex", "ejs", "erb", "hbs", "heex", "j2", "jinja", "jinja2", "liquid", "njk", "tmpl", "twig"];

/// A row of the table of file types.
#[derive(Clone, Copy)]
struct FileType {
    /// The name in error messages, with its indefinite article.
    name: &'static str,
    /// In lower case, separated by spaces.
    extensions: &'static str,
    kind: FileKind,
}

#[derive(Clone, Copy)]
enum FileKind {
    /// It has a parser. The function recognizes the start of its text.
    Supported(Format, fn(&str) -> bool),
    /// It has a parser, and is a zip archive.
    Package(Format),
    /// It has keys, code or markup that translation as prose would corrupt.
    Structured(fn(&str) -> bool),
    /// It is not text, and starts with one of these magic numbers.
    Binary(&'static [&'static [u8]]),
}

const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
/// The container of Office 97-2003, which later versions use for encrypted files.
pub(crate) const OLE_MAGIC: &[u8] = b"\xD0\xCF\x11\xE0";
const NO_SIGNATURE: FileKind = FileKind::Structured(|_| false);

const fn define_type(name: &'static str, extensions: &'static str, kind: FileKind) -> FileType {
    FileType { name, extensions, kind }
}

/// The types that have no parser. Of two with one signature, the first is reported for a file without a known
/// extension.
const UNSUPPORTED_TYPES: &[FileType] = &[
    define_type("an MDX, R Markdown or Quarto file", "mdx rmd qmd", NO_SIGNATURE),
    define_type("a reStructuredText file", "rst", NO_SIGNATURE),
    define_type("an AsciiDoc file", "adoc asciidoc", NO_SIGNATURE),
    define_type("a LaTeX file", "tex ltx sty bib", FileKind::Structured(|head| head.starts_with("\\documentclass"))),
    define_type("an RTF document", "rtf", FileKind::Structured(|head| head.starts_with("{\\rtf"))),
    define_type("a Jupyter notebook", "ipynb", NO_SIGNATURE),
    define_type("an Xcode string catalog", "xcstrings", NO_SIGNATURE),
    define_type(
        "an XML file",
        "xml svg resx resw plist stringsdict tmx tbx ttml dfxp dita sgm sgml",
        FileKind::Structured(signatures::is_xml),
    ),
    define_type("a Trados SDLXLIFF file", "sdlxliff", NO_SIGNATURE),
    define_type("a key-value file", "toml ini cfg conf properties strings ftl desktop", NO_SIGNATURE),
    define_type("a timed text file", "sbv smi lrc", NO_SIGNATURE),
    define_type(
        "source code",
        "bash bat c cc cjs cpp cs css dart go h hpp java js jsx kt lua mjs ml php pl pm ps1 py rb rs scala scss sh sql \
         svelte swift ts tsx vue zsh",
        FileKind::Structured(|head| head.starts_with("#!/") || head.starts_with("<?php")),
    ),
    define_type("a zip archive", "zip", FileKind::Binary(&[ZIP_MAGIC])),
    define_type("a Microsoft Office 97-2003 file", "doc ppt xls", FileKind::Binary(&[OLE_MAGIC])),
    define_type("a PDF document", "pdf", FileKind::Binary(&[b"%PDF-1.", b"%PDF-2."])),
    define_type("a compiled gettext catalog", "mo gmo", FileKind::Binary(&[b"\xDE\x12\x04\x95", b"\x95\x04\x12\xDE"])),
    define_type("a compressed file", "gz xz zst", FileKind::Binary(&[b"\x1F\x8B", b"\xFD7zXZ\0", b"\x28\xB5\x2F\xFD"])),
    define_type("an image", "png jpg jpeg gif", FileKind::Binary(&[b"\x89PNG", b"\xFF\xD8\xFF", b"GIF87a", b"GIF89a"])),
    define_type("a NumPy array", "npy", FileKind::Binary(&[b"\x93NUMPY"])),
    define_type("an executable", "", FileKind::Binary(&[b"\x7FELF"])),
];

/// A file that has no parser, and must not be translated as prose.
#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum UnsupportedFile {
    /// A text file of the named type.
    #[error("it is {0}, which translation as prose would corrupt; --format text translates its lines anyway")]
    Structured(&'static str),
    /// A binary file of the named type.
    #[error("it is {0}, not a text file")]
    Binary(&'static str),
}

impl FileType {
    fn has_extension(&self, extension: &str) -> bool {
        self.extensions.split_ascii_whitespace().any(|known| known == extension)
    }

    fn has_signature(&self, text: &str) -> bool {
        match self.kind {
            FileKind::Supported(_, has_signature) | FileKind::Structured(has_signature) => has_signature(text),
            FileKind::Package(_) | FileKind::Binary(_) => false,
        }
    }
}

/// Iterates over the formats, and then over the unsupported types.
fn iter_file_types() -> impl Iterator<Item = FileType> {
    let formats = FORMATS.iter().map(|row| {
        let kind = match row.format.is_package() {
            true => FileKind::Package(row.format),
            false => FileKind::Supported(row.format, row.has_signature),
        };
        define_type(row.description, row.extensions, kind)
    });
    formats.chain(UNSUPPORTED_TYPES.iter().copied())
}

fn parse_extension(file_name: &str) -> String {
    let file_name = file_name.to_ascii_lowercase();
    match file_name.rsplit_once('.') {
        Some((stem, extension)) if stem.ends_with(".html") && TEMPLATE_EXTENSIONS.contains(&extension) => "html".into(),
        Some((_, extension)) => extension.into(),
        None => String::new(),
    }
}

/// Rejects a file whose first bytes, `head`, are the magic number of a known binary type.
pub fn check_not_binary(file_name: &str, head: &[u8]) -> Result<(), UnsupportedFile> {
    let extension = parse_extension(file_name);
    let has_magic = |file_type: &FileType| match file_type.kind {
        FileKind::Binary(magic_numbers) => magic_numbers.iter().any(|magic_number| head.starts_with(magic_number)),
        FileKind::Package(_) => head.starts_with(ZIP_MAGIC) && file_type.has_extension(&extension),
        _ => false,
    };
    let file_type = iter_file_types().filter(has_magic).min_by_key(|file_type| !file_type.has_extension(&extension));
    file_type.map_or(Ok(()), |file_type| Err(UnsupportedFile::Binary(file_type.name)))
}

/// Makes the first read of `reader` fail if [`check_not_binary`] rejects its input, which is named `file_name`.
pub fn reject_binary(reader: LineReader, file_name: &str) -> LineReader {
    let file_name = file_name.to_owned();
    reader.check_head(move |head| check_not_binary(&file_name, head))
}

impl Format {
    /// The format of a file by its extension, else by an unambiguous signature in its first bytes, else plain text.
    ///
    /// `head` may be the whole file. It is decoded as its byte order mark says, else as `encoding`, else as UTF-8.
    pub fn detect(file_name: &str, head: &[u8], encoding: Option<Encoding>) -> Result<Self, UnsupportedFile> {
        let extension = parse_extension(file_name);
        let list_candidates = || iter_file_types().filter(|file_type| file_type.has_extension(&extension));
        let is_container = [ZIP_MAGIC, OLE_MAGIC].iter().any(|magic_number| head.starts_with(magic_number));
        if let Some(FileKind::Package(format)) = list_candidates().next().map(|file_type| file_type.kind)
            && (is_container || check_not_binary(file_name, head).is_ok())
        {
            return Ok(format);
        }
        check_not_binary(file_name, head)?;
        let (text, ..) = Encoding::or_utf8(encoding).decode(&head[..head.len().min(FILE_HEAD_BYTES)]);
        let text = text.trim_start();
        let by_signature = iter_file_types().find(|file_type| file_type.has_signature(text));
        // Where several types share an extension, as with `xml`, the signature decides, and the last is the default.
        let by_extension = match list_candidates().count() {
            0 | 1 => list_candidates().next(),
            _ => by_signature.or_else(|| list_candidates().last()),
        };
        let by_extension = by_extension
            .filter(|file_type| !matches!(file_type.kind, FileKind::Supported(Self::Text, _) | FileKind::Binary(_)));
        let file_type = match LANGUAGE_CODE_EXTENSIONS.contains(&&*extension) {
            true => by_signature.or(by_extension.filter(|_| signatures::is_source_code(text))),
            false => by_extension.or(by_signature),
        };
        match file_type {
            Some(FileType { kind: FileKind::Supported(format, _), .. }) => Ok(format),
            Some(file_type) => Err(UnsupportedFile::Structured(file_type.name)),
            None => Ok(Self::Text),
        }
    }

    /// Whether more input could change what [`detect`](Self::detect) finds in `head`, the start of a stream.
    ///
    /// It is false once `head` has a complete line of ordinary prose.
    pub fn is_head_incomplete(head: &[u8], encoding: Option<Encoding>) -> bool {
        let (text, ..) = Encoding::or_utf8(encoding).decode(head);
        let complete_lines = text.rsplit_once('\n').map_or("", |(lines, _)| lines);
        head.len() < FILE_HEAD_BYTES && signatures::is_signature_prefix(complete_lines.trim())
    }
}
