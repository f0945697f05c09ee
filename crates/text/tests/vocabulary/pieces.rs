use serde::Deserialize;
use tolka_text::Vocabulary;

use crate::{get_parse_error, load_vocabulary, parse_vocabulary, read_fixture};

#[derive(Deserialize)]
#[serde(untagged)]
enum Case {
    Encode { text: String, encodes_to: Vec<u32> },
    Decode { ids: Vec<u32>, decodes_to: String },
}

/// Checks `vocabulary`, and its round trip through `to_bytes`, against the recorded cases for `name`.
fn assert_matches_reference(vocabulary: &Vocabulary, name: &str) {
    let cases = read_fixture(&format!("{name}.jsonl"));
    for vocabulary in [vocabulary, &Vocabulary::from_bytes(&vocabulary.to_bytes()).unwrap()] {
        for case in serde_json::Deserializer::from_slice(&cases).into_iter() {
            match case.unwrap() {
                Case::Encode { text, encodes_to } => {
                    assert_eq!(vocabulary.encode(&text), encodes_to, "{name}: {text:?}")
                }
                Case::Decode { ids, decodes_to } => assert_eq!(vocabulary.decode(&ids), decodes_to, "{name}: {ids:?}"),
            }
        }
    }
}

#[test]
fn models_agree_with_sentencepiece() {
    for name in ["unigram", "bytes", "bpe", "spaces", "suffix", "t5"] {
        assert_matches_reference(&load_vocabulary(&format!("{name}.spm")), name);
    }
}

#[test]
fn tokenizer_json_matches_source_model() {
    assert_matches_reference(&load_vocabulary("tokenizer.json"), "t5");
}

#[test]
fn mapped_pieces_agree_with_transformers() {
    assert_matches_reference(
        &load_vocabulary("mapped.json").with_segmenter(&load_vocabulary("t5.spm")).unwrap().with_unknown_text(""),
        "mapped",
    );
}

#[test]
fn mapped_pieces_keep_byte_fallback() {
    let table = parse_vocabulary("v.txt", "</s>\n<unk>\n▁\n<0x81>\n<0xC5>\n<0x0A>").unwrap();
    let vocabulary = table.with_segmenter(&load_vocabulary("bytes.spm")).unwrap();
    assert_eq!(vocabulary.encode("Ł"), [2, 4, 3]);
    assert_eq!(vocabulary.decode(&[2, 4, 3, 0]), "Ł");
    assert_eq!(vocabulary.list_control_byte_ids(), [5]);
}

#[test]
fn unknown_run_does_not_encode_to_control_token() {
    let vocabulary = parse_vocabulary("v.txt", "</s>\n<unk>\n▁\n<pad>").unwrap();
    assert_eq!(vocabulary.with_segmenter(&load_vocabulary("t5.spm")).unwrap().encode("<pad>").last(), Some(&1));
    let nematus_vocabulary = parse_vocabulary("v.yml", "<unk>: 1\n▁: 2\neos: 0")
        .unwrap()
        .with_segmenter(&load_vocabulary("t5.spm"))
        .unwrap();
    assert!(!nematus_vocabulary.encode("eos").contains(&0));
}

#[test]
fn special_ids_come_from_the_model() {
    let get_ids = |name| (load_vocabulary(name).eos(), load_vocabulary(name).unknown_id(), load_vocabulary(name).len());
    assert_eq!(
        [get_ids("unigram.spm"), get_ids("t5.spm"), get_ids("bytes.spm")],
        [(0, 1, 60), (1, 2, 60), (2, 0, 330)]
    );
    assert_eq!(load_vocabulary("t5.spm").with_max_size(10).len(), 60);
}

#[test]
fn decoding_gives_one_line_and_skips_ids_beyond_the_vocabulary() {
    let vocabulary = load_vocabulary("bytes.spm");
    let ids = ["<0x41>", "<0x0A>", "<0x0D>", "<0x42>"].map(|piece| vocabulary.find_id(piece).unwrap());
    assert_eq!(vocabulary.decode(&[&[330, u32::MAX], &ids[..]].concat()), "A  B");
    let banned: Vec<_> =
        vocabulary.list_control_byte_ids().into_iter().map(|id| vocabulary.get_token(id).unwrap()).collect();
    assert_eq!(banned, (0..32).map(|byte| format!("<0x{byte:02X}>")).collect::<Vec<_>>());
}

#[test]
fn long_line_encodes_like_its_parts() {
    let part = "kalomi nesu Ł tarövé ";
    for vocabulary in [load_vocabulary("t5.spm"), load_vocabulary("bpe.spm")] {
        assert!(vocabulary.encode(&part.repeat(8000)) == vocabulary.encode(part).repeat(8000));
    }
}

#[test]
fn unsupported_tokenizers_are_rejected_by_name() {
    let bpe = r#"{"model": {"vocab": {"a": 0}, "merges": []}}"#;
    assert_eq!(get_parse_error("tokenizer.json", bpe), "tokenizer.json: the tokenizer model BPE is not supported");
    let lowercase_json = r#"{"model": {"type": "Unigram", "vocab": []}, "normalizer": {"type": "Lowercase"}}"#;
    assert_eq!(
        get_parse_error("tokenizer.json", lowercase_json),
        "tokenizer.json: the tokenizer step Lowercase is not supported"
    );
    let error = load_vocabulary("mapped.json").with_segmenter(&load_vocabulary("marian.yml")).unwrap_err();
    assert_eq!(error.to_string(), "marian.yml: not a valid SentencePiece model: it is a word vocabulary");
}
