"""The Rust API, through `crates/tolka/examples/timed.rs`, which times it as a library is timed here."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from bench import process
from bench.engine import Engine
from bench.job import Job, Measurement, write_lines


@dataclass(frozen=True)
class Rust(Engine):
    program: Path

    @property
    def name(self) -> str:
        return "Rust"

    def supports(self, job: Job) -> bool:
        return job.usage != "fine-tune"

    def prepare(self, job: Job) -> None:
        if not job.is_training:
            self.measure(replace(job, lines=[], inputs={}))

    def measure(self, job: Job) -> Measurement:
        with process.create_temporary_directory() as directory:
            request = {"usage": job.usage, "model": job.model.location, **job.build_options}
            if job.is_training:
                request |= {"corpus": write_lines(directory / "pairs.tsv", job.lines), "output": directory / "model"}
            else:
                request |= {"options": job.all_options, "on_token": job.on_token, "inputs": [*job.inputs.items()]}
                request |= {
                    "warm_up": next(iter(job.create_warm_up_job().get_call_inputs()), []),
                    "calls": job.get_call_inputs(),
                }
            file = write_lines(directory / "job.json", [json.dumps(request, default=str)])
            completed = process.run_command([process.resolve_binary(self.program), file])
        timing = json.loads(completed.stdout_lines[0])
        return Measurement(timing["seconds"], completed.peak_mb, timing["tokens"], timing["texts"])
