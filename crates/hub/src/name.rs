//! Identifiers that become parts of paths and URLs. Each is validated on construction.

use std::fmt::{self, Display};

use tolka_formats::Error;

pub(super) const DEFAULT_REVISION: &str = "main";
/// The hub's length limit on the owner and on the model name.
const MAX_NAME_BYTES: usize = 96;
/// Above the 64 digits of a SHA-256, and below what file systems allow.
const MAX_ETAG_BYTES: usize = 128;
const MAX_FILE_BYTES: usize = 255;
/// A name with one of these extensions is a mistyped path, and is not sent to the hub.
const FILE_EXTENSIONS: [&str; 12] =
    [".npz", ".bin", ".yml", ".yaml", ".zip", ".onnx", ".safetensors", ".pt", ".pth", ".json", ".spm", ".git"];

/// A model on the hub: `owner/model`, or `model` alone for the oldest ones, with an optional `@REVISION`.
#[derive(Clone, Copy)]
pub(super) struct ModelId<'a> {
    pub repository: &'a str,
    /// A branch, a tag, a commit or `refs/pr/N`. It is a relative path that stays below `refs/` in the cache.
    pub revision: &'a str,
}

impl<'a> ModelId<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (repository, revision) = split_revision(name);
        Self::new(repository, revision).filter(|_| !has_file_extension(revision))
    }

    pub fn new(repository: &'a str, revision: &'a str) -> Option<Self> {
        let is_valid_component = |component: &str| {
            is_safe_component(component, MAX_NAME_BYTES) && !component.contains("--") && !component.contains("..")
        };
        let is_repository = repository.splitn(2, '/').all(is_valid_component) && !has_file_extension(repository);
        // A tag may have build metadata, as in `v1.0+int8`.
        (is_repository && is_safe_path(&revision.replace('+', "_"))).then_some(Self { repository, revision })
    }

    /// The model's directory in the cache.
    pub fn to_directory_name(self) -> String {
        format!("models--{}", self.repository.replace('/', "--"))
    }

    pub fn create_error(self, cause: impl Display) -> Error {
        Error::Download { model: self.to_string(), cause: cause.to_string() }
    }
}

impl Display for ModelId<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.revision {
            DEFAULT_REVISION => formatter.write_str(self.repository),
            revision => write!(formatter, "{}@{revision}", self.repository),
        }
    }
}

/// Splits `NAME@REVISION`. Without an `@`, the revision is `main`.
pub(super) fn split_revision(name: &str) -> (&str, &str) {
    name.split_once('@').unwrap_or((name, DEFAULT_REVISION))
}

fn has_file_extension(name: &str) -> bool {
    FILE_EXTENSIONS.iter().any(|extension| name.ends_with(extension))
}

/// The hash of a revision: a SHA-1 or a SHA-256.
#[derive(Clone, PartialEq)]
pub(super) struct Commit(String);

impl Commit {
    pub fn parse(text: &str) -> Option<Self> {
        (is_hex(text, 40) || is_hex(text, 64)).then(|| Self(text.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The identifier of a file's content: its SHA-256 if it is in large-file storage, or else its Git hash.
pub(super) struct Etag(String);

impl Etag {
    pub fn parse(header: &str) -> Option<Self> {
        let text = header.trim_start_matches("W/").trim_matches('"');
        is_safe_component(text, MAX_ETAG_BYTES).then(|| Self(text.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn sha256(&self) -> Option<&str> {
        is_hex(&self.0, 64).then_some(&self.0)
    }
}

/// Whether `path` stays within a model's directory, and needs no escaping in a URL.
pub(super) fn is_safe_path(path: &str) -> bool {
    path.split('/').all(|part| is_safe_component(part, MAX_FILE_BYTES))
}

fn is_safe_component(text: &str, max_bytes: usize) -> bool {
    (1..=max_bytes).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
        && text.trim_matches(['-', '.']) == text
}

fn is_hex(text: &str, digit_count: usize) -> bool {
    text.len() == digit_count && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
