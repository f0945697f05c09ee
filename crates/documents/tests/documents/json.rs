//! JSON message files and their dialects.

use fastrand::Rng;
use serde_json::{Value, json};
use tolka_documents::{Document, Format};
use tolka_text::Passage;

use crate::mock::{create_options, create_segmenter, scramble_words, translate, translate_document};

fn translate_to_uppercase(language: &str, source: &str) -> String {
    let document = Document::parse(Format::Json, source, &create_options(language)).unwrap();
    translate_document(&create_segmenter(), &document, str::to_uppercase)
}

/// Asserts that the result of translating `template` differs from it just by the case of the text between `«` and `»`.
fn assert_translates_marked_text(template: &str) {
    let parts = template.split(['«', '»']);
    let expected: String = parts
        .clone()
        .enumerate()
        .map(|(index, part)| if index % 2 == 1 { part.to_uppercase() } else { part.into() })
        .collect();
    assert_eq!(translate_to_uppercase("de", &String::from_iter(parts)), expected);
}

#[test]
fn only_string_values_that_are_text_change() {
    assert_translates_marked_text(
        "\u{FEFF}// A comment.\r\n{ \"save\" : \"«Save»\", /* note */ \"size\": 1.50, \"flags\": [true, null, \"«cancel»\",],\r\n\
         \"url\": \"https://example.com/a\", \"date\": \"MMM d, yyyy\", \"icon\": \"home\", \"_comment\": \"keep it\",\r\n\
         \"$schema\": \"my schema\", nested: {'quote': '«it\\'s \"red\"»', \"empty\": \"\"} }",
    );
    assert_translates_marked_text(
        "{\"id\": 1, \"message\": \"«red door»\"}\n{\"id\": 2, \"message\": \"«old mill»\"}\n",
    );
    assert_translates_marked_text("");
}

#[test]
fn descriptions_for_translators_stay() {
    assert_translates_marked_text(
        r#"{"hello": {"message": "«hello» $user$ «and» $1", "description": "a greeting",
            "placeholders": {"user": {"content": "$1", "example": "the name"}}}}"#,
    );
    assert_translates_marked_text(r#"[{"id": "a b", "defaultMessage": "«red door»", "description": "a label"}]"#);
    assert_translates_marked_text(r#"{"dialog": {"title": "«saving»", "defaultMessage": "«please wait»"}}"#);
    assert_translates_marked_text(
        r#"{"title": "«oops»", "error": {"message": "«failed»", "description": "«try again»"}}"#,
    );
}

#[test]
fn arb_keeps_its_metadata_and_gets_the_target_locale() {
    let source =
        r#"{"@@locale": "en", "@@author": "the team", "hi": "hi {name}", "@hi": {"description": "a greeting"}}"#;
    assert_eq!(translate_to_uppercase("pt-BR", source), source.replace("\"en\"", "\"pt_BR\"").replace("hi {", "HI {"));
}

#[test]
fn references_and_alternatives_stay() {
    assert_translates_marked_text(
        r#"{"a": "«see» $t(girls, {\"count\": 2}) «now»", "b": "«open» @:menu.file «or» @.lower:(menu.edit).",
            "c": "@:common.save", "d": "«no cars» | «one car» | {count} «cars»", "e": "«car»|«cars»"}"#,
    );
    let output = translate(&create_segmenter(), Format::Json, r#"["car | cars"]"#, |_| "a|b {c} @:d \"e\" \\".into());
    assert_eq!(output, r#"["ab c :d \"e\" \\ | ab c :d \"e\" \\"]"#);
}

#[test]
fn escapes_follow_the_style_of_the_file() {
    let render = |source: &str| {
        let document = Document::parse(Format::Json, source, &create_options("de")).unwrap();
        document.render(document.passages().map(|_| Passage::from_text("ü/😀\n\u{1}")))
    };
    assert_eq!(render(r#"["red"]"#), r#"["ü/😀\n\u0001"]"#);
    assert_eq!(render(r#"["caf\u00e9 \/ bar"]"#), r#"["\u00fc\/\ud83d\ude00\n\u0001"]"#);
    assert_eq!(render(r#"["caf\u00E9"]"#), r#"["\u00FC/\uD83D\uDE00\n\u0001"]"#);
    assert_eq!(render(r#"["a \\u00e9"]"#), r#"["ü/😀\n\u0001"]"#);
}

#[test]
fn plural_keys_gain_the_categories_of_the_target() {
    let source = "{\n  \"day_one\": \"a day\",\n  \"gender_other\": \"other\",\n  \"day_other\": \"{{count}} days\"\n}";
    let expected = "{\n  \"day_one\": \"{{count}} DAY\",\n  \"gender_other\": \"OTHER\",\n  \
        \"day_few\": \"{{count}} DAYS\",\n  \"day_many\": \"{{count}} DAYS\",\n  \"day_other\": \"{{count}} DAYS\"\n}";
    assert_eq!(translate_to_uppercase("ru", source), expected);
    assert_eq!(
        translate_to_uppercase("ja", source),
        source.replace("a day", "A DAY").replace("days", "DAYS").replace(" \"other", " \"OTHER")
    );

    let source =
        json!({"car": {"one": "{n} car", "other": "{n} cars"}, "kind": {"one": "red", "other": "blue", "x": "tan"}});
    let expected = json!({"car": {"one": "{n} CAR", "two": "{n} CARS", "other": "{n} CARS"},
        "kind": {"one": "RED", "other": "BLUE", "x": "TAN"}});
    assert_eq!(translate_to_uppercase("he", &source.to_string()).parse::<Value>().unwrap(), expected);

    let source = json!({"rank_ordinal_one": "{{count}} first", "rank_ordinal_other": "{{count}} later"}).to_string();
    let output: Value = translate_to_uppercase("it", &source).parse().unwrap();
    assert_eq!((output["rank_ordinal_many"].as_str(), output.as_object().unwrap().len()), (Some("{{count}} LATER"), 3));
}

#[test]
fn invalid_json_is_rejected_with_its_line() {
    let deep = format!("\n{}", "[".repeat(100_000));
    let cases = [
        ("{\"a\": \"b\"\n\"c\": 1}", 2, "expected `,` or `}`"),
        ("{\n\n\"a\" 1}", 3, "expected `:`"),
        ("[\"a\",\n", 1, "expected a value"),
        ("{\n\"a\": \"b", 2, "invalid JSON"),
        (&deep, 2, "limit of 128 levels"),
        ("{\"cells\": [], \"nbformat\": 4}", 0, "Jupyter notebook"),
        ("{\"sourceLanguage\": \"en\", \"strings\": {}}", 0, "Xcode string catalog"),
    ];
    for (source, line, reason) in cases {
        let error = Document::parse(Format::Json, source, &create_options("de")).err().unwrap();
        assert!(error.line == line && error.reason.contains(reason), "{error:?}");
    }
}

fn generate_value(rng: &mut Rng, depth: usize) -> Value {
    let fragments = ["red", " door", " | ", "\"", "\\", "\n", " $t(a.b)", " @:c", " {n}", " é😀", "<b>", "</b>", ". "];
    match rng.usize(..if depth < 3 { 6 } else { 3 }) {
        0 => json!(rng.i32(..)),
        1 | 2 => String::from_iter((0..rng.usize(..8)).map(|_| rng.choice(fragments).unwrap())).into(),
        3 => (0..rng.usize(..4)).map(|_| generate_value(rng, depth + 1)).collect(),
        _ => (0..rng.usize(..4)).map(|index| (format!("key {index}"), generate_value(rng, depth + 1))).collect(),
    }
}

/// Replaces each string by the number of its alternatives and references.
fn summarize_strings(value: &Value) -> Value {
    match value {
        Value::String(text) => json!(["|", "$t(a.b)", "@:c"].map(|token| text.matches(token).count())),
        Value::Array(elements) => elements.iter().map(summarize_strings).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, member)| (key.clone(), summarize_strings(member))).collect()
        }
        _ => value.clone(),
    }
}

#[test]
fn any_translation_keeps_the_structure() {
    let (segmenter, mut rng) = (create_segmenter(), Rng::with_seed(1));
    for _ in 0..200 {
        let value = generate_value(&mut rng, 0);
        let source = format!("{value:#}");
        assert_eq!(translate(&segmenter, Format::Json, &source, str::to_owned), source);
        let output = translate(&segmenter, Format::Json, &source, |text| scramble_words(&mut rng, text) + "\\ |");
        assert_eq!(summarize_strings(&output.parse().unwrap()), summarize_strings(&value), "{source}\n{output}");
    }
}
