//! Deserializes a serde value from an [`Attribute`].

use std::collections::btree_map;

use serde::de::value::{MapAccessDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess, Unexpected, Visitor};
use serde::forward_to_deserialize_any;

use super::{Attribute, AttributeError, Attributes, KIND};

type DeserializeResult<T> = Result<T, AttributeError>;
type Names = &'static [&'static str];

impl<'de> Deserializer<'de> for &Attribute {
    type Error = AttributeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> DeserializeResult<V::Value> {
        match self {
            Attribute::None => visitor.visit_none(),
            Attribute::Bool(value) => visitor.visit_bool(*value),
            Attribute::Signed(value) => visitor.visit_i64(*value),
            Attribute::Unsigned(value) => visitor.visit_u64(*value),
            Attribute::F32(bits) => visitor.visit_f32(f32::from_bits(*bits)),
            Attribute::F64(bits) => visitor.visit_f64(f64::from_bits(*bits)),
            Attribute::String(text) => visitor.visit_str(text),
            Attribute::List(items) => SeqDeserializer::new(items.iter()).deserialize_any(visitor),
            Attribute::Map(entries) => entries.deserialize_any(visitor),
        }
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> DeserializeResult<V::Value> {
        if let Attribute::F64(bits) = *self
            && let wide = f64::from_bits(bits)
            && wide.is_finite()
            && (wide as f32).is_infinite()
        {
            return Err(AttributeError::invalid_value(Unexpected::Float(wide), &visitor));
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> DeserializeResult<V::Value> {
        if *self == Attribute::None { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> DeserializeResult<V::Value> {
        match self {
            Attribute::Map(entries) => entries.deserialize_unit(visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> DeserializeResult<V::Value> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> DeserializeResult<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: Names, visitor: V) -> DeserializeResult<V::Value> {
        match self {
            Attribute::String(variant) => visitor.visit_enum(StrDeserializer::new(variant)),
            Attribute::Map(entries) if entries.0.len() == 1 => entries.visit_data_variant(visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    /// Serde ignores a value only when no field has its name, so this reports an unknown attribute.
    fn deserialize_ignored_any<V: Visitor<'de>>(self, _: V) -> DeserializeResult<V::Value> {
        Err(AttributeError::UnknownAttribute { name: String::new() })
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f64 char str string bytes byte_buf seq tuple tuple_struct map struct
        identifier
    }
}

impl IntoDeserializer<'_, AttributeError> for &Attribute {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl Attributes {
    fn access_entries(&self) -> EntryAccess<'_> {
        EntryAccess { remaining: self.0.iter(), current: None }
    }

    fn visit_data_variant<'de, V: Visitor<'de>>(&self, visitor: V) -> DeserializeResult<V::Value> {
        visitor.visit_enum(MapAccessDeserializer::new(self.access_entries()))
    }

    fn reject_unknown_names(&self, known: &[&str]) -> DeserializeResult<()> {
        let unknown = self.0.keys().find(|name| !known.contains(&name.as_str()));
        unknown.map_or(Ok(()), |name| Err(AttributeError::UnknownAttribute { name: name.clone() }))
    }
}

impl<'de> Deserializer<'de> for &Attributes {
    type Error = AttributeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> DeserializeResult<V::Value> {
        visitor.visit_map(self.access_entries())
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> DeserializeResult<V::Value> {
        self.reject_unknown_names(&[])?;
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> DeserializeResult<V::Value> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> DeserializeResult<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: Names,
        visitor: V,
    ) -> DeserializeResult<V::Value> {
        if self.0.len() == 1 && variants.iter().any(|variant| self.get(variant).is_some()) {
            return self.visit_data_variant(visitor);
        }
        self.reject_unknown_names(&[KIND])?;
        let kind = self.get(KIND).ok_or_else(|| AttributeError::missing_field(KIND))?;
        kind.deserialize_enum(name, variants, visitor).map_err(|error| error.with_parent(KIND))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option seq tuple tuple_struct map
        struct
        identifier ignored_any
    }
}

/// Yields the entries of a map, and adds the entry's name to any error from deserializing its value.
struct EntryAccess<'a> {
    remaining: btree_map::Iter<'a, String, Attribute>,
    current: Option<(&'a String, &'a Attribute)>,
}

impl<'de> MapAccess<'de> for EntryAccess<'_> {
    type Error = AttributeError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> DeserializeResult<Option<S::Value>> {
        self.current = self.remaining.next();
        self.current.map(|(name, _)| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> DeserializeResult<S::Value> {
        let (name, value) = self.current.take().expect("serde asks for a key before its value");
        seed.deserialize(value).map_err(|error| error.with_parent(name))
    }
}
