//! Executes a plan. A run consists of one upload, the launches, and one download. The launches for a recurring set of
//! sizes are captured as one CUDA graph.

#![allow(unsafe_code)]

mod launcher;
mod layout;
mod loaded_plan;
mod transfer;

use std::collections::HashMap;
use std::sync::Arc;

use tolka_graph::{Extents, Graph, Tensor};
use tolka_runtime::{Bindings, Error, Executor, OutputCallback, Plan, Result};

use self::launcher::Launcher;
pub use self::launcher::TrainingAddresses;
use self::layout::ArenaLayout;
pub use self::loaded_plan::CudaPlan;
use crate::driver::{CudaGraph, CudaStream, DeviceBuffer, Gpu, PinnedBuffer};
use crate::kernels::Launch;
use crate::program::Program;

/// A graph capture costs as much as several uncaptured runs, so a key is captured only after this many runs.
const RUNS_BEFORE_CAPTURE: usize = 3;
/// When this many keys have been seen, all graphs and run counts are cleared. Translation needs far fewer.
const MAX_GRAPH_KEYS: usize = 1024;
/// The sizes to which the arena and the cache tables are rounded up, while a size is at most the GPU's memory divided
/// by `ALLOCATION_LIMIT_DIVISOR`.
const ALLOCATION_SIZES: [usize; 3] = [64 << 20, 256 << 20, 1 << 30];
const ALLOCATION_LIMIT_DIVISOR: usize = 64;

pub struct CudaExecutor {
    /// Keyed by [`ArenaLayout::graph_key`]. The graphs hold device addresses, so they are cleared whenever memory is
    /// reallocated.
    cuda_graphs: HashMap<Vec<usize>, CudaGraph>,
    /// The number of uncaptured runs for each key.
    run_counts: HashMap<Vec<usize>, usize>,
    arena: Option<Arena>,
    cache_tables: Vec<Option<DeviceBuffer>>,
    layout: ArenaLayout,
    pub stream: CudaStream,
    plan: Arc<CudaPlan>,
}

struct Arena {
    device: DeviceBuffer,
    /// Mirrors the start of `device`.
    host: PinnedBuffer,
}

impl CudaExecutor {
    pub fn new(plan: Arc<CudaPlan>) -> Result<Self> {
        let (cache_tables, stream) =
            (plan.cache_tables.iter().map(|_| None).collect(), CudaStream::new(&plan.device.gpu)?);
        let (cuda_graphs, run_counts, layout) = Default::default();
        Ok(Self { cuda_graphs, run_counts, arena: None, cache_tables, layout, stream, plan })
    }

    /// Runs the graph at index `graph`. Panics if the plan has resident tensors and `training` is `None`.
    ///
    /// # Safety
    ///
    /// The addresses in `training` must be those of buffers that contain the plan's resident tensors, and that no other
    /// stream uses. They must be the same in every run of `graph`, because CUDA graphs capture them.
    pub unsafe fn run_graph(
        &mut self,
        graph: usize,
        bindings: &mut Bindings,
        training: Option<TrainingAddresses>,
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        let result = unsafe { self.try_run(graph, bindings, training) };
        // Free what the failed batch allocated, so that this executor and others can still run smaller batches.
        if let Err(Error::OutOfMemory) = result {
            self.release_memory();
        }
        result
    }

    /// Frees the arena and the caches.
    pub fn release_memory(&mut self) {
        self.cuda_graphs.clear();
        self.arena = None;
        self.cache_tables.fill_with(|| None);
    }

    /// Enqueues compiled launches with fixed sizes and addresses, without waiting for them.
    ///
    /// # Safety
    ///
    /// Every view in `launches` must have a fixed address, and meet the contract of [`CudaStream::launch_kernel`].
    pub unsafe fn submit(&self, launches: &[Launch]) -> Result<()> {
        let (stream, blas, (layout, extents)) = (&self.stream, &self.plan.device.blas, &Default::default());
        let launcher =
            Launcher { stream, blas, layout, extents, arena: 0, cache_tables: &[], constants: 0, training: None };
        // SAFETY: the caller's contract.
        stream.submit(|| unsafe { launcher.launch_all(launches) })
    }

    /// Has the safety contract of [`run_graph`](Self::run_graph).
    unsafe fn try_run(
        &mut self,
        graph_index: usize,
        bindings: &mut Bindings,
        training: Option<TrainingAddresses>,
    ) -> Result<()> {
        let plan = self.plan.clone();
        let program = &plan.programs[graph_index];
        program.requirements.dynamic_dims.iter().try_for_each(|dim| bindings.extents.derive_thinned(dim))?;
        bindings.learn_extents(&program.inputs)?;
        program.requirements.checks.iter().try_for_each(|check| check(bindings))?;
        self.grow_cache_tables(program, &bindings.extents)?;
        let mirrored_bytes = self.arena.as_mut().map_or(0, |arena| arena.host.as_bytes_mut().len());
        self.layout.compute_offsets(graph_index, &program.requirements, &bindings.extents, mirrored_bytes)?;
        self.grow_arena(mirrored_bytes)?;
        let should_capture = self.register_run();

        let Self { cuda_graphs, arena, cache_tables, layout, stream, .. } = self;
        let Arena { device, host } = arena.as_mut().expect("grow_arena allocated the arena");
        transfer::pack_inputs(program, bindings, layout, host.as_bytes_mut())?;
        let (extents, arena) = (&bindings.extents, device.address());
        let (blas, constants) = (&plan.device.blas, plan.constants.address());
        let launcher = Launcher { stream, blas, layout, extents, arena, cache_tables, constants, training };
        // SAFETY: the arena and the cache tables belong to this executor and have been grown to this run's sizes, the
        // program's checks have validated the ids in the inputs, and the caller guarantees the resident tensors. The
        // stream is drained before this function returns.
        let launch = || unsafe { launcher.launch_all(&program.launches) };
        if should_capture {
            cuda_graphs.insert(layout.graph_key.clone(), stream.capture_graph(launch)?);
        }
        stream.run_with_transfers((host, device), [layout.uploads.clone(), layout.downloads.clone()], || {
            match cuda_graphs.get(&layout.graph_key) {
                // SAFETY: the graph equals `launch`, because its key holds every size, and every reallocation clears
                // the graphs.
                Some(cuda_graph) => unsafe { stream.launch_graph(cuda_graph) },
                None => stream.submit(launch),
            }
        })?;
        transfer::unpack_outputs(program, bindings, layout, host.as_bytes_mut())
    }

    /// Counts a run with the current layout, and returns whether its launches should now be captured.
    fn register_run(&mut self) -> bool {
        if self.cuda_graphs.contains_key(&self.layout.graph_key) {
            return false;
        }
        if self.run_counts.len() == MAX_GRAPH_KEYS {
            self.run_counts.clear();
            self.cuda_graphs.clear();
        }
        let run_count = self.run_counts.entry(self.layout.graph_key.clone()).or_default();
        *run_count = (*run_count + 1) % (RUNS_BEFORE_CAPTURE + 1);
        *run_count == 0
    }

    /// Grows the cache tables to hold every row that the run references.
    fn grow_cache_tables(&mut self, program: &Program, extents: &Extents) -> Result<()> {
        for &table_index in &program.requirements.cache_tables {
            let (table, memory) = (&self.plan.cache_tables[table_index], &mut self.cache_tables[table_index]);
            let rows = extents.sequences(&table.dim)?.cache_rows().iter().copied().fold(0, u32::max) as usize + 1;
            if memory.as_ref().is_none_or(|memory| memory.len() < rows * table.row_bytes()) {
                self.cuda_graphs.clear();
                let mut grown = allocate_with_headroom(&self.plan.device.gpu, rows * table.row_bytes())?;
                memory.iter().try_for_each(|old| grown.copy_from(old))?;
                *memory = Some(grown);
            }
        }
        Ok(())
    }

    fn grow_arena(&mut self, mirrored_bytes: usize) -> Result<()> {
        let (gpu, len, required_mirrored_bytes) = (&self.plan.device.gpu, self.layout.len, self.layout.mirrored_bytes);
        if required_mirrored_bytes > mirrored_bytes || self.arena.as_ref().is_none_or(|arena| arena.device.len() < len)
        {
            self.cuda_graphs.clear();
            let (device, host) = self.arena.take().map(|Arena { device, host }| (device, host)).unzip();
            let device =
                device.filter(|device| device.len() >= len).map_or_else(|| allocate_with_headroom(gpu, len), Ok)?;
            let host = host
                .filter(|_| required_mirrored_bytes == mirrored_bytes)
                .map_or_else(|| PinnedBuffer::new(gpu, required_mirrored_bytes), Ok)?;
            self.arena = Some(Arena { device, host });
        }
        Ok(())
    }
}

/// Allocates at least `len` bytes, with headroom if memory allows, because a reallocation stalls every stream and
/// invalidates the CUDA graphs.
fn allocate_with_headroom(gpu: &Arc<Gpu>, len: usize) -> Result<DeviceBuffer> {
    let rounded_size =
        ALLOCATION_SIZES.into_iter().find(|&size| size >= len && size <= gpu.total_bytes / ALLOCATION_LIMIT_DIVISOR);
    match DeviceBuffer::new(gpu, rounded_size.unwrap_or(len + len / 2)) {
        Err(Error::OutOfMemory) => DeviceBuffer::new(gpu, len),
        memory => memory,
    }
}

impl Plan for CudaPlan {
    fn graphs(&self) -> &[Graph] {
        &self.graphs
    }

    fn create_executor(self: Arc<Self>) -> Result<Box<dyn Executor>> {
        Ok(Box::new(CudaExecutor::new(self)?))
    }
}

impl Executor for CudaExecutor {
    fn run(&mut self, graph: usize, bindings: &mut Bindings) -> Result<()> {
        // SAFETY: no addresses are passed.
        unsafe { self.run_graph(graph, bindings, None) }
    }

    fn run_into(
        &mut self,
        graph: usize,
        inputs: &mut Bindings,
        outputs: &mut [Tensor],
        on_output: OutputCallback<'_>,
    ) -> Result<()> {
        self.run(graph, inputs)?;
        for (output_index, (tensor, (output, _))) in
            outputs.iter_mut().zip(self.plan.graphs[graph].outputs()).enumerate()
        {
            *tensor = inputs.get(output).expect("a run binds every output").clone();
            inputs.erase(output)?;
            on_output(output_index, tensor);
        }
        Ok(())
    }
}
