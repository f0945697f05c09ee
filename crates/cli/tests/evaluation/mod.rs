//! `tolka evaluate`. `parity/test_evaluate.py` compares its scores with sacreBLEU's.

use serde_json::Value;

use crate::{MODEL, TestDirectory, load_example};

/// Creates the files `en`, and `de` with Marian's translation of it.
fn create_test_set() -> TestDirectory {
    let (test_directory, (source, target)) = (TestDirectory::new(), load_example());
    // BLEU needs four words. A tab separates sentences, which are translated independently.
    let [source, target] = [source, target].map(|sentence| [&*sentence; 4].join("\t"));
    test_directory.write_file("en", format!("{source}\n\n{source}"));
    test_directory.write_file("de", format!("\u{FEFF}{target}\r\n\r\n{target}\r\n"));
    test_directory
}

#[test]
fn evaluate_prints_a_row_for_each_model() {
    let test_directory = create_test_set();
    for models in [&["-m", MODEL, MODEL][..], &["-m", MODEL, "-m", MODEL]] {
        let (status, output, errors) = test_directory.run(&[&["evaluate", "--beam=4"], models, &["en", "de"]].concat());
        assert_eq!((status, &*errors), (0, ""));
        let rows: Vec<Vec<_>> = output.lines().map(|line| line.split_whitespace().collect()).collect();
        assert_eq!(rows[0], ["model", "BLEU", "chrF", "warnings", "lines/s", "tokens/s"]);
        assert!(rows[1..3].iter().all(|row| row[..3] == [MODEL, "100.00", "100.00"]), "{output}");
        assert_eq!(rows[4], ["BLEU:", "nrefs:1|case:mixed|eff:no|tok:13a|smooth:exp"]);
    }
}

#[test]
fn evaluate_applies_search_flags_and_selects_the_tokenizer() {
    let arguments = ["evaluate", "-m", MODEL, "en", "de", "--json", "--raw", "--max-output=1", "--to=zh-CN"];
    let json: Value = serde_json::from_str(&create_test_set().run(&arguments).1).unwrap();
    assert!(json["bleu"] == 0.0 && json["lines"] == 3 && json["tokens"] == 2, "{json}");
    assert_eq!(json["bleu_signature"], "nrefs:1|case:mixed|eff:no|tok:zh|smooth:exp");
}

#[test]
fn evaluate_checks_the_files_before_it_loads_a_model() {
    let test_directory = create_test_set();
    test_directory.write_file("short", "a\n");
    test_directory.write_file("empty", "");
    test_directory.write_file("latin1", b"a\nGr\xF6\xDFe\n\n");
    let cases = [
        ("en short", 1, "the same number of lines, but en has 3 and short has 1"),
        ("empty empty", 1, "empty: the file has no text"),
        ("en latin1", 1, "latin1: line 2: "),
        ("en latin1 --encoding latin1", 1, "missing.npz"),
        ("en absent", 1, "absent: "),
        ("en", 2, "expected a source file and a reference file"),
    ];
    for (arguments, expected_status, expected_error) in cases {
        let arguments = Vec::from_iter(["evaluate", "-m", "missing.npz"].into_iter().chain(arguments.split(' ')));
        let (status, output, errors) = test_directory.run(&arguments);
        assert!(status == expected_status && output.is_empty() && errors.contains(expected_error), "{errors}");
    }
}
