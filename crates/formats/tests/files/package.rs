use std::collections::BTreeMap;

use tolka_formats::{Package, Result};
use zip::CompressionMethod::{Deflated, Stored};

use crate::{assert_rejected, create_directory, create_zip, read_fixture};

type IntegerMap = BTreeMap<String, u32>;

fn with_zip<T>(bytes: &[u8], test: impl FnOnce(Package) -> Result<T>) -> Result<T> {
    let directory = create_directory(&[("model.zip", bytes)]);
    Package::open(&directory.path().join("model.zip")).and_then(test)
}

#[test]
fn directory_package_records_accessed_paths() {
    let other_directory = create_directory(&[("vocab", b"words")]);
    let vocab = other_directory.path().join("vocab");
    let directory = create_directory(&[("b", b"content"), ("a", b""), ("unused", b"")]);
    let package = Package::open(directory.path()).unwrap();
    assert_eq!(*package.read("b").unwrap(), *b"content");
    assert!(package.read("a").unwrap().is_empty());
    assert!(!package.contains("c"));
    assert_rejected(package.read("d"), &["d: no such file"]);
    assert_eq!(package.accessed_paths(), ["a", "b", "c", "d"].map(|name| directory.path().join(name)));

    assert_eq!(package.list_files(), ["a", "b", "unused"]);
    assert_eq!(*package.read(vocab.to_str().unwrap()).unwrap(), *b"words");
    assert!(package.accessed_paths().contains(&vocab) && package.accessed_paths().contains(&directory.path().into()));
    assert_rejected(package.read("."), &["not a regular file"]);
}

#[test]
fn the_empty_path_is_the_working_directory() {
    let package = Package::open("".as_ref()).unwrap();
    assert!(package.contains("Cargo.toml"));
    assert_eq!(package.accessed_paths(), [std::env::current_dir().unwrap().join("Cargo.toml")]);
}

#[test]
fn zip_root_directory_is_stripped() {
    for (method, prefix) in [(Stored, ""), (Deflated, ""), (Deflated, "./"), (Deflated, "opus-2020/")] {
        let names = ["decoder.yml", "logs/train.log"].map(|name| format!("{prefix}{name}"));
        let files = [(&*names[0], &b"beam: 6"[..]), (&names[1], b""), ("__MACOSX/._decoder.yml", b"")];
        let settings = with_zip(&create_zip(method, &files), |package| {
            assert_eq!(package.list_files(), ["decoder.yml"]);
            assert!(package.contains("logs/train.log") && !package.contains("../decoder.yml"));
            assert_rejected(package.read("vocab.yml"), &["model.zip/vocab.yml: no such file"]);
            assert!(matches!(&package.accessed_paths()[..], [zip] if zip.ends_with("model.zip")));
            package.read_yaml::<IntegerMap>("./decoder.yml")
        });
        assert_eq!(settings.unwrap()["beam"], 6);
    }
}

#[test]
fn weights_are_read_from_inside_a_zip() {
    for name in ["stored.npz", "model.safetensors", "legacy.bin"] {
        let weights =
            with_zip(&create_zip(Deflated, &[(name, &read_fixture(name))]), |package| package.open_weights(name))
                .unwrap();
        assert_eq!(weights.get("scalar").unwrap().bytes(), (-7i64).to_le_bytes());
    }
}

#[test]
fn invalid_zips_are_rejected() {
    let assert_rejects =
        |bytes: &[u8], cause| assert_rejected(with_zip(bytes, |zip| zip.read("a")), &["model.zip", cause]);
    assert_rejects(b"<html>", "not a zip");
    assert_rejects(&create_zip(Stored, &[("a", b"content")])[..60], "truncated");
    assert_rejects(&create_zip(Stored, &[("a/../../b", b"")]), "outside");
    assert_rejects(&create_zip(Stored, &[("/b", b"")]), "outside");
    assert_rejects(&create_zip(Deflated, &[("a", &vec![0; 17 << 20])]), "would unpack to");

    let mut flipped = create_zip(Stored, &[("a", b"content")]);
    let content = flipped.windows(7).position(|window| window == b"content").unwrap();
    flipped[content] ^= 1;
    assert_rejects(&flipped, "checksum");

    for (method, declared) in [(Deflated, 10u32), (Deflated, 200_000), (Stored, 200_000)] {
        let mut wrong_size = create_zip(method, &[("a", &[0; 100_000])]);
        let directory = wrong_size.windows(4).rposition(|window| window == b"PK\x01\x02").unwrap();
        wrong_size[directory + 24..][..4].copy_from_slice(&declared.to_le_bytes());
        assert_rejects(&wrong_size, "cannot be unpacked");
    }
}

#[test]
fn config_accepts_byte_order_mark_and_crlf() {
    let files = [("a.json", "\u{feff}{\r\n\"x\": 1,\r\n\"y\": 2}"), ("a.yml", "\u{feff}x: 1\r\n\r\ny: 2")];
    let directory = create_directory(&files.map(|(name, text)| (name, text.as_bytes())));
    let package = Package::open(directory.path()).unwrap();
    let expected = IntegerMap::from([("x".into(), 1), ("y".into(), 2)]);
    assert_eq!(package.read_json::<IntegerMap>("a.json").unwrap(), expected);
    assert_eq!(package.read_yaml::<IntegerMap>("a.yml").unwrap(), expected);
}

#[test]
fn config_errors_include_line_number() {
    let directory = create_directory(&[("a.json", b"{\n\"x\": 1,\n\"y\": no}"), ("a.yml", b"x: 1\r\n\r\ny: many\r\n")]);
    let package = Package::open(directory.path()).unwrap();
    assert_rejected(package.read_json::<IntegerMap>("a.json"), &["a.json", "line 3"]);
    assert_rejected(package.read_yaml::<IntegerMap>("a.yml"), &["a.yml", "line 3"]);
}
