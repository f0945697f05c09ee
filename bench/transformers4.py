"""Runs Python with transformers 4 in front of the installed packages: `python -m bench.transformers4 ARGUMENT...`.

Optimum's exporter requires that version, and most fixtures are in its layout. PyTorch is not installed again.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from bench.cache import get_or_create
from bench.process import run_command

REQUIREMENTS = Path(__file__).with_name("requirements-transformers4.txt")


def build_command(*arguments: str | Path) -> list[str | Path]:
    """The command that runs Python with `arguments`. The packages are installed on first use."""
    key = hashlib.sha256(REQUIREMENTS.read_bytes() + sys.version.encode()).hexdigest()[:12]
    return ["env", f"PYTHONPATH={get_or_create(f'transformers4-{key}', _install_packages)}", sys.executable, *arguments]


def export_onnx(model: str, task: str, directory: Path) -> None:
    """Writes Optimum's export of `model`, with a separate graph for each of a decoder's cases."""
    options = "library_name='transformers', do_validation=False, no_post_process=True"
    call = f"main_export({model!r}, {os.fspath(directory)!r}, task={task!r}, {options})"
    run_command(build_command("-c", f"from optimum.exporters.onnx import main_export; {call}"))


def _install_packages(directory: Path) -> None:
    run_command(
        [sys.executable, "-m", "pip", "install", "--no-compile", "--no-deps", "-t", directory, "-r", REQUIREMENTS]
    )


if __name__ == "__main__":
    sys.exit(subprocess.call(build_command(*sys.argv[1:])))
