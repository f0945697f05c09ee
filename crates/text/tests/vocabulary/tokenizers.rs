//! Corrupt descriptions of Hugging Face tokenizers.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::long_texts::build_tokenizer;

fn list_descriptions() -> [Value; 3] {
    let added_tokens = json!([{
        "id": 0, "content": "</s>", "special": true,
        "single_word": false, "lstrip": true, "rstrip": false, "normalized": false,
    }]);
    let template = json!({
        "type": "TemplateProcessing",
        "single": [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "</s>", "type_id": 0}}],
        "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {"</s>": {"id": "</s>", "ids": [0], "tokens": ["</s>"]}},
    });
    let vocabulary = json!({"</s>": 0, "<unk>": 1, "a": 2, "b": 3, "ab": 4, "##b": 5, "Ġ": 6, "Ġab": 7});
    let metaspace = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"});
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true});
    let pieces = [("</s>", 0.0), ("<unk>", 0.0), ("▁", -1.0), ("a", -2.0), ("▁ab", -1.0)];
    let replace = json!({"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "});
    [
        json!({"model": {"type": "BPE", "vocab": vocabulary, "merges": [["a", "b"], ["Ġ", "ab"]]},
               "pre_tokenizer": byte_level, "decoder": byte_level}),
        json!({"model": {"type": "WordPiece", "vocab": vocabulary, "unk_token": "<unk>",
                         "continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
               "pre_tokenizer": {"type": "FixedLength", "length": 2},
               "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true}}),
        json!({"model": {"type": "Unigram", "vocab": pieces, "unk_id": 1},
               "normalizer": replace, "pre_tokenizer": metaspace, "decoder": metaspace}),
    ]
    .map(|mut description| {
        (description["added_tokens"], description["post_processor"]) = (added_tokens.clone(), template.clone());
        description
    })
}

/// Replaces one value at any depth of `value`.
fn mutate_value(value: &mut Value, rng: &mut Rng) {
    let mut children: Vec<_> = match &mut *value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    if !children.is_empty() && rng.usize(..8) > 0 {
        return mutate_value(children.swap_remove(rng.usize(..children.len())), rng);
    }
    let replacements =
        json!([null, true, 0, 1, 3, 300, 70_000, 4_294_967_295_u32, -1, 1e308, "", "a", "B", "é", [], {}]);
    *value = replacements[rng.usize(..16)].clone();
}

#[test]
fn mutated_value_gives_error_or_valid_tokenizer() {
    let mut rng = Rng::with_seed(1);
    for original in list_descriptions() {
        let vocabulary = build_tokenizer(&original).unwrap();
        assert_eq!(vocabulary.decode(&vocabulary.encode("ab")), "ab");
        for _ in 0..300 {
            let mut description = original.clone();
            mutate_value(&mut description, &mut rng);
            if !description.is_object() {
                continue;
            }
            match build_tokenizer(&description) {
                Ok(vocabulary) => {
                    let ids = vocabulary.template().wrap(vocabulary.encode("ab  aab é</s>b\0"));
                    assert!(ids.iter().all(|&id| (id as usize) < vocabulary.len()), "{description}");
                    assert!(!vocabulary.decode(&ids).contains('\n'));
                }
                Err(error) => assert!(error.to_string().starts_with("tokenizer.json"), "{error}"),
            }
        }
    }
}
