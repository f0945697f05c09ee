//! Detecting a file's format by its name and first bytes.

use tolka_documents::{Format, UnsupportedFile};

fn detect_format(name: &str, head: impl AsRef<[u8]>) -> Result<Format, UnsupportedFile> {
    Format::detect(name, head.as_ref(), None)
}

#[test]
fn supported_format_is_detected_by_extension_or_signature() {
    let cases = [
        ("Film.SRT", "", Format::Srt),
        (".html", "The <b>mill</b>", Format::Html),
        ("a.pot", "", Format::Po),
        ("app_en.arb", "", Format::Json),
        ("", "{\n  \"open\": \"Open the", Format::Json),
        ("", "{\"a\": 1}\n{\"a\": 2}\n", Format::Json),
        ("", "[\"a\", \"b\"]", Format::Json),
        ("strings.xml", "<?xml version='1.0'?>\n<!-- A license. -->\n<resources>", Format::Android),
        ("", "<!DOCTYPE resources [\n<!ENTITY app 'Notes'>]>", Format::Android),
        ("", "\u{FEFF}\r\n1\r\n00:00:01,000 --> 00:00:02,000\r\nHello", Format::Srt),
        ("film.txt", "1\r0:0:1,0-->0:0:2,0 X1:4\r", Format::Srt),
        ("", "WEBVTT - Title\n\nNOTE a\n\n00:01.000 --> 00:02.000 line:0\n", Format::Vtt),
        ("de.po.bak", "# Title\n#, fuzzy\n\nmsgid \"\"\nmsgstr \"\"", Format::Po),
        ("", "<!DOCTYPE HTML>", Format::Html),
        ("", "<?xml version='1.0'?>\n<!-- a -->\n<html\nlang=en><head>", Format::Html),
        ("", "<html>Hello</html>\n", Format::Html),
    ];
    for (name, head, expected) in cases {
        assert_eq!(detect_format(name, head), Ok(expected), "{name} {head}");
    }
    let utf16 = Vec::from_iter("\u{FEFF}<html><p>".encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(detect_format("", utf16), Ok(Format::Html));
    for extension in ["txt", "html", "htm", "srt", "vtt", "po", "pot", "docx", "pptx", "xlsx"] {
        assert!(Format::list_extensions().any(|listed| listed == extension), "{extension}");
    }
}

#[test]
fn prose_is_text_under_any_corpus_name() {
    let heads = [
        "",
        "1\n",
        "{name} left.\n",
        "[1] See below.\n",
        "[\"Yes\"] he said.\n",
        "[music]\n",
        "<b>Open</b> the door.\n",
        "Meet at 10:30 --> bring tea.\n",
        "WEBVTTs are files.\n",
        "WEBVTT is a format.\n",
        "10:00 --> 11:00 Meeting with Bob\n",
        "10:00:00,000 --> 11:00:00,000 Meeting with Bob\n",
        "<html> is the root element.\n",
        "<!DOCTYPE html> comes first.\n",
        "msgid \"Open\" starts an entry.\n",
        "https://x.pl/?a=b\nZobacz https://x.pl/?a=c\nx.pl/?a=d\n",
        "## Nagłówek\nTekst.\n## Drugi\nTekst.\n## Trzeci\n",
        "let do Prahy byl zrušen .\n",
        "s ohledem na Smlouvu (ES);\npo konzultaci s výborem;\n-- Ano.\n",
    ];
    for name in ["news.en", "train.pl", "corpus.cs", "news.sh", "news.ts", "dev.ml", "a.json/test", "train.doc", ""] {
        for head in heads {
            assert_eq!(detect_format(name, head), Ok(Format::Text), "{name} {head}");
        }
    }
}

#[test]
fn head_is_incomplete_only_while_it_could_start_a_signature() {
    let prefixes = [
        "\n",
        "WEB",
        "# a\n#, fuzzy\nms",
        "msgid \"a\"\n",
        "{\n",
        "[\n{\n",
        "1\n",
        "WEBVTT\n\n",
        "<html>\n",
        "<!-- a\n",
        "<tt\n",
    ];
    for head in prefixes {
        assert!(Format::is_head_incomplete(head.as_bytes(), None), "{head}");
    }
    let prose = [
        "Hello\n",
        "#tag\n",
        "# a\nHello\n",
        "{name} left.\n",
        "[music]\n",
        "1\n2\n",
        "<b>Open</b>\n",
        "<3\n",
        "\"Hi\"\n",
    ];
    for head in prose.into_iter().chain(["msgid \"a\"\nmsgstr \"\"\n", "{\n\"a\":\n"]) {
        assert!(!Format::is_head_incomplete(head.as_bytes(), None), "{head}");
    }
}

#[test]
fn structured_file_is_rejected_by_name() {
    let cases = [
        ("a.ipynb", "{\"cells\": []}", "a Jupyter notebook"),
        ("a.xcstrings", "{\"strings\": {}}", "an Xcode string catalog"),
        ("page.mdx", "Hello", "an MDX, R Markdown or Quarto file"),
        ("en.TOML", "", "a key-value file"),
        ("strings.xml", "", "an XML file"),
        ("a.sdlxliff", "<?xml", "a Trados SDLXLIFF file"),
        ("a.rst", "", "a reStructuredText file"),
        ("a.tex", "", "a LaTeX file"),
        ("main.py", "", "source code"),
        ("A.cs", "using System;\n\nclass A\n{\n}\n", "source code"),
        ("a.pl", "use strict;\nuse warnings;\nmy $name = 1;\nprint \"Hello\";\n", "source code"),
        ("a.sh", "#! /bin/sh\nmake\n", "source code"),
        ("a.sh", "# Greets.\nset -e\nNAME=world\necho hello\n", "source code"),
        ("a.ts", "const text = {\n  open: 'Open',\n}\nexport default text\n", "source code"),
        ("app_de.ts", "<?xml version=\"1.0\"?>\n<TS>", "an XML file"),
        ("", "<tt\n  xmlns=\"http://www.w3.org/ns/ttml\">", "an XML file"),
        ("build", "#!/bin/sh\n", "source code"),
    ];
    for (name, head, expected) in cases {
        assert_eq!(detect_format(name, head), Err(UnsupportedFile::Structured(expected)), "{name} {head}");
    }
}

#[test]
fn binary_file_is_rejected_by_its_magic_number() {
    let cases: [(&str, &[u8], &str); 5] = [
        ("a.docx", b"%PDF-1.7\n", "a PDF document"),
        ("a.txt", b"PK\x03\x04\x14\0", "a zip archive"),
        ("a.html", b"%PDF-1.7\n", "a PDF document"),
        ("news.en.gz", b"\x1F\x8B\x08", "a compressed file"),
        ("", b"\xDE\x12\x04\x95", "a compiled gettext catalog"),
    ];
    for (name, head, expected) in cases {
        assert_eq!(detect_format(name, head), Err(UnsupportedFile::Binary(expected)));
    }
    let zip_head = b"PK\x03\x04\x14\0";
    assert_eq!(detect_format("a.docx", zip_head), Ok(Format::Docx));
    assert_eq!(tolka_documents::check_not_binary("a.docx", zip_head), Err(UnsupportedFile::Binary("a Word document")));
}
