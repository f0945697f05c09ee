//! The table of formats, which the command, the Python module and the server all read.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[cfg(feature = "formats")]
use crate::formats::{self, package::Package};
use crate::signatures;
#[cfg(feature = "formats")]
use crate::{DocumentOptions, storage::PassageStore};

/// The maximum size of a document that is a zip archive, including its images.
pub const MAX_PACKAGE_BYTES: usize = 1 << 30;

/// A row of the table of formats.
pub(crate) struct FormatRow {
    pub format: Format,
    name: &'static str,
    /// The name in messages, with its indefinite article.
    pub description: &'static str,
    /// In lower case, separated by spaces.
    pub extensions: &'static str,
    media_type: &'static str,
    /// Recognizes the start of the text.
    pub has_signature: fn(&str) -> bool,
    container: Container,
}

#[derive(PartialEq)]
enum Container {
    Text,
    /// Text whose XML declaration names its encoding.
    Xml,
    /// A zip archive.
    Package,
}

/// The parser of a format, by its [`Container`].
#[cfg(feature = "formats")]
pub(crate) enum Parser {
    Text(fn(&str, &DocumentOptions) -> Result<PassageStore, tolka_text::DocumentError>),
    Xml(fn(&str, &DocumentOptions) -> Result<PassageStore, tolka_text::DocumentError>),
    Package(fn(&mut Package, &DocumentOptions) -> Result<(), tolka_text::DocumentError>),
}

macro_rules! declare_formats {
    ($($(#[$attribute:meta])* $variant:ident {
        name: $name:literal,
        description: $description:literal,
        extensions: $extensions:literal,
        media_type: $media_type:literal,
        signature: $signature:expr,
        parser: $container:ident($parser:expr),
    })*) => {
        /// The format of an input text or file.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Format {
            $($(#[$attribute])* #[serde(rename = $name)] $variant,)*
        }

        /// In the order of the variants. Of two formats whose signatures match, the first is detected.
        pub(crate) const FORMATS: &[FormatRow] = &[$(FormatRow {
            format: Format::$variant,
            name: $name,
            description: $description,
            extensions: $extensions,
            media_type: $media_type,
            has_signature: $signature,
            container: Container::$container,
        },)*];

        #[cfg(feature = "formats")]
        impl Format {
            pub(crate) fn get_parser(self) -> Parser {
                match self {
                    $(Self::$variant => Parser::$container($parser),)*
                }
            }
        }
    };
}

declare_formats! {
    /// Plain text, in which nothing is markup.
    #[default]
    Text {
        name: "text",
        description: "plain text",
        extensions: "txt",
        media_type: "text/plain",
        signature: |_| false,
        parser: Text(|text, _| Ok(PassageStore::from_lines(text))),
    }

    /// A page or a fragment of HTML.
    Html {
        name: "html",
        description: "an HTML page",
        extensions: "html htm",
        media_type: "text/html",
        signature: |head| signatures::is_html_page(head) && !signatures::is_xhtml_page(head),
        parser: Text(formats::html::parse_html),
    }

    /// A page of XHTML.
    Xhtml {
        name: "xhtml",
        description: "an XHTML page",
        extensions: "xhtml xht xml",
        media_type: "application/xhtml+xml",
        signature: signatures::is_xhtml_page,
        parser: Text(formats::html::parse_xhtml),
    }

    /// An EPUB 2 or EPUB 3 book.
    Epub {
        name: "epub",
        description: "an EPUB book",
        extensions: "epub",
        media_type: "application/epub+zip",
        signature: |_| false,
        parser: Package(formats::epub::parse_epub),
    }

    /// SubRip subtitles.
    Srt {
        name: "srt",
        description: "a SubRip file",
        extensions: "srt",
        media_type: "application/x-subrip",
        signature: signatures::is_subrip,
        parser: Text(formats::subtitles::parse_subrip),
    }

    /// WebVTT subtitles.
    Vtt {
        name: "vtt",
        description: "a WebVTT file",
        extensions: "vtt",
        media_type: "text/vtt",
        signature: signatures::is_webvtt,
        parser: Text(formats::subtitles::parse_webvtt),
    }

    /// SubStation Alpha or Advanced SubStation Alpha subtitles.
    Ass {
        name: "ass",
        description: "a SubStation Alpha file",
        extensions: "ass ssa",
        media_type: "text/x-ssa",
        signature: signatures::is_substation_alpha,
        parser: Text(formats::subtitles::parse_ass),
    }

    /// Plain text whose paragraphs are wrapped at a fixed width. It is never detected.
    Wrapped {
        name: "wrapped",
        description: "hard-wrapped text",
        extensions: "",
        media_type: "text/plain",
        signature: |_| false,
        parser: Text(formats::wrapped::parse_wrapped),
    }

    /// A table of values separated by commas, semicolons or tabs, of which the selected columns are translated.
    Csv {
        name: "csv",
        description: "a CSV or TSV table",
        extensions: "csv tsv",
        media_type: "text/csv",
        signature: |_| false,
        parser: Text(formats::csv::parse_csv),
    }

    /// A gettext catalog or template.
    Po {
        name: "po",
        description: "a gettext catalog",
        extensions: "po pot",
        media_type: "text/x-gettext-translation",
        signature: signatures::is_gettext,
        parser: Text(formats::po::parse_po),
    }

    /// A Word document or template.
    Docx {
        name: "docx",
        description: "a Word document",
        extensions: "docx docm dotx dotm",
        media_type: "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
        signature: |_| false,
        parser: Package(formats::ooxml::parse_docx),
    }

    /// A PowerPoint presentation, template or slide show.
    Pptx {
        name: "pptx",
        description: "a PowerPoint presentation",
        extensions: "pptx pptm potx potm ppsx ppsm",
        media_type: "application/vnd.openxmlformats-officedocument.presentationml.presentation",
        signature: |_| false,
        parser: Package(formats::ooxml::parse_pptx),
    }

    /// An Excel workbook or template.
    Xlsx {
        name: "xlsx",
        description: "an Excel workbook",
        extensions: "xlsx xlsm xltx xltm",
        media_type: "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
        signature: |_| false,
        parser: Package(formats::ooxml::parse_xlsx),
    }

    /// XLIFF 1.2 or 2.x.
    Xliff {
        name: "xliff",
        description: "an XLIFF file",
        extensions: "xlf xliff xml",
        media_type: "application/xliff+xml",
        signature: signatures::is_xliff,
        parser: Xml(formats::xliff::parse_xliff),
    }

    /// An OpenDocument text document, presentation, spreadsheet or drawing, or a template for one.
    ///
    /// Each of these has a media type of its own, so that of the format is the generic one.
    Odf {
        name: "odf",
        description: "an OpenDocument file",
        extensions: "odt odp ods odg ott otp ots otg",
        media_type: "application/octet-stream",
        signature: |_| false,
        parser: Package(formats::odf::parse_odf),
    }

    /// Messages in JSON, JSON Lines, JSON with comments or ARB.
    Json {
        name: "json",
        description: "a JSON file",
        extensions: "json arb jsonc json5 jsonl ndjson",
        media_type: "application/json",
        signature: signatures::is_json,
        parser: Text(formats::json::parse_json),
    }

    /// Android string resources.
    Android {
        name: "android",
        description: "an Android resource file",
        extensions: "xml",
        media_type: "application/xml",
        signature: signatures::is_android_resources,
        parser: Xml(formats::android::parse_android),
    }

    /// CommonMark, with GitHub's extensions and front matter.
    Markdown {
        name: "markdown",
        description: "a Markdown file",
        extensions: "md markdown",
        media_type: "text/markdown",
        signature: |_| false,
        parser: Text(formats::markdown::parse_markdown),
    }

    /// YAML, such as a Rails locale file.
    Yaml {
        name: "yaml",
        description: "a YAML file",
        extensions: "yml yaml",
        media_type: "application/yaml",
        signature: |head| head.starts_with("%YAML"),
        parser: Text(formats::yaml::parse_yaml),
    }
}

impl Format {
    pub(crate) fn get_row(self) -> &'static FormatRow {
        &FORMATS[self as usize]
    }

    /// Iterates over all formats.
    pub fn iter() -> impl Iterator<Item = Self> {
        FORMATS.iter().map(|row| row.format)
    }

    /// The name that `--format` takes.
    pub fn name(self) -> &'static str {
        self.get_row().name
    }

    /// The media type of a file in this format.
    pub fn media_type(self) -> &'static str {
        self.get_row().media_type
    }

    /// Whether a file in this format is a zip archive, and so cannot be passed as a string.
    pub fn is_package(self) -> bool {
        self.get_row().container == Container::Package
    }

    /// What the `line` of a passage or a warning counts in this format: lines, or the paragraphs of a package.
    pub fn location_unit(self) -> &'static str {
        if self.is_package() { "paragraph" } else { "line" }
    }

    pub(crate) fn is_xml(self) -> bool {
        self.get_row().container == Container::Xml
    }

    /// The maximum size of a file in this format.
    pub fn max_bytes(self) -> usize {
        if self.is_package() { MAX_PACKAGE_BYTES } else { crate::MAX_DOCUMENT_BYTES }
    }

    /// The extensions of all formats, in lower case and without a dot.
    pub fn list_extensions() -> impl Iterator<Item = &'static str> {
        FORMATS.iter().flat_map(|row| row.extensions.split_ascii_whitespace())
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A name that is neither that of a [`Format`] nor one of its extensions.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the format is one of {}", Format::iter().map(Format::name).collect::<Vec<_>>().join(", "))]
pub struct UnknownFormat;

impl FromStr for Format {
    type Err = UnknownFormat;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let name = name.to_ascii_lowercase();
        // Many formats share the extension `xml`.
        let has_extension = |row: &FormatRow| name != "xml" && row.extensions.split(' ').any(|known| known == name);
        let row = FORMATS.iter().find(|row| row.name == name || !name.is_empty() && has_extension(row));
        row.map(|row| row.format).ok_or(UnknownFormat)
    }
}
