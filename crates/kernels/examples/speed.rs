//! Benchmarks the kernels on transformer shapes, with operands that are not resident in the CPU caches.
//!
//! `cargo run --release -p tolka-kernels --example speed -- [THREADS [NAME_FILTER]]`

use std::cell::LazyCell;
use std::error::Error;
use std::time::{Duration, Instant};

use tolka_kernels::*;

/// The bytes of weights to cycle through: more than a last-level cache holds.
const WORKING_SET: usize = 96 << 20;
const WIDTH: usize = 512;

fn generate_random(len: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| rng.f32() + rng.f32() - 1.0).collect()
}

/// Enough copies of packed weights to fill the working set.
struct WeightCopies {
    memory: Vec<u8>,
    len: usize,
    count: usize,
}

impl WeightCopies {
    fn new(len: usize, count: usize, pack: impl FnOnce(&mut [u8])) -> Self {
        let mut memory = vec![0; count * len + 64];
        let start = memory.as_ptr().align_offset(64);
        pack(&mut memory[start..][..len]);
        (1..count).for_each(|copy| memory.copy_within(start..start + len, start + copy * len));
        Self { memory, len, count }
    }

    fn get(&self, iteration: usize) -> &[u8] {
        &self.memory[self.memory.as_ptr().align_offset(64) + iteration % self.count * self.len..][..self.len]
    }
}

/// Prints the lower quartile of the run times of `benchmark`, if `name` matches the command-line filter. `benchmark`
/// receives the iteration index.
fn run_benchmark(name: &str, multiply_adds: usize, bytes: usize, mut benchmark: impl FnMut(usize)) {
    let duration = match std::env::args().nth(2) {
        None => Duration::from_millis(80),
        Some(filter) if name.contains(&filter) => Duration::from_millis(500),
        Some(_) => return,
    };
    benchmark(0);
    let (start, mut times) = (Instant::now(), Vec::new());
    while start.elapsed() < duration || times.len() < 3 {
        let before = Instant::now();
        benchmark(times.len() + 1);
        times.push(before.elapsed());
    }
    times.sort();
    let nanos = times[times.len() / 4].as_nanos() as f64;
    let (micros, operations, bytes) = (nanos / 1e3, 2.0 * multiply_adds as f64 / nanos, bytes as f64 / nanos);
    println!("{name:<36}{micros:>9.1} µs{operations:>7.0} Gop/s{bytes:>7.1} GB/s");
}

fn time_linear(context: &mut ComputeContext, format: WeightFormat) {
    let cpu = context.cpu();
    for (inputs, outputs) in [(WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)] {
        let len = get_packed_len(cpu, format, outputs, inputs);
        let copies = LazyCell::new(|| {
            WeightCopies::new(len, WORKING_SET / len, |out| {
                pack_linear_weights(cpu, format, Matrix::new(&generate_random(outputs * inputs), outputs, inputs), out)
            })
        });
        for rows in [1, 4, 32, 128, 600] {
            let (x, residual, mut out) =
                (generate_random(rows * inputs), generate_random(rows * outputs), vec![0.0; rows * outputs]);
            let epilogue = match outputs {
                WIDTH => Epilogue {
                    combine: Some(Combine::Add(Matrix::new(&residual, rows, outputs))),
                    ..Epilogue::default()
                },
                _ => Epilogue { activation: Some(Activation::Relu), ..Epilogue::default() },
            };
            run_benchmark(
                &format!("{format:?} {inputs} to {outputs}, {rows} rows"),
                rows * inputs * outputs,
                len,
                |iteration| {
                    let weights =
                        PackedWeights::new(cpu, format, outputs, inputs, copies.get(iteration)).expect("just packed");
                    linear(
                        context,
                        Matrix::new(&x, rows, inputs),
                        weights,
                        epilogue,
                        MatrixMut::new(&mut out, rows, outputs),
                    );
                },
            );
        }
    }
}

fn time_top_k(context: &mut ComputeContext) {
    let (cpu, format, vocab_size) = (context.cpu(), WeightFormat::Int8, 32_128);
    let coarse_bytes = vocab_size * WIDTH / 2;
    let copies = LazyCell::new(|| {
        WeightCopies::new(
            get_packed_output_layer_len(cpu, format, vocab_size, WIDTH),
            WORKING_SET / coarse_bytes,
            |out| {
                pack_output_layer(
                    cpu,
                    format,
                    Matrix::new(&generate_random(vocab_size * WIDTH), vocab_size, WIDTH),
                    out,
                )
            },
        )
    });
    for (rows, k) in [(1, 1), (4, 4), (32, 1), (128, 1), (128, 4)] {
        let (x, counts) = (generate_random(rows * WIDTH), vec![k as i32; rows]);
        let (mut ids, mut log_probs) = (vec![0; rows * k], vec![0.0; rows * k]);
        run_benchmark(
            &format!("select {k} of {vocab_size}, {rows} rows"),
            rows * WIDTH * vocab_size,
            coarse_bytes,
            |iteration| {
                let output_layer =
                    OutputLayer::new(cpu, format, vocab_size, WIDTH, copies.get(iteration)).expect("just packed");
                let options = TopKOptions { bias: None, banned: &[0], counts: &counts };
                let top_k = TopKOutput { k, ids: &mut ids, log_probs: &mut log_probs };
                select_top_k(context, Matrix::new(&x, rows, WIDTH), output_layer, &options, top_k);
            },
        );
    }
}

fn time_attention(context: &mut ComputeContext) {
    let table = generate_random(257 * 8);
    let biased = AttentionConfig {
        head_count: 8,
        kv_head_count: 8,
        scale: 0.125,
        causal: false,
        bias: Some(Matrix::new(&table, 257, 8)),
    };
    for (sequence_count, length) in [(16, 40), (1, 2000)] {
        let tokens = sequence_count * length;
        let (data, mut out) = (generate_random(tokens * 3 * WIDTH), vec![0.0; tokens * WIDTH]);
        let offsets: Vec<u32> = (0..=sequence_count).map(|sequence| (sequence * length) as u32).collect();
        let [queries, keys, values] = [0, 1, 2].map(|operand| RaggedMatrix {
            rows: Matrix::strided(&data[operand * WIDTH..], tokens, WIDTH, 3 * WIDTH),
            offsets: &offsets,
        });
        run_benchmark(
            &format!("attend, {sequence_count} times {length} tokens"),
            2 * tokens * length * WIDTH,
            4 * data.len(),
            |_| {
                compute_attention(
                    context,
                    &biased,
                    queries,
                    keys,
                    values.rows,
                    MatrixMut::new(&mut out, tokens, WIDTH),
                );
            },
        );
    }

    let (cpu, length, row_bytes) = (context.cpu(), 40, 2 * 2 * WIDTH);
    let mut ids: Vec<u32> = (0..(WORKING_SET / row_bytes) as u32).collect();
    fastrand::Rng::with_seed(0).shuffle(&mut ids);
    let caches = LazyCell::new(|| {
        [(); 2].map(|_| {
            let mut cache = KvCache::new(WIDTH, true);
            cache.write_rows(cpu, &ids, Matrix::strided(&generate_random(WIDTH + ids.len()), ids.len(), WIDTH, 1));
            cache
        })
    });
    for (sequence_count, beam_size, bias) in [(1, 1, None), (64, 1, None), (64, 1, biased.bias), (32, 4, None)] {
        let (rows, used_rows) = (sequence_count * beam_size, sequence_count * length);
        let (x, mut out) = (generate_random(rows * WIDTH), vec![0.0; rows * WIDTH]);
        let offsets: Vec<u32> = (0..=rows as u32).collect();
        let spans: Vec<_> =
            (0..rows).map(|row| (row / beam_size * length) as u32).map(|start| start..start + length as u32).collect();
        let name =
            format!("cached, {sequence_count} beams of {beam_size}{}", if bias.is_some() { ", biased" } else { "" });
        run_benchmark(&name, 2 * rows * length * WIDTH, used_rows * row_bytes, |iteration| {
            let kv_cache = CachedKv {
                keys: &caches[0],
                values: &caches[1],
                row_ids: &ids[iteration * used_rows % (ids.len() - used_rows)..],
                spans: &spans,
            };
            let queries = RaggedMatrix { rows: Matrix::new(&x, rows, WIDTH), offsets: &offsets };
            compute_cached_attention(
                context,
                &AttentionConfig { bias, ..biased },
                queries,
                &kv_cache,
                MatrixMut::new(&mut out, rows, WIDTH),
            );
        });
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut context = ComputeContext::new(Cpu::detect()?);
    context.set_thread_count(std::env::args().nth(1).map_or(Ok(1), |threads| threads.parse())?);
    println!("{}", context.cpu().name());
    for format in [WeightFormat::F32, WeightFormat::Bf16, WeightFormat::Int8] {
        time_linear(&mut context, format);
    }
    time_top_k(&mut context);
    time_attention(&mut context);
    Ok(())
}
