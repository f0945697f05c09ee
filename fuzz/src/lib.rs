//! What the fuzz targets share. `scripts/fuzz` seeds and runs them.

pub mod documents;
pub mod graphs;
pub mod mutators;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tempfile::TempDir;
use tolka::PlanCache;

/// Returns a temporary directory that is private to this process.
pub fn get_temporary_directory() -> &'static Path {
    static DIRECTORY: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    DIRECTORY.path()
}

/// Writes `bytes` to a new file, for the parsers that map their input.
pub fn write_file(name: &str, bytes: &[u8]) -> PathBuf {
    let path = get_temporary_directory().join(name);
    // Some file systems write a file out at once when it is truncated.
    let _ = std::fs::remove_file(&path);
    std::fs::write(&path, bytes).unwrap();
    path
}

/// A cache that keeps no plans.
pub fn create_disabled_cache() -> PlanCache {
    PlanCache::new(get_temporary_directory().join("plans"), 0)
}

/// The value, unless there is an error, whose message must then be printable and contain `subject`.
pub fn check_result<T>(result: Result<T, impl ToString>, subject: &str) -> Option<T> {
    result
        .map_err(|error| error.to_string())
        .inspect_err(|message| assert!(message.contains(subject), "{message}"))
        .ok()
}
