//! Selects the variants of each unit for a language pair, and finds them by their source text.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};

use super::coded_text::CodedText;
use super::{MemoryUnit, MemoryVariant};
use crate::LanguageTag;

/// Of units that differ only in their codes, placeholders or spacing, this many are kept, which bounds a lookup.
const MAX_CANDIDATES: usize = 64;

/// A translation memory has no unit for the language pair of a translation.
#[derive(Debug, thiserror::Error)]
#[error(
    "the translation memory has no unit from {source_language} into {target_language}; its languages are {available}"
)]
pub struct MissingLanguagePair {
    source_language: String,
    target_language: String,
    available: String,
}

#[derive(Debug)]
pub(super) struct MemoryIndex {
    hasher: RandomState,
    /// By the hash of the source's [`CodedText::key`], in the order of the units.
    entries: HashMap<u64, Vec<Entry>>,
}

#[derive(Debug)]
struct Entry {
    unit_index: usize,
    /// The indices of the source and the target in the unit.
    variant_indices: [usize; 2],
    region_rank: RegionRank,
}

/// How well a variant's language fits a requested one, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RegionRank {
    /// Both have a region, and they differ. That is acceptable only for the source.
    Conflicting,
    /// One of the languages is not known.
    Undeclared,
    /// `de-AT` for `de`.
    OtherRegion,
    /// `de-DE` for `de`, or `de` for `de-AT`.
    DefaultRegion,
    Exact,
}

fn rank_language(declared: &LanguageTag, requested: &LanguageTag) -> Option<RegionRank> {
    let [full_declared, full_requested] = [declared, requested].map(LanguageTag::add_likely_subtags);
    // Files use both codes for Norwegian Bokmål.
    let is_norwegian = |tag: &LanguageTag| matches!(tag.language(), "no" | "nb");
    let is_same_language =
        declared.language() == requested.language() || is_norwegian(declared) && is_norwegian(requested);
    (is_same_language && full_declared.script() == full_requested.script()).then(|| {
        match (declared.region(), requested.region()) {
            (declared, requested) if declared == requested => RegionRank::Exact,
            (Some(_), Some(_)) => RegionRank::Conflicting,
            (Some(_), None) if full_declared.region() != full_requested.region() => RegionRank::OtherRegion,
            _ => RegionRank::DefaultRegion,
        }
    })
}

impl MemoryIndex {
    pub fn build(
        units: &[MemoryUnit],
        source: Option<&LanguageTag>,
        target: Option<&LanguageTag>,
    ) -> Result<Self, MissingLanguagePair> {
        let list_languages = |skipped_count: usize| {
            let variants = units.iter().flat_map(|unit| unit.variants.iter().skip(skipped_count));
            variants.filter_map(|variant| variant.language.as_ref()).map(ToString::to_string).collect::<BTreeSet<_>>()
        };
        let (mut index, mut ranks) = (Self { hasher: RandomState::new(), entries: HashMap::new() }, HashMap::new());
        // Without a requested target, a memory with several would mix its languages.
        let is_ambiguous = target.is_none() && list_languages(1).len() > 1;
        for (unit_index, unit) in units.iter().enumerate().filter(|_| !is_ambiguous) {
            let mut select_variant = |requested: Option<&LanguageTag>, target_index: Option<usize>| {
                let is_target = target_index.is_none();
                let has_content = |variant: &MemoryVariant| !variant.text.trim().is_empty();
                let variants = unit.variants.iter().enumerate();
                let ranked = variants.filter(|&(index, variant)| Some(index) != target_index && has_content(variant));
                let ranked = ranked.filter_map(|(index, variant)| match variant.language.as_ref().zip(requested) {
                    Some((declared, requested)) => {
                        let rank =
                            ranks.entry((declared, is_target)).or_insert_with(|| rank_language(declared, requested));
                        Some(((*rank)?, index))
                    }
                    None => (is_target == (index > 0)).then_some((RegionRank::Undeclared, index)),
                });
                ranked.max().filter(|&(rank, _)| !is_target || rank != RegionRank::Conflicting)
            };
            let Some((region_rank, target_index)) = select_variant(target, None) else { continue };
            let Some((_, source_index)) = select_variant(source, Some(target_index)) else { continue };
            index.insert(units, Entry { unit_index, variant_indices: [source_index, target_index], region_rank });
        }
        if index.entries.is_empty() {
            let format_language =
                |tag: Option<&LanguageTag>| tag.map_or("an unspecified language".into(), ToString::to_string);
            let available = Some(Vec::from_iter(list_languages(0)).join(", ")).filter(|list| !list.is_empty());
            return Err(MissingLanguagePair {
                source_language: format_language(source),
                target_language: format_language(target),
                available: available.unwrap_or("not declared".into()),
            });
        }
        Ok(index)
    }

    fn insert(&mut self, units: &[MemoryUnit], entry: Entry) {
        let [source, _] = entry.get_variants(units);
        let entries = self.entries.entry(self.hasher.hash_one(CodedText::from_variant(source).key)).or_default();
        entries.retain(|other| {
            let [other_source, _] = other.get_variants(units);
            (other.region_rank, &other_source.text, &other_source.codes)
                != (entry.region_rank, &source.text, &source.codes)
        });
        if entries.len() == MAX_CANDIDATES {
            entries.remove(0);
        }
        entries.reserve_exact(1);
        entries.push(entry);
    }

    /// Iterates over the source and the target of the units whose source may have `key`.
    pub fn iter_candidates<'a>(
        &'a self,
        units: &'a [MemoryUnit],
        key: &str,
    ) -> impl Iterator<Item = (RegionRank, [&'a MemoryVariant; 2])> {
        let entries = self.entries.get(&self.hasher.hash_one(key)).into_iter().flatten();
        entries.map(|entry| (entry.region_rank, entry.get_variants(units)))
    }
}

impl Entry {
    fn get_variants<'a>(&self, units: &'a [MemoryUnit]) -> [&'a MemoryVariant; 2] {
        self.variant_indices.map(|index| &units[self.unit_index].variants[index])
    }
}
