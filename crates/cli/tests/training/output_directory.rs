//! `tolka train` loses no model and no file in its output directory, and leaves no untrained model there.

use std::fs;

use super::ROOT;
use super::fine_tuning::{FAMILIES, create_two_pair_corpus};

/// The fine-tuning arguments for a model of each format, and the name of its weights.
fn list_base_models() -> [(String, &'static str); 2] {
    [("marian-spm", "model.npz"), ("hf-marian", "model.safetensors")]
        .map(|(model, weights)| (format!("-m {ROOT}/fixtures/{model} --to de -o out --learning-rate 0.01"), weights))
}

#[test]
fn model_without_checkpoint_is_replaced_only_with_force() {
    for (arguments, weights) in list_base_models().into_iter().chain([("-o out".into(), "model.npz")]) {
        let test_directory = create_two_pair_corpus();
        test_directory.run_expecting_success(&format!("train en de {arguments} --updates 2"));
        let expected = test_directory.read_bytes(&format!("out/{weights}"));
        fs::remove_file(test_directory.path(format!("out/{weights}.optimizer.npz"))).unwrap();
        let message = test_directory.run_expecting_failure(&format!("train en de {arguments} --updates 1"));
        assert!(message.contains("without its checkpoint") && message.contains("--force"), "{message}");
        assert!(test_directory.read_bytes(&format!("out/{weights}")) == expected);

        test_directory.run_expecting_success(&format!("train en de {arguments} --updates 1 --force"));
        assert!(test_directory.read_bytes(&format!("out/{weights}")) != expected);
        assert!(test_directory.read_bytes(&format!("out/previous-1/{weights}")) == expected);
        test_directory.run_expecting_success(
            "translate -m out/previous-1 --to de --beam 1 --max-output 1 --raw --precision f32 en",
        );
    }
}

#[test]
fn changed_corpus_needs_force_and_keeps_the_earlier_model() {
    for (arguments, weights) in list_base_models() {
        let test_directory = create_two_pair_corpus();
        test_directory.write_file("pairs", "red dog\tklein Boot\n");
        test_directory.run_expecting_success(&format!("train en de {arguments} --updates 2"));
        let score = |model: &str| test_directory.run_expecting_success(&format!("score -m {model} --to de pairs")).0;
        let expected = score("out");
        let message = test_directory.run_expecting_failure(&format!("train pairs {arguments} --updates 4"));
        assert!(message.contains("trained on another corpus") && score("out") == expected, "{message}");

        let stderr = test_directory.run_expecting_success(&format!("train pairs {arguments} --updates 4 --force")).1;
        assert!(stderr.contains("resuming from update 2") && stderr.contains("out/previous-1"), "{stderr}");
        assert!(score("out/previous-1") == expected && score("out") != expected, "{weights}");
        test_directory.run_expecting_success(&format!("train pairs {arguments} --updates 5"));
        assert!(!test_directory.path("out/previous-2").exists() && !test_directory.path("out/.initial-model").exists());
    }
}

#[test]
fn vocabulary_of_a_moved_model_is_kept() {
    let test_directory = create_two_pair_corpus();
    test_directory.write_file("pairs", "red dog\tklein Boot\n");
    test_directory.run_expecting_success("train en de -o out --updates 1");
    let expected = test_directory.read_bytes("out/vocab.spm");
    fs::create_dir(test_directory.path("out/best")).unwrap();
    test_directory.copy_file("out/model.npz", "out/best/model.npz");
    for suffix in ["", ".optimizer.npz", ".progress.yml", ".decoder.yml"] {
        fs::remove_file(test_directory.path(format!("out/model.npz{suffix}"))).unwrap();
    }
    let marker = test_directory.read_text("out/training.origin");
    let assert_rejected = |marker: &str, flags: &str, cause: &str| {
        test_directory.write_file("out/training.origin", marker);
        let message = test_directory.run_expecting_failure(&format!("train pairs -o out --updates 1 {flags}"));
        assert!(
            message.contains(cause) && test_directory.read_bytes("out/vocab.spm") == expected,
            "{marker}: {message}"
        );
    };
    let earlier_version_marker =
        concat!("scratch\n", r#"{"fingerprint":0,"weights":"model.npz","untrained":null,"files":["vocab.spm"]}"#);
    assert_rejected(&marker, "", "moved or deleted");
    assert_rejected(earlier_version_marker, "", "moved or deleted");

    test_directory.write_file("out/model.bin", "weights");
    assert_rejected(&marker, "--force", "model.bin, a file of another model");
    let untrained_marker = marker.replace(r#""has_saved_update":true"#, r#""has_saved_update":false"#);
    assert_rejected(&untrained_marker, "", "model.bin, a file of another model");
}

#[test]
fn checkpoint_without_its_model_is_resumed() {
    for (arguments, weights) in list_base_models().into_iter().chain([("-o out".into(), "model.npz")]) {
        let test_directory = create_two_pair_corpus();
        test_directory.write_file("pairs", "red dog\tklein Boot\n");
        test_directory.run_expecting_success(&format!("train en de {arguments} --updates 2"));
        let (model, checkpoint) = (format!("out/{weights}"), format!("out/{weights}.optimizer.npz"));
        let (expected_model, expected_checkpoint) =
            (test_directory.read_bytes(&model), test_directory.read_bytes(&checkpoint));
        fs::remove_file(test_directory.path(&model)).unwrap();
        let message = test_directory.run_expecting_failure(&format!("train pairs {arguments} --updates 3"));
        assert!(
            message.contains("another corpus") && test_directory.read_bytes(&checkpoint) == expected_checkpoint,
            "{message}"
        );

        let stderr = test_directory.run_expecting_success(&format!("train en de {arguments} --updates 2")).1;
        assert!(
            stderr.contains("resuming from update 2") && test_directory.read_bytes(&model) == expected_model,
            "{stderr}"
        );
    }
}

#[test]
fn checkpoint_without_its_vocabulary_is_a_conflict() {
    let test_directory = create_two_pair_corpus();
    test_directory.run_expecting_success("train en de -o out --updates 1");
    fs::remove_file(test_directory.path("out/model.npz")).unwrap();
    fs::remove_file(test_directory.path("out/vocab.spm")).unwrap();
    assert!(
        test_directory
            .run_expecting_failure("train en de -o out --updates 2")
            .contains("a checkpoint without its vocab.spm")
    );
}

#[test]
fn holding_out_lines_is_not_a_changed_corpus() {
    let test_directory = create_two_pair_corpus();
    test_directory.write_file("table", "dog\tanimal\nboat\tvessel\n".repeat(500));
    test_directory.write_file("valid", "dog\tanimal\n");
    for options in ["--updates 1", "--updates 2 --valid valid", "--updates 3"] {
        test_directory
            .run_expecting_success(&format!("train table -m {ROOT}/{FAMILIES}/bert-sentences -o out {options}"));
    }
    assert!(test_directory.path("out/previous-2/model.safetensors").exists());
}

#[test]
fn force_moves_neither_an_input_nor_the_base_model() {
    let test_directory = create_two_pair_corpus();
    let [(arguments, _), _] = list_base_models();
    test_directory.run_expecting_success(&format!("train en de {arguments} --updates 1"));
    let expected = test_directory.read_bytes("out/model.npz");
    let message = test_directory.run_expecting_failure("train en de -m out --to de -o out --updates 1 --force");
    assert!(
        message.contains("the same file as the model file") && test_directory.read_bytes("out/model.npz") == expected,
        "{message}"
    );

    test_directory.copy_file("en", "README.md");
    let opus = format!("-m {ROOT}/fixtures/opus-zip/opus.zip --to de -o . --updates 1 --force");
    assert!(
        test_directory
            .run_expecting_failure(&format!("train README.md de {opus}"))
            .contains("the same file as the input README.md")
    );
    test_directory.write_file("other.bin", "weights");
    assert!(
        test_directory
            .run_expecting_failure(&format!("train en de {opus}"))
            .contains("other.bin, a file of another model")
    );
    fs::remove_file(test_directory.path("other.bin")).unwrap();
    test_directory.run_expecting_success(&format!("train en de {opus}"));
    assert_eq!(test_directory.read_text("previous-1/README.md"), test_directory.read_text("en"));
}

#[test]
fn failure_before_the_first_update_leaves_no_model() {
    let test_directory = create_two_pair_corpus();
    let classifier = format!("-m {ROOT}/{FAMILIES}/bert-sentences -o out --valid missing missing");
    let too_short = list_base_models().map(|(arguments, _)| format!("{arguments} --max-length 1"));
    for arguments in too_short.into_iter().chain([classifier]) {
        test_directory.run_expecting_failure(&format!("train en de {arguments}"));
        assert!(!test_directory.path("out").exists(), "{arguments}");
    }
}

/// This is the state that a killed process leaves.
#[test]
fn prepared_directory_does_not_open_as_a_model() {
    for model in ["marian-spm", "hf-marian"] {
        let test_directory = create_two_pair_corpus();
        let builder = tolka::Trainer::builder(test_directory.path("out"))
            .files([test_directory.path("en"), test_directory.path("de")]);
        let builder = builder.fine_tune(format!("{ROOT}/fixtures/{model}")).option("to", "de").epochs(1);
        let trainer = builder.build().unwrap();
        test_directory.run_expecting_failure("translate -m out --to de en");
        trainer.train().unwrap();
        test_directory.run_expecting_success("translate -m out --to de --max-output 1 --raw --precision f32 en");
    }
}

#[test]
fn validation_keeps_a_directory_named_dev() {
    let test_directory = create_two_pair_corpus();
    fs::create_dir_all(test_directory.path("out/dev")).unwrap();
    test_directory.copy_file("en", "out/dev/en");
    let [_, (arguments, _)] = list_base_models();
    test_directory.run_expecting_success(&format!("train en de {arguments} --updates 1 --valid out/dev/en de"));
    assert_eq!(test_directory.read_text("out/dev/en"), test_directory.read_text("en"));
}
