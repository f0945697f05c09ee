//! The `plural`, `selectordinal` and `select` arguments of ICU MessageFormat.

use fastrand::Rng;
use tolka_documents::Format;
use tolka_text::{LanguageTag, Passage, Pipeline, TranslationMemory};

use crate::mock::{create_segmenter, scramble_words, translate, translate_with_pipeline};

fn translate_into(language: &str, message: &str, model: impl FnMut(&str) -> String) -> String {
    let [source, target] = ["en", language].map(LanguageTag::parse);
    let pipeline = Pipeline::new(source.as_ref(), target.as_ref(), &TranslationMemory::default()).unwrap();
    translate_with_pipeline(&pipeline, &create_segmenter(), Passage::from_text(message), model).text
}

fn list_inputs(language: &str, message: &str) -> Vec<String> {
    let mut inputs = Vec::new();
    translate_into(language, message, |input| {
        inputs.push(input.to_owned());
        input.into()
    });
    inputs
}

fn reverse_words(input: &str) -> String {
    input.rsplit(' ').collect::<Vec<_>>().join(" ")
}

const CART: &str = "You have {n, plural, one {# item} other {# items}} in your cart.";

#[test]
fn model_reads_whole_sentences() {
    assert_eq!(list_inputs("de", CART), ["You have 1 item in your cart.", "You have 13 items in your cart."]);
    let message = "Hello there. {g, select, f {She} other {He}} left. Take {n, plural, =1 {it} other {them}}!";
    assert_eq!(list_inputs("de", message), ["Hello there.", "She left.", "He left.", "Take it!", "Take them!"]);
    let message = "{g, select, f {She} other {He}} has {n, plural, one {a cat} other {# cats}}";
    assert_eq!(list_inputs("de", message), ["She has a cat", "She has 13 cats", "He has a cat", "He has 13 cats"]);
}

#[test]
fn only_common_context_stays_outside() {
    let expected = "YOU HAVE {n, plural, one {# ITEM} other {# ITEMS}} IN YOUR CART.";
    assert_eq!(translate_into("de", CART, str::to_uppercase), expected);
    let model = |input: &str| if input.contains("items") { "13 Dinge liegen da." } else { "1 Ding liegt da." }.into();
    assert_eq!(translate_into("de", CART, model), "{n, plural, one {# Ding liegt} other {# Dinge liegen}} da.");
}

#[test]
fn number_sign_keeps_its_argument() {
    let message = "{a, plural, other {# files}} in {b, plural, one {a box} other {boxes}}";
    let model = |input: &str| if input.contains("boxes") { "Kisten mit 13" } else { "Kiste mit 13" }.into();
    let expected = "{a, plural, other {{b, plural, one {Kiste mit {a, number}} other {Kisten mit {a, number}}}}}";
    assert_eq!(translate_into("ja", message, model), expected);
    // No other syntax gives the number minus an offset, so it never moves into another argument.
    let message = "{a, plural, offset:1 other {# guests saw {g, select, f {her} other {him}}}}";
    let expected = "{a, plural, offset:1 other {saw guests # {g, select, f {her} other {him}}}}";
    assert_eq!(translate_into("ja", message, reverse_words), expected);
}

#[test]
fn model_output_never_becomes_syntax() {
    let message = "{n, plural, other {Open {x} now}}";
    let output = translate_into("ja", message, |_| "c'est l'X1 #1 {oui} <b> qu'".into());
    assert_eq!(output, "{n, plural, other {c'est l’{x} '#'1 oui < b> qu’}}");
    let message = "{n, plural, other {It''s '{'{x}}}";
    assert_eq!(list_inputs("ja", message), ["It's X1 X2"]);
    assert_eq!(translate_into("ja", message, |_| "X1 c'est l'X2".into()), "{n, plural, other {'{' c''est l''{x}}}");
    assert_eq!(translate_into("fr", "Open {x}", |_| "Ouvrir l'X1".into()), "Ouvrir l’{x}");
}

#[test]
fn categories_follow_the_target_language() {
    let copy = |language, message| translate_into(language, message, str::to_owned);
    let files = "{n, plural, one {# file} other {# files}}";
    assert_eq!(copy("de", files), files);
    assert_eq!(copy("pl", files), "{n, plural, one {# file} few {# files} many {# files} other {# files}}");
    assert_eq!(list_inputs("pl", files), ["1 file", "22 files", "13 files", "25 files"]);
    let explicit = "{n, plural, =0 {none} =1 {a file} other {# files}}";
    assert_eq!(copy("de", explicit), explicit);
    // In Russian, `one` also covers 21.
    let expected = "{n, plural, =1 {A file} one {# files} few {# files} many {# files} other {# files}}";
    assert_eq!(copy("ru", "{n, plural, one {A file} other {# files}}"), expected);
}

#[test]
fn ordinals_are_translated_with_a_number() {
    let message = "Your {n, selectordinal, one {#st} two {#nd} other {#th}} try";
    assert_eq!(list_inputs("de", message), ["Your 21st try", "Your 22nd try", "Your 24th try"]);
    let output = translate_into("de", message, |input| format!("Ihr {}. Versuch", &input[5..7]));
    assert_eq!(output, "Ihr {n, selectordinal, one {#} two {#} other {#}}. Versuch");
}

#[test]
fn markers_and_tags_stay_in_their_branches() {
    let page = "<p>{VAR_PLURAL, plural,\n =0 {no <b>mail</b> here} other {<code>n</code> new mails}}</p>";
    let expected = "<p>{VAR_PLURAL, plural,\n =0 {here <b>mail</b> no} other {mails new <code>n</code>}}</p>";
    assert_eq!(translate(&create_segmenter(), Format::Html, page, reverse_words), expected);
    let message = "see <a href=\"{url}\">{n, plural, one {page} other {pages}}</a> now";
    let expected = "NOW {n, plural, one {<a href=\"{url}\">page</a>} other {<a href=\"{url}\">pages</a>}} see";
    assert_eq!(translate_into("de", message, |input| reverse_words(input).replace("now", "NOW")), expected);
}

#[test]
fn expansion_is_bounded() {
    let message = "{a, select, x {red} y {blue} other {green}} ".repeat(200);
    assert!(list_inputs("de", &message).len() <= 1000);
    let nested = (0..8).fold("word".to_owned(), |inner, _| format!("{{n, plural, other {{a {inner}}}}}"));
    assert!(translate_into("ar", &nested, str::to_uppercase).len() < 100 * nested.len());
}

fn generate_message(rng: &mut Rng, depth: usize) -> String {
    let words = ["red", "Door.", "#", "{x}", "{d, date, short}", "it's", "''", "'{a}'", "<b>bold</b>", "%s", "\n"];
    let parts = (0..rng.usize(..4)).map(|_| match rng.usize(..6) {
        kind @ 0..3 if depth > 0 => {
            let header = ["plural, offset:1 =0", "selectordinal,one", "select,  f "][kind];
            let [first, other] = [(); 2].map(|()| generate_message(rng, depth - 1));
            format!("{{v{depth}, {header}{{{first}}} other {{{other}}} }}")
        }
        _ => rng.choice(words).unwrap().into(),
    });
    parts.collect::<Vec<_>>().join(" ")
}

#[test]
fn generated_messages_round_trip_and_keep_their_arguments() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..150 {
        let message = generate_message(&mut rng, 2);
        assert_eq!(translate_into("ja", &message, str::to_owned), message);
        let output = translate_into("ja", &message, |input| scramble_words(&mut rng, input));
        assert_eq!(output.matches('{').count(), output.matches('}').count(), "{message} -> {output}");
        for part in ["plural, offset:1 =0{", "selectordinal,one{", "select,  f {", "{x}", "{d, date, short}", "<b>"] {
            assert_eq!(output.contains(part), message.contains(part), "{message} -> {output}");
        }
    }
}
