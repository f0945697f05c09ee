"""Marian, SentencePiece and transformers load the files that tolka's training writes, and compute the same results."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
import sentencepiece
import torch
import transformers

ROOT = Path(__file__).resolve().parent.parent
TOY_CORPUS = ROOT / "crates/cli/tests/fixtures/training"
FAMILIES = ROOT / "crates/tolka/tests/fixtures/families"
PYMARIAN = [str(Path(sys.executable).with_name("pymarian"))]
RUNTIME_FLAGS = "--cpu-threads 1 -w 128"
SMALL_MODEL_FLAGS = (
    "--dim-emb 16 --dim-rnn 16 --transformer-heads 2 --transformer-dim-ffn 32 -l 0.01 --seed 1 --overwrite"
)


def run_program(program, arguments, directory):
    completed = subprocess.run([*map(str, program), *arguments.split()], cwd=directory, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr[-2000:]
    return completed


def parse_floats(text):
    return [float(line) for line in text.splitlines()]


@pytest.fixture
def toy_directory(tmp_path):
    return shutil.copytree(TOY_CORPUS, tmp_path / "toy")


@pytest.mark.parametrize("kind", ["transformer", "amun"])
def test_marian_and_tolka_resume_each_others_checkpoints(tolka, toy_directory, kind):
    tolka_program = [tolka.binary, "marian"]
    options = f"train --type {kind} -t en de -v en.yml de.yml {SMALL_MODEL_FLAGS} {RUNTIME_FLAGS}"
    # Each epoch is three batches, so restarting one changes nothing.
    options += " --mini-batch 20 --shuffle none"
    # With layer norms the two drift apart even without resuming.
    options += " --exponential-smoothing --no-restore-corpus --transformer-postprocess da"
    run_program(tolka_program, f"{options} -m alone.npz --after 9u", toy_directory)
    for program, updates in [(tolka_program, 3), (PYMARIAN, 6), (tolka_program, 9)]:
        run_program(program, f"{options} -m shared.npz --after {updates}u", toy_directory)
    score = f"score -v en.yml de.yml -t en de {RUNTIME_FLAGS} -m"
    uninterrupted, resumed = (
        parse_floats(run_program(PYMARIAN, f"{score} {model}", toy_directory).stdout)
        for model in ["alone.npz", "shared.npz"]
    )
    assert resumed == pytest.approx(uninterrupted, abs=5e-3)


def test_layer_norm_gradient_matches_finite_difference_of_marian_loss(tolka, toy_directory):
    rng, common, learning_rate = np.random.default_rng(1), f"-v en.yml de.yml -t en de {RUNTIME_FLAGS}", 0.01
    model = dict(np.load(toy_directory / "transformer.npz"))
    names = [name for name in model if not name.startswith("special:")]
    for name in names:
        if name.endswith("ln_scale"):
            model[name] = (model[name] * (1 + 0.3 * rng.uniform(-1, 1, model[name].shape))).astype("f4")

    def compute_gradient(program, file):
        np.savez(toy_directory / file, **model)
        run_program(
            program,
            f"train -m {file} {common} -o sgd -l {learning_rate} --clip-norm 0 --mini-batch 60 --after 1u",
            toy_directory,
        )
        after = np.load(toy_directory / file)
        return np.concatenate([(model[name] - after[name]).ravel() / learning_rate for name in names])

    def compute_loss(perturbation):
        parts = np.split(perturbation, np.cumsum([model[name].size for name in names])[:-1])
        perturbed = {
            name: model[name] + part.reshape(model[name].shape) for name, part in zip(names, parts, strict=True)
        }
        np.savez(toy_directory / "moved.npz", **(model | perturbed))
        return -sum(parse_floats(run_program(PYMARIAN, f"score -m moved.npz {common}", toy_directory).stdout))

    actual, reference = compute_gradient([tolka.binary, "marian"], "ours.npz"), compute_gradient(PYMARIAN, "theirs.npz")
    direction = (reference - actual) / np.linalg.norm(reference - actual)
    slope = (compute_loss(0.01 * direction) - compute_loss(-0.01 * direction)) / 0.02
    assert actual @ direction == pytest.approx(slope, rel=1e-3)
    assert reference @ direction != pytest.approx(slope, rel=0.1)


def test_validation_metrics_match_sacrebleu_with_trained_vocabulary(tolka, toy_directory):
    options = (
        f"--type transformer -t en de -v v.spm v.spm --dim-vocabs 40 40 {SMALL_MODEL_FLAGS} --mini-batch 10 -e 60 -b 1"
    )
    validation = "--valid-sets en de --valid-metrics bleu chrf"
    log = run_program([tolka.binary, "marian"], f"train {options} {validation}", toy_directory).stderr
    texts = run_program(
        PYMARIAN, f"decode -c model.npz.decoder.yml -i en --mini-batch 1 {RUNTIME_FLAGS}", toy_directory
    ).stdout.splitlines()
    references = [(toy_directory / "de").read_text().splitlines()]
    expected = [sacrebleu.corpus_bleu(texts, references).score, sacrebleu.corpus_chrf(texts, references).score]
    assert expected[0] > 5
    assert [float(value) for value in re.findall(r"(?:bleu|chrf) : (\S+)", log)] == pytest.approx(expected, abs=1e-3)


def test_trained_vocabulary_is_as_compact_as_sentencepiece(tolka, english_lines, tmp_path):
    (tmp_path / "text").write_text("\n".join(english_lines))
    vocab_size = min(2000, len(english_lines) * 3)
    options = f"--type lm-transformer -t text -v ours.spm --dim-vocabs {vocab_size} {SMALL_MODEL_FLAGS} --after 1u"
    run_program([tolka.binary, "marian"], f"train {options}", tmp_path)
    sentencepiece.SentencePieceTrainer.train(
        input=tmp_path / "text", model_prefix=tmp_path / "theirs", vocab_size=vocab_size, num_threads=1, minloglevel=2
    )
    actual, reference = (
        sentencepiece.SentencePieceProcessor(str(tmp_path / name)) for name in ["ours.spm", "theirs.model"]
    )
    edge_case_texts = [*english_lines, "ﬁ ｶﾞ e\u0301 \u1112\u1161\u11ab ①\u00a0\u200b\t\x01…"]
    assert actual.normalize(edge_case_texts) == reference.normalize(edge_case_texts)
    assert sum(map(len, actual.encode(english_lines))) < 1.05 * sum(map(len, reference.encode(english_lines)))


@pytest.mark.parametrize("model", ["t5", "hf-marian-pickle"])
def test_transformers_loads_fine_tuned_translator(tolka, toy_directory, model):
    languages, prefix = (
        ("--from en --to de", "translate English to German: ") if model == "t5" else ("--to de", ">>deu<< ")
    )
    run_program(
        [tolka.binary],
        f"train en de -m {ROOT}/fixtures/{model} {languages} -o tuned --learning-rate 0.01",
        toy_directory,
    )
    (toy_directory / "pair").write_text("red dog\tHund rot\n")
    [actual] = parse_floats(run_program([tolka.binary], "score -m tuned pair", toy_directory).stdout)
    loader = transformers.AutoModelForSeq2SeqLM
    tuned, loading_info = loader.from_pretrained(toy_directory / "tuned", dtype=torch.float32, output_loading_info=True)
    batch = transformers.AutoTokenizer.from_pretrained(toy_directory / "tuned", use_fast=False, add_prefix_space=True)(
        prefix + "red dog", text_target="Hund rot", return_tensors="pt"
    )
    assert not loading_info["missing_keys"]
    assert -tuned(**batch).loss.item() * batch["labels"].numel() == pytest.approx(actual, abs=1e-3)


def test_transformers_loads_fine_tuned_classifier(tolka, toy_directory):
    (toy_directory / "labels").write_text(
        "".join(f"{line.split()[0]}\n" for line in (toy_directory / "de").read_text().splitlines())
    )
    run_program(
        [tolka.binary], f"train en labels -m {FAMILIES}/bert-sentences -o tuned --learning-rate 0.01", toy_directory
    )
    [actual] = tolka.run_json("classify", str(toy_directory / "tuned"), "", ["red dog"])
    with torch.no_grad():
        [reference] = transformers.pipeline("text-classification", str(toy_directory / "tuned"))("red dog")
    assert (actual["label"], actual["score"]) == (reference["label"], pytest.approx(reference["score"], abs=1e-4))
