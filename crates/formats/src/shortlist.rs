//! Marian's lexical shortlists, which list the candidate target tokens of each source token.

use std::collections::BTreeMap;
use std::path::Path;

use crate::error::{Error, Result};
use crate::file::write_file;

pub(crate) const MAGIC: u64 = 0xF11A_48D5_0134_17F5;
/// The magic number and the checksum, which covers all that follows.
const CHECKSUM_START: usize = 16;
const HEADER_FIELD_COUNT: usize = 6;
/// Marian pads each set of candidates to a multiple of this.
const CANDIDATE_MULTIPLE: usize = 8;

/// The candidate target ids of each source id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortlist {
    frequent_count: usize,
    top_k: usize,
    /// The start offset in `ids` of each source id's list, followed by the length of `ids`.
    offsets: Vec<usize>,
    ids: Vec<u32>,
}

/// The parameters for building a [`Shortlist`] from lines of `target source probability`.
#[derive(Clone, Copy)]
pub struct LexiconConfig<'a> {
    /// The number of source ids.
    pub source_vocab_size: usize,
    /// Returns the id of a source token, or that of the unknown token.
    pub source_id: &'a dyn Fn(&str) -> u32,
    /// Returns the id of a target token, or that of the unknown token.
    pub target_id: &'a dyn Fn(&str) -> u32,
    /// Target ids below this are always candidates.
    pub frequent_count: usize,
    /// The maximum number of targets per source token.
    pub top_k: usize,
    /// Only targets with a probability above this are kept.
    pub threshold: f32,
}

impl Shortlist {
    /// Parses a binary shortlist, or else a text lexicon with the parameters in `lexicon`. `path` is only used in error
    /// messages.
    pub fn parse(path: &Path, bytes: &[u8], lexicon: LexiconConfig<'_>) -> Result<Self> {
        if bytes.starts_with(&MAGIC.to_le_bytes()) {
            return Self::from_bytes(path, bytes);
        }
        let text = str::from_utf8(bytes).map_err(|_| Error::invalid(path, "neither a text nor a binary shortlist"))?;
        let mut targets = vec![BTreeMap::new(); lexicon.source_vocab_size];
        for (line_number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let malformed =
                || Error::invalid(path, format!("line {line_number}: expected `target source probability`"));
            let mut fields = line.split_ascii_whitespace();
            let (target, source, probability) = match [(); 4].map(|()| fields.next()) {
                [None, ..] | [Some("NULL"), _, Some(_), None] | [_, Some("NULL"), Some(_), None] => continue,
                [Some(target), Some(source), Some(probability), None] => (target, source, probability),
                _ => return Err(malformed()),
            };
            let probability = probability.parse().ok().filter(|p: &f32| p.is_finite()).ok_or_else(malformed)?;
            if let Some(targets) = targets.get_mut((lexicon.source_id)(source) as usize) {
                targets.insert((lexicon.target_id)(target), probability);
            }
        }
        if targets.iter().all(BTreeMap::is_empty) {
            return Err(Error::invalid(path, "the shortlist has no entries"));
        }
        let select_top_k = |targets: BTreeMap<u32, f32>| {
            let mut targets: Vec<_> = targets.into_iter().filter(|&(_, p)| p > lexicon.threshold).collect();
            targets.sort_by(|a, b| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0)));
            targets.into_iter().take(lexicon.top_k).map(|(id, _)| id).collect()
        };
        Ok(Self::from_lists(lexicon.frequent_count, lexicon.top_k, targets.into_iter().map(select_top_k)))
    }

    /// Reads Marian's binary format, and verifies its checksum.
    pub fn from_bytes(path: &Path, bytes: &[u8]) -> Result<Self> {
        let read = || {
            let (&[magic, checksum, header @ ..], fields) =
                bytes.as_chunks().0.split_first_chunk::<HEADER_FIELD_COUNT>()?;
            let parse_size = |field: &[u8; 8]| usize::try_from(u64::from_le_bytes(*field)).unwrap_or(usize::MAX);
            let [frequent_count, top_k, offset_count, id_count] = header.each_ref().map(parse_size);
            let offsets: Vec<_> = fields.get(..offset_count)?.iter().map(parse_size).collect();
            let rest = &bytes[8 * (HEADER_FIELD_COUNT + offsets.len())..];
            let is_valid = [magic, checksum].map(u64::from_le_bytes)
                == [MAGIC, compute_checksum(&bytes[CHECKSUM_START..])]
                && id_count.checked_mul(4) == Some(rest.len())
                && offsets.is_sorted()
                && offsets.last() == Some(&id_count);
            let ids = rest.as_chunks().0.iter().map(|&id| u32::from_le_bytes(id));
            is_valid.then(|| Self { frequent_count, top_k, offsets, ids: ids.collect() })
        };
        read().ok_or_else(|| Error::invalid(path, "the binary shortlist is truncated or corrupt"))
    }

    /// Serializes the shortlist in Marian's binary format.
    pub fn to_bytes(&self) -> Vec<u8> {
        let header = [self.frequent_count, self.top_k, self.offsets.len(), self.ids.len()];
        let fields = header.iter().chain(&self.offsets).flat_map(|&field| (field as u64).to_le_bytes());
        let body: Vec<_> = fields.chain(self.ids.iter().flat_map(|id| id.to_le_bytes())).collect();
        [&MAGIC.to_le_bytes()[..], &compute_checksum(&body).to_le_bytes(), &body].concat()
    }

    /// Replaces the file at `path` with Marian's binary format.
    pub fn write(&self, path: &Path) -> Result<()> {
        write_file(path, &self.to_bytes())
    }

    /// Target ids below this are always candidates.
    pub fn frequent_count(&self) -> usize {
        self.frequent_count
    }

    /// The number of source ids that have a list.
    pub fn source_vocab_size(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The maximum target id in any list.
    pub fn max_target_id(&self) -> Option<u32> {
        self.ids.iter().copied().max()
    }

    /// The target ids of one source id.
    pub fn get_targets(&self, source: u32) -> &[u32] {
        self.offsets.get(source as usize..source as usize + 2).map_or(&[], |ends| &self.ids[ends[0]..ends[1]])
    }

    /// Adds each source id to its own candidates, as Marian does if the source and target share a vocabulary.
    pub fn with_identity_targets(&self) -> Self {
        let lists = (0..self.source_vocab_size() as u32).map(|id| [self.get_targets(id), &[id]].concat());
        Self::from_lists(self.frequent_count, self.top_k, lists)
    }

    /// Selects the sorted candidate ids below `vocab_size` for the `source` sequence, as Marian does.
    pub fn select_candidates(&self, source: &[u32], vocab_size: usize) -> Vec<u32> {
        // A bit set over the vocabulary is used, because sorting the lists took a few percent of a small model's time.
        let (frequent_count, mut bits) =
            (self.frequent_count.min(vocab_size) as u32, vec![0_u64; vocab_size.div_ceil(64)]);
        let mut add = |id: u32| {
            let (block, bit) = (&mut bits[id as usize / 64], 1 << (id % 64));
            std::mem::replace(block, *block | bit) & bit == 0
        };
        let candidate_ids = (0..frequent_count).chain(source.iter().flat_map(|&id| self.get_targets(id)).copied());
        let count = candidate_ids.filter(|&id| (id as usize) < vocab_size && add(id)).count();
        let padding_count = count.next_multiple_of(CANDIDATE_MULTIPLE) - count;
        let added_count = (frequent_count..vocab_size as u32).filter(|&id| add(id)).take(padding_count).count();
        let mut ids = Vec::with_capacity(count + added_count);
        for (start, mut block) in (0..).step_by(64).zip(bits) {
            while block != 0 {
                ids.push(start + block.trailing_zeros());
                block &= block - 1;
            }
        }
        ids
    }

    fn from_lists(frequent_count: usize, top_k: usize, lists: impl Iterator<Item = Vec<u32>>) -> Self {
        let mut shortlist = Self { frequent_count, top_k, offsets: vec![0], ids: Vec::new() };
        for mut list in lists {
            list.sort_unstable();
            list.dedup();
            shortlist.ids.extend(list);
            shortlist.offsets.push(shortlist.ids.len());
        }
        shortlist
    }
}

/// Boost's `hash_combine` over the whole 64-bit words.
fn compute_checksum(bytes: &[u8]) -> u64 {
    bytes.as_chunks().0.iter().fold(0, |hash: u64, &field| {
        hash ^ u64::from_le_bytes(field).wrapping_add(0x9e37_79b9).wrapping_add(hash << 6).wrapping_add(hash >> 2)
    })
}
