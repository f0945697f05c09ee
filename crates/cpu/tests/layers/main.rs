//! Recurrent and convolutional layers, from their builders to the CPU's kernels.

mod lstm;
mod tagged;
mod windows;

use tolka_cpu::CpuBackend;
use tolka_graph::ops::Precision;
use tolka_graph::{Extents, Graph, InterpreterState, Tensor, interpret};
use tolka_runtime::{Backend, Bindings};

/// Generates a periodic pattern of values from -11/16 to 11/16, shifted by `offset`.
fn generate_pattern(offset: usize, shape: &[usize]) -> Tensor {
    Tensor::from_fn(shape, |index| (((7 * index + offset) % 23) as f32 - 11.0) / 16.0)
}

fn generate_random_tensor(seed: u64, shape: &[usize], scale: f32) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    Tensor::from_fn(shape, |_| (2.0 * rng.f32() - 1.0) * scale)
}

fn run_reference(graph: &Graph, inputs: &[Tensor]) -> Vec<Tensor> {
    interpret(graph, inputs, &Extents::default(), &mut InterpreterState::default()).unwrap()
}

fn lower_graph(graph: &Graph, precision: Precision) -> Graph {
    CpuBackend::detect().unwrap().lower(graph, &precision.into()).unwrap()
}

/// The outputs of a lowered graph, which must be the same on one thread and on three, and in a second run.
fn run_lowered(lowered: &Graph, inputs: &[Tensor]) -> Vec<Tensor> {
    let plan = CpuBackend::detect().unwrap().load_plan(vec![lowered.clone()], Precision::F32).unwrap();
    let (mut executor, mut bindings) = (plan.create_executor().unwrap(), Bindings::default());
    for ((input, _), tensor) in lowered.inputs().iter().zip(inputs) {
        bindings.insert(input, tensor.clone()).unwrap();
    }
    let [first, second] = [1, 3].map(|thread_count| {
        executor.set_thread_count(thread_count);
        executor.run(0, &mut bindings).unwrap();
        lowered.outputs().iter().map(|(output, _)| bindings.get(output).unwrap().clone()).collect::<Vec<_>>()
    });
    assert_eq!(first, second);
    first
}

/// The names of a graph's ops, in order.
fn list_op_names(graph: &Graph) -> Vec<&'static str> {
    graph.nodes().iter().filter_map(|node| Some(node.application()?.op.name())).collect()
}

#[track_caller]
fn assert_close(actual: &Tensor, expected: &[f32], tolerance: f32, case: impl std::fmt::Debug) {
    assert_eq!(actual.len(), expected.len(), "{case:?}");
    for (index, (actual, expected)) in actual.as_slice::<f32>().iter().zip(expected).enumerate() {
        assert!(
            actual == expected || (actual - expected).abs() <= tolerance,
            "{case:?}: {actual} is not {expected}, at {index}"
        );
    }
}
