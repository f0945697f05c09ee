//! Limits the memory that an import allocates. With functions and nested loops, a small file can expand to any size.

use std::cell::Cell;

use tolka_graph::require;

use super::ImportResult;

/// The budget of every model, regardless of its size.
const BASE_BUDGET_BYTES: usize = 512 << 20;
/// The additional budget per byte of the model's files. One stored byte can decode to eight in a tensor, and a loop's
/// body is imported repeatedly.
const BUDGET_PER_FILE_BYTE: usize = 32;

/// The remaining number of bytes that an import may allocate for nodes, copied tensors and inlined functions.
pub struct MemoryBudget(Cell<usize>);

impl MemoryBudget {
    pub fn new() -> Self {
        Self(Cell::new(BASE_BUDGET_BYTES))
    }

    /// Increases the budget for a model file of `byte_count` bytes.
    pub fn add_file(&self, byte_count: usize) {
        self.0.update(|remaining| remaining.saturating_add(byte_count.saturating_mul(BUDGET_PER_FILE_BYTE)));
    }

    /// Subtracts `byte_count` from the budget, and fails if that exhausts it. Later calls then fail too.
    pub fn consume(&self, byte_count: usize) -> ImportResult<()> {
        self.0.update(|remaining| remaining.saturating_sub(byte_count));
        let limit = BASE_BUDGET_BYTES >> 20;
        require!(
            self.0.get() > 0,
            "the model expands to more than {limit} MiB plus {BUDGET_PER_FILE_BYTE} times its size"
        );
        Ok(())
    }
}
