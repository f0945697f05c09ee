use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

/// Read-only bytes with a shared owner, such as part of a mapped file. Cloning copies nothing.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
    range: Range<usize>,
    release: Option<Arc<ReleaseFn>>,
}

/// Evicts a range of the owner's bytes from resident memory until they are next read.
type ReleaseFn = dyn Fn(Range<usize>) + Send + Sync;

impl Bytes {
    /// Creates a view of all bytes of `owner`.
    pub fn from_shared(owner: Arc<dyn AsRef<[u8]> + Send + Sync>) -> Self {
        let range = 0..(*owner).as_ref().len();
        Self { owner, range, release: None }
    }

    /// Sets the function that [`release_pages`](Self::release_pages) calls, such as `madvise` for a mapped file.
    #[must_use]
    pub fn with_release_fn(self, release: impl Fn(Range<usize>) + Send + Sync + 'static) -> Self {
        Self { release: Some(Arc::new(release)), ..self }
    }

    /// Hints that the bytes will not be read again soon. They stay readable, but the pages of a mapped file are
    /// evicted.
    pub fn release_pages(&self) {
        if let Some(release) = &self.release {
            release(self.range.clone());
        }
    }

    /// Returns a view of `range` without copying.
    ///
    /// # Panics
    /// If `range` is out of bounds.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let start = self.range.start + range.start;
        Self { range: start..start + self[range].len(), ..self.clone() }
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self::from_shared(Arc::new(bytes))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.owner).as_ref()[self.range.clone()]
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.range.len())
    }
}
