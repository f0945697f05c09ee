use std::fmt;

use super::LayoutError;

const ALIGNMENT_KEY: &str = "a=";

/// One dimension of a [`Layout`](super::Layout): its name and its extensions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dimension {
    name: char,
    /// The text inside each pair of brackets. All are valid, and at most one is an alignment.
    extensions: Vec<String>,
}

impl Dimension {
    /// The wildcard, which matches every name.
    pub const ANY: char = '*';

    pub(super) const fn from_name(name: char) -> Self {
        Self { name, extensions: Vec::new() }
    }

    /// An ASCII letter, or [`ANY`](Self::ANY).
    pub fn name(&self) -> char {
        self.name
    }

    /// Whether it is a wildcard without extensions.
    pub fn is_any(&self) -> bool {
        self.name == Self::ANY && self.extensions.is_empty()
    }

    /// Its stride in bytes must be a multiple of this.
    pub fn alignment(&self) -> usize {
        self.attribute(ALIGNMENT_KEY).map_or(1, |bytes| bytes.parse().expect("it was checked when it was added"))
    }

    /// Sets the attribute `a=`.
    pub fn set_alignment(&mut self, bytes: usize) -> Result<(), LayoutError> {
        self.set_attribute(ALIGNMENT_KEY, &bytes.to_string())
    }

    /// The value of the extension with exactly this key. A key includes its separator: those of `[a=4]`, `[answer:42]`
    /// and `[answer:q=42]` are `a=`, `answer:` and `answer:q=`.
    pub fn attribute(&self, key: &str) -> Option<&str> {
        self.extensions.iter().find(|extension| extract_key(extension) == key).map(|extension| &extension[key.len()..])
    }

    /// Removes any extension with this `key`, and appends the new one.
    pub fn set_attribute(&mut self, key: &str, value: &str) -> Result<(), LayoutError> {
        let extension = format!("{key}{value}");
        let make_error = |reason| LayoutError { text: extension.clone(), offset: 0, reason };
        if extract_key(&extension) != key || extension.contains(']') {
            return Err(make_error("the key and value do not round-trip through the parser"));
        }
        let mut changed = self.clone();
        changed.extensions.retain(|old| extract_key(old) != key);
        changed.add_extension(&extension).map_err(make_error)?;
        *self = changed;
        Ok(())
    }

    /// Iterates over the backend-specific extensions, `namespace:text`, in order.
    pub fn custom_extensions(&self) -> impl Iterator<Item = &str> {
        self.extensions.iter().map(String::as_str).filter(|extension| extension.contains(':'))
    }

    /// Validates and appends `extension`, the text inside a pair of brackets.
    pub(super) fn add_extension(&mut self, extension: &str) -> Result<(), &'static str> {
        if !extension.contains(':') {
            let digits = extension.strip_prefix(ALIGNMENT_KEY).ok_or("an extension is `a=N` or `namespace:text`")?;
            if digits.starts_with('+') || !matches!(digits.parse::<usize>(), Ok(1..)) {
                return Err("an alignment must be a positive decimal number that fits in usize");
            }
            if self.attribute(ALIGNMENT_KEY).is_some() {
                return Err("the dimension already has an alignment");
            }
        }
        self.extensions.push(extension.into());
        Ok(())
    }

    /// Whether the names match and both have the same custom extensions.
    pub(super) fn is_compatible_with(&self, other: &Self) -> bool {
        let covers = |a: &Self, b: &Self| {
            b.custom_extensions().all(|extension| a.extensions.iter().any(|candidate| candidate == extension))
        };
        let names = [self.name, other.name];
        (self.name == other.name || names.contains(&Self::ANY)) && covers(self, other) && covers(other, self)
    }
}

/// Returns the text up to and including the first `=` after the namespace, or only the namespace if there is no `=`.
fn extract_key(extension: &str) -> &str {
    let namespace = extension.find(':').map_or(0, |colon| colon + 1);
    &extension[..namespace + extension[namespace..].find('=').map_or(0, |equals| equals + 1)]
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)?;
        self.extensions.iter().try_for_each(|extension| write!(f, "[{extension}]"))
    }
}
