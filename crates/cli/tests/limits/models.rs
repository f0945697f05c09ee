//! Model files with truncated data, invalid sizes, unbounded expansion, path traversal or executable code.

use std::io::{Cursor, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::TestDirectory;

const MARIAN: &str = "fixtures/marian-spm";
const T5: &str = "fixtures/t5";
const PICKLED: &str = "fixtures/hf-marian-pickle";
const BART: &str = "crates/tolka/tests/fixtures/families/bart";
const FIREFOX: &str = "crates/tolka/tests/fixtures/factory/firefox";
const CTRANSLATE2: &str = "crates/tolka/tests/fixtures/ctranslate2/t5";
const BUNDLES: &str = "crates/tolka/tests/fixtures/bundles";
const FACTORY: &str = "crates/tolka/tests/fixtures/factory";
const CHECKPOINT: &str = "pytorch_model.bin";
const GZIPPED_MODEL: &str = "model.ende.intgemm.alphas.bin.gz";
/// The fixture directory, archive file and model argument of each zip format.
const ZIPS: [(&str, &str, &str); 4] = [
    (MARIAN, "model.npz", "."),
    (PICKLED, CHECKPOINT, "."),
    ("fixtures/opus-zip", "opus.zip", "opus.zip"),
    ("crates/tolka/tests/fixtures/ctranslate2/argos", "en_de.argosmodel", "en_de.argosmodel"),
];

/// Asserts that `model` is rejected after `edit` is applied to `file` of `fixture`, and returns the test directory.
fn assert_model_rejected(
    (fixture, file, model): (&str, &str, &str),
    edit: impl FnOnce(Vec<u8>) -> Vec<u8>,
    cause: &str,
) -> TestDirectory {
    let test_directory = TestDirectory::with_copy_of(fixture);
    test_directory.edit_file(file, edit);
    test_directory.assert_rejects(&format!("inspect {model} --threads 1"), cause);
    test_directory
}

/// Rewrites `zip` with `edit` applied to its entries.
fn rewrite_zip(zip: Vec<u8>, edit: impl FnOnce(&mut Vec<(String, Vec<u8>)>)) -> Vec<u8> {
    let mut old = ZipArchive::new(Cursor::new(zip)).unwrap();
    let mut entries = Vec::new();
    for index in 0..old.len() {
        let (mut entry, mut content) = (old.by_index(index).unwrap(), Vec::new());
        entry.read_to_end(&mut content).unwrap();
        entries.push((String::from_utf8_lossy(entry.name_raw()).into(), content));
    }
    edit(&mut entries);
    let mut new = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in entries {
        new.start_file(name, SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored)).unwrap();
        new.write_all(&content).unwrap();
    }
    new.finish().unwrap().into_inner()
}

fn overwrite_bytes(mut bytes: Vec<u8>, offset: usize, replacement: &[u8]) -> Vec<u8> {
    bytes[offset..][..replacement.len()].copy_from_slice(replacement);
    bytes
}

fn create_json_editor(key: &str, value: Value) -> impl FnOnce(Vec<u8>) -> Vec<u8> {
    move |text| {
        let mut table: Value = serde_json::from_slice(&text).unwrap();
        *table.pointer_mut(key).unwrap() = value;
        table.to_string().into()
    }
}

#[test]
fn truncated_file_is_named_in_error() {
    let others = [
        (MARIAN, "vocab.spm", "."),
        (T5, "model.safetensors", "."),
        (T5, "config.json", "."),
        (BART, "tokenizer.json", "."),
        (FIREFOX, GZIPPED_MODEL, "."),
        (FACTORY, "float32.bin", "float32.bin"),
        (CTRANSLATE2, "model.bin", "."),
        (BUNDLES, "version-1.tolka", "version-1.tolka"),
        ("crates/tolka/tests/fixtures/onnx", "external.onnx", "external.onnx"),
        ("crates/tolka/tests/fixtures/onnx", "external.data", "external.onnx"),
    ];
    for case in ZIPS.into_iter().chain(others) {
        assert_model_rejected(case, |bytes| bytes[..bytes.len() / 2].into(), case.1);
    }
}

#[test]
fn invalid_size_field_is_rejected() {
    // The byte offset of the first count or length field of each format.
    for (case, offset) in [
        ((T5, "model.safetensors", "."), 0),
        ((FACTORY, "float32.bin", "float32.bin"), 8),
        ((CTRANSLATE2, "model.bin", "."), 26),
        ((BUNDLES, "version-1.tolka", "version-1.tolka"), 16),
    ] {
        assert_model_rejected(case, |bytes| overwrite_bytes(bytes, offset, &i32::MAX.to_le_bytes()), case.1);
    }
    let header = format!("{:117}\n", "{'descr': '<f4', 'fortran_order': False, 'shape': (4000000000, 4000000000), }");
    let array = [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes()].concat();
    let replace = |zip| rewrite_zip(zip, |entries| entries.iter_mut().find(|it| it.0 == "Wemb.npy").unwrap().1 = array);
    assert_model_rejected(ZIPS[0], replace, "0 bytes do not make a tensor");

    for (key, size, cause) in [
        ("/d_model", 1_u64 << 40, "`d_model`"),
        ("/d_ff", 1 << 20, "1048576"),
        ("/num_layers", 1 << 20, "`num_layers`"),
        ("/num_heads", 0, "`num_heads`"),
    ] {
        assert_model_rejected((T5, "config.json", "."), create_json_editor(key, size.into()), cause);
    }
}

#[test]
fn decompression_and_nesting_are_bounded() {
    for case in ZIPS {
        let enlarge = |zip: Vec<u8>| {
            let entry = zip.windows(4).rposition(|magic| magic == b"PK\x01\x02").unwrap();
            overwrite_bytes(zip, entry + 24, &4_000_000_000_u32.to_le_bytes())
        };
        assert_model_rejected(case, enlarge, "would unpack to");
    }
    let mut zeros = GzEncoder::new(Vec::new(), Compression::best());
    zeros.write_all(&vec![0; 1 << 20]).unwrap();
    assert_model_rejected((FIREFOX, GZIPPED_MODEL, "."), |_| zeros.finish().unwrap().repeat(17), "unpack to over");

    for (yaml, cause) in [
        (format!("a: {}", "[".repeat(100_000)), "recursion limit"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(50_000)), "budget"),
        (format!("models: [{}]", "model.npz,".repeat(5000)), "at most 64 models"),
    ] {
        assert_model_rejected((MARIAN, "decoder.yml", "."), |_| yaml.into(), cause);
    }
    assert_model_rejected(
        (T5, "config.json", "."),
        |_| format!("{{\"a\":{}", "[".repeat(100_000)).into(),
        "recursion limit",
    );
}

#[test]
fn path_traversal_is_rejected() {
    for case in ZIPS {
        let add = |zip| rewrite_zip(zip, |entries| entries.push(("../escaped".into(), Vec::new())));
        assert_model_rejected(case, add, "outside the archive");
    }
    let test_directory = TestDirectory::with_copy_of(T5);
    std::fs::remove_file(test_directory.0.path().join("model.safetensors")).unwrap();
    test_directory
        .write_file("model.safetensors.index.json", r#"{"weight_map": {"shared.weight": "../model.safetensors"}}"#);
    test_directory.assert_rejects("inspect .", "not a valid shard file name");
}

#[test]
fn pickle_code_execution_is_rejected_even_if_result_is_popped() {
    // `os.mkdir("ran")` and POP: as GLOBAL, and as STACK_GLOBAL on literal, memoized and escaped strings.
    let calls: [&[u8]; 4] = [
        b"cos\nmkdir\nX\x03\0\0\0ran\x85R0",
        b"\x8c\x02os\x94\x8c\x05mkdir\x93\x8c\x03ran\x85R0",
        b"N\x940\x8c\x02os\x940h\x01\x8c\x05mkdir\x93\x8c\x03ran\x85R0",
        b"Vos\nVmkdir\n\x93\x8c\x03ran\x85R0",
    ];
    for call in calls {
        let insert = |entries: &mut Vec<(String, Vec<u8>)>| {
            let (_, pickle) = entries.iter_mut().find(|(name, _)| name.ends_with("data.pkl")).unwrap();
            pickle.splice(2..2, call.iter().copied());
        };
        let cause = r#"asks to run the Python code "os.mkdir""#;
        let zipped = assert_model_rejected(ZIPS[1], |zip| rewrite_zip(zip, insert), cause);
        let unzipped = assert_model_rejected(ZIPS[1], |_| [b"\x80\x02", call, b"}."].concat(), cause);
        assert!([zipped, unzipped].iter().all(|test_directory| !test_directory.0.path().join("ran").exists()));
    }
}

#[test]
fn malformed_tokenizer_is_rejected() {
    let map = |encoded| json!({"type": "Precompiled", "precompiled_charsmap": encoded});
    let doubling = json!({"type": "Replace", "pattern": {"String": "d"}, "content": "dd"});
    let template = json!({"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]});
    for (key, value, cause) in [
        ("/normalizer", map("/////wAAAAA="), "character map"),
        ("/normalizer", map("BAAAAP////8A"), "character map"),
        ("/normalizer", json!({"type": "Sequence", "normalizers": vec![doubling; 40]}), "times longer"),
        ("/pre_tokenizer", json!({"type": "FixedLength", "length": 0}), "has length 0"),
        ("/post_processor", json!({"type": "Sequence", "processors": vec![template; 2]}), "several templates"),
        ("/decoder", json!({"type": "Strip", "content": "d", "start": 0, "stop": 9}), "strips"),
        ("/model/continuing_subword_prefix", json!("########"), "makes no token"),
        ("/model/merges/0", json!(["<mask>", "<mask>"]), "makes no token"),
        ("/model/vocab/d", json!(u32::MAX), "too large"),
    ] {
        assert_model_rejected((BART, "tokenizer.json", "."), create_json_editor(key, value), cause);
    }
}

#[test]
fn error_message_length_is_bounded() {
    let test_directory = TestDirectory::with_copy_of("fixtures/marian-highway");
    test_directory.write_file("vocab.yml", format!("word: {}", "é".repeat(100_000)));
    let (status, _, message) = test_directory.run(&["inspect", "."]);
    assert!(status == 1 && message.contains("vocab.yml:1") && message.len() < 10_000, "{}", message.len());
}
