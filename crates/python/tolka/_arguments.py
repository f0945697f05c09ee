"""Converts model names and keyword arguments for the extension module, which validates them."""

import json
import math
import os
import re
from collections.abc import Mapping
from typing import Any

from tolka.options import Path


def encode_options(options: Mapping[str, object]) -> str:
    """Serializes `options` as JSON. A trailing underscore is removed from each name, since `from` is a keyword."""
    fields = {name.removesuffix("_"): value for name, value in options.items()}
    if isinstance(memory := fields.get("translation_memory"), str | os.PathLike):
        fields["translation_memory"] = [memory]
    for name, value in fields.items():
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError(f"option `{name}`: {value} is not a finite number")
    return json.dumps(fields, default=_to_json_value, allow_nan=False)


def _to_json_value(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays
        return value.tolist()
    raise TypeError(f"an option cannot be of type {type(value).__name__}")


def resolve_model_name(model: Path) -> str:
    """Makes a local path absolute, so that the name does not depend on the working directory."""
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"a model is named by a str or a path, not by {type(model).__name__}")
    if not model:
        raise ValueError("the model's name is empty")
    if not isinstance(model, str) or os.path.exists(model):
        return os.path.abspath(model)
    pair_match = re.fullmatch(r"([\w-]+:[\w-]+=)(.+)", model)
    return pair_match[1] + resolve_model_name(pair_match[2]) if pair_match else model


def copy_options(options: Mapping[str, object]) -> dict[str, Any]:
    """Returns a deep copy of `options` that does not depend on the working directory."""
    copy: dict[str, Any] = json.loads(encode_options(options))
    if isinstance(ensemble := copy.get("ensemble"), list):
        copy["ensemble"] = [resolve_model_name(model) for model in ensemble]
    if isinstance(paths := copy.get("translation_memory"), list):
        copy["translation_memory"] = [os.path.abspath(path) for path in paths]
    return copy
