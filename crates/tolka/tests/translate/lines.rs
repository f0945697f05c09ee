use std::io::{self, Cursor, Write};

use tolka::{MAX_LINE_BYTES, Precision, Translator};

use crate::Fixture;

/// A translator, two lines and Marian's translations of them.
fn create_fixture() -> (Translator, [String; 2], [String; 2]) {
    let fixture = Fixture::load("marian-spm");
    let translator = fixture.create_builder().precision(Precision::F32).beam(1).build().unwrap();
    let cases = [&fixture.cases[0], &fixture.cases[1]];
    (translator, cases.map(|case| case.source.clone()), cases.map(|case| case.greedy.clone().unwrap()))
}

fn translate_stream(translator: &Translator, input: impl Into<Vec<u8>>) -> Vec<String> {
    let results = translator.translate_lines(Cursor::new(input.into()));
    results.map(|result| result.map_or_else(|error| error.to_string(), |translation| translation.text)).collect()
}

#[test]
fn bom_crlf_and_blank_lines_are_handled() {
    let (translator, [a, b], [x, y]) = create_fixture();
    assert_eq!(translate_stream(&translator, format!("\u{FEFF}{a}\r\n\r\n \t\n{b}")), [&x, "", "", &y]);
    assert_eq!(translate_stream(&translator, ""), [""; 0]);
    assert_eq!(translator.translate([format!("{a}\n\n{b}")]).unwrap()[0].text, format!("{x}\n\n{y}"));
}

#[test]
fn line_without_tokens_stays_blank() {
    // SentencePiece produces no pieces for this, as for a zero-width space under its default normalization.
    assert_eq!(translate_stream(&create_fixture().0, "▁\n ▁ \n"), ["", ""]);
}

#[test]
fn long_input_preserves_line_order() {
    let (translator, sources, targets) = create_fixture();
    let mut rng = fastrand::Rng::with_seed(2);
    let choices: Vec<_> = (0..2500).map(|_| rng.usize(..2)).collect();
    let input: String = choices.iter().map(|&choice| format!("{}\n", sources[choice])).collect();
    assert!(translate_stream(&translator, input).iter().eq(choices.iter().map(|&choice| &targets[choice])));
}

#[test]
fn parallel_tokenization_preserves_order_and_line_numbers() {
    let fixture = Fixture::load("marian-spm");
    let translator = fixture.create_builder().precision(Precision::F32).beam(1).threads(3).build().unwrap();
    let (mut texts, mut expected) = (vec![String::new(); 1700], vec![""; 1700]);
    for (index, case) in [0, 600, 1699].into_iter().zip(&fixture.cases) {
        (texts[index], expected[index]) = (case.source.clone(), case.greedy.as_deref().unwrap());
    }
    assert!(translator.translate(&texts).unwrap().iter().map(|actual| &actual.text).eq(expected));

    texts[1300] = "a ".repeat(9000);
    assert!(translator.translate(&texts).unwrap_err().to_string().starts_with("line 1301: "));
    assert!(translate_stream(&translator, texts.join("\n"))[1300].starts_with("line 1301: "));
}

#[test]
fn invalid_line_is_reported_after_preceding_results() {
    let (translator, [a, b], [x, _]) = create_fixture();
    let invalid_lines = [
        (b"caf\xE9".to_vec(), "UTF-8"),
        (b"c\0a\0t\0".to_vec(), "UTF-16"),
        (vec![b'a'; MAX_LINE_BYTES + 1], "bytes"),
        ("a ".repeat(9000).into_bytes(), "tokens"),
    ];
    for (invalid_line, cause) in invalid_lines {
        let actual = translate_stream(&translator, [a.as_bytes(), &invalid_line, b.as_bytes()].join(&b'\n'));
        assert!(actual.len() == 2 && actual[0] == x, "{actual:?}");
        assert!(actual[1].starts_with("line 2: ") && actual[1].contains(cause), "{}", actual[1]);
    }
}

#[test]
fn single_line_is_translated_before_end_of_input() {
    let (translator, sources, targets) = create_fixture();
    let (reader, mut writer) = io::pipe().unwrap();
    let mut translations = translator.translate_lines(reader);
    for (source, target) in sources.iter().zip(targets) {
        writeln!(writer, "{source}").unwrap();
        assert_eq!(translations.next().unwrap().unwrap().text, target);
    }
    drop(writer);
    assert!(translations.next().is_none());
}
