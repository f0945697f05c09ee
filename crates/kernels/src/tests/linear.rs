use super::elementwise::{ACTIVATIONS, compute_reference};
use super::*;
use crate::buffer::AlignedBuffer;
use crate::cpu::dispatch;
use crate::gemm::driver::{Gemm, prepare_input};
use crate::gemm::epilogue::OutputView;
use crate::gemm::layout::{Encoding, GemmLayout};
use crate::gemm::pack::pack_weights;
use crate::gemm::rotate::rotate_row;
use crate::simd::vectorized;
use crate::{
    Combine, Epilogue, Matrix, MatrixMut, PackedWeights, PanelOrder, get_packed_len, linear, pack_linear_weights,
};

pub fn run_linear(
    context: &mut ComputeContext,
    format: WeightFormat,
    x: Matrix,
    w: Matrix,
    epilogue: Epilogue,
) -> Vec<f32> {
    let (cpu, mut buffer) = (context.cpu(), AlignedBuffer::default());
    let bytes = buffer.get_mut_slice(get_packed_len(cpu, format, w.row_count(), w.column_count()));
    pack_linear_weights(cpu, format, w, bytes);
    let weights = PackedWeights::new(cpu, format, w.row_count(), w.column_count(), bytes).unwrap();
    let mut out = vec![f32::NAN; x.row_count() * w.row_count()];
    linear(context, x, weights, epilogue, MatrixMut::new(&mut out, x.row_count(), w.row_count()));
    out
}

fn compute_reference_matmul(x: Matrix, w: Matrix) -> Vec<f64> {
    (0..x.row_count()).flat_map(|row| (0..w.row_count()).map(move |output| dot(x.row(row), w.row(output)))).collect()
}

/// Returns the maximum error allowed on sums of about unit magnitude.
pub fn get_tolerance(format: WeightFormat) -> f64 {
    match format {
        WeightFormat::F32 => 2e-5,
        WeightFormat::Bf16 | WeightFormat::Int16 => 0.03,
        WeightFormat::Int8 => 0.15,
    }
}

fn compute_relative_error(actual: &[f32], expected: &[f64]) -> f64 {
    let errors: f64 = actual.iter().zip(expected).map(|(&a, e)| (f64::from(a) - e).powi(2)).sum();
    (errors / expected.iter().map(|e| e * e).sum::<f64>()).sqrt()
}

#[test]
fn gemm_and_epilogues_match_reference() {
    let mut rng = Rng::with_seed(2);
    for (cpu, format) in list_cpus_and_formats() {
        let mut context = create_context(cpu, 1);
        for case in 0..60 {
            let (rows, outputs) = (case % 15, rng.usize(..150));
            let inputs = [0, 1, 7, 16, 33, 64, 100, 128, 256, 384, 513, 1024][case % 12];
            let x = sample_normal(&mut rng, rows * (inputs + 3));
            let w: Vec<f32> =
                sample_normal(&mut rng, outputs * inputs).iter().map(|w| w / (inputs as f32).sqrt()).collect();
            let (bias, other) = (sample_normal(&mut rng, outputs), sample_normal(&mut rng, rows * (outputs + 1)));
            let (x, w) = (Matrix::strided(&x, rows, inputs, inputs + 3), Matrix::new(&w, outputs, inputs));
            let other = Matrix::strided(&other, rows, outputs, outputs + 1);
            let epilogue = Epilogue {
                bias: rng.bool().then_some(&bias),
                activation: ACTIVATIONS.get(rng.usize(..10)).copied(),
                combine: [None, Some(Combine::Add(other)), Some(Combine::Mul(other))][rng.usize(..3)],
            };
            let mut expected = compute_reference_matmul(x, w);
            for (index, y) in expected.iter_mut().enumerate() {
                let (row, output) = (index / outputs, index % outputs);
                *y += epilogue.bias.map_or(0.0, |bias| bias[output].into());
                *y = epilogue.activation.map_or(*y, |activation| compute_reference(activation, *y));
                match epilogue.combine {
                    Some(Combine::Add(_)) => *y += f64::from(other.row(row)[output]),
                    Some(Combine::Mul(_)) => *y *= f64::from(other.row(row)[output]),
                    None | Some(Combine::Accumulate) => {}
                }
            }
            let actual = run_linear(&mut context, format, x, w, epilogue);
            assert_close(&actual, &expected, get_tolerance(format), (cpu, format, rows, outputs, inputs));
            for panel_order in [Some(PanelOrder::Forward), Some(PanelOrder::Backward), None] {
                context.set_panel_order(panel_order);
                assert_eq!(
                    to_bits(&run_linear(&mut context, format, x, w, epilogue)),
                    to_bits(&actual),
                    "{panel_order:?}"
                );
            }
        }
    }
}

#[test]
fn int16_is_more_accurate_than_bfloat16() {
    let (mut rng, shape) = (Rng::with_seed(9), [7, 70, 500]);
    let (x, w) = (sample_normal(&mut rng, shape[0] * shape[2]), sample_normal(&mut rng, shape[1] * shape[2]));
    let (x, w) = (Matrix::new(&x, shape[0], shape[2]), Matrix::new(&w, shape[1], shape[2]));
    for cpu in list_cpus() {
        let error = compute_relative_error(
            &run_linear(&mut create_context(cpu, 1), WeightFormat::Int16, x, w, Epilogue::default()),
            &compute_reference_matmul(x, w),
        );
        assert!(error < if cpu.name() == "avx2" { 4e-4 } else { 3e-3 }, "{cpu:?}: {error}");
    }
}

#[test]
fn int8_error_is_small_even_with_outliers_or_an_offset() {
    let mut rng = Rng::with_seed(3);
    let (rows, outputs, inputs) = (24, 256, 512);
    let (w, plain) = (sample_normal(&mut rng, outputs * inputs), sample_normal(&mut rng, rows * inputs));
    let spiked =
        plain.iter().enumerate().map(|(index, x)| if index % inputs == 77 { x * 1000.0 } else { *x }).collect();
    let shifted = plain.iter().map(|x| x + 10.0).collect();
    for x in [plain, spiked, shifted] {
        let (x, w) = (Matrix::new(&x, rows, inputs), Matrix::new(&w, outputs, inputs));
        for cpu in list_cpus() {
            let error = compute_relative_error(
                &run_linear(&mut create_context(cpu, 1), WeightFormat::Int8, x, w, Epilogue::default()),
                &compute_reference_matmul(x, w),
            );
            assert!(error < if cpu.name() == "avx2" { 0.0135 } else { 0.011 }, "{cpu:?}: {error}");
        }
    }
}

/// Returns a row whose rotation is proportional to `target`.
fn invert_rotation(cpu: Cpu, target: &[f32]) -> Vec<f32> {
    let coefficient = |index: usize| {
        let (mut unit, mut rotated) = (vec![0.0; target.len()], vec![0.0; target.len()]);
        unit[index] = 1.0;
        dispatch!(cpu, s => vectorized!(s, rotate_row(s, &unit, &mut rotated)));
        dot(&rotated, target) as f32
    };
    (0..target.len()).map(coefficient).collect()
}

/// Parallel operands that are flat or concentrated after the rotation drive 16-bit sums to their limits.
#[test]
fn integer_sums_are_exact_in_the_worst_case() {
    let mut rng = Rng::with_seed(4);
    let inputs = 256;
    for cpu in list_cpus() {
        let mut rows = Vec::new();
        for (index, count) in [1, 2, 9, 16, 17, 32, 64, 256].into_iter().cycle().take(24).enumerate() {
            let mut value = |column: usize| [1.0, -1.0, 1.0 + rng.f32() / 8.0][index / 8] * f32::from(column < count);
            rows.extend(invert_rotation(cpu, &(0..inputs).map(&mut value).collect::<Vec<_>>()));
        }
        rows.extend(invert_rotation(
            cpu,
            &(0..inputs).map(|column| f32::from(column == 0 || column == 8)).collect::<Vec<_>>(),
        ));
        let x = Matrix::new(&rows, rows.len() / inputs, inputs);
        for encoding in [Encoding::Int8, Encoding::Int4] {
            check_exact_sums(GemmLayout::new(cpu, encoding, x.row_count(), inputs), x);
        }
    }
}

/// Multiplies `x` by itself, and again in `i64` from the packed bytes.
fn check_exact_sums(layout: GemmLayout, x: Matrix) {
    fn get_weight_offset<S: crate::simd::Simd>(_: S, encoding: Encoding) -> u8 {
        encoding.weight_offset::<S>()
    }
    let (count, mut context) = (x.row_count(), create_context(layout.cpu, 1));
    let (mut packed, mut out) = (AlignedBuffer::default(), vec![0.0; count * count]);
    let bytes = packed.get_mut_slice(layout.byte_len());
    pack_weights(&layout, bytes, |output, row| row.copy_from_slice(x.row(output)));
    let rows = prepare_input(&mut context.workers, &layout, x, None, &mut context.prepared_rows);
    let gemm =
        Gemm { rows, weights: PackedWeights::with_layout(layout, bytes).unwrap(), epilogue: Epilogue::default() };
    let target = OutputView { out: MatrixMut::new(&mut out, count, count).into_shared(), first_output: 0 };
    // SAFETY: this test has exclusive access to the output.
    unsafe { gemm.multiply(0..layout.panel_count(), target, &mut vec![0.0; gemm.scratch_len()]) };

    let (scales, panels) = bytemuck::cast_slice::<u8, f32>(bytes).split_at(layout.scales_len());
    let offset = dispatch!(layout.cpu, s => get_weight_offset(s, layout.encoding));
    for (index, &actual) in out.iter().enumerate() {
        let (row, output) = (rows.row(index / count), index % count);
        let column = &panels[output / layout.panel_width * layout.panel_len() + output % layout.panel_width..];
        let mut sum = 0i64;
        for step in 0..layout.step_count {
            let weights = match layout.encoding {
                Encoding::Int4 => column[step / 2 * layout.panel_width].to_bits() >> (step % 2 * 4) & 0x0f0f_0f0f,
                _ => column[step * layout.panel_width].to_bits(),
            };
            for (weight, input) in weights.to_ne_bytes().into_iter().zip(row[step].to_ne_bytes()) {
                sum += i64::from(weight.wrapping_sub(offset).cast_signed()) * i64::from(input.cast_signed());
            }
        }
        assert_eq!(actual, sum as f32 * scales[output] * row[layout.scale_index], "{layout:?} at {index}");
    }
}

#[test]
fn linear_is_invariant_to_batch_and_thread_count() {
    let mut rng = Rng::with_seed(5);
    for (rows, outputs, inputs) in [(13, 700, 200), (110, 70, 2048)] {
        let (mut x, w) = (sample_normal(&mut rng, rows * inputs), sample_normal(&mut rng, outputs * inputs));
        let other = sample_normal(&mut rng, rows * outputs);
        x[..inputs].fill(0.0);
        (x[inputs + 5], x[2 * inputs + 150]) = (f32::NAN, f32::INFINITY);
        let (x, w) = (Matrix::new(&x, rows, inputs), Matrix::new(&w, outputs, inputs));
        for (cpu, format) in list_cpus_and_formats() {
            let run_rows = |thread_count: usize, part: std::ops::Range<usize>| {
                let other = Matrix::new(&other, rows, outputs).slice_rows(part.clone());
                let epilogue = Epilogue { combine: Some(Combine::Add(other)), ..Epilogue::default() };
                run_linear(&mut create_context(cpu, thread_count), format, x.slice_rows(part), w, epilogue)
            };
            let all = run_rows(1, 0..rows);
            assert_eq!(all[..outputs], other[..outputs]);
            assert!(all[outputs..3 * outputs].iter().all(|y| !y.is_finite()), "{cpu:?} {format:?}");
            for (thread_count, first) in [(3, 3), (1, rows - 1), (2, rows - 2), (1, rows - 3), (4, rows - 6)] {
                assert_eq!(
                    to_bits(&run_rows(thread_count, first..rows)),
                    to_bits(&all[first * outputs..]),
                    "{cpu:?} {format:?}"
                );
            }
        }
    }
}

#[test]
fn int8_handles_rows_of_any_magnitude() {
    let mut rng = Rng::with_seed(6);
    let w = sample_normal(&mut rng, 64 * 128);
    let w = Matrix::new(&w, 64, 128);
    for cpu in list_cpus() {
        for magnitude in [1e-30, 1e-20, 1e20, 1e30] {
            let x: Vec<f32> = w.row(0).iter().map(|x| x * magnitude).collect();
            let x = Matrix::new(&x, 1, 128);
            let actual = run_linear(&mut create_context(cpu, 1), WeightFormat::Int8, x, w, Epilogue::default());
            assert!(compute_relative_error(&actual, &compute_reference_matmul(x, w)) < 0.03, "{cpu:?} {magnitude}");
        }
    }
}

#[test]
fn packed_weights_reject_wrong_length_or_alignment() {
    for (cpu, format) in list_cpus_and_formats() {
        let (len, mut buffer) = (get_packed_len(cpu, format, 5, 9), AlignedBuffer::default());
        let bytes = buffer.get_mut_slice::<u8>(len + 64);
        let accepted = [0..len, 0..len + 64, 4..len + 4]
            .map(|range| PackedWeights::new(cpu, format, 5, 9, &bytes[range]).is_some());
        assert_eq!(accepted, [true, false, false]);
    }
}

#[test]
#[should_panic = "the CPU lacks the instructions"]
fn bf16_micro_kernel_rejects_cpu_without_bf16() {
    use crate::gemm::tile::{Bf16Kernel, Prefetch, Tile};

    let (rows, panel) = (&[0.0; 8], &[0.0; 64]);
    let tile = Tile { height: 1, rows, row_stride: 8, panel, step_count: 8, prefetch: Prefetch::NONE };
    tile.multiply::<_, Bf16Kernel>(Portable::<4, 2> { bf16: false }, &mut [0.0; 8], 8);
}
