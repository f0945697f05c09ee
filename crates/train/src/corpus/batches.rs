//! The batches of one epoch. As in Marian, a pool of examples (a maxi-batch) is sorted by length and split into
//! batches.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde::{Deserialize, Serialize};

use super::encoding::SkipReason;
use super::shuffle::{ExternalShuffle, SHARD_BYTES};
use super::{Corpus, CorpusStatistics, Example, ExampleEncoder, Record, derive_rng};
use crate::config::{BatchingConfig, ShuffleMode, SortOrder};
use crate::{Error, Result};

/// The upper bound on the number of examples in a batch, and on the number of batches in a pool.
pub(crate) const MAX_BATCH_COUNT: usize = 1 << 24;
/// The maximum number of records that are buffered before encoding, and the minimum number per encoding thread.
const MAX_PENDING_RECORDS: usize = 16_384;
const MIN_RECORDS_PER_THREAD: usize = 256;
/// The number of validation examples that are sorted together, as a multiple of the batch size.
const VALIDATION_SORT_WINDOW: usize = 100;

/// Sorts and splits pools of examples into batches.
pub(crate) struct Batcher {
    capacity: BatchCapacity,
    /// The number of examples in a pool.
    pool_size: usize,
    order: SortOrder,
    shuffle: ShuffleMode,
    temporary_directory: PathBuf,
    /// The number of threads that encode records. A single thread cannot keep a GPU busy.
    thread_count: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum BatchCapacity {
    Examples(usize),
    /// A batch ends once the token count of its first stream exceeds this value.
    SourceTokens(usize),
    /// Like `SourceTokens`, but counts the longest stream of each example.
    Tokens(usize),
}

/// A position in an epoch. Resuming from it yields the same batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct EpochPosition {
    /// The number of records that earlier pools consumed.
    #[serde(rename = "records")]
    pub record_offset: u64,
    /// The number of batches of the current pool that have been returned.
    #[serde(rename = "batches")]
    pub batch_index: usize,
    /// The skip counts of the records before `record_offset`.
    pub skipped: SkipCounts,
}

/// The number of skipped examples in an epoch, by reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SkipCounts {
    pub too_long: u64,
    pub empty: u64,
}

impl Batcher {
    /// `capacity` is the limit of `config`, resolved for the model.
    pub fn new(config: &BatchingConfig, capacity: BatchCapacity, thread_count: usize) -> Self {
        Self {
            capacity,
            pool_size: config.batch_size.saturating_mul(config.sort_window),
            order: config.sort_order,
            shuffle: config.shuffle,
            temporary_directory: config.temporary_directory.clone().unwrap_or_else(std::env::temp_dir),
            thread_count,
        }
    }

    /// Creates a batcher without shuffling, with batches of `batch_size` examples.
    pub fn for_validation(batch_size: usize) -> Self {
        Self {
            capacity: BatchCapacity::Examples(batch_size),
            pool_size: batch_size.saturating_mul(VALIDATION_SORT_WINDOW),
            order: SortOrder::TargetLength,
            shuffle: ShuffleMode::None,
            temporary_directory: PathBuf::new(),
            thread_count: 1,
        }
    }

    /// Splits `examples` into batches, longest first. Marian also uses a binary heap, so ties are ordered as in Marian.
    fn split_into_batches(&self, examples: Vec<Example>) -> Vec<Vec<Example>> {
        let mut heap = BinaryHeap::new();
        for (index, example) in examples.into_iter().enumerate() {
            let lengths = example.streams.iter().map(Vec::len);
            let key = match self.order {
                SortOrder::TargetLength => lengths.rev().collect(),
                SortOrder::SourceLength => lengths.collect(),
                SortOrder::Input => vec![index],
            };
            heap.push(KeyedExample(key, example));
        }
        let (mut batches, mut batch, mut current_size) = (Vec::new(), Vec::new(), 0);
        while let Some(KeyedExample(_, example)) = heap.pop() {
            let (size, max_size) = match self.capacity {
                BatchCapacity::Examples(count) => (1, count - 1),
                BatchCapacity::SourceTokens(max_size) => (example.streams[0].len(), max_size),
                BatchCapacity::Tokens(max_size) => (example.streams.iter().map(Vec::len).fold(0, usize::max), max_size),
            };
            batch.push(example);
            current_size += size;
            if current_size > max_size || heap.is_empty() {
                batches.push(std::mem::take(&mut batch));
                current_size = 0;
            }
        }
        batches
    }
}

struct KeyedExample(Vec<usize>, Example);

impl Ord for KeyedExample {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl PartialOrd for KeyedExample {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for KeyedExample {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for KeyedExample {}

/// A corpus with its encoder and batcher.
pub(crate) struct Dataset {
    pub corpus: Corpus,
    /// `None` if the corpus is read from a pipe.
    pub statistics: Option<CorpusStatistics>,
    pub encoder: ExampleEncoder,
    pub batcher: Batcher,
}

type Records<'a> = Box<dyn Iterator<Item = Result<Record>> + 'a>;

pub(crate) struct BatchIterator<'a> {
    dataset: &'a Dataset,
    seed: u64,
    records: Records<'a>,
    /// The remaining batches of the pool, in reverse order.
    pending_batches: Vec<Vec<Example>>,
    position: EpochPosition,
    next_pool: EpochPosition,
    pool_batch_count: usize,
}

/// A stop flag that is never set, for reads that must not be interrupted.
pub(crate) static NEVER_STOP: AtomicBool = AtomicBool::new(false);

impl Dataset {
    /// Returns all batches in a deterministic order.
    pub fn iter_batches(&self) -> Result<BatchIterator<'_>> {
        self.iter_epoch(0, EpochPosition::default(), &NEVER_STOP)
    }

    /// Returns the batches from `start` onward. `seed` determines all randomness. `stop` interrupts reading, since
    /// shuffling a large corpus or seeking to `start` takes minutes, and a pipe may block indefinitely.
    pub fn iter_epoch<'a>(
        &'a self,
        seed: u64,
        start: EpochPosition,
        stop: &'a AtomicBool,
    ) -> Result<BatchIterator<'a>> {
        let check_stop = |record| if stop.load(Relaxed) { Err(Error::Interrupted) } else { record };
        let mut records: Records<'a> = match (self.statistics, self.batcher.shuffle) {
            (None, _) => Box::new(self.corpus.clone().read_piped_records(stop)),
            (Some(statistics), ShuffleMode::Examples) => {
                let mut shuffled =
                    ExternalShuffle::new(&self.batcher.temporary_directory, SHARD_BYTES, derive_rng(&[seed]));
                shuffled.add_records(self.corpus.read_records()?.map(check_stop), statistics)?;
                Box::new(shuffled)
            }
            _ => Box::new(self.corpus.read_records()?),
        };
        records.by_ref().take(start.record_offset as usize).try_for_each(|record| check_stop(record).map(drop))?;
        let next_pool = EpochPosition { batch_index: 0, ..start };
        let mut batches = BatchIterator {
            dataset: self,
            seed,
            records,
            pending_batches: Vec::new(),
            position: start,
            next_pool,
            pool_batch_count: 0,
        };
        batches.fill_pool()?;
        batches.pending_batches.truncate(batches.pool_batch_count.saturating_sub(start.batch_index));
        batches.position = start;
        Ok(batches)
    }

    fn encode_records(&self, records: &[Record], seed: u64) -> Vec<Result<Result<Example, SkipReason>>> {
        let encode = |record: &Record| self.encoder.encode(&self.corpus, record, derive_rng(&[seed, 1, record.line]));
        let mut chunks = records.chunks(records.len().div_ceil(self.batcher.thread_count).max(MIN_RECORDS_PER_THREAD));
        thread::scope(|scope| {
            let first_chunk = chunks.next().unwrap_or_default();
            let others =
                Vec::from_iter(chunks.map(|chunk| scope.spawn(move || Vec::from_iter(chunk.iter().map(encode)))));
            let others = others.into_iter().flat_map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic)));
            first_chunk.iter().map(encode).chain(others).collect()
        })
    }
}

impl BatchIterator<'_> {
    pub fn next_batch(&mut self) -> Result<Option<Vec<Example>>> {
        if self.pending_batches.is_empty() {
            self.fill_pool()?;
        }
        self.position.batch_index += 1;
        Ok(self.pending_batches.pop())
    }

    pub fn position(&self) -> EpochPosition {
        self.position
    }

    /// The skip counts of all records that have been read.
    pub fn skipped(&self) -> SkipCounts {
        self.next_pool.skipped
    }

    /// The fraction of the epoch that has been returned, or `None` if the corpus is read from a pipe.
    pub fn completed_fraction(&self) -> Option<f64> {
        let pool_fraction = 1.0 - self.pending_batches.len() as f64 / self.pool_batch_count.max(1) as f64;
        let records = self.position.record_offset as f64
            + pool_fraction * (self.next_pool.record_offset - self.position.record_offset) as f64;
        Some(records / self.dataset.statistics?.record_count as f64)
    }

    fn fill_pool(&mut self) -> Result<()> {
        let batcher = &self.dataset.batcher;
        self.position = self.next_pool;
        let mut examples = Vec::new();
        while examples.len() < batcher.pool_size {
            let requested_count = MAX_PENDING_RECORDS.min(batcher.pool_size - examples.len());
            let records = self.records.by_ref().take(requested_count).collect::<Result<Vec<_>>>()?;
            self.next_pool.record_offset += records.len() as u64;
            for outcome in self.dataset.encode_records(&records, self.seed) {
                match outcome? {
                    Ok(example) => examples.push(example),
                    Err(SkipReason::Empty) => self.next_pool.skipped.empty += 1,
                    Err(SkipReason::TooLong) => self.next_pool.skipped.too_long += 1,
                }
            }
            if records.len() < requested_count {
                break;
            }
        }
        self.pending_batches = batcher.split_into_batches(examples);
        self.pending_batches.reverse();
        if batcher.shuffle != ShuffleMode::None {
            derive_rng(&[self.seed, 2, self.position.record_offset]).shuffle(&mut self.pending_batches);
        }
        self.pool_batch_count = self.pending_batches.len();
        Ok(())
    }
}
