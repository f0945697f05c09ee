//! The fixtures use the stored names. `scripts/fixtures/migration.py` records their outputs with an earlier build.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::*;
use crate::{DType, Extents, Inferred, InterpreterState, Operands, Registry, Tensor, interpret, text};

#[derive(Deserialize)]
struct RecordedRun {
    inputs: Vec<RecordedArray>,
    outputs: Vec<RecordedArray>,
}

#[derive(Deserialize)]
struct RecordedArray {
    shape: Vec<usize>,
    elements: String,
}

impl RecordedArray {
    fn to_tensor(&self, dtype: DType) -> Tensor {
        let elements: Vec<f64> = self.elements.split_whitespace().map(|element| element.parse().unwrap()).collect();
        Tensor::new(self.shape.clone(), elements).cast(dtype)
    }
}

/// Returns the path and the text of each graph.
fn read_fixtures() -> Vec<(PathBuf, String)> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/migration");
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let graphs = paths.filter(|path| path.extension().is_some_and(|extension| extension == "graph"));
    graphs.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn stored_graphs_compute_the_recorded_outputs() {
    for (path, source) in read_fixtures() {
        let graph = text::parse(&source, &[], &Registry::builtin()).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        let run: RecordedRun = serde_json::from_slice(&fs::read(path.with_extension("json")).unwrap()).unwrap();
        let (mut extents, mut inputs) = (Extents::default(), Vec::new());
        for ((input, _), array) in graph.inputs().iter().zip(&run.inputs) {
            if let Some(name) = input.ty.dims[0].sequences() {
                extents.sequences_mut(name).set_lengths([array.shape[0]]);
            }
            inputs.push(array.to_tensor(input.ty.dtype));
        }
        let outputs = interpret(&graph, &inputs, &extents, &mut InterpreterState::default()).unwrap();
        assert_eq!(outputs.len(), run.outputs.len(), "{path:?}");
        for ((actual, expected), (output, _)) in outputs.iter().zip(&run.outputs).zip(graph.outputs()) {
            let [actual, expected] = [actual.cast(DType::F64), expected.to_tensor(DType::F64)];
            // The recording comes from the CPU kernels, which round differently from the reference.
            let is_close =
                |(&a, &b): (&f64, &f64)| a == b || a.is_nan() && b.is_nan() || (a - b).abs() < 1e-5 * a.abs().max(1.0);
            assert!(
                actual.shape() == expected.shape() && actual.as_slice().iter().zip(expected.as_slice()).all(is_close),
                "{path:?}: `{}` is {:?}, not {:?}",
                output.name,
                actual.as_slice::<f64>(),
                expected.as_slice::<f64>()
            );
        }
        let printed = graph.to_string();
        let mut constants = Vec::new();
        let reparsed = text::parse(&text::print(&graph, &mut constants), &constants, &Registry::builtin()).unwrap();
        assert_eq!(reparsed.to_string(), printed, "{path:?}: the current attributes must not be converted again");
    }
}

#[test]
fn every_migration_has_a_fixture() {
    let fixtures = read_fixtures();
    for row in MIGRATIONS {
        let head = match row.target.version {
            1 => format!("= {}(", row.stored_name),
            version => format!("= {}@{version}(", row.stored_name),
        };
        let mut names = row.renamed_attributes.iter().flat_map(|(path, _)| path.split('.'));
        let lines =
            Vec::from_iter(fixtures.iter().flat_map(|(_, text)| text.lines()).filter(|line| line.contains(&head)));
        assert!(!lines.is_empty(), "no fixture has the op `{}`", row.stored_name);
        let missing = names.find(|name| !lines.iter().any(|line| line.contains(&format!("{name} = "))));
        assert_eq!(missing, None, "no fixture of `{}` has this attribute", row.stored_name);
    }
}

/// Defines a user's op whose attribute has a name that the table renames.
macro_rules! define_custom_op {
    ($op:ident, $name:literal) => {
        #[derive(Debug, Serialize, Deserialize)]
        struct $op {
            places: u32,
        }

        impl Op for $op {
            const NAME: &str = $name;

            fn infer(&self, _: Operands<'_>) -> Inferred {
                Ok(Vec::new())
            }
        }
    };
}
define_custom_op!(CustomSelect, "select");
define_custom_op!(CustomTopK, "top_k");

#[test]
fn migration_never_shadows_a_custom_op() {
    let create =
        |registry: &Registry, name| registry.create(name, 1, &to_attributes(&CustomTopK { places: 3 }).unwrap());
    let mut registry = Registry::builtin();
    registry.register::<CustomSelect>().unwrap();
    assert!(create(&registry, "select").unwrap().downcast::<CustomSelect>().is_some());

    // A built-in op now has this custom op's name. Its stored name still leads to the built-in op.
    let mut registry = Registry::new();
    registry.register::<CustomTopK>().unwrap();
    registry.merge(&Registry::builtin());
    assert!(create(&registry, "top_k").unwrap().downcast::<CustomTopK>().is_some());
    let source = r#"tolka graph 1 {
        %x = input "x" : f32[1, 4]  %counts = input "counts" : i32[1]
        %y = select(%x, %counts) {banned = [], places = {fixed = 1}} }"#;
    assert!(text::parse(source, &[], &registry).unwrap().nodes()[2].op::<TopK>().is_some());
    assert!(Registry::new().create("batch_product", 1, &Attributes::new()).is_err());
}

#[test]
fn migration_rejects_invalid_attributes() {
    for (op, reason) in [
        ("slice(%x) {axis = 0, start = 2, end = 1}", "2 exceeds `end` (1)"),
        (r#"excerpt(%x) {dims = [{fixed = 1}], starts = [], steps = ["1"]}"#, "a start and a step"),
        ("sinusoids(%x) {exponent_divisor = 1, steps = 1, width = 2}", "given twice"),
    ] {
        let source = format!(r#"tolka graph 1 {{ %x = input "x" : i32[4]  %y = {op} }}"#);
        let error = text::parse(&source, &[], &Registry::builtin()).unwrap_err();
        assert!(error.reason.contains(reason), "{op}: {error}");
    }
}
