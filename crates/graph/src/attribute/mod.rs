//! Attributes: an op's fields as plain data, for saving, loading, printing and comparing.
//!
//! Serde is the visitor, so one derive serves both directions.
//!
//! | Field | Attribute |
//! |---|---|
//! | `bool`, strings, integers, floats | the same, with integers widened to 64 bits |
//! | `None` | [`Attribute::None`] |
//! | vectors, arrays, tuples | [`Attribute::List`] |
//! | structs, maps with string keys | [`Attribute::Map`] |
//! | an enum's plain variant | its name |
//! | a variant with data | a map from its name to the data |

mod deserialize;
mod error;
mod serialize;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

pub use error::AttributeError;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The name of the only attribute of an op that is a fieldless enum. Its value is the variant's name.
const KIND: &str = "kind";

/// The value of one field. Floats are stored as bit patterns, so a NaN equals itself and 0.0 differs from -0.0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Attribute {
    None,
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    F32(u32),
    F64(u64),
    String(String),
    List(Vec<Attribute>),
    Map(Attributes),
}

impl From<f32> for Attribute {
    fn from(value: f32) -> Self {
        Self::F32(value.to_bits())
    }
}

impl From<f64> for Attribute {
    fn from(value: f64) -> Self {
        Self::F64(value.to_bits())
    }
}

impl From<&str> for Attribute {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

/// A map from names to attributes, sorted by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attributes(BTreeMap<String, Attribute>);

impl Attributes {
    /// Creates an empty map.
    pub fn new() -> Self {
        Self::default()
    }

    /// Inserts an attribute. Returns an error if `name` is already present.
    pub fn insert(&mut self, name: impl Into<String>, value: Attribute) -> Result<(), AttributeError> {
        match self.0.entry(name.into()) {
            Entry::Occupied(occupied) => Err(AttributeError::DuplicateAttribute { name: occupied.key().clone() }),
            Entry::Vacant(vacant) => {
                vacant.insert(value);
                Ok(())
            }
        }
    }

    /// Returns the attribute called `name`.
    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.0.get(name)
    }

    /// Returns the attribute called `name` for modification.
    pub fn get_mut(&mut self, name: &str) -> Option<&mut Attribute> {
        self.0.get_mut(name)
    }

    /// Removes and returns the attribute called `name`.
    pub fn remove(&mut self, name: &str) -> Option<Attribute> {
        self.0.remove(name)
    }

    /// Iterates over the names and values, sorted by name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Attribute)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// Whether the map is empty.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn from_entry(name: &str, value: Attribute) -> Self {
        Self([(name.into(), value)].into())
    }
}

/// Serializes the fields of a struct as attributes. A fieldless enum produces the single attribute `kind`.
pub fn to_attributes(value: &impl Serialize) -> Result<Attributes, AttributeError> {
    match value.serialize(serialize::AttributeSerializer)? {
        Attribute::Map(attributes) => Ok(attributes),
        variant @ Attribute::String(_) => Ok(Attributes::from_entry(KIND, variant)),
        _ => Err(serde::ser::Error::custom("only a struct with named fields or an enum has attributes")),
    }
}

/// Deserializes a value from `attributes`. Every attribute must be used, and every number must fit its field.
pub fn from_attributes<T: DeserializeOwned>(attributes: &Attributes) -> Result<T, AttributeError> {
    T::deserialize(attributes)
}
