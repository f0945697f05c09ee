//! Assigns KV cache rows to sequences. The rows themselves are stored in an executor.

/// The state of one sequence: the cache row of each of its tokens.
#[derive(Debug, Default)]
pub struct CacheSlot(Vec<u32>);

impl CacheSlot {
    /// The cache rows, oldest first.
    pub fn rows(&self) -> &[u32] {
        &self.0
    }
}

/// Allocates the reference-counted cache rows of one ragged dimension. Forks share their rows, so beam search never
/// copies a cache.
///
/// Freed rows are reused before new ones, so caches grow only to the peak number of live tokens.
#[derive(Debug, Default)]
pub struct CacheAllocator {
    reference_counts: Vec<u32>,
    free_rows: Vec<u32>,
    free_slots: Vec<CacheSlot>,
}

impl CacheAllocator {
    /// Creates an empty slot.
    pub fn create_slot(&mut self) -> CacheSlot {
        self.free_slots.pop().unwrap_or_default()
    }

    /// Appends rows for `token_count` tokens to `slot`.
    pub fn extend(&mut self, slot: &mut CacheSlot, token_count: usize) {
        for _ in 0..token_count {
            let row = self.free_rows.pop().unwrap_or_else(|| {
                self.reference_counts.push(0);
                self.reference_counts.len() as u32 - 1
            });
            self.reference_counts[row as usize] = 1;
            slot.0.push(row);
        }
    }

    /// Creates a slot that shares the rows of `slot`.
    pub fn fork(&mut self, slot: &CacheSlot) -> CacheSlot {
        let mut fork = self.create_slot();
        fork.0.extend_from_slice(&slot.0);
        slot.0.iter().for_each(|&row| self.reference_counts[row as usize] += 1);
        fork
    }

    /// Releases all but the first `token_count` rows of `slot`.
    pub fn truncate(&mut self, slot: &mut CacheSlot, token_count: usize) {
        // The last row is released first, so that the next slot gets the rows in ascending order.
        for row in slot.0.drain(token_count.min(slot.0.len())..).rev() {
            self.reference_counts[row as usize] -= 1;
            if self.reference_counts[row as usize] == 0 {
                self.free_rows.push(row);
            }
        }
    }

    /// Releases `slot` and its rows.
    pub fn free(&mut self, mut slot: CacheSlot) {
        self.truncate(&mut slot, 0);
        self.free_slots.push(slot);
    }

    /// The number of rows that slots hold.
    pub fn count_used_rows(&self) -> usize {
        self.reference_counts.len() - self.free_rows.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn row_is_reused_only_when_reference_count_is_zero() {
        let mut allocator = CacheAllocator::default();
        let mut parent = allocator.create_slot();
        allocator.extend(&mut parent, 3);
        let mut child = allocator.fork(&parent);
        allocator.truncate(&mut child, 2);
        allocator.extend(&mut child, 1);
        assert_eq!((parent.rows(), child.rows(), allocator.count_used_rows()), (&[0, 1, 2][..], &[0, 1, 3][..], 4));

        allocator.free(parent);
        let mut other = allocator.create_slot();
        allocator.extend(&mut other, 2);
        assert_eq!(other.rows(), [2, 4]);
        allocator.free(child);
        assert_eq!(allocator.count_used_rows(), 2);
    }
}
