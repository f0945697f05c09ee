//! Training on the CPU.
//!
//! An update is one pass over fixed chunks on all cores, so no result depends on the thread count.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::mpsc;
use std::thread;

use tolka_graph::{DType, Tensor, check_memory};
use tolka_kernels::ComputeContext;
use tolka_runtime::optimizer::{Optimizer, OptimizerStep, quantize};
use tolka_runtime::training_state::{
    AccumulationMode, AllReduce, GradientPass, StateArray, TrainingSetup, TrainingState, WeightLayout,
};
use tolka_runtime::{Batch, BatchLoss, Learner, Result, Step};

use super::CpuBackend;

/// The elements per chunk. One chunk of all arrays fits in a core's L2 cache.
const CHUNK_LEN: usize = 8192;
const LANES: usize = 16;

pub struct CpuTrainingState {
    learner: Learner,
    layout: WeightLayout,
    /// In the order of the graph's inputs, like the next two fields.
    weights: Vec<Tensor>,
    gradients: Vec<Tensor>,
    /// The gradients of the earlier micro-batches.
    accumulated_gradients: Vec<Tensor>,
    arrays: BTreeMap<StateArray, Tensor>,
    /// The EMA weights as separate tensors, cached for the duration of a validation.
    exported_weights: OnceCell<Vec<Tensor>>,
    compute: ComputeContext,
}

impl CpuTrainingState {
    pub fn new(backend: &CpuBackend, setup: TrainingSetup<'_>) -> Result<Self> {
        let TrainingSetup { graphs, precision, thread_count, weights, layout, arrays } = setup;
        // The gradients are as large as any of the arrays.
        check_memory((arrays.len() + 1) * layout.len * size_of::<f32>())?;
        let mut learner = Learner::new(backend, graphs, precision)?;
        learner.set_thread_count(thread_count);
        let initialize_array = |array| match array {
            StateArray::Ema => (array, layout.flatten(&weights)),
            _ => (array, Tensor::zeros(DType::F32, [1, layout.len])),
        };
        let mut compute = ComputeContext::new(backend.cpu);
        compute.set_thread_count(thread_count);
        Ok(Self {
            learner,
            arrays: arrays.into_iter().map(initialize_array).collect(),
            layout,
            weights,
            gradients: Vec::new(),
            accumulated_gradients: Vec::new(),
            exported_weights: OnceCell::new(),
            compute,
        })
    }
}

impl TrainingState for CpuTrainingState {
    fn compute_gradients(
        &mut self,
        GradientPass { batch, key, accumulation, all_reduce }: GradientPass<'_>,
    ) -> Result<BatchLoss> {
        self.exported_weights.take();
        let Self { learner, weights, gradients, accumulated_gradients, .. } = self;
        if accumulation == AccumulationMode::Add {
            std::mem::swap(gradients, accumulated_gradients);
        }
        let accumulate = |weight: usize, gradient: &mut Tensor| match accumulation {
            AccumulationMode::Replace => {}
            AccumulationMode::Add => add_assign(gradient.as_mut_slice(), accumulated_gradients[weight].as_slice()),
            AccumulationMode::Clear => gradient.bytes_mut().fill(0),
        };
        let step = Step { weights, batch, key };
        match all_reduce {
            Some(all_reduce) => compute_and_all_reduce_gradients(learner, &step, gradients, accumulate, all_reduce),
            None => learner.gradients(&step, gradients, accumulate),
        }
    }

    fn compute_gradient_norm(&mut self) -> Result<f64> {
        let trainable_slots = self.layout.slots.iter().filter(|slot| !slot.is_frozen);
        let chunks = trainable_slots.flat_map(|slot| self.gradients[slot.weight_index].as_slice().chunks(CHUNK_LEN));
        let mut sums: Vec<_> = chunks.map(|chunk| (chunk, 0.0)).collect();
        self.compute.for_each_mut(&mut sums, |(chunk, sum)| *sum = sum_squares(chunk));
        Ok(sums.iter().map(|(_, sum)| sum).sum::<f64>().sqrt())
    }

    fn apply_optimizer_step(&mut self, optimizer_step: OptimizerStep) -> Result<()> {
        self.exported_weights.take();
        let mut arrays: BTreeMap<_, _> = self.arrays.iter_mut().collect();
        let mut rest =
            [StateArray::FirstMoment, StateArray::SecondMoment, StateArray::Ema, StateArray::QuantizationError]
                .map(|array| arrays.remove(&array).map_or(&mut [][..], Tensor::as_mut_slice));
        let (mut weights, mut updates) = (Vec::from_iter(self.weights.iter_mut().map(Some)), Vec::new());
        for slot in &self.layout.slots {
            let state = rest.each_mut().map(|rest| take_prefix(rest, slot.aligned_len()));
            if let Some(weight) = weights[slot.weight_index].take().filter(|_| !slot.is_frozen) {
                let [first_moment, second_moment, average, residuals] = state;
                updates.push(WeightUpdate {
                    weights: weight.as_mut_slice(),
                    gradient: self.gradients[slot.weight_index].as_slice(),
                    state: [first_moment, second_moment, average],
                    residuals,
                    quantization_levels: optimizer_step.quantization_levels.filter(|_| slot.is_matrix()),
                });
            }
        }
        let mut chunks: Vec<_> = updates.iter_mut().flat_map(WeightUpdate::split_into_chunks).collect();
        self.compute.for_each_mut(&mut chunks, |chunk| chunk.apply(optimizer_step));
        updates.retain(|update| update.quantization_levels.is_some());
        self.compute.for_each_mut(&mut updates, WeightUpdate::quantize);
        Ok(())
    }

    fn export_weights(&self) -> Result<Vec<Tensor>> {
        Ok(match self.arrays.get(&StateArray::Ema) {
            Some(average) => self.exported_weights.get_or_init(|| self.layout.unflatten(average.as_slice())).clone(),
            None => self.weights.clone(),
        })
    }

    fn compute_validation_loss(&mut self, batch: &Batch) -> Result<BatchLoss> {
        self.learner.compute_loss(&self.export_weights()?, batch)
    }

    fn read_array(&self, array: StateArray) -> Result<Tensor> {
        Ok(if array == StateArray::Weights { self.layout.flatten(&self.weights) } else { self.arrays[&array].clone() })
    }

    fn write_array(&mut self, array: StateArray, values: &[f32]) -> Result<()> {
        self.exported_weights.take();
        match array {
            StateArray::Weights => self.weights = self.layout.unflatten(values),
            _ => self
                .arrays
                .get_mut(&array)
                .expect("the training setup lists the array")
                .as_mut_slice()
                .copy_from_slice(values),
        }
        Ok(())
    }
}

/// Computes the gradients, while a second thread all-reduces each one as soon as the backward pass has finished it.
fn compute_and_all_reduce_gradients(
    learner: &mut Learner,
    step: &Step<'_>,
    gradients: &mut Vec<Tensor>,
    accumulate: impl Fn(usize, &mut Tensor),
    all_reduce: AllReduce<'_>,
) -> Result<BatchLoss> {
    thread::scope(|scope| {
        let (sender, finished) = mpsc::channel::<(usize, Tensor)>();
        let reduce = |(weight, mut gradient): (usize, Tensor)| {
            all_reduce(gradient.as_mut_slice());
            (weight, gradient)
        };
        let reducer = scope.spawn(move || finished.into_iter().map(reduce).collect::<Vec<_>>());
        let loss = learner.gradients(step, gradients, move |weight, gradient| {
            accumulate(weight, gradient);
            let _ = sender.send((weight, std::mem::replace(gradient, Tensor::scalar(0.0_f32))));
        });
        for (weight, gradient) in reducer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            gradients[weight] = gradient;
        }
        loss
    })
}

/// The arrays of one weight in an optimizer step. Those that the optimizer does not use are empty.
struct WeightUpdate<'a> {
    weights: &'a mut [f32],
    gradient: &'a [f32],
    /// The first moment, the second moment and the EMA.
    state: [&'a mut [f32]; 3],
    residuals: &'a mut [f32],
    quantization_levels: Option<f32>,
}

impl WeightUpdate<'_> {
    fn split_into_chunks(&mut self) -> impl Iterator<Item = ChunkUpdate<'_>> {
        let mut rest = self.state.each_mut().map(|array| &mut **array);
        self.weights.chunks_mut(CHUNK_LEN).zip(self.gradient.chunks(CHUNK_LEN)).map(move |(weights, gradient)| {
            ChunkUpdate { weights, gradient, state: rest.each_mut().map(|rest| take_prefix(rest, CHUNK_LEN)) }
        })
    }

    /// Quantizes the updated weights, and keeps the rounding errors in `residuals` for the next step.
    fn quantize(&mut self) {
        let Some(levels) = self.quantization_levels else { return };
        add_assign(self.residuals, self.weights);
        let max_magnitude = self.residuals.iter().fold(0.0_f32, |max, compensated| max.max(compensated.abs()));
        for (weight, residual) in self.weights.iter_mut().zip(&mut *self.residuals) {
            [*weight, *residual] = quantize(*residual, max_magnitude, levels);
        }
    }
}

/// Up to [`CHUNK_LEN`] elements of a [`WeightUpdate`].
struct ChunkUpdate<'a> {
    weights: &'a mut [f32],
    gradient: &'a [f32],
    state: [&'a mut [f32]; 3],
}

impl ChunkUpdate<'_> {
    fn apply(&mut self, optimizer_step: OptimizerStep) {
        let Self { weights, gradient, state: [first_moment, second_moment, average] } = self;
        apply_optimizer(optimizer_step, weights, gradient, first_moment, second_moment);
        for (mean, &weight) in average.iter_mut().zip(&**weights) {
            *mean = optimizer_step.update_ema(*mean, weight);
        }
    }
}

/// Has a separate loop for each optimizer, so that the compiler vectorizes them.
fn apply_optimizer(
    optimizer_step: OptimizerStep,
    weights: &mut [f32],
    gradient: &[f32],
    first_moment: &mut [f32],
    second_moment: &mut [f32],
) {
    let pairs = weights.iter_mut().zip(gradient);
    match optimizer_step.optimizer {
        Optimizer::Sgd => pairs.for_each(|(weight, &gradient_element)| {
            optimizer_step.update_weight(weight, gradient_element, [&mut 0.0, &mut 0.0])
        }),
        Optimizer::Adagrad { .. } => {
            for ((weight, &gradient_element), squares) in pairs.zip(first_moment) {
                optimizer_step.update_weight(weight, gradient_element, [squares, &mut 0.0]);
            }
        }
        Optimizer::Adam { .. } => {
            for (((weight, &gradient_element), mean), variance) in pairs.zip(first_moment).zip(second_moment) {
                optimizer_step.update_weight(weight, gradient_element, [mean, variance]);
            }
        }
    }
}

/// Takes up to `len` values from the start of `rest`.
fn take_prefix<'a>(rest: &mut &'a mut [f32], len: usize) -> &'a mut [f32] {
    rest.split_off_mut(..len.min(rest.len())).expect("the length is clamped")
}

fn sum_squares(chunk: &[f32]) -> f64 {
    let ((rows, rest), mut lanes) = (chunk.as_chunks::<LANES>(), [0.0; LANES]);
    for row in rows {
        lanes = std::array::from_fn(|lane| lanes[lane] + row[lane] * row[lane]);
    }
    lanes.into_iter().chain(rest.iter().map(|value| value * value)).map(f64::from).sum()
}

fn add_assign(sums: &mut [f32], terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}
