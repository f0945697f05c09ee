//! Communication between the processes of a distributed training run.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Collective operations for data-parallel training. All processes make the same calls in the same order, one at a
/// time.
///
/// A transport that loses a process aborts the job, so no call can fail.
pub trait Transport: Send + Sync {
    /// The 0-based rank of this process. Rank 0 validates, saves and reports.
    fn rank(&self) -> usize;

    /// The number of processes (the world size).
    fn ranks(&self) -> usize;

    /// All-reduce: replaces each value by its sum over all processes. The result must be bit-identical in every
    /// process.
    fn sum(&self, values: &mut [f32]);

    /// Replaces `bytes` by those of rank 0.
    fn broadcast(&self, bytes: &mut Vec<u8>);
}

/// The transport of a run with only one process.
pub struct SingleProcess;

impl Transport for SingleProcess {
    fn rank(&self) -> usize {
        0
    }

    fn ranks(&self) -> usize {
        1
    }

    fn sum(&self, _: &mut [f32]) {}

    fn broadcast(&self, _: &mut Vec<u8>) {}
}

/// Runs `task` on rank 0 while the other processes wait, and broadcasts its result.
pub fn run_on_rank_zero<T: Serialize + DeserializeOwned>(
    transport: &dyn Transport,
    task: impl FnOnce() -> crate::Result<T>,
) -> crate::Result<T> {
    if transport.rank() == 0 {
        let result = task();
        transport
            .broadcast(&mut serde_json::to_vec(result.as_ref().ok().as_slice()).expect("the result is serializable"));
        return result;
    }
    let mut bytes = Vec::new();
    transport.broadcast(&mut bytes);
    let [result] =
        serde_json::from_slice(&bytes).map_err(|_| crate::Error::Other("the rank 0 process failed".into()))?;
    Ok(result)
}
