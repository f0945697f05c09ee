//! Formatting and parsing of names, types, attributes and small tensors.

use std::fmt::{self, Display, from_fn};

use serde::Deserialize;
use serde::de::value::StrDeserializer;

use super::MAX_INLINE;
use super::cursor::{Cursor, ParseResult, is_word_byte};
use super::size::read_size;
use crate::attribute::{Attribute, Attributes};
use crate::{DType, Dim, Tensor, Type};

/// A NaN is written as this prefix and its bit pattern in 8 or 16 hexadecimal digits.
const NAN_PREFIX: &str = "nan0x";

pub(super) fn format_comma_separated(items: impl IntoIterator<Item = impl Display> + Clone) -> impl Display {
    from_fn(move |f| {
        let mut items = items.clone().into_iter().enumerate();
        items.try_for_each(|(index, item)| write!(f, "{}{item}", if index == 0 { "" } else { ", " }))
    })
}

pub(super) fn format_quoted(text: &str) -> impl Display {
    serde_json::Value::from(text)
}

/// Formats a name, with quotes only if necessary.
pub(super) fn format_name(text: &str) -> impl Display {
    let is_word = text.bytes().all(is_word_byte) && text.starts_with(|first: char| !first.is_ascii_digit());
    from_fn(move |f| if is_word { f.write_str(text) } else { format_quoted(text).fmt(f) })
}

pub(super) fn format_type(ty: &Type) -> impl Display {
    let dims = ty.dims.iter().map(|dim| {
        from_fn(move |f| match dim {
            Dim::Fixed(size) => write!(f, "{size}"),
            Dim::Symbolic(symbol) => write!(f, "{}", format_name(symbol)),
            Dim::Formula(size) => write!(f, "({size})"),
            Dim::Ragged(symbol) => write!(f, "~{}", format_name(symbol)),
            Dim::Batch(symbol) => write!(f, "@{}", format_name(symbol)),
            Dim::History(symbol) => write!(f, "^{}", format_name(symbol)),
        })
    });
    from_fn(move |f| write!(f, "{}[{}]", ty.dtype, format_comma_separated(dims.clone())))
}

pub(super) fn read_type(cursor: &mut Cursor<'_>) -> ParseResult<Type> {
    let start = cursor.offset();
    let dtype = DType::deserialize(StrDeserializer::<serde::de::value::Error>::new(cursor.parse_word("a type")?));
    let dtype = dtype.map_err(|error| cursor.make_error_at(start, error))?;
    let dims = cursor.parse_list(b"[]", |cursor| {
        if cursor.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            return cursor.parse_number("a size").map(Dim::Fixed);
        }
        if cursor.eat(b'(') {
            let size = read_size(cursor)?;
            return cursor.expect(b')').map(|()| size.to_dim());
        }
        let kind = match () {
            () if cursor.eat(b'~') => Dim::Ragged,
            () if cursor.eat(b'^') => Dim::History,
            () if cursor.eat(b'@') => Dim::Batch,
            () => Dim::Symbolic,
        };
        Ok(kind(cursor.parse_name("a dimension")?.into()))
    })?;
    Ok(Type { dtype, dims })
}

pub(super) fn format_attributes(attributes: &Attributes) -> impl Display {
    let entries = attributes.iter().map(|(key, value)| {
        from_fn(move |f| {
            write!(f, "{} = ", format_name(key))?;
            write_attribute(value, f)
        })
    });
    let entries: Vec<_> = entries.collect();
    from_fn(move |f| write!(f, "{{{}}}", format_comma_separated(&entries)))
}

fn write_attribute(attribute: &Attribute, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match *attribute {
        Attribute::None => f.write_str("none"),
        Attribute::Bool(value) => write!(f, "{value}"),
        Attribute::Signed(value) => write!(f, "{value:+}"),
        Attribute::Unsigned(value) => write!(f, "{value}"),
        Attribute::F32(bits) if f32::from_bits(bits).is_nan() => write!(f, "{NAN_PREFIX}{bits:08x}"),
        Attribute::F64(bits) if f64::from_bits(bits).is_nan() => write!(f, "{NAN_PREFIX}{bits:016x}"),
        Attribute::F32(bits) => {
            // Decimals are parsed as f64 and then narrowed. Double rounding changes a few shortest forms.
            let short = format!("{:?}", f32::from_bits(bits));
            let round_trips = short.parse::<f64>().is_ok_and(|wide| (wide as f32).to_bits() == bits);
            if round_trips { f.write_str(&short) } else { write!(f, "{:?}", f64::from(f32::from_bits(bits))) }
        }
        Attribute::F64(bits) => write!(f, "{:?}", f64::from_bits(bits)),
        Attribute::String(ref text) => write!(f, "{}", format_quoted(text)),
        Attribute::List(ref items) => {
            write!(f, "[{}]", format_comma_separated(items.iter().map(|item| from_fn(|f| write_attribute(item, f)))))
        }
        Attribute::Map(ref entries) => write!(f, "{}", format_attributes(entries)),
    }
}

pub(super) fn read_attributes(cursor: &mut Cursor<'_>) -> ParseResult<Attributes> {
    let mut attributes = Attributes::new();
    cursor.parse_list(b"{}", |cursor| {
        let (start, key) = (cursor.offset(), cursor.parse_name("an attribute's name")?);
        cursor.expect(b'=')?;
        attributes.insert(key, read_attribute(cursor)?).map_err(|error| cursor.make_error_at(start, error))
    })?;
    Ok(attributes)
}

fn read_attribute(cursor: &mut Cursor<'_>) -> ParseResult<Attribute> {
    match cursor.peek() {
        Some(b'"') => Ok(Attribute::String(cursor.parse_string()?.into())),
        Some(b'[') => cursor.parse_nested(|cursor| cursor.parse_list(b"[]", read_attribute)).map(Attribute::List),
        Some(b'{') => cursor.parse_nested(read_attributes).map(Attribute::Map),
        _ => {
            let (start, word) = (cursor.offset(), cursor.parse_numeral("a value")?);
            let reason = format_args!("`{word}` is not `none`, `true`, `false` or a 64-bit number");
            parse_scalar(word).ok_or_else(|| cursor.make_error_at(start, reason))
        }
    }
}

fn parse_scalar(word: &str) -> Option<Attribute> {
    let digits = word.strip_prefix(['+', '-']).unwrap_or(word);
    match (word, word.strip_prefix(NAN_PREFIX)) {
        ("none", _) => Some(Attribute::None),
        ("true" | "false", _) => Some(Attribute::Bool(word == "true")),
        (_, Some(bits)) if bits.len() == 8 => u32::from_str_radix(bits, 16).ok().map(Attribute::F32),
        (_, Some(bits)) => u64::from_str_radix(bits, 16).ok().map(Attribute::F64),
        _ if !digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            word.parse::<f64>().ok().filter(|value| value.is_finite() || digits == "inf").map(Attribute::from)
        }
        _ if digits == word => word.parse().ok().map(Attribute::Unsigned),
        _ => word.parse().ok().map(Attribute::Signed),
    }
}

/// Formats the elements of a small tensor, if they round-trip exactly through decimal text.
pub(super) fn format_elements(tensor: &Tensor) -> Option<String> {
    let dtype = tensor.dtype();
    if dtype == DType::Opaque || tensor.len() > MAX_INLINE {
        return None;
    }
    let has_nan = tensor.cast(DType::F64).as_slice::<f64>().iter().any(|value| value.is_nan());
    (!has_nan).then(|| match dtype {
        DType::F64 => format!("{:?}", tensor.as_slice::<f64>()),
        _ if dtype.is_float() => format!("{:?}", tensor.cast(DType::F32).as_slice::<f32>()),
        _ => format!("{:?}", tensor.cast(DType::I64).as_slice::<i64>()),
    })
}

pub(super) fn read_elements(cursor: &mut Cursor<'_>, ty: &Type) -> ParseResult<Tensor> {
    fn read_vector<T: crate::Element + std::str::FromStr>(
        cursor: &mut Cursor<'_>,
        description: &str,
    ) -> ParseResult<Tensor> {
        cursor
            .parse_list(b"[]", |cursor| cursor.parse_number::<T>(description))
            .map(|elements| Tensor::new([elements.len()], elements))
    }
    let start = cursor.offset();
    let wide = match ty.dtype {
        DType::Opaque => return Err(cursor.make_expected_error("`#` and the index of an opaque tensor")),
        DType::F64 => read_vector::<f64>(cursor, "a number"),
        dtype if dtype.is_float() => read_vector::<f32>(cursor, "a number"),
        _ => read_vector::<i64>(cursor, "an integer"),
    }?;
    let is_filled = |shape: &Vec<usize>| shape.iter().copied().try_fold(1, usize::checked_mul) == Some(wide.len());
    let Some(shape) = ty.fixed_shape().filter(is_filled) else {
        return Err(cursor.make_error_at(start, format_args!("{} elements do not make {ty}", wide.len())));
    };
    let tensor = wide.cast(ty.dtype);
    if !ty.dtype.is_float() && tensor.cast(DType::I64) != wide {
        return Err(cursor.make_error_at(start, format_args!("an element is out of range for {}", ty.dtype)));
    }
    Ok(tensor.into_shape(shape))
}
