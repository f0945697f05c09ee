use crate::{get_parse_error, load_vocabulary, parse_vocabulary, read_fixture};

#[test]
fn reads_every_key_that_marian_writes() {
    let long = "long".repeat(300);
    let words = [
        "null", "no", "~", "#", "\"#\"", "1.0", "---", "...", "?", "'s", "a:b", "\\", "\0", "\x7F", "\u{85}",
        "\u{FEFF}", &long,
    ];
    let with_crlf = read_fixture("marian.yml").split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]);
    for vocabulary in [load_vocabulary("marian.yml"), parse_vocabulary("marian.yml", with_crlf).unwrap()] {
        assert_eq!(vocabulary.encode(&words.join(" ")), (2..19).collect::<Vec<_>>());
        assert_eq!(vocabulary.get_token(18), Some(long.as_str()));
    }
}

#[test]
fn maps_may_have_raw_controls_gaps_and_duplicates() {
    let vocabulary =
        parse_vocabulary("v.yml", "</s>: 0\n<unk>: 1\n\x7F: 2\n\"\u{9D}\": 3\nnull: 4\n? a\n: 7\na: 9\n").unwrap();
    assert_eq!(vocabulary.encode("\x7F \u{9D}  null a b\tc"), [2, 3, 4, 7, 1]);
    assert_eq!((vocabulary.len(), vocabulary.get_token(5)), (8, None));
    assert_eq!(vocabulary.decode(&[7, 5, 1, 4, 99, 0]), "a <unk> null");
    assert_eq!(vocabulary.with_unknown_text("").decode(&[7, 1, 4]), "a null");
}

#[test]
fn nematus_maps_need_not_name_the_special_tokens() {
    for (text, ids) in [(r#"{"eos":0,"UNK":1,"a":2}"#, (0, 1)), ("a: 2", (0, 1)), ("a: 0\n<unk>: 1\n</s>: 2", (2, 1))] {
        let vocabulary = parse_vocabulary("v.json", text).unwrap();
        assert_eq!((vocabulary.eos(), vocabulary.unknown_id()), ids, "{text}");
    }
}

#[test]
fn bom_and_line_endings_do_not_change_ids() {
    for (name, text) in [("v.txt", "a\n</s>\n<unk>\nb"), ("V.YML", "a: 0\n</s>: 1\nb: 3\n<unk>: 2")] {
        for saved in [text.into(), format!("\u{FEFF}{text}\n"), format!("{text}\n\n").replace('\n', " \r\n")] {
            let vocabulary = parse_vocabulary(name, &saved).unwrap();
            assert_eq!((vocabulary.encode("b a c"), vocabulary.len()), (vec![3, 0, 2], 4), "{saved:?}");
        }
    }
}

#[test]
fn max_size_drops_higher_ids() {
    let full = parse_vocabulary("v.txt", "</s>\n<unk>\na\nb").unwrap();
    let limited = full.clone().with_max_size(3);
    assert_eq!((limited.encode("a b"), limited.get_token(3), limited.decode(&[2, 3])), (vec![2, 1], None, "a".into()));
    assert_eq!([0, 1, 3, 9].map(|size| full.clone().with_max_size(size).len()), [4, 2, 3, 4]);
}

#[test]
fn opus_cleanup_maps_punctuation_to_ascii() {
    let vocabulary = parse_vocabulary("v.txt", "</s>\n<unk>\n\"it's\"\n(10%).\na\nb...").unwrap().with_opus_cleanup();
    assert_eq!(vocabulary.encode("\u{FEFF}“it’s”\t（１０％）。a\u{200B}b…"), [2, 3, 4, 5]);
}

#[test]
fn parse_errors_have_line_and_cause() {
    let cases: [(&str, &[u8], &str); 9] = [
        ("v.txt", b"</s>\n\n<unk>", "v.txt:2: not a valid list of tokens: an empty line would shift the ids"),
        ("v.txt", b"</s>\n<unk>\n</s>", "v.txt:3: the token \"</s>\" occurs twice"),
        ("v.txt", b"</s>\ncaf\xE9", "v.txt:2: not valid UTF-8; save the vocabulary as UTF-8"),
        ("v.txt", b"</s>\na", "v.txt: the vocabulary has no <unk> token"),
        ("v.yml", b"", "v.yml: the vocabulary has no </s> token"),
        ("v.yml", b"a: 2\nb: -1", "v.yml:2: not a valid map from tokens to ids: the id of \"b\" is \"-1\""),
        ("v.yml", b"a: 2\nb: [3]", "v.yml:2: not a valid map from tokens to ids: expected `token: id`"),
        ("v.yml", b"a: 4000000000", "v.yml: the id 4000000000 is too large; ids must be below 16777216"),
        ("v.spm", b"", "v.spm: not a valid SentencePiece model: it is truncated"),
    ];
    for (name, bytes, message) in cases {
        assert_eq!(get_parse_error(name, bytes), message);
    }
}
