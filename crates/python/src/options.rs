//! Reads keyword arguments into the serde types that hold tolka's options.

use std::num::NonZeroUsize;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tolka::Builder;
use tolka_cli::RuntimeArguments;
use tolka_models::Table;

/// The keyword arguments that have not been consumed yet.
pub struct Keywords {
    remaining: Table,
    /// The names of all valid options so far, for error messages.
    known_names: Vec<String>,
    parsed_count: usize,
}

/// The options of [`Builder`] that are not flags of [`RuntimeArguments`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ModelArguments {
    ensemble: Vec<String>,
    weights: Vec<f32>,
    model_options: Table,
}

impl Keywords {
    /// Parses a JSON object. A null, which is Python's `None`, selects the option's default.
    pub fn parse(json: &str) -> PyResult<Self> {
        let remaining: Table = serde_json::from_str(json).map_err(|error| PyValueError::new_err(error.to_string()))?;
        Ok(Self { remaining, known_names: Vec::new(), parsed_count: 0 })
    }

    pub fn is_empty(&self) -> bool {
        self.remaining.is_empty()
    }

    /// Whether the keyword `name` has not been consumed, and equals `value`.
    pub fn has_value(&self, name: &str, value: &str) -> bool {
        self.remaining.get(name).is_some_and(|actual| actual == value)
    }

    /// The number of values that have been consumed.
    pub fn parsed_count(&self) -> usize {
        self.parsed_count
    }

    /// Consumes the fields of `T`. A field without a keyword argument keeps its value in `base`.
    pub fn take<T: Serialize + DeserializeOwned>(&mut self, base: &T) -> PyResult<T> {
        let mut fields = to_table(base);
        let names: Vec<_> = fields.keys().cloned().collect();
        for name in &names {
            let Some(value) = self.remaining.remove(name).filter(|value| !value.is_null()) else { continue };
            // Each field is deserialized separately, because serde's message does not name the field.
            let single_field = Value::Object([(name.clone(), value.clone())].into_iter().collect());
            T::deserialize(&single_field).map_err(|error| create_option_error(name, &error))?;
            fields.insert(name.clone(), value);
            self.parsed_count += 1;
        }
        self.known_names.extend(names.into_iter().map(|name| if name == "from" { "from_".into() } else { name }));
        T::deserialize(Value::Object(fields)).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    /// Consumes `truncate`, which is a token count, or a boolean that enables truncation at the model's own limit.
    pub fn take_truncation(&mut self, base: Option<usize>) -> PyResult<Option<usize>> {
        match self.remaining.remove("truncate").unwrap_or_default() {
            Value::Null => Ok(base),
            Value::Bool(is_enabled) => Ok(is_enabled.then_some(usize::MAX)),
            number => NonZeroUsize::deserialize(number)
                .map(|max_tokens| Some(max_tokens.get()))
                .map_err(|error| create_option_error("truncate", &error)),
        }
    }

    /// Consumes the options that every builder has, and applies them to `builder`.
    pub fn configure_builder<S: Default>(&mut self, builder: Builder<S>) -> PyResult<Builder<S>> {
        let ModelArguments { ensemble, weights, model_options } = self.take(&ModelArguments::default())?;
        let builder = builder.ensemble(ensemble).weights(weights).options(model_options);
        Ok(self.take(&RuntimeArguments::default())?.apply_to(builder))
    }

    /// Rejects any remaining keyword argument.
    pub fn finish(mut self) -> PyResult<()> {
        self.known_names.sort();
        self.remaining.keys().next().map_or(Ok(()), |name| {
            let known = if self.known_names.is_empty() { "none".into() } else { self.known_names.join(", ") };
            Err(PyTypeError::new_err(format!("`{name}` is not an option here; the options are: {known}")))
        })
    }
}

/// Serializes the fields of a struct into a table.
fn to_table(fields: &impl Serialize) -> Table {
    match serde_json::to_value(fields) {
        Ok(Value::Object(table)) => table,
        _ => unreachable!("options are structs of plain values"),
    }
}

fn create_option_error(name: &str, error: &serde_json::Error) -> PyErr {
    const RUST_TYPES: [(&str, &str); 5] = [
        ("a nonzero usize", "a whole number from 1"),
        ("usize", "a whole number from 0"),
        ("u64", "a whole number from 0"),
        ("f32", "a number"),
        ("f64", "a number"),
    ];
    let replace_type_name = |cause: String, (rust, description)| {
        cause.replace(&format!("expected {rust}"), &format!("expected {description}"))
    };
    let cause = RUST_TYPES.into_iter().fold(error.to_string(), replace_type_name);
    let message = format!("option `{name}`: {cause}");
    if cause.starts_with("invalid type") { PyTypeError::new_err(message) } else { PyValueError::new_err(message) }
}
