"""Random weights in the shape of NLLB-200's distilled 600M model: 2.5 GB. It uses t5-small's tokenizer."""

import json
from functools import partial
from pathlib import Path

from bench import models
from bench.cache import get_or_create
from bench.job import Model

PIECE_COUNT, VOCAB_SIZE, MODEL_DIM, FFN_DIM, LAYER_COUNT = 256_000, 256_206, 1024, 4096, 12
FILE_MB = 2346
PROJECTIONS = ["q", "k", "v", "out"]


def get_model() -> Model:
    directory = get_or_create(
        "nllb-shape/model", partial(_write_model, models.get_t5_model("t5-small").source_spm_path)
    )
    spm_path = directory / "sentencepiece.bpe.model"
    return Model("nllb-shape", str(directory), "nllb", spm_path, spm_path)


def _write_model(spm_path: Path, directory: Path) -> None:
    import numpy as np
    from safetensors.numpy import save_file
    from transformers import M2M100Config
    from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES

    _write_spm(spm_path, directory / "sentencepiece.bpe.model")
    added = enumerate([*FAIRSEQ_LANGUAGE_CODES, "<mask>"], PIECE_COUNT + 1)
    by_id = {index: {"content": token, "special": True} for index, token in added}
    tokenizer = {"tokenizer_class": "NllbTokenizer", "added_tokens_decoder": by_id}
    (directory / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    config = M2M100Config(vocab_size=VOCAB_SIZE, architectures=["M2M100ForConditionalGeneration"])
    (directory / "config.json").write_text(json.dumps(config.to_diff_dict()))

    shapes: dict[str, tuple[int, ...]] = {"model.shared.weight": (VOCAB_SIZE, MODEL_DIM)}
    for stack, attentions in {"encoder": ["self_attn"], "decoder": ["self_attn", "encoder_attn"]}.items():
        modules: dict[str, tuple[int, ...]] = {"layer_norm": (MODEL_DIM,)}
        for layer in (f"layers.{index}" for index in range(LAYER_COUNT)):
            modules |= {f"{layer}.{block}_layer_norm": (MODEL_DIM,) for block in [*attentions, "final"]}
            modules |= {
                f"{layer}.{block}.{part}_proj": (MODEL_DIM, MODEL_DIM) for block in attentions for part in PROJECTIONS
            }
            modules |= {f"{layer}.fc1": (FFN_DIM, MODEL_DIM), f"{layer}.fc2": (MODEL_DIM, FFN_DIM)}
        for name, shape in modules.items():
            shapes |= {f"model.{stack}.{name}.weight": shape, f"model.{stack}.{name}.bias": shape[:1]}
    rng, arrays = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        arrays[name] = rng.standard_normal(shape, np.float32)
        arrays[name] *= config.init_std
        arrays[name] += name.endswith("norm.weight")
    save_file(arrays, directory / "model.safetensors", {"format": "pt"})


def _write_spm(original: Path, path: Path) -> None:
    """Pads the model with synthetic pieces, so that it takes as long to load as NLLB's."""
    import numpy as np
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    proto = ModelProto.FromString(original.read_bytes())
    proto.pieces[0].piece, proto.pieces[2].piece = "<unk>", "</s>"
    proto.pieces[1].piece, proto.pieces[0].type, proto.pieces[2].type = (
        "<s>",
        proto.pieces[2].type,
        proto.pieces[1].type,
    )
    proto.trainer_spec.unk_id, proto.trainer_spec.bos_id, proto.trainer_spec.eos_id = 0, 1, 2
    rng, pieces = np.random.default_rng(0), dict[str, None]()
    while len(pieces) < PIECE_COUNT - len(proto.pieces):
        pieces["▁" + "".join(map(chr, rng.integers(0x3B1, 0x3C9, rng.integers(3, 7))))] = None
    for piece in pieces:
        proto.pieces.add(piece=piece, score=-14)
    path.write_bytes(proto.SerializeToString())
