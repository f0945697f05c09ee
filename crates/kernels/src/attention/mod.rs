//! Scaled dot-product attention over ragged batches.

mod additive;
mod additive_gradient;
mod block;
mod cached;
mod dense;
mod full_sequence;
mod kv_cache;
mod kv_source;
mod relative;
mod softmax;
mod training;

use std::ops::Range;

pub use additive::{AdditiveAttention, compute_additive_attention};
pub use additive_gradient::AdditiveAttentionBackward;
pub use cached::{CachedKv, compute_cached_attention, compute_cached_attention_weights};
pub use dense::{StridedHeads, compute_dense_attention};
pub use full_sequence::compute_attention;
pub use kv_cache::KvCache;
pub use kv_source::KvSource;
pub use relative::{RelativeAttention, compute_relative_attention};
pub use training::TrainingAttention;

use crate::{Matrix, MatrixMut};

/// The configuration of an attention layer. Heads are adjacent column ranges.
///
/// For `causal` and `bias`, the `n` queries of a sequence have the positions of its last `n` keys. A query with no
/// visible key produces zeros.
#[derive(Copy, Clone, Debug)]
pub struct AttentionConfig<'a> {
    /// The number of query heads.
    pub head_count: usize,
    /// The number of key and value heads. Each serves `head_count / kv_head_count` adjacent query heads.
    pub kv_head_count: usize,
    /// The scale applied to each query-key dot product.
    pub scale: f32,
    /// Whether a query ignores the keys after its position.
    pub causal: bool,
    /// A relative position bias of shape `[2 * max_relative_distance + 1, head_count]`, added to the scaled scores. The
    /// row index is `max_relative_distance + key_position - query_position`, clamped to the table.
    pub bias: Option<Matrix<'a>>,
}

/// The concatenated rows of several sequences.
#[derive(Copy, Clone, Debug)]
pub struct RaggedMatrix<'a> {
    /// All the rows.
    pub rows: Matrix<'a>,
    /// The first row of each sequence, followed by the end of the last sequence.
    pub offsets: &'a [u32],
}

impl RaggedMatrix<'_> {
    /// Returns the number of sequences. Panics if `offsets` is empty, unsorted or out of range.
    fn get_sequence_count(&self) -> usize {
        let end = self.offsets.last().expect("offsets is not empty");
        assert!(
            self.offsets.is_sorted() && *end as usize <= self.rows.row_count(),
            "offsets must be sorted and within the rows"
        );
        self.offsets.len() - 1
    }

    fn get_row_range(&self, sequence: usize) -> Range<usize> {
        self.offsets[sequence] as usize..self.offsets[sequence + 1] as usize
    }
}

/// The number of columns in one key head and in one value head.
#[derive(Copy, Clone)]
struct HeadDims {
    key: usize,
    value: usize,
}

impl AttentionConfig<'_> {
    /// Returns the head dimensions. Panics if the operand shapes mismatch the configuration.
    fn validate_shapes(
        &self,
        queries: RaggedMatrix,
        key_columns: usize,
        value_columns: usize,
        out: &MatrixMut,
    ) -> HeadDims {
        let head_dims =
            HeadDims { key: self.validate_key_dim(queries, key_columns), value: value_columns / self.kv_head_count };
        assert_eq!(head_dims.value * self.kv_head_count, value_columns, "kv_head_count must divide value_columns");
        assert_eq!(
            out.shape(),
            (queries.rows.row_count(), self.head_count * head_dims.value),
            "out has the wrong shape"
        );
        head_dims
    }

    /// Returns the key `head_dim`. Panics if `key_columns` or the shape of `queries` mismatches the configuration.
    fn validate_key_dim(&self, queries: RaggedMatrix, key_columns: usize) -> usize {
        assert!(
            self.head_count > 0 && self.head_count.is_multiple_of(self.kv_head_count),
            "kv_head_count must divide head_count"
        );
        let head_dim = key_columns / self.kv_head_count;
        assert_eq!(head_dim * self.kv_head_count, key_columns, "kv_head_count must divide key_columns");
        assert!(head_dim > 0, "the keys have no columns");
        assert_eq!(
            queries.rows.column_count(),
            self.head_count * head_dim,
            "queries must have head_count * head_dim columns"
        );
        assert!(
            self.bias.is_none_or(|bias| bias.row_count() % 2 == 1 && bias.column_count() == self.head_count),
            "bias must have an odd row count and head_count columns"
        );
        head_dim
    }

    /// Returns how many of its sequence's `key_count` keys the query at `position` can attend to.
    #[inline]
    fn count_visible_keys(&self, position: isize, key_count: usize) -> usize {
        if self.causal { (position + 1).max(0) as usize } else { key_count }
    }

    /// Returns the query heads that share `kv_head`.
    #[inline]
    fn get_query_heads(&self, kv_head: usize) -> Range<usize> {
        let group_size = self.head_count / self.kv_head_count;
        kv_head * group_size..(kv_head + 1) * group_size
    }
}

/// Returns the bias of each head for a key that is `distance` positions after the query.
#[inline]
fn get_relative_bias<'a>(bias: &Matrix<'a>, distance: isize) -> &'a [f32] {
    let max_relative_distance = (bias.row_count() / 2) as isize;
    bias.row((distance.clamp(-max_relative_distance, max_relative_distance) + max_relative_distance) as usize)
}
