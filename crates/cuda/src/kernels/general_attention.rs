//! The general kernels for every attention variant and its gradients, and the definitions that all attention kernels
//! share.

use tolka_graph::ops::{
    AdditiveAttention, Attention, AttentionWeights, AttentionWeightsGradient, Dropout, DropoutAttention,
    RelativeAttention,
};
use tolka_graph::{DType, Dim, Node, Op, Type, Value};
use tolka_runtime::Result;

use super::builder::{KernelBuilder, format_f32_literal, get_fixed_width, get_numeric_view};
use super::gradients::build_column_sums;
use super::{GridSize, Launch, LaunchesResult, THREADS, WARP_SIZE};
use crate::plan::build_unsupported_error;
use crate::plan::requirements::{DeviceLocation, MatrixView};
use crate::plan::storage::StoragePlanner;
use crate::plan::uploads::{Upload, get_sequence_ranges};

/// With a head dimension above this, each row is processed by a block, and otherwise by a warp.
const MAX_WARP_HEAD_DIM: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum AttentionPass {
    Forward,
    /// The gradient of the queries. It saves each query's softmax statistics for the next pass.
    QueryGradient,
    /// The gradients of the keys and the values.
    KeyGradient,
}

/// The kernel builder for an op in which each query attends to the keys of its sequence. The op's first inputs are the
/// queries and the keys.
pub struct AttentionKernel<'a> {
    node: &'a Node,
    /// The first dimensions of the queries and of the keys.
    row_dims: [Dim; 2],
    pub head_count: usize,
    pub heads_per_kv_head: usize,
    /// The head dimension of the queries and the keys.
    pub head_dim: usize,
    value_head_dim: usize,
    /// The number of leading heads that are used.
    used_head_count: usize,
    attention: Attention,
    dropout: Option<(Dropout, MatrixView)>,
    pub views: Vec<(&'static str, MatrixView)>,
}

impl<'a> AttentionKernel<'a> {
    fn new(node: &'a Node, attention: &Attention, storage: &mut StoragePlanner<'_>) -> Result<Self> {
        let [queries, keys] = [0, 1].map(|input| node.inputs()[input]);
        let (head_count, head_dim) = (attention.head_count, get_fixed_width(storage, queries) / attention.head_count);
        let mut kernel = Self {
            node,
            row_dims: [queries, keys].map(|value| storage.graph.ty(value).dims[0].clone()),
            head_count,
            heads_per_kv_head: head_count * head_dim / get_fixed_width(storage, keys),
            head_dim,
            value_head_dim: head_dim,
            used_head_count: head_count,
            attention: attention.clone(),
            dropout: None,
            views: Vec::new(),
        };
        kernel.bind_input("QUERIES", queries, storage)?;
        kernel.bind_input("KEYS", keys, storage).map(|()| kernel)
    }

    /// Creates the builder for an attention with or without dropout, or for its gradient.
    pub fn from_attention(
        node: &'a Node,
        op: &Attention,
        dropout: Option<Dropout>,
        storage: &mut StoragePlanner<'_>,
    ) -> Result<Self> {
        let (mut kernel, inputs) = (Self::new(node, op, storage)?, node.inputs());
        kernel.bind_input("VALUES", inputs[2], storage)?;
        // The bias is the only other input with a fixed number of rows of floats.
        let is_bias = |value: &&Value| matches!(storage.graph.ty(**value).dims[..], [Dim::Fixed(_), _]);
        if let Some(&bias) = inputs.get(3).filter(is_bias) {
            kernel.bind_input("BIAS", bias, storage)?;
        }
        if let Some(dropout) = dropout {
            let key = inputs.iter().find(|&&value| storage.graph.ty(value).dtype == DType::I64);
            kernel.dropout = Some((dropout, storage.get_view(*key.expect("the type rule requires a key"))?));
        }
        Ok(kernel)
    }

    pub fn bind_input(&mut self, name: &'static str, value: Value, storage: &mut StoragePlanner<'_>) -> Result<()> {
        let is_history = matches!(storage.graph.ty(value).dims[0], Dim::History(_));
        let view = if is_history { storage.get_view(value)? } else { get_numeric_view(storage, self.node, value)? };
        if is_history && !matches!(view.location, DeviceLocation::CacheTable(_)) {
            return Err(build_unsupported_error(self.node, "a history operand must be read directly from a cache"));
        }
        self.views.push((name, view));
        Ok(())
    }

    pub fn get_row_dims(&self, pass: AttentionPass) -> &[Dim] {
        std::slice::from_ref(&self.row_dims[usize::from(pass == AttentionPass::KeyGradient)])
    }

    /// Emits the definitions for `pass`, except those of its results.
    pub fn build_source(&self, pass: AttentionPass, storage: &mut StoragePlanner<'_>) -> KernelBuilder {
        let (mut source, [queries, keys]) = (KernelBuilder::default(), &self.row_dims);
        self.views.iter().for_each(|(name, view)| _ = source.define_matrix(name, view.clone()));
        let pair = [storage.resolve_ragged_axis(queries), storage.resolve_ragged_axis(keys)];
        source.define_matrix("SPANS", storage.add_integer_upload(Upload::Spans(pair.clone()), queries, 4));
        if pass == AttentionPass::KeyGradient {
            let [queries, keys] = pair;
            source.define_matrix(
                "KEY_SPANS",
                storage.add_integer_upload(Upload::Spans([keys, queries]), &self.row_dims[1], 4),
            );
            source.define_size("QUERY_COUNT", self.get_row_dims(AttentionPass::QueryGradient));
        }
        if matches!(keys, Dim::History(_)) {
            source.define_matrix(
                "HISTORIES",
                MatrixView::new_dense(DeviceLocation::Histories, &Type::new(DType::I32, [1, 1])),
            );
        }
        if self.views.iter().any(|(name, _)| ["BIAS", "RELATIVE_KEYS"].contains(name)) {
            let rows = storage.graph.ty(self.node.inputs()[3]).dims[0].fixed().expect("the type rule fixes the table");
            source.define("MAX_DISTANCE", rows / 2);
        }
        if let Some((dropout, key)) = &self.dropout {
            let mask = source.format_dropout_mask(dropout, key.clone());
            source.define("DROPOUT_MASK", mask).define("MASK_ROW_STRIDE", DropoutAttention::MASK_ROW_STRIDE);
        }
        source.define("HEAD_COUNT", self.head_count).define("HEADS_PER_KV_HEAD", self.heads_per_kv_head);
        source
            .define("USED_HEAD_COUNT", self.used_head_count)
            .define("HEAD_DIM", self.head_dim)
            .define("VALUE_HEAD_DIM", self.value_head_dim);
        source.define("SCALE", format_f32_literal(self.attention.scale)).define("CAUSAL", self.attention.causal);
        source.define(["FORWARD_PASS", "QUERY_GRADIENT_PASS", "KEY_GRADIENT_PASS"][pass as usize], 1);
        source
    }

    /// Builds the launch of the general kernel.
    pub fn build_launch(&self, pass: AttentionPass, mut source: KernelBuilder) -> Launch {
        let group_size = if self.head_dim.max(self.value_head_dim) > MAX_WARP_HEAD_DIM { THREADS } else { WARP_SIZE };
        source.define("GROUP_SIZE", group_size).push_code(include_str!("general_attention.cu"));
        let name = ["general_attention", "attention_query_gradient", "attention_key_gradient"][pass as usize];
        source.build_launch(name, self.get_row_dims(pass), GridSize::one_per_rows(THREADS / group_size))
    }

    /// Builds the launches of an op whose results are the gradients of the queries and the keys, and optionally of the
    /// values and of a parameter table.
    pub fn build_gradients(
        &self,
        storage: &mut StoragePlanner<'_>,
        build_launch: impl Fn(&Self, AttentionPass, KernelBuilder) -> Launch,
    ) -> LaunchesResult {
        storage.disable_padding();
        let (node, queries) = (self.node, self.get_row_dims(AttentionPass::QueryGradient));
        let results = Vec::from_iter(node.values().map(|value| storage.allocate_result(value)));
        let softmax_stats = storage.allocate_scratch(node, [queries[0].clone(), (2 * self.head_count).into()]);
        let [mut query_source, mut key_source] = [
            self.build_source(AttentionPass::QueryGradient, storage),
            self.build_source(AttentionPass::KeyGradient, storage),
        ];
        query_source
            .define_matrix("SOFTMAX_STATS", softmax_stats.clone())
            .define_matrix("QUERIES_GRAD", results[0].clone());
        key_source.define_matrix("SOFTMAX_STATS", softmax_stats).define_matrix("KEYS_GRAD", results[1].clone());
        results.get(2).into_iter().for_each(|values| _ = key_source.define_matrix("VALUES_GRAD", values.clone()));

        // Each query writes its own partial gradient of the bias or scoring vector, so that the sum has a fixed order.
        let mut sums = Vec::new();
        if let Some(table) = results.get(3) {
            let len = node.types[3].fixed_shape().expect("the type rule fixes it").into_iter().product::<usize>();
            let partial_sums = storage.allocate_scratch(node, [queries[0].clone(), len.into()]);
            query_source.define_matrix("TABLE_GRAD", partial_sums.clone());
            sums = build_column_sums(node, (queries, usize::MAX), [partial_sums, table.clone()], storage);
        }
        Ok([
            build_launch(self, AttentionPass::QueryGradient, query_source),
            build_launch(self, AttentionPass::KeyGradient, key_source),
        ]
        .into_iter()
        .chain(sums)
        .collect())
    }
}

/// Builds the kernel for the attention weights, or for their gradient.
pub fn build_attention_weights(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let gradient = node.op::<AttentionWeightsGradient>().map(|gradient| &gradient.weights);
    let AttentionWeights { attention, head_count, max_key_count } =
        gradient.or(node.op()).expect("the op computes attention weights");
    let mut kernel =
        AttentionKernel { used_head_count: *head_count, ..AttentionKernel::new(node, attention, storage)? };
    let (keys, max_key_dim) = (storage.get_token_dim(node, &kernel.row_dims[1])?, max_key_count.clone());
    storage.add_check(move |bindings| {
        match (get_sequence_ranges(&bindings.extents, &keys)?, bindings.extents.resolve_size(&max_key_dim)?) {
            (ranges, max_keys) if ranges.iter().all(|keys| keys.len() <= max_keys) => Ok(()),
            (_, max_keys) => {
                Err(AttentionWeights::make_error(format!("a sequence has more than {max_keys} keys")).into())
            }
        }
    });
    if gradient.is_some() {
        kernel.bind_input("WEIGHTS_GRAD", node.inputs()[2], storage)?;
        return kernel.build_gradients(storage, AttentionKernel::build_launch);
    }
    let mut source = kernel.build_source(AttentionPass::Forward, storage);
    source.define_matrix("WEIGHTS", storage.allocate_result(node.value()));
    Ok(vec![kernel.build_launch(AttentionPass::Forward, source)])
}

/// Builds attention with relative position embeddings, which are added to each key and value.
pub fn build_relative_attention(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let RelativeAttention { attention } = node.op().expect("the op is a relative attention");
    let mut kernel = AttentionKernel::new(node, attention, storage)?;
    for (name, &input) in ["VALUES", "RELATIVE_KEYS", "RELATIVE_VALUES"].into_iter().zip(&node.inputs()[2..]) {
        kernel.bind_input(name, input, storage)?;
    }
    let mut source = kernel.build_source(AttentionPass::Forward, storage);
    source.define_matrix("RESULT", storage.allocate_result(node.value()));
    Ok(vec![kernel.build_launch(AttentionPass::Forward, source)])
}

/// Builds additive (Bahdanau) attention, or its gradient.
pub fn build_additive_attention(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let (inputs, attention) = (node.inputs(), Attention { head_count: 1, scale: 1.0, causal: false });
    let mut kernel = AttentionKernel {
        value_head_dim: get_fixed_width(storage, inputs[2]),
        ..AttentionKernel::new(node, &attention, storage)?
    };
    for (name, &input) in ["VALUES", "SCORE_VECTOR", "RESULT_GRAD", "WEIGHTS_GRAD"].into_iter().zip(&inputs[2..]) {
        kernel.bind_input(name, input, storage)?;
    }
    if node.op::<AdditiveAttention>().is_none() {
        return kernel.build_gradients(storage, AttentionKernel::build_launch);
    }
    let mut source = kernel.build_source(AttentionPass::Forward, storage);
    for (name, value) in ["RESULT", "WEIGHTS"].into_iter().zip(node.values()) {
        source.define_matrix(name, storage.allocate_result(value));
    }
    Ok(vec![kernel.build_launch(AttentionPass::Forward, source)])
}
