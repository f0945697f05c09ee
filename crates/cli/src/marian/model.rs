//! Applies the options that select a model and configure its runtime.

use std::fs;

use anyhow::{Context, Result, bail};
use tolka::{Builder, Device, Precision};

use super::config::Config;
use super::flag::FlagRole;
use super::{UsageError, outputs};
use crate::print_message;
use crate::runtime::{MAX_BATCH_SIZE, MAX_THREADS};

/// Creates a builder for the models that `option` lists. `new_builder` is a constructor such as `Translator::builder`.
pub fn create_builder<S: Default>(
    config: &Config,
    option: &str,
    new_builder: impl FnOnce(String) -> Builder<S>,
) -> Result<Builder<S>> {
    let models = config.get_required_list(option)?;
    // A mistyped path must not be interpreted as a hub name to download.
    models.iter().try_for_each(|model| fs::metadata(model).map(drop).with_context(|| model.clone()))?;
    let builder =
        new_builder(models[0].clone()).ensemble(&models[1..]).options(config.collect_non_default(FlagRole::Model));
    let builder = builder.protect_from([outputs::get_destination(config)]);
    apply_runtime_options(
        config,
        builder.option("vocabs", config.get_required_list("vocabs")?).option("verbatim", true),
    )
}

/// Applies the thread count, batch size, device and precision.
pub fn apply_runtime_options<S: Default>(config: &Config, builder: Builder<S>) -> Result<Builder<S>> {
    let parse_bounded = |name: &str, max: usize| match config.parse_value::<usize>(name)? {
        value if value > max => {
            bail!(UsageError::for_option(name, format!("{value} exceeds the limit of {max}")))
        }
        value => Ok(value),
    };
    let thread_count =
        parse_bounded(if config.is_specified("threads") { "threads" } else { "cpu-threads" }, MAX_THREADS)?;
    let builder = builder.threads(thread_count).batch(parse_bounded("batch", MAX_BATCH_SIZE)?);
    Ok(select_device(config, builder)?.precision(select_precision(config)?))
}

/// Selects `--device` if it is specified, and otherwise the first of Marian's `--devices`, if that is available.
fn select_device<S: Default>(config: &Config, mut builder: Builder<S>) -> Result<Builder<S>> {
    if config.is_specified("device")
        || !config.is_specified("devices")
        || config.parse_value::<usize>("cpu-threads")? > 0
    {
        return Ok(builder.device(config.parse_value("device")?));
    }
    let devices = config.get_list("devices");
    let Some(Ok(first)) = devices.first().map(|id| id.parse()) else {
        bail!(UsageError::for_option("devices", "expected GPU indices"));
    };
    let notice = match builder.try_device(Device::Cuda(first)) {
        Ok(()) => (devices.len() > 1).then(|| format!("a process uses one GPU: cuda:{first}")),
        Err(error) => Some(format!("running on the CPU: {error}")),
    };
    notice
        .filter(|_| !config.is_enabled("quiet"))
        .into_iter()
        .for_each(|notice| print_message(format_args!("{notice}")));
    Ok(builder)
}

/// Returns the token count, including EOS, to which `--max-length-crop` truncates a text.
pub fn parse_crop_length(config: &Config) -> Result<Option<usize>> {
    match config.is_enabled("max-length-crop").then(|| config.parse_value("max-length")).transpose()? {
        Some(0) => bail!(UsageError::for_option("max-length", "it must be at least 1")),
        max_length => Ok(max_length),
    }
}

/// Selects the precision. tolka's own values take priority; otherwise it is the lowest that any Marian option requests.
fn select_precision(config: &Config) -> Result<Precision> {
    let is_half = match config.get_list("precision").first().map_or("float32", String::as_str) {
        "f32" => return Ok(Precision::F32),
        "bf16" => return Ok(Precision::Bf16),
        "int8" => return Ok(Precision::Int8),
        "float16" => true,
        "float32" => config.is_enabled("fp16"),
        _ => return Err(config.create_choice_error("precision", "float32, float16, f32, bf16 or int8")),
    };
    let gemm_type = if config.is_enabled("optimize") { config.get_string("gemm-type") } else { "float32".into() };
    match (&*config.get_string("gemm-precision"), &*gemm_type) {
        (gemm_precision, _) if gemm_precision.starts_with("int8") => Ok(Precision::Int8),
        ("float32" | "int16", "float32") if !is_half => Ok(Precision::F32),
        ("float32" | "int16", "float32" | "packed16") => Ok(Precision::Bf16),
        ("float32" | "int16", gemm_type) if gemm_type.starts_with("packed8") => Ok(Precision::Int8),
        ("float32" | "int16", _) => Err(config.create_choice_error("gemm-type", "float32, packed16 or packed8")),
        _ => Err(config.create_choice_error("gemm-precision", "float32, int16 or a form of int8")),
    }
}
