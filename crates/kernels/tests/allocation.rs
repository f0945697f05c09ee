//! Checks that the kernels do not allocate after they have run on their largest operands.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tolka_kernels::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct CountingAllocator;

// SAFETY: all calls are forwarded to the system allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: guaranteed by the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: guaranteed by the caller.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[repr(align(64))]
struct AlignedBytes([u8; 1 << 16]);

#[test]
fn step_does_not_allocate_after_warmup() -> Result<(), UnknownIsa> {
    const WIDTH: usize = 64;
    let (cpu, format) = (Cpu::detect()?, WeightFormat::Int8);
    let mut rng = fastrand::Rng::with_seed(1);
    let data: Vec<f32> = (0..WIDTH * WIDTH).map(|_| rng.f32()).collect();
    let (mut layer, mut output_bytes) = (AlignedBytes([0; _]), AlignedBytes([0; _]));
    let layer = &mut layer.0[..get_packed_len(cpu, format, WIDTH, WIDTH)];
    let output_bytes = &mut output_bytes.0[..get_packed_output_layer_len(cpu, format, WIDTH, WIDTH)];
    pack_linear_weights(cpu, format, Matrix::new(&data, WIDTH, WIDTH), layer);
    pack_output_layer(cpu, format, Matrix::new(&data, WIDTH, WIDTH), output_bytes);
    let weights = PackedWeights::new(cpu, format, WIDTH, WIDTH, layer).unwrap();
    let output_layer = OutputLayer::new(cpu, format, WIDTH, WIDTH, output_bytes).unwrap();
    let attention = AttentionConfig { head_count: 2, kv_head_count: 2, scale: 1.0, causal: true, bias: None };
    let (mut context, mut cache, mut out) = (ComputeContext::new(cpu), KvCache::new(WIDTH, true), data.clone());
    let ids: Vec<u32> = (0..20).collect();

    let allocations = [20, 7, 20].map(|rows: usize| {
        let before = ALLOCATIONS.get();
        let x = Matrix::new(&data, rows, WIDTH);
        let (sequence, span) = (RaggedMatrix { rows: x, offsets: &[0, rows as u32] }, 0..rows as u32);
        linear(&mut context, x, weights, Epilogue::default(), MatrixMut::new(&mut out, rows, WIDTH));
        compute_attention(&mut context, &attention, sequence, sequence, x, MatrixMut::new(&mut out, rows, WIDTH));
        cache.write_rows(cpu, &ids[..rows], x);
        let kv_cache = CachedKv { keys: &cache, values: &cache, row_ids: &ids, spans: &[span] };
        compute_cached_attention(&mut context, &attention, sequence, &kv_cache, MatrixMut::new(&mut out, rows, WIDTH));
        let options = TopKOptions { bias: None, banned: &[3], counts: &[2; 20][..rows] };
        let top_k = TopKOutput { k: 2, ids: &mut [0; 40][..2 * rows], log_probs: &mut out[..2 * rows] };
        select_top_k(&mut context, x, output_layer, &options, top_k);
        ALLOCATIONS.get() - before
    });
    assert!(allocations[0] > 0 && allocations[1..] == [0, 0], "{allocations:?}");
    Ok(())
}
