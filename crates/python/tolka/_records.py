"""The detailed results. Their fields are those of the command's `--json`."""

import json
import sys
import warnings
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, TypeVar

RecordT = TypeVar("RecordT", bound="Record")


class TolkaWarning(UserWarning):
    """An error in a result that could not be repaired, or an option that has no effect."""


def emit_warning(message: str, stacklevel: int) -> None:
    """Like `warnings.warn`, which by default would suppress a repeated message."""
    frame = sys._getframe(1)
    for _ in range(stacklevel - 1):
        frame = frame.f_back or frame
    module = frame.f_globals.get("__name__", "")
    warnings.warn_explicit(message, TolkaWarning, frame.f_code.co_filename, frame.f_lineno, module)


class Record(SimpleNamespace):
    """Fields that can be read as attributes."""

    @classmethod
    def parse(cls: type[RecordT], text: str) -> RecordT:
        """Parses a line of JSON."""
        return cls._from_dict(json.loads(text))

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields as plain data, without the optional ones that were not requested."""
        fields: dict[str, Any] = json.loads(json.dumps(self, default=vars))
        return fields

    @classmethod
    def _from_dict(cls: type[RecordT], fields: dict[str, Any]) -> RecordT:
        for name, record_type in _NESTED_RECORD_TYPES.items():
            if (value := fields.get(name)) is not None:
                fields[name] = (
                    list(map(record_type._from_dict, value))
                    if isinstance(value, list)
                    else record_type._from_dict(value)
                )
        return cls(**fields)


class Fault(Record):
    """A detected or suspected error in the translation of a sentence."""

    line: int
    """The line of the text where the sentence's paragraph starts, counted from 1."""
    kind: str
    message: str
    sentence: str
    """The source sentence, shortened if it is long."""


class Alignment(Record):
    """The attention weight of each target token on each source token."""

    source: list[str]
    target: list[str]
    weights: list[list[float]]
    """A row for each target token, which sums to 1."""


class Detection(Record):
    """The detected language of a text."""

    language: str
    confidence: float
    """From 0, for a guess without evidence, to 1."""


class Translation(Record):
    """The output of a `Translator` or a `Generator` for one text."""

    text: str
    score: float
    """The log-probability, after the word penalty and length normalization."""
    tokens: int
    truncated: bool
    """Whether the length limit truncated the text."""
    warnings: Sequence[Fault] = ()
    alternatives: "Sequence[Translation]" = ()
    """With `n_best`, the rest of the list, best first."""
    word_scores: Sequence[float] = ()
    model_scores: Sequence[float] = ()
    alignment: Alignment | None = None
    detected: Detection | None = None
    """With `from_="auto"`, the language of the source."""


class Score(Record):
    """The output of a `Scorer` for one target."""

    score: float
    """The log-probability of its tokens, including EOS."""
    tokens: int
    word_scores: Sequence[float] = ()
    alignment: Alignment | None = None


class Embedding(Record):
    """The vector of one text."""

    vector: list[float]
    tokens: int
    truncated: bool


class Classification(Record):
    """The output of a `Classifier` for one text or pair."""

    label: str
    score: float
    scores: list[float]
    """For each of the classifier's `labels`, its probability, or its logit if the model's files specify that."""
    logits: list[float]
    truncated: bool


class Event(Record):
    """An event of a training run."""

    kind: str
    """One of "update", "report", "validation" and "resumed", or of "note", "notice" and "warning"."""
    value: Any
    """A dictionary for the first four kinds, and a string for the others."""


class Outcome(Record):
    """The result of a training run."""

    clock: dict[str, int]
    """The `updates`, `labels` and `epochs` so far, earlier runs included."""
    saved_update: int
    """The update whose weights were saved: the best, if there was a validation. 0 is the base model."""
    bests: list[list[Any]]
    """Each metric's name and best value, including that of the base model."""
    base_comparisons: list[dict[str, Any]]
    """For each `metric`, the `base` model's value and the best `fine_tuned` one, if the base model was validated."""
    interrupted: bool


_NESTED_RECORD_TYPES: dict[str, type[Record]] = {
    "warnings": Fault,
    "alternatives": Translation,
    "alignment": Alignment,
    "detected": Detection,
}
