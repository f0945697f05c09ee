use std::fmt::Display;

use serde::de::{self, Expected, Unexpected};

/// An error in converting between a value and its attributes. The `name` of a nested attribute is `outer.inner`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum AttributeError {
    #[error("attribute `{name}` is missing")]
    MissingAttribute { name: String },
    #[error("there is no attribute `{name}`")]
    UnknownAttribute { name: String },
    #[error("attribute `{name}` is given twice")]
    DuplicateAttribute { name: String },
    #[error("attribute `{name}` should be {expected}, but is {found}")]
    WrongKind { name: String, expected: String, found: String },
    #[error("attribute `{name}` is {found}, which is out of range for {expected}")]
    OutOfRange { name: String, expected: String, found: String },
    #[error("attribute `{name}` is `{found}`, which is not one of {}", valid.join(", "))]
    UnknownEnumName { name: String, found: String, valid: &'static [&'static str] },
    /// A custom `Serialize` or `Deserialize` implementation returned an error.
    #[error("{reason}{}", if name.is_empty() { String::new() } else { format!(", in attribute `{name}`") })]
    Invalid { name: String, reason: String },
}

impl AttributeError {
    /// Prefixes the attribute name with `outer`, the name of the enclosing attribute.
    pub(super) fn with_parent(mut self, outer: &str) -> Self {
        let (Self::MissingAttribute { name }
        | Self::UnknownAttribute { name }
        | Self::DuplicateAttribute { name }
        | Self::WrongKind { name, .. }
        | Self::OutOfRange { name, .. }
        | Self::UnknownEnumName { name, .. }
        | Self::Invalid { name, .. }) = &mut self;
        *name = if name.is_empty() { outer.into() } else { format!("{outer}.{name}") };
        self
    }
}

impl serde::ser::Error for AttributeError {
    fn custom<T: Display>(reason: T) -> Self {
        Self::Invalid { name: String::new(), reason: reason.to_string() }
    }
}

impl de::Error for AttributeError {
    fn custom<T: Display>(reason: T) -> Self {
        serde::ser::Error::custom(reason)
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::WrongKind { name: String::new(), expected: expected.to_string(), found: found.to_string() }
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::OutOfRange { name: String::new(), expected: expected.to_string(), found: found.to_string() }
    }

    fn unknown_variant(found: &str, valid: &'static [&'static str]) -> Self {
        Self::UnknownEnumName { name: String::new(), found: found.into(), valid }
    }

    fn unknown_field(name: &str, _: &'static [&'static str]) -> Self {
        Self::UnknownAttribute { name: name.into() }
    }

    fn missing_field(name: &'static str) -> Self {
        Self::MissingAttribute { name: name.into() }
    }

    fn duplicate_field(name: &'static str) -> Self {
        Self::DuplicateAttribute { name: name.into() }
    }
}
