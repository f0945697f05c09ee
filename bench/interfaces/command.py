"""The `tolka` command. On a file it is timed as a whole process, start and loading included."""

import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench import marian_training, process
from bench.engine import Engine
from bench.job import BenchError, Job, Measurement, write_lines
from bench.onnx_models import format_input_flags


@dataclass(frozen=True)
class Command(Engine):
    binary: Path

    @property
    def name(self) -> str:
        return "command"

    def supports(self, job: Job) -> bool:
        return not job.on_token

    def prepare(self, job: Job) -> None:
        if job.usage == "run":
            with process.create_temporary_directory() as directory:
                self._run_command(
                    job, "run", job.model.location, *format_input_flags(job.inputs), "--output-dir", directory
                )
        elif not job.is_training:
            self.measure(job.create_warm_up_job())

    def measure(self, job: Job) -> Measurement:
        with process.create_temporary_directory() as directory:
            if job.usage == "run":
                return self._measure_graph(job, directory)
            return self._measure_training(job, directory) if job.is_training else self._measure_texts(job, directory)

    def _run_command(
        self, job: Job, *arguments: str | Path, input_lines: list[str] | None = None
    ) -> process.ProcessResult:
        if job.avx2_only:
            os.environ["TOLKA_ISA"] = "avx2"
        command = [process.resolve_binary(self.binary), *arguments, *_format_flags({"precision": job.precision})]
        warm_up_lines = job.create_warm_up_job().lines if input_lines else []
        return process.run_command(command, warm_up_lines + (input_lines or []), len(warm_up_lines))

    def _measure_graph(self, job: Job, directory: Path) -> Measurement:
        completed = self._run_command(
            job, "run", job.model.location, *format_input_flags(job.inputs), "--output-dir", directory, "--time"
        )
        return Measurement(
            json.loads(completed.stdout_lines[0])["seconds"],
            completed.peak_mb,
            array=(directory / "0.npy").read_bytes(),
        )

    def _measure_training(self, job: Job, directory: Path) -> Measurement:
        if job.usage == "train":
            return marian_training.parse_last_report(
                self._run_command(job, "marian", "train", *marian_training.prepare_flags(job, directory))
            )
        flags = job.model.languages | {"batch": job.options["mini-batch"], "epochs": job.options["after-epochs"]}
        corpus = write_lines(directory / "pairs.tsv", job.lines)
        completed = self._run_command(
            job, "train", corpus, "-m", job.model.location, "-o", directory / "tuned", *_format_flags(flags)
        )
        return Measurement(completed.seconds, completed.peak_mb)

    def _measure_texts(self, job: Job, directory: Path) -> Measurement:
        """Single lines go through pipes. Documents are files, so short ones share a process."""
        arguments: list[str | Path] = [job.usage, "-m", job.model.location, *_build_option_flags(job, directory)]
        texts, vectors_path = [text for call in job.get_call_inputs() for text in call], directory / "vectors.npy"
        if job.is_sequential and not job.format:
            completed = self._run_command(job, *arguments, input_lines=texts)
        else:
            files = [write_lines(directory / f"input{index}", call) for index, call in enumerate(job.get_call_inputs())]
            completed = self._run_command(
                job, *arguments, *files, *(["-o", str(vectors_path)] if job.usage == "embed" else [])
            )
        if vectors_path.exists():
            return Measurement(completed.seconds, completed.peak_mb, array=vectors_path.read_bytes())
        if len(completed.stdout_lines) != len(texts):
            raise BenchError(f"tolka returned {len(completed.stdout_lines)} results for {len(texts)} texts")
        if not job.is_search:
            return Measurement(completed.seconds, completed.peak_mb)
        results = [json.loads(response) for response in completed.stdout_lines]
        return Measurement(
            completed.seconds,
            completed.peak_mb,
            sum(item["tokens"] for item in results),
            [item["text"] for item in results],
        )


@dataclass(frozen=True)
class ColdCacheCommand(Command):
    """Runs the command with an empty plan cache."""

    def prepare(self, job: Job) -> None:
        pass

    def measure(self, job: Job) -> Measurement:
        with process.create_temporary_directory() as cache_directory:
            os.environ["TOLKA_CACHE"] = str(cache_directory)
            return super().measure(job)


@dataclass(frozen=True)
class ProfileCommand(Command):
    """`tolka run` has no graph for a model's embeddings, so an ONNX file and its original are compared by profile."""

    original: str | None = None

    @property
    def name(self) -> str:
        return "native" if self.original else "imported"

    def prepare(self, job: Job) -> None:
        pass

    def measure(self, job: Job) -> Measurement:
        import numpy as np

        with process.create_temporary_directory() as directory:
            model = [self.original, "--usage", "embedding"] if self.original else [job.model.location]
            if self.original:
                names = {"source": "input_ids", "source_segments": "token_type_ids"}
                files = {name: directory / f"{name}.npy" for name in names}
                for name, path in files.items():
                    np.save(path, np.load(job.inputs[names[name]]).astype("i4"))
                job = replace(job, inputs=files)
            completed = self._run_command(job, "inspect", *model, *format_input_flags(job.inputs), "--profile")
        return Measurement(
            float(re.findall(rb"run: ([\d.]+) ms", b"".join(completed.stdout_lines))[0]) / 1000, completed.peak_mb
        )


def _build_option_flags(job: Job, directory: Path) -> list[str]:
    options = job.all_options
    options |= {"json": job.is_search, "ensemble": job.ensemble, "shortlist": job.shortlist}
    options |= options.pop("sampling", {})
    options["ban"] = options.pop("banned", None)
    options["alignment"] = options.get("alignment") and "soft"
    if terms := options.get("glossary"):
        options["glossary"] = write_lines(directory / "glossary.tsv", map("\t".join, terms.items()))
    return _format_flags(options)


def _format_flags(options: dict[str, Any]) -> list[str]:
    flags = []
    for name, values in options.items():
        flag, value_list = f"--{name.replace('_', '-')}", values if isinstance(values, list) else [values]
        flags += [flag if value is True else f"{flag}={value}" for value in value_list if value]
    return flags
