"""Starts `tolka serve`, and loads it with clients that each send one text at a time.

One thread drives all clients with pre-encoded requests, which leaves the cores to the server.
"""

import json
import re
import selectors
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection

from bench.job import BenchError
from bench.process import read_memory_mb

HEALTH_REQUEST = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
HEALTH_INTERVAL_SECONDS = 0.05


@dataclass(frozen=True)
class Server:
    port: int
    pid: int

    def get_resident_mb(self) -> float:
        return read_memory_mb("VmRSS", self.pid)

    def get_translated_token_count(self) -> int:
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", "/metrics")
            return int(re.findall(rb"tolka_translated_tokens_total (\d+)", connection.getresponse().read())[0])


@dataclass
class LoadResult:
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    health_latencies: list[float] = field(default_factory=list)
    bodies: dict[int, bytes] = field(default_factory=dict)

    def get_translations(self) -> list[str]:
        return [json.loads(body)["translatedText"] for _, body in sorted(self.bodies.items())]


class Client:
    def __init__(self, connection: socket.socket) -> None:
        self.connection, self.received, self.line_index, self.start = connection, b"", 0, 0.0

    def send(self, line_index: int, request: bytes) -> None:
        self.line_index, self.received, self.start = line_index, b"", time.perf_counter()
        self.connection.sendall(request)

    def receive(self) -> bytes | None:
        """Returns the response body once it is complete, else None."""
        data = self.connection.recv(1 << 16)
        self.received += data
        head, _, body = self.received.partition(b"\r\n\r\n")
        if not data or not head.startswith(b"HTTP/1.1 200"):
            raise BenchError(f"the server responded with {self.received.decode()!r}")
        length = re.search(rb"content-length: (\d+)", head)
        return body if length and len(body) == int(length[1]) else None


@contextmanager
def start_server(command: list[str]) -> Iterator[Server]:
    """Starts a server on a free port."""
    with subprocess.Popen([*command, "--port", "0"], stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            log_lines = []
            for line in process.stderr:
                log_lines.append(line)
                if address := re.search(r"listening on \S+:(\d+)", line):
                    yield Server(int(address[1]), process.pid)
                    return
            raise BenchError(f"the server did not start: {''.join(log_lines)}")
        finally:
            process.terminate()


def encode_json_post(route: str, fields: dict[str, object]) -> bytes:
    return encode_post(route, json.dumps(fields).encode())


def encode_post(route: str, body: bytes) -> bytes:
    head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def encode_translation(text: str, **fields: object) -> bytes:
    return encode_json_post("/translate", {"q": text, "source": "en", "target": "de", **fields})


def run_load(
    server: Server, lines: list[str], clients: int, encode: Callable[[str], bytes] = encode_translation
) -> LoadResult:
    """Each client sends the next line as soon as it receives a response. An additional client polls /health."""
    requests, result = enumerate([encode(line) for line in lines]), LoadResult()
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        address = ("127.0.0.1", server.port)
        probe, *load_clients = (
            Client(stack.enter_context(socket.create_connection(address))) for _ in range(clients + 1)
        )
        for client in probe, *load_clients:
            selector.register(client.connection, selectors.EVENT_READ, client)
        start = next_probe = time.perf_counter()
        for client, indexed_request in zip(load_clients, requests, strict=False):
            client.send(*indexed_request)
        while len(result.bodies) < len(lines):
            if time.perf_counter() >= next_probe:
                probe.send(0, HEALTH_REQUEST)
                next_probe = float("inf")
            for key, _ in selector.select(HEALTH_INTERVAL_SECONDS):
                client = key.data
                if (body := client.receive()) is None:
                    continue
                now = time.perf_counter()
                if client is probe:
                    result.health_latencies.append(now - client.start)
                    next_probe = now + HEALTH_INTERVAL_SECONDS
                    continue
                result.latencies.append(now - client.start)
                result.bodies[client.line_index] = body
                if next_request := next(requests, None):
                    client.send(*next_request)
        result.seconds = time.perf_counter() - start
    return result
