//! CUDA streams, and CUDA graphs, which are captured once and replayed with one launch.

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::{Arc, PoisonError};

use cudarc::driver::sys;
use tolka_runtime::Result;

use super::{CAPTURE_LOCK, DeviceBuffer, Function, Gpu, PinnedBuffer, check_status, read_out_parameter};

/// The grid and block sizes of a kernel launch.
#[derive(Clone, Copy)]
pub struct LaunchConfig {
    pub block_count: usize,
    pub threads_per_block: usize,
    /// Whether the kernel may start while the preceding kernel runs. It must then synchronize with that kernel itself.
    pub allows_early_start: bool,
}

pub struct CudaStream {
    gpu: Arc<Gpu>,
    pub(super) handle: sys::CUstream,
}

/// An instantiated CUDA graph. It holds device addresses, so it must not be launched after that memory has been freed.
pub struct CudaGraph {
    gpu: Arc<Gpu>,
    handle: sys::CUgraphExec,
}

// SAFETY: a stream belongs to its context, not to a thread.
unsafe impl Send for CudaStream {}
// SAFETY: a graph belongs to its context, not to a thread.
unsafe impl Send for CudaGraph {}

impl CudaStream {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        gpu.bind_context()?;
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: it writes one handle.
        let handle = read_out_parameter(null_mut(), |handle| unsafe { sys::cuStreamCreate(handle, flags) })?;
        Ok(Self { gpu: gpu.clone(), handle })
    }

    /// Captures the launches that `enqueue` makes on this stream as a CUDA graph, without running them.
    pub fn capture_graph(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<CudaGraph> {
        let _capture_lock = self.gpu.lock_exclusive()?;
        // Relaxed, because cuBLASLt loads each of its kernels when it is first launched.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the capture is ended on every path, and its graph is destroyed after its last use.
        unsafe {
            check_status(sys::cuStreamBeginCapture_v2(self.handle, mode))?;
            let enqueue_result = enqueue();
            let graph = match read_out_parameter(null_mut(), |graph| sys::cuStreamEndCapture(self.handle, graph)) {
                Ok(graph) => graph,
                Err(error) => return Err(enqueue_result.err().unwrap_or(error)),
            };
            let handle = enqueue_result.and_then(|()| {
                read_out_parameter(null_mut(), |instance| sys::cuGraphInstantiateWithFlags(instance, graph, 0))
            });
            let _ = sys::cuGraphDestroy(graph);
            Ok(CudaGraph { gpu: self.gpu.clone(), handle: handle? })
        }
    }

    /// Enqueues the launches that `enqueue` makes on this stream, without waiting for them.
    pub fn submit(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<()> {
        self.gpu.bind_context()?;
        let _capture_lock = CAPTURE_LOCK.read().unwrap_or_else(PoisonError::into_inner);
        enqueue()
    }

    /// Enqueues the launches that `cuda_graph` captured.
    ///
    /// # Safety
    ///
    /// The contract of every captured launch must hold again: its function must still be loaded, and the memory at
    /// its addresses must still be allocated and hold valid inputs, until the stream has run it.
    pub unsafe fn launch_graph(&self, cuda_graph: &CudaGraph) -> Result<()> {
        self.gpu.bind_context()?;
        // SAFETY: both handles exist, and the caller guarantees the rest.
        check_status(unsafe { sys::cuGraphLaunch(cuda_graph.handle, self.handle) })
    }

    /// Waits until all enqueued work has finished.
    pub fn synchronize(&self) -> Result<()> {
        self.gpu.bind_context()?;
        // SAFETY: the stream exists.
        check_status(unsafe { sys::cuStreamSynchronize(self.handle) })
    }

    /// Enqueues or captures a kernel whose only parameter is a struct of `arguments`.
    ///
    /// # Safety
    ///
    /// A kernel checks no bounds, and can write to any memory of the context, including a [`PinnedBuffer`].
    ///
    /// - `arguments` must have the length and the meaning that the kernel's source declares, and `launch_config` must
    ///   have the sizes that it was generated for.
    /// - Every address that the kernel derives from them, also through indices that it loads, must lie in a buffer that
    ///   stays allocated until the stream has run the kernel. No other stream may write that memory meanwhile, or read
    ///   what the kernel writes.
    pub unsafe fn launch_kernel(
        &self,
        function: &Function,
        launch_config: LaunchConfig,
        arguments: &mut [u64],
    ) -> Result<()> {
        // SAFETY: zeros are a valid attribute.
        let mut early_start: sys::CUlaunchAttribute = unsafe { std::mem::zeroed() };
        early_start.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        early_start.value.programmaticStreamSerializationAllowed = 1;
        let config = sys::CUlaunchConfig {
            gridDimX: launch_config.block_count as u32,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: launch_config.threads_per_block as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: function.shared_bytes as u32,
            hStream: self.handle,
            attrs: &mut early_start,
            numAttrs: u32::from(launch_config.allows_early_start && self.gpu.supports_dependent_launch()),
        };
        let mut parameters = [arguments.as_mut_ptr().cast()];
        // SAFETY: the driver copies the parameter before it returns, and the caller guarantees its contents.
        check_status(unsafe { sys::cuLaunchKernelEx(&config, function.handle, parameters.as_mut_ptr(), null_mut()) })
    }

    /// Copies the byte range `upload` from `host` to the same offsets in `device`, runs the work of `enqueue`, and
    /// copies the byte range `download` back.
    pub fn run_with_transfers(
        &self,
        (host, device): (&mut PinnedBuffer, &DeviceBuffer),
        [upload, download]: [Range<usize>; 2],
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.gpu.bind_context()?;
        let (upload_address, download_address) = (
            device.get_range_address(upload.start, upload.len()),
            device.get_range_address(download.start, download.len()),
        );
        let host = host.as_bytes_mut();
        assert!(upload.end.max(download.end) <= host.len(), "a transfer range exceeds the host buffer");
        let host = host.as_mut_ptr();
        // SAFETY: the ranges were checked, and the stream is drained before the borrows end, even after a failure.
        let enqueue_result = unsafe {
            check_status(sys::cuMemcpyHtoDAsync_v2(
                upload_address,
                host.add(upload.start).cast(),
                upload.len(),
                self.handle,
            ))
            .and_then(|()| enqueue())
            .and_then(|()| {
                check_status(sys::cuMemcpyDtoHAsync_v2(
                    host.add(download.start).cast(),
                    download_address,
                    download.len(),
                    self.handle,
                ))
            })
        };
        enqueue_result.and(self.synchronize())
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        self.gpu.release_handle(|| unsafe { sys::cuStreamDestroy_v2(self.handle) });
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        self.gpu.release_handle(|| unsafe { sys::cuGraphExecDestroy(self.handle) });
    }
}
