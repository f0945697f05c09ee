//! Dense row-major tensors.

mod buffer;
mod bytes;
mod dtype;
mod memory;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

pub use buffer::ALIGNMENT;
use buffer::Buffer;
pub use bytes::Bytes;
pub(crate) use dtype::with_element;
pub use dtype::{DType, Element};
use half::f16;
use half::slice::HalfFloatSliceExt;
pub use memory::check_memory;

/// A dense row-major array. Clones share their data until one of them is written to.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    data: Data,
}

#[derive(Clone)]
enum Data {
    Owned(Arc<Buffer>),
    Shared(Bytes),
}

/// A byte length that does not match the given dtype and shape.
#[derive(Debug, thiserror::Error)]
#[error("{bytes} bytes do not make a tensor of type {dtype}{shape:?}")]
pub struct SizeMismatch {
    dtype: DType,
    shape: Vec<usize>,
    bytes: usize,
}

impl Tensor {
    /// The maximum size of a tensor that a graph may compute: 16 GiB.
    pub const MAX_BYTES: u64 = 1 << 34;

    /// Rejects a shape above `MAX_BYTES`. A small input file can request any size, and a failed allocation aborts the
    /// process.
    pub fn check_size(dtype: DType, shape: &[usize]) -> crate::Result<()> {
        match shape.iter().fold(dtype.size() as u64, |bytes, &size| bytes.saturating_mul(size.max(1) as u64)) {
            ..=Self::MAX_BYTES => Ok(()),
            _ => Err(crate::Error::Size(format!(
                "{dtype}{shape:?} is larger than the limit of {} bytes",
                Self::MAX_BYTES
            ))),
        }
    }

    /// A tensor of the given elements.
    ///
    /// # Panics
    /// If they do not fill `shape`.
    pub fn new<T: Element>(shape: impl Into<Vec<usize>>, elements: impl AsRef<[T]>) -> Self {
        let mut tensor = Self::zeros(T::DTYPE, shape);
        tensor.as_mut_slice().copy_from_slice(elements.as_ref());
        tensor
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::new([], [value])
    }

    /// A tensor of zeros.
    pub fn zeros(dtype: DType, shape: impl Into<Vec<usize>>) -> Self {
        let shape = shape.into();
        let data = Data::Owned(Arc::new(Buffer::zeroed(shape.iter().product::<usize>() * dtype.size())));
        Self { dtype, shape, data }
    }

    /// A tensor whose element at each row-major position is `element(position)`.
    pub fn from_fn<T: Element>(shape: impl Into<Vec<usize>>, mut element: impl FnMut(usize) -> T) -> Self {
        let mut tensor = Self::zeros(T::DTYPE, shape);
        tensor.as_mut_slice().iter_mut().enumerate().for_each(|(index, slot)| *slot = element(index));
        tensor
    }

    /// A [`DType::Bool`] tensor whose element at each row-major index is `predicate(index)`.
    pub fn from_predicate(shape: impl Into<Vec<usize>>, predicate: impl Fn(usize) -> bool) -> Self {
        Self { dtype: DType::Bool, ..Self::from_fn(shape, |index| u8::from(predicate(index))) }
    }

    /// A [`DType::Opaque`] tensor of `len` zero bytes.
    pub fn opaque(shape: impl Into<Vec<usize>>, len: usize) -> Self {
        Self { dtype: DType::Opaque, shape: shape.into(), data: Data::Owned(Arc::new(Buffer::zeroed(len))) }
    }

    /// A view of little-endian `bytes`, which are copied only if they are misaligned.
    pub fn from_bytes(dtype: DType, shape: impl Into<Vec<usize>>, bytes: Bytes) -> Result<Self, SizeMismatch> {
        let shape = shape.into();
        let byte_count = shape.iter().try_fold(dtype.size(), |product, &size| product.checked_mul(size));
        if byte_count.is_none() || dtype != DType::Opaque && byte_count != Some(bytes.len()) {
            return Err(SizeMismatch { dtype, shape, bytes: bytes.len() });
        }
        let alignment = if dtype == DType::Opaque { ALIGNMENT } else { dtype.size() };
        let data = match bytes.as_ptr().align_offset(alignment) {
            0 => Data::Shared(bytes),
            _ => Data::Owned(Arc::new(Buffer::from_slice(&bytes))),
        };
        Ok(Self { dtype, shape, data })
    }

    /// A view of the elements of `owner`, such as a `Vec` or an `Arc<[T]>`. They are copied on write.
    pub fn view<T: Element>(
        shape: impl Into<Vec<usize>>,
        owner: impl AsRef<[T]> + Send + Sync + 'static,
    ) -> Result<Self, SizeMismatch> {
        struct Elements<O, T>(O, PhantomData<T>);
        impl<O: AsRef<[T]>, T: Element> AsRef<[u8]> for Elements<O, T> {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(self.0.as_ref())
            }
        }
        Self::from_bytes(T::DTYPE, shape, Bytes::from_shared(Arc::new(Elements(owner, PhantomData))))
    }

    /// The data type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The stored bytes.
    pub fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::Owned(buffer) => buffer.bytes(),
            Data::Shared(bytes) => bytes,
        }
    }

    /// Evicts the resident pages of a view of a mapped file. See [`Bytes::release_pages`].
    pub fn release_pages(&self) {
        if let Data::Shared(bytes) = &self.data {
            bytes.release_pages();
        }
    }

    /// The stored bytes, copied first if they are shared.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.buffer_mut().bytes_mut()
    }

    /// The elements. Bool and opaque tensors are read as `u8`.
    ///
    /// # Panics
    /// If `T` is not the tensor's element type.
    pub fn as_slice<T: Element>(&self) -> &[T] {
        self.assert_dtype::<T>();
        bytemuck::cast_slice(self.bytes())
    }

    /// Like [`as_slice`](Self::as_slice), copying the elements first if they are shared.
    pub fn as_mut_slice<T: Element>(&mut self) -> &mut [T] {
        self.assert_dtype::<T>();
        bytemuck::cast_slice_mut(self.bytes_mut())
    }

    /// The same elements in another shape.
    ///
    /// # Panics
    /// If the number of elements differs.
    pub fn into_shape(self, shape: impl Into<Vec<usize>>) -> Self {
        let shape = shape.into();
        assert_eq!(shape.iter().product::<usize>(), self.len(), "{:?} cannot become {shape:?}", self.shape);
        Self { shape, ..self }
    }

    /// Sets the dtype and shape, leaving the contents unspecified. It allocates only if the buffer is too small or
    /// shared.
    pub fn resize_for_reuse(&mut self, dtype: DType, shape: impl IntoIterator<Item = usize>) {
        self.dtype = dtype;
        self.shape.clear();
        self.shape.extend(shape);
        let len = self.len() * dtype.size();
        if let Data::Owned(buffer) = &mut self.data
            && let Some(buffer) = Arc::get_mut(buffer)
        {
            return buffer.resize_for_reuse(len);
        }
        self.data = Data::Owned(Arc::new(Buffer::zeroed(len)));
    }

    /// Like [`resize_for_reuse`](Self::resize_for_reuse), but returns an error if `shape` exceeds the size limit or the
    /// available memory.
    pub fn try_resize_for_reuse(&mut self, dtype: DType, shape: &[usize]) -> crate::Result<()> {
        Self::check_size(dtype, shape)?;
        let len = shape.iter().product::<usize>() * dtype.size();
        if !matches!(&self.data, Data::Owned(buffer) if buffer.has_capacity(len) && Arc::strong_count(buffer) == 1) {
            check_memory(len)?;
        }
        self.resize_for_reuse(dtype, shape.iter().copied());
        Ok(())
    }

    /// Like [`cast`](Self::cast), but returns an error if the copy does not fit in memory.
    pub(crate) fn try_cast(&self, dtype: DType) -> crate::Result<Self> {
        check_memory(if dtype == self.dtype { 0 } else { self.len() * dtype.size() }).map(|()| self.cast(dtype))
    }

    /// Makes `self` a view of `parent[index]`, without the first dimension.
    ///
    /// # Panics
    /// If `index` is out of range.
    pub fn set_to_subtensor(&mut self, parent: &Self, index: usize) {
        assert!(index < parent.shape[0], "index {index} is out of range for shape {:?}", parent.shape);
        self.dtype = parent.dtype;
        parent.shape[1..].clone_into(&mut self.shape);
        let len = self.len() * self.dtype.size();
        let part = index * len..(index + 1) * len;
        self.data = Data::Shared(match &parent.data {
            Data::Owned(buffer) => Bytes::from_shared(buffer.clone()).slice(part),
            Data::Shared(bytes) => bytes.slice(part),
        });
    }

    /// The elements converted to `dtype`, as [`Element::from_f64`] does.
    pub fn cast(&self, dtype: DType) -> Self {
        if dtype == self.dtype {
            return self.clone();
        }
        let mut result = Self::zeros(dtype, self.shape.clone());
        match (self.dtype, dtype) {
            // These two conversions apply to entire weight matrices, and have SIMD instructions.
            (DType::F16, DType::F32) => self.as_slice::<f16>().convert_to_f32_slice(result.as_mut_slice()),
            (DType::F32, DType::F16) => result.as_mut_slice::<f16>().convert_from_f32_slice(self.as_slice()),
            _ => with_element!(self.dtype, S => with_element!(dtype, T => {
                for (to, &from) in result.as_mut_slice::<T>().iter_mut().zip(self.as_slice::<S>()) {
                    let value = Element::to_f64(from);
                    *to = Element::from_f64(if dtype == DType::Bool { f64::from(value != 0.0) } else { value });
                }
            })),
        }
        result
    }

    /// Whether both tensors have the same dtype and shape and refer to the same memory.
    pub fn is_view_of(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.shape == other.shape && std::ptr::eq(self.bytes(), other.bytes())
    }

    fn assert_dtype<T: Element>(&self) {
        let stored = with_element!(self.dtype, S => S::DTYPE);
        assert!(stored == T::DTYPE, "a tensor of {} was read as {}", self.dtype, T::DTYPE);
    }

    fn buffer_mut(&mut self) -> &mut Buffer {
        if let Data::Shared(bytes) = &self.data {
            self.data = Data::Owned(Arc::new(Buffer::from_slice(bytes)));
        }
        let Data::Owned(buffer) = &mut self.data else { unreachable!("it was just made owned") };
        Arc::make_mut(buffer)
    }
}

/// Tensors are equal when their types and bits are.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.shape == other.shape && self.bytes() == other.bytes()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_DISPLAYED: usize = 32;
        write!(f, "{}{:?} ", self.dtype, self.shape)?;
        with_element!(self.dtype, T => {
            let elements = self.as_slice::<T>();
            write!(f, "{:?}", &elements[..elements.len().min(MAX_DISPLAYED)])?;
            f.write_str(if elements.len() > MAX_DISPLAYED { "…" } else { "" })
        })
    }
}
