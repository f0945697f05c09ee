use std::ops::Range;

use half::f16;

use super::*;
use crate::{
    AttentionConfig, CachedKv, KvCache, Matrix, MatrixMut, RaggedMatrix, compute_attention, compute_cached_attention,
    compute_cached_attention_weights,
};

/// A batch in which each sequence has its own queries, and a span of the keys.
struct AttentionCase {
    head_count: usize,
    kv_head_count: usize,
    head_dim: usize,
    causal: bool,
    bias: Option<Vec<f32>>,
    offsets: Vec<u32>,
    spans: Vec<Range<u32>>,
    queries: Vec<f32>,
    keys: Vec<f32>,
    values: Vec<f32>,
}

impl AttentionCase {
    /// With `share_spans`, some sequences reuse the previous sequence's span. Keys and values are exact in `f16`.
    fn generate(rng: &mut Rng, share_spans: bool) -> Self {
        let (kv_head_count, head_dim) = (rng.usize(1..4), [1, 5, 16, 24, 64, 80][rng.usize(..6)]);
        let head_count = kv_head_count * rng.usize(1..3);
        let (mut offsets, mut spans, mut end) = (vec![0], Vec::<Range<u32>>::new(), 0);
        for sequence in 0..7 {
            offsets.push(offsets[sequence] + [0, 1, 1, 2, 7, 20][rng.usize(..6)]);
            let new_span = end..end + [0, 1, 7, 8, 17, 70, 150][rng.usize(..7)];
            spans.push(spans.last().filter(|_| share_spans && rng.bool()).cloned().unwrap_or(new_span));
            end = spans[sequence].end;
        }
        let mut rows = || {
            sample_normal(rng, end as usize * kv_head_count * head_dim).into_iter().map(|x| f16::from_f32(x).to_f32())
        };
        let (keys, values) = (rows().collect(), rows().collect());
        let queries = sample_normal(rng, offsets[7] as usize * head_count * head_dim);
        let bias = rng.bool().then(|| sample_normal(rng, 11 * head_count));
        Self { head_count, kv_head_count, head_dim, causal: rng.bool(), bias, offsets, spans, queries, keys, values }
    }

    fn build_config(&self) -> AttentionConfig<'_> {
        let bias = self.bias.as_ref().map(|bias| Matrix::new(bias, 11, self.head_count));
        AttentionConfig {
            head_count: self.head_count,
            kv_head_count: self.kv_head_count,
            scale: 0.25,
            causal: self.causal,
            bias,
        }
    }

    fn view_matrix<'a>(&self, data: &'a [f32], head_count: usize) -> Matrix<'a> {
        Matrix::new(data, data.len() / (head_count * self.head_dim), head_count * self.head_dim)
    }

    /// Returns, for each head of each query, the head index and the data offset and weight of each visible key.
    fn compute_weights(&self) -> Vec<(usize, Vec<(usize, f64)>)> {
        let mut weight_rows = Vec::new();
        for (ends, span) in self.offsets.windows(2).zip(&self.spans) {
            for (row, head) in (ends[0]..ends[1]).flat_map(|row| (0..self.head_count).map(move |head| (row, head))) {
                let query = &self.queries[(row as usize * self.head_count + head) * self.head_dim..][..self.head_dim];
                let mut weight_row = Vec::new();
                for key in span.clone() {
                    let distance = i64::from(ends[1] - row) - i64::from(span.end - key);
                    let start = (key as usize * self.kv_head_count + head * self.kv_head_count / self.head_count)
                        * self.head_dim;
                    let bias_index = (distance.clamp(-5, 5) + 5) as usize * self.head_count + head;
                    let bias = self.bias.as_ref().map_or(0.0, |bias| bias[bias_index].into());
                    if !self.causal || distance <= 0 {
                        weight_row.push((start, (0.25 * dot(query, &self.keys[start..]) + bias).exp()));
                    }
                }
                let total: f64 = weight_row.iter().map(|(_, weight)| weight).sum();
                weight_rows
                    .push((head, weight_row.into_iter().map(|(start, weight)| (start, weight / total)).collect()));
            }
        }
        weight_rows
    }

    fn compute_reference(&self) -> Vec<f64> {
        let weighted_sum = |weight_row: &[(usize, f64)], column: usize| {
            weight_row.iter().map(|(start, weight)| weight * f64::from(self.values[start + column])).sum()
        };
        self.compute_weights()
            .iter()
            .flat_map(|(_, weight_row)| (0..self.head_dim).map(|column| weighted_sum(weight_row, column)))
            .collect()
    }

    /// Calls `kernel` with the queries of `sequences`, and returns their output rows.
    fn run_kernel(&self, sequences: Range<usize>, kernel: impl FnOnce(RaggedMatrix, MatrixMut)) -> Vec<f32> {
        let rows = self.view_matrix(&self.queries, self.head_count);
        let mut out = vec![f32::NAN; self.queries.len()];
        let offsets = &self.offsets[sequences.start..=sequences.end];
        kernel(RaggedMatrix { rows, offsets }, MatrixMut::new(&mut out, rows.row_count(), rows.column_count()));
        out[offsets[0] as usize * rows.column_count()..offsets[sequences.len()] as usize * rows.column_count()].to_vec()
    }

    fn run_full_sequence(&self, context: &mut ComputeContext, sequences: Range<usize>) -> Vec<f32> {
        let spans = &self.spans[sequences.clone()];
        let offsets: Vec<u32> = [spans[0].start].into_iter().chain(spans.iter().map(|span| span.end)).collect();
        let [keys, values] = [&self.keys, &self.values].map(|data| self.view_matrix(data, self.kv_head_count));
        let keys = RaggedMatrix { rows: keys, offsets: &offsets };
        self.run_kernel(sequences, |queries, out| {
            compute_attention(context, &self.build_config(), queries, keys, values, out)
        })
    }

    fn run_cached(&self, context: &mut ComputeContext, is_f16: bool, sequences: Range<usize>) -> Vec<f32> {
        let (ids, [keys, values]) = self.build_caches(context.cpu(), is_f16);
        let kv_cache = CachedKv { keys: &keys, values: &values, row_ids: &ids, spans: &self.spans[sequences.clone()] };
        self.run_kernel(sequences, |queries, out| {
            compute_cached_attention(context, &self.build_config(), queries, &kv_cache, out)
        })
    }

    /// Writes the keys and the values to caches under shuffled, non-contiguous ids.
    fn build_caches(&self, cpu: Cpu, is_f16: bool) -> (Vec<u32>, [KvCache; 2]) {
        let mut ids: Vec<u32> = (0..self.spans[6].end).map(|key| 3 * key).collect();
        Rng::with_seed(0).shuffle(&mut ids);
        let caches = [&self.keys, &self.values].map(|data| {
            let mut cache = KvCache::new(self.kv_head_count * self.head_dim, is_f16);
            cache.write_rows(cpu, &ids, self.view_matrix(data, self.kv_head_count));
            cache
        });
        (ids, caches)
    }
}

/// Checks `kernel` against the reference, and that a sequence alone is bit-identical to it in a batch on three threads.
fn check_kernel(share_spans: bool, kernel: impl Fn(&AttentionCase, &mut ComputeContext, Range<usize>) -> Vec<f32>) {
    let mut rng = Rng::with_seed(10);
    for index in 0..30 {
        let case = AttentionCase::generate(&mut rng, share_spans);
        let expected = case.compute_reference();
        for cpu in list_cpus() {
            let batched = kernel(&case, &mut create_context(cpu, 3), 0..7);
            assert_close(&batched, &expected, 2e-5, (cpu, index));
            let mut single_thread = create_context(cpu, 1);
            let unbatched: Vec<f32> =
                (0..7).flat_map(|sequence| kernel(&case, &mut single_thread, sequence..sequence + 1)).collect();
            assert_eq!(to_bits(&unbatched), to_bits(&batched), "{cpu:?} case {index}");
        }
    }
}

#[test]
fn full_sequence_attention_matches_reference() {
    check_kernel(false, AttentionCase::run_full_sequence);
}

#[test]
fn f32_cached_attention_matches_reference() {
    check_kernel(true, |case, context, sequences| case.run_cached(context, false, sequences));
}

#[test]
fn f16_cached_attention_matches_reference() {
    check_kernel(true, |case, context, sequences| case.run_cached(context, true, sequences));
}

#[test]
fn weights_are_the_mean_of_the_first_heads() {
    const MAX_KEYS: usize = 151;
    let mut rng = Rng::with_seed(12);
    for index in 0..20 {
        let case = AttentionCase::generate(&mut rng, true);
        let (rows, head_count) = (case.view_matrix(&case.queries, case.head_count), rng.usize(1..=case.head_count));
        let mut expected = vec![0.0; rows.row_count() * MAX_KEYS];
        for (row_index, (_, weight_row)) in
            case.compute_weights().iter().enumerate().filter(|(_, (head, _))| *head < head_count)
        {
            let means = expected[row_index / case.head_count * MAX_KEYS..].iter_mut();
            means.zip(weight_row).for_each(|(mean, (_, weight))| *mean += weight / head_count as f64);
        }
        for cpu in list_cpus() {
            let ((ids, [keys, values]), mut actual) =
                (case.build_caches(cpu, index % 2 == 0), vec![f32::NAN; expected.len()]);
            let kv_cache = CachedKv { keys: &keys, values: &values, row_ids: &ids, spans: &case.spans };
            let (queries, out) = (
                RaggedMatrix { rows, offsets: &case.offsets },
                MatrixMut::new(&mut actual, rows.row_count(), MAX_KEYS),
            );
            compute_cached_attention_weights(
                &mut create_context(cpu, 3),
                &case.build_config(),
                head_count,
                queries,
                &kv_cache,
                out,
            );
            assert_close(&actual, &expected, 1e-5, (cpu, index));
        }
    }
}

#[test]
fn non_finite_sequence_does_not_affect_other_sequences() {
    let mut rng = Rng::with_seed(11);
    for cpu in list_cpus() {
        let mut context = create_context(cpu, 1);
        for _ in 0..10 {
            let mut case = AttentionCase::generate(&mut rng, false);
            let clean = [case.run_full_sequence(&mut context, 3..7), case.run_cached(&mut context, true, 3..7)];
            let end = case.spans[2].end as usize * case.kv_head_count * case.head_dim;
            case.keys[..end].fill(f32::NAN);
            case.values[..end].fill(f32::INFINITY);
            for (batched, clean) in
                [case.run_full_sequence(&mut context, 0..7), case.run_cached(&mut context, true, 0..7)]
                    .iter()
                    .zip(clean)
            {
                assert!(to_bits(batched).ends_with(&to_bits(&clean)), "{cpu:?}");
            }
        }
    }
}

#[test]
fn f16_cache_saturates() {
    let attention = AttentionConfig { head_count: 1, kv_head_count: 1, scale: 1.0, causal: false, bias: None };
    for cpu in list_cpus() {
        let (mut cache, mut out) = (KvCache::new(3, true), [0.0; 3]);
        cache.write_rows(cpu, &[1000], Matrix::new(&[1e9, -1e9, 0.5], 1, 3));
        let kv_cache =
            CachedKv { keys: &cache, values: &cache, row_ids: &[1000], spans: &[Range { start: 0, end: 1 }] };
        let queries = RaggedMatrix { rows: Matrix::new(&[1.0; 3], 1, 3), offsets: &[0, 1] };
        compute_cached_attention(
            &mut create_context(cpu, 1),
            &attention,
            queries,
            &kv_cache,
            MatrixMut::new(&mut out, 1, 3),
        );
        assert_eq!(out, [65504.0, -65504.0, 0.5]);
    }
}
