//! Both training commands. `scripts/fixtures/training.py` makes the toy corpus and records Marian's logs.

mod base_validation;
mod compatibility;
mod corpora;
mod fine_tuning;
mod languages;
mod learning;
mod output_directory;
#[cfg(feature = "mpi")]
mod ranks;
mod resume;
mod unknown_tokens;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use serde::Deserialize;

use crate::TestDirectory;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/training");
/// The options of a new model that can learn the toy corpus.
const TINY_MODEL_OPTIONS: &str = "-v en.yml de.yml --type transformer --dim-emb 16 --transformer-heads 2 \
    --transformer-dim-ffn 24 --mini-batch 8 -l 0.01 --seed 1 --overwrite";

impl TestDirectory {
    /// Creates a directory with the toy corpus.
    fn for_training() -> Self {
        let test_directory = Self::new();
        for entry in fs::read_dir(FIXTURES).unwrap().map(Result::unwrap) {
            test_directory.copy_file(entry.path(), entry.file_name());
        }
        test_directory
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn copy_file(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) {
        fs::copy(self.path(from), self.path(to)).unwrap();
    }

    fn read_text(&self, name: &str) -> String {
        String::from_utf8(self.read_bytes(name)).unwrap()
    }

    /// Asserts that the command `line` succeeds, and returns its standard output and standard error.
    fn run_expecting_success(&self, line: &str) -> (String, String) {
        let (status, output, stderr) = self.run(&split_arguments(line));
        assert_eq!(status, 0, "{line}\n{stderr}");
        (output, stderr)
    }

    fn run_marian_train(&self, options: &str) -> String {
        self.run_expecting_success(&format!("marian train {options}")).1
    }

    /// Asserts that the command `line` fails, and returns the last line of its standard error.
    fn run_expecting_failure(&self, line: &str) -> String {
        let (status, _, stderr) = self.run(&split_arguments(line));
        assert!(status == 1 || status == 2, "{line} gave {status}\n{stderr}");
        stderr.lines().last().unwrap().into()
    }
}

fn split_arguments(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

/// Spawns `command`, and returns once it has logged `text`. The rest of its log stays in the pipe.
fn spawn_until_logged(mut command: Command, text: &str) -> Child {
    let mut child = command.spawn().unwrap();
    let mut log = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains(text)), "the log never had {text:?}");
    child
}

fn send_signal(name: &str, process_id: u32) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {process_id}")]).status().unwrap().success());
}

/// Returns the loss and validation lines of `log`, without timestamps and timings.
fn extract_result_lines(log: &str) -> Vec<String> {
    let lines = log.lines().filter(|line| line.contains("Ep. ")).map(|line| line.split_once("] ").unwrap().1);
    let remove_timing = |line: &str| match line.split_once("Time ") {
        Some((before, after)) => format!("{before}Time{}", after.split_once("words/s").unwrap().1),
        None => line.into(),
    };
    lines.map(remove_timing).collect()
}

/// Asserts that the lines are equal, with a relative `tolerance` for numbers.
fn assert_lines_close(actual: &[String], expected: &[String], tolerance: f64) {
    let is_near = |(a, b): (&&str, &&str)| match (a.parse::<f64>(), b.parse::<f64>()) {
        (Ok(a), Ok(b)) => (a - b).abs() <= tolerance * b.abs(),
        _ => a == b,
    };
    assert!(actual.len() == expected.len() && !actual.is_empty(), "{actual:#?}\n{expected:#?}");
    for (actual, expected) in actual.iter().zip(expected) {
        let (a, b) = (split_arguments(actual), split_arguments(expected));
        assert!(a.len() == b.len() && a.iter().zip(&b).all(is_near), "\n{actual}\n{expected}");
    }
}

/// Returns the value of `metric` at each validation in `log`.
fn extract_metric_values(log: &str, metric: &str) -> Vec<f64> {
    let marker = format!(" : {metric} : ");
    log.lines().filter_map(|line| line.split_once(&marker)?.1.split(' ').next()?.parse().ok()).collect()
}

#[test]
fn twenty_updates_match_marian_log() {
    #[derive(Deserialize)]
    struct RecordedRun {
        model: String,
        arguments: String,
        log: Vec<String>,
    }
    let runs: Vec<RecordedRun> =
        serde_json::from_slice(&TestDirectory::for_training().read_bytes("runs.json")).unwrap();
    for RecordedRun { model, arguments, log } in runs {
        let test_directory = TestDirectory::for_training();
        test_directory.copy_file(&model, "model.npz");
        // Marian's gradient of a layer norm is not exact.
        let tolerance = if model == "transformer.npz" { 1e-3 } else { 1e-4 };
        assert_lines_close(&extract_result_lines(&test_directory.run_marian_train(&arguments)), &log, tolerance);
    }
}

#[test]
fn preset_is_overridden_by_options_of_equal_or_higher_priority() {
    let test_directory = TestDirectory::new();
    test_directory.write_file("task.yml", "task: transformer-big-prenorm\nenc-depth: 3\n");
    test_directory.write_file("plain.yml", "enc-depth: 3\n");
    let dump =
        |options| test_directory.run_expecting_success(&format!("marian train --dump-config expand {options}")).0;
    let big = dump("-c task.yml --dec-depth 2");
    for line in ["enc-depth: 3", "dec-depth: 2", "dim-emb: 1024", "transformer-preprocess: \"n\"", "lr-warmup: 8000"] {
        assert!(big.lines().any(|actual| actual == line), "{line}\n{big}");
    }
    assert!(dump("-c plain.yml --task transformer-base").contains("enc-depth: 6"));
    assert!(test_directory.run_expecting_failure("marian train --task huge").contains("unknown preset \"huge\""));
}

#[test]
fn validation_keeps_the_best_models_runs_scripts_and_stops_early() {
    let test_directory = TestDirectory::for_training();
    // The script calls no other program.
    let copy = r#"while IFS= read -r line; do echo "$line"; done < "$1" > seen"#;
    test_directory.write_file("score.sh", format!("{copy}; case $1 in *out.10) echo 9.5;; *) echo 3;; esac"));
    let log = test_directory.run_marian_train(&format!(
        "{TINY_MODEL_OPTIONS} -t en de --valid-sets en de --valid-freq 5 --valid-metrics translation chrf \
         --keep-best -b 1 \
         --valid-script-path sh --valid-script-args score.sh --valid-translation-output out.{{U}} \
         --early-stopping 2 --valid-log valid.log --lr-decay 0.5 --lr-decay-strategy stalled --lr-decay-start 1"
    ));
    assert_eq!(extract_metric_values(&test_directory.read_text("valid.log"), "translation"), [3.0, 9.5, 3.0, 3.0]);
    assert!(log.contains("Up. 20 : translation : 3 : stalled 2 times (last best: 9.5)"), "{log}");
    assert!(log.contains("Decaying learning rate to 2.5e-3"), "{log}");
    assert_eq!(test_directory.read_text("seen"), test_directory.read_text("out.20"));
    let best =
        test_directory.run_expecting_success("marian decode -c model.npz.best-translation.npz.decoder.yml -i en").0;
    assert_eq!(best, test_directory.read_text("out.10"));

    let mut chrf = tolka_text::Chrf::default();
    best.lines().zip(test_directory.read_text("de").lines()).for_each(|(text, reference)| chrf.add(text, reference));
    assert!(chrf.score() > 0.0 && (extract_metric_values(&log, "chrf")[1] - chrf.score()).abs() < 1e-3, "{log}");
}
