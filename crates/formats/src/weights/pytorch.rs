//! Reads the output of `torch.save`, in the zip format and the legacy one. No code in the pickle is executed.

use std::io::Write;
use std::sync::Arc;

use pytorch_reader::{DType as PytorchDType, PytorchReader};
use tempfile::NamedTempFile;
use tolka_graph::{Bytes, DType, Tensor};

use super::pickle::find_disallowed_import;
use super::{Loader, Loaders, TensorError, WeightsFile, create_tensor_error};
use crate::archive::Archive;
use crate::error::{Error, Result, WithPath};

/// A legacy file has pickles of the magic number, the version, the system's type sizes, the weights and their storage
/// keys.
const LEGACY_PICKLE_COUNT: usize = 5;

pub(super) fn create_loaders(source: &WeightsFile) -> Result<Loaders> {
    let zip = source.bytes.starts_with(b"PK").then(|| Archive::new(&source.path, source.bytes.clone()));
    let zip = Arc::new(zip.transpose()?);
    reject_code_execution(source, Option::as_ref(&zip))?;
    // The reader takes only a path. The loaders keep the copy alive.
    let copy = Arc::new((!source.on_disk).then(|| copy_to_disk(&source.bytes)).transpose()?);
    let file = Option::as_ref(&copy).map_or(&*source.path, NamedTempFile::path);
    let to_corrupt_error =
        |cause| Error::invalid(&source.path, format!("truncated or not a PyTorch checkpoint ({cause})"));
    let create_loader = |stored: pytorch_reader::Tensor| -> Loader {
        let (source, copy, zip) = (source.clone(), copy.clone(), zip.clone());
        Box::new(move || {
            let _keep_alive = &copy;
            load_tensor(&stored, source.bytes.len(), Option::as_ref(&zip))
                .map_err(|cause| create_tensor_error(&source.path, &stored.name, cause))
        })
    };
    let tensors = PytorchReader::new(file).map_err(to_corrupt_error)?.into_tensors();
    Ok(tensors.into_iter().map(|(name, stored)| (name, create_loader(stored))).collect())
}

fn copy_to_disk(bytes: &[u8]) -> Result<NamedTempFile> {
    let mut file = NamedTempFile::new().with_path(&std::env::temp_dir())?;
    file.write_all(bytes).with_path(file.path())?;
    Ok(file)
}

fn reject_code_execution(source: &WeightsFile, zip: Option<&Archive>) -> Result<()> {
    let import = match zip {
        Some(zip) => {
            let name = zip.names().find(|name| name.ends_with("data.pkl"));
            name.map(|name| zip.read(name)).transpose()?.and_then(|pickle| find_disallowed_import(&pickle, 1))
        }
        // Every pickle that PyTorch writes starts by naming its protocol.
        None if source.bytes.starts_with(b"\x80") => find_disallowed_import(&source.bytes, LEGACY_PICKLE_COUNT),
        None => None,
    };
    let Some(import) = import else { return Ok(()) };
    let cause = format!("the checkpoint asks to run the Python code {import:?}; only plain weights are loaded");
    Err(Error::invalid(&source.path, cause))
}

fn load_tensor(
    stored: &pytorch_reader::Tensor,
    file_size: usize,
    zip: Option<&Archive>,
) -> Result<Tensor, TensorError> {
    // With strides of zero, a few stored bytes can claim any size.
    if stored.byte_len() > file_size {
        return Err(TensorError::ExceedsFileSize(stored.shape().into()));
    }
    let data = stored.read().map_err(|cause| TensorError::Corrupt(cause.into()))?;
    // The reader copies the data. Most tensors are a whole zip entry, so the mapped entry replaces the copy to save
    // memory.
    let bytes = zip.and_then(|zip| zip.find_stored_entry(&data)).unwrap_or_else(|| Bytes::from(data));
    Ok(Tensor::from_bytes(convert_dtype(stored.dtype())?, stored.shape(), bytes)?)
}

fn convert_dtype(stored: PytorchDType) -> Result<DType, TensorError> {
    Ok(match stored {
        PytorchDType::F16 => DType::F16,
        PytorchDType::BF16 => DType::Bf16,
        PytorchDType::F32 => DType::F32,
        PytorchDType::F64 => DType::F64,
        PytorchDType::I8 => DType::I8,
        PytorchDType::I16 => DType::I16,
        PytorchDType::I32 => DType::I32,
        PytorchDType::I64 => DType::I64,
        PytorchDType::U8 => DType::U8,
        PytorchDType::Bool => DType::Bool,
        PytorchDType::U16 | PytorchDType::U32 | PytorchDType::U64 => {
            return Err(TensorError::UnsupportedType(format!("{stored:?}")));
        }
    })
}
