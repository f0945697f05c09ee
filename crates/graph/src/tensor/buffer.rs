use std::sync::atomic::Ordering;

use super::memory::{ALLOCATED_BYTES, CHECK_INTERVAL_BYTES};

/// The alignment of every owned tensor: the size of a cache line and of the widest SIMD vector.
pub const ALIGNMENT: usize = 64;

/// Zero-initialized, aligned bytes. Aligning within a `Vec<u8>` preserves the allocator's lazily zeroed pages.
#[derive(Default)]
pub(super) struct Buffer {
    storage: Vec<u8>,
    start: usize,
    len: usize,
}

impl Buffer {
    pub fn zeroed(len: usize) -> Self {
        let storage = vec![0; len + ALIGNMENT];
        ALLOCATED_BYTES.fetch_add(storage.len(), Ordering::Relaxed);
        Self { start: storage.as_ptr().align_offset(ALIGNMENT), storage, len }
    }

    pub fn from_slice(bytes: &[u8]) -> Self {
        let mut buffer = Self::zeroed(bytes.len());
        buffer.bytes_mut().copy_from_slice(bytes);
        buffer
    }

    /// Whether it can be [resized](Self::resize_for_reuse) to `len` bytes without allocating.
    pub fn has_capacity(&self, len: usize) -> bool {
        self.start + len <= self.storage.len()
    }

    /// Changes the length, keeping the allocation when it is large enough. The contents are unspecified.
    pub fn resize_for_reuse(&mut self, len: usize) {
        if !self.has_capacity(len) {
            *self = Self::zeroed((2 * self.storage.len()).clamp(len, len + CHECK_INTERVAL_BYTES));
        }
        self.len = len;
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage[self.start..][..self.len]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..][..self.len]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        ALLOCATED_BYTES.fetch_sub(self.storage.len(), Ordering::Relaxed);
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        Self::from_slice(self.bytes())
    }
}
