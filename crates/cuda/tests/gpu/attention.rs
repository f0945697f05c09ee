//! Attention, over whole sequences and over caches.

use tolka_graph::ops::{Attention, CacheRead, CacheWrite, RelativeAttention};
use tolka_runtime::CacheAllocator;

use super::*;

/// The head count, the KV head count and the head dimension.
const SHAPES: [(usize, usize, usize); 6] = [(3, 3, 5), (4, 2, 6), (2, 2, 64), (2, 1, 80), (1, 1, 256), (1, 1, 261)];

#[test]
#[ignore = "needs a GPU"]
fn uncached_attention_agrees_with_reference() {
    let rng = &mut fastrand::Rng::with_seed(7);
    for (head_count, kv_head_count, head_dim) in SHAPES {
        let mut graph = Graph::new();
        let queries = add_ragged_input(&mut graph, "queries", "t", head_count * head_dim);
        let [k, v, cross_k, cross_v] = [("k", "t"), ("v", "t"), ("other_k", "s"), ("other_v", "s")]
            .map(|(name, dim_name)| add_ragged_input(&mut graph, name, dim_name, kv_head_count * head_dim));
        let bias = graph.constant("bias", generate_random_tensor(rng, [7, head_count]));
        for (name, causal, inputs) in [
            ("biased", false, &[queries, k, v, bias][..]),
            ("causal", true, &[queries, k, v]),
            ("cross", false, &[queries, cross_k, cross_v]),
        ] {
            let result = graph.apply(Attention { head_count, scale: 0.7, causal }, inputs).unwrap();
            graph.output(name, result).unwrap();
        }
        let mut harness = ComparisonHarness::new(vec![graph], Precision::F32, F32_TOLERANCE);
        for (query_lengths, key_lengths) in [(&[1][..], &[1][..]), (&[3, 0, 37, 2], &[50, 4, 1, 0])] {
            let mut extents = build_extents("t", query_lengths);
            *extents.sequences_mut("s") = Sequences::from_lengths(key_lengths.iter().copied());
            harness.compare_random(rng, &extents);
        }
    }
}

/// Builds a graph that caches a source's keys and values, and a graph that attends to them and to its own KV cache.
fn build_cached_graphs(
    rng: &mut fastrand::Rng,
    (head_count, kv_head_count, head_dim): (usize, usize, usize),
) -> Vec<Graph> {
    let (mut context, mut step, width) = (Graph::new(), Graph::new(), kv_head_count * head_dim);
    let write_cache = |graph: &mut Graph, cache: &str, dim_name: &str| {
        let rows = add_ragged_input(graph, cache, dim_name, width);
        graph.apply(CacheWrite { cache: cache.into() }, &[rows]).unwrap()
    };
    let [source_k, source_v] = ["source_k", "source_v"].map(|cache| {
        write_cache(&mut context, cache, "s");
        step.apply(CacheRead { cache: cache.into(), sequences: "s".into(), width }, &[]).unwrap()
    });
    let [k, v] = ["k", "v"].map(|cache| write_cache(&mut step, cache, "t"));
    let (queries, bias) = (
        add_ragged_input(&mut step, "q", "t", head_count * head_dim),
        step.constant("b", generate_random_tensor(rng, [9, head_count])),
    );
    for (name, causal, inputs) in
        [("self", true, &[queries, k, v, bias][..]), ("cross", false, &[queries, source_k, source_v])]
    {
        let result = step.apply(Attention { head_count, scale: 0.5, causal }, inputs).unwrap();
        step.output(name, result).unwrap();
    }
    if head_count == kv_head_count {
        let tables = [(); 2].map(|()| step.constant("offsets", generate_random_tensor(rng, [5, head_dim])));
        let relative = RelativeAttention { attention: Attention { head_count, scale: 0.5, causal: true } };
        let result = step.apply(relative, &[queries, k, v, tables[0], tables[1]]).unwrap();
        step.output("relative", result).unwrap();
    }
    vec![context, step]
}

#[test]
#[ignore = "needs a GPU"]
fn forked_kv_cache_attention_agrees_with_reference() {
    let rng = &mut fastrand::Rng::with_seed(8);
    // With a low memory limit, the cache tables start small.
    let backend = open_backend(Some(100 << 20));
    for (shape, precision) in SHAPES.into_iter().zip([Precision::Bf16, Precision::F32].into_iter().cycle()) {
        let mut harness =
            ComparisonHarness::with_backend(&backend, build_cached_graphs(rng, shape), precision, F32_TOLERANCE);
        let (mut slots, mut sources) = (CacheAllocator::default(), Vec::new());
        // The second source forces a reallocation of the table that holds the first.
        for rows in [(0..5).collect::<Vec<_>>(), (2000..2040).rev().collect()] {
            let mut extents = Extents::default();
            extents.sequences_mut("s").push(rows.len(), &rows);
            harness.compare_random(rng, &extents);
            sources.push(rows);
        }
        let mut hypotheses = vec![(0, slots.create_slot()), (1, slots.create_slot())];
        for _ in 0..10 {
            let mut extents = Extents::default();
            for (source, slot) in &mut hypotheses {
                let new_token_count = rng.usize(1..=4);
                slots.extend(slot, new_token_count);
                extents.sequences_mut("t").push(new_token_count, slot.rows());
                extents.sequences_mut("s").push(0, &sources[*source]);
            }
            let inputs = harness.random_inputs(rng, 1, &extents);
            harness.compare(1, &inputs, &extents);
            let parent = rng.usize(..hypotheses.len());
            hypotheses.insert(parent, (hypotheses[parent].0, slots.fork(&hypotheses[parent].1)));
        }
    }
}
