//! The extension module `tolka._native`. The public classes are in `tolka/*.py`, and pass their options to it as JSON.

mod array;
mod background;
mod error;
mod files;
mod fork;
mod graph;
mod memory;
mod model;
mod options;
mod response;
mod stream;
mod tasks;
mod training;

use pyo3::prelude::*;

/// The extension module of tolka.
#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::io::{self, Write};
    use std::panic::catch_unwind;

    use pyo3::prelude::*;
    use tolka::PlanCache;

    #[pymodule_export]
    use crate::{
        graph::Graph, memory::Memory, model::Model, stream::Stream, training::is_training_option, training::train,
    };

    /// The exit status of a Rust program that has panicked.
    const PANIC_EXIT_STATUS: u8 = 101;

    /// Runs a command line of `tolka`, and returns its exit status.
    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| {
            let status = catch_unwind(|| tolka_cli::run(arguments)).unwrap_or(PANIC_EXIT_STATUS);
            let _ = io::stdout().flush();
            status
        })
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        PlanCache::set_program(&module.filename()?.extract::<std::path::PathBuf>()?);
        crate::fork::register_hooks(module.py())?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
