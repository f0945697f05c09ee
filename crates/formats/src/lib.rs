//! Model file formats for tolka. This crate uses no network.
//!
//! A [`Package`] reads the files of a directory or an archive by name, and [`Weights`] reads the tensors of one such
//! file. [`container`] is the format of tolka's own files.
//!
//! ```no_run
//! let package = tolka_formats::Package::open("t5-small".as_ref())?;
//! let embeddings = package.open_weights("model.safetensors")?.get("shared.weight")?;
//! # Ok::<(), tolka_formats::Error>(())
//! ```

mod archive;
pub mod config;
pub mod container;
mod error;
mod file;
mod gzip;
mod npy_writer;
mod output;
mod package;
mod shortlist;
mod weights;

pub use atomic_write_file::AtomicWriteFile as ReplacementFile;
pub use error::{Error, Result, WithPath};
pub use file::{has_extension, map_file, open_replacement, write_file};
pub use gzip::strip_gz_suffix;
pub use npy_writer::NpyWriter;
pub use output::{Output, OutputKind};
pub use package::Package;
pub use shortlist::{LexiconConfig, Shortlist};
pub use weights::shards::{INDEX_SUFFIX, ShardIndex};
pub use weights::{Packing, Weights, read_npy, write_npy, write_weights};
