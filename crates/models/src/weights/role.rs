//! The format-independent roles of weights.

/// What a weight does in a model. A role denotes a whole module, and a [`Component`] selects one of its tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WeightRole {
    /// The token embeddings that all stacks share.
    SharedEmbedding,
    /// The token embeddings of one encoder.
    SourceEmbedding,
    /// The token embeddings of the decoder.
    TargetEmbedding,
    /// A stack's table of absolute position embeddings.
    PositionEmbedding,
    /// A stack's token type embeddings.
    TokenTypeEmbedding,
    /// T5's relative position bias, which the layers of a stack share.
    RelativePositionBias,
    /// The query projection of an attention.
    Query(Block),
    /// The key projection of an attention.
    Key(Block),
    /// The value projection of an attention.
    Value(Block),
    /// The fused query, key and value projections of an attention.
    QueryKeyValue(Block),
    /// The fused key and value projections of an attention.
    KeyValue(Block),
    /// The output projection of an attention.
    AttentionOutput(Block),
    /// The relative position embeddings that self-attention adds to its keys.
    RelativeKeys,
    /// The relative position embeddings that self-attention adds to its values.
    RelativeValues,
    /// The feed-forward projection that precedes the activation. In a gated block, this is the gate projection.
    FfnInput,
    /// In a gated feed-forward block, the up projection, which multiplies the activation.
    FfnLinear,
    /// The feed-forward projection back to the model's width: the down projection.
    FfnOutput,
    /// A layer norm or an RMS norm.
    Norm(ProcessSite),
    /// The gate of a highway connection.
    HighwayGate(ProcessSite),
    /// The projection to logits, with a row for each token.
    Output,
    /// The projection to logits, with a column for each token.
    TransposedOutput,
    /// The hidden layer of a classification head.
    ClassifierHidden,
    /// The last layer of a classification head.
    ClassifierOutput,
    /// A dense layer that follows pooling.
    PoolerDense,
}

/// A residual block of a transformer layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Block {
    /// Attention over the layer's own input.
    SelfAttention,
    /// Attention over the first encoder's states.
    CrossAttention,
    /// Attention over the second encoder's states.
    SecondCrossAttention,
    /// The feed-forward network.
    FeedForward,
    /// A recurrent cell that replaces a decoder's self-attention.
    Recurrent,
    /// An average attention network that replaces a decoder's self-attention.
    AverageAttention,
}

/// A point in a stack at which norms, dropout and residual connections are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessSite {
    /// After the embeddings, before the first layer.
    Embedding,
    /// On the input of a block.
    Pre(Block),
    /// On the output of a block.
    Post(Block),
    /// After the last layer.
    Final,
}

/// One of the tensors of a [`WeightRole`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    /// The matrix, the table, or the scale of a layer norm.
    Weight,
    /// The additive bias.
    Bias,
    /// The scale of an RMS norm, which most formats name like a [`Self::Weight`].
    RmsScale,
}
