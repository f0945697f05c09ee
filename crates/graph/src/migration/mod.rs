//! Converts the ops of stored graphs from their earlier names and attributes. [`Registry::create`] applies it.
//!
//! [`Registry::create`]: crate::Registry::create

use serde::Deserialize;

use crate::attribute::{Attribute, AttributeError, Attributes, from_attributes, to_attributes};
use crate::ops::*;
use crate::registry::Constructor;
use crate::{Dim, Op, Size};

/// How one stored op is converted.
pub(crate) struct Migration {
    stored_name: &'static str,
    /// The op that it becomes. The version is unchanged.
    pub target: Constructor,
    /// The dotted path of each renamed attribute, and its new name.
    renamed_attributes: &'static [(&'static str, &'static str)],
    /// Converts the attributes whose structure changed, after the renaming.
    restructure: fn(Attributes) -> Result<Attributes, AttributeError>,
}

const NESTED_HEADS: (&str, &str) = ("attention.heads", "head_count");

/// A row that keeps the op's name also receives current attributes, and must leave those unchanged.
static MIGRATIONS: &[Migration] = &[
    // Merged ops.
    Migration::new::<Binary>("pairwise", &[]),
    Migration::new::<Unary>("map", &[]),
    Migration::new::<MatMul>("batch_product", &[]),
    Migration::new::<Reshape>("refit", &[]),
    Migration::new::<Broadcast>("expand", &[]),
    Migration { restructure: convert_slice, ..Migration::new::<Slice>("slice", &[]) },
    Migration { restructure: convert_excerpt, ..Migration::new::<Slice>("excerpt", &[]) },
    Migration { restructure: convert_reduce, ..Migration::new::<Reduce>("reduce", &[]) },
    Migration { restructure: convert_fold, ..Migration::new::<Reduce>("fold", &[("folding", "reduction")]) },
    // Renamed ops.
    Migration::new::<ArgSort>("rank", &[]),
    Migration::new::<Assert>("require", &[]),
    Migration::new::<BindSizes>("learn", &[]),
    Migration::new::<CacheRead>("recall", &[]),
    Migration::new::<CacheWrite>("append", &[]),
    Migration::new::<Col2Im>("patches_gradient", &[]),
    Migration {
        restructure: convert_min_and_max,
        ..Migration::new::<CumulativeReduce>("cumulate", &[("folding", "reduction")])
    },
    Migration::new::<DropoutAttention>("dropped_attention", &[NESTED_HEADS]),
    Migration::new::<EvaluateSizes>("sizes", &[]),
    Migration::new::<FusedMatMul>("product", &[]),
    Migration::new::<Im2Col>("patches", &[("outside", "pad_value")]),
    Migration::new::<LinearSampleTokens>("linear_choose", &[("places", "max_top_k")]),
    Migration::new::<LinearTopK>(
        "linear_select",
        &[("select.places", "max_top_k"), ("select.banned", "banned_ids"), ("select", "top_k")],
    ),
    Migration::new::<MatMulCrossEntropy>(
        "product_cross_entropy",
        &[("product", "matmul"), ("loss.smoothing", "label_smoothing")],
    ),
    Migration::new::<MaxPoolIndices>("peak_indices", &[]),
    Migration::new::<PrefixCount>("preceding", &[("most", "max_count")]),
    Migration::new::<RelabelBatch>("realign", &[]),
    Migration::new::<SampleTokens>("choose", &[("places", "max_top_k")]),
    Migration::new::<SegmentBroadcast>("spread", &[]),
    Migration::new::<SequenceIm2Col>("neighbours", &[]),
    Migration::new::<SequenceIm2ColGradient>("neighbours_gradient", &[("neighbours", "im2col")]),
    Migration::new::<StateRead>("resume", &[]),
    Migration::new::<StateWrite>("remember", &[]),
    Migration::new::<TopK>("select", &[("places", "max_top_k"), ("banned", "banned_ids")]),
    // Renamed attributes.
    Migration::new::<Attention>("attention", &[("heads", "head_count")]),
    Migration::new::<AttentionGradient>("attention_gradient", &[NESTED_HEADS]),
    Migration::new::<AttentionWeights>(
        "attention_weights",
        &[NESTED_HEADS, ("heads", "head_count"), ("longest", "max_key_count")],
    ),
    Migration::new::<AttentionWeightsGradient>(
        "attention_weights_gradient",
        &[
            ("weights.attention.heads", "head_count"),
            ("weights.heads", "head_count"),
            ("weights.longest", "max_key_count"),
        ],
    ),
    Migration::new::<CrossEntropy>("cross_entropy", &[("smoothing", "label_smoothing")]),
    Migration::new::<DenseAttention>("dense_attention", &[("heads", "head_count"), ("key_heads", "kv_head_count")]),
    Migration::new::<Loop>("loop", &[("states", "state_count")]),
    Migration::new::<RelativeAttention>("relative_attention", &[NESTED_HEADS]),
    Migration::new::<Scan>("scan", &[("states", "state_count"), ("scanned", "scanned_count")]),
    Migration::new::<Sinusoids>("sinusoids", &[("steps", "exponent_divisor")]),
];

impl Migration {
    const fn new<T: Op>(stored_name: &'static str, renamed_attributes: &'static [(&str, &str)]) -> Self {
        Self { stored_name, target: Constructor::new::<T>(), renamed_attributes, restructure: Ok }
    }

    /// Returns the row for an op that was stored under `name` and `version`.
    pub fn find(name: &str, version: u32) -> Option<&'static Self> {
        MIGRATIONS.iter().find(|row| row.stored_name == name && row.target.version == version)
    }

    /// Converts stored attributes to those of the target op.
    pub fn convert_attributes(&self, stored: &Attributes) -> Result<Attributes, AttributeError> {
        let mut attributes = stored.clone();
        for (path, new_name) in self.renamed_attributes {
            rename_attribute(&mut attributes, path, new_name)?;
        }
        (self.restructure)(attributes)
    }
}

/// Renames the attribute at the dotted `path`, if there is one.
fn rename_attribute(attributes: &mut Attributes, path: &str, new_name: &str) -> Result<(), AttributeError> {
    match path.split_once('.') {
        None => attributes.remove(path).map_or(Ok(()), |value| attributes.insert(new_name, value)),
        Some((outer, path)) => match attributes.get_mut(outer) {
            Some(Attribute::Map(inner)) => rename_attribute(inner, path, new_name),
            _ => Ok(()),
        },
    }
}

fn convert_slice(attributes: Attributes) -> Result<Attributes, AttributeError> {
    #[derive(Deserialize)]
    struct Stored {
        axis: usize,
        start: usize,
        end: usize,
    }
    if attributes.get("axis").is_none() {
        return Ok(attributes);
    }
    let Stored { axis, start, end } = from_attributes(&attributes)?;
    if start > end {
        return Err(AttributeError::Invalid { name: "start".into(), reason: format!("{start} exceeds `end` ({end})") });
    }
    to_attributes(&Slice::new(axis, start..end))
}

fn convert_excerpt(attributes: Attributes) -> Result<Attributes, AttributeError> {
    #[derive(Deserialize)]
    struct Stored {
        starts: Vec<Size>,
        steps: Vec<Size>,
        dims: Vec<Dim>,
    }
    let Stored { starts, steps, dims } = from_attributes(&attributes)?;
    if [starts.len(), steps.len()] != [dims.len(); 2] {
        let reason = "expected a start and a step for each dimension".into();
        return Err(AttributeError::Invalid { name: "dims".into(), reason });
    }
    let axes = starts.into_iter().zip(steps).zip(dims).enumerate();
    let axes = axes.map(|(axis, ((start, step), len))| SlicedAxis { axis, start, step, len });
    to_attributes(&Slice { axes: axes.collect() })
}

fn convert_reduce(attributes: Attributes) -> Result<Attributes, AttributeError> {
    #[derive(Deserialize)]
    struct Stored {
        reduction: Reduction,
        axis: usize,
    }
    if attributes.get("axis").is_none() {
        return Ok(attributes);
    }
    let Stored { reduction, axis } = from_attributes(&attributes)?;
    to_attributes(&Reduce::new(reduction, axis))
}

fn convert_fold(attributes: Attributes) -> Result<Attributes, AttributeError> {
    #[derive(Deserialize)]
    struct Stored {
        reduction: Reduction,
        dims: Vec<Dim>,
    }
    let Stored { reduction, dims } = from_attributes(&convert_min_and_max(attributes)?)?;
    to_attributes(&Reduce::from_result_dims(reduction, dims))
}

/// The stored `min` and `max` of `fold` and `cumulate` propagate NaN.
fn convert_min_and_max(mut attributes: Attributes) -> Result<Attributes, AttributeError> {
    match attributes.get_mut("reduction") {
        Some(name) if *name == "min".into() => *name = "minimum".into(),
        Some(name) if *name == "max".into() => *name = "maximum".into(),
        _ => {}
    }
    Ok(attributes)
}

#[cfg(test)]
mod tests;
