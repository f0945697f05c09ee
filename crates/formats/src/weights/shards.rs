//! Weights that transformers has sharded over several files, with an index that maps each tensor to its file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;

use super::Weights;
use crate::error::{Error, Result};
use crate::{Package, config};

/// Appended to the unsharded file name to form the name of the index.
pub const INDEX_SUFFIX: &str = ".index.json";

/// The index of a sharded checkpoint, which maps each tensor to its file.
#[derive(Deserialize)]
pub struct ShardIndex {
    weight_map: BTreeMap<String, String>,
}

impl ShardIndex {
    /// Parses the `bytes` of the index at `path`, and validates its file names.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        let index: Self = config::parse_json(bytes).map_err(|cause| Error::invalid(path, cause))?;
        // The names become parts of paths and URLs.
        let is_valid_name = |file: &str| {
            (file.ends_with(".safetensors") || file.ends_with(".bin"))
                && file.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        match index.weight_map.values().find(|file| !is_valid_name(file)) {
            Some(file) => Err(Error::invalid(path, format!("{file:?} is not a valid shard file name"))),
            None => Ok(index),
        }
    }

    /// The file names of the shards.
    pub fn list_files(&self) -> BTreeSet<&str> {
        self.weight_map.values().map(String::as_str).collect()
    }
}

/// Reads the tensors of all shards that the index file `name` lists.
pub(crate) fn read(package: &Package, name: &str) -> Result<Weights> {
    let index = ShardIndex::parse(&package.get_path(name), &package.read(name)?)?;
    let mut weights = Weights::empty(package.get_path(name));
    for file in index.list_files() {
        let file_name = Path::new(name).with_file_name(file);
        let shard = package.open_weights(&file_name.to_string_lossy())?;
        if let Some((tensor, _)) =
            index.weight_map.iter().find(|&(tensor, shard_file)| shard_file == file && !shard.contains(tensor))
        {
            return Err(Error::invalid(
                shard.path(),
                format!("it lacks the tensor {tensor:?}, which {name} assigns to it"),
            ));
        }
        weights.extend_with_prefix("", shard);
    }
    Ok(weights)
}
