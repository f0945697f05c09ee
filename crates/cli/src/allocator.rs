//! Configures the allocator so that the resident memory of a long-running server tracks its live allocations.

/// Makes the C allocator return large blocks to the operating system when they are freed.
///
/// By default, glibc raises its threshold for mapping a block to as much as 32 MiB, and keeps twice that much freed
/// memory in each of up to eight arenas per core. Requests on different threads would then add up beyond the budget.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub fn return_large_blocks_eagerly() {
    // SAFETY: `mallopt` takes no pointers, and only changes how later blocks are allocated.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}

/// Other allocators have no such setting.
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn return_large_blocks_eagerly() {}
