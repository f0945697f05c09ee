"""Training and fine-tuning."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from tolka import _native
from tolka._arguments import encode_options
from tolka._records import Event, Outcome, TolkaWarning
from tolka.options import Path, TrainingOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack


def train(
    files: Path | Iterable[Path],
    output: Path,
    *,
    model: Path | None = None,
    valid: Path | Iterable[Path] = (),
    force: bool = False,
    on_event: Callable[[Event], object] | None = None,
    progress: bool = True,
    **options: Unpack[TrainingOptions],
) -> Outcome:
    """Trains a translation model, or fine-tunes `model`, into the directory `output`, as `tolka train` does.

    `files` are parallel files, or one TSV file; `valid` are validation files in the same format. The options are the
    command's flags, such as `epochs`, `updates`, `learning_rate`, `seed` and `threads`. `model_options` is a dictionary
    of Marian's training options, by their long names. `progress` shows the command's reports on standard error.

    `force` resumes on a changed corpus, or replaces a training run in `output` that cannot be resumed. The old model is
    moved to the subdirectory `previous-N`.

    `on_event` is called on this thread. If it raises, or on Ctrl-C, a checkpoint is saved before the exception
    propagates. Repeating the call resumes from that checkpoint.
    """

    def handle_event(text: str) -> None:
        event = Event.parse(text)
        if event.kind == "warning" and not progress:
            warnings.warn(event.value, TolkaWarning, stacklevel=3)
        if on_event:
            on_event(event)

    if isinstance(marian_options := options.get("model_options"), Mapping):
        for name in marian_options:
            if not _native.is_training_option(name):
                warnings.warn(f"`{name}` is not one of Marian's training options", TolkaWarning, stacklevel=2)
    arguments = {
        "files": _check_paths(files),
        "output": os.fspath(output),
        "model": model,
        "valid": _check_paths(valid),
    }
    return Outcome.parse(
        _native.train(encode_options({**arguments, **options, "force": force}), handle_event, progress)
    )


def _check_paths(paths: Path | Iterable[Path]) -> list[Path]:
    """Returns `paths` as a list. Raises the operating system's error for a missing file."""
    files = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    for file in files:
        os.stat(file)
    return files
