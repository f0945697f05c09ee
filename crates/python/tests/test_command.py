"""The wheel's command behaves as the binary does."""

import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from subprocess import PIPE

import pytest
from conftest import BINARY, CORPUS, MARIAN, TIMEOUT

SCRIPT = Path(sysconfig.get_path("scripts")) / "tolka"
TRANSLATE = ["translate", "-m", MARIAN]
for_each_program = pytest.mark.parametrize("program", [BINARY, SCRIPT], ids=["binary", "wheel"])


@pytest.mark.parametrize(
    ("status", "arguments", "text"),
    [
        (0, TRANSLATE, "\ufeffred\r\n\nfinds small dog".encode()),
        (0, ["--help"], b""),
        (0, ["--version"], b""),
        (1, TRANSLATE, b"red\n\xff\n"),
        (1, [*TRANSLATE, b"absent-\xff"], b""),
        (2, ["translate", "--bean"], b""),
    ],
)
def test_output_and_status(status, arguments, text):
    def run_program(*program):
        process = subprocess.run([*program, *arguments], input=text, capture_output=True)
        return process.returncode, process.stdout, process.stderr

    assert run_program(BINARY)[0] == status
    assert run_program(BINARY) == run_program(SCRIPT) == run_program(sys.executable, "-m", "tolka")


def start_translation(program, **options):
    process = subprocess.Popen([program, *TRANSLATE], stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0, **options)
    process.stdin.write(b"red\n")
    assert process.stdout.readline() == b"rot\n"
    return process


@for_each_program
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_terminates_without_message(program, signal_number):
    with start_translation(program) as process:
        process.send_signal(signal_number)
        assert (process.wait(TIMEOUT), process.stderr.read()) == (-signal_number, b"")


@for_each_program
def test_ignored_sigint_stays_ignored(program):
    with start_translation(program, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN)) as process:
        process.send_signal(signal.SIGINT)
        assert (*process.communicate(b"red\n", TIMEOUT), process.returncode) == (b"rot\n", b"", 0)


@for_each_program
def test_closed_pipe_exits_successfully(program):
    with start_translation(program) as process:
        process.stdout.close()
        process.stdin.write(b"red\n")
        assert (process.wait(TIMEOUT), process.stderr.read()) == (0, b"")


@for_each_program
def test_closed_standard_streams_exit_successfully(program):
    assert subprocess.run([program, *TRANSLATE], preexec_fn=lambda: os.closerange(0, 3)).returncode == 0


@for_each_program
def test_sigint_stops_training_with_checkpoint(program, tmp_path):
    arguments = ["train", *CORPUS, "-m", MARIAN, "-o", tmp_path / "out", "--threads=1", "--batch=2"]
    subprocess.run([program, *arguments, "--updates=1"], check=True, stderr=subprocess.DEVNULL)
    with subprocess.Popen([program, *arguments, "--updates=1000000"], stderr=PIPE, text=True) as process:
        next(line for line in process.stderr if "loss" in line)
        process.send_signal(signal.SIGINT)
        assert "resumes from the checkpoint" in process.stderr.read()
        assert process.wait(TIMEOUT) == 130
