//! The types and kinds of errors.

use std::io::{self, Read};
use std::sync::Arc;

use tolka::graph::runtime;
use tolka::{Catalog, EngineError, Error, ErrorKind, Format, OnToken, Options, TextError};

use crate::{Fixture, create_disabled_cache};

struct BrokenPipe;

impl Read for BrokenPipe {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::BrokenPipe.into())
    }
}

#[test]
fn line_errors_carry_their_values_and_do_not_end_a_stream() {
    let translator = Fixture::load("hf-marian").create_builder().max_output(4).build().unwrap();
    let results: Vec<_> = translator.stream().over(["red".into(), "red ".repeat(9000), "dog".into()]).collect();
    let [Ok(_), Err(error), Ok(_)] = &results[..] else { panic!("{results:?}") };
    assert_eq!(error.kind(), ErrorKind::InputTooLong);
    assert!(matches!(
        error,
        Error::Line { line: 2, reason: TextError::TooManyTokens { token_count: 9001.., max_tokens: ..9000, .. } }
    ));
}

#[test]
fn kind_distinguishes_the_causes_of_a_failed_line() {
    let translator = Fixture::load("marian-spm").create_builder().build().unwrap();
    let get_kind = |options, text| translator.with(options).unwrap().translate([text]).unwrap_err().kind();
    assert_eq!(get_kind(Options { prefix_field: true, ..Options::default() }, "red"), ErrorKind::InvalidInput);
    assert_eq!(get_kind(Options { format: Format::Po, ..Options::default() }, "red"), ErrorKind::InvalidInput);
    let on_token = Some(OnToken::new(|_| panic!("injected panic")));
    assert_eq!(get_kind(Options { on_token, ..Options::default() }, "red"), ErrorKind::Internal);
    let invalid_beam = translator.with(Options { beam: Some(0), ..Options::default() });
    assert_eq!(invalid_beam.err().unwrap().kind(), ErrorKind::InvalidOption);

    let error = translator.translate_lines(&b"red\n\xFF\n"[..]).last().unwrap().unwrap_err();
    assert!(matches!(error, Error::Line { line: 2, .. }) && error.kind() == ErrorKind::InvalidInput, "{error}");
    let error = translator.translate_lines(BrokenPipe).last().unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io(io::ErrorKind::BrokenPipe));
}

#[test]
fn device_errors_keep_their_kind_inside_a_line_error() {
    for (cause, expected) in [
        (runtime::Error::OutOfMemory, ErrorKind::OutOfMemory),
        (tolka_graph::check_memory(usize::MAX).unwrap_err().into(), ErrorKind::OutOfMemory),
        (runtime::Error::Device("the driver failed".into()), ErrorKind::Device),
    ] {
        let expected_message = format!("line 3: {cause}");
        let error = Error::Line { line: 3, reason: EngineError::Runtime(Arc::new(cause)).into() };
        assert_eq!((error.kind(), error.to_string()), (expected, expected_message));
    }
}

#[test]
fn requested_and_detected_languages_without_a_model_have_one_kind() {
    let error = Fixture::load("t5").create_builder().to("ja").build().err().unwrap();
    assert_eq!(error.kind(), ErrorKind::UnsupportedLanguage);

    let model = Fixture::load("marian-spm").directory.display().to_string();
    let builder = Catalog::builder([format!("de:en={model}"), format!("en:fr={model}")]);
    let catalog = builder.cache(create_disabled_cache()).build().unwrap();
    for from in ["ru", "auto"] {
        let options = Options { from: Some(from.into()), to: Some("fr".into()), ..Options::default() };
        let error = catalog.with(options).translate(["Правительство решило, что налоги не вырастут."]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnsupportedLanguage, "{error}");
        assert_eq!(matches!(error, Error::Line { line: 1, .. }), from == "auto");
    }
}
