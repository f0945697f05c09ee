"""The latency of a short request, and the server's peak memory, while other clients send expensive requests."""

import resource
import socket
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

from bench import process, serving
from bench.expensive_requests import MAX_BODY_BYTES, SHAPES, encode_request
from bench.report import Record, format_verdicts

MIXES = {
    "mix of 4 MB": (3, MAX_BODY_BYTES),
    "mix of 500 kB": (10, 500_000),
    "mix of 50 kB": (200, 50_000),
}
"""The number of clients for each shape, and the size of their requests."""
ROWS = [*SHAPES, *MIXES]
COLUMNS = ["row", "clients", "median ms", "slowest ms", "rejected", "peak MB", "target"]
SHORT_REQUEST = urlencode({"q": "A man in a red shirt is walking his dog.", "source": "en", "target": "de"})
PROBE_INTERVAL_SECONDS = 0.05
MAX_LATENCY_MS = 250
MAX_PEAK_MB = 500


def measure_rows(binary: Path, model: str, rows: list[str], seconds: float) -> Iterator[Record]:
    _, max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))
    command = [str(process.resolve_binary(binary)), "serve", "-m", f"en:de={model}", "--from", "en", "--to", "de"]
    for row in rows:
        if row in MIXES:
            client_count, size = MIXES[row]
            requests = [encode_request(shape, size) for shape in SHAPES] * client_count
        else:
            requests = [encode_request(row)]
        yield {"row": row} | measure_contention(command, requests, seconds)


def measure_contention(command: list[str], requests: list[bytes], seconds: float) -> Record:
    """Each of `requests` has a client that never reads its response."""
    with serving.start_server(command) as server, ExitStack() as stack:
        probe = stack.enter_context(closing(HTTPConnection("127.0.0.1", server.port)))
        time_short_request(probe)
        for request in requests:
            client = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            with suppress(ConnectionError):
                client.sendall(request)
        results, end = [], time.perf_counter() + seconds
        while time.perf_counter() < end:
            results.append(time_short_request(probe))
            time.sleep(PROBE_INTERVAL_SECONDS)
        peak_mb = process.read_memory_mb("VmHWM", server.pid)
    latencies_ms = [latency_ms for _, latency_ms in results]
    rejected_count = sum(status != 200 for status, _ in results)
    thresholds = {f"{MAX_PEAK_MB} MB": peak_mb < MAX_PEAK_MB}
    if len(requests) == 1:
        thresholds[f"{MAX_LATENCY_MS} ms"] = max(latencies_ms) < MAX_LATENCY_MS and rejected_count == 0
    return {
        "clients": len(requests),
        "median ms": round(statistics.median(latencies_ms)),
        "slowest ms": round(max(latencies_ms)),
        "rejected": f"{rejected_count} of {len(results)}",
        "peak MB": round(peak_mb),
        "target": format_verdicts(thresholds),
    }


def time_short_request(connection: HTTPConnection) -> tuple[int, float]:
    """Returns the status and the latency in milliseconds."""
    start = time.perf_counter()
    connection.request("POST", "/translate", SHORT_REQUEST)
    response = connection.getresponse()
    response.read()
    return response.status, 1000 * (time.perf_counter() - start)
