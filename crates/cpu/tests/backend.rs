//! The CPU backend against the reference interpreter, on every instruction set that this machine has.

use tolka_cpu::CpuBackend;
use tolka_graph::ops::*;
use tolka_graph::*;
use tolka_runtime::memory::{Location, MemoryPlan};
use tolka_runtime::{Backend, Bindings};

const WIDTH: usize = 24;

fn generate_random_tensor(shape: &[usize], seed: usize) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed as u64);
    Tensor::from_fn(shape, |_| rng.f32() - 0.5)
}

/// Builds transformer blocks, followed by ops that have no kernel.
fn build_model(layer_count: usize) -> Result<Graph> {
    let mut graph = Graph::new();
    let weights =
        |graph: &mut Graph, shape: &[usize]| graph.constant("w", generate_random_tensor(shape, graph.nodes().len()));
    let dense = |graph: &mut Graph, x| {
        let (w, b) = (weights(graph, &[WIDTH, WIDTH]), weights(graph, &[WIDTH]));
        let matmul = graph.matmul(x, w)?;
        graph.plus(matmul, b)
    };
    let mut x = graph.input("x", Type::new(DType::F32, [Dim::ragged("tokens"), WIDTH.into()]))?;
    for _ in 0..layer_count {
        let (scale, bias) = (weights(&mut graph, &[WIDTH]), weights(&mut graph, &[7, 3]));
        let normed = graph.apply(Norm { center: true, epsilon: 1e-6 }, &[x, scale])?;
        let inputs = [dense(&mut graph, normed)?, dense(&mut graph, normed)?, dense(&mut graph, normed)?, bias];
        let attended = graph.apply(Attention { head_count: 3, scale: 0.3, causal: false }, &inputs)?;
        let hidden = dense(&mut graph, attended)?;
        let hidden = graph.apply(Activation::Gelu, &[hidden])?;
        x = graph.plus(x, hidden)?;
    }
    let part = graph.apply(Slice::new(1, 3..9), &[x])?;
    let max = graph.apply(Reduce::new(Reduction::Max, 1), &[x])?;
    let y = graph.apply(Binary::Sub, &[part, max])?;
    graph.output("y", y)?;
    Ok(graph)
}

#[test]
fn plan_matches_reference_for_every_batch() {
    let graph = build_model(2).unwrap();
    for backend in CpuBackend::detect_all() {
        for (precision, tolerance) in [(Precision::F32, 1e-5), (Precision::Bf16, 0.01), (Precision::Int8, 0.04)] {
            let lowered = backend.lower(&graph, &precision.into()).unwrap();
            let mut executor = backend.load_plan(vec![lowered], precision).unwrap().create_executor().unwrap();
            let mut bindings = Bindings::default();
            for lengths in [&[3][..], &[40, 0, 1, 17], &[], &[2, 2]] {
                let x = generate_random_tensor(&[lengths.iter().sum(), WIDTH], 0);
                *bindings.extents.sequences_mut("tokens") = Sequences::from_lengths(lengths.iter().copied());
                *bindings.prepare(graph.placeholder("x").unwrap()).unwrap() = x.clone();
                executor.run(0, &mut bindings).unwrap();
                let expected =
                    interpret(&graph, &[x], &bindings.extents, &mut InterpreterState::default()).unwrap().remove(0);
                let actual = bindings.find("y").unwrap().1;
                assert_eq!(actual.shape(), expected.shape());
                for (a, b) in actual.as_slice::<f32>().iter().zip(expected.as_slice::<f32>()) {
                    assert!((a - b).abs() < tolerance, "{} in {precision}: {a} is not {b}", backend.id());
                }
            }
        }
    }
}

#[test]
fn buffer_count_is_independent_of_layer_count() {
    let backend = CpuBackend::detect().unwrap();
    let plan = |layer_count| {
        let lowered = backend.lower(&build_model(layer_count).unwrap(), &Precision::F32.into()).unwrap();
        let memory = MemoryPlan::new(&lowered);
        let is_view = |node: &&Node| matches!(memory.get_location(node.value()), Location::Columns { .. });
        (memory.buffer_count(), lowered.nodes().iter().filter(is_view).count())
    };
    assert_eq!(plan(12), (plan(3).0, 3 * 12));
}

#[test]
fn load_rejects_unpacked_weights() {
    let fused = passes::fuse_linear_layers(&build_model(1).unwrap(), |_| Precision::Int8).unwrap();
    let error = CpuBackend::detect().unwrap().load_plan(vec![fused], Precision::F32).err().unwrap();
    assert!(error.to_string().contains("cpu:int8"), "{error}");
}

#[test]
fn run_rejects_unbound_input() {
    let backend = CpuBackend::detect().unwrap();
    let lowered = backend.lower(&build_model(1).unwrap(), &Precision::F32.into()).unwrap();
    let mut executor = backend.load_plan(vec![lowered], Precision::F32).unwrap().create_executor().unwrap();
    assert!(executor.run(0, &mut Bindings::default()).unwrap_err().to_string().contains("`x`"));
}

#[test]
fn convolution_and_max_pooling_match_naive_loops() -> Result<()> {
    let (images, filters) = (generate_random_tensor(&[2, 5, 4, 3], 1), generate_random_tensor(&[6, 3, 3, 2], 2));
    let mut graph = Graph::new();
    let x = graph.input("x", Type::new(DType::F32, [Dim::symbolic("n"), 5.into(), 4.into(), 3.into()]))?;
    let window = &Window { axes: vec![WindowAxis { stride: 2, ..WindowAxis::new(3).padded(1) }, WindowAxis::new(2)] };
    let weights = graph.constant("w", filters.clone());
    let (convolved, pooled) = (graph.convolve(x, weights, window)?, graph.max_pool(x, window)?);
    graph.output("convolved", convolved)?;
    graph.output("pooled", pooled)?;

    let backend = CpuBackend::detect().unwrap();
    let lowered = backend.lower(&graph, &Precision::F32.into()).unwrap();
    assert!(lowered.nodes().iter().all(|node| node.op::<Im2Col>().is_none()));
    let mut bindings = Bindings::default();
    bindings.insert(graph.placeholder("x")?, images.clone()).unwrap();
    backend.load_plan(vec![lowered], Precision::F32).unwrap().create_executor().unwrap().run(0, &mut bindings).unwrap();

    let (images, filters) = (images.as_slice::<f32>(), filters.as_slice::<f32>());
    // Each tap of the window that lies within the image, with its pixel.
    let taps = |position: usize, channel: usize| {
        (0..6).filter_map(move |tap| {
            let row = (position / 3 % 3 * 2 + tap / 2).checked_sub(1).filter(|&row| row < 5)?;
            Some((tap, images[((position / 9 * 5 + row) * 4 + position % 3 + tap % 2) * 3 + channel]))
        })
    };
    let [convolved, pooled] = ["convolved", "pooled"].map(|name| bindings.find(name).unwrap().1);
    assert_eq!(convolved.shape(), [2, 3, 3, 6]);
    for (index, actual) in convolved.as_slice::<f32>().iter().enumerate() {
        let terms =
            (0..3).flat_map(|c| taps(index / 6, c).map(move |(tap, x)| x * filters[(index % 6 * 3 + c) * 6 + tap]));
        assert!((actual - terms.sum::<f32>()).abs() < 1e-5);
    }
    assert_eq!(
        *pooled,
        Tensor::from_fn([2, 3, 3, 3], |index| taps(index / 3, index % 3).fold(f32::MIN, |a, (_, b)| a.max(b)))
    );
    Ok(())
}

/// The vocabulary spans several blocks of the kernel, and the rows cover each of its code paths.
#[test]
fn logits_processors_match_reference() {
    const VOCAB_SIZE: usize = 700;
    let candidate_ids: Vec<_> = (0..VOCAB_SIZE as u32).step_by(7).collect();
    let repeated: Vec<_> = (0..VOCAB_SIZE as u32).step_by(3).collect();
    let plain = SamplingRules { result_count: 2, repetition_penalty: 1.0, ..SamplingRules::default() };
    let sample = |top_k| Some(Sampling { top_k, temperature: 0.05, ..Sampling::default() });
    let rows = [
        plain,
        SamplingRules::default(),
        SamplingRules { forced_id: Some(699), returns_logits: true, ..plain },
        SamplingRules { banned_ids: &repeated, returns_logits: true, ..plain },
        SamplingRules {
            penalized_ids: &repeated,
            banned_ids: &candidate_ids,
            repetition_penalty: 0.5,
            penalize_logits: true,
            ..plain
        },
        SamplingRules { candidate_ids: &candidate_ids, banned_ids: &repeated, returns_logits: true, ..plain },
        SamplingRules { candidate_ids: &candidate_ids, forced_id: Some(693), ..plain },
        SamplingRules { sampling: sample(0), rng_key: 1, ..plain },
        SamplingRules { sampling: sample(4), rng_key: 2, ..plain },
    ];
    let mut lists = Vec::new();
    let encoded: Vec<_> = rows.iter().flat_map(|row| row.encode(&mut lists)).map(|value| value as i32).collect();
    let inputs = [
        ("x", generate_random_tensor(&[rows.len(), WIDTH], 1)),
        ("rules", Tensor::new([rows.len(), SamplingRules::ENCODED_LEN], encoded)),
        ("lists", Tensor::new([lists.len()], lists.iter().map(|&id| id as i32).collect::<Vec<_>>())),
    ];
    let run = |backend: &CpuBackend, precision: Option<Precision>| {
        let mut graph = Graph::new();
        let [x, rules, lists] =
            inputs.each_ref().map(|(name, tensor)| graph.input(name, Type::from_tensor(tensor)).unwrap());
        let (weights, bias) = (
            graph.constant("w", generate_random_tensor(&[VOCAB_SIZE, WIDTH], 2)),
            graph.constant("b", generate_random_tensor(&[VOCAB_SIZE], 3)),
        );
        let op = LinearSampleTokens { bias: true, precision: precision.unwrap_or_default(), max_top_k: 2.into() };
        let operands = [x, weights, bias, rules, lists];
        let results = if precision.is_some() {
            graph.apply_all(op, &operands, Vec::new())
        } else {
            op.decompose(&mut graph, &operands)
        };
        let results = results.unwrap();
        let outputs = [graph.output("ids", results[0]).unwrap(), graph.output("scores", results[1]).unwrap()];
        let mut bindings = Bindings::default();
        for (name, tensor) in &inputs {
            bindings.insert(graph.placeholder(name).unwrap(), tensor.clone()).unwrap();
        }
        let lowered = backend.lower(&graph, &Precision::F32.into()).unwrap();
        backend
            .load_plan(vec![lowered], Precision::F32)
            .unwrap()
            .create_executor()
            .unwrap()
            .run(0, &mut bindings)
            .unwrap();
        outputs.map(|output| bindings.get(&output).unwrap().clone())
    };
    for backend in CpuBackend::detect_all() {
        check_ensemble(&backend, &inputs[1..], VOCAB_SIZE);
        let [ids, scores] = run(&backend, None);
        for (precision, tolerance) in [(Precision::F32, 1e-4), (Precision::Bf16, 0.02), (Precision::Int8, 0.02)] {
            let [actual_ids, actual] = run(&backend, Some(precision));
            assert_eq!(actual_ids.as_slice::<i32>(), ids.as_slice::<i32>(), "{} {precision}", backend.id());
            for (actual, expected_value) in actual.as_slice::<f32>().iter().zip(scores.as_slice::<f32>()) {
                assert!(
                    actual == expected_value || (actual - expected_value).abs() < tolerance,
                    "{precision}: {actual}, not {expected_value}"
                );
            }
        }
    }
}

/// Checks that an ensemble of two models selects the same tokens as the interpreter under `rules_and_lists`.
fn check_ensemble(backend: &CpuBackend, rules_and_lists: &[(&str, Tensor)], vocab_size: usize) {
    let shape = [rules_and_lists[0].1.shape()[0], vocab_size];
    let inputs = [
        &[("first", generate_random_tensor(&shape, 4)), ("second", generate_random_tensor(&shape, 5))],
        rules_and_lists,
    ]
    .concat();
    let (mut graph, mut bindings) = (Graph::new(), Bindings::default());
    let mut operands = Vec::new();
    for (name, tensor) in &inputs {
        operands.push(graph.input(name, Type::from_tensor(tensor)).unwrap());
        bindings.insert(graph.placeholder(name).unwrap(), tensor.clone()).unwrap();
    }
    let results =
        graph.apply_all(SampleTokens { max_top_k: 2.into(), weights: vec![3.0, -0.5] }, &operands, Vec::new()).unwrap();
    let outputs = [0, 1, 2].map(|index| graph.output(&format!("y{index}"), results[index]).unwrap());
    let tensors: Vec<_> = inputs.into_iter().map(|(_, tensor)| tensor).collect();
    let expected = interpret(&graph, &tensors, &Extents::default(), &mut InterpreterState::default()).unwrap();
    backend.load_plan(vec![graph], Precision::F32).unwrap().create_executor().unwrap().run(0, &mut bindings).unwrap();
    for (output, expected) in outputs.iter().zip(expected) {
        let [actual, expected] = [bindings.get(output).unwrap(), &expected].map(|tensor| tensor.cast(DType::F32));
        for (actual, expected_value) in actual.as_slice::<f32>().iter().zip(expected.as_slice::<f32>()) {
            assert!(
                actual == expected_value || (actual - expected_value).abs() < 1e-4,
                "{}: {actual}, not {expected_value}",
                output.name
            );
        }
    }
}

#[test]
fn lowering_keeps_run_time_shape_checks() {
    let backend = CpuBackend::detect().unwrap();
    // Each op is valid if `n` is 2, and invalid if `n` is 3.
    for (application, expected, reason) in [
        (r#"binary(%x, %row) {kind = "add"}"#, &[11.0, 22.0][..], "does not broadcast"),
        ("matmul(%x, %weights)", &[7.0, 10.0], "cannot be multiplied"),
        ("reshape(%x) {dims = [{fixed = 2}]}", &[1.0, 2.0], "cannot be reshaped"),
        ("broadcast(%x) {dims = [{fixed = 2}, {fixed = 2}]}", &[1.0, 2.0, 1.0, 2.0], "does not broadcast"),
        ("sum_to(%x) {dims = [{fixed = 2}]}", &[1.0, 2.0], "does not broadcast"),
        (
            r#"reduce(%x) {axes = [{axis = 1, len = {fixed = 2}}], reduction = "max"}"#,
            &[1.0, 2.0],
            "does not broadcast",
        ),
        (r#"slice(%row) {axes = [{axis = 0, len = {fixed = 1}, start = "n - 1", step = "1"}]}"#, &[20.0], "not within"),
    ] {
        let source = format!(
            r#"tolka graph 1 {{
              %x = input "x" : f32[1, n]
              %row = constant "row" : f32[2] = [10.0, 20.0]
              %weights = constant "weights" : f32[2, 2] = [1.0, 2.0, 3.0, 4.0]
              %y = {application}
              output "y" = %y }}"#
        );
        let graph = text::parse(&source, &[], &Registry::builtin()).unwrap();
        let lowered = backend.lower(&graph, &Precision::F32.into()).unwrap();
        let mut executor = backend.load_plan(vec![lowered], Precision::F32).unwrap().create_executor().unwrap();
        let mut run = |size: usize| {
            let mut bindings = Bindings::default();
            bindings.extents.set_size("n", size);
            let x = bindings.prepare(graph.placeholder("x").unwrap()).unwrap();
            *x = Tensor::from_fn([1, size], |index| index as f32 + 1.0);
            executor.run(0, &mut bindings).map(|()| bindings.find("y").unwrap().1.clone())
        };
        assert_eq!(run(2).unwrap().as_slice::<f32>(), expected, "{application}");
        let error = run(3).unwrap_err().to_string();
        assert!(error.contains(reason), "{application}: {error}");
    }
}
