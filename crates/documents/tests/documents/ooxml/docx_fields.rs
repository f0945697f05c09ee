//! Word's fields, including hyperlinks and the table of contents.

use super::fixture::Fixture;
use super::{assert_paragraph, create_model, expand_runs};

pub const FIELD_END: &str = r#"<w:r><w:fldChar w:fldCharType="end"/></w:r>"#;

/// The runs of a field before its result.
pub fn format_field_start(instruction: &str) -> String {
    let [begin, separate] =
        ["begin", "separate"].map(|name| format!(r#"<w:r><w:fldChar w:fldCharType="{name}"/></w:r>"#));
    let (first, second) = instruction.split_at(2);
    format!("{begin}<w:r><w:instrText> {first}</w:instrText><w:instrText>{second} </w:instrText></w:r>{separate}")
}

pub fn format_field(instruction: &str, result: &str) -> String {
    [&format_field_start(instruction), result, FIELD_END].concat()
}

#[test]
fn computed_field_moves_as_one_word() {
    let fields = [
        format_field("DATE", "[1 March ][*2020]"),
        format_field("IF", &format_field("HYPERLINK a", "[the site]")),
        r#"<w:fldSimple w:instr="CITATION a">[(Smith and Jones)]</w:fldSimple>"#.into(),
    ];
    for field in fields {
        let translations = [("We use X1 here.", "Hier nutzen wir X1.")];
        assert_paragraph(&format!("[We use ]{field}[ here.]"), &translations, &format!("[Hier nutzen wir ]{field}[.]"));
    }
}

#[test]
fn hyperlink_field_has_its_text_translated() {
    let [source, expected] = ["[*Berlin museum]", "[*Berlin Museum]"].map(|text| format_field("HYPERLINK a", text));
    assert_paragraph(
        &format!("[Today we visit the ]{source}[.]"),
        &[("Today we visit the Berlin museum.", "Heute besuchen wir das Berlin Museum.")],
        &format!("[Heute besuchen wir das ]{expected}[.]"),
    );
}

#[test]
fn field_across_paragraphs_keeps_its_result() {
    let format_body = |before, after| {
        let start = format_field_start("BIBLIOGRAPHY");
        expand_runs(&format!("<w:p>[{before}]{start}[A book]</w:p><w:p>[A paper]</w:p><w:p>{FIELD_END}[{after}]</w:p>"))
    };
    let output = Fixture::create_docx(&format_body("Sources", "Thanks"))
        .translate(create_model(&[("Sources", "Quellen"), ("Thanks", "Danke")]));
    assert_eq!(output.get_body(), format_body("Quellen", "Danke"));
}

#[test]
fn unterminated_field_does_not_hide_the_rest_of_the_document() {
    let body = expand_runs(&format!("<w:p>{}</w:p><w:p>[Thanks]</w:p>", format_field_start("PAGE")));
    assert_eq!(Fixture::create_docx(&body).list_texts(), ["Thanks"]);
}

#[test]
fn contents_entry_equals_its_heading() {
    let format_body = |title: &str, [figure, caption]: [&str; 2]| {
        let (tab, page) = ("<w:r><w:tab/></w:r>", format_field("PAGEREF a", "[3]"));
        let paragraphs = [
            format!("{}<w:hyperlink>[{title}]{tab}{page}</w:hyperlink>", format_field_start("TOC")),
            format!("<w:hyperlink>[1.2 ][{title}]{tab}{page}</w:hyperlink>"),
            format!("<w:hyperlink>[A.]{tab}[{title}]{tab}[iv]</w:hyperlink>"),
            format!("[{figure} ][7][{caption}]{tab}{page}{FIELD_END}"),
            format!("<w:pPr/>[{title}]"),
            format!("<w:pPr/>[{figure} ]{}[{caption}]", format_field("SEQ Figure", "[7]")),
        ];
        expand_runs(&format!("<w:p>{}</w:p>", paragraphs.join("</w:p><w:p>")))
    };
    let translations = [("The old mill", "Die alte Muehle"), ("Figure X1: A wheel", "Bild X1: Ein Rad")];
    let output = Fixture::create_docx(&format_body("The old mill", ["Figure", ": A wheel"]))
        .translate(create_model(&translations));
    assert_eq!(output.get_body(), format_body("Die alte Muehle", ["Bild", ": Ein Rad"]));
}
