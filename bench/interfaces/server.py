"""`tolka serve`. Sequential input uses one client, and bulk input many that each send one line at a time."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import process, serving
from bench.engine import Engine
from bench.job import Job, Measurement

CONCURRENT_CLIENT_COUNT = 128
SUPPORTED_OPTIONS = {"raw", "format", "n_best", "truncate"}
"""The options that the server has a flag or a field for, or does not need."""


@dataclass(frozen=True)
class Server(Engine):
    binary: Path

    @property
    def name(self) -> str:
        return "server"

    def supports(self, job: Job) -> bool:
        has_unsupported_options = (
            job.options.keys() - SUPPORTED_OPTIONS or job.min_output or job.ensemble or job.shortlist or job.on_token
        )
        return job.usage in ("translate", "embed") and not has_unsupported_options

    def prepare(self, job: Job) -> None:
        self.measure(job.create_warm_up_job())

    def measure(self, job: Job) -> Measurement:
        return self.measure_under_load(job, 1 if job.is_sequential else CONCURRENT_CLIENT_COUNT)[0]

    def measure_under_load(self, job: Job, client_count: int) -> tuple[Measurement, serving.LoadResult]:
        command = [str(process.resolve_binary(self.binary)), "serve", "-m", job.model.location, "--beam", str(job.beam)]
        command += ["--from", "en", "--to", "de"] if job.is_search else []
        command += ["--raw"] if job.options.get("raw") else []
        command += ["--precision", job.precision] if job.precision else []
        encode_request, texts = partial(_encode_request, job), [text for call in job.get_call_inputs() for text in call]
        with serving.start_server(command) as server:
            serving.run_load(server, job.create_warm_up_job().get_call_inputs()[0], 1, encode_request)
            initial_token_count = server.get_translated_token_count()
            load = serving.run_load(server, texts, client_count, encode_request)
            peak_mb, token_count = (
                process.read_memory_mb("VmHWM", server.pid),
                server.get_translated_token_count() - initial_token_count,
            )
        if job.is_search:
            return Measurement(load.seconds, peak_mb, token_count, load.get_translations()), load
        return Measurement(load.seconds, peak_mb), load


def _encode_request(job: Job, text: str) -> bytes:
    if job.usage == "embed":  # OpenAI's client asks for base64 too.
        return serving.encode_json_post(
            "/v1/embeddings", {"model": job.model.location, "input": text, "encoding_format": "base64"}
        )
    return serving.encode_translation(text, format=job.format or "text", alternatives=job.options.get("n_best", 1) - 1)
