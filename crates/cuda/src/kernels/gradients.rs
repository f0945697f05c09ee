//! The loss, and the gradients that sum over the rows of a batch. Every sum has a fixed order, so results are
//! deterministic.

use tolka_graph::ops::{CrossEntropy, LookupGradient};
use tolka_graph::{DType, Dim, Node};

use super::builder::{KernelBuilder, format_f32_literal, get_fixed_width, get_numeric_view};
use super::fused_elementwise::get_checked_ids;
use super::indexed::IndexedKernel;
use super::{GridSize, Launch, LaunchesResult, MAX_THREADS, THREADS, WARP_SIZE, shapes};
use crate::plan::prepare::{NormGradients, RowLosses};
use crate::plan::requirements::{MatrixView, split_matrix_dims};
use crate::plan::storage::StoragePlanner;
use crate::plan::uploads::Upload;

/// The blocks of [`MAX_THREADS`] that a multiprocessor runs at once.
const RESIDENT_BLOCKS: usize = 2;
/// In a norm gradient, a row wider than this is processed by a block, and a narrower one by a warp.
const MAX_WARP_COLUMNS: usize = 1024;
/// The blocks per multiprocessor of a norm gradient: enough to keep loads in flight, with few partial sums to reduce.
const NORM_BLOCKS_PER_MULTIPROCESSOR: usize = 3;

/// Returns the number of elements of `view` in one 16-byte load.
fn get_max_vector_width(view: &MatrixView) -> usize {
    16 / view.dtype.size()
}

pub fn build_losses(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let (&RowLosses { label_smoothing }, inputs) = (node.op().expect("the op is a loss"), node.inputs());
    let (class_count, labels) = (get_fixed_width(storage, inputs[0]), storage.get_host_tensor(node, inputs[1])?);
    storage
        .add_check(move |bindings| Ok(CrossEntropy::check_labels(labels.evaluate(bindings)?.as_slice(), class_count)?));
    let (logits, mut source) = (get_numeric_view(storage, node, inputs[0])?, KernelBuilder::default());
    let max_vector_width = get_max_vector_width(&logits);
    source
        .define_matrix("LOGITS", logits)
        .define_matrix("LOGITS_GRAD", storage.allocate_result(node.values().last().expect("the op has results")));
    // A vector load may extend past the last class, but stays within the row stride.
    let vector_width = source.get_vector_width(0, max_vector_width);
    for (name, &input) in ["LABELS", "WEIGHTS"].into_iter().zip(&inputs[1..]) {
        source.define_matrix(name, get_numeric_view(storage, node, input)?);
    }
    for (name, value) in ["LOSSES", "LABEL_COUNTS", "IS_CORRECT"].into_iter().zip(node.values()) {
        source.define_matrix(name, storage.allocate_result(value));
    }
    // With large blocks few rows are in flight, so each row is still in the cache when it is read again.
    source.threads_per_block = class_count.div_ceil(4 * vector_width).next_power_of_two().clamp(WARP_SIZE, MAX_THREADS);
    source
        .define("VECTOR_WIDTH", vector_width)
        .define("CLASS_COUNT", class_count)
        .define("SMOOTHING", format_f32_literal(label_smoothing));
    source.push_code(include_str!("cross_entropy.cu"));
    Ok(vec![source.build_launch("cross_entropy", &node.types[0].dims, GridSize::one_per_rows(1))])
}

pub fn build_norm_gradient(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let (NormGradients { norm }, width) =
        (node.op().expect("the op is a norm gradient"), get_fixed_width(storage, node.value()));
    let (rows, mut source) = (split_matrix_dims(&node.types[0]).0, KernelBuilder::default());
    let (group_size, block_count) = (
        if width > MAX_WARP_COLUMNS { THREADS } else { WARP_SIZE },
        NORM_BLOCKS_PER_MULTIPROCESSOR * storage.multiprocessor_count,
    );
    let group_count = block_count * THREADS / group_size;
    for (name, &input) in ["X", "SCALE", "RESULT_GRAD"].into_iter().zip(node.inputs()) {
        source.define_matrix(name, get_numeric_view(storage, node, input)?);
    }
    let results = Vec::from_iter(node.values().map(|value| storage.allocate_result(value)));
    let partial_sums = [(); 2].map(|()| storage.allocate_scratch(node, [group_count.into(), width.into()]));
    source
        .define_matrix("X_GRAD", results[0].clone())
        .define_matrix("SCALE_GRAD_PARTIALS", partial_sums[0].clone())
        .define_matrix("BIAS_GRAD_PARTIALS", partial_sums[1].clone());
    let vector_width = source.get_vector_width(width, 4);
    source
        .define("WIDTH", width)
        .define("VECTOR_WIDTH", vector_width)
        .define("GROUP_SIZE", group_size)
        .define("GROUP_COUNT", group_count);
    source
        .define("CENTER", norm.center)
        .define("EPSILON", format_f32_literal(norm.epsilon))
        .push_code(include_str!("norm_gradient.cu"));
    let mut launches = vec![source.build_launch("norm_gradient", rows, GridSize::Fixed(block_count))];
    for (partial_sums, sum) in partial_sums.into_iter().zip(&results[1..]) {
        launches.extend(build_column_sums(node, (rows, group_count), [partial_sums, sum.clone()], storage));
    }
    Ok(launches)
}

/// Builds the embedding gradient. Each table row sums the gradient rows with its id, which the host groups by id.
pub fn build_lookup_gradient(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let (LookupGradient { rows }, ids) = (node.op().expect("the op is a lookup gradient"), node.inputs()[1]);
    get_checked_ids(storage, node, ids, rows.clone())?;
    let (host_tensor, mut kernel) = (storage.get_host_tensor(node, ids)?, IndexedKernel::from_node(node, storage)?);
    kernel.source.define_matrix(
        "SORTED_INDICES",
        storage.add_integer_upload(Upload::SortedIdIndices(host_tensor.clone()), &storage.graph.ty(ids).dims[0], 1),
    );
    kernel
        .source
        .define_matrix("ID_RANGES", storage.add_integer_upload(Upload::IdRanges(host_tensor, rows.clone()), rows, 2));
    let start = if node.inputs().len() > 2 { "X2.get(i0, i1)" } else { "0.f" };
    let element =
        format!("{start} + reduce_sum(ID_RANGES(i0, 0), ID_RANGES(i0, 1), TERM(X0.get(SORTED_INDICES(k), i1)))");
    Ok(vec![kernel.build_from_expression("lookup_gradient", &element)])
}

pub fn build_sum_to(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let (x, result) = (storage.graph.ty(node.inputs()[0]), &node.types[0]);
    let is_row = result.dims.iter().rev().skip(1).all(|dim| *dim == 1.into()) && result.width() == x.width();
    if !(is_row && result.width() > Some(1) && x.dtype == DType::F32) {
        return shapes::build_sum_to(node, storage);
    }
    let views = [get_numeric_view(storage, node, node.inputs()[0])?, storage.allocate_result(node.value())];
    Ok(build_column_sums(node, (split_matrix_dims(x).0, usize::MAX), views, storage))
}

/// Sums each column of `input` into `output`. `rows` holds the dimensions whose product is the row count, and an upper
/// bound for that count. The first kernel writes a partial sum for each block, and the second adds those.
pub fn build_column_sums(
    node: &Node,
    rows: (&[Dim], usize),
    [input, output]: [MatrixView; 2],
    storage: &mut StoragePlanner<'_>,
) -> Vec<Launch> {
    storage.disable_padding();
    let width = input.columns.fixed().expect("the callers fix the width");
    let build_stage = |input: MatrixView, (rows, max_rows): (&[Dim], usize), vector_width: usize| {
        let mut source = KernelBuilder::default();
        source.threads_per_block = MAX_THREADS;
        let (vector_width, rows) =
            (source.define_matrix("X", input).get_vector_width(width, vector_width), source.format_size(rows));
        source.define("ROW_COUNT", format!("min({rows}, {}ll)", max_rows.min(i64::MAX as usize)));
        source.define("WIDTH", width).define("VECTOR_WIDTH", vector_width);
        (source, width.div_ceil(WARP_SIZE * vector_width))
    };
    let build_launch = |mut source: KernelBuilder, output: MatrixView, [strip_count, partition_count]: [usize; 2]| {
        source
            .define_matrix("SUMS", output)
            .define("STRIP_COUNT", strip_count)
            .define("PARTITION_COUNT", partition_count)
            .push_code(include_str!("column_sums.cu"));
        source.build_launch("column_sums", &[], GridSize::Fixed(strip_count * partition_count))
    };
    let vector_width = get_max_vector_width(&input);
    let (first, strip_count) = build_stage(input, rows, vector_width);
    let partition_count = (RESIDENT_BLOCKS * storage.multiprocessor_count / strip_count).max(1);
    let partial = storage.allocate_scratch(node, [partition_count.into(), width.into()]);
    let (second, final_strip_count) = build_stage(partial.clone(), (&[partition_count.into()], partition_count), 1);
    vec![
        build_launch(first, partial, [strip_count, partition_count]),
        build_launch(second, output, [final_strip_count, 1]),
    ]
}
