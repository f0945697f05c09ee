//! Runs a loss and its gradients on batches.

use std::collections::BTreeMap;

use tolka_graph::ops::{Dropout, Precision};
use tolka_graph::{Extents, Graph, Placeholder, Tensor, differentiate};

use crate::{Backend, BindingError, Bindings, Executor, Result};

const LOSS: &str = "loss";
const COUNT: &str = "count";

/// The inputs of one run by name, apart from the weights. Those that a graph does not declare are ignored.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// The sequences of each ragged dimension. Symbolic sizes are inferred from the tensors.
    pub extents: Extents,
    tensors: BTreeMap<String, Tensor>,
}

impl Batch {
    /// Sets an input.
    pub fn insert(&mut self, name: &str, tensor: Tensor) {
        self.tensors.insert(name.into(), tensor);
    }

    /// Sets an input of ids, `i32[~name]`, and the ragged dimension of the same name.
    pub fn insert_sequences<S: AsRef<[i32]>>(&mut self, name: &str, sequences: &[S]) {
        self.extents.sequences_mut(name).set_lengths(sequences.iter().map(|ids| ids.as_ref().len()));
        let ids: Vec<_> = sequences.iter().flat_map(AsRef::as_ref).copied().collect();
        self.insert(name, Tensor::new([ids.len()], ids));
    }

    /// Adds to `bindings` the extents, and the inputs of `graph` that are not trainable. `key` is as in [`Step::key`].
    pub fn bind_inputs(&self, graph: &Graph, key: u64, mut bindings: Bindings) -> Result<Bindings> {
        bindings.extents.copy_from(&self.extents);
        for (input, _) in graph.inputs().iter().filter(|(input, _)| !input.trainable) {
            let provided = self.tensors.get(&input.name).cloned();
            let tensor =
                provided.or_else(|| (input.name == Dropout::KEY_INPUT_NAME).then(|| Dropout::make_key_tensor(key)));
            bindings.insert(input, tensor.ok_or_else(|| BindingError::Unbound(input.name.clone()))?)?;
        }
        Ok(bindings)
    }
}

/// The loss of a batch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BatchLoss {
    /// The sum of the labels' losses.
    pub loss: f64,
    /// The number of labels.
    pub label_count: f64,
    /// The graph's other outputs by name, such as `correct:labels`.
    pub other_outputs: BTreeMap<String, f64>,
}

impl BatchLoss {
    /// Reads the loss from `scalars`, the leading outputs of `graph`.
    pub fn new<'a>(graph: &Graph, scalars: impl IntoIterator<Item = &'a Tensor>) -> Self {
        let names = graph.outputs().iter().map(|(output, _)| output.name.clone());
        let sum = |tensor: &Tensor| tensor.as_slice::<f32>().iter().map(|&x| f64::from(x)).sum::<f64>();
        let mut other_outputs: BTreeMap<_, _> = names.zip(scalars.into_iter().map(sum)).collect();
        let [loss, label_count] = [LOSS, COUNT].map(|name| other_outputs.remove(name).unwrap_or_default());
        Self { loss, label_count, other_outputs }
    }
}

/// Lowers the training and validation graphs. The gradients are appended to the training graph's outputs.
pub fn lower_training_graphs(backend: &dyn Backend, graphs: [&Graph; 2], precision: Precision) -> Result<Vec<Graph>> {
    let lower = |graph| backend.lower_for_training(graph, precision);
    Ok(vec![lower(&differentiate(graphs[0], LOSS)?)?, lower(graphs[1])?])
}

/// One run of the forward and the backward pass.
pub struct Step<'a> {
    /// A tensor for each of [`Learner::weights`]. They are read in place, and no longer shared after the run.
    pub weights: &'a [Tensor],
    /// The other inputs.
    pub batch: &'a Batch,
    /// The random key that, with each dropout op's stream id, determines its mask. Derive it from the seed and the
    /// batch index.
    pub key: u64,
}

/// Computes a model's loss and gradients. The results do not depend on timing or on the number of threads.
pub struct Learner {
    executor: Box<dyn Executor>,
    weights: Vec<Placeholder>,
    /// The training graph with its gradients, then the validation graph.
    graphs: Vec<Graph>,
}

impl Learner {
    /// Compiles two graphs with the same trainable placeholders. Their outputs are scalars, among them `loss` and
    /// `count`. At [`Precision::Bf16`] matmuls round their operands to 16 bits where that is faster; all else, weights
    /// and gradients included, stays in f32.
    pub fn new(backend: &dyn Backend, [training, validation]: [&Graph; 2], precision: Precision) -> Result<Self> {
        let inputs = training.inputs().iter().map(|(input, _)| input);
        let weights = inputs.filter(|input| input.trainable).cloned().collect();
        let graphs = lower_training_graphs(backend, [training, validation], precision)?;
        Ok(Self { executor: backend.load_plan(graphs.clone(), Precision::F32)?.create_executor()?, weights, graphs })
    }

    /// The trainable inputs, in the order of every list of weights or gradients.
    pub fn weights(&self) -> &[Placeholder] {
        &self.weights
    }

    /// Sets how many CPU threads the next runs may use.
    pub fn set_thread_count(&mut self, thread_count: usize) {
        self.executor.set_thread_count(thread_count);
    }

    /// Replaces `gradients` with those of the summed loss, one for each weight. Their memory is reused, and the list
    /// may be empty at first.
    ///
    /// `on_gradient` receives each gradient and its index as soon as it is final, while the backward pass continues.
    /// The order is the same in every run. It may modify or replace the tensor, since the run does not read it again.
    pub fn gradients(
        &mut self,
        step: &Step<'_>,
        gradients: &mut Vec<Tensor>,
        mut on_gradient: impl FnMut(usize, &mut Tensor),
    ) -> Result<BatchLoss> {
        let graph = &self.graphs[0];
        let mut bindings = self.bind_step(graph, step)?;
        let scalar_count = graph.outputs().len() - self.weights.len();
        gradients.resize(self.weights.len(), Tensor::scalar(0.0_f32));
        let mut outputs = vec![Tensor::scalar(0.0_f32); scalar_count];
        outputs.append(gradients);
        let result = self.executor.run_into(0, &mut bindings, &mut outputs, &mut |output, tensor| {
            output.checked_sub(scalar_count).into_iter().for_each(|weight| on_gradient(weight, tensor));
        });
        gradients.extend(outputs.drain(scalar_count..));
        result.map(|()| BatchLoss::new(graph, &outputs))
    }

    /// Computes the loss of `batch` with the validation graph.
    pub fn compute_loss(&mut self, weights: &[Tensor], batch: &Batch) -> Result<BatchLoss> {
        let graph = &self.graphs[1];
        let mut bindings = self.bind_step(graph, &Step { weights, batch, key: 0 })?;
        let mut outputs = vec![Tensor::scalar(0.0_f32); graph.outputs().len()];
        self.executor.run_into(1, &mut bindings, &mut outputs, &mut |_, _| ())?;
        Ok(BatchLoss::new(graph, &outputs))
    }

    fn bind_step(&self, graph: &Graph, step: &Step<'_>) -> Result<Bindings> {
        step.batch.bind_inputs(graph, step.key, Bindings::from_lists(&self.weights, step.weights)?)
    }
}
