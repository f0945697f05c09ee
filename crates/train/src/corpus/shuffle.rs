//! Shuffles any number of records in bounded memory: each is written to a random shard on disk, and each shard is
//! shuffled.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::{CorpusStatistics, Record};
use crate::Result;
use crate::error::WithPath;

/// The approximate memory size of a shard. A corpus that fits in one shard is shuffled in memory.
pub(super) const SHARD_BYTES: u64 = 32 << 20;
/// The memory overhead of a record in addition to its text.
const RECORD_OVERHEAD_BYTES: u64 = 128;
/// Well below the usual limit on open files.
const MAX_SHARDS: u64 = 200;

pub(super) struct ExternalShuffle {
    directory: PathBuf,
    shard_bytes: u64,
    /// Anonymous temporary files, which are deleted when the process exits.
    shards: Vec<(File, CorpusStatistics)>,
    loaded_records: Vec<Record>,
    rng: fastrand::Rng,
}

impl ExternalShuffle {
    pub fn new(directory: &Path, shard_bytes: u64, rng: fastrand::Rng) -> Self {
        Self { directory: directory.into(), shard_bytes, shards: Vec::new(), loaded_records: Vec::new(), rng }
    }

    /// Loads and shuffles `records` if they fit in memory, or else distributes them randomly to new shards.
    pub fn add_records(
        &mut self,
        records: impl Iterator<Item = Result<Record>>,
        statistics: CorpusStatistics,
    ) -> Result<()> {
        let shard_count = (statistics.byte_count + statistics.record_count * RECORD_OVERHEAD_BYTES)
            .div_ceil(self.shard_bytes)
            .min(MAX_SHARDS);
        if shard_count <= 1 || statistics.record_count <= 1 {
            self.loaded_records = records.collect::<Result<_>>()?;
            self.rng.shuffle(&mut self.loaded_records);
            return Ok(());
        }
        let create_shard =
            |_| Ok((BufWriter::new(tempfile::tempfile_in(&self.directory)?), CorpusStatistics::default()));
        // One extra shard makes it unlikely that a shard exceeds `shard_bytes`.
        let mut shards =
            (0..=shard_count).map(create_shard).collect::<io::Result<Vec<_>>>().with_path(&self.directory)?;
        for record in records {
            let (record, (out, statistics)) = (record?, &mut shards[self.rng.u64(0..=shard_count) as usize]);
            statistics.record_count += 1;
            statistics.byte_count += record.fields.iter().map(|field| field.len() as u64).sum::<u64>();
            write_record(out, &record).with_path(&self.directory)?;
        }
        for (mut out, statistics) in shards {
            out.rewind().with_path(&self.directory)?;
            self.shards.push((out.into_parts().0, statistics));
        }
        Ok(())
    }
}

impl Iterator for ExternalShuffle {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Result<Record>> {
        while self.loaded_records.is_empty() {
            let (file, statistics) = self.shards.pop()?;
            let (mut input, directory) = (BufReader::new(file), self.directory.clone());
            if let Err(error) = self.add_records(
                (0..statistics.record_count).map(|_| read_record(&mut input).with_path(&directory)),
                statistics,
            ) {
                return Some(Err(error));
            }
        }
        self.loaded_records.pop().map(Ok)
    }
}

fn write_record(out: &mut impl Write, record: &Record) -> io::Result<()> {
    out.write_all(&record.line.to_le_bytes())?;
    out.write_all(&(record.fields.len() as u32).to_le_bytes())?;
    record.fields.iter().try_for_each(|field| {
        out.write_all(&(field.len() as u32).to_le_bytes())?;
        out.write_all(field)
    })
}

fn read_record(input: &mut impl BufRead) -> io::Result<Record> {
    fn read_array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        input.read_exact(&mut bytes).map(|()| bytes)
    }
    let (line, count) = (u64::from_le_bytes(read_array(input)?), u32::from_le_bytes(read_array(input)?));
    let field = |_| {
        let mut field = vec![0; u32::from_le_bytes(read_array(input)?) as usize];
        input.read_exact(&mut field).map(|()| field)
    };
    Ok(Record { line, fields: (0..count).map(field).collect::<io::Result<_>>()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_shards_yield_uniform_permutation() {
        let record = |line: u64| Record { line, fields: vec![line.to_string().into(), Vec::new()] };
        let shuffled = |seed| {
            let mut shuffled = ExternalShuffle::new(&std::env::temp_dir(), 2000, fastrand::Rng::with_seed(seed));
            let statistics = CorpusStatistics { record_count: 4000, byte_count: 15_000, checksum: 0 };
            shuffled.add_records((0..4000).map(record).map(Ok), statistics).unwrap();
            shuffled.map(Result::unwrap).collect::<Vec<_>>()
        };
        let mut records = shuffled(1);
        assert!(records == shuffled(1) && records != shuffled(2));
        let first_half_count = records[..1000].iter().filter(|record| record.line < 2000).count();
        let ascent_count = records.windows(2).filter(|pair| pair[0].line < pair[1].line).count();
        assert!(
            (440..560).contains(&first_half_count) && (1900..2100).contains(&ascent_count),
            "{first_half_count} {ascent_count}"
        );
        records.sort_by_key(|record| record.line);
        assert!(records.into_iter().eq((0..4000).map(record)));
    }
}
