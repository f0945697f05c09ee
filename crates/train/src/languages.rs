//! Records the language pair of a training run in its output directory.

use std::path::Path;

use serde_json::json;
use tolka_formats::{Package, write_file};
use tolka_models::{Format, Table, TrainedPair};

use crate::Result;
use crate::config::DataConfig;

/// The file that holds the pair of a Marian model.
pub(crate) const MARIAN_LANGUAGES_FILE: &str = TrainedPair::get_file_name(Format::Marian);

/// Writes the languages of `data` beside the `weights` file. A side that `data` omits keeps its recorded language.
pub(crate) fn save_language_pair(weights: &Path, format: Format, data: &DataConfig) -> Result<()> {
    let (package, name) = (Package::open(&weights.with_file_name(""))?, TrainedPair::get_file_name(format));
    let recorded = TrainedPair::read(&package, format)?;
    let pair = TrainedPair {
        from: data.source_language.clone().or(recorded.from.clone()),
        to: data.target_language.clone().or(recorded.to.clone()),
    };
    if pair == recorded {
        return Ok(());
    }
    let mut table: Table = if package.contains(name) { package.read_json(name)? } else { Table::new() };
    table.insert(TrainedPair::KEY.into(), json!(pair));
    Ok(write_file(&weights.with_file_name(name), format!("{:#}\n", json!(table)).as_bytes())?)
}
