//! Row-by-row access to keys and values, whether contiguous or in the KV cache.

use half::f16;

use super::{CachedKv, RaggedMatrix};
use crate::buffer::AlignedBuffer;
use crate::compute_context::JobCost;
use crate::cpu::dispatch;
use crate::simd::{Element, Simd, vectorized};
use crate::{ComputeContext, Matrix};

/// The storage of keys and values.
#[derive(Copy, Clone)]
#[allow(missing_docs)]
pub enum KvSource<'a> {
    Contiguous { keys: RaggedMatrix<'a>, values: Matrix<'a> },
    Cached(CachedKv<'a>),
}

/// An attention kernel that processes one sequence at a time.
pub(super) trait SequenceAttention: Sync {
    /// `get_kv` returns the key and the value at a position. Implementations must be `#[inline(always)]`, like all SIMD
    /// code.
    ///
    /// # Safety
    /// The caller must have exclusive access to the output rows of `sequence`.
    unsafe fn process_sequence<'a, S: Simd, T: Element>(
        &self,
        s: S,
        sequence: usize,
        get_kv: impl Fn(usize) -> [&'a [T]; 2],
        scratch: &mut AlignedBuffer,
    );
}

impl KvSource<'_> {
    /// Returns the number of keys of `sequence`.
    pub(super) fn get_key_count(&self, sequence: usize) -> usize {
        match self {
            KvSource::Contiguous { keys, .. } => keys.get_row_range(sequence).len(),
            KvSource::Cached(kv_cache) => kv_cache.spans[sequence].len(),
        }
    }

    /// Runs `attention` on each sequence of `queries` as one task. The number of query-key pairs sets the worker count.
    pub(super) fn for_each_sequence(
        self,
        context: &mut ComputeContext,
        queries: RaggedMatrix,
        attention: &impl SequenceAttention,
    ) {
        let (cpu, sequence_count) = (context.cpu, queries.get_sequence_count());
        let pair_count: usize = (0..sequence_count)
            .map(|sequence| queries.get_row_range(sequence).len() * self.get_key_count(sequence))
            .sum();
        let worker_count = context
            .workers
            .get_worker_count(JobCost { bytes: 4 * pair_count * queries.rows.column_count(), multiply_adds: 0 });
        context.workers.run(worker_count, sequence_count, &|sequence, worker| {
            let scratch = &mut worker.scratch;
            // SAFETY: each sequence belongs to one task, and `get_sequence_count` checked that their rows are disjoint.
            dispatch!(cpu, s => match self {
                KvSource::Contiguous { keys, values } => {
                    let first = keys.get_row_range(sequence).start;
                    let get_kv = |key| [keys.rows.row(first + key), values.row(first + key)];
                    vectorized!(s, unsafe { attention.process_sequence(s, sequence, get_kv, scratch) })
                }
                KvSource::Cached(kv_cache) if kv_cache.keys.is_f16 => {
                    let get_kv = |key| get_cached_kv::<f16>(kv_cache, sequence, key);
                    vectorized!(s, unsafe { attention.process_sequence(s, sequence, get_kv, scratch) })
                }
                KvSource::Cached(kv_cache) => {
                    let get_kv = |key| get_cached_kv::<f32>(kv_cache, sequence, key);
                    vectorized!(s, unsafe { attention.process_sequence(s, sequence, get_kv, scratch) })
                }
            })
        });
    }
}

fn get_cached_kv<T: Element>(kv_cache: CachedKv<'_>, sequence: usize, key: usize) -> [&[T]; 2] {
    let id = kv_cache.row_ids[kv_cache.spans[sequence].start as usize + key];
    [kv_cache.keys.get_row(id), kv_cache.values.get_row(id)]
}
