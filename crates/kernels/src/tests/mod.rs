//! Tests each kernel on each instruction set against scalar reference loops in `f64`.
//!
//! These are unit tests so that they can also run the portable code in the shape of AVX-512.

mod attention;
mod compute_context;
mod dynamic;
mod elementwise;
mod linear;
mod top_k;
mod windows;

use fastrand::Rng;

use crate::cpu::Isa;
use crate::simd::portable::Portable;
use crate::{ComputeContext, Cpu, WeightFormat};

const FORMATS: [WeightFormat; 4] = [WeightFormat::F32, WeightFormat::Bf16, WeightFormat::Int16, WeightFormat::Int8];

fn list_cpus() -> Vec<Cpu> {
    let mut cpus = Cpu::list_available();
    cpus.extend([false, true].map(|bf16| Cpu(Isa::Wide(Portable { bf16 }))));
    #[cfg(target_arch = "x86_64")]
    cpus.extend(crate::simd::avx512::Avx512::detect().map(|simd| Cpu(Isa::Avx512(simd.without_bf16()))));
    cpus
}

fn list_cpus_and_formats() -> impl Iterator<Item = (Cpu, WeightFormat)> {
    list_cpus().into_iter().flat_map(|cpu| FORMATS.map(|format| (cpu, format)))
}

fn create_context(cpu: Cpu, thread_count: usize) -> ComputeContext {
    let mut context = ComputeContext::new(cpu);
    context.set_thread_count(thread_count);
    context
}

/// Returns `len` samples from the standard normal distribution.
fn sample_normal(rng: &mut Rng, len: usize) -> Vec<f32> {
    let mut sample = || (-2.0 * (1.0 - rng.f32()).ln()).sqrt() * (std::f32::consts::TAU * rng.f32()).cos();
    (0..len).map(|_| sample()).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

fn to_bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[f64], tolerance: f64, case: impl std::fmt::Debug) {
    assert_eq!(actual.len(), expected.len());
    for (index, (&actual, expected)) in actual.iter().zip(expected).enumerate() {
        let error = (f64::from(actual) - expected).abs();
        assert!(error <= tolerance * expected.abs().max(1.0), "{case:?}: {actual} is not {expected}, at {index}");
    }
}
