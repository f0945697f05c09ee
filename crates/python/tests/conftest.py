"""The tests run the installed package on the tiny fixtures, and compare it with the binary."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
MARIAN = ROOT / "fixtures/marian-spm"
T5 = ROOT / "fixtures/t5"
FAMILIES = ROOT / "crates/tolka/tests/fixtures/families"
CASES = json.loads((MARIAN / "expected.json").read_bytes())["cases"]
CORPUS = [ROOT / "crates/cli/tests/fixtures/training" / name for name in ("en", "de")]
SOURCES = [case["source"] for case in CASES]
BINARY = Path(os.environ.get("TOLKA", ROOT / "target/release/tolka")).resolve()
# The seconds after which a wait counts as a hang.
TIMEOUT = 120

# A shell starts background jobs with Ctrl-C ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def run_command(*arguments, lines=()):
    """Runs the binary, and returns the lines of its standard output."""
    text = "".join(f"{line}\n" for line in lines)
    process = subprocess.run([BINARY, *map(str, arguments)], input=text.encode(), stdout=subprocess.PIPE, check=True)
    return process.stdout.decode().split("\n")[:-1]


def start_script(source, *arguments, **options):
    """Starts Python on `source`."""
    return subprocess.Popen([sys.executable, "-c", source, *map(str, arguments)], text=True, **options)


@pytest.fixture(scope="session", autouse=True)
def plan_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOLKA_CACHE", str(tmp_path_factory.mktemp("plans")))
        yield
