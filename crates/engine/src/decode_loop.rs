//! The continuous batching loop of one worker: admit requests, encode, run a decoder step, and return results.

use std::time::{Duration, Instant};

use tolka_runtime::{CacheAllocator, CacheSlot, DeviceCapacity};

use crate::fork::ForkGuard;
use crate::job::Job;
use crate::queue::{BatchBudget, BatchLoad, JobQueue};
use crate::shares::BatchShares;
use crate::{Engine, EngineLimits, EngineRequest, Result};

/// A request for incremental decoding.
pub trait DecodeRequest: EngineRequest {
    /// The number of positions in each encoder input. A decoder-only model has no encoder input.
    fn iter_encoder_lengths(&self) -> impl Iterator<Item = usize>;
}

/// The progress of one request, which a [`StepRunner`] advances.
pub trait SequenceState: Send + 'static {
    /// The maximum number of rows that the sequence adds to any later decoding step, excluding prefill.
    fn max_row_count(&self) -> usize;

    /// Whether the sequence needs no further step.
    fn is_finished(&self) -> bool;
}

/// Runs the encoder and the decoder steps of a model on the sequences that the engine schedules. Each worker owns one
/// runner.
///
/// `cache` allocates the decoder's KV cache rows. The engine counts its used rows against the token budget, and resets
/// it after a failed run, which drops all states.
pub trait StepRunner<W: DecodeRequest>: Send + 'static {
    /// The progress of one request.
    type State: SequenceState;

    /// Sets the number of threads that the next runs may use.
    fn set_thread_count(&mut self, thread_count: usize);

    /// Creates the state of an admitted request. An error fails only that request, and must leave `cache` unchanged.
    fn start_sequence(&mut self, request: &W, cache: &mut CacheAllocator) -> Result<Self::State>;

    /// Encodes the inputs of each request into its cache slots.
    fn encode<'a>(
        &mut self,
        requests: impl Iterator<Item = (&'a W, &'a [CacheSlot])> + Clone,
    ) -> tolka_runtime::Result<()>;

    /// Runs one decoder step for the requests, each with its encoder slots and its state. There is at least one.
    fn run_step<'a>(
        &mut self,
        sequences: impl Iterator<Item = (&'a W, &'a [CacheSlot], &'a Self::State)> + Clone,
    ) -> tolka_runtime::Result<()>;

    /// Applies the output of [`run_step`](Self::run_step) to the same sequences, in the same order.
    fn advance_sequences<'a>(
        &mut self,
        sequences: impl Iterator<Item = (&'a W, &'a mut Self::State)>,
        cache: &mut CacheAllocator,
    );

    /// Frees the cache rows of a finished or canceled sequence, and returns its response.
    fn finish_sequence(&mut self, request: &W, state: Self::State, cache: &mut CacheAllocator) -> Result<W::Output>;
}

impl<W: DecodeRequest> Engine<W> {
    /// Starts an engine whose workers each decode with a runner from `create_runner`.
    pub fn with_step_runner<R: StepRunner<W>>(
        capacity: DeviceCapacity,
        limits: EngineLimits,
        create_runner: impl Fn() -> Result<R> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::with_workers(capacity, limits, move || {
            let mut worker = DecodeWorker {
                runner: create_runner()?,
                capacity,
                sequences: Vec::new(),
                encoder_caches: Vec::new(),
                decoder_cache: CacheAllocator::default(),
                priority_budget: Duration::ZERO,
            };
            Ok(move |worker_index, queue: &JobQueue<W>| worker.run(worker_index, queue))
        })
    }
}

struct DecodeWorker<W: DecodeRequest, R: StepRunner<W>> {
    runner: R,
    capacity: DeviceCapacity,
    sequences: Vec<ActiveSequence<W, R::State>>,
    /// The cache allocator of each encoder input.
    encoder_caches: Vec<CacheAllocator>,
    decoder_cache: CacheAllocator,
    /// The time that small clients may still run on their own before the whole batch advances again.
    priority_budget: Duration,
}

struct ActiveSequence<W: EngineRequest, S> {
    job: Job<W>,
    encoder_slots: Vec<CacheSlot>,
    state: S,
    /// The total length of the encoder inputs, or 0 once they are encoded.
    unencoded_length: usize,
    /// Whether the current encoder run or step may include it.
    is_scheduled: bool,
}

impl<W: EngineRequest, S> ActiveSequence<W, S> {
    fn needs_encoding(&self) -> bool {
        self.is_scheduled && self.unencoded_length > 0
    }
}

impl<W: DecodeRequest, R: StepRunner<W>> DecodeWorker<W, R> {
    /// Serves the queue until it is closed.
    fn run(&mut self, worker_index: usize, queue: &JobQueue<W>) {
        let mut jobs = Vec::new();
        loop {
            let mut shares = BatchShares::new(self.capacity, self.sequences.iter().map(|sequence| &sequence.job));
            let load = BatchLoad {
                row_count: self.sequences.iter().map(|sequence| sequence.state.max_row_count()).sum(),
                sequence_count: self.sequences.len(),
            };
            let budget = self.compute_budget(load);
            let Some(thread_count) = queue.take_jobs(worker_index, &mut shares, load, budget, &mut jobs) else {
                return;
            };
            let _fork_guard = ForkGuard::acquire_for_step();
            self.runner.set_thread_count(thread_count);
            jobs.drain(..).filter(|job| !job.is_canceled()).for_each(|job| self.admit_job(job));
            if let Err(error) = self.advance_batch(&shares)
                && !queue.recover_jobs(worker_index, self.abort_batch(), error)
            {
                return;
            }
        }
    }

    fn compute_budget(&self, load: BatchLoad) -> BatchBudget {
        let DeviceCapacity { decode_batch_size, kv_cache_tokens, .. } = self.capacity;
        let caches = self.encoder_caches.iter().chain([&self.decoder_cache]);
        let token_count = kv_cache_tokens.saturating_sub(caches.map(CacheAllocator::count_used_rows).sum());
        let row_count = decode_batch_size.saturating_sub(load.row_count);
        // Each encoder run reads all its weights, so admission waits until several sequences can share a run.
        let should_admit = row_count >= decode_batch_size / 8 && token_count >= kv_cache_tokens / 16;
        BatchBudget { row_count: if should_admit { row_count } else { 0 }, token_count }
    }

    fn admit_job(&mut self, job: Job<W>) {
        let state = match self.runner.start_sequence(&job.request, &mut self.decoder_cache) {
            Ok(state) => state,
            Err(error) => return job.complete(Err(error)),
        };
        let input_count = job.request.iter_encoder_lengths().count();
        self.encoder_caches.resize_with(input_count.max(self.encoder_caches.len()), CacheAllocator::default);
        let allocate_slot = |(cache, length): (&mut CacheAllocator, usize)| {
            let mut slot = cache.create_slot();
            cache.extend(&mut slot, length);
            slot
        };
        let encoder_slots =
            self.encoder_caches.iter_mut().zip(job.request.iter_encoder_lengths()).map(allocate_slot).collect();
        let unencoded_length = job.request.iter_encoder_lengths().sum();
        self.sequences.push(ActiveSequence { job, encoder_slots, state, unencoded_length, is_scheduled: true });
    }

    /// Runs the encoder once if a sequence needs it, and then one decoder step unless another sequence still does. New
    /// requests can join between any two calls.
    ///
    /// A full batch takes many times as long as one sequence. If a client dominates the batch, the small clients
    /// therefore advance on their own for up to half of the time.
    fn advance_batch(&mut self, shares: &BatchShares) -> tolka_runtime::Result<()> {
        let max_fraction = shares.find_small_client_limit().filter(|_| !self.priority_budget.is_zero());
        for sequence in &mut self.sequences {
            sequence.is_scheduled = max_fraction.is_none_or(|limit| shares.get_fraction(&sequence.job) <= limit);
        }
        let start = Instant::now();
        self.encode_next_run()?;
        if !self.sequences.iter().any(ActiveSequence::needs_encoding) {
            self.run_step()?;
        }
        self.priority_budget = match max_fraction {
            Some(_) => self.priority_budget.saturating_sub(start.elapsed()),
            None => start.elapsed(),
        };
        Ok(())
    }

    /// Divides the sequences that need encoding into runs of about equal size, and encodes the first run.
    fn encode_next_run(&mut self) -> tolka_runtime::Result<()> {
        let mut run: Vec<_> = self.sequences.iter_mut().filter(|sequence| sequence.needs_encoding()).collect();
        let total_length: usize = run.iter().map(|sequence| sequence.unencoded_length).sum();
        if total_length == 0 {
            return Ok(());
        }
        let run_length = total_length.div_ceil(total_length.div_ceil(self.capacity.batch_tokens));
        let mut preceding_length = 0;
        run.retain(|sequence| {
            let is_in_run = preceding_length < run_length;
            preceding_length += sequence.unencoded_length;
            is_in_run
        });
        self.runner.encode(run.iter().map(|sequence| (&sequence.job.request, &sequence.encoder_slots[..])))?;
        run.into_iter().for_each(|sequence| sequence.unencoded_length = 0);
        Ok(())
    }

    fn run_step(&mut self) -> tolka_runtime::Result<()> {
        let Self { runner, sequences, encoder_caches, decoder_cache, .. } = self;
        if !sequences.iter().any(|sequence| sequence.is_scheduled) {
            return Ok(());
        }
        let scheduled = sequences.iter().filter(|sequence| sequence.is_scheduled);
        runner.run_step(
            scheduled.map(|sequence| (&sequence.job.request, &sequence.encoder_slots[..], &sequence.state)),
        )?;
        let scheduled = sequences.iter_mut().filter(|sequence| sequence.is_scheduled);
        runner.advance_sequences(scheduled.map(|sequence| (&sequence.job.request, &mut sequence.state)), decoder_cache);

        let finished = sequences.extract_if(.., |sequence| sequence.state.is_finished() || sequence.job.is_canceled());
        for ActiveSequence { job, encoder_slots, state, .. } in finished {
            let result = runner.finish_sequence(&job.request, state, decoder_cache);
            encoder_caches.iter_mut().zip(encoder_slots).for_each(|(cache, slot)| cache.free(slot));
            job.complete(result);
        }
        Ok(())
    }

    /// Clears the batch after a failed run, and returns its jobs.
    fn abort_batch(&mut self) -> Vec<Job<W>> {
        // Row ids start from zero again, so that the caches can be smaller.
        self.encoder_caches.clear();
        self.decoder_cache = CacheAllocator::default();
        self.sequences.drain(..).map(|sequence| sequence.job).collect()
    }
}
