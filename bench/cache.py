"""Caches converted and generated models between runs."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench.isolation import run_isolated

CACHE_DIRECTORY = Path.home() / ".cache" / "tolka-bench"


def get_or_create(name: str, write: Callable[[Path], None]) -> Path:
    """Returns the cache directory `name`, which `write` populates atomically on first use."""
    directory = CACHE_DIRECTORY / name
    if not directory.exists():
        print(f"creating {directory}", file=sys.stderr)
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
            staging_directory = Path(temporary_directory) / "staging"
            staging_directory.mkdir()
            run_isolated(write, staging_directory)
            staging_directory.rename(directory)
    return directory
