//! A loaded model for any task.

use std::path::PathBuf;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use tolka::fork::ForkGuard;
use tolka::{AnyTranslator, Classifier, Embedder, Format, Generator};

use crate::files;
use crate::options::Keywords;
use crate::stream::Stream;
use crate::tasks::{ConfiguredScorer, LoadModel, ModelNames, TaskModel};

/// A loaded model, with the default options of its calls.
#[pyclass(frozen, module = "tolka._native")]
pub struct Model(Box<dyn TaskModel>);

#[pymethods]
impl Model {
    /// Downloads and compiles `model` unless it is cached. `options` is a JSON object.
    #[new]
    fn new(py: Python<'_>, task: &str, model: ModelNames, options: &str) -> PyResult<Self> {
        let keywords = Keywords::parse(options)?;
        match (task, model) {
            ("translate", names) => load_model::<AnyTranslator>(py, names, keywords),
            ("generate", ModelNames::Single(name)) => load_model::<Generator>(py, name, keywords),
            ("score", ModelNames::Single(name)) => load_model::<ConfiguredScorer>(py, name, keywords),
            ("embed", ModelNames::Single(name)) => load_model::<Embedder>(py, name, keywords),
            ("classify", ModelNames::Single(name)) => load_model::<Classifier>(py, name, keywords),
            _ => Err(PyTypeError::new_err(format!("cannot {task} with a list of models"))),
        }
    }

    /// The model's metadata, as JSON.
    fn get_metadata(&self) -> String {
        self.0.get_metadata().to_string()
    }

    /// Creates the stream of one call, whose `options` override the model's.
    fn create_stream(&self, py: Python<'_>, options: &str, details: bool) -> PyResult<Stream> {
        py.detach(|| {
            let _fork_guard = ForkGuard::acquire();
            self.0.create_stream(Keywords::parse(options)?, details).map(Stream::new)
        })
    }

    /// Translates a file, and returns the messages of its warnings. `options` override the model's.
    fn translate_file(
        &self,
        py: Python<'_>,
        paths: [PathBuf; 2],
        encoding: Option<&str>,
        options: &str,
    ) -> PyResult<Vec<String>> {
        let encoding = encoding.map(str::parse).transpose();
        let encoding = encoding.map_err(|cause| PyValueError::new_err(format!("`encoding`: {cause}")))?;
        let keywords = Keywords::parse(options)?;
        // Unlike the default, an explicit `text` disables detection.
        let format = keywords.has_value("format", "text").then_some(Format::Text);
        let stream = py.detach(|| {
            let _fork_guard = ForkGuard::acquire();
            self.0.create_file_stream(keywords)
        })?;
        files::translate_file(py, stream, [&paths[0], &paths[1]], format, encoding)
    }
}

fn load_model<M: TaskModel + LoadModel + 'static>(
    py: Python<'_>,
    model: M::ModelNames,
    keywords: Keywords,
) -> PyResult<Model> {
    Ok(Model(Box::new(M::load(py, model, keywords)?)))
}
