//! Each op's gradient against finite differences, and the CPU's kernels for it against the reference.

#[path = "gradients/elementwise.rs"]
mod elementwise;

use tolka_cpu::CpuBackend;
use tolka_graph::ops::*;
use tolka_graph::{
    Backward, Call, Carry, DType, Declaration, Dim, Graph, Inferred, InterpreterState, Op, Operands, Result, Source,
    Tensor, Type, Value, differentiate, interpret,
};
use tolka_runtime::{Batch, Learner, Step};

const FINITE_DIFFERENCE_STEP: f32 = 4e-3;
const KEY: u64 = 7;
/// The lengths of the sequences along `~a` and along `~b`.
const LENGTHS: [(&str, [usize; 4]); 2] = [("a", [3, 0, 18, 1]), ("b", [2, 4, 19, 0])];

/// A graph under construction, with a value for each input.
struct Case {
    graph: Graph,
    batch: Batch,
    tensors: Vec<Tensor>,
    rng: fastrand::Rng,
}

/// Reads dimensions such as `~a 4`.
fn parse_dims(text: &str) -> Vec<Dim> {
    let dim = |field: &str| match field.split_at(1) {
        ("~", name) => Dim::ragged(name),
        ("@", name) => Dim::Batch(name.into()),
        _ => field.parse().map_or_else(|_| Dim::symbolic(field), Dim::Fixed),
    };
    text.split_whitespace().map(dim).collect()
}

impl Case {
    fn add_input(&mut self, declaration: Declaration, tensor: Tensor) -> Value {
        self.batch.insert(&declaration.name, tensor.clone());
        self.tensors.push(tensor);
        self.graph.add(Source::Input(declaration.into())).unwrap().value()
    }

    /// Adds an input with values between -1 and 1, spaced from each other and from 0 so that a finite-difference step
    /// crosses no non-differentiable point.
    fn add_float_input(&mut self, ty: Type, trainable: bool) -> Value {
        let shape = self.batch.extents.resolve_shape(&ty).unwrap();
        let mut levels: Vec<_> = (0..100).map(|level| level as f32 / 50.0 - 0.99).collect();
        let tensor = Tensor::from_fn(shape, |index| {
            if index % levels.len() == 0 {
                self.rng.shuffle(&mut levels);
            }
            levels[index % levels.len()]
        });
        self.add_input(Declaration { trainable, ..Declaration::new(format!("x{}", self.tensors.len()), ty) }, tensor)
    }

    fn add_trainable(&mut self, shape: &str) -> Value {
        self.add_float_input(Type::new(DType::F32, parse_dims(shape)), true)
    }

    fn add_positive(&mut self, shape: &str) -> Result<Value> {
        let x = self.add_trainable(shape);
        self.graph.apply(Unary::Exp, &[x])
    }

    /// Ids from -1 to below `limit`.
    fn add_ids(&mut self, limit: i32) -> Value {
        let tensor = Tensor::from_fn([LENGTHS[0].1.iter().sum()], |index| index as i32 % (limit + 1) - 1);
        self.add_input(Declaration::new("ids", Type::new(DType::I32, parse_dims("~a"))), tensor)
    }

    fn add_key(&mut self) -> Value {
        self.add_input(
            Declaration::new(Dropout::KEY_INPUT_NAME, Type::new(DType::I64, [1])),
            Dropout::make_key_tensor(KEY),
        )
    }

    /// Applies `op` to new inputs.
    fn apply_op(&mut self, op: impl Op, shapes: &[&str]) -> Result<Vec<Value>> {
        let inputs: Vec<_> = shapes.iter().map(|shape| self.add_trainable(shape)).collect();
        self.graph.apply_all(op, &inputs, Vec::new())
    }

    fn interpret_graph(&self, graph: &Graph, tensors: &[Tensor]) -> Vec<Tensor> {
        interpret(graph, tensors, &self.batch.extents, &mut InterpreterState::default()).unwrap()
    }
}

/// Checks the gradients of a loss that is a random weighted sum of the results of `build`.
#[track_caller]
fn check_gradients(name: impl std::fmt::Debug, build: impl FnOnce(&mut Case) -> Result<Vec<Value>>) {
    let mut case =
        Case { graph: Graph::new(), batch: Batch::default(), tensors: Vec::new(), rng: fastrand::Rng::with_seed(1) };
    LENGTHS.iter().for_each(|&(name, lengths)| case.batch.extents.sequences_mut(name).set_lengths(lengths));
    [("n", 3), ("one", 1), ("longest", 19)].iter().for_each(|&(name, size)| case.batch.extents.set_size(name, size));
    let mut loss = case.graph.scalar(0.0);
    for result in build(&mut case).unwrap() {
        let loss_weights = case.add_float_input(case.graph.ty(result).clone(), false);
        let terms = case.graph.times(result, loss_weights).unwrap();
        loss = case.graph.sum_all(terms).and_then(|sum| case.graph.plus(loss, sum)).unwrap();
    }
    case.graph.output("loss", loss).unwrap();
    let trainable_inputs: Vec<_> =
        (0..case.tensors.len()).filter(|&input| case.graph.inputs()[input].0.trainable).collect();
    let expected = case.interpret_graph(&differentiate(&case.graph, "loss").unwrap(), &case.tensors);

    for (&input, gradient) in trainable_inputs.iter().zip(&expected[1..]) {
        let gradient = gradient.as_slice::<f32>();
        assert!(gradient.iter().any(|&slope| slope != 0.0), "{name:?}: input {input} has no gradient");
        for index in (0..6).map(|_| case.rng.usize(..gradient.len())).collect::<Vec<_>>() {
            let [above, below] = [FINITE_DIFFERENCE_STEP, -FINITE_DIFFERENCE_STEP].map(|step| {
                let mut tensors = case.tensors.clone();
                tensors[input].as_mut_slice::<f32>()[index] += step;
                case.interpret_graph(&case.graph, &tensors)[0].as_slice::<f32>()[0]
            });
            let (slope, noise) = (
                (above - below) / (2.0 * FINITE_DIFFERENCE_STEP),
                1e-3 + 4.0 * f32::EPSILON * above.abs() / FINITE_DIFFERENCE_STEP,
            );
            let error = (slope - gradient[index]).abs();
            assert!(
                error <= noise + 5e-3 * slope.abs(),
                "{name:?}: input {input} at {index}: {} is not {slope}",
                gradient[index]
            );
        }
    }

    let weights: Vec<_> = trainable_inputs.iter().map(|&input| case.tensors[input].clone()).collect();
    for backend in CpuBackend::detect_all() {
        let mut learner = Learner::new(&backend, [&case.graph, &Graph::new()], Precision::F32).unwrap();
        let (mut gradients, step) = (Vec::new(), Step { weights: &weights, batch: &case.batch, key: KEY });
        // The second run starts with the first run's values in its buffers.
        for _ in 0..2 {
            let mut reported = vec![None; weights.len()];
            let batch_loss = learner
                .gradients(&step, &mut gradients, |index, gradient| reported[index] = Some(gradient.clone()))
                .unwrap();
            assert!(reported.iter().flatten().eq(&gradients), "{name:?}: a gradient was reported before it was final");
            let actual = [Tensor::scalar(batch_loss.loss as f32)].into_iter().chain(gradients.clone());
            for (output, (actual, expected)) in actual.zip(&expected).enumerate() {
                for (actual, expected) in actual.as_slice::<f32>().iter().zip(expected.as_slice::<f32>()) {
                    assert!(
                        (actual - expected).abs() <= 1e-4 * (1.0 + expected.abs()),
                        "{name:?}: output {output}: {actual} is not {expected}"
                    );
                }
            }
        }
    }
}

#[test]
fn shape_op_and_reduction_gradients_are_correct() {
    check_gradients("concat", |case| case.apply_op(Concat { axis: 1 }, &["~a 2", "~a 3", "~a 1"]));
    check_gradients("overlapping slices", |case| {
        let (x, slices) = (case.add_trainable("4 9"), [(1, 5, 8), (1, 1, 3), (1, 2, 6), (0, 1, 2), (1, 3, 5)]);
        slices.into_iter().map(|(axis, start, end)| case.graph.apply(Slice::new(axis, start..end), &[x])).collect()
    });
    check_gradients("reshape", |case| case.apply_op(Reshape { dims: parse_dims("~a 6") }, &["~a 2 3"]));
    check_gradients("transpose", |case| case.apply_op(Transpose { order: vec![2, 0, 1] }, &["n 2 4"]));
    check_gradients("broadcast", |case| case.apply_op(Broadcast { dims: parse_dims("~a 2 3") }, &["2 1"]));
    check_gradients("sum", |case| case.apply_op(SumTo { dims: parse_dims("2 1") }, &["~a 2 3"]));
    check_gradients("relabel_batch", |case| case.apply_op(RelabelBatch { rows: Dim::Batch("b".into()) }, &["@a 3"]));
    check_gradients("segment_broadcast", |case| {
        let inputs = [case.add_trainable("@b 3"), case.add_ids(2)];
        case.graph.apply_all(SegmentBroadcast, &inputs, Vec::new())
    });
    check_gradients("a table that is read twice", |case| {
        let (table, ids) = (case.add_trainable("5 3"), case.add_ids(5));
        Ok(vec![case.graph.apply(Lookup, &[table, ids])?, table])
    });
    for (reduction, axis) in
        [Reduction::Sum, Reduction::Mean, Reduction::Max].into_iter().flat_map(|it| [(it, 0), (it, 1), (it, 2)])
    {
        check_gradients((reduction, axis), |case| case.apply_op(Reduce::new(reduction, axis), &["n 4 5"]));
    }
    for pooling in [Pooling::First, Pooling::Last, Pooling::Max, Pooling::Mean, Pooling::Sum] {
        check_gradients(pooling, |case| case.apply_op(Pool { pooling }, &["~a 3"]));
    }
}

#[test]
fn matmul_and_norm_gradients_are_correct() {
    for shapes in [["~a 5", "5 19"], ["n 2 5", "5 3"], ["n 2 5", "1 5 3"], ["2 5", "n 5 3"]] {
        check_gradients(shapes, |case| case.apply_op(MatMul, &shapes));
    }
    for (form, [a, b, sum]) in [
        (MatMulForm::Plain, ["~a 5", "5 3", "~a 3"]),
        (MatMulForm::Transposed, ["~a 5", "3 5", "~a 3"]),
        (MatMulForm::Outer, ["~a 5", "~a 3", "5 3"]),
    ] {
        check_gradients(form, |case| {
            case.apply_op(FusedMatMul { bias: true, add: true, ..FusedMatMul::new(form) }, &[a, b, "3", sum])
        });
    }
    let linear =
        Linear { bias: true, activation: Some(Activation::Tanh), combine: Some(Binary::Mul), ..Linear::default() };
    check_gradients("linear", |case| case.apply_op(linear, &["~a 5", "3 5", "3", "~a 3"]));
    check_gradients("layer norm", |case| case.apply_op(Norm { center: true, epsilon: 1e-3 }, &["~a 11", "11", "11"]));
    check_gradients("RMS norm", |case| case.apply_op(Norm { center: false, epsilon: 1e-3 }, &["~a 11", "11"]));
    check_gradients("log-softmax", |case| case.apply_op(LogSoftmax, &["~a 7"]));
}

#[test]
fn convolution_and_pooling_gradients_are_correct() {
    let axes = [WindowAxis { stride: 2, ..WindowAxis::new(3) }, WindowAxis::new(2)];
    let window = &Window { axes: axes.map(|axis| axis.padded(1)).into() };
    check_gradients("transposed convolution", |case| {
        let operands = [case.add_trainable("n 3 5 4"), case.add_trainable("4 3 3 2")];
        Ok(vec![case.graph.convolve_transposed(operands, window, &[6.into(), 4.into()], 2)?])
    });
    check_gradients("convolution", |case| {
        let (images, filters) = (case.add_trainable("n 5 4 2"), case.add_trainable("3 2 3 2"));
        Ok(vec![case.graph.convolve(images, filters, window)?])
    });
    check_gradients("max pooling", |case| {
        let images = case.add_trainable("n 4 4 2");
        Ok(vec![case.graph.max_pool(images, window)?])
    });
    check_gradients("im2col", |case| case.apply_op(SequenceIm2Col { before: 2, after: 1, stride: 1 }, &["~a 3"]));
    check_gradients("strided im2col", |case| {
        case.batch.extents.derive_thinned(&Dim::thinned("a", 2))?;
        case.apply_op(SequenceIm2Col { before: 0, after: 2, stride: 2 }, &["~a 3"])
    });
}

#[test]
fn cross_entropy_gradient_is_correct() {
    for (smoothing, is_weighted, is_fused) in [(0.0, false, false), (0.2, true, true)] {
        check_gradients((smoothing, is_weighted), |case| {
            let logits =
                if is_fused { case.apply_op(MatMul, &["~a 3", "3 70"])?[0] } else { case.add_trainable("~a 5") };
            let mut inputs = vec![logits, case.add_ids(5)];
            inputs.extend(is_weighted.then(|| case.add_float_input(Type::new(DType::F32, parse_dims("~a")), false)));
            Ok(case.graph.apply_all(CrossEntropy { label_smoothing: smoothing }, &inputs, Vec::new())?[..2].to_vec())
        });
    }
}

#[test]
fn attention_gradients_are_correct() {
    let attention = |causal| Attention { head_count: 4, scale: 0.7, causal };
    check_gradients("cross-attention", |case| case.apply_op(attention(false), &["~a 12", "~b 12", "~b 12"]));
    check_gradients("causal, with shared keys and a bias", |case| {
        case.apply_op(attention(true), &["~a 12", "~a 6", "~a 6", "5 4"])
    });
    check_gradients("with dropout", |case| {
        let inputs = [
            case.add_trainable("~a 8"),
            case.add_trainable("~a 8"),
            case.add_trainable("~a 8"),
            case.add_trainable("5 4"),
            case.add_key(),
        ];
        let dropout = Dropout { rate: 0.4, stream: 1 };
        case.graph.apply_all(DropoutAttention { attention: attention(false), dropout }, &inputs, Vec::new())
    });
    let longest = Dim::symbolic("longest");
    check_gradients("weights", |case| {
        case.apply_op(
            AttentionWeights { attention: attention(false), head_count: 2, max_key_count: longest.clone() },
            &["~a 8", "~b 8"],
        )
    });
    for weights in [None, Some(longest)] {
        check_gradients("additive", |case| {
            case.apply_op(AdditiveAttention { weights }, &["~a 9", "~b 9", "~b 3", "9"])
        });
    }
}

#[test]
fn ragged_scan_with_attention_gradient_is_correct() {
    for reverse in [false, true] {
        check_gradients(reverse, |case| {
            let [x, initial, matrix, bias, scale, keys, vector] =
                ["~a 3", "@a 3", "3 3", "3", "3", "~b 3", "3"].map(|shape| case.add_trainable(shape));
            let graph = &mut case.graph;
            let previous = graph.previous_state(&Dim::ragged("a"), 3)?;
            let matmul = graph.matmul(previous, matrix)?;
            let sums = graph.plus(matmul, x)?;
            let query = graph.apply(Norm { center: false, epsilon: 1.0 }, &[sums, scale, bias])?;
            let attended = graph.apply(AdditiveAttention::default(), &[query, keys, keys, vector])?;
            let projected = graph.matmul(attended, matrix)?;
            let sums = graph.plus(projected, query)?;
            let next = graph.apply(Activation::Tanh, &[sums])?;
            graph.recur(&[Carry { initial, previous, next }], &[next, attended], reverse)
        });
    }
}

#[test]
fn dense_scan_gradient_is_correct() {
    // With only the final state in the loss, the backward scan has no gradient to scan over.
    for results in [1, 2] {
        check_gradients(results, |case| {
            let (shapes, mut body) = (["2 3", "2 3", "3 3", "3"], Graph::new());
            let [state, x, matrix, gain] = std::array::from_fn(|index| {
                body.input(&format!("in{index}"), Type::new(DType::F32, parse_dims(shapes[index]))).unwrap()
            });
            let (matmul, scaled) = (body.matmul(state, matrix)?, body.times(x, gain)?);
            let sums = body.plus(matmul, scaled)?;
            let next = body.apply(Activation::Tanh, &[sums])?;
            body.output("next", next)?;
            body.output("sums", sums)?;
            let inputs = ["2 3", "n 2 3", "3 3", "3"].map(|shape| case.add_trainable(shape));
            Ok(case.graph.apply_all(Scan { state_count: 1, scanned_count: 1, reverse: false }, &inputs, vec![body])?
                [..results]
                .to_vec())
        });
    }
}

/// A user-defined op.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
struct Square;

impl Op for Square {
    const NAME: &str = "square";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        operands.exactly().map(|[x]| vec![x.clone()])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::from_fn(call.result_shape()?, |index| call.inputs[0].as_slice::<f32>()[index].powi(2))])
    }

    fn gradient(&self, back: &mut Backward<'_>) -> Result<()> {
        let (dy, twice) = (back.gradient()?, back.graph.plus(back.inputs[0], back.inputs[0])?);
        back.accumulate_results(Binary::Mul, &[dy, twice])
    }
}

#[test]
fn custom_op_gradient_is_correct() {
    check_gradients("square", |case| case.apply_op(Square, &["n 2"]));
}

#[test]
fn differentiate_reports_op_without_gradient() {
    let mut graph = Graph::new();
    let declaration = Declaration { trainable: true, ..Declaration::new("x", Type::new(DType::F32, [2])) };
    let x = graph.add(Source::Input(declaration.into())).unwrap().value();
    let gradient = graph.apply(ActivationGradient { activation: Activation::Tanh }, &[x, x]).unwrap();
    graph.sum_all(gradient).and_then(|loss| graph.output("loss", loss)).unwrap();
    let error = differentiate(&graph, "loss").unwrap_err().to_string();
    assert_eq!(error, "activation_gradient failed: it has neither a gradient nor a decomposition");
}

#[test]
fn dropout_masks_match_rate_and_are_independent() {
    let kept = |key, stream| {
        let mask = Dropout { rate: 0.25, stream }.make_mask(&Dropout::make_key_tensor(key));
        (0..40_000).map(move |index| mask.compute_multiplier(index) > 0.0)
    };
    let assert_fraction =
        |count: usize, fraction: f64| assert!((count as f64 / 40_000.0 - fraction).abs() < 0.01, "{count}");
    assert_fraction(kept(1, 1).filter(|&kept| kept).count(), 0.75);
    for (key, stream, shift) in [(2, 1, 0), (1, 2, 0), (1, 1, 1), (1, 1, 256)] {
        assert_fraction(kept(1, 1).zip(kept(key, stream).skip(shift)).filter(|&(a, b)| a && b).count(), 0.75 * 0.75);
    }
}
