//! The graph builder, through which layers add ops and load weights.

use std::collections::HashMap;

use half::{bf16, f16};
use tolka_formats::Weights;
use tolka_graph::ops::{Cast, Reshape};
use tolka_graph::{DType, Element, Graph, Source, Tensor, Value};

use crate::error::{Error, Result};
use crate::factory::Checkpoint;
use crate::training::{DropoutState, TrainableWeights, format_training_key};
use crate::weights::{Name, WeightStorage};

/// The kind of a weight, which selects its initializer in training.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WeightKind {
    /// An embedding table or an output projection, with one row per id.
    Table,
    /// The matrix of a linear layer, or a convolution kernel.
    Matrix,
    /// A square matrix that is initialized to the identity.
    Identity,
    /// An additive bias.
    Bias,
    /// A per-column scale, as in a layer norm.
    Scale,
}

/// A weight of a model.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// The name in the file and in the graph. Ensemble members after the first prefix their number, as in `2:Wemb`.
    pub name: String,
    /// The key that seeds its initializer, and by which the flat arrays of a training checkpoint are sorted. It is
    /// Marian's name for the weight, in every format.
    pub training_key: String,
    /// The shape in the graph. In training, this is the shape in the file.
    pub shape: Vec<usize>,
    /// The kind of the weight.
    pub kind: WeightKind,
}

/// Holds the graph that a model's components add their ops to, and loads every weight for them.
pub struct Builder<'a> {
    /// The graph under construction.
    pub graph: Graph,
    pub(crate) parameters: Vec<Parameter>,
    /// Set in training, where weights are graph inputs instead of constants.
    pub(crate) trainable_weights: Option<TrainableWeights>,
    pub(crate) dropout_state: Option<DropoutState>,
    weights: &'a Weights,
    storage: WeightStorage,
    /// The index of the model in its ensemble.
    member_index: usize,
    pub(crate) needs_alignment: bool,
    /// The loaded weights, keyed by tensor name in the file, so that tied weights share one value.
    weight_values: HashMap<String, Value>,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(graph: Graph, checkpoint: &'a Checkpoint, member_index: usize, needs_alignment: bool) -> Self {
        let (weights, storage) = (&checkpoint.weights, checkpoint.model_type.storage);
        Self {
            graph,
            parameters: Vec::new(),
            trainable_weights: None,
            dropout_state: None,
            weights,
            storage,
            member_index,
            needs_alignment,
            weight_values: HashMap::new(),
        }
    }

    /// Whether a decoder should output its alignment.
    pub fn needs_alignment(&self) -> bool {
        self.needs_alignment
    }

    /// Returns the size of the last dimension of `value`.
    pub fn get_width(&self, value: Value) -> usize {
        self.graph.ty(value).width().expect("the last dimension of a layer's input is fixed")
    }

    /// Loads a lookup table, which every format stores as `[row_count, width]`.
    pub fn table(&mut self, name: &Name, row_count: usize, width: usize) -> Result<Value> {
        self.load_weight(name, &[row_count, width], WeightKind::Table)
    }

    /// Loads a dense layer's matrix as `[input_dim, output_dim]`, transposing it if the format requires that.
    pub fn load_matrix(&mut self, name: &Name, input_dim: usize, output_dim: usize) -> Result<Value> {
        if !self.storage.transposed {
            return self.load_weight(name, &[input_dim, output_dim], WeightKind::Matrix);
        }
        let stored_matrix = self.load_weight(name, &[output_dim, input_dim], WeightKind::Matrix)?;
        Ok(self.graph.transpose_matrix(stored_matrix)?)
    }

    /// Loads a bias vector, which the file may store as `[1, len]`.
    pub fn load_bias(&mut self, name: &Name, len: usize) -> Result<Value> {
        self.load_weight(name, &[len], WeightKind::Bias)
    }

    /// Loads a scale vector, which the file may store as `[1, len]`.
    pub fn load_scale(&mut self, name: &Name, len: usize) -> Result<Value> {
        self.load_weight(name, &[len], WeightKind::Scale)
    }

    /// Loads any weight as f32. `shape` must be its shape in the file.
    pub fn load_weight(&mut self, name: &Name, shape: &[usize], kind: WeightKind) -> Result<Value> {
        let stored_name = self.storage.resolve_name(name, self.weights);
        let can_initialize = self.trainable_weights.as_ref().is_some_and(|trainable| trainable.can_initialize(name));
        let tensor = (!can_initialize || self.weights.contains(&stored_name))
            .then(|| self.read_tensor(&stored_name, shape))
            .transpose()?;
        if let Some(&value) = self.weight_values.get(&stored_name) {
            return Ok(value);
        }
        let value = match (&mut self.trainable_weights, tensor) {
            (Some(trainable), tensor) if !self.storage.is_frozen(name) => {
                let initial_value = |trainable: &TrainableWeights| {
                    tensor.map_or_else(|| trainable.initialize_weight(name, shape, kind), Ok)
                };
                let placeholder = trainable.get_or_add_placeholder(&stored_name, initial_value)?;
                let stored_shape = placeholder.ty.fixed_shape().expect("it is a tensor's type");
                let input = self.graph.add(Source::Input(placeholder))?.value();
                let reshape =
                    (stored_shape != shape).then(|| Reshape { dims: shape.iter().map(|&size| size.into()).collect() });
                self.parameters.push(Parameter {
                    name: stored_name.clone(),

                    training_key: format_training_key(name),
                    shape: stored_shape,
                    kind,
                });
                reshape.map_or(Ok(input), |reshape| self.graph.apply(reshape, &[input]))?
            }
            (trainable, tensor) => {
                let tensor = tensor.map_or_else(|| self.weights.get(&stored_name), Ok)?;
                let unique_name = if self.member_index == 0 {
                    stored_name.clone()
                } else {
                    format!("{}:{stored_name}", self.member_index + 1)
                };
                let (is_f32, value) =
                    (tensor.dtype() == DType::F32, self.graph.constant(&unique_name, tensor.into_shape(shape)));
                self.parameters.extend(trainable.is_none().then(|| Parameter {
                    name: unique_name,

                    training_key: format_training_key(name),
                    shape: shape.into(),
                    kind,
                }));
                if is_f32 { value } else { self.graph.apply(Cast { to: DType::F32 }, &[value])? }
            }
        };
        self.weight_values.insert(stored_name, value);
        Ok(value)
    }

    /// Reads the tensor `name`, and checks that it has `shape` and holds finite floats.
    fn read_tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let tensor = self.weights.get(name)?;
        let make_error = |cause: String| Error::invalid(self.weights.path(), format!("tensor {name:?} {cause}"));
        if tensor.shape() != shape && !matches!((tensor.shape(), shape), ([1, stored_len], [len]) if stored_len == len)
        {
            return Err(make_error(format!("has shape {:?}, but the model's settings need {shape:?}", tensor.shape())));
        }
        if !tensor.dtype().is_float() {
            return Err(make_error(format!("holds {}, but weights must be floats", tensor.dtype())));
        }
        if !self.weight_values.contains_key(name) && !is_finite(&tensor) {
            return Err(make_error("holds NaN or infinity".into()));
        }
        tensor.release_pages();
        Ok(tensor)
    }
}

fn is_finite(tensor: &Tensor) -> bool {
    // Without an early exit, the compiler vectorizes the loop.
    fn check_all<T: Element>(tensor: &Tensor, predicate: impl Fn(T) -> bool) -> bool {
        tensor.as_slice().iter().fold(true, |all_pass, &element| all_pass & predicate(element))
    }
    match tensor.dtype() {
        DType::F16 => check_all(tensor, f16::is_finite),
        DType::Bf16 => check_all(tensor, bf16::is_finite),
        DType::F32 => check_all(tensor, f32::is_finite),
        _ => check_all(&tensor.cast(DType::F32), f32::is_finite),
    }
}
