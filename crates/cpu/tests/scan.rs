//! Lowered scans against the reference interpreter, on every instruction set that this machine has.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tolka_cpu::CpuBackend;
use tolka_graph::ops::{Linear, MatMul, Precision, Scan};
use tolka_graph::{Dim, Extents, Graph, InterpreterState, Node, Registry, Sequences, Tensor, interpret, passes, text};
use tolka_runtime::{Backend, Bindings};

/// Wider than a tile of the fused elementwise kernel, and not a multiple of any SIMD width.
const WIDTH: usize = 133;

fn generate_random_tensor(shape: &[usize], seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    Tensor::from_fn(shape, |_| (rng.f32() - 0.5) / 2.0)
}

/// Builds a gated cell whose body contains every matmul and captures its weights. The array holds the first dimensions
/// of the inputs, and `read_op` computes `%read` from `%h`.
fn build_gated_cell([states, scanned_dim, step]: [&str; 3], reverse: bool, read_op: &str) -> Graph {
    let source = format!(
        r#"tolka graph 1 {{
          %h = input "h" : f32[{states}, 133]
          %x = input "x" : f32[{scanned_dim}, 5]
          %s = input "s" : f32[~s, 133]
          %w = constant "w" : f32[5, 266] = #0
          %u = constant "u" : f32[133, 266] = #1
          %b = constant "b" : f32[266] = #2
          %v = constant "v" : f32[133] = #3
          %scan = scan(%h, %x, %s, %w, %u, %b, %v) {{state_count = 1, scanned_count = 1, reverse = {reverse}}} body {{
            %h = input "h" : f32[{step}, 133]
            %x = input "x" : f32[{step}, 5]
            %s = input "s" : f32[~s, 133]
            %w = input "w" : f32[5, 266]
            %u = input "u" : f32[133, 266]
            %b = input "b" : f32[266]
            %v = input "v" : f32[133]
            %read = {read_op}
            %xw = matmul(%x, %w)
            %biased = binary(%xw, %b) {{kind = "add"}}
            %hu = matmul(%read, %u)
            %sums = binary(%biased, %hu) {{kind = "add"}}
            %left = slice(%sums) {{axis = 1, start = 0, end = 133}}
            %right = slice(%sums) {{axis = 1, start = 133, end = 266}}
            %gate = activation(%left) {{kind = "sigmoid"}}
            %new = activation(%right) {{kind = "tanh"}}
            %change = binary(%h, %new) {{kind = "sub"}}
            %kept = binary(%gate, %change) {{kind = "mul"}}
            %next = binary(%kept, %new) {{kind = "add"}}
            %y = binary(%v, %gate) {{kind = "div"}}
            output "next" = %next
            output "y" = %y
          }}
          output "last" = %scan
          output "all" = %scan.1
        }}"#
    );
    let weights = [&[5, 2 * WIDTH][..], &[WIDTH, 2 * WIDTH], &[2 * WIDTH], &[WIDTH]]
        .map(|shape| generate_random_tensor(shape, 7));
    text::parse(&source, &weights, &Registry::builtin()).unwrap()
}

const PLAIN: &str = r#"activation(%h) {kind = "relu"}"#;
const ATTENDING: &str = "additive_attention(%h, %s, %s, %v) {weights = none}";

/// Runs each batch, given as the shape of `x` and the lengths of the sequences, on one executor.
fn assert_matches_reference(graph: &Graph, batches: &[(&[usize], &[usize])]) {
    for backend in CpuBackend::detect_all() {
        let lowered = backend.lower(graph, &Precision::F32.into()).unwrap();
        let mut executor = backend.load_plan(vec![lowered], Precision::F32).unwrap().create_executor().unwrap();
        for &(x, lengths) in batches {
            let mut extents = Extents::default();
            *extents.sequences_mut("t") = Sequences::from_lengths(lengths.iter().copied());
            *extents.sequences_mut("s") = Sequences::from_lengths(lengths.iter().rev().copied());
            let inputs = [
                generate_random_tensor(&[lengths.len(), WIDTH], 1),
                generate_random_tensor(x, 2),
                generate_random_tensor(&[lengths.iter().sum(), WIDTH], 3),
            ];
            let expected = interpret(graph, &inputs, &extents, &mut InterpreterState::default()).unwrap();

            let placeholders: Vec<_> = graph.inputs().iter().map(|(input, _)| input.clone()).collect();
            let mut bindings = Bindings::from_lists(&placeholders, &inputs).unwrap();
            bindings.extents = extents;
            executor.run(0, &mut bindings).unwrap();
            for ((output, _), expected) in graph.outputs().iter().zip(expected) {
                let actual = bindings.get(output).unwrap();
                assert_eq!(actual.shape(), expected.shape());
                for (a, b) in actual.as_slice::<f32>().iter().zip(expected.as_slice::<f32>()) {
                    assert!((a - b).abs() < 1e-5, "{} on {lengths:?}: {a} is not {b}", backend.id());
                }
            }
        }
    }
}

#[test]
fn ragged_scan_with_attention_matches_reference() {
    for reverse in [false, true] {
        let batches = [(&[25, 5][..], &[2, 0, 19, 1, 3][..]), (&[0, 5], &[]), (&[0, 5], &[0]), (&[4, 5], &[4])];
        assert_matches_reference(&build_gated_cell(["n", "~t", "~step"], reverse, ATTENDING), &batches);
    }
}

#[test]
fn dense_scan_matches_reference_for_any_batch_and_length() {
    for reverse in [false, true] {
        let batches = [(&[4, 3, 5][..], &[0; 3][..]), (&[0, 2, 5], &[0; 2]), (&[6, 1, 5], &[0])];
        assert_matches_reference(&build_gated_cell(["n", "time, n", "n"], reverse, PLAIN), &batches);
    }
}

#[test]
fn scan_body_lowers_to_one_linear_between_fused_ops() {
    for dims in [["n", "~t", "~step"], ["n", "time, n", "n"]] {
        let lowered = CpuBackend::detect()
            .unwrap()
            .lower(&build_gated_cell(dims, false, PLAIN), &Precision::Int8.into())
            .unwrap();
        let ops = |graph: &Graph| {
            graph.nodes().iter().filter_map(|node| Some(node.application()?.op.name())).collect::<Vec<_>>()
        };
        let scan = lowered.nodes().iter().find(|node| node.op::<Scan>().is_some()).unwrap();
        assert_eq!(ops(&lowered), ["linear", "scan"]);
        assert_eq!(
            ops(&scan.application().unwrap().bodies[0]),
            ["cpu.fused_elementwise", "linear", "cpu.fused_elementwise"]
        );
        assert!(lowered.nodes().iter().filter_map(Node::op::<Linear>).all(|linear| linear.bias));
    }
}

#[test]
fn body_matmuls_are_exposed_in_outer_graph() {
    let exposed = passes::expose_matmuls(&build_gated_cell(["n", "~t", "~step"], false, PLAIN)).unwrap();
    let matmuls = exposed.nodes().iter().filter(|node| node.op::<MatMul>().is_some());
    let describe = |node: &Node| {
        format!("{} {}", passes::find_weight_name(&exposed, node.inputs()[1]), exposed.ty(node.inputs()[0]))
    };
    assert_eq!(matmuls.map(describe).collect::<Vec<_>>(), ["w f32[~t, 5]", "u f32[~t, 133]"]);
}

#[test]
fn make_incremental_rejects_reverse_scan() {
    let error = passes::make_incremental(&build_gated_cell(["n", "~t", "~step"], true, PLAIN), &["s"]).unwrap_err();
    assert!(error.to_string().contains("scan cannot continue"), "{error}");
}

thread_local!(static ALLOCATED_BYTES: Cell<usize> = const { Cell::new(0) });

struct CountingAllocator;

// SAFETY: every call is forwarded to `System`.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED_BYTES.with(|bytes| bytes.update(|bytes| bytes + layout.size()));
        // SAFETY: the caller guarantees that `layout` is valid.
        unsafe { System.alloc(layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[test]
fn scan_does_not_allocate_after_warmup() {
    let (graph, backend) = (build_gated_cell(["n", "~t", "~step"], false, ATTENDING), CpuBackend::detect().unwrap());
    let graph =
        passes::add_additive_weights_output(&graph, "s", &Dim::Fixed(9), "weights", &|_| true).unwrap().unwrap();
    let lowered = backend.lower(&graph, &Precision::Int8.into()).unwrap();
    let (mut executor, mut bindings) =
        (backend.load_plan(vec![lowered], Precision::Int8).unwrap().create_executor().unwrap(), Bindings::default());
    bindings.extents.set_size("n", 2);
    ["t", "s"].iter().for_each(|name| bindings.extents.sequences_mut(name).set_lengths([9, 4]));
    bindings.allocate_all(graph.inputs().iter().map(|(input, _)| input)).unwrap();
    let allocated = [(); 2].map(|()| {
        let before = ALLOCATED_BYTES.get();
        executor.run(0, &mut bindings).unwrap();
        ALLOCATED_BYTES.get() - before
    });
    assert!(allocated[0] > 0 && allocated[1] == 0, "{allocated:?}");
}
