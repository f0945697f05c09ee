//! The traits that a device implements in order to run graphs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tolka_graph::ops::Precision;
use tolka_graph::{Graph, Registry, Tensor};

use crate::training_state::{TrainingSetup, TrainingState};
use crate::{Bindings, Error, Result};

/// A device with its own passes, layout policy and kernels.
pub trait Backend: Send + Sync {
    /// Identifies the device and everything else that its lowered graphs depend on, such as the instruction set.
    fn id(&self) -> String;

    /// Returns the supported precision that this device uses for `requested`.
    fn resolve_precision(&self, requested: Precision) -> Precision {
        requested
    }

    /// The batch sizes that saturate the device.
    fn capacity(&self) -> DeviceCapacity;

    /// Returns a registry of the ops that its lowered graphs may contain.
    fn build_registry(&self) -> Registry {
        Registry::builtin()
    }

    /// Fuses a graph of plain ops and packs its weights. This is the slow part of compiling; the result can be saved.
    fn lower(&self, graph: &Graph, precisions: &Precisions) -> Result<Graph>;

    /// Like [`lower`](Self::lower), but calls `observe` after each pass. The default implementation reports a single
    /// pass.
    fn lower_observed(&self, graph: &Graph, precisions: &Precisions, observe: PassObserver<'_>) -> Result<Graph> {
        self.lower(graph, precisions).inspect(|lowered| observe("lower", lowered))
    }

    /// Fuses a graph whose weights are inputs. Its matmuls may round their operands to `precision`.
    fn lower_for_training(&self, _graph: &Graph, _precision: Precision) -> Result<Graph> {
        Err(Error::UnsupportedFeature("training"))
    }

    /// Verifies lowered graphs and builds a plan from them. The graphs share their KV caches by name. Cache elements
    /// have 16 bits unless `cache_precision` is f32.
    fn load_plan(&self, graphs: Vec<Graph>, cache_precision: Precision) -> Result<Arc<dyn Plan>>;

    /// Copies a model's weights to the device, for training there.
    fn create_training_state(&self, _setup: TrainingSetup<'_>) -> Result<Box<dyn TrainingState>> {
        Err(Error::UnsupportedFeature("training"))
    }
}

/// A callback that receives the name of a pass and the graph after it.
pub type PassObserver<'a> = &'a mut dyn FnMut(&'static str, &Graph);

/// Graphs that are ready to run. A plan never changes, so any number of threads can share it.
pub trait Plan: Send + Sync {
    /// The lowered graphs, whose placeholders a run binds.
    fn graphs(&self) -> &[Graph];

    /// Creates an executor, which owns the activations and caches for one run at a time.
    fn create_executor(self: Arc<Self>) -> Result<Box<dyn Executor>>;
}

/// A callback that receives an output's index and its tensor.
pub type OutputCallback<'a> = &'a mut dyn FnMut(usize, &mut Tensor);

/// Runs the graphs of a [`Plan`].
pub trait Executor: Send {
    /// Sets how many CPU threads the next runs may use. It never changes a result.
    fn set_thread_count(&mut self, _thread_count: usize) {}

    /// Runs one of the plan's graphs on the bound inputs, and binds its outputs.
    ///
    /// After [`Error::OutOfMemory`](crate::Error::OutOfMemory) the executor is still usable with a smaller batch, but
    /// its caches may have been cleared.
    fn run(&mut self, graph: usize, bindings: &mut Bindings) -> Result<()>;

    /// Like [`run`](Self::run), but returns the duration of each of the graph's nodes.
    fn profile(&mut self, _graph: usize, _bindings: &mut Bindings) -> Result<Vec<Duration>> {
        Err(Error::UnsupportedFeature("per-op profiling"))
    }

    /// Like [`run`](Self::run), but writes each output to its index in `outputs`, whose memory it may reuse.
    ///
    /// The callback receives each output's index and tensor once the run no longer reads it, in the same order every
    /// time.
    fn run_into(
        &mut self,
        _graph: usize,
        _inputs: &mut Bindings,
        _outputs: &mut [Tensor],
        _on_output: OutputCallback<'_>,
    ) -> Result<()> {
        Err(Error::UnsupportedFeature("training"))
    }
}

/// The batch sizes at which a device is efficient.
#[derive(Clone, Copy, Debug)]
pub struct DeviceCapacity {
    /// The maximum useful number of concurrent executors.
    pub max_workers: usize,
    /// The target row count of a decoding step.
    pub decode_batch_size: usize,
    /// A batch of fewer rows than this is faster on one worker than split among several.
    pub min_rows_per_worker: usize,
    /// The target token count of a run over whole sequences.
    pub batch_tokens: usize,
    /// The target token count of one executor's KV caches.
    pub kv_cache_tokens: usize,
}

/// The precision of each matmul in a graph.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Precisions {
    /// The precision of every matmul without an override.
    #[serde(rename = "usual")]
    pub default_precision: Precision,
    /// The precisions that differ from the default, by weight name.
    #[serde(rename = "exceptions")]
    pub overrides: BTreeMap<String, Precision>,
}

impl Precisions {
    /// Returns the precision of the matmul whose weights are called `weight_name`.
    pub fn get_precision(&self, weight_name: &str) -> Precision {
        self.overrides.get(weight_name).copied().unwrap_or(self.default_precision)
    }
}

impl From<Precision> for Precisions {
    fn from(default_precision: Precision) -> Self {
        Self { default_precision, overrides: BTreeMap::new() }
    }
}
