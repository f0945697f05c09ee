//! The CUDA backend against the reference interpreter and the CPU. `scripts/test-cuda` runs these, on a GPU.

mod attention;
mod errors;
mod fixtures;
mod fused_elementwise;
mod gradient_tests;
mod gradients;
mod matmul;
mod models;
mod sampling;
mod training;

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tolka_cuda::{CudaBackend, CudaOptions};
use tolka_graph::ops::Precision;
use tolka_graph::{DType, Dim, Extents, Graph, InterpreterState, Sequences, Tensor, Type, Value, interpret};
use tolka_runtime::{Backend, Bindings, Executor, Result};

use self::fixtures::FIXTURES;

/// Row counts on both sides of the small-batch kernel's limit and of the padding buckets. The last ones share a bucket,
/// so their launches are captured and replayed as a CUDA graph.
const ROW_COUNTS: [usize; 12] = [1, 3, 8, 9, 0, 33, 70, 2, 5, 6, 7, 8];
const F32_TOLERANCE: f64 = 2e-5;

static GPU: LazyLock<CudaBackend> = LazyLock::new(|| open_backend(None));

/// Kernel compilation dominates the test time, so all tests share one cache.
fn get_cache_directory() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("cuda")
}

fn open_backend(memory_limit: Option<usize>) -> CudaBackend {
    CudaBackend::open(CudaOptions {
        device: 0,
        kernel_cache: Some(get_cache_directory().join("kernels")),
        memory_limit,
    })
    .unwrap()
}

/// Tests every case, even after one has failed.
#[track_caller]
fn check_each<T: Debug>(cases: impl IntoIterator<Item = T>, mut test: impl FnMut(&T)) {
    let failed =
        Vec::from_iter(cases.into_iter().filter(|case| catch_unwind(AssertUnwindSafe(|| test(case))).is_err()));
    assert!(failed.is_empty(), "failed cases: {failed:?}");
}

/// Generates values from -1 to 1 that bf16 and f16 represent exactly, so that input rounding cannot explain a wrong
/// sum.
fn generate_random_tensor(rng: &mut fastrand::Rng, shape: impl Into<Vec<usize>>) -> Tensor {
    Tensor::from_fn(shape, |_| rng.i32(-128..=128) as f32 / 128.0)
}

fn add_ragged_input(graph: &mut Graph, name: &str, dim_name: &str, width: usize) -> Value {
    graph.input(name, Type::new(DType::F32, [Dim::ragged(dim_name), width.into()])).unwrap()
}

fn build_extents(dim_name: &str, lengths: &[usize]) -> Extents {
    let mut extents = Extents::default();
    *extents.sequences_mut(dim_name) = Sequences::from_lengths(lengths.iter().copied());
    extents
}

/// The same graphs on the GPU and in the interpreter, each with its own caches.
struct ComparisonHarness {
    graphs: Vec<Graph>,
    executor: Box<dyn Executor>,
    state: InterpreterState,
    /// The maximum error, relative to the largest element of an output.
    tolerance: f64,
}

impl ComparisonHarness {
    fn new(graphs: Vec<Graph>, precision: Precision, tolerance: f64) -> Self {
        Self::with_backend(&GPU, graphs, precision, tolerance)
    }

    fn with_backend(backend: &CudaBackend, graphs: Vec<Graph>, precision: Precision, tolerance: f64) -> Self {
        let lowered = graphs.iter().map(|graph| backend.lower(graph, &precision.into()).unwrap()).collect();
        Self::from_executor(
            backend.load_plan(lowered, precision).unwrap().create_executor().unwrap(),
            graphs,
            tolerance,
        )
    }

    fn from_executor(executor: Box<dyn Executor>, graphs: Vec<Graph>, tolerance: f64) -> Self {
        Self { graphs, executor, state: InterpreterState::default(), tolerance }
    }

    fn run_on_gpu(&mut self, graph: usize, inputs: &[Tensor], extents: &Extents) -> Result<Bindings> {
        let mut bindings = Bindings::default();
        bindings.extents = extents.clone();
        for ((input, _), tensor) in self.graphs[graph].inputs().iter().zip(inputs) {
            bindings.insert(input, tensor.clone())?;
        }
        self.executor.run(graph, &mut bindings).map(|()| bindings)
    }

    #[track_caller]
    fn compare(&mut self, graph: usize, inputs: &[Tensor], extents: &Extents) {
        let bindings = self.run_on_gpu(graph, inputs, extents).unwrap();
        let graph = &self.graphs[graph];
        let expected = interpret(graph, inputs, extents, &mut self.state).unwrap();
        for ((output, _), expected) in graph.outputs().iter().zip(expected) {
            let actual = bindings.get(output).unwrap().cast(DType::F64);
            let (is_float, expected) = (expected.dtype().is_float(), expected.cast(DType::F64));
            assert_eq!(actual.shape(), expected.shape());
            let finite = expected.as_slice::<f64>().iter().filter(|x| x.is_finite());
            let max_error = if is_float { self.tolerance * finite.fold(1.0, |max, x| x.abs().max(max)) } else { 0.0 };
            for (index, (a, b)) in actual.as_slice::<f64>().iter().zip(expected.as_slice::<f64>()).enumerate() {
                let (name, shape) = (&output.name, actual.shape());
                assert!(a == b || (a - b).abs() <= max_error, "{name}{shape:?} [{index}] is {a}, expected {b}");
            }
        }
    }

    /// Compares the first graph on random floats.
    #[track_caller]
    fn compare_random(&mut self, rng: &mut fastrand::Rng, extents: &Extents) {
        let inputs = self.random_inputs(rng, 0, extents);
        self.compare(0, &inputs, extents);
    }

    fn random_inputs(&self, rng: &mut fastrand::Rng, graph: usize, extents: &Extents) -> Vec<Tensor> {
        self.graphs[graph]
            .inputs()
            .iter()
            .map(|(input, _)| generate_random_tensor(rng, extents.resolve_shape(&input.ty).unwrap()))
            .collect()
    }
}
