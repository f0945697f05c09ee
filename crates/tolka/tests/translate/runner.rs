//! Graphs that are built in code or read from text, and custom ops.

#[path = "../../examples/own_op.rs"]
mod own_op;

use std::fs;

use serde::{Deserialize, Serialize};
use tolka::graph::*;
use tolka::{PlanCache, Precision};

use super::create_disabled_cache;

fn parse_graph(statements: &str) -> Graph {
    text::parse(&format!("tolka graph 1 {{ {statements} }}"), &[], &Registry::builtin()).unwrap()
}

fn create_builder(origin: impl Into<Origin>) -> RunnerBuilder {
    Runner::builder(origin).cache(create_disabled_cache())
}

/// `y = x · [[1, 2], [3, 4]]`, for any number of rows.
const DENSE: &str = r#"%x = input "x" : f32[n, 2]
    %w = constant "w" : f32[2, 2] = [1.0, 2.0, 3.0, 4.0]
    %y = matmul(%x, %w)
    output "y" = %y"#;

#[test]
fn example_op_is_saved_differentiated_and_run() {
    own_op::main().unwrap();
}

#[test]
fn threads_share_runner_with_separate_bindings() {
    let runner = create_builder(parse_graph(DENSE)).threads(2).build().unwrap();
    let (x, y) = (runner.input("x").unwrap(), runner.outputs().next().unwrap());
    std::thread::scope(|scope| {
        for thread in 0..4_u8 {
            let (runner, value) = (&runner, f32::from(thread));
            scope.spawn(move || {
                let mut bindings = runner.bind([("x", Tensor::zeros(DType::F32, [0, 2]))]).unwrap();
                for rows in (0..200).map(|run| run % 7) {
                    bindings.update(x, Tensor::new([rows, 2], [value, 1.0].repeat(rows))).unwrap();
                    runner.run(&mut bindings).unwrap();
                    let expected = [value + 3.0, 2.0 * value + 4.0].repeat(rows);
                    assert_eq!(bindings.get(y).unwrap().as_slice::<f32>(), expected);
                }
            });
        }
    });
}

#[test]
fn run_writes_into_borrowed_tensor() {
    let graph = parse_graph(DENSE);
    let placeholders = ["x", "y"].map(|name| graph.placeholder(name).unwrap().clone());
    let mut tensors = [Tensor::view([1, 2], vec![1.0_f32, 1.0]).unwrap(), Tensor::zeros(DType::F32, [1, 2])];
    let addresses = tensors.each_ref().map(|tensor| tensor.bytes().as_ptr());
    create_builder(graph).build().unwrap().run(&mut Bindings::borrowing(&placeholders, &mut tensors).unwrap()).unwrap();
    assert_eq!(tensors[1].as_slice::<f32>(), [4.0, 6.0]);
    assert_eq!(tensors.each_ref().map(|tensor| tensor.bytes().as_ptr()), addresses);
}

#[test]
fn precision_applies_to_matmuls() {
    let [exact, quantized] = [Precision::F32, Precision::Int8].map(|precision| {
        let runner = create_builder(parse_graph(DENSE)).precision(precision).build().unwrap();
        let mut bindings = runner.bind([("x", Tensor::new([1, 2], [1.0_f32, 0.3]))]).unwrap();
        runner.run(&mut bindings).map(|()| bindings).unwrap()
    });
    assert!(exact.compare(&quantized, 0.1).is_ok() && exact.compare(&quantized, 1e-5).is_err());
}

#[test]
fn raw_graph_of_embedding_model_outputs_vectors() {
    let model = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/families/xlm-roberta-sentences");
    assert!(create_builder(model).build().unwrap().outputs().map(|output| &*output.name).eq(["vectors"]));
}

#[test]
fn ragged_inputs_accept_each_form_and_errors_list_inputs() {
    let graph = parse_graph(
        r#"%x = input "x" : f32[~t, 1]
        %y = input "y" : f32[~t, 1]
        %sum = binary(%x, %y) {kind = "add"}
        %max = pool(%sum) {pooling = "max"}
        output "max" = %max"#,
    );
    let runner = create_builder(graph).build().unwrap();
    let rows = |shape: &[usize]| Tensor::new(shape, [1.0_f32, 4.0, 3.0, 2.0]);
    let ragged = |lengths: &[usize]| Input::Ragged(rows(&[4, 1]), lengths.into());
    for (input, expected_max) in
        [(rows(&[4, 1]).into(), &[8.0][..]), (rows(&[2, 2, 1]).into(), &[8.0, 6.0]), (ragged(&[1, 3]), &[2.0, 8.0])]
    {
        assert_eq!(runner.call([("x", input.clone()), ("y", input)]).unwrap()[0].as_slice::<f32>(), expected_max);
    }
    for (inputs, reason) in [
        (vec![("x", ragged(&[4]))], r#""y" is missing"#),
        (vec![("z", ragged(&[4]))], r#""z" is unknown"#),
        (vec![("x", ragged(&[4])), ("x", ragged(&[4]))], r#""x" is given twice"#),
        (vec![("x", ragged(&[4])), ("y", ragged(&[2, 2]))], r#""y" needs the lengths of "x""#),
        (vec![("x", ragged(&[usize::MAX, 5]))], r#""x" has lengths that do not add up to its rows"#),
        (vec![("x", Input::Ids(vec![vec![1]]))], r#""x" should be f32[~t, 1], but is i32[1]"#),
    ] {
        let expected = format!(r#"input {reason}; the graph takes "x": f32[~t, 1], "y": f32[~t, 1]"#);
        assert_eq!(runner.call(inputs).unwrap_err().to_string(), expected);
    }
}

/// Adds `by`. Unless `has_valid_shape`, its output shape differs from the inferred one.
#[derive(Debug, Serialize, Deserialize)]
struct Shift {
    by: f32,
    has_valid_shape: bool,
}

impl Op for Shift {
    const NAME: &str = "lab.shift";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        Ok(vec![operands.types[0].clone()])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let x = call.inputs[0].as_slice::<f32>();
        Ok(vec![Tensor::from_fn([usize::from(self.has_valid_shape)], |index| x[index] + self.by)])
    }
}

#[test]
fn graph_file_with_custom_op_uses_plan_cache() {
    let (directory, mut registry) = (tempfile::tempdir().unwrap(), Registry::new());
    registry.register::<Shift>().unwrap();
    let (path, cache) = (directory.path().join("shift.txt"), PlanCache::new(directory.path().join("plans"), 1 << 20));
    let write = |attributes: &str| {
        let nodes = format!("%x = input \"x\" : f32[1]\r\n%y = \"lab.shift\"(%x) {attributes}\r\noutput \"y\" = %y");
        fs::write(&path, format!("\u{feff}// Shifts.\r\ntolka graph 1 {{\r\n{nodes}\r\n}}")).unwrap();
    };
    let builder = Runner::builder(&path).cache(cache.clone());
    let call = || builder.clone().registry(registry.clone()).build()?.call([("x", Tensor::new([1], [1.0_f32]))]);

    write("{by = 2.0, has_valid_shape = true}");
    assert_eq!([call().unwrap(), call().unwrap()].concat(), vec![Tensor::new([1], [3.0_f32]); 2]);
    assert_eq!(cache.list_entries().unwrap().len(), 1);
    let unregistered = builder.build().err().unwrap().to_string();
    assert!(unregistered.contains("shift.txt: line 4") && unregistered.contains("lab.shift"), "{unregistered}");
    write("{by = 2.25, has_valid_shape = false}");
    assert!(call().unwrap_err().to_string().contains("violate its type rule"));
}

#[test]
fn compilation_converts_layouts_or_rejects_them() {
    let sum = |label: &str| {
        create_builder(parse_graph(&format!(
            r#"%a = input "a" : f32[2, 2] layout "TC"
            %b = constant "b" : f32[2, 2] layout "{label}" = [1.0, 2.0, 3.0, 4.0]
            %sum = binary(%a, %b) {{kind = "add"}}
            %y = activation(%sum) {{kind = "relu"}}
            output "y" = %y"#
        )))
        .build()
    };
    let y = sum("CT").unwrap().call([("a", Tensor::zeros(DType::F32, [2, 2]))]).unwrap();
    assert_eq!(y[0].as_slice::<f32>(), [1.0, 3.0, 2.0, 4.0]);
    assert!(sum("HW").err().unwrap().to_string().contains("must be in layout `TC`"));
}

#[test]
fn oversized_tensor_is_rejected_before_allocation() {
    for size in [1_u64 << 20, 1 << 40] {
        let dims = format!("[{{fixed = {size}}}, {{fixed = {size}}}]");
        let graph = parse_graph(&format!(r#"%z = zeros() {{dims = {dims}}} output "z" = %z"#));
        assert!(create_builder(graph).build().err().unwrap().to_string().contains("larger than the limit"));
    }
}

#[test]
fn unfolded_weights_are_computed_in_each_run() {
    // The zeros, which are never touched, exhaust the constant folding budget.
    let graph = parse_graph(
        r#"%zeros = zeros() {dims = [{fixed = 67108864}]}
        %head = slice(%zeros) {axis = 0, start = 0, end = 2}
        %indices = iota() {len = {fixed = 4}}
        %floats = cast(%indices) {to = "f32"}
        %w = reshape(%floats) {dims = [{fixed = 2}, {fixed = 2}]}
        %x = input "x" : f32[n, 2]
        %projected = matmul(%x, %w)
        %y = binary(%projected, %head) {kind = "add"}
        output "y" = %y"#,
    );
    let runner = create_builder(graph).build().unwrap();
    assert!(runner.graph().to_string().contains("iota("));
    let outputs = runner.call([("x", Tensor::new([1, 2], [1.0_f32, 10.0]))]).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>(), [20.0, 31.0]);
}
