//! The slides, notes, comments and layouts of a presentation.

use tolka_documents::Format;

use super::create_model;
use super::fixture::Fixture;

fn create_presentation() -> Fixture {
    Fixture::new(Format::Pptx, "p:presentation", "")
}

fn format_run(properties: &str, text: &str) -> String {
    format!("<a:r>{properties}<a:t>{text}</a:t></a:r>")
}

fn format_shape(placeholder: &str, text: &str) -> String {
    let run = format_run("", text);
    format!("<p:sp><p:nvSpPr><p:nvPr>{placeholder}</p:nvPr></p:nvSpPr><p:txBody><a:p>{run}</a:p></p:txBody></p:sp>")
}

#[test]
fn link_moves_with_its_words_and_field_stays() {
    let link = r#"<a:rPr><a:hlinkClick action="next"/></a:rPr>"#;
    let field = r#"<a:fld type="datetime4"><a:t>1 March</a:t></a:fld>"#;
    let [english, german] = ["en-US", "de-DE"].map(|language| format!(r#"<a:rPr lang="{language}" dirty="0"/>"#));
    let source = [
        r#"<a:p><a:pPr lvl="1"/>"#,
        &format_run(&english, "We sa"),
        &format_run(r#"<a:rPr lang="en-GB" err="1"/>"#, "w Anna in "),
        &format_run(link, "Berlin"),
        &format_run(&english, " on "),
        field,
        r#"<a:endParaRPr lang="en-US"/></a:p>"#,
    ];
    let expected = [
        r#"<a:p><a:pPr lvl="1"/>"#,
        &format_run(&german, "In "),
        &format_run(link, "Berlin"),
        &format_run(&german, " sahen wir am "),
        field,
        &format_run(&german, " Anna"),
        r#"<a:endParaRPr lang="de-DE"/></a:p>"#,
    ];
    let translations = [("We saw Anna in Berlin on X1", "In Berlin sahen wir am X1 Anna")];
    let output =
        create_presentation().add_part("slide", "p:sld", &source.concat()).translate(create_model(&translations));
    assert_eq!(output.get_content("slide"), expected.concat());
}

#[test]
fn visible_text_is_translated_and_layout_prompts_stay() {
    let format_package = |text: &str| {
        let (title, label) = (format_shape(r#"<p:ph type="title"/>"#, text), format_shape("", text));
        let table = format!("<a:tbl><a:tr><a:tc><a:p>{}</a:p></a:tc></a:tr></a:tbl>", format_run("", text));
        let picture = format!(r#"<p:pic><p:cNvPr name="Door" descr="{text}"/></p:pic>"#);
        let prompt = format_shape(r#"<p:ph type="title"/>"#, "Click to edit");
        let template = [prompt, format_shape(r#"<p:ph type="ftr"/>"#, text), label.clone()].concat();
        create_presentation()
            .add_part("slide", "p:sld", &format!("{title}<p:grpSp>{label}{picture}</p:grpSp>{table}"))
            .add_part("notesSlide", "p:notes", &format_shape(r#"<p:ph type="body"/>"#, text))
            .add_part("comments", "p:cmLst", &format!("<p:cm><p:text>{text}</p:text></p:cm>"))
            .add_part("slideLayout", "p:sldLayout", &template)
            .add_part("slideMaster", "p:sldMaster", &template)
    };
    assert_eq!(format_package("Door").translate(create_model(&[("Door", "Tor")])), format_package("Tor"));
}
