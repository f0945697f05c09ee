//! The built-in ops. Each file holds one op: its attributes, its type rule, its reference or decomposition,
//! and its gradient.

mod activation;
mod additive_attention;
mod arg_sort;
mod assert;
mod attention;
mod attention_weights;
mod binary;
mod bind_sizes;
mod body_types;
mod broadcast;
mod cache;
mod cast;
mod concat;
mod convolution;
mod cross_entropy;
mod cumulative_reduce;
mod dense_attention;
mod dropout;
mod dropout_attention;
mod ensemble;
mod evaluate_sizes;
mod fused_matmul;
mod gather;
mod identity;
mod if_else;
mod im2col;
mod indexing;
mod iota;
mod linear;
mod log_softmax;
mod lookup;
mod lstm;
mod matmul;
mod non_zero;
mod norm;
mod pad;
mod pool;
mod positions;
mod prefix_count;
mod reduce;
mod relabel_batch;
mod relative_attention;
mod reshape;
mod sample;
mod scan;
mod scatter;
mod sequence_im2col;
mod slice;
mod softmax;
mod state;
mod strided;
mod top_k;
mod transpose;
mod truncate;
mod unary;
mod where_select;
mod while_loop;
mod window;
mod zeros;

pub use dense_attention::DenseHeadLayout;
pub use dropout::DropoutMask;
pub use fused_matmul::MatMulForm;
pub use linear::{LinearOperands, Precision};
pub use lstm::{InvalidParameter, LstmBuilder, LstmOutputs, LstmTag, TaggedError, TaggedLstmBuilder, TaggedTensor};
pub use pad::Padding;
pub use pool::Pooling;
pub use reduce::{ReducedAxis, Reduction};
pub use sample::{ExpKernel, Sampling, SamplingError, SamplingRules, ScoredToken};
pub use slice::SlicedAxis;
pub use window::{Window, WindowAxis};

/// Exports the ops of each module, and defines `register_all`, which registers them in the same way as user-defined
/// ops.
macro_rules! ops {
    ($($file:ident: $($op:ident),+;)*) => {
        $(pub use $file::{$($op),+};)*

        pub(crate) fn register_all(registry: &mut $crate::Registry) {
            $($(registry.register::<$op>().expect("built-in names are distinct");)+)*
        }
    };
}

ops! {
    activation: Activation, ActivationGradient;
    additive_attention: AdditiveAttention, AdditiveAttentionGradient;
    arg_sort: ArgSort;
    assert: Assert;
    attention: Attention;
    attention_weights: AttentionWeights, AttentionWeightsGradient;
    binary: Binary;
    bind_sizes: BindSizes;
    broadcast: Broadcast, SumTo;
    cache: CacheWrite, CacheRead;
    cast: Cast;
    concat: Concat;
    cross_entropy: CrossEntropy, MatMulCrossEntropy;
    cumulative_reduce: CumulativeReduce;
    dense_attention: DenseAttention;
    dropout: Dropout;
    dropout_attention: AttentionGradient, DropoutAttention;
    evaluate_sizes: EvaluateSizes;
    fused_matmul: FusedMatMul;
    gather: Gather;
    identity: IdentityMatrix;
    if_else: If;
    im2col: Im2Col, Col2Im, MaxPoolIndices;
    iota: Iota;
    linear: Linear, LinearTopK;
    log_softmax: LogSoftmax;
    lookup: Lookup, LookupGradient;
    lstm: Lstm;
    matmul: MatMul;
    non_zero: NonZero;
    norm: Norm, NormGradient;
    pad: Pad;
    pool: Pool, PoolGradient, SegmentBroadcast;
    positions: Positions, Sinusoids;
    prefix_count: PrefixCount;
    reduce: MaxGradient, Reduce;
    relabel_batch: RelabelBatch;
    relative_attention: RelativeAttention;
    reshape: Reshape;
    sample: SampleTokens, LinearSampleTokens;
    scan: Scan;
    scatter: Scatter;
    sequence_im2col: SequenceIm2Col, SequenceIm2ColGradient;
    slice: Slice;
    softmax: Softmax;
    state: StateWrite, StateRead;
    top_k: TopK;
    transpose: Transpose;
    truncate: Truncate;
    unary: Unary;
    where_select: Where;
    while_loop: Loop;
    zeros: Zeros;
}
