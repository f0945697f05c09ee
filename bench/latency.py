"""The server's latency under a number of clients."""

import statistics

from bench.interfaces.server import Server
from bench.job import Job
from bench.report import Record, format_verdicts

CLIENT_COUNTS = [1, 16, 128]
MAX_HEALTH_MS = 100
COLUMNS = ["row", "clients", "lines/s", "median ms", "99th percentile ms", "slowest /health ms", "peak MB", "target"]


def measure_latency(server: Server, job: Job, client_count: int) -> Record:
    server.prepare(job)
    run, load = server.measure_under_load(job, client_count)
    latencies, health_ms = sorted(load.latencies), 1000 * max(load.health_latencies)
    return {
        "clients": client_count,
        "lines/s": round(len(job.lines) / run.seconds, 1),
        "median ms": round(1000 * statistics.median(latencies), 1),
        "99th percentile ms": round(1000 * latencies[len(latencies) * 99 // 100], 1),
        "slowest /health ms": round(health_ms, 1),
        "peak MB": round(run.peak_mb),
        "target": format_verdicts({f"/health in {MAX_HEALTH_MS} ms": health_ms < MAX_HEALTH_MS}),
    }
