//! Fine-tuning validates the base model, and never replaces it with a worse one.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tolka::train::{Event, Outcome};

use super::ROOT;
use super::fine_tuning::{FAMILIES, create_two_pair_corpus};
use crate::TestDirectory;

/// Fine-tunes `model` for `epochs`. If `interrupts` is set, the stop flag is set during the first validation.
fn fine_tune(
    directory: &TestDirectory,
    model: &str,
    output: &str,
    rate: f64,
    epochs: u64,
    interrupts: bool,
) -> Outcome {
    let (files, stop) = ([directory.path("en"), directory.path("de")], Arc::new(AtomicBool::new(false)));
    let builder = tolka::Trainer::builder(directory.path(output))
        .files(&files)
        .validation(&files)
        .fine_tune(format!("{ROOT}/fixtures/{model}"))
        .option("to", "de")
        .option("learn-rate", rate)
        .option("valid-metrics", "ce-mean-words")
        .option("mini-batch", 1)
        .epochs(epochs)
        .stop(stop.clone())
        .observer(move |event| {
            _ = stop.fetch_or(interrupts && matches!(event, Event::Validation(_)), Ordering::Relaxed)
        });
    builder.build().unwrap().train().unwrap()
}

#[test]
fn base_weights_are_kept_if_every_validation_is_worse() {
    for (model, weights) in [("marian-spm", "model.npz"), ("hf-marian", "model.safetensors")] {
        let directory = create_two_pair_corpus();
        directory.write_file("pairs", "red dog\tklein Boot\n");
        let score = |model: &str| directory.run_expecting_success(&format!("score -m {model} --to de pairs")).0;
        let expected = score(&format!("{ROOT}/fixtures/{model}"));
        let outcome = fine_tune(&directory, model, "out", 30.0, 3, false);
        let comparison = &outcome.base_comparisons[0];
        assert!(comparison.fine_tuned.unwrap() > comparison.base, "{outcome:?}");
        assert_eq!((outcome.saved_update, outcome.bests[0].1, score("out")), (0, comparison.base, expected.clone()));

        // This is the state of a process that was killed between writing its first checkpoint and the model.
        fs::remove_file(directory.path("out").join(weights)).unwrap();
        assert_eq!(fine_tune(&directory, model, "out", 30.0, 4, false).saved_update, 0);
        assert_eq!(score("out"), expected);
    }
}

#[test]
fn interruption_during_base_validation_resumes_bit_identically() {
    let directory = create_two_pair_corpus();
    let expected = fine_tune(&directory, "marian-spm", "whole", 0.003, 4, false);
    let comparison = &expected.base_comparisons[0];
    assert!(expected.saved_update > 0 && comparison.fine_tuned.unwrap() < comparison.base, "{expected:?}");
    let first = fine_tune(&directory, "marian-spm", "resumed", 0.003, 4, true);
    assert!(first.interrupted && first.saved_update == 0 && first.base_comparisons[0].fine_tuned.is_none());
    assert_eq!(fine_tune(&directory, "marian-spm", "resumed", 0.003, 4, false), expected);
    assert!(directory.read_bytes("resumed/model.npz") == directory.read_bytes("whole/model.npz"));
}

#[test]
fn final_message_has_both_scores() {
    let directory = create_two_pair_corpus();
    let run = |flags| directory.run_expecting_success(&format!("train en -m {ROOT}/{FAMILIES}/gpt2 {flags}")).1;
    for (flags, expected) in [
        ("-o worse --valid en --learning-rate 30", "worse holds the weights of the base model"),
        ("-o better --valid en --learning-rate 0.003", "better holds the model after update"),
    ] {
        let stderr = run(flags);
        let (_, rest) = stderr.split_once("validation of the base model: ").unwrap();
        let (base_score, message) = (rest.lines().next().unwrap(), rest.lines().last().unwrap());
        assert!(
            message.contains(expected) && message.contains(&format!("{base_score} for the base model")),
            "{stderr}"
        );
        assert_eq!(stderr.contains("the best so far"), flags.contains("better"), "{stderr}");
    }
    assert!(run("-o unvalidated").contains("not compared with the base model"));
}

#[test]
fn classifier_has_base_score_only_for_known_labels() {
    let directory = create_two_pair_corpus();
    directory.write_file("labels", "animal\nvessel\n");
    directory.write_file("other", "red\nsmall\n");
    for (model, labels, output, expected) in [
        (&*format!("{ROOT}/{FAMILIES}/bert-sentences"), "labels", "first", false),
        ("first", "labels", "second", true),
        ("first", "other", "third", false),
    ] {
        let line = format!("train en {labels} --valid en {labels} -m {model} -o {output} --updates 1");
        let stderr = directory.run_expecting_success(&line).1;
        assert_eq!(stderr.contains("validation of the base model: accuracy"), expected, "{line}\n{stderr}");
    }
}

#[test]
fn validation_copy_of_killed_process_is_removed() {
    let directory = create_two_pair_corpus();
    let model = format!("{ROOT}/fixtures/marian-spm");
    let files = [directory.path("en"), directory.path("de")];
    tolka::Trainer::builder(directory.path("out")).files(files).fine_tune(model.clone()).build().unwrap();
    directory.write_file("out/model.npz.dev.npz", "weights");
    directory.run_expecting_success(&format!("train en de -m {model} -o out --updates 1"));
    assert!(!directory.path("out/model.npz.dev.npz").exists());
}
