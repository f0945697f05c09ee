//! OpenDocument files.

use std::io::{Cursor, Read, Write};

use fastrand::Rng;
use regex::Regex;
use tolka_documents::{Document, DocumentOptions, Format};
use tolka_text::{DocumentError, LanguageTag, Passage};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::mock::{create_options, create_segmenter, scramble_words, translate_document};

const SPAN_STYLES: &str = r#"<office:automatic-styles>
<style:style style:name="R" style:family="text"><style:text-properties o:rsid="1" style:language-asian="ja"/></style:style>
<style:style style:name="B1" style:family="text"><style:text-properties fo:font-weight="bold" o:rsid="2"/></style:style>
<style:style style:name="B2" style:family="text"><style:text-properties o:rsid="3" fo:font-weight="bold"/></style:style>
<style:style style:name="I" style:family="text"><style:text-properties fo:font-style="italic"/></style:style>
</office:automatic-styles>"#;

fn create_part(content: &str) -> String {
    let names = [("draw", "drawing"), ("svg", "svg-compatible"), ("fo", "xsl-fo-compatible")];
    let names = ["office", "text", "table", "style", "presentation"].map(|name| (name, name)).into_iter().chain(names);
    let declarations: String = names
        .map(|(prefix, name)| format!(r#" xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0""#))
        .collect();
    format!(r#"<office:document-content{declarations} xmlns:dc="dc" xmlns:o="o">{content}</office:document-content>"#)
}

fn create_content(body: &str) -> String {
    create_part(&format!("{SPAN_STYLES}<office:body>{body}</office:body>"))
}

fn read_package(parts: &[(&str, &str)], options: &DocumentOptions) -> Result<Document, DocumentError> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in [("mimetype", "application/vnd.oasis.opendocument.text")].iter().chain(parts) {
        writer.start_file(*name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
        writer.write_all(text.as_bytes()).unwrap();
    }
    Document::read(Format::Odf, &writer.finish().unwrap().into_inner().into(), None, options)
}

fn read_body(body: &str) -> Document {
    read_package(&[("content.xml", &create_content(body))], &create_options("de")).unwrap()
}

fn extract_part(document: &Document, text: String, name: &str) -> String {
    let mut archive = ZipArchive::new(Cursor::new(document.encode(text).unwrap())).unwrap();
    let mut part = String::new();
    archive.by_name(name).unwrap().read_to_string(&mut part).unwrap();
    part
}

fn extract_body(document: &Document, text: String) -> String {
    let content = extract_part(document, text, "content.xml");
    content.split_once("<office:body>").unwrap().1.rsplit_once("</office:body>").unwrap().0.into()
}

fn translate_body(body: &str, model: impl FnMut(&str) -> String) -> String {
    let document = read_body(body);
    extract_body(&document, translate_document(&create_segmenter(), &document, model))
}

fn list_texts(document: &Document) -> Vec<String> {
    document.passages().map(|passage| passage.text).collect()
}

/// Asserts that of `template`, exactly the text between `«` and `»` is translated.
#[track_caller]
fn assert_translated(template: &str) {
    let expected =
        Regex::new("«(.*?)»").unwrap().replace_all(template, |text: &regex::Captures| text[1].to_uppercase());
    assert_eq!(translate_body(&template.replace(['«', '»'], ""), str::to_uppercase), expected);
}

fn create_span(style: &str, content: &str) -> String {
    format!(r#"<text:span text:style-name="{style}">{content}</text:span>"#)
}

#[test]
fn spans_that_differ_in_rsid_or_language_are_merged() {
    let plain = format!("<text:p>{}d do{}.</text:p>", create_span("R", "The re"), create_span("R", "or"));
    assert!(read_body(&plain).passages().all(|passage| passage.markers.is_empty()));
    assert_eq!(translate_body(&plain, str::to_uppercase), "<text:p>THE RED DOOR.</text:p>");
    assert_eq!(translate_body(&plain, str::to_owned), plain);

    let bold = format!(
        "<text:p>The {}{} {}</text:p>",
        create_span("B1", "re"),
        create_span("B2", "d"),
        create_span("I", "door")
    );
    let expected = format!("<text:p>THE {} {}</text:p>", create_span("B1", "RED"), create_span("I", "DOOR"));
    assert_eq!(translate_body(&bold, str::to_uppercase), expected);
}

#[test]
fn markup_moves_with_its_words() {
    let bold = create_span("B1", "Anna");
    let link = r#"<text:a href="x">Berlin</text:a>"#;
    let bookmark = r#"<text:bookmark-start text:name="a"/>Monday<text:bookmark-end text:name="a"/>"#;
    let output = translate_body(&format!("<text:p>{bold} left {link} on {bookmark} morning.</text:p>"), |source| {
        assert_eq!(source, "Anna left Berlin on Monday morning.");
        "Am Monday hat Anna dann Berlin verlassen.".into()
    });
    assert_eq!(output, format!("<text:p>Am {bookmark} hat {bold} dann {link} verlassen.</text:p>"));
}

#[test]
fn text_stays_inside_spans_if_its_source_is() {
    let format_paragraph = |before, after| {
        format!(
            "<text:p>{}</text:p>",
            [("I", before), ("B1", "Anna"), ("I", after)].map(|(style, text)| create_span(style, text)).concat()
        )
    };
    let output = translate_body(&format_paragraph("Berlin has seen ", " Monday."), |_| {
        "In Berlin war Anna am Monday da.".into()
    });
    assert_eq!(output, format_paragraph("In Berlin war ", " am Monday da."));
}

#[test]
fn ordinal_suffix_does_not_format_a_word() {
    let source = format!("<text:p>The 1{} room.</text:p>", create_span("I", "st"));
    assert_eq!(translate_body(&source, |_| "Der erste Raum.".into()), "<text:p>Der erste Raum.</text:p>");
    assert_eq!(translate_body(&source, str::to_owned), source);
}

#[test]
fn nested_text_is_translated_and_generated_text_stays() {
    assert_translated(concat!(
        "<text:tracked-changes><text:deletion><text:p>deleted</text:p></text:deletion></text:tracked-changes>",
        "<text:h>«The mill»<text:note><text:note-citation>iv</text:note-citation><text:note-body>",
        "<text:p>«A note.»</text:p></text:note-body></text:note> «is closed on» <text:date>Monday</text:date>.</text:h>",
        r#"<text:p>«See» <office:annotation office:name="a"><dc:creator>Ann Lee</dc:creator><dc:date>2020T1</dc:date>"#,
        r#"<text:p>«Why?»</text:p></office:annotation>«this»<office:annotation-end office:name="a"/> «and run» "#,
        r#"<text:span text:style-name="Source_20_Text">make all</text:span>.</text:p>"#,
        r#"<text:p><draw:frame draw:name="Frame"><draw:text-box><text:p>«In a box»</text:p></draw:text-box>"#,
        "<svg:title>«A cat»</svg:title><svg:desc>«It sleeps.»</svg:desc></draw:frame></text:p>",
        "<presentation:footer-decl>«Our plan»</presentation:footer-decl>",
        "<presentation:notes><text:list><text:list-item><text:p>«Smile.»</text:p></text:list-item></text:list>",
        r#"</presentation:notes><text:p><text:a office:title="«Home»" office:name="top">«Go»</text:a></text:p>"#,
    ));
}

#[test]
fn white_space_collapses_across_spans() {
    let body = format!("<text:p>\n  One \n {}<text:s/>two<text:tab/> three</text:p>", create_span("I", " and "));
    assert_eq!(list_texts(&read_body(&body)), ["One and  two\n three"]);
    assert_translated(r#"<text:p><text:s/>«Name»:<text:s text:c="9999999999"/>«Date»<text:tab/>«End»</text:p>"#);
}

#[test]
fn repeated_spaces_are_written_as_elements() {
    let document = read_body("<text:p>text</text:p>");
    let output = extract_body(&document, document.render([Passage::from_text(" a   b\nc <d>")]));
    assert_eq!(output, "<text:p><text:s/>a <text:s/><text:s/>b c &lt;d&gt;</text:p>");
}

#[test]
fn line_break_ends_a_sentence_unless_a_lowercase_word_follows() {
    let body = "<text:p>Main Street<text:line-break/>The road is not<text:line-break/>open</text:p>";
    assert_eq!(list_texts(&read_body(body)), ["Main Street\nThe road is not open"]);
}

#[test]
fn only_string_cells_are_translated() {
    assert_translated(concat!(
        r#"<table:table table:name="Sales"><table:table-cell office:value-type="string" office:string-value="«Red»">"#,
        "<text:p>«Red»</text:p></table:table-cell><table:table-cell><text:p>«Untyped»</text:p></table:table-cell>",
        r#"<table:table-cell office:value-type="date"><office:annotation><text:p>«Late»</text:p></office:annotation>"#,
        r#"<text:p>May 1</text:p></table:table-cell><table:table-cell table:formula="of:=[.A1]" "#,
        r#"office:value-type="string" office:string-value="Red"><text:p>Red</text:p></table:table-cell></table:table>"#,
    ));
}

#[test]
fn strings_that_formulas_compare_against_stay() {
    let cases = [
        (r#"<table:table-cell table:formula="of:=IF([.A1]=&quot;yes&quot;;1;0)"/>"#, "Yes", "Yes please"),
        (r#"<table:table-cell table:formula='of:=COUNTIF([.A:.A];"&lt;>a ""b""")'/>"#, "a \"b\"", "other"),
        (r#"<table:table-cell table:formula='of:=SUMIF([.A:.A];"app*")'/>"#, "Apple pie", "Red apple"),
        (r#"<table:table-cell table:formula='of:=SEARCH("late";[.A1])'/>"#, "Too late now", "Early"),
        (r#"<table:table-cell table:formula="of:=SUM('Cost')+['My sheet'.A1]"/>"#, "Cost", "My sheet"),
        (r#"<table:content-validation table:condition='of:cell-content-is-in-list("Open";"Done")'/>"#, "Done", "New"),
        (r#"<style:map style:condition='cell-content()="High"'/>"#, "High", "Low"),
        (r#"<table:filter-condition table:value="North" table:operator="="/>"#, "North", "North Sea"),
        (r#"<table:data-pilot-field table:source-field-name="Region"/>"#, "Region", "Town"),
        (
            r#"<table:table table:name="May"><table:table-cell table:formula="INDIRECT([.A1])"/></table:table>"#,
            "May",
            "June",
        ),
    ];
    let create_cell = |text| format!("<table:table-cell><text:p>{text}</text:p></table:table-cell>");
    for (formula, compared, other) in cases {
        let body = [&create_cell(compared), &create_cell(other), &create_cell("SKU-12"), formula].concat();
        let body = format!("<office:spreadsheet>{body}</office:spreadsheet>");
        assert_eq!(list_texts(&read_body(&body)), [other], "{formula}");
    }
}

#[test]
fn chart_keeps_the_strings_that_its_spreadsheet_keeps() {
    let sheet = r#"<office:spreadsheet><table:filter-set-item table:value="North"/></office:spreadsheet>"#;
    let cells = ["North", "South"].map(|text| format!("<table:table-cell><text:p>{text}</text:p></table:table-cell>"));
    let parts = [("Object 1/content.xml", &*create_content(&cells.concat())), ("content.xml", &create_content(sheet))];
    assert_eq!(list_texts(&read_package(&parts, &create_options("de")).unwrap()), ["South"]);
}

#[test]
fn translation_that_starts_with_equals_sign_stays_a_string() {
    let create_cell =
        |text| format!(r#"<table:table-cell office:value-type="string"><text:p>{text}</text:p></table:table-cell>"#);
    assert_eq!(translate_body(&create_cell("Total"), |_| "=SUM(A1)".into()), create_cell("=SUM(A1)"));
}

#[test]
fn index_entry_has_the_model_input_of_its_heading() {
    let body = concat!(
        "<text:table-of-content><text:index-body><text:index-title><text:p>Contents</text:p></text:index-title>",
        "<text:p><text:a>1.2 Salt and pepper<text:tab/>iv</text:a></text:p><text:p>A</text:p>",
        "<text:p>Figure 3: A mill<text:tab/>12</text:p></text:index-body></text:table-of-content>",
        r#"<text:h><text:bookmark text:name="a"/>Salt <text:span>and</text:span> pepper</text:h>"#,
        "<text:p>Figure <text:sequence>3</text:sequence>: A mill</text:p>",
    );
    let mut inputs = Vec::new();
    let output = translate_body(body, |source| {
        inputs.push(source.to_owned());
        source.to_uppercase()
    });
    assert_eq!(inputs, ["Contents", "Salt and pepper", "Figure X1: A mill", "Salt and pepper", "Figure X1: A mill"]);
    assert!(output.contains("<text:a>1.2 SALT AND PEPPER<text:tab/>iv</text:a>"), "{output}");
    assert!(output.contains("<text:p>FIGURE 3: A MILL<text:tab/>12</text:p>"), "{output}");
}

#[test]
fn headers_charts_and_title_are_translated() {
    let chart = concat!(
        "<office:chart><text:p>Sales</text:p><table:table-cell><text:p>North</text:p>",
        "<draw:g><svg:desc>Sheet1.A1</svg:desc></draw:g></table:table-cell></office:chart>",
    );
    let metadata = "<dc:title>Report</dc:title><dc:creator>Ann</dc:creator><dc:language>en-US</dc:language>";
    let parts = [
        ("Object 1/content.xml", &*create_content(chart)),
        ("Object 2/content.xml", ""),
        ("content.xml", &create_content("")),
        ("styles.xml", &create_part("<style:header><text:p>Draft</text:p></style:header>")),
        ("meta.xml", &create_part(&format!("<office:meta>{metadata}</office:meta>"))),
    ];
    let document = read_package(&parts, &create_options("pt-BR")).unwrap();
    assert_eq!(list_texts(&document), ["Draft", "Report", "Sales", "North"]);
    let text = translate_document(&create_segmenter(), &document, str::to_uppercase);
    let expected = "<dc:title>REPORT</dc:title><dc:creator>Ann</dc:creator><dc:language>pt-BR</dc:language>";
    assert!(extract_part(&document, text.clone(), "meta.xml").contains(expected));
    // The first entry must be `mimetype`, uncompressed and without extra fields.
    assert!(document.encode(text).unwrap()[30..].starts_with(b"mimetypeapplication/vnd.oasis.opendocument.text"));
}

fn translate_styles(source_language: &str, target_language: &str, styles: &str) -> String {
    let options =
        DocumentOptions { source_language: LanguageTag::parse(source_language), ..create_options(target_language) };
    let document = read_package(&[("content.xml", &create_content(styles))], &options).unwrap();
    extract_body(&document, document.render([]))
}

#[test]
fn styles_get_the_target_language() {
    let create_style =
        |element, attributes| format!("<style:{element}><style:text-properties {attributes}/></style:{element}>");
    let english = r#"fo:language="en" fo:country="US""#;
    let serbian = r#"fo:language="sr" fo:country="RS" fo:script="Latn" style:rfc-language-tag="sr-Latn-RS""#;
    let cases = [
        ("de", "style", english, r#"fo:language="de" fo:country="DE""#),
        ("de-CH", "style", serbian, r#"fo:language="de" fo:country="CH""#),
        ("sr-Latn", "style", english, serbian),
        ("de", "style", r#"fo:language="zxx""#, r#"fo:language="zxx""#),
        ("de", "style", r#"fo:font-size="9pt""#, r#"fo:font-size="9pt""#),
        ("de", "default-style", r#"a="1""#, r#"a="1" fo:language="de" fo:country="DE""#),
        ("zh-Hant", "default-style", r#"a="1""#, r#"a="1" style:language-asian="zh" style:country-asian="TW""#),
        ("hi", "style", r#"style:language-complex="ar""#, r#"style:language-complex="hi" style:country-complex="IN""#),
        ("ja", "style", r#"fo:font-weight="bold""#, r#"fo:font-weight="bold" style:font-weight-asian="bold""#),
    ];
    for (language, element, attributes, expected) in cases {
        assert_eq!(
            translate_styles("en", language, &create_style(element, attributes)),
            create_style(element, expected)
        );
    }
}

#[test]
fn writing_mode_follows_the_target_language() {
    let create_styles = |modes: [&str; 3]| {
        modes.map(|mode| format!(r#"<style:paragraph-properties style:writing-mode="{mode}"/>"#)).concat()
    };
    let styles = create_styles(["lr-tb", "rl-tb", "tb-rl"]);
    assert_eq!(translate_styles("en", "he", &styles), create_styles(["rl-tb", "rl-tb", "tb-rl"]));
    assert_eq!(translate_styles("ar", "en", &styles), create_styles(["lr-tb", "lr-tb", "tb-rl"]));
    assert_eq!(translate_styles("en", "de", &styles), styles);
    let expected = r#"<style:page-layout-properties style:writing-mode="rl-tb"/>"#;
    assert_eq!(translate_styles("en", "ar", "<style:page-layout-properties/>"), expected);
}

#[test]
fn alignment_is_mirrored_with_the_direction() {
    let create_styles = |alignments: [&str; 4]| {
        alignments.map(|alignment| format!(r#"<style:paragraph-properties fo:text-align="{alignment}"/>"#)).concat()
    };
    let styles = create_styles(["start", "left", "end", "center"]);
    assert_eq!(translate_styles("en", "he", &styles), create_styles(["right", "right", "left", "center"]));
    assert_eq!(translate_styles("he", "en", &styles), create_styles(["start", "right", "left", "center"]));
    assert_eq!(translate_styles("", "en", &styles), styles);
}

#[test]
fn bad_package_is_rejected_with_its_cause() {
    let manifest = "<manifest><file-entry><encryption-data/></file-entry></manifest>";
    let cases: [(&[_], _); 5] = [
        (&[("content.xml", "\u{1}\u{2}"), ("META-INF/manifest.xml", manifest)], "it is encrypted"),
        (&[("word/document.xml", "<a/>")], "the archive lacks content.xml"),
        (&[("content.xml", "<html/>")], "content.xml: line 1: the root element"),
        (&[("content.xml", &*create_part("\n<text:p>"))], "content.xml: line 2: invalid XML"),
        (&[("content.xml", &*create_part(&"<text:span>".repeat(300)))], "limit of 256 levels"),
    ];
    for (parts, expected) in cases {
        let error = read_package(parts, &create_options("de")).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

fn generate_inline(rng: &mut Rng, depth: usize, max_count: usize) -> String {
    let count = rng.usize(max_count / 4..=max_count);
    let generate_node = |_| match rng.usize(..if depth == 0 { 4 } else { 8 }) {
        0..3 => ["The mill ", "is closed. ", " red ", "\n", "R&amp;D ", "12 "][rng.usize(..6)].to_owned(),
        3 => [
            "<text:s/>",
            "<text:tab/>",
            "<text:line-break/>",
            "<text:date>May</text:date>",
            "<text:soft-page-break/>",
            r#"<text:bookmark-start text:name="a"/>"#,
            r#"<text:bookmark-end text:name="a"/>"#,
        ][rng.usize(..7)]
        .to_owned(),
        4 => format!("<text:a>{}</text:a>", generate_inline(rng, depth - 1, 4)),
        5 => format!("<text:note><text:p>{}</text:p></text:note>", generate_inline(rng, depth - 1, 4)),
        _ => create_span(["R", "B1", "B2", "I"][rng.usize(..4)], &generate_inline(rng, depth - 1, 4)),
    };
    (0..count).map(generate_node).collect()
}

#[test]
fn no_model_changes_the_structure() {
    let (mut rng, segmenter) = (Rng::with_seed(1), create_segmenter());
    let tag = Regex::new("<[^>]*>").unwrap();
    let list_tags = |body: &str| {
        let tags = tag.find_iter(body).map(|tag| tag.as_str().to_owned());
        let mut tags: Vec<_> = tags.filter(|tag| !tag.contains("text:span") && tag != "<text:s/>").collect();
        tags.sort();
        tags
    };
    let list_letters = |document: &Document| list_texts(document).concat().replace(|c: char| !c.is_alphabetic(), "");
    for index in 0..100 {
        let body = format!("<text:p>{}</text:p>", generate_inline(&mut rng, 3, if index == 0 { 1200 } else { 8 }));
        let document = read_body(&body);
        assert!(document.passages().all(|passage| passage.markers.len() <= 1024));
        assert_eq!(extract_body(&document, document.render(document.passages())), body);

        let copied = extract_body(&document, translate_document(&segmenter, &document, str::to_owned));
        assert_eq!(list_letters(&read_body(&copied)).len(), list_letters(&document).len(), "{body}");
        let text = translate_document(&segmenter, &document, |source| scramble_words(&mut rng, source));
        let scrambled = extract_body(&document, text);
        // It is well-formed.
        read_body(&scrambled);
        assert_eq!([list_tags(&copied), list_tags(&scrambled)], [list_tags(&body), list_tags(&body)], "{body}");
    }
}
