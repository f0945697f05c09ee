//! Graphs of each op together with its gradient, which the GPU tests run and the NVRTC test compiles.

use tolka_graph::ops::Precision::F32;
use tolka_graph::ops::*;
use tolka_graph::{Carry, DType, Declaration, Dim, Graph, Op, Source, Sweep, Type, Value, differentiate};

/// Differentiated graphs, each with its matmul precision.
pub type GradientCases = Vec<(Precision, Graph)>;
type BuildResult = tolka_graph::Result<Vec<Value>>;

/// A graph under construction. An input is `ids`, a dropout `key`, or the dimensions of an f32 tensor.
struct Case(Graph);

/// Parses dimensions such as `~a 4`: `~a` is the total token count of the ragged batch `a`, `@a` is its sequence count,
/// and any other name is a symbolic size.
fn parse_dims(text: &str) -> Vec<Dim> {
    let dim = |field: &str| match (field.parse(), field.strip_prefix('~'), field.strip_prefix('@')) {
        (Ok(size), ..) => Dim::Fixed(size),
        (_, Some(name), _) => Dim::ragged(name),
        (.., Some(name)) => Dim::Batch(name.into()),
        _ => Dim::symbolic(field),
    };
    text.split_whitespace().map(dim).collect()
}

impl Case {
    fn add_input(&mut self, text: &str) -> Value {
        let ty = match text {
            "ids" => Type::new(DType::I32, parse_dims("~a")),
            "key" => Type::new(DType::I64, [1]),
            _ => Type::new(DType::F32, parse_dims(text)),
        };
        let name = format!("x{}", self.0.inputs().len());
        let declaration = Declaration { trainable: ty.dtype.is_float(), ..Declaration::new(name, ty) };
        self.0.add(Source::Input(declaration.into())).unwrap().value()
    }

    fn apply_op(&mut self, op: impl Op, inputs: &[&str]) -> BuildResult {
        let inputs = Vec::from_iter(inputs.iter().map(|text| self.add_input(text)));
        self.0.apply_all(op, &inputs, Vec::new())
    }

    /// Adds rows of `width` that are the result of a matmul, and are therefore stored in its precision.
    fn add_projection(&mut self, dim_name: &str, width: usize) -> Value {
        self.apply_op(MatMul, &[&format!("{dim_name} 2"), &format!("2 {width}")]).unwrap()[0]
    }
}

/// Adds a graph that outputs the results of `build`, and the gradients of their weighted sum.
fn add_case(cases: &mut GradientCases, precision: Precision, build: impl FnOnce(&mut Case) -> BuildResult) {
    let mut case = Case(Graph::new());
    let (results, Case(mut graph)) = (build(&mut case).unwrap(), case);
    let mut loss = graph.scalar(0.0);
    for (index, result) in results.into_iter().enumerate() {
        let loss_weights = graph.input(&format!("factors{index}"), graph.ty(result).clone()).unwrap();
        let sum = graph.times(result, loss_weights).and_then(|terms| graph.sum_all(terms)).unwrap();
        loss = graph.plus(loss, sum).unwrap();
        graph.output(&format!("y{index}"), result).unwrap();
    }
    graph.output("loss", loss).unwrap();
    let mut graph = differentiate(&graph, "loss").unwrap();
    // The terms of the loss cancel, so its magnitude gives no scale for a relative tolerance.
    graph.take_output("loss").unwrap();
    cases.push((precision, graph));
}

/// Builds all `cases` in one graph, and concatenates their results.
fn build_all<T>(cases: impl IntoIterator<Item = T>, build: impl FnMut(T) -> BuildResult) -> BuildResult {
    Ok(cases.into_iter().map(build).collect::<tolka_graph::Result<Vec<_>>>()?.concat())
}

pub fn add_elementwise_cases(cases: &mut GradientCases) {
    use Activation::*;
    add_case(cases, F32, |case| {
        build_all([Relu, Swish, Gelu, GeluTanh, GeluSigmoid, Sigmoid, Tanh], |op| case.apply_op(op, &["~a 5"]))
    });
    let shapes = [["~a 8", "~a 1"], ["", "n 2"], ["n 1 2", "4 1"], ["~a max_key_count", "~a 1"]];
    add_case(cases, F32, |case| build_all(shapes, |shapes| case.apply_op(Binary::Mul, &shapes)));
    add_case(cases, F32, |case| {
        build_all(["~a 12", "3 n"], |x| case.apply_op(Dropout { rate: 0.3, stream: 2 }, &[x, "key"]))
    });
}

pub fn add_shape_and_reduction_cases(cases: &mut GradientCases) {
    add_case(cases, F32, |case| {
        let ops = [
            case.apply_op(Concat { axis: 1 }, &["~a 2", "~a 3", "~a 1"]),
            case.apply_op(Slice::new(0, 1..3), &["4 9"]),
            case.apply_op(Slice::new(1, 1..3), &["~a 9"]),
            case.apply_op(Reshape { dims: parse_dims("~a 6") }, &["~a 2 3"]),
            case.apply_op(Transpose { order: vec![2, 0, 1] }, &["n 2 4"]),
            case.apply_op(Broadcast { dims: parse_dims("~a 2 3") }, &["2 1"]),
            case.apply_op(RelabelBatch { rows: Dim::Batch("b".into()) }, &["@a 3"]),
            case.apply_op(SegmentBroadcast, &["@b 3", "ids"]),
            case.apply_op(Lookup, &["5 3", "ids"]),
            case.apply_op(IdentityMatrix { size: Dim::symbolic("n") }, &[]),
            case.apply_op(MatMul, &["n 2 5", "1 5 3"]),
            case.apply_op(LogSoftmax, &["~a 70"]),
        ];
        build_all(ops, |results| results)
    });
    let reductions = [(Reduction::Sum, 0), (Reduction::Mean, 2), (Reduction::Max, 1)];
    add_case(cases, F32, |case| {
        build_all(reductions, |(reduction, axis)| case.apply_op(Reduce::new(reduction, axis), &["n 4 50"]))
    });
}

pub fn add_pooling_and_im2col_cases(cases: &mut GradientCases) {
    use Pooling::*;
    add_case(cases, F32, |case| {
        build_all([First, Last, Max, Mean, Sum], |pooling| case.apply_op(Pool { pooling }, &["~a 3"]))
    });
    add_case(cases, F32, |case| {
        build_all([(2, 1), (0, 2)], |(before, stride)| {
            case.apply_op(SequenceIm2Col { before, after: 2, stride }, &["~a 3"])
        })
    });
    let uneven = WindowAxis { size: 3, stride: 2, dilation: 2, before: 1, after: 2 };
    let window = Window { axes: vec![uneven, WindowAxis::new(2).padded(1)] };
    add_case(cases, F32, |case| case.apply_op(Im2Col { window, pad_value: 0.5 }, &["n 7 4 2"]));
}

pub fn add_matmul_norm_and_loss_cases(cases: &mut GradientCases) {
    for precision in [F32, Precision::Bf16] {
        let forms = [
            (MatMulForm::Plain, ["~a 5", "5 3", "3", "~a 3"]),
            (MatMulForm::Transposed, ["~a 16", "24 16", "24", "~a 24"]),
            (MatMulForm::Outer, ["~a 5", "~a 3", "3", "5 3"]),
        ];
        let matmul = |form| FusedMatMul { bias: true, add: true, ..FusedMatMul::new(form) };
        add_case(cases, precision, |case| build_all(forms, |(form, inputs)| case.apply_op(matmul(form), &inputs)));
        add_case(cases, precision, |case| {
            case.apply_op(FusedMatMul { bias: true, ..FusedMatMul::new(MatMulForm::Plain) }, &["~a 2 8", "8 24", "24"])
        });
        add_case(cases, precision, |case| {
            build_all([(7, 0.0), (1001, 0.2)], |(class_count, label_smoothing)| {
                let inputs = [case.add_projection("~a", class_count), case.add_input("ids")];
                Ok(case.0.apply_all(CrossEntropy { label_smoothing }, &inputs, Vec::new())?[..2].into())
            })
        });
    }
    add_case(cases, F32, |case| {
        build_all([(true, "11"), (false, "512"), (true, "1100")], |(center, width)| {
            case.apply_op(Norm { center, epsilon: 1e-3 }, &[&format!("~a {width}"), width, width])
        })
    });
}

pub fn add_attention_cases(cases: &mut GradientCases) {
    let attention = |causal| Attention { head_count: 4, scale: 0.7, causal };
    let with_dropout = DropoutAttention { attention: attention(false), dropout: Dropout { rate: 0.4, stream: 1 } };
    add_case(cases, F32, |case| case.apply_op(attention(false), &["~a 12", "~b 12", "~b 12"]));
    add_case(cases, F32, |case| case.apply_op(attention(true), &["~a 160", "~a 80", "~a 80", "5 4"]));
    add_case(cases, F32, |case| case.apply_op(with_dropout, &["~a 8", "~a 8", "~a 8", "5 4", "key"]));
    let max_key_count = Dim::symbolic("max_key_count");
    let weights = AttentionWeights { attention: attention(false), head_count: 2, max_key_count: max_key_count.clone() };
    add_case(cases, F32, |case| case.apply_op(weights, &["~a 8", "~b 8"]));
    add_case(cases, F32, |case| {
        case.apply_op(AdditiveAttention { weights: Some(max_key_count) }, &["~a 9", "~b 9", "~b 3", "9"])
    });
    add_case(cases, F32, |case| case.apply_op(AdditiveAttention::default(), &["~a 9", "~b 9", "~b 300", "9"]));
}

pub fn add_tensor_core_attention_cases(cases: &mut GradientCases) {
    let shapes = [([2, 2, 64], "~b", false, 0.0), ([6, 3, 32], "~a", true, 0.3), ([1, 1, 128], "~b", false, 0.2)];
    for ([head_count, kv_head_count, head_dim], dim_name, causal, rate) in shapes {
        add_case(cases, Precision::Bf16, |case| {
            let [keys, values] = [(); 2].map(|()| case.add_projection(dim_name, kv_head_count * head_dim));
            let (queries, attention) =
                (case.add_projection("~a", head_count * head_dim), Attention { head_count, scale: 0.2, causal });
            let (key, dropout) = (case.add_input("key"), Dropout { rate, stream: 3 });
            let attended = match rate > 0.0 {
                true => case.0.apply(DropoutAttention { attention, dropout }, &[queries, keys, values, key])?,
                false => case.0.apply(attention, &[queries, keys, values])?,
            };
            let output = case.add_input(&format!("{} 8", head_count * head_dim));
            Ok(vec![case.0.matmul(attended, output)?])
        });
    }
}

pub fn add_scan_cases(cases: &mut GradientCases) {
    for reverse in [false, true] {
        add_case(cases, F32, |case| {
            let [x, initial, matrix, scale, keys, vector] =
                ["~a 3", "@a 3", "3 3", "3", "~b 3", "3"].map(|text| case.add_input(text));
            let Case(graph) = case;
            let previous = graph.previous_state(&Dim::ragged("a"), 3)?;
            let sums = graph.matmul(previous, matrix).and_then(|matmul| graph.plus(matmul, x))?;
            let query = graph.apply(Norm { center: false, epsilon: 4.0 }, &[sums, scale])?;
            let attended = graph.apply(AdditiveAttention::default(), &[query, keys, keys, vector])?;
            let next = graph.plus(attended, query).and_then(|sums| graph.apply(Activation::Tanh, &[sums]))?;
            graph.recur(&[Carry { initial, previous, next }], &[next, attended], reverse)
        });
        add_case(cases, F32, |case| {
            let [state, x, matrix] = ["2 3", "n 2 3", "3 3"].map(|text| case.add_input(text));
            case.0.sweep(Sweep { states: &[state], scanned: &[x], captured: &[matrix], reverse }, |body, step| {
                let matmul = body.matmul(step.states[0], step.captured[0])?;
                let sums = body.plus(matmul, step.scanned[0])?;
                Ok(vec![body.apply(Activation::Tanh, &[sums])?, sums])
            })
        });
    }
}
