//! A plan whose kernels are compiled and whose constants are on the GPU.

use std::sync::Arc;

use tolka_graph::ops::Precision;
use tolka_graph::{Graph, Placeholder};
use tolka_runtime::Result;

use crate::driver::{Device, DeviceBuffer};
use crate::kernels::compile_kernels;
use crate::plan::ResidentTensors;
use crate::plan::shared::CacheTable;
use crate::program::{Program, ProgramSet};

pub struct CudaPlan {
    pub device: Arc<Device>,
    pub graphs: Vec<Graph>,
    pub(super) programs: Vec<Program>,
    pub(super) cache_tables: Vec<CacheTable>,
    pub(super) constants: DeviceBuffer,
}

impl CudaPlan {
    pub fn load(
        device: &Arc<Device>,
        graphs: Vec<Graph>,
        cache_precision: Precision,
        residents: &ResidentTensors,
    ) -> Result<Self> {
        let program_set = ProgramSet::generate(&graphs, cache_precision, residents, device.gpu.multiprocessor_count)?;
        let mut constants = DeviceBuffer::new(&device.gpu, program_set.constants.len)?;
        program_set.constants.iter().try_for_each(|(offset, bytes)| constants.write(offset, bytes))?;
        compile_kernels(&program_set.collect_kernels(), &device.compiler)?;
        let ProgramSet { programs, cache_tables, .. } = program_set;
        Ok(Self { device: device.clone(), graphs, programs, cache_tables, constants })
    }

    /// The outputs that a run of the graph at `graph_index` binds.
    pub fn iter_bound_outputs(&self, graph_index: usize) -> impl Iterator<Item = &Placeholder> {
        self.programs[graph_index].outputs.iter().map(|(output, _)| output)
    }
}
