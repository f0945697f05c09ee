//! Translation memories: approved translations that replace the model's for the segments that they match.

mod coded_text;
mod index;
mod transfer;
mod unit;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use self::coded_text::CodedText;
use self::index::MemoryIndex;
pub use self::index::MissingLanguagePair;
pub use self::unit::{CodeKind, InlineCode, MemoryUnit, MemoryVariant};
use crate::{LanguageTag, Passage};

/// The cache of indexes is cleared at this size, since a server's clients can request any number of regional tags.
const MAX_CACHED_INDEXES: usize = 128;
/// A longer passage is looked up only sentence by sentence.
const MAX_SEGMENT_BYTES: usize = 64 << 10;

/// Approved translations, in any number of languages. Clones share the units and the index.
///
/// Of several units that match a segment equally well, the last one wins.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<MemoryUnit>", into = "Vec<MemoryUnit>")]
pub struct TranslationMemory(Arc<Contents>);

#[derive(Debug, Default)]
struct Contents {
    units: Vec<MemoryUnit>,
    /// By source and target language.
    indexes: Mutex<HashMap<[Option<LanguageTag>; 2], Arc<MemoryIndex>>>,
}

/// A memory with its index for one language pair.
pub(crate) struct MemoryLookup {
    memory: TranslationMemory,
    index: Arc<MemoryIndex>,
}

impl TranslationMemory {
    /// Whether it has no units.
    pub fn is_empty(&self) -> bool {
        self.units().is_empty()
    }

    /// The units, in the order in which they were added.
    pub fn units(&self) -> &[MemoryUnit] {
        &self.0.units
    }

    /// Builds the index for a language pair on first use.
    pub(crate) fn create_lookup(
        &self,
        source: Option<&LanguageTag>,
        target: Option<&LanguageTag>,
    ) -> Result<MemoryLookup, MissingLanguagePair> {
        let mut indexes = self.0.indexes.lock().unwrap_or_else(PoisonError::into_inner);
        let languages = [source.cloned(), target.cloned()];
        if !indexes.contains_key(&languages) {
            let index = MemoryIndex::build(self.units(), source, target)?;
            if indexes.len() == MAX_CACHED_INDEXES {
                indexes.clear();
            }
            indexes.insert(languages.clone(), index.into());
        }
        Ok(MemoryLookup { memory: self.clone(), index: indexes[&languages].clone() })
    }
}

impl MemoryLookup {
    /// Returns the translation of `segment` with its markers, if a unit matches all of it.
    pub fn find_translation(&self, segment: &Passage) -> Option<Passage> {
        if segment.text.len() > MAX_SEGMENT_BYTES {
            return None;
        }
        let coded_segment = CodedText::from_segment(segment);
        let candidates = self.index.iter_candidates(self.memory.units(), &coded_segment.key);
        let matches = candidates.filter_map(|(region_rank, variants)| {
            let (fit, translation) = transfer::transfer_match(segment, &coded_segment, variants)?;
            Some(((region_rank, fit), translation))
        });
        matches.max_by_key(|(rank, _)| *rank).map(|(_, translation)| translation)
    }
}

impl From<Vec<MemoryUnit>> for TranslationMemory {
    fn from(units: Vec<MemoryUnit>) -> Self {
        Self(Arc::new(Contents { units, indexes: Mutex::default() }))
    }
}

impl From<TranslationMemory> for Vec<MemoryUnit> {
    fn from(memory: TranslationMemory) -> Self {
        memory.units().to_vec()
    }
}

impl FromIterator<MemoryUnit> for TranslationMemory {
    fn from_iter<I: IntoIterator<Item = MemoryUnit>>(units: I) -> Self {
        Vec::from_iter(units).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clones_share_the_index_of_a_language_pair() {
        let [english, german] = ["en", "de"].map(LanguageTag::parse);
        let variants = vec![MemoryVariant::new(english.clone(), "Open"), MemoryVariant::new(german.clone(), "Öffnen")];
        let memory = TranslationMemory::from(vec![MemoryUnit { variants }]);
        let [first, second] =
            [memory.clone(), memory].map(|memory| memory.create_lookup(english.as_ref(), german.as_ref()).unwrap());
        assert!(Arc::ptr_eq(&first.index, &second.index));
    }
}
