//! The tensors that one run reads and writes.

mod borrowed;
mod compare;

use std::ops::{Deref, DerefMut};

pub use borrowed::{Borrowed, Lease};
pub use compare::Difference;
use indexmap::IndexMap;
use tolka_graph::{Extents, Placeholder, Tensor, Type, Value};

use crate::pool::{Loan, compute_byte_size};

/// Tensors by placeholder, in the order in which they were bound. Each concurrent run has its own.
///
/// The bound placeholders' names are unique. Cloning copies every tensor into a buffer of its own.
#[derive(Debug, Default)]
pub struct Bindings {
    tensors: IndexMap<Placeholder, BoundTensor>,
    /// The sizes of the placeholders' symbolic and ragged dimensions.
    pub extents: Extents,
}

/// A tensor to bind: converted from a [`Tensor`], or from a [`Loan`], which returns to its pool when it is unbound.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum BoundTensor {
    Owned(Tensor),
    Pooled(Loan),
    Borrowed(Lease),
}

/// A misuse of [`Bindings`].
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum BindingError {
    #[error("`{name}` takes {expected}, not {actual}")]
    TypeMismatch { name: String, expected: Type, actual: Type },
    #[error("`{0}` is already bound")]
    AlreadyBound(String),
    #[error("another placeholder named `{0}` is already bound")]
    DuplicateName(String),
    #[error("`{0}` is not bound")]
    NotBound(String),
    #[error("input `{0}` needs a tensor before the graph can run")]
    Unbound(String),
    #[error("the {} has no placeholder named `{name}`", if *side == Side::Source { "source" } else { "target" })]
    NameNotFound { name: String, side: Side },
    #[error("there are {placeholders} placeholders but {tensors} tensors")]
    LengthMismatch { placeholders: usize, tensors: usize },
    #[error("`{name}` cannot be allocated: {ty} is opaque or too large")]
    Unsized { name: String, ty: Type },
    /// An extent is missing, or an input disagrees with the extents.
    #[error(transparent)]
    Graph(#[from] tolka_graph::Error),
}

/// The source or the target of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Side {
    Source,
    Target,
}

type Result<T, E = BindingError> = std::result::Result<T, E>;

impl Bindings {
    /// Binds each placeholder to a view of its tensor. Nothing is copied until one side writes.
    ///
    /// For writes that reach the originals, see [`borrowing`](Self::borrowing).
    pub fn from_lists(placeholders: &[Placeholder], tensors: &[Tensor]) -> Result<Self> {
        check_lengths(placeholders, tensors)?;
        let mut bindings = Self::default();
        for (placeholder, tensor) in placeholders.iter().zip(tensors) {
            bindings.insert(placeholder, tensor.clone())?;
        }
        Ok(bindings)
    }

    /// The tensor bound to `placeholder`.
    pub fn get(&self, placeholder: &Placeholder) -> Option<&Tensor> {
        self.tensors.get(placeholder).map(Deref::deref)
    }

    /// The tensor bound to `placeholder`, to be written.
    pub fn get_mut(&mut self, placeholder: &Placeholder) -> Option<&mut Tensor> {
        self.tensors.get_mut(placeholder).map(DerefMut::deref_mut)
    }

    /// The bound placeholder of that name, with its tensor.
    pub fn find(&self, name: &str) -> Option<(&Placeholder, &Tensor)> {
        self.iter().find(|(placeholder, _)| placeholder.name == name)
    }

    /// Each bound placeholder with its tensor.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Placeholder, &Tensor)> {
        self.tensors.iter().map(|(placeholder, tensor)| (placeholder, &**tensor))
    }

    /// The total size of the bound tensors in bytes.
    pub fn data_size(&self) -> usize {
        self.iter().map(|(_, tensor)| tensor.bytes().len()).sum()
    }

    /// Binds an unbound placeholder. The sizes of its dynamic dimensions are checked when a graph runs.
    pub fn insert(&mut self, placeholder: &Placeholder, tensor: impl Into<BoundTensor>) -> Result<&mut Tensor> {
        let tensor = tensor.into();
        self.check_unbound(placeholder)?;
        check_type(placeholder, &tensor)?;
        Ok(self.tensors.entry(placeholder.clone()).or_insert(tensor))
    }

    /// Replaces a bound tensor.
    pub fn update(&mut self, placeholder: &Placeholder, tensor: impl Into<BoundTensor>) -> Result<()> {
        let tensor = tensor.into();
        let bound =
            self.tensors.get_mut(placeholder).ok_or_else(|| BindingError::NotBound(placeholder.name.clone()))?;
        check_type(placeholder, &tensor).map(|()| *bound = tensor)
    }

    /// Unbinds a bound placeholder.
    pub fn erase(&mut self, placeholder: &Placeholder) -> Result<()> {
        self.tensors.shift_remove(placeholder).map(drop).ok_or_else(|| BindingError::NotBound(placeholder.name.clone()))
    }

    /// Unbinds everything. The extents stay.
    pub fn clear(&mut self) {
        self.tensors.clear();
    }

    /// Binds an unbound placeholder to zeros, in the shape that the extents give.
    pub fn allocate(&mut self, placeholder: &Placeholder) -> Result<&mut Tensor> {
        self.check_unbound(placeholder)?;
        let shape: Vec<_> = resolve_shape(&self.extents, placeholder)?.collect();
        self.insert(placeholder, Tensor::zeros(placeholder.ty.dtype, shape))
    }

    /// Allocates those of the placeholders that are unbound, and returns their count.
    pub fn allocate_all<'a>(&mut self, placeholders: impl IntoIterator<Item = &'a Placeholder>) -> Result<usize> {
        let before = self.tensors.len();
        for placeholder in placeholders {
            if self.get(placeholder).is_none() {
                self.allocate(placeholder)?;
            }
        }
        Ok(self.tensors.len() - before)
    }

    /// The first of the placeholders that is unbound.
    pub fn first_unallocated<'a>(
        &self,
        placeholders: impl IntoIterator<Item = &'a Placeholder>,
    ) -> Option<&'a Placeholder> {
        placeholders.into_iter().find(|placeholder| self.get(placeholder).is_none())
    }

    /// The placeholder's tensor, bound or resized to the shape that the extents now give, with unspecified contents.
    ///
    /// It allocates only if the tensor outgrows its buffer, or shares it with a clone.
    pub fn prepare(&mut self, placeholder: &Placeholder) -> Result<&mut Tensor> {
        let Some(index) = self.tensors.get_index_of(placeholder) else { return self.allocate(placeholder) };
        let (dtype, shape) = (placeholder.ty.dtype, resolve_shape(&self.extents, placeholder)?);
        let bound = &mut self.tensors[index];
        if matches!(bound, BoundTensor::Pooled(loan) if !shape.clone().eq(loan.shape().iter().copied())) {
            // Resizing a loan would hide its growth from the pool's cap.
            *bound = Tensor::zeros(dtype, [0]).into();
        }
        bound.resize_for_reuse(dtype, shape);
        Ok(bound)
    }

    /// Takes the sizes of symbolic dimensions from a graph's inputs, and checks each input against its type.
    pub fn learn_extents(&mut self, inputs: &[(Placeholder, Value)]) -> Result<()> {
        if let Some(unbound) = self.first_unallocated(inputs.iter().map(|(input, _)| input)) {
            return Err(BindingError::Unbound(unbound.name.clone()));
        }
        Ok(self
            .extents
            .bind_input_sizes(inputs.iter().map(|(input, _)| (&*input.name, &input.ty, &*self.tensors[input])))?)
    }

    /// A clone that binds each tensor to the one of `placeholders` with the same name.
    pub fn clone_onto<'a>(&self, placeholders: impl IntoIterator<Item = &'a Placeholder> + Clone) -> Result<Self> {
        let mut clone = Self { extents: self.extents.clone(), ..Self::default() };
        for (old, tensor) in self.iter() {
            let new = placeholders.clone().into_iter().find(|new| new.name == old.name);
            clone.insert(new.ok_or_else(|| build_not_found_error(&old.name, Side::Target))?, copy_tensor(tensor))?;
        }
        Ok(clone)
    }

    /// Replaces the target's tensor of that name with a copy of this one's.
    pub fn copy_to(&self, target: &mut Self, name: &str) -> Result<()> {
        self.copy_all_to(target, [self.find(name).ok_or_else(|| build_not_found_error(name, Side::Source))?])
    }

    /// Copies each tensor that is trainable here to the target: all of them, or on an error none.
    pub fn copy_trainable_to(&self, target: &mut Self) -> Result<()> {
        self.copy_all_to(target, self.iter().filter(|(placeholder, _)| placeholder.trainable))
    }

    fn copy_all_to<'a>(
        &self,
        target: &mut Self,
        sources: impl IntoIterator<Item = (&'a Placeholder, &'a Tensor)>,
    ) -> Result<()> {
        let mut checked = Vec::new();
        for (source, tensor) in sources {
            let (target_placeholder, _) =
                target.find(&source.name).ok_or_else(|| build_not_found_error(&source.name, Side::Target))?;
            check_type(target_placeholder, tensor)?;
            checked.push((target_placeholder.clone(), tensor));
        }
        checked.into_iter().try_for_each(|(placeholder, tensor)| target.update(&placeholder, copy_tensor(tensor)))
    }

    fn check_unbound(&self, placeholder: &Placeholder) -> Result<()> {
        match self.find(&placeholder.name) {
            Some((bound, _)) if bound == placeholder => Err(BindingError::AlreadyBound(placeholder.name.clone())),
            Some(_) => Err(BindingError::DuplicateName(placeholder.name.clone())),
            None => Ok(()),
        }
    }
}

impl Clone for Bindings {
    fn clone(&self) -> Self {
        let tensors = self.iter().map(|(placeholder, tensor)| (placeholder.clone(), copy_tensor(tensor).into()));
        Self { tensors: tensors.collect(), extents: self.extents.clone() }
    }
}

fn build_not_found_error(name: &str, side: Side) -> BindingError {
    BindingError::NameNotFound { name: name.into(), side }
}

fn check_lengths(placeholders: &[Placeholder], tensors: &[Tensor]) -> Result<()> {
    let (placeholders, tensors) = (placeholders.len(), tensors.len());
    if placeholders == tensors { Ok(()) } else { Err(BindingError::LengthMismatch { placeholders, tensors }) }
}

fn check_type(placeholder: &Placeholder, tensor: &Tensor) -> Result<()> {
    if placeholder.ty.matches_tensor(tensor) {
        return Ok(());
    }
    let (name, expected) = (placeholder.name.clone(), placeholder.ty.clone());
    Err(BindingError::TypeMismatch { name, expected, actual: Type::from_tensor(tensor) })
}

/// Returns the shape of `placeholder` under `extents`, without allocating.
fn resolve_shape(extents: &Extents, placeholder: &Placeholder) -> Result<impl Iterator<Item = usize> + Clone> {
    let Type { dtype, dims } = &placeholder.ty;
    dims.iter().try_for_each(|dim| extents.resolve_size(dim).map(drop))?;
    let sizes = dims.iter().flat_map(|dim| extents.resolve_size(dim).ok());
    match compute_byte_size(*dtype, sizes.clone()) {
        Some(_) => Ok(sizes),
        None => Err(BindingError::Unsized { name: placeholder.name.clone(), ty: Type::new(*dtype, sizes) }),
    }
}

/// Copies the elements now. A clone is copy-on-write, which would defer the copy to the next run that writes.
fn copy_tensor(tensor: &Tensor) -> Tensor {
    let mut copy = tensor.clone();
    copy.bytes_mut();
    copy
}

impl From<Tensor> for BoundTensor {
    fn from(tensor: Tensor) -> Self {
        Self::Owned(tensor)
    }
}

impl From<Loan> for BoundTensor {
    fn from(loan: Loan) -> Self {
        Self::Pooled(loan)
    }
}

impl Deref for BoundTensor {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        match self {
            Self::Owned(tensor) => tensor,
            Self::Pooled(loan) => loan,
            Self::Borrowed(lease) => &lease.tensor,
        }
    }
}

impl DerefMut for BoundTensor {
    fn deref_mut(&mut self) -> &mut Tensor {
        match self {
            Self::Owned(tensor) => tensor,
            Self::Pooled(loan) => loan,
            Self::Borrowed(lease) => &mut lease.tensor,
        }
    }
}
