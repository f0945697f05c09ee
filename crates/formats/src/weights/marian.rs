//! Marian's `.bin`: a table of items, their names and shapes, and then their data.

use std::io::{self, Write};

use tolka_graph::{Bytes, DType, Tensor};

use super::{Loader, Loaders, TensorError, WeightsFile, create_tensor_error};
use crate::error::{Error, Result};

const VERSION: u64 = 1;
const ENCRYPTED: u64 = 2;
/// Each item's data starts at a multiple of this.
const ALIGNMENT: usize = 256;
const MAX_RANK: usize = 8;
/// Marian's converter corrupts an intgemm matrix whose dimensions are not multiples of this.
const INTGEMM_BLOCK_SIZE: usize = 16;

/// A type code is a type class plus the element size in bytes.
const UNPACKED_TYPES: [(u64, DType); 8] = [
    (0x101, DType::I8),
    (0x102, DType::I16),
    (0x104, DType::I32),
    (0x108, DType::I64),
    (0x201, DType::U8),
    (0x402, DType::F16),
    (0x404, DType::F32),
    (0x408, DType::F64),
];
const INTGEMM: u64 = 0x10000;
/// The same class in the fork that Firefox Translations uses.
const FIREFOX_INTGEMM: u64 = 0x4100;
/// The tiled layouts of these types are specific to one instruction set.
const CPU_SPECIFIC_TYPES: [(u64, &str); 10] = [
    (0x802, "packed16"),
    (0x1801, "packed8avx2"),
    (0x2801, "packed8avx512"),
    (0x18001, "intgemm8ssse3"),
    (0x11001, "intgemm8avx2"),
    (0x12001, "intgemm8avx512"),
    (0x13001, "intgemm8avx512vnni"),
    (0x14002, "intgemm16sse2"),
    (0x11002, "intgemm16avx2"),
    (0x12002, "intgemm16avx512"),
];

/// How a Marian `.bin` stores the matrices of linear layers whose dimensions are multiples of 16.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Packing {
    /// Unquantized, in the tensor's own type.
    #[default]
    Float,
    /// In 8 bits, with a scale for each matrix.
    Intgemm8,
    /// In 16 bits, as multiples of 1/1024.
    Intgemm16,
}

struct Item {
    name: String,
    type_code: u64,
    shape: Vec<usize>,
    data: Bytes,
}

pub(crate) fn has_signature(bytes: &[u8]) -> bool {
    [VERSION, ENCRYPTED].iter().any(|version| bytes.starts_with(&version.to_le_bytes()))
}

pub(super) fn create_loaders(WeightsFile { path, bytes, .. }: &WeightsFile) -> Result<Loaders> {
    if bytes.starts_with(&ENCRYPTED.to_le_bytes()) {
        return Err(Error::invalid(path, "the model is encrypted"));
    }
    let items = parse_items(bytes).ok_or_else(|| Error::invalid(path, "truncated or corrupt"))?;
    if let Some((_, name)) =
        CPU_SPECIFIC_TYPES.iter().find(|(type_code, _)| items.iter().any(|item| item.type_code == *type_code))
    {
        let advice = "use the original .npz, or convert that with `marian convert --gemm-type intgemm8` or `float32`";
        return Err(Error::invalid(path, format!("its weights are packed for one kind of CPU ({name}); {advice}")));
    }
    let create_loader = |item: Item| -> (String, Loader) {
        let path = path.clone();
        (
            item.name.clone(),
            Box::new(move || item.to_tensor().map_err(|cause| create_tensor_error(&path, &item.name, cause))),
        )
    };
    Ok(items.into_iter().map(create_loader).collect())
}

fn parse_items(bytes: &Bytes) -> Option<Vec<Item>> {
    let mut offset = size_of_val(&VERSION);
    let mut read_bytes = |len: usize| {
        let range = offset..offset.checked_add(len).filter(|&end| end <= bytes.len())?;
        offset = range.end;
        Some(bytes.slice(range))
    };
    let parse_sizes = |bytes: Bytes| -> Option<Vec<usize>> {
        bytes.as_chunks().0.iter().map(|&field| u64::from_le_bytes(field).try_into().ok()).collect()
    };
    let count = parse_sizes(read_bytes(8)?)?[0];
    let headers = parse_sizes(read_bytes(count.checked_mul(32)?)?)?;
    let headers = headers.as_chunks::<4>().0;
    let names: Vec<_> = headers.iter().map(|&[len, ..]| read_bytes(len)).collect::<Option<_>>()?;
    let read_shape = |&[_, _, rank, _]: &[usize; 4]| -> Option<Vec<usize>> {
        let dims = read_bytes(4 * Some(rank).filter(|&rank| rank <= MAX_RANK)?)?;
        dims.as_chunks().0.iter().map(|&dim| i32::from_le_bytes(dim).try_into().ok()).collect()
    };
    let shapes: Vec<_> = headers.iter().map(read_shape).collect::<Option<_>>()?;
    let padding = parse_sizes(read_bytes(8)?)?[0];
    read_bytes(padding)?;
    let read_item = |((&[_, type_code, _, len], name), shape): ((&[usize; 4], Bytes), _)| {
        let name = str::from_utf8(name.strip_suffix(&[0])?).ok()?.into();
        Some(Item { name, type_code: type_code as u64, shape, data: read_bytes(len)? })
    };
    headers.iter().zip(names).zip(shapes).map(read_item).collect()
}

impl Item {
    /// Converts the item to a tensor, dequantizing intgemm weights to f32.
    fn to_tensor(&self) -> Result<Tensor, TensorError> {
        let unpacked_type = UNPACKED_TYPES.iter().find(|(type_code, _)| *type_code == self.type_code);
        let dtype = match (unpacked_type, self.type_code & !0xFF, self.type_code & 0xFF) {
            (Some(&(_, dtype)), ..) => dtype,
            (_, INTGEMM | FIREFOX_INTGEMM, 1) => DType::I8,
            (_, INTGEMM | FIREFOX_INTGEMM, 2) => DType::I16,
            _ => return Err(TensorError::UnsupportedType(format!("{:#x}", self.type_code))),
        };
        let too_short_error = || TensorError::DataTooShort { byte_count: self.data.len(), shape: self.shape.clone() };
        let len = self.shape.iter().try_fold(dtype.size(), |len, &dim| len.checked_mul(dim));
        let len = len.filter(|&len| len <= self.data.len()).ok_or_else(too_short_error)?;
        let stored = Tensor::from_bytes(dtype, self.shape.clone(), self.data.slice(0..len))?;
        if unpacked_type.is_some() {
            return Ok(stored);
        }
        if self.type_code & !0xFF == INTGEMM && !is_block_aligned(&self.shape) {
            return Err(TensorError::UnalignedPackedShape(self.shape.clone()));
        }
        let multiplier = f32::from_le_bytes(*self.data[len..].first_chunk().ok_or_else(too_short_error)?);
        let is_embedding = self.type_code & !0xFF == FIREFOX_INTGEMM && self.name.contains("Wemb");
        let column_count = self.shape.last().copied().unwrap_or(1).max(1);
        let (row_count, integers) = (stored.len() / column_count, stored.cast(DType::F32));
        let integers = integers.as_slice::<f32>();
        let get_stored_index =
            |index: usize| if is_embedding { index } else { index % column_count * row_count + index / column_count };
        Ok(Tensor::from_fn(self.shape.clone(), |index| integers[get_stored_index(index)] / multiplier))
    }
}

fn is_block_aligned(shape: &[usize]) -> bool {
    shape.iter().all(|size| size.is_multiple_of(INTGEMM_BLOCK_SIZE))
}

/// Returns the type code and the data, without padding.
fn encode_tensor(name: &str, tensor: &Tensor, packing: Packing) -> io::Result<(u64, Vec<u8>)> {
    // Marian identifies the matrices of linear layers by this name pattern.
    let is_linear = tensor.dtype().is_float() && name.find("_W").is_some_and(|index| name.len() - index <= "_Wq".len());
    let (&[row_count, column_count], true) =
        (tensor.shape(), is_linear && is_block_aligned(tensor.shape()) && packing != Packing::Float)
    else {
        let unsupported_error = || io::Error::other(format!("tensor {name:?}: Marian has no type {}", tensor.dtype()));
        let (type_code, _) =
            UNPACKED_TYPES.iter().find(|(_, dtype)| *dtype == tensor.dtype()).ok_or_else(unsupported_error)?;
        return Ok((*type_code, tensor.bytes().into()));
    };
    let weights = tensor.cast(DType::F32);
    let weights = weights.as_slice::<f32>();
    let max_abs = weights.iter().fold(0.0, |max_abs, weight| weight.abs().max(max_abs));
    let (element_size, multiplier) = match packing {
        Packing::Intgemm8 if max_abs > 0.0 => (1, 127.0 / max_abs),
        Packing::Intgemm8 => (1, 1.0),
        _ => (2, 1024.0_f32),
    };
    let quantize = |index: usize| {
        (weights[index % row_count * column_count + index / row_count] * multiplier).round_ties_even() as i16
    };
    let integers = (0..weights.len()).flat_map(|index| quantize(index).to_le_bytes().into_iter().take(element_size));
    Ok((INTGEMM + element_size as u64, integers.chain(multiplier.to_le_bytes()).collect()))
}

pub(super) fn write(out: &mut dyn Write, tensors: &[(String, Tensor)], packing: Packing) -> io::Result<()> {
    let mut header_fields = vec![VERSION, tensors.len() as u64];
    let (mut names, mut shapes, mut blocks) = (Vec::new(), Vec::new(), Vec::new());
    for (name, tensor) in tensors {
        let (type_code, mut data) = encode_tensor(name, tensor, packing)?;
        data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
        header_fields.extend([name.len() as u64 + 1, type_code, tensor.shape().len() as u64, data.len() as u64]);
        names.extend(name.bytes().chain([0]));
        for &dim in tensor.shape() {
            shapes.extend(i32::try_from(dim).map_err(io::Error::other)?.to_le_bytes());
        }
        blocks.push(data);
    }
    let mut header: Vec<_> = header_fields.into_iter().flat_map(u64::to_le_bytes).chain(names).chain(shapes).collect();
    let padding = ALIGNMENT - (header.len() + 8) % ALIGNMENT;
    header.extend((padding as u64).to_le_bytes());
    header.resize(header.len() + padding, 0);
    [header].iter().chain(&blocks).try_for_each(|block| out.write_all(block))
}
