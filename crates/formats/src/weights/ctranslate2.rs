//! CTranslate2's `model.bin`: a header, then each variable's name, shape and data, then the aliases.
//!
//! Variables of rank 0 and the strings of special tokens are attributes. Integer weights are dequantized to floats.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use tolka_graph::{Bytes, DType, Tensor};

use super::{Loader, TensorError, Weights, WeightsFile, create_tensor_error};
use crate::error::{Error, Result};

/// The newest supported format version.
const VERSION: u32 = 6;
/// Indexed by CTranslate2's type code.
const TYPES: [DType; 6] = [DType::F32, DType::I8, DType::I16, DType::I32, DType::F16, DType::Bf16];
/// The implicit scale of the earliest int16 files.
const INT16_SCALE: f32 = 1000.0;
/// Revision 1 uses the variable names of OpenNMT-tf. These replacements apply in order, each once.
const LEGACY_NAME_REPLACEMENTS: [(&str, &str); 9] = [
    ("transformer/", ""),
    (":0", ""),
    ("w_embs", "embeddings/weight"),
    ("kernel", "weight"),
    ("LayerNorm", "layer_norm"),
    ("dense", "projection"),
    ("conv1d_", "linear_"),
    ("conv1d", "linear_0"),
    ("masked_multi_head", "self_attention"),
];

/// Checks for a 32-bit version below 256. Marian's version has 64 bits, and PyTorch's files have a nonzero second byte.
pub(super) fn has_signature(bytes: &[u8]) -> bool {
    matches!(bytes.first_chunk::<8>(), Some([1..=u8::MAX, 0, 0, 0, rest @ ..]) if *rest != [0; 4])
}

#[derive(Debug, thiserror::Error)]
enum ParseError {
    #[error("its CTranslate2 format is version {0}, and this tolka reads up to {VERSION}")]
    UnsupportedVersion(u32),
    #[error("the element type {0} is not supported")]
    UnsupportedType(u8),
    #[error("truncated or corrupt: it has {size} bytes, but needs {length} at byte {offset}")]
    Truncated { size: usize, length: usize, offset: usize },
    #[error("corrupt: its variables end at byte {offset} of {size}")]
    TrailingBytes { offset: usize, size: usize },
    #[error("corrupt: there is no name at byte {offset}")]
    InvalidName { offset: usize },
    #[error("corrupt: {length} bytes do not match the type {dtype} and shape {shape:?}")]
    SizeMismatch { length: usize, dtype: DType, shape: Vec<usize> },
    #[error("corrupt: the alias {alias:?} refers to the missing variable {name:?}")]
    DanglingAlias { alias: String, name: String },
    #[error("{cause}, in the variable {name:?}")]
    InVariable { name: String, cause: Box<ParseError> },
}

#[derive(Clone)]
struct Variable {
    dtype: DType,
    shape: Vec<usize>,
    data: Bytes,
}

pub(super) fn read(source: &WeightsFile) -> Result<Weights> {
    let mut reader = Reader { bytes: &source.bytes, offset: 0 };
    parse_weights(source, &mut reader).map_err(|cause| Error::invalid(&source.path, cause))
}

fn parse_weights(source: &WeightsFile, reader: &mut Reader<'_>) -> Result<Weights, ParseError> {
    let version = reader.read_u32()?;
    if version > VERSION {
        return Err(ParseError::UnsupportedVersion(version));
    }
    let (spec, revision) = if version >= 2 { (reader.read_string()?, reader.read_u32()?) } else { (String::new(), 1) };
    let has_legacy_names = revision == 1 && matches!(&*spec, "" | "TransformerBase" | "TransformerBig");
    let (mut variables, mut attributes) = (BTreeMap::new(), Map::new());
    for _ in 0..reader.read_u32()? {
        let name = reader.read_string()?;
        let variable = reader
            .read_variable(version)
            .map_err(|cause| ParseError::InVariable { name: name.clone(), cause: cause.into() })?;
        let name = if has_legacy_names { convert_legacy_name(name) } else { name };
        if variable.shape.is_empty() && !name.ends_with("weight_scale") {
            attributes.insert(name, variable.to_json_number());
        } else if name.ends_with("_token") {
            attributes.insert(name, String::from_utf8_lossy(&variable.data).into());
        } else {
            variables.insert(name, variable);
        }
    }
    let mut aliases = BTreeMap::new();
    for _ in 0..if version >= 3 { reader.read_u32()? } else { 0 } {
        let (alias, name) = (reader.read_string()?, reader.read_string()?);
        match attributes.get(&name) {
            Some(value) => drop(attributes.insert(alias, value.clone())),
            None if variables.contains_key(&name) => drop(aliases.insert(alias, name)),
            None => return Err(ParseError::DanglingAlias { alias, name }),
        }
    }
    if reader.offset != reader.bytes.len() {
        return Err(ParseError::TrailingBytes { offset: reader.offset, size: reader.bytes.len() });
    }
    let header = [("version", version.into()), ("spec", spec.into()), ("revision", revision.into())];
    attributes.extend(header.map(|(key, value): (&str, Value)| (key.into(), value)));

    let create_loader = |(name, variable): (&String, &Variable)| -> (String, Loader) {
        let (path, tensor_name, variable) = (source.path.clone(), name.clone(), variable.clone());
        let scale = variables.get(&format!("{name}_scale")).cloned();
        let load = move || {
            let weights = variable.dequantize(scale.as_ref());
            // The format has no alignment, so even float data has usually been copied, and its pages can be released.
            variable.data.release_pages();
            weights.map_err(|cause| create_tensor_error(&path, &tensor_name, cause))
        };
        (name.clone(), Box::new(load))
    };
    let loaders = variables.iter().filter(|(name, _)| !name.ends_with("weight_scale")).map(create_loader).collect();
    Ok(Weights { aliases, attributes, ..Weights::new(source.path.clone(), loaders) })
}

fn convert_legacy_name(name: String) -> String {
    let attention = if name.contains("encoder") { "self_attention" } else { "attention" };
    let replacements = LEGACY_NAME_REPLACEMENTS.into_iter().chain([("multi_head", attention)]);
    replacements.fold(name, |name, (old, new)| name.replacen(old, new, 1))
}

impl Variable {
    fn to_tensor(&self) -> Tensor {
        Tensor::from_bytes(self.dtype, self.shape.clone(), self.data.clone()).expect("its size was checked")
    }

    fn to_json_number(&self) -> Value {
        let number = self.to_tensor().cast(DType::F64).as_slice::<f64>()[0];
        if self.dtype.is_float() { number.into() } else { (number as i64).into() }
    }

    /// Divides integer weights by `scale`, which has one element or one per row. Floats are returned unchanged.
    fn dequantize(&self, scale: Option<&Self>) -> Result<Tensor, TensorError> {
        if self.dtype.is_float() || self.data.is_empty() {
            return Ok(self.to_tensor());
        }
        let scales = match scale {
            Some(scale) => scale.to_tensor().cast(DType::F32).as_slice().to_vec(),
            None if self.dtype == DType::I16 => vec![INT16_SCALE],
            None => return Err(TensorError::MissingScale),
        };
        if scales.len() != 1 && Some(&scales.len()) != self.shape.first() {
            return Err(TensorError::ScaleMismatch { scale_count: scales.len(), shape: self.shape.clone() });
        }
        let mut floats = self.to_tensor().cast(DType::F32);
        let length = floats.len() / scales.len();
        for (row, scale) in floats.as_mut_slice::<f32>().chunks_mut(length).zip(scales) {
            row.iter_mut().for_each(|weight| *weight /= scale);
        }
        Ok(floats)
    }
}

struct Reader<'a> {
    bytes: &'a Bytes,
    offset: usize,
}

impl Reader<'_> {
    fn read_bytes(&mut self, length: usize) -> Result<Bytes, ParseError> {
        let (start, size) = (self.offset, self.bytes.len());
        self.offset = start.checked_add(length).filter(|&end| end <= size).ok_or(ParseError::Truncated {
            size,
            length,
            offset: start,
        })?;
        Ok(self.bytes.slice(start..self.offset))
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], ParseError> {
        Ok(*self.read_bytes(N)?.first_chunk().expect("N bytes were read"))
    }

    fn read_u32(&mut self) -> Result<u32, ParseError> {
        self.read_array().map(u32::from_le_bytes)
    }

    fn read_string(&mut self) -> Result<String, ParseError> {
        let (start, length) = (self.offset, u16::from_le_bytes(self.read_array()?));
        let bytes = self.read_bytes(length.into())?;
        let text = bytes.strip_suffix(&[0]).and_then(|text| str::from_utf8(text).ok());
        text.map(String::from).ok_or(ParseError::InvalidName { offset: start })
    }

    fn read_variable(&mut self, version: u32) -> Result<Variable, ParseError> {
        let [rank] = self.read_array()?;
        let shape: Vec<_> = (0..rank).map(|_| Ok(self.read_u32()? as usize)).collect::<Result<_, ParseError>>()?;
        let ([code], count) = (self.read_array()?, self.read_u32()? as usize);
        // Versions below 4 store the element size and the element count. Later ones store the type code and the byte
        // length.
        let (dtype, length) = match version {
            ..4 => (TYPES.iter().find(|dtype| dtype.size() == usize::from(code)), count.saturating_mul(code.into())),
            _ => (TYPES.get(usize::from(code)), count),
        };
        let &dtype = dtype.ok_or(ParseError::UnsupportedType(code))?;
        if shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size)) != Some(length) {
            return Err(ParseError::SizeMismatch { length, dtype, shape });
        }
        Ok(Variable { dtype, shape, data: self.read_bytes(length)? })
    }
}
