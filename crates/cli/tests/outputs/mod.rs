//! No command overwrites an input or a model file, nor a file of another kind without `--force`.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Output};

use crate::TestDirectory;

const MODEL: &str = "-m transformer.npz -v source.yml target.yml";
const EMBEDDER: &str = "-m spm";

/// Marian's fixtures, a graph with its input, and links to the text file `en`.
fn create_test_directory() -> TestDirectory {
    let test_directory = TestDirectory::for_marian();
    let root = test_directory.0.path();
    test_directory.write_file("graph.txt", r#"tolka graph 1 { %x = input "x" : f32[1]  output "y" = %x }"#);
    tolka_formats::write_npy(&root.join("x.npy"), &tolka::graph::Tensor::new([1], [1.0_f32])).unwrap();
    symlink("en", root.join("symlink")).unwrap();
    fs::hard_link(root.join("en"), root.join("hardlink")).unwrap();
    test_directory
}

/// Runs `arguments` through `sh`, which performs their redirections, and returns the status and standard error.
fn run_in_shell(test_directory: &TestDirectory, arguments: &str) -> (i32, String) {
    let arguments = arguments.replace("MODEL", MODEL).replace("EMBEDDER", EMBEDDER);
    let mut command = Command::new("sh");
    // The file size limit ends a command that reads its own output.
    command.args(["-c", &format!("ulimit -f 20000; exec \"$0\" {arguments}"), env!("CARGO_BIN_EXE_tolka")]);
    let Output { status, stderr, .. } =
        command.current_dir(&test_directory.0).env("TOLKA_CACHE", "plans").output().unwrap();
    (status.code().unwrap(), String::from_utf8(stderr).unwrap())
}

#[track_caller]
fn assert_succeeds(test_directory: &TestDirectory, arguments: &str) {
    let (status, message) = run_in_shell(test_directory, arguments);
    assert_eq!(status, 0, "{arguments}: {message}");
}

/// Asserts that the command fails with `cause` and leaves `file` unchanged.
#[track_caller]
fn assert_rejected(test_directory: &TestDirectory, arguments: &str, file: &str, cause: &str) {
    let expected = test_directory.read_bytes(file);
    let (status, message) = run_in_shell(test_directory, arguments);
    assert!(status == 1 && message.contains(cause), "{arguments}: {status}, {message}");
    assert!(test_directory.read_bytes(file) == expected, "{arguments}");
}

fn get_mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn input_is_not_overwritten_even_with_force() {
    let test_directory = create_test_directory();
    fs::copy(test_directory.0.path().join("x.npy"), test_directory.0.path().join("0.npy")).unwrap();
    for (arguments, file) in [
        ("embed EMBEDDER en -o en", "en"),
        ("embed EMBEDDER en -o symlink", "en"),
        ("embed EMBEDDER en -o hardlink", "en"),
        ("embed EMBEDDER -o en < en", "en"),
        ("compile graph.txt -o graph.txt", "graph.txt"),
        ("run graph.txt --input x=0.npy --output-dir .", "0.npy"),
        ("marian decode MODEL -i symlink -o hardlink", "en"),
        ("marian decode MODEL -o en < en", "en"),
        ("marian decode MODEL -o transformer.npz", "transformer.npz"),
        ("marian decode MODEL -o target.yml", "target.yml"),
        ("marian decode -c base.yml -o base.yml", "base.yml"),
        ("marian score MODEL -t en de -o de", "de"),
        ("marian embed -m transformer.npz -v source.yml -t en --binary -o en", "en"),
        ("marian convert -f float32.bin -t float32.bin -g intgemm8", "float32.bin"),
        ("marian convert -s lex.s2t -V source.yml target.yml -d lex.s2t", "lex.s2t"),
        ("marian train MODEL -t en de -a 1u --log de", "de"),
        ("marian train MODEL -t en de -a 1u --valid-sets fr start --valid-translation-output start", "start"),
        ("marian train MODEL -t en de -a 1u --no-reload --pretrained-model transformer.npz", "transformer.npz"),
    ] {
        assert_rejected(&test_directory, &format!("{arguments} --force"), file, "the output is the same file as");
    }
}

#[test]
fn model_file_is_not_overwritten_even_with_force() {
    let test_directory = create_test_directory();
    assert_succeeds(&test_directory, "compile graph.txt -o 0.npy");
    // The second pass takes each model from the plan cache.
    for _ in 0..2 {
        for (arguments, file) in [
            ("embed EMBEDDER en -o spm/model.npz --force", "spm/model.npz"),
            ("embed EMBEDDER en -o spm/vocab.spm --force", "spm/vocab.spm"),
            ("compile spm -o spm/decoder.yml --force", "spm/decoder.yml"),
            ("run 0.npy --input x=x.npy --output-dir . --force", "0.npy"),
            ("translate -m spm en >> spm/decoder.yml", "spm/decoder.yml"),
            ("inspect graph.txt >> graph.txt", "graph.txt"),
        ] {
            assert_rejected(&test_directory, arguments, file, "the same file as the model file");
        }
    }
}

#[test]
fn standard_output_is_not_appended_to_an_input() {
    let test_directory = create_test_directory();
    test_directory.write_file("terms.tsv", "dog\tHund\n");
    for (arguments, file) in [
        ("translate -m spm en", "en"),
        ("translate -m spm < en", "hardlink"),
        ("translate -m spm en --glossary terms.tsv", "terms.tsv"),
        ("embed EMBEDDER en", "en"),
        ("score -m spm pairs", "pairs"),
        ("generate -m spm en", "en"),
        ("classify -m spm en", "en"),
        ("run graph.txt --input x=x.npy --time", "x.npy"),
        ("inspect graph.txt --input x=x.npy", "x.npy"),
        ("marian decode MODEL -i en", "en"),
        ("marian decode MODEL -i en -o /dev/stdout", "en"),
        ("marian vocab < en", "en"),
    ] {
        let cause = "standard output: the output is the same file as";
        assert_rejected(&test_directory, &format!("{arguments} >> {file}"), file, cause);
    }
}

#[test]
fn file_of_another_kind_is_overwritten_only_with_force() {
    let test_directory = create_test_directory();
    let (text, binary) = (&b"Some notes.\n"[..], &test_directory.read_bytes("x.npy")[..]);
    let tensors = [("master_parameters".into(), tolka::graph::Tensor::new([1], [1.0_f32]))];
    tolka_formats::write_weights(&test_directory.0.path().join("data.npz"), &tensors, Default::default()).unwrap();
    let arrays = test_directory.read_bytes("data.npz");
    for (arguments, file, contents) in [
        ("embed EMBEDDER -o p1.txt en", "p1.txt", text),
        ("compile graph.txt -o array", "array", binary),
        ("run graph.txt --input x=x.npy --output-dir .", "0.npy", text),
        ("marian decode MODEL -i en -o other.npz", "other.npz", binary),
        ("marian decode MODEL -i en -o other.yml", "other.yml", b"# Options\nmodels:\n  - a.npz\nbeam-size: 4\n"),
        ("marian decode MODEL -i en -o other.json", "other.json", b"{\n  \"a\": 1\n}\n"),
        ("marian convert -f transformer.npz -t data.npz", "data.npz", &arrays),
        ("marian score MODEL -t en de -o other.gz", "other.gz", binary),
        ("marian embed -m transformer.npz -v source.yml -t en --binary -o notes", "notes", text),
        ("marian convert -f transformer.npz -t other.bin", "other.bin", binary),
        ("marian convert -s lex.s2t -V source.yml target.yml -d list.bin", "list.bin", binary),
    ] {
        test_directory.write_file(file, contents);
        assert_rejected(&test_directory, arguments, file, "use --force to overwrite it");
        assert_succeeds(&test_directory, &format!("{arguments} --force"));
        assert!(test_directory.read_bytes(file) != contents, "{arguments}");
        // The command's own earlier output, and an empty file, need no flag.
        assert_succeeds(&test_directory, arguments);
        test_directory.write_file(file, "");
        assert_succeeds(&test_directory, arguments);
    }
}

#[test]
fn replaced_file_keeps_its_mode_and_read_only_file_needs_force() {
    let test_directory = create_test_directory();
    for arguments in ["embed EMBEDDER en -o out", "compile graph.txt -o out", "marian decode MODEL -i en -o out"] {
        let path = test_directory.0.path().join("out");
        File::create(&path).unwrap().set_permissions(Permissions::from_mode(0o600)).unwrap();
        assert_succeeds(&test_directory, arguments);
        assert_eq!(get_mode(&path), 0o600, "{arguments}");
        fs::set_permissions(&path, Permissions::from_mode(0o400)).unwrap();
        assert_rejected(&test_directory, arguments, "out", "is read-only");
        fs::remove_file(path).unwrap();
    }
}

#[test]
fn marian_output_to_a_descriptor_keeps_earlier_contents() {
    let test_directory = create_test_directory();
    test_directory.write_file("all", "first\n");
    assert_succeeds(&test_directory, "marian decode MODEL -i en -o /dev/stdout >> all");
    assert_succeeds(&test_directory, "marian decode MODEL -i en -o /dev/null > /dev/null < /dev/null");
    assert_succeeds(&test_directory, "marian decode MODEL -i en > expected");
    assert_eq!(test_directory.read_bytes("all"), [&b"first\n"[..], &test_directory.read_bytes("expected")].concat());
}

#[test]
fn marian_training_resumes_with_its_logs() {
    let test_directory = create_test_directory();
    assert_rejected(&test_directory, "marian train MODEL -t en de -a 1u --log x.npy", "x.npy", "is not a log");
    test_directory.write_file("log", "\0\0\0an earlier line\n");
    for updates in [1, 2] {
        let logs = "--log log --valid-log log --valid-sets en de --valid-metrics chrf --valid-translation-output hyp";
        assert_succeeds(
            &test_directory,
            &format!("marian train MODEL -t en de -b 1 -a {updates}u {logs} --quiet >> log"),
        );
    }
    assert!(String::from_utf8(test_directory.read_bytes("log")).unwrap().contains("Up. 2 : chrf"));
}

#[test]
fn existing_default_cache_directory_becomes_private() {
    let test_directory = create_test_directory();
    let directory = test_directory.0.path().join("cache/tolka");
    fs::create_dir_all(&directory).unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
    let mut command = test_directory.create_command(&["inspect", "graph.txt"]);
    command.env_remove("TOLKA_CACHE").env("XDG_CACHE_HOME", test_directory.0.path().join("cache"));
    assert!(command.output().unwrap().status.success());
    assert_eq!(get_mode(&directory), 0o700);
}
