//! Serializes a serde value to an [`Attribute`].

use serde::ser::{self, Error as _, Serialize};

use super::{Attribute, AttributeError, Attributes};

type SerializeResult<T = Attribute> = Result<T, AttributeError>;

pub(super) struct AttributeSerializer;

macro_rules! scalars {
    ($($method:ident($type:ty) => $make:expr),*) => {
        $(fn $method(self, value: $type) -> SerializeResult { Ok($make(value.into())) })*
    };
}

impl ser::Serializer for AttributeSerializer {
    type Ok = Attribute;
    type Error = AttributeError;
    type SerializeSeq = List;
    type SerializeTuple = List;
    type SerializeTupleStruct = List;
    type SerializeTupleVariant = List;
    type SerializeMap = Map;
    type SerializeStruct = Map;
    type SerializeStructVariant = Map;

    scalars! {
        serialize_bool(bool) => Attribute::Bool,
        serialize_i8(i8) => Attribute::Signed, serialize_u8(u8) => Attribute::Unsigned,
        serialize_i16(i16) => Attribute::Signed, serialize_u16(u16) => Attribute::Unsigned,
        serialize_i32(i32) => Attribute::Signed, serialize_u32(u32) => Attribute::Unsigned,
        serialize_i64(i64) => Attribute::Signed, serialize_u64(u64) => Attribute::Unsigned,
        serialize_char(char) => Attribute::String, serialize_str(&str) => Attribute::String
    }

    fn serialize_f32(self, value: f32) -> SerializeResult {
        Ok(value.into())
    }

    fn serialize_f64(self, value: f64) -> SerializeResult {
        Ok(value.into())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> SerializeResult {
        self.collect_seq(bytes)
    }

    fn serialize_none(self) -> SerializeResult {
        Ok(Attribute::None)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> SerializeResult {
        match value.serialize(self)? {
            Attribute::None => Err(AttributeError::custom("`Some(None)` would be read back as `None`")),
            serialized => Ok(serialized),
        }
    }

    fn serialize_unit(self) -> SerializeResult {
        Ok(Attribute::Map(Attributes::new()))
    }

    fn serialize_unit_struct(self, _: &str) -> SerializeResult {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> SerializeResult {
        Ok(variant.into())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> SerializeResult {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> SerializeResult {
        Ok(wrap_in_variant(Some(variant), value.serialize(self)?))
    }

    fn serialize_seq(self, _: Option<usize>) -> SerializeResult<List> {
        Ok(List::default())
    }

    fn serialize_tuple(self, _: usize) -> SerializeResult<List> {
        Ok(List::default())
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> SerializeResult<List> {
        Ok(List::default())
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &'static str, _: usize) -> SerializeResult<List> {
        Ok(List { variant: Some(variant), ..List::default() })
    }

    fn serialize_map(self, _: Option<usize>) -> SerializeResult<Map> {
        Ok(Map::default())
    }

    fn serialize_struct(self, _: &str, _: usize) -> SerializeResult<Map> {
        Ok(Map::default())
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &'static str, _: usize) -> SerializeResult<Map> {
        Ok(Map { variant: Some(variant), ..Map::default() })
    }
}

/// Wraps `data` in a map whose only key is `variant`, or returns it unchanged if `variant` is `None`.
fn wrap_in_variant(variant: Option<&str>, data: Attribute) -> Attribute {
    match variant {
        Some(variant) => Attribute::Map(Attributes::from_entry(variant, data)),
        None => data,
    }
}

#[derive(Default)]
pub(super) struct List {
    variant: Option<&'static str>,
    items: Vec<Attribute>,
}

macro_rules! lists {
    ($($trait:ident::$method:ident),*) => {$(
        impl ser::$trait for List {
            type Ok = Attribute;
            type Error = AttributeError;

            fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> SerializeResult<()> {
                item.serialize(AttributeSerializer).map(|item| self.items.push(item))
            }

            fn end(self) -> SerializeResult {
                Ok(wrap_in_variant(self.variant, Attribute::List(self.items)))
            }
        }
    )*};
}
lists! {
    SerializeSeq::serialize_element, SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field, SerializeTupleVariant::serialize_field
}

#[derive(Default)]
pub(super) struct Map {
    variant: Option<&'static str>,
    entries: Attributes,
    next_name: String,
}

impl Map {
    fn insert_entry(&mut self, name: String, value: &(impl Serialize + ?Sized)) -> SerializeResult<()> {
        let value = value.serialize(AttributeSerializer).map_err(|error| error.with_parent(&name))?;
        self.entries.insert(name, value)
    }
}

impl ser::SerializeMap for Map {
    type Ok = Attribute;
    type Error = AttributeError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> SerializeResult<()> {
        let Attribute::String(name) = key.serialize(AttributeSerializer)? else {
            return Err(AttributeError::custom("a map's keys must be strings"));
        };
        self.next_name = name;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> SerializeResult<()> {
        let name = std::mem::take(&mut self.next_name);
        self.insert_entry(name, value)
    }

    fn end(self) -> SerializeResult {
        Ok(wrap_in_variant(self.variant, Attribute::Map(self.entries)))
    }
}

macro_rules! structs {
    ($($trait:ident),*) => {$(
        impl ser::$trait for Map {
            type Ok = Attribute;
            type Error = AttributeError;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> SerializeResult<()> {
                self.insert_entry(name.into(), value)
            }

            fn end(self) -> SerializeResult {
                ser::SerializeMap::end(self)
            }
        }
    )*};
}
structs!(SerializeStruct, SerializeStructVariant);
