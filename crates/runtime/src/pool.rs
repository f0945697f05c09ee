//! A pool that keeps tensors for reuse.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard};

use tolka_graph::{DType, Tensor, Type};

/// A pool of reusable tensors, with a last-in-first-out stack for each exact type. Clones are handles to the same pool.
///
/// A new tensor is zeroed; a reused one keeps its old contents.
#[derive(Clone, Debug, Default)]
pub struct TensorPool(Arc<Mutex<PoolState>>);

/// The statistics of a [`TensorPool`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// The distinct types that it has allocated.
    pub types: usize,
    /// Calls of [`get`](TensorPool::get), successful or not.
    pub gets: usize,
    /// Tensors allocated.
    pub allocations: usize,
    /// Tensors allocated inside a `get` call.
    pub inline_allocations: usize,
    /// Loans that were returned.
    pub reclaims: usize,
    /// Tensors freed.
    pub frees: usize,
    /// Tensors that are currently idle.
    pub idle: usize,
    /// The size of all its tensors, idle or on loan. This is what the cap limits.
    pub bytes: usize,
}

/// Why a [`TensorPool`] rejected a request.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum PoolError {
    #[error("{0} is dynamic, opaque or too large to allocate")]
    Unsized(Type),
    #[error("the pool has no idle {0} and may not grow")]
    Empty(Type),
    #[error("allocating {requested_bytes} bytes would exceed the pool's cap ({cap})")]
    OverCap { requested_bytes: usize, cap: usize },
    #[error("the tensor belongs to another pool")]
    ForeignTensor,
}

#[derive(Debug, Default)]
struct PoolState {
    /// Indexes `stacks`, so that a loan need not carry its type.
    types: HashMap<Type, usize>,
    stacks: Vec<Stack>,
    counters: Counters,
    cap: Option<usize>,
    reserved_only: bool,
}

#[derive(Debug)]
struct Stack {
    dtype: DType,
    shape: Vec<usize>,
    tensor_bytes: usize,
    idle: Vec<Tensor>,
}

impl TensorPool {
    /// A pool that grows without limit.
    pub fn new() -> Self {
        Self::default()
    }

    /// A pool of at most `bytes`, which evicts idle tensors of other types to stay within that cap.
    pub fn with_cap(bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(PoolState { cap: Some(bytes), ..PoolState::default() })))
    }

    /// A pool that provides only the tensors that [`reserve`](Self::reserve) has allocated.
    pub fn reserved_only() -> Self {
        Self(Arc::new(Mutex::new(PoolState { reserved_only: true, ..PoolState::default() })))
    }

    /// Allocates `count` more tensors of a fixed type, or none if they would not all fit.
    pub fn reserve(&self, ty: &Type, count: usize) -> Result<(), PoolError> {
        let (stack, tensors) = self.allocate(ty, count)?;
        let mut state = self.lock();
        state.stacks[stack].idle.extend(tensors);
        state.counters.idle += count;
        Ok(())
    }

    /// Acquires the most recently returned tensor of type `ty`, or else a new one.
    pub fn get(&self, ty: &Type) -> Result<Loan, PoolError> {
        let mut state = self.lock();
        state.counters.gets += 1;
        if let Some(&stack) = state.types.get(ty)
            && let Some(tensor) = state.stacks[stack].idle.pop()
        {
            state.counters.idle -= 1;
            return Ok(Loan { tensor: Some(tensor), pool: self.clone(), stack });
        }
        if state.reserved_only {
            return Err(PoolError::Empty(ty.clone()));
        }
        drop(state);
        let (stack, mut tensors) = self.allocate(ty, 1)?;
        self.lock().counters.inline_allocations += 1;
        Ok(Loan { tensor: tensors.pop(), pool: self.clone(), stack })
    }

    /// Returns `loan` to the pool, as dropping it does. Another pool's loan is an error, and is returned to that pool.
    pub fn reclaim(&self, loan: Loan) -> Result<(), PoolError> {
        if Arc::ptr_eq(&self.0, &loan.pool.0) { Ok(()) } else { Err(PoolError::ForeignTensor) }
    }

    /// Frees the idle tensors. Those on loan can still be returned.
    pub fn clear(&self) {
        let mut state = self.lock();
        for stack in 0..state.stacks.len() {
            while state.free_one(stack) {}
        }
    }

    /// Returns a snapshot of the counters.
    pub fn counters(&self) -> Counters {
        self.lock().counters
    }

    /// Allocates `count` tensors, and returns them with the index of their stack. They are counted under the lock, but
    /// allocated outside it.
    fn allocate(&self, ty: &Type, count: usize) -> Result<(usize, Vec<Tensor>), PoolError> {
        let too_large = || PoolError::Unsized(ty.clone());
        let shape = ty.fixed_shape().ok_or_else(too_large)?;
        let tensor_bytes = compute_byte_size(ty.dtype, shape.iter().copied()).ok_or_else(too_large)?;
        let requested_bytes = compute_byte_size(DType::U8, [tensor_bytes, count]).ok_or_else(too_large)?;

        let mut state = self.lock();
        state.evict_to_fit(requested_bytes, ty)?;
        let next = state.stacks.len();
        let stack = *state.types.entry(ty.clone()).or_insert(next);
        if stack == next {
            state.stacks.push(Stack { dtype: ty.dtype, shape: shape.clone(), tensor_bytes, idle: Vec::new() });
            state.counters.types += 1;
        }
        state.counters.allocations += count;
        state.counters.bytes += requested_bytes;
        drop(state);
        Ok((stack, (0..count).map(|_| Tensor::zeros(ty.dtype, shape.clone())).collect()))
    }

    fn lock(&self) -> MutexGuard<'_, PoolState> {
        // A loan may be dropped while its thread unwinds, when a second panic would abort.
        crate::lock(&self.0)
    }
}

impl PoolState {
    /// Frees idle tensors of types other than `ty` until `requested_bytes` fit. Frees nothing if that cannot suffice.
    fn evict_to_fit(&mut self, requested_bytes: usize, ty: &Type) -> Result<(), PoolError> {
        let Some(cap) = self.cap else { return Ok(()) };
        let own_stack = self.types.get(ty).copied();
        let others = (0..self.stacks.len()).filter(|&stack| Some(stack) != own_stack);
        let idle_bytes: usize =
            others.clone().map(|index| self.stacks[index].idle.len() * self.stacks[index].tensor_bytes).sum();
        if requested_bytes > cap - (self.counters.bytes - idle_bytes) {
            return Err(PoolError::OverCap { requested_bytes, cap });
        }
        for stack in others {
            while requested_bytes > cap - self.counters.bytes && self.free_one(stack) {}
        }
        Ok(())
    }

    /// Frees an idle tensor, if that stack has one.
    fn free_one(&mut self, stack: usize) -> bool {
        let freed = self.stacks[stack].idle.pop().is_some();
        if freed {
            self.counters.idle -= 1;
            self.record_free(stack);
        }
        freed
    }

    fn record_free(&mut self, stack: usize) {
        self.counters.frees += 1;
        self.counters.bytes -= self.stacks[stack].tensor_bytes;
    }
}

/// Returns the size of a tensor in bytes, unless it is opaque or larger than any allocation can be.
pub(crate) fn compute_byte_size(dtype: DType, shape: impl IntoIterator<Item = usize>) -> Option<usize> {
    let bytes = shape.into_iter().try_fold(dtype.size(), usize::checked_mul)?;
    (dtype != DType::Opaque && bytes <= isize::MAX as usize / 2).then_some(bytes)
}

/// A tensor that returns to its [`TensorPool`] when dropped. If its type was changed, it is freed instead.
#[derive(Debug)]
pub struct Loan {
    /// Empty only while the loan is being dropped.
    tensor: Option<Tensor>,
    pool: TensorPool,
    stack: usize,
}

impl Deref for Loan {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        self.tensor.as_ref().expect("a live loan has its tensor")
    }
}

impl DerefMut for Loan {
    fn deref_mut(&mut self) -> &mut Tensor {
        self.tensor.as_mut().expect("a live loan has its tensor")
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut state = self.pool.lock();
        state.counters.reclaims += 1;
        let stack = &mut state.stacks[self.stack];
        match self.tensor.take().filter(|tensor| tensor.dtype() == stack.dtype && tensor.shape() == stack.shape) {
            Some(tensor) => {
                stack.idle.push(tensor);
                state.counters.idle += 1;
            }
            None => state.record_free(self.stack),
        }
    }
}
