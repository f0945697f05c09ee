//! The generated fused elementwise kernels.

use tolka_graph::ops::{Activation, Binary, Lookup, Norm, Positions, Sinusoids, Slice, Unary};

use super::*;

#[test]
#[ignore = "needs a GPU"]
fn elementwise_ops_agree_with_reference() {
    use Activation::*;
    let rng = &mut fastrand::Rng::with_seed(1);
    for width in [7, 30, 1028] {
        let mut graph = Graph::new();
        let (x, wide) =
            (add_ragged_input(&mut graph, "x", "t", width), add_ragged_input(&mut graph, "wide", "t", width + 5));
        let (gain, row) = (graph.scalar(6.0), graph.constant("row", generate_random_tensor(rng, [width])));
        let large = graph.times(gain, x).unwrap();
        let mut results = vec![graph.apply(Binary::Sub, &[row, large]).unwrap()];
        for activation in [Relu, Swish, Gelu, GeluTanh, GeluSigmoid, Sigmoid, Tanh] {
            results.push(graph.apply(activation, &[large]).unwrap());
        }
        let positive = graph.apply(Unary::Exp, &[x]).unwrap();
        results.extend([Unary::Neg, Unary::Log, Unary::Sqrt].map(|unary| graph.apply(unary, &[positive]).unwrap()));
        let columns = graph.apply(Slice::new(1, 2..width + 2), &[wide]).unwrap();
        results.push(graph.apply(Binary::Div, &[columns, positive]).unwrap());
        results.push(graph.apply(Slice::new(1, 1..4), &[large]).unwrap());
        for (index, result) in results.into_iter().enumerate() {
            graph.output(&format!("y{index}"), result).unwrap();
        }
        let mut harness = ComparisonHarness::new(vec![graph], Precision::F32, F32_TOLERANCE);
        ROW_COUNTS.into_iter().for_each(|rows| harness.compare_random(rng, &build_extents("t", &[rows])));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn norms_agree_with_reference() {
    let rng = &mut fastrand::Rng::with_seed(2);
    for width in [5, 24, 512, 1030] {
        let mut graph = Graph::new();
        let [x, other] = ["x", "other"].map(|name| add_ragged_input(&mut graph, name, "t", width));
        let [scale, bias] = ["scale", "bias"].map(|name| graph.constant(name, generate_random_tensor(rng, [width])));
        let sum = graph.plus(x, other).unwrap();
        let layer = graph.apply(Norm { center: true, epsilon: 1e-3 }, &[sum, scale, bias]).unwrap();
        let gated = graph.times(layer, other).unwrap();
        // This op needs a value from before the norm, so it starts another fused kernel.
        let residual = graph.plus(gated, sum).unwrap();
        let rms = graph.apply(Norm { center: false, epsilon: 1e-6 }, &[residual, scale]).unwrap();
        graph.output("layer", layer).unwrap();
        graph.output("rms", rms).unwrap();
        let mut harness = ComparisonHarness::new(vec![graph], Precision::F32, F32_TOLERANCE);
        ROW_COUNTS.into_iter().for_each(|rows| harness.compare_random(rng, &build_extents("t", &[rows])));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn embeddings_and_positions_agree_with_reference() {
    let rng = &mut fastrand::Rng::with_seed(3);
    for (width, precision) in [(6, Precision::F32), (64, Precision::Bf16)] {
        let mut graph = Graph::new();
        let ids = graph.input("ids", Type::new(DType::I32, [Dim::ragged("t")])).unwrap();
        let [token_embeddings, position_embeddings] =
            [50, 3000].map(|rows| graph.constant("table", generate_random_tensor(rng, [rows, width])));
        let positions = graph.apply(Positions, &[ids]).unwrap();
        let (token_embeddings, position_embeddings) =
            (graph.apply(Lookup, &[token_embeddings, ids]), graph.apply(Lookup, &[position_embeddings, positions]));
        let sum = graph.plus(token_embeddings.unwrap(), position_embeddings.unwrap()).unwrap();
        let sinusoids = graph.apply(Sinusoids { width, exponent_divisor: width / 2 - 1 }, &[positions]).unwrap();
        let sum = graph.plus(sum, sinusoids).unwrap();
        graph.output("sum", sum).unwrap();
        let mut harness = ComparisonHarness::new(vec![graph], precision, 1e-6);
        for lengths in [&[1][..], &[4, 0, 9], &[3000, 2]] {
            let ids = Tensor::from_fn([lengths.iter().sum()], |_| rng.i32(-1..50));
            harness.compare(0, &[ids], &build_extents("t", lengths));
        }
        let error = harness.run_on_gpu(0, &[Tensor::new([1], [50])], &build_extents("t", &[1])).err().unwrap();
        assert!(error.to_string().contains("id 50 is outside a table of 50 rows"), "{error}");
    }
}
