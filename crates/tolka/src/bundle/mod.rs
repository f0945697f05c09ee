//! Bundles: a model's graphs, weights, vocabularies and settings in one portable file.
//!
//! `docs/bundles.md` specifies the format. Stored field names never change, and a new field needs a default.

mod read;
mod write;

use std::path::Path;

use serde::{Deserialize, Serialize};
use tolka_graph::{DType, Graph, Registry};
use tolka_models::{Spec, Usage};

pub(crate) use self::read::{read_model, read_spec, read_usages};
pub use self::write::{Bundle, BundleBuilder, BundleSettings};
use crate::Result;

const FORMAT: &str = "bundle";
/// The version that is written. Version 1 differs in op names and search settings, which are converted on reading.
const VERSION: u32 = 2;

/// The fields that a reader validates before it parses the rest of the header.
#[derive(Serialize, Deserialize)]
struct FormatTag {
    format: String,
    version: u32,
}

/// The container's header. Its entries refer to blobs by index.
#[derive(Serialize, Deserialize)]
struct BundleHeader {
    format: String,
    version: u32,
    /// The CRC-32 of each blob.
    checksums: Vec<u32>,
    usages: Vec<UsageEntry>,
}

/// The model as it is built for one usage.
#[derive(Serialize, Deserialize)]
struct UsageEntry {
    usage: Usage,
    graph: usize,
    /// The tensors that `#0`, `#1` and so on refer to in the graph's text.
    tensors: Vec<StoredTensor>,
    sources: Vec<usize>,
    target: Option<usize>,
    shortlist: Option<usize>,
    spec: Spec,
}

#[derive(Serialize, Deserialize)]
struct StoredTensor {
    dtype: DType,
    shape: Vec<usize>,
    blob: usize,
}

/// Replaces `path` with a bundle of `graph` and its constants.
pub fn save(graph: &Graph, path: impl AsRef<Path>) -> Result<()> {
    Bundle::builder(graph).write(path).map(drop)
}

/// Loads the graph that [`save`] wrote, or the raw graph of any bundle. `registry` supplies any custom ops.
pub fn load(path: impl AsRef<Path>, registry: &Registry) -> Result<Graph> {
    let mut all_ops = registry.clone();
    all_ops.merge(&Registry::builtin());
    Ok(read_model(path.as_ref(), Usage::Raw, &all_ops)?.graph)
}
