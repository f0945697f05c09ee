//! The text pipeline with a function in place of a model.

use fastrand::Rng;
use tolka_documents::{Document, DocumentOptions, Format};
use tolka_text::{Glossary, LanguageTag, Passage, Pipeline, PlaceholderStyle, Segmenter, Vocabulary};

/// Creates a segmenter whose vocabulary has one token per ASCII character, except for braces and angle brackets.
pub fn create_segmenter() -> Segmenter {
    let characters = ('!'..='~').filter(|c| !"{}<>".contains(*c)).map(|c| serde_json::json!([c, -1.0]));
    let pieces: Vec<_> =
        ["<unk>", "</s>", "▁"].iter().map(|piece| serde_json::json!([piece, -1.0])).chain(characters).collect();
    let file = serde_json::json!({
        "added_tokens": [],
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "add_prefix_space": true},
        "model": {"type": "Unigram", "unk_id": 0, "vocab": pieces},
    });
    let vocabulary = Vocabulary::from_tokenizer_json("tokenizer.json".as_ref(), file.to_string().as_bytes()).unwrap();
    Segmenter {
        language: "en".into(),
        vocabulary,
        max_tokens: 128,
        patterns: Vec::new(),
        glossary: Glossary::default(),
    }
}

/// The options of a translation from English into `target_language`.
pub fn create_options(target_language: &str) -> DocumentOptions {
    let (source_language, target_language) = (LanguageTag::parse("en"), LanguageTag::parse(target_language));
    DocumentOptions { source_language, target_language, ..DocumentOptions::default() }
}

/// Translates `text` into Polish with `model`.
pub fn translate(segmenter: &Segmenter, format: Format, text: &str, model: impl FnMut(&str) -> String) -> String {
    translate_document(segmenter, &Document::parse(format, text, &create_options("pl")).unwrap(), model)
}

/// Returns the rendered text of `document`, which `Document::encode` converts to a file.
pub fn translate_document(segmenter: &Segmenter, document: &Document, mut model: impl FnMut(&str) -> String) -> String {
    document.render(document.passages().map(|passage| translate_passage(segmenter, &passage, &mut model)))
}

pub fn translate_passage(segmenter: &Segmenter, source: &Passage, model: impl FnMut(&str) -> String) -> Passage {
    translate_with_pipeline(&Pipeline::default(), segmenter, source.clone(), model)
}

/// Like [`translate_passage`], with the plural categories and the translation memory of `pipeline`.
pub fn translate_with_pipeline(
    pipeline: &Pipeline,
    segmenter: &Segmenter,
    source: Passage,
    mut model: impl FnMut(&str) -> String,
) -> Passage {
    let translation = pipeline.translate_passage(segmenter, source, |sentence| {
        let masked = sentence.mask_spans(PlaceholderStyle::Numbered, false);
        Some(masked.restore(&model(&masked.model_input()), None))
    });
    translation.unwrap()
}

/// A mock model that randomly drops, repeats, shuffles and inserts words.
pub fn scramble_words(rng: &mut Rng, source: &str) -> String {
    let mut words: Vec<_> = source.split(' ').chain(["<p>", "&amp;", "-->", "\"", "50%", "wört"]).collect();
    rng.shuffle(&mut words);
    let count = rng.usize(..2 * words.len());
    words.into_iter().cycle().take(count).collect::<Vec<_>>().join(" ")
}
