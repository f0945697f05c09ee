//! Tests of the graph text format.

use tolka_graph::text::{MAX_DEPTH, ParseError, parse, print};
use tolka_graph::{DType, Dim, Graph, Registry, Tensor};

/// Covers the whole grammar, in the printer's canonical formatting.
const LISTING: &str = r#"tolka graph 1 {
  %0 = input "x" : f32[~t, 2] layout "T[a=8]C"
  %1 = input "état \"0\"" : f32["2 beams", 2] trainable
  %2 = constant "w" : opaque[2, 2] layout "N[cpu:f32]K" = #0
  %3 = scan(%1, %0, %2) {reverse = true, scanned_count = 1, state_count = 1} : f32["2 beams", 2], f32[~t, 2] body {
    %0 = input "h" : f32[~step, 2]
    %1 = input "x" : f32[~step, 2]
    %2 = input "w" : opaque[2, 2]
    %3 = linear(%0, %2, %1) {activation = none, bias = false, combine = "add", precision = "f32"} : f32[~step, 2]
    %4 = constant "" : f32[] = [-1e-7]
    %5 = constant "table" : i32[9] = #1
    output "next" = %3
    output "y" = %3
  }
  %4 = cache_write(%3.1) {cache = "keys"} : f32[^t, 2]
  %5 = attention(%0, %4, %4) {causal = true, head_count = 2, scale = 0.1} : f32[~t, 2]
  %6 = reshape(%5) {dims = [{ragged = "t"}, {fixed = 1}, {fixed = 2}]} : f32[~t, 1, 2]
  %7 = concat(%6, %6) {axis = 2} : f32[~t, 1, 4]
  %8 = slice(%7) {axes = [{axis = 2, len = {fixed = 2}, start = "1", step = "1"}]} : f32[~t, 1, 2]
  %9 = transpose(%8) {order = [0, 2, 1]} : f32[~t, 2, 1]
  %10 = matmul(%9, %8) : f32[~t, 2, 2]
  output "y" layout "TAB" trainable = %10
}
"#;

fn create_tensors() -> Vec<Tensor> {
    vec![Tensor::opaque([2, 2], 64), Tensor::from_fn([9], |index| index as i32)]
}

fn parse_listing(text: &str) -> Result<Graph, ParseError> {
    parse(text, &create_tensors(), &Registry::builtin())
}

#[test]
fn text_round_trips_and_shares_tensors() {
    let original = create_tensors();
    let graph = parse(LISTING, &original, &Registry::builtin()).unwrap();
    let mut printed_tensors = Vec::new();
    for _ in 0..2 {
        assert_eq!(print(&graph, &mut printed_tensors), LISTING);
        assert!(printed_tensors.len() == 2 && printed_tensors.iter().zip(&original).all(|(a, b)| a.is_view_of(b)));
    }
}

#[test]
fn parser_ignores_bom_crlf_and_comments() {
    let saved = format!("\u{feff}// é\n{}", LISTING.replace('\n', " // note\r\n\r\n").trim_end());
    assert_eq!(parse_listing(&saved).unwrap().to_string(), LISTING);
}

#[test]
fn constants_round_trip_bit_exactly() {
    use DType::*;
    let (mut rng, mut graph) = (fastrand::Rng::with_seed(1), Graph::new());
    for dtype in [F32, F16, Bf16, F64, I8, U8, I16, I32, I64, Bool] {
        for len in (0..10).cycle().take(200) {
            let mut tensor = Tensor::zeros(dtype, [len]);
            tensor.bytes_mut().fill_with(|| if dtype == Bool { rng.u8(..2) } else { rng.u8(..) });
            graph.constant("", tensor);
        }
    }
    graph.constant("", Tensor::new([2, 2], [-0.0, f32::INFINITY, f32::NEG_INFINITY, f32::from_bits(1)]));
    let mut tensors = Vec::new();
    let parsed = parse(&print(&graph, &mut tensors), &tensors, &Registry::new()).unwrap();
    assert!(tensors.len() < graph.nodes().len() / 5);
    for value in graph.nodes().iter().map(|node| node.value()) {
        assert_eq!(parsed.as_constant(value).unwrap().tensor, graph.as_constant(value).unwrap().tensor);
    }
}

#[test]
fn formula_in_attribute_is_simplified() {
    let graph =
        parse_listing(r#"tolka graph 1 { %x = zeros() {dims = [{formula = "2 * 3"}, {formula = "n + 0"}]} }"#).unwrap();
    assert_eq!(graph.nodes()[0].types[0].dims, [Dim::Fixed(6), Dim::symbolic("n")]);
}

#[test]
fn errors_report_line_column_and_cause() {
    for (from, to, position, cause) in [
        ("graph 1", "graph 2", (1, 13), "the format is version 2"),
        ("T[a=8]C", "T[a=0]C", (2, 38), "malformed at byte 1"),
        ("2] trainable", "2 trainable", (3, 46), "expected `,` or `]`"),
        (r#"état \"0\""#, r"\q", (3, 14), "bad escape"),
        (r#"état \"0\""#, "x", (3, 8), "already has a placeholder named `x`"),
        ("#0", "#1", (4, 59), "tensor #1 is i32[9], not opaque[2, 2]"),
        ("#0", "#2", (4, 59), "no tensor #2"),
        ("[-1e-7]", "[1, 2]", (10, 32), "2 elements do not make f32[]"),
        ("f32[] = [-1e-7]", "i8[] = [128]", (10, 31), "out of range for i8"),
        ("f32[] = [-1e-7]", "bool[] = [2]", (10, 33), "out of range for bool"),
        ("f32[] = [-1e-7]", "f32[4294967296, 4294967296] = []", (10, 54), "0 elements do not make"),
        ("%3.1", "%3.2", (15, 20), "no result 2"),
        ("%3.1", "%5", (15, 20), "`%5` is not defined"),
        ("cache_write(", "cache_write@2(", (15, 8), "the known versions are [1]"),
        ("f32[^t, 2]", "f32[^t, 3]", (15, 8), "cache_write gives f32[^t, 2], not f32[^t, 3]"),
        ("head_count = 2", "head_count = -2", (16, 8), "`head_count` is integer `-2`, which is out of range"),
        ("head_count = 2", "causal = true", (16, 46), "given twice"),
        ("0.1", "1e999", (16, 70), "64-bit number"),
        ("%10 = matmul", "%9 = matmul", (21, 4), "defined twice"),
        ("%10\n}", "%10\n}}", (23, 2), "nothing after"),
    ] {
        let error = parse_listing(&LISTING.replace(from, to)).unwrap_err();
        assert!((error.line, error.column) == position && error.reason.contains(cause), "{to}: {error}");
    }
}

#[test]
fn parser_rejects_truncated_text() {
    for (end, _) in LISTING.trim_end().char_indices() {
        assert!(parse_listing(&LISTING[..end]).is_err(), "{}", &LISTING[..end]);
    }
}

#[test]
fn parser_rejects_rank_above_64() {
    let of_rank =
        |rank| parse_listing(&format!("tolka graph 1 {{ %x = input \"x\" : f32[{}] }}", vec!["1"; rank].join(", ")));
    assert_eq!(of_rank(64).unwrap().nodes()[0].types[0].rank(), 64);
    assert_eq!(of_rank(65).unwrap_err().reason, "rank 65 exceeds the limit of 64");
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| {
        format!(
            "tolka graph 1 {{ {} }}",
            r#"%0 = cache_read() {cache = "", sequences = "", width = 1} body {"#.repeat(depth) + &"}".repeat(depth)
        )
    };
    assert!(parse_listing(&nested(MAX_DEPTH)).is_ok());
    let lists = format!("tolka graph 1 {{ %0 = matmul() {{a = {}", "[{a = ".repeat(100_000));
    for text in [nested(MAX_DEPTH + 1), lists] {
        assert!(parse_listing(&text).unwrap_err().reason.contains("nested more than"));
    }
}

#[test]
fn corrupt_text_is_rejected_or_round_trips() {
    let fragments =
        ["", "0", "9", "18446744073709551615", "-", "\"", "\\", "é", "%", "~", "^", "[", "]", "{", "}", ",", "\n"];
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(2), 0);
    let boundaries: Vec<_> = LISTING.char_indices().map(|(index, _)| index).collect();
    for _ in 0..4000 {
        let (index, mut text) = (rng.usize(..boundaries.len() - 2), LISTING.to_owned());
        text.replace_range(boundaries[index]..boundaries[index + rng.usize(..3)], rng.choice(fragments).unwrap());
        if let Ok(graph) = parse_listing(&text) {
            let printed = graph.to_string();
            assert_eq!(parse_listing(&printed).unwrap().to_string(), printed);
            accepted += 1;
        }
    }
    assert!((100..2000).contains(&accepted), "{accepted}");
}
