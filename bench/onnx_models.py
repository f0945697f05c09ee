"""The benchmarked ONNX models and their inputs. The parity tests also use them."""

import importlib.util
from functools import partial
from pathlib import Path
from typing import Any

from bench.cache import get_or_create
from bench.job import BenchError
from bench.transformers4 import export_onnx

Feed = dict[str, Any]
SILERO_CONTEXT, SILERO_CHUNK = 64, 512


def get_minilm_path(file: str = "model.onnx") -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))


def get_t5_path(part: str) -> Path:
    """`part` is `encoder`, `decoder` or `decoder_with_past`, as Optimum exports them."""
    export = partial(export_onnx, "google-t5/t5-small", "text2text-generation-with-past")
    return get_or_create("t5-small-onnx", export) / f"{part}_model.onnx"


def get_silero_path() -> Path:
    """Importing the package would load PyTorch."""
    package = importlib.util.find_spec("silero_vad")
    if package is None or package.origin is None:
        raise BenchError("the package silero-vad is not installed")
    return Path(package.origin).parent / "data/silero_vad.onnx"


def create_token_feed(batch_size: int, length: int, *, has_types: bool = False) -> Feed:
    import numpy as np

    ids = np.random.default_rng(0).integers(1000, 20_000, (batch_size, length))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    return feed | ({"token_type_ids": np.zeros_like(ids)} if has_types else {})


def create_t5_step_feed(batch_size: int, source_length: int, past_length: int) -> Feed:
    import numpy as np

    rng = np.random.default_rng(0)
    feed = {
        "input_ids": create_token_feed(batch_size, 1)["input_ids"],
        "encoder_attention_mask": np.ones((batch_size, source_length), np.int64),
    }
    for layer in range(6):
        for side, length in [("decoder", past_length), ("encoder", source_length)]:
            for part in ["key", "value"]:
                feed[f"past_key_values.{layer}.{side}.{part}"] = rng.standard_normal((batch_size, 8, length, 64), "f4")
    return feed


def create_silero_feed(samples: Any) -> Feed:
    import numpy as np

    return {"input": samples[None].astype("f4"), "state": np.zeros((2, 1, 128), "f4"), "sr": np.array(16_000)}


def create_silero_noise_feed() -> Feed:
    import numpy as np

    return create_silero_feed(0.1 * np.random.default_rng(0).standard_normal(SILERO_CONTEXT + SILERO_CHUNK))


def save_feed(feed: Feed, directory: Path) -> None:
    import numpy as np

    for name, array in feed.items():
        np.save(directory / f"{name}.npy", array)


def list_input_files(directory: Path) -> dict[str, Path]:
    """Returns the file of each input, by input name."""
    return {path.stem: path for path in sorted(directory.glob("*.npy"))}


def format_input_flags(files: dict[str, Path]) -> list[str]:
    return [f"--input={name}={path}" for name, path in files.items()]
