//! Projects the markers of a sentence onto its translation. Each marker is emitted once, with its nesting preserved.

use std::ops::Range;

use super::alignment::{SegmentedText, WordAlignment};
use super::script::is_unspaced;
use crate::passage::{Marker, MarkerKind, OBJECT_REPLACEMENT, Passage};

/// The alignment of longer texts, which only a translation memory can supply, would need too much memory.
const MAX_WORD_PAIRS: usize = 1 << 20;

/// Projects the markers of `source` onto `target`, which has the markers of its objects. Each marker's `markup` starts at
/// its index in `source`. Returns `None` if the texts are too long.
pub(crate) fn project_without_attention(source: &Passage, target: &Passage) -> Option<Vec<Marker>> {
    let offsets: Vec<_> = source.markers.iter().map(|marker| marker.offset).collect();
    let source_words = SegmentedText::new(&source.text, &[], &offsets, &[]);
    let target_words = SegmentedText::new(&target.text, &[], &[], &[]);
    if source_words.len() * target_words.len() > MAX_WORD_PAIRS {
        return None;
    }
    let mut origins = vec![None; target_words.len()];
    for marker in target.markers.iter().filter(|marker| target.text[marker.offset..].starts_with(OBJECT_REPLACEMENT)) {
        let origin = source_words.count_words_before(offsets[marker.markup.start]);
        origins[target_words.count_words_before(marker.offset)] = Some(origin);
    }
    let alignment = WordAlignment::new(&source_words, &target_words, None);
    let projector = MarkupProjector { source: &source_words, target: &target_words, alignment: &alignment, origins };
    Some(projector.project_markers(&source.markers))
}

pub(super) struct MarkupProjector<'a> {
    pub source: &'a SegmentedText<'a>,
    pub target: &'a SegmentedText<'a>,
    pub alignment: &'a WordAlignment,
    /// For each target word that is a placeholder, the index of its source word.
    pub origins: Vec<Option<usize>>,
}

/// A single marker, or a pair with the markers nested in it.
struct MarkupNode<'a> {
    marker: &'a Marker,
    children: Vec<MarkupNode<'a>>,
    close: Option<&'a Marker>,
}

/// The position of a node in the target. It also orders the node among its siblings.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TargetPosition {
    /// The number of target words before it.
    start: usize,
    /// Whether the node attaches to the following word rather than the preceding one.
    attaches_to_next: bool,
    end: usize,
}

impl MarkupProjector<'_> {
    /// Returns the source's `markers` with their offsets in the target, in target order.
    pub fn project_markers(&self, markers: &[Marker]) -> Vec<Marker> {
        if self.source.text == self.target.text {
            return markers.to_vec();
        }
        let (nodes, mut innermost_ranges) = (build_tree(markers), Vec::new());
        self.collect_innermost_ranges(&nodes, &mut innermost_ranges);
        let splits = if innermost_ranges.len() > 1 { self.find_word_splits(&innermost_ranges) } else { Vec::new() };
        if splits.is_empty() {
            return self.project_nodes(&nodes);
        }
        let target = self.target.split_words(&splits);
        let get_origin = |range: &Range<usize>| self.origins[self.target.count_words_before(range.start + 1) - 1];
        let (alignment, origins) =
            (self.alignment.refine(self.source, &target), target.ranges.iter().map(get_origin).collect());
        MarkupProjector { source: self.source, target: &target, alignment: &alignment, origins }.project_nodes(&nodes)
    }

    /// Appends the source words of each pair among `nodes` that has words and contains no such pair.
    fn collect_innermost_ranges(&self, nodes: &[MarkupNode<'_>], ranges: &mut Vec<Range<usize>>) {
        for node in nodes.iter().filter(|node| node.close.is_some()) {
            let (previous_count, range) = (ranges.len(), self.get_source_range(node));
            self.collect_innermost_ranges(&node.children, ranges);
            ranges.extend((ranges.len() == previous_count && !range.is_empty()).then_some(range));
        }
    }

    fn project_nodes(&self, nodes: &[MarkupNode<'_>]) -> Vec<Marker> {
        let mut projected = Vec::new();
        let (mut source, mut start) = (0, 0);
        for group in nodes.split_inclusive(MarkupNode::is_barrier) {
            let (barrier, children) = group.split_last().filter(|(last, _)| last.is_barrier()).unzip();
            let source_end =
                barrier.map_or(self.source.len(), |barrier| self.source.count_words_before(barrier.marker.offset));
            // Each side of a barrier that has source words gets a target word.
            let min_end = self.target.len().min(start + usize::from(source_end > source));
            let max_end = self.target.len().saturating_sub(usize::from(source_end < self.source.len())).max(min_end);
            let position = barrier.map(|barrier| {
                let position = self.find_insertion_point(barrier, start..self.target.len(), &[]);
                let start = if source_end == source { start } else { position.start.clamp(min_end, max_end) };
                TargetPosition { start, end: start, attaches_to_next: barrier.marker.kind != MarkerKind::Close }
            });
            let end = position.map_or(self.target.len(), |position| position.start);
            self.project_siblings(children.unwrap_or(group), (source..source_end, start..end), &mut projected);
            barrier
                .zip(position)
                .into_iter()
                .for_each(|(barrier, position)| self.push_marker(barrier.marker, position, &mut projected));
            (source, start) = (source_end, end);
        }
        projected
    }

    /// Projects the sibling `nodes` from the word range `source` onto the word range `target`.
    fn project_siblings(
        &self,
        nodes: &[MarkupNode<'_>],
        (source, target): (Range<usize>, Range<usize>),
        projected: &mut Vec<Marker>,
    ) {
        if nodes.is_empty() {
            return;
        }
        let sources: Vec<_> = nodes.iter().map(|node| self.get_source_range(node)).collect();
        let ranges = self.place_pairs(&sources, &source, &target);
        // The gap before each word, and the one after the last.
        let mut occupied_gaps = vec![false; self.target.len() + 1];
        ranges.iter().flatten().for_each(|range| occupied_gaps[range.start + 1..range.end].fill(true));
        let (mut order, mut node_count, mut min_gap) = (Vec::new(), ranges.iter().flatten().count(), target.start);
        for (node, range) in nodes.iter().zip(ranges) {
            let position = match range {
                Some(Range { start, end }) => TargetPosition { start, attaches_to_next: true, end },
                None => self
                    .find_gap_after_word(node.marker, (&source, &target), min_gap, &occupied_gaps)
                    .unwrap_or_else(|| self.find_insertion_point(node, target.clone(), &occupied_gaps)),
            };
            if node.marker.kind == MarkerKind::Standalone && position.attaches_to_next {
                // It may start a range, such as a bookmark, whose end must come after it.
                min_gap = min_gap.max(position.start + 1);
            }
            if node.marker.kind == MarkerKind::LineBreak && node_count < self.target.len() {
                // A second line break in the same gap would create an empty line.
                occupied_gaps[position.start] = position.start > 0;
                node_count += 1;
            }
            order.push((position, node));
        }
        order.sort_by_key(|&(position, _)| position);
        for (position, node) in order {
            self.push_marker(node.marker, position, projected);
            if let Some(close) = node.close {
                self.project_siblings(
                    &node.children,
                    (self.get_source_range(node), position.start..position.end),
                    projected,
                );
                self.push_marker(
                    close,
                    TargetPosition { start: position.end, attaches_to_next: false, ..position },
                    projected,
                );
            }
        }
    }

    /// Returns the range of source words that `node` covers.
    fn get_source_range(&self, node: &MarkupNode<'_>) -> Range<usize> {
        let start = self.source.count_words_before(node.marker.offset);
        let end = node.close.map_or(start + usize::from(node.marker.kind == MarkerKind::Object), |close| {
            self.source.count_words_before(close.offset)
        });
        start..end.min(self.source.len())
    }

    /// Finds the position of a standalone `marker` that directly follows a word, as a footnote mark does: after the
    /// translation of that word, but not before `min_gap`.
    fn find_gap_after_word(
        &self,
        marker: &Marker,
        (source, region): (&Range<usize>, &Range<usize>),
        min_gap: usize,
        occupied_gaps: &[bool],
    ) -> Option<TargetPosition> {
        let word = self.source.ranges.binary_search_by_key(&marker.offset, |word| word.end).ok();
        let word = word.filter(|word| marker.kind == MarkerKind::Standalone && source.contains(word))?;
        let is_word = |word: usize| self.source.get_word(word).contains(char::is_alphanumeric);
        let find_end = |word: usize| Some(self.find_best_range(&(word..word + 1), region.clone(), |_| true)?.end);
        let end = if word + 1 == source.end {
            region.end
        } else if is_word(word) || self.origins.contains(&Some(word)) {
            find_end(word)?
        } else {
            // Attention locates punctuation poorly, so the mark follows the punctuation after the previous word.
            let end = find_end((source.start..word).rfind(|&word| is_word(word))?)?;
            let is_punctuation = |&word: &usize| !self.target.get_word(word).contains(char::is_alphanumeric);
            end + (end..region.end).take_while(is_punctuation).count()
        };
        let start = (end.max(min_gap)..region.end).find(|&gap| !occupied_gaps[gap]).unwrap_or(region.end);
        Some(TargetPosition { start, attaches_to_next: false, end: start })
    }

    /// Finds the position in `region` for a `node` that covers no target words.
    fn find_insertion_point(
        &self,
        node: &MarkupNode<'_>,
        region: Range<usize>,
        occupied_gaps: &[bool],
    ) -> TargetPosition {
        let Marker { offset, kind, .. } = *node.marker;
        let is_free = |&index: &usize| occupied_gaps.get(index) != Some(&true);
        let candidates = (region.start..=region.end).filter(is_free);
        let start = if kind == MarkerKind::LineBreak {
            // Each line keeps its proportion of the text length.
            let ideal_offset = offset * self.target.text.len() / self.source.text.len().max(1);
            let get_gap_offset = |gap_index: usize| self.target.ranges[gap_index - 1].end;
            let is_gap = |after: &str| after.starts_with(|c: char| c.is_whitespace() || is_unspaced(c));
            let gaps =
                candidates.filter(|&gap_index| gap_index > 0 && is_gap(&self.target.text[get_gap_offset(gap_index)..]));
            gaps.min_by_key(|&gap_index| get_gap_offset(gap_index).abs_diff(ideal_offset))
        } else {
            self.alignment.find_best_split(self.source.count_words_before(offset), candidates)
        };
        let start = start.unwrap_or(region.end);
        let attaches_to_previous = matches!(kind, MarkerKind::LineBreak | MarkerKind::Close)
            || kind == MarkerKind::Standalone
                && self.source.ranges.binary_search_by_key(&offset, |word| word.end).is_ok();
        TargetPosition { start, attaches_to_next: !attaches_to_previous && start < region.end, end: start }
    }

    fn push_marker(&self, marker: &Marker, position: TargetPosition, projected: &mut Vec<Marker>) {
        let offset = match self.target.ranges.get(position.start).filter(|_| position.attaches_to_next) {
            Some(word) => word.start,
            None => position.start.checked_sub(1).map_or(0, |word| self.target.ranges[word].end),
        };
        projected
            .push(Marker { offset: projected.last().map_or(offset, |last| last.offset.max(offset)), ..marker.clone() });
    }
}

impl MarkupNode<'_> {
    /// A tag whose matching tag is in another sentence is a barrier in this one.
    fn is_barrier(&self) -> bool {
        self.close.is_none() && matches!(self.marker.kind, MarkerKind::Barrier | MarkerKind::Open | MarkerKind::Close)
    }
}

fn build_tree(markers: &[Marker]) -> Vec<MarkupNode<'_>> {
    let (mut nodes, mut open_indices) = (Vec::<MarkupNode<'_>>::new(), Vec::<usize>::new());
    for marker in markers {
        if let Some(start) = open_indices.pop_if(|_| marker.kind == MarkerKind::Close) {
            let children = nodes.split_off(start + 1);
            nodes[start] = MarkupNode { marker: nodes[start].marker, children, close: Some(marker) };
        } else {
            open_indices.extend((marker.kind == MarkerKind::Open).then_some(nodes.len()));
            nodes.push(MarkupNode { marker, children: Vec::new(), close: None });
        }
    }
    nodes
}
