//! Token selection with per-row logits processors: banned tokens, penalties, shortlists, forced tokens and sampling,
//! over an ensemble.

use tolka_graph::Node;
use tolka_graph::ops::{SampleTokens, SamplingRules};

use super::builder::{KernelBuilder, format_f32_literal, get_fixed_width, get_numeric_view};
use super::{GridSize, LaunchesResult};
use crate::plan::storage::StoragePlanner;

const THREADS: usize = 512;

pub fn build_launches(node: &Node, storage: &mut StoragePlanner<'_>) -> LaunchesResult {
    let (Some(SampleTokens { max_top_k, weights }), &[ref models @ .., rules, lists]) = (node.op(), node.inputs())
    else {
        unreachable!("the op is a token selection")
    };
    let (vocab_size, max_top_k) = (get_fixed_width(storage, models[0]), max_top_k.clone());
    let host_tensors = [storage.get_host_tensor(node, rules)?, storage.get_host_tensor(node, lists)?];
    storage.add_check(move |bindings| {
        let inputs = [&host_tensors[0].evaluate(bindings)?, &host_tensors[1].evaluate(bindings)?];
        Ok(SampleTokens::decode_rules(inputs, vocab_size, bindings.extents.resolve_size(&max_top_k)?).map(drop)?)
    });

    let (mut source, mut visits) = (KernelBuilder::default(), String::new());
    for (model, (&logits, &weight)) in models.iter().zip(weights).enumerate() {
        let logits = source.format_matrix(get_numeric_view(storage, node, logits)?);
        visits += &format!("visit({model}, {logits}, {}); ", format_f32_literal(weight));
    }
    source
        .push_code(&format!("template <class Visit> void for_each_model(const Args& args, Visit visit) {{ {visits}}}"));
    source.define_matrix("RULES", storage.get_view(rules)?).define_matrix("LISTS", storage.get_view(lists)?);
    for (name, value) in ["IDS", "SCORES", "MODEL_SCORES"].into_iter().zip(node.values()) {
        source.define_matrix(name, storage.allocate_result(value));
    }
    // Two bits for each token of the vocabulary.
    (source.threads_per_block, source.shared_bytes) = (THREADS, 2 * vocab_size.div_ceil(32) * size_of::<u32>());
    source
        .define("MODEL_COUNT", models.len())
        .define("VOCAB_SIZE", vocab_size)
        .define("TOKEN_ID_BITS", vocab_size.next_power_of_two().ilog2());
    source.push_code(include_str!("sort_key.cu")).push_code(include_str!("sampling.cu"));
    emit_layout_assertions(&mut source);
    Ok(vec![source.build_launch("sample_tokens", &node.types[0].dims[..1], GridSize::one_per_rows(1))])
}

/// Emits assertions that the CUDA struct `EncodedSamplingRules` has the layout of the Rust struct.
fn emit_layout_assertions(source: &mut KernelBuilder) {
    for (field, offset, size) in SamplingRules::ENCODED_FIELDS {
        source.push_code(&format!("ASSERT_RULES_FIELD({field}, {offset}, {size});"));
    }
    let size = SamplingRules::ENCODED_LEN * size_of::<u32>();
    source.push_code(&format!("static_assert(sizeof(EncodedSamplingRules) == {size});"));
}
