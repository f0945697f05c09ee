//! Hugging Face's format: a JSON header, followed by the tensors' data.

use std::cmp::Reverse;
use std::io::{self, Write};

use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensors};
use serde_json::json;
use tolka_graph::{DType, Tensor};

use super::{Loader, Loaders, TensorError, WeightsFile, create_tensor_error};
use crate::error::{Error, Result};

const TYPES: [(Dtype, DType); 10] = [
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::Bf16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
    (Dtype::I8, DType::I8),
    (Dtype::I16, DType::I16),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::U8, DType::U8),
    (Dtype::BOOL, DType::Bool),
];

pub(super) fn create_loaders(source: &WeightsFile) -> Result<Loaders> {
    // This checks that the tensors' byte ranges match their shapes and exactly cover the rest of the file.
    let (header_size, header) = SafeTensors::read_metadata(&source.bytes)
        .map_err(|cause| Error::invalid(&source.path, format!("truncated or not safetensors ({cause})")))?;
    let data_start = size_of::<u64>() + header_size;
    let create_loader = |name: &str, info: &TensorInfo| -> Loader {
        let (start, end) = info.data_offsets;
        let bytes = source.bytes.slice(data_start + start..data_start + end);
        let (path, name, info) = (source.path.clone(), name.to_owned(), info.clone());
        Box::new(move || {
            convert_dtype(info.dtype)
                .and_then(|dtype| Ok(Tensor::from_bytes(dtype, info.shape.clone(), bytes.clone())?))
                .map_err(|cause| create_tensor_error(&path, &name, cause))
        })
    };
    Ok(header.tensors().into_iter().map(|(name, info)| (name.clone(), create_loader(&name, info))).collect())
}

/// Sets the `format` metadata to `pt`, which transformers requires.
pub(super) fn write(out: &mut dyn Write, tensors: &[(String, Tensor)]) -> io::Result<()> {
    // With the widest types first, every tensor is aligned.
    let mut tensors: Vec<_> = tensors.iter().collect();
    tensors.sort_by_key(|(_, tensor)| Reverse(tensor.dtype().size()));
    let (mut header, mut end) = (json!({ "__metadata__": { "format": "pt" } }), 0);
    for (name, tensor) in &tensors {
        let unsupported_error =
            || io::Error::other(format!("tensor {name:?}: safetensors has no type {}", tensor.dtype()));
        let (stored, _) = TYPES.iter().find(|(_, dtype)| *dtype == tensor.dtype()).ok_or_else(unsupported_error)?;
        let start = end;
        end += tensor.bytes().len();
        header[name] = json!({ "dtype": stored, "shape": tensor.shape(), "data_offsets": [start, end] });
    }
    let mut header = header.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(size_of::<u64>()), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    tensors.iter().try_for_each(|(_, tensor)| out.write_all(tensor.bytes()))
}

fn convert_dtype(stored: Dtype) -> Result<DType, TensorError> {
    TYPES
        .iter()
        .find(|(known, _)| *known == stored)
        .map(|&(_, dtype)| dtype)
        .ok_or_else(|| TensorError::UnsupportedType(stored.to_string()))
}
