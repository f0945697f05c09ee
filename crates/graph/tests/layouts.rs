//! Tests of layout strings, layout propagation and the verifier.

#[path = "layouts/propagation.rs"]
mod propagation;
#[path = "layouts/repair.rs"]
mod repair;

use std::sync::atomic::{AtomicUsize, Ordering};

use serde::{Deserialize, Serialize};
use tolka_graph::layout::{self, Canonical, Dimension, LayoutMismatch, NamedLayouts, Policy};
use tolka_graph::ops::Linear;
use tolka_graph::{
    DType, DiagnosticKind, Dim, Graph, Inferred, Layout, LayoutRule, Node, Op, Operands, Registry, Type,
};
use tolka_graph::{text, verify};

fn parse_layout(text: &str) -> Layout {
    text.parse().unwrap()
}

fn parse_graph(statements: &str) -> Graph {
    text::parse(&format!("tolka graph 1 {{ {statements} }}"), &[], &Registry::builtin()).unwrap()
}

#[test]
fn layout_strings_round_trip() {
    for (text, alignments) in [
        ("", &[][..]),
        ("nhwc", &[1, 1, 1, 1]),
        ("N[a=32]HW[a=64]C", &[32, 1, 64, 1]),
        ("N[a=32]*H*[a=64]", &[32, 1, 1, 64]),
        ("N[a=32][after:align]C[mal:reynolds][answer:42]HW[before:alignment][a=64]", &[32, 1, 1, 64]),
        ("N[x:data=3]N[x:é [a=8]", &[1, 1]),
    ] {
        let parsed = parse_layout(text);
        assert_eq!(parsed.to_string(), text);
        assert_eq!(parsed.dimensions().iter().map(Dimension::alignment).collect::<Vec<_>>(), alignments);
        assert_eq!(parsed.is_any(), text.is_empty());
    }
    assert_eq!(parse_layout(" N\t[a=4]\0C"), parse_layout("N[a=4]C"));
    assert_ne!(parse_layout("N[a=32]C"), parse_layout("NC"));
    assert_ne!(parse_layout("N*"), parse_layout("NC"));
    assert!(parse_layout("***").is_any() && !parse_layout("*[a=4]").is_any());
    assert_eq!(format!("{:#?}", parse_layout("N[a=4]C")), "\"N[a=4]C\"\n0: N, aligned to 4\n1: C, aligned to 1");
}

#[test]
fn parse_errors_report_the_offset() {
    let invalid_at_offset_one =
        ["N[b=4]", "N[a=]", "N[a=4", "N[x:y", "N1", "Né", "N[a=0]C", "N[a=+4]", "N[a=99999999999999999999]"];
    for (text, offset) in invalid_at_offset_one.map(|text| (text, 1)).into_iter().chain([
        ("[a=4]N", 0),
        ("ABCDEFG", 6),
        ("N[a=4][a=8]", 6),
    ]) {
        assert_eq!(text.parse::<Layout>().unwrap_err().offset, offset, "{text}");
    }
}

#[test]
fn setters_replace_whole_keys_and_validate() {
    let mut aligned = parse_layout("N[a=16][answer:42]HW[answer:42]C");
    aligned.dimensions_mut()[0].set_alignment(32).unwrap();
    aligned.dimensions_mut()[2].set_alignment(64).unwrap();
    assert_eq!(aligned, parse_layout("N[answer:42][a=32]HW[answer:42][a=64]C"));

    let mut dimension = parse_layout("N[a=16][answer:q=42]").dimensions()[0].clone();
    let values = ["a=", "answer:q=", "question", "answer:", "q="].map(|key| dimension.attribute(key));
    assert_eq!(values, [Some("16"), Some("42"), None, None, None]);
    dimension.set_attribute("answer:q=", "h2g2").unwrap();
    for (key, value) in [("a=", "0"), ("a=", "4:x"), ("b=", "1"), ("x:", "a]b"), ("x:", "q=1"), ("x", "y"), ("", "y")] {
        assert!(dimension.set_attribute(key, value).is_err(), "{key}{value}");
    }
    assert_eq!(dimension.to_string(), "N[a=16][answer:q=h2g2]");
}

#[test]
fn alignment_must_hold_for_every_size() {
    let ty = |dims: [Dim; 3]| Type::new(DType::F32, dims);
    let (rows, n) = (parse_layout("T[a=64]BC"), Dim::symbolic("n"));
    assert!(rows.fits(&ty([n.clone(), 2.into(), 8.into()])) && rows.fits(&ty([5.into(), n.clone(), 16.into()])));
    assert!(!rows.fits(&ty([5.into(), 2.into(), 10.into()])) && !rows.fits(&ty([5.into(), n, 8.into()])));
    assert!(!rows.fits(&Type::new(DType::F32, [4, 16])) && !rows.fits(&Type::new(DType::Opaque, [64; 3])));
    assert!(
        parse_layout("C[a=4]").fits(&Type::new(DType::F32, [16]))
            && !parse_layout("C[a=8]").fits(&Type::new(DType::F32, [16]))
    );
    assert!(parse_layout("*").fits(&Type::new(DType::F32, [1; 9])));

    let strides = |text| parse_layout(text).padded_strides(DType::F32, &[5, 2, 10]);
    assert_eq!([strides("TB[a=64]C"), strides("*")], [Some(vec![32, 16, 1]), Some(vec![20, 10, 1])]);
    assert_eq!([strides("TB[a=6]C"), strides("TBC[a=8]"), strides("TB")], [None, None, None]);
}

#[test]
fn names_have_wildcards_but_custom_extensions_do_not() {
    for (required, actual, is_accepted) in [
        ("NC", "NC", true),
        ("NC", "*", true),
        ("N*", "*C", true),
        ("NC", "nc", false),
        ("NC", "N", false),
        ("N[a=16]C", "NC", true),
        ("N[a=32]C", "N[a=32]C", false),
        ("N[x:1][y:2]C", "N[y:2][x:1]C", true),
        ("N[x:1]C", "**", false),
        ("N[x:1]C", "N[x:2]C", false),
        ("N[x:1]C", "NC[x:1]", false),
        ("*", "NC[x:1]", false),
    ] {
        assert_eq!(
            parse_layout(required).accepts(&Type::new(DType::F32, [2, 4]), &parse_layout(actual)),
            is_accepted,
            "{actual} into {required}"
        );
    }
}

#[test]
fn names_propagate_through_transposes_and_elementwise_ops() {
    let graph = parse_graph(
        r#"%x = input "x" : f32[2, 2, 2] layout "T[a=16]B*"
        %bias = constant "" : f32[2] layout "C" = [1.0, 2.0]
        %sum = binary(%bias, %x) {kind = "add"}
        %half = cast(%sum) {to = "f16"}
        %cycled = transpose(%half) {order = [1, 2, 0]}
        %clash = binary(%half, %cycled) {kind = "mul"}
        %product = matmul(%half, %cycled)"#,
    );
    let layouts = layout::infer(&graph, &Canonical);
    let actual: Vec<_> = graph.nodes().iter().map(|node| layouts.get_layout(node.value()).to_string()).collect();
    assert_eq!(actual, ["T[a=16]B*", "C", "TBC", "TBC", "BCT", "TBC", "***"]);
    assert_eq!(
        layouts.mismatches(),
        [LayoutMismatch { node: 5, input: 1, actual: parse_layout("BCT"), expected: parse_layout("TBC") }]
    );
}

#[test]
fn values_above_max_layout_rank_stay_unlabeled() {
    let graph = parse_graph(
        r#"%x = input "x" : f32[1, 1, 1, 1, 1, 1, 2]
        %y = input "y" : f32[2] layout "C"
        %sum = binary(%x, %y) {kind = "add"}
        %z = transpose(%sum) {order = [6, 5, 4, 3, 2, 1, 0]}
        output "z" = %z"#,
    );
    verify(&graph, &Canonical).unwrap();
    assert!(layout::infer(&graph, &Canonical).get_layout(graph.outputs()[0].1).is_any());
}

#[test]
fn layouts_are_made_from_dimensions_and_found_by_name() {
    assert_eq!(Layout::from_dimensions(&["N[a=32]", "*", "C[x:1]"]), Ok(parse_layout("N[a=32]*C[x:1]")));
    for invalid in [&["N", "Time"][..], &["N", "[a=4]"], &[""], &["N"; 7]] {
        assert!(Layout::from_dimensions(invalid).is_err(), "{invalid:?}");
    }

    let mut names = Canonical.named_layouts();
    assert!(names.iter().map(|(name, _)| name).eq(["CNHW", "HWNC", "N", "NCHW", "NHWC"]));
    assert_eq!(names.resolve("****"), Ok(None));
    assert!(names.resolve("rows-64").is_err() && names == NamedLayouts::default());
    assert_eq!(names.resolve("TBC"), Ok(Some(&parse_layout("TBC"))));
    assert_eq!(names.define("rows-64", parse_layout("TB[a=64]C")), None);
    assert_eq!(names.resolve("rows-64"), Ok(Some(&parse_layout("TB[a=64]C"))));
    assert_eq!(names.iter().len(), 7);
}

/// Treats unlabeled rank-4 values as `NCHW`, ignores case, and accepts one extension.
struct CustomPolicy;

impl Policy for CustomPolicy {
    fn default_layout(&self, rank: usize) -> Layout {
        if rank == 4 { parse_layout("NCHW") } else { Canonical.default_layout(rank) }
    }

    fn accepts(&self, ty: &Type, actual: &Layout, required: &Layout) -> bool {
        Canonical.accepts(ty, &parse_layout(&actual.strip_extensions().to_string().to_uppercase()), required)
    }

    fn check_extension(&self, extension: &str) -> Result<(), String> {
        if extension == "lab:tiled" { Ok(()) } else { Err("it is not `lab:tiled`".into()) }
    }
}

#[test]
fn policy_overrides_defaults_acceptance_and_extensions() {
    let verify_with_both_policies = |actual: &str, required: &str| {
        let graph =
            parse_graph(&format!(r#"%x = input "x" : f32[2, 2, 2, 2] {actual} output "y" layout "{required}" = %x"#));
        [verify(&graph, &Canonical).is_ok(), verify(&graph, &CustomPolicy).is_ok()]
    };
    assert_eq!(verify_with_both_policies("", "NHWC"), [true, false]);
    assert_eq!(verify_with_both_policies(r#"layout "nhwc""#, "NHWC"), [false, true]);
    assert_eq!(verify_with_both_policies(r#"layout "N[lab:tiled]HWC""#, "NHWC"), [false, true]);
    assert_eq!(verify_with_both_policies(r#"layout "N[lab:other]HWC""#, "NHWC"), [false, false]);
}

struct PackingPolicy;

impl Policy for PackingPolicy {
    fn rule(&self, graph: &Graph, node: &Node) -> LayoutRule {
        match node.op::<Linear>() {
            Some(_) => {
                LayoutRule::Fixed { inputs: vec![None, Some(parse_layout("N[cpu:int8]K"))], results: Vec::new() }
            }
            None => Canonical.rule(graph, node),
        }
    }
}

#[test]
fn policy_can_require_a_custom_encoding() {
    let linear = |label: &str| {
        parse_graph(&format!(
            r#"%x = input "x" : f32[n, 2]
            %w = input "w" : opaque[3, 2] layout "{label}"
            %y = linear(%x, %w) {{bias = false, precision = "int8"}}"#
        ))
    };
    assert!(verify(&linear("N[cpu:int8]K"), &PackingPolicy).is_ok());
    assert!(verify(&linear("N[cpu:int8]K"), &Canonical).is_err());
    for label in ["*", "NK", "N[cpu:bf16]K", "K[cpu:int8]N"] {
        let errors = verify(&linear(label), &PackingPolicy).unwrap_err();
        assert!(
            matches!(errors.as_slice(), [error] if matches!(error.kind, DiagnosticKind::InputLayout { input: 1, .. }))
        );
    }
}

#[test]
fn each_error_is_printed_under_its_statement() {
    let graph = parse_graph(
        r#"%0 = input "x" : f32[~t, 2] layout "T[a=16]C"
        %1 = cache_write(%0) {cache = "keys"}
        %2 = scan(%0) {state_count = 0, scanned_count = 1, reverse = false} body {
          %0 = input "row" : f32[~step, 2]
          %1 = cache_read() {cache = "keys", sequences = "t", width = 3}
        }
        output "y" layout "CT" = %0"#,
    );
    let expected = r#"the graph is not valid:
  %0 = input "x" : f32[~t, 2] layout "T[a=16]C"
    ^ layout `T[a=16]C` does not fit a dense f32[~t, 2]
  in body 0 of %2: %1 = cache_read() {cache = "keys", sequences = "t", width = 3} : f32[^t, 3]
    ^ cache `keys` has rows of 3 here, but of 2 before
  output "y" layout "CT" = %0
    ^ the output must be in layout `CT`, which f32[~t, 2] in `T[a=16]C` is not"#;
    assert_eq!(verify(&graph, &Canonical).unwrap_err().to_string(), expected);
}

/// An invalid op: its type inference returns a different result on each call, and its attribute has no name.
#[derive(Debug, Serialize, Deserialize)]
struct NondeterministicOp(AtomicUsize);

impl Op for NondeterministicOp {
    const NAME: &str = "fickle";

    fn infer(&self, _: Operands<'_>) -> Inferred {
        match self.0.fetch_add(1, Ordering::Relaxed) {
            size @ 0..2 => Ok(vec![Type::new(DType::F32, [size])]),
            _ => Err("inference fails from the third size on".into()),
        }
    }
}

#[test]
fn verifier_rejects_inconsistent_ops() {
    let mut graph = Graph::new();
    graph.apply(NondeterministicOp(0.into()), &[]).unwrap();
    graph.apply(NondeterministicOp(1.into()), &[]).unwrap();
    let errors = verify(&graph, &Canonical).unwrap_err();
    let kinds: Vec<_> = errors.as_slice().iter().map(|error| &error.kind).collect();
    assert!(
        matches!(
            kinds[..],
            [DiagnosticKind::TypeMismatch(_), DiagnosticKind::Attributes(_), DiagnosticKind::InvalidOperands(_), _]
        ),
        "{errors}"
    );
}
