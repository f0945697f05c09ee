//! The weights that training updates, and their initial values.

use std::collections::HashMap;

use tolka_graph::{DType, Declaration, Placeholder, Tensor, Type, check_memory};

use crate::builder::WeightKind;
use crate::error::{Error, Result};
use crate::factory::Checkpoint;
use crate::formats::{Format, marian};
use crate::weights::Name;

/// An upper bound on the element count of a weight.
const MAX_ELEMENT_COUNT: usize = 1 << 31;

/// Returns [`Parameter::training_key`](crate::Parameter::training_key).
///
/// Marian's checkpoints sort weights by name, and tolka uses that layout for every format. The key is therefore
/// Marian's name for `name`, and changing it would invalidate existing checkpoints.
pub fn format_training_key(name: &Name) -> String {
    marian::STORAGE.names.format_name(name)
}

/// A model's trainable placeholders, which its graphs share.
pub struct TrainableWeights {
    format: Format,
    seed: u64,
    /// Whether any weight may be missing from the file.
    is_new: bool,
    scales_by_depth: bool,
    placeholders: HashMap<String, Placeholder>,
    /// In the order in which layers first loaded them.
    pub initial_values: Vec<Tensor>,
}

impl TrainableWeights {
    pub fn new(checkpoint: &Checkpoint) -> Result<Self> {
        Ok(Self {
            format: checkpoint.model_type.format,
            seed: checkpoint.settings.get("seed")?.unwrap_or(0),
            is_new: checkpoint.is_new,
            scales_by_depth: checkpoint.settings.get_flag("transformer-depth-scaling")?,
            placeholders: HashMap::new(),
            initial_values: Vec::new(),
        })
    }

    /// Whether the file may lack this weight, as a pretrained encoder lacks a classifier.
    pub fn can_initialize(&self, name: &Name) -> bool {
        self.is_new || self.format == Format::HuggingFace && name.stack == Some("classifier")
    }

    /// Returns the placeholder for `stored_name`. `initial_value` is called only when the placeholder is created.
    pub fn get_or_add_placeholder(
        &mut self,
        stored_name: &str,
        initial_value: impl FnOnce(&Self) -> Result<Tensor>,
    ) -> Result<Placeholder> {
        if !self.placeholders.contains_key(stored_name) {
            let value = initial_value(self)?.cast(DType::F32);
            let declaration =
                Declaration { trainable: true, ..Declaration::new(stored_name, Type::from_tensor(&value)) };
            self.placeholders.insert(stored_name.into(), declaration.into());
            self.initial_values.push(value);
        }
        Ok(self.placeholders[stored_name].clone())
    }

    /// Applies Marian's initializer. The random values depend only on the seed and `name`.
    pub fn initialize_weight(&self, name: &Name, shape: &[usize], kind: WeightKind) -> Result<Tensor> {
        let key = format_training_key(name);
        let len =
            shape.iter().try_fold(1_usize, |len, &size| len.checked_mul(size)).filter(|&len| len <= MAX_ELEMENT_COUNT);
        let len = len.ok_or_else(|| Error::Request(format!("the weight {key} of shape {shape:?} is too large")))?;
        check_memory(len * size_of::<f32>())?;
        let shape = if shape.len() == 1 && self.format == Format::Marian { vec![1, len] } else { shape.to_vec() };
        let variance = match (kind, &shape[..]) {
            (WeightKind::Bias, _) => return Ok(Tensor::zeros(DType::F32, shape)),
            (WeightKind::Scale, _) => return Ok(Tensor::from_fn(shape, |_| 1.0_f32)),
            (WeightKind::Identity, &[.., width]) => {
                return Ok(Tensor::from_fn(shape, |index| f32::from(index / width == index % width)));
            }
            (WeightKind::Table, &[.., width]) => 1.0 / width as f32,
            (_, &[fan_in, fan_out]) => {
                let depth = name.layer.filter(|_| self.scales_by_depth).map_or(1, |layer| layer + 1);
                2.0 / ((fan_in + fan_out) * depth) as f32
            }
            // The second dimension of a convolution's weights counts its filters.
            _ => shape.get(1).map_or(1.0, |&filter_count| filter_count as f32) / len as f32,
        };
        let mix = |seed: u64, byte: u8| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..);
        let (mut rng, bound) =
            (fastrand::Rng::with_seed(key.bytes().fold(mix(self.seed, 0), mix)), (3.0 * variance).sqrt());
        Ok(Tensor::from_fn(shape, |_| (2.0 * rng.f32() - 1.0) * bound))
    }
}
