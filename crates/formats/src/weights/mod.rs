//! Named tensors, in any of the formats that models are published in.

mod ctranslate2;
mod marian;
mod npy;
mod npz;
mod pickle;
mod pytorch;
mod safetensors;
pub(crate) mod shards;
mod tensor_error;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tolka_graph::{Bytes, Tensor};

pub use self::marian::Packing;
pub(crate) use self::marian::has_signature as is_marian_binary;
pub(crate) use self::npy::MAGIC as NPY_MAGIC;
pub use self::npy::{read_npy, write_npy};
use self::tensor_error::TensorError;
use crate::error::{Error, Result};
use crate::file::write_atomically;
use crate::{config, strip_gz_suffix};

const MARIAN_CONFIG: &str = "special:model.yml";

/// A file of weights, before it is parsed.
#[derive(Clone)]
pub(crate) struct WeightsFile {
    pub path: PathBuf,
    pub bytes: Bytes,
    /// Whether `path` is a file on disk that contains `bytes`, as opposed to a zip entry or a gzipped file.
    pub on_disk: bool,
}

/// Loads one tensor. Each format creates these from a [`WeightsFile`].
type Loader = Box<dyn Fn() -> Result<Tensor> + Send + Sync>;
type Loaders = Vec<(String, Loader)>;

/// The tensors of one file, each loaded on first access.
pub struct Weights {
    path: PathBuf,
    tensors: BTreeMap<String, (Loader, OnceLock<Tensor>)>,
    /// Maps each alias to the name under which its tensor is stored.
    aliases: BTreeMap<String, String>,
    attributes: Map<String, Value>,
}

impl Weights {
    pub(crate) fn open(source: WeightsFile) -> Result<Self> {
        let WeightsFile { path, bytes, .. } = &source;
        let uncompressed_path = path.to_str().map_or(&**path, |path| strip_gz_suffix(path).as_ref());
        let loaders = match uncompressed_path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            _ if bytes.is_empty() => Err(Error::invalid(path, "the file is empty")),
            Some("npz") => npz::create_loaders(&source),
            Some("safetensors") => safetensors::create_loaders(&source),
            Some("bin") if ctranslate2::has_signature(bytes) => return ctranslate2::read(&source),
            Some("bin") if marian::has_signature(bytes) => marian::create_loaders(&source),
            Some("bin" | "pt" | "pth") => pytorch::create_loaders(&source),
            _ => Err(Error::invalid(path, "weights must be in an .npz, .safetensors, .bin, .pt or .pth file")),
        }?;
        Ok(Self::new(source.path, loaders))
    }

    fn new(path: PathBuf, loaders: Loaders) -> Self {
        let tensors = loaders.into_iter().map(|(name, loader)| (name, (loader, OnceLock::new()))).collect();
        Self { path, tensors, aliases: BTreeMap::new(), attributes: Map::new() }
    }

    /// Whether a `.bin` that starts with these bytes is CTranslate2's.
    pub fn is_ctranslate2(bytes: &[u8]) -> bool {
        ctranslate2::has_signature(bytes)
    }

    /// Creates an empty set of weights, for a model that is yet to be trained.
    pub fn empty(path: PathBuf) -> Self {
        Self::new(path, Vec::new())
    }

    /// Adds the tensors of `other`, with `prefix` prepended to each name.
    pub fn extend_with_prefix(&mut self, prefix: &str, other: Self) {
        self.tensors.extend(other.tensors.into_iter().map(|(name, tensor)| (format!("{prefix}{name}"), tensor)));
    }

    /// Adds or replaces a tensor, in memory only.
    pub fn insert(&mut self, name: &str, tensor: Tensor) {
        let loader: Loader = Box::new(move || Ok(tensor.clone()));
        self.tensors.insert(self.resolve_alias(name).into(), (loader, OnceLock::new()));
    }

    /// The file's path, for use in messages.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The tensors' names, sorted.
    pub fn list_names(&self) -> Vec<String> {
        self.tensors.keys().cloned().collect()
    }

    /// Whether there is a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(self.resolve_alias(name))
    }

    /// Returns the name under which the tensor `name` is stored. [`Self::list_names`] omits aliases.
    pub fn resolve_alias<'a>(&'a self, name: &'a str) -> &'a str {
        self.aliases.get(name).map_or(name, String::as_str)
    }

    /// The scalars and strings that CTranslate2 saves among a model's weights, with its `version`, `spec` and
    /// `revision`.
    pub fn attributes(&self) -> &Map<String, Value> {
        &self.attributes
    }

    /// Returns a row-major tensor in its stored type. All calls with the same `name` share one buffer, which is the
    /// mapped file itself if the data is uncompressed and aligned.
    pub fn get(&self, name: &str) -> Result<Tensor> {
        let missing_error = || Error::invalid(&self.path, format!("no tensor is named {name:?}"));
        let (load, loaded) = self.tensors.get(self.resolve_alias(name)).ok_or_else(missing_error)?;
        if let Some(tensor) = loaded.get() {
            return Ok(tensor.clone());
        }
        let tensor = load()?;
        Ok(loaded.get_or_init(|| tensor).clone())
    }

    /// Loads every tensor, and returns each with its name.
    pub fn load_all(&self) -> Result<Vec<(String, Tensor)>> {
        self.tensors.keys().map(|name| Ok((name.clone(), self.get(name)?))).collect()
    }

    /// Whether it has Marian's settings, or the embeddings of an older model that was saved without them.
    pub(crate) fn is_marian_model(&self) -> bool {
        self.contains(MARIAN_CONFIG) || self.tensors.keys().any(|name| name.ends_with("Wemb"))
    }

    /// The settings that Marian saves among a model's weights, if there are any.
    pub fn parse_marian_config<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        if !self.contains(MARIAN_CONFIG) {
            return Ok(None);
        }
        let tensor = self.get(MARIAN_CONFIG)?;
        let text = tensor.bytes().split(|&byte| byte == 0).next().unwrap_or_default();
        config::parse_yaml(text).map(Some).map_err(|cause| create_tensor_error(&self.path, MARIAN_CONFIG, cause))
    }
}

/// Replaces the file at `path` with an `.npz`, a `.safetensors` or a Marian `.bin`. Only the last can be packed.
pub fn write_weights(path: &Path, tensors: &[(String, Tensor)], packing: Packing) -> Result<()> {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("bin") => write_atomically(path, |out| marian::write(out, tensors, packing)),
        Some("npz") if packing == Packing::Float => write_atomically(path, |out| npz::write(out, tensors)),
        Some("safetensors") if packing == Packing::Float => {
            write_atomically(path, |out| safetensors::write(out, tensors))
        }
        Some("npz" | "safetensors") => Err(Error::invalid(path, "packed weights need a .bin file")),
        _ => Err(Error::invalid(path, "weights can be written to an .npz, a .safetensors or a .bin file")),
    }
}

fn create_tensor_error(path: &Path, name: &str, cause: impl std::fmt::Display) -> Error {
    Error::invalid(path, format!("tensor {name:?}: {cause}"))
}
