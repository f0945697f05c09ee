"""Runs a graph on NumPy arrays."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from tolka import _native
from tolka._arguments import copy_options, encode_options, resolve_model_name
from tolka.options import ModelOptions, Path

if TYPE_CHECKING:
    import numpy
    from numpy.typing import ArrayLike, NDArray
    from typing_extensions import Unpack


class Graph:
    """A compiled graph of tensors, which any number of threads can run.

    `model` is an ONNX file, a bundle, a graph's text form, or any other model, for its raw graph. The options are
    `precision` (by default "f32"), `threads` and `device`.
    """

    inputs: dict[str, str]
    """The type of each input, such as "f32[rows, 2]", by name."""
    outputs: dict[str, str]
    """The type of each output, in the graph's order."""

    def __init__(self, model: Path, **options: Unpack[ModelOptions]) -> None:
        self._model, self._options = resolve_model_name(model), copy_options(options)
        self._graph = _native.Graph(self._model, encode_options(self._options))
        metadata = json.loads(self._graph.get_metadata())
        self._inputs = {placeholder["name"]: placeholder for placeholder in metadata["inputs"]}
        self.inputs = {placeholder["name"]: placeholder["type"] for placeholder in metadata["inputs"]}
        self.outputs = {placeholder["name"]: placeholder["type"] for placeholder in metadata["outputs"]}

    def run(
        self, inputs: Mapping[str, ArrayLike] | None = None, /, **keyword_inputs: ArrayLike
    ) -> dict[str, NDArray[Any]]:
        """Returns the outputs by name. Each input is passed in a mapping or as a keyword.

        An array must have the input's dtype; lists and numbers are converted to it. A ragged input also takes a list of
        sequences of any lengths, and the rows of the outputs are then concatenated in that order.
        """
        items = [*(inputs or {}).items(), *keyword_inputs.items()]
        results = self._graph.run([self._prepare_input(name, value) for name, value in items])
        arrays = (_view_as_array(memory, dtype, shape) for dtype, shape, memory in results)
        return dict(zip(self.outputs, arrays, strict=True))

    def _prepare_input(self, name: str, value: Any) -> tuple[str, str, NDArray[Any], list[int] | None]:
        import numpy as np

        placeholder, lengths = self._inputs.get(name), None
        if placeholder is None or hasattr(value, "__array__"):
            array = np.asarray(value)
        elif (
            placeholder["ragged"]
            and isinstance(value, list | tuple)
            and value
            and np.ndim(value[0]) == placeholder["rank"]
        ):
            lengths = [len(sequence) for sequence in value]
            array = np.concatenate([_cast_input(name, sequence, placeholder["dtype"]) for sequence in value])
        else:
            array = _cast_input(name, value, placeholder["dtype"])
        # Integers are copied: they may be indices, which must not change once they are checked.
        is_zero_copy = array.dtype.kind == "f" and array.dtype.isnative and array.flags.c_contiguous
        contiguous = array if is_zero_copy else array.astype(array.dtype.newbyteorder("="), order="C")
        return name, _to_tolka_dtype(array.dtype), contiguous, lengths

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), self._model, **self._options), ()

    def __repr__(self) -> str:
        return f"<tolka.Graph {self._model!r}: {self.inputs} -> {self.outputs}>"


def _view_as_array(memory: _native.Memory, dtype: str, shape: Sequence[int]) -> NDArray[Any]:
    import numpy as np

    return np.asarray(memory).view(_to_numpy_dtype(dtype)).reshape(shape)


@cache
def _to_numpy_dtype(name: str) -> numpy.dtype[Any]:
    """NumPy's names count bytes and tolka's count bits. The cache saves time that is significant for a small graph."""
    import numpy as np

    return np.dtype(name if name == "bool" else f"{name[0]}{int(name[1:]) // 8}")


@cache
def _to_tolka_dtype(dtype: numpy.dtype[Any]) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def _cast_input(name: str, value: Any, dtype: str) -> NDArray[Any]:
    """Rejects a conversion that would lose fractions or high bits."""
    import numpy as np

    array = np.asarray(value)
    converted = array.astype("f4" if dtype == "bf16" else _to_numpy_dtype(dtype))
    if converted.dtype.kind != "f" and not np.array_equal(converted, array):
        raise ValueError(f'input "{name}" has values that {dtype} cannot represent')
    return converted
