//! Matmuls, and top-k token selection from their results.

use tolka_graph::ops::{Activation, Attention, Norm, TopK};

use super::*;

fn add_linear(graph: &mut Graph, rng: &mut fastrand::Rng, x: Value, outputs: usize) -> Value {
    let weights = graph.constant("weights", generate_random_tensor(rng, [graph.ty(x).width().unwrap(), outputs]));
    let (matmul, bias) =
        (graph.matmul(x, weights).unwrap(), graph.constant("bias", generate_random_tensor(rng, [outputs])));
    graph.plus(matmul, bias).unwrap()
}

#[test]
#[ignore = "needs a GPU"]
fn matmuls_agree_with_reference() {
    let rng = &mut fastrand::Rng::with_seed(4);
    for precision in [Precision::F32, Precision::Bf16] {
        for (inputs, outputs) in [(1, 1), (7, 19), (24, 40), (32, 9001), (288, 50), (4096, 17)] {
            let mut graph = Graph::new();
            let x = add_ragged_input(&mut graph, "x", "t", inputs);
            let biased = add_linear(&mut graph, rng, x, outputs);
            let weights = graph.constant("plain", generate_random_tensor(rng, [inputs, outputs]));
            let plain = graph.matmul(x, weights).unwrap();
            graph.output("biased", biased).unwrap();
            graph.output("plain", plain).unwrap();
            let mut harness = ComparisonHarness::new(vec![graph], precision, F32_TOLERANCE);
            ROW_COUNTS.into_iter().for_each(|rows| harness.compare_random(rng, &build_extents("t", &[rows])));
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn f32_matmul_does_not_round_to_tf32() {
    let mut graph = Graph::new();
    let x = add_ragged_input(&mut graph, "x", "t", 128);
    let weights = graph.constant("weights", Tensor::from_fn([128, 128], |_| 1.0_f32));
    let y = graph.matmul(x, weights).unwrap();
    graph.output("y", y).unwrap();
    let x = Tensor::from_fn([128, 128], |_| 1.0 + 1.0_f32 / 4096.0);
    ComparisonHarness::new(vec![graph], Precision::F32, 0.0).compare(0, &[x], &build_extents("t", &[128]));
}

#[test]
#[ignore = "needs a GPU"]
fn feed_forward_layers_agree_with_reference() {
    let rng = &mut fastrand::Rng::with_seed(5);
    for (precision, tolerance) in [(Precision::F32, F32_TOLERANCE), (Precision::Bf16, 0.02)] {
        let mut graph = Graph::new();
        let mut x = add_ragged_input(&mut graph, "x", "t", 64);
        for is_gated in [false, true] {
            let scale = graph.constant("scale", generate_random_tensor(rng, [64]));
            let normalized = graph.apply(Norm { center: true, epsilon: 1e-5 }, &[x, scale]).unwrap();
            let hidden = add_linear(&mut graph, rng, normalized, 160);
            let mut hidden = graph.apply(Activation::Swish, &[hidden]).unwrap();
            if is_gated {
                let gate = add_linear(&mut graph, rng, normalized, 160);
                hidden = graph.times(hidden, gate).unwrap();
            }
            let output = add_linear(&mut graph, rng, hidden, 64);
            x = graph.plus(output, x).unwrap();
            graph.output(&format!("gated_{is_gated}"), x).unwrap();
        }
        let mut harness = ComparisonHarness::new(vec![graph], precision, tolerance);
        ROW_COUNTS.into_iter().for_each(|rows| harness.compare_random(rng, &build_extents("t", &[rows])));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn attention_on_bf16_projections_agrees_with_reference() {
    let (rng, mut graph) = (&mut fastrand::Rng::with_seed(9), Graph::new());
    let x = add_ragged_input(&mut graph, "x", "t", 32);
    let projections = [(); 3].map(|()| add_linear(&mut graph, rng, x, 128));
    let result = graph.apply(Attention { head_count: 2, scale: 0.02, causal: false }, &projections).unwrap();
    graph.output("result", result).unwrap();
    let mut harness = ComparisonHarness::new(vec![graph], Precision::Bf16, 0.03);
    // The last two are padded to 64 and 320 rows.
    for lengths in [&[3][..], &[3, 0, 37, 2], &[200, 1, 70]] {
        harness.compare_random(rng, &build_extents("t", lengths));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn top_k_with_ties_and_banned_tokens_agrees_with_reference() {
    let rng = &mut fastrand::Rng::with_seed(6);
    for (vocab_size, hidden_size) in [(3, None), (513, None), (20_002, None), (1200, Some(32))] {
        let mut graph = Graph::new();
        let x = add_ragged_input(&mut graph, "x", "t", hidden_size.unwrap_or(vocab_size));
        let scores = if hidden_size.is_some() { add_linear(&mut graph, rng, x, vocab_size) } else { x };
        let counts = graph.input("counts", Type::new(DType::I32, [Dim::ragged("t")])).unwrap();
        let op = TopK {
            max_top_k: Dim::symbolic("max_top_k"),
            banned_ids: (0..vocab_size.min(900) as u32).step_by(3).collect(),
        };
        let top_k = graph.apply_all(op, &[scores, counts], Vec::new()).unwrap();
        graph.output("ids", top_k[0]).unwrap();
        graph.output("log_probs", top_k[1]).unwrap();

        let mut harness = ComparisonHarness::new(vec![graph], Precision::Bf16, F32_TOLERANCE);
        for (rows, max_top_k) in [(1, 1), (4, 5), (4, 4), (19, 70)] {
            let mut extents = build_extents("t", &[rows]);
            extents.set_size("max_top_k", max_top_k);
            let counts = Tensor::from_fn([rows], |_| rng.i32(1..=max_top_k as i32));
            harness.compare(
                0,
                &[generate_random_tensor(rng, [rows, hidden_size.unwrap_or(vocab_size)]), counts],
                &extents,
            );
        }
    }
}
