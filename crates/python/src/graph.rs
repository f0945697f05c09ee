//! Runs a graph on NumPy arrays, which are passed and returned without copying.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};
use tolka::graph::{DType, Dim, Input, Placeholder, Runner, Tensor};

use crate::array;
use crate::error::to_exception;
use crate::memory::{Memory, OutputBufferPool};
use crate::options::Keywords;
use crate::tasks::build_model;

/// A compiled graph.
#[pyclass(frozen, module = "tolka._native")]
pub struct Graph {
    runner: Runner,
    buffer_pool: OutputBufferPool,
}

/// An input's name, dtype and array, and its sequence lengths if it is ragged.
type InputArray<'py> = (String, String, Bound<'py, PyAny>, Option<Vec<usize>>);

/// An output's dtype, shape and data.
type OutputArray = (String, Vec<usize>, Memory);

#[pymethods]
impl Graph {
    #[new]
    fn new(py: Python<'_>, model: String, options: &str) -> PyResult<Self> {
        let runner = build_model(py, Runner::builder(model), Keywords::parse(options)?, |builder| builder.build())?;
        Ok(Self { runner, buffer_pool: OutputBufferPool::default() })
    }

    /// The inputs and outputs, as JSON.
    fn get_metadata(&self) -> String {
        let describe = |placeholder: &Placeholder| {
            let (name, ty) = (&placeholder.name, &placeholder.ty);
            let ragged = matches!(ty.dims.first(), Some(Dim::Ragged(_)));
            json!({"name": name, "type": ty.to_string(), "dtype": ty.dtype, "rank": ty.rank(), "ragged": ragged})
        };
        let (inputs, outputs): (Value, Value) =
            (self.runner.inputs().map(describe).collect(), self.runner.outputs().map(describe).collect());
        json!({"inputs": inputs, "outputs": outputs}).to_string()
    }

    /// The outputs, in the graph's order.
    fn run(&self, py: Python<'_>, inputs: Vec<InputArray<'_>>) -> PyResult<Vec<OutputArray>> {
        let inputs: Vec<_> =
            inputs.into_iter().map(|input_array| self.convert_input(input_array)).collect::<PyResult<_>>()?;
        let mut bindings = self.runner.bind(inputs).map_err(to_exception)?;
        for output in self.runner.outputs() {
            if let Some(buffer) = self.buffer_pool.take(output) {
                // A pooled buffer that does not match the output is dropped, and the run allocates a new one.
                let _ = bindings.insert(output, buffer);
            }
        }
        py.detach(|| self.runner.run(&mut bindings)).map_err(to_exception)?;
        let tensors: Vec<_> = self.runner.outputs().filter_map(|output| bindings.get(output).cloned()).collect();
        // Exporting a tensor that the bindings still share would copy it.
        drop(bindings);
        let output = |(placeholder, tensor): (_, Tensor)| {
            // NumPy has no bf16.
            let tensor = if tensor.dtype() == DType::Bf16 { tensor.cast(DType::F32) } else { tensor };
            (tensor.dtype().to_string(), tensor.shape().into(), self.buffer_pool.export_tensor(placeholder, tensor))
        };
        Ok(self.runner.outputs().zip(tensors).map(output).collect())
    }
}

impl Graph {
    fn convert_input(&self, (name, dtype, array, lengths): InputArray<'_>) -> PyResult<(String, Input)> {
        self.runner.input(&name).map_err(to_exception)?;
        let to_type_error = |_| PyTypeError::new_err(format!("input {name:?}: its dtype is not supported"));
        let tensor = array::view_as_tensor(&array, DType::deserialize(Value::from(dtype)).map_err(to_type_error)?)?;
        Ok((name, if let Some(lengths) = lengths { Input::Ragged(tensor, lengths) } else { tensor.into() }))
    }
}
