use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::{TINY_MODEL_OPTIONS, extract_result_lines, split_arguments};
use crate::TestDirectory;

#[test]
fn all_corpus_formats_train_identical_model() {
    let test_directory = TestDirectory::for_training();
    let (english, german) = (test_directory.read_text("en"), test_directory.read_text("de"));
    let tsv: String = english.lines().zip(german.lines()).map(|(en, de)| format!("{en}\t{de}\n")).collect();
    test_directory.write_file("tsv", &tsv);
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(english.as_bytes()).unwrap();
    test_directory.write_file("en.gz", encoder.finish().unwrap());
    test_directory
        .write_file("messy.en", format!("\u{feff}{}\r\n\r\n", english.replacen('\n', "\n\n", 1).replace('\n', "\r\n")));
    test_directory.write_file("messy.de", german.replacen('\n', "\n \n", 1).trim_end());

    let options = |model: &str, corpus| {
        format!("{TINY_MODEL_OPTIONS} -m {model}.npz -t {corpus} -e 1 --shuffle batches --maxi-batch 3")
    };
    test_directory.run_marian_train(&options("plain", "en de"));
    for (model, corpus) in [("tsv", "tsv --tsv"), ("packed", "en.gz de"), ("messy", "messy.en messy.de")] {
        test_directory.run_marian_train(&options(model, corpus));
    }
    let mut piped = test_directory
        .create_command(&split_arguments(&format!("marian train {}", options("piped", "stdin"))))
        .spawn()
        .unwrap();
    piped.stdin.take().unwrap().write_all(tsv.as_bytes()).unwrap();
    assert!(piped.wait_with_output().unwrap().status.success());
    for model in ["tsv.npz", "packed.npz", "messy.npz", "piped.npz"] {
        assert!(test_directory.read_bytes(model) == test_directory.read_bytes("plain.npz"), "{model}");
    }
}

#[test]
fn alignments_and_weights_load_from_tsv_fields() {
    let test_directory = TestDirectory::for_training();
    let columns = ["weights", "en", "de", "links"].map(|name| test_directory.read_text(name));
    let line = |index| columns.each_ref().map(|column| column.lines().nth(index).unwrap()).join("\t") + "\n";
    test_directory.write_file("tsv", (0..60).map(line).collect::<String>());
    let log = |options| {
        extract_result_lines(
            &test_directory
                .run_marian_train(&format!("{TINY_MODEL_OPTIONS} --after 3u --disp-freq 1 --no-reload {options}")),
        )
    };
    let from_files = log("-t en de --guided-alignment links --data-weighting weights");
    assert_eq!(log("-t tsv --tsv --guided-alignment 3 --data-weighting 0"), from_files);
    assert_ne!(log("-t en de"), from_files);
}

#[test]
fn skipped_lines_are_counted() {
    let test_directory = TestDirectory::for_training();
    test_directory.write_file("a", "red\n\nred red red red\ndog\n");
    test_directory.write_file("b", "rot\nHund\nrot\n \n");
    let log = test_directory.run_marian_train(&format!("{TINY_MODEL_OPTIONS} -t a b -e 1 --max-length 4"));
    for line in ["skipped 1 lines longer than max-length", "skipped 2 lines with an empty side", "Seen 1 samples"] {
        assert!(log.contains(line), "{log}");
    }
    assert!(
        test_directory
            .run_marian_train(&format!("{TINY_MODEL_OPTIONS} -t a b -e 1 --max-length 4 --max-length-crop --no-reload"))
            .contains("Seen 2")
    );
}

#[test]
fn invalid_corpus_is_rejected_before_saving() {
    let test_directory = TestDirectory::for_training();
    test_directory.write_file("short", "rot\nrot\n");
    test_directory.write_file("latin1", b"rot\nM\xfchle\n");
    test_directory.write_file("tsv", "red\trot\nred\n");
    test_directory.write_file("far", "0-0\n0-7\n");
    test_directory.write_file("empty", "\n");
    for (options, cause) in [
        ("-t en short", "the same number of lines, but en has 60 and short has 2"),
        ("-t short latin1", "latin1:2: not valid UTF-8"),
        ("-t tsv --tsv", "tsv:2: expected 2 fields separated by tabs, but there are 1"),
        (
            "-t short short --guided-alignment far",
            "far:2: the alignment 0-7 is out of range for 1 source and 1 target tokens",
        ),
        ("-t short short --data-weighting short", "\"rot\" is not a weight"),
        ("-t empty empty", "empty: the file is empty"),
        ("-t en missing", "missing: No such file"),
        ("-t en de --max-length 1", "en: no line is left to train on"),
        ("-t en de --valid-sets en short", "en has 60 and short has 2"),
        ("-t en de --valid-sets en de --valid-metrics blue", "\"blue\" is not one of"),
        ("-t en de --after soon", "\"soon\" is not a non-negative integer followed by u, t or e"),
        ("-t en de --ulr", "--ulr true is not supported"),
    ] {
        let message = test_directory.run_expecting_failure(&format!("marian train {TINY_MODEL_OPTIONS} {options}"));
        assert!(message.contains(cause) && !test_directory.path("model.npz").exists(), "{options}: {message}");
    }
}
