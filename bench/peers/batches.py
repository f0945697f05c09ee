"""The batch size for peers that run separate batches on each core."""

from math import ceil

from bench.job import CORE_COUNT, Job


def choose_batch_size(job: Job) -> int:
    """Returns the size closest to the preferred one that gives every core the same number of batches."""
    preferred = 64 if job.beam == 1 else 32
    return (
        preferred
        if job.is_sequential
        else ceil(len(job.lines) / (CORE_COUNT * ceil(len(job.lines) / preferred / CORE_COUNT)))
    )
