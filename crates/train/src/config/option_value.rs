//! Parses the value of one of Marian's options. Each error names the option's key.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::counters::Interval;
use crate::{Error, Result};

pub(super) const NON_NEGATIVE: RangeInclusive<f64> = 0.0..=f32::MAX as f64;

/// An option that is set.
pub(super) struct OptionValue {
    pub key: &'static str,
    pub value: Value,
}

impl OptionValue {
    pub fn create_error(&self, cause: impl Display) -> Error {
        Error::invalid_option(self.key, cause)
    }

    /// Deserializes the value. As in Marian, a number or a boolean may be quoted.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let parse_quoted = || serde_json::from_str(self.value.as_str()?).ok();
        T::deserialize(&self.value).or_else(|cause| parse_quoted().ok_or_else(|| self.create_error(cause)))
    }

    /// Parses an integer from 1 to `max`.
    pub fn parse_count(&self, max: usize) -> Result<usize> {
        match self.parse()? {
            count if (1..=max).contains(&count) => Ok(count),
            count => Err(self.create_error(format!("{count} is not between 1 and {max}"))),
        }
    }

    /// Parses a list of numbers within `range`. As in Marian, `true` is 1.
    pub fn parse_numbers(&self, range: RangeInclusive<f64>) -> Result<Vec<f64>> {
        let (min, max) = (range.start(), range.end());
        let bounds = if range == NON_NEGATIVE { "of at least 0".into() } else { format!("from {min} to {max}") };
        let parse_item = |item: &Value| {
            let number = item.as_bool().map(f64::from).or_else(|| format_scalar(item).parse().ok());
            let create_error = || self.create_error(format!("{item} is not a number {bounds}"));
            number.filter(|number| range.contains(number)).ok_or_else(create_error)
        };
        self.as_list().iter().map(parse_item).collect()
    }

    pub fn parse_number(&self, range: RangeInclusive<f64>) -> Result<f64> {
        self.take_first(self.parse_numbers(range)?)
    }

    pub fn parse_non_negative(&self) -> Result<f64> {
        self.parse_number(NON_NEGATIVE)
    }

    /// Parses a list of scalars as strings. Empty strings are omitted.
    pub fn parse_strings(&self) -> Result<Vec<String>> {
        Ok(self.as_list().iter().map(format_scalar).filter(|text| !text.is_empty()).collect())
    }

    /// Joins a list of scalars with spaces. The result is `None` if it would be empty.
    pub fn parse_optional_string(&self) -> Result<Option<String>> {
        Ok(Some(self.parse_strings()?.join(" ")).filter(|text| !text.is_empty()))
    }

    pub fn parse_paths(&self) -> Result<Vec<PathBuf>> {
        Ok(self.parse_strings()?.into_iter().map(PathBuf::from).collect())
    }

    pub fn parse_optional_path(&self) -> Result<Option<PathBuf>> {
        Ok(self.parse_paths()?.pop())
    }

    /// Parses a list of intervals, whose items may also be separated by commas.
    pub fn parse_intervals(&self) -> Result<Vec<Interval>> {
        let texts: Vec<_> = self.as_list().iter().map(format_scalar).collect();
        let parse_item = |text: &str| {
            Interval::parse(text.trim()).ok_or_else(|| {
                self.create_error(format!("{text:?} is not a non-negative integer followed by u, t or e"))
            })
        };
        texts.iter().flat_map(|text| text.split(',')).map(parse_item).collect()
    }

    pub fn parse_interval(&self) -> Result<Interval> {
        self.take_first(self.parse_intervals()?)
    }

    /// Returns the value in `choices` that the option names.
    pub fn parse_choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        self.find_choice(&self.parse::<String>()?, choices)
    }

    /// Returns the value of `name` in `choices`.
    pub fn find_choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let create_error = || {
            let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
            self.create_error(format!("{name:?} is not one of {}", names.join(", ")))
        };
        Ok(choices.iter().find(|choice| choice.0 == name).ok_or_else(create_error)?.1)
    }

    /// A scalar is a list of one item.
    fn as_list(&self) -> &[Value] {
        self.value.as_array().map_or(std::slice::from_ref(&self.value), Vec::as_slice)
    }

    fn take_first<T>(&self, items: Vec<T>) -> Result<T> {
        items.into_iter().next().ok_or_else(|| self.create_error("expected a value, not an empty list"))
    }
}

/// Formats a scalar as it would appear on a command line.
fn format_scalar(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
