"""`tolka embed`, `classify` and `generate` on real models in f32, against transformers and sentence-transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
import runners

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
EMBEDDERS = [MINILM, "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"]
EDGE_CASE_TEXTS = [
    "",
    "  Ça va très bien, 谢谢! Привет 🙂 ",
    "Tie\u0302\u0301ng Vie\u0323\u0302t ｶﾞ",
    "one [SEP] two </s> three",
]


def get_reference(model, inputs, compute):
    """Returns `compute(tokenizer, transformers)` for the tokenizer of `model`, cached as JSON."""

    def compute_results():
        import torch
        import transformers

        tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        with torch.no_grad():
            return [json.dumps(result) for result in compute(tokenizer, transformers)]

    key = [inputs, runners.hash_file(Path(__file__))]
    return [json.loads(result) for result in runners.cache_transformers_output(model, key, compute_results)]


def compute_cosines(a, b):
    a, b = np.array(a), np.array(b)
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


@pytest.mark.parametrize("model", EMBEDDERS)
def test_embeddings_match_sentence_transformers(tolka, english_lines, model):
    lines = [*english_lines[:8], *EDGE_CASE_TEXTS, " ".join(english_lines[:40])]

    def compute(tokenizer, transformers):
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(model).encode(lines).tolist()

    actual = tolka.run_json("embed", model, "--precision f32 --truncate", lines)
    assert actual[-1]["truncated"]
    assert (
        compute_cosines([result["vector"] for result in actual], get_reference(model, lines, compute)).min() >= 0.9999
    )


def test_default_precision_embeddings_are_close_to_f32(tolka, english_lines):
    runs = (tolka.run_json("embed", MINILM, flags, english_lines[:400]) for flags in ["", "--precision f32"])
    actual = compute_cosines(*([result["vector"] for result in run] for run in runs))
    print(f"the cosine is {actual.mean():.5f} on average and {actual.min():.5f} at worst")
    assert actual.mean() >= 0.999
    assert actual.min() >= 0.995


@pytest.mark.parametrize(
    ("model", "text_count"),
    [("distilbert/distilbert-base-uncased-finetuned-sst-2-english", 1), ("cross-encoder/ms-marco-MiniLM-L6-v2", 2)],
)
def test_logits_match_transformers(tolka, english_lines, model, text_count):
    lines = [*english_lines[:8], *EDGE_CASE_TEXTS[1:], english_lines[0]]
    cases = [lines[index : index + text_count] for index in range(len(lines) - 1)]

    def compute(tokenizer, transformers):
        classifier = transformers.AutoModelForSequenceClassification.from_pretrained(model)
        return [classifier(**tokenizer(*case, return_tensors="pt")).logits[0].tolist() for case in cases]

    actual = [result["logits"] for result in tolka.run_json("classify", model, "", ["\t".join(case) for case in cases])]
    np.testing.assert_allclose(actual, get_reference(model, cases, compute), rtol=0, atol=1e-3)


def test_greedy_text_matches_transformers(tolka, english_lines):
    model, max_output = "distilbert/distilgpt2", 24
    prompts = [
        " ".join(line.split()[:word_count]) for line, word_count in zip(english_lines, [1, 3, 6, 12, 99], strict=False)
    ]

    def compute(tokenizer, transformers):
        language_model = transformers.AutoModelForCausalLM.from_pretrained(model)
        for prompt in prompts:
            inputs = tokenizer(prompt, return_tensors="pt")
            ids = language_model.generate(**inputs, max_new_tokens=max_output)[0, inputs.input_ids.shape[1] :]
            yield tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    actual = tolka.run_json("generate", model, f"--max-output {max_output}", prompts)
    assert [result["text"] for result in actual] == get_reference(model, prompts, compute)
