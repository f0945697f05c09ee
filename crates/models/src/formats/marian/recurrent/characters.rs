//! The encoder of `char-s2s`, which shortens its source before the recurrent layers.

use tolka_graph::Value;
use tolka_graph::ops::{Activation, Concat, Reshape, SequenceIm2Col};

use super::encoder::RecurrentEncoder;
use crate::builder::{Builder, WeightKind};
use crate::error::Result;
use crate::factory::Encoder;
use crate::formats::marian::apply_dense;
use crate::weights::Name;

pub struct CharacterEncoder {
    /// The kernel size, in tokens, and the filter count of each convolution.
    pub convolutions: Vec<(usize, usize)>,
    /// The max pooling stride: the number of tokens per position of the context.
    pub stride: usize,
    pub highway_count: usize,
    pub recurrent: RecurrentEncoder,
}

impl Encoder for CharacterEncoder {
    fn words(&self) -> Option<usize> {
        self.recurrent.words()
    }

    fn encode(&self, builder: &mut Builder<'_>, scope: &Name, ids: Value) -> Result<Value> {
        let embedded = self.recurrent.embedding.apply(builder, scope, ids)?;
        let convolve =
            |&(kernel_size, filter_count)| apply_convolution(builder, scope, embedded, [kernel_size, filter_count]);
        let features: Vec<_> = self.convolutions.iter().map(convolve).collect::<Result<_>>()?;
        let features = builder.graph.apply(Concat { axis: 1 }, &features)?;
        // Zero-padding the last window does not change its maximum, because ReLU outputs are nonnegative.
        let windows = SequenceIm2Col { before: 0, after: self.stride - 1, stride: self.stride };
        let windows = builder.graph.apply(windows, &[features])?;
        let mut x = builder.graph.maxout(windows, self.stride)?;

        let width = builder.get_width(x);
        for layer in 0..self.highway_count {
            let mut activated = |part, activation| -> Result<Value> {
                let preactivation =
                    apply_dense(builder, &scope.join(format_args!("{layer}_highway_{part}")), "", x, width)?;
                Ok(builder.graph.apply(activation, &[preactivation])?)
            };
            let (gate, transformed) = (activated("d1", Activation::Sigmoid)?, activated("d2", Activation::Relu)?);
            x = builder.graph.interpolate(gate, transformed, x)?;
        }
        self.recurrent.apply_layers(builder, scope, x)
    }
}

fn apply_convolution(
    builder: &mut Builder<'_>,
    scope: &Name,
    x: Value,
    [kernel_size, filter_count]: [usize; 2],
) -> Result<Value> {
    // Marian puts no underscore after the stack's name here.
    let stack = scope.stack.unwrap_or_default();
    let (scope, width) =
        (Name::SHARED.join(format_args!("{stack}conv_pooling_width_{kernel_size}_conv")), builder.get_width(x));
    let kernels =
        builder.load_weight(&scope.join("kernels"), &[1, filter_count, kernel_size, width], WeightKind::Matrix)?;
    let bias = builder.load_weight(&scope.join("bias"), &[1, filter_count, 1, 1], WeightKind::Bias)?;
    let graph = &mut builder.graph;
    let kernels = graph.apply(Reshape { dims: vec![filter_count.into(), (kernel_size * width).into()] }, &[kernels])?;
    let (matrix, bias) =
        (graph.transpose_matrix(kernels)?, graph.apply(Reshape { dims: vec![filter_count.into()] }, &[bias])?);
    let windows =
        graph.apply(SequenceIm2Col { before: kernel_size / 2, after: (kernel_size - 1) / 2, stride: 1 }, &[x])?;
    let projected = graph.matmul(windows, matrix)?;
    let preactivation = graph.plus(projected, bias)?;
    Ok(graph.apply(Activation::Relu, &[preactivation])?)
}
