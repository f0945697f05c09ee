"""How the command's CPU time and peak memory grow from the base input size to ten times that."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench import marian_training, process, workloads
from bench.documents import WRITERS
from bench.isolation import run_isolated
from bench.job import write_lines
from bench.report import Record, format_verdicts, try_measure
from bench.workloads import Files

COLUMNS = ["row", "input", "CPU seconds", "growth", "peak MB", "target"]
SCALE_FACTOR = 10
MAX_TIME_GROWTH = 13
"""The margin over `SCALE_FACTOR` allows for noise and for data that no longer fits in the CPU caches."""
MEMORY_MARGIN_MB = 32

ROOT = Path(__file__).resolve().parent.parent
# A real model would take minutes on 10 MB, which would hide the cost of text processing.
TINY_TRANSLATOR = ["translate", "-m", str(ROOT / "fixtures/marian-spm"), "--beam", "1", "--max-output", "2"]
TINY_EMBEDDER = ["embed", "-m", str(ROOT / "crates/tolka/tests/fixtures/families/bert-sentences")]
TINY_SENTENCE = "the small dog finds a red door under the green mill."

Arguments = list[str | Path]


@dataclass(frozen=True)
class Case:
    build_arguments: Callable[[Files, int, Path], Arguments]
    """Writes an input of the given size into the directory."""
    base_size: int
    unit: str
    mb_per_unit: float = 0
    """The memory allowed per additional unit, for inputs that must be buffered entirely."""


def _prepare_lines(usage: str, files: Files, count: int, directory: Path) -> Arguments:
    lines = files.read_pairs(count) if usage == "score" else files.read_sources(count)
    flags = ["--precision", "int8"] if usage == "score" else ["--beam", "1"]
    return [usage, "-m", files.get_marian_model().location, *flags, write_lines(directory / "lines", lines)]


def _prepare_beam(files: Files, beam_size: int, directory: Path) -> Arguments:
    lines = write_lines(directory / "lines", files.read_sources(200))
    return ["translate", "-m", files.get_marian_model().location, "--raw", "--beam", str(beam_size), lines]


def _prepare_text(
    command: list[str], write: Callable[[list[str]], str], _: Files, kilobytes: int, directory: Path
) -> Arguments:
    sample = [TINY_SENTENCE] * 1000
    count = len(sample) * kilobytes * 1000 // len(write(sample))
    return [*command, write_lines(directory / "text", [write([TINY_SENTENCE] * count)])]


def _join_as_word(lines: list[str]) -> str:
    return "".join(lines).replace(" ", "").replace(".", "")


def _join_as_paragraph(lines: list[str]) -> str:
    return f"<p>{' '.join(lines).replace('dog', '<b>dog</b>')}</p>"


def _prepare_training(builds_vocabulary: bool, files: Files, pair_count: int, directory: Path) -> Arguments:
    """Uses Marian's flags, because `tolka train` scales the model with the corpus."""
    job = workloads.create_training_job("transformer", 1, files, 1000)
    vocabulary_options = (
        {"vocabs": [str(directory / "vocab.spm")] * 2, "dim-vocabs": [4000] * 2} if builds_vocabulary else {}
    )
    job = replace(job, lines=files.read_pairs(pair_count), options=job.options | vocabulary_options)
    return ["marian", "train", *marian_training.prepare_flags(job, directory)]


def _create_buffered_case(command: list[str], write: Callable[[list[str]], str]) -> Case:
    return Case(partial(_prepare_text, command, write), 1000, "kB", mb_per_unit=0.016)


CASES = {
    "translate": Case(partial(_prepare_lines, "translate"), 2000, "lines"),
    "score": Case(partial(_prepare_lines, "score"), 2000, "pairs"),
    "beam": Case(_prepare_beam, 4, "hypotheses"),
    "line": _create_buffered_case(TINY_TRANSLATOR, " ".join),
    "word": _create_buffered_case(TINY_TRANSLATOR, _join_as_word),
    "embed-line": _create_buffered_case(TINY_EMBEDDER, " ".join),
    **{
        name: _create_buffered_case([*TINY_TRANSLATOR, "--format", name], WRITERS[name])
        for name in ("html", "srt", "po")
    },
    "html-paragraph": _create_buffered_case([*TINY_TRANSLATOR, "--html"], _join_as_paragraph),
    "train": Case(partial(_prepare_training, False), 29_000, "pairs", mb_per_unit=2e-4),
    "train-vocabulary": Case(partial(_prepare_training, True), 29_000, "pairs", mb_per_unit=2e-4),
}


def measure_rows(names: list[str], files: Files, binary: Path) -> Iterator[Record]:
    return (try_measure(name, partial(_measure_case, CASES[name], files, binary)) for name in names)


def _measure_case(case: Case, files: Files, binary: Path) -> Record:
    """The first run fills the plan cache."""
    sizes = case.base_size, SCALE_FACTOR * case.base_size
    _, base, large = (_run_case(case, files, binary, size) for size in (case.base_size // 100 + 1, *sizes))
    growth, max_mb = (
        large.cpu_seconds / base.cpu_seconds,
        base.peak_mb + MEMORY_MARGIN_MB + case.mb_per_unit * (sizes[1] - sizes[0]),
    )
    thresholds = {
        f"growth of {MAX_TIME_GROWTH}": growth <= MAX_TIME_GROWTH,
        f"{max_mb:,.0f} MB": large.peak_mb <= max_mb,
    }
    return {
        "input": f"{sizes[0]:,} and {sizes[1]:,} {case.unit}",
        "CPU seconds": f"{base.cpu_seconds:.2f} and {large.cpu_seconds:.2f}",
        "growth": f"{growth:.1f}",
        "peak MB": f"{base.peak_mb:,.0f} and {large.peak_mb:,.0f}",
        "target": format_verdicts(thresholds),
    }


def _run_case(case: Case, files: Files, binary: Path, size: int) -> process.ProcessResult:
    with process.create_temporary_directory() as directory:
        command = [process.resolve_binary(binary), *run_isolated(case.build_arguments, files, size, directory)]
        return run_isolated(_run_discarding_output, command)


def _run_discarding_output(command: Arguments) -> process.ProcessResult:
    return replace(process.run_command(command), stdout_lines=[], log="")
