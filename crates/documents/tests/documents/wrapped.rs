//! Hard-wrapped text, and its detection.

use fastrand::Rng;
use tolka_documents::{Format, WrapDetector};

use crate::mock::{create_segmenter, scramble_words, translate};
use crate::subtitles::list_passages;

const PARAGRAPH: &str = "The council has not paid for the new roof of\nthe school, although Mr. Oak promised that in\nMarch. Nobody knows why.\n";

fn translate_with(source: &str, model: impl FnMut(&str) -> String) -> String {
    translate(&create_segmenter(), Format::Wrapped, source, model)
}

#[test]
fn paragraph_is_joined_and_wrapped_again() {
    let source = "The council has not\r\npaid for the new roof.\r\n";
    assert_eq!(list_passages(Format::Wrapped, source), ["The council has not paid for the new roof."]);
    assert_eq!(
        translate_with(source, |_| "Der Rat hat das neue Dach bis heute nicht bezahlt.".into()),
        "Der Rat hat das neue\r\nDach bis heute nicht\r\nbezahlt.\r\n"
    );
    // A character is two columns wide, and a full stop cannot start a line.
    assert_eq!(translate_with(source, |_| "议会还没有支付新屋顶费。".into()), "议会还没有支付新屋顶\r\n费。\r\n");
    assert_eq!(list_passages(Format::Wrapped, "议会还没有支付新\n屋顶的费用。"), ["议会还没有支付新屋顶的费用。"]);
    assert_eq!(list_passages(Format::Wrapped, PARAGRAPH), [PARAGRAPH.trim_end().replace('\n', " ")]);
}

#[test]
fn prefixes_are_repeated() {
    let cases = [
        (
            "  - one two three four five\n    six.\n  - Go.",
            "  - aaaa bbbb cccc dddd\n    eeee ffff gggg.\n  - aaaa bbbb cccc dddd\n    eeee ffff gggg.",
        ),
        ("10. One two three four five\n    six.", "10. aaaa bbbb cccc dddd\n    eeee ffff gggg."),
        ("> > One two three four five\n> > six.\n>\n", "> > aaaa bbbb cccc dddd\n> > eeee ffff gggg.\n>\n"),
        ("    One two three four five\nsix.", "    aaaa bbbb cccc dddd\neeee ffff gggg."),
    ];
    for (source, expected) in cases {
        assert_eq!(translate_with(source, |_| "aaaa bbbb cccc dddd eeee ffff gggg.".into()), expected);
    }
}

#[test]
fn ragged_paragraph_is_joined() {
    let paragraphs = [
        "  The council has not paid for the\nnew roof.",
        "The council has not paid for the roof of\nOak School.",
        "The council has not paid, as is said in section\n7. Nobody knows why.",
    ];
    for paragraph in paragraphs {
        let passages = list_passages(Format::Wrapped, &format!("{paragraph}\n\n{PARAGRAPH}"));
        assert_eq!(passages[0], paragraph.trim().replace('\n', " "));
    }
}

#[test]
fn rules_of_a_heading_follow_its_length() {
    let source = "=====\nUsage\n=====\n\nNotes\n-----\n";
    assert_eq!(
        translate_with(source, |_| "Verwendung".into()),
        "==========\nVerwendung\n==========\n\nVerwendung\n----------\n"
    );
}

#[test]
fn short_lines_are_not_joined() {
    let source =
        format!("From: Ann\nSubject: The roof\n\nDear Bo,\n{PARAGRAPH}Best regards,\nAnn Lind\n\nmilk\nbrown eggs\n");
    let paragraph = PARAGRAPH.trim_end().replace('\n', " ");
    assert_eq!(
        list_passages(Format::Wrapped, &source),
        ["From: Ann", "Subject: The roof", "Dear Bo,", &paragraph, "Best regards,", "Ann Lind", "milk", "brown eggs"]
    );
}

#[test]
fn tables_code_and_signatures_are_copied() {
    let blocks = [
        "Name  Price\nred wine    12\ntea         3\n",
        "| name | price |\n|---|---|\n| tea | 3 |\n",
        "    make install\n    Done here\n",
        "    if (x) {\n        return y;\n    }\n",
        "```sh\nThe text\n\nof a file.\n```\n",
        "$ make all\n",
        "-- \nAnn Lind\n\nHead of sales\n",
    ];
    for block in blocks {
        assert_eq!(translate_with(&format!("Run it:\n\n{block}"), str::to_uppercase), format!("RUN IT:\n\n{block}"));
    }
    assert_eq!(
        list_passages(Format::Wrapped, "    All of this is\n    a quotation.\n"),
        ["All of this is a quotation."]
    );
}

#[test]
fn hyphenated_words_are_joined() {
    let cases = [
        ("It is an inter-\nnational firm.", "It is an international firm."),
        ("It is an inter\u{AD}\nnational firm.", "It is an international firm."),
        ("It is a well-\nknown firm.", "It is a well-known firm."),
        ("An e-mail is an e-\nmail.", "An e-mail is an e-mail."),
        ("It is an Anglo-\nSaxon word.", "It is an Anglo-Saxon word."),
        ("Both the pre-\nand postwar years.", "Both the pre- and postwar years."),
    ];
    for (source, expected) in cases {
        assert_eq!(list_passages(Format::Wrapped, source), [expected]);
    }
}

#[test]
fn random_paragraphs_keep_their_prefixes_and_width() {
    let (segmenter, mut rng) = (create_segmenter(), Rng::with_seed(7));
    let prefixes = [("", ""), ("> ", "> "), ("* ", "  "), (" 1. ", "    "), (">> - ", ">>   ")];
    for _ in 0..100 {
        let chosen: Vec<_> = (0..4).map(|_| rng.choice(prefixes).unwrap()).collect();
        let format_paragraph = |(first, other): &(&str, &str)| {
            format!("{first}The council has not paid for\n{other}the new roof of the school.")
        };
        let source = Vec::from_iter(chosen.iter().map(format_paragraph)).join("\n\n");
        assert_eq!(translate(&segmenter, Format::Wrapped, &source, str::to_owned), source);
        let output = translate(&segmenter, Format::Wrapped, &source, |text| {
            format!("A {} z.", scramble_words(&mut rng, &format!("{text} - 1. >")))
        });
        assert_eq!(output.split("\n\n").count(), chosen.len());
        for (paragraph, (first, other)) in output.split("\n\n").zip(chosen) {
            for (index, line) in paragraph.lines().enumerate() {
                let text = line.strip_prefix(if index == 0 { first } else { other }).unwrap();
                assert!(!["- ", "1. ", ">", " "].iter().any(|marker| text.starts_with(marker)), "{output}");
                assert!(line.chars().count() <= 33 || text.contains(['-', '>', '1']), "{output}");
            }
        }
    }
}

#[test]
fn detector_accepts_only_wrapped_text() {
    let is_wrapped = |text: &str| {
        let mut detector = WrapDetector::default();
        text.lines().for_each(|line| detector.push_line(line));
        detector.is_wrapped()
    };
    for text in ["The council has not\npaid for the new roof.", &PARAGRAPH.repeat(50), "议会还没有支付新\n屋顶的费用。"]
    {
        assert!(is_wrapped(text), "{text}");
    }
    let corpus = "A dog runs.\nTwo men sit on a bench.\nThe house is small.\nA child sleeps.\n";
    let occasional = format!("{corpus}A man rides a red bike\na woman reads.\n");
    for text in [
        corpus,
        &corpus.to_lowercase(),
        &corpus.replace('.', ""),
        &corpus.to_lowercase().replace('.', ""),
        &occasional,
        "Open\nsave\nclose",
    ] {
        assert!(!is_wrapped(text) && !is_wrapped(&format!("{text}\n").repeat(300)), "{text}");
    }
}
