//! Every op that keeps the axes of an operand also keeps their names.

use std::collections::BTreeSet;

use tolka_graph::layout::{self, Canonical};
use tolka_graph::passes::convert_layouts;
use tolka_graph::{Extents, InterpreterState, Registry, Tensor, interpret, verify};

use super::parse_graph;

const INPUTS: &str = r#"
    %x = input "x" : f32[2, 4] layout "NC"
    %unlabeled = input "unlabeled" : f32[2, 4]
    %column = input "column" : f32[2, 1]
    %cube = input "cube" : f32[2, 4, 3] layout "ABC"
    %mask = input "mask" : bool[2, 4] layout "NC"
    %integers = input "integers" : i64[2, 4] layout "NC"
    %vector = input "vector" : f32[4]
    %labels = input "labels" : i32[2]
    %indices = input "indices" : i64[2]
    %key = input "key" : i64[1]
    %count = input "count" : i64[]
    %flag = input "flag" : bool[]
    %ids = input "ids" : i32[~t] layout "T"
    %q = input "q" : f32[~t, 4] layout "TC"
    %k = input "k" : f32[~t, 4] layout "SD"
    %weights = input "weights" : f32[~t, 5]
    %table = input "table" : f32[3, 4]
    %pooled = input "pooled" : f32[@t, 4] layout "BC"
    %images = input "images" : f32[1, 2, 2, 3] layout "NHWC"
    %steps = input "steps" : f32[5, 2, 1] layout "TBI"
    %matrices = input "matrices" : f32[1, 4, 1]
    %bias = input "bias" : f32[1, 8]
    %hidden = input "hidden" : f32[1, 2, 1] layout "LBR"
    %cell = input "cell" : f32[1, 2, 1] layout "LBH"
"#;
const ATTENTION: &str = "causal = false, head_count = 1, scale = 1.0";
const AXIS: &str = "{after = +0, before = +0, dilation = 1, size = 1, stride = 1}";

/// An application of each op, and the expected layout of each of its results.
const CASES: &[(&str, &str)] = &[
    (r#"activation(%x) {kind = "relu"}"#, "NC"),
    (r#"activation_gradient(%x, %unlabeled) {activation = "relu"}"#, "NC"),
    ("additive_attention_gradient(%q, %k, %k, %vector, %q)", "TC SD SD *"),
    (r#"cache_write(%q) {cache = "c"}"#, "TC"),
    ("attention(%q, %k, %k) {ATTENTION}", "TC"),
    ("attention_gradient(%q, %k, %k, %q) {attention = {ATTENTION}, dropout = none}", "TC SD SD"),
    (
        "attention_weights_gradient(%q, %k, %weights) \
            {weights = {attention = {ATTENTION}, head_count = 1, max_key_count = {fixed = 5}}}",
        "TC SD",
    ),
    (r#"binary(%unlabeled, %x) {kind = "add"}"#, "NC"),
    ("broadcast(%x) {dims = [{fixed = 3}, {fixed = 2}, {fixed = 4}]}", "*NC"),
    (r#"cast(%x) {to = "f16"}"#, "NC"),
    ("concat(%unlabeled, %x) {axis = 0}", "NC"),
    ("cross_entropy(%x, %labels) {label_smoothing = 0.0}", "   NC"),
    (r#"cumulative_reduce(%cube) {exclusive = false, reduction = "sum", reverse = false}"#, "ABC"),
    ("dropout(%x, %key) {rate = 0.5, stream = 0}", "NC"),
    ("dropout_attention(%q, %k, %k, %key) {attention = {ATTENTION}, dropout = {rate = 0.5, stream = 0}}", "TC"),
    ("broadcast(%x) {dims = [{fixed = 3}, {fixed = 2}, {fixed = 4}]}", "*NC"),
    ("log_softmax(%x)", "NC"),
    (
        r#"loop(%count, %flag, %x) {dims = [[{fixed = 2}, {fixed = 4}]], state_count = 1} body {
            %i = input "i" : i64[]  %c = input "c" : bool[]  %s = input "s" : f32[2, 4]
            output "next_c" = %c  output "next_s" = %s }"#,
        "NC",
    ),
    (
        "lstm(%steps, %matrices, %matrices, %bias, %hidden, %cell) {bidirectional = false, dropout = 0.0, \
            has_bias = true, hidden_size = 0, input_size = 0, num_directions = 0, num_layers = 0, proj_size = 0, \
            training = none, zoneout_cell = 0.0, zoneout_hidden = 0.0}",
        "TBI LBR LBH",
    ),
    ("max_gradient(%x, %column) {axis = 1}", "NC"),
    ("sequence_im2col_gradient(%q, %k) {im2col = {after = 0, before = 0, stride = 1}}", "TC"),
    ("norm(%x, %vector) {center = true, epsilon = 0.0}", "NC"),
    ("norm_gradient(%x, %vector, %unlabeled) {norm = {center = true, epsilon = 0.0}}", "NC *"),
    (r#"pad(%x) {after = "1", axis = 0, before = "0", padding = "edge"}"#, "NC"),
    ("col2im@2(%images, %images) {window = {axes = [AXIS, AXIS]}}", "NHWC"),
    (r#"pool(%q) {pooling = "mean"}"#, "TC"),
    (r#"pool_gradient(%q, %pooled) {pooling = "mean"}"#, "TC"),
    ("prefix_count(%ids) {id = none, max_count = 1}", "T"),
    ("arg_sort(%x) {count = {fixed = 4}, largest = true}", "NC"),
    (r#"relabel_batch(%pooled) {rows = {batch = "s"}}"#, "BC"),
    (r#"reduce(%x) {axes = [{axis = 1, len = {fixed = 1}}], reduction = "sum"}"#, "NC"),
    ("relative_attention(%q, %k, %k, %table, %table) {attention = {ATTENTION}}", "TC"),
    (r#"assert(%mask) {reason = ""}"#, "NC"),
    (r#"state_read(%pooled) {cache = "c", sequences = "t"}"#, "BC"),
    (
        r#"scan(%x, %vector) {reverse = false, scanned_count = 1, state_count = 1} body {
            %s = input "s" : f32[2, 4]  %e = input "e" : f32[]  output "next_s" = %s }"#,
        "NC",
    ),
    ("scatter(%x, %indices, %unlabeled) {combine = none}", "NC"),
    (r#"slice(%x) {axes = [{axis = 1, len = {fixed = 2}, start = "0", step = "2"}]}"#, "NC"),
    ("softmax(%x) {log = false}", "NC"),
    ("sum_to(%x) {dims = [{fixed = 4}]}", "C"),
    ("transpose(%x) {order = [1, 0]}", "CN"),
    (r#"truncate(%integers) {to = "i32"}"#, "NC"),
    (r#"unary(%x) {kind = "sqrt"}"#, "NC"),
    ("where(%mask, %unlabeled, %unlabeled)", "NC"),
];

/// The ops whose results have an axis that no single operand has.
const OPS_WITH_NEW_AXES: &str = "additive_attention attention_weights bind_sizes cache_read dense_attention \
    evaluate_sizes fused_matmul gather identity_matrix if im2col iota linear linear_sample_tokens linear_top_k \
    lookup lookup_gradient matmul matmul_cross_entropy max_pool_indices non_zero positions reshape sample_tokens \
    segment_broadcast sequence_im2col sinusoids state_write top_k zeros";

#[test]
fn every_builtin_op_is_classified() {
    let tested = CASES.iter().map(|(application, _)| application.split(['(', '@']).next().unwrap());
    let classified: BTreeSet<_> = tested.chain(OPS_WITH_NEW_AXES.split_whitespace()).collect();
    assert_eq!(classified, Registry::builtin().names().collect());
}

#[test]
fn shape_preserving_ops_propagate_layouts() {
    for (application, expected) in CASES {
        let statement = application.replace("ATTENTION", ATTENTION).replace("AXIS", AXIS);
        let graph = parse_graph(&format!("{INPUTS} %result = {statement}"));
        let (layouts, node) = (layout::infer(&graph, &Canonical), graph.nodes().last().unwrap());
        let actual: Vec<_> = node.values().map(|value| layouts.get_layout(value).to_string()).collect();
        assert_eq!((actual.join(" ").as_str(), layouts.mismatches()), (*expected, &[][..]), "{application}");
    }
}

#[test]
fn addend_is_transposed_after_norm() {
    let mismatched = parse_graph(
        r#"%x = input "x" : f32[2, 2] layout "NC"
        %y = input "y" : f32[2, 2] layout "CN"
        %scale = constant "" : f32[2] = [1.0, 1.0]
        %normalized = norm(%x, %scale) {center = true, epsilon = 0.0}
        %sum = binary(%normalized, %y) {kind = "add"}
        output "sum" = %sum"#,
    );
    let converted = convert_layouts(&mismatched, &Canonical).unwrap();
    verify(&converted, &Canonical).unwrap();
    let inputs = [Tensor::new([2, 2], [0.0_f32, 2.0, 4.0, 0.0]), Tensor::new([2, 2], [10.0_f32, 20.0, 30.0, 40.0])];
    let outputs = interpret(&converted, &inputs, &Extents::default(), &mut InterpreterState::default()).unwrap();
    // The rows of x normalize to [-1, 1] and [1, -1].
    assert_eq!(outputs, [Tensor::new([2, 2], [9.0_f32, 31.0, 21.0, 39.0])]);
}
