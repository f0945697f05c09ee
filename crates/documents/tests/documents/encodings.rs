//! Decoding and line endings. The encoded bytes are those that `iconv` writes.

use std::io::{self, Read, Write};

use tolka_documents::{Format, read_document};
use tolka_text::{Encoding, LineReader, MAX_LINE_BYTES, Utf8Reader};

use crate::mock::{create_segmenter, translate};

/// Returns one byte for each read, as a slow pipe may.
struct ByteByByte<'a>(&'a [u8]);

impl Read for ByteByByte<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(1).read(buffer)
    }
}

fn parse_label(label: &str) -> Option<Encoding> {
    (!label.is_empty()).then(|| label.parse().unwrap())
}

/// Returns the lines of `reader`, followed by the error message if a read fails.
fn collect_lines(mut reader: LineReader) -> Vec<String> {
    let mut lines = Vec::new();
    loop {
        match reader.read_line() {
            Ok(Some(line)) => lines.push(line),
            Ok(None) => return lines,
            Err(error) => return [lines, vec![error.to_string().split(';').next().unwrap().into()]].concat(),
        }
    }
}

#[test]
fn lines_are_decoded_at_any_read_size() {
    let cases: [(&[u8], &str, &[&str]); 19] = [
        (b"\xFF\xFEc\0\xE9\0\r\0\n\0\x3D\xD8\x00\xDE", "", &["cé", "😀"]),
        (b"\xFE\xFF\0c\0\xE9\0\n\x0A\x0A", "", &["cé", "\u{A0A}"]),
        (b"c\0\xE9\0", "utf-16le", &["cé"]),
        (b"\xEF\xBB\xBFc\xC3\xA9\n", "latin1", &["cé"]),
        (b"c\xE9\n\x80", "latin1", &["cé", "€"]),
        (b"\x93\xFA\x96\x7B\n\x95\x5C\n", "shift_jis", &["日本", "表"]),
        (b"a\n\xC3\xA9t\xE9\nb", "", &["a", "not valid UTF-8 at column 3"]),
        (b"a\nb\xC3", "", &["a", "not valid UTF-8 at column 2"]),
        (b"\xFF\xFEa\0\n\0\0\xD8a\0", "", &["a", "not valid UTF-16LE at column 1"]),
        (b"", "", &[]),
        (b"a\r\rb\r", "", &["a", "", "b"]),
        (b"\xFF\xFEa\0\r\0b\0", "", &["a", "b"]),
        (b"a\rb\xE9\rc", "", &["a", "not valid UTF-8 at column 2"]),
        (b"a\rb\rc\n", "", &["a", "b", "c"]),
        (b"a\rb\r\n\n", "", &["a", "b", ""]),
        (b"a\rb\n\nc", "", &["a\rb", "", "c"]),
        (b"a\rb\n\xE9", "", &["a\rb", "not valid UTF-8 at column 1"]),
        // A stray CR must not shift the lines of a corpus.
        (b"a\rb\nc\r\r\nd\re", "", &["a\rb", "c", "d\re"]),
        (b"a\n\xEF\xBB\xBFb\n", "", &["a", "b"]),
    ];
    for (bytes, label, expected) in cases {
        let encoding = parse_label(label);
        assert_eq!(collect_lines(LineReader::new(bytes, encoding)), expected);
        assert_eq!(collect_lines(LineReader::new(ByteByByte(bytes), encoding)), expected);
        assert_eq!(collect_lines(LineReader::new(Utf8Reader::new(bytes, encoding), None)), expected);
    }
}

#[test]
fn carriage_return_file_may_exceed_the_line_limit() {
    let line = "é".repeat(MAX_LINE_BYTES / 6);
    let lines = collect_lines(LineReader::new(io::Cursor::new(format!("{line}\r").repeat(4)), None));
    assert!(lines == [&*line; 4]);
}

#[test]
fn document_encoding_is_bom_then_option_then_declaration() {
    let cases: [(Format, &[u8], &str, &str); 11] = [
        (Format::Html, b"<meta charset=ISO-8859-1>\xE9", "", "é"),
        (Format::Html, b"<META HTTP-EQUIV=Content-Type CONTENT='text/html; charset=koi8-r'>\xD6", "", "ж"),
        (Format::Html, b"<?xml version='1.0' encoding='iso-8859-2'?>\xB3", "", "ł"),
        (Format::Html, b"<meta charset=latin1>\xC3\xA9", "utf-8", ">é"),
        (Format::Html, b"\xEF\xBB\xBF<meta charset=latin1>\xC3\xA9", "koi8-r", ">é"),
        (Format::Html, b"<meta charset=utf-16>\xC3\xA9", "", ">é"),
        (Format::Html, b"<!-- <meta charset=gbk> --><meta name=a content='charset=gbk'>\xC3\xA9", "", ">é"),
        (Format::Po, b"msgstr \"A: b\\nContent-Type: text/plain; charset=CP1251\\n\"\n#\xE6", "", "#ж"),
        (Format::Po, b"\"Content-Type: text/plain; charset=ASCII\\n\"\n#\xC3\xA9", "", "#é"),
        (Format::Text, b"<meta charset=latin1>\xC3\xA9", "", ">é"),
        (Format::Srt, b"\xFF\xFEa\0\r\0b\0\r\0", "", "\u{FEFF}a\nb\n"),
    ];
    for (format, bytes, label, expected_end) in cases {
        let text = read_document(bytes, format, parse_label(label)).unwrap();
        assert!(text.ends_with(expected_end), "{text}");
    }
}

#[test]
fn stale_charset_over_utf8_is_an_error() {
    let cases = [
        (Format::Html, "<meta charset=iso-8859-1>\n<a href=\"/größe\">"),
        (Format::Html, "<meta charset=gbk>\n日本"),
        (Format::Po, "\"Content-Type: text/plain; charset=ISO-8859-1\\n\"\n# José"),
    ];
    for (format, text) in cases {
        let message = read_document(text.as_bytes(), format, None).unwrap_err().to_string();
        assert!(message.starts_with("line 2: ") && message.contains("--encoding utf-8"), "{message}");
        assert_eq!(read_document(text.as_bytes(), format, parse_label("utf-8")).unwrap(), text);
    }
    assert!(read_document(&b"<meta charset=latin1>a"[..], Format::Html, None).is_ok());
}

#[test]
fn first_line_with_a_carriage_return_is_returned_while_the_pipe_is_open() {
    let (input, mut writer) = io::pipe().unwrap();
    let mut reader = LineReader::new(input, None);
    for line in ["a\rb", "c"] {
        writer.write_all(format!("{line}\n").as_bytes()).unwrap();
        assert_eq!(reader.read_line().unwrap().unwrap(), line);
    }
}

#[test]
fn invalid_document_bytes_name_the_line_and_the_option() {
    let cases: [(&[u8], &str); 3] = [
        (b"a\ncaf\xE9 b", "line 2: not valid UTF-8 at column 4"),
        (b"a\rb\rcaf\xE9 b", "line 3: not valid UTF-8 at column 4"),
        (b"a\0\n\0\xE9\0", "line 1: it contains a NUL"),
    ];
    for (bytes, expected) in cases {
        let message = read_document(bytes, Format::Srt, None).unwrap_err().to_string();
        assert!(message.starts_with(expected) && message.contains("--encoding"), "{message}");
    }
}

#[test]
fn output_agrees_with_its_declared_charset() {
    let cases = [
        ("<meta charset='latin1'><p title=©>a", "<meta charset='utf-8'><p title=©>ä"),
        ("<meta charset='latin1'><p>a", "<meta charset='latin1'><p>&#228;"),
        ("\u{FEFF}<meta charset=UTF-16><p>a", "\u{FEFF}<meta charset=utf-8><p>ä"),
        ("<meta charset=UTF8><p>©<p>a", "<meta charset=UTF8><p>©<p>ä"),
        (
            "<?xml encoding=\"gbk\"?><meta content=\"text/html; charset=gbk\" http-equiv=content-type>©<p>a",
            "<?xml encoding=\"utf-8\"?><meta content=\"text/html; charset=utf-8\" http-equiv=content-type>©<p>ä",
        ),
    ];
    for (source, expected) in cases {
        assert_eq!(translate(&create_segmenter(), Format::Html, source, |_| "ä".into()), expected);
    }
}
