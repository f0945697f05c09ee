//! Marian's example types `mnist-ffnn` and `mnist-lenet`. They read `source: f32[images, 784]`, row by row.

use tolka_graph::ops::{Activation, Reshape, Transpose, Window, WindowAxis};
use tolka_graph::{DType, Dim, Type, Value};

use super::{BASE_TYPE, apply_dense};
use crate::DropoutSite;
use crate::builder::{Builder, WeightKind};
use crate::error::Result;
use crate::factory::{Checkpoint, Classifier, Encoder, ModelType, TextConfig};
use crate::weights::Name;

pub const TYPES: &[ModelType] = &[
    ModelType {
        name: "mnist-ffnn",
        encoders: &[("encoder", |_, _| Ok(Box::new(ImageEncoder { filter_counts: Vec::new() })))],
        classifiers: &[("classifier", |checkpoint, _| create_mlp_classifier(checkpoint, &[2048, 2048], [0.2, 0.2]))],
        load_text_config: |_, _| Ok(TextConfig::default()),
        ..BASE_TYPE
    },
    ModelType {
        name: "mnist-lenet",
        encoders: &[("encoder", create_conv_encoder)],
        classifiers: &[("classifier", |checkpoint, _| create_mlp_classifier(checkpoint, &[128], [0.25, 0.5]))],
        load_text_config: |_, _| Ok(TextConfig::default()),
        ..BASE_TYPE
    },
];

const IMAGE_SIZE: usize = 28;
const CLASS_COUNT: usize = 10;
const KERNEL_SIZE: usize = 3;
const POOLING: WindowAxis = WindowAxis::new(2).padded(1);
/// The height and width after both convolutions and the pooling.
const POOLED_SIZE: usize = 25;

/// Applies one convolution for each of `filter_counts`. With none, the pixels pass through unchanged.
struct ImageEncoder {
    filter_counts: Vec<usize>,
}

/// Dense layers of `widths` with ReLU, followed by the output layer.
struct MlpClassifier {
    widths: Vec<usize>,
    /// The dropout rates of the input and of the hidden layers.
    dropout: [f32; 2],
}

/// Uses Marian's default sizes, unless the weights have others.
fn create_conv_encoder(checkpoint: &Checkpoint, _: &Name) -> Result<Box<dyn Encoder>> {
    let first = checkpoint.get_row_count_or(&Name::SHARED.join("conv_2_conv_kernels"), 32)?;
    let features = checkpoint.get_row_count_or(&Name::SHARED.join("W0"), 64 * POOLED_SIZE.pow(2))?;
    Ok(Box::new(ImageEncoder { filter_counts: vec![first, features / POOLED_SIZE.pow(2)] }))
}

fn create_mlp_classifier(checkpoint: &Checkpoint, widths: &[usize], dropout: [f32; 2]) -> Result<Box<dyn Classifier>> {
    let width = |(next, &width)| checkpoint.get_row_count_or(&Name::SHARED.join(format_args!("W{next}")), width);
    Ok(Box::new(MlpClassifier { widths: (1_usize..).zip(widths).map(width).collect::<Result<_>>()?, dropout }))
}

impl Encoder for ImageEncoder {
    fn words(&self) -> Option<usize> {
        None
    }

    fn get_input_type(&self, _: &str) -> Type {
        Type::new(DType::F32, [Dim::symbolic("images"), (IMAGE_SIZE * IMAGE_SIZE).into()])
    }

    fn encode(&self, builder: &mut Builder<'_>, _: &Name, pixels: Value) -> Result<Value> {
        let Some(&last) = self.filter_counts.last() else { return Ok(pixels) };
        let reshape_to = |sizes: &[usize]| Reshape { dims: sizes.iter().map(|&size| size.into()).collect() };
        let reshape_per_image =
            |sizes| Reshape { dims: [vec![Dim::symbolic("images")], reshape_to(sizes).dims].concat() };
        let mut x = builder.graph.apply(reshape_per_image(&[IMAGE_SIZE, IMAGE_SIZE, 1]), &[pixels])?;
        for (layer, &out_channels) in (1..).zip(&self.filter_counts) {
            let (scope, in_channels) = (Name::SHARED.join(format_args!("conv_{layer}_conv")), builder.get_width(x));
            // Marian declares the first two dimensions in swapped order.
            let declared = [in_channels, out_channels, KERNEL_SIZE, KERNEL_SIZE];
            let filters = builder.load_weight(&scope.join("kernels"), &declared, WeightKind::Matrix)?;
            let filters =
                builder.graph.apply(reshape_to(&[out_channels, in_channels, KERNEL_SIZE, KERNEL_SIZE]), &[filters])?;
            let bias = builder.load_weight(&scope.join("bias"), &[1, out_channels, 1, 1], WeightKind::Bias)?;
            let bias = builder.graph.apply(reshape_to(&[out_channels]), &[bias])?;
            let preactivation = builder.graph.convolve(x, filters, &Window::square(KERNEL_SIZE))?;
            x = builder.graph.plus(preactivation, bias)?;
        }
        let activated = builder.graph.apply(Activation::Relu, &[x])?;
        let pooled = builder.graph.max_pool(activated, &Window { axes: vec![POOLING; 2] })?;
        let by_channel = builder.graph.apply(Transpose { order: vec![0, 3, 1, 2] }, &[pooled])?;
        Ok(builder.graph.apply(reshape_per_image(&[last * POOLED_SIZE.pow(2)]), &[by_channel])?)
    }
}

impl Classifier for MlpClassifier {
    fn classify(&self, builder: &mut Builder<'_>, _: &Name, mut x: Value) -> Result<Value> {
        x = builder.dropout(DropoutSite::Fixed(self.dropout[0]), x)?;
        for (layer, &output_dim) in self.widths.iter().enumerate() {
            let preactivation = apply_dense(builder, &Name::SHARED, layer, x, output_dim)?;
            x = builder.graph.apply(Activation::Relu, &[preactivation])?;
            x = builder.dropout(DropoutSite::Fixed(self.dropout[1]), x)?;
        }
        apply_dense(builder, &Name::SHARED, self.widths.len(), x, CLASS_COUNT)
    }
}
