//! `Scan` against plain loops.

mod common;

use common::{assert_close, create_ramp};
use tolka_graph::{Extents, InterpreterState, Registry, Sequences, Tensor, interpret, text};

const WIDTH: usize = 3;

/// Returns the text of an RNN, `h = tanh(h · w + x)`, that also outputs each `h`. `states`, `scanned_dims` and `step`
/// are the leading dimensions of the state, the scanned input and the body's inputs.
fn format_rnn(states: &str, scanned_dims: &str, step: &str, reverse: bool) -> String {
    format!(
        r#"tolka graph 1 {{
          %h = input "h" : f32[{states}, 3]
          %x = input "x" : f32[{scanned_dims}, 3]
          %w = input "w" : f32[3, 3]
          %scan = scan(%h, %x, %w) {{state_count = 1, scanned_count = 1, reverse = {reverse}}} body {{
            %h = input "h" : f32[{step}, 3]
            %x = input "x" : f32[{step}, 3]
            %w = input "w" : f32[3, 3]
            %product = matmul(%h, %w)
            %sum = binary(%product, %x) {{kind = "add"}}
            %next = activation(%sum) {{kind = "tanh"}}
            output "next" = %next
            output "y" = %next
          }}
          output "last" = %scan
          output "all" = %scan.1
        }}"#
    )
}

fn run_graph(source: &str, inputs: &[Tensor], ragged: &[(&str, &[usize])]) -> tolka_graph::Result<Vec<Tensor>> {
    let mut extents = Extents::default();
    for &(name, lengths) in ragged {
        *extents.sequences_mut(name) = Sequences::from_lengths(lengths.iter().copied());
    }
    interpret(
        &text::parse(source, &[], &Registry::builtin()).unwrap(),
        inputs,
        &extents,
        &mut InterpreterState::default(),
    )
}

/// Computes the final states and all outputs with plain loops. Each sequence is a list of row indices into `x`.
fn compute_reference([h, x, w]: &[Tensor; 3], sequences: &[Vec<usize>], reverse: bool) -> [Vec<f64>; 2] {
    let [mut h, x, w] =
        [h, x, w].map(|tensor| tensor.as_slice::<f32>().iter().map(|&v| v.into()).collect::<Vec<f64>>());
    let mut y = vec![0.0; x.len()];
    for (h, rows) in h.chunks_mut(WIDTH).zip(sequences) {
        for step in 0..rows.len() {
            let row = WIDTH * rows[if reverse { rows.len() - 1 - step } else { step }];
            for j in 0..WIDTH {
                y[row + j] = ((0..WIDTH).map(|i| h[i] * w[i * WIDTH + j]).sum::<f64>() + x[row + j]).tanh();
            }
            h.copy_from_slice(&y[row..][..WIDTH]);
        }
    }
    [h, y]
}

#[test]
fn dense_scans_match_loops() {
    for (scanned_dims, steps) in [("4, 2", 4), ("time, 2", 5), ("time, 2", 0)] {
        for reverse in [false, true] {
            let inputs =
                [create_ramp(0, [2, WIDTH]), create_ramp(1, [steps, 2, WIDTH]), create_ramp(2, [WIDTH, WIDTH])];
            let results = run_graph(&format_rnn("2", scanned_dims, "2", reverse), &inputs, &[]).unwrap();
            let sequences = [0, 1].map(|sequence| (0..steps).map(|step| 2 * step + sequence).collect());
            let [last, all] = compute_reference(&inputs, &sequences, reverse);
            assert_close(&results[0], &[2, WIDTH], &last);
            assert_close(&results[1], &[steps, 2, WIDTH], &all);
        }
    }
}

#[test]
fn ragged_scans_start_each_sequence_from_its_own_state() {
    let inputs = [create_ramp(0, [4, WIDTH]), create_ramp(1, [7, WIDTH]), create_ramp(2, [WIDTH, WIDTH])];
    for reverse in [false, true] {
        let source = format_rnn("batch", "~t", "~step", reverse);
        let results = run_graph(&source, &inputs, &[("t", &[2, 0, 4, 1])]).unwrap();
        let [last, all] = compute_reference(&inputs, &[vec![0, 1], vec![], vec![2, 3, 4, 5], vec![6]], reverse);
        assert_close(&results[0], &[4, WIDTH], &last);
        assert_close(&results[1], &[7, WIDTH], &all);

        let error = run_graph(&source, &inputs, &[("t", &[3, 4])]).unwrap_err();
        assert!(error.to_string().contains("4 rows for 2 sequences"), "{error}");
    }
}

#[test]
fn body_attends_only_to_matching_sequence_of_captured_value() {
    let source = r#"tolka graph 1 {
      %x = input "x" : f32[~t, 1]
      %source = input "source" : f32[~s, 1]
      %scan = scan(%x, %source) {state_count = 0, scanned_count = 1, reverse = false} body {
        %x = input "x" : f32[~step, 1]
        %source = input "source" : f32[~s, 1]
        %mean = attention(%x, %source, %source) {head_count = 1, scale = 0.0, causal = false}
        output "mean" = %mean
      }
      output "means" = %scan
    }"#;
    let inputs = [create_ramp(0, [3, 1]), Tensor::new([4, 1], [1.0_f32, 3.0, 10.0, 20.0])];
    let results = run_graph(source, &inputs, &[("t", &[1, 2]), ("s", &[2, 2])]).unwrap();
    assert_close(&results[0], &[3, 1], &[2.0, 15.0, 15.0]);
}

#[test]
fn scan_rejects_body_that_mismatches_operands() {
    let ragged = format_rnn("batch", "~t", "~step", false);
    let transposed = "%flipped = transpose(%next) {order = [1, 0]}\n output \"y\" = %flipped";
    for (source, reason) in [
        (format_rnn("2", "4, 2", "1", false), "the body must take (f32[2, 3], f32[2, 3], f32[3, 3])"),
        (format_rnn("2", "~t", "1", false), "must take ragged rows"),
        (format_rnn("2", "^t", "~step", false), "a history cannot be scanned"),
        (format_rnn("~t", "~t", "~step", false), "a row for each sequence"),
        (format_rnn("2", "~t", "~t", false), "also used outside"),
        (ragged.replace("scanned_count = 1", "scanned_count = 0"), "a dimension to scan"),
        (ragged.replace("scanned_count = 1", "scanned_count = 2"), "must start with ~t"),
        (ragged.replace("state_count = 1", "state_count = 4"), "too few inputs"),
        (ragged.replace(r#""next" = %next"#, r#""next" = %w"#), "must first return (f32[~step, 3])"),
        (ragged.replace(r#"output "y" = %next"#, transposed), "lacks a row for each token"),
    ] {
        let error = text::parse(&source, &[], &Registry::builtin()).unwrap_err();
        assert!(error.reason.contains(reason), "{error}");
    }
}
