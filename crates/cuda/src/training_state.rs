//! Training on the GPU. Each update uploads only the batch, and downloads only the loss and the gradient norm.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use tolka_graph::ops::Precision;
use tolka_graph::{DType, Graph, Tensor};
use tolka_runtime::optimizer::OptimizerStep;
use tolka_runtime::training_state::{
    AccumulationMode, GradientPass, StateArray, TrainingSetup, TrainingState, WeightLayout,
};
use tolka_runtime::{Backend, Batch, BatchLoss, Bindings, Result, lower_training_graphs};

use crate::driver::{Device, DeviceBuffer};
use crate::executor::{CudaExecutor, CudaPlan, TrainingAddresses};
use crate::kernels::optimizer::{self, OptimizerArrays, PARTIAL_COUNT};
use crate::kernels::{Launch, collect_kernels, compile_kernels};
use crate::plan::ResidentTensors;
use crate::plan::requirements::{DeviceLocation, MatrixView};

const TRAINING_GRAPH: usize = 0;
const VALIDATION_GRAPH: usize = 1;

pub struct CudaTrainingState {
    executor: CudaExecutor,
    plan: Arc<CudaPlan>,
    layout: WeightLayout,
    /// The maximal ranges of an array that contain no frozen weight.
    trainable_ranges: Vec<Range<usize>>,
    arrays: BTreeMap<StateArray, DeviceBuffer>,
    gradients: DeviceBuffer,
    /// The gradient of the earlier micro-batches. It is allocated on the first gradient accumulation.
    accumulated_gradients: Option<DeviceBuffer>,
    /// The bf16 copy of the weights for the next run, if its matmuls use bf16.
    bf16_weights: Option<DeviceBuffer>,
    /// [`PARTIAL_COUNT`] f64 values for each trainable range.
    partial_sums: DeviceBuffer,
}

/// Returns the views of the trainable inputs of the differentiated `graph`, and of their gradients, in flat arrays.
pub fn locate_weights_and_gradients(graph: &Graph, layout: &WeightLayout) -> ResidentTensors {
    let inputs = Vec::from_iter(graph.inputs().iter().filter(|(input, _)| input.trainable));
    let outputs = &graph.outputs()[graph.outputs().len() - inputs.len()..];
    let mut residents = ResidentTensors::new();
    for slot in &layout.slots {
        let (input, output) = (&inputs[slot.weight_index].0, &outputs[slot.weight_index].0);
        for (name, location) in [(&input.name, DeviceLocation::Weights), (&output.name, DeviceLocation::Gradients)] {
            let view = MatrixView { offset: slot.range.start, ..MatrixView::new_dense(location, &input.ty) };
            residents.insert(name.clone(), view);
        }
    }
    residents
}

impl CudaTrainingState {
    pub fn new(backend: &dyn Backend, device: &Arc<Device>, setup: TrainingSetup<'_>) -> Result<Self> {
        let TrainingSetup { graphs, precision, weights, layout, arrays, .. } = setup;
        let allocate_array = |dtype: DType| DeviceBuffer::new(&device.gpu, layout.len * dtype.size());
        let (graphs, gradients) = (lower_training_graphs(backend, graphs, precision)?, allocate_array(DType::F32)?);
        let residents = locate_weights_and_gradients(&graphs[TRAINING_GRAPH], &layout);
        let mut trainable_ranges = Vec::<Range<usize>>::new();
        for slot in &layout.slots {
            let start = slot.range.start;
            match trainable_ranges.last_mut() {
                _ if slot.is_frozen => {}
                Some(last) if last.end == start => last.end += slot.aligned_len(),
                _ => trainable_ranges.push(start..start + slot.aligned_len()),
            }
        }

        let (flat, mut buffers) = (layout.flatten(&weights), BTreeMap::new());
        for name in arrays.into_iter().chain([StateArray::Weights]) {
            let memory = buffers.entry(name).or_insert(allocate_array(DType::F32)?);
            if matches!(name, StateArray::Weights | StateArray::Ema) {
                memory.write(0, flat.bytes())?;
            }
        }
        let bf16_weights = (backend.resolve_precision(precision) != Precision::F32)
            .then(|| allocate_array(DType::Bf16))
            .transpose()?;
        let plan = Arc::new(CudaPlan::load(device, graphs, Precision::F32, &residents)?);
        Ok(Self {
            executor: CudaExecutor::new(plan.clone())?,
            plan,
            partial_sums: DeviceBuffer::new(
                &device.gpu,
                trainable_ranges.len().max(1) * PARTIAL_COUNT * size_of::<f64>(),
            )?,
            layout,
            trainable_ranges,
            arrays: buffers,
            gradients,
            accumulated_gradients: None,
            bf16_weights,
        })
    }

    /// Compiles and enqueues `launches`.
    ///
    /// # Safety
    ///
    /// They must access only the buffers of this state, within their bounds.
    unsafe fn submit(&self, launches: impl IntoIterator<Item = Launch>) -> Result<()> {
        let launches = Vec::from_iter(launches);
        compile_kernels(&collect_kernels(&launches), &self.plan.device.compiler)?;
        // SAFETY: no other stream uses the buffers, and freeing one waits for the enqueued work.
        unsafe { self.executor.submit(&launches) }
    }

    /// Allocates `len` bytes. The arena is released first, because its headroom may occupy all remaining memory.
    fn allocate(&mut self, len: usize) -> Result<DeviceBuffer> {
        self.executor.release_memory();
        DeviceBuffer::new(&self.plan.device.gpu, len)
    }

    /// Sets the array `output` to the sum of the f32 arrays `terms`.
    fn assign_sum(&self, (output, dtype): (&DeviceBuffer, DType), terms: &[&DeviceBuffer]) -> Result<()> {
        let get_address = |array: &DeviceBuffer, dtype: DType| {
            assert!(array.len() >= self.layout.len * dtype.size(), "the array is shorter than the weight layout");
            array.address()
        };
        let terms = Vec::from_iter(terms.iter().map(|term| get_address(term, DType::F32)));
        let launch = optimizer::build_array_sum(&(0..self.layout.len), &terms, (get_address(output, dtype), dtype));
        // SAFETY: the length of each array was checked.
        unsafe { self.submit([launch]) }
    }

    fn run_graph(&mut self, graph: usize, weights: StateArray, batch: &Batch, key: u64) -> Result<BatchLoss> {
        let weights = &self.arrays[&weights];
        if let Some(bf16_weights) = &self.bf16_weights {
            self.assign_sum((bf16_weights, DType::Bf16), &[weights])?;
        }
        let addresses = TrainingAddresses {
            weights: weights.address(),
            bf16_weights: self.bf16_weights.as_ref().map(DeviceBuffer::address),
            gradients: self.gradients.address(),
        };
        let mut bindings = batch.bind_inputs(&self.plan.graphs[graph], key, Bindings::default())?;
        // SAFETY: the resident tensors follow the layout, which sized these arrays. The arrays never move, and each
        // graph is always run with the same one.
        unsafe { self.executor.run_graph(graph, &mut bindings, Some(addresses))? };
        let scalars = self.plan.iter_bound_outputs(graph).flat_map(|output| bindings.get(output));
        Ok(BatchLoss::new(&self.plan.graphs[graph], scalars))
    }

    fn download(&self, memory: &DeviceBuffer) -> Result<Tensor> {
        let mut flat = Tensor::zeros(DType::F32, [1, self.layout.len]);
        self.executor.stream.synchronize()?;
        memory.read(flat.bytes_mut()).map(|()| flat)
    }

    fn get_accumulated_gradients(&self) -> &DeviceBuffer {
        self.accumulated_gradients.as_ref().expect("the first accumulation allocates them")
    }

    fn get_export_array(&self) -> StateArray {
        if self.arrays.contains_key(&StateArray::Ema) { StateArray::Ema } else { StateArray::Weights }
    }
}

impl TrainingState for CudaTrainingState {
    fn compute_gradients(
        &mut self,
        GradientPass { batch, key, accumulation, all_reduce }: GradientPass<'_>,
    ) -> Result<BatchLoss> {
        let mut loss = BatchLoss::default();
        match accumulation {
            AccumulationMode::Clear => self.assign_sum((&self.gradients, DType::F32), &[])?,
            AccumulationMode::Replace => loss = self.run_graph(TRAINING_GRAPH, StateArray::Weights, batch, key)?,
            AccumulationMode::Add => {
                if self.accumulated_gradients.is_none() {
                    self.accumulated_gradients = Some(self.allocate(self.gradients.len())?);
                }
                self.assign_sum((self.get_accumulated_gradients(), DType::F32), &[&self.gradients])?;
                loss = self.run_graph(TRAINING_GRAPH, StateArray::Weights, batch, key)?;
                self.assign_sum((&self.gradients, DType::F32), &[&self.gradients, self.get_accumulated_gradients()])?;
            }
        }
        if let Some(all_reduce) = all_reduce {
            let mut flat = self.download(&self.gradients)?;
            all_reduce(flat.as_mut_slice());
            self.gradients.write(0, flat.bytes())?;
        }
        Ok(loss)
    }

    fn compute_gradient_norm(&mut self) -> Result<f64> {
        let addresses = (self.partial_sums.address()..).step_by(PARTIAL_COUNT * size_of::<f64>());
        let build_launch =
            |(range, partial_sums)| optimizer::build_sum_of_squares(range, self.gradients.address(), partial_sums);
        // SAFETY: the ranges lie in the gradients, and each has its own `PARTIAL_COUNT` partial sums.
        unsafe { self.submit(self.trainable_ranges.iter().zip(addresses).map(build_launch))? };
        self.executor.stream.synchronize()?;
        let mut partial_sums = vec![0.0_f64; self.trainable_ranges.len() * PARTIAL_COUNT];
        self.partial_sums.read(cast_slice_mut(&mut partial_sums))?;
        Ok(partial_sums.iter().sum::<f64>().sqrt())
    }

    fn apply_optimizer_step(&mut self, optimizer_step: OptimizerStep) -> Result<()> {
        let get_address = |array| self.arrays.get(&array).map(DeviceBuffer::address);
        let (weights, gradients) = (self.arrays[&StateArray::Weights].address(), self.gradients.address());
        let moments = [StateArray::FirstMoment, StateArray::SecondMoment].map(get_address);
        let arrays = OptimizerArrays { weights, gradients, moments, ema: get_address(StateArray::Ema) };
        let build_launch = |range| optimizer::build_optimizer_step(range, optimizer_step, &arrays);
        // SAFETY: every array has the length of the layout, in which the ranges lie.
        unsafe { self.submit(self.trainable_ranges.iter().map(build_launch))? };
        let Some((levels, residuals)) =
            optimizer_step.quantization_levels.zip(get_address(StateArray::QuantizationError))
        else {
            return Ok(());
        };
        let matrices = self.layout.slots.iter().filter(|slot| slot.is_matrix() && !slot.is_frozen);
        let addresses = [weights, residuals, self.partial_sums.address()];
        // SAFETY: as above, and `partial_sums` holds at least `PARTIAL_COUNT` values.
        unsafe { self.submit(matrices.flat_map(|slot| optimizer::build_quantization(&slot.range, levels, addresses))) }
    }

    fn export_weights(&self) -> Result<Vec<Tensor>> {
        Ok(self.layout.unflatten(self.read_array(self.get_export_array())?.as_slice()))
    }

    fn compute_validation_loss(&mut self, batch: &Batch) -> Result<BatchLoss> {
        self.run_graph(VALIDATION_GRAPH, self.get_export_array(), batch, 0)
    }

    fn read_array(&self, array: StateArray) -> Result<Tensor> {
        self.download(&self.arrays[&array])
    }

    fn write_array(&mut self, array: StateArray, values: &[f32]) -> Result<()> {
        self.executor.stream.synchronize()?;
        self.arrays.get_mut(&array).expect("the training setup lists the array").write(0, cast_slice(values))
    }
}
