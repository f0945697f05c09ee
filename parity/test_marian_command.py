"""`tolka marian` and `pymarian` print the same output for the same arguments, except for the last digits of numbers."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PYMARIAN = [str(Path(sys.executable).with_name("pymarian"))]
RUNTIME_FLAGS = "--cpu-threads 1 --workspace 128 --mini-batch 1"
LINE_COUNT = 25
NUMBER = re.compile(r"-?\d+(?:\.\d+)?e[-+]\d+|-?\d+\.\d+")


def run_program(program, arguments, directory, text):
    completed = subprocess.run([*program, *arguments.split()], cwd=directory, input=text.encode(), capture_output=True)
    assert completed.returncode == 0, completed.stderr.decode(errors="replace")[-2000:]
    return completed.stdout.decode()


@pytest.mark.parametrize(
    ("arguments", "fields"),
    [
        ("decode -c decoder.yml -b 3 --n-best --alignment --word-scores", 1),
        ("decode -c decoder.yml -b 1 --max-length 8 --max-length-crop --no-spm-decode", 1),
        ("score -m model.npz -v vocab.spm vocab.spm --tsv -n --word-scores", 2),
        ("embed -m model.npz -v vocab.spm -t stdin", 1),
    ],
)
def test_output_matches_marian(tolka, marian_job, arguments, fields):
    directory, lines = marian_job
    text = "".join("\t".join([line] * fields) + "\n" for line in lines[:LINE_COUNT])
    programs = [[str(tolka.binary), "marian"], PYMARIAN]
    actual, expected = (run_program(program, f"{arguments} {RUNTIME_FLAGS}", directory, text) for program in programs)
    assert expected
    assert NUMBER.sub("#", actual) == NUMBER.sub("#", expected)
    numbers = [[float(number) for number in NUMBER.findall(output)] for output in (actual, expected)]
    assert numbers[0] == pytest.approx(numbers[1], abs=1e-3)


def test_vocabulary_matches_marian(tolka, english_lines):
    text = "".join(f"{line}\n" for line in english_lines)
    assert run_program([str(tolka.binary), "marian"], "vocab", None, text) == run_program(PYMARIAN, "vocab", None, text)
