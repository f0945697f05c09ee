//! The LSTM op against PyTorch, whose results `scripts/fixtures/lstm.py` records.

use serde::Deserialize;
use tolka_graph::ops::{Dropout, Lstm, LstmBuilder, LstmOutputs, Precision};
use tolka_graph::{DType, Declaration, Dim, Graph, Registry, Result, Source, Tensor, Type, Value, differentiate, text};

use super::*;

#[derive(Deserialize)]
struct Case {
    op: Lstm,
    shapes: Vec<Vec<usize>>,
    results: Vec<Vec<f32>>,
    gradients: Vec<Vec<f32>>,
}

impl Case {
    fn load_all() -> Vec<Self> {
        serde_json::from_str(include_str!("lstm.json")).unwrap()
    }

    fn build_inputs(&self) -> Vec<Tensor> {
        self.shapes.iter().enumerate().map(|(index, shape)| generate_pattern(index, shape)).collect()
    }
}

fn add_trainable(graph: &mut Graph, name: &str, tensor: &Tensor) -> Result<Value> {
    let declaration = Declaration { name: name.into(), ty: Type::from_tensor(tensor), layout: None, trainable: true };
    Ok(graph.add(Source::Input(declaration.into()))?.value())
}

fn add_sequence_input(graph: &mut Graph, width: usize) -> Result<Value> {
    graph.input("x", Type::new(DType::F32, [Dim::symbolic("steps"), Dim::symbolic("batch"), width.into()]))
}

fn add_outputs(graph: &mut Graph, LstmOutputs { output, hidden, cell }: LstmOutputs) -> Result<()> {
    [("output", output), ("hidden", hidden), ("cell", cell)]
        .iter()
        .try_for_each(|it| graph.output(it.0, it.1).map(drop))
}

fn lower_for_training(graph: &Graph) -> Graph {
    CpuBackend::detect().unwrap().lower_for_training(graph, Precision::F32).unwrap()
}

#[test]
fn values_match_pytorch() -> Result<()> {
    for case in Case::load_all() {
        let (mut graph, tensors) = (Graph::new(), case.build_inputs());
        let mut inputs = vec![graph.input("x", Type::from_tensor(&tensors[0]).with_dim(0, Dim::symbolic("steps")))?];
        inputs.extend(tensors[1..].iter().map(|tensor| graph.constant("", tensor.clone())));
        let results = graph.apply_all(case.op, &inputs, Vec::new())?;
        add_outputs(&mut graph, LstmOutputs { output: results[0], hidden: results[1], cell: results[2] })?;

        let mut constants = Vec::new();
        let saved = text::parse(&text::print(&graph, &mut constants), &constants, &Registry::builtin()).unwrap();
        for outputs in
            [run_reference(&saved, &tensors[..1]), run_lowered(&lower_graph(&graph, Precision::F32), &tensors[..1])]
        {
            outputs
                .iter()
                .zip(&case.results)
                .for_each(|(actual, expected)| assert_close(actual, expected, 2e-6, case.op));
        }
    }
    Ok(())
}

#[test]
fn gradients_match_pytorch() -> Result<()> {
    for case in Case::load_all() {
        let (mut graph, tensors) = (Graph::new(), case.build_inputs());
        let inputs =
            tensors.iter().enumerate().map(|(index, tensor)| add_trainable(&mut graph, &format!("in{index}"), tensor));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let mut builder = LstmBuilder::new(inputs[1], inputs[2])
            .bidirectional(case.op.bidirectional)
            .state(inputs[4], inputs[5])
            .zoneout_cell(case.op.zoneout_cell)
            .zoneout_hidden(case.op.zoneout_hidden);
        builder = if case.op.has_bias { builder.bias(inputs[3]) } else { builder };
        builder = inputs.get(6).map_or(builder, |&weights| builder.projection(weights));
        let LstmOutputs { output, hidden, cell } = builder.build(&mut graph, inputs[0])?;
        let mut loss = None;
        for (index, result) in (7..).zip([output, hidden, cell]) {
            let loss_weights = graph.constant("", generate_pattern(index, &graph.ty(result).fixed_shape().unwrap()));
            let terms = graph.times(result, loss_weights)?;
            let total = graph.sum_all(terms)?;
            loss = Some(graph.add_optional(total, loss)?);
        }
        graph.output("loss", loss.unwrap())?;

        let graph = differentiate(&graph, "loss")?;
        for outputs in [run_reference(&graph, &tensors), run_lowered(&lower_for_training(&graph), &tensors)] {
            assert_eq!(outputs.len(), 1 + case.gradients.len());
            for (input, (actual, expected)) in outputs[1..].iter().zip(&case.gradients).enumerate() {
                assert_close(actual, expected, 2e-6, (input, case.op));
            }
        }
    }
    Ok(())
}

/// Two layers of 64 with random weights, on `f32[steps, batch, width]`.
fn build_stack(directions: usize, configure: impl Fn(&mut Graph, LstmBuilder) -> LstmBuilder) -> Result<Graph> {
    let (mut graph, slots, width) = (Graph::new(), 2 * directions, 64 * directions);
    let x = add_sequence_input(&mut graph, width)?;
    let [input_weights, recurrent_weights, bias] =
        [(1, &[slots, 256, width][..]), (2, &[slots, 256, 64]), (3, &[slots, 512])]
            .map(|(seed, shape)| graph.constant("", generate_random_tensor(seed, shape, 0.125)));
    let builder = LstmBuilder::new(input_weights, recurrent_weights).bias(bias).bidirectional(directions == 2);
    let outputs = configure(&mut graph, builder).build(&mut graph, x)?;
    add_outputs(&mut graph, outputs)?;
    Ok(graph)
}

#[test]
fn bidirectional_lstm_is_parallelized_and_matches_reference() -> Result<()> {
    let (graph, x) = (build_stack(2, |_, builder| builder)?, generate_random_tensor(4, &[5, 3, 128], 1.0));
    let expected = run_reference(&graph, std::slice::from_ref(&x));
    for (precision, tolerance) in [(Precision::F32, 2e-6), (Precision::Bf16, 2e-3), (Precision::Int8, 2e-2)] {
        let lowered = lower_graph(&graph, precision);
        let compute_ops = ["cpu.branches", "scan", "linear", "lstm"];
        let compute_ops: Vec<_> =
            list_op_names(&lowered).into_iter().filter(|name| compute_ops.contains(name)).collect();
        assert_eq!(compute_ops, ["cpu.branches"; 2]);
        let actual = run_lowered(&lowered, std::slice::from_ref(&x));
        actual.iter().zip(&expected).for_each(|(actual, it)| assert_close(actual, it.as_slice(), tolerance, precision));

        // A batch of one sequence uses another kernel, which must give bit-identical results.
        let first_rows = |tensor: &Tensor| -> Vec<f32> {
            tensor.as_slice::<f32>().chunks(3 * 128).flat_map(|step| &step[..128]).copied().collect()
        };
        assert_eq!(
            run_lowered(&lowered, &[Tensor::new([5, 1, 128], first_rows(&x))])[0].as_slice::<f32>(),
            first_rows(&actual[0])
        );
    }
    Ok(())
}

#[test]
fn empty_sequence_preserves_states() -> Result<()> {
    let lowered = lower_graph(&build_stack(2, |_, builder| builder)?, Precision::F32);
    let outputs = run_lowered(&lowered, &[Tensor::zeros(DType::F32, [0, 2, 128])]);
    assert_eq!(outputs[0].shape(), [0, 2, 128]);
    assert_eq!(outputs[2], Tensor::zeros(DType::F32, [4, 2, 64]));
    assert_eq!(run_lowered(&lowered, &[Tensor::zeros(DType::F32, [3, 0, 128])])[0].shape(), [3, 0, 128]);
    Ok(())
}

/// Returns the output, final hidden state and final cell state of one step of 16 sequences, in training with `key` or
/// else in inference.
fn run_one_step(key: Option<u64>, configure: impl Fn(LstmBuilder) -> LstmBuilder) -> Vec<Tensor> {
    let graph = build_stack(1, |graph, builder| match key {
        Some(key) => configure(builder).training(graph.constant("", Dropout::make_key_tensor(key)), 5),
        None => configure(builder),
    });
    run_lowered(&lower_for_training(&graph.unwrap()), &[generate_random_tensor(4, &[1, 16, 64], 1.0)])
}

#[test]
fn training_zoneout_keeps_elements_at_configured_rate() {
    let baseline = run_one_step(None, |builder| builder);
    let [hidden, cell] = [LstmBuilder::zoneout_hidden, LstmBuilder::zoneout_cell];
    let mut masks = Vec::new();
    for (state, set) in [(1, hidden), (2, cell)] {
        let actual = run_one_step(Some(1), |builder| set(builder, 0.25));
        assert_eq!([&actual[0], &actual[3 - state]], [&baseline[0], &baseline[3 - state]]);
        // The states start at zero.
        let pairs = actual[state].as_slice::<f32>().iter().zip(baseline[state].as_slice::<f32>());
        assert!(pairs.clone().all(|(actual, new)| *actual == 0.0 || actual == new));
        masks.push(pairs.map(|(actual, _)| *actual == 0.0).collect::<Vec<_>>());
        let kept = masks[state - 1].iter().filter(|&&kept| kept).count();
        assert!((430..600).contains(&kept), "{kept} of 2048");

        assert_ne!(actual, run_one_step(Some(2), |builder| set(builder, 0.25)));
        assert_eq!(run_one_step(Some(1), |builder| set(builder, 1.0))[state].as_slice::<f32>(), [0.0; 2048]);
    }
    assert_ne!(masks[0], masks[1]);
    assert_ne!(masks[0][..1024], masks[0][1024..]);
}

#[test]
fn dropout_applies_between_layers_in_training_only() -> Result<()> {
    let baseline = run_one_step(None, |builder| builder);
    assert_eq!(run_one_step(None, |builder| builder.dropout(0.5)), baseline);
    for rate in [0.5, 1.0] {
        // The same model as two single-layer ops, with dropout between them on the second layer's first random stream.
        let mut graph = Graph::new();
        let mut x = add_sequence_input(&mut graph, 64)?;
        let stacked = [(1, &[2, 256, 64][..]), (2, &[2, 256, 64]), (3, &[2, 512])];
        let stacked = stacked.map(|(seed, shape)| graph.constant("", generate_random_tensor(seed, shape, 0.125)));
        for layer in 0..2 {
            let slice = tolka_graph::ops::Slice::new(0, layer..layer + 1);
            let [input_weights, recurrent_weights, bias] =
                stacked.map(|stacked_weights| graph.apply(slice.clone(), &[stacked_weights]).unwrap());
            let [key, zero] =
                [Dropout::make_key_tensor(1), Tensor::scalar(0.0_f32)].map(|tensor| graph.constant("", tensor));
            let input = match layer {
                0 => x,
                _ if rate == 1.0 => graph.times(x, zero)?,
                _ => graph.apply(Dropout { rate, stream: 5 + 3 }, &[x, key])?,
            };
            x = LstmBuilder::new(input_weights, recurrent_weights).bias(bias).build(&mut graph, input)?.output;
        }
        graph.output("y", x)?;
        let actual = run_one_step(Some(1), |builder| builder.dropout(rate));
        assert_ne!(actual[0], baseline[0]);
        assert_close(
            &actual[0],
            run_reference(&graph, &[generate_random_tensor(4, &[1, 16, 64], 1.0)])[0].as_slice(),
            2e-6,
            rate,
        );
    }
    Ok(())
}

#[test]
fn dropout_and_zoneout_gradients_match_finite_differences() -> Result<()> {
    let (mut graph, mut weights) = (Graph::new(), generate_random_tensor(1, &[4, 12, 3], 0.8));
    let recurrent = add_trainable(&mut graph, "recurrent", &weights)?;
    let [x, input_weights, key] = [
        generate_random_tensor(2, &[4, 2, 6], 1.0),
        generate_random_tensor(3, &[4, 12, 6], 0.8),
        Dropout::make_key_tensor(7),
    ]
    .map(|it| graph.constant("", it));
    let builder = LstmBuilder::new(input_weights, recurrent).bidirectional(true).training(key, 0);
    let output = builder.dropout(0.3).zoneout_cell(0.4).zoneout_hidden(0.2).build(&mut graph, x)?.output;
    let loss = graph.sum_all(output)?;
    graph.output("loss", loss)?;
    let gradient =
        run_lowered(&lower_for_training(&differentiate(&graph, "loss")?), std::slice::from_ref(&weights)).remove(1);

    let (direction, step) = (generate_random_tensor(5, weights.shape(), 1.0), 0.005);
    let slope: f32 = gradient.as_slice::<f32>().iter().zip(direction.as_slice::<f32>()).map(|(a, b)| a * b).sum();
    let [loss_above, loss_below] = [step, -2.0 * step].map(|delta| {
        weights.as_mut_slice::<f32>().iter_mut().zip(direction.as_slice::<f32>()).for_each(|(w, d)| *w += delta * d);
        run_reference(&graph, std::slice::from_ref(&weights))[0].as_slice::<f32>()[0]
    });
    let measured = (loss_above - loss_below) / (2.0 * step);
    assert!(slope.abs() > 0.01 && (slope - measured).abs() < 1e-3, "{slope} is not {measured}");
    Ok(())
}

#[test]
fn builder_reports_invalid_parameters() {
    let get_error =
        |configure: &dyn Fn(&mut Graph, LstmBuilder) -> LstmBuilder| build_stack(1, configure).unwrap_err().to_string();
    let zeros = |graph: &mut Graph, shape: &[usize]| graph.constant("", Tensor::zeros(DType::F32, shape));
    for (message, expected) in [
        (get_error(&|_, builder| builder.dropout(f32::NAN)), "dropout is NaN, not from 0 to 1"),
        (get_error(&|_, builder| builder.zoneout_cell(1.5)), "zoneout_cell is 1.5"),
        (get_error(&|graph, builder| builder.bias(zeros(graph, &[2, 256]))), "the bias must be f32[2, 512]"),
        (get_error(&|graph, builder| builder.projection(zeros(graph, &[2, 64, 64]))), "below the hidden size, 64"),
        (get_error(&|graph, builder| builder.training(zeros(graph, &[1]), 0)), "the key must be i64[1]"),
        (get_error(&|graph, _| LstmBuilder::new(zeros(graph, &[8]), zeros(graph, &[8, 2]))), "rank 3"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
}
