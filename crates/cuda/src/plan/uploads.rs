//! The data that the host uploads in each run: the inputs, and the boundaries of their sequences.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice_mut;
use tolka_graph::ops::{Attention, CacheWrite, StateWrite};
use tolka_graph::{Dim, Extents, Graph, InterpreterState, Op, Placeholder, Tensor, interpret};
use tolka_runtime::{Bindings, Result};

/// A tensor that is available on the host.
#[derive(Clone)]
pub enum HostTensor {
    Input(Placeholder),
    /// The position of each token along this dimension.
    Positions(Dim),
    /// The output of an integer subgraph, whose inputs are among the run's inputs.
    Computed(Arc<Graph>),
}

impl HostTensor {
    pub fn evaluate(&self, bindings: &Bindings) -> Result<Tensor> {
        let get_bound = |input| bindings.get(input).expect("every input is bound").clone();
        Ok(match self {
            Self::Input(input) => get_bound(input),
            Self::Positions(dim) => {
                let positions: Vec<_> =
                    bindings.extents.sequences(dim)?.positions().map(|index| index as i32).collect();
                Tensor::new([positions.len()], positions)
            }
            Self::Computed(graph) => {
                let inputs: Vec<_> = graph.inputs().iter().map(|(input, _)| get_bound(input)).collect();
                interpret(graph, &inputs, &bindings.extents, &mut InterpreterState::default())?.remove(0)
            }
        })
    }
}

impl PartialEq for HostTensor {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Input(a), Self::Input(b)) => a == b,
            (Self::Positions(a), Self::Positions(b)) => a == b,
            (Self::Computed(a), Self::Computed(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

/// A ragged dimension.
#[derive(Clone, PartialEq)]
pub enum RaggedAxis {
    Tokens(Dim),
    /// The step dimension of a scan along this dimension. It has a row for each sequence, in the order of
    /// [`sort_by_length`].
    ScanStep(Dim),
}

/// The contents of an uploaded section. Padding rows are 0, or -1 where they hold a cache row.
#[derive(Clone, PartialEq)]
pub enum Upload {
    Tensor(HostTensor),
    /// For each token, its cache row.
    NewCacheRows(Dim),
    /// For each row along the dimension, the cache row to which the op writes it.
    StateWriteRows(StateWrite, Dim),
    /// For each sequence, the cache row of its last token before this run.
    LastCacheRows(Dim),
    /// For each row along the first axis: the start and end of its sequence along the second axis, the row at its own
    /// position along the second axis, and an unused integer.
    Spans([RaggedAxis; 2]),
    /// For each sequence, where its tokens start and end.
    Ranges(Dim),
    /// For each token, the index of its sequence.
    SequenceIds(Dim),
    /// For each sequence, by decreasing length: its index, and the start and end offsets of its tokens.
    ScanSchedule(Dim),
    /// The indices that sort these ids. Negative ids are omitted.
    SortedIdIndices(HostTensor),
    /// For each row of a table of this size, the range of its id among the sorted ids.
    IdRanges(HostTensor, Dim),
}

/// The lists of cache rows that spans point into. The first `len` entries of `rows` are filled.
pub struct Histories<'a> {
    pub rows: &'a mut [u32],
    pub len: usize,
}

impl Upload {
    /// Returns the dimension whose cache rows this upload appends to the histories, if any.
    pub fn get_history_dim(&self) -> Option<&Dim> {
        if let Self::Spans([_, RaggedAxis::Tokens(keys @ Dim::History(_))]) = self { Some(keys) } else { None }
    }

    /// Fills a section, once the run's checks have passed.
    pub fn write(&self, bindings: &Bindings, bytes: &mut [u8], histories: &mut Histories<'_>) -> Result<()> {
        let (extents, holds_cache_rows) = (
            &bindings.extents,
            matches!(self, Self::NewCacheRows(_) | Self::StateWriteRows(..) | Self::LastCacheRows(_)),
        );
        bytes.fill(if holds_cache_rows { u8::MAX } else { 0 });
        match self {
            Self::Tensor(host_tensor) => {
                let tensor = host_tensor.evaluate(bindings)?;
                bytes[..tensor.bytes().len()].copy_from_slice(tensor.bytes());
            }
            Self::NewCacheRows(dim) => {
                let sequences = extents.sequences(dim)?;
                if write_integers(bytes, sequences.new_cache_rows().map(|row| row as usize)) != sequences.token_count()
                {
                    return Err(CacheWrite::make_error("the sequences have no cache rows").into());
                }
            }
            Self::StateWriteRows(op, rows) => {
                op.for_each_row(extents, rows, |row, id| cast_slice_mut(bytes)[row] = id)?
            }
            Self::LastCacheRows(dim) => {
                let sequences = extents.sequences(dim)?;
                write_integers(
                    bytes,
                    (0..sequences.len()).map(|index| sequences.last_cached_row(index).unwrap_or(u32::MAX) as usize),
                );
            }
            Self::Spans(pair) => write_spans(extents, pair, cast_slice_mut(bytes), histories)?,
            Self::Ranges(dim) => {
                _ = write_integers(
                    bytes,
                    get_sequence_ranges(extents, dim)?.into_iter().flat_map(|range| [range.start, range.end]),
                )
            }
            Self::SequenceIds(dim) => {
                let sequence_ranges = get_sequence_ranges(extents, dim)?.into_iter().enumerate();
                write_integers(bytes, sequence_ranges.flat_map(|(sequence, tokens)| tokens.map(move |_| sequence)));
            }
            Self::ScanSchedule(dim) => {
                let ranges = get_sequence_ranges(extents, dim)?;
                write_integers(
                    bytes,
                    sort_by_length(&ranges)
                        .into_iter()
                        .flat_map(|index| [index, ranges[index].start, ranges[index].end]),
                );
            }
            Self::SortedIdIndices(ids) => {
                let ids = ids.evaluate(bindings)?;
                let ids = ids.as_slice::<i32>();
                let mut id_ranges = compute_id_ranges(ids, ids.iter().fold(0, |rows, &id| rows.max(id + 1)) as usize);
                for (index, &id) in (0..).zip(ids).filter(|(_, id)| **id >= 0) {
                    cast_slice_mut::<_, i32>(bytes)[id_ranges[id as usize].next().expect("each id was counted")] =
                        index;
                }
            }
            Self::IdRanges(ids, rows) => {
                let id_ranges = compute_id_ranges(ids.evaluate(bindings)?.as_slice(), extents.resolve_size(rows)?);
                write_integers(bytes, id_ranges.into_iter().flat_map(|id_range| [id_range.start, id_range.end]));
            }
        }
        Ok(())
    }
}

/// Writes `values` to `bytes` as u32, and returns how many were written.
fn write_integers(bytes: &mut [u8], values: impl Iterator<Item = usize>) -> usize {
    cast_slice_mut(bytes).iter_mut().zip(values).map(|(element, value)| *element = value as u32).count()
}

/// Returns the row range of each sequence: among the tokens, or for a history among the listed cache rows.
pub fn get_sequence_ranges(extents: &Extents, dim: &Dim) -> Result<Vec<Range<usize>>> {
    let sequences = extents.sequences(dim)?;
    Ok(match dim {
        Dim::History(_) => sequences.spans().iter().map(|span| span.start as usize..span.end as usize).collect(),
        _ => (0..sequences.len()).map(|sequence| sequences.token_range(sequence)).collect(),
    })
}

/// Returns the sequence indices by decreasing length, so that a scan's active sequences are always a prefix.
fn sort_by_length(ranges: &[Range<usize>]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..ranges.len());
    order.sort_by_key(|&index| Reverse(ranges[index].len()));
    order
}

/// Returns, for each id below `rows`, the range that it would occupy if `ids` were sorted.
fn compute_id_ranges(ids: &[i32], rows: usize) -> Vec<Range<usize>> {
    let (mut counts, mut end) = (vec![0; rows], 0);
    ids.iter().flat_map(|&id| usize::try_from(id)).for_each(|id| counts[id] += 1);
    let id_range = |count: usize| {
        end += count;
        end - count..end
    };
    counts.into_iter().map(id_range).collect()
}

impl RaggedAxis {
    fn dim(&self) -> &Dim {
        let (Self::Tokens(dim) | Self::ScanStep(dim)) = self;
        dim
    }

    fn get_sequence_ranges(&self, extents: &Extents) -> Result<Vec<Range<usize>>> {
        let mut ranges = get_sequence_ranges(extents, self.dim())?;
        if let Self::ScanStep(_) = self {
            sort_by_length(&ranges).into_iter().enumerate().for_each(|(row, index)| ranges[index] = row..row + 1);
        }
        Ok(ranges)
    }
}

fn write_spans(
    extents: &Extents,
    [query_axis, key_axis]: &[RaggedAxis; 2],
    spans: &mut [[i32; 4]],
    histories: &mut Histories<'_>,
) -> Result<()> {
    let ([_, sequences], mut history_offset) =
        (Attention::get_sequence_pair(extents, query_axis.dim(), key_axis.dim())?, 0);
    if let Dim::History(_) = key_axis.dim() {
        (history_offset, histories.len) = (histories.len, histories.len + sequences.cache_rows().len());
        histories.rows[history_offset..histories.len].copy_from_slice(sequences.cache_rows());
    }
    for (rows, span) in query_axis.get_sequence_ranges(extents)?.into_iter().zip(key_axis.get_sequence_ranges(extents)?)
    {
        let [start, end] = [span.start, span.end].map(|index| (history_offset + index) as i32);
        rows.clone().for_each(|row| spans[row] = [start, end, end - (rows.end - row) as i32, 0]);
    }
    Ok(())
}
