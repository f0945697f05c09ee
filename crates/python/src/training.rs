//! Trains on a background thread, and forwards each event to the Python thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::prelude::*;
use tolka_cli::{TrainCommand, TrainingProgressBar};

use crate::background::BackgroundTask;
use crate::error::to_exception;
use crate::options::Keywords;
use crate::response::to_json;

/// Whether Marian's training has an option of this name.
#[pyfunction]
pub fn is_training_option(name: &str) -> bool {
    tolka_cli::is_training_option(name)
}

/// Trains as `tolka train` does. `observer` is called with each event as JSON, and the result is JSON too.
#[pyfunction]
pub fn train(py: Python<'_>, options: &str, observer: &Bound<'_, PyAny>, progress: bool) -> PyResult<String> {
    let mut keywords = Keywords::parse(options)?;
    let builder = keywords.take(&TrainCommand::default())?.into_builder();
    let builder = keywords.configure_builder(builder)?;
    keywords.finish()?;

    let [stop, has_started] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
    let started = has_started.clone();
    let builder = builder.stop(stop.clone()).on_start(move || started.store(true, Ordering::Relaxed));
    let mut training = BackgroundTask::spawn(move |events| {
        let bar = progress.then(|| Arc::new(TrainingProgressBar::default()));
        let observer_bar = bar.clone();
        let builder = builder.observer(move |event| {
            observer_bar.iter().for_each(|bar| bar.show_event(event));
            let _ = events.send(to_json(event));
        });
        let outcome = builder.build().and_then(|trainer| trainer.train());
        bar.iter().for_each(|bar| bar.clear());
        outcome
    })?;

    let mut observe = || {
        while let Some(event) = training.receive_message(py)? {
            observer.call1((event,))?;
        }
        Ok(())
    };
    if let Err(interruption) = observe() {
        stop.store(true, Ordering::Relaxed);
        // Until training starts there is no checkpoint to wait for.
        if has_started.load(Ordering::Relaxed) {
            training.join(py)?.map_err(to_exception)?;
        }
        return Err(interruption);
    }
    Ok(to_json(&training.join(py)?.map_err(to_exception)?))
}
