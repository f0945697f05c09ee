//! SubStation Alpha scripts.

use fastrand::Rng;
use tolka_documents::{Document, Format};
use tolka_text::Passage;

use crate::mock::{create_segmenter, scramble_words, translate};
use crate::subtitles::list_passages;

const HEADER: &str = "\u{FEFF}[Script Info]\r\nTitle: The mill\r\n\r\n[V4+ Styles]\r\nFormat: Name, Fontname\r\n\
    Style: Default,Arial\r\n\r\n[Events]\r\nFormat: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text\r\n";

/// Formats an event of one second for each layer, start second, style, name and text.
fn format_events(events: &[(u8, u8, &str, &str, &str)]) -> String {
    events.iter().fold(HEADER.into(), |script, (layer, start, style, name, text)| {
        script + &format!("Dialogue: {layer},0:00:{start:02}.00,0:00:{start:02}.99,{style},{name},0,0,0,,{text}\r\n")
    })
}

fn format_script(texts: &[&str]) -> String {
    format_events(&Vec::from_iter((1..).zip(texts).map(|(start, text)| (0, start, "Default", "", *text))))
}

#[test]
fn only_dialogue_text_changes() {
    let cases = [
        ("{\\an8\\pos(1,2)}One, two.", "{\\an8\\pos(1,2)}ONE, TWO."),
        ("The road\\Nis closed\\nnow.", "THE ROAD\\NIS CLOSED\\nNOW."),
        ("\\h\\hRoom 5.\\N\\NGo.", "\\h\\hROOM 5.\\N\\NGO."),
        ("{\\p1}m 0 0 l 9 9 b 1 2{\\p0}Exit", "{\\p1}m 0 0 l 9 9 b 1 2{\\p0}EXIT"),
        ("{\\pos(1,2)\\p4}m 0 0 l 9 9", "{\\pos(1,2)\\p4}m 0 0 l 9 9"),
        ("Go {a note}home.{check this}", "GO {a note}HOME.{check this}"),
        ("{\\k20}Sun{\\kf30}shine {\\k10}now", "{\\k20}SUN{\\kf30}SHINE {\\k10}NOW"),
    ];
    let untranslated = "Comment: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,Keep this.\r\n\
        Dialogue: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,fx,{\\pos(1,2)}sun\r\n\r\n[Fonts]\r\nDialogue: abc\r\n";
    for (text, expected) in cases {
        let output =
            translate(&create_segmenter(), Format::Ass, &(format_script(&[text]) + untranslated), str::to_uppercase);
        assert_eq!(output, format_script(&[expected]) + untranslated);
    }
}

#[test]
fn hard_space_is_a_no_break_space() {
    let document = Document::parse(Format::Ass, &format_script(&["Room\\h5."]), &Default::default()).unwrap();
    assert_eq!(document.passages().next().unwrap().text, "Room\u{A0}5.");
    assert_eq!(document.render([Passage::from_text("Raum\u{A0}5.")]), format_script(&["Raum\\h5."]));
}

#[test]
fn format_line_decides_the_fields() {
    let source = "[Events]\nFormat: End, Start, Text\nDialogue: 0:00:02.00,0:00:01.00,Well, she has not\n\
                  Dialogue: 0:00:03.00,0:00:02.00,paid.\n";
    assert_eq!(list_passages(Format::Ass, source), ["Well, she has not paid."]);
    assert_eq!(Format::detect("", format_script(&[]).as_bytes(), None), Ok(Format::Ass));
}

#[test]
fn style_overrides_move_with_their_words() {
    for (open, close) in [("{\\i1}", "{\\i0}"), ("{\\b1\\c&HFF&}", "{\\r}"), ("{\\1c&HFF&}", "{\\c}")] {
        let source = format_script(&[&format!("{{\\an8}}{open}Anna{close} saw the hotel.")]);
        let output = translate(&create_segmenter(), Format::Ass, &source, |_| "Das Hotel sah Anna.".into());
        assert_eq!(output, format_script(&[&format!("{{\\an8}}Das Hotel sah {open}Anna{close}.")]));
    }
}

#[test]
fn sentence_continues_only_in_its_own_track() {
    let first = (0, 5, "Default", "Ann", "She has not");
    let count_passages = |second| list_passages(Format::Ass, &format_events(&[first, second])).len();
    assert_eq!(count_passages((0, 6, "Default", "Ann", "paid.")), 1);
    for (layer, start, style, name) in [
        (1, 6, "Default", "Ann"),
        (0, 4, "Default", "Ann"),
        (0, 5, "Default", "Ann"),
        (0, 6, "Top", "Ann"),
        (0, 6, "Default", "Bo"),
    ] {
        assert_eq!(count_passages((layer, start, style, name, "paid.")), 2, "{layer} {start} {style} {name}");
    }
    let format_tracks = |[a, b, c, d]: [&str; 4]| {
        format_events(&[(0, 1, "Low", "", a), (0, 1, "Top", "", b), (0, 2, "Low", "", c), (0, 2, "Top", "", d)])
    };
    let source = format_tracks(["She has not", "The train is", "paid.", "late."]);
    assert_eq!(list_passages(Format::Ass, &source), ["She has not paid.", "The train is late."]);
    assert_eq!(
        translate(&create_segmenter(), Format::Ass, &source, str::to_uppercase),
        format_tracks(["SHE HAS NOT", "THE TRAIN IS", "PAID.", "LATE."])
    );
}

#[test]
fn translation_never_becomes_markup() {
    let output = translate(&create_segmenter(), Format::Ass, &format_script(&["Go."]), |_| "{\\an8}a\\Nb\nc".into());
    assert_eq!(output, format_script(&["(\\an8)a\\\u{2060}Nb c"]));
}

#[test]
fn malformed_script_error_has_line_number() {
    for (text, line) in [("Hello", 1), ("[Events]\nFormat: Text, Start", 2), ("[Events]\n\nDialogue: 0,0:00:01.00", 3)]
    {
        assert_eq!(Document::parse(Format::Ass, text, &Default::default()).err().unwrap().line, line);
    }
}

#[test]
fn random_events_keep_their_fields() {
    let (segmenter, mut rng) = (create_segmenter(), Rng::with_seed(6));
    let words =
        ["she ", "has, not ", "Paid. ", "{\\i1}red{\\i0} ", "a\\Nb ", "a\\nb ", "{\\k5}la ", "{\\fad(1,2)}so ", "出口"];
    for _ in 0..200 {
        let texts: Vec<String> = (0..5).map(|_| (0..3).map(|_| rng.choice(words).unwrap()).collect()).collect();
        let events: Vec<_> =
            (1..).zip(&texts).map(|(start, text)| (0, start, ["A", "A", "B"][rng.usize(..3)], "", &**text)).collect();
        let source = format_events(&events);
        assert_eq!(translate(&segmenter, Format::Ass, &source, str::to_owned), source);
        let output = translate(&segmenter, Format::Ass, &source, |text| scramble_words(&mut rng, text) + " {\\b1}z");
        assert_eq!(output.lines().count(), source.lines().count());
        for (actual, expected) in output.lines().zip(source.lines()) {
            assert!(
                actual.split(',').take(9).eq(expected.split(',').take(9)) && !actual.contains("{\\b1}"),
                "{output}"
            );
            assert_eq!(actual.matches("{\\i1}").count(), actual.matches("{\\i0}").count(), "{source}{output}");
            assert!(
                ["{\\k5}", "{\\fad(1,2)}"]
                    .iter()
                    .all(|tag| actual.matches(tag).count() == expected.matches(tag).count()),
                "{source}{output}"
            );
        }
    }
}
