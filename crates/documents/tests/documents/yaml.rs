//! YAML: what is translated, the style of scalars, locale keys and plural maps.

use fastrand::Rng;
use granit_parser::{Event, Parser};
use tolka_documents::{Document, Format};
use tolka_text::Passage;

use crate::mock::{create_options, create_segmenter, translate_document};

fn parse(source: &str, language: &str) -> Document {
    Document::parse(Format::Yaml, source, &create_options(language)).unwrap()
}

#[track_caller]
fn assert_uppercases(language: &str, cases: &[(&str, &str)]) {
    let uppercase = |source: &str| translate_document(&create_segmenter(), &parse(source, language), str::to_uppercase);
    let to_windows = |text: &str| format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    for (source, expected) in cases {
        assert_eq!(uppercase(source), *expected);
        assert_eq!(uppercase(&to_windows(source)), to_windows(expected));
    }
}

/// Renders `source` with `text` as the translation of each passage.
fn render(source: &str, text: &str) -> String {
    let document = parse(source, "de");
    document.render(document.passages().map(|_| Passage::from_text(text)))
}

#[test]
fn only_string_values_are_translated() {
    assert_uppercases(
        "de",
        &[
            (
                "# note\né: Save # note\nb: [Open, {c: Close}]\n---\n- Quit\n",
                "# note\né: SAVE # note\nb: [OPEN, {c: CLOSE}]\n---\n- QUIT\n",
            ),
            ("a: &x Save\nb: *x\nc: !!str no\nd: ! 'Open'\n", "a: &x SAVE\nb: *x\nc: !!str \"NO\"\nd: ! 'OPEN'\n"),
            ("? [red door, {a: blue door}]\n: Save\n", "? [red door, {a: blue door}]\n: SAVE\n"),
        ],
    );
    let values = "no|On|null|0x1f|1e3|.inf|2020-01-02 03:04:05Z|:symbol|!ref some name|!!binary YWJj|https://a.example|\
        img/a.png|snake_case|'#ffaa00'|'%d %b %Y'";
    for value in values.split('|') {
        assert_eq!(parse(&format!("key: {value}\n"), "de").passages().count(), 0, "{value}");
    }
    assert_eq!(parse("order: [year, month, day]\nround_mode: default\n", "de").passages().count(), 0);
}

#[test]
fn scalars_keep_their_style() {
    assert_uppercases(
        "de",
        &[
            ("a: 'It''s'\nb: \"Say \\\"hi\\\"\\nnow\"\n", "a: 'IT''S'\nb: \"SAY \\\"HI\\\"\\nNOW\"\n"),
            ("a: |+ # note\n  Red.\n\n    Blue.\n\nb: 1\n", "a: |+ # note\n  RED.\n\n    BLUE.\n\nb: 1\n"),
            (
                "a: >-\n  The council has not paid\n  for the roof.\n\n  It will.\n",
                "a: >-\n  THE COUNCIL HAS NOT PAID\n  FOR THE ROOF.\n\n  IT WILL.\n",
            ),
            ("a: The council has not paid\n  for the roof.\n", "a: THE COUNCIL HAS NOT PAID\n  FOR THE ROOF.\n"),
            ("a: |\n  The council has not\n  paid for it.\n", "a: |\n  THE COUNCIL HAS NOT\n  PAID FOR IT.\n"),
        ],
    );
    let passage = parse("a: |\n  The council has not\n  paid.\n  It will.\n", "de").passages().next().unwrap();
    assert_eq!(passage.text, "The council has not paid.\nIt will.");
}

#[test]
fn translation_is_quoted_where_its_meaning_would_change() {
    for text in ["No", "on", "~", "1,5", "12:30", "2020-01-02", "a: b", "a #b", "a:", "- a", "*a", "%{n} a", ":a", " a"]
    {
        assert_eq!(render("key: Save\n", text), format!("key: \"{text}\"\n"));
    }
    for text in ["Nein", "a:b", "C#", "-a", "a, b [c]", "l'eau \"x\""] {
        assert_eq!(render("key: Save\n", text), format!("key: {text}\n"));
    }
    assert_eq!(render("key: [Save]\n", "a, b"), "key: [\"a, b\"]\n");
    assert_eq!(render("key: 'Save'\n", "a\u{85}\n"), "key: \"a\\u0085\\n\"\n");
}

#[test]
fn root_locale_key_becomes_the_target() {
    assert_uppercases(
        "pt-BR",
        &[
            ("en:\n  en: Save\n", "pt-BR:\n  en: SAVE\n"),
            ("'en_US':\n  a: Save\n", "'pt_BR':\n  a: SAVE\n"),
            ("en:\n  a: Save\nfr:\n  a: Sauver\n", "pt-BR:\n  a: SAVE\nfr:\n  a: Sauver\n"),
            ("en: English\nfr: French\n", "en: ENGLISH\nfr: FRENCH\n"),
        ],
    );
    assert_uppercases("no", &[("en:\n  a: Save\n", "\"no\":\n  a: SAVE\n")]);
    let error =
        Document::parse(Format::Yaml, "en:\n  a: Save\nde:\n  a: Sichern\n", &create_options("de")).err().unwrap();
    assert_eq!(
        (error.line, &*error.reason),
        (3, "the root key en cannot become de, because the file already has that key")
    );
}

#[test]
fn plural_maps_gain_the_target_categories() {
    assert_uppercases(
        "pl",
        &[
            ("- one: A file\n  other: &x Files\n", "- one: A FILE\n  few: FILES\n  many: FILES\n  other: &x FILES\n"),
            ("a: {one: File, other: 'Files'}\n", "a: {one: FILE, few: 'FILES', many: 'FILES', other: 'FILES'}\n"),
            ("other: >\n  Files\none: File\n", "few: >\n  FILES\nmany: >\n  FILES\nother: >\n  FILES\none: FILE\n"),
            (
                "a: {male: Man, one: One, other: Other}\nb: {other: Other}\n",
                "a: {male: MAN, one: ONE, other: OTHER}\nb: {other: OTHER}\n",
            ),
        ],
    );
    // In Russian, `one` also covers 21.
    let expected = "one: \"%{n} FILE\"\nfew: \"%{n} FILES\"\nmany: \"%{n} FILES\"\nother: \"%{n} FILES\"\n";
    assert_uppercases("ru", &[("one: One file\nother: \"%{n} files\"\n", expected)]);
    let expected = "{one: &x SHEEP, zero: *x, two: *x, few: *x, many: *x, other: *x}";
    assert_uppercases("ar", &[("{one: &x Sheep, other: *x}", expected)]);
    assert_uppercases("ja", &[("one: File\nother: Files\n", "one: FILE\nother: FILES\n")]);
}

#[test]
fn bad_input_is_rejected_with_its_line() {
    let get_error = |source: &str| Document::parse(Format::Yaml, source, &create_options("de")).err().unwrap();
    for source in ["a: b\nc: d: e\n", "a: b\nc: *missing\n", "a: b\nc: \"d"] {
        let error = get_error(source);
        assert!(error.line == 2 && error.reason.starts_with("invalid YAML: "), "{error}");
    }
    for unit in ["[", "- "] {
        assert_eq!(get_error(&unit.repeat(10_000)).reason, "the YAML is nested deeper than the limit of 128 levels");
    }
}

#[test]
fn aliases_are_not_expanded() {
    let levels = (0..60).map(|level| format!("k{0}: &a{0} [*a{level}, *a{level}]\n", level + 1));
    assert_eq!(parse(&format!("k0: &a0 Save\n{}", levels.collect::<String>()), "de").passages().count(), 1);
}

/// The value of each scalar, and an empty string for each other event.
fn list_values(yaml: &str) -> Vec<String> {
    let get_value = |event| {
        if let Event::Scalar { value, .. } = event { value.trim_end_matches('\n').to_owned() } else { String::new() }
    };
    Parser::new_from_str(yaml)
        .map(|result| get_value(result.unwrap_or_else(|error| panic!("{error}\n{yaml}")).0))
        .collect()
}

#[test]
fn any_translation_is_read_back_as_the_value() {
    let scalars = [
        "red door",
        "red\n      door",
        "'red door'",
        "'red\n      door'",
        "\"red door\"",
        "\"red\n      door\"",
        "|\n      red door",
        ">-\n      red\n      door",
        "[red door]",
        "{k: red\n      door}",
    ];
    let atoms = [
        "word", "Wörter", " ", " ", " ", "\n", "\t", ":", "#", "-", "---", "'", "\"", "\\", ",", "]", "{", "&", "*",
        "!", "|", ">", "%", "?",
    ];
    let (mut rng, segmenter) = (Rng::with_seed(3), create_segmenter());
    for _ in 0..1000 {
        let scalar = scalars[rng.usize(..scalars.len())];
        let source = format!("# note\ntop:\n  - key: {scalar}\n    next: 1\n");
        assert_eq!(translate_document(&segmenter, &parse(&source, "de"), str::to_owned), source);

        let text: String = (0..rng.usize(..25)).map(|_| atoms[rng.usize(..atoms.len())]).collect();
        // A block scalar cannot have white space at its edges.
        let text = if scalar.starts_with(['|', '>']) { format!("{}x", text.trim_start()) } else { text + "x" };
        let expected: Vec<_> = list_values(&source).into_iter().map(|value| value.replace("red door", &text)).collect();
        let output = render(&source, &text);
        assert_eq!(list_values(&output), expected, "{output}");
    }
}
