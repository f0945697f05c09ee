"""Marian itself, through pymarian."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench import marian_training
from bench.cache import get_or_create
from bench.engine import Call, Library, Output
from bench.job import CORE_COUNT, Job, Measurement, has_cpu_flag, write_lines
from bench.models import find_marian_weights
from bench.peers.batches import choose_batch_size
from bench.process import create_temporary_directory, run_tool

PACKED8 = "packed8avx512" if has_cpu_flag("avx512bw") else "packed8avx2"
SCORE_BATCH_SIZES = [16, 64]


@dataclass(frozen=True)
class Marian(Library):
    gemm_type: str
    max_attempts = 8  # On `s2s` in intgemm8, about every other run crashes.

    @property
    def name(self) -> str:
        return f"Marian {self.gemm_type.partition('avx')[0]}"

    def supports(self, job: Job) -> bool:
        """Its scorer reads only files."""
        return not (job.usage == "score" and job.is_sequential)

    def get_thread_counts(self, job: Job) -> list[int]:
        """Its threads do not share a batch."""
        return [1 if job.is_sequential else CORE_COUNT]

    def convert_model(self, job: Job) -> Path:
        convert = partial(self._convert_weights, find_marian_weights(Path(job.model.location)))
        return get_or_create(f"{job.model.name}/{self.gemm_type}", convert) / "model.bin"

    def _convert_weights(self, weights: Path, directory: Path) -> None:
        run_tool("pymarian", "convert", "-f", weights, "-t", directory / "model.bin", "--gemm-type", self.gemm_type)

    def prepare(self, job: Job) -> None:
        if not job.is_training:
            self.convert_model(job)

    def measure(self, job: Job) -> Measurement:
        os.environ["OMP_NUM_THREADS"] = "1"  # Each core runs one single-threaded worker.
        if job.is_training:
            with create_temporary_directory() as directory:
                flags = [
                    *marian_training.prepare_flags(job, directory),
                    "--workspace",
                    "256",
                    "--cpu-threads",
                    str(CORE_COUNT),
                ]
                return marian_training.parse_last_report(run_tool("pymarian", "train", *flags))
        if job.usage == "score":
            return min(
                (self._measure_scoring(job, batch_size) for batch_size in SCORE_BATCH_SIZES),
                key=lambda run: run.seconds,
            )
        run = super().measure(job)
        return replace(run, tokens=job.min_output * len(job.lines) or _count_tokens(job, run.texts))

    def load(self, job: Job, threads: int) -> Call:
        """Marian has no absolute limit on the output: it stops at a multiple of the source's length.

        A job of a fixed length has a model and lines for which that multiple is this length.
        """
        import pymarian

        engine = pymarian.Translator(
            config=job.model.location,
            models=[str(self.convert_model(job))] * (1 + len(job.ensemble)),
            beam_size=job.beam,
            cpu_threads=threads,
            mini_batch=choose_batch_size(job),
            maxi_batch=100,
            maxi_batch_sort="src",
            workspace=128,
            skip_cost=job.beam == 1 and not job.ensemble,
            quiet=True,
            quiet_translation=True,
        )
        return lambda lines: Output(texts=engine.translate(lines))

    def _measure_scoring(self, job: Job, batch_size: int) -> Measurement:
        """Subtracts the time of a run on two pairs, which measures startup and loading."""
        model = [
            "-m",
            str(self.convert_model(job)),
            "-v",
            str(job.model.source_spm_path),
            str(job.model.target_spm_path),
        ]
        flags = f"--tsv --tsv-fields 2 --cpu-threads {CORE_COUNT} --mini-batch {batch_size}"
        flags += " --maxi-batch 100 --workspace 128"
        with create_temporary_directory() as directory:
            baseline, full_run = (
                run_tool("pymarian", "score", *model, "-t", write_lines(directory / "pairs.tsv", lines), *flags.split())
                for lines in (job.create_warm_up_job().lines, job.lines)
            )
        return Measurement(full_run.seconds - baseline.seconds, full_run.peak_mb)


def _count_tokens(job: Job, texts: list[str]) -> int:
    from sentencepiece import SentencePieceProcessor

    return sum(map(len, SentencePieceProcessor(str(job.model.target_spm_path)).encode(texts)))
