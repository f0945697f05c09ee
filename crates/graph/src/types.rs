//! The static types of values.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{DType, Size, Tensor};

/// The name of a size that is known only when a graph runs.
pub type Symbol = Arc<str>;

/// Separates the base dimension's name from the stride in the name of a [`Dim::thinned`].
const THINNED_SEPARATOR: &str = "__every";

/// One dimension of a [`Type`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", remote = "Self")]
pub enum Dim {
    /// A size known when the graph is built.
    Fixed(usize),
    /// A size that is known only at run time.
    Symbolic(Symbol),
    /// A formula over symbolic sizes. [`Size::to_dim`] creates it.
    Formula(Size),
    /// The tokens of a batch of [`Sequences`](crate::Sequences), packed without padding.
    Ragged(Symbol),
    /// All cached tokens of those sequences, with the new tokens last.
    History(Symbol),
    /// One row for each of those sequences.
    Batch(Symbol),
}

impl Dim {
    /// A [`Dim::Symbolic`].
    pub fn symbolic(name: &str) -> Self {
        Self::Symbolic(name.into())
    }

    /// A [`Dim::Ragged`].
    pub fn ragged(name: &str) -> Self {
        Self::Ragged(name.into())
    }

    /// The strided ragged dimension that holds every `stride`-th token of `name`, starting with each sequence's first.
    pub fn thinned(name: &str, stride: usize) -> Self {
        if stride == 1 { Self::ragged(name) } else { Self::ragged(&format!("{name}{THINNED_SEPARATOR}{stride}")) }
    }

    /// If this dimension refers to [`thinned`](Self::thinned) sequences, returns their name, the base name and the
    /// stride.
    pub(crate) fn parse_thinned(&self) -> Option<(&Symbol, &str, usize)> {
        let name = if let Self::Batch(name) = self { name } else { self.sequences()? };
        let (full, stride) = name.rsplit_once(THINNED_SEPARATOR)?;
        Some((name, full, stride.parse().ok().filter(|&stride| stride > 0)?))
    }

    /// The size, if it is known.
    pub fn fixed(&self) -> Option<usize> {
        if let Self::Fixed(size) = self { Some(*size) } else { None }
    }

    /// Whether it is fixed, symbolic or a formula, and so independent of ragged sequences.
    pub fn is_dense(&self) -> bool {
        matches!(self, Self::Fixed(_) | Self::Symbolic(_) | Self::Formula(_))
    }

    /// Whether the two dimensions are equal, or are dense and may have the same size in a run.
    pub(crate) fn may_equal(&self, other: &Self) -> bool {
        self == other || self.is_dense() && other.is_dense() && self.fixed().zip(other.fixed()).is_none()
    }

    /// The name of the sequences, if this is a ragged or history dimension.
    pub fn sequences(&self) -> Option<&Symbol> {
        if let Self::Ragged(name) | Self::History(name) = self { Some(name) } else { None }
    }
}

impl Serialize for Dim {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

/// Normalizes a formula to its simplest dimension, since equal dimensions must compare equal.
impl<'de> Deserialize<'de> for Dim {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::deserialize(deserializer).map(|dim| if let Self::Formula(size) = dim { size.to_dim() } else { dim })
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Self::Fixed(size)
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Symbolic(name) => write!(f, "{name}"),
            Self::Formula(size) => write!(f, "({size})"),
            Self::Ragged(name) => write!(f, "~{name}"),
            Self::History(name) => write!(f, "^{name}"),
            Self::Batch(name) => write!(f, "@{name}"),
        }
    }
}

/// The dtype and dimensions of a value, written like `f32[~source, 512]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    /// The data type of the elements.
    pub dtype: DType,
    /// The dimensions, outermost first.
    pub dims: Vec<Dim>,
}

impl Type {
    /// A type of the given dimensions, which may be plain sizes.
    pub fn new(dtype: DType, dims: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        Self { dtype, dims: dims.into_iter().map(Into::into).collect() }
    }

    /// The type of `tensor`.
    pub fn from_tensor(tensor: &Tensor) -> Self {
        Self::new(tensor.dtype(), tensor.shape().iter().copied())
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// Whether `tensor` has this dtype and rank, and matches all fixed sizes.
    pub fn matches_tensor(&self, tensor: &Tensor) -> bool {
        let is_match = |(dim, &size): (&Dim, &usize)| dim.fixed().is_none_or(|fixed| fixed == size);
        self.dtype == tensor.dtype()
            && self.rank() == tensor.shape().len()
            && self.dims.iter().zip(tensor.shape()).all(is_match)
    }

    /// Whether all its dimensions are dense.
    pub fn is_dense(&self) -> bool {
        self.dims.iter().all(Dim::is_dense)
    }

    /// The shape, if every size is known.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.dims.iter().map(Dim::fixed).collect()
    }

    /// The size of the last dimension, if it is known.
    pub fn width(&self) -> Option<usize> {
        self.dims.last()?.fixed()
    }

    /// This type with one dimension replaced.
    pub fn with_dim(&self, axis: usize, dim: impl Into<Dim>) -> Self {
        let mut changed = self.clone();
        changed.dims[axis] = dim.into();
        changed
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<_> = self.dims.iter().map(Dim::to_string).collect();
        write!(f, "{}[{}]", self.dtype, dims.join(", "))
    }
}
