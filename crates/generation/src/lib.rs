//! [`GenerationConfig`]: the search options that model files and callers set, and that the search reads.
//!
//! To add an option:
//!
//! 1. Add a row to [`with_generation_options!`] in `options.rs`, with a getter for its default and a check of its range
//!    if it needs them. The row becomes a field of [`GenerationConfig`] and of `tolka::Options`, a JSON key, a flag of
//!    the command and a keyword argument in Python.
//! 2. Read it in the `search` crate.
//! 3. Declare its type for Python's type checkers, in `crates/python/tolka/options.py`.

mod config;
mod options;

pub use config::{BeamRefill, GenerationConfig};
pub use options::{ConfigError, DEFAULT_MAX_LENGTH_FACTOR, MAX_BEAM};
pub use tolka_graph::ops::Sampling;
