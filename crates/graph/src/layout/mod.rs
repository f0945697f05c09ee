//! Layouts: what each dimension of a value means and how it is stored, written like `TB[a=64]C`.
//!
//! A dimension is an ASCII letter, or the wildcard `*`, followed by its extensions. `[a=N]` requires its stride to be a
//! multiple of N bytes. `[namespace:text]` names a backend-specific encoding, on which producer and consumer must
//! agree.

mod dimension;
mod infer;
mod parse;
mod policy;

use std::fmt;

pub use dimension::Dimension;
pub use infer::{LayoutMismatch, LayoutRule, Layouts, infer};
pub use parse::LayoutError;
pub use policy::{Canonical, NamedLayouts, Policy};
use serde::{Deserialize, Serialize};

use crate::{DType, Dim, Type};

/// The maximum rank of a layout. Values of higher rank stay unlabelled.
pub const MAX_RANK: usize = 6;

/// The dimensions of a value, outermost first. `==` compares `*` literally; [`accepts`](Self::accepts) treats it as a
/// wildcard.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Layout(Vec<Dimension>);

impl Layout {
    /// The layout of an unlabelled value: all wildcards.
    pub fn any(rank: usize) -> Self {
        Self::from_names((0..rank).map(|_| Dimension::ANY))
    }

    /// A layout from the text of each dimension, such as `["N[a=32]", "C"]`.
    pub fn from_dimensions(texts: &[impl AsRef<str>]) -> Result<Self, LayoutError> {
        for text in texts.iter().map(AsRef::as_ref) {
            if text.parse::<Self>()?.rank() != 1 {
                return Err(LayoutError { text: text.into(), offset: 0, reason: "expected exactly one dimension" });
            }
        }
        texts.iter().map(AsRef::as_ref).collect::<String>().parse()
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.0.len()
    }

    /// The dimensions, outermost first.
    pub fn dimensions(&self) -> &[Dimension] {
        &self.0
    }

    /// The dimensions, for setting their extensions.
    pub fn dimensions_mut(&mut self) -> &mut [Dimension] {
        &mut self.0
    }

    /// Whether every dimension is a wildcard, which means unlabelled at any rank.
    pub fn is_any(&self) -> bool {
        self.0.iter().all(Dimension::is_any)
    }

    /// Whether a dense tensor of type `ty` has this rank and these alignments, whatever its symbolic sizes are.
    pub fn fits(&self, ty: &Type) -> bool {
        let is_aligned = |(axis, dimension): (usize, &Dimension)| {
            let alignment = dimension.alignment() as u128;
            // The shape of an opaque tensor does not determine its strides.
            let inner = ty.dims[axis + 1..].iter().filter_map(Dim::fixed).filter(|_| ty.dtype != DType::Opaque);
            inner.chain([ty.dtype.size()]).fold(1, |stride, size| stride * size as u128 % alignment) == 0
        };
        self.is_any() || self.rank() == ty.rank() && self.0.iter().enumerate().all(is_aligned)
    }

    /// Whether a consumer that requires this layout can read a value of type `ty` in the layout `actual`.
    pub fn accepts(&self, ty: &Type, actual: &Self) -> bool {
        let comparable = self.is_any() || actual.is_any() || self.rank() == actual.rank();
        let agree = |axis| self.get_dimension(axis).is_compatible_with(actual.get_dimension(axis));
        comparable && self.fits(ty) && (0..self.rank().max(actual.rank())).all(agree)
    }

    /// The smallest strides, in elements, with which a buffer of `shape` satisfies the alignments. Returns `None` if
    /// the rank differs, an alignment would split an element, or the last dimension would need padding.
    pub fn padded_strides(&self, dtype: DType, shape: &[usize]) -> Option<Vec<usize>> {
        if !self.is_any() && self.rank() != shape.len() {
            return None;
        }
        let (mut strides, mut inner) = (vec![0; shape.len()], 1_usize);
        for axis in (0..shape.len()).rev() {
            let alignment = self.get_dimension(axis).alignment();
            if !dtype.size().is_multiple_of(alignment) {
                let is_possible = alignment.is_multiple_of(dtype.size()) && axis + 1 < shape.len();
                inner = inner.checked_next_multiple_of(alignment / dtype.size()).filter(|_| is_possible)?;
            }
            strides[axis] = inner;
            inner = inner.checked_mul(shape[axis])?;
        }
        Some(strides)
    }

    /// Returns the dimension names without their extensions.
    pub fn strip_extensions(&self) -> Self {
        Self::from_names(self.0.iter().map(Dimension::name))
    }

    /// Returns the dimension names after a [`Transpose`](crate::ops::Transpose) with `order`.
    pub fn permute_names(&self, order: &[usize]) -> Self {
        Self::from_names(order.iter().map(|&axis| self.get_dimension(axis).name()))
    }

    /// Finds the permutation that makes the names match `expected`. Returns `None` if none is needed or none exists.
    ///
    /// Dimensions that `expected` does not name keep their relative order.
    pub fn find_permutation(&self, expected: &Self) -> Option<Vec<usize>> {
        let mut unmatched: Vec<_> = (0..self.rank()).collect();
        let mut take = |is_match: &dyn Fn(char) -> bool| {
            unmatched.iter().position(|&axis| is_match(self.0[axis].name())).map(|index| unmatched.remove(index))
        };
        let mut order = vec![None; expected.rank()];
        // Match equal names first, then expected names with wildcards, then expected wildcards with the rest.
        let matchers: [fn(char, char) -> bool; 3] = [
            |actual, expected| actual == expected && expected != Dimension::ANY,
            |actual, expected| actual == Dimension::ANY && expected != Dimension::ANY,
            |_, expected| expected == Dimension::ANY,
        ];
        for matcher in matchers {
            for (slot, expected_dimension) in order.iter_mut().zip(&expected.0).filter(|(slot, _)| slot.is_none()) {
                *slot = take(&|actual| matcher(actual, expected_dimension.name()));
            }
        }
        order.into_iter().collect::<Option<Vec<_>>>().filter(|order| unmatched.is_empty() && !order.is_sorted())
    }

    /// Creates a layout without extensions, or an unlabelled one if there are more than `MAX_RANK` names.
    fn from_names(names: impl ExactSizeIterator<Item = char>) -> Self {
        if names.len() > MAX_RANK { Self::any(MAX_RANK) } else { Self(names.map(Dimension::from_name).collect()) }
    }

    /// Returns the dimension at `axis`, or a wildcard if `axis` is out of range.
    fn get_dimension(&self, axis: usize) -> &Dimension {
        static ANY: Dimension = Dimension::from_name(Dimension::ANY);
        self.0.get(axis).unwrap_or(&ANY)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|dimension| dimension.fmt(f))
    }
}

/// The text, and with `{:#?}` the index, name and alignment of each dimension.
impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")?;
        if f.alternate() {
            for (axis, dimension) in self.0.iter().enumerate() {
                write!(f, "\n{axis}: {}, aligned to {}", dimension.name(), dimension.alignment())?;
            }
        }
        Ok(())
    }
}

impl From<Layout> for String {
    fn from(layout: Layout) -> Self {
        layout.to_string()
    }
}

impl TryFrom<String> for Layout {
    type Error = LayoutError;

    fn try_from(text: String) -> Result<Self, LayoutError> {
        text.parse()
    }
}
