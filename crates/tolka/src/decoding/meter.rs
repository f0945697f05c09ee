//! Reports the memory of an output while it grows.

use std::fmt;
use std::sync::Arc;

use crate::{Error, Result};

type Rejection = Box<dyn std::error::Error + Send + Sync>;

/// A callback that receives the number of bytes by which the outputs of a call have grown.
///
/// A glossary or an n-best list can make an output many times larger than its input. A server uses this to keep the
/// outputs of all its requests within a budget.
#[derive(Clone)]
pub struct OutputMeter(Arc<dyn Fn(usize) -> Result<(), Rejection> + Send + Sync>);

impl OutputMeter {
    /// An error from `callback` ends the text with [`Error::OutputRejected`].
    pub fn new(callback: impl Fn(usize) -> Result<(), Rejection> + Send + Sync + 'static) -> Self {
        Self(Arc::new(callback))
    }
}

impl fmt::Debug for OutputMeter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OutputMeter")
    }
}

impl super::Options {
    /// Reports `bytes` of new output to the meter, if there is one.
    pub(crate) fn report_output_growth(&self, bytes: usize) -> Result<()> {
        let meter = self.output_meter.as_ref().filter(|_| bytes > 0);
        meter.map_or(Ok(()), |OutputMeter(callback)| callback(bytes).map_err(Error::OutputRejected))
    }
}
