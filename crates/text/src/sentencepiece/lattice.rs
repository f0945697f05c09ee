//! The lattice of all segmentations of a text. A segmentation's probability is the product of its pieces'
//! probabilities.

/// A piece that covers the bytes from `start` to `end`.
#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub start: usize,
    pub end: usize,
    pub id: u32,
    pub score: f64,
}

/// `edges` are sorted by start offset, and contain at least one complete path.
#[derive(Default)]
pub(super) struct Lattice {
    pub edges: Vec<Edge>,
    pub text_length: usize,
}

impl Lattice {
    /// Returns the Viterbi path, in reverse order.
    pub fn find_best_path(&self) -> Vec<Edge> {
        let mut best: Vec<Option<(f64, Edge)>> = vec![None; self.text_length + 1];
        for edge in &self.edges {
            let Some(prefix_score) = best[edge.start].map(|(score, _)| score).or((edge.start == 0).then_some(0.0))
            else {
                continue;
            };
            if best[edge.end].is_none_or(|(score, _)| prefix_score + edge.score > score) {
                best[edge.end] = Some((prefix_score + edge.score, *edge));
            }
        }
        std::iter::successors(best[self.text_length], |(_, edge)| best[edge.start]).map(|(_, edge)| edge).collect()
    }

    /// Yields each edge with its marginal probability, by the forward-backward algorithm.
    pub fn compute_marginals(&self) -> impl Iterator<Item = (&Edge, f64)> {
        let (mut forward, backward) = (vec![f64::NEG_INFINITY; self.text_length + 1], self.compute_backward_scores());
        forward[0] = 0.0;
        self.edges.iter().map(move |edge| {
            let path_score = forward[edge.start] + edge.score;
            forward[edge.end] = log_add_exp(forward[edge.end], path_score);
            (edge, (path_score + backward[edge.end] - backward[0]).exp())
        })
    }

    /// Samples a path by its probability. `uniform` returns random numbers from 0 to 1.
    pub fn sample_path(&self, mut uniform: impl FnMut() -> f64) -> Vec<Edge> {
        let (backward, mut path) = (self.compute_backward_scores(), Vec::<Edge>::new());
        for choices in self.edges.chunk_by(|a, b| a.start == b.start) {
            if choices[0].start == path.last().map_or(0, |edge| edge.end) {
                let mut remaining_mass = uniform();
                let chosen = choices.iter().find(|edge| {
                    remaining_mass -= (edge.score + backward[edge.end] - backward[edge.start]).exp();
                    remaining_mass < 0.0
                });
                path.push(*chosen.unwrap_or(&choices[0]));
            }
        }
        path
    }

    /// Returns, for each byte offset, the total log-probability of all paths from there to the end.
    fn compute_backward_scores(&self) -> Vec<f64> {
        let mut backward = vec![f64::NEG_INFINITY; self.text_length + 1];
        backward[self.text_length] = 0.0;
        for edge in self.edges.iter().rev() {
            backward[edge.start] = log_add_exp(backward[edge.start], edge.score + backward[edge.end]);
        }
        backward
    }
}

fn log_add_exp(a: f64, b: f64) -> f64 {
    let (low, high) = (a.min(b), a.max(b));
    if low == f64::NEG_INFINITY { high } else { high + (low - high).exp().ln_1p() }
}
