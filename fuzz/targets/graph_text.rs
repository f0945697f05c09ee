//! The text form of graphs.
#![no_main]

use tolka::graph::{Tensor, text};
use tolka_fuzz::{check_result, graphs};

tolka_fuzz::mutate_as!(tokens);

libfuzzer_sys::fuzz_target!(|source: &str| {
    let tensors = [Tensor::from_fn([3, 4], |index| index as f32), Tensor::from_fn([9], |index| index as i64 - 2)];
    if let Some(graph) = check_result(graphs::OPS.with(|ops| text::parse(source, &tensors, ops)), "line ") {
        graphs::check(&graph);
    }
});
