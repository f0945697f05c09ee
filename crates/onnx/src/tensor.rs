//! Reads ONNX tensors, which are stored in the model or in external data files.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use tolka_formats::map_file;
use tolka_graph::{Bytes, DType, Element, Tensor, require};

use super::budget::MemoryBudget;
use super::proto::TensorProto;
use super::{ImportResult, MAX_RANK};

/// Converts an ONNX data type `code` to a dtype.
pub fn parse_dtype(code: i64) -> ImportResult<DType> {
    let name = match code {
        1 => return Ok(DType::F32),
        2 => return Ok(DType::U8),
        3 => return Ok(DType::I8),
        5 => return Ok(DType::I16),
        6 => return Ok(DType::I32),
        7 => return Ok(DType::I64),
        9 => return Ok(DType::Bool),
        10 => return Ok(DType::F16),
        11 => return Ok(DType::F64),
        16 => return Ok(DType::Bf16),
        4 => "uint16".into(),
        8 => "string".into(),
        12 => "uint32".into(),
        13 => "uint64".into(),
        _ => format!("number {code}"),
    };
    Err(format!("data type {name} is not supported").into())
}

/// Reads the tensors of one model.
pub struct TensorReader {
    model_path: PathBuf,
    /// The files of external data that have been mapped.
    files: RefCell<BTreeMap<PathBuf, Bytes>>,
}

impl TensorReader {
    pub fn new(model_path: &Path) -> Self {
        Self { model_path: model_path.into(), files: RefCell::default() }
    }

    pub fn list_files(&self) -> Vec<PathBuf> {
        self.files.borrow().keys().cloned().collect()
    }

    pub fn read(&self, proto: &TensorProto, budget: &MemoryBudget) -> ImportResult<Tensor> {
        fn to_bytes<T: Element>(elements: &[T]) -> Bytes {
            Tensor::new([elements.len()], elements).bytes().to_vec().into()
        }
        let dtype = parse_dtype(proto.data_type.into())?;
        require!(proto.dims.len() <= MAX_RANK, "it has more than {MAX_RANK} dimensions");
        let size = |&size: &i64| usize::try_from(size).map_err(|_| format!("the dimension {size} is negative"));
        let shape = proto.dims.iter().map(size).collect::<Result<Vec<_>, _>>()?;
        Tensor::check_size(dtype, &shape)?;
        let byte_count = shape.iter().product::<usize>() * dtype.size();
        let bytes = match (&proto.raw_data, dtype) {
            _ if proto.data_location == 1 => self.read_external(proto, byte_count, budget)?,
            (Some(raw), _) => Bytes::from_shared(Arc::new(raw.clone())),
            (None, DType::F32) => to_bytes(&proto.float_data),
            (None, DType::F64) => to_bytes(&proto.double_data),
            (None, DType::I64) => to_bytes(&proto.int64_data),
            // Elements of the other types are stored in the low bits of `int32_data`.
            (None, _) => {
                let low_bytes = |element: &i32| element.to_le_bytes().into_iter().take(dtype.size());
                proto.int32_data.iter().flat_map(low_bytes).collect::<Vec<_>>().into()
            }
        };
        let tensor = Tensor::from_bytes(dtype, shape, bytes.clone())?;
        // Mapped data is not charged to the budget, so any number of tied weights may share a range of a file.
        let is_mapped = proto.data_location == 1 && dtype != DType::Bool && std::ptr::eq(tensor.bytes(), &*bytes);
        budget.consume(if is_mapped { 0 } else { byte_count })?;
        Ok(if dtype == DType::Bool {
            Tensor::from_predicate(tensor.shape(), |index| tensor.bytes()[index] != 0)
        } else {
            tensor
        })
    }

    fn read_external(&self, proto: &TensorProto, byte_count: usize, budget: &MemoryBudget) -> ImportResult<Bytes> {
        let parse_size = |key: &str, default: usize| match find_external_entry(proto, key) {
            Some(text) => text.parse().map_err(|_| format!("its {key}, `{text}`, is not a size")),
            None => Ok(default),
        };
        let (location, offset, len) =
            (get_location(proto)?, parse_size("offset", 0)?, parse_size("length", byte_count)?);
        let (path, mut files) = (self.model_path.with_file_name("").join(location), self.files.borrow_mut());
        if !files.contains_key(&path) {
            self.check_links(&path)?;
            files.insert(path.clone(), map_file(&path)?);
            budget.add_file(files[&path].len());
        }
        let file = &files[&path];
        let end = offset.checked_add(len).filter(|&end| end <= file.len());
        let out_of_range_error = || format!("{len} bytes at {offset} are beyond the {} of {location}", file.len());
        Ok(file.slice(offset..end.ok_or_else(out_of_range_error)?))
    }

    /// Checks that `path` resolves into the model's directory or, as in Hugging Face's cache, into that of the model's
    /// own link target.
    fn check_links(&self, path: &Path) -> ImportResult<()> {
        let canonicalize = |path: &Path| path.canonicalize().map_err(|error| format!("{}: {error}", path.display()));
        let (data, directory) = (canonicalize(path)?, canonicalize(&self.model_path.with_file_name("."))?);
        let is_inside = data.starts_with(directory) || data.parent() == canonicalize(&self.model_path)?.parent();
        require!(is_inside, "{} leads outside the model's directory", path.display());
        Ok(())
    }
}

fn find_external_entry<'a>(proto: &'a TensorProto, key: &str) -> Option<&'a str> {
    proto.external_data.iter().find(|entry| entry.key == key).map(|entry| &*entry.value)
}

/// Returns the path of a tensor's external data, relative to the model's directory.
pub fn get_location(proto: &TensorProto) -> ImportResult<&str> {
    let location = find_external_entry(proto, "location").ok_or("its external data has no location")?;
    let is_inside =
        Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    require!(is_inside, "its external data, `{location}`, is outside the model's directory");
    Ok(location)
}
