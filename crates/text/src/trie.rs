//! A double-array trie in the layout of darts-clone, which SentencePiece files embed and yada builds.
//!
//! yada's own search panics on NUL and trusts its array, whereas this array may come from a corrupt file.

use serde::{Deserialize, Serialize};
use yada::builder::DoubleArrayBuilder;
use yada::unit::Unit;

/// Longer keys are skipped, because the builder recurses once per byte. Such keys are corpus noise.
const MAX_KEY_BYTES: usize = 2048;

/// The children of a node lie in one block of this many units.
const BLOCK_UNITS: usize = 256;

/// A map from strings to 31-bit values.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Trie {
    #[serde(with = "serde_bytes")]
    units: Vec<u8>,
}

impl Trie {
    pub fn from_units(units: Vec<u8>) -> Self {
        Self { units }
    }

    /// Serializes the array for SentencePiece, which rejects a root with offset 0, as yada builds it. The root's
    /// children are therefore moved to a new block.
    pub fn to_darts(&self) -> Vec<u8> {
        let mut units: Vec<_> = (0..).map_while(|index| self.get_unit(index)).collect();
        let (old_offset, new_offset) = (units[0].offset() as usize, units.len());
        units.resize(new_offset + BLOCK_UNITS, Unit::from_u32(0));
        for label in 1..BLOCK_UNITS {
            if units[old_offset ^ label].label() == label as u32 {
                let mut child = std::mem::replace(&mut units[old_offset ^ label], Unit::from_u32(0));
                child.set_offset(child.offset() ^ (old_offset ^ new_offset) as u32);
                units[new_offset ^ label] = child;
            }
        }
        units[0].set_offset(new_offset as u32);
        units.iter().flat_map(|unit| unit.as_u32().to_le_bytes()).collect()
    }

    /// Builds a trie from `entries`. Of duplicate keys, the first is kept.
    pub fn build<'a>(entries: impl Iterator<Item = (&'a str, u32)>) -> Result<Self, yada::errors::YadaError> {
        let mut keys: Vec<(Vec<u8>, u32)> = entries
            .filter(|(key, _)| (1..=MAX_KEY_BYTES).contains(&key.len()))
            .map(|(key, value)| (key.bytes().map(to_label).collect(), value))
            .collect();
        if keys.is_empty() {
            return Ok(Self::default());
        }
        keys.sort_by(|a, b| a.0.cmp(&b.0));
        keys.dedup_by(|later, first| later.0 == first.0);
        DoubleArrayBuilder::build(&keys).map(Self::from_units)
    }

    /// The length and value of each key that `text` starts with, shortest first.
    #[inline]
    pub fn find_prefixes(&self, text: &str) -> impl Iterator<Item = (usize, u32)> {
        let mut bytes = text.bytes().take(MAX_KEY_BYTES).map(to_label).zip(1..);
        let mut children = self.get_unit(0).map_or(0, |root| root.offset());
        std::iter::from_fn(move || {
            loop {
                let (label, length) = bytes.next()?;
                let node = children ^ u32::from(label);
                let unit = self.get_unit(node).filter(|unit| unit.label() == u32::from(label))?;
                children = node ^ unit.offset();
                if unit.has_leaf() {
                    return Some((length, self.get_unit(children)?.value()));
                }
            }
        })
    }

    #[inline]
    pub fn find_longest_prefix(&self, text: &str) -> Option<(usize, u32)> {
        self.find_prefixes(text).last()
    }

    pub fn get(&self, key: &str) -> Option<u32> {
        self.find_longest_prefix(key).filter(|&(length, _)| length == key.len()).map(|(_, value)| value)
    }

    #[inline]
    fn get_unit(&self, index: u32) -> Option<Unit> {
        let bytes = self.units.as_chunks().0.get(index as usize)?;
        Some(Unit::from_u32(u32::from_le_bytes(*bytes)))
    }
}

/// The layout reserves label 0 for leaves, so NUL is mapped to 0xFF, which UTF-8 never uses.
#[inline]
fn to_label(byte: u8) -> u8 {
    if byte == 0 { 0xFF } else { byte }
}
