"""ONNX Runtime and OpenVINO: on ONNX files as they are, and on Optimum's exports of encoders and of T5."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bench.cache import get_or_create
from bench.engine import Call, Library, Output
from bench.job import Job, Model, has_cpu_flag
from bench.onnx_models import Feed
from bench.transformers4 import export_onnx

T5_GRAPHS = ["encoder_model.onnx", "decoder_model.onnx", "decoder_with_past_model.onnx"]
TASKS = {"embed": "feature-extraction", "classify": "text-classification"}
ENCODER_BATCH_SIZE, MAX_TOKENS = 16, 256

Run = Callable[[Feed], Any]
"""Returns a graph's first output. It ignores arrays that are not inputs of the graph."""


class Runtime(Library):
    @abstractmethod
    def open_model(self, path: Path, threads: int) -> Run: ...

    def convert_model(self, job: Job) -> Path:
        return Path(job.model.location) if job.usage == "run" else _export_model(job) / "model.onnx"

    def prepare(self, job: Job) -> None:
        self.convert_model(job)

    def load(self, job: Job, threads: int) -> Call:
        run = self.open_model(self.convert_model(job), threads)
        return (lambda feed: Output(array=run(feed))) if job.usage == "run" else _create_encoder_call(run, job)


@dataclass(frozen=True)
class OpenVino(Runtime):
    precision: str

    @property
    def name(self) -> str:
        return f"OpenVINO {self.precision}"

    def open_model(self, path: Path, threads: int) -> Run:
        import openvino

        settings = {"INFERENCE_PRECISION_HINT": self.precision, "INFERENCE_NUM_THREADS": threads}
        model = openvino.Core().compile_model(path, "CPU", settings)
        names = {name for port in model.inputs for name in port.names}
        return lambda feed: model({name: feed[name] for name in names & feed.keys()}, share_outputs=True)[0]


@dataclass(frozen=True)
class OnnxRuntime(Runtime):
    precision: str

    @property
    def name(self) -> str:
        return f"ONNX Runtime {self.precision}"

    def supports(self, job: Job) -> bool:
        """The translation loop is greedy and unbatched."""
        return job.usage != "translate" or (job.is_sequential and job.beam == 1)

    def convert_model(self, job: Job) -> Path:
        # Without VNNI, its x86 matmuls saturate on 8-bit weights, which corrupts T5's output.
        bits = 7 if has_cpu_flag("sse2") and not (has_cpu_flag("avx512_vnni") or has_cpu_flag("avx_vnni")) else 8
        name = f"{job.model.name}/onnx-{bits}-bit"
        if job.usage == "translate":
            return get_or_create(name, partial(_convert_t5, job.model, bits))
        if self.precision == "int8":
            return get_or_create(name, partial(_quantize_model, super().convert_model(job), bits)) / "model.onnx"
        return super().convert_model(job)

    def open_model(self, path: Path, threads: int) -> Run:
        graph = _Graph(path, threads)
        return lambda feed: graph.run(feed)[0]

    def load(self, job: Job, threads: int) -> Call:
        if job.usage != "translate":
            return super().load(job, threads)
        return _create_t5_call([_Graph(self.convert_model(job) / name, threads) for name in T5_GRAPHS], job)


class _Graph:
    def __init__(self, path: Path, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.inputs = [value.name for value in self.session.get_inputs()]
        self.outputs = [value.name.replace("present", "past_key_values") for value in self.session.get_outputs()]

    def run(self, values: Feed) -> Any:
        return self.session.run(None, {name: values[name] for name in self.inputs})

    def run_step(self, values: Feed) -> None:
        """Stores the outputs in `values`, under the input names of the next step."""
        values.update(zip(self.outputs, self.run(values), strict=True))


def _create_t5_call(graphs: list[_Graph], job: Job) -> Call:
    import numpy as np
    from sentencepiece import SentencePieceProcessor

    (encoder, first_step, next_step), tokenizer = graphs, SentencePieceProcessor(str(job.model.source_spm_path))

    def decode(line: str) -> list[int]:
        source = np.array([tokenizer.encode(job.model.prefix + line, add_eos=True)])
        mask = np.ones_like(source)
        values = {"input_ids": source, "attention_mask": mask, "encoder_attention_mask": mask}
        encoder.run_step(values)
        values["encoder_hidden_states"] = values["last_hidden_state"]
        output: list[int] = []
        token = tokenizer.pad_id()
        while len(output) < job.max_output:
            values["input_ids"] = np.array([[token]])
            (next_step if output else first_step).run_step(values)
            token = int(values["logits"][0, -1].argmax())
            if token == tokenizer.eos_id():
                break
            output.append(token)
        return output

    def translate(lines: list[str]) -> Output:
        outputs = [decode(line) for line in lines]
        return Output(
            sum(map(len, outputs)), [tokenizer.decode([i for i in ids if i < len(tokenizer)]) for ids in outputs]
        )

    return translate


def _create_encoder_call(run: Run, job: Job) -> Call:
    """Sorts by length, so that batches have little padding."""
    import numpy as np
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(_export_model(job) / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)

    def pad_rows(rows: list[list[int]]) -> Any:
        return np.array([row + [0] * (len(rows[-1]) - len(row)) for row in rows])

    def run_batch(batch: list[Any]) -> Any:
        ids, types = pad_rows([item.ids for item in batch]), pad_rows([item.type_ids for item in batch])
        mask = (ids != 0).astype(np.int64)
        output = run({"input_ids": ids, "attention_mask": mask, "token_type_ids": types})
        if job.usage == "classify":
            return output.copy()
        sums = np.einsum("btd,bt->bd", output, mask.astype(np.float32))
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def encode(lines: list[str]) -> Output:
        texts = tokenizer.encode_batch_fast([tuple(line.split("\t")) if "\t" in line else line for line in lines])
        order = np.argsort([len(text) for text in texts])
        batches = (order[start : start + ENCODER_BATCH_SIZE] for start in range(0, len(order), ENCODER_BATCH_SIZE))
        rows = np.concatenate([run_batch([texts[index] for index in batch]) for batch in batches])
        return Output(array=rows[np.argsort(order)])

    return encode


def _export_model(job: Job) -> Path:
    return get_or_create(f"{job.model.name}/onnx", partial(export_onnx, job.model.location, TASKS[job.usage]))


def _quantize_model(original: Path, bits: int, directory: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(original, directory / original.name, per_channel=True, reduce_range=bits == 7)


def _convert_t5(model: Model, bits: int, directory: Path) -> None:
    exported = directory.with_name("f32")
    export_onnx(model.location, "text2text-generation-with-past", exported)
    for name in T5_GRAPHS:
        _quantize_model(exported / name, bits, directory)
