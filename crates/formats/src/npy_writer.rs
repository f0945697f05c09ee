//! Writes a NumPy matrix whose number of rows is known only at the end.

use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use crate::error::{Result, WithPath};
use crate::file::open_replacement;

/// The magic string, version 1.0, and the length of the header that follows.
const PREAMBLE: [u8; 10] = *b"\x93NUMPY\x01\x00\x76\x00";
/// The offset of the data: a multiple of 64 that leaves enough header space for any shape.
const DATA_OFFSET: usize = PREAMBLE.len() + PREAMBLE[8] as usize;

/// An `.npy` file of f32 rows. It appears at its path only when it is finished.
pub struct NpyWriter {
    path: PathBuf,
    out: BufWriter<AtomicWriteFile>,
    row_count: usize,
    column_count: usize,
}

impl NpyWriter {
    /// Creates a writer for a matrix of `column_count` columns.
    pub fn create(path: &Path, column_count: usize) -> Result<Self> {
        let mut out = BufWriter::with_capacity(1 << 16, open_replacement(path).with_path(path)?);
        out.write_all(&[0; DATA_OFFSET]).with_path(path)?;
        Ok(Self { path: path.into(), out, row_count: 0, column_count })
    }

    /// Adds a row.
    ///
    /// # Panics
    /// If the length of `row` is not `column_count`.
    pub fn push(&mut self, row: &[f32]) -> io::Result<()> {
        assert_eq!(row.len(), self.column_count, "the row length must equal column_count");
        self.row_count += 1;
        row.iter().try_for_each(|value| self.out.write_all(&value.to_le_bytes()))
    }

    /// Writes the header, and atomically moves the file to its path.
    pub fn finish(self) -> Result<()> {
        let Self { path, mut out, row_count, column_count } = self;
        let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({row_count}, {column_count}), }}");
        let write = || {
            out.rewind()?;
            out.write_all(&PREAMBLE)?;
            writeln!(out, "{header:0$}", DATA_OFFSET - PREAMBLE.len() - 1)?;
            out.into_inner()?.commit()
        };
        write().with_path(&path)
    }
}
