"""The error of each engine's results relative to f32."""

import io
from collections.abc import Iterator
from dataclasses import replace

from bench.engine import Engine
from bench.isolation import run_isolated
from bench.job import Job, Measurement
from bench.peers.ct2 import CTranslate2
from bench.peers.onnx import OnnxRuntime
from bench.report import Record

COLUMNS = [
    "row",
    "engine",
    "equal lines",
    "BLEU",
    "mean cosine",
    "min cosine",
    "max error",
    "relative RMS error",
]


def compare_texts(tolka: Engine, job: Job, references: list[str] | None) -> Iterator[Record]:
    """Each engine is compared with its own f32."""
    pairs: list[dict[str, tuple[Engine, Job]]] = [
        {"tolka f32": (tolka, replace(job, precision="f32")), "tolka": (tolka, job)},
        {peer.name: (peer, job) for peer in map(CTranslate2, ["float32", "int8"])},
    ]
    for pair in pairs:
        outputs = [engine.measure_once(engine_job).texts for engine, engine_job in pair.values()]
        for name, output in zip(pair, outputs, strict=True):
            equal_count = sum(line == reference for line, reference in zip(output, outputs[0], strict=True))
            record: Record = {"engine": name, "equal lines": f"{equal_count / len(output):.1%}"}
            yield record | ({"BLEU": round(run_isolated(compute_bleu, output, references), 2)} if references else {})


def compare_arrays(tolka: Engine, peers: list[Engine], job: Job) -> Iterator[Record]:
    """Vectors, or a graph's first output, are compared with ONNX Runtime's in f32."""
    reference = OnnxRuntime("f32")
    expected = reference.measure_once(job)
    for name, engine in ({"tolka": tolka} | {peer.name: peer for peer in peers if peer != reference}).items():
        yield {"engine": name} | _compute_errors(engine.measure_once(job), expected, job.usage == "embed")


def _compute_errors(run: Measurement, reference: Measurement, are_unit_vectors: bool) -> Record:
    import numpy as np

    actual, expected = (np.load(io.BytesIO(item.array)) for item in (run, reference))
    if are_unit_vectors:
        cosines = (actual * expected).sum(1)
        return {"mean cosine": f"{cosines.mean():.5f}", "min cosine": f"{cosines.min():.5f}"}
    error = actual - expected
    relative = np.linalg.norm(error) / np.linalg.norm(expected)
    return {"max error": f"{abs(error).max():.1e}", "relative RMS error": f"{relative:.1e}"}


def compute_bleu(translations: list[str], references: list[str]) -> float:
    import sacrebleu

    return float(sacrebleu.corpus_bleu(translations, [references]).score)
