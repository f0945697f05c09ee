//! Compiles lowered graphs to lists of launches. This needs no device.

use tolka_graph::ops::Precision;
use tolka_graph::{Graph, Placeholder, Value, verify};
use tolka_runtime::Result;

use crate::kernels::{self, Kernel, Launch};
use crate::packing::CudaPolicy;
use crate::plan::ResidentTensors;
use crate::plan::prepare::prepare_graph;
use crate::plan::requirements::{MatrixView, RunRequirements};
use crate::plan::shared::{CacheLayout, CacheTable, ConstantLayout};
use crate::plan::storage::StoragePlanner;

/// The programs of the graphs of one plan, and the memory that they share.
pub struct ProgramSet {
    pub programs: Vec<Program>,
    pub constants: ConstantLayout,
    pub cache_tables: Vec<CacheTable>,
}

/// The launches and run-time requirements of one graph.
pub struct Program {
    pub requirements: RunRequirements,
    pub launches: Vec<Launch>,
    /// The inputs that a run binds.
    pub inputs: Vec<(Placeholder, Value)>,
    /// The outputs that a run binds, each with the view from which it is downloaded.
    pub outputs: Vec<(Placeholder, MatrixView)>,
}

impl ProgramSet {
    /// Generates the launches of `graphs` for a GPU with `multiprocessor_count` multiprocessors.
    pub fn generate(
        graphs: &[Graph],
        cache_precision: Precision,
        residents: &ResidentTensors,
        multiprocessor_count: usize,
    ) -> Result<Self> {
        graphs.iter().try_for_each(|graph| verify(graph, &CudaPolicy))?;
        let prepared =
            graphs.iter().map(|graph| prepare_graph(graph, kernels::has_kernel)).collect::<Result<Vec<_>, _>>()?;
        let (constants, caches) = (ConstantLayout::new(&prepared), CacheLayout::new(&prepared, cache_precision)?);
        let build_program =
            |graph| Program::new(StoragePlanner::new(graph, multiprocessor_count, (&constants, &caches), residents));
        let programs = prepared.iter().map(build_program).collect::<Result<_>>()?;
        Ok(Self { programs, constants, cache_tables: caches.into_tables() })
    }

    pub fn collect_kernels(&self) -> Vec<&Kernel> {
        kernels::collect_kernels(self.programs.iter().flat_map(|program| &program.launches))
    }
}

impl Program {
    fn new(mut storage: StoragePlanner<'_>) -> Result<Self> {
        let (graph, residents) = (storage.graph, storage.residents);
        let (mut launches, mut outputs) = (kernels::build_launches(&mut storage)?, Vec::new());
        for (output, value) in graph.outputs() {
            let (ty, view) = (&output.ty, kernels::get_numeric_view(&mut storage, graph.producer(*value), *value)?);
            let resident = residents.get(&output.name).cloned();
            let destination = resident.clone().unwrap_or_else(|| storage.allocate_download(&view, ty));
            if destination != view {
                launches.push(kernels::build_copy(ty, [view, destination.clone()], &mut storage));
            }
            outputs.extend(resident.is_none().then(|| (output.clone(), destination)));
        }
        let inputs = graph.inputs().iter().filter(|(input, _)| !residents.contains_key(&input.name)).cloned().collect();
        Ok(Self { requirements: storage.into_requirements(), launches, inputs, outputs })
    }
}
