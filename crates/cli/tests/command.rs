//! End-to-end tests of the command: standard output, standard error and exit status.

mod default_models;
mod evaluation;
mod graphs;
mod inputs;
mod jobs;
mod limits;
mod marian;
mod outputs;
mod serving;
mod training;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::{TempDir, tempdir};

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/marian-spm");

/// A temporary working directory in which commands run. It also holds the cache of compiled models (`PlanCache`).
struct TestDirectory(TempDir);

impl TestDirectory {
    fn new() -> Self {
        Self(tempdir().unwrap())
    }

    fn create_command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tolka"));
        command
            .args(args)
            .current_dir(&self.0)
            .env("TOLKA_CACHE", "plans")
            .env("HF_HUB_OFFLINE", "1")
            .env("HF_HOME", "hub");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs the command, and returns its exit status, standard output and standard error.
    fn run(&self, args: &[&str]) -> (i32, String, String) {
        let Output { status, stdout, stderr } = self.create_command(args).output().unwrap();
        (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
    }

    fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }
}

/// Returns a source line and Marian's translation of it.
fn load_example() -> (String, String) {
    let expected: Value = serde_json::from_slice(&fs::read(format!("{MODEL}/expected.json")).unwrap()).unwrap();
    let text = |key: &str| expected["cases"][0][key].as_str().unwrap().to_owned();
    (text("source"), text("beam4"))
}

#[test]
fn translate_processes_files_in_order() {
    let (test_directory, (source, target)) = (TestDirectory::new(), load_example());
    test_directory.write_file("a.txt", &source);
    let result = test_directory.run(&["translate", "-m", MODEL, "--beam", "4", "a.txt", "a.txt"]);
    assert_eq!(result, (0, format!("{target}\n{target}\n"), String::new()));
    let json: Value =
        serde_json::from_str(&test_directory.run(&["translate", "-m", MODEL, "--beam=4", "--json", "a.txt"]).1)
            .unwrap();
    assert!(json["text"] == *target && json["score"].as_f64().unwrap() < 0.0, "{json}");

    assert!(test_directory.run(&["cache"]).1.contains("marian-spm"));
    assert_eq!(test_directory.run(&["cache", "clear"]).0, 0);
    assert!(!test_directory.run(&["cache"]).1.contains("marian-spm"));
}

#[test]
fn invalid_utf8_fails_after_preceding_lines_are_written() {
    let (test_directory, (source, target)) = (TestDirectory::new(), load_example());
    test_directory.write_file("bad.txt", [source.as_bytes(), b"\ncaf\xE9\nmore\n"].concat());
    let message = "tolka: bad.txt: line 2: not valid UTF-8 at column 4; \
        give the file's encoding, as in --encoding windows-1252\n";
    assert_eq!(
        test_directory.run(&["translate", "-m", MODEL, "--beam", "4", "bad.txt"]),
        (1, target + "\n", message.into())
    );
}

#[test]
fn error_message_is_one_line_with_cause() {
    let test_directory = TestDirectory::new();
    test_directory.write_file("cut.npz", &fs::read(format!("{MODEL}/model.npz")).unwrap()[..5000]);
    let t5 = MODEL.replace("marian-spm", "t5");
    let cases = [
        (&["-m", "./absent.npz"][..], "absent.npz"),
        (&["-m", "cut.npz"], "cut.npz"),
        (&["-m", MODEL, "absent.txt"], "absent.txt"),
        (&["-m", &t5, "--to", "xx"], "xx"),
        (&["--from", "en", "--to", "de"], "Helsinki-NLP/opus-mt-en-de"),
    ];
    for (args, cause) in cases {
        let (status, output, message) = test_directory.run(&[&["translate"], args].concat());
        assert_eq!((status, &*output, message.lines().count()), (1, "", 1), "{message}");
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn usage_error_exits_with_status_2() {
    for args in [&["translate"][..], &["translate", "--to", "de"], &["translate", "-m", MODEL, "--beam", "0"]] {
        assert_eq!(TestDirectory::new().run(args).0, 2);
    }
}

#[test]
fn piped_line_is_flushed_and_broken_pipe_is_ignored() {
    let (test_directory, (source, target)) = (TestDirectory::new(), load_example());
    let mut child = test_directory.create_command(&["translate", "-m", MODEL, "--beam", "4"]).spawn().unwrap();
    let (mut input, mut response) = (child.stdin.take().unwrap(), String::new());
    writeln!(input, "{source}").unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut response).unwrap();
    assert_eq!(response, target + "\n");
    // The output is closed now, while the input stays open.
    writeln!(input, "{source}").unwrap();
    let Output { status, stderr, .. } = child.wait_with_output().unwrap();
    assert_eq!((status.code(), stderr), (Some(0), Vec::new()));
}

const FAMILIES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tolka/tests/fixtures/families");

#[test]
fn embed_output_formats_agree() {
    let (test_directory, model) = (TestDirectory::new(), format!("{FAMILIES}/bert-sentences"));
    let embed = |flags: &[&str]| test_directory.run(&[&["embed", "-m", &model, "--precision", "f32"], flags].concat());
    test_directory.write_file("in.txt", "\u{FEFF}the red door\r\n\r\ndog");
    let numbers: Vec<f32> = embed(&["in.txt"]).1.split_whitespace().map(|text| text.parse().unwrap()).collect();
    assert_eq!(numbers.len(), 3 * 8);
    let json = embed(&["in.txt", "--json"]).1;
    let vector =
        |line| serde_json::from_value::<Vec<f32>>(serde_json::from_str::<Value>(line).unwrap()["vector"].take());
    assert_eq!(json.lines().flat_map(|line| vector(line).unwrap()).collect::<Vec<_>>(), numbers);

    assert_eq!(embed(&["in.txt", "-o", "out.npy"]), (0, String::new(), String::new()));
    // A failed run leaves the file as it was.
    test_directory.write_file("bad.txt", b"dog\n\xff\n");
    assert_eq!(embed(&["bad.txt", "-o", "out.npy"]).0, 1);
    let matrix = fs::read(test_directory.0.path().join("out.npy")).unwrap();
    assert!(String::from_utf8_lossy(&matrix[..128]).contains("'shape': (3, 8)"));
    assert_eq!(matrix[128..], numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>());
}

#[test]
fn classify_rejects_long_line_without_truncate() {
    let (test_directory, model) = (TestDirectory::new(), format!("{FAMILIES}/distilbert-classifier"));
    test_directory.write_file("in.txt", format!("the dog\tsees a boat\n{}\n", "dog ".repeat(40)));
    let (status, output, stderr) = test_directory.run(&["classify", "-m", &model, "in.txt"]);
    assert_eq!((status, output.lines().count()), (1, 1));
    assert!(output.starts_with("no\t0.") || output.starts_with("yes\t0."), "{output}");
    assert!(stderr.contains("in.txt: line 2: it has 42 tokens, and the limit is 32"), "{stderr}");
    let (status, output, _) = test_directory.run(&["classify", "-m", &model, "in.txt", "--truncate", "--json"]);
    let last: Value = serde_json::from_str(output.lines().nth(1).unwrap()).unwrap();
    assert_eq!((status, &last["truncated"], &last["labels"][1]), (0, &true.into(), &"yes".into()));
}

#[test]
fn completions_include_marian_flags_for_each_shell() {
    for name in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let (status, script, stderr) = TestDirectory::new().run(&["completions", name]);
        assert_eq!((status, &*stderr), (0, ""));
        assert!(script.contains("output-dir") && script.contains("valid-metrics"), "{name}");
    }
}
