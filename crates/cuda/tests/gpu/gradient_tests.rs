//! Compares each op and its gradient with the reference interpreter.

use tolka_graph::ops::Dropout;

use super::gradients::*;
use super::*;

fn check_cases(add_cases: fn(&mut GradientCases)) {
    let mut cases = GradientCases::new();
    add_cases(&mut cases);
    check_each(0..cases.len(), |&index| check_gradients(cases[index].0, cases[index].1.clone()));
}

/// Compares the outputs of `graph` on a full and on an empty batch.
fn check_gradients(precision: Precision, graph: Graph) {
    let lowered = GPU.lower_for_training(&graph, precision).unwrap();
    let executor = GPU.load_plan(vec![lowered], Precision::F32).unwrap().create_executor().unwrap();
    let tolerance = if precision == Precision::F32 { F32_TOLERANCE } else { 0.02 };
    let (mut harness, rng) =
        (ComparisonHarness::from_executor(executor, vec![graph], tolerance), &mut fastrand::Rng::with_seed(12));
    for [a, b] in [[[3, 0, 18, 1, 35], [2, 4, 19, 0, 7]], [[0; 5], [1, 0, 0, 2, 0]]] {
        let mut extents = build_extents("a", &a);
        *extents.sequences_mut("b") = Sequences::from_lengths(b);
        [("n", 3), ("max_key_count", 19)].into_iter().for_each(|(name, size)| extents.set_size(name, size));
        extents.derive_thinned(&Dim::thinned("a", 2)).unwrap();
        let tensor = |(input, _): &(tolka_graph::Placeholder, _)| match (
            input.ty.dtype,
            extents.resolve_shape(&input.ty).unwrap(),
        ) {
            (DType::I32, shape) => Tensor::from_fn(shape, |_| rng.i32(-1..5)),
            (DType::I64, _) => Dropout::make_key_tensor(rng.u64(..)),
            (_, shape) => generate_random_tensor(rng, shape),
        };
        let inputs = Vec::from_iter(harness.graphs[0].inputs().iter().map(tensor));
        harness.compare(0, &inputs, &extents);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn elementwise_gradients_agree_with_reference() {
    check_cases(add_elementwise_cases);
}

#[test]
#[ignore = "needs a GPU"]
fn shape_ops_and_reductions_agree_with_reference() {
    check_cases(add_shape_and_reduction_cases);
}

#[test]
#[ignore = "needs a GPU"]
fn pooling_and_im2col_agree_with_reference() {
    check_cases(add_pooling_and_im2col_cases);
}

#[test]
#[ignore = "needs a GPU"]
fn matmuls_norms_and_losses_agree_with_reference() {
    check_cases(add_matmul_norm_and_loss_cases);
}

#[test]
#[ignore = "needs a GPU"]
fn attention_variants_and_gradients_agree_with_reference() {
    check_cases(add_attention_cases);
}

#[test]
#[ignore = "needs a GPU"]
fn tensor_core_attention_agrees_with_reference() {
    check_cases(add_tensor_core_attention_cases);
}

#[test]
#[ignore = "needs a GPU"]
fn scans_agree_with_reference() {
    check_cases(add_scan_cases);
}
