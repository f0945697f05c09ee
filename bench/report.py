"""Prints results as a Markdown table."""

import platform
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from bench.job import CORE_COUNT

Record = dict[str, str | int | float]
FAILED = "**failed**"


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{model[1] if model else platform.machine()}, {CORE_COUNT} core(s)"


def format_verdicts(thresholds: dict[str, bool]) -> str:
    return "; ".join(f"{threshold}: {'met' if met else '**missed**'}" for threshold, met in thresholds.items())


def try_measure(name: str, measure: Callable[[], Record]) -> Record:
    """Records an exception in its row, so that the remaining rows still run."""
    try:
        return {"row": name} | measure()
    except Exception as error:
        print(f"{name}: {type(error).__name__}: {error}", file=sys.stderr)
        return {"row": name, "target": FAILED}


def has_failed(record: Record) -> bool:
    return record.get("target") == FAILED


def format_table(records: list[Record]) -> str:
    columns = list(dict.fromkeys(column for record in records for column in record))
    return "\n".join([_format_header(columns), *(_format_row(columns, record) for record in records)])


def stream_table(columns: list[str], records: Iterable[Record]) -> list[Record]:
    """Prints each record as soon as it is available."""
    print(f"{describe_machine()}\n\n{_format_header(columns)}", flush=True)
    printed = []
    for record in records:
        print(_format_row(columns, record), flush=True)
        printed.append(record)
    return printed


def _format_header(columns: list[str]) -> str:
    return f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|"


def _format_row(columns: list[str], record: Record) -> str:
    return f"| {' | '.join(str(record.get(column, '')) for column in columns)} |"
