use std::path::PathBuf;
use std::sync::Arc;

use tolka_graph::ops::Precision;
use tolka_graph::{Graph, Registry};
use tolka_runtime::training_state::{TrainingSetup, TrainingState};
use tolka_runtime::{Backend, DeviceCapacity, Plan, Precisions, Result};

use crate::driver::Device;
use crate::executor::CudaPlan;
use crate::packing::{CudaPolicy, Pack};
use crate::plan::ResidentTensors;
use crate::training_state::CudaTrainingState;

/// The lowest compute capability that supports bf16 GEMM.
const BF16_CAPABILITY: i32 = 80;

pub(crate) const CAPACITY: DeviceCapacity = DeviceCapacity {
    max_workers: 4,
    decode_batch_size: 2048,
    min_rows_per_worker: 256,
    batch_tokens: 8192,
    kv_cache_tokens: 131_072,
};

/// The device selection and resource limits of a [`CudaBackend`].
#[derive(Clone, Debug, Default)]
pub struct CudaOptions {
    /// The CUDA device index.
    pub device: usize,
    /// The directory in which compiled kernels are cached between processes. `None` disables the disk cache.
    pub kernel_cache: Option<PathBuf>,
    /// The maximum total size in bytes of weights, activations and caches. `None` allows all free memory.
    pub memory_limit: Option<usize>,
}

/// Runs graphs on one NVIDIA GPU.
pub struct CudaBackend {
    device: Arc<Device>,
}

impl CudaBackend {
    /// Opens the GPU. It fails if the driver, the device or cuBLASLt is missing.
    pub fn open(options: CudaOptions) -> Result<Self> {
        let CudaOptions { device, kernel_cache, memory_limit } = options;
        Ok(Self { device: Arc::new(Device::open(device, memory_limit.unwrap_or(usize::MAX), kernel_cache)?) })
    }
}

impl Backend for CudaBackend {
    fn id(&self) -> String {
        "cuda".into()
    }

    fn resolve_precision(&self, requested: Precision) -> Precision {
        if requested == Precision::F32 || self.device.gpu.compute_capability < BF16_CAPABILITY {
            Precision::F32
        } else {
            Precision::Bf16
        }
    }

    fn capacity(&self) -> DeviceCapacity {
        CAPACITY
    }

    fn build_registry(&self) -> Registry {
        let mut registry = Registry::builtin();
        registry.register::<Pack>().expect("the op name is not used by a built-in op");
        registry
    }

    fn lower(&self, graph: &Graph, precisions: &Precisions) -> Result<Graph> {
        let mut precisions = precisions.clone();
        for precision in precisions.overrides.values_mut().chain([&mut precisions.default_precision]) {
            *precision = self.resolve_precision(*precision);
        }
        tolka_runtime::lower(graph, &precisions, &CudaPolicy)
    }

    fn lower_for_training(&self, graph: &Graph, precision: Precision) -> Result<Graph> {
        tolka_runtime::lower_for_training(graph, self.resolve_precision(precision))
    }

    fn load_plan(&self, graphs: Vec<Graph>, cache_precision: Precision) -> Result<Arc<dyn Plan>> {
        Ok(Arc::new(CudaPlan::load(&self.device, graphs, cache_precision, &ResidentTensors::new())?))
    }

    fn create_training_state(&self, setup: TrainingSetup<'_>) -> Result<Box<dyn TrainingState>> {
        Ok(Box::new(CudaTrainingState::new(self, &self.device, setup)?))
    }
}
