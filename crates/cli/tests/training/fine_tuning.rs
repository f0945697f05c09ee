//! `tolka train`.

use std::fs;
use std::path::Path;

use tolka_formats::{Package, Packing, write_weights};

use super::{FIXTURES, ROOT, spawn_until_logged, split_arguments};
use crate::TestDirectory;

pub const FAMILIES: &str = "crates/tolka/tests/fixtures/families";

pub fn create_two_pair_corpus() -> TestDirectory {
    let test_directory = TestDirectory::new();
    test_directory.write_file("en", "red dog\nsmall boat\n");
    test_directory.write_file("de", "klein Boot\nrot Hund\n");
    test_directory
}

/// Returns the values of `metric` that `tolka train` printed to `stderr`.
fn extract_reported_metric(stderr: &str, metric: &str) -> Vec<f64> {
    let marker = format!(": {metric} ");
    stderr.lines().filter_map(|line| line.split_once(&marker)?.1.split(',').next()?.parse().ok()).collect()
}

#[test]
fn train_writes_model_and_tensorboard_events() {
    let test_directory = create_two_pair_corpus();
    test_directory.run_expecting_success("train en de -o new --updates 1");
    let stderr = test_directory.run_expecting_success("train en de -o new --updates 2 --valid en de").1;
    assert!(stderr.contains("resuming from update 1") && stderr.contains("after update 2: chrf"), "{stderr}");
    assert_eq!(
        test_directory
            .run_expecting_success("translate -m new --max-output 2 --beam 1 --precision f32 en")
            .0
            .lines()
            .count(),
        2
    );
    let events = fs::read_dir(test_directory.path("new/events"))
        .unwrap()
        .flat_map(|file| fs::read(file.unwrap().path()).unwrap());
    assert!(String::from_utf8_lossy(&events.collect::<Vec<_>>()).contains("valid/bleu"));

    assert!(
        test_directory
            .run_expecting_failure(&format!("train en de -o new -m {ROOT}/fixtures/t5"))
            .contains("holds a training from scratch")
    );
    test_directory.write_file("model.npz", "precious");
    assert!(test_directory.run_expecting_failure("train en de -o .").contains("holds a model.npz already"));
}

#[test]
fn user_files_and_other_runs_are_not_replaced() {
    let test_directory = create_two_pair_corpus();
    test_directory.write_file("README.md", "mine");
    let message =
        test_directory.run_expecting_failure(&format!("train en de -o . -m {ROOT}/fixtures/opus-zip/opus.zip --to de"));
    assert!(
        message.contains("holds a README.md already") && test_directory.read_text("README.md") == "mine",
        "{message}"
    );

    let format_command =
        |model| format!("train en de -o tuned --to de --updates 2 -m {ROOT}/fixtures/{model}/model.npz");
    test_directory.run_expecting_success(&format_command("marian-spm"));
    let tuned = test_directory.read_bytes("tuned/model.npz");
    assert!(
        test_directory
            .run_expecting_failure(&format_command("marian-legacy"))
            .contains("a training from another model.npz")
    );
    assert!(test_directory.read_bytes("tuned/model.npz") == tuned);
    // A marker that has only the name is still understood.
    test_directory.write_file("tuned/training.origin", "model.npz\n");
    test_directory.run_expecting_success(&format_command("marian-spm"));
}

#[test]
fn output_directory_is_locked_during_training() {
    let test_directory = create_two_pair_corpus();
    let line = format!("train en de -m {ROOT}/fixtures/marian-spm --to de -o out");
    let mut first = spawn_until_logged(
        test_directory.create_command(&split_arguments(&format!("{line} --updates 1000000 --batch 1"))),
        "update 50,",
    );
    let (status, _, stderr) = test_directory.run(&split_arguments(&format!("{line} --updates 1")));
    first.kill().and_then(|()| first.wait()).unwrap();
    assert!(status == 1 && stderr.contains("another training is running"), "{stderr}");
}

#[test]
fn invalid_arguments_are_reported_and_leave_directory_usable() {
    let test_directory = create_two_pair_corpus();
    test_directory.write_file("labels", "animal\nvessel\n");
    test_directory.write_file("table", "text\tLabel\nred dog\tanimal\nsmall boat\tvessel\n");
    let bert = format!("-m {ROOT}/{FAMILIES}/bert-sentences");
    for (arguments, cause) in [
        ("en de labels".into(), "a source and a target, as parallel files or separated by tabs, but 3 files"),
        ("en".into(), "line 1 of en has 0 tabs"),
        (format!("table {bert}"), "table:1: this is a header row"),
        (format!("en de -m {ROOT}/fixtures/t5"), "choose a target language"),
        (format!("labels en {bert} --valid missing missing"), "missing: No such file"),
    ] {
        let message = test_directory.run_expecting_failure(&format!("train {arguments} -o out"));
        assert!(message.contains(cause), "{message}");
    }
    test_directory.run_expecting_success(&format!("train en labels {bert} -o out --updates 1"));
    assert!(
        test_directory.read_text("out/config.json").contains("vessel")
            && !test_directory.path("out/spiece.model").exists()
    );
}

#[test]
fn best_model_is_reported_and_reset_when_validation_set_changes() {
    let test_directory = create_two_pair_corpus();
    test_directory.write_file("labels", "animal\nvessel\n");
    test_directory.write_file("same", "animal\nanimal\n");
    test_directory.write_file("twice", "dog\ndog\n");
    let line = format!("train en labels -m {ROOT}/{FAMILIES}/bert-sentences -o out");
    let (run, model) = (
        |extra_flags| test_directory.run_expecting_success(&format!("{line} {extra_flags}")).1,
        || test_directory.read_bytes("out/model.safetensors"),
    );
    // One text with both labels always has an accuracy of 0.5, so no validation improves on the first.
    let stderr = run("--valid twice labels --epochs 20");
    assert!(stderr.contains("stopped improving") && stderr.ends_with("update 1, the best of 6\n"), "{stderr}");
    let first = model();
    for finished_flags in ["--valid twice labels --epochs 20", "--epochs 6"] {
        assert!(run(finished_flags).contains("nothing is left to train") && model() == first);
    }
    assert!(run("--valid twice same --epochs 7").ends_with("after update 7\n"));
    assert!(test_directory.read_bytes("out/previous-1/model.safetensors") == first);
    test_directory.run_expecting_success("classify -m out/previous-1 en");
    let second = model();
    assert!(run("--epochs 8").ends_with("after update 8\n") && second != first && model() != second);
}

#[test]
fn vocabularies_with_same_file_name_stay_distinct() {
    let test_directory = create_two_pair_corpus();
    for side in ["en", "de"] {
        fs::create_dir_all(test_directory.path("base").join(side)).unwrap();
        test_directory.copy_file(format!("{FIXTURES}/{side}.yml"), format!("base/{side}/vocab.yml"));
    }
    test_directory.copy_file(format!("{FIXTURES}/transformer.npz"), "base/model.npz");
    test_directory.write_file(
        "base/decoder.yml",
        "relative-paths: true\nmodels: [model.npz]\nvocabs: [en/vocab.yml, de/vocab.yml]\n",
    );
    test_directory.write_file("pairs", "red dog\tklein Boot\n");
    test_directory.run_expecting_success("train pairs -m base -o same --updates 1 --learning-rate 0");
    assert_eq!(
        test_directory.run_expecting_success("score -m same pairs").0,
        test_directory.run_expecting_success("score -m base pairs").0
    );
}

#[test]
fn a_line_without_a_label_may_be_held_out() {
    let test_directory = TestDirectory::new();
    let label = |line: usize| if line == 30 { "" } else { ["animal", "vessel"][line % 2] };
    test_directory.write_file("table", String::from_iter((1..=1000).map(|line| format!("dog\t{}\n", label(line)))));
    let stderr = test_directory
        .run_expecting_success(&format!("train table -m {ROOT}/{FAMILIES}/bert-sentences -o out --updates 1"))
        .1;
    assert!(stderr.contains("one line in 30 is held out"), "{stderr}");
}

#[test]
fn translation_models_are_fine_tuned_in_their_own_format() {
    let bart = format!("{FAMILIES}/bart");
    for (model, languages, weights) in [
        ("fixtures/marian-spm", "--to de", "model.npz"),
        ("fixtures/opus-zip/opus.zip", "--to de", "model.npz"),
        ("fixtures/hf-marian", "--to de", "model.safetensors"),
        ("fixtures/hf-marian-pickle", "--to de", "model.safetensors"),
        ("fixtures/t5", "--from en --to de", "model.safetensors"),
        (&bart, "", "model.safetensors"),
    ] {
        let test_directory = create_two_pair_corpus();
        test_directory.write_file("pairs", "red dog\tklein Boot\nsmall boat\trot Hund\n");
        let compute_loss = |model: &str| -> f64 {
            let scores = test_directory.run_expecting_success(&format!("score -m {model} {languages} pairs")).0;
            scores.lines().map(|line| -line.parse::<f64>().unwrap()).sum()
        };
        test_directory.run_expecting_success(&format!(
            "train pairs -m {ROOT}/{model} {languages} -o tuned --epochs 12 --learning-rate 0.01"
        ));
        let (before, after) = (compute_loss(&format!("{ROOT}/{model}")), compute_loss("tuned"));
        assert!(
            after < 0.7 * before && test_directory.path("tuned").join(weights).exists(),
            "{model}: {before} to {after}"
        );
    }
}

#[test]
fn encoders_learn_new_classes() {
    for model in [
        "bert-sentences",
        "bert-reranker",
        "distilbert-classifier",
        "mpnet-sentences",
        "roberta-classifier",
        "xlm-roberta-sentences",
    ] {
        let test_directory = create_two_pair_corpus();
        test_directory.write_file("labels", "animal\nvessel\n");
        let options = "-o tuned --epochs 30 --learning-rate 0.01";
        test_directory.run_expecting_success(&format!("train en labels -m {ROOT}/{FAMILIES}/{model} {options}"));
        let classes = test_directory.run_expecting_success("classify -m tuned en").0;
        assert!(classes.lines().map(|line| &line[..6]).eq(["animal", "vessel"]), "{model}: {classes}");
        // Of these, only BERT's classifier reads a pooler, and transformers warns of any other.
        let has_pooler = test_directory.read_bytes("tuned/model.safetensors").windows(7).any(|name| name == b"pooler.");
        assert_eq!(has_pooler, model.starts_with("bert"), "{model}");
    }
}

#[test]
fn embedders_and_language_models_are_fine_tuned() {
    for (model, files, flags) in [("bert-sentences", "en de", "--embed"), ("gpt2", "en", "")] {
        let options = format!("-o tuned --epochs 10 --learning-rate 0.003 --valid {files} {flags}");
        let test_directory = create_two_pair_corpus();
        let stderr =
            test_directory.run_expecting_success(&format!("train {files} -m {ROOT}/{FAMILIES}/{model} {options}")).1;
        let losses = extract_reported_metric(&stderr, "ce-mean-words");
        let best = losses.iter().copied().fold(f64::MAX, f64::min);
        assert!(best < 0.98 * losses[0], "{stderr}");
        // A run that starts from the saved model with a learning rate of 0 reports the same loss.
        let again = test_directory
            .run_expecting_success(&format!(
                "train {files} -m tuned -o same --updates 1 --learning-rate 0 --valid {files} {flags}"
            ))
            .1;
        assert_eq!(extract_reported_metric(&again, "ce-mean-words"), [best, best], "{model}");
    }
}

/// A GPT-2 checkpoint in PyTorch's format stores `lm_head.weight` beside the embedding that it is tied to.
#[test]
fn stored_copy_of_tied_embedding_is_updated() {
    let test_directory = create_two_pair_corpus();
    let base = test_directory.path("base");
    fs::create_dir(&base).unwrap();
    for entry in fs::read_dir(format!("{ROOT}/{FAMILIES}/gpt2")).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), base.join(entry.file_name())).unwrap();
    }
    let open_weights = |directory: &Path| Package::open(directory).unwrap().open_weights("model.safetensors").unwrap();
    let mut tensors = open_weights(&base).load_all().unwrap();
    let (name, embedding) = tensors.iter().find(|(name, _)| name.ends_with("wte.weight")).unwrap().clone();
    tensors.push(("lm_head.weight".into(), embedding.clone()));
    write_weights(&base.join("model.safetensors"), &tensors, Packing::Float).unwrap();

    test_directory.run_expecting_success("train en -m base -o tuned --updates 3 --learning-rate 0.003");
    let tuned = open_weights(&test_directory.path("tuned"));
    assert!(tuned.get(&name).unwrap().bytes() != embedding.bytes());
    assert!(tuned.get("lm_head.weight").unwrap().bytes() == tuned.get(&name).unwrap().bytes());
}
