//! The text form of size formulas, such as `2 * n + min(past, 512) - 1`. Attributes store formulas as such strings.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::ParseError;
use super::cursor::{Cursor, ParseResult};
use super::literal::{format_comma_separated, format_name};
use crate::Size;
use crate::size::{Factor, Function};

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.terms().is_empty() {
            return f.write_str("0");
        }
        for (index, (factors, coefficient)) in self.terms().iter().rev().enumerate() {
            f.write_str([["", "-"], [" + ", " - "]][usize::from(index > 0)][usize::from(*coefficient < 0)])?;
            let has_number = factors.is_empty() || coefficient.unsigned_abs() != 1;
            if has_number {
                write!(f, "{}", coefficient.unsigned_abs())?;
            }
            for (index, factor) in factors.iter().enumerate() {
                f.write_str(if has_number || index > 0 { " * " } else { "" })?;
                match factor {
                    Factor::Symbol(symbol) => write!(f, "{}", format_name(symbol)),
                    Factor::Call(function, arguments) => {
                        write!(f, "{}({})", function.name(), format_comma_separated(arguments))
                    }
                }?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(super) fn read_size(cursor: &mut Cursor<'_>) -> ParseResult<Size> {
    let (mut terms, mut is_negative) = (Vec::new(), cursor.eat(b'-'));
    loop {
        let mut factors = vec![read_factor(cursor)?];
        while cursor.eat(b'*') {
            factors.push(read_factor(cursor)?);
        }
        let product = Size::reduce_balanced(&factors, |a, b| a * b);
        terms.push(if is_negative { -&product } else { product });
        is_negative = cursor.eat(b'-');
        if !is_negative && !cursor.eat(b'+') {
            return Ok(Size::reduce_balanced(&terms, |a, b| a + b));
        }
    }
}

fn read_factor(cursor: &mut Cursor<'_>) -> ParseResult<Size> {
    let start = cursor.offset();
    if cursor.peek().is_some_and(|byte| byte.is_ascii_digit()) {
        let digits = cursor.parse_word("a number")?;
        return digits
            .parse()
            .map(Size::from_constant)
            .map_err(|_| cursor.make_error_at(start, "this is not a number"));
    }
    let word = cursor.parse_name("a size")?;
    if cursor.peek() != Some(b'(') {
        return Ok(Size::symbol(&word));
    }
    let arguments = cursor.parse_nested(|cursor| cursor.parse_list(b"()", read_size))?;
    let function = Function::ALL.into_iter().find(|function| function.name() == word);
    let reason = format_args!("there is no function `{word}` of {} sizes", arguments.len());
    function.and_then(|function| function.apply(&arguments)).ok_or_else(|| cursor.make_error_at(start, reason))
}

impl FromStr for Size {
    type Err = ParseError;

    fn from_str(text: &str) -> ParseResult<Self> {
        let cursor = &mut Cursor::new(text);
        let size = read_size(cursor)?;
        if cursor.peek().is_none() { Ok(size) } else { Err(cursor.make_expected_error("`+`, `-` or `*`")) }
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_string())
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
