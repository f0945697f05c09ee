//! The layers that models are made of. Each holds settings, requests its weights by role, and emits unfused ops.

mod attention;
mod dense;
mod embedding;
mod feed_forward;
mod output;
mod process;
mod relative_bias;

pub use attention::{KeyValueInput, MultiHeadAttention};
pub use dense::Dense;
pub use embedding::{Embedding, PositionEncoding};
pub use feed_forward::FeedForward;
pub use output::{OutputLayer, OutputMatrix};
pub use process::{ProcessStep, ProcessSteps};
pub use relative_bias::{InvalidBucketsError, RelativeBias};

use tolka_graph::Value;

use crate::builder::Builder;
use crate::error::Result;

fn apply_scale(builder: &mut Builder<'_>, x: Value, factor: Option<f32>) -> Result<Value> {
    let Some(factor) = factor else { return Ok(x) };
    let factor = builder.graph.scalar(factor);
    Ok(builder.graph.times(x, factor)?)
}
