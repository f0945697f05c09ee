//! Word segmentation and soft word alignment between a sentence and its translation.

use std::ops::Range;

use super::script::{is_combining, is_word_character};

/// The weight of the position prior relative to string similarity, and to attention, whose weights sum to 1.
const POSITION_WEIGHT: f32 = 0.3;
const POSITION_WEIGHT_WITH_ATTENTION: f32 = 0.1;

/// The cross-attention weights of a translation.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    /// The source pieces, which may start with a task or language prefix.
    pub source: &'a [String],
    /// The translation's pieces.
    pub target: &'a [String],
    /// For each target piece, a weight for each source piece.
    pub weights: &'a [Vec<f32>],
}

/// Splits `text` at each offset where `should_join(previous_character, offset, next_character)` is false.
pub(super) fn split_runs(text: &str, should_join: impl Fn(char, usize, char) -> bool) -> Vec<Range<usize>> {
    let pairs = text.chars().zip(text.char_indices().skip(1));
    let split_offsets =
        pairs.filter(|&(before, (offset, after))| !should_join(before, offset, after)).map(|(_, (offset, _))| offset);
    let mut start = 0;
    split_offsets
        .chain([text.len()])
        .map(|end| std::mem::replace(&mut start, end)..end)
        .filter(|run| !run.is_empty())
        .collect()
}

/// A text, split into words, numbers, placeholders and other single characters.
pub(super) struct SegmentedText<'a> {
    pub text: &'a str,
    pub ranges: Vec<Range<usize>>,
    /// The start offsets of the words that the model did not read or generate.
    hidden_offsets: &'a [usize],
}

impl<'a> SegmentedText<'a> {
    /// Each of `atomic_ranges` is one word. Other words are also split at `split_offsets`, which must be sorted.
    pub fn new(
        text: &'a str,
        atomic_ranges: &[Range<usize>],
        split_offsets: &[usize],
        hidden_offsets: &'a [usize],
    ) -> Self {
        let mut ranges = split_runs(text, |before, offset, after| {
            if let Some(range) = atomic_ranges.iter().find(|range| (range.start..=range.end).contains(&offset)) {
                return range.start < offset && offset < range.end;
            }
            let is_same_class =
                is_word_character(before) && is_word_character(after) && before.is_numeric() == after.is_numeric();
            (is_same_class || is_combining(after)) && split_offsets.binary_search(&offset).is_err()
        });
        ranges.retain(|range| !text[range.clone()].trim().is_empty());
        Self { text, ranges, hidden_offsets }
    }

    pub fn len(&self) -> usize {
        self.ranges.len()
    }

    pub fn get_word(&self, word: usize) -> &'a str {
        &self.text[self.ranges[word].clone()]
    }

    /// Counts the words that start before the byte `offset`.
    pub fn count_words_before(&self, offset: usize) -> usize {
        self.ranges.partition_point(|range| range.start < offset)
    }

    /// Returns the midpoint of a word as a fraction of the text length.
    fn get_relative_position(&self, word: usize) -> f32 {
        (self.ranges[word].start + self.ranges[word].end) as f32 / (2 * self.text.len()) as f32
    }

    /// Returns a copy whose words are also split at `offsets`, which must be sorted.
    pub fn split_words(&self, offsets: &[usize]) -> Self {
        let split_range = |range: &Range<usize>| {
            let inner =
                &offsets[offsets.partition_point(|&o| o <= range.start)..offsets.partition_point(|&o| o < range.end)];
            let boundaries = [&[range.start], inner, &[range.end]].concat();
            boundaries.windows(2).map(|pair| pair[0]..pair[1]).collect::<Vec<_>>()
        };
        Self { ranges: self.ranges.iter().flat_map(split_range).collect(), ..*self }
    }

    /// Returns the word index and the byte offset of each piece, if it has one. Pieces are matched by length from the
    /// end, so that a prefix does not shift them.
    fn locate_pieces(&self, pieces: &[String]) -> Vec<Option<(usize, usize)>> {
        let visible_words =
            (0..self.len()).rev().filter(|&word| !self.hidden_offsets.contains(&self.ranges[word].start));
        let mut characters = visible_words.flat_map(|word| {
            self.get_word(word).char_indices().rev().map(move |(offset, _)| (word, self.ranges[word].start + offset))
        });
        let count_characters = |piece: &String| match piece.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')) {
            Some("unk") => 1,
            Some(name) => {
                name.strip_prefix("0x").map_or(0, |byte| usize::from(!byte.starts_with(['8', '9', 'A', 'B'])))
            }
            None => piece.chars().filter(|c| !"▁Ġ".contains(*c)).count(),
        };
        let mut words: Vec<_> =
            pieces.iter().rev().map(|piece| characters.by_ref().take(count_characters(piece)).last()).collect();
        words.reverse();
        words
    }
}

/// A piece of the translation, with its attention weight on each source word.
pub(super) struct AlignedPiece {
    word: usize,
    pub offset: usize,
    pub weights: Vec<f32>,
}

pub(super) struct WordAlignment {
    /// For each target word and each `n`, the fraction of its weight on the first `n` source words.
    cumulative_weights: Vec<Vec<f32>>,
    /// In target order. It is empty without attention.
    pieces: Vec<AlignedPiece>,
}

impl WordAlignment {
    /// Combines `attention`, if it is available, with string similarity and a position prior.
    pub fn new(source: &SegmentedText<'_>, target: &SegmentedText<'_>, attention: Option<Attention<'_>>) -> Self {
        let mut pieces = Vec::new();
        if let Some(Attention { source: source_pieces, target: target_pieces, weights }) = attention {
            let columns = source.locate_pieces(source_pieces);
            for (location, row) in target.locate_pieces(target_pieces).into_iter().zip(weights) {
                let Some((word, offset)) = location else { continue };
                let mut weights = vec![0.0; source.len()];
                for (column, weight) in columns.iter().zip(row) {
                    column.iter().for_each(|&(source_word, _)| weights[source_word] += weight);
                }
                pieces.push(AlignedPiece { word, offset, weights });
            }
        }
        Self::from_pieces(source, target, pieces)
    }

    /// Returns the alignment with `target`, which is the same text with more word boundaries.
    pub fn refine(&self, source: &SegmentedText<'_>, target: &SegmentedText<'_>) -> Self {
        let relocate = |piece: &AlignedPiece| AlignedPiece {
            word: target.count_words_before(piece.offset + 1) - 1,
            offset: piece.offset,
            weights: piece.weights.clone(),
        };
        Self::from_pieces(source, target, self.pieces.iter().map(relocate).collect())
    }

    fn from_pieces(source: &SegmentedText<'_>, target: &SegmentedText<'_>, pieces: Vec<AlignedPiece>) -> Self {
        let mut matrix = vec![vec![0.0; source.len()]; target.len()];
        for piece in &pieces {
            matrix[piece.word].iter_mut().zip(&piece.weights).for_each(|(cell, weight)| *cell += weight);
        }
        let position_weight = if pieces.is_empty() { POSITION_WEIGHT } else { POSITION_WEIGHT_WITH_ATTENTION };
        let to_lowercase_words = |words: &SegmentedText<'_>| {
            (0..words.len()).map(|word| words.get_word(word).to_lowercase()).collect::<Vec<_>>()
        };
        let (sources, targets) = (to_lowercase_words(source), to_lowercase_words(target));
        let similarity: Vec<Vec<_>> =
            targets.iter().map(|a| sources.iter().map(|b| compute_similarity(a, b)).collect()).collect();
        // A source word with an exact match in the translation is unlikely to align with other words near its position.
        let has_exact_match: Vec<_> =
            (0..source.len()).map(|word| similarity.iter().any(|row| row[word] >= 1.0)).collect();
        for (word, (row, similarity)) in matrix.iter_mut().zip(&similarity).enumerate() {
            let compute_prior = |other: usize| {
                let distance = source.get_relative_position(other) - target.get_relative_position(word);
                let prior = (1.0 + 8.0 * source.len() as f32 * distance.powi(2)).powi(-2);
                if has_exact_match[other] && similarity[other] == 0.0 { prior / 50.0 } else { prior }
            };
            let mut proximity: Vec<_> = (0..source.len()).map(compute_prior).collect();
            normalize_weights(&mut proximity);
            normalize_weights(row);
            for ((cell, prior), similarity) in row.iter_mut().zip(proximity).zip(similarity) {
                *cell += position_weight * prior + similarity * (1.0 + prior);
            }
            normalize_weights(row);
            row.insert(0, 0.0);
            (1..row.len()).for_each(|index| row[index] += row[index - 1]);
        }
        Self { cumulative_weights: matrix, pieces }
    }

    pub fn has_attention(&self) -> bool {
        !self.pieces.is_empty()
    }

    /// The pieces that start in the target `word`.
    pub fn list_pieces(&self, word: usize) -> &[AlignedPiece] {
        let count_before = |word: usize| self.pieces.partition_point(|piece| piece.word < word);
        &self.pieces[count_before(word)..count_before(word + 1)]
    }

    /// Returns the fraction of the target `word`'s alignment weight that is on the word range `source`.
    pub fn get_weight(&self, word: usize, source: Range<usize>) -> f32 {
        self.cumulative_weights[word][source.end] - self.cumulative_weights[word][source.start]
    }

    /// Returns the gap between target words, among `candidates`, that best corresponds to the gap before the source
    /// word `source`.
    pub fn find_best_split(&self, source: usize, candidates: impl Iterator<Item = usize>) -> Option<usize> {
        let mut gains = vec![0.0];
        for word in 0..self.cumulative_weights.len() {
            gains.push(gains[word] + self.get_weight(word, 0..source) - 0.5);
        }
        candidates.max_by(|&a, &b| f32::total_cmp(&gains[a], &gains[b]))
    }
}

fn normalize_weights(weights: &mut [f32]) {
    let sum = weights.iter().sum::<f32>().max(f32::MIN_POSITIVE);
    weights.iter_mut().for_each(|weight| *weight /= sum);
}

/// Scores the string similarity of `a` and `b` as evidence that they are aligned.
fn compute_similarity(a: &str, b: &str) -> f32 {
    let common_prefix_length = a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count();
    match a == b {
        true if a.contains(char::is_numeric) => 4.0,
        true if common_prefix_length > 2 => 1.0,
        true => 0.3,
        false if common_prefix_length > 3 => 0.5,
        false => 0.0,
    }
}
