//! JSON message files. Whatever the model writes, the result parses, and standard JSON keeps its keys.
#![no_main]

use serde_json::Value;
use tolka_documents::{Document, DocumentOptions, Format};
use tolka_fuzz::check_result;
use tolka_fuzz::documents::translate_twice;
use tolka_text::LanguageTag;

/// Whether `output` has each key, element and number of `source`.
fn has_structure(output: &Value, source: &Value) -> bool {
    match (output, source) {
        (Value::Object(output), Value::Object(source)) => source
            .iter()
            .all(|(key, member)| output.get(key).is_some_and(|output_member| has_structure(output_member, member))),
        (Value::Array(output), Value::Array(source)) => {
            output.len() == source.len() && output.iter().zip(source).all(|(left, right)| has_structure(left, right))
        }
        _ => output == source || output.is_string() && source.is_string(),
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some(document) = check_result(Document::parse(Format::Json, text, &Default::default()), "") else { return };
    assert_eq!(document.render(document.passages()), text);

    let parse_for_language = |text: &str, language| {
        let options = DocumentOptions { target_language: LanguageTag::parse(language), ..Default::default() };
        Document::parse(Format::Json, text, &options).unwrap_or_else(|error| panic!("{error}\n{text}"))
    };
    let outputs = translate_twice(&document);
    if let Ok(source) = serde_json::from_str::<Value>(text) {
        for output in &outputs {
            assert!(has_structure(&serde_json::from_str(output).unwrap(), &source), "{output}");
        }
    }
    for output in outputs.into_iter().chain(translate_twice(&parse_for_language(text, "ar"))) {
        parse_for_language(&output, "ar");
    }
});
