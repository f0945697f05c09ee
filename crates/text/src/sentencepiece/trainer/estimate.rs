//! Kudo's unigram algorithm: start from the frequent substrings, then alternate between fitting their probabilities by
//! expectation maximization and pruning the pieces whose removal costs the least likelihood.
//!
//! The trainer of the `tokenizers` crate does not count how often a word occurs when it picks substrings, and never
//! picks one that ends a word, so it cannot learn whole words.

use crate::sentencepiece::lattice::{Edge, Lattice};
use crate::trie::Trie;

const MAX_PIECE_CHARACTERS: usize = 16;
/// The number of seed substrings per piece of the requested vocabulary size.
const SEEDS_PER_PIECE: usize = 24;
const EM_ITERATIONS_PER_ROUND: usize = 2;
/// The fraction of the pieces that is kept in each round.
const SHRINKING_FACTOR: f64 = 0.75;
/// A piece with a lower expected count is pruned immediately.
const MIN_EXPECTED_COUNT: f64 = 0.5;

/// A string with its frequency or score.
pub(super) type WeightedString<'a> = (&'a str, f64);

/// Returns at most `vocab_size` pieces with their log-probabilities, in descending order. Each character of `words` is
/// a piece.
pub(super) fn estimate_pieces<'a>(words: &[WeightedString<'a>], vocab_size: usize) -> Vec<WeightedString<'a>> {
    let mut pieces = find_seed_pieces(words);
    prune_pieces(&mut pieces, vocab_size.saturating_mul(SEEDS_PER_PIECE), |_, &(_, weight)| weight);
    loop {
        let trie = Trie::build(pieces.iter().map(|piece| piece.0).zip(0..)).expect("the pieces are short");
        let mut model = UnigramModel { trie, scores: compute_log_probabilities(&pieces) };
        for _ in 0..EM_ITERATIONS_PER_ROUND {
            model.update_expected_counts(words, &mut pieces);
            model.scores = compute_log_probabilities(&pieces);
        }
        if pieces.len() <= vocab_size {
            let mut scored: Vec<_> = pieces.iter().map(|piece| piece.0).zip(model.scores).collect();
            scored.sort_by(|a, b| b.1.total_cmp(&a.1));
            return scored;
        }
        let frequent_count = pieces
            .iter()
            .filter(|&&(piece, expected_count)| expected_count >= MIN_EXPECTED_COUNT || is_single_character(piece))
            .count();
        let keep_count = ((frequent_count as f64 * SHRINKING_FACTOR) as usize).max(vocab_size);
        prune_pieces(&mut pieces, keep_count, |id, &(piece, expected_count)| {
            expected_count * model.compute_removal_loss(piece, id)
        });
    }
}

/// Returns every character, and each repeated substring that has more than one continuation, weighted by frequency
/// times length.
fn find_seed_pieces<'a>(words: &[WeightedString<'a>]) -> Vec<WeightedString<'a>> {
    let truncate = |text: &'a str| text.char_indices().nth(MAX_PIECE_CHARACTERS).map_or(text, |(end, _)| &text[..end]);
    let mut suffixes: Vec<WeightedString> = words
        .iter()
        .flat_map(|&(word, count)| word.char_indices().map(move |(offset, _)| (truncate(&word[offset..]), count)))
        .collect();
    suffixes.sort_unstable_by_key(|suffix| suffix.0);

    // The prefixes of the last suffix, one per character: the byte length, the count, and whether it has several
    // continuations.
    let mut prefixes: Vec<(usize, f64, bool)> = Vec::new();
    let (mut seeds, mut last) = (Vec::new(), "");
    for (suffix, count) in suffixes.into_iter().chain([("", 0.0)]) {
        let common_length = suffix.chars().zip(last.chars()).take_while(|(a, b)| a == b).count();
        for (character_count, (length, count, branches)) in (common_length + 1..).zip(prefixes.drain(common_length..)) {
            if character_count == 1 || branches && count > 1.0 {
                seeds.push((&last[..length], count * character_count as f64));
            }
        }
        prefixes.last_mut().into_iter().for_each(|prefix| prefix.2 = true);
        prefixes.extend(
            suffix.char_indices().skip(common_length).map(|(offset, next)| (offset + next.len_utf8(), 0.0, false)),
        );
        prefixes.last_mut().into_iter().for_each(|full_suffix| full_suffix.2 = true);
        prefixes.iter_mut().for_each(|prefix| prefix.1 += count);
        last = suffix;
    }
    seeds
}

/// Keeps the single characters and the other pieces with the highest `value`, up to `count` in total.
fn prune_pieces<'a>(
    pieces: &mut Vec<WeightedString<'a>>,
    count: usize,
    value: impl Fn(u32, &WeightedString<'a>) -> f64,
) {
    let add_value = |(id, piece): (u32, WeightedString<'a>)| {
        (if is_single_character(piece.0) { f64::INFINITY } else { value(id, &piece) }, piece)
    };
    let mut ranked: Vec<_> = (0..).zip(pieces.drain(..)).map(add_value).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    pieces.extend(ranked.into_iter().take(count).map(|(_, piece)| piece));
}

fn is_single_character(piece: &str) -> bool {
    piece.chars().nth(1).is_none()
}

/// Subtracts 0.5 from each expected count, which approximates the sparse prior of the original algorithm.
fn compute_log_probabilities(pieces: &[WeightedString<'_>]) -> Vec<f64> {
    let total: f64 = pieces.iter().map(|piece| piece.1).sum();
    pieces
        .iter()
        .map(|&(_, expected_count)| {
            ((expected_count - MIN_EXPECTED_COUNT).max(expected_count * 0.1).max(1e-3) / total).ln()
        })
        .collect()
}

struct UnigramModel {
    trie: Trie,
    scores: Vec<f64>,
}

impl UnigramModel {
    fn fill_lattice(&self, lattice: &mut Lattice, text: &str) {
        lattice.text_length = text.len();
        lattice.edges.clear();
        for (start, _) in text.char_indices() {
            let to_edge = |(length, id)| Edge { start, end: start + length, id, score: self.scores[id as usize] };
            lattice.edges.extend(self.trie.find_prefixes(&text[start..]).map(to_edge));
        }
    }

    /// The E-step: sets the expected count of each piece in `words`.
    fn update_expected_counts(&self, words: &[WeightedString<'_>], pieces: &mut [WeightedString<'_>]) {
        pieces.iter_mut().for_each(|piece| piece.1 = 0.0);
        let mut lattice = Lattice::default();
        for &(word, count) in words {
            self.fill_lattice(&mut lattice, word);
            lattice.compute_marginals().for_each(|(edge, marginal)| pieces[edge.id as usize].1 += count * marginal);
        }
    }

    /// Returns the log-probability of `piece` minus that of its best segmentation into other pieces.
    fn compute_removal_loss(&self, piece: &str, id: u32) -> f64 {
        let mut lattice = Lattice::default();
        self.fill_lattice(&mut lattice, piece);
        lattice.edges.retain(|edge| edge.id != id);
        self.scores[id as usize] - lattice.find_best_path().iter().map(|edge| edge.score).sum::<f64>()
    }
}
