"""The training flags and log format, which `tolka marian train` and Marian share."""

import json
import re
from pathlib import Path

from bench.job import BenchError, Job, Measurement, write_lines
from bench.process import ProcessResult


def prepare_flags(job: Job, directory: Path) -> list[str]:
    """Writes the corpus and a config file into `directory`, which also receives the model, and returns the flags."""
    corpus, config = write_lines(directory / "pairs.tsv", job.lines), directory / "train.yml"
    files = {"model": str(directory / "model.npz"), "train-sets": [str(corpus)], "tsv": True, "tsv-fields": 2}
    config.write_text(json.dumps(job.options | files | {"overwrite": True}))
    return ["-c", str(config)]


def parse_last_report(completed: ProcessResult) -> Measurement:
    """Each report covers the updates since the previous one, so the last excludes startup."""
    reports = re.findall(r"Time ([\d.]+)s : ([\d.]+) words/s", completed.log)
    if not reports:
        raise BenchError(f"the training log has no progress report:\n{completed.log[-2000:]}")
    seconds, speed = map(float, reports[-1])
    return Measurement(seconds, completed.peak_mb, round(seconds * speed))
