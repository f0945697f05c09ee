"""Training from Python, against the command."""

import os
import signal

import numpy as np
import pytest
import tolka
from conftest import CORPUS, MARIAN, run_command

OPTIONS = {"model": MARIAN, "batch": 4, "threads": 1, "learning_rate": 0.001, "progress": False}

pytestmark = pytest.mark.filterwarnings("ignore::tolka.TolkaWarning")


def load_weights(directory):
    with np.load(directory / "model.npz") as arrays:
        return {name: arrays[name].tobytes() for name in arrays if not name.startswith("special")}


def test_resumed_training_matches_command(tmp_path):
    flags = ["-m", MARIAN, "--batch=4", "--threads=1", "--learning-rate=0.001", "--updates=12"]
    run_command("train", *CORPUS, "-o", tmp_path / "command", *flags)

    def send_sigint(event):
        if event.kind == "update" and event.value["update"] == 3:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        tolka.train(CORPUS, tmp_path / "python", updates=12, on_event=send_sigint, **OPTIONS)
    events = []
    outcome = tolka.train(CORPUS, tmp_path / "python", updates=12, on_event=events.append, **OPTIONS)

    [resumed_update] = [event.value["updates"] for event in events if event.kind == "resumed"]
    assert 3 <= resumed_update < 12
    assert [event.value["update"] for event in events if event.kind == "update"] == list(range(resumed_update + 1, 13))
    assert outcome.clock["updates"] == 12
    assert set(outcome.to_dict()) == set(tolka.Outcome.__annotations__)
    assert load_weights(tmp_path / "python") == load_weights(tmp_path / "command") != load_weights(MARIAN)


def test_outcome_compares_with_base_model(tmp_path):
    events = []
    options = {**OPTIONS, "learning_rate": 30, "model_options": {"valid-metrics": ["ce-mean-words"]}}
    with pytest.warns(tolka.TolkaWarning, match="no validation improved on the base model"):
        outcome = tolka.train(CORPUS, tmp_path, valid=CORPUS, updates=3, on_event=events.append, **options)
    base, fine_tuned = [event.value for event in events if event.kind == "validation"]
    assert (base["update"], fine_tuned["update"], outcome.saved_update) == (0, 3, 0)
    expected = {"metric": "ce-mean-words", "base": base["value"], "fine_tuned": fine_tuned["value"]}
    assert outcome.base_comparisons == [expected]


def test_unknown_target_letter_is_a_warning(tmp_path):
    (tmp_path / "pairs.tsv").write_text("red dog\tЖ\n", encoding="utf-8")
    with pytest.warns(tolka.TolkaWarning, match='target tokens are unknown.*"Ж"'):
        tolka.train(tmp_path / "pairs.tsv", tmp_path / "out", updates=1, **OPTIONS)


def test_force_replaces_model_without_checkpoint(tmp_path):
    tolka.train(CORPUS, tmp_path, updates=2, **OPTIONS)
    expected = load_weights(tmp_path)
    (tmp_path / "model.npz.optimizer.npz").unlink()
    with pytest.raises(ValueError, match="without its checkpoint"):
        tolka.train(CORPUS, tmp_path, updates=3, **OPTIONS)
    tolka.train(CORPUS, tmp_path, updates=3, force=True, **OPTIONS)
    assert load_weights(tmp_path / "previous-1") == expected != load_weights(tmp_path)


def test_invalid_training_arguments_are_rejected(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.tsv"):
        tolka.train(tmp_path / "absent.tsv", tmp_path / "out")
    with pytest.raises(TypeError, match="`epoch` is not an option"):
        tolka.train(CORPUS, tmp_path / "out", epoch=1)
    with pytest.raises(ValueError, match="f32 or bf16"):
        tolka.train(CORPUS, tmp_path / "out", precision="int8")
    with pytest.raises(ValueError, match="file"):
        tolka.train([], tmp_path / "out")
