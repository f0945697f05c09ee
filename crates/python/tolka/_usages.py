"""One class for each task that a model performs on text."""

from __future__ import annotations

import os
import warnings
from collections import abc
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from tolka._arguments import encode_options
from tolka._model import Model
from tolka._records import Classification, Embedding, Score, TolkaWarning, Translation, emit_warning
from tolka.options import (
    ClassifierOptions,
    EmbedderOptions,
    GenerationOptions,
    GeneratorOptions,
    Path,
    ScoreOptions,
    ScorerOptions,
    TranslationOptions,
    TranslatorOptions,
)

# The command does not need NumPy, which is slow to import. Type checkers bundle `typing_extensions`, whose `Unpack` the
# standard library has only from Python 3.11.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from typing_extensions import Unpack


class Translator(Model[str, str, Translation]):
    """Translates anything from a word to a document.

    `model` is a Hugging Face name, a directory, a bundle, an OPUS-MT zip, an .argosmodel, or a Marian .npz, .bin or
    decoder .yml. It is downloaded and compiled unless it is cached. Languages and search options default to the
    model's own.

    Given a list or a directory of models, it loads the one for `from_` and `to` on first use, or two that pivot through
    English. "en:de=MODEL" declares the language pair of a model that has none. `from_="auto"` detects each text's
    language.

    `TranslationOptions`, such as `beam`, `n_best`, `max_output`, `format`, `glossary` and `raw`, may be passed here and
    to each call. `ModelOptions`, such as `precision`, `threads` and `device`, may only be passed here.
    """

    _task, _details_type = "translate", Translation

    def __init__(self, model: Path | Sequence[Path], **options: Unpack[TranslatorOptions]) -> None:
        super().__init__(model, **options)
        for message in self._metadata.get("warnings", ()):
            warnings.warn(message, TolkaWarning, 2)

    @overload
    def translate(self, texts: str, **options: Unpack[TranslationOptions]) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def translate(self, texts: Iterable[str], **options: Unpack[TranslationOptions]) -> list[str]: ...
    def translate(self, texts: str | Iterable[str], **options: Unpack[TranslationOptions]) -> Any:
        """Returns the translation of a string, or a list for many. An unrepaired error emits a `TolkaWarning`."""
        return self._process_texts(texts, options)

    def translate_file(
        self, input_path: Path, output_path: Path, *, encoding: str | None = None, **options: Unpack[TranslationOptions]
    ) -> None:
        """Translates a document, and atomically creates or replaces `output_path`.

        Without `format`, the extension or the first bytes of the file select it. `encoding` is that of a text format
        that has no byte order mark. An unrepaired error emits a `TolkaWarning`.
        """
        paths = [os.fspath(input_path), os.fspath(output_path)]
        self._warn_if_target_ignored(options, stacklevel=2)
        for message in self._native.translate_file(paths, encoding, encode_options(options)):
            emit_warning(f"{paths[0]}: {message}", 2)

    if TYPE_CHECKING:

        @overload
        def details(self, texts: str, **options: Unpack[TranslationOptions]) -> Translation: ...  # type: ignore[overload-overlap]
        @overload
        def details(self, texts: Iterable[str], **options: Unpack[TranslationOptions]) -> list[Translation]: ...
        def details(self, texts: Any, **options: Any) -> Any: ...

        @overload
        def stream(
            self, texts: Iterable[str], *, details: Literal[False] = False, **options: Unpack[TranslationOptions]
        ) -> abc.Generator[str]: ...
        @overload
        def stream(
            self, texts: Iterable[str], *, details: Literal[True], **options: Unpack[TranslationOptions]
        ) -> abc.Generator[Translation]: ...
        def stream(self, texts: Any, **options: Any) -> Any: ...


class Generator(Model[str, str, Translation]):
    """Continues prompts with a language model, or responds to them with an encoder-decoder model.

    It takes the options of a `Translator` except those for documents and terms. `temperature`, `top_k` and `top_p`
    enable sampling, which `seed` makes reproducible.
    """

    _task, _details_type = "generate", Translation

    def __init__(self, model: Path, **options: Unpack[GeneratorOptions]) -> None:
        super().__init__(model, **options)

    @overload
    def generate(self, prompts: str, **options: Unpack[GenerationOptions]) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def generate(self, prompts: Iterable[str], **options: Unpack[GenerationOptions]) -> list[str]: ...
    def generate(self, prompts: str | Iterable[str], **options: Unpack[GenerationOptions]) -> Any:
        """Returns the output for a prompt, without the prompt itself, or a list for many."""
        return self._process_texts(prompts, options)

    if TYPE_CHECKING:

        @overload
        def details(self, texts: str, **options: Unpack[GenerationOptions]) -> Translation: ...  # type: ignore[overload-overlap]
        @overload
        def details(self, texts: Iterable[str], **options: Unpack[GenerationOptions]) -> list[Translation]: ...
        def details(self, texts: Any, **options: Any) -> Any: ...

        @overload
        def stream(
            self, texts: Iterable[str], *, details: Literal[False] = False, **options: Unpack[GenerationOptions]
        ) -> abc.Generator[str]: ...
        @overload
        def stream(
            self, texts: Iterable[str], *, details: Literal[True], **options: Unpack[GenerationOptions]
        ) -> abc.Generator[Translation]: ...
        def stream(self, texts: Any, **options: Any) -> Any: ...


class Scorer(Model[str | Sequence[str], float, Score]):
    """Computes the log-probability of a target given its source, or with a language model, of a text alone.

    Its own options are `to`, `from_`, `truncate`, `word_scores` and `alignment`.
    """

    _task, _details_type = "score", Score

    def __init__(self, model: Path, **options: Unpack[ScorerOptions]) -> None:
        super().__init__(model, **options)

    @overload
    def score(self, pairs: str, **options: Unpack[ScoreOptions]) -> float: ...  # type: ignore[overload-overlap]
    @overload
    def score(self, pairs: Iterable[str | Sequence[str]], **options: Unpack[ScoreOptions]) -> list[float]: ...
    def score(self, pairs: str | Iterable[str | Sequence[str]], **options: Unpack[ScoreOptions]) -> Any:
        """Returns the score of each tuple of sources and target, or of each line that separates them by tabs."""
        return self._process_texts(pairs, options)

    if TYPE_CHECKING:

        @overload
        def details(self, texts: str, **options: Unpack[ScoreOptions]) -> Score: ...  # type: ignore[overload-overlap]
        @overload
        def details(self, texts: Iterable[str | Sequence[str]], **options: Unpack[ScoreOptions]) -> list[Score]: ...
        def details(self, texts: Any, **options: Any) -> Any: ...

        @overload
        def stream(
            self,
            texts: Iterable[str | Sequence[str]],
            *,
            details: Literal[False] = False,
            **options: Unpack[ScoreOptions],
        ) -> abc.Generator[float]: ...
        @overload
        def stream(
            self, texts: Iterable[str | Sequence[str]], *, details: Literal[True], **options: Unpack[ScoreOptions]
        ) -> abc.Generator[Score]: ...
        def stream(self, texts: Any, **options: Any) -> Any: ...

    def _convert_input(self, item: str | Sequence[str]) -> str:
        return _join_texts(item, "\t") if isinstance(item, tuple | list) else super()._convert_input(item)

    def _convert_output(self, value: str) -> float:
        return float(value)


class Classifier(Model[str | Sequence[str], str, Classification]):
    """Classifies texts or pairs of texts. A cross-encoder has one class, and the `score` in `details` ranks pairs.

    With `truncate=True`, a text is truncated to the model's token limit. Otherwise a longer text is an error.
    """

    _task, _details_type = "classify", Classification

    def __init__(self, model: Path, **options: Unpack[ClassifierOptions]) -> None:
        super().__init__(model, **options)

    @property
    def labels(self) -> list[str]:
        """The name of each class, or its index if the model declares no names."""
        return list(self._metadata["labels"])

    @overload
    def classify(self, texts: str) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def classify(self, texts: Iterable[str | Sequence[str]]) -> list[str]: ...
    def classify(self, texts: str | Iterable[str | Sequence[str]]) -> Any:
        """Returns the best label for a string, or a list for many strings or tuples of two."""
        return self._process_texts(texts, {})

    def _convert_input(self, item: str | Sequence[str]) -> str:
        if not isinstance(item, tuple | list):
            item = [super()._convert_input(item)]
        elif len(item) != 2:
            raise ValueError(f"a pair has 2 texts, not {len(item)}")
        return _join_texts(item, "\0")


class Embedder(Model[str, "NDArray[np.float32]", Embedding]):
    """Converts texts to vectors, which are pooled and normalized as the model's files specify.

    Its own options are `prompt`, `prompt_name`, `max_tokens` and `truncate`. Without `truncate`, a long text is split
    into windows.
    """

    _task, _details_type = "embed", Embedding

    def __init__(self, model: Path, **options: Unpack[EmbedderOptions]) -> None:
        super().__init__(model, **options)

    @property
    def width(self) -> int:
        """The number of elements in a vector."""
        return int(self._metadata["width"])

    def embed(self, texts: str | Iterable[str]) -> NDArray[np.float32]:
        """Returns the vector of a string, or for many, a matrix with one row per text."""
        import numpy as np

        vectors = np.array(self._process_texts(texts, {}), np.float32)
        return vectors if isinstance(texts, str) else vectors.reshape(-1, self.width)

    def _convert_output(self, value: bytes) -> NDArray[np.float32]:
        import numpy as np

        return np.frombuffer(bytearray(value), np.float32)


def _join_texts(texts: Sequence[str], separator: str) -> str:
    line = separator.join(texts)
    if any(separator in text for text in texts):
        raise ValueError(f"a text must not contain the separator {separator!r}")
    return line
