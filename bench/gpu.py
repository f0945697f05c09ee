"""Times tolka and CTranslate2 on a GPU: `python -m bench.gpu FILE`.

Initializing a GPU takes about as long as translating a large file on it, so here both engines are timed from text in to
text out, after loading and the same warm-up. CTranslate2 runs with several settings, and the fastest is reported.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from bench import models, report
from bench.isolation import run_isolated
from bench.job import BenchError, Job, read_lines
from bench.peers.ct2 import CTranslate2
from bench.report import Record
from bench.rows import FIXED_OUTPUT

WARM_UP_DIVISOR = 10
"""The warm-up is the first tenth of the lines."""


@dataclass(frozen=True)
class Timing:
    engine: str
    seconds: float
    tokens: int

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds


def get_warm_up_lines(job: Job) -> list[str]:
    return job.lines[: len(job.lines) // WARM_UP_DIVISOR + 1]


def time_tolka(binary: Path, job: Job) -> Timing:
    command = [str(binary.absolute()), "translate", "-m", job.model.location, "--raw", "--json", "--device", "cuda"]
    command += ["--beam", str(job.beam), "--min-output", str(job.min_output), "--max-output", str(job.max_output)]
    with tempfile.TemporaryDirectory() as directory:
        input_files = {Path(directory, "warm-up"): get_warm_up_lines(job), Path(directory, "timed"): job.lines}
        for path, lines in input_files.items():
            path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        command += [] if job.is_sequential else map(str, input_files)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdin and process.stdout
            for lines in input_files.values():
                start = time.perf_counter()
                responses = [exchange_line(line, job, process.stdin, process.stdout) for line in lines]
                seconds = time.perf_counter() - start
    return Timing("tolka", seconds, sum(json.loads(line)["tokens"] for line in responses))


def exchange_line(line: str, job: Job, stdin: IO[bytes], stdout: IO[bytes]) -> bytes:
    if job.is_sequential:
        stdin.write(f"{line}\n".encode())
        stdin.flush()
    if response := stdout.readline():
        return response
    raise BenchError("tolka exited before it had returned a result for every line")


def time_ctranslate2(job: Job, settings: list[tuple[int, int]]) -> list[Timing]:
    """Each of `settings` is a worker count and a batch size. Each worker has its own CUDA stream."""
    sys.modules.update(torch=None, transformers=None)  # type: ignore[call-overload]  # Only its converters need them.
    import ctranslate2
    from sentencepiece import SentencePieceProcessor

    source, target = (
        SentencePieceProcessor(str(path)) for path in (job.model.source_spm_path, job.model.target_spm_path)
    )
    eos_suffix = [] if job.model.family == "marian" else ["</s>"]
    directory, timings = str(CTranslate2("float16").convert_model(job)), []
    for workers, batch_size in settings:
        engine = ctranslate2.Translator(directory, device="cuda", compute_type="float16", inter_threads=workers)
        for lines in (get_warm_up_lines(job), job.lines):
            start, token_count = time.perf_counter(), 0
            for group in [[line] for line in lines] if job.is_sequential else [lines]:
                threads = 1 if job.is_sequential else -1
                results = engine.translate_batch(
                    [pieces + eos_suffix for pieces in source.encode(group, out_type=str, num_threads=threads)],
                    beam_size=job.beam,
                    max_batch_size=batch_size,
                    max_input_length=0,
                    min_decoding_length=job.min_output,
                    max_decoding_length=job.max_output,
                )
                outputs = [result.hypotheses[0] for result in results]
                target.decode(outputs, num_threads=threads)
                token_count += sum(map(len, outputs))
            seconds = time.perf_counter() - start
        timings.append(Timing(f"CTranslate2, {workers} × {batch_size}", seconds, token_count))
        del engine
    return timings


def compare_engines(name: str, job: Job, args: argparse.Namespace) -> Record:
    settings = [(1, 1)] if job.is_sequential else list(itertools.product(args.peer_workers, args.peer_batches))
    CTranslate2("float16").prepare(job)
    tolka_timing, peers = time_tolka(args.tolka, job), run_isolated(time_ctranslate2, job, settings)
    for timing in [tolka_timing, *peers]:
        print(
            f"{name}: {timing.engine}: {timing.tokens_per_second:,.0f} tokens/s in {timing.seconds:.3f} s",
            file=sys.stderr,
        )
    peer = max(peers, key=lambda timing: timing.tokens_per_second)
    return {
        "row": name,
        "lines": len(job.lines),
        "tolka tokens/s": round(tolka_timing.tokens_per_second),
        "peer tokens/s": round(peer.tokens_per_second),
        "peer": peer.engine,
        "ratio": round(tolka_timing.tokens_per_second / peer.tokens_per_second, 2),
    }


def create_jobs(args: argparse.Namespace) -> dict[str, Job]:
    opus = Job(
        models.get_opus_shaped_model(),
        read_sentences(args.file),
        "cuda",
        min_output=FIXED_OUTPUT,
        max_output=FIXED_OUTPUT,
    )
    base_jobs = {"opus": opus}
    if args.marian:
        base_jobs["marian"] = Job(
            models.get_marian_model(args.marian), read_sentences(args.marian_input or args.file), "cuda"
        )
    rows = {}
    for (name, job), is_sequential, beam in itertools.product(base_jobs.items(), (False, True), (1, 4)):
        lines = list(itertools.islice(itertools.cycle(job.lines), args.single_lines if is_sequential else args.lines))
        row = f"{name}, {'one line at a time' if is_sequential else 'file'}, beam {beam}"
        rows[row] = replace(job, lines=lines, beam=beam, is_sequential=is_sequential)
    return rows


def read_sentences(path: Path) -> list[str]:
    return [line for line in read_lines(path) if line.strip()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("file", type=Path, help="English text, one sentence a line; it is repeated if it is too short")
    parser.add_argument("--lines", type=int, default=30_000, metavar="N", help="in the file; default: %(default)s")
    parser.add_argument(
        "--single-lines", type=int, default=100, metavar="N", help="sent one at a time; default: %(default)s"
    )
    parser.add_argument("--marian", type=Path, metavar="DIR", help="a Marian model: decoder.yml, .npz and .spm files")
    parser.add_argument("--marian-input", type=Path, metavar="FILE", help="its text; default: the main file")
    parser.add_argument("--peer-workers", type=int, nargs="+", default=[1, 2, 4], metavar="N")
    parser.add_argument("--peer-batches", type=int, nargs="+", default=[256, 1024], metavar="N")
    parser.add_argument("--tolka", type=Path, default=Path("target/release/tolka"), help="default: %(default)s")
    args = parser.parse_args()
    try:
        print(report.format_table([compare_engines(name, job, args) for name, job in create_jobs(args).items()]))
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
