//! The ONNX importer.
#![no_main]

use tolka_fuzz::{check_result, graphs, write_file};
use tolka_onnx as onnx;

tolka_fuzz::mutate_as!(protobuf);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(graph) = check_result(onnx::import(&write_file("model.onnx", bytes)), "model.onnx") {
        graphs::check(&graph);
    }
});
