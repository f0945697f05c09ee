#![allow(dead_code, reason = "each test program uses its own part")]

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;
use tolka_models::{Model, open};

pub fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").join(name)
}

/// A temporary copy of a fixture that a test can modify.
pub struct FixtureCopy(TempDir);

impl FixtureCopy {
    pub fn new(name: &str) -> Self {
        let copy = Self(TempDir::new().unwrap());
        for entry in fs::read_dir(get_fixture_path(name)).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), copy.0.path().join(entry.file_name())).unwrap();
        }
        copy
    }

    pub fn get_path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn write_file(self, file: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.get_path(file), content).unwrap();
        self
    }

    pub fn edit_file(self, file: &str, edit: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut bytes = fs::read(self.get_path(file)).unwrap();
        edit(&mut bytes);
        self.write_file(file, bytes)
    }

    /// Adds lines to a decoder config.
    pub fn append_config(self, lines: &str) -> Self {
        self.edit_file("decoder.yml", |bytes| bytes.extend(lines.as_bytes()))
    }

    /// Sets one key of a JSON file.
    pub fn set_json_key(self, file: &str, key: &str, value: Value) -> Self {
        self.edit_file(file, |bytes| {
            let mut table: Value = serde_json::from_slice(bytes).unwrap();
            table[key] = value;
            *bytes = table.to_string().into();
        })
    }

    pub fn remove_file(self, file: &str) -> Self {
        fs::remove_file(self.get_path(file)).unwrap();
        self
    }

    pub fn open_model(&self) -> Model {
        open(self.0.path()).unwrap()
    }

    /// Asserts that opening fails with a one-line message that contains all of `parts`.
    #[track_caller]
    pub fn assert_open_fails(&self, parts: &[&str]) {
        let message = open(self.0.path()).map(drop).unwrap_err().to_string();
        let message = message.replace(self.0.path().to_str().unwrap(), "");
        assert!(parts.iter().all(|part| message.contains(part)) && !message.contains('\n'), "{parts:?}: {message}");
    }
}
