//! The checkpoints and output directories of a released version open and resume with that version's results.
//!
//! `scripts/fixtures/training_compatibility.py` records them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::Deserialize;

use super::{ROOT, assert_lines_close, extract_result_lines};
use crate::TestDirectory;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/training-version-1");
/// The relative tolerance for the rounding differences between instruction sets.
const TOLERANCE: f64 = 1e-4;

#[derive(Deserialize)]
struct Recording {
    input_files: BTreeMap<String, String>,
    /// The commands of each fixture, in the order in which they ran.
    commands: BTreeMap<String, Vec<RecordedCommand>>,
}

#[derive(Deserialize)]
struct RecordedCommand {
    arguments: String,
    /// The lines of standard output, and then the logged losses and validation results.
    lines: Vec<String>,
}

/// Translates and scores with a copy of the fixture `name`, resumes its training, and translates and scores again.
fn assert_matches_recording(name: &str) {
    let recording: Recording = serde_json::from_slice(&fs::read(format!("{FIXTURES}/expected.json")).unwrap()).unwrap();
    let test_directory = TestDirectory::for_training();
    recording.input_files.iter().for_each(|(file_name, text)| test_directory.write_file(file_name, text));
    fs::create_dir(test_directory.path("run")).unwrap();
    for entry in fs::read_dir(Path::new(FIXTURES).join(name)).unwrap().map(Result::unwrap) {
        test_directory.copy_file(entry.path(), Path::new("run").join(entry.file_name()));
    }
    let (mut actual, mut expected) = (Vec::new(), Vec::new());
    for RecordedCommand { arguments, lines } in &recording.commands[name] {
        let (stdout, stderr) = test_directory.run_expecting_success(&arguments.replace("{root}", ROOT));
        // A run that restarted instead would end with the same weights.
        let has_resumed = stderr.contains("Model reloaded, after 11 updates") || stderr.contains("from update 3");
        assert_eq!(has_resumed, arguments.contains("train "), "{arguments}\n{stderr}");
        actual.extend(stdout.lines().map(String::from).chain(extract_result_lines(&stderr)));
        expected.extend_from_slice(lines);
    }
    assert_lines_close(&actual, &expected, TOLERANCE);
}

#[test]
fn interrupted_marian_transformer_opens_and_resumes() {
    assert_matches_recording("interrupted-transformer");
}

#[test]
fn interrupted_marian_s2s_opens_and_resumes() {
    assert_matches_recording("interrupted-s2s");
}

#[test]
fn fine_tuned_marian_directory_opens_and_resumes() {
    assert_matches_recording("tuned-marian");
}

#[test]
fn fine_tuned_hugging_face_directory_opens_and_resumes() {
    assert_matches_recording("tuned-t5");
}
