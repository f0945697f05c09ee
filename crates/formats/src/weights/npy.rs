//! NumPy's format for one array.
//!
//! The npyz crate trusts the header: it allocates the length that it declares, and overflows on a huge shape.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use tolka_graph::{Bytes, DType, Tensor};

use super::TensorError;
use crate::config;
use crate::error::{Error, Result};
use crate::file::{map_file, write_atomically};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const MAX_HEADER_BYTES: usize = 10_000;
/// NumPy starts the data at a multiple of this.
const ALIGNMENT: usize = 64;
const TYPES: [(&str, DType); 9] = [
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("u1", DType::U8),
    ("b1", DType::Bool),
];

#[derive(Deserialize)]
struct Header {
    descr: String,
    fortran_order: bool,
    shape: Vec<usize>,
}

/// Reads the array in an `.npy` file. It is memory-mapped, unless it is in Fortran order or big-endian.
pub fn read_npy(path: &Path) -> Result<Tensor> {
    parse(&map_file(path)?).map_err(|cause| Error::invalid(path, cause))
}

/// Replaces `path` with an `.npy` file. NumPy has no bf16, which becomes f32.
pub fn write_npy(path: &Path, tensor: &Tensor) -> Result<()> {
    let tensor = tensor.cast(if tensor.dtype() == DType::Bf16 { DType::F32 } else { tensor.dtype() });
    let header =
        encode_header(&tensor).ok_or_else(|| Error::invalid(path, format!("NumPy has no {}", tensor.dtype())))?;
    write_atomically(path, |out| [&header, tensor.bytes()].iter().try_for_each(|part| out.write_all(part)))
}

pub(super) fn parse(bytes: &Bytes) -> Result<Tensor, TensorError> {
    let (text, data) = split_header(bytes).ok_or(TensorError::NotNpy)?;
    // The header is a Python dictionary, which is YAML once its tuple has square brackets.
    let text = String::from_utf8_lossy(text).replace('(', "[").replace(')', "]");
    let header: Header = config::parse_yaml(text.as_bytes()).map_err(TensorError::NpyHeader)?;
    let data = bytes.slice(bytes.len() - data.len()..bytes.len());
    let mut stored = Tensor::from_bytes(parse_dtype(&header.descr)?, header.shape.clone(), data)?;
    if header.descr.starts_with('>') {
        let element_size = stored.dtype().size();
        stored.bytes_mut().chunks_mut(element_size).for_each(<[u8]>::reverse);
    }
    if !header.fortran_order || stored.bytes().is_empty() {
        return Ok(stored);
    }
    let data = to_row_major(stored.bytes(), &header.shape);
    Ok(Tensor::from_bytes(stored.dtype(), header.shape, Bytes::from_shared(Arc::new(data)))?)
}

/// Splits a file into the header text and the data.
fn split_header(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = match *bytes.strip_prefix(MAGIC)? {
        [1, _, a, b, ref rest @ ..] => (u16::from_le_bytes([a, b]).into(), rest),
        [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]) as usize, rest),
        _ => return None,
    };
    rest.split_at_checked(length).filter(|_| length <= MAX_HEADER_BYTES)
}

fn parse_dtype(descr: &str) -> Result<DType, TensorError> {
    // NumPy marks one-byte types with `|`, and Marian with `<`.
    let known = TYPES.iter().find(|(name, _)| descr.strip_prefix(['<', '>', '|']) == Some(name));
    known.map(|&(_, dtype)| dtype).ok_or_else(|| TensorError::UnsupportedType(descr.into()))
}

/// Encodes the header that precedes the data of `tensor`. Returns `None` if NumPy lacks its type.
pub(super) fn encode_header(tensor: &Tensor) -> Option<Vec<u8>> {
    let (descr, _) = TYPES.iter().find(|(_, dtype)| *dtype == tensor.dtype())?;
    let dims: Vec<_> = tensor.shape().iter().map(usize::to_string).collect();
    let shape = dims.join(", ") + if dims.len() == 1 { "," } else { "" };
    let text = format!("{{'descr': '<{descr}', 'fortran_order': False, 'shape': ({shape}), }}");
    let preamble_length = MAGIC.len() + 4;
    let padded_length = (preamble_length + text.len() + 1).next_multiple_of(ALIGNMENT) - preamble_length - 1;
    let text = format!("{text:padded_length$}\n");
    Some([MAGIC, &[1, 0], &u16::try_from(text.len()).ok()?.to_le_bytes(), text.as_bytes()].concat())
}

/// Reorders a non-empty array whose first index varies fastest, as NumPy saves a transposed matrix.
fn to_row_major(column_major: &[u8], shape: &[usize]) -> Vec<u8> {
    let element_count: usize = shape.iter().product();
    let element_size = column_major.len() / element_count;
    let mut reordered = Vec::with_capacity(column_major.len());
    for index in 0..element_count {
        let (_, source_index) = shape
            .iter()
            .rev()
            .fold((index, 0), |(rest, source_index), size| (rest / size, source_index * size + rest % size));
        reordered.extend_from_slice(&column_major[source_index * element_size..][..element_size]);
    }
    reordered
}
