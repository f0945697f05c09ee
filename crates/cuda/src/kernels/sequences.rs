//! Kernels for the ops over ragged sequences, and for the recurrent states that persist between runs.

use tolka_graph::ops::{Pool, PoolGradient, Pooling, SequenceIm2Col, SequenceIm2ColGradient, StateRead, StateWrite};
use tolka_graph::{Dim, Node};
use tolka_runtime::Result;

use super::LaunchesResult;
use super::builder::get_numeric_view;
use super::indexed::IndexedKernel;
use crate::plan::storage::{StoragePlanner, to_batch_dim};
use crate::plan::uploads::Upload;

/// Binds `name` to the start and end offsets of each sequence.
fn bind_ranges(kernel: &mut IndexedKernel, name: &str, dim: Dim, storage: &mut StoragePlanner<'_>) {
    kernel.source.define_matrix(name, storage.add_integer_upload(Upload::Ranges(dim.clone()), &to_batch_dim(&dim), 2));
}

/// Binds `SEQUENCE_IDS` to the sequence index of each result row.
fn bind_sequence_ids(kernel: &mut IndexedKernel, node: &Node, storage: &mut StoragePlanner<'_>) -> Result<Dim> {
    let dim = storage.get_token_dim(node, &node.types[0].dims[0])?;
    kernel.source.define_matrix("SEQUENCE_IDS", storage.add_integer_upload(Upload::SequenceIds(dim.clone()), &dim, 1));
    Ok(dim)
}

/// Builds sequence pooling, or its gradient.
pub fn build_pool(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let mut kernel = IndexedKernel::from_node(node, storage)?;
    let dim = storage.get_token_dim(node, &storage.graph.ty(node.inputs()[0]).dims[0])?;
    bind_ranges(&mut kernel, "RANGES", dim, storage);
    let range = |sequence| format!("const int start = RANGES({sequence}, 0), end = RANGES({sequence}, 1);");
    let reduction_arguments = "(start, end, TERM(X0.get(k, i1)))";
    if let Some(Pool { pooling }) = node.op() {
        let pooled = match pooling {
            Pooling::First => "X0.get(start, i1)".into(),
            Pooling::Last => "X0.get(end - 1, i1)".into(),
            Pooling::Max => format!("reduce_max{reduction_arguments}"),
            Pooling::Mean => format!("reduce_sum{reduction_arguments} / (end - start)"),
            Pooling::Sum => format!("reduce_sum{reduction_arguments}"),
        };
        return Ok(vec![kernel.build_with_statements("pool", &range("i0"), &format!("start == end ? 0.f : {pooled}"))]);
    }
    bind_sequence_ids(&mut kernel, node, storage)?;
    let element = match node.op::<PoolGradient>().expect("the op is a pooling gradient").pooling {
        Pooling::First => "i0 == start ? dy : 0.f".into(),
        Pooling::Last => "i0 == end - 1 ? dy : 0.f".into(),
        Pooling::Max => format!("i0 == find_argmax{reduction_arguments} ? dy : 0.f"),
        Pooling::Mean => "dy / (end - start)".into(),
        Pooling::Sum => "dy".into(),
    };
    let statements = range("SEQUENCE_IDS(i0)") + "const float dy = X1.get(SEQUENCE_IDS(i0), i1);";
    Ok(vec![kernel.build_with_statements("pool_gradient", &statements, &element)])
}

pub fn build_segment_broadcast(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let (x, mut kernel) = (node.inputs()[0], IndexedKernel::from_dims(&node.types[0].dims, storage));
    kernel
        .source
        .define_matrix("X0", get_numeric_view(storage, node, x)?)
        .define_matrix("Y", storage.allocate_result(node.value()));
    let dim = bind_sequence_ids(&mut kernel, node, storage)?;
    storage.add_row_count_check(node, [storage.graph.ty(x).dims[0].clone(), to_batch_dim(&dim)]);
    Ok(vec![kernel.build_from_expression("segment_broadcast", "X0.get(SEQUENCE_IDS(i0), i1)")])
}

/// Builds the im2col window around each token, or its gradient.
pub fn build_im2col(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let gradient = node.op::<SequenceIm2ColGradient>().map(|gradient| &gradient.im2col);
    let &SequenceIm2Col { before, after, stride } = gradient.or(node.op()).expect("the op has a token window");
    let (mut kernel, x) = (IndexedKernel::from_node(node, storage)?, storage.graph.ty(node.inputs()[0]));
    let result_dim = bind_sequence_ids(&mut kernel, node, storage)?;
    bind_ranges(&mut kernel, "RESULT_RANGES", result_dim, storage);
    // The ragged dimension of the rows that the kernel reads.
    let source_dim = storage.graph.ty(*node.inputs().last().expect("the op has inputs")).dims[0].clone();
    bind_ranges(&mut kernel, "SOURCE_RANGES", source_dim, storage);
    kernel.source.define_size("WIDTH", &x.dims[1..]);
    let statements = "const int sequence = SEQUENCE_IDS(i0), start = SOURCE_RANGES(sequence, 0);\n\
                      const int len = SOURCE_RANGES(sequence, 1) - start;\n\
                      const i64 position = i0 - RESULT_RANGES(sequence, 0);";
    Ok(vec![if gradient.is_none() {
        let statements =
            format!("{statements} const i64 source_position = position * {stride} + i1 / WIDTH - {before};");
        kernel.build_with_statements(
            "sequence_im2col",
            &statements,
            "source_position >= 0 && source_position < len ? X0.get(start + source_position, i1 % WIDTH) : 0.f",
        )
    } else {
        // The token is at index k in the window centered at this position.
        let center = format!("(position + {before} - k)");
        let has_row = format!("{center} >= 0 && {center} % {stride} == 0 && {center} / {stride} < len");
        let term = format!("{has_row} ? X1.get(start + {center} / {stride}, k * WIDTH + i1) : 0.f");
        kernel.build_with_statements(
            "sequence_im2col_gradient",
            statements,
            &format!("reduce_sum(0, {}, TERM({term}))", before + 1 + after),
        )
    }])
}

pub fn build_state_write(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let (op, x) = (node.op::<StateWrite>().expect("the op is a state write"), node.inputs()[0]);
    let dims = &storage.graph.ty(x).dims;
    let (rows, mut kernel) = (storage.get_token_dim(node, &dims[0])?, IndexedKernel::from_dims(dims, storage));
    kernel
        .source
        .define_matrix("IDS", storage.add_integer_upload(Upload::StateWriteRows(op.clone(), rows), &dims[0], 1));
    kernel
        .source
        .define_matrix("X0", get_numeric_view(storage, node, x)?)
        .define_matrix("STATES", storage.get_cache_view(node));
    // The op's empty result may be a graph output.
    storage.allocate_result(node.value());
    Ok(vec![kernel.build_from_statements("state_write", "if (IDS(i0) >= 0) STATES(IDS(i0), i1) = X0[index];")])
}

pub fn build_state_read(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let (StateRead { sequences, .. }, mut kernel) =
        (node.op().expect("the op is a state read"), IndexedKernel::from_node(node, storage)?);
    let dim = storage.get_token_dim(node, &Dim::Ragged(sequences.clone()))?;
    storage.add_row_count_check(node, [node.types[0].dims[0].clone(), to_batch_dim(&dim)]);
    kernel
        .source
        .define_matrix("IDS", storage.add_integer_upload(Upload::LastCacheRows(dim.clone()), &to_batch_dim(&dim), 1));
    kernel.source.define_matrix("STATES", storage.get_cache_view(node));
    Ok(vec![kernel.build_from_expression("state_read", "IDS(i0) >= 0 ? STATES(IDS(i0), i1) : X0[index]")])
}
