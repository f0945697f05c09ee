//! The trainable weights, and the gradient of a batch, which is summed over its micro-batches and over all processes.

use tolka_graph::Tensor;
use tolka_models::{Model, Parameter, Settings};
use tolka_runtime::training_state::{
    AccumulationMode, AllReduce, GradientPass, StateArray, TrainingSetup, TrainingState, WeightLayout,
};

use crate::config::OptimizerConfig;
use crate::corpus::{Example, derive_rng};
use crate::inputs::InputBuilder;
use crate::optimizer::Optimizer;
use crate::progress::LossSums;
use crate::{Job, Result, Transport};

pub(crate) struct TrainableModel {
    pub state: Box<dyn TrainingState>,
    pub input_builder: InputBuilder,
    parameters: Vec<Parameter>,
    /// The layout of the weights in the flat arrays, sorted by name as in Marian's checkpoints.
    pub layout: WeightLayout,
    /// The number of micro-batches per process over which gradients are accumulated.
    micro_batch_count: usize,
    /// The factor by which each micro-batch is split further so that it fits in device memory.
    split_factor: usize,
}

impl TrainableModel {
    pub fn new(job: &Job<'_>, mut model: Model, settings: &Settings, optimizer: &Optimizer) -> Result<Self> {
        let training = model.training.take().expect("it was opened for training");
        let input_builder = InputBuilder::new(&model, training.objective, settings)?;
        let parameters = model.parameters;
        let mut order = Vec::from_iter(0..parameters.len());
        order.sort_by_key(|&index| &parameters[index].training_key);
        let OptimizerConfig { freezes_source_embeddings: source, freezes_target_embeddings: target, .. } =
            job.config.optimizer;
        let is_frozen = |parameter: &Parameter| match parameter.training_key.strip_suffix("Wemb") {
            Some("") => source || target,
            Some("decoder_") => target,
            stack => stack.is_some() && source,
        };
        let layout =
            WeightLayout::new(&training.weights, order.into_iter().map(|index| (index, is_frozen(&parameters[index]))));
        let state = job.backend.create_training_state(TrainingSetup {
            graphs: [&model.graph, &training.validation],
            precision: job.precision,
            thread_count: job.thread_count,
            weights: training.weights,
            layout: layout.clone(),
            arrays: optimizer.arrays.values().copied().collect(),
        })?;
        Ok(Self {
            state,
            input_builder,
            parameters,
            layout,
            micro_batch_count: job.config.batching.micro_batch_count,
            split_factor: 1,
        })
    }

    pub fn list_weight_shapes(&self) -> Vec<(String, Vec<usize>)> {
        self.layout
            .slots
            .iter()
            .map(|slot| (self.parameters[slot.weight_index].name.clone(), slot.shape.clone()))
            .collect()
    }

    /// Returns the named weights to validate and save: the exponential moving averages, if smoothing is enabled.
    pub fn export_weights(&self) -> Result<Vec<(String, Tensor)>> {
        Ok(self.parameters.iter().map(|parameter| parameter.name.clone()).zip(self.state.export_weights()?).collect())
    }

    /// Zeroes the optimizer's moments and bias corrections.
    pub fn reset_optimizer(&mut self, optimizer: &mut Optimizer) -> Result<()> {
        optimizer.bias_corrections = [0.0; 2];
        let mut moments =
            [StateArray::FirstMoment, StateArray::SecondMoment].into_iter().filter(|&array| optimizer.has_array(array));
        Ok(moments.try_for_each(|array| self.state.write_array(array, &vec![0.0; self.layout.len]))?)
    }

    /// Computes the gradient of `examples`, of which this process takes one shard, and returns their summed losses.
    ///
    /// It also returns whether `is_stop_requested` was true in any process.
    pub fn compute_gradients(
        &mut self,
        examples: &[Example],
        seed: u64,
        transport: &dyn Transport,
        is_stop_requested: impl FnOnce() -> bool,
    ) -> Result<(LossSums, bool)> {
        let [loss, count] = loop {
            match self.accumulate_micro_batches(examples, seed, transport) {
                Err(tolka_runtime::Error::OutOfMemory)
                    if self.micro_batch_count * self.split_factor < examples.len() =>
                {
                    self.split_factor *= 2
                }
                sums => break sums?,
            }
        };
        let mut sums = [loss, count, is_stop_requested().into()];
        transport.sum(&mut sums);
        let (labels, examples) = (self.input_builder.count_labels(examples), examples.len() as u64);
        Ok((
            LossSums { loss: sums[0].into(), count: sums[1].into(), example_count: examples, label_count: labels },
            sums[2] > 0.0,
        ))
    }

    /// Accumulates the gradients of this process's micro-batches, and returns their summed loss and count.
    fn accumulate_micro_batches(
        &mut self,
        examples: &[Example],
        seed: u64,
        transport: &dyn Transport,
    ) -> tolka_runtime::Result<[f32; 2]> {
        let (local_count, mut sums) = (self.micro_batch_count * self.split_factor, [0.0; 2]);
        let get_offset =
            |micro_batch_index: usize| (micro_batch_index * examples.len()).div_ceil(transport.ranks() * local_count);
        let local_indices = transport.rank() * local_count..(transport.rank() + 1) * local_count;
        let mut micro_batches: Vec<_> = local_indices
            .map(|micro_batch_index| {
                (micro_batch_index, &examples[get_offset(micro_batch_index)..get_offset(micro_batch_index + 1)])
            })
            .collect();
        micro_batches.retain(|(_, examples)| !examples.is_empty());
        // A process with an empty shard must still join each all-reduce, whose order is known only by running a pass.
        let is_idle = micro_batches.is_empty();
        micro_batches.extend(is_idle.then(|| (0, &examples[..1])));
        let all_reduce: AllReduce<'_> = &|values| transport.sum(values);
        for (local_index, &(micro_batch_index, examples)) in micro_batches.iter().enumerate() {
            let mut rng = derive_rng(&[seed, micro_batch_index as u64]);
            let (key, batch) = (rng.u64(..), &self.input_builder.build_batch(examples, rng));
            let accumulation = match local_index {
                _ if is_idle => AccumulationMode::Clear,
                0 => AccumulationMode::Replace,
                _ => AccumulationMode::Add,
            };
            let all_reduce = (local_index + 1 == micro_batches.len() && transport.ranks() > 1).then_some(all_reduce);
            let pass_loss = self.state.compute_gradients(GradientPass { batch, key, accumulation, all_reduce })?;
            if !is_idle {
                sums = [sums[0] + pass_loss.loss as f32, sums[1] + pass_loss.label_count as f32];
            }
        }
        Ok(sums)
    }
}
