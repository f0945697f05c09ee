//! Both training commands warn about text that the vocabularies lack.

use super::{ROOT, TINY_MODEL_OPTIONS};
use crate::TestDirectory;

fn extract_warnings(stderr: &str) -> Vec<&str> {
    stderr.lines().filter(|line| line.contains("unknown to the vocabulary")).collect()
}

#[test]
fn marian_train_reports_fraction_and_words_of_each_side() {
    let directory = TestDirectory::for_training();
    let run =
        |name| directory.run_marian_train(&format!("{TINY_MODEL_OPTIONS} -t en de -m {name}.npz --after-batches 1"));
    assert_eq!(extract_warnings(&run("clean")), [""; 0]);
    // The unknown words are at the end of a corpus that is larger than the sample.
    directory.write_file("en", "red dog\n".repeat(15_000) + &"zebra yak\n".repeat(15_000));
    directory.write_file("de", "rot Hund Hund Gnu\n".repeat(30_000));
    let stderr = run("unknown");
    let [source, target] = extract_warnings(&stderr)[..] else { panic!("{stderr}") };
    let percentage: f64 = source.split_once("en: ").unwrap().1.split_once('%').unwrap().0.parse().unwrap();
    assert!((48.0..52.0).contains(&percentage) && source.ends_with(r#"read "yak", "zebra""#), "{source}");
    assert!(target.contains("de: 25.0% of the target tokens") && target.ends_with(r#"generate "Gnu""#), "{target}");
}

#[test]
fn rare_unknown_letter_is_reported_only_in_the_target() {
    let directory = TestDirectory::new();
    directory.write_file("pairs", "red dog\tred dog\n".repeat(900) + "red Ж dog\tred dogЩ\n");
    let line = format!("train pairs -m {ROOT}/fixtures/t5 --to de -o out --updates 1");
    let stderr = directory.run_expecting_success(&line).1;
    let [warning] = extract_warnings(&stderr)[..] else { panic!("{stderr}") };
    assert!(warning.contains("pairs, field 2: less than 0.1% of the target tokens"), "{warning}");
    assert!(warning.contains("in 1 of 901 sampled lines") && warning.ends_with(r#"generate "Щ""#), "{warning}");
}
