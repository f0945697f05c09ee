//! Incremental decoding, compared with decoding the whole output after each token.

use fastrand::Rng;
use serde_json::{Map, Value, json};
use tolka_text::{Detokenizer, Vocabulary};

use crate::long_texts::build_tokenizer;
use crate::{load_vocabulary, parse_vocabulary};

fn assert_matches_whole_decoding(vocabulary: &Vocabulary, name: &str) {
    let mut rng = Rng::with_seed(1);
    for case_index in 0..120 {
        // A small alphabet gives long runs of spaces, bytes or control tokens. The last id is out of range.
        let alphabet: Vec<_> = (0..rng.usize(1..24)).map(|_| rng.u32(..=vocabulary.len() as u32)).collect();
        let ids: Vec<_> = (0..60).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
        let (prompt_length, keeps_line_breaks) = ([0, 1, 20][case_index % 3], case_index % 2 == 0);
        let decode = |ids| if keeps_line_breaks { vocabulary.decode_lines(ids) } else { vocabulary.decode(ids) };
        let prompt_text = decode(&ids[..prompt_length]);
        let mut detokenizer = Detokenizer::new(vocabulary, &ids[..prompt_length], keeps_line_breaks);
        for index in prompt_length..ids.len() {
            let continuation = decode(&ids[..=index]).strip_prefix(&prompt_text).map(String::from);
            let expected = continuation.unwrap_or_else(|| decode(&ids[prompt_length..=index]));
            assert_eq!(detokenizer.push(ids[index]), expected, "{name}: {prompt_length} of {:?}", &ids[..=index]);
        }
    }
}

#[test]
fn words_and_pieces_match_whole_decoding() {
    for name in ["marian.yml", "unigram.spm", "bytes.spm", "bpe.spm", "spaces.spm", "suffix.spm", "tokenizer.json"] {
        assert_matches_whole_decoding(&load_vocabulary(name), name);
        assert_matches_whole_decoding(&load_vocabulary(name).with_unknown_text(""), name);
    }
}

#[test]
fn mapped_pieces_match_whole_decoding() {
    let mapped = load_vocabulary("mapped.json").with_segmenter(&load_vocabulary("t5.spm")).unwrap();
    assert_matches_whole_decoding(&mapped, "mapped");
    let table = parse_vocabulary("v.txt", "</s>\n<unk>\n▁\n▁a\nb\nc▁\n<0xE4>\n<0xB8>\n<0xC5>\n<0x0A>").unwrap();
    assert_matches_whole_decoding(&table.with_segmenter(&load_vocabulary("bytes.spm")).unwrap(), "mapped bytes");
}

#[test]
fn hugging_face_decoders_match_whole_decoding() {
    let metaspace_tokens = "▁ ▁▁ ▁a a b <0xE4> <0xB8> <0xC5> <0x0A> <0x20>";
    let replace = |pattern, content| json!({"type": "Replace", "pattern": {"String": pattern}, "content": content});
    let sequence = |steps: Value| json!({"type": "Sequence", "decoders": steps});
    let strip = json!({"type": "Strip", "content": " ", "start": 1, "stop": 0});
    let cases = [
        // These are the bytes of a space, a line feed, 中 and 😀.
        ("Ġ Ċ Ġa b ä ¸ Ń ä¸ Ńä ð Ł ĺ Ģ", json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true})),
        ("a ##b ## . ' n't 's do not", json!({"type": "WordPiece", "prefix": "##", "cleanup": true})),
        ("a a</w> b</w> </w>", json!({"type": "BPEDecoder", "suffix": "</w>"})),
        ("a b | _", json!({"type": "CTC", "pad_token": "_", "word_delimiter_token": "|", "cleanup": true})),
        ("a b c", Value::Null),
        (metaspace_tokens, json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"})),
        (metaspace_tokens, sequence(json!([replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip]))),
        ("a b", sequence(json!([{"type": "Fuse"}, replace("aaaaaaa", "c")]))),
    ];
    for (tokens, decoder) in cases {
        let tokens = ["</s>", "<unk>"].into_iter().chain(tokens.split(' '));
        let ids: Map<_, _> = tokens.zip(0..).map(|(token, id)| (token.into(), json!(id))).collect();
        let model = json!({"type": "WordLevel", "vocab": ids, "unk_token": "<unk>"});
        let vocabulary = build_tokenizer(&json!({"model": model, "decoder": decoder})).unwrap();
        assert_matches_whole_decoding(&vocabulary, &decoder.to_string());
    }
}
