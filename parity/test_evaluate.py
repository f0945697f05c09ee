"""Compares `tolka evaluate` with sacreBLEU on the output of `tolka translate`."""

import json
import random
import subprocess

import pytest
from runners import run_on_file
from sacrebleu.metrics import BLEU, CHRF

INSERTIONS = ["世界。", "“a”", "1,5", "3-4", "&amp;", "(b)", "2.", "こんにちは", "\U00020000x"]


@pytest.mark.parametrize("flags", [[], ["--raw", "--beam", "1"]])
@pytest.mark.parametrize(("language", "settings"), [("de", {}), ("zh", {}), ("ja", {"tokenize": "char"})])
def test_scores_equal_sacrebleu(tolka, marian_job, tmp_path, flags, language, settings):
    model, sources = marian_job
    flags = ["-m", f"en:{language}={model}", "--to", language, *flags]
    hypotheses = run_on_file([str(tolka.binary), "translate", *flags], sources)
    rng = random.Random(0)
    references = [
        " ".join(word if rng.random() < 0.8 else word + rng.choice(INSERTIONS) for word in line.split())
        for line in hypotheses
    ]
    paths = [tmp_path / "source", tmp_path / "reference"]
    for path, lines in zip(paths, [sources, references], strict=True):
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")

    command = [tolka.binary, "evaluate", "--json", *flags, *paths]
    actual = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    for name, metric in [("bleu", BLEU(trg_lang=language, **settings)), ("chrf", CHRF())]:
        expected = metric.corpus_score(hypotheses, [references]).score
        assert 0 < expected < 100
        assert actual[name] == pytest.approx(expected, abs=1e-9)
        assert str(metric.get_signature()).startswith(actual[f"{name}_signature"] + "|version:")
