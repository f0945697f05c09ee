//! Translates a file with a mock model, to check a parser on real files without the cost of a real one.
//!
//! `mock_translate copy|upper|scramble|list LANGUAGE INPUT OUTPUT [FORMAT [COLUMNS]]`. The mode `list` writes the
//! passages.

#[allow(dead_code)]
#[path = "../tests/documents/mock.rs"]
mod mock;

use std::error::Error;
use std::fs;

use tolka_documents::{Document, DocumentOptions, Format};
use tolka_text::{Segmenter, Vocabulary};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [mode, language, input, output, rest @ ..] = &arguments[..] else {
        return Err("expected the arguments MODE LANGUAGE INPUT OUTPUT [FORMAT [COLUMNS]]".into());
    };
    let bytes = fs::read(input)?;
    let format = match rest.first() {
        Some(name) => name.parse()?,
        None => Format::detect(input, &bytes, None)?,
    };
    let columns = rest.get(1).map_or(Vec::new(), |names| names.split(',').map(String::from).collect());
    let options = DocumentOptions { columns, ..mock::create_options(language) };
    let document = Document::read(format, &bytes.into(), None, &options)?;
    // This vocabulary spells any text in bytes, so the model sees every character.
    let vocabulary = Vocabulary::parse("bytes.spm".as_ref(), include_bytes!("../../text/tests/fixtures/bytes.spm"))?;
    let segmenter = Segmenter { vocabulary, max_tokens: usize::MAX, ..mock::create_segmenter() };
    let mut rng = fastrand::Rng::with_seed(0);
    let text = match &**mode {
        "copy" => mock::translate_document(&segmenter, &document, str::to_owned),
        "upper" => mock::translate_document(&segmenter, &document, str::to_uppercase),
        "scramble" => mock::translate_document(&segmenter, &document, |text| mock::scramble_words(&mut rng, text)),
        "list" => {
            let lines = document.passages().map(|passage| format!("{}: {:?}\n", passage.line, passage.text));
            return Ok(fs::write(output, lines.collect::<String>())?);
        }
        _ => return Err(format!("the mode {mode} is not copy, upper, scramble or list").into()),
    };
    Ok(fs::write(output, document.encode(text)?)?)
}
