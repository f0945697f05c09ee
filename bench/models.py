"""The models that are timed."""

import hashlib
import json
import shutil
from functools import partial
from pathlib import Path

import yaml

from bench.cache import get_or_create
from bench.job import BenchError, Model

T5_MODELS = {
    "t5-small": "google-t5/t5-small",
    "flan-t5-small": "google/flan-t5-small",
    "flan-t5-base": "google/flan-t5-base",
}
OPUS_VOCAB_SIZE = 58_101
GPT2 = Model("distilgpt2", "distilbert/distilgpt2", "gpt2")
EMBEDDER = Model("all-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L6-v2", "bert")
CLASSIFIER = Model("distilbert-sst-2", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "bert")
RERANKER = Model("ms-marco-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2", "bert")


def get_t5_model(name: str) -> Model:
    spm_path = get_or_create(f"{name}/pieces", partial(_download_spm, T5_MODELS[name])) / "spiece.model"
    return Model(name, T5_MODELS[name], "t5", spm_path, spm_path)


def _download_spm(repository: str, directory: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download(repository, "spiece.model"), directory)


def get_opus_shaped_model() -> Model:
    """Random weights in the shape of an OPUS-MT model. It uses t5-small's tokenizer."""
    spm_path = get_t5_model("t5-small").source_spm_path
    directory = get_or_create("opus-shape/model", partial(_write_opus_shaped, spm_path))
    return Model("opus-shape", str(directory), "marian-mt", spm_path, spm_path)


def _write_opus_shaped(spm_path: Path, directory: Path) -> None:
    import sentencepiece
    import torch
    from transformers import MarianConfig, MarianMTModel, MarianTokenizer

    tokenizer = sentencepiece.SentencePieceProcessor(str(spm_path))
    tokens = [tokenizer.id_to_piece(i) for i in range(len(tokenizer)) if not tokenizer.is_control(i)]
    tokens.insert(0, "</s>")
    pad_id = OPUS_VOCAB_SIZE - 1
    tokens += [f"▁word{i}" for i in range(len(tokens), pad_id)] + ["<pad>"]
    vocabulary = directory / "vocab.json"
    vocabulary.write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    MarianTokenizer(str(spm_path), str(spm_path), str(vocabulary), source_lang="en", target_lang="de").save_pretrained(
        directory
    )

    stack = {"layers": 6, "attention_heads": 8, "ffn_dim": 2048}
    settings = {
        **{f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in stack.items()},
        "d_model": 512,
        "activation_function": "swish",
        "scale_embedding": True,
        "max_position_embeddings": 512,
        "vocab_size": OPUS_VOCAB_SIZE,
        "pad_token_id": pad_id,
        "decoder_start_token_id": pad_id,
    }
    torch.manual_seed(0)
    model = MarianMTModel(MarianConfig.from_dict(settings))
    model.generation_config.bad_words_ids = [[pad_id]]
    model.save_pretrained(directory)


def get_marian_model(directory: Path) -> Model:
    """A directory with a `decoder.yml` that names one `.npz` transformer and its `.spm` vocabularies."""
    config = directory.resolve() / "decoder.yml"
    weights, (source, target) = find_marian_weights(config), _list_marian_files(config, "vocabs", ".spm", 2)
    fingerprint = hashlib.sha256(f"{weights} {weights.stat().st_mtime_ns}".encode()).hexdigest()[:12]
    return Model(f"marian-{fingerprint}", str(config), "marian", source, target)


def find_marian_weights(config: Path) -> Path:
    return _list_marian_files(config, "models", ".npz", 1)[0]


def _list_marian_files(config: Path, key: str, suffix: str, count: int) -> list[Path]:
    files = [config.parent / name for name in yaml.safe_load(config.read_bytes()).get(key, [])]
    if [file.suffix for file in files] != [suffix] * count:
        raise BenchError(f"{config}: `{key}` must list {count} {suffix} file(s)")
    return files
