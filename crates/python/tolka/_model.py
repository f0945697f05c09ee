"""The base class of the models that process texts."""

from __future__ import annotations

import json
import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from keyword import iskeyword
from typing import Any, ClassVar, Generic, Literal, TypeVar, overload

from tolka import _native
from tolka._arguments import copy_options, encode_options, resolve_model_name
from tolka._readers import PrefetchReader, SynchronousReader, TextReader
from tolka._records import Record, emit_warning
from tolka.options import Path

InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")
DetailsT = TypeVar("DetailsT", bound=Record)


class Model(Generic[InputT, OutputT, DetailsT]):
    """A loaded model. It is thread-safe, pickles as its name and options, and works in a forked child.

    A subclass whose calls take options declares them in its own overloads of `details` and `stream`.
    """

    _task: ClassVar[str]
    _details_type: type[DetailsT]

    def __init__(self, model: Path | Sequence[Path], **options: object) -> None:
        self._model: str | list[str]
        if isinstance(model, str | bytes | os.PathLike) or not isinstance(model, Iterable):
            self._model = resolve_model_name(model)
        else:
            self._model = [resolve_model_name(name) for name in model]
        if not self._model:
            raise ValueError("the list of models is empty")
        self._options = copy_options(options)
        self._native = _native.Model(self._task, self._model, encode_options(self._options))
        self._metadata: dict[str, Any] = json.loads(self._native.get_metadata())
        self._warn_if_target_ignored(options, stacklevel=3)

    @overload
    def details(self, texts: str) -> DetailsT: ...  # type: ignore[overload-overlap]
    @overload
    def details(self, texts: Iterable[InputT]) -> list[DetailsT]: ...
    def details(self, texts: str | Iterable[InputT], **options: object) -> DetailsT | list[DetailsT]:
        """Returns each result with the fields of the command's `--json`. Its warnings are stored, not emitted."""
        results: DetailsT | list[DetailsT] = self._process_texts(texts, options, details=True)
        return results

    @overload
    def stream(self, texts: Iterable[InputT], *, details: Literal[False] = False) -> Generator[OutputT]: ...
    @overload
    def stream(self, texts: Iterable[InputT], *, details: Literal[True]) -> Generator[DetailsT]: ...
    def stream(self, texts: Iterable[InputT], *, details: bool = False, **options: object) -> Generator[Any]:
        """Yields the result for each text, in order, as soon as it is ready and in bounded memory.

        A background thread prefetches a few thousand `texts`. Closing or dropping the generator cancels the rest.
        """
        if isinstance(texts, str):
            raise TypeError("a stream takes an iterable of texts, not a single one")
        stream = self._native.create_stream(encode_options(options), details)
        native_inputs, process_id = self._convert_inputs(texts), os.getpid()
        self._warn_if_target_ignored(options, stacklevel=2)

        def check_process_id() -> None:
            if os.getpid() != process_id:
                raise RuntimeError("a stream cannot continue in a forked process; start a new one")

        def generate_results() -> Generator[Any]:
            check_process_id()
            reader = PrefetchReader(native_inputs)
            try:
                for result in self._iter_results(stream, reader, details, stacklevel=3):
                    yield result
                    check_process_id()
            finally:
                if os.getpid() == process_id:
                    reader.close()
            if reader.error:
                raise reader.error

        return generate_results()

    def _process_texts(
        self, texts: str | Iterable[InputT], options: Mapping[str, object], details: bool = False
    ) -> Any:
        """Returns one result for a string, and a list for any other iterable."""
        items: Iterable[Any] = [texts] if isinstance(texts, str) else texts
        stream = self._native.create_stream(encode_options(options) if options else "{}", details)
        self._warn_if_target_ignored(options, stacklevel=3)
        reader = SynchronousReader(self._convert_inputs(items))
        results = list(self._iter_results(stream, reader, details, stacklevel=4))
        return results[0] if isinstance(texts, str) else results

    def _iter_results(
        self, stream: _native.Stream, reader: TextReader, details: bool, stacklevel: int
    ) -> Iterator[Any]:
        """`stacklevel` selects the user's frame for warnings, as in `warnings.warn`."""
        convert_output = self._details_type.parse if details else self._convert_output
        sent_count, received_count, has_capacity, has_input = 0, 0, True, True
        try:
            while has_input or received_count < sent_count:
                texts = reader.read_chunk(block=received_count == sent_count) if has_input and has_capacity else []
                if texts is None:
                    has_input = False
                    continue
                sent_count += len(texts)
                responses, has_capacity = stream.advance(texts)
                for response in responses:
                    if isinstance(response, BaseException):
                        raise response
                    received_count += 1
                    value, messages = response
                    for message in messages:
                        emit_warning(f"text {received_count}: {message}", stacklevel)
                    yield convert_output(value)
        finally:
            stream.cancel()

    def _warn_if_target_ignored(self, options: Mapping[str, object], stacklevel: int) -> None:
        """`stacklevel` counts from the caller of this method."""
        if options.get("to") and self._metadata.get("ignores_target"):
            emit_warning("the model does not declare its target language, so `to` has no effect", stacklevel + 1)

    def _convert_inputs(self, items: Iterable[InputT]) -> Iterator[str]:
        # A data frame would yield the names of its columns.
        if isinstance(items, bytes | bytearray) or getattr(items, "ndim", 1) > 1:
            raise TypeError(f"texts must be a str or a flat iterable, such as a list, not {type(items).__name__}")
        return map(self._convert_input, items)

    def _convert_input(self, item: InputT) -> str:
        """Converts `item` to the string that the extension module takes."""
        if not isinstance(item, str):
            raise TypeError(f"a text must be a str, not {type(item).__name__}")
        return item

    def _convert_output(self, value: Any) -> OutputT:
        """Converts a `value` from the extension module to the public result type."""
        output: OutputT = value
        return output

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), self._model, **self._options), ()

    def __repr__(self) -> str:
        options = "".join(f", {name}{'_' * iskeyword(name)}={value!r}" for name, value in self._options.items())
        return f"tolka.{type(self).__name__}({self._model!r}{options})"
