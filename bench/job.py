"""The description of a benchmark job, and its measurement."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from bench.documents import WRITERS

CORE_COUNT = len(os.sched_getaffinity(0))
SHORT_DOCUMENT_LINES = 8
"""The line count of each document in sequential input."""

Usage = Literal["translate", "generate", "score", "embed", "classify", "run", "train", "fine-tune"]


class BenchError(Exception):
    """An error that the user can fix, reported without a traceback."""


@dataclass(frozen=True)
class Model:
    name: str
    """Names the model's directory in the cache."""
    location: str
    """The value of `-m`: a Hugging Face name, a directory, a decoder configuration or an ONNX file."""
    family: Literal["t5", "marian-mt", "marian", "nllb", "gpt2", "bert", "onnx"]
    source_spm_path: Path = Path()
    """The families that translate have SentencePiece models."""
    target_spm_path: Path = Path()

    @property
    def prefix(self) -> str:
        return "translate English to German: " if self.family == "t5" else ""

    @property
    def languages(self) -> dict[str, str]:
        """The language options that a multilingual model requires."""
        return {"from": "en", "to": "de"} if self.family in ("t5", "nllb") else {}


@dataclass(frozen=True)
class Job:
    """The workload, which is identical for every engine of a row."""

    model: Model
    lines: list[str]
    """The two texts of a pair are tab-separated."""
    device: str = "cpu"
    usage: Usage = "translate"
    precision: str | None = None
    """tolka's precision, or None for its default."""
    beam: int = 1
    min_output: int = 0
    max_output: int = 256
    options: dict[str, Any] = field(default_factory=dict)
    """The usage's other options, by their Rust names. Training options have Marian's names."""
    ensemble: list[str] = field(default_factory=list)
    shortlist: Path | None = None
    on_token: bool = False
    inputs: dict[str, Path] = field(default_factory=dict)
    """The `.npy` file for each input of a graph."""
    is_sequential: bool = False
    avx2_only: bool = False
    description: str = ""
    """Describes an input for which the line count is not enough."""

    @property
    def is_search(self) -> bool:
        return self.usage in ("translate", "generate")

    @property
    def is_training(self) -> bool:
        return self.usage in ("train", "fine-tune")

    @property
    def format(self) -> str | None:
        """The document format in which tolka receives the lines."""
        return self.options.get("format")

    @property
    def all_options(self) -> dict[str, Any]:
        search = {"beam": self.beam, "min_output": self.min_output or None, "max_output": self.max_output}
        return self.model.languages | (search if self.is_search else {}) | self.options

    @property
    def build_options(self) -> dict[str, Any]:
        """The options that the libraries take when they load a model or start training."""
        model_options: dict[str, Any] = {"shortlist": [str(self.shortlist)]} if self.shortlist else {}
        if self.is_training:  # Disables validation, which would hold out lines.
            model_options = self.all_options | {"valid-every": 0}
        return {"precision": self.precision, "ensemble": self.ensemble, "model_options": model_options}

    def split_batches(self) -> list[list[str]]:
        """Returns the lines of each call."""
        batch_size = (SHORT_DOCUMENT_LINES if self.format else 1) if self.is_sequential else max(len(self.lines), 1)
        return [self.lines[start : start + batch_size] for start in range(0, len(self.lines), batch_size)]

    def get_call_inputs(self) -> list[list[str]]:
        """Returns the texts that tolka receives in each call."""
        return [[WRITERS[self.format](lines)] if self.format else lines for lines in self.split_batches()]

    def create_warm_up_job(self) -> "Job":
        return replace(self, lines=self.lines[:2], is_sequential=False)


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_mb: float
    tokens: int | None = None
    """The number of output tokens excluding EOS, or of target tokens in training."""
    texts: list[str] = field(default_factory=list)
    array: bytes = b""
    """The vectors or a graph's first output, as an `.npy` file."""

    def get_speed(self, job: Job) -> float:
        """Returns tokens per second if counted, so that short outputs give no advantage, else lines or runs."""
        return (max(len(job.lines), 1) if self.tokens is None else self.tokens) / self.seconds


def read_lines(path: Path) -> list[str]:
    """Only LF ends a line, as in tolka."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BenchError(f"{path}: {error}") from error
    if not text.strip():
        raise BenchError(f"{path}: the file has no text")
    return [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")]


def has_cpu_flag(flag: str) -> bool:
    return flag in Path("/proc/cpuinfo").read_text().split()


def write_lines(path: Path, lines: Iterable[str]) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path
