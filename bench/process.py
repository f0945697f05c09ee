"""Runs programs and measures their time and memory."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.job import BenchError

CommandLine = Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class ProcessResult:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    stdout_lines: list[bytes]
    """The lines of standard output."""
    log: str


def run_command(command: CommandLine, input_lines: Sequence[str] = (), warm_up_count: int = 0) -> ProcessResult:
    """Writes each of `input_lines` after the response to the previous one, then reads the remaining output.

    Measures the whole process or, if `warm_up_count` is positive, the input lines after the first `warm_up_count`.
    """
    with tempfile.TemporaryFile() as stderr_file:
        start, stdout_lines = time.perf_counter(), []
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr_file) as process:
            assert process.stdin and process.stdout
            timestamps = []
            for input_line in input_lines:
                try:
                    os.write(process.stdin.fileno(), f"{input_line}\n".encode())
                except BrokenPipeError:
                    break
                stdout_lines.append(process.stdout.readline())
                timestamps.append(time.perf_counter())
            process.stdin.close()
            stdout_lines += process.stdout.readlines()
            _, status, usage = os.wait4(process.pid, 0)
            end, process.returncode = time.perf_counter(), os.waitstatus_to_exitcode(status)
        stderr_file.seek(0)
        log = stderr_file.read().decode(errors="replace")
    if process.returncode != 0:
        raise BenchError(f"`{' '.join(map(str, command))}` exited with {process.returncode}:\n{log[-2000:]}")
    seconds = timestamps[-1] - timestamps[warm_up_count - 1] if warm_up_count else end - start
    return ProcessResult(
        seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, stdout_lines[warm_up_count:], log
    )


def run_tool(name: str, *arguments: str | os.PathLike[str]) -> ProcessResult:
    """Runs a program that was installed beside this Python."""
    return run_command([Path(sys.executable).with_name(name), *arguments])


def resolve_binary(program: Path) -> Path:
    if not program.is_file():
        raise BenchError(f"{program} does not exist: run `cargo build --release --bin tolka --example timed`")
    return program.absolute()


def read_memory_mb(field: str, pid: int | str = "self") -> float:
    """`field` is `VmHWM` for a running process's peak resident size, or `VmRSS` for its current one."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)
