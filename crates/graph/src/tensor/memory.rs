//! Checks whether enough memory is available for a tensor allocation.
//!
//! A failed allocation aborts the process, and Linux's overcommit lets an allocation succeed that later triggers the
//! OOM killer. So code that allocates a size controlled by its input calls `check_memory` first.

use std::fs;
use std::hint::black_box;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Error, Result};

/// The system is queried only when the total tensor memory crosses a multiple of this.
pub(super) const CHECK_INTERVAL_BYTES: usize = 32 << 20;

/// The total size of all owned tensor buffers.
pub(super) static ALLOCATED_BYTES: AtomicUsize = AtomicUsize::new(0);
static CAPACITY: LazyLock<Option<usize>> = LazyLock::new(|| read_memory_capacity(|path| fs::read_to_string(path).ok()));

/// Returns an error if the process cannot allocate `bytes` in addition to its existing tensors.
pub fn check_memory(bytes: usize) -> Result<()> {
    let allocated = ALLOCATED_BYTES.load(Ordering::Relaxed);
    let total = allocated.saturating_add(bytes);
    if total / CHECK_INTERVAL_BYTES == allocated / CHECK_INTERVAL_BYTES {
        return Ok(());
    }
    // A trial allocation detects address space limits. Its pages are never touched, so it is cheap.
    let can_allocate =
        || black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes.saturating_add(2 * CHECK_INTERVAL_BYTES)).is_ok();
    let capacity_bytes = CAPACITY.filter(|&capacity| total > capacity);
    if capacity_bytes.is_none() && can_allocate() {
        return Ok(());
    }
    Err(Error::OutOfMemory { requested_bytes: bytes, allocated_bytes: allocated, capacity_bytes })
}

/// On Linux, the smaller of the physical memory and the cgroup limit, plus the swap space.
fn read_memory_capacity(read: impl Fn(&Path) -> Option<String>) -> Option<usize> {
    let meminfo = read("/proc/meminfo".as_ref())?;
    let parse_field = |key: &str| {
        let kibibytes = meminfo.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?;
        kibibytes.parse::<usize>().ok()?.checked_mul(1024)
    };
    let mut memory = parse_field("MemTotal:")?;
    for line in read("/proc/self/cgroup".as_ref()).unwrap_or_default().lines() {
        let (root, group, file) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", group, "memory.max"),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"),
            _ => continue,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        let limits = groups.filter_map(|group| read(&Path::new(root).join(group).join(file))?.trim().parse().ok());
        memory = limits.fold(memory, usize::min);
    }
    Some(memory.saturating_add(parse_field("SwapTotal:")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacity_uses_smallest_cgroup_limit() {
        let files = [
            ("/proc/meminfo", "MemTotal:   8 kB\nMemFree:   1 kB\nSwapTotal:   1 kB\n"),
            ("/sys/fs/cgroup/pod/job/memory.max", "max\n"),
            ("/sys/fs/cgroup/pod/memory.max", "3000\n"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n"),
        ];
        for (groups, memory) in [("0::/\n", 8192), ("0::/pod/job\n", 3000), ("5:cpu:/pod\n4:memory:/box\n0::/\n", 5000)]
        {
            let files = files.iter().copied().chain([("/proc/self/cgroup", groups)]);
            let read = |path: &Path| files.clone().find(|file| path == Path::new(file.0)).map(|file| file.1.into());
            assert_eq!(read_memory_capacity(read), Some(memory + 1024), "{groups}");
        }
        assert_eq!(read_memory_capacity(|_| None), None);
    }
}
