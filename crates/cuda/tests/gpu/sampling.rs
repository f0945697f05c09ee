//! Token selection with logits processors.

use tolka_graph::ops::{SampleTokens, Sampling, SamplingRules};

use super::*;

const MAX_TOP_K: usize = 6;

/// Generates one row's encoded settings, in which each logits processor is enabled at random.
fn generate_random_rules(
    rng: &mut fastrand::Rng,
    vocab_size: u32,
    lists: &mut Vec<u32>,
) -> [u32; SamplingRules::ENCODED_LEN] {
    let [candidate_ids, banned_ids, penalized_ids] =
        [(); 3].map(|()| if rng.bool() { Vec::new() } else { (0..vocab_size).filter(|_| rng.u8(..3) == 0).collect() });
    let sampling = Sampling {
        temperature: [1.0, 0.3][rng.usize(..2)],
        top_k: [0, 0, 1, 20][rng.usize(..4)],
        top_p: [1.0, 0.6][rng.usize(..2)],
        epsilon: [0.0, 0.0, 2.0 / vocab_size as f32, 1.0][rng.usize(..4)],
        temperature_last: rng.bool(),
    };
    let rules = SamplingRules {
        result_count: rng.usize(..=MAX_TOP_K),
        forced_id: (rng.u8(..5) == 0).then(|| rng.u32(..vocab_size)),
        candidate_ids: &candidate_ids,
        banned_ids: &banned_ids,
        penalized_ids: &penalized_ids,
        repetition_penalty: 1.3,
        penalize_logits: rng.bool(),
        returns_logits: rng.bool(),
        sampling: rng.bool().then_some(sampling),
        rng_key: rng.u64(..),
    };
    rules.encode(lists)
}

#[test]
#[ignore = "needs a GPU"]
fn sampling_with_logits_processors_agrees_with_reference() {
    check_each([(3, &[1.0][..], 40), (70, &[0.7, 0.2], 60), (1500, &[1.0], 30)], |&(vocab_size, weights, rows)| {
        let (rng, mut graph, mut lists) = (&mut fastrand::Rng::with_seed(11), Graph::new(), Vec::new());
        let mut inputs = Vec::from_iter(
            (0..weights.len()).map(|index| add_ragged_input(&mut graph, &format!("x{index}"), "t", vocab_size)),
        );
        inputs.push(
            graph.input("rules", Type::new(DType::I32, [Dim::ragged("t"), SamplingRules::ENCODED_LEN.into()])).unwrap(),
        );
        inputs.push(graph.input("lists", Type::new(DType::I32, [Dim::symbolic("list_len")])).unwrap());
        let op = SampleTokens { max_top_k: Dim::symbolic("max_top_k"), weights: weights.into() };
        for (index, result) in graph.apply_all(op, &inputs, Vec::new()).unwrap().into_iter().enumerate() {
            graph.output(&format!("y{index}"), result).unwrap();
        }

        let mut tensors =
            Vec::from_iter(weights.iter().map(|_| Tensor::from_fn([rows, vocab_size], |_| 4.0 * rng.f32() - 1.0)));
        let rules = Vec::from_iter((0..rows).flat_map(|_| generate_random_rules(rng, vocab_size as u32, &mut lists)));
        tensors.push(Tensor::from_fn([rows, SamplingRules::ENCODED_LEN], |index| rules[index] as i32));
        tensors.push(Tensor::from_fn([lists.len()], |index| lists[index] as i32));
        let mut extents = build_extents("t", &[rows]);
        extents.set_size("max_top_k", MAX_TOP_K);
        ComparisonHarness::new(vec![graph], Precision::F32, F32_TOLERANCE).compare(0, &tensors, &extents);
    });
}
