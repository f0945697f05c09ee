//! Backs up the files that a training run would replace to a new subdirectory, `previous-N`, of the output directory.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::WithPath;

/// Copies those of `names` that exist in `directory`, in order, and returns the new subdirectory.
pub(crate) fn copy_files(directory: &Path, names: &[PathBuf]) -> Result<PathBuf> {
    transfer_files(directory, names, |source, destination| {
        fs::copy(source, destination)?;
        File::open(destination)?.sync_all()
    })
}

/// Like [`copy_files`], but moves them.
pub(crate) fn move_files(directory: &Path, names: &[PathBuf]) -> Result<PathBuf> {
    transfer_files(directory, names, |source, destination| fs::rename(source, destination))
}

fn transfer_files(
    directory: &Path,
    names: &[PathBuf],
    transfer: impl Fn(&Path, &Path) -> io::Result<()>,
) -> Result<PathBuf> {
    let mut candidates = (1_u64..).map(|index| directory.join(format!("previous-{index}")));
    let backup_directory = candidates.find(|path| !path.exists()).expect("the range is unbounded");
    fs::create_dir(&backup_directory).with_path(&backup_directory)?;
    let mut visited = BTreeSet::new();
    for name in names.iter().filter(|&name| visited.insert(name) && directory.join(name).exists()) {
        let destination = backup_directory.join(name);
        fs::create_dir_all(destination.with_file_name("")).with_path(&destination)?;
        transfer(&directory.join(name), &destination).with_path(&destination)?;
    }
    Ok(backup_directory)
}
