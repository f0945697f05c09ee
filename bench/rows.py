"""The rows of the benchmark table: their workloads, input sizes, peers and thresholds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from bench import marian_shapes, models, nllb_shape, workloads
from bench.documents import WRITERS
from bench.engine import Engine
from bench.exports import Lstm, ResNet
from bench.interfaces.command import ColdCacheCommand, Command, ProfileCommand
from bench.interfaces.python import Python
from bench.interfaces.rust import Rust
from bench.interfaces.server import Server
from bench.job import Job, has_cpu_flag
from bench.peers.ct2 import CTranslate2
from bench.peers.marian import PACKED8, Marian
from bench.peers.onnx import OnnxRuntime, OpenVino
from bench.peers.pytorch import PyTorch
from bench.thresholds import (
    Threshold,
    require_max_mb,
    require_max_ms,
    require_memory_ratio,
    require_python_overhead_ms,
    require_speedup,
)
from bench.workloads import FIXED_OUTPUT as FIXED_OUTPUT

Interfaces = Callable[[Path, Path], list[Engine]]
"""Takes the paths of the command and of the Rust example."""


def create_all_interfaces(binary: Path, example: Path) -> list[Engine]:
    return [Command(binary), Rust(example), Python(), Server(binary)]


def create_command(binary: Path, _: Path) -> list[Engine]:
    """For a row that only varies another's precision or model."""
    return [Command(binary)]


def create_cold_cache_command(binary: Path, _: Path) -> list[Engine]:
    return [ColdCacheCommand(binary)]


def create_profile_commands(binary: Path, _: Path) -> list[Engine]:
    return [Command(binary), ProfileCommand(binary), ProfileCommand(binary, models.EMBEDDER.location)]


@dataclass(frozen=True)
class Size:
    count: int
    """The input size in the workload's unit, usually lines."""
    thresholds: Sequence[Threshold] = ()


@dataclass(frozen=True)
class Row:
    workload: workloads.Workload
    small: Size | None
    """Its lines are sent one at a time."""
    large: Size | None
    peers: Sequence[Engine] = ()
    overrides: dict[str, Any] = field(default_factory=dict)
    """Overrides fields of the workload's job. `options` are merged into the job's."""
    interfaces: Interfaces = create_all_interfaces

    def create_job(self, files: workloads.Files, size: Size) -> Job:
        job = self.workload(files, size.count)
        overrides = self.overrides | {"options": job.options | self.overrides.get("options", {})}
        return replace(job, is_sequential=size is self.small, **overrides)


CT2, CT2_F32 = CTranslate2("int8"), CTranslate2("float32")
ORT, ORT_INT8 = OnnxRuntime("f32"), OnnxRuntime("int8")
F32_RUNTIMES = [ORT, OpenVino("f32")]
FAST_RUNTIMES = [ORT_INT8, OpenVino("bf16")] if has_cpu_flag("avx512_bf16") else [ORT_INT8]
MARIAN, MARIAN_F32 = Marian(PACKED8), Marian("float32")
BEAM, F32, BF16, INT8 = {"beam": 4}, {"precision": "f32"}, {"precision": "bf16"}, {"precision": "int8"}
SPEEDUP_2X, SPEEDUP_1X = [require_speedup(2)], [require_speedup(1)]


def _build_model_rows() -> dict[str, Row]:
    t5, flan, flan_base = (partial(workloads.create_t5_job, name) for name in models.T5_MODELS)
    s2s, student = (
        partial(workloads.create_marian_shape_job, get_model)
        for get_model in (marian_shapes.get_s2s_model, marian_shapes.get_student_model)
    )
    greedy_thresholds = [
        require_speedup(2),
        require_memory_ratio(0.4),
        require_speedup(0.95, "command", interface="Python"),
        require_speedup(0.8, "command", interface="server"),
    ]
    avx2_row = Row(t5, None, Size(200, [require_speedup(1.2)]), [CT2], {"avx2_only": True}, create_command)
    return {
        "t5-greedy": Row(t5, Size(8, [require_speedup(2.5)]), Size(397, greedy_thresholds), [CT2, ORT_INT8]),
        "t5-beam": Row(t5, Size(3), Size(128, [require_speedup(2), require_memory_ratio(0.33)]), [CT2], BEAM),
        "t5-f32": Row(t5, Size(3), Size(128, [require_speedup(1.3)]), [CT2_F32], F32, create_command),
        **({"t5-avx2": avx2_row} if has_cpu_flag("avx512f") or has_cpu_flag("avx_vnni") else {}),
        "flan-t5-small": Row(flan, Size(4), Size(128, [require_speedup(1.5)]), [CT2], interfaces=create_command),
        "flan-t5-base": Row(flan_base, Size(1), Size(48, [require_speedup(1.5)]), [CT2], interfaces=create_command),
        "marian-greedy": Row(workloads.create_marian_job, Size(100), Size(2500, SPEEDUP_2X), [CT2, MARIAN]),
        "marian-beam": Row(workloads.create_marian_job, Size(60), Size(1000, SPEEDUP_2X), [CT2, MARIAN], BEAM),
        "marian-word": Row(workloads.create_one_word_job, Size(500, [require_python_overhead_ms(0.2)]), None, [CT2]),
        # Marian crashes on `s2s` in packed8.
        "s2s": Row(s2s, Size(4), Size(160, SPEEDUP_2X), [Marian("intgemm8")]),
        "s2s-f32": Row(s2s, Size(2), Size(128, SPEEDUP_2X), [MARIAN_F32], F32, create_command),
        "student": Row(student, Size(20), Size(768, SPEEDUP_2X), [MARIAN]),
        "opus-greedy": Row(workloads.create_opus_job, Size(4), Size(128, SPEEDUP_2X), [CT2]),
        "opus-beam": Row(workloads.create_opus_job, Size(2), Size(64, SPEEDUP_2X), [CT2], BEAM),
        "nllb": Row(workloads.create_nllb_job, Size(1), Size(32, SPEEDUP_2X), [CT2]),
    }


def _build_startup_rows() -> dict[str, Row]:
    t5 = partial(workloads.create_short_line_job, partial(models.get_t5_model, "t5-small"), 256)
    nllb = partial(workloads.create_short_line_job, nllb_shape.get_model, 1)
    return {
        "nllb-start": Row(nllb, None, Size(1, [require_max_ms(300)]), interfaces=create_command),
        "nllb-compile": Row(
            nllb, None, Size(1, [require_max_mb(1.5 * nllb_shape.FILE_MB)]), interfaces=create_cold_cache_command
        ),
        "t5-start": Row(t5, None, Size(1, [require_max_ms(100)]), interfaces=create_command),
        "t5-compile": Row(t5, None, Size(1, [require_max_ms(5000)]), interfaces=create_cold_cache_command),
    }


def _build_option_rows() -> dict[str, Row]:
    """These use the Marian model, which is fast enough to expose an option's overhead."""

    def create_greedy_row(**options: object) -> Row:
        return Row(workloads.create_marian_job, Size(48), Size(1800), [CT2], {"options": options})

    def create_beam_row(**options: object) -> Row:
        return Row(workloads.create_marian_job, Size(32), Size(700), [CT2], BEAM | {"options": options})

    return {
        "n-best": create_beam_row(n_best=4),
        "length-penalties": create_beam_row(normalize=0.6, word_penalty=0.2),
        "word-scores": create_greedy_row(word_scores=True),
        "alignment": create_greedy_row(alignment=True),
        "prefix": create_greedy_row(prefix="Auf dem Bild"),
        "bans": create_greedy_row(banned=["Mann", "eine Frau", "auf der Straße"]),
        "repetition": create_greedy_row(repetition_penalty=1.2, no_repeat_ngram=3),
        "skip-cost": create_greedy_row(skip_cost=True),
        "sample": create_greedy_row(sampling={"temperature": 0.8}),
        "top-k": create_greedy_row(sampling={"top_k": 10}),
        "top-p": replace(create_greedy_row(sampling={"top_p": 0.9}), large=Size(900)),
        "epsilon": create_greedy_row(sampling={"epsilon": 0.02}),
        "callback": replace(create_greedy_row(), overrides={"on_token": True}),
        "shortlist": replace(create_greedy_row(), workload=workloads.create_shortlist_job),
        "ensemble": Row(workloads.create_ensemble_job, Size(24), Size(1000), [MARIAN]),
        "prose": create_greedy_row(raw=False),
        "glossary": create_greedy_row(raw=False, glossary={"dog": "Vierbeiner", "bike": "Velo", "beach": "Badestrand"}),
        **{name: create_greedy_row(raw=False, format=name) for name in WRITERS},
    }


def _build_usage_rows() -> dict[str, Row]:
    embed = partial(workloads.create_text_job, models.EMBEDDER, "embed")
    classify, score_gpt2 = (
        partial(workloads.create_text_job, models.CLASSIFIER, "classify"),
        partial(workloads.create_text_job, models.GPT2, "score"),
    )
    sampled, marian_thresholds = INT8 | {"options": {"sampling": {"top_p": 0.9}}}, [require_speedup(2, "Marian")]
    return {
        "generate": Row(workloads.create_generation_job, Size(1), Size(32), [CT2_F32]),
        "generate-int8": Row(workloads.create_generation_job, Size(2), Size(64), [CT2], INT8, create_command),
        "generate-top-p": Row(workloads.create_generation_job, Size(1), Size(36), [CT2], sampled, create_command),
        "score": Row(workloads.create_scoring_job, Size(60), Size(800, marian_thresholds), [CT2_F32, MARIAN_F32]),
        "score-int8": Row(
            workloads.create_scoring_job, Size(100), Size(1600, marian_thresholds), [CT2, MARIAN], INT8, create_command
        ),
        "score-gpt2": Row(score_gpt2, Size(6), Size(48), [CT2_F32], interfaces=create_command),
        "embed": Row(embed, Size(100, SPEEDUP_2X), Size(1191, [require_speedup(1.5)]), FAST_RUNTIMES),
        "classify": Row(classify, Size(12), Size(96), F32_RUNTIMES),
        "classify-int8": Row(classify, Size(24), Size(200), FAST_RUNTIMES, INT8, create_command),
        "rerank": Row(workloads.create_reranking_job, Size(32), Size(256), F32_RUNTIMES),
    }


def _build_training_rows() -> dict[str, Row]:
    transformer, s2s = (
        partial(workloads.create_training_job, "transformer", 10),
        partial(workloads.create_training_job, "s2s", 4),
    )
    thresholds = [
        require_speedup(3, "Marian"),
        require_speedup(2, "PyTorch"),
        require_memory_ratio(1, "Marian"),
        require_memory_ratio(1, "PyTorch"),
    ]
    return {
        "train-transformer": Row(transformer, Size(100), Size(1000, thresholds), [MARIAN_F32, PyTorch()], BF16),
        "train-s2s": Row(s2s, Size(100), Size(1000, SPEEDUP_2X), [MARIAN_F32], BF16, create_command),
        "fine-tune": Row(workloads.create_fine_tuning_job, None, Size(96), [PyTorch()]),
    }


def _build_graph_rows() -> dict[str, Row]:
    def create_lstm_row(precision: dict[str, str], min_speedup: float, interfaces: Interfaces) -> Row:
        workload = partial(workloads.create_exported_job, lambda batch: Lstm(50, batch, 320, 512, 2))
        return Row(
            workload,
            Size(1, [require_speedup(min_speedup)]),
            Size(32, [require_speedup(min_speedup)]),
            [ORT],
            precision,
            interfaces,
        )

    def create_narrow_row(precision: dict[str, str], min_speedup: float) -> Row:
        workload = partial(workloads.create_exported_job, lambda batch: Lstm(100, batch, 128, 128, 1))
        return Row(workload, Size(1, [require_speedup(min_speedup)]), None, [ORT], precision, create_command)

    resnet18, resnet50 = (partial(workloads.create_exported_job, partial(ResNet, depth)) for depth in (18, 50))
    native_thresholds = [require_speedup(1 / 1.2, "native", interface="imported")]
    return {
        "onnx-minilm": Row(workloads.create_minilm_job, Size(1, SPEEDUP_1X), Size(16, SPEEDUP_1X), [ORT]),
        "onnx-minilm-int8": Row(
            workloads.create_minilm_job,
            Size(1, native_thresholds),
            Size(16, native_thresholds),
            [ORT_INT8],
            INT8,
            create_profile_commands,
        ),
        "onnx-t5-encoder": Row(
            workloads.create_t5_encoder_job, Size(1, SPEEDUP_1X), Size(8, SPEEDUP_1X), [ORT], interfaces=create_command
        ),
        "onnx-t5-step": Row(workloads.create_t5_step_job, Size(1, SPEEDUP_1X), Size(16, SPEEDUP_1X), [ORT]),
        "onnx-silero": Row(workloads.create_silero_job, Size(1, SPEEDUP_1X), None, [ORT]),
        "lstm": create_lstm_row(F32, 1, create_all_interfaces),
        "lstm-bf16": create_lstm_row(BF16, 1.8, create_command),
        "lstm-int8": create_lstm_row(INT8, 3, create_command),
        "lstm-narrow": create_narrow_row(F32, 1),
        "lstm-narrow-bf16": create_narrow_row(BF16, 1.8),
        "lstm-narrow-int8": create_narrow_row(INT8, 3),
        "resnet18": Row(resnet18, Size(1, SPEEDUP_1X), Size(8, SPEEDUP_1X), F32_RUNTIMES),
        "resnet50": Row(resnet50, Size(1, SPEEDUP_1X), None, F32_RUNTIMES, interfaces=create_command),
    }


ROWS = (
    _build_model_rows()
    | _build_startup_rows()
    | _build_option_rows()
    | _build_usage_rows()
    | _build_training_rows()
    | _build_graph_rows()
)
