"""Random weights in the shapes of real Marian models. They use t5-small's tokenizer, and never emit EOS."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import yaml

from bench import models
from bench.cache import get_or_create
from bench.job import Model
from bench.process import run_tool

VOCAB_SIZE, EOS_ID = 32_000, 1
LINE_TOKENS = 25
"""The length of each source and output. Marian limits the output only by a factor of the source length."""
SHORTLIST_SIZE = 50
"""The number of frequent tokens that are always candidates, and of candidates per source token, as in Firefox."""

Shapes = dict[str, tuple[int, int]]


def get_s2s_model() -> Model:
    """Marian's default sizes."""
    return _get_model("s2s-shape", _write_s2s)


def get_student_model() -> Model:
    """The `tiny` student of Firefox Translations, with a shortlist."""
    return _get_model("student-shape", _write_student)


def split_equal_lines(lines: list[str], model: Model) -> list[str]:
    """Splits the text into lines of exactly `LINE_TOKENS` tokens, including EOS."""
    import sentencepiece

    tokenizer, length = sentencepiece.SentencePieceProcessor(str(model.source_spm_path)), LINE_TOKENS - 1
    ids = tokenizer.encode(" ".join(lines))
    segments = (tokenizer.decode(ids[start : start + length]) for start in range(0, len(ids), length))
    return [line for line in segments if len(tokenizer.encode(line)) == length]


def _get_model(name: str, write: Callable[[Path], dict[str, object]]) -> Model:
    return models.get_marian_model(get_or_create(f"{name}/model", partial(_write_model_directory, write)))


def _write_model_directory(write: Callable[[Path], dict[str, object]], directory: Path) -> None:
    shutil.copy(models.get_t5_model("t5-small").source_spm_path, directory / "vocab.spm")
    config = {"relative-paths": True, "models": ["model.npz"], "vocabs": ["vocab.spm"] * 2, "max-length-factor": 1}
    (directory / "decoder.yml").write_text(yaml.safe_dump(config | write(directory)))


def _write_s2s(directory: Path) -> dict[str, object]:
    model_dim, state_dim, context_dim = 512, 1024, 2048
    shapes: Shapes = {
        name: (VOCAB_SIZE, model_dim) for name in ["encoder_Wemb", "decoder_Wemb", "decoder_ff_logit_l2_Wt"]
    }
    for cell, input_dim in {
        "encoder_bi": model_dim,
        "encoder_bi_r": model_dim,
        "decoder_cell1": model_dim,
        "decoder_cell2": context_dim,
    }.items():
        for suffix, output_dim in {"": 2 * state_dim, "x": state_dim}.items():
            shapes |= _get_linear_shapes(cell, suffix, input_dim, output_dim) | {
                f"{cell}_U{suffix}": (state_dim, output_dim)
            }
    for term, input_dim in enumerate([model_dim, state_dim, context_dim]):
        shapes |= _get_linear_shapes("decoder_ff_logit_l1", str(term), input_dim, model_dim)
    shapes |= _get_linear_shapes("decoder_ff_state", "", context_dim, state_dim)
    attention = {
        "Wc": (context_dim, context_dim),
        "b": (1, context_dim),
        "W_comb": (state_dim, context_dim),
        "U": (context_dim, 1),
    }
    shapes |= {f"decoder_{name}_att": shape for name, shape in attention.items()}
    _write_weights(
        directory, shapes, "decoder_ff_logit_l2_b", {"type": "s2s", "dim-emb": model_dim, "dim-rnn": state_dim}
    )
    return {}


def _write_student(directory: Path) -> dict[str, object]:
    model_dim, ffn_dim, depths = 256, 1536, {"encoder": 6, "decoder": 2}
    shapes: Shapes = {"Wemb": (VOCAB_SIZE, model_dim)}
    for stack, depth in depths.items():
        for layer in (f"{stack}_l{index + 1}" for index in range(depth)):
            attention = f"{layer}_self" if stack == "encoder" else f"{layer}_context"
            for part in "qkvo":
                shapes |= _get_linear_shapes(attention, part, model_dim, model_dim)
            shapes |= _get_linear_shapes(f"{layer}_ffn", "1", model_dim, ffn_dim) | _get_linear_shapes(
                f"{layer}_ffn", "2", ffn_dim, model_dim
            )
            stems = [f"{attention}_Wo", f"{layer}_ffn_ffn"]
            if stack == "decoder":
                shapes |= _get_linear_shapes(f"{layer}_rnn", "f", model_dim, model_dim) | {
                    f"{layer}_rnn_W": (model_dim, model_dim)
                }
                stems.append(f"{layer}_rnn_ffn")
            shapes |= {f"{stem}_ln_{part}": (1, model_dim) for stem in stems for part in ["scale", "bias"]}
    settings = {"type": "transformer", "dim-emb": model_dim, "enc-depth": 6, "dec-depth": 2, "dec-cell": "ssru"}
    blocks = {"dim-ffn": ffn_dim, "ffn-activation": "relu", "decoder-autoreg": "rnn"}
    settings |= {f"transformer-{key}": value for key, value in blocks.items()} | {"tied-embeddings-all": True}
    _write_weights(directory, shapes, "decoder_ff_logit_out_b", settings)
    _write_shortlist(directory)
    return {"shortlist": ["lex.bin", False]}


def _get_linear_shapes(prefix: str, suffix: str, input_dim: int, output_dim: int) -> Shapes:
    return {f"{prefix}_W{suffix}": (input_dim, output_dim), f"{prefix}_b{suffix}": (1, output_dim)}


def _write_weights(directory: Path, shapes: Shapes, output_bias: str, settings: dict[str, object]) -> None:
    import numpy as np

    rng, arrays = np.random.default_rng(0), {}
    for name, (rows, columns) in (shapes | {output_bias: (1, VOCAB_SIZE)}).items():
        std = (columns if rows in (1, VOCAB_SIZE) else rows) ** -0.5
        arrays[name] = rng.standard_normal((rows, columns), np.float32) * std + name.endswith("_scale")
    arrays[output_bias][0, EOS_ID] = -30
    content = yaml.safe_dump(settings | {"dim-vocabs": [VOCAB_SIZE, VOCAB_SIZE]})
    np.savez(
        directory / "model.npz",
        allow_pickle=False,
        **arrays,
        **{"special:model.yml": np.frombuffer(f"{content}\0".encode(), np.int8)},
    )


def _write_shortlist(directory: Path) -> None:
    """Candidates follow Zipf's law, so that the lists of a batch overlap as real ones do."""
    import numpy as np
    import sentencepiece

    vocabulary, content = directory / "vocab.spm", directory / "lex.txt"
    pieces = sentencepiece.SentencePieceProcessor(str(vocabulary)).id_to_piece(list(range(VOCAB_SIZE)))
    ranks = (VOCAB_SIZE ** np.random.default_rng(0).random((VOCAB_SIZE, SHORTLIST_SIZE))).astype(int).tolist()
    pairs = ((pieces[target], source) for source, targets in zip(pieces, ranks, strict=True) for target in set(targets))
    content.write_text("".join(f"{target} {source} 0.02\n" for target, source in pairs), encoding="utf-8")
    limits = [str(SHORTLIST_SIZE), str(SHORTLIST_SIZE), "0"]
    run_tool(
        "pymarian",
        "convert",
        "--shortlist",
        content,
        *limits,
        "--vocabs",
        vocabulary,
        vocabulary,
        "--dump-shortlist",
        directory / "lex.bin",
    )
    content.unlink()
