"""Each tiny model, saved again by the latest transformers or sentence-transformers, gives the same results in tolka."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "crates/tolka/tests/fixtures"
LINES = ["the red door", "A small dög sees  the green boat, 水!"]
TARGET = "rot die Tür"


def resave_model(loader, original, directory):
    """Returns the model and the tokenizer as transformers reads them from `directory`."""
    for part in [loader, transformers.AutoTokenizer]:
        part.from_pretrained(original).save_pretrained(directory)
    return loader.from_pretrained(directory, dtype=torch.float32), transformers.AutoTokenizer.from_pretrained(directory)


@pytest.mark.parametrize(
    ("original", "prefix", "target_code"),
    [
        (ROOT / "fixtures/t5", "translate English to German: ", None),
        (ROOT / "fixtures/flan-t5", "translate English to German: ", None),
        (ROOT / "fixtures/hf-marian", "", None),
        (ROOT / "fixtures/hf-marian-pickle", ">>deu<< ", None),
        (FIXTURES / "families/bart", "", None),
        (FIXTURES / "multilingual/mt5", "", None),
        (FIXTURES / "multilingual/madlad", "<2de> ", None),
        (FIXTURES / "multilingual/m2m-100", "", "de"),
        (FIXTURES / "multilingual/mbart-50", "", "de_DE"),
        (FIXTURES / "multilingual/nllb", "", "deu_Latn"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_scores_match_transformers(tolka, tmp_path, original, prefix, target_code):
    model, tokenizer = resave_model(transformers.AutoModelForSeq2SeqLM, original, tmp_path)
    if target_code:
        tokenizer.tgt_lang = target_code
    expected = []
    for line in LINES:
        inputs = tokenizer(prefix + line, text_target=TARGET, return_tensors="pt")
        labels = inputs.pop("labels")
        start = torch.tensor([[model.config.decoder_start_token_id]])
        logits = model(**inputs, decoder_input_ids=torch.cat([start, labels[:, :-1]], 1)).logits[0]
        # tolka does not score the forced language token.
        expected.append(logits.log_softmax(-1).gather(1, labels.T)[bool(target_code) :].sum().item())
    actual = tolka.run_json("score", str(tmp_path), "--to de --precision f32", [f"{line}\t{TARGET}" for line in LINES])
    np.testing.assert_allclose([result["score"] for result in actual], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "loader"), [("bart", transformers.AutoModelForSeq2SeqLM), ("gpt2", transformers.AutoModelForCausalLM)]
)
def test_greedy_text_matches_transformers(tolka, tmp_path, name, loader):
    model, tokenizer = resave_model(loader, FIXTURES / "families" / name, tmp_path)
    inputs = tokenizer(LINES[0], return_tensors="pt")
    ids = model.generate(**inputs, max_new_tokens=8)[0, 1 if name == "bart" else inputs.input_ids.shape[1] :]
    [actual] = tolka.run_json("generate", str(tmp_path), "--max-output 8", LINES[:1])
    assert actual["text"] == tokenizer.decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize("name", ["bert-sentences", "mpnet-sentences", "xlm-roberta-sentences"])
def test_embeddings_match_sentence_transformers(tolka, tmp_path, name):
    SentenceTransformer(str(FIXTURES / "families" / name)).save(str(tmp_path), create_model_card=False)
    lines = [*LINES, "mill river " * 20]
    actual = [
        result["vector"] for result in tolka.run_json("embed", str(tmp_path), "--precision f32 --truncate", lines)
    ]
    np.testing.assert_allclose(actual, SentenceTransformer(str(tmp_path)).encode(lines), atol=1e-4)


@pytest.mark.parametrize("activation", [torch.nn.Identity, torch.nn.Sigmoid, torch.nn.Tanh])
def test_scores_match_cross_encoder(tolka, tmp_path, activation):
    original = CrossEncoder(str(FIXTURES / "families/bert-reranker"), activation_fn=activation())
    original.save(str(tmp_path), create_model_card=False)
    [actual] = tolka.run_json("classify", str(tmp_path), "", ["\t".join(LINES)])
    assert actual["score"] == pytest.approx(CrossEncoder(str(tmp_path)).predict([LINES])[0], abs=1e-4)
