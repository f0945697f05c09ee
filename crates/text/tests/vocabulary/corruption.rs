use tolka_text::{Error, Vocabulary};

use crate::{load_vocabulary, parse_vocabulary, read_fixture};

#[test]
fn parse_rejects_truncated_files() {
    for name in ["t5.spm", "tokenizer.json", "mapped.json"] {
        let bytes = read_fixture(name);
        for length in (0..bytes.len()).step_by(7) {
            assert!(parse_vocabulary(name, &bytes[..length]).is_err(), "{name} truncated at {length}");
        }
    }
}

#[test]
fn corrupt_byte_gives_error_or_valid_vocabulary() {
    let mut rng = fastrand::Rng::with_seed(1);
    for name in ["t5.spm", "bpe.spm", "tokenizer.json", "marian.yml"] {
        for _ in 0..150 {
            let mut bytes = read_fixture(name);
            let offset = rng.usize(..bytes.len());
            bytes[offset] = rng.u8(..);
            match parse_vocabulary(name, bytes) {
                Ok(vocabulary) => {
                    let ids = vocabulary.encode("kalo ﬁne\tve\u{301} <Ｘ> ´\0… null");
                    assert!(ids.iter().all(|&id| (id as usize) < vocabulary.len()));
                    assert!(!vocabulary.decode(&ids).contains('\n'));
                }
                Err(error) => assert!(error.to_string().starts_with(name)),
            }
        }
    }
}

#[test]
fn from_bytes_rejects_corrupt_cache() {
    let mut rng = fastrand::Rng::with_seed(2);
    let stored = load_vocabulary("t5.spm").to_bytes();
    for _ in 0..100 {
        let (mut corrupted, offset) = (stored.clone(), rng.usize(..stored.len()));
        corrupted[offset] ^= rng.u8(1..);
        for bytes in [&corrupted[..], &stored[..offset], &[]] {
            assert!(matches!(Vocabulary::from_bytes(bytes), Err(Error::Corrupt)));
        }
    }
}

#[test]
fn parse_rejects_oversized_normalization_rule() {
    // An appended normalizer spec overrides the model's: field 3, whose field 2 is an empty trie and one replacement.
    let encode_field =
        |key: u8, body: Vec<u8>| [vec![key, body.len() as u8 | 0x80, (body.len() >> 7) as u8], body].concat();
    let parse_with_rule = |length: usize| {
        let rules = [vec![0; 4], vec![b'a'; length], vec![0]].concat();
        parse_vocabulary("t5.spm", [read_fixture("t5.spm"), encode_field(0x1A, encode_field(0x12, rules))].concat())
    };
    assert!(parse_with_rule(1024).is_ok());
    assert!(parse_with_rule(1025).unwrap_err().to_string().contains("a normalization to more than 1024 bytes"));
}
