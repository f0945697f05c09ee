//! Language tags and text direction.

use tolka_documents::{DocumentOptions, Format};
use tolka_text::LanguageTag;

use super::fixture::Fixture;
use super::{create_model, expand_runs, format_run};
use crate::mock::create_options;

#[test]
fn language_is_set_in_the_attribute_for_its_script() {
    let cases = [
        ("de", r#"w:val="de-DE" w:eastAsia="en-US""#),
        ("pt-PT", r#"w:val="pt-PT" w:eastAsia="en-US""#),
        ("sr-Latn", r#"w:val="sr-Latn-RS" w:eastAsia="en-US""#),
        ("zh-Hant", r#"w:val="en-US" w:eastAsia="zh-TW""#),
        ("th", r#"w:val="en-US" w:eastAsia="en-US" w:bidi="th-TH""#),
    ];
    let format_package = |attributes: &str, language: &str, text| {
        let tag = format!("<w:lang {attributes}/>");
        let defaults = format!("<w:docDefaults><w:rPrDefault><w:rPr>{tag}</w:rPr></w:rPrDefault></w:docDefaults>");
        Fixture::create_docx(&format!("<w:p>{}</w:p>", format_run(&tag, text)))
            .add_part("styles", "w:styles", &defaults)
            .add_part("settings", "w:settings", &format!("<w:themeFontLang {attributes}/>"))
            .add_part("core-properties", "o:core", &format!("<dc:language>{language}</dc:language>"))
    };
    for (language, attributes) in cases {
        let source = format_package(r#"w:val="en-US" w:eastAsia="en-US""#, "en-US", "Door");
        let output = source.translate_with(&create_options(language), create_model(&[("Door", "Tor")]));
        assert_eq!(output, format_package(attributes, language, "Tor"));
    }
}

#[test]
fn missing_default_language_is_added() {
    let format_defaults = |content| format!("<w:docDefaults><w:rPrDefault>{content}</w:rPrDefault></w:docDefaults>");
    let language = r#"<w:lang w:val="de-DE"/>"#;
    let cases = [
        (String::new(), format!("<w:rPr>{language}</w:rPr>")),
        (format_defaults("<w:rPr/>"), format!("<w:rPr>{language}</w:rPr>")),
        (format_defaults("<w:rPr><w:b/><w:oMath/></w:rPr>"), format!("<w:rPr><w:b/>{language}<w:oMath/></w:rPr>")),
    ];
    for (source, expected) in &cases {
        let output = Fixture::create_docx("").add_part("styles", "w:styles", source).translate(str::to_owned);
        assert_eq!(output.get_content("styles"), format_defaults(expected));
    }
}

#[test]
fn right_to_left_target_sets_paragraph_and_run_direction() {
    let properties = r#"<w:b/><w:sz w:val="30"/><w:em w:val="dot"/>"#;
    let source = format!(
        r#"<w:p><w:pPr><w:keepNext/><w:jc w:val="center"/></w:pPr>{}</w:p><w:p>[Open Big Ben now.]</w:p>"#,
        format_run(properties, "Door")
    );
    let translations = [("Door", "דלת"), ("Open Big Ben now.", "פתח Big Ben עכשיו.")];
    let output =
        Fixture::create_docx(&expand_runs(&source)).translate_with(&create_options("he"), create_model(&translations));
    let expected = [
        r#"<w:p><w:pPr><w:keepNext/><w:bidi/><w:jc w:val="center"/></w:pPr>"#,
        &format_run(r#"<w:b/><w:bCs/><w:sz w:val="30"/><w:szCs w:val="30"/><w:rtl/><w:em w:val="dot"/>"#, "דלת"),
        "</w:p><w:p><w:pPr><w:bidi/></w:pPr>",
        &format_run("<w:rtl/>", "פתח "),
        &format_run("", "Big Ben"),
        &format_run("<w:rtl/>", " עכשיו."),
        "</w:p>",
    ];
    assert_eq!(output.get_body(), expected.concat());
}

#[test]
fn right_to_left_source_loses_its_direction() {
    let source = format!("<w:p><w:pPr><w:bidi/></w:pPr>{}</w:p>", format_run("<w:i/><w:rtl/>", "delet"));
    let options = DocumentOptions { source_language: LanguageTag::parse("he"), ..create_options("en") };
    let output = Fixture::create_docx(&source).translate_with(&options, create_model(&[("delet", "door")]));
    assert_eq!(output.get_body(), format!("<w:p><w:pPr></w:pPr>{}</w:p>", format_run("<w:i/>", "door")));
}

#[test]
fn slide_direction_and_alignment_are_mirrored() {
    let source =
        r#"<a:lvl1pPr algn="l" rtl="0"><a:defRPr lang="en-US"/></a:lvl1pPr><a:p><a:pPr algn="ctr"/></a:p><a:p/>"#;
    let expected = r#"<a:lvl1pPr algn="r" rtl="1"><a:defRPr lang="he-IL"/></a:lvl1pPr><a:p><a:pPr algn="ctr" rtl="1"/></a:p><a:p><a:pPr rtl="1"/></a:p>"#;
    let output =
        Fixture::new(Format::Pptx, "p:presentation", source).translate_with(&create_options("he"), str::to_owned);
    assert_eq!(output.get_content("main"), expected);
}
