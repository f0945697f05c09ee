//! An in-memory store of translated files that clients have yet to download.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use subtle::ConstantTimeEq;

use crate::budget::MemoryBudget;
use crate::error::{ApiError, Result};

const TIME_TO_LIVE: Duration = Duration::from_secs(30 * 60);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);
/// The percentage of the memory budget that files may use. Above it, or above [`MAX_FILES`], the oldest files are
/// evicted.
const MAX_BUDGET_PERCENT: usize = 35;
const MAX_FILES: usize = 4096;

#[derive(Clone)]
pub struct DownloadStore {
    files: Arc<Mutex<VecDeque<Download>>>,
    max_bytes: usize,
}

#[derive(Clone)]
pub struct Download {
    /// A random token followed by the file name, as in LibreTranslate.
    id: String,
    pub name: String,
    pub media_type: &'static str,
    pub bytes: Bytes,
    expires_at: Instant,
}

impl DownloadStore {
    pub fn new(budget: &MemoryBudget) -> Self {
        Self { files: Arc::default(), max_bytes: budget.limit_bytes() / 100 * MAX_BUDGET_PERCENT }
    }

    /// Stores a file and returns its id.
    pub fn insert(&self, name: String, media_type: &'static str, bytes: Bytes) -> Result<String> {
        let mut secret = [0; 18];
        getrandom::fill(&mut secret).map_err(ApiError::internal)?;
        let id = format!("{}.{name}", BASE64_URL_SAFE_NO_PAD.encode(secret));
        let mut files = self.lock_unexpired();
        let mut total_bytes = bytes.len() + files.iter().map(|file| file.bytes.len()).sum::<usize>();
        while (total_bytes > self.max_bytes || files.len() >= MAX_FILES)
            && let Some(oldest) = files.pop_front()
        {
            total_bytes -= oldest.bytes.len();
        }
        files.push_back(Download {
            id: id.clone(),
            name,
            media_type,
            bytes,
            expires_at: Instant::now() + TIME_TO_LIVE,
        });
        Ok(id)
    }

    pub fn get(&self, id: &str) -> Option<Download> {
        self.lock_unexpired().iter().find(|file| file.id.as_bytes().ct_eq(id.as_bytes()).into()).cloned()
    }

    /// Frees the files as they expire, even if no request comes.
    pub async fn remove_expired_periodically(self) {
        loop {
            tokio::time::sleep(EXPIRY_INTERVAL).await;
            drop(self.lock_unexpired());
        }
    }

    fn lock_unexpired(&self) -> MutexGuard<'_, VecDeque<Download>> {
        let (mut files, now) = (self.files.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        files.retain(|file| file.expires_at > now);
        files
    }
}
