//! `tolka train` saves `--from` and `--to` with the model.

use super::ROOT;
use super::fine_tuning::{FAMILIES, create_two_pair_corpus};
use crate::TestDirectory;

/// Returns the default source and target language of the model in `output`, which must also be a declared pair.
fn read_default_pair(directory: &TestDirectory, output: &str) -> [String; 2] {
    let languages = tolka::Translator::builder(directory.path(output).to_string_lossy()).languages().unwrap();
    let prefix = languages.build_prefix(None, None).unwrap();
    let [from, to] = [prefix.source_language(), prefix.target_language()].map(Option::unwrap);
    let pairs = languages.pairs();
    assert!(pairs.iter().any(|(source, targets)| source.iso == from && targets.iter().any(|target| target.iso == to)));
    [from.into(), to.into()]
}

#[test]
fn trained_pair_is_the_default_of_every_family() {
    let bart = format!("{FAMILIES}/bart");
    for model in ["fixtures/marian-spm", "fixtures/opus-zip/opus.zip", "fixtures/hf-marian", "fixtures/t5", &bart] {
        let directory = create_two_pair_corpus();
        directory.write_file("pairs", "red dog\tklein Boot\n");
        let line = format!("train pairs -m {ROOT}/{model} -o out");
        directory.run_expecting_success(&format!("{line} --from en --to de --updates 1"));
        directory.run_expecting_success(&format!("{line} --updates 2"));
        assert_eq!(read_default_pair(&directory, "out"), ["en", "de"], "{model}");
        let score = |flags| directory.run_expecting_success(&format!("score -m out pairs {flags}")).0;
        assert_eq!(score(""), score("--from en --to de"), "{model}");
        if model == "fixtures/t5" {
            assert_ne!(score(""), score("--to fr"));
            directory.run_expecting_success("translate -m out --beam 1 --max-output 1 --precision f32 en");
        }
    }
}

#[test]
fn new_model_declares_its_pair_and_can_be_fine_tuned_for_another() {
    let directory = create_two_pair_corpus();
    directory.run_expecting_success("train en de -o new --from en --to de --updates 1");
    assert_eq!(read_default_pair(&directory, "new"), ["en", "de"]);
    assert!(directory.run_expecting_failure("translate -m new --to fr en").contains("to de"));
    directory.run_expecting_success("train en de -m new -o dutch --to nl --updates 1");
    assert_eq!(read_default_pair(&directory, "dutch"), ["en", "nl"]);
}
