//! GEMM through cuBLASLt.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::cublaslt::sys::{
    self, cublasLtMatmulDescAttributes_t as Attribute, cublasLtMatmulPreferenceAttributes_t as Preference,
    cublasStatus_t as Status, cudaDataType_t as DataType,
};
use tolka_graph::DType;
use tolka_graph::ops::MatMulForm;
use tolka_runtime::{Error, Result};

use super::{CudaStream, DeviceAddress, Gpu, build_missing_library_error};

/// No cuBLASLt kernel benefits from an alignment above this number of bytes.
const MAX_USEFUL_ALIGNMENT: u64 = 256;

/// A matrix of bf16 or f32.
#[derive(Clone, Copy)]
pub struct GemmOperand {
    pub address: DeviceAddress,
    pub dtype: DType,
    /// The row stride in elements.
    pub stride: usize,
}

/// `result = a · b + bias + addend`, accumulated in f32. `a` and `b` have the same dtype, and `bias` and `addend` have
/// that of `result`.
pub struct GemmParams {
    /// Which operand is transposed: none for `Plain`, `b` for `Transposed`, and `a` for `Outer`.
    pub form: MatMulForm,
    /// `[m, k, n]`: the result's row count, the inner dimension and the result's column count. All are nonzero.
    pub sizes: [usize; 3],
    pub operands: [GemmOperand; 2],
    pub bias: Option<DeviceAddress>,
    pub addend: Option<GemmOperand>,
    pub result: GemmOperand,
    /// The address and size in bytes of a workspace that this GEMM uses exclusively.
    pub workspace: (DeviceAddress, usize),
}

pub struct Blas {
    gpu: Arc<Gpu>,
    handle: sys::cublasLtHandle_t,
}

// SAFETY: cuBLASLt's handle is thread-safe, and holds neither a stream nor scratch memory.
unsafe impl Send for Blas {}
// SAFETY: as above.
unsafe impl Sync for Blas {}

impl Blas {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let (mut handle, _capture_lock) = (null_mut(), gpu.lock_exclusive()?);
        // SAFETY: loading NVIDIA's library runs only its own initializers, and every version has these functions.
        unsafe {
            if !sys::is_culib_present() {
                return Err(build_missing_library_error("libcublasLt"));
            }
            gpu.check_version("libcublasLt", (sys::cublasLtGetVersion() / 10_000) as i32)?;
            check_status(sys::cublasLtCreate(&mut handle))?;
        }
        Ok(Self { gpu: gpu.clone(), handle })
    }

    /// Enqueues the GEMM on `stream`, or adds it to the CUDA graph that is being captured.
    ///
    /// # Safety
    ///
    /// Every matrix of `gemm`, at its sizes and stride, and the bias and the workspace must lie in buffers that stay
    /// allocated until `stream` has run the GEMM. No other stream may write that memory meanwhile, or read what the
    /// GEMM writes.
    pub unsafe fn launch(&self, stream: &CudaStream, gemm: &GemmParams) -> Result<()> {
        let &GemmParams { form, sizes: [rows, inner_size, columns], operands: [a, b], result, workspace, .. } = gemm;
        let addend = gemm.addend.unwrap_or(result);
        // cuBLASLt's matrices are column-major, so it computes the transposed result, with `a` and `b` swapped.
        let layouts = [
            create_matrix_layout(
                b,
                if form == MatMulForm::Transposed { [columns, inner_size] } else { [inner_size, columns] },
            )?,
            create_matrix_layout(a, if form == MatMulForm::Outer { [inner_size, rows] } else { [rows, inner_size] })?,
            create_matrix_layout(addend, [rows, columns])?,
            create_matrix_layout(result, [rows, columns])?,
        ];
        let (operation, preference) = (create_matmul_descriptor(gemm)?, create_matmul_preference(gemm)?);
        let [b_layout, a_layout, addend_layout, result_layout] = layouts.each_ref().map(|layout| layout.0);
        let (alpha, beta) = (1.0_f32, f32::from(gemm.addend.is_some()));
        // SAFETY: zeros are a valid result, the descriptors outlive both calls, and the caller guarantees the memory.
        unsafe {
            let (mut heuristic, mut algorithm_count) = (std::mem::zeroed(), 0);
            check_status(sys::cublasLtMatmulAlgoGetHeuristic(
                self.handle,
                operation.0,
                b_layout,
                a_layout,
                addend_layout,
                result_layout,
                preference.0,
                1,
                &mut heuristic,
                &mut algorithm_count,
            ))?;
            check_status(if algorithm_count > 0 { heuristic.state } else { Status::CUBLAS_STATUS_NOT_SUPPORTED })?;
            check_status(sys::cublasLtMatmul(
                self.handle,
                operation.0,
                (&raw const alpha).cast(),
                b.address as _,
                b_layout,
                a.address as _,
                a_layout,
                (&raw const beta).cast(),
                addend.address as _,
                addend_layout,
                result.address as _,
                result_layout,
                &heuristic.algo,
                workspace.0 as _,
                workspace.1,
                stream.handle.cast(),
            ))
        }
    }
}

fn create_matrix_layout(
    matrix: GemmOperand,
    [rows, columns]: [usize; 2],
) -> Result<Descriptor<sys::cublasLtMatrixLayoutOpaque_t>> {
    let data_type = if matrix.dtype == DType::Bf16 { DataType::CUDA_R_16BF } else { DataType::CUDA_R_32F };
    // SAFETY: it writes one handle.
    let create = |handle| unsafe {
        sys::cublasLtMatrixLayoutCreate(handle, data_type, columns as _, rows as _, matrix.stride as _)
    };
    Descriptor::new(create, sys::cublasLtMatrixLayoutDestroy)
}

fn create_matmul_descriptor(gemm: &GemmParams) -> Result<Descriptor<sys::cublasLtMatmulDescOpaque_t>> {
    // Unlike its "fast" variants, this compute type never rounds f32 to TF32.
    let compute = sys::cublasComputeType_t::CUBLAS_COMPUTE_32F;
    // SAFETY: it writes one handle.
    let create = |handle| unsafe { sys::cublasLtMatmulDescCreate(handle, compute, DataType::CUDA_R_32F) };
    let operation = Descriptor::new(create, sys::cublasLtMatmulDescDestroy)?;
    // SAFETY: it reads only the bytes that it is given.
    let set_attribute = |attribute, value: &[u8]| unsafe {
        check_status(sys::cublasLtMatmulDescSetAttribute(operation.0, attribute, value.as_ptr().cast(), value.len()))
    };
    set_attribute(
        Attribute::CUBLASLT_MATMUL_DESC_TRANSA,
        &i32::from(gemm.form == MatMulForm::Transposed).to_ne_bytes(),
    )?;
    set_attribute(Attribute::CUBLASLT_MATMUL_DESC_TRANSB, &i32::from(gemm.form == MatMulForm::Outer).to_ne_bytes())?;
    if let Some(bias) = gemm.bias {
        let epilogue = sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS as u32;
        set_attribute(Attribute::CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue.to_ne_bytes())?;
        set_attribute(Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias.to_ne_bytes())?;
    }
    Ok(operation)
}

/// Creates the constraints for algorithm selection: the workspace size and the alignment of each operand.
fn create_matmul_preference(gemm: &GemmParams) -> Result<Descriptor<sys::cublasLtMatmulPreferenceOpaque_t>> {
    // SAFETY: it writes one handle.
    let create = |handle| unsafe { sys::cublasLtMatmulPreferenceCreate(handle) };
    let preference = Descriptor::new(create, sys::cublasLtMatmulPreferenceDestroy)?;
    // SAFETY: it reads only the bytes that it is given.
    let set_attribute = |attribute, value: &[u8]| unsafe {
        check_status(sys::cublasLtMatmulPreferenceSetAttribute(
            preference.0,
            attribute,
            value.as_ptr().cast(),
            value.len(),
        ))
    };
    set_attribute(Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &(gemm.workspace.1 as u64).to_ne_bytes())?;
    let &GemmParams { operands: [a, b], bias, addend, result, .. } = gemm;
    for (attribute, address) in [
        (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, b.address),
        (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, a.address),
        (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, addend.unwrap_or(result).address),
        (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result.address | bias.unwrap_or(0)),
    ] {
        set_attribute(attribute, &(1_u32 << (address | MAX_USEFUL_ALIGNMENT).trailing_zeros()).to_ne_bytes())?;
    }
    Ok(preference)
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        self.gpu.release_handle(|| unsafe { sys::cublasLtDestroy(self.handle) });
    }
}

/// A handle and the function that destroys it.
struct Descriptor<T>(*mut T, unsafe fn(*mut T) -> Status);

impl<T> Descriptor<T> {
    fn new(create: impl FnOnce(*mut *mut T) -> Status, destroy: unsafe fn(*mut T) -> Status) -> Result<Self> {
        let mut handle = null_mut();
        check_status(create(&raw mut handle)).map(|()| Self(handle, destroy))
    }
}

impl<T> Drop for Descriptor<T> {
    fn drop(&mut self) {
        // SAFETY: it was created, and is destroyed once.
        let _ = unsafe { self.1(self.0) };
    }
}

fn check_status(status: Status) -> Result<()> {
    match status {
        Status::CUBLAS_STATUS_SUCCESS => Ok(()),
        Status::CUBLAS_STATUS_ALLOC_FAILED => Err(Error::OutOfMemory),
        _ => Err(Error::Device(format!("cuBLASLt failed: {status:?}"))),
    }
}
