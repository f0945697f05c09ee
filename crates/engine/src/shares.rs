//! Measures each client's share of one batch.

use std::collections::BTreeMap;

use tolka_runtime::DeviceCapacity;

use crate::EngineRequest;
use crate::job::Job;

/// With more clients than this in a batch, none has a reserved share. This bounds how far a batch exceeds its capacity.
const MAX_RESERVED_CLIENTS: usize = 8;

/// A client dominates a batch if it has this fraction of the capacity, and a third of what is in use.
const MIN_DOMINANT_FRACTION: f32 = 0.125;

pub(crate) struct BatchShares {
    capacity: DeviceCapacity,
    /// By client id, the fraction of the capacity that its jobs use.
    fractions: BTreeMap<u64, f32>,
    /// Whether one of the jobs [is oversized](is_oversized).
    pub has_oversized_job: bool,
}

/// Whether `job` exceeds the token budget of a whole batch. Its first step can take seconds.
pub(crate) fn is_oversized<W: EngineRequest>(job: &Job<W>, capacity: &DeviceCapacity) -> bool {
    job.request.token_count() > capacity.kv_cache_tokens
}

impl BatchShares {
    pub fn new<'a, W: EngineRequest>(capacity: DeviceCapacity, jobs: impl Iterator<Item = &'a Job<W>>) -> Self {
        let mut shares = Self { capacity, fractions: BTreeMap::new(), has_oversized_job: false };
        jobs.for_each(|job| shares.add_job(job));
        shares
    }

    pub fn add_job<W: EngineRequest>(&mut self, job: &Job<W>) {
        *self.fractions.entry(job.client_id).or_default() += self.measure_job(job);
        self.has_oversized_job |= is_oversized(job, &self.capacity);
    }

    /// The fraction of the capacity that the client of `job` already uses.
    pub fn get_fraction<W: EngineRequest>(&self, job: &Job<W>) -> f32 {
        self.fractions.get(&job.client_id).copied().unwrap_or(0.0)
    }

    /// Whether `job` may join although other clients have filled the batch: with it, its client has at most half of an
    /// equal share. A short request thus never waits for another client's long sequences to finish.
    pub fn is_reserved_for<W: EngineRequest>(&self, job: &Job<W>) -> bool {
        let client_count = self.fractions.len() + usize::from(!self.fractions.contains_key(&job.client_id));
        (2..=MAX_RESERVED_CLIENTS).contains(&client_count)
            && self.get_fraction(job) + self.measure_job(job) <= 0.5 / client_count as f32
    }

    /// If one client dominates the batch, the fraction up to which another client counts as small.
    pub fn find_small_client_limit(&self) -> Option<f32> {
        let (fractions, total) = (self.fractions.values().copied(), self.fractions.values().sum::<f32>());
        let largest = fractions.clone().fold(0.0, f32::max);
        let (is_dominant, limit) = (largest >= MIN_DOMINANT_FRACTION.max(total / 3.0), largest / 2.0);
        (is_dominant && fractions.into_iter().any(|fraction| fraction <= limit)).then_some(limit)
    }

    fn measure_job<W: EngineRequest>(&self, job: &Job<W>) -> f32 {
        let row_fraction = job.request.row_count() as f32 / self.capacity.decode_batch_size as f32;
        row_fraction.max(job.request.token_count() as f32 / self.capacity.kv_cache_tokens as f32)
    }
}
