//! NumPy's arrays, read in place. The stable ABI of Python 3.10 has no buffer protocol.

use std::sync::Arc;

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use tolka::graph::{Bytes, DType, Tensor};

/// The fields of `__array_interface__` that describe the memory layout.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct ArrayInterface {
    /// The address, and whether the array is read-only.
    data: (usize, bool),
    shape: Vec<usize>,
    /// `None` if the array is C-contiguous.
    strides: Option<Vec<isize>>,
    /// The byte order, the kind and the size of an element, as in `<f4`.
    typestr: String,
}

/// The data of an array, with a reference that keeps the array alive.
struct ArrayBuffer {
    _array: Py<PyAny>,
    address: usize,
    len: usize,
}

impl AsRef<[u8]> for ArrayBuffer {
    #[allow(unsafe_code)]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: NumPy keeps an array's elements in place while it has references. The docs ask that no thread writes
        // to an input during a run.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address), self.len) }
    }
}

/// Creates a tensor that shares the data of `array`, which must be C-contiguous with elements of `dtype`.
pub fn view_as_tensor(array: &Bound<'_, PyAny>, dtype: DType) -> PyResult<Tensor> {
    let ArrayInterface { data: (address, _), shape, strides, typestr } =
        array.getattr(intern!(array.py(), "__array_interface__"))?.extract()?;
    if strides.is_some() || typestr.get(2..).and_then(|size| size.parse().ok()) != Some(dtype.size()) {
        return Err(PyTypeError::new_err(format!("the array must be C-contiguous with dtype {dtype}")));
    }
    let len = shape.iter().product::<usize>() * dtype.size();
    if len == 0 {
        return Ok(Tensor::zeros(dtype, shape));
    }
    let bytes = Bytes::from_shared(Arc::new(ArrayBuffer { _array: array.clone().unbind(), address, len }));
    Ok(Tensor::from_bytes(dtype, shape, bytes).expect("len was computed from the shape"))
}
