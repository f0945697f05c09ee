//! Out-of-memory conditions, extreme option values and killed processes.

use std::fs;
use std::io::Write;

use tolka::graph::{DType, Tensor};
use tolka_formats::write_npy;

use super::{MODEL, ROOT, TestDirectory, load_example};

#[test]
fn oversized_graph_reports_out_of_memory() {
    let test_directory = TestDirectory::new();
    write_npy(&test_directory.0.path().join("x.npy"), &Tensor::zeros(DType::F32, [40_000, 1])).unwrap();
    // The oversized tensor comes from a kernel, a reference implementation and constant folding, in that order.
    for nodes in [
        "%t = transpose(%x) {order = [1, 0]}\n%y = binary(%x, %t) {kind = \"add\"}",
        "%i = cast(%x) {to = \"i32\"}\n%t = transpose(%i) {order = [1, 0]}\n%y = binary(%i, %t) {kind = \"add\"}",
        "%y = iota() {len = {fixed = 1000000000}}",
    ] {
        test_directory.write_file(
            "g.txt",
            format!("tolka graph 1 {{\n%x = input \"x\" : f32[n, 1]\n{nodes}\noutput \"y\" = %y\n}}"),
        );
        test_directory.assert_rejects("run g.txt --input x=x.npy --output-dir out --threads 1", "out of memory");
    }
}

const TRAINING: &str = "marian train --quiet --type transformer -t en de -v en.yml de.yml --cpu-threads 1 \
                        --transformer-heads 2 --transformer-dim-ffn 8";

#[test]
fn oversized_training_reports_out_of_memory() {
    let test_directory = TestDirectory::with_copy_of("crates/cli/tests/fixtures/training");
    test_directory.assert_rejects(&format!("{TRAINING} --dim-emb 32768 --dim-vocabs 30000 30000"), "out of memory");
}

#[test]
fn resume_accepts_large_option_and_rejects_truncated_checkpoint() {
    let test_directory = TestDirectory::with_copy_of("crates/cli/tests/fixtures/training");
    for extra_flags in ["--clip-norm 1e30 --after 1u", "--after 2u"] {
        let line = format!("{TRAINING} --dim-emb 8 {extra_flags}");
        let (status, _, message) = test_directory.run(&line.split_whitespace().collect::<Vec<_>>());
        assert_eq!(status, 0, "{message}");
    }
    test_directory.edit_file("model.npz.optimizer.npz", |bytes| bytes[..bytes.len() / 2].into());
    test_directory.assert_rejects(&format!("{TRAINING} --dim-emb 8 --after 3u"), "model.npz.optimizer.npz: truncated");
}

#[test]
fn extreme_option_is_rejected_or_succeeds() {
    let (test_directory, (source, target)) = (TestDirectory::new(), load_example());
    test_directory.write_file("in.txt", source);
    let translate = |option: &str| test_directory.run(&["translate", "-m", MODEL, "--precision=f32", option, "in.txt"]);
    for flag in ["--beam", "--n-best", "--threads", "--batch", "--max-output", "--min-output"] {
        let (status, output, message) = translate(&format!("{flag}=99999999999"));
        assert!(matches!(status, 1 | 2) && output.is_empty() && message.contains("99999999999"), "{message}");
    }
    for option in ["--batch=1048576", "--max-output=1048576", "--max-length-factor=1e30"] {
        assert_eq!(translate(option), (0, format!("{target}\n"), String::new()), "{option}");
    }
}

#[test]
fn killed_process_leaves_no_partial_output() {
    let (test_directory, model) =
        (TestDirectory::new(), format!("{ROOT}/crates/tolka/tests/fixtures/families/bert-sentences"));
    let mut child =
        test_directory.create_command(&["embed", "-m", &model, "--precision", "f32", "-o", "out.npy"]).spawn().unwrap();
    // This exceeds the pipe buffer, so the process has started to read, which it does after opening its output.
    child.stdin.as_mut().unwrap().write_all(format!("{:1000}\n", "dog").repeat(200).as_bytes()).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    let names: Vec<_> = fs::read_dir(&test_directory.0).unwrap().map(|file| file.unwrap().file_name()).collect();
    assert_eq!(names, ["plans"]);
}
