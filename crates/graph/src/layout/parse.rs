use std::str::FromStr;

use super::{Dimension, Layout, MAX_RANK};

/// An error in parsing a layout.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("layout `{text}` is malformed at byte {offset}: {reason}")]
pub struct LayoutError {
    /// The complete input.
    pub text: String,
    /// The byte offset of the invalid name or bracket.
    pub offset: usize,
    /// The cause.
    pub reason: &'static str,
}

impl FromStr for Layout {
    type Err = LayoutError;

    fn from_str(text: &str) -> Result<Self, LayoutError> {
        let (mut dimensions, mut offset) = (Vec::new(), 0);
        while offset < text.len() {
            let token_length = parse_token(&text[offset..], &mut dimensions);
            offset += token_length.map_err(|reason| LayoutError { text: text.into(), offset, reason })?;
        }
        Ok(Self(dimensions))
    }
}

/// Parses the name, bracketed extension or whitespace at the start of `rest`, and returns its length in bytes.
fn parse_token(rest: &str, dimensions: &mut Vec<Dimension>) -> Result<usize, &'static str> {
    match char::from(rest.as_bytes()[0]) {
        ' ' | '\t' | '\0' => {}
        '[' => {
            let dimension = dimensions.last_mut().ok_or("an extension must follow a dimension")?;
            let end = rest.find(']').ok_or("the bracket is never closed")?;
            dimension.add_extension(&rest[1..end])?;
            return Ok(end + 1);
        }
        name if !name.is_ascii_alphabetic() && name != Dimension::ANY => return Err("a dimension is a letter or `*`"),
        _ if dimensions.len() == MAX_RANK => return Err("there are too many dimensions"),
        name => dimensions.push(Dimension::from_name(name)),
    }
    Ok(1)
}
