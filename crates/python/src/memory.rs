//! Tensors that NumPy reads and writes in place.

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tolka::graph::{DType, Placeholder, Tensor};
use tolka_runtime::lock;

/// The most recent tensor that NumPy released, for each of a graph's outputs.
///
/// Page faults on new memory cost several times as much as a copy. The lock is only taken with the GIL, so it is never
/// held during a fork.
#[derive(Clone, Default)]
pub struct OutputBufferPool(Arc<Mutex<HashMap<Placeholder, Tensor>>>);

impl OutputBufferPool {
    pub fn take(&self, placeholder: &Placeholder) -> Option<Tensor> {
        lock(&self.0).remove(placeholder)
    }

    /// Passes `tensor` to Python. Once Python releases it, it returns to the pool as the buffer for `placeholder`.
    pub fn export_tensor(&self, placeholder: &Placeholder, mut tensor: Tensor) -> Memory {
        // `bytes_mut` also copies the data if it is shared, as that of a constant or an input is.
        let address = tensor.bytes_mut().as_mut_ptr().expose_provenance();
        Memory { tensor, address, placeholder: placeholder.clone(), buffer_pool: self.clone() }
    }
}

/// Exposes a tensor's bytes to `numpy.asarray`. They stay alive as long as any array refers to them.
#[pyclass(frozen, module = "tolka._native")]
pub struct Memory {
    tensor: Tensor,
    address: usize,
    placeholder: Placeholder,
    buffer_pool: OutputBufferPool,
}

#[pymethods]
impl Memory {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", "|u1")?;
        interface.set_item("shape", (self.tensor.bytes().len(),))?;
        interface.set_item("data", (self.address, false))?;
        Ok(interface)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let tensor = mem::replace(&mut self.tensor, Tensor::zeros(DType::U8, [0]));
        lock(&self.buffer_pool.0).insert(self.placeholder.clone(), tensor);
    }
}
