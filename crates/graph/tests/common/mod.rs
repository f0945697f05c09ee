use tolka_graph::{DType, Tensor};

/// Element `k` is `((7k + seed) mod 23 - 11) / 16`, which is exact in every float type and easy to reproduce in other
/// tools.
pub fn create_ramp<const N: usize>(seed: usize, shape: [usize; N]) -> Tensor {
    Tensor::from_fn(shape, |k| (((7 * k + seed) % 23) as f32 - 11.0) / 16.0)
}

#[track_caller]
pub fn assert_close(actual: &Tensor, shape: &[usize], expected: &[f64]) {
    assert_eq!((actual.shape(), actual.len()), (shape, expected.len()));
    let actual_f64 = actual.cast(DType::F64);
    let is_close = |(a, b): (&f64, &f64)| a == b || (a - b).abs() < 2e-6;
    assert!(actual_f64.as_slice().iter().zip(expected).all(is_close), "{actual:?} is not {expected:?}");
}
