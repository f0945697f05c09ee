//! Device buffers, and page-locked host buffers for DMA transfers.

use std::ptr::null_mut;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::sys;
use tolka_runtime::{Error, Result};

use super::{Gpu, check_status, read_out_parameter};

/// An address in device memory.
pub type DeviceAddress = u64;

/// A zero-initialized allocation in device memory.
pub struct DeviceBuffer {
    gpu: Arc<Gpu>,
    address: DeviceAddress,
    len: usize,
}

impl DeviceBuffer {
    pub fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        let len = len.max(1);
        let allocate = || {
            let _capture_lock = gpu.lock_exclusive()?;
            // SAFETY: it writes one address.
            read_out_parameter(0, |address| unsafe { sys::cuMemAlloc_v2(address, len) })
        };
        gpu.available_bytes
            .try_update(Relaxed, Relaxed, |remaining| remaining.checked_sub(len))
            .map_err(|_| Error::OutOfMemory)?;
        let address = allocate().inspect_err(|_| _ = gpu.available_bytes.fetch_add(len, Relaxed))?;
        let memory = Self { gpu: gpu.clone(), address, len };
        // SAFETY: the range is the allocation.
        memory.run_synchronously(|| unsafe { sys::cuMemsetD8_v2(address, 0, len) })?;
        Ok(memory)
    }

    pub fn address(&self) -> DeviceAddress {
        self.address
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let destination = self.get_range_address(offset, bytes.len());
        // SAFETY: both ranges are valid until the copy has ended.
        self.run_synchronously(|| unsafe { sys::cuMemcpyHtoD_v2(destination, bytes.as_ptr().cast(), bytes.len()) })
    }

    pub fn read(&self, bytes: &mut [u8]) -> Result<()> {
        let source = self.get_range_address(0, bytes.len());
        // SAFETY: both ranges are valid until the copy has ended.
        self.run_synchronously(|| unsafe { sys::cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), source, bytes.len()) })
    }

    /// Copies `other`, which must be no larger, to the start of this buffer.
    pub fn copy_from(&mut self, other: &Self) -> Result<()> {
        let destination = self.get_range_address(0, other.len);
        // SAFETY: both ranges are valid until the copy has ended.
        self.run_synchronously(|| unsafe { sys::cuMemcpyDtoD_v2(destination, other.address, other.len) })
    }

    /// Returns the address at `offset`. Panics unless `offset..offset + len` is within the buffer.
    pub(super) fn get_range_address(&self, offset: usize, len: usize) -> DeviceAddress {
        assert!(offset + len <= self.len, "offset ({offset}) + len ({len}) exceeds the buffer size ({})", self.len);
        self.address + offset as u64
    }

    /// Calls `enqueue` and synchronizes the default stream, with which a [`CudaStream`](super::CudaStream) does not
    /// synchronize.
    fn run_synchronously(&self, enqueue: impl FnOnce() -> sys::CUresult) -> Result<()> {
        self.gpu.bind_context()?;
        check_status(enqueue())?;
        // SAFETY: a null handle denotes the default stream.
        check_status(unsafe { sys::cuStreamSynchronize(null_mut()) })
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: it is freed once, and the driver first waits for the work that uses it.
        self.gpu.release_handle(|| unsafe { sys::cuMemFree_v2(self.address) });
        self.gpu.available_bytes.fetch_add(self.len, Relaxed);
    }
}

/// A zero-initialized allocation in page-locked host memory.
pub struct PinnedBuffer {
    gpu: Arc<Gpu>,
    pointer: *mut u8,
    len: usize,
}

// SAFETY: it owns its bytes.
unsafe impl Send for PinnedBuffer {}

impl PinnedBuffer {
    pub fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        let (len, _capture_lock) = (len.max(1), gpu.lock_exclusive()?);
        // SAFETY: the zeros fill exactly what was allocated.
        let pointer = unsafe {
            let pointer = read_out_parameter(null_mut(), |pointer| sys::cuMemAllocHost_v2(pointer, len))?.cast::<u8>();
            pointer.write_bytes(0, len);
            pointer
        };
        Ok(Self { gpu: gpu.clone(), pointer, len })
    }

    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are initialized, and the GPU accesses them only while a stream's transfer borrows the
        // buffer.
        unsafe { slice::from_raw_parts_mut(self.pointer, self.len) }
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        // SAFETY: it is freed once.
        self.gpu.release_handle(|| unsafe { sys::cuMemFreeHost(self.pointer.cast()) });
    }
}
