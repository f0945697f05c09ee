use tolka_graph::ops::Lookup;
use tolka_graph::{Tensor, Value};

use crate::builder::Builder;
use crate::error::Result;
use crate::weights::{Name, WeightRole};

/// T5's relative position bias: a learned score per head and distance bucket. All the layers of a stack share it.
pub struct RelativeBias {
    /// At least 4.
    pub bucket_count: usize,
    /// More than half of `bucket_count`. Greater distances share the last bucket.
    pub max_distance: usize,
}

/// The arguments of [`RelativeBias::new`] are out of range or inconsistent.
#[derive(Debug, thiserror::Error)]
#[error("{bucket_count} buckets are invalid for a maximum distance of {max_distance}")]
pub struct InvalidBucketsError {
    pub bucket_count: usize,
    pub max_distance: usize,
}

impl RelativeBias {
    /// An upper bound on `max_distance`.
    const MAX_DISTANCE: usize = 1 << 14;

    /// Rejects a `bucket_count` and a `max_distance` that are out of range or inconsistent.
    pub fn new(bucket_count: usize, max_distance: usize) -> std::result::Result<Self, InvalidBucketsError> {
        match bucket_count >= 4 && (bucket_count / 2 + 1..=Self::MAX_DISTANCE).contains(&max_distance) {
            true => Ok(Self { bucket_count, max_distance }),
            false => Err(InvalidBucketsError { bucket_count, max_distance }),
        }
    }

    /// Builds a table with a row for each query-to-key distance from `-max_distance` to `max_distance`.
    pub fn build_table(
        &self,
        builder: &mut Builder<'_>,
        scope: &Name,
        head_count: usize,
        causal: bool,
    ) -> Result<Value> {
        let scores =
            builder.table(&scope.with_role(WeightRole::RelativePositionBias), self.bucket_count, head_count)?;
        let bucket = |row| self.compute_bucket(row as isize - self.max_distance as isize, causal) as i32;
        let buckets = Tensor::from_fn([2 * self.max_distance + 1], bucket);
        let buckets = builder.graph.constant(&scope.join("buckets").to_string(), buckets);
        Ok(builder.graph.apply(Lookup, &[scores, buckets])?)
    }

    /// Each unmasked direction has its own buckets. Half of them hold one distance each; the rest grow geometrically.
    fn compute_bucket(&self, distance: isize, causal: bool) -> usize {
        let count = if causal { self.bucket_count } else { self.bucket_count / 2 };
        let first = match (distance > 0, causal) {
            (true, true) => return 0,
            (true, false) => count,
            (false, _) => 0,
        };
        let (distance, exact_count) = (distance.unsigned_abs(), count / 2);
        if distance < exact_count {
            return first + distance;
        }
        // Some distances lie exactly between two buckets, so this rounds at the same points as transformers does.
        let log_range = (self.max_distance as f64 / exact_count as f64).ln() as f32;
        let log_bucket = (distance as f32 / exact_count as f32).ln() / log_range * (count - exact_count) as f32;
        first + (exact_count + log_bucket as usize).min(count - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The minimum distance in each bucket, from transformers' `_relative_position_bucket` with T5's settings.
    const BIDIRECTIONAL: [isize; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91];
    const CAUSAL: [isize; 32] = [
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87,
        99, 113,
    ];

    #[test]
    fn bucket_boundaries_match_transformers() {
        let bias = RelativeBias { bucket_count: 32, max_distance: 128 };
        for distance in 1..=128 {
            let bucket = |starts: &[isize]| starts.partition_point(|&start| start <= distance) - 1;
            assert_eq!(bias.compute_bucket(-distance, true), bucket(&CAUSAL));
            assert_eq!(bias.compute_bucket(-distance, false), bucket(&BIDIRECTIONAL));
            assert_eq!(bias.compute_bucket(distance, false), 16 + bucket(&BIDIRECTIONAL));
        }
    }
}
