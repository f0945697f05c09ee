//! The strings of a workbook, and what depends on them.

use fastrand::Rng;
use tolka_documents::Format;

use super::create_model;
use super::fixture::Fixture;
use crate::mock::scramble_words;

fn format_strings(texts: &[&str]) -> String {
    texts.iter().map(|text| format!("<si><t>{text}</t></si>")).collect()
}

fn create_workbook(strings: &str, worksheet: &str) -> Fixture {
    Fixture::new(Format::Xlsx, "workbook", r#"<sheets><sheet name="Door"/></sheets>"#)
        .add_part("sharedStrings", "sst", strings)
        .add_part("worksheet", "worksheet", worksheet)
}

fn format_columns(names: &[&str]) -> String {
    let columns: String = names.iter().map(|name| format!(r#"<tableColumn name="{name}"/>"#)).collect();
    format!("<tableColumns>{columns}</tableColumns>")
}

#[test]
fn strings_in_all_their_forms_are_translated() {
    let format_package = |text: &str| {
        let worksheet = format!(
            r#"<c t="inlineStr"><is><t>{text}</t></is></c><c t="str"><v>{text}</v></c><c><f>Door!A1</f><v>1</v></c>
            <dataValidation promptTitle="{text}" error="{text}"/><hyperlink location="Door" tooltip="{text}"/>"#
        );
        let author = "<r><rPr><b/></rPr><t>Rose Hill:</t></r>";
        let comment = format!("<comment><text>{author}<r><t xml:space=\"preserve\">\n{text}</t></r></text></comment>");
        create_workbook(&format_strings(&[text, "SKU-1042", "a@example.org"]), &worksheet)
            .add_part("comments", "comments", &comment)
            .add_part("drawing", "o:wsDr", &format!("<a:p><a:r><a:t>{text}</a:t></a:r></a:p>"))
    };
    // The cell type, not the first character, decides whether a cell is a formula.
    let output = format_package("Door").translate(create_model(&[("Door", "=Tor")]));
    assert_eq!(output, format_package("=Tor"));
}

#[test]
fn rich_text_moves_with_its_words_and_phonetic_guides_are_removed() {
    let format_string = |before, after, guide| {
        let space = r#" xml:space="preserve""#;
        format!(
            "<si><r><t{space}>{before} </t></r><r><rPr><b/></rPr><t>Anna</t></r><r><t{space}> {after}</t></r>{guide}\
             <phoneticPr/></si>"
        )
    };
    let source = format_string("We saw", "in Berlin.", r#"<rPh sb="0" eb="2"><t>wi</t></rPh>"#);
    let translations = [("We saw Anna in Berlin.", "In Berlin war Anna heute.")];
    let output = create_workbook(&source, "").translate(create_model(&translations));
    assert_eq!(output.get_content("sharedStrings"), format_string("In Berlin war", "heute.", ""));
}

#[test]
fn escapes_are_decoded_and_encoded() {
    let source = format_strings(&["A d_x006F_or_x000D_\nA wall"]);
    let output = create_workbook(&source, "").translate(create_model(&[("A door", "Tor"), ("A wall", "Wand_x0041_")]));
    let expected = "<si><t xml:space=\"preserve\">Tor_x000D_\nWand_x005F_x0041_</t></si>";
    assert_eq!(output.get_content("sharedStrings"), expected);
}

#[test]
fn strings_that_the_workbook_compares_against_stay() {
    let dependencies = [
        r#"<c><f>IF('It''s "a"'!A1="not done",1,0)</f></c>"#,
        r#"<c><f>COUNTIF(A:A,"&lt;&gt;Not done")</f></c>"#,
        r#"<c><f>COUNTIF(A:A,"not d*")</f></c>"#,
        r#"<c><f>SEARCH("done",A1)</f></c>"#,
        r#"<dataValidation><formula1>"Done, Not done"</formula1></dataValidation>"#,
        r#"<filters><filter val="Not done"/></filters>"#,
        r#"<cfRule type="containsText" text="done"/>"#,
    ];
    let strings = format_strings(&["Not done", "Door"]);
    for worksheet in dependencies {
        assert_eq!(create_workbook(&strings, worksheet).list_texts(), ["Door"], "{worksheet}");
    }
    let cache = r#"<cacheField name="State"><sharedItems><s v="Not done"/></sharedItems></cacheField>"#;
    assert_eq!(create_workbook(&strings, "").add_part("pivotCacheDefinition", "cache", cache).list_texts(), ["Door"]);
    assert_eq!(create_workbook(&strings, r#"<c><f>INDIRECT(A1&amp;"!B2")</f></c>"#).list_texts(), ["Not done"]);
}

#[test]
fn text_results_of_formulas_are_recalculated() {
    let output = create_workbook("", r#"<c t="str"><f>A1</f><v>Door</v></c>"#).translate(create_model(&[]));
    assert_eq!(output.get_content("main"), r#"<sheets><sheet name="Door"/></sheets><calcPr fullCalcOnLoad="1"/>"#);
}

#[test]
fn table_columns_follow_their_header_cells() {
    let format_package = |names: &[&str]| {
        create_workbook(&format_strings(names), "<c><f>SUM(Sales[[#This Row],[Unit price]])</f></c>").add_part(
            "table",
            "table",
            &format_columns(names),
        )
    };
    // Two columns cannot have one name, and a structured reference needs the source name.
    let translations = [("Door", "Tor & Co"), ("Gate", "tor & Co"), ("Wall", "Gate")];
    let output = format_package(&["Door", "Gate", "Wall", "Unit price"]).translate(create_model(&translations));
    assert_eq!(output, format_package(&["Tor &amp; Co", "Gate", "Wall", "Unit price"]));
}

#[test]
fn table_columns_follow_inline_header_cells() {
    let format_package = |names: &[&str]| {
        let cells: String = names.iter().map(|name| format!("<c><is><t>{name}</t></is></c>")).collect();
        create_workbook(&format_strings(&names[..1]), &cells).add_part("table", "table", &format_columns(names))
    };
    let translations = [("Door", "Tor"), ("Gate", "Tor"), ("Wall", "Wand")];
    let output = format_package(&["Door", "Gate", "Wall"]).translate(create_model(&translations));
    assert_eq!(output, format_package(&["Tor", "Gate", "Wand"]));
}

#[test]
fn table_columns_stay_if_they_cannot_be_renamed_safely() {
    let add_table = |workbook: Fixture| workbook.add_part("table", "table", &format_columns(&["Door"]));
    let strings = format_strings(&["Door", "Wall"]);
    assert_eq!(add_table(create_workbook(&strings, r#"<c t="str"><v>Door</v></c>"#)).list_texts(), ["Wall"]);
    assert_eq!(add_table(create_workbook(&strings, "").add_part("vbaProject", "macros", "")).list_texts(), ["Wall"]);
}

#[test]
fn table_columns_equal_their_header_cells_for_any_model() {
    let names = ["Door", "Red door", "Gate", "Wall"];
    let list_values = |text: &str, pattern| -> Vec<String> {
        let pattern = regex::Regex::new(pattern).unwrap();
        pattern.captures_iter(text).map(|captures| captures[1].replace("&quot;", "\"")).collect()
    };
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let source = create_workbook(&format_strings(&names), "").add_part("table", "table", &format_columns(&names));
        assert_eq!(source.translate(str::to_owned), source);
        let output = source.translate(|text| scramble_words(&mut rng, text));
        let columns = list_values(output.get_content("table"), r#"name="([^"]*)""#);
        assert_eq!(columns, list_values(output.get_content("sharedStrings"), "<t[^>]*>([^<]*)"), "seed {seed}");
        assert_eq!(std::collections::HashSet::<&String>::from_iter(&columns).len(), names.len(), "seed {seed}");
    }
}

#[test]
fn header_codes_stay() {
    let format_header =
        |text: &str| format!("<headerFooter><oddHeader>{}</oddHeader></headerFooter>", text.replace('&', "&amp;"));
    let source = format_header(r#"&L&"Arial,Bold"&14Two cats && dogs&RPage &P of &N"#);
    let translations = [("Two cats & dogs", "2 Katzen &Hunde"), ("Page X1 of X2", "Seite X1 von X2")];
    let output = create_workbook("", &source).translate(create_model(&translations));
    assert_eq!(
        output.get_content("worksheet"),
        format_header(r#"&L&"Arial,Bold"&14 2 Katzen &&Hunde&RSeite &P von &N"#)
    );
}

#[test]
fn mention_keeps_its_name_and_gets_its_new_offset() {
    let format_comment = |text, start| {
        let mention = format!(r#"<mention startIndex="{start}" length="10"/>"#);
        format!("<threadedComment><text>{text}</text><mentions>{mention}</mentions></threadedComment>")
    };
    let source = format_comment("Ask @Rose Hill now.", 4);
    let workbook = create_workbook("", "").add_part("threadedComment", "ThreadedComments", &source);
    let output = workbook.translate(create_model(&[("Ask X1 now.", "Frag jetzt X1.")]));
    assert_eq!(output.get_content("threadedComment"), format_comment("Frag jetzt @Rose Hill.", 11));
}

#[test]
fn translation_beyond_a_length_limit_is_not_written() {
    let worksheet = r#"<dataValidation promptTitle="Door"/><headerFooter><oddFooter>Door</oddFooter></headerFooter>"#;
    let source = create_workbook(&format_strings(&["Door"]), worksheet);
    let document = source.read(&Default::default()).unwrap();
    for (length, expected_count) in [(32, 3), (33, 2), (255, 2), (256, 1), (32_767, 1), (32_768, 0)] {
        let translation = "a".repeat(length);
        let text = document.render(document.passages().map(|_| tolka_text::Passage::from_text(&*translation)));
        assert_eq!(text.matches(&translation).count(), expected_count, "{length}");
    }
}
