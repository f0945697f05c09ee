//! A backend without a device, which records the kernels that its plans would compile.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use tolka_graph::Graph;
use tolka_graph::ops::Precision;
use tolka_runtime::{Backend, DeviceCapacity, Error, Executor, Plan, Precisions, Result};

use crate::backend::CAPACITY;
use crate::kernels::{Kernel, get_kernel_table, has_kernel};
use crate::packing::CudaPolicy;
use crate::plan::ResidentTensors;
use crate::plan::lifetimes::Lifetimes;
use crate::plan::prepare::prepare_graph;
use crate::program::ProgramSet;

/// The multiprocessor count of an H100.
const MULTIPROCESSOR_COUNT: usize = 132;

#[derive(Default)]
pub struct RecordingBackend {
    /// The function name of each distinct kernel source.
    pub sources: Mutex<BTreeMap<String, &'static str>>,
    /// The names of the ops in the kernel table for which a kernel was generated.
    pub table_ops: Mutex<BTreeSet<&'static str>>,
}

impl RecordingBackend {
    pub fn record_graphs(
        &self,
        graphs: &[Graph],
        cache_precision: Precision,
        residents: &ResidentTensors,
    ) -> Result<()> {
        let program_set = ProgramSet::generate(graphs, cache_precision, residents, MULTIPROCESSOR_COUNT)?;
        self.record_kernels(program_set.collect_kernels());
        for graph in graphs {
            let prepared = prepare_graph(graph, has_kernel)?;
            let lifetimes = Lifetimes::new(&prepared, false);
            let nodes = prepared.nodes().iter();
            for node in
                nodes.filter(|node| !lifetimes.is_host_computed(node) && lifetimes.get_view_source(node).is_none())
            {
                let row = get_kernel_table().iter().find(|(_, matches_node, _)| matches_node(node));
                self.table_ops.lock().unwrap().extend(row.map(|&(name, ..)| name));
            }
        }
        Ok(())
    }

    pub fn record_kernels(&self, kernels: Vec<&Kernel>) {
        let sources = kernels.into_iter().map(|kernel| (kernel.source.text.clone(), kernel.source.name));
        self.sources.lock().unwrap().extend(sources);
    }
}

impl Backend for RecordingBackend {
    fn id(&self) -> String {
        "cuda".into()
    }

    fn capacity(&self) -> DeviceCapacity {
        CAPACITY
    }

    fn lower(&self, graph: &Graph, precisions: &Precisions) -> Result<Graph> {
        tolka_runtime::lower(graph, precisions, &CudaPolicy)
    }

    fn lower_for_training(&self, graph: &Graph, precision: Precision) -> Result<Graph> {
        tolka_runtime::lower_for_training(graph, precision)
    }

    fn load_plan(&self, graphs: Vec<Graph>, cache_precision: Precision) -> Result<Arc<dyn Plan>> {
        self.record_graphs(&graphs, cache_precision, &ResidentTensors::new())?;
        Ok(Arc::new(RecordedPlan(graphs)))
    }
}

struct RecordedPlan(Vec<Graph>);

impl Plan for RecordedPlan {
    fn graphs(&self) -> &[Graph] {
        &self.0
    }

    fn create_executor(self: Arc<Self>) -> Result<Box<dyn Executor>> {
        Err(Error::Device("a recorded plan cannot run".into()))
    }
}
