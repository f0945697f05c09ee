//! The CPU's plans and executors.

use std::sync::Arc;
use std::time::Duration;

use tolka_graph::ops::Precision;
use tolka_graph::{Graph, Source, Tensor, check_memory, verify};
use tolka_kernels::Cpu;
use tolka_runtime::{Bindings, Executor, OutputCallback, Plan, Result};

use super::context::{InputProvider, Workspace};
use super::kernels::RowMajorCache;
use super::packing::CpuPolicy;
use super::program::{Arena, Program, RunInputs};

pub struct CpuPlan {
    cpu: Cpu,
    has_f16_caches: bool,
    graphs: Vec<Graph>,
    programs: Vec<Program>,
    row_major_cache: RowMajorCache,
}

impl CpuPlan {
    pub fn new(cpu: Cpu, graphs: Vec<Graph>, cache_precision: Precision) -> Result<Self> {
        graphs.iter().try_for_each(|graph| verify(graph, &CpuPolicy(cpu)))?;
        let programs = graphs.iter().map(Program::new).collect::<Result<_>>()?;
        Ok(Self {
            cpu,
            has_f16_caches: cache_precision != Precision::F32,
            graphs,
            programs,
            row_major_cache: RowMajorCache::default(),
        })
    }
}

impl Plan for CpuPlan {
    fn graphs(&self) -> &[Graph] {
        &self.graphs
    }

    fn create_executor(self: Arc<Self>) -> Result<Box<dyn Executor>> {
        let workspace = Workspace::new(self.cpu, self.has_f16_caches, self.row_major_cache.clone());
        Ok(Box::new(CpuExecutor { arena: Arena::default(), workspace, plan: self }))
    }
}

struct CpuExecutor {
    plan: Arc<CpuPlan>,
    arena: Arena,
    workspace: Workspace,
}

impl Executor for CpuExecutor {
    fn set_thread_count(&mut self, thread_count: usize) {
        self.workspace.compute.set_thread_count(thread_count);
    }

    fn run(&mut self, graph: usize, bindings: &mut Bindings) -> Result<()> {
        let Self { plan, arena, workspace } = self;
        let (graph, program) = (&plan.graphs[graph], &plan.programs[graph]);
        program.derive_extents(&mut bindings.extents)?;
        bindings.learn_extents(graph.inputs())?;
        program.run(graph, &BoundInputs { graph, bindings }, &bindings.extents, arena, workspace)?;
        program.get_updated_extents(arena).into_iter().for_each(|extents| bindings.extents.copy_from(extents));
        for (output, value) in graph.outputs() {
            let passthrough = match (program.get_computed_tensor(arena, *value), &graph.producer(*value).source) {
                (Some(result), _) => {
                    if bindings.get(output).is_none_or(|previous| previous.len() < result.len()) {
                        check_memory(result.bytes().len())?;
                    }
                    bindings.prepare(output)?.bytes_mut().copy_from_slice(result.bytes());
                    continue;
                }
                (None, Source::Input(input)) => bindings.get(input),
                (None, _) => graph.as_constant(*value).map(|constant| &constant.tensor),
            };
            let passthrough = passthrough.expect("an output is not a view or a cache").clone();
            *bindings.prepare(output)? = passthrough;
        }
        Ok(())
    }

    fn profile(&mut self, graph: usize, bindings: &mut Bindings) -> Result<Vec<Duration>> {
        self.arena.durations = Some(vec![Duration::ZERO; self.plan.graphs[graph].nodes().len()]);
        let result = self.run(graph, bindings);
        let durations = self.arena.durations.take();
        result.map(|()| durations.expect("the durations were set for this run"))
    }

    fn run_into(
        &mut self,
        graph: usize,
        inputs: &mut Bindings,
        outputs: &mut [Tensor],
        on_output: OutputCallback<'_>,
    ) -> Result<()> {
        let Self { plan, arena, workspace } = self;
        let (graph, program) = (&plan.graphs[graph], &plan.programs[graph]);
        program.derive_extents(&mut inputs.extents)?;
        inputs.learn_extents(graph.inputs())?;
        let run = RunInputs { graph, inputs: &BoundInputs { graph, bindings: inputs }, extents: &inputs.extents };
        program.run_into(run, (arena, workspace), outputs, on_output)
    }
}

/// A graph's inputs, all of which are bound.
struct BoundInputs<'a> {
    graph: &'a Graph,
    bindings: &'a Bindings,
}

impl InputProvider for BoundInputs<'_> {
    fn get_tensor(&self, input: usize) -> &Tensor {
        self.bindings.get(&self.graph.inputs()[input].0).expect("the run checked its inputs")
    }
}
