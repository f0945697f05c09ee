//! Compiles and loads kernels, and caches their cubins on disk.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::{fs, thread};

use atomic_write_file::AtomicWriteFile;
use cudarc::driver::sys;
use tolka_runtime::Result;

use super::nvrtc::{Nvrtc, to_c_string};
use super::{Gpu, check_status, read_out_parameter};

/// The source of one kernel.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct KernelSource {
    pub text: String,
    /// The function that `text` defines.
    pub name: &'static str,
    /// The size of its dynamic shared memory in bytes.
    pub shared_bytes: usize,
}

/// A kernel that is ready to launch.
pub struct Function {
    gpu: Arc<Gpu>,
    module: sys::CUmodule,
    pub(super) handle: sys::CUfunction,
    pub(super) shared_bytes: usize,
}

// SAFETY: a loaded module never changes, and any thread may launch its functions.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

/// Compiles and loads kernels, once for each distinct source.
pub struct Compiler {
    gpu: Arc<Gpu>,
    cache_directory: Option<PathBuf>,
    loaded: Mutex<HashMap<KernelSource, Arc<Function>>>,
}

impl Compiler {
    pub fn new(gpu: &Arc<Gpu>, cache_directory: Option<PathBuf>) -> Self {
        Self { gpu: gpu.clone(), cache_directory, loaded: Mutex::default() }
    }

    /// Returns the function for each of `kernel_sources`. Those that are not loaded yet are compiled in parallel.
    pub fn load_functions(&self, kernel_sources: &[&KernelSource]) -> Result<Vec<Arc<Function>>> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let uncompiled: HashSet<_> =
            kernel_sources.iter().copied().filter(|kernel_source| !loaded.contains_key(kernel_source)).collect();
        let uncompiled = Vec::from_iter(uncompiled);
        let cubins = map_in_parallel(&uncompiled, |kernel_source| self.get_or_compile_cubin(&kernel_source.text));
        for (kernel_source, cubin) in uncompiled.into_iter().zip(cubins) {
            loaded.insert(kernel_source.clone(), Arc::new(Function::load(&self.gpu, kernel_source, &cubin?)?));
        }
        Ok(kernel_sources.iter().map(|kernel_source| loaded[kernel_source].clone()).collect())
    }

    /// Returns the cubin for `source`. A cache file starts with a checksum, because the driver does not validate
    /// cubins.
    fn get_or_compile_cubin(&self, source: &str) -> Result<Vec<u8>> {
        let key = (source, self.gpu.compute_capability, self.gpu.driver_version);
        let path = self
            .cache_directory
            .as_ref()
            .map(|cache_directory| cache_directory.join(format!("{:016x}.cubin", compute_hash(key))));
        let checksum = |cubin: &[u8]| compute_hash((key, cubin)).to_le_bytes();
        if let Some(file) = path.as_ref().and_then(|path| fs::read(path).ok())
            && let Some((stored_checksum, cubin)) = file.split_first_chunk()
            && *stored_checksum == checksum(cubin)
        {
            return Ok(cubin.to_vec());
        }
        let nvrtc = Nvrtc::load()?;
        self.gpu.check_version("libnvrtc", nvrtc.major_version)?;
        let cubin = nvrtc.compile(source, self.gpu.compute_capability)?.read_cubin()?;
        if let Some(path) = path {
            // A write error is ignored: the kernel is then compiled again by the next process.
            let _ = write_atomically(&path, &[&checksum(&cubin), &cubin[..]].concat());
        }
        Ok(cubin)
    }
}

impl Function {
    fn load(gpu: &Arc<Gpu>, kernel_source: &KernelSource, cubin: &[u8]) -> Result<Self> {
        let (name, shared_bytes) = (to_c_string(kernel_source.name), kernel_source.shared_bytes);
        let capture_lock = gpu.lock_exclusive()?;
        // SAFETY: the image is NVRTC's own output.
        let module =
            read_out_parameter(null_mut(), |module| unsafe { sys::cuModuleLoadData(module, cubin.as_ptr().cast()) })?;
        drop(capture_lock);
        let mut function = Self { gpu: gpu.clone(), module, handle: null_mut(), shared_bytes };
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the module is loaded.
        unsafe {
            check_status(sys::cuModuleGetFunction(&mut function.handle, module, name.as_ptr()))?;
            check_status(sys::cuFuncSetAttribute(function.handle, limit, shared_bytes as i32))?;
        }
        Ok(function)
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: the module is unloaded once, after the last plan that uses it has been dropped.
        self.gpu.release_handle(|| unsafe { sys::cuModuleUnload(self.module) });
    }
}

/// Applies `transform` to each of `items` on all cores, and returns the results in order.
pub fn map_in_parallel<T: Sync, R: Send + Sync>(items: &[T], transform: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let (next_index, results) = (AtomicUsize::new(0), Vec::from_iter(items.iter().map(|_| OnceLock::new())));
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(items.len()) {
            scope.spawn(|| {
                while let Some(index) = Some(next_index.fetch_add(1, Relaxed)).filter(|&index| index < items.len()) {
                    results[index].get_or_init(|| transform(&items[index]));
                }
            });
        }
    });
    results.into_iter().flat_map(OnceLock::into_inner).collect()
}

fn compute_hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn write_atomically(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = AtomicWriteFile::open(path)?;
    file.write_all(bytes)?;
    file.commit()
}
