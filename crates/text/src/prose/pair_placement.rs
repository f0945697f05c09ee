//! Selects the target words of marker pairs, and splits a word that several pairs compete for.

use std::cmp::Reverse;
use std::ops::Range;

use super::markup_projection::MarkupProjector;
use super::script::is_combining;

/// A target word belongs inside a pair if more than this fraction of its alignment weight is on the source words
/// inside. A single word needs more, since the attention of an adjacent article or auxiliary verb spills onto it.
const MIN_PHRASE_WEIGHT: f32 = 0.45;
const MIN_SINGLE_WORD_WEIGHT: f32 = 0.55;
/// The weight of a placeholder, whose alignment is certain, relative to that of a word.
const PLACEHOLDER_WEIGHT: f32 = 20.0;
/// A shorter word counts for less, so that a verb outweighs the function words that also align with its source.
const FULL_WORD_LENGTH: usize = 8;
/// A pair that has lost its best word to another pair takes a free word with this much weight instead of sharing.
const MIN_ALTERNATIVE_WEIGHT: f32 = 0.3;
/// A word is split only into parts with this many characters on average, unless no word is free.
const MIN_PART_LENGTH: usize = 3;

fn is_word(word: &str) -> bool {
    word.contains(char::is_alphanumeric)
}

impl MarkupProjector<'_> {
    /// For each target word in `region`, the evidence that it translates the word range `source`. It may be negative.
    fn compute_gains(&self, source: &Range<usize>, region: Range<usize>) -> Vec<f32> {
        let has_punctuation = !source.clone().all(|word| is_word(self.source.get_word(word)));
        let is_placeholder = source.len() == 1 && self.origins.contains(&Some(source.start));
        let is_single = source.len() == 1 && self.alignment.has_attention();
        let min_weight = if is_single { MIN_SINGLE_WORD_WEIGHT } else { MIN_PHRASE_WEIGHT };
        let compute_gain = |word: usize| {
            let text = self.target.get_word(word);
            let scale = (text.chars().take(FULL_WORD_LENGTH).count() + 1) as f32 / (FULL_WORD_LENGTH + 1) as f32;
            match &self.origins[word] {
                Some(origin) if source.contains(origin) => PLACEHOLDER_WEIGHT,
                Some(_) => -PLACEHOLDER_WEIGHT,
                None if is_placeholder => -1.0,
                None if !has_punctuation && !is_word(text) => -min_weight * scale,
                None => (self.alignment.get_weight(word, source.clone()) - min_weight) * scale,
            }
        };
        region.map(compute_gain).collect()
    }

    /// Gives each of the word ranges `sources` its best target word in `region`. No two get the same word.
    fn assign_anchors(&self, sources: &[Range<usize>], region: &Range<usize>) -> Vec<Option<(f32, usize)>> {
        let mut candidates = Vec::new();
        for (index, source) in sources.iter().enumerate().filter(|(_, source)| !source.is_empty()) {
            let has_words = source.clone().any(|word| is_word(self.source.get_word(word)));
            candidates.extend(region.clone().filter_map(|word| {
                let score = match self.origins[word] {
                    Some(origin) => source.contains(&origin).then_some(PLACEHOLDER_WEIGHT)?,
                    None if has_words && !is_word(self.target.get_word(word)) => return None,
                    None => self.alignment.get_weight(word, source.clone()),
                };
                Some((score, index, word))
            }));
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut anchors, mut is_taken) = (vec![None; sources.len()], vec![false; region.end]);
        for (score, index, word) in candidates {
            if anchors[index].is_none() && !std::mem::replace(&mut is_taken[word], true) {
                anchors[index] = Some((score, word));
            }
        }
        anchors
    }

    /// Finds disjoint runs of target words in `region` for the word ranges `sources`, which are inside `parent`.
    pub(super) fn place_pairs(
        &self,
        sources: &[Range<usize>],
        parent: &Range<usize>,
        region: &Range<usize>,
    ) -> Vec<Option<Range<usize>>> {
        let anchors = self.assign_anchors(sources, region);
        let (mut owners, mut ranges) = (vec![None; region.end], vec![None; sources.len()]);
        let mut order: Vec<_> =
            anchors.iter().enumerate().filter_map(|(index, anchor)| Some(((*anchor)?, index))).collect();
        order.iter().for_each(|&((_, word), index)| owners[word] = Some(index));
        order.sort_by(|a, b| b.0.0.total_cmp(&a.0.0));
        for &((_, anchor), index) in &order {
            let is_free = |word: usize| owners[word].is_none_or(|owner| owner == index);
            let range = self.find_whole_range(&sources[index], parent, region).filter(|_| order.len() == 1);
            let range = range.or_else(|| self.find_best_range(&sources[index], region.clone(), is_free));
            owners[anchor] = None;
            range.iter().for_each(|range| owners[range.clone()].fill(Some(index)));
            ranges[index] = range;
        }
        ranges
    }

    /// If `source` has all the words of `parent`, returns `region` without the punctuation that `source` excludes.
    fn find_whole_range(
        &self,
        source: &Range<usize>,
        parent: &Range<usize>,
        region: &Range<usize>,
    ) -> Option<Range<usize>> {
        let mut excluded = (parent.start..source.start).chain(source.end..parent.end);
        if excluded.any(|word| is_word(self.source.get_word(word)))
            || self.origins.iter().flatten().any(|origin| parent.contains(origin) && !source.contains(origin))
        {
            return None;
        }
        let is_content = |word: &usize| is_word(self.target.get_word(*word)) || self.origins[*word].is_some();
        let start = if source.start == parent.start { region.start } else { region.clone().find(is_content)? };
        let end = if source.end == parent.end { region.end } else { region.clone().rfind(is_content)? + 1 };
        Some(start..end)
    }

    /// Finds the run of free target words in `region` that aligns best with the word range `source`.
    pub(super) fn find_best_range(
        &self,
        source: &Range<usize>,
        region: Range<usize>,
        is_free: impl Fn(usize) -> bool,
    ) -> Option<Range<usize>> {
        let has_words = source.clone().any(|word| is_word(self.source.get_word(word)));
        let (mut best, mut run) = (None::<((bool, f32), Range<usize>)>, (0.0, 0));
        for (word, gain) in region.clone().zip(self.compute_gains(source, region)) {
            if !is_free(word) {
                run.0 = 0.0;
                continue;
            }
            run = if run.0 > 0.0 { (run.0 + gain, run.1) } else { (gain, word) };
            // If no run has a positive gain, the best single word wins, and any word is better than punctuation.
            let score = match self.origins[word] {
                _ if run.0 > 0.0 => (true, 1.0 + run.0),
                Some(_) => (false, 0.0),
                None => {
                    (!has_words || is_word(self.target.get_word(word)), self.alignment.get_weight(word, source.clone()))
                }
            };
            if best.as_ref().is_none_or(|(best_score, _)| score > *best_score) {
                best = Some((score, run.1..word + 1));
            }
        }
        best.map(|(_, words)| words)
    }

    /// Returns the byte offsets at which target words must be split, so that each of the disjoint word ranges `sources`
    /// can have its own part of a compound.
    pub(super) fn find_word_splits(&self, sources: &[Range<usize>]) -> Vec<usize> {
        let anchors = self.assign_anchors(sources, &(0..self.target.len()));
        let mut claims: Vec<Vec<&Range<usize>>> = vec![Vec::new(); self.target.len()];
        for (source, anchor) in sources.iter().zip(&anchors) {
            anchor.iter().for_each(|&(_, word)| claims[word].push(source));
        }
        for (source, anchor) in sources.iter().zip(&anchors) {
            if anchor.is_some_and(|(score, _)| score >= MIN_ALTERNATIVE_WEIGHT) {
                continue;
            }
            let min_part_length = if anchor.is_some() { MIN_PART_LENGTH } else { 1 };
            let is_divisible = |&word: &usize| {
                let part_count = self.list_character_offsets(word).len() / min_part_length;
                self.origins[word].is_none() && !claims[word].is_empty() && part_count > claims[word].len()
            };
            let weights =
                (0..self.target.len()).filter(is_divisible).map(|w| (self.alignment.get_weight(w, source.clone()), w));
            let best = weights.max_by(|a, b| a.0.total_cmp(&b.0));
            if let Some((_, word)) = best.filter(|&(weight, _)| anchor.is_none_or(|(score, _)| weight > score)) {
                claims[word].push(source);
            }
        }
        let shared_words = claims.iter_mut().enumerate().filter(|(_, claims)| claims.len() > 1);
        shared_words.flat_map(|(word, claims)| self.split_word(word, claims)).collect()
    }

    /// The offsets of the characters of a target word, without combining marks.
    fn list_character_offsets(&self, word: usize) -> Vec<usize> {
        let characters = self.target.get_word(word).char_indices().filter(|&(_, c)| !is_combining(c));
        characters.map(|(offset, _)| self.target.ranges[word].start + offset).collect()
    }

    /// Returns the offsets that split `word` into one part for each of `sources`: where the attention moves from one to
    /// another, or else in proportion to their lengths.
    fn split_word(&self, word: usize, sources: &mut [&Range<usize>]) -> Vec<usize> {
        let pieces = self.alignment.list_pieces(word);
        let find_owner = |weights: &[f32]| {
            let shares = sources.iter().map(|&source| weights[source.clone()].iter().sum::<f32>()).enumerate();
            shares.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index)
        };
        let changes = pieces.windows(2).filter(|pair| find_owner(&pair[0].weights) != find_owner(&pair[1].weights));
        let splits: Vec<_> = changes.map(|pair| pair[1].offset).collect();
        if splits.len() == sources.len() - 1 {
            return splits;
        }
        sources.sort_by_key(|source| source.start);
        let measure =
            |source: &Range<usize>| self.source.ranges[source.end - 1].end - self.source.ranges[source.start].start;
        let (offsets, total_length) =
            (self.list_character_offsets(word), sources.iter().map(|s| measure(s)).sum::<usize>());
        let (mut length, mut index) = (0, 0);
        let find_split = |(source_index, source): (usize, &&Range<usize>)| {
            length += measure(source);
            let ideal_index = (offsets.len() * length + total_length / 2) / total_length;
            let candidates = index + 1..=offsets.len() + source_index + 1 - sources.len();
            // A boundary between pieces is likely to be one between morphemes.
            let rank = |&candidate: &usize| {
                let is_boundary = pieces.iter().any(|piece| piece.offset == offsets[candidate]);
                (Reverse(is_boundary), candidate.abs_diff(ideal_index))
            };
            index = candidates.min_by_key(rank).expect("the word has a character for each source");
            offsets[index]
        };
        sources[..sources.len() - 1].iter().enumerate().map(find_split).collect()
    }
}
