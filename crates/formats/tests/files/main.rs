//! Reading and writing files. `scripts/fixtures/weights.py` makes the fixtures.

mod container;
mod package;
mod weights;
#[cfg(unix)]
mod writing;

use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

fn get_fixture_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

fn read_fixture(name: &str) -> Vec<u8> {
    std::fs::read(get_fixture_directory().join(name)).unwrap()
}

fn create_directory(files: &[(&str, &[u8])]) -> TempDir {
    let directory = TempDir::new().unwrap();
    for (name, content) in files {
        std::fs::write(directory.path().join(name), content).unwrap();
    }
    directory
}

fn create_zip(method: CompressionMethod, files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        writer.start_file(*name, SimpleFileOptions::default().compression_method(method)).unwrap();
        writer.write_all(content).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

#[track_caller]
fn assert_rejected<T>(result: tolka_formats::Result<T>, substrings: &[&str]) {
    let message = result.err().expect("expected an error").to_string();
    assert!(substrings.iter().all(|substring| message.contains(substring)) && !message.contains('\n'), "{message}");
}
