//! `scripts/fixtures/vocabularies.py` generates the fixtures, and records the reference implementations' results for
//! them.

mod corruption;
mod detokenizer;
mod long_texts;
mod metrics;
mod pieces;
mod tokenizers;
mod training;
mod words;

use std::path::Path;

use tolka_text::{Error, Vocabulary};

fn read_fixture(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)).unwrap()
}

fn parse_vocabulary(name: &str, bytes: impl AsRef<[u8]>) -> Result<Vocabulary, Error> {
    let read = if name == "tokenizer.json" { Vocabulary::from_tokenizer_json } else { Vocabulary::parse };
    read(Path::new(name), bytes.as_ref())
}

fn load_vocabulary(name: &str) -> Vocabulary {
    parse_vocabulary(name, read_fixture(name)).unwrap()
}

fn get_parse_error(name: &str, bytes: impl AsRef<[u8]>) -> String {
    parse_vocabulary(name, bytes).unwrap_err().to_string()
}
