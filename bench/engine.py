"""Base classes of the benchmarked engines: tolka's interfaces and the peers."""

import io
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bench.isolation import run_isolated
from bench.job import CORE_COUNT, Job, Measurement
from bench.process import read_memory_mb

MIN_TIMED_SECONDS, MIN_TIMED_RUNS = 0.5, 3
"""A graph runs until both minimums are reached."""


class Engine(ABC):
    max_attempts = 1
    """The number of attempts before a crash fails the row."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    def supports(self, job: Job) -> bool:
        return True

    @abstractmethod
    def prepare(self, job: Job) -> None:
        """Does the untimed setup that persists between runs: model conversion, or filling the plan cache."""

    @abstractmethod
    def measure(self, job: Job) -> Measurement:
        """Runs `job` once. It is called in a new process, so its environment and memory are isolated."""

    def measure_once(self, job: Job) -> Measurement:
        run_isolated(self.prepare, job)
        return run_isolated(self.measure, job)


@dataclass
class Output:
    """The result of one library call."""

    tokens: int | None = None
    texts: list[str] = field(default_factory=list)
    array: Any = None


Call = Callable[[Any], Output]
"""Takes a list of texts, or a graph's arrays by name."""


class Library(Engine):
    """An in-process engine, timed from input text to output text, excluding imports, loading and warm-up."""

    @abstractmethod
    def load(self, job: Job, threads: int) -> Call:
        """May set environment variables before it imports the library."""

    def get_thread_counts(self, job: Job) -> list[int]:
        """Returns the thread counts to try. For sequential input, one thread is often fastest."""
        return sorted({1, CORE_COUNT}) if job.is_sequential else [CORE_COUNT]

    def get_call_inputs(self, job: Job) -> list[list[str]]:
        return job.split_batches()

    def measure(self, job: Job) -> Measurement:
        timer = _time_graph if job.usage == "run" else self._time_calls
        runs = [timer(self.load(job, threads), job) for threads in self.get_thread_counts(job)]
        return max(runs, key=lambda run: run.get_speed(job))

    def _time_calls(self, call: Call, job: Job) -> Measurement:
        call(self.get_call_inputs(job.create_warm_up_job())[0])
        calls, start = self.get_call_inputs(job), time.perf_counter()
        outputs = [call(texts) for texts in calls]
        seconds, texts = time.perf_counter() - start, [text for output in outputs for text in output.texts]
        token_count = None if outputs[0].tokens is None else sum(output.tokens or 0 for output in outputs)
        return Measurement(seconds, read_memory_mb("VmHWM"), token_count, texts, _encode_npy(outputs[0].array))


def _time_graph(call: Call, job: Job) -> Measurement:
    import numpy as np

    feed = {name: np.load(path) for name, path in job.inputs.items()}
    output, durations, end = call(feed), list[float](), time.perf_counter() + MIN_TIMED_SECONDS
    while (start := time.perf_counter()) < end or len(durations) < MIN_TIMED_RUNS:
        call(feed)
        durations.append(time.perf_counter() - start)
    return Measurement(statistics.median(durations), read_memory_mb("VmHWM"), array=_encode_npy(output.array))


def _encode_npy(array: Any) -> bytes:
    if array is None:
        return b""
    import numpy as np

    np.save(file := io.BytesIO(), array)
    return file.getvalue()
