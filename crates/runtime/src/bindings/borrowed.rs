//! Bindings of tensors that the caller continues to own.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::mpsc::{Receiver, Sender, channel};

use tolka_graph::{DType, Placeholder, Tensor};

use super::{Bindings, BoundTensor, Result, check_lengths};

/// [`Bindings`] that hold the caller's own tensors: nothing is copied, and what a run writes reaches them.
///
/// On drop, every tensor is returned to the caller, even one that was unbound in the meantime. If the bindings were
/// moved out of it, the tensors move with them, and the caller's tensors are left empty.
#[derive(Debug)]
pub struct Borrowed<'a> {
    bindings: Bindings,
    originals: &'a mut [Tensor],
    returned: Receiver<(usize, Tensor)>,
}

/// A tensor of a [`Borrowed`], which is returned to its owner when it is unbound.
#[derive(Debug)]
pub struct Lease {
    pub(super) tensor: Tensor,
    index: usize,
    owner: Sender<(usize, Tensor)>,
}

impl Bindings {
    /// Binds each placeholder to its tensor without copying, for the lifetime of the result.
    pub fn borrowing<'a>(placeholders: &[Placeholder], tensors: &'a mut [Tensor]) -> Result<Borrowed<'a>> {
        check_lengths(placeholders, tensors)?;
        let (owner, returned) = channel();
        let mut borrowed = Borrowed { bindings: Self::default(), originals: tensors, returned };
        for (index, placeholder) in placeholders.iter().enumerate() {
            let lease = Lease { tensor: take_tensor(&mut borrowed.originals[index]), index, owner: owner.clone() };
            borrowed.bindings.insert(placeholder, BoundTensor::Borrowed(lease))?;
        }
        Ok(borrowed)
    }
}

fn take_tensor(tensor: &mut Tensor) -> Tensor {
    mem::replace(tensor, Tensor::zeros(DType::U8, [0]))
}

impl Drop for Lease {
    fn drop(&mut self) {
        // If the owner has been dropped, the tensor is dropped too.
        let _ = self.owner.send((self.index, take_tensor(&mut self.tensor)));
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        self.bindings.clear();
        self.returned.try_iter().for_each(|(index, tensor)| self.originals[index] = tensor);
    }
}

impl Deref for Borrowed<'_> {
    type Target = Bindings;

    fn deref(&self) -> &Bindings {
        &self.bindings
    }
}

impl DerefMut for Borrowed<'_> {
    fn deref_mut(&mut self) -> &mut Bindings {
        &mut self.bindings
    }
}
