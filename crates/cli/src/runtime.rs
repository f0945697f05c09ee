//! The flags of every command that runs a model.

use std::sync::Arc;

use clap::builder::RangedU64ValueParser;
use serde::{Deserialize, Deserializer, Serialize, de};
use tolka::{Builder, Device, Precision};
use tolka_formats::Output;

use crate::progress::DownloadBar;

pub const MAX_THREADS: usize = 1024;
pub const MAX_BATCH_SIZE: usize = 1 << 20;

/// The precision, thread count, batch size and device of a model. The Python package deserializes its keyword arguments
/// into this too.
#[derive(clap::Args, Default, Serialize, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Runtime", about = None, long_about = None)]
pub struct RuntimeArguments {
    /// Matmul precision. Layers with high quantization error use a higher one
    /// [default: int8 for translate and embed, bf16 for train, else f32]
    #[arg(long)]
    precision: Option<PrecisionArgument>,
    /// The number of compute threads [default: the cores available to this process]
    #[arg(long, value_name = "N", value_parser = create_range_parser(MAX_THREADS))]
    #[serde(deserialize_with = "deserialize_bounded::<MAX_THREADS, _>")]
    threads: Option<usize>,
    /// The maximum batch size in sequences, for inference or a training update [default: enough to saturate the device]
    #[arg(long, value_name = "N", value_parser = create_range_parser(MAX_BATCH_SIZE))]
    #[serde(deserialize_with = "deserialize_bounded::<MAX_BATCH_SIZE, _>")]
    batch: Option<usize>,
    /// The device that runs the model: cpu, cuda or cuda:N
    #[arg(long, default_value = "cpu")]
    device: Device,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum PrecisionArgument {
    F32,
    Bf16,
    Int8,
}

/// Returns a parser that accepts an integer from 1 to `max`.
pub fn create_range_parser(max: usize) -> RangedU64ValueParser<usize> {
    (1..=max as u64).into()
}

fn deserialize_bounded<'de, const MAX: usize, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<usize>, D::Error> {
    match Option::deserialize(deserializer)? {
        Some(value) if value > MAX => Err(de::Error::custom(format_args!("{value} exceeds the maximum of {MAX}"))),
        value => Ok(value),
    }
}

impl RuntimeArguments {
    pub(crate) fn get_precision(&self) -> Option<PrecisionArgument> {
        self.precision
    }

    /// Applies the flags for a command, whose standard output must not be redirected to a file of the model.
    pub(crate) fn configure<S: Default>(&self, builder: Builder<S>) -> Builder<S> {
        self.apply_to(builder).protect_from([Output::Stdout])
    }

    /// Applies the flags, and shows downloads on standard error.
    pub fn apply_to<S: Default>(&self, builder: Builder<S>) -> Builder<S> {
        let precision = self.precision.map(|argument| match argument {
            PrecisionArgument::F32 => Precision::F32,
            PrecisionArgument::Bf16 => Precision::Bf16,
            PrecisionArgument::Int8 => Precision::Int8,
        });
        let builder = builder.precision(precision).threads(self.threads).batch(self.batch).device(self.device);
        builder.progress(Arc::new(DownloadBar::new()))
    }
}
