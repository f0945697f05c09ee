//! Texts that are tokenized in several chunks.

use std::path::Path;

use serde_json::{Value, json};
use tolka_text::{TokenizerFiles, Vocabulary};

use crate::load_vocabulary;

/// Long enough for more than three chunks.
const TEXT_BYTES: usize = 110_000;

pub fn build_tokenizer(description: &Value) -> Result<Vocabulary, tolka_text::Error> {
    let settings = serde_json::from_value(json!({"eos_token": "</s>"})).unwrap();
    let bytes = description.to_string().into_bytes();
    Vocabulary::from_tokenizer(TokenizerFiles::Json((Path::new("tokenizer.json"), &bytes)), &settings)
}

#[test]
fn text_without_spaces_gets_only_one_prefix_space() {
    let pieces = [("</s>", 0.0), ("<unk>", 0.0), ("▁", -1.0), ("中", -3.0), ("文", -3.0), ("中文", -1.0)];
    let pre_tokenizer = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"});
    let model = json!({"type": "Unigram", "unk_id": 1, "vocab": pieces});
    let vocabulary = build_tokenizer(&json!({"model": model, "pre_tokenizer": pre_tokenizer})).unwrap();
    let count = TEXT_BYTES / 9;
    assert!(vocabulary.encode(&"中文文".repeat(count)) == [vec![2], [5, 4].repeat(count)].concat());

    let word = "kalomitarövé".repeat(TEXT_BYTES / 14);
    for vocabulary in ["t5.spm", "bpe.spm", "bytes.spm"].map(load_vocabulary) {
        let round_trip = |text: &str| vocabulary.decode(&vocabulary.encode(text));
        assert_eq!(round_trip("kalomitarövé").trim(), "kalomitarövé");
        assert!(round_trip(&word).trim() == word);
    }
}

#[test]
fn long_unknown_word_is_one_token() {
    let model = json!({
        "type": "WordPiece",
        "vocab": {"</s>": 0, "[UNK]": 1, "a": 2, "##a": 3},
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    });
    let vocabulary = build_tokenizer(&json!({"model": model, "pre_tokenizer": {"type": "BertPreTokenizer"}})).unwrap();
    assert_eq!(vocabulary.encode(&format!("aa {} a", "a".repeat(TEXT_BYTES))), [2, 3, 1, 2]);

    let t5 = load_vocabulary("t5.spm");
    assert_eq!(t5.encode(&"Ł".repeat(TEXT_BYTES / 2)), t5.encode("Ł"));
}

#[test]
fn merges_across_spaces_are_kept() {
    let vocabulary = json!({"</s>": 0, "a": 1, "é": 2, " ": 3, "a ": 4, "é ": 5});
    let model = json!({"type": "BPE", "vocab": vocabulary, "merges": [["a", " "], ["é", " "]], "unk_token": "</s>"});
    let vocabulary = build_tokenizer(&json!({"model": model})).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let expected: Vec<_> = (0..TEXT_BYTES / 2).map(|_| [1, 2, 4, 5][rng.usize(..4)]).collect();
    let text: String = expected.iter().map(|&id| vocabulary.get_token(id).unwrap()).collect();
    assert!(vocabulary.encode(&text) == expected);
}
