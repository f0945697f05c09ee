"""Times rows through each interface and in each peer."""

import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench.engine import Engine
from bench.isolation import run_isolated
from bench.job import BenchError, Job, Measurement
from bench.report import Record, format_verdicts, try_measure
from bench.rows import ROWS, Row, Size
from bench.thresholds import Runs, Threshold
from bench.workloads import Files

INTERFACES = ["command", "Rust", "Python", "server"]
COLUMNS = ["row", "input", "tolka", "fastest peer", *INTERFACES, "peak MB", "target"]
MIN_EQUAL_FRACTION = 0.95
"""The fraction of lines that all interfaces must agree on. The server lacks `--max-output`, so repetitions differ."""


@dataclass(frozen=True)
class Table:
    files: Files
    binary: Path
    example: Path
    interfaces: Sequence[str] = tuple(INTERFACES)
    repeat: int = 1
    prepare_only: bool = False

    def measure_rows(self, names: list[str], sizes: list[str]) -> Iterator[Record]:
        for name in names:
            for size in filter(None, (getattr(ROWS[name], size) for size in sizes)):
                yield try_measure(name, partial(self._measure_row, name, ROWS[name], size))

    def _measure_row(self, name: str, row: Row, size: Size) -> Record:
        job, skipped = row.create_job(self.files, size), set(INTERFACES) - set(self.interfaces)
        interfaces = [
            item
            for item in row.interfaces(self.binary, self.example)
            if item.supports(job) and item.name not in skipped
        ]
        peers = [peer for peer in row.peers if peer.supports(job)]
        run_isolated(_prepare_engines, [*interfaces, *peers], job)
        record: Record = {"input": _describe_input(job)}
        if self.prepare_only or not interfaces:
            return record
        best = self._measure_best_runs(name, [*interfaces, *peers], job)
        runs = Runs(job, *({engine.name: best[engine.name] for engine in group} for group in (interfaces, peers)))
        _check_texts(runs)
        return record | _format_measurements(runs) | {"target": _evaluate_thresholds(size.thresholds, runs)}

    def _measure_best_runs(self, name: str, engines: list[Engine], job: Job) -> dict[str, Measurement]:
        """Interleaves the engines, so that a temporary slowdown of the machine affects all of them."""
        best: dict[str, Measurement] = {}
        for engine in engines * self.repeat:
            start, run = time.perf_counter(), replace(_measure_with_retries(engine, job), array=b"")
            summary = f"{run.seconds:.3f} s of {time.perf_counter() - start:.1f}, {run.peak_mb:.0f} MB"
            print(f"{name}: {engine.name}: {_format_speed(job, run)} in {summary}", file=sys.stderr)
            best[engine.name] = max(best.get(engine.name, run), run, key=lambda run: run.get_speed(job))
        return best


def _prepare_engines(engines: list[Engine], job: Job) -> None:
    for engine in engines:
        engine.prepare(job)


def _measure_with_retries(engine: Engine, job: Job) -> Measurement:
    for _ in range(engine.max_attempts - 1):
        with suppress(BrokenProcessPool):
            return run_isolated(engine.measure, job)
    return run_isolated(engine.measure, job)


def _check_texts(runs: Runs) -> None:
    """Checks that every interface received the same options. Sampled output depends on how lines are sent."""
    if "sampling" in runs.job.options and runs.job.is_sequential:
        return
    (first, expected), *others = (
        (name, [line for text in run.texts for line in text.strip().split("\n")])
        for name, run in runs.interfaces.items()
    )
    for name, lines in others:
        if sum(map(str.__eq__, lines, expected)) < MIN_EQUAL_FRACTION * len(expected):
            raise BenchError(f"{name} and {first} returned different texts: check that they are from the same build")


def _describe_input(job: Job) -> str:
    count = f"{len(job.lines):,} line{'s' * (len(job.lines) > 1)}"
    return job.description or count + (f", {len(job.split_batches()[0])} at a time" if job.is_sequential else "")


def _format_speed(job: Job, run: Measurement, as_time: bool = False) -> str:
    if as_time or job.usage == "run":
        return f"{_format_number(1000 * run.seconds)} ms"
    return f"{_format_number(run.get_speed(job))} {'lines' if run.tokens is None else 'tokens'}/s"


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _format_measurements(runs: Runs) -> Record:
    run = next(iter(runs.interfaces.values()))
    record: Record = {"tolka": _format_speed(runs.job, run, as_time=not runs.peers), "peak MB": f"{run.peak_mb:,.0f}"}
    if not runs.peers:
        return record
    peer = runs.get_run(None)
    record["fastest peer"] = f"{_format_speed(runs.job, peer).split()[0]}, {runs.find_fastest_peer()}"
    record["peak MB"] = f"{run.peak_mb:,.0f} / {peer.peak_mb:,.0f}"
    ratios = {name: runs.get_speed(name) / runs.get_speed(None) for name in INTERFACES if name in runs.interfaces}
    return record | {name: f"{ratio:.2f}" if ratio >= 1 else f"**{ratio:.2f}**" for name, ratio in ratios.items()}


def _evaluate_thresholds(thresholds: Sequence[Threshold], runs: Runs) -> str:
    results = []
    for threshold in thresholds:
        with suppress(KeyError):  # The threshold's interface was not selected.
            results.append(threshold(runs))
    return format_verdicts(dict(results))
