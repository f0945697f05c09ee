use super::*;
use crate::{GemmOperand, Matrix, MatrixMut, PackedOperand, matmul};

/// Returns `count` lines of `len` values as the rows of one matrix and the columns of another. Their magnitudes vary
/// widely.
fn generate_lines(rng: &mut Rng, count: usize, len: usize) -> [Vec<f32>; 2] {
    let rows: Vec<_> = (0..count)
        .flat_map(|line| sample_normal(rng, len).into_iter().map(move |x| x * [1.0, 1e-9, 0.0, 1e6][line % 4]))
        .collect();
    let columns = (0..count * len).map(|index| rows[index % count * len + index / count]).collect();
    [rows, columns]
}

fn view_operand([rows, columns]: &[Vec<f32>; 2], as_rows: bool, count: usize, len: usize) -> GemmOperand<'_> {
    if as_rows {
        GemmOperand::Rows(Matrix::new(rows, count, len))
    } else {
        GemmOperand::Columns(Matrix::new(columns, len, count))
    }
}

#[test]
fn matmul_is_accurate_in_every_orientation_and_independent_of_thread_count() {
    let (mut rng, mut packed) = (Rng::with_seed(3), PackedOperand::default());
    for [m, k, n] in [[1, 1, 1], [0, 4, 3], [3, 0, 2], [7, 33, 65], [135, 70, 19], [13, 1100, 131]] {
        let (a, b) = (generate_lines(&mut rng, m, k), generate_lines(&mut rng, n, k));
        let line = |index: usize| [&a[0][index / n * k..][..k], &b[0][index % n * k..][..k]];
        for (cpu, use_16_bits) in list_cpus().into_iter().flat_map(|cpu| [(cpu, false), (cpu, true)]) {
            let results = [(true, true, 1), (true, false, 3), (false, true, 3), (false, false, 1)].map(
                |(a_rows, b_rows, thread_count)| {
                    let (mut context, mut out) = (create_context(cpu, thread_count), vec![f32::NAN; m * n]);
                    packed.pack(&mut context, view_operand(&b, b_rows, n, k), use_16_bits);
                    matmul(
                        &mut context,
                        view_operand(&a, a_rows, m, k),
                        &packed,
                        (None, None),
                        MatrixMut::new(&mut out, m, n),
                    );
                    for (index, &actual) in out.iter().enumerate() {
                        let [a, b] = line(index);
                        // bfloat16 has a relative error of up to 2^-8 in each operand, but the errors of long sums
                        // mostly cancel.
                        let tolerance = if use_16_bits { 1.6e-2 / (k.max(4) as f64).sqrt() } else { 1e-6 };
                        let error = (f64::from(actual) - dot(a, b)).abs();
                        assert!(
                            error <= tolerance * (dot(a, a) * dot(b, b)).sqrt(),
                            "{cpu:?} {use_16_bits} {m} {k} {n}: error {error} at index {index}"
                        );
                    }
                    out
                },
            );
            let (mut context, mut out) = (create_context(cpu, 4), vec![f32::NAN; m * n]);
            matmul(&mut context, view_operand(&a, false, m, k), &packed, (None, None), MatrixMut::new(&mut out, m, n));
            assert_eq!(to_bits(&out), to_bits(&results[3]));
        }
    }
}

#[test]
fn matmul_in_16_bits_does_not_overflow_and_propagates_nan() {
    for cpu in list_cpus() {
        let mut values = vec![0.0; 3 * 600];
        values[..600].fill(-3.0);
        (values[600], values[1200]) = (5.0, f32::NAN);
        let (lines, mut context, mut packed) =
            (GemmOperand::Rows(Matrix::new(&values, 3, 600)), create_context(cpu, 1), PackedOperand::default());
        let (mut out, addend) = ([0.0; 9], [10.0; 9]);
        packed.pack(&mut context, lines, true);
        matmul(
            &mut context,
            lines,
            &packed,
            (Some(&[1.0, 2.0, 3.0]), Some(Matrix::new(&addend, 3, 3))),
            MatrixMut::new(&mut out, 3, 3),
        );
        assert_close(&[out[0], out[1], out[3], out[4]], &[5411.0, -3.0, -4.0, 37.0], 2e-3, cpu);
        assert!([2, 5, 6, 7, 8].iter().all(|&index| out[index].is_nan()));
    }
}
