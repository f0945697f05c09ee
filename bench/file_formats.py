"""The speed of documents and trees against plain lines: `python -m bench.file_formats SOURCE FLAGS...`.

SOURCE has one sentence on each line, and FLAGS are those of `tolka translate`. Each input holds all of its sentences.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import docx

BINARY = Path(__file__).resolve().parent.parent / "target/release/tolka"
FILE_COUNT = 1000
SENTENCES_PER_PARAGRAPH = 4
# One sentence in this many has a bold word.
FORMATTING_PERIOD = 4
RUN_COUNT = int(os.environ.get("RUN_COUNT", "2"))


def write_tree(directory: Path, sentences: list[str]) -> None:
    directory.mkdir()
    for index in range(FILE_COUNT):
        (directory / f"{index}.md").write_text("\n\n".join(sentences[index::FILE_COUNT]) + "\n", "utf-8")


def write_word_document(path: Path, sentences: list[str]) -> None:
    document = docx.Document()
    for start in range(0, len(sentences), SENTENCES_PER_PARAGRAPH):
        paragraph = document.add_paragraph()
        for index, sentence in enumerate(sentences[start : start + SENTENCES_PER_PARAGRAPH], start):
            before, bold_word, after = sentence.partition(max(sentence.split() or [" "], key=len))
            paragraph.add_run(before)
            paragraph.add_run(bold_word).bold = index % FORMATTING_PERIOD == 0 or None
            paragraph.add_run(after + " ")
    document.save(str(path))


def measure_run(source: Path, output: Path, flags: list[str]) -> tuple[float, float]:
    """Returns the wall time in seconds and the peak memory in MB."""
    start_time = time.perf_counter()
    command = [str(BINARY), "translate", str(source), "-o", str(output), *flags]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"{command} failed with wait status {status}")
    return time.perf_counter() - start_time, usage.ru_maxrss / 1000


def main() -> None:
    sentences, flags = Path(sys.argv[1]).read_text("utf-8-sig").splitlines(), sys.argv[2:]
    with tempfile.TemporaryDirectory() as temporary_name:
        directory = Path(temporary_name)
        (directory / "warm-up.txt").write_text(sentences[0], "utf-8")
        measure_run(directory / "warm-up.txt", directory / "warm-up.out", flags)
        (directory / "lines.txt").write_text("\n".join(sentences) + "\n", "utf-8")
        write_tree(directory / "tree", sentences)
        write_word_document(directory / "book.docx", sentences)
        results: dict[str, list[tuple[float, float]]] = {"lines.txt": [], "tree": [], "book.docx": []}
        for run_index in range(RUN_COUNT):
            for name, runs in results.items():
                runs.append(measure_run(directory / name, directory / f"{run_index}-{name}", flags))
    for name, runs in results.items():
        seconds, megabytes = min(runs)
        relative_speed = min(results["lines.txt"])[0] / seconds
        print(f"{name}: {seconds:.1f} s, {megabytes:.0f} MB, {relative_speed:.0%} of the speed of lines")


if __name__ == "__main__":
    main()
