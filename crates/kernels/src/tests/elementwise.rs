use super::*;
use crate::{Activation, Epilogue, Matrix, MatrixMut, NormParams, WeightFormat, apply_activation, normalize};

pub const ACTIVATIONS: [Activation; 7] = {
    use Activation::*;
    [Relu, Swish, Gelu, GeluTanh, GeluSigmoid, Sigmoid, Tanh]
};

pub fn compute_reference(activation: Activation, x: f64) -> f64 {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    match activation {
        Activation::Relu => x.max(0.0),
        Activation::Swish => x * sigmoid(x),
        Activation::Gelu => 0.5 * x * (1.0 + libm::erf(x / 2f64.sqrt())),
        Activation::GeluTanh => {
            0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
        }
        Activation::GeluSigmoid => x * sigmoid(1.702 * x),
        Activation::Sigmoid => sigmoid(x),
        Activation::Tanh => x.tanh(),
    }
}

#[test]
fn activations_are_accurate() {
    let mut x: Vec<f32> = (-20_000..=20_000).map(|step| step as f32 / 997.0).collect();
    x.extend([1e-30, 87.0, 89.0, 200.0, 1e6, 1e30].into_iter().flat_map(|size| [size, -size]));
    for cpu in list_cpus() {
        for activation in ACTIVATIONS {
            let mut out = vec![0.0; x.len()];
            apply_activation(cpu, activation, &x, &mut out);
            let expected: Vec<f64> = x.iter().map(|&x| compute_reference(activation, x.into())).collect();
            assert_close(&out, &expected, 5e-7, (cpu, activation));

            apply_activation(cpu, activation, &[f32::NAN], &mut out[..1]);
            assert!(out[0].is_nan(), "{cpu:?} {activation:?}");
        }
    }
}

#[test]
fn exp_is_accurate_at_any_temperature() {
    let x: Vec<f32> = (0..1000).map(|step| step as f32 / -9.7).chain([f32::NEG_INFINITY]).collect();
    for (cpu, temperature) in
        list_cpus().into_iter().flat_map(|cpu| [1e-45, 0.7, 1.0, 1e30].map(|temperature| (cpu, temperature)))
    {
        let mut powers = x.clone();
        crate::exp_with_temperature(cpu, &mut powers, temperature);
        let expected: Vec<_> = x.iter().map(|&x| (f64::from(x) / f64::from(temperature)).exp()).collect();
        assert_close(&powers, &expected, 5e-7, (cpu, temperature));
        assert_eq!([powers[0], powers[1000]], [1.0, 0.0]);
    }
}

#[test]
fn approximate_activations_after_int8_gemm_are_within_tolerance() {
    let mut bias: Vec<f32> = (-1200..=1200).map(|step| step as f32 / 97.0).collect();
    bias.extend([-1e30, -100.0, 100.0]);
    let zeros = vec![0.0; bias.len()];
    let (x, weights) = (Matrix::new(&zeros[..1], 1, 1), Matrix::new(&zeros, bias.len(), 1));
    for activation in ACTIVATIONS {
        let expected: Vec<f64> = bias.iter().map(|&x| compute_reference(activation, x.into())).collect();
        let epilogue = Epilogue { bias: Some(&bias), activation: Some(activation), combine: None };
        for cpu in list_cpus() {
            assert_close(
                &linear::run_linear(&mut create_context(cpu, 1), WeightFormat::Int8, x, weights, epilogue),
                &expected,
                6e-4,
                cpu,
            );
        }
    }
}

#[test]
fn norms_are_accurate() {
    let mut rng = Rng::with_seed(1);
    for cpu in list_cpus() {
        for (width, center) in [1, 3, 16, 67, 512].into_iter().flat_map(|width| [(width, false), (width, true)]) {
            let data: Vec<f32> = sample_normal(&mut rng, 3 * (width + 2)).iter().map(|x| x + 5.0).collect();
            let x = Matrix::strided(&data, 3, width, width + 2);
            let (scale, bias) = (sample_normal(&mut rng, width), sample_normal(&mut rng, width));
            let norm = NormParams { center, epsilon: 0.01, scale: &scale, bias: center.then_some(&bias) };
            let mut out = vec![0.0; 3 * width];
            normalize(cpu, &norm, x, MatrixMut::new(&mut out, 3, width));

            let mut expected = Vec::new();
            for row in 0..3 {
                let row = x.row(row).iter().map(|&x| f64::from(x));
                let mean = if center { row.clone().sum::<f64>() / width as f64 } else { 0.0 };
                let deviation = (row.clone().map(|x| (x - mean).powi(2)).sum::<f64>() / width as f64 + 0.01).sqrt();
                expected.extend(row.enumerate().map(|(col, x)| {
                    (x - mean) / deviation * f64::from(scale[col]) + if center { bias[col].into() } else { 0.0 }
                }));
            }
            assert_close(&out, &expected, 1e-5, (cpu, width, center));
        }
    }
}

#[test]
fn the_instruction_set_can_be_capped() {
    assert_eq!(Cpu::detect_with_cap("").ok(), Cpu::list_available().pop());
    assert_eq!(Cpu::detect_with_cap("scalar").unwrap().name(), "scalar");
    assert!(["scalar", "avx2"].contains(&Cpu::detect_with_cap("avx2").unwrap().name()));
    assert!(Cpu::detect_with_cap("sse").unwrap_err().to_string().contains("\"sse\""));
}

#[test]
fn fused_elementwise_accepts_scratch_sized_by_other_kernels() {
    let mut context = crate::ComputeContext::new(crate::Cpu::list_available()[0]);
    context.workers.iter_states_mut().for_each(|worker| worker.scratch.get_mut_slice::<f32>(1001).fill(f32::NAN));
    let instructions = [crate::Instruction::Load(Matrix::new(&[2.0, 3.0], 1, 2)), crate::Instruction::Mul(0, 0)];
    let mut squares = [0.0; 2];
    crate::run_fused_elementwise(&mut context, &instructions, [1, 2], &mut [(1, &mut squares)]);
    assert_eq!(squares, [4.0, 9.0]);
}
