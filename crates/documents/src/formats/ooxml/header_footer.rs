//! The headers and footers of a worksheet, in which `&` starts a code.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use tolka_text::MarkerKind;

use super::namespace::{count_utf16_units, decode_content, decode_xstring, escape_xstring};
use super::records::Records;
use crate::builder::PassageBuilder;
use crate::formats::xml::{Node, XmlSyntax};
use crate::splice::{PassagePart, Splice, Syntax, split_at_markers};

/// Excel's limit on the length of a header or a footer, with its codes.
const MAX_LENGTH: usize = 255;

/// The code of each marker, whose `markup` starts at the record's start plus its index.
#[derive(Serialize, Deserialize)]
struct HeaderFooterSyntax(Vec<String>);

pub(super) fn add_header_footer(element: Node<'_>, records: &mut Records) {
    static CODE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"&(?:"[^"]*"|[0-9]+|K[0-9A-Fa-f+-]{6}|P[+-][0-9]+|\[[A-Za-z]+\]|(?s:.)|$)"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    let text = decode_content(element).map(|text| decode_xstring(&text));
    // LibreOffice writes longer ones, but the passage builder's limit on markers must hold.
    let Some(text) = text.filter(|text| count_utf16_units(text) <= 4 * MAX_LENGTH) else { return };
    let (mut builder, mut codes, mut copied_offset) = (PassageBuilder::default(), Vec::new(), 0);
    for code in CODE.find_iter(&text) {
        builder.add_text(&text[copied_offset..code.start()], 0..0);
        copied_offset = code.end();
        let start = element.content().start + codes.len();
        match code.as_str().as_bytes().get(1) {
            Some(b'&') => {
                builder.add_text("&", 0..0);
                continue;
            }
            Some(b'L' | b'C' | b'R') => builder.add_line_break(false, start..start + 1),
            Some(b'P' | b'N' | b'D' | b'T' | b'F' | b'A' | b'Z' | b'G' | b'[') => {
                builder.add_marker(MarkerKind::Object, start..start + 1);
            }
            _ => builder.add_marker(MarkerKind::Barrier, start..start + 1),
        }
        codes.push(code.as_str().into());
    }
    builder.add_text(&text[copied_offset..], 0..0);
    let passages = Vec::from_iter(builder.finish().map(|(passage, _)| passage));
    records.add_passages(passages, element.content(), HeaderFooterSyntax(codes));
}

impl Syntax for HeaderFooterSyntax {
    fn write(&self, splice: &Splice<'_>) -> String {
        let (mut value, mut previous_code) = (String::new(), "");
        for part in split_at_markers(splice.translation()) {
            match part {
                PassagePart::Marker(marker) => {
                    previous_code = &self.0[marker.markup.start - splice.range.start];
                    value += previous_code;
                }
                PassagePart::Text(text) => {
                    // The text must not continue a font size or a page number offset.
                    let code = std::mem::take(&mut previous_code);
                    let digits = if code == "&P" { text.strip_prefix(['+', '-']) } else { None };
                    let is_number = code.ends_with(|c: char| c.is_ascii_digit()) && !code.starts_with("&K");
                    let digits = digits.or(is_number.then_some(text)).unwrap_or_default();
                    value.extend(digits.starts_with(|c: char| c.is_ascii_digit()).then_some(' '));
                    value += &text.replace('&', "&&");
                }
            }
        }
        if count_utf16_units(&value) > MAX_LENGTH {
            return splice.source[splice.range.clone()].into();
        }
        escape_xstring(&value, XmlSyntax::Content)
    }
}
