//! Mutations that keep an input well formed, and so reach what lies behind the syntax.

pub mod protobuf;
pub mod tokens;

use fastrand::Rng;
use libfuzzer_sys::fuzzer_mutate;

/// Makes a target use the `mutate` function of the named module three times in four, and otherwise libFuzzer's own
/// mutations.
#[macro_export]
macro_rules! mutate_as {
    ($module:ident) => {
        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
            let mut rng = fastrand::Rng::with_seed(seed.into());
            let new = (rng.u8(..4) > 0).then(|| $crate::mutators::$module::mutate(&data[..size], &mut rng));
            match new.filter(|new| new.len() <= max_size) {
                Some(new) => {
                    data[..new.len()].copy_from_slice(&new);
                    new.len()
                }
                None => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
            }
        });
    };
}

/// Samples a small number, or one adjacent to a power of two.
fn sample_number(rng: &mut Rng) -> i64 {
    let edge = (1_i64 << rng.u8(..64)).wrapping_sub(rng.i64(0..2));
    [rng.i64(-3..5), rng.i64(0..32), edge, edge.wrapping_neg()][rng.usize(..4)]
}

/// Applies libFuzzer's mutation, which may add up to `extra_bytes` bytes.
fn mutate_bytes(bytes: &[u8], extra_bytes: usize) -> Vec<u8> {
    let (mut new, max_size) = (bytes.to_vec(), bytes.len() + extra_bytes);
    new.resize(max_size, 0);
    let size = fuzzer_mutate(&mut new, bytes.len(), max_size);
    new.truncate(size);
    new
}
