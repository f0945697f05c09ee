//! A model's settings, gathered from one or more files. Every error names the file and the key.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{Error, Result};

/// An upper bound on any width, head count or length.
pub const MAX_SIZE: usize = 1 << 20;
/// An upper bound on any layer count.
pub const MAX_LAYERS: usize = 1024;

/// The keys and values of one file.
pub type Table = Map<String, Value>;

/// Tables in order of priority. A null counts as absent.
#[derive(Clone)]
pub struct Settings(Vec<(PathBuf, Table)>);

impl Settings {
    /// The settings of one file.
    pub fn new(path: PathBuf, table: Table) -> Self {
        Self(vec![(path, table)])
    }

    /// Uses `fallback` for the keys that these settings lack.
    pub fn with_fallback(mut self, fallback: &Self) -> Self {
        self.0.extend_from_slice(&fallback.0);
        self
    }

    /// Gives `overrides` priority over these settings. An error for a missing key still names this file.
    pub fn with_overrides(self, overrides: &Self) -> Self {
        Self::new(self.0[0].0.clone(), Table::new()).with_fallback(overrides).with_fallback(&self)
    }

    /// Returns the path of the file that sets `key`, or else of the first file.
    pub fn get_path(&self, key: &str) -> &Path {
        self.find_entry(key).map_or(&self.0[0].0, |(path, _)| path)
    }

    /// Returns the unconverted value of `key`.
    pub fn get_raw(&self, key: &str) -> Option<&Value> {
        self.find_entry(key).map(|(_, value)| value)
    }

    /// Reads an optional setting. As in Marian, a number or a boolean may be quoted.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let unquoted = |value: &Value| serde_json::from_str(value.as_str()?).ok();
        let read = |value| T::deserialize(value).or_else(|error| unquoted(value).ok_or(error));
        self.get_raw(key).map(read).transpose().map_err(|error| self.make_invalid_error(key, error))
    }

    /// Reads a required setting.
    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.make_invalid_error(key, "the setting is missing"))
    }

    /// Reads a boolean that defaults to false.
    pub fn get_flag(&self, key: &str) -> Result<bool> {
        Ok(self.get(key)?.unwrap_or(false))
    }

    /// Reads a string.
    pub fn get_string(&self, key: &str, default: &str) -> Result<String> {
        Ok(self.get(key)?.unwrap_or_else(|| default.into()))
    }

    /// Reads a list. A scalar is read as a list of one item.
    pub fn get_list<T: DeserializeOwned>(&self, key: &str) -> Result<Vec<T>> {
        match self.get_raw(key) {
            Some(Value::Array(_)) => self.require(key),
            _ => Ok(self.get(key)?.into_iter().collect()),
        }
    }

    /// Reads a finite number.
    pub fn get_f32(&self, key: &str, default: f32) -> Result<f32> {
        let number = self.get(key)?.unwrap_or(default);
        if number.is_finite() { Ok(number) } else { Err(self.make_invalid_error(key, "the number is too large")) }
    }

    /// Reads a number above zero.
    pub fn get_positive_f32(&self, key: &str, default: f32) -> Result<f32> {
        let number = self.get_f32(key, default)?;
        if number > 0.0 { Ok(number) } else { Err(self.make_invalid_error(key, format!("{number} is not positive"))) }
    }

    /// Reads an integer from 1 to `limit`.
    pub fn get_count(&self, key: &str, default: usize, limit: usize) -> Result<usize> {
        match self.get(key)?.unwrap_or(default) {
            count if (1..=limit).contains(&count) => Ok(count),
            count => Err(self.make_invalid_error(key, format!("{count} is not between 1 and {limit}"))),
        }
    }

    /// Reads a width or a length.
    pub fn size(&self, key: &str, default: usize) -> Result<usize> {
        self.get_count(key, default, MAX_SIZE)
    }

    /// Reads a number of attention heads, which must divide `width`.
    pub fn get_head_count(&self, key: &str, default: usize, width: usize) -> Result<usize> {
        match self.size(key, default)? {
            head_count if width.is_multiple_of(head_count) => Ok(head_count),
            head_count => {
                Err(self.make_invalid_error(key, format!("{head_count} heads do not divide the width of {width}")))
            }
        }
    }

    /// Rejects any of `keys` whose value is not false, zero or empty.
    pub fn reject_enabled(&self, keys: &[&str]) -> Result<()> {
        let is_disabled = |value: &Value| match value {
            Value::Array(items) => items.is_empty(),
            Value::Object(items) => items.is_empty(),
            _ => *value == false || *value == 0.0 || *value == "",
        };
        keys.iter().try_for_each(|key| self.reject_unless(key, is_disabled))
    }

    /// Rejects `key` if it is set and its value fails `predicate`.
    pub fn reject_unless(&self, key: &str, predicate: impl Fn(&Value) -> bool) -> Result<()> {
        if self.get_raw(key).is_none_or(predicate) { Ok(()) } else { Err(self.make_unsupported_error(key)) }
    }

    /// Returns the error for an invalid value of `key`.
    pub fn make_invalid_error(&self, key: &str, cause: impl Display) -> Error {
        Error::invalid(self.get_path(key), format!("`{key}`: {cause}"))
    }

    /// Returns the error for a value of `key` that tolka does not support.
    pub fn make_unsupported_error(&self, key: &str) -> Error {
        Error::unsupported(self.get_path(key), format!("`{key}: {}`", self.get_raw(key).unwrap_or(&Value::Null)))
    }

    fn find_entry(&self, key: &str) -> Option<(&Path, &Value)> {
        self.0.iter().find_map(|(path, table)| Some((&**path, table.get(key).filter(|value| !value.is_null())?)))
    }
}
