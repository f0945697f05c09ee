//! Translates one file. The call polls for one time slice at a time, and handles signals in between.

use std::path::Path;

use pyo3::prelude::*;
use tolka::fork::ForkGuard;
use tolka::{Encoding, FileStream, Format, SourceFile, TranslatedFile};
use tolka_formats::{Output, write_file};

use crate::background::POLL_INTERVAL;
use crate::error::to_exception;
use crate::response::describe_warnings;

/// Translates the file at `input` into `output`, and returns the messages of its warnings.
pub fn translate_file(
    py: Python<'_>,
    mut stream: FileStream,
    [input, output]: [&Path; 2],
    format: Option<Format>,
    encoding: Option<Encoding>,
) -> PyResult<Vec<String>> {
    let start = || {
        let _fork_guard = ForkGuard::acquire();
        Output::File(output.into()).check_inputs([input])?;
        stream.push(&SourceFile::open(input)?.format(format).encoding(encoding));
        Ok::<_, tolka::Error>(())
    };
    py.detach(start).map_err(to_exception)?;
    let mut poll = || {
        let _fork_guard = ForkGuard::acquire();
        stream.wait_for(POLL_INTERVAL).then(|| stream.pop())?
    };
    let result = loop {
        py.check_signals()?;
        if let Some(result) = py.detach(&mut poll) {
            break result;
        }
    };
    let TranslatedFile { bytes, format, details, .. } = result.map_err(to_exception)?;
    py.detach(|| write_file(output, &bytes)).map_err(to_exception)?;
    Ok(describe_warnings(&details, format))
}
