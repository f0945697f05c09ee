"""The effect of text processing on quality and time: `python -m bench.text SOURCE REFERENCE FLAGS...`."""

import json
import resource
import subprocess
import sys
from collections import Counter
from pathlib import Path

from bench.isolation import run_isolated
from bench.quality import compute_bleu

BINARY = Path(__file__).resolve().parent.parent / "target/release/tolka"
LINES_PER_PARAGRAPH = 5


def join_paragraphs(lines: list[str]) -> list[str]:
    return [" ".join(lines[start : start + LINES_PER_PARAGRAPH]) for start in range(0, len(lines), LINES_PER_PARAGRAPH)]


def translate_lines(name: str, lines: list[str], flags: list[str]) -> list[str]:
    """Returns the translations, and prints the CPU time and the warning counts."""
    start_seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    command = [str(BINARY), "translate", "--json", *flags]
    completed = subprocess.run(command, input="\n".join(lines).encode(), capture_output=True, check=True)
    seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - start_seconds
    responses = [json.loads(line) for line in completed.stdout.splitlines()]
    warnings = Counter(warning["kind"] for response in responses for warning in response.get("warnings", []))
    print(f"{name}: {seconds:.1f} s of CPU, warnings {dict(warnings)}")
    return [response["text"] for response in responses]


def main() -> None:
    source, reference = (Path(name).read_text("utf-8-sig").removesuffix("\n").split("\n") for name in sys.argv[1:3])
    flags = sys.argv[3:]
    translate_lines("warm-up", source[:1], flags)
    raw, lines = translate_lines("raw", source, [*flags, "--raw"]), translate_lines("lines", source, flags)
    joined = translate_lines("paragraphs", join_paragraphs(source), flags)
    for name, actual, expected in [
        ("raw", raw, reference),
        ("lines", lines, reference),
        ("lines, joined afterwards", join_paragraphs(lines), join_paragraphs(reference)),
        ("paragraphs", joined, join_paragraphs(reference)),
    ]:
        print(f"{name}: BLEU {run_isolated(compute_bleu, actual, expected):.2f}")


if __name__ == "__main__":
    main()
