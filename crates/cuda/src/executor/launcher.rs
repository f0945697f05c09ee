//! Resolves the sizes and addresses of launches, and enqueues or captures them.

use tolka_graph::{Dim, Extents};
use tolka_runtime::Result;

use super::layout::{ArenaLayout, DimSizes, count_active_sequences};
use crate::driver::{Blas, CudaStream, DeviceAddress, DeviceBuffer, GemmOperand, GemmParams, LaunchConfig};
use crate::kernels::{BlasGemm, Kernel, KernelArgument, Launch, LaunchKind};
use crate::plan::requirements::{DeviceLocation, MatrixView};

/// Above this row count, a kernel that starts early only takes resources from the running kernel.
const MAX_EARLY_START_ROWS: usize = 64;

/// The addresses of [`DeviceLocation::Weights`], [`DeviceLocation::Bf16Weights`] and [`DeviceLocation::Gradients`].
#[derive(Clone, Copy)]
pub struct TrainingAddresses {
    pub weights: DeviceAddress,
    pub bf16_weights: Option<DeviceAddress>,
    pub gradients: DeviceAddress,
}

pub struct Launcher<'a> {
    pub stream: &'a CudaStream,
    pub blas: &'a Blas,
    pub layout: &'a ArenaLayout,
    pub extents: &'a Extents,
    pub arena: DeviceAddress,
    pub cache_tables: &'a [Option<DeviceBuffer>],
    pub constants: DeviceAddress,
    pub training: Option<TrainingAddresses>,
}

impl Launcher<'_> {
    /// Enqueues or captures `launches`.
    ///
    /// # Safety
    ///
    /// Every view in `launches` must resolve, with this launcher's addresses and sizes, to memory that meets the
    /// contract of [`CudaStream::launch_kernel`]. The private methods have the same contract.
    pub unsafe fn launch_all(&self, launches: &[Launch]) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.launch_with_sizes(launches, &self.layout.sizes, 0) }
    }

    unsafe fn launch_with_sizes(&self, launches: &[Launch], sizes: &DimSizes, step: usize) -> Result<()> {
        for Launch { row_dims, row_range, kind } in launches {
            let rows = sizes.count_elements(row_dims);
            // SAFETY: the caller's contract covers nested launches, and a scan's step is no larger than its batch.
            match kind {
                _ if !row_range.contains(&rows) => {}
                LaunchKind::Kernel(kernel) => unsafe { self.launch_kernel(kernel, sizes, [rows, step])? },
                LaunchKind::Blas(gemm) => unsafe { self.launch_gemm(gemm, sizes)? },
                LaunchKind::Fallback(launch) => unsafe {
                    self.launch_with_sizes(std::slice::from_ref(launch), sizes, step)?
                },
                LaunchKind::Scan { dim, step_dim, launches } => {
                    for (step_index, active_count) in count_active_sequences(self.extents, dim)?.into_iter().enumerate()
                    {
                        let step_sizes = sizes.0.iter().cloned().chain(step_dim.clone().map(|dim| (dim, active_count)));
                        unsafe { self.launch_with_sizes(launches, &DimSizes(step_sizes.collect()), step_index)? };
                    }
                }
            }
        }
        Ok(())
    }

    unsafe fn launch_kernel(&self, kernel: &Kernel, sizes: &DimSizes, [rows, step]: [usize; 2]) -> Result<()> {
        let argument = |argument: &KernelArgument| match argument {
            KernelArgument::Address(view) => self.resolve_address(view),
            KernelArgument::Size(dim) => sizes.count_elements(std::slice::from_ref(dim)) as u64,
            KernelArgument::ScanStep => step as u64,
            KernelArgument::Constant(value) => *value,
        };
        let mut arguments: Vec<_> = [rows as u64].into_iter().chain(kernel.arguments.iter().map(argument)).collect();
        let block_count = kernel.grid_size.count_blocks(rows);
        let launch_config = LaunchConfig {
            block_count,
            threads_per_block: kernel.threads_per_block,
            allows_early_start: rows <= MAX_EARLY_START_ROWS,
        };
        let function = kernel.function.get().expect("the kernel has been compiled");
        // SAFETY: the kernel's source was generated from the same argument list and sizes, and the caller guarantees
        // the memory.
        unsafe { self.stream.launch_kernel(function, launch_config, &mut arguments) }
    }

    unsafe fn launch_gemm(&self, gemm: &BlasGemm, sizes: &DimSizes) -> Result<()> {
        let size = |dim: &Dim| sizes.count_elements(std::slice::from_ref(dim));
        let operand = |view: &MatrixView| GemmOperand {
            address: self.resolve_address(view),
            dtype: view.dtype,
            stride: size(&view.stride),
        };
        let gemm = GemmParams {
            form: gemm.form,
            sizes: gemm.sizes.each_ref().map(|dims| sizes.count_elements(dims)),
            operands: gemm.operands.each_ref().map(operand),
            bias: gemm.bias.as_ref().map(|bias| self.resolve_address(bias)),
            addend: gemm.addend.as_ref().map(operand),
            result: operand(&gemm.result),
            workspace: (
                self.resolve_address(&gemm.workspace),
                size(&gemm.workspace.columns) * gemm.workspace.dtype.size(),
            ),
        };
        // SAFETY: the caller guarantees the memory.
        if gemm.sizes.contains(&0) { Ok(()) } else { unsafe { self.blas.launch(self.stream, &gemm) } }
    }

    fn resolve_address(&self, view: &MatrixView) -> DeviceAddress {
        let get_training = || self.training.expect("only a training state has resident tensors");
        let base_address = match view.location {
            DeviceLocation::Fixed(address) => address,
            DeviceLocation::Constant(offset) => self.constants + offset as u64,
            DeviceLocation::Section(section) => self.arena + self.layout.sections[section].start as u64,
            DeviceLocation::Histories => self.arena + self.layout.histories_offset as u64,
            DeviceLocation::CacheTable(table) => {
                self.cache_tables[table].as_ref().expect("the cache table is allocated").address()
            }
            DeviceLocation::Weights => get_training().weights,
            DeviceLocation::Bf16Weights => get_training().bf16_weights.expect("bf16 training keeps bf16 weights"),
            DeviceLocation::Gradients => get_training().gradients,
        };
        base_address + (view.offset * view.dtype.size()) as u64
    }
}
