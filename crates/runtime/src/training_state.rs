//! A model under training, whose weights, gradients and optimizer state stay on its device.

use std::ops::Range;

use tolka_graph::ops::Precision;
use tolka_graph::{DType, Graph, Tensor};

use crate::optimizer::OptimizerStep;
use crate::{Batch, BatchLoss, Result};

/// Marian starts each weight of its flat arrays at a multiple of 256 bytes.
const ALIGNMENT: usize = 64;

/// The arguments of [`Backend::create_training_state`](crate::Backend::create_training_state).
pub struct TrainingSetup<'a> {
    /// The training and validation graphs, as for [`Learner::new`](crate::Learner::new).
    pub graphs: [&'a Graph; 2],
    /// The matmul precision.
    pub precision: Precision,
    /// The number of CPU threads that training may use.
    pub thread_count: usize,
    /// The initial value of each trainable input.
    pub weights: Vec<Tensor>,
    /// The offsets of the weights in each [`StateArray`].
    pub layout: WeightLayout,
    /// The arrays to keep besides the weights. The EMA is initialized to the weights, and the others to zeros.
    pub arrays: Vec<StateArray>,
}

/// A flat array with one value for each element of each weight, laid out by [`WeightLayout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StateArray {
    /// The weights themselves.
    Weights,
    /// Adam's first moment, or Adagrad's sum of squares.
    FirstMoment,
    /// Adam's second moment.
    SecondMoment,
    /// The exponential moving average of the weights.
    Ema,
    /// The rounding error of quantization, for error feedback.
    QuantizationError,
}

/// The offset of each weight in a flat array.
#[derive(Clone, Debug)]
pub struct WeightLayout {
    /// The weights' slots, in array order.
    pub slots: Vec<WeightSlot>,
    /// The total element count, including the zeros that align each weight.
    pub len: usize,
}

/// One weight's part of a flat array.
#[derive(Clone, Debug)]
pub struct WeightSlot {
    /// The weight's index among the trainable inputs.
    pub weight_index: usize,
    #[allow(missing_docs)]
    pub shape: Vec<usize>,
    #[allow(missing_docs)]
    pub range: Range<usize>,
    /// Whether optimizer steps skip the weight.
    pub is_frozen: bool,
}

impl WeightSlot {
    /// Whether the weight is a matrix. Only matrices are quantized.
    pub fn is_matrix(&self) -> bool {
        self.shape.iter().filter(|&&size| size > 1).count() > 1
    }

    /// The element count including the padding up to the next slot.
    pub fn aligned_len(&self) -> usize {
        self.range.len().next_multiple_of(ALIGNMENT)
    }
}

impl WeightLayout {
    /// `order` lists each weight's index, and whether it is frozen.
    pub fn new(weights: &[Tensor], order: impl IntoIterator<Item = (usize, bool)>) -> Self {
        let mut len = 0;
        let slot = |(weight, is_frozen): (usize, bool)| {
            let (shape, range) = (weights[weight].shape().into(), len..len + weights[weight].len());
            let slot = WeightSlot { weight_index: weight, shape, range, is_frozen };
            len += slot.aligned_len();
            slot
        };
        Self { slots: order.into_iter().map(slot).collect(), len }
    }

    /// Copies `weights`, which are in the order of the inputs, into one flat array.
    pub fn flatten(&self, weights: &[Tensor]) -> Tensor {
        let mut flat = Tensor::zeros(DType::F32, [1, self.len]);
        for slot in &self.slots {
            flat.as_mut_slice::<f32>()[slot.range.clone()].copy_from_slice(weights[slot.weight_index].as_slice());
        }
        flat
    }

    /// Undoes [`flatten`](Self::flatten).
    pub fn unflatten(&self, flat: &[f32]) -> Vec<Tensor> {
        let mut slots: Vec<_> = self.slots.iter().collect();
        slots.sort_by_key(|slot| slot.weight_index);
        slots.into_iter().map(|slot| Tensor::new(slot.shape.clone(), &flat[slot.range.clone()])).collect()
    }
}

/// Replaces each value with its sum over all training processes.
pub type AllReduce<'a> = &'a (dyn Fn(&mut [f32]) + Sync);

/// One run of the forward and the backward pass.
pub struct GradientPass<'a> {
    #[allow(missing_docs)]
    pub batch: &'a Batch,
    /// As in [`Step::key`](crate::Step::key).
    pub key: u64,
    #[allow(missing_docs)]
    pub accumulation: AccumulationMode,
    /// Applied to the gradient after accumulation, in chunks that are the same in every process on this kind of device.
    pub all_reduce: Option<AllReduce<'a>>,
}

/// How a [`GradientPass`] combines the batch's gradient with the stored gradient.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AccumulationMode {
    /// The stored gradient is replaced with the batch's.
    Replace,
    /// The batch's gradient is added to the stored one.
    Add,
    /// The stored gradient is set to zero.
    Clear,
}

/// Holds weights and their gradient. No result depends on timing or on the number of threads.
pub trait TrainingState: Send {
    /// Computes the gradient of a batch's summed loss.
    ///
    /// After [`Error::OutOfMemory`](crate::Error::OutOfMemory) no all-reduce has started, and a smaller batch may fit.
    fn compute_gradients(&mut self, pass: GradientPass<'_>) -> Result<BatchLoss>;

    /// Computes the L2 norm of the gradient of all unfrozen weights. It is not finite if any element is not finite.
    fn compute_gradient_norm(&mut self) -> Result<f64>;

    /// Updates the unfrozen weights and their optimizer state.
    fn apply_optimizer_step(&mut self, optimizer_step: OptimizerStep) -> Result<()>;

    /// Returns the weights to validate and to save, in the order of the inputs: the EMA weights, if they are kept.
    fn export_weights(&self) -> Result<Vec<Tensor>>;

    /// Computes the loss of `batch` with the exported weights and the validation graph.
    fn compute_validation_loss(&mut self, batch: &Batch) -> Result<BatchLoss>;

    /// Returns the weights, or one of the setup's arrays, as `f32 [1, len]`.
    fn read_array(&self, array: StateArray) -> Result<Tensor>;

    /// Overwrites the array that [`read_array`](Self::read_array) returns.
    fn write_array(&mut self, array: StateArray, values: &[f32]) -> Result<()>;
}
