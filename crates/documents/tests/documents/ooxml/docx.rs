//! The runs, inline elements and parts of a Word document.

use super::fixture::Fixture;
use super::{assert_paragraph, create_model, expand_runs, format_run};
use crate::mock::create_options;

/// It reverses the order of two names, which the mock pipeline aligns by their spelling.
const NAMES: &[(&str, &str)] = &[("We saw Anna in Berlin today.", "In Berlin sahen wir Anna heute.")];

#[test]
fn runs_that_look_the_same_are_merged() {
    let source = r#"<w:r w:rsidR="01"><w:t xml:space="preserve">The do</w:t></w:r><w:proofErr w:type="spellStart"/>
        <w:r w:rsidR="02"><w:rPr><w:rFonts w:hint="eastAsia"/><w:noProof/><w:szCs w:val="20"/><w:lang w:val="en-GB"/>
        </w:rPr><w:lastRenderedPageBreak/><w:t>or</w:t></w:r>[* ]<w:r><w:t>is o</w:t><w:softHyphen/><w:t>pen.</w:t></w:r>"#;
    let document = Fixture::create_docx(&format!("<w:p>{}</w:p>", expand_runs(source))).read(&create_options("de"));
    assert_eq!(Vec::from_iter(document.unwrap().passages().map(|passage| passage.markers.len())), [0]);
    let expected = r#"<w:r w:rsidR="01"><w:t>Das Tor ist offen.</w:t></w:r>"#;
    assert_paragraph(source, &[("The door is open.", "Das Tor ist offen.")], expected);
}

#[test]
fn uniformly_formatted_sentence_needs_no_attention() {
    let body = expand_runs(
        r#"<w:p><w:bookmarkStart w:id="1"/>[*A bold sentence. ][A plain one.]<w:r><w:footnoteReference w:id="2"/></w:r>
        <w:r><w:tab/></w:r><w:hyperlink>[A link.]</w:hyperlink><w:bookmarkEnd w:id="1"/></w:p>"#,
    );
    let passage = Fixture::create_docx(&body).read(&create_options("de")).unwrap().passages().next().unwrap();
    let segmenter = crate::mock::create_segmenter();
    let needs_attention = segmenter.split_passage(&passage).filter_map(|segment| match segment {
        tolka_text::Segment::Sentence(sentence) => {
            Some(sentence.mask_spans(Default::default(), false).needs_attention())
        }
        tolka_text::Segment::Verbatim(_) => None,
    });
    assert_eq!(Vec::from_iter(needs_attention), [false; 3]);
}

#[test]
fn formatting_moves_with_its_words() {
    assert_paragraph("[We saw ][*Anna][ in Berlin today.]", NAMES, "[In Berlin sahen wir ][*Anna][ heute.]");
    assert_paragraph("[*We saw Anna in ][Berlin][* today.]", NAMES, "[*In ][Berlin][* sahen wir Anna heute.]");
}

#[test]
fn paired_elements_move_with_their_words() {
    let pairs = [
        (r#"<w:hyperlink w:anchor="a">"#, "</w:hyperlink>"),
        (r#"<w:ins w:id="1">"#, "</w:ins>"),
        ("<w:sdt><w:sdtPr><w:text/></w:sdtPr><w:sdtContent>", "</w:sdtContent></w:sdt>"),
        ("<w:smartTag><w:smartTagPr/>", "</w:smartTag>"),
        (r#"<w:bookmarkStart w:id="1"/>"#, r#"<w:bookmarkEnd w:id="1"/>"#),
        (
            r#"<w:commentRangeStart w:id="1"/>"#,
            r#"<w:commentRangeEnd w:id="1"/><w:r><w:commentReference w:id="1"/></w:r>"#,
        ),
    ];
    for (open, close) in pairs {
        let source = format!("[We saw Anna in ]{open}[*Berlin]{close}[ today.]");
        assert_paragraph(&source, NAMES, &format!("[In ]{open}[*Berlin]{close}[ sahen wir Anna heute.]"));
    }
}

#[test]
fn comment_and_reply_keep_their_range() {
    let [start_1, start_2] = [1, 2].map(|id| format!(r#"<w:commentRangeStart w:id="{id}"/>"#));
    let [end_1, end_2] = [1, 2].map(|id| format!(r#"<w:commentRangeEnd w:id="{id}"/>"#));
    assert_paragraph(
        &format!("[We saw Anna in ]{start_1}{start_2}[Berlin]{end_1}{end_2}[ today.]"),
        NAMES,
        &format!("[In ]{start_2}{start_1}[Berlin]{end_1}{end_2}[ sahen wir Anna heute.]"),
    );
}

#[test]
fn marks_and_deletions_stay_after_their_word() {
    let marks = [
        r#"<w:r><w:rPr><w:rStyle w:val="Note"/></w:rPr><w:footnoteReference w:id="2"/></w:r>"#,
        r#"<w:del w:id="1"><w:r><w:rPr><w:lang w:val="en-US"/></w:rPr><w:delText> again</w:delText></w:r></w:del>"#,
        r#"<w:moveFrom w:id="1">[ again]</w:moveFrom>"#,
        &format_run("<w:vanish/>", "hidden words"),
        &format_run(r#"<w:vertAlign w:val="superscript"/>"#, "12"),
    ];
    let translations = [("We thank Anna for that.", "Wir danken dafuer Anna herzlich.")];
    for mark in marks {
        let source = format!("[We thank Anna]{mark}[ for that.]");
        assert_paragraph(&source, &translations, &format!("[Wir danken dafuer Anna]{mark}[ herzlich.]"));
    }
}

#[test]
fn ordinal_suffix_does_not_make_a_word_superscript() {
    let source = format!("[The 1]{}[ room.]", format_run(r#"<w:vertAlign w:val="superscript"/>"#, "st"));
    assert_paragraph(&source, &[("The 1st room.", "Der erste Raum.")], "[Der erste Raum.]");
}

#[test]
fn underline_continues_between_two_formats() {
    let [underlined, bold] = [r#"<w:u w:val="single"/>"#, r#"<w:b/><w:u w:val="single"/>"#];
    let source = format!("[We saw ]{}{}[ today.]", format_run(underlined, "Anna "), format_run(bold, "Berg"));
    let runs = [format_run(underlined, "Anna"), format_run(underlined, " "), format_run(bold, "Berg")].concat();
    let translations = [("We saw Anna Berg today.", "Wir sahen Anna Berg heute.")];
    assert_paragraph(&source, &translations, &format!("[Wir sahen ]{runs}[ heute.]"));
}

#[test]
fn objects_are_words_of_their_sentence() {
    let objects = [
        "<m:oMath><m:r><m:t>speed</m:t></m:r></m:oMath>",
        "<w:r><w:drawing><wp:inline/></w:drawing></w:r>",
        "<w:sdt><w:sdtPr><w:date/></w:sdtPr><w:sdtContent>[1 March]</w:sdtContent></w:sdt>",
        &format_run(r#"<w:rFonts w:ascii="Consolas"/>"#, "make all"),
        &format_run(r#"<w:lang w:val="zxx"/>"#, "make all"),
        &["[H]", &format_run(r#"<w:vertAlign w:val="subscript"/>"#, "2"), "[O]"].concat(),
    ];
    for object in objects {
        let translations = [("We use X1 here.", "Hier nutzen wir X1.")];
        assert_paragraph(
            &format!("[We use ]{object}[ here.]"),
            &translations,
            &format!("[Hier nutzen wir ]{object}[.]"),
        );
    }
}

#[test]
fn code_styles_are_not_translated() {
    let styles = r#"<w:style w:styleId="S1"><w:name w:val="Source Code"/></w:style>
        <w:style w:styleId="S2"><w:name w:val="Keyword"/><w:basedOn w:val="S1"/></w:style>
        <w:style w:styleId="S3"><w:name w:val="Postal Code"/></w:style>"#;
    let paragraphs = [
        r#"<w:pPr><w:pStyle w:val="S1"/></w:pPr>[print this]"#,
        r#"<w:pPr><w:pStyle w:val="S3"/></w:pPr>[Near the mill]"#,
        &format!("[Type ]{}[now.]", format_run(r#"<w:rStyle w:val="S2"/>"#, "exit ")),
        &format_run(r#"<w:rFonts w:ascii="Courier New"/>"#, "A typed letter."),
    ];
    let body = expand_runs(&format!("<w:p>{}</w:p>", paragraphs.join("</w:p><w:p>")));
    let texts = Fixture::create_docx(&body).add_part("styles", "w:styles", styles).list_texts();
    assert_eq!(texts, ["Near the mill", "Type \u{FFFC} now.", "A typed letter."]);
}

#[test]
fn line_break_ends_a_sentence_unless_lowercase_follows() {
    let (line_break, tab) = ("<w:r><w:br/></w:r>", "<w:r><w:tab/></w:r>");
    assert_paragraph(
        &format!("[The road]{line_break}[is closed]{line_break}[Thanks]{tab}[again]"),
        &[("The road is closed", "Der Weg ist gesperrt"), ("Thanks", "Danke"), ("again", "nochmals")],
        &format!("[Der Weg]{line_break}[ist gesperrt]{line_break}[Danke]{tab}[nochmals]"),
    );
}

#[test]
fn translation_cannot_become_markup() {
    let expected = "[a &lt;/w:t&gt; &amp;amp; b]";
    assert_paragraph("[Salt &amp; pepper]", &[("Salt & pepper", "a </w:t> &amp;\u{1} b")], expected);
}

#[test]
fn text_boxes_and_alternative_texts_are_translated_inside_their_paragraph() {
    let format_paragraph = |[sentence, label, description]: [&str; 3]| {
        let text_box = format!("<w:txbxContent><w:p>[{label}]</w:p></w:txbxContent>");
        format!(
            r#"<w:r><mc:AlternateContent><mc:Choice><wp:docPr name="Shape" title="door.png" descr="{description}"/>
            {text_box}</mc:Choice><mc:Fallback><v:shape alt="{description}">{text_box}</v:shape></mc:Fallback>
            </mc:AlternateContent></w:r>[{sentence}]"#
        )
    };
    assert_paragraph(
        &format_paragraph(["Come in.", "Exit", "A door"]),
        &[("Come in.", "Herein."), ("Exit", "Ausgang"), ("A door", "Ein \"Tor\"")],
        &format_paragraph(["Herein.", "Ausgang", "Ein &quot;Tor&quot;"]),
    );
}

#[test]
fn all_related_parts_are_translated() {
    let format_package = |text: &str| {
        let paragraph = expand_runs(&format!("<w:p>[{text}]</w:p>"));
        let drawing = format!("<a:p><a:r><a:t>{text}</a:t></a:r></a:p>");
        let chart = format!("<c:rich>{drawing}</c:rich><c:strRef><c:f>Sheet!A1</c:f><c:v>{text}</c:v></c:strRef>");
        Fixture::create_docx(&format!("<w:tbl><w:tr><w:tc>{paragraph}</w:tc></w:tr></w:tbl>"))
            .add_part("header", "w:hdr", &paragraph)
            .add_part("footer", "w:ftr", &paragraph)
            .add_part("footnotes", "w:footnotes", &format!("<w:footnote>{paragraph}</w:footnote>"))
            .add_part("endnotes", "w:endnotes", &format!("<w:endnote>{paragraph}</w:endnote>"))
            .add_part("comments", "w:comments", &format!("<w:comment w:author=\"Door\">{paragraph}</w:comment>"))
            .add_part("numbering", "w:numbering", &format!(r#"<w:lvlText w:val="{text}"/><w:lvlText w:val="o"/>"#))
            .add_part("diagramData", "o:dataModel", &drawing)
            .add_part("chart", "c:chartSpace", &chart)
            .add_part("core-properties", "o:core", &format!("<dc:title>{text}</dc:title><dc:creator>Door</dc:creator>"))
            .add_part("customXml", "o:data", &expand_runs("<w:p>[Door]</w:p>"))
    };
    assert_eq!(format_package("Door").translate(create_model(&[("Door", "Tor")])), format_package("Tor"));
}

#[test]
fn strict_namespace_and_any_prefix_are_accepted() {
    for prefix in ["x:", ""] {
        let format_package = |text| {
            Fixture::create_docx(&expand_runs(&format!("<w:p>[{text}]</w:p>")))
                .replace_text(
                    "schemas.openxmlformats.org/wordprocessingml/2006",
                    "purl.oclc.org/ooxml/wordprocessingml",
                )
                .replace_text("schemas.openxmlformats.org/officeDocument/2006", "purl.oclc.org/ooxml/officeDocument")
                .replace_text("xmlns=", "xmlns:s=")
                .replace_text("xmlns:w=", if prefix.is_empty() { "xmlns=" } else { "xmlns:x=" })
                .replace_text("w:", prefix)
        };
        assert_eq!(format_package("Door").translate(create_model(&[("Door", "Tor")])), format_package("Tor"));
    }
}

#[test]
fn long_paragraph_is_split_within_the_marker_limit() {
    let format_body = |sentence: &str| expand_runs(&format!("<w:p>[ ]{}</w:p>", sentence.repeat(600)));
    let fixture = Fixture::create_docx(&format_body("[*Anna][ walked yesterday. ]"));
    assert!(fixture.read(&create_options("de")).unwrap().passages().all(|passage| passage.markers.len() <= 1024));
    let output = fixture.translate(create_model(&[("Anna walked yesterday.", "Anna ging gestern.")]));
    assert_eq!(output.get_body().matches(&expand_runs("[*Anna]")).count(), 600);
    assert_eq!(output.get_body().matches(" ging gestern.").count(), 600);
}
