"""The performance thresholds of the rows. Each is evaluated on the runs of one job."""

from collections.abc import Callable
from dataclasses import dataclass

from bench.job import Job, Measurement


@dataclass(frozen=True)
class Runs:
    """The measurements of one job, keyed by engine name."""

    job: Job
    interfaces: dict[str, Measurement]
    peers: dict[str, Measurement]

    def find_fastest_peer(self) -> str:
        return max(self.peers, key=self.get_speed)

    def get_run(self, name: str | None) -> Measurement:
        """`name` is a prefix of an engine name, or None for the fastest peer. Raises KeyError if it did not run."""
        runs, prefix = self.interfaces | self.peers, name or self.find_fastest_peer()
        return runs[next((engine for engine in runs if engine.startswith(prefix)), prefix)]

    def get_speed(self, name: str | None) -> float:
        return self.get_run(name).get_speed(self.job)


Threshold = Callable[[Runs], tuple[str, bool]]
"""Returns the threshold's description and whether it is met."""


def require_speedup(min_ratio: float, baseline: str | None = None, interface: str = "command") -> Threshold:
    """Requires `min_ratio` times the speed of `baseline`, which defaults to the fastest peer."""

    def check_threshold(runs: Runs) -> tuple[str, bool]:
        ratio = runs.get_speed(interface) / runs.get_speed(baseline)
        subject = "" if interface == "command" else f"{interface} "
        description = f"{subject}{min_ratio:.3g} × {baseline} ({ratio:.2f})" if baseline else f"{min_ratio:g}"
        return description, ratio >= min_ratio

    return check_threshold


def require_memory_ratio(limit: float, baseline: str | None = None) -> Threshold:
    def check_threshold(runs: Runs) -> tuple[str, bool]:
        ratio = runs.get_run("command").peak_mb / runs.get_run(baseline).peak_mb
        return f"{limit:.0%} of {baseline or 'the peer'}'s memory", ratio <= limit

    return check_threshold


def require_max_ms(limit: int) -> Threshold:
    return lambda runs: (f"{limit:,} ms", 1000 * runs.get_run("command").seconds <= limit)


def require_max_mb(limit: float) -> Threshold:
    return lambda runs: (f"{limit:,.0f} MB", runs.get_run("command").peak_mb <= limit)


def require_python_overhead_ms(limit: float) -> Threshold:
    def check_threshold(runs: Runs) -> tuple[str, bool]:
        overhead_ms = 1000 * (runs.get_run("Python").seconds - runs.get_run("command").seconds) / len(runs.job.lines)
        return f"Python adds under {limit} ms ({overhead_ms:.2f})", overhead_ms < limit

    return check_threshold
