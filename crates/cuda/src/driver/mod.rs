//! Owned handles over NVIDIA's libraries, which are loaded at run time. Every foreign call of the crate is here.

#![allow(unsafe_code)]

mod blas;
pub mod compiler;
mod memory;
pub mod nvrtc;
mod stream;

use std::ffi::CStr;
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

pub use blas::{Blas, GemmOperand, GemmParams};
pub use compiler::{Compiler, Function, KernelSource};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
pub use memory::{DeviceAddress, DeviceBuffer, PinnedBuffer};
pub use stream::{CudaGraph, CudaStream, LaunchConfig};
use tolka_runtime::{Error, Result};

/// The minimum major CUDA version that has every function used here.
const MIN_CUDA_VERSION: i32 = 12;

/// Launches take a read lock. Graph capture takes the write lock, as do the calls that synchronize the whole device and
/// would therefore invalidate a capture.
static CAPTURE_LOCK: RwLock<()> = RwLock::new(());

/// A GPU with its cuBLASLt handle and its kernel compiler.
pub struct Device {
    pub gpu: Arc<Gpu>,
    pub blas: Blas,
    pub compiler: Compiler,
}

impl Device {
    pub fn open(device_index: usize, memory_limit: usize, kernel_cache: Option<PathBuf>) -> Result<Self> {
        let gpu = Arc::new(Gpu::open(device_index, memory_limit)?);
        Ok(Self { blas: Blas::new(&gpu)?, compiler: Compiler::new(&gpu, kernel_cache), gpu })
    }
}

/// One GPU and its primary context, which the whole process shares.
#[derive(Debug)]
pub struct Gpu {
    device: sys::CUdevice,
    context: sys::CUcontext,
    /// The compute capability, such as 90 for 9.0.
    pub compute_capability: i32,
    pub multiprocessor_count: usize,
    /// The highest CUDA version that the driver supports, such as 12030 for 12.3.
    driver_version: i32,
    /// The device's memory size, or the memory limit if that is lower.
    pub total_bytes: usize,
    /// The bytes that may still be allocated.
    available_bytes: AtomicUsize,
}

// SAFETY: a context may be current on any number of threads.
unsafe impl Send for Gpu {}
// SAFETY: as above.
unsafe impl Sync for Gpu {}

impl Gpu {
    fn open(device_index: usize, memory_limit: usize) -> Result<Self> {
        // SAFETY: loading NVIDIA's library runs only its own initializers.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Device("there is no NVIDIA driver: libcuda could not be loaded".into()));
        }
        // SAFETY: every driver has these functions, and each writes one integer.
        let (driver_version, device_count) = unsafe {
            let driver_version = read_out_parameter(0, |version| sys::cuDriverGetVersion(version))?;
            match sys::cuInit(0) {
                CUresult::CUDA_ERROR_NO_DEVICE => (driver_version, 0),
                status => (
                    driver_version,
                    check_status(status)
                        .and_then(|()| read_out_parameter(0, |device_count| sys::cuDeviceGetCount(device_count)))?,
                ),
            }
        };
        if device_index >= device_count as usize {
            return Err(Error::Device(format!(
                "there is no device cuda:{device_index}: the driver shows {device_count} GPU(s)"
            )));
        }
        if driver_version / 1000 < MIN_CUDA_VERSION {
            let major = driver_version / 1000;
            return Err(Error::Device(format!("the NVIDIA driver is for CUDA {major}; {MIN_CUDA_VERSION} is needed")));
        }
        // SAFETY: the device exists, and each call writes one value.
        unsafe {
            let device = read_out_parameter(0, |device| sys::cuDeviceGet(device, device_index as i32))?;
            let attribute =
                |attribute_id| read_out_parameter(0, |value| sys::cuDeviceGetAttribute(value, attribute_id, device));
            Ok(Self {
                device,
                compute_capability: 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                    + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
                multiprocessor_count: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
                total_bytes: memory_limit.min(read_out_parameter(0, |bytes| sys::cuDeviceTotalMem_v2(bytes, device))?),
                context: read_out_parameter(null_mut(), |context| sys::cuDevicePrimaryCtxRetain(context, device))?,
                driver_version,
                available_bytes: memory_limit.into(),
            })
        }
    }

    /// Whether a kernel can start before the preceding kernel has finished (programmatic dependent launch).
    fn supports_dependent_launch(&self) -> bool {
        self.compute_capability >= 90 && self.driver_version >= 12030
    }

    /// Makes this GPU's context current on the calling thread.
    fn bind_context(&self) -> Result<()> {
        // SAFETY: the context is retained for as long as `self` lives.
        check_status(unsafe { sys::cuCtxSetCurrent(self.context) })
    }

    /// Binds the context and blocks launches and graph captures on other threads.
    fn lock_exclusive(&self) -> Result<RwLockWriteGuard<'static, ()>> {
        self.bind_context()?;
        Ok(CAPTURE_LOCK.write().unwrap_or_else(PoisonError::into_inner))
    }

    /// Calls `free` under the capture lock. It can fail only after the GPU has already reported an error.
    fn release_handle<T>(&self, free: impl FnOnce() -> T) {
        if let Ok(_capture_lock) = self.lock_exclusive() {
            free();
        }
    }

    /// Rejects a library that is too old for the functions used here, or too new for the driver.
    fn check_version(&self, library: &str, major: i32) -> Result<()> {
        let max_version = self.driver_version / 1000;
        if (MIN_CUDA_VERSION..=max_version).contains(&major) {
            return Ok(());
        }
        Err(Error::Device(format!(
            "{library} is from CUDA {major}, but this driver needs {MIN_CUDA_VERSION} to {max_version}"
        )))
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: every object created in the context holds a reference to this `Gpu`, so all have been dropped.
        self.release_handle(|| unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) });
    }
}

fn build_missing_library_error(library: &str) -> Error {
    Error::Device(format!("{library} of CUDA 12 or 13 could not be loaded; add its directory to LD_LIBRARY_PATH"))
}

fn check_status(status: CUresult) -> Result<()> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::OutOfMemory),
        _ => {
            let mut text = null();
            // SAFETY: the driver writes a static string, or leaves null for an unknown error code.
            let text = unsafe {
                let _ = sys::cuGetErrorString(status, &mut text);
                if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
            };
            Err(Error::Device(format!("CUDA failed: {} (error {})", text.to_string_lossy(), status as u32)))
        }
    }
}

/// Passes an out-parameter, initialized to `value`, to `call`, and returns what `call` wrote.
fn read_out_parameter<T>(mut value: T, call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    check_status(call(&raw mut value)).map(|()| value)
}
