//! Tests of each op's reference implementation and type inference. Six-digit values come from PyTorch in f64; the
//! others follow from the definitions.

mod common;

use common::{assert_close, create_ramp};
use tolka_graph::ops::*;
use tolka_graph::{
    DType, Dim, Extents, Graph, InterpreterState, Op, Registry, Result, Sequences, Tensor, Type, interpret, text,
};

const NEG_INFINITY: f64 = f64::NEG_INFINITY;

/// Applies `op` to `inputs`. Each input that has an entry in `ragged_dims` gets it as its first dimension.
fn run_ragged(
    op: impl Op,
    inputs: &[Tensor],
    ragged_dims: &[Dim],
    run: (&Extents, &mut InterpreterState),
) -> Result<Vec<Tensor>> {
    let (mut graph, mut values) = (Graph::new(), Vec::new());
    for (index, tensor) in inputs.iter().enumerate() {
        let ty = ragged_dims
            .get(index)
            .map_or(Type::from_tensor(tensor), |dim| Type::from_tensor(tensor).with_dim(0, dim.clone()));
        values.push(graph.input(&format!("x{index}"), ty)?);
    }
    for (index, value) in graph.apply_all(op, &values, Vec::new())?.into_iter().enumerate() {
        graph.output(&format!("y{index}"), value)?;
    }
    let rebuilt = text::parse(&graph.to_string(), &[], &Registry::builtin()).unwrap();
    let attributes = |graph: &Graph| graph.nodes()[inputs.len()].application().unwrap().op.attributes();
    assert_eq!(attributes(&rebuilt), attributes(&graph));
    let results = interpret(&graph, inputs, run.0, run.1)?;
    for (result, (output, _)) in results.iter().zip(graph.outputs()) {
        assert_eq!(Type::from_tensor(result), Type::new(output.ty.dtype, run.0.resolve_shape(&output.ty)?));
    }
    Ok(results)
}

fn try_run_op(op: impl Op, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    run_ragged(op, inputs, &[], (&Extents::default(), &mut InterpreterState::default()))
}

fn run_op(op: impl Op, inputs: &[Tensor]) -> Tensor {
    try_run_op(op, inputs).unwrap().remove(0)
}

fn create_iota<const N: usize>(shape: [usize; N]) -> Tensor {
    Tensor::from_fn(shape, |index| index as i32)
}

/// Builds extents for sequences named `t`, each given as its number of new tokens and all its cache rows.
fn create_extents(sequences: &[(usize, &[u32])]) -> Extents {
    let mut extents = Extents::default();
    sequences.iter().for_each(|&(new_count, history)| extents.sequences_mut("t").push(new_count, history));
    extents
}

#[test]
fn activations_match_reference() {
    for (activation, expected) in [
        (Activation::Relu, [0.0, 0.0, 0.0, 1.5]),
        (Activation::Swish, [-0.238406, -0.18877, 0.0, 1.226362]),
        (Activation::Gelu, [-0.0455, -0.154269, 0.0, 1.399789]),
        (Activation::GeluTanh, [-0.045402, -0.154286, 0.0, 1.399572]),
        (Activation::GeluSigmoid, [-0.064341, -0.149612, 0.0, 1.391662]),
        (Activation::Sigmoid, [0.119203, 0.377541, 0.5, 0.817574]),
        (Activation::Tanh, [-0.964028, -0.462117, 0.0, 0.905148]),
    ] {
        assert_close(&run_op(activation, &[Tensor::new([4], [-2.0_f32, -0.5, 0.0, 1.5])]), &[4], &expected);
    }
}

#[test]
fn unary_functions_match_reference() {
    use std::f64::consts::{E, LN_2};
    let cases = [
        (Unary::Neg, [-0.0, -1.0, -4.0]),
        (Unary::Exp, [1.0, E, E.powi(4)]),
        (Unary::Log, [NEG_INFINITY, 0.0, 2.0 * LN_2]),
        (Unary::Sqrt, [0.0, 1.0, 2.0]),
    ];
    for (function, expected) in cases {
        assert_close(&run_op(function, &[Tensor::new([3], [0.0_f64, 1.0, 4.0])]), &[3], &expected);
    }
}

#[test]
fn arithmetic_broadcasts_both_operands() {
    let operands = [Tensor::new([2, 1], [6.0_f32, -3.0]), Tensor::new([2], [2.0_f32, 4.0])];
    for (function, expected) in [
        (Binary::Add, [8.0, 10.0, -1.0, 1.0]),
        (Binary::Sub, [4.0, 2.0, -5.0, -7.0]),
        (Binary::Mul, [12.0, 24.0, -6.0, -12.0]),
        (Binary::Div, [3.0, 1.5, -1.5, -0.75]),
    ] {
        assert_close(&run_op(function, &operands), &[2, 2], &expected);
    }
    assert_close(&run_op(Binary::Add, &[create_ramp(0, [0, 3]), create_ramp(0, [3])]), &[0, 3], &[]);
}

#[test]
fn integers_wrap_and_divide_toward_zero() {
    assert_eq!(run_op(Binary::Add, &[Tensor::scalar(100_i8), Tensor::scalar(100_i8)]), Tensor::scalar(-56_i8));
    assert_eq!(run_op(Binary::Sub, &[Tensor::scalar(i64::MAX), Tensor::scalar(2_i64)]), Tensor::scalar(i64::MAX - 2));
    assert_eq!(run_op(Binary::Div, &[Tensor::new([2], [7, -7]), Tensor::scalar(2)]), Tensor::new([2], [3, -3]));
    let error = try_run_op(Binary::Div, &[Tensor::scalar(1), Tensor::scalar(0)]).unwrap_err();
    assert!(error.to_string().contains("divided by zero"), "{error}");
}

#[test]
fn casts_truncate_and_saturate() {
    let x = [Tensor::new([4], [-1.75_f32, 0.0, 0.5, 257.0])];
    assert_eq!(run_op(Cast { to: DType::I8 }, &x), Tensor::new([4], [-1_i8, 0, 0, 127]));
    assert_eq!(run_op(Cast { to: DType::Bool }, &x).as_slice::<u8>(), [1, 0, 1, 1]);
    assert_close(&run_op(Cast { to: DType::Bf16 }, &x), &[4], &[-1.75, 0.0, 0.5, 256.0]);
    assert_close(&run_op(Cast { to: DType::F16 }, &x), &[4], &[-1.75, 0.0, 0.5, 257.0]);
}

#[test]
fn concat_slice_transpose_and_reshape_match_reference() {
    let concatenated = run_op(Concat { axis: 1 }, &[create_iota([2, 2]), create_iota([2, 0]), create_iota([2, 1])]);
    assert_eq!(concatenated, Tensor::new([2, 3], [0, 1, 0, 2, 3, 1]));
    let sliced = run_op(Slice::new(1, 1..3), &[create_iota([2, 3, 2])]);
    assert_eq!(sliced, Tensor::new([2, 2, 2], [2, 3, 4, 5, 8, 9, 10, 11]));
    assert_eq!(run_op(Slice::new(0, 2..2), &[create_iota([2, 3])]), create_iota([0, 3]));
    let cycled = run_op(Transpose { order: vec![1, 2, 0] }, &[create_iota([2, 3, 2])]);
    assert_eq!(cycled, Tensor::new([3, 2, 2], [0, 6, 1, 7, 2, 8, 3, 9, 4, 10, 5, 11]));
    assert_eq!(run_op(Reshape { dims: vec![3.into(), 2.into()] }, &[create_iota([2, 3])]), create_iota([3, 2]));
}

#[test]
fn max_pool_indices_handle_window_that_is_mostly_padding() {
    let window = Window { axes: vec![WindowAxis::new(1 << 20).padded((1 << 19) - 1); 2] };
    let image = Tensor::new([1, 2, 2, 1], [1.0_f32, 2.0, 9.0, 4.0]);
    assert_eq!(run_op(MaxPoolIndices { window, column_major: false }, &[image]), Tensor::new([1, 1, 1, 1], [2_i64]));
}

#[test]
fn reductions_match_reference() {
    for (reduction, expected) in [
        (Reduction::Sum, [6.0, 9.0, 24.0, 27.0]),
        (Reduction::Mean, [2.0, 3.0, 8.0, 9.0]),
        (Reduction::Max, [4.0, 5.0, 10.0, 11.0]),
    ] {
        let x = create_iota([2, 3, 2]).cast(DType::F32);
        assert_close(&run_op(Reduce::new(reduction, 1), &[x]), &[2, 1, 2], &expected);
    }
}

#[test]
fn matmul_broadcasts_batch_dimensions() {
    let expected = [0.308594, -0.019531, -0.492188, 0.167969, -0.503906, -0.367188, 0.316406, -0.445312];
    assert_close(&run_op(MatMul, &[create_ramp(0, [2, 1, 1, 3]), create_ramp(1, [2, 3, 2])]), &[2, 2, 1, 2], &expected);
    assert_close(&run_op(MatMul, &[create_ramp(0, [2, 0]), create_ramp(0, [0, 1])]), &[2, 1], &[0.0, 0.0]);
}

#[test]
fn norms_match_reference() {
    let inputs = [create_ramp(0, [2, 3]), create_ramp(1, [3]), create_ramp(2, [3])];
    let layer = run_op(Norm { center: true, epsilon: 0.01 }, &inputs);
    assert_close(&layer, &[2, 3], &[0.174627, -0.125, 0.607351, -1.335069, 0.088229, 0.287778]);
    let rms = run_op(Norm { center: false, epsilon: 0.01 }, &inputs[..2]);
    assert_close(&rms, &[2, 3], &[0.96056, 0.104788, 0.104788, -0.899987, 0.161998, 0.035999]);
}

#[test]
fn linear_applies_bias_then_activation_then_combination() {
    let (x, weights, bias, other) =
        (create_ramp(0, [2, 3]), create_ramp(1, [2, 3]), create_ramp(2, [2]), create_ramp(3, [2, 2]));
    let linear = |bias, activation, combine| Linear {
        bias,
        activation: Some(activation),
        combine: Some(combine),
        precision: Precision::Int8,
    };
    let gated = run_op(linear(true, Activation::Relu, Binary::Mul), &[x.clone(), weights.clone(), bias, other.clone()]);
    assert_close(&gated, &[2, 2], &[0.0, 0.0, 0.0, -0.268555]);
    let residual = run_op(linear(false, Activation::Tanh, Binary::Add), &[x, weights.cast(DType::F16), other]);
    assert_close(&residual, &[2, 2], &[-0.019651, -0.417448, 0.079404, -0.120975]);
}

#[test]
fn lookup_reads_rows() {
    let table = create_iota([3, 2]).cast(DType::Bf16);
    let rows = run_op(Lookup, &[table.clone(), Tensor::new([3], [2, -1, 0])]);
    assert_close(&rows, &[3, 2], &[4.0, 5.0, 0.0, 0.0, 0.0, 1.0]);
    let error = try_run_op(Lookup, &[table, Tensor::new([1], [3])]).unwrap_err();
    assert!(error.to_string().contains("id 3 is outside"), "{error}");
}

#[test]
fn positions_start_after_cached_tokens() {
    let extents = create_extents(&[(2, &[5, 6, 7]), (0, &[1]), (2, &[8, 9])]);
    let positions =
        run_ragged(Positions, &[create_iota([4])], &[Dim::ragged("t")], (&extents, &mut InterpreterState::default()));
    assert_eq!(positions.unwrap(), [Tensor::new([4], [1, 2, 0, 1])]);
}

#[test]
fn sinusoids_put_sines_first() {
    for (steps, low_frequency_angle) in [(1, 3e-4_f64), (2, 3e-2)] {
        let rows = run_op(Sinusoids { width: 4, exponent_divisor: steps }, &[Tensor::new([2], [0, 3])]);
        assert_close(
            &rows,
            &[2, 4],
            &[0.0, 0.0, 1.0, 1.0, 3_f64.sin(), low_frequency_angle.sin(), 3_f64.cos(), low_frequency_angle.cos()],
        );
    }
}

#[test]
fn top_k_excludes_banned_tokens() {
    let select = TopK { max_top_k: 3.into(), banned_ids: vec![3] };
    let scores = Tensor::new([2, 4], [1.0_f32, 3.0, 3.0, 5.0, 0.0, -1.0, 2.0, 1.0]);
    let selected = try_run_op(select.clone(), &[scores.clone(), Tensor::new([2], [3, 1])]).unwrap();
    assert_eq!(selected[0], Tensor::new([2, 3], [1, 2, 0, 2, -1, -1]));
    assert_close(&selected[1], &[2, 3], &[-2.253856, -2.253856, -4.253856, -0.44019, NEG_INFINITY, NEG_INFINITY]);

    let zeros = Tensor::new([1, 4], [-0.0_f32, 0.0, -0.0, 0.0]);
    assert_eq!(run_op(select.clone(), &[zeros, Tensor::new([1], [3])]), create_iota([1, 3]));
    for count in [0, 4] {
        assert!(try_run_op(select.clone(), &[scores.clone(), Tensor::new([2], [1, count])]).is_err());
    }
}

#[test]
fn linear_top_k_selects_from_linear_output() {
    let op =
        LinearTopK { bias: true, precision: Precision::F32, top_k: TopK { max_top_k: 2.into(), banned_ids: vec![] } };
    let selected = try_run_op(
        op,
        &[create_ramp(0, [2, 3]), create_ramp(1, [4, 3]), create_ramp(2, [4]), Tensor::new([2], [2, 2])],
    )
    .unwrap();
    assert_eq!(selected[0], Tensor::new([2, 2], [2, 0, 2, 1]));
    assert_close(&selected[1], &[2, 2], &[-1.071712, -1.145931, -0.792402, -1.19084]);
}

#[test]
fn attention_shares_kv_heads_and_isolates_sequences() {
    let attend = |queries: &[usize], keys: &[usize]| {
        let mut extents = Extents::default();
        *extents.sequences_mut("q") = Sequences::from_lengths(queries.iter().copied());
        *extents.sequences_mut("k") = Sequences::from_lengths(keys.iter().copied());
        let inputs = [create_ramp(0, [2, 8]), create_ramp(1, [5, 4]), create_ramp(2, [5, 4])];
        let op = Attention { head_count: 4, scale: 0.5, causal: false };
        run_ragged(op, &inputs, &["q", "k", "k"].map(Dim::ragged), (&extents, &mut InterpreterState::default()))
    };
    let expected = [
        [-0.417674, 0.019826, -0.396345, 0.041155, 0.461431, -0.538569, 0.496528, -0.503472],
        [0.356336, -0.099988, 0.362878, -0.140666, -0.157091, 0.280409, -0.193603, 0.243897],
    ];
    assert_close(&attend(&[1, 1], &[2, 3]).unwrap()[0], &[2, 8], expected.as_flattened());
    assert_close(&attend(&[2, 0], &[0, 5]).unwrap()[0], &[2, 8], &[0.0; 16]);
    assert!(attend(&[2], &[2, 3]).unwrap_err().to_string().contains("~q has 1 sequences, but ~k has 2"));
}

#[test]
fn attention_biases_and_masks_by_position() {
    let attend = |causal, new_count: usize, keys: Dim| {
        let queries = run_op(Slice::new(0, 4 - new_count..4), &[create_ramp(0, [4, 2])]);
        let inputs = [queries, create_ramp(1, [4, 2]), create_ramp(2, [4, 2]), create_ramp(3, [3, 2])];
        let (op, ragged_dims) =
            (Attention { head_count: 2, scale: 0.5, causal }, [Dim::ragged("t"), keys.clone(), keys]);
        run_ragged(
            op,
            &inputs,
            &ragged_dims,
            (&create_extents(&[(new_count, &[0, 1, 2, 3])]), &mut InterpreterState::default()),
        )
        .unwrap()
        .remove(0)
    };
    let bidirectional = [-0.139197, -0.264605, 0.130633, -0.183929, -0.034413, -0.31123, 0.240108, -0.219335];
    let causal = [-0.5625, -0.125, 0.069711, -0.365881, -0.209892, -0.278006, 0.240108, -0.219335];
    assert_close(&attend(false, 4, Dim::ragged("t")), &[4, 2], &bidirectional);
    assert_close(&attend(true, 4, Dim::ragged("t")), &[4, 2], &causal);
    assert_close(&attend(true, 2, Dim::History("t".into())), &[2, 2], &causal[4..]);
}

#[test]
fn caches_keep_rows_between_runs_and_fork() {
    let mut state = InterpreterState::default();
    let mut append = |rows: [f32; 2], extents: &Extents| {
        run_ragged(
            CacheWrite { cache: "c".into() },
            &[Tensor::new([2, 1], rows)],
            &[Dim::ragged("t")],
            (extents, &mut state),
        )
    };
    assert_close(&append([1.0, 2.0], &create_extents(&[(2, &[7, 3])])).unwrap()[0], &[2, 1], &[1.0, 2.0]);
    let forked = append([3.0, 4.0], &create_extents(&[(1, &[7, 3, 0]), (1, &[7, 9])])).unwrap();
    assert_close(&forked[0], &[5, 1], &[1.0, 2.0, 3.0, 1.0, 4.0]);
    let mut stateless = Extents::default();
    *stateless.sequences_mut("t") = Sequences::from_lengths([2]);
    assert!(append([0.0; 2], &stateless).unwrap_err().to_string().contains("no cache rows"));

    let cache_read = CacheRead { cache: "c".into(), sequences: "t".into(), width: 1 };
    let mut cache_read = |rows| run_ragged(cache_read.clone(), &[], &[], (&create_extents(&[(0, rows)]), &mut state));
    assert_close(&cache_read(&[9, 3]).unwrap()[0], &[2, 1], &[4.0, 2.0]);
    assert!(cache_read(&[8]).unwrap_err().to_string().contains("no row 8"));
}

#[test]
fn type_inference_errors_state_the_reason() {
    let attention = |heads, causal| format!("attention {{head_count = {heads}, scale = 1.0, causal = {causal}}}");
    let cases = [
        (r#"activation {kind = "relu"}"#, "i32[2]", "expected floats"),
        (r#"unary {kind = "exp"}"#, "f32[2]; f32[2]", "expected 1 inputs"),
        (r#"binary {kind = "add"}"#, "f32[2]; f16[2]", "dtypes differ"),
        (r#"binary {kind = "xor"}"#, "f32[2]; f32[2]", "does not apply to f32"),
        (r#"binary {kind = "add"}"#, "f32[~a]; f32[n]", "do not broadcast"),
        ("matmul {}", "bool[2, 2]; bool[2, 2]", "not numbers"),
        ("matmul {}", "f32[2, ~t]; f32[n, 2]", "inner dimensions"),
        ("broadcast {dims = [{fixed = 1}]}", "f32[2]", "does not broadcast"),
        ("reshape {dims = [{fixed = 4}]}", "f32[~t]", "different element count"),
        (r#"slice {axes = [{axis = 0, start = "0", step = "1", len = {fixed = 1}}]}"#, "f32[~t]", "not dense"),
        (r#"binary {kind = "add"}"#, "f32[~a]; f32[~b]", "do not broadcast"),
        (r#"cast {to = "f32"}"#, "opaque[2]", "opaque"),
        ("concat {axis = 0}", "f32[1, 2]; f32[1, 3]", "non-axis dimensions"),
        ("concat {axis = 0}", "f32[~n]; f32[~n]", "fixed size"),
        ("concat {axis = 1}", "f32[1]; f32[1, 2]", "no axis 1"),
        (r#"slice {axes = [{axis = 0, start = "1", step = "1", len = {fixed = 3}}]}"#, "f32[3]", "not within 3"),
        ("transpose {order = [0, 0]}", "f32[2, 2]", "not a permutation"),
        ("reshape {dims = [{fixed = 5}]}", "f32[2, 2]", "different element count"),
        (r#"reshape {dims = [{fixed = 4}, {ragged = "t"}]}"#, "f32[~t, 4]", "mix the tokens"),
        (r#"reduce {reduction = "sum", axes = [{axis = 0, len = {fixed = 1}}]}"#, "f32[~t]", "ragged"),
        ("matmul {}", "f32[2, 3]; f32[2, 3]", "inner dimensions"),
        ("matmul {}", "f32[3]; f32[3, 1]", "matrices"),
        ("norm {center = true, epsilon = 0.1}", "f32[2, 3]; f32[2]", "must be f32[3]"),
        (r#"linear {bias = false, precision = "f32"}"#, "f32[n, 3]; f32[3, 2]", "rows of 2"),
        (r#"linear {bias = true, precision = "f32"}"#, "f32[n, 3]; f32[2, 3]", "3 inputs"),
        ("lookup {}", "f32[4, 2]; i64[3]", "vector of i32"),
        ("positions {}", "i32[3]", "must be ragged"),
        ("sinusoids {width = 3, exponent_divisor = 1}", "i32[3]", "even"),
        ("top_k {max_top_k = {fixed = 1}, banned_ids = [2, 1]}", "f32[n, 4]; i32[n]", "must be increasing"),
        (r#"cache_write {cache = "c"}"#, "f32[^t, 2]", "ragged rows"),
        (&attention(0, false), "f32[~q, 4]; f32[~k, 4]; f32[~k, 4]", "head_count (0)"),
        (&attention(4, false), "f32[~q, 8]; f32[~k, 6]; f32[~k, 6]", "key heads"),
        (&attention(2, true), "f32[~q, 4]; f32[~k, 4]; f32[~k, 4]", "requires self-attention"),
        (&attention(2, true), "f32[~q, 4]; f32[^q, 4]; f32[^q, 4]; f32[4, 2]", "odd number"),
    ];
    for (op, types, reason) in cases {
        let (name, attributes) = op.split_once(' ').unwrap();
        let inputs: Vec<_> =
            types.split(';').enumerate().map(|(index, ty)| format!("%{index} = input \"{index}\" : {ty}")).collect();
        let values: Vec<_> = (0..inputs.len()).map(|index| format!("%{index}")).collect();
        let source = format!("tolka graph 1 {{ {} %y = {name}({}) {attributes} }}", inputs.join(" "), values.join(","));
        let error = text::parse(&source, &[], &Registry::builtin()).unwrap_err().reason;
        assert!(error.starts_with(&format!("{name} cannot take")) && error.contains(reason), "{op}: {error}");
    }
}
