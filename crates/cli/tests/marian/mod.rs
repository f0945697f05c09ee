//! Compares `tolka marian` with Marian's recorded output for the same arguments, and tests the intended differences.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::Value;
use tolka_formats::Package;

use super::TestDirectory;

const MODEL_ARGUMENTS: &str = "-m transformer.npz -v source.yml target.yml";

fn load_recording() -> Value {
    serde_json::from_str(include_str!("../fixtures/marian.json")).unwrap()
}

impl TestDirectory {
    /// Recreates the working directory of the recorded Marian runs.
    pub fn for_marian() -> Self {
        let (test_directory, recording) = (Self::new(), load_recording());
        let directories = recording["folders"].as_object().unwrap();
        let directories = directories.iter().map(|(directory, source)| (directory.as_str(), source.as_str().unwrap()));
        for (directory, source) in directories.chain([("opus", "fixtures/opus-zip/opus.zip")]) {
            let package = Package::open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(source)).unwrap();
            fs::create_dir_all(test_directory.0.path().join(directory)).unwrap();
            for name in package.list_files() {
                test_directory.write_file(&format!("{directory}/{name}"), &*package.read(&name).unwrap());
            }
        }
        recording["files"]
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(name, text)| test_directory.write_file(name, text.as_str().unwrap()));
        test_directory
    }

    fn run_marian(&self, arguments: &str, input: &str) -> (i32, String, String) {
        self.write_file("input", input);
        let mut command = self.create_command(&["marian"]);
        command.args(arguments.split(' ')).env("NAME", "model");
        let output = command.stdin(fs::File::open(self.0.path().join("input")).unwrap()).output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stdout).unwrap(),
            String::from_utf8(output.stderr).unwrap(),
        )
    }

    fn get_marian_output(&self, arguments: &str, input: &str) -> String {
        let (status, output, stderr) = self.run_marian(arguments, input);
        assert_eq!((status, &*stderr), (0, ""), "{arguments}");
        output
    }

    pub fn read_bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }
}

/// Whether the two outputs are equal, with a relative tolerance of 1e-4 for numbers.
fn is_approximately_equal(actual: &str, expected: &str) -> bool {
    let words = |text| str::split_inclusive(text, [' ', ',', '\n']).map(|word| word.split_at(word.len() - 1));
    let is_close = |a: &str, b: &str| match (a.parse::<f64>(), b.parse::<f64>()) {
        (Ok(x), Ok(y)) => (x - y).abs() <= 1e-4 * y.abs().max(1.01),
        _ => a == b,
    };
    words(actual).count() == words(expected).count()
        && words(actual).zip(words(expected)).all(|(a, b)| a.1 == b.1 && is_close(a.0, b.0))
}

#[test]
fn output_matches_marian() {
    let (test_directory, mut differences) = (TestDirectory::for_marian(), String::new());
    for run in load_recording()["runs"].as_array().unwrap() {
        let [arguments, input, expected] = ["arguments", "input", "output"].map(|key| run[key].as_str().unwrap());
        let (status, output, stderr) = test_directory.run_marian(arguments, input);
        if status != 0 || !is_approximately_equal(&output, expected) {
            differences += &format!("{arguments}\n{stderr}{output}\nMarian:\n{expected}\n");
        }
    }
    assert!(differences.is_empty(), "{differences}");
}

#[test]
fn decimal_places_match_marian() {
    let test_directory = TestDirectory::for_marian();
    let shape =
        |arguments: &str| test_directory.get_marian_output(arguments, "red\trot\n").replace(char::is_numeric, "0");
    assert_eq!(
        shape(&format!("score {MODEL_ARGUMENTS} --tsv --word-scores")),
        "-0.000000 ||| WordScores= -0.00000 -0.00000\n"
    );
    assert_eq!(shape("embed -m transformer.npz -v source.yml --compute-similarity --tsv"), "0.0000 \n");

    let text = test_directory.get_marian_output("embed -m transformer.npz -v source.yml -t en", "");
    test_directory.get_marian_output("embed -m transformer.npz -v source.yml -t en --binary -o vectors", "");
    let bytes = test_directory.read_bytes("vectors");
    let numbers = bytes.as_chunks().0.iter().map(|&number| format!("{:.4} ", f32::from_le_bytes(number)));
    assert_eq!(numbers.collect::<String>(), text.replace('\n', ""));
}

#[test]
fn convert_matches_marian() {
    let test_directory = TestDirectory::for_marian();
    let tensors = |name: &str| {
        let all = Package::open(test_directory.0.path()).unwrap().open_weights(name).unwrap().load_all().unwrap();
        let weights = all.into_iter().filter(|(name, _)| !name.starts_with("special:"));
        weights.map(|(name, tensor)| (name, tensor.shape().to_vec(), tensor.bytes().to_vec())).collect::<Vec<_>>()
    };
    for kind in ["float32", "intgemm8", "intgemm16"] {
        test_directory.get_marian_output(&format!("convert -f transformer.npz -t ours.bin -g {kind}"), "");
        assert!(tensors("ours.bin") == tensors(&format!("{kind}.bin")), "{kind}");
    }
    test_directory
        .get_marian_output("convert --shortlist lex.s2t 3 2 0 --vocabs source.yml target.yml -d ours.lex", "");
    assert_eq!(test_directory.read_bytes("ours.lex"), test_directory.read_bytes("lex.bin"));
}

#[test]
fn decode_preserves_blank_and_long_lines() {
    let test_directory = TestDirectory::for_marian();
    let clean = test_directory.get_marian_output(&format!("decode {MODEL_ARGUMENTS} -b 2"), "red dog\n\nmill opens\n");
    let irregular_input = "\u{FEFF}red dog\r\n\r\nmill opens";
    assert_eq!(
        test_directory.get_marian_output(&format!("decode {MODEL_ARGUMENTS} -b 2 --max-length 2"), irregular_input),
        clean
    );
    let list = test_directory.get_marian_output(&format!("decode {MODEL_ARGUMENTS} -b 2 --n-best"), "\n");
    assert_eq!(list, "0 |||  ||| F0= 0 ||| 0\n".repeat(2));
}

#[test]
fn gzip_files_are_supported_and_replaced_only_on_success() {
    let test_directory = TestDirectory::for_marian();
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&test_directory.read_bytes("en")).unwrap();
    test_directory.write_file("en.gz", encoder.finish().unwrap());
    test_directory.get_marian_output(&format!("score {MODEL_ARGUMENTS} -t en.gz de -o out.gz"), "");
    let (written, mut scores) = (test_directory.read_bytes("out.gz"), String::new());
    GzDecoder::new(&*written).read_to_string(&mut scores).unwrap();
    assert_eq!(scores, test_directory.get_marian_output(&format!("score {MODEL_ARGUMENTS} -t en de"), ""));

    let (status, _, message) = test_directory.run_marian(&format!("score {MODEL_ARGUMENTS} -t en alike -o out.gz"), "");
    assert_eq!((status, &*message), (1, "tolka: line 3: alike: it ends before en\n"));
    assert_eq!(test_directory.read_bytes("out.gz"), written);
}

#[test]
fn single_line_is_flushed_immediately() {
    let test_directory = TestDirectory::for_marian();
    let mut child = test_directory.create_command(&["marian", "decode", "-c", "spm/decoder.yml"]).spawn().unwrap();
    let ((source, target), mut response) = (super::load_example(), String::new());
    writeln!(child.stdin.as_mut().unwrap(), "{source}").unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut response).unwrap();
    assert_eq!(response, target + "\n");
    assert!(child.wait().unwrap().success());
}

#[test]
fn bergamot_config_is_supported() {
    let test_directory = TestDirectory::for_marian();
    let config = "models:\n  - intgemm8.bin\nvocabs: [source.yml, target.yml]\nshortlist:\n  - lex.bin\n  - false\n\
        beam-size: 1\nnormalize: 1.0\nword-penalty: 0\nmax-length-break: 128\nmini-batch-words: 1024\nworkspace: 128\n\
        max-length-factor: 2.0\nskip-cost: true\ncpu-threads: 0\nquiet: true\nquiet-translation: true\n\
        gemm-precision: int8shiftAlphaAll\nalignment: soft\nssplit-mode: paragraph\n";
    test_directory.write_file("bergamot.yml", config);
    let output = test_directory.get_marian_output("decode -c bergamot.yml", "red dog\n");
    let exact = test_directory.get_marian_output("decode -c bergamot.yml --precision f32", "red dog\n");
    assert_eq!(output.split_once(" ||| ").unwrap().0, exact.split_once(" ||| ").unwrap().0);
    assert_ne!(output, exact, "the weights of the alignment should show that it ran in int8");
}

#[test]
fn dumped_config_reproduces_output() {
    let test_directory = TestDirectory::for_marian();
    let arguments = "decode -c base.yml more.yml -i en --word-penalty -1 --transformer-preprocess n";
    let minimal = test_directory.get_marian_output(&format!("{arguments} --dump-config minimal"), "");
    let expected = "models:\n  - transformer.npz\ninput:\n  - en\nbeam-size: 3\nnormalize: 0.5\nword-penalty: -1\n\
        n-best: true\nvocabs:\n  - source.yml\n  - target.yml\ntransformer-preprocess: \"n\"\n";
    assert_eq!(minimal, expected);
    test_directory.write_file("bare.yml", expected.replace('"', ""));
    assert_eq!(test_directory.get_marian_output("decode -c bare.yml --dump-config minimal", ""), expected);
    test_directory.write_file("full.yml", test_directory.get_marian_output(&format!("{arguments} --dump-config"), ""));
    assert_eq!(
        test_directory.get_marian_output("decode -c full.yml", ""),
        test_directory.get_marian_output(arguments, "")
    );
}

#[test]
fn seed_makes_sampling_deterministic() {
    let (test_directory, lines) = (TestDirectory::for_marian(), "red dog\n".repeat(20));
    let sample = |seed| {
        test_directory
            .get_marian_output(&format!("decode {MODEL_ARGUMENTS} -b 1 --output-sampling full 3 --seed {seed}"), &lines)
    };
    assert_eq!(sample(1), sample(1));
    assert_ne!(sample(1), sample(2));
}

#[cfg(unix)]
#[test]
fn marian_program_names_select_subcommands() {
    let test_directory = TestDirectory::for_marian();
    for (name, arguments) in [("marian-vocab", &[][..]), ("marian", &["vocab"])] {
        let link = test_directory.0.path().join(name);
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_tolka"), &link).unwrap();
        assert_eq!(std::process::Command::new(link).args(arguments).output().unwrap().stdout, b"</s>: 0\n<unk>: 1");
    }
}

#[test]
fn errors_name_their_cause() {
    let test_directory = TestDirectory::for_marian();
    test_directory.write_file("typo.yml", "beam-sise: 4\n");
    test_directory.write_file("factors.fsv", "_lemma\n");
    test_directory.write_file("decreasing_ids", "1 ||| rot ||| F0= 0 ||| 0\n0 ||| rot ||| F0= 0 ||| 0\n");
    for (arguments, status, cause) in [
        ("decode PAIR --output-approx-knn", 2, "--output-approx-knn 100 1024 is not supported"),
        ("decode PAIR --comet-mix", 2, "--comet-mix true is not supported"),
        ("decode PAIR --beam", 2, "unknown option --beam"),
        ("decode PAIR -b 2 -b 3", 2, "--beam-size: the option is specified more than once"),
        ("decode PAIR -b x", 2, "--beam-size: expected a non-negative integer"),
        ("decode PAIR -i en de", 2, "--input: the vocabularies and options require 1"),
        ("decode PAIR --precision int4", 2, "--precision int4 is not supported"),
        ("decode PAIR -c typo.yml", 1, "typo.yml: `beam-sise` is not an option"),
        ("decode PAIR --ignore-model-config --type comet", 1, "the model type \"comet\""),
        ("decode -m transformer.npz -v factors.fsv target.yml", 1, "a factored vocabulary"),
        ("decode -m some/model -v source.yml target.yml", 1, "some/model: No such file"),
        ("decode -m ${UNSET_NAME}.npz --interpolate-env-vars", 1, "UNSET_NAME: environment variable not found"),
        ("score PAIR --tsv -t en", 1, "line 1: en: expected 2 fields between tabs, not 1"),
        ("score PAIR -t en decreasing_ids --n-best", 1, "line 2: decreasing_ids: the ids must not decrease"),
        ("score PAIR -t en de --n-best", 1, "line 1: de: expected `id |||"),
        ("convert -f transformer.npz -g packed16", 2, "--gemm-type packed16 is not supported"),
        ("evaluate", 2, "marian has no command \"evaluate\""),
    ] {
        let (actual_status, _, message) = test_directory.run_marian(&arguments.replace("PAIR", MODEL_ARGUMENTS), "");
        assert!(actual_status == status && message.contains(cause), "{arguments}: {actual_status}, {message}");
    }
}
