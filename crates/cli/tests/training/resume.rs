//! Checkpoints and resumption after signals, divergence and write errors.

use std::fs;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;

use tolka::graph::Tensor;
use tolka_formats::{Packing, write_weights};

use super::{TINY_MODEL_OPTIONS, extract_result_lines, send_signal, spawn_until_logged, split_arguments};
use crate::TestDirectory;

/// Options that exercise all the state that a checkpoint stores.
const STATEFUL_OPTIONS: &str = "-t en de --early-stopping 0 --disp-freq 1 --save-freq 3 --maxi-batch 3 \
    --transformer-dropout 0.1 --exponential-smoothing --lr-warmup 6 --lr-decay 0.8 --lr-decay-strategy epoch \
    --lr-decay-start 2 --quantize-bits 8 --valid-sets en de --valid-freq 7 --keep-best";

#[test]
fn resumed_run_matches_uninterrupted_run() {
    let test_directory = TestDirectory::for_training();
    let line = |model, updates| {
        format!("marian train {TINY_MODEL_OPTIONS} {STATEFUL_OPTIONS} -m {model}.npz --after {updates}u")
    };
    for (log_marker, name, status) in [
        ("Saving", "KILL", None),
        ("[valid]", "KILL", None),
        ("Up.", "TERM", Some(143)),
        ("Starting", "INT", Some(130)),
        ("Saving", "KILL", None),
    ] {
        // The run has no stopping condition, so it is still running when the signal arrives.
        let child =
            spawn_until_logged(test_directory.create_command(&split_arguments(&line("resumed", 0))), log_marker);
        send_signal(name, child.id());
        assert_eq!(child.wait_with_output().unwrap().status.code(), status);
    }
    let counters = test_directory.read_text("resumed.npz.progress.yml");
    let update_count: u64 = counters.lines().find_map(|line| line.strip_prefix("batches: ")).unwrap().parse().unwrap();
    let resumed_lines =
        extract_result_lines(&test_directory.run_expecting_success(&line("resumed", update_count + 12)).1);
    let uninterrupted_lines = extract_result_lines(
        &test_directory.run_expecting_success(&(line("uninterrupted", update_count + 12) + " --threads 1")).1,
    );
    assert!(
        resumed_lines.len() < uninterrupted_lines.len() && uninterrupted_lines.ends_with(&resumed_lines),
        "{resumed_lines:#?}\n{uninterrupted_lines:#?}"
    );
    for suffix in ["", ".optimizer.npz", ".best-cross-entropy.npz"] {
        assert!(
            test_directory.read_bytes(&format!("uninterrupted.npz{suffix}"))
                == test_directory.read_bytes(&format!("resumed.npz{suffix}")),
            "{suffix}"
        );
    }
}

#[test]
fn signal_is_handled_while_blocked_on_pipe() {
    let test_directory = TestDirectory::for_training();
    let mut command = test_directory.create_command(&split_arguments(&format!(
        "marian train {TINY_MODEL_OPTIONS} -t stdin --maxi-batch 1 --disp-freq 1"
    )));
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all("red\trot\n".repeat(8).as_bytes()).unwrap();
    command.stdin(reader);
    let child = spawn_until_logged(command, "Up. 1 ");
    send_signal("TERM", child.id());
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(143));
    assert!(test_directory.read_text("model.npz.progress.yml").contains("batches: 1\n"));
}

#[test]
fn signal_terminates_setup_immediately() {
    let test_directory = TestDirectory::for_training();
    // Building the first vocabulary is slow, and the run has no stopping condition.
    test_directory
        .write_file("text", String::from_iter((0..200_000_u64).map(|line| format!("{:x}\n", line * 2_654_435_761))));
    let line = "marian train -t text -v new.spm --type lm-transformer";
    let child = spawn_until_logged(test_directory.create_command(&split_arguments(line)), "creating the vocabulary");
    send_signal("TERM", child.id());
    assert_eq!(child.wait_with_output().unwrap().status.signal(), Some(15));
}

#[test]
fn signal_during_validation_script_is_an_interruption() {
    let test_directory = TestDirectory::for_training();
    let line = format!(
        "marian train {TINY_MODEL_OPTIONS} -t en de --after 2u --valid-sets en de --valid-metrics valid-script \
         --valid-script-path . --valid-script-args ./score.sh"
    );
    test_directory.write_file("score.sh", "kill -INT $PPID; exit 130");
    assert_eq!(test_directory.run(&split_arguments(&line)).0, 130);
    test_directory.write_file("score.sh", "echo 7");
    assert!(test_directory.run_expecting_success(&line).1.contains("Up. 2 : valid-script : 7"));
}

#[test]
fn diverged_weights_do_not_replace_model_without_checkpoint() {
    let test_directory = TestDirectory::for_training();
    test_directory.copy_file("normless.npz", "model.npz");
    let message = test_directory
        .run_expecting_failure("marian train -t en de -v en.yml de.yml -o sgd -l 1e15 --clip-norm 0 --log log");
    assert!(
        message.contains("diverged") && test_directory.read_text("log").contains("] Error: training diverged"),
        "{message}"
    );
    assert!(test_directory.read_bytes("model.npz") == test_directory.read_bytes("normless.npz"));
    assert!(!test_directory.run_marian_train("-l 1e-5 --after 3u").contains("--devices"));
}

#[test]
fn changed_corpus_is_reported_and_restarted() {
    let test_directory = TestDirectory::for_training();
    test_directory.run_marian_train(&format!("{TINY_MODEL_OPTIONS} -t en de --after 5u --maxi-batch 2"));
    test_directory.write_file("en", "red\ndog\n");
    test_directory.write_file("de", "rot\nHund\n");
    // The other options come from the file that the first run left.
    let log = test_directory.run_marian_train("--after 6u --disp-freq 1");
    assert!(log.contains("the corpus has changed") && log.contains("Ep. 1 : Up. 6 : Sen. 2 :"), "{log}");
}

#[test]
fn non_finite_gradient_is_skipped_and_aborts_when_repeated() {
    let test_directory = TestDirectory::for_training();
    // The first line's weight makes its gradient overflow, once in each epoch.
    test_directory.write_file("weights", "3e38\n".to_owned() + &"1\n".repeat(59));
    let options = format!("{TINY_MODEL_OPTIONS} -t en de --data-weighting weights --save-freq 1e");
    let log = test_directory.run_marian_train(&format!("{options} -e 2"));
    assert_eq!(log.matches("is NaN or infinite, so its batch is skipped").count(), 2, "{log}");
    let good = test_directory.read_bytes("model.npz");
    assert!(
        test_directory
            .run_expecting_failure(&format!("marian train {options} -e 9"))
            .contains("the last good checkpoint is kept")
    );
    assert!(test_directory.read_bytes("model.npz") == good);
    test_directory.run_expecting_success("marian score -m model.npz -v en.yml de.yml -t en de");
}

#[test]
fn failed_write_preserves_last_checkpoint() {
    let test_directory = TestDirectory::for_training();
    let options = format!("{TINY_MODEL_OPTIONS} -t en de --disp-freq 1");
    test_directory.run_marian_train(&format!("{options} --after 2u"));
    let (status, log) = train_with_file_size_limit(&test_directory, &format!("{options} --after 4u"));
    assert!(status == Some(1) && log.contains("tolka: model.npz.optimizer.npz: "), "{log}");
    assert!(log.lines().all(|line| line.starts_with('[') || line.starts_with("tolka: ")), "{log}");
    assert_eq!(
        extract_result_lines(&test_directory.run_marian_train(&format!("{options} --after 4u"))),
        extract_result_lines(&log)
    );
}

#[test]
fn tensorboard_write_error_does_not_abort_training() {
    let test_directory = TestDirectory::for_training();
    // This model's checkpoint fits within the file size limit, but the TensorBoard event file does not.
    let options = "-t en de -v en.yml de.yml --type s2s --dim-emb 2 --dim-rnn 2 -o sgd --mini-batch 1 --after 400u";
    let (status, log) =
        train_with_file_size_limit(&test_directory, &format!("{options} --disp-freq 1 --tensorboard events"));
    assert!(status == Some(0) && log.matches("so TensorBoard logging is disabled").count() == 1, "{log}");
}

/// Trains with a file size limit of 16 kB, so that writes fail as on a full disk. Returns the status and the log.
fn train_with_file_size_limit(test_directory: &TestDirectory, options: &str) -> (Option<i32>, String) {
    let limited = format!("trap '' XFSZ; ulimit -f 32; exec \"$0\" marian train {options}");
    let mut command = std::process::Command::new("sh");
    let output = command
        .args(["-c", &limited, env!("CARGO_BIN_EXE_tolka")])
        .current_dir(test_directory.path(""))
        .output()
        .unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn corrupt_newer_or_mismatched_checkpoint_is_rejected() {
    let test_directory = TestDirectory::for_training();
    let (line, name) = (format!("marian train {TINY_MODEL_OPTIONS} -t en de --after 2u"), "model.npz.optimizer.npz");
    test_directory.run_expecting_success(&line);
    let good = test_directory.read_bytes(name);
    let mut flipped = good.clone();
    flipped[1000] ^= 1;
    let state = ("special:tolka.json".into(), Tensor::new([13], br#"{"version":7}"#));
    write_weights(&test_directory.path(name), &[state], Packing::Float).unwrap();
    let newer = test_directory.read_bytes(name);
    for (bytes, cause) in [(&flipped[..], "invalid checksum"), (&newer, "has version 7"), (&good[..999], name)] {
        test_directory.write_file(name, bytes);
        let message = test_directory.run_expecting_failure(&line);
        assert!(message.contains(cause), "{message}");
    }
    test_directory.write_file(name, good);
    fs::rename(test_directory.path("s2s.npz"), test_directory.path("model.npz")).unwrap();
    assert!(test_directory.run_expecting_failure(&line).contains("belongs to another model"));
}
