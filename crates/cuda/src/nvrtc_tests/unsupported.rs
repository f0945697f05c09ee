//! The cases of an op that its kernel does not cover must be rejected at load.

use tolka_graph::ops::Precision;
use tolka_graph::{Registry, text};
use tolka_runtime::Backend;

use super::backend::RecordingBackend;

#[test]
fn load_rejects_op_variants_without_kernel() {
    for (application, reason) in [
        (r#"binary(%x, %x) {kind = "pow"}"#, "Pow"),
        (r#"unary(%x) {kind = "sin"}"#, "Sin"),
        (r#"reduce(%x) {axes = [{axis = 1, len = {fixed = 1}}], reduction = "maximum"}"#, "Maximum"),
        (
            r#"reduce(%x) {axes = [{axis = 0, len = {fixed = 1}}, {axis = 1, len = {fixed = 1}}], reduction = "sum"}"#,
            "one axis",
        ),
        (r#"binary(%x, %square) {kind = "add"}"#, "run-time check"),
        ("matmul(%square, %x)", "run-time check"),
        ("reshape(%x) {dims = [{fixed = 3}, {fixed = 2}]}", "run-time check"),
        ("broadcast(%x) {dims = [{fixed = 3}, {fixed = 2}]}", "run-time check"),
        ("sum_to(%x) {dims = [{fixed = 3}, {fixed = 2}]}", "run-time check"),
        (r#"slice(%x) {axes = [{axis = 1, len = {fixed = 2}, start = "1", step = "-1"}]}"#, "run-time check"),
    ] {
        let source = format!(
            r#"tolka graph 1 {{
              %x = input "x" : f32[n, 2]
              %square = input "square" : f32[2, 2]
              %y = {application}
              output "y" = %y }}"#
        );
        let graph = text::parse(&source, &[], &Registry::builtin()).unwrap();
        let error = RecordingBackend::default().load_plan(vec![graph], Precision::F32).err().unwrap().to_string();
        assert!(error.contains("it has no kernel for") && error.contains(reason), "{application}: {error}");
    }
}
