"""CTranslate2. An option that it lacks is replaced by the closest cheaper one."""

import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bench import shortlists
from bench.cache import get_or_create
from bench.engine import Call, Library, Output
from bench.job import Job, Model, has_cpu_flag
from bench.models import find_marian_weights
from bench.peers.batches import choose_batch_size
from bench.process import run_tool

AVX2_CAP = {"CT2_FORCE_CPU_ISA": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
OPTION_NAMES = {
    "n_best": "num_hypotheses",
    "normalize": "length_penalty",
    "repetition_penalty": "repetition_penalty",
    "no_repeat_ngram": "no_repeat_ngram_size",
    "alignment": "return_attention",
    "word_scores": "return_scores",
    "temperature": "sampling_temperature",
    "top_k": "sampling_topk",
    "top_p": "sampling_topp",
}
"""Maps tolka's option names to CTranslate2's."""
SCORE_BATCH_SIZE = 16


@dataclass(frozen=True)
class CTranslate2(Library):
    precision: str

    @property
    def name(self) -> str:
        return f"CTranslate2 {self.precision}"

    def convert_model(self, job: Job) -> Path:
        directory = convert_model(job.model, "int8" if self.precision == "int8" else "float32")
        if not job.shortlist:
            return directory
        name = f"{job.model.name}/{directory.name}-{job.shortlist.parent.name}"
        return get_or_create(name, partial(_copy_with_vocabulary_map, directory, job.model, job.shortlist))

    def prepare(self, job: Job) -> None:
        self.convert_model(job)

    def load(self, job: Job, threads: int) -> Call:
        """For bulk input, each core runs separate batches."""
        if job.avx2_only:
            os.environ.update(AVX2_CAP)
        elif has_cpu_flag("avx512bw"):  # CTranslate2 defaults to at most AVX2.
            os.environ.setdefault("CT2_FORCE_CPU_ISA", "AVX512")
        # Only its converters need these, and they would inflate its peak memory. None makes an import fail.
        sys.modules.update(torch=None, transformers=None)  # type: ignore[call-overload]
        import ctranslate2

        is_language_model = job.model.family == "gpt2"
        engine = (ctranslate2.Generator if is_language_model else ctranslate2.Translator)(
            str(self.convert_model(job)),
            device=job.device,
            compute_type=self.precision,
            inter_threads=1 if job.is_sequential else threads,
            intra_threads=threads if job.is_sequential else 1,
        )
        return (
            _create_language_model_call(engine, job, self.convert_model(job))
            if is_language_model
            else _create_translator_call(engine, job)
        )


def _build_search_options(job: Job) -> dict[str, Any]:
    options = job.options | ({"top_k": 0} | job.options["sampling"] if "sampling" in job.options else {})
    peer_options = {
        peer_name: options[tolka_name] for tolka_name, peer_name in OPTION_NAMES.items() if tolka_name in options
    }
    return peer_options | {"beam_size": job.beam, "max_batch_size": choose_batch_size(job)}


def _create_translator_call(engine: Any, job: Job) -> Call:
    from sentencepiece import SentencePieceProcessor

    model = job.model
    source, target = (SentencePieceProcessor(str(path)) for path in (model.source_spm_path, model.target_spm_path))
    source_suffix = [] if model.family == "marian" else ["</s>"]  # A converted Marian model appends EOS itself.
    source_prefix, forced_tokens = (["eng_Latn"], ["deu_Latn"]) if model.family == "nllb" else ([], [])
    prefix = forced_tokens + target.encode(job.options.get("prefix", ""), out_type=str)
    options = _build_search_options(job) | {
        "max_input_length": 0,
        "min_decoding_length": job.min_output + len(forced_tokens),
        "max_decoding_length": job.max_output + len(forced_tokens),
        "suppress_sequences": [target.encode(phrase, out_type=str) for phrase in job.options.get("banned", [])],
        "use_vmap": bool(job.shortlist),
    }

    def tokenize(line: str) -> Any:
        return source_prefix + source.encode(model.prefix + line, out_type=str) + source_suffix

    def translate(lines: list[str]) -> Output:
        results = engine.translate_batch([*map(tokenize, lines)], [prefix] * len(lines) if prefix else None, **options)
        outputs, unk_id = (
            [target.piece_to_id(item.hypotheses[0][len(forced_tokens) :]) for item in results],
            target.unk_id(),
        )
        return Output(sum(map(len, outputs)), [target.decode([i for i in ids if i != unk_id]) for ids in outputs])

    def score(lines: list[str]) -> Output:
        pairs = [line.split("\t") for line in lines]
        token_lists = [tokenize(pair[0]) for pair in pairs], [target.encode(pair[1], out_type=str) for pair in pairs]
        return Output(
            array=[sum(item.log_probs) for item in engine.score_batch(*token_lists, max_batch_size=SCORE_BATCH_SIZE)]
        )

    return score if job.usage == "score" else translate


def _create_language_model_call(engine: Any, job: Job, directory: Path) -> Call:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    lengths = {"min_length": job.min_output, "max_length": job.max_output, "include_prompt_in_result": False}

    def tokenize(lines: list[str]) -> list[list[str]]:
        return [encoding.tokens for encoding in tokenizer.encode_batch(lines)]

    def generate(prompts: list[str]) -> Output:
        outputs = [
            item.sequences_ids[0]
            for item in engine.generate_batch(tokenize(prompts), **lengths, **_build_search_options(job))
        ]
        return Output(sum(map(len, outputs)), tokenizer.decode_batch(outputs))

    def score(lines: list[str]) -> Output:
        texts = [["<|endoftext|>", *text, "<|endoftext|>"] for text in tokenize(lines)]
        return Output(
            array=[sum(item.log_probs) for item in engine.score_batch(texts, max_batch_size=SCORE_BATCH_SIZE)]
        )

    return score if job.usage == "score" else generate


def _copy_with_vocabulary_map(original: Path, model: Model, shortlist: Path, directory: Path) -> None:
    shutil.copytree(original, directory, dirs_exist_ok=True)
    shortlists.write_vocabulary_map(model, shortlist, directory / "vmap.txt")


def convert_model(model: Model, quantization: str = "float32") -> Path:
    """Returns the directory with the output of CTranslate2's converter and the tokenizer."""
    return get_or_create(
        f"{model.name}/ctranslate2-{quantization}", partial(_write_converted_model, model, quantization)
    )


def _write_converted_model(model: Model, quantization: str, directory: Path) -> None:
    output_flags = ["--force", "--quantization", quantization, "--output_dir", str(directory)]
    with tempfile.TemporaryDirectory() as temporary_directory:
        if model.family == "gpt2":
            _run_converter(model, Path(temporary_directory), [*output_flags, "--copy_files", "tokenizer.json"])
            return
        _run_converter(model, Path(temporary_directory), output_flags)
    shutil.copy(model.source_spm_path, directory / "source.spm")
    shutil.copy(model.target_spm_path, directory / "target.spm")


def _run_converter(model: Model, temporary_directory: Path, output_flags: list[str]) -> None:
    if model.family != "marian":
        run_tool("ct2-transformers-converter", "--model", model.location, *output_flags)
        return
    vocabulary_paths = [temporary_directory / "source.yml", temporary_directory / "target.yml"]
    _write_yaml_vocabulary(model.source_spm_path, vocabulary_paths[0])
    _write_yaml_vocabulary(model.target_spm_path, vocabulary_paths[1])
    weights = temporary_directory / "model.npz"
    _copy_without_padding(find_marian_weights(Path(model.location)), weights)
    run_tool("ct2-marian-converter", "--model_path", weights, "--vocab_paths", *vocabulary_paths, *output_flags)


def _copy_without_padding(weights: Path, copy: Path) -> None:
    """The converter expects one NUL after the model's settings, where recent versions of Marian write many."""
    import numpy as np

    arrays = dict(np.load(weights))
    settings = arrays["special:model.yml"]
    arrays["special:model.yml"] = settings[: np.count_nonzero(settings) + 1]
    np.savez(copy, **arrays)


def _write_yaml_vocabulary(spm_path: Path, path: Path) -> None:
    """The converter reads only YAML vocabularies."""
    from sentencepiece import SentencePieceProcessor

    model = SentencePieceProcessor(str(spm_path))
    quoted = [model.id_to_piece(i).replace("'", "''") for i in range(len(model))]
    path.write_text("".join(f"'{piece}': {i}\n" for i, piece in enumerate(quoted)), encoding="utf-8")
