//! The CPU backend. Ops without a kernel of their own run their reference implementation.

mod branches;
mod context;
mod executor;
mod fused_elementwise;
mod kernels;
mod packing;
mod program;
mod training_state;
mod windows;

use std::sync::Arc;

use tolka_graph::ops::Precision;
use tolka_graph::{Graph, Registry};
use tolka_kernels::Cpu;
use tolka_runtime::training_state::{TrainingSetup, TrainingState};
use tolka_runtime::{Backend, DeviceCapacity, Error, Lowering, NamedPass, PassObserver, Plan, Precisions, Result};

use self::branches::{ParallelBranches, parallelize_scans};
use self::executor::CpuPlan;
use self::fused_elementwise::{FusedElementwise, fuse_elementwise};
use self::packing::{CpuPolicy, Pack};
use self::training_state::CpuTrainingState;
use self::windows::{FusedConvolution, WindowReduction, fuse_windows};

/// Runs graphs on this machine's cores.
#[derive(Clone, Copy, Debug)]
pub struct CpuBackend {
    cpu: Cpu,
}

impl CpuBackend {
    /// Returns the backend for the best instruction set of this machine, or for the one that `TOLKA_ISA` names.
    pub fn detect() -> Result<Self> {
        Ok(Self { cpu: Cpu::detect().map_err(|error| Error::Device(error.to_string()))? })
    }

    /// A backend for each instruction set that this machine can run.
    pub fn detect_all() -> Vec<Self> {
        Cpu::list_available().into_iter().map(|cpu| Self { cpu }).collect()
    }
}

impl Backend for CpuBackend {
    fn id(&self) -> String {
        format!("cpu-{}", self.cpu.name())
    }

    fn capacity(&self) -> DeviceCapacity {
        // With news text, the KV cache budget gives a step about 35 rows, whose compute time just covers the time to
        // read the weights.
        DeviceCapacity {
            max_workers: usize::MAX,
            decode_batch_size: 96,
            min_rows_per_worker: 12,
            batch_tokens: 192,
            kv_cache_tokens: 1792,
        }
    }

    fn build_registry(&self) -> Registry {
        let mut registry = Registry::builtin();
        registry.register::<Pack>().expect("the op name is unique");
        registry.register::<FusedElementwise>().expect("the op name is unique");
        registry.register::<ParallelBranches>().expect("the op name is unique");
        registry.register::<FusedConvolution>().expect("the op name is unique");
        registry.register::<WindowReduction>().expect("the op name is unique");
        registry
    }

    fn lower(&self, graph: &Graph, precisions: &Precisions) -> Result<Graph> {
        self.lower_observed(graph, precisions, &mut |_, _| ())
    }

    fn lower_observed(&self, graph: &Graph, precisions: &Precisions, observe: PassObserver<'_>) -> Result<Graph> {
        let backend_passes: &[NamedPass<'_>] = &[("fuse_windows", &|graph| Ok(fuse_windows(graph, precisions)?))];
        let lowered = fuse_elementwise(
            &Lowering { precisions, policy: &CpuPolicy(self.cpu), backend_passes }.run(graph, observe)?,
        )?;
        observe("fuse_elementwise", &lowered);
        let lowered = parallelize_scans(&lowered)?;
        observe("parallelize_scans", &lowered);
        Ok(lowered)
    }

    fn lower_for_training(&self, graph: &Graph, precision: Precision) -> Result<Graph> {
        Ok(fuse_elementwise(&tolka_runtime::lower_for_training(graph, precision)?)?)
    }

    fn load_plan(&self, graphs: Vec<Graph>, cache_precision: Precision) -> Result<Arc<dyn Plan>> {
        Ok(Arc::new(CpuPlan::new(self.cpu, graphs, cache_precision)?))
    }

    fn create_training_state(&self, setup: TrainingSetup<'_>) -> Result<Box<dyn TrainingState>> {
        Ok(Box::new(CpuTrainingState::new(self, setup)?))
    }
}
