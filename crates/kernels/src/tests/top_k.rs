use super::*;
use crate::buffer::AlignedBuffer;
use crate::{Matrix, OutputLayer, PerRowTopKOptions, RequestedTokens, TopKOptions, TopKOutput};
use crate::{get_packed_output_layer_len, pack_output_layer, select_top_k, select_top_k_per_row};

fn pack_layer<'a>(cpu: Cpu, format: WeightFormat, w: Matrix, buffer: &'a mut AlignedBuffer) -> OutputLayer<'a> {
    let bytes = buffer.get_mut_slice(get_packed_output_layer_len(cpu, format, w.row_count(), w.column_count()));
    pack_output_layer(cpu, format, w, bytes);
    OutputLayer::new(cpu, format, w.row_count(), w.column_count(), bytes).unwrap()
}

fn run_top_k(
    context: &mut ComputeContext,
    format: WeightFormat,
    x: Matrix,
    w: Matrix,
    options: &TopKOptions,
    k: usize,
) -> (Vec<i32>, Vec<f32>) {
    let mut buffer = AlignedBuffer::default();
    let output_layer = pack_layer(context.cpu(), format, w, &mut buffer);
    let (mut ids, mut log_probs) = (vec![7; x.row_count() * k], vec![7.0; x.row_count() * k]);
    select_top_k(context, x, output_layer, options, TopKOutput { k, ids: &mut ids, log_probs: &mut log_probs });
    (ids, log_probs)
}

fn log_softmax(x: &[f32], w: Matrix, bias: Option<&[f32]>) -> Vec<f64> {
    let logit = |token: usize| dot(x, w.row(token)) + bias.map_or(0.0, |bias| bias[token].into());
    let max_value = (0..w.row_count()).map(logit).fold(f64::MIN, f64::max);
    let total: f64 = (0..w.row_count()).map(|token| (logit(token) - max_value).exp()).sum();
    (0..w.row_count()).map(|token| logit(token) - max_value - total.ln()).collect()
}

#[test]
fn top_k_matches_reference() {
    let mut rng = Rng::with_seed(7);
    let (rows, k) = (9, 5);
    // The cases range from a flat distribution to one whose coarse-pass errors exceed the probabilities of all but the
    // best token.
    for (vocab_size, inputs, spread) in [(1, 5, 1.0), (6, 3, 1.0), (257, 64, 0.5), (1500, 300, 4.0), (700, 100, 300.0)]
    {
        let (mut x, mut w) = (sample_normal(&mut rng, rows * inputs), sample_normal(&mut rng, vocab_size * inputs));
        w.iter_mut().for_each(|w| *w *= spread / (inputs as f32).sqrt());
        // As in real models, one input is very large in a column where the token weights barely differ.
        x.iter_mut().step_by(inputs).for_each(|x| *x *= 100.0);
        w.iter_mut().step_by(inputs).for_each(|w| *w = *w / 100.0 + 1.0 / 64.0);
        let (x, w) = (Matrix::new(&x, rows, inputs), Matrix::new(&w, vocab_size, inputs));
        let bias = sample_normal(&mut rng, vocab_size);
        let bias = (vocab_size > 300).then_some(&bias[..]);
        let expected: Vec<Vec<f64>> = (0..rows).map(|row| log_softmax(x.row(row), w, bias)).collect();
        let best_of_first = (0..vocab_size).max_by(|&a, &b| expected[0][a].total_cmp(&expected[0][b])).unwrap();
        let mut banned = vec![best_of_first as u32, 3, 256, 9999];
        banned.sort_unstable();
        let counts: Vec<i32> = (0..rows).map(|row| (k - row % k) as i32).collect();
        let options = TopKOptions { bias, banned: &banned, counts: &counts };

        for (cpu, format) in list_cpus_and_formats() {
            let tolerance = match format {
                WeightFormat::F32 => 1e-5 * (1.0 + f64::from(spread)),
                WeightFormat::Bf16 | WeightFormat::Int16 => 0.02 * f64::from(spread),
                WeightFormat::Int8 => 0.04 + 0.002 * f64::from(spread),
            };
            let (ids, log_probs) = run_top_k(&mut create_context(cpu, 1), format, x, w, &options, k);
            for (row, expected) in expected.iter().enumerate() {
                let allowed = (0..vocab_size).filter(|&token| !banned.contains(&(token as u32)));
                let mut best: Vec<f64> = allowed.map(|token| expected[token]).collect();
                best.sort_by(|a, b| b.total_cmp(a));
                best.truncate(counts[row] as usize);
                for rank in 0..k {
                    let (id, log_prob) = (ids[row * k + rank], f64::from(log_probs[row * k + rank]));
                    let case =
                        format!("{cpu:?} {format:?} {vocab_size} tokens, row {row}, rank {rank}: {id} {log_prob}");
                    let Some(best) = best.get(rank) else {
                        assert_eq!((id, log_prob), (-1, f64::NEG_INFINITY), "{case}");
                        continue;
                    };
                    assert!(!banned.contains(&(id as u32)) && !ids[row * k..][..rank].contains(&id), "{case}");
                    assert!((log_prob - expected[id as usize]).abs() < tolerance, "{case}");
                    assert!((log_prob - best).abs() < tolerance, "{case}");
                }
            }
        }
    }
}

#[test]
fn top_k_is_invariant_to_batch_and_thread_count() {
    let mut rng = Rng::with_seed(8);
    let (rows, vocab_size, inputs) = (270, 1100, 128);
    let (x, w) = (sample_normal(&mut rng, rows * inputs), sample_normal(&mut rng, vocab_size * inputs));
    let (x, w) = (Matrix::new(&x, rows, inputs), Matrix::new(&w, vocab_size, inputs));
    let counts: Vec<i32> = (0..rows).map(|_| rng.i32(1..=3)).collect();
    for (cpu, format) in list_cpus_and_formats() {
        let run_from_row = |thread_count: usize, first: usize, k: usize| {
            let options = TopKOptions { bias: None, banned: &[5, 600], counts: &counts[first..] };
            let (ids, log_probs) =
                run_top_k(&mut create_context(cpu, thread_count), format, x.slice_rows(first..rows), w, &options, k);
            let entries = ids.into_iter().zip(to_bits(&log_probs)).enumerate();
            entries.filter(|(index, _)| index % k < 3).map(|(_, entry)| entry).collect::<Vec<_>>()
        };
        let all = run_from_row(1, 0, 3);
        for (thread_count, first, k) in [(3, 200, 3), (2, rows - 1, 8), (1, rows - 4, 3), (4, rows - 5, 4)] {
            assert_eq!(run_from_row(thread_count, first, k), all[3 * first..], "{cpu:?} {format:?}");
        }
    }
}

#[test]
fn requested_tokens_are_scored_for_short_and_full_lists() {
    let (mut rng, vocab_size, inputs) = (Rng::with_seed(11), 600, 64);
    let (x, w) = (sample_normal(&mut rng, 3 * inputs), sample_normal(&mut rng, vocab_size * inputs));
    let x: Vec<_> = x.iter().map(|x| x / 4.0).collect();
    let (x, w, all) =
        (Matrix::new(&x, 3, inputs), Matrix::new(&w, vocab_size, inputs), Vec::from_iter(0..vocab_size as u32));
    let lists: [&[u32]; 3] = [&[0, 255, 256, 599], &all, &[]];
    let mut expected = Vec::new();
    for (row, ids) in lists.iter().enumerate() {
        let log_probs = log_softmax(x.row(row), w, None);
        expected.extend(ids.iter().map(|&id| log_probs[id as usize]));
    }
    // In a row that requests all tokens, those too unlikely to be sampled keep their coarse-pass error. A higher
    // temperature leaves fewer of them.
    let cases = [(WeightFormat::F32, 1.0, f32::MIN), (WeightFormat::Int8, 1.0, -7.0), (WeightFormat::Int8, 3.0, -11.0)];
    for (cpu, (format, temperature, min_rescored_log_prob)) in
        list_cpus().into_iter().flat_map(|cpu| cases.map(|case| (cpu, case)))
    {
        let mut buffer = AlignedBuffer::default();
        let (output_layer, mut actual) = (pack_layer(cpu, format, w, &mut buffer), vec![f32::NAN; expected.len()]);
        let best = TopKOutput { k: 1, ids: &mut [0; 3], log_probs: &mut [0.0; 3] };
        let requested = RequestedTokens { token_ids: &lists, log_probs: &mut actual, log_normalizers: &mut [0.0; 3] };
        let rows = PerRowTopKOptions {
            bias: None,
            banned: &[&[], &[7], &[]],
            counts: &[1; 3],
            temperatures: &[temperature; 3],
        };
        select_top_k_per_row(&mut create_context(cpu, 2), x, output_layer, &rows, (best, requested));
        for (index, (&actual, expected)) in actual.iter().zip(&expected).enumerate() {
            let tolerance = match format {
                WeightFormat::Int8 if index < 4 || actual > min_rescored_log_prob => 0.04,
                WeightFormat::Int8 => 1.0,
                _ => 1e-5,
            };
            assert!(
                (f64::from(actual) - expected).abs() < tolerance,
                "{cpu:?} {format:?} {index}: {actual} {expected}"
            );
        }
    }
}

#[test]
fn top_k_is_exact_for_any_logit_distribution() {
    let (mut rng, vocab_size) = (Rng::with_seed(10), 1100);
    let (x, w) = ([0.0], vec![0.0; vocab_size]);
    // Thresholds are found by bisection, so these logits are very close, very far apart, tied, or strictly increasing.
    let noise = sample_normal(&mut rng, vocab_size);
    let biases: [&dyn Fn(usize) -> f32; 4] =
        [&|index| 1e-4 * noise[index], &|index| 1e3 * noise[index], &|index| noise[index].round(), &|index| {
            index as f32 / 7.0
        }];
    for (case, bias) in biases.iter().enumerate() {
        let (bias, mut best): (Vec<_>, Vec<_>) = (0..vocab_size).map(|index| (bias(index), index as i32)).unzip();
        best.sort_by(|&a, &b| bias[b as usize].partial_cmp(&bias[a as usize]).unwrap());
        for (cpu, k) in list_cpus().into_iter().flat_map(|cpu| [1, 6, 40, 300].map(|k| (cpu, k))) {
            let options = TopKOptions { bias: Some(&bias), banned: &[], counts: &[k as i32] };
            let (x, w) = (Matrix::new(&x, 1, 1), Matrix::new(&w, vocab_size, 1));
            assert_eq!(
                run_top_k(&mut create_context(cpu, 1), WeightFormat::F32, x, w, &options, k).0,
                best[..k],
                "{cpu:?} {case} {k}"
            );
        }
    }
}

#[test]
fn ties_prefer_lower_id_and_nan_rows_select_no_token() {
    let (vocab_size, inputs) = (900, 70);
    let w = sample_normal(&mut Rng::with_seed(9), vocab_size * inputs);
    let mut x = vec![0.0; 3 * inputs];
    (x[inputs], x[2 * inputs]) = (f32::NAN, f32::INFINITY);
    let mut bias = vec![0.0; vocab_size];
    bias[2] = f32::NEG_INFINITY;
    let options = TopKOptions { bias: Some(&bias), banned: &[1], counts: &[3; 3] };
    for (cpu, format) in list_cpus_and_formats() {
        let (x, w) = (Matrix::new(&x, 3, inputs), Matrix::new(&w, vocab_size, inputs));
        let (ids, log_probs) = run_top_k(&mut create_context(cpu, 3), format, x, w, &options, 3);
        assert_eq!(ids[..6], [0, 3, 4, -1, -1, -1], "{cpu:?} {format:?}");
        // Equal logits are the worst case for the coarse pass's approximate exponentials, whose errors then cannot
        // cancel.
        let tolerance = if format == WeightFormat::Int8 { 0.005 } else { 1e-6 };
        assert_close(&log_probs[..3], &[-899f64.ln(); 3], tolerance, (cpu, format));
        assert!(log_probs[6..].iter().all(|log_prob| !log_prob.is_finite()));
    }
}
