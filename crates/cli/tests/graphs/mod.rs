//! `tolka run`, `compile` and `inspect`.

use std::fs;

use serde_json::Value;
use tolka::graph::{DType, Tensor};
use tolka_formats::read_npy;

use super::{MODEL, TestDirectory, load_example};

/// Encodes an `.npy` file according to NumPy's format specification.
fn encode_npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), data].concat()
}

fn create_graph_directory() -> TestDirectory {
    let test_directory = TestDirectory::new();
    test_directory.write_file(
        "graph.txt",
        r#"tolka graph 1 {
          %m = input "a=b/c:0" : i16[2, n]
          %s = input "-scale" : i16[]
          %scaled = binary(%m, %s) {kind = "mul"}
          %flags = cast(%scaled) {to = "bool"}
          %rounded = cast(%s) {to = "bf16"}
          output "scaled" = %scaled
          output "flags" = %flags
          output "rounded" = %rounded
        }"#,
    );
    test_directory.write_file("m=1.npy", encode_npy(">i2", "True", "(2, 3)", &[0, 0, 0, 3, 0, 1, 0, 4, 0, 2, 0, 5]));
    test_directory.write_file("s.npy", encode_npy("<i2", "False", "()", &[2, 0]));
    test_directory
}

#[test]
fn run_reads_npy_layouts_and_writes_indexed_outputs() {
    let test_directory = create_graph_directory();
    assert_eq!(test_directory.run(&["compile", "graph.txt", "-o", "graph.tolka"]).0, 0);
    for model in ["graph.txt", "graph.tolka"] {
        let directory = format!("out/{model}");
        let args = ["run", model, "--input", "a=b/c:0=m=1.npy", "--input", "-scale=s.npy", "--output-dir", &directory];
        assert_eq!(test_directory.run(&args), (0, String::new(), String::new()));
        let output = |index: usize| test_directory.0.path().join(&directory).join(format!("{index}.npy"));
        assert_eq!(
            fs::read(output(0)).unwrap(),
            encode_npy("<i2", "False", "(2, 3)", &[0, 0, 2, 0, 4, 0, 6, 0, 8, 0, 10, 0])
        );
        assert_eq!(read_npy(&output(1)).unwrap(), Tensor::new([2, 3], [0_u8, 1, 1, 1, 1, 1]).cast(DType::Bool));
        assert_eq!(read_npy(&output(2)).unwrap(), Tensor::scalar(2.0_f32));
    }
    let (_, time, _) =
        test_directory.run(&["run", "graph.txt", "--input", "a=b/c:0=m=1.npy", "--input", "-scale=s.npy", "--time"]);
    assert!(serde_json::from_str::<Value>(&time).unwrap()["seconds"].is_f64(), "{time}");
}

#[test]
fn run_error_names_invalid_input() {
    let test_directory = create_graph_directory();
    let signature = r#"; the graph takes "a=b/c:0": i16[2, n], "-scale": i16[]"#;
    for (input, status, message) in [
        ("-scale=s.npy", 1, format!(r#"input "a=b/c:0" is missing{signature}"#)),
        ("scale=s.npy", 1, format!(r#"input "scale" is unknown{signature}"#)),
        ("-scale=m=1.npy", 1, format!(r#"input "-scale" should be i16[], but is i16[2, 3]{signature}"#)),
        ("-scale=graph.txt", 1, r#"input "-scale": graph.txt: not a NumPy array"#.into()),
        ("s.npy", 2, "expected NAME=FILE.npy".into()),
    ] {
        let (actual_status, _, error) =
            test_directory.run(&["run", "graph.txt", "--input", input, "--output-dir", "out"]);
        assert!(actual_status == status && error.contains(&message), "{error}");
    }
    assert!(!test_directory.0.path().join("out").exists());
}

#[test]
fn bundle_supports_translate_and_inspect() {
    let (test_directory, (source, translation)) = (TestDirectory::new(), load_example());
    test_directory.write_file("line.txt", source);
    assert_eq!(test_directory.run(&["compile", MODEL, "-o", "m"]).0, 0);
    let args = ["translate", "-m", "m", "--precision", "f32", "--beam", "4", "--raw", "line.txt"];
    assert_eq!(test_directory.run(&args).1, translation + "\n");
    assert!(test_directory.run(&["classify", "-m", "m", "line.txt"]).2.contains("cannot be used for classification"));

    let inspect =
        |model, flags: &[&str]| test_directory.run(&[&["inspect", model, "--precision", "f32"], flags].concat()).1;
    for flags in [&["--parameters", "--layers", "--memory"][..], &["--graph"], &["--dot", "--compiled"], &["--passes"]]
    {
        let report = inspect("m", flags);
        assert!(report.contains("Wemb") && report == inspect(MODEL, flags), "{flags:?}");
    }
    let json: Value = serde_json::from_str(&inspect("m", &["--json"])).unwrap();
    assert_eq!(json["summary"]["inputs"][0]["type"], "i32[~source]");
}
