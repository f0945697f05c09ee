//! SubRip and WebVTT: sentences that run over several cues, and the layout of their translations.

use fastrand::Rng;
use tolka_documents::{Document, Format};
use tolka_text::Regex;

use crate::mock::{create_segmenter, scramble_words, translate};

/// Formats cues that last 1.9 seconds, with `pause_seconds` and 0.1 more between them.
fn format_subrip(cues: &[&str], pause_seconds: usize) -> String {
    let format_cue = |(index, text)| {
        let start = index * (2 + pause_seconds);
        let [start, end] = [start, start + 1].map(|seconds| format!("00:{:02}:{:02}", seconds / 60, seconds % 60));
        format!("{}\n{start},000 --> {end},900\n{text}\n\n", index + 1)
    };
    cues.iter().enumerate().map(format_cue).collect()
}

pub fn list_passages(format: Format, text: &str) -> Vec<String> {
    Document::parse(format, text, &Default::default()).unwrap().passages().map(|passage| passage.text).collect()
}

/// Asserts that `cues` become `expected` if the model translates each sentence into the next of `translations`.
#[track_caller]
fn assert_translated(cues: &[&str], translations: &[&str], expected: &[&str]) {
    let mut translations = translations.iter();
    let model = |_: &str| translations.next().unwrap().to_string();
    assert_eq!(translate(&create_segmenter(), Format::Srt, &format_subrip(cues, 0), model), format_subrip(expected, 0));
    assert_eq!(translations.next(), None);
}

#[test]
fn sentence_is_joined_across_cues() {
    let cases: [(&[&str], &str); 11] = [
        (&["She has not", "paid the bill yet."], "She has not paid the bill yet."),
        (&["She went to", "London, and", "then home."], "She went to London, and then home."),
        (&["She has not...", "...paid."], "She has not paid."),
        (&["She has not…", "paid."], "She has not paid."),
        (&["She has not -", "- paid."], "She has not paid."),
        (&["SHE HAS NOT", "PAID THE BILL."], "SHE HAS NOT PAID THE BILL."),
        (&["<i>She has not</i>", "{\\an8}<i>paid.</i>"], "She has not paid."),
        (&["Ask Mr.", "Oak about it."], "Ask Mr. Oak about it."),
        (&["she has not", "paid the bill"], "she has not paid the bill"),
        (&["她还没有", "付账。"], "她还没有付账。"),
        (&["The road is closed\\Nbut the bridge is open."], "The road is closed but the bridge is open."),
    ];
    for (cues, expected) in cases {
        assert_eq!(list_passages(Format::Srt, &format_subrip(cues, 0)), [expected]);
    }
    let dialog = format_subrip(&["- Why?\n- She has not", "- paid.\n- Oh."], 0);
    assert_eq!(list_passages(Format::Srt, &dialog), ["Why?", "She has not paid.", "Oh."]);
}

#[test]
fn separate_utterances_are_not_joined() {
    let cases = [
        ["She paid.", "He left."],
        ["She has not", "- Stop it."],
        ["She has not", ">> stop it."],
        ["She has not", "ANN: stop it."],
        ["Ann Lind: she has not", "Bo Oak: stop it."],
        ["She has not", "[door slams]"],
        ["(door slams)", "and she left."],
        ["♪ I cannot sleep", "the night is long ♪"],
        ["I wonder...", "Who is there?"],
        ["She has not--", "Stop it."],
        ["THE NEXT DAY", "Where are you?"],
        ["Chapter One", "It was dark."],
        ["<u>She</u> has not", "She <u>has</u> not"],
        ["我不知道", "你去哪里"],
    ];
    for cues in cases {
        assert_eq!(list_passages(Format::Srt, &format_subrip(&cues, 0)).len(), 2, "{cues:?}");
    }
    assert_eq!(list_passages(Format::Srt, &format_subrip(&["She has not", "paid."], 4)), ["She has not", "paid."]);
    let format_voices =
        |name| format!("WEBVTT\n\n0:01.0 --> 0:02.0\n<v Ann>She has not\n\n0:02.0 --> 0:03.0\n<v {name}>paid.\n");
    assert_eq!(["Ann", "Bo"].map(|name| list_passages(Format::Vtt, &format_voices(name)).len()), [1, 2]);
}

#[test]
fn translation_is_shared_among_cues() {
    let cues = ["She has not", "paid the bill yet."];
    assert_translated(
        &cues,
        &["Sie hat die Rechnung noch nicht bezahlt."],
        &["Sie hat die Rechnung", "noch nicht bezahlt."],
    );
    assert_translated(&cues, &["Ich weiss es, sie hat nicht bezahlt."], &["Ich weiss es,", "sie hat nicht bezahlt."]);
    assert_translated(&cues, &["Noch nicht."], &["Noch", "nicht."]);
    assert_translated(&cues, &["Unbezahlt."], &["Unbezahlt.", "Unbezahlt."]);
    assert_translated(&cues, &["她还没有付账呢。"], &["她还没", "有付账呢。"]);
    assert_translated(&["No,", "not\nyet."], &["Non !"], &["Non !", "Non !"]);
    assert_translated(
        &["She has not...", "...paid it all."],
        &["Sie hat nicht alles bezahlt."],
        &["Sie hat nicht...", "...alles bezahlt."],
    );
    let translations = ["Das ist wirklich ganz ausgezeichnet.", "Geh nun heim."];
    assert_translated(
        &["Good. Now go", "back home."],
        &translations,
        &["Das ist wirklich ganz ausgezeichnet.", "Geh nun heim."],
    );
}

#[test]
fn tags_are_balanced_in_each_cue() {
    let translation = ["Sie hat nicht alles bezahlt."];
    assert_translated(
        &["{\\an8}<i>She has not</i>", "<i>paid it all.</i>"],
        &translation,
        &["{\\an8}<i>Sie hat nicht</i>", "<i>alles bezahlt.</i>"],
    );
    assert_translated(
        &["<i>She has not</i>\n<i>paid it all.</i>"],
        &translation,
        &["<i>Sie hat nicht</i>\n<i>alles bezahlt.</i>"],
    );
    assert_translated(
        &["<b>Anna</b> has not", "seen the hotel."],
        &["Das Hotel sah nicht die Anna."],
        &["Das Hotel sah", "nicht die <b>Anna</b>."],
    );
    assert_translated(&["we see", "<b>Anna Lind</b>."], &["Anna Lind."], &["<b>Anna</b>", "<b>Lind</b>."]);
}

#[test]
fn lines_are_wrapped() {
    assert_translated(
        &["The road is closed\\Nbut the bridge is open."],
        &["Die Strasse ist zu, aber die Bruecke ist offen."],
        &["Die Strasse ist zu,\\Naber die Bruecke ist offen."],
    );
    assert_translated(
        &["♪ I cannot sleep\nThe night is long and cold ♪"],
        &["Ich kann heute einfach nicht schlafen", "Kalte Nacht"],
        &["♪ Ich kann heute einfach nicht schlafen\nKalte Nacht ♪"],
    );
    let long = "Die Geschwindigkeitsbegrenzung gilt auch fuer alle Radfahrer.";
    assert_translated(
        &["The speed limit also applies to cyclists."],
        &[long],
        &["Die Geschwindigkeitsbegrenzung\ngilt auch fuer alle Radfahrer."],
    );
    assert_translated(&["-Who?\n-5 degrees."], &["Wer?", "-5 Grad."], &["-Wer?\n-5 Grad."]);
}

#[test]
fn automatic_captions_are_joined_in_bounded_groups() {
    let lines: Vec<_> = (0..40).map(|index| format!("and then we go to room {index}")).collect();
    let passages = list_passages(Format::Srt, &format_subrip(&Vec::from_iter(lines.iter().map(String::as_str)), 0));
    assert_eq!(passages.join(" "), lines.join(" "));
    assert!(passages.len() <= 10 && passages.iter().all(|text| text.len() <= 131), "{passages:?}");
}

#[test]
fn rolling_captions_repeat_the_translation_of_a_line() {
    let format_captions = |[first, second]: [[&str; 2]; 2]| {
        format!(
            "WEBVTT\n\n0:00.000 --> 0:02.000\n \n{}<0:01.000><c> {}</c>\n\n0:02.000 --> 0:02.010\n{0} {1}\n \n\n\
             0:02.010 --> 0:04.000\n{0} {1}\n{}<0:03.000><c> {}</c>\n\n0:04.000 --> 0:04.010\n{2} {3}\n \n",
            first[0], first[1], second[0], second[1]
        )
    };
    let source = format_captions([["she", "never"], ["paid", "them"]]);
    assert_eq!(list_passages(Format::Vtt, &source), ["she never paid them"]);
    let output = translate(&create_segmenter(), Format::Vtt, &source, |_| "sie zahlte ihnen nie".into());
    assert_eq!(output, format_captions([["sie", "zahlte"], ["ihnen", "nie"]]));
}

#[test]
fn webvtt_language_becomes_the_target() {
    let source = "WEBVTT\r\nKind: captions\r\nLanguage: en\r\n\r\nNOTE\r\nLanguage: en\r\n";
    assert_eq!(translate(&create_segmenter(), Format::Vtt, source, str::to_owned), source.replacen("en", "pl", 1));
}

#[test]
fn random_cues_keep_their_times_and_tags() {
    let (segmenter, mut rng) = (create_segmenter(), Rng::with_seed(5));
    let words = [
        "she",
        "has not",
        "Paid.",
        "the bill,",
        "<b>red door</b>",
        "<u>a\nb</u>",
        "well...",
        "x\ny",
        "出口",
        "ANN: so",
    ];
    let frames = [("", ""), ("", ""), ("<i>", "</i>"), ("{\\an8}", ""), ("- ", ""), ("♪ ", " ♪"), ("...", "")];
    let tag_pattern = Regex::new("<(/?)([biu])>").unwrap();
    for _ in 0..200 {
        let generate_cue = |_| {
            let (start, end) = rng.choice(frames).unwrap();
            [start, &Vec::from_iter((0..rng.usize(1..4)).map(|_| rng.choice(words).unwrap())).join(" "), end].concat()
        };
        let cues: Vec<_> = (0..6).map(generate_cue).collect();
        let source = format_subrip(&Vec::from_iter(cues.iter().map(String::as_str)), 0);
        assert_eq!(translate(&segmenter, Format::Srt, &source, str::to_owned), source);
        let output = translate(&segmenter, Format::Srt, &source, |text| scramble_words(&mut rng, text) + " z");
        assert_eq!(output.matches("\n\n").count(), cues.len(), "{source}{output}");
        for (actual, expected) in output.split_terminator("\n\n").zip(source.split("\n\n")) {
            let [actual, expected] = [actual, expected].map(|cue| Vec::from_iter(cue.splitn(3, '\n')));
            assert_eq!(actual[..2], expected[..2]);
            assert_eq!(actual[2].starts_with("{\\an8}"), expected[2].starts_with("{\\an8}"));
            let mut open_tags = Vec::new();
            for tag in tag_pattern.captures_iter(actual[2]) {
                match &tag[1] {
                    "" => open_tags.push(tag[2].to_owned()),
                    _ => assert_eq!(open_tags.pop().as_deref(), Some(&tag[2]), "{source}{output}"),
                }
            }
            let text = tag_pattern.replace_all(actual[2].trim_start_matches("{\\an8}"), "");
            assert!(
                open_tags.is_empty() && text.contains(char::is_alphanumeric) && !text.contains("<p>"),
                "{source}{output}"
            );
        }
    }
}
