//! Glossary matching, against a search that tries each term at each position.

use std::collections::BTreeMap;

use fastrand::Rng;
use tolka_documents::Format;
use tolka_text::{Glossary, MaskedSentence, RetryOptions, Segmenter, TermStyle};

use crate::mock::{create_segmenter, translate};
use crate::prose::get_first_sentence;

/// The text after a model that copies its input.
fn apply_glossary(terms: BTreeMap<String, String>, text: &str) -> String {
    translate(&Segmenter { glossary: terms.into(), ..create_segmenter() }, Format::Text, text, str::to_owned)
}

/// The reference for texts whose only word characters are ASCII letters, and for translations that have no case.
fn apply_glossary_naively(terms: &BTreeMap<String, String>, text: &str) -> String {
    let is_letter = |character: char| character.is_ascii_alphabetic();
    let is_boundary = |offset: usize| !(text[..offset].ends_with(is_letter) && text[offset..].starts_with(is_letter));
    let (mut output, mut start) = (String::new(), 0);
    while let Some(character) = text[start..].chars().next() {
        let ends = (start + 1..=text.len().min(start + 24)).rev().filter(|&end| text.is_char_boundary(end));
        let longest_match = ends.filter(|&end| is_boundary(start) && is_boundary(end)).find_map(|end| {
            let candidate = &text[start..end];
            let is_acronym = candidate.len() > 1 && candidate.len() < 5 && candidate.chars().all(char::is_uppercase);
            let lowercase_match = terms.get(&candidate.to_lowercase()).filter(|_| !is_acronym);
            Some((end, terms.get(candidate).or(lowercase_match)?.clone()))
        });
        let (end, replacement) = longest_match.unwrap_or((start + character.len_utf8(), character.into()));
        output += &replacement;
        start = end;
    }
    output
}

#[test]
fn matches_equal_those_of_a_naive_search() {
    let mut rng = Rng::with_seed(1);
    for round in 0..150 {
        let mut generate_text = |max_length: usize| -> String {
            (0..rng.usize(max_length / 6 + 1..=max_length))
                .map(|_| ['a', 'b', 'A', '中', '文', '-'][rng.usize(..6)])
                .collect()
        };
        let terms: BTreeMap<_, _> = (0..12).map(|index| (generate_text(5), format!("〔{index}〕"))).collect();
        // Some texts span several blocks of the search. A run of five hyphens would be a protected span.
        let text = generate_text(if round < 3 { 12_000 } else { 60 }).replace("--", "-a");
        let list_terms = |output: String| {
            Vec::from_iter(output.split('〔').skip(1).map(|rest| rest.split('〕').next().unwrap().to_owned()))
        };
        let expected = list_terms(apply_glossary_naively(&terms, &text));
        assert_eq!(list_terms(apply_glossary(terms.clone(), &text)), expected, "{terms:?} in {text}");
    }
}

#[test]
fn lowercase_term_matches_capitals_of_another_byte_length() {
    let terms = [("straße", "street"), ("λόγος", "word"), ("IT", "computing"), ("it", "this")];
    let terms = terms.into_iter().map(|(source, target)| (source.into(), target.into())).collect();
    assert_eq!(apply_glossary(terms, "STRAẞE, ΛΌΓΟΣ, λόγος, IT, It, it"), "Street, Word, word, computing, This, this");
}

/// A search that tries each length, or that restarts after each match, takes minutes here.
#[test]
fn many_lengths_and_long_partial_matches_are_searched_in_one_pass() {
    let mut terms: BTreeMap<_, _> = (1..=500).map(|length| ("中".repeat(length) + "文", "X".into())).collect();
    terms.insert("中".repeat(30_000) + "字", "Y".into());
    terms.insert("中中".into(), "7".into());
    let output = apply_glossary(terms, &("中".repeat(40_500) + "文"));
    assert_eq!(output.replace(' ', ""), "7".repeat(20_000) + "X");
}

fn collect_terms(terms: &[(&str, &str)]) -> BTreeMap<String, String> {
    terms.iter().map(|&(source, target)| (source.into(), target.into())).collect()
}

fn mask_terms(terms: &[(&str, &str)], text: &str, style: TermStyle) -> MaskedSentence {
    let sentence = get_first_sentence(&Segmenter { glossary: collect_terms(terms).into(), ..create_segmenter() }, text);
    sentence.mask(RetryOptions::default(), &vec![style; sentence.iter_target_terms().len()], "de")
}

#[test]
fn matching_ignores_normalization_and_spaces_but_not_acronyms() {
    let terms = collect_terms(&[("us", "uns"), ("café", "Lokal"), ("the\u{301}", "Tee"), ("sign in", "anmelden")]);
    for (text, expected) in [
        ("The US told us.", "The US told uns."),
        ("A cafe\u{301}, a caf\u{AD}é, a cafe, a thé, the end", "A Lokal, a Lokal, a cafe, a Tee, the end"),
        ("Do sign\u{A0}in or sign  in.", "Do anmelden or anmelden."),
        ("THE CAFÉ IS OPEN.", "THE LOKAL IS OPEN."),
    ] {
        assert_eq!(apply_glossary(terms.clone(), text), expected);
    }
}

#[test]
fn free_model_input_equals_that_without_a_glossary() {
    let terms = [("my shop", "Laden"), ("Łódź office", "Filiale"), ("file a.csv", "Tabelle"), ("sign in", "anmelden")];
    for text in ["See my shop at {url}.", "The Łódź office has file a.csv now.", "SIGN\u{A0}IN TO MY SHOP"] {
        let [free, expected] = [&terms[..], &[]].map(|terms| mask_terms(terms, text, TermStyle::Source));
        assert_eq!(free.model_input(), expected.model_input());
        assert_eq!(free.restore("Sieh X1 und X2 an.", None), expected.restore("Sieh X1 und X2 an.", None));
    }
}

#[test]
fn inflected_and_compound_forms_satisfy_a_term() {
    for (target, output, is_present) in [
        ("Konto", "Lösche dein Konto.", true),
        ("Konto", "Lösche die Konten.", true),
        ("Konto", "Lösche das Benutzerkonto.", true),
        ("Konto", "Lösche den Kontakt.", false),
        ("Haus", "Die Häuser sind alt.", true),
        ("Rechner", "Die Rechnung ist da.", false),
        ("Tor", "Der Motor läuft.", false),
        ("löschen", "Es wurde gelöscht.", true),
        ("anmelden", "Melden Sie sich an.", true),
        ("anmelden", "Sie sind angemeldet.", true),
        ("anmelden", "Melden Sie den Fehler.", false),
        ("папка", "Он работает с папками.", true),
        ("carte bancaire", "Les cartes bancaires sont là.", true),
        ("carte bancaire", "La carte est là.", false),
        ("账户", "请删除您的账户。", true),
        ("thing", "Ein thing hier.", true),
        ("thing", "Zwei things hier.", false),
    ] {
        let masked = mask_terms(&[("thing", target)], "Take the thing.", TermStyle::Source);
        assert_eq!(masked.find_missing_terms(output).is_empty(), is_present, "{target} in {output}");
    }
    // A verb is capitalized at the start of a sentence, and is still a verb.
    let masked = mask_terms(&[("sign in", "anmelden")], "Sign in now.", TermStyle::Source);
    assert!(masked.find_missing_terms("Melden Sie sich jetzt an.").is_empty());
    let masked = mask_terms(&[("thing", "Ding")], "A thing is a thing.", TermStyle::Source);
    assert_eq!(masked.find_missing_terms("Ein Ding ist eine Sache."), [0, 1]);
}

#[test]
fn model_sees_target_term_in_input_or_prefix() {
    let terms = [("mill", "Betrieb")];
    let inlined = mask_terms(&terms, "The mill of {name} is closed.", TermStyle::Target);
    assert_eq!(inlined.model_input(), "The Betrieb of X1 is closed.");
    assert_eq!(inlined.build_scoring_input(), "The X2 of X1 is closed.");
    let prefix = mask_terms(&terms, "In Berlin mill 7 is shut.", TermStyle::Source)
        .build_term_prefix("In Berlin Werk 7 ist zu.", None)
        .unwrap();
    assert_eq!((&*prefix.text, &*prefix.replaced_words), ("In Berlin Betrieb", "Werk"));
}

#[test]
fn file_may_have_header_and_further_columns() {
    let expected = collect_terms(&[("Smith, John", "Schmidt"), ("café", "Lokal")]);
    for text in [
        "Smith, John\tSchmidt\ncafe\u{301}\u{A0}\tLokal",
        "source\ttarget\nSmith, John\tSchmidt\ta name\ncafé\tLokal",
        "English;German;Note\nSmith, John;Schmidt;\ncafé;Lokal;a, b",
        "Smith, John;Schmidt\ncafé;Lokal",
        "Our terms\n\nen-US,de-DE\n\"Smith, John\",Schmidt,\"two\nlines\"\ncafé,Lokal",
        "ID,Target term,Source term\n1,Schmidt,\"Smith, John\"\n2,Lokal,café",
    ] {
        assert_eq!(BTreeMap::from(Glossary::parse(text).unwrap()), expected, "{text}");
    }
    for (source, target) in [("source", "Quelle"), ("English", "Englisch"), ("term", "Begriff"), ("to", "zu")] {
        let glossary = Glossary::parse(&format!("{source},{target}")).unwrap();
        assert_eq!(BTreeMap::from(glossary), collect_terms(&[(source, target)]));
    }
    let error = Glossary::parse("mill\tBetrieb\nSmith, John\n").unwrap_err();
    assert_eq!((error.line, &*error.reason), (2, "expected a source and a target term, separated by a tab"));
}
