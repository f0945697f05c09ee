//! Translates documents, with a function instead of a model.

use std::sync::LazyLock;

use tolka_documents::Document;
use tolka_text::{Glossary, Passage, Pipeline, PlaceholderStyle, Segmenter, Vocabulary};

/// Its vocabulary spells any text in bytes, so the model sees every character as it is.
static SEGMENTER: LazyLock<Segmenter> = LazyLock::new(|| Segmenter {
    language: "en".into(),
    vocabulary: Vocabulary::parse("bytes.spm".as_ref(), include_bytes!("../../crates/text/tests/fixtures/bytes.spm"))
        .unwrap(),
    max_tokens: 48,
    patterns: Vec::new(),
    glossary: Glossary::default(),
});

/// Renders `document` after an identity translation, which must keep every letter and digit, and after a scrambling
/// one.
pub fn translate_twice(document: &Document) -> [String; 2] {
    let copies = translate(document, str::to_owned);
    for (copy, source) in copies.iter().zip(document.passages()) {
        assert_eq!(list_letters(&copy.text), list_letters(&source.text), "{copy:?}");
    }
    [copies, translate(document, scramble_words)].map(|passages| document.render(passages))
}

/// The letters and digits of `text`.
pub fn list_letters(text: &str) -> Vec<char> {
    text.chars().filter(|c| c.is_alphanumeric()).collect()
}

fn translate(document: &Document, model: impl Fn(&str) -> String) -> Vec<Passage> {
    let translated = |source: Passage| {
        let translation = Pipeline::default().translate_passage(&SEGMENTER, source, |sentence| {
            let masked = sentence.mask_spans(PlaceholderStyle::Numbered, false);
            Some(masked.restore(&model(&masked.model_input()), None))
        });
        translation.unwrap()
    };
    document.passages().map(translated).collect()
}

/// A model that reverses the words, drops one, and adds the syntax of each format.
fn scramble_words(source: &str) -> String {
    Vec::from_iter(source.rsplit(' ').skip(1).chain(["<i>", "0:1 --> 0:2", "\"\\", "50%", "wört"])).join(" ")
}
