//! The run-time sizes of the symbolic and ragged dimensions of a graph.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Dim, Error, Node, Result, Sizing, Symbol, Tensor, Type};

/// The partition of a ragged dimension into sequences, and the cache rows of each sequence.
///
/// A cache is a table whose rows are addressed by id. A sequence with state lists the row ids of all its tokens so far,
/// with the new tokens last.
#[derive(Clone, Debug, PartialEq)]
pub struct Sequences {
    offsets: Vec<u32>,
    cache_rows: Vec<u32>,
    spans: Vec<Range<u32>>,
}

impl Default for Sequences {
    fn default() -> Self {
        Self { offsets: vec![0], cache_rows: Vec::new(), spans: Vec::new() }
    }
}

impl Sequences {
    /// Creates sequences of the given `lengths` that have no cached state.
    pub fn from_lengths(lengths: impl IntoIterator<Item = usize>) -> Self {
        let mut sequences = Self::default();
        sequences.set_lengths(lengths);
        sequences
    }

    /// Like [`from_lengths`](Self::from_lengths), but reuses the allocations of `self`.
    pub fn set_lengths(&mut self, lengths: impl IntoIterator<Item = usize>) {
        self.clear();
        lengths.into_iter().for_each(|length| self.push_span(length, 0..0));
    }

    /// Copies `other` into `self`, reusing the allocations.
    pub fn copy_from(&mut self, other: &Self) {
        self.offsets.clone_from(&other.offsets);
        self.cache_rows.clone_from(&other.cache_rows);
        self.spans.clone_from(&other.spans);
    }

    /// Sets `self` to every `stride`-th token of each of the `full` sequences, starting with the first.
    fn set_thinned(&mut self, full: &Self, stride: usize) {
        self.clear();
        for sequence in 0..full.len() {
            let (start, past_length) = (self.cache_rows.len() as u32, full.past_length(sequence));
            self.cache_rows.extend(full.history(sequence).iter().step_by(stride));
            let new_token_count =
                (past_length + full.token_range(sequence).len()).div_ceil(stride) - past_length.div_ceil(stride);
            self.push_span(new_token_count, start..self.cache_rows.len() as u32);
        }
    }

    /// Appends a sequence whose tokens have the cache rows `history`. The last `new_token_count` belong to this run.
    ///
    /// # Panics
    /// If `new_token_count` exceeds `history.len()`.
    pub fn push(&mut self, new_token_count: usize, history: &[u32]) {
        assert!(new_token_count <= history.len(), "{new_token_count} new tokens in a history of {}", history.len());
        // The beam hypotheses of one request are adjacent. Sharing a span lets a kernel read their source only once.
        let shared_span = self.spans.last().filter(|_| self.history(self.len() - 1) == history).cloned();
        let span = shared_span.unwrap_or_else(|| {
            self.cache_rows.extend_from_slice(history);
            (self.cache_rows.len() - history.len()) as u32..self.cache_rows.len() as u32
        });
        self.push_span(new_token_count, span);
    }

    fn push_span(&mut self, new_token_count: usize, span: Range<u32>) {
        self.offsets.push((self.token_count() + new_token_count) as u32);
        self.spans.push(span);
    }

    /// Removes all sequences, keeping the allocations.
    pub fn clear(&mut self) {
        self.offsets.truncate(1);
        self.cache_rows.clear();
        self.spans.clear();
    }

    /// The number of sequences.
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Whether there are no sequences.
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// The total number of new tokens.
    pub fn token_count(&self) -> usize {
        self.offsets[self.len()] as usize
    }

    /// The offset of each sequence's first new token, followed by the total token count.
    pub fn offsets(&self) -> &[u32] {
        &self.offsets
    }

    /// The cache row ids that [`spans`](Self::spans) index.
    pub fn cache_rows(&self) -> &[u32] {
        &self.cache_rows
    }

    /// For each sequence, its range of [`cache_rows`](Self::cache_rows).
    pub fn spans(&self) -> &[Range<u32>] {
        &self.spans
    }

    /// The rows of a ragged tensor that belong to one sequence.
    pub fn token_range(&self, sequence: usize) -> Range<usize> {
        self.offsets[sequence] as usize..self.offsets[sequence + 1] as usize
    }

    /// The cache rows of all tokens of `sequence`, past and new.
    pub fn history(&self, sequence: usize) -> &[u32] {
        let span = &self.spans[sequence];
        &self.cache_rows[span.start as usize..span.end as usize]
    }

    /// The position of each new token within its sequence.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        (0..self.len()).flat_map(|sequence| {
            let (new_token_count, past_length) = (self.token_range(sequence).len(), self.past_length(sequence));
            past_length..past_length + new_token_count
        })
    }

    /// The cache row of each new token. Sequences without state have none.
    pub fn new_cache_rows(&self) -> impl Iterator<Item = u32> {
        (0..self.len()).flat_map(|sequence| self.history(sequence)[self.past_length(sequence)..].iter().copied())
    }

    /// The cache row of the last token of `sequence` from an earlier run, if there is one.
    pub fn last_cached_row(&self, sequence: usize) -> Option<u32> {
        self.history(sequence)[..self.past_length(sequence)].last().copied()
    }

    fn past_length(&self, sequence: usize) -> usize {
        self.spans[sequence].len().saturating_sub(self.token_range(sequence).len())
    }
}

/// The sizes of symbolic dimensions and the sequences of ragged ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extents {
    sizes: BTreeMap<Symbol, usize>,
    sequences: BTreeMap<Symbol, Sequences>,
}

impl Extents {
    /// Sets the size of a symbolic dimension.
    pub fn set_size(&mut self, name: &str, size: usize) {
        *get_or_insert_default(&mut self.sizes, name) = size;
    }

    /// Returns the sequences of the ragged dimension `name` for modification. They are initially empty.
    pub fn sequences_mut(&mut self, name: &str) -> &mut Sequences {
        get_or_insert_default(&mut self.sequences, name)
    }

    /// Copies every extent of `other` into `self`, reusing the allocations.
    pub fn copy_from(&mut self, other: &Self) {
        other.sizes.iter().for_each(|(name, &size)| self.set_size(name, size));
        other.sequences.iter().for_each(|(name, sequences)| self.sequences_mut(name).copy_from(sequences));
    }

    /// If `dim` is a [`Dim::thinned`], computes its sequences from those of its base dimension.
    pub fn derive_thinned(&mut self, dim: &Dim) -> Result<()> {
        let Some((name, full, stride)) = dim.parse_thinned() else { return Ok(()) };
        let (name, mut thinned) =
            self.sequences.remove_entry(name).unwrap_or_else(|| (name.clone(), Sequences::default()));
        thinned.set_thinned(self.sequences.get(full).ok_or_else(|| Error::UnknownExtent(Dim::ragged(full)))?, stride);
        self.sequences.insert(name, thinned);
        Ok(())
    }

    /// The sequences of the ragged or history dimension `dim`.
    pub fn sequences(&self, dim: &Dim) -> Result<&Sequences> {
        dim.sequences().and_then(|name| self.sequences.get(name)).ok_or_else(|| Error::UnknownExtent(dim.clone()))
    }

    /// The size of `dim` in this run.
    pub fn resolve_size(&self, dim: &Dim) -> Result<usize> {
        match dim {
            Dim::Fixed(size) => Ok(*size),
            Dim::Symbolic(name) => self.resolve_symbol(name),
            Dim::Formula(size) => {
                let value = size.evaluate(self)?;
                value.try_into().map_err(|_| Error::Size(format!("size {size} evaluates to {value}")))
            }
            Dim::Ragged(_) => Ok(self.sequences(dim)?.token_count()),
            Dim::Batch(name) => Ok(self.sequences(&Dim::Ragged(name.clone()))?.len()),
            Dim::History(_) => Ok(self.sequences(dim)?.spans.iter().map(ExactSizeIterator::len).sum()),
        }
    }

    pub(crate) fn resolve_symbol(&self, name: &Symbol) -> Result<usize> {
        self.sizes.get(name).copied().ok_or_else(|| Error::UnknownExtent(Dim::Symbolic(name.clone())))
    }

    /// The shape of a value of type `ty` in this run.
    pub fn resolve_shape(&self, ty: &Type) -> Result<Vec<usize>> {
        let shape = ty.dims.iter().map(|dim| self.resolve_size(dim)).collect::<Result<Vec<_>>>()?;
        Tensor::check_size(ty.dtype, &shape).map(|()| shape)
    }

    /// Binds symbolic sizes from the shapes of `results`, if the sizing of `node` is [`Sizing::Decides`].
    pub fn bind_result_sizes<'a>(
        &mut self,
        node: &'a Node,
        results: impl Iterator<Item = &'a Tensor> + Clone,
    ) -> Result<()> {
        if node.sizing() != Sizing::Decides {
            return Ok(());
        }
        self.bind_input_sizes(node.types.iter().zip(results).map(|(ty, tensor)| ("a result", ty, tensor)))
    }

    /// Binds symbolic sizes from the shapes of `inputs`, and checks each input against its type.
    pub fn bind_input_sizes<'a>(
        &mut self,
        inputs: impl Iterator<Item = (&'a str, &'a Type, &'a Tensor)> + Clone,
    ) -> Result<()> {
        for (_, ty, tensor) in inputs.clone() {
            for (dim, &size) in ty.dims.iter().zip(tensor.shape()) {
                if let Dim::Symbolic(name) = dim {
                    self.set_size(name, size);
                }
            }
        }
        for (name, ty, tensor) in inputs {
            let mut is_match = ty.dtype == tensor.dtype() && ty.rank() == tensor.shape().len();
            for (dim, &size) in ty.dims.iter().zip(tensor.shape()) {
                is_match &= self.resolve_size(dim)? == size;
            }
            if !is_match {
                let expected = self.resolve_shape(ty).map_or_else(|_| ty.clone(), |shape| Type::new(ty.dtype, shape));
                return Err(Error::InputMismatch { name: name.into(), expected, found: Type::from_tensor(tensor) });
            }
        }
        Ok(())
    }
}

/// Like `map.entry(name).or_default()`, without allocating a key that is already there.
fn get_or_insert_default<'a, T: Default>(map: &'a mut BTreeMap<Symbol, T>, name: &str) -> &'a mut T {
    if !map.contains_key(name) {
        map.insert(name.into(), T::default());
    }
    map.get_mut(name).expect("it was just inserted")
}
