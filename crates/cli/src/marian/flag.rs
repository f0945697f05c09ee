//! The declaration of one option in the option table.

use serde_json::Value;

/// An option. Its long name is also its key in a config file.
#[derive(Clone, Copy)]
pub struct Flag {
    pub name: &'static str,
    pub short: Option<char>,
    pub kind: ValueKind,
    pub is_list: bool,
    /// The default value. The elements of a list are separated by spaces, as in `implicit_value`.
    pub default: &'static str,
    /// The value that is used if the flag is specified without one.
    pub implicit_value: Option<&'static str>,
    /// The number of leading elements that are paths.
    pub path_count: usize,
    pub help: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ValueKind {
    Switch,
    Integer,
    Float,
    String,
}

/// The reason why the value of an option is rejected.
#[derive(Debug, thiserror::Error)]
pub enum InvalidValue {
    #[error("it takes one value, not {0}")]
    Count(usize),
    #[error("expected {expected}, not {item:?}")]
    Syntax { expected: &'static str, item: String },
    #[error("expected a value or a list of values")]
    Nested,
}

/// Options that share a help heading and a role.
pub struct FlagGroup {
    pub title: &'static str,
    pub role: FlagRole,
    pub flags: &'static [Flag],
}

#[derive(Clone, Copy, PartialEq)]
pub enum FlagRole {
    /// Marian's options that the command reads, or that do not affect results.
    Standard,
    /// Like `Standard`, but unknown to Marian, so they are dumped only if specified.
    Extension,
    /// Options that are passed to the model factory.
    Model,
    /// Options that would change results and are not supported, so only their defaults are accepted.
    Unsupported,
}

pub const fn switch(name: &'static str) -> Flag {
    Flag { kind: ValueKind::Switch, implicit_value: Some("true"), ..string(name, "false") }
}

pub const fn integer(name: &'static str, default: &'static str) -> Flag {
    Flag { kind: ValueKind::Integer, ..string(name, default) }
}

pub const fn float(name: &'static str, default: &'static str) -> Flag {
    Flag { kind: ValueKind::Float, ..string(name, default) }
}

pub const fn string(name: &'static str, default: &'static str) -> Flag {
    Flag {
        name,
        short: None,
        kind: ValueKind::String,
        is_list: false,
        default,
        implicit_value: None,
        path_count: 0,
        help: "",
    }
}

pub const fn path(name: &'static str, default: &'static str) -> Flag {
    Flag { path_count: usize::MAX, ..string(name, default) }
}

impl Flag {
    pub const fn short(self, letter: char) -> Self {
        Self { short: Some(letter), ..self }
    }

    pub const fn list(self) -> Self {
        Self { is_list: true, ..self }
    }

    /// Makes the option a list whose first element is a path, followed by its arguments.
    pub const fn with_arguments(self) -> Self {
        Self { is_list: true, path_count: 1, ..self }
    }

    pub const fn implicit_value(self, value: &'static str) -> Self {
        Self { implicit_value: Some(value), ..self }
    }

    pub const fn default(self, default: &'static str) -> Self {
        Self { default, ..self }
    }

    pub const fn help(self, help: &'static str) -> Self {
        Self { help, ..self }
    }

    /// Splits `text`, which is the default or the implicit value, into elements.
    pub fn split_items(&self, text: &str) -> Vec<String> {
        if self.is_list { text.split_whitespace().map(String::from).collect() } else { vec![text.into()] }
    }

    /// Validates `items`, and converts booleans and numbers to their canonical form.
    pub fn normalize(&self, items: Vec<String>) -> Result<Vec<String>, InvalidValue> {
        if !self.is_list && items.len() != 1 {
            return Err(InvalidValue::Count(items.len()));
        }
        items.into_iter().map(|item| self.kind.normalize(item)).collect()
    }

    /// Converts normalized `items` to the JSON value that the model factory takes.
    pub fn convert_to_json(&self, items: &[String]) -> Value {
        let value = |item: &String| match self.kind {
            ValueKind::String => Value::from(item.as_str()),
            _ => item.parse().expect("normalized switches and numbers are JSON"),
        };
        if self.is_list { items.iter().map(value).collect() } else { value(&items[0]) }
    }
}

impl ValueKind {
    fn normalize(self, item: String) -> Result<String, InvalidValue> {
        let (normalized, expected) = match (self, &*item.to_lowercase()) {
            (Self::String, _) => return Ok(item),
            (Self::Switch, "true" | "yes" | "y" | "on" | "1") => return Ok("true".into()),
            (Self::Switch, "false" | "no" | "n" | "off" | "0") => return Ok("false".into()),
            (Self::Switch, _) => (None, "true or false"),
            (Self::Integer, text) => {
                (text.parse::<u64>().ok().map(|count| count.to_string()), "a non-negative integer")
            }
            // Some numeric options used to be booleans, and old config files still have such values.
            (Self::Float, "true") => return Ok("1".into()),
            (Self::Float, "false") => return Ok("0".into()),
            (Self::Float, text) => {
                // Without an exponent, a large value would be parsed back as an integer and overflow.
                let format_float =
                    |value: f32| if value.abs() < 1e18 { value.to_string() } else { format!("{value:e}") };
                (text.parse::<f32>().ok().filter(|n| n.is_finite()).map(format_float), "a number")
            }
        };
        normalized.ok_or(InvalidValue::Syntax { expected, item })
    }
}
