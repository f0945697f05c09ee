//! The dimension sizes of one run, and the offsets of its sections in the arena.

use std::ops::Range;

use tolka_graph::{Dim, Extents};
use tolka_runtime::Result;

use crate::plan::requirements::{ALIGNMENT, RunRequirements, SectionRole};
use crate::plan::uploads::get_sequence_ranges;

/// The minimum size of the pinned host buffer. It holds thousands of rows, because page-locked allocation is slow.
const MIN_MIRRORED_BYTES: usize = 2 << 20;

/// Rounds `row_count` up to a bucket size, so that a few CUDA graphs serve all batches. The buckets are powers of two
/// up to 256 rows, which cannot saturate the GPU, and then four sizes for each doubling.
fn pad_row_count(row_count: usize) -> usize {
    match row_count {
        0 => 0,
        1..=256 => row_count.next_power_of_two(),
        _ => row_count.next_multiple_of(row_count.next_power_of_two() / 8),
    }
}

/// The size of each dimension as passed to kernels. A later entry overrides an earlier one.
#[derive(Clone, Default)]
pub struct DimSizes(pub Vec<(Dim, usize)>);

impl DimSizes {
    /// Returns the product of the sizes of `dims`.
    pub fn count_elements(&self, dims: &[Dim]) -> usize {
        let size = |dim: &Dim| dim.fixed().or_else(|| Some(self.0.iter().rfind(|(candidate, _)| candidate == dim)?.1));
        dims.iter().map(|dim| size(dim).expect("the plan lists its dimensions")).fold(1, usize::saturating_mul)
    }
}

/// Returns the number of unfinished sequences at each step of a scan along `dim`.
pub fn count_active_sequences(extents: &Extents, dim: &Dim) -> Result<Vec<usize>> {
    if dim.sequences().is_none() {
        return Ok(vec![1; extents.resolve_size(dim)?]);
    }
    let mut counts = Vec::new();
    for len in get_sequence_ranges(extents, dim)?.iter().map(Range::len) {
        counts.resize(counts.len().max(len), 0);
        counts[..len].iter_mut().for_each(|count| *count += 1);
    }
    Ok(counts)
}

/// The arena holds the downloads, uploads and histories, which a host buffer mirrors, followed by the scratch sections.
#[derive(Default)]
pub struct ArenaLayout {
    pub sizes: DimSizes,
    /// The byte range of each section.
    pub sections: Vec<Range<usize>>,
    pub downloads: Range<usize>,
    /// The byte range of the uploaded sections and the histories.
    pub uploads: Range<usize>,
    pub histories_offset: usize,
    /// The size of the mirrored prefix, which is also the offset of the first scratch section.
    pub mirrored_bytes: usize,
    pub len: usize,
    /// The CUDA graph cache key: the program index and every size on which its launches depend.
    pub graph_key: Vec<usize>,
}

impl ArenaLayout {
    /// Computes the layout of a run. Scratch sections start at `mirrored_bytes`, unless the uploads need more.
    pub fn compute_offsets(
        &mut self,
        program_index: usize,
        requirements: &RunRequirements,
        extents: &Extents,
        mirrored_bytes: usize,
    ) -> Result<()> {
        self.sizes.0.clear();
        for dim in &requirements.dynamic_dims {
            let size = extents.resolve_size(dim)?;
            self.sizes
                .0
                .push((dim.clone(), if requirements.paddable_dims.contains(dim) { pad_row_count(size) } else { size }));
        }
        self.graph_key.clear();
        self.graph_key.extend([program_index].into_iter().chain(self.sizes.0.iter().map(|(_, size)| *size)));
        for dim in &requirements.scanned_dims {
            self.graph_key.extend(count_active_sequences(extents, dim)?.into_iter().chain([0]));
        }

        self.sections.resize(requirements.sections.len(), 0..0);
        self.len = 0;
        self.downloads = self.append_sections(requirements, |role| *role == SectionRole::Download)?;
        self.uploads = self.append_sections(requirements, |role| matches!(role, SectionRole::Upload(_)))?;
        // The length of the histories changes at every step, so no other offset may depend on it.
        self.histories_offset = self.len;
        for section in &requirements.sections {
            if let SectionRole::Upload(upload) = &section.role
                && let Some(keys) = upload.get_history_dim()
            {
                self.uploads.end += size_of_val(extents.sequences(keys)?.cache_rows());
            }
        }
        self.mirrored_bytes = mirrored_bytes.max(self.uploads.end.max(MIN_MIRRORED_BYTES).next_power_of_two());
        self.len = self.mirrored_bytes;
        self.append_sections(requirements, |role| *role == SectionRole::Scratch).map(drop)
    }

    fn append_sections(
        &mut self,
        requirements: &RunRequirements,
        is_selected: fn(&SectionRole) -> bool,
    ) -> Result<Range<usize>> {
        let start = self.len;
        for (section, bytes) in
            requirements.sections.iter().zip(&mut self.sections).filter(|(section, _)| is_selected(&section.role))
        {
            let end =
                self.sizes.count_elements(&section.dims).saturating_mul(section.dtype.size()).saturating_add(self.len);
            if end > usize::MAX / 4 {
                return Err(tolka_runtime::Error::OutOfMemory);
            }
            (*bytes, self.len) = (self.len..end, end.next_multiple_of(ALIGNMENT));
        }
        Ok(start..self.len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pad_row_count_bounds_overhead_and_bucket_count() {
        for row_count in 1..=4096 {
            assert!(
                (row_count..=(row_count + row_count / 4).max(256)).contains(&pad_row_count(row_count)),
                "{row_count} became {}",
                pad_row_count(row_count)
            );
        }
        assert!(std::collections::BTreeSet::from_iter((1..=4096).map(pad_row_count)).len() < 30);
    }
}
