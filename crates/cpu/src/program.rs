//! A graph as a list of kernels, and the loop that runs it.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tolka_graph::{Dim, Extents, Graph, Sizing, Tensor, Value};
use tolka_runtime::memory::{Location, MemoryPlan};
use tolka_runtime::{Error, OutputCallback, Result};

use super::context::{InputProvider, KernelContext, RunValues, Workspace};
use super::kernels::{self, Kernel};

/// The placeholder for a result that has no memory yet. Cloning it allocates nothing.
static EMPTY_RESULT: LazyLock<Tensor> = LazyLock::new(|| Tensor::scalar(0_u8));

pub struct Program {
    memory: MemoryPlan,
    calls: Vec<KernelCall>,
    strided_dims: Vec<Dim>,
    /// Whether any of its nodes has data-dependent result sizes.
    has_dynamic_sizes: bool,
}

struct KernelCall {
    node: usize,
    kernel: Kernel,
    /// Whether the kernel allocates its own results, rather than filling preallocated ones.
    allocates_results: bool,
    /// The buffers of its results.
    buffers: Vec<usize>,
    bodies: Vec<Program>,
}

/// The activations of one program at a time. They grow to the largest run so far, after which a run allocates nothing.
#[derive(Default)]
pub struct Arena {
    buffers: Vec<Option<Tensor>>,
    /// The buffers that the running kernel writes.
    results: Vec<Tensor>,
    /// The shape of the result that is being prepared.
    shape: Vec<usize>,
    /// The extents after the last run with data-dependent sizes.
    extents: Extents,
    /// While a run is profiled, the time spent in each node.
    pub durations: Option<Vec<Duration>>,
}

/// A graph with the inputs and extents of one run.
#[derive(Clone, Copy)]
pub struct RunInputs<'a> {
    pub graph: &'a Graph,
    pub inputs: &'a dyn InputProvider,
    pub extents: &'a Extents,
}

impl Program {
    pub fn new(graph: &Graph) -> Result<Self> {
        let memory = MemoryPlan::new(graph);
        let mut calls = Vec::new();
        for node in graph.nodes() {
            if let Some(kernel) = kernels::select_kernel(graph, &memory, node)? {
                let buffer = |value| {
                    if let Location::Buffer(buffer) = memory.get_location(value) { Some(*buffer) } else { None }
                };
                let buffers = node.values().filter_map(buffer).collect();
                let bodies = node.application().into_iter().flat_map(|application| &application.bodies);
                calls.push(KernelCall {
                    node: node.index(),
                    kernel,
                    allocates_results: node.sizing() == Sizing::Decides || kernels::is_reference(kernel),
                    buffers,
                    bodies: bodies.map(Self::new).collect::<Result<_>>()?,
                });
            }
        }
        let has_dynamic_sizes = graph.nodes().iter().any(|node| node.sizing() == Sizing::Decides);
        Ok(Self { memory, calls, strided_dims: graph.collect_thinned_dims(), has_dynamic_sizes })
    }

    /// Adds the extents of the strided dimensions, which are derived from the others.
    pub fn derive_extents(&self, extents: &mut Extents) -> Result<()> {
        Ok(self.strided_dims.iter().try_for_each(|dim| extents.derive_thinned(dim))?)
    }

    /// Runs `graph`, from which this program must have been built. The returned values include the outputs.
    pub fn run<'a>(
        &'a self,
        graph: &'a Graph,
        inputs: &'a dyn InputProvider,
        extents: &'a Extents,
        arena: &'a mut Arena,
        workspace: &mut Workspace,
    ) -> Result<RunValues<'a>> {
        let run = RunInputs { graph, inputs, extents };
        if !self.has_dynamic_sizes {
            self.calls.iter().try_for_each(|call| self.run_call(call, run, arena, workspace))?;
            return Ok(self.build_values(run, &arena.buffers));
        }
        let mut updated_extents = std::mem::take(&mut arena.extents);
        updated_extents.copy_from(extents);
        for call in &self.calls {
            self.run_call(call, RunInputs { extents: &updated_extents, ..run }, arena, workspace)?;
            let results = call.buffers.iter().flat_map(|&buffer| &arena.buffers[buffer]);
            updated_extents.bind_result_sizes(&graph.nodes()[call.node], results)?;
        }
        arena.extents = updated_extents;
        Ok(self.build_values(RunInputs { extents: &arena.extents, ..run }, &arena.buffers))
    }

    /// Returns the extents after the last run, if the graph has data-dependent sizes.
    pub fn get_updated_extents<'a>(&self, arena: &'a Arena) -> Option<&'a Extents> {
        self.has_dynamic_sizes.then_some(&arena.extents)
    }

    /// Runs the graph, and passes each output to `on_output` after the last kernel call that reads it.
    ///
    /// The arena borrows an output's memory just before it is computed, so that nothing is copied or stored twice.
    pub fn run_into(
        &self,
        run: RunInputs<'_>,
        (arena, workspace): (&mut Arena, &mut Workspace),
        outputs: &mut [Tensor],
        on_output: OutputCallback<'_>,
    ) -> Result<()> {
        if self.has_dynamic_sizes {
            return Err(Error::UnsupportedFeature("training a graph with data-dependent sizes"));
        }
        let value = |output: usize| run.graph.outputs()[output].1;
        let mut last_reads = vec![0; outputs.len()];
        for (output, last) in last_reads.iter_mut().enumerate() {
            let uses_output = |call: &KernelCall| {
                call.node == value(output).node() || self.reads_value(run.graph, call, value(output))
            };
            *last = self.calls.iter().rposition(uses_output).unwrap_or(0);
        }
        // If several outputs are the same value, the last one takes the buffer.
        let buffer = |output: usize| match self.memory.get_location(value(output)) {
            Location::Buffer(buffer) if !(output + 1..last_reads.len()).any(|later| value(later) == value(output)) => {
                Some(*buffer)
            }
            _ => None,
        };
        for index in 0..self.calls.len().max(1) {
            if let Some(call) = self.calls.get(index) {
                arena.buffers.resize(arena.buffers.len().max(self.memory.buffer_count()), None);
                for output in (0..outputs.len()).filter(|&output| value(output).node() == call.node) {
                    if let Some(slot @ None) = buffer(output).map(|buffer| &mut arena.buffers[buffer]) {
                        *slot = Some(std::mem::replace(&mut outputs[output], Tensor::scalar(0.0_f32)));
                    }
                }
                self.run_call(call, run, arena, workspace)?;
            }
            for output in (0..outputs.len()).filter(|&output| last_reads[output] == index) {
                let moved = buffer(output).and_then(|buffer| arena.buffers[buffer].take());
                let tensor =
                    moved.unwrap_or_else(|| self.build_values(run, &arena.buffers).get_tensor(value(output)).clone());
                let previous = std::mem::replace(&mut outputs[output], tensor);
                // If the output's previous memory was not borrowed, it replaces the buffer that was moved out of the
                // arena.
                if let Some(buffer) = buffer(output).filter(|_| previous.len() > 1) {
                    arena.buffers[buffer] = Some(previous);
                }
                on_output(output, &mut outputs[output]);
            }
        }
        Ok(())
    }

    /// Whether `call` reads `value`, or a view of it.
    fn reads_value(&self, graph: &Graph, call: &KernelCall, value: Value) -> bool {
        let is_view =
            |input| matches!(self.memory.get_location(input), Location::Columns { base, .. } if *base == value);
        graph.nodes()[call.node].inputs().iter().any(|&input| input == value || is_view(input))
    }

    fn build_values<'a>(
        &'a self,
        RunInputs { graph, inputs, extents }: RunInputs<'a>,
        buffers: &'a [Option<Tensor>],
    ) -> RunValues<'a> {
        RunValues { graph, memory: &self.memory, inputs, extents, buffers }
    }

    fn run_call(
        &self,
        call: &KernelCall,
        run: RunInputs<'_>,
        arena: &mut Arena,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let (Arena { buffers, results, shape, durations, .. }, node) = (arena, &run.graph.nodes()[call.node]);
        buffers.resize(buffers.len().max(self.memory.buffer_count()), None);
        results.clear();
        for (&buffer, ty) in call.buffers.iter().zip(&node.types) {
            let mut result = buffers[buffer].take().unwrap_or_else(|| EMPTY_RESULT.clone());
            if !call.allocates_results {
                shape.clear();
                ty.dims.iter().try_for_each(|dim| run.extents.resolve_size(dim).map(|size| shape.push(size)))?;
                if result.dtype() != ty.dtype || !result.shape().iter().eq(&*shape) {
                    result.try_resize_for_reuse(ty.dtype, shape)?;
                }
            }
            results.push(result);
        }
        let timer = durations.as_mut().map(|durations| (&mut durations[call.node], Instant::now()));
        (call.kernel)(KernelContext {
            node,
            values: self.build_values(run, buffers),
            results,
            bodies: &call.bodies,
            workspace,
        })?;
        if let Some((time, start)) = timer {
            *time += start.elapsed();
        }
        call.buffers.iter().zip(results.drain(..)).for_each(|(&buffer, result)| buffers[buffer] = Some(result));
        self.memory.get_released_buffers(call.node).iter().for_each(|&buffer| buffers[buffer] = None);
        Ok(())
    }

    /// Swaps `tensor` with the buffer in which the last run computed `value`.
    pub fn swap_result(&self, arena: &mut Arena, value: Value, tensor: &mut Tensor) {
        let Location::Buffer(buffer) = *self.memory.get_location(value) else {
            unreachable!("the output is an op result")
        };
        std::mem::swap(arena.buffers[buffer].as_mut().expect("the run filled the buffer"), tensor);
    }

    /// The buffer in which the last run left a value, unless that is an input or a constant.
    pub fn get_computed_tensor<'a>(&self, arena: &'a Arena, value: Value) -> Option<&'a Tensor> {
        if let Location::Buffer(buffer) = self.memory.get_location(value) {
            arena.buffers[*buffer].as_ref()
        } else {
            None
        }
    }
}
