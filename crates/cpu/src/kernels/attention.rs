//! Attention and its KV caches.

use std::collections::HashMap;

use tolka_graph::ops::{Attention, AttentionWeights, CacheRead, CacheWrite, RelativeAttention};
use tolka_graph::{Op, Sequences, Value};
use tolka_kernels::{self as kernels, AdditiveAttention, CachedKv, KvCache, KvSource, MatrixMut, RaggedMatrix};
use tolka_runtime::Result;
use tolka_runtime::memory::Location;

use crate::context::{KernelContext, RunValues, as_matrix_mut};

pub fn run_uncached(context: KernelContext<'_>) -> Result<()> {
    let (attention, queries, sequences) =
        get_operands(context.get_op_and_inputs().0, context.node.inputs(), context.values)?;
    let [keys, values] = [1, 2].map(|input| context.values.get_matrix(context.node.inputs()[input]));
    let keys = RaggedMatrix { rows: keys, offsets: sequences.offsets() };
    kernels::compute_attention(
        &mut context.workspace.compute,
        &attention,
        queries,
        keys,
        values,
        as_matrix_mut(&mut context.results[0]),
    );
    Ok(())
}

pub fn run_cached(context: KernelContext<'_>) -> Result<()> {
    let (attention, queries, sequences) =
        get_operands(context.get_op_and_inputs().0, context.node.inputs(), context.values)?;
    let history = get_history(context.values, context.node.inputs(), &context.workspace.caches, sequences)?;
    kernels::compute_cached_attention(
        &mut context.workspace.compute,
        &attention,
        queries,
        &history,
        as_matrix_mut(&mut context.results[0]),
    );
    Ok(())
}

pub fn run_cached_weights(context: KernelContext<'_>) -> Result<()> {
    let (op, inputs) = context.get_op_and_inputs::<AttentionWeights>();
    let (attention, queries, key_sequences) = get_operands(&op.attention, inputs, context.values)?;
    let (keys, out) = (get_cache(context.values, &context.workspace.caches, inputs[1])?, &mut context.results[0]);
    key_sequences.spans().iter().try_for_each(|span| AttentionWeights::check_key_count(span.len(), out.shape()[1]))?;
    let history = CachedKv { keys, values: keys, row_ids: key_sequences.cache_rows(), spans: key_sequences.spans() };
    kernels::compute_cached_attention_weights(
        &mut context.workspace.compute,
        &attention,
        op.head_count,
        queries,
        &history,
        as_matrix_mut(out),
    );
    Ok(())
}

pub fn run_additive(context: KernelContext<'_>) -> Result<()> {
    let (inputs, values) = (context.node.inputs(), context.values);
    let [query_sequences, key_sequences] =
        Attention::get_sequence_pair(values.extents(), values.get_row_dim(inputs[0]), values.get_row_dim(inputs[1]))?;
    let keys_and_values = get_keys_and_values(values, inputs, &context.workspace.caches, key_sequences)?;
    let queries = RaggedMatrix { rows: values.get_matrix(inputs[0]), offsets: query_sequences.offsets() };
    let attention = AdditiveAttention { queries, kv: keys_and_values, vector: values.get_f32_slice(inputs[3]) };
    let (attended, weights) = context.results.split_first_mut().expect("the op has a result");
    let weights = weights.first_mut().map_or(MatrixMut::new(&mut [], query_sequences.token_count(), 0), as_matrix_mut);
    kernels::compute_additive_attention(&mut context.workspace.compute, &attention, as_matrix_mut(attended), weights);
    Ok(())
}

pub fn run_relative(context: KernelContext<'_>) -> Result<()> {
    let ((op, inputs), values) = (context.get_op_and_inputs::<RelativeAttention>(), context.values);
    let Attention { head_count, scale, causal } = op.attention;
    let [query_sequences, key_sequences] =
        Attention::get_sequence_pair(values.extents(), values.get_row_dim(inputs[0]), values.get_row_dim(inputs[1]))?;
    let relative = kernels::RelativeAttention {
        attention: kernels::AttentionConfig { head_count, kv_head_count: head_count, scale, causal, bias: None },
        queries: RaggedMatrix { rows: values.get_matrix(inputs[0]), offsets: query_sequences.offsets() },
        kv: get_keys_and_values(values, inputs, &context.workspace.caches, key_sequences)?,
        tables: [3, 4].map(|input| values.get_matrix(inputs[input])),
    };
    kernels::compute_relative_attention(
        &mut context.workspace.compute,
        &relative,
        as_matrix_mut(&mut context.results[0]),
    );
    Ok(())
}

/// Returns the keys and values, cached or not, which are the second and third of `inputs`.
fn get_keys_and_values<'a>(
    values: RunValues<'a>,
    inputs: &[Value],
    caches: &'a HashMap<String, KvCache>,
    sequences: &'a Sequences,
) -> Result<KvSource<'a>> {
    Ok(match values.memory.get_location(inputs[1]) {
        Location::Cache(_) => KvSource::Cached(get_history(values, inputs, caches, sequences)?),
        _ => KvSource::Contiguous {
            keys: RaggedMatrix { rows: values.get_matrix(inputs[1]), offsets: sequences.offsets() },
            values: values.get_matrix(inputs[2]),
        },
    })
}

/// Returns the key and value caches, which are the second and third of `inputs`.
fn get_history<'a>(
    values: RunValues<'_>,
    inputs: &[Value],
    caches: &'a HashMap<String, KvCache>,
    sequences: &'a Sequences,
) -> Result<CachedKv<'a>> {
    let cache = |input: usize| get_cache(values, caches, inputs[input]);
    Ok(CachedKv { keys: cache(1)?, values: cache(2)?, row_ids: sequences.cache_rows(), spans: sequences.spans() })
}

pub fn run_cache_write(context: KernelContext<'_>) -> Result<()> {
    let ((CacheWrite { cache: name }, inputs), workspace) = (context.get_op_and_inputs(), context.workspace);
    let rows = context.values.get_matrix(inputs[0]);
    workspace.row_ids.clear();
    workspace
        .row_ids
        .extend(context.values.extents().sequences(context.values.get_row_dim(inputs[0]))?.new_cache_rows());
    if workspace.row_ids.len() != rows.row_count() {
        return Err(CacheWrite::make_error("the sequences have no cache rows").into());
    }
    if !workspace.caches.contains_key(name) {
        workspace.caches.insert(name.clone(), KvCache::new(rows.column_count(), workspace.has_f16_caches));
    }
    workspace.caches.get_mut(name).expect("the cache was just inserted").write_rows(
        workspace.cpu,
        &workspace.row_ids,
        rows,
    );
    Ok(())
}

/// Returns the attention parameters, the queries, and the sequences of the keys.
fn get_operands<'a>(
    op: &Attention,
    inputs: &[Value],
    values: RunValues<'a>,
) -> Result<(kernels::AttentionConfig<'a>, RaggedMatrix<'a>, &'a Sequences)> {
    let Attention { head_count, scale, causal } = *op;
    let [query_sequences, key_sequences] =
        Attention::get_sequence_pair(values.extents(), values.get_row_dim(inputs[0]), values.get_row_dim(inputs[1]))?;
    let queries = RaggedMatrix { rows: values.get_matrix(inputs[0]), offsets: query_sequences.offsets() };
    let kv_head_count =
        head_count * values.graph.ty(inputs[1]).width().expect("keys have a fixed width") / queries.rows.column_count();
    let bias = inputs.get(3).map(|&bias| values.get_matrix(bias));
    Ok((kernels::AttentionConfig { head_count, kv_head_count, scale, causal, bias }, queries, key_sequences))
}

fn get_cache<'a>(values: RunValues<'_>, caches: &'a HashMap<String, KvCache>, value: Value) -> Result<&'a KvCache> {
    let Location::Cache(name) = values.memory.get_location(value) else {
        unreachable!("the kernel was chosen for caches")
    };
    Ok(caches.get(name).ok_or_else(|| CacheRead::make_error(format!("cache `{name}` is empty")))?)
}
