//! The guarantees of `docs/limits.md` for corrupt files, interrupted downloads and oversized requests.

mod downloads;
mod models;
#[cfg(target_os = "linux")]
mod resources;

use std::fs;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use super::{MODEL, TestDirectory, load_example};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

impl TestDirectory {
    /// Creates a directory with a copy of the files in `fixture`, a path relative to the workspace root.
    fn with_copy_of(fixture: &str) -> Self {
        let test_directory = Self::new();
        let entries = fs::read_dir(Path::new(ROOT).join(fixture)).unwrap().map(Result::unwrap);
        for file in entries.filter(|entry| entry.path().is_file()) {
            test_directory.write_file(file.file_name().to_str().unwrap(), fs::read(file.path()).unwrap());
        }
        test_directory
    }

    fn edit_file(&self, name: &str, edit: impl FnOnce(Vec<u8>) -> Vec<u8>) {
        self.write_file(name, edit(fs::read(self.0.path().join(name)).unwrap_or_default()));
    }

    /// Asserts that the command fails with a one-line message that contains `cause`. On Linux it is limited to 2 GB.
    fn assert_rejects(&self, line: &str, cause: &str) {
        let mut command = self.create_command(&line.split_whitespace().collect::<Vec<_>>());
        if cfg!(target_os = "linux") {
            let mut limited = Command::new("sh");
            limited.args(["-c", r#"ulimit -v 2000000 && exec "$0" "$@""#]).arg(command.get_program());
            limited.args(command.get_args()).current_dir(&self.0);
            limited.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
            command = limited;
        }
        let Output { status, stdout, stderr } = command.stdin(Stdio::null()).output().unwrap();
        let message = String::from_utf8(stderr).unwrap();
        let is_rejected = status.code() == Some(1) && stdout.is_empty() && message.lines().count() == 1;
        assert!(is_rejected && message.contains(cause), "{line}: expected {cause:?}, found {status} and {message:?}");
    }
}
