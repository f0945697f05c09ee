//! The top-k tokens of each row and their log-probabilities, in one pass over the logits.

use tolka_graph::Node;
use tolka_graph::ops::TopK;

use super::builder::{KernelBuilder, get_fixed_width, get_numeric_view};
use super::{GridSize, LaunchesResult, WARPS_PER_BLOCK};
use crate::plan::storage::StoragePlanner;

/// The number of tokens that one warp reduces.
const SEGMENT_LEN: usize = 512;
/// The number of floats that a warp writes for its segment.
const SUMMARY_LEN: usize = 4;

pub fn build_launches(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let (Some(TopK { max_top_k, banned_ids }), &[scores, counts]) = (node.op(), node.inputs()) else {
        unreachable!("the op is a top-k selection")
    };
    let (rows, vocab_size) = (&node.types[0].dims[..1], get_fixed_width(storage, scores));
    let segment_count = vocab_size.div_ceil(SEGMENT_LEN);
    let (scores, summaries) = (
        get_numeric_view(storage, node, scores)?,
        storage.allocate_scratch(node, [rows[0].clone(), (segment_count * SUMMARY_LEN).into()]),
    );
    let [mut summary_source, mut selection_source] = [0, 1].map(|is_selection| {
        let mut source = KernelBuilder::default();
        // A vector load may extend past the last token, but stays within the row stride.
        let vector_width = source.define_matrix("SCORES", scores.clone()).get_vector_width(0, 4);
        source
            .define_matrix("SUMMARIES", summaries.clone())
            .define("VECTOR_WIDTH", vector_width)
            .define("IS_SELECTION_PASS", is_selection);
        source
            .define("VOCAB_SIZE", vocab_size)
            .define("SEGMENT_LEN", SEGMENT_LEN)
            .define("SEGMENT_COUNT", segment_count);
        source.push_code(include_str!("sort_key.cu"));
        source
    });

    let (host_tensor, max_top_k) = (storage.get_host_tensor(node, counts)?, max_top_k.clone());
    storage.add_check(move |bindings| {
        Ok(TopK::check_top_k(host_tensor.evaluate(bindings)?.as_slice(), bindings.extents.resolve_size(&max_top_k)?)?)
    });
    selection_source.define_matrix("TOP_K", storage.get_view(counts)?);
    for (name, value) in ["IDS", "LOG_PROBS"].into_iter().zip(node.values()) {
        selection_source.define_matrix(name, storage.allocate_result(value));
    }
    let cases: String = banned_ids.iter().map(|id| format!("case {id}: return true; ")).collect();
    selection_source.push_code(&format!(
        "inline bool is_banned(int token) {{ switch (token) {{ {cases}default: return false; }} }}"
    ));

    summary_source.push_code(include_str!("top_k.cu"));
    selection_source.push_code(include_str!("top_k.cu"));
    Ok(vec![
        summary_source.build_launch(
            "top_k_reduce_segments",
            rows,
            GridSize::PerRows { count: segment_count.div_ceil(WARPS_PER_BLOCK), rows: 1 },
        ),
        selection_source.build_launch("top_k_select", rows, GridSize::one_per_rows(WARPS_PER_BLOCK)),
    ])
}
