use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tolka_formats::write_file;
use tolka_models::Table;

use crate::Result;
use crate::error::WithPath;

/// Appends `suffix` to the file name: `model.npz` and `.yml` give `model.npz.yml`.
pub(crate) fn append_suffix(path: &Path, suffix: &str) -> PathBuf {
    OsString::from_iter([path.as_os_str(), suffix.as_ref()]).into()
}

/// Writes `bytes` to `path`, creating its parent directories if necessary.
pub(crate) fn write_with_parents(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(path.with_file_name("")).with_path(path)?;
    Ok(write_file(path, bytes)?)
}

/// Formats one line per key. The values are JSON, which is valid YAML.
pub(crate) fn format_yaml(table: &Table) -> String {
    table.iter().map(|(key, value)| format!("{key}: {value}\n")).collect()
}

pub(crate) fn write_yaml(path: &Path, table: &Table) -> Result<()> {
    Ok(write_file(path, format_yaml(table).as_bytes())?)
}

/// Converts a JSON object to a table.
pub(crate) fn into_table(object: Value) -> Table {
    if let Value::Object(table) = object { table } else { unreachable!("only objects are passed") }
}
