"""Each class against the binary, and against the tools that made the fixtures."""

import json
import pickle
import shutil
import warnings

import numpy as np
import pytest
import tolka
from conftest import CASES, FAMILIES, MARIAN, SOURCES, T5, run_command

TEXTS = ["the small dog", "", "  red. Ärger?  ", "river under a green mill"]
PAIRS = [(case["source"], case["target"]) for case in CASES]
TSV_LINES = ["\t".join(pair) for pair in PAIRS]


@pytest.fixture(scope="module")
def translator():
    return tolka.Translator(MARIAN, beam=1)


def run_json_command(*arguments, lines):
    return [json.loads(line) for line in run_command(*arguments, "--json", lines=lines)]


def test_translations_match_marian():
    translator = tolka.Translator(MARIAN, precision="f32", raw=True, beam=1)
    assert translator.translate(SOURCES) == [case["greedy"] for case in CASES]
    assert translator.translate(SOURCES, beam=4) == [case["beam4"] for case in CASES]
    assert translator.translate(SOURCES[1]) == CASES[1]["greedy"]


@pytest.mark.parametrize(
    ("model_class", "arguments", "options", "items"),
    [
        (tolka.Translator, ["translate", "-m", MARIAN], {}, TEXTS + SOURCES),
        (tolka.Translator, ["translate", "-m", T5, "--from=en", "--to=de"], {"from_": "en", "to": "de"}, SOURCES),
        (
            tolka.Translator,
            ["translate", "-m", MARIAN, "--n-best=3", "--word-scores", "--alignment=soft"],
            {"n_best": 3, "word_scores": True, "alignment": True},
            SOURCES,
        ),
        (
            tolka.Translator,
            ["translate", "-m", MARIAN, "--ensemble", MARIAN, "--weights=0.25", "--weights=1"],
            {"ensemble": [MARIAN], "weights": np.array([0.25, 1])},
            SOURCES,
        ),
        (
            tolka.Generator,
            ["generate", "-m", FAMILIES / "gpt2", "--temperature=1.5", "--top-k=20", "--seed=7", "--max-output=6"],
            {"temperature": 1.5, "top_k": 20, "seed": 7, "max_output": 6},
            ["the dog"] * 200,
        ),
        (tolka.Scorer, ["score", "-m", MARIAN, "--word-scores"], {"word_scores": True}, PAIRS),
        (tolka.Embedder, ["embed", "-m", FAMILIES / "bert-sentences", "--prompt=a "], {"prompt": "a "}, TEXTS),
        (tolka.Classifier, ["classify", "-m", FAMILIES / "roberta-classifier"], {}, TEXTS),
        (tolka.Classifier, ["classify", "-m", FAMILIES / "bert-reranker", "--truncate"], {"truncate": True}, PAIRS),
    ],
)
def test_details_match_command_json(model_class, arguments, options, items):
    expected = run_json_command(*arguments, lines=TSV_LINES if items is PAIRS else items)
    # The command counts the lines of its file, and Python those of each text.
    for warning in (warning for result in expected for warning in result.get("warnings", [])):
        warning["line"] = 1
    model = model_class(arguments[2], **options)
    if model_class is tolka.Classifier:
        assert all(result.pop("labels") == model.labels for result in expected)
    assert [result.to_dict() for result in model.details(items)] == expected
    copy = pickle.loads(pickle.dumps(model))
    assert [result.to_dict() for result in copy.stream(iter(items), details=True)] == expected


def test_multiple_models_with_detection_and_pivot(monkeypatch):
    monkeypatch.chdir(MARIAN.parent)
    models, texts = [f"de:en={MARIAN.name}", T5], ["the small dog sees the river", "der kleine Hund sieht die Mühle"]
    expected = run_json_command("translate", "-m", models[0], "-m", T5, "--from=auto", "--to=fr", lines=texts)
    pickled = pickle.dumps(tolka.Translator(models, from_="auto", to="fr"))
    monkeypatch.chdir("/")
    translator = pickle.loads(pickled)
    actual = translator.details(texts)
    assert [result.detected.language for result in actual] == ["en", "de"]
    assert [result.text for result in actual] == [result["text"] for result in expected]
    assert translator.translate("red", from_="de", to="en") == "rot"
    with pytest.raises(ValueError, match="no model translates"):
        translator.translate("red", from_="de", to="ja")
    assert tolka.Translator(T5, from_="auto", to="de").details(texts[0]).detected.language == "en"
    with pytest.warns(tolka.TolkaWarning, match="never chosen"):
        tolka.Translator([T5, MARIAN])
    with pytest.raises(TypeError, match="cannot embed with a list"):
        tolka.Embedder([T5])


def test_plain_results_match_details():
    embedder = tolka.Embedder(FAMILIES / "bert-sentences")
    vectors = embedder.embed(TEXTS)
    assert (vectors.dtype, vectors.shape, vectors.flags.writeable) == (np.float32, (4, embedder.width), True)
    np.testing.assert_array_equal(vectors, np.float32([result.vector for result in embedder.details(TEXTS)]))
    np.testing.assert_array_equal(embedder.embed(TEXTS[0]), vectors[0])
    assert embedder.embed([]).shape == (0, embedder.width)

    scorer = tolka.Scorer(MARIAN)
    assert scorer.score(PAIRS) == [result.score for result in scorer.details(TSV_LINES)]
    assert scorer.score(PAIRS) == pytest.approx([case["log_prob"] for case in CASES], abs=1e-3)

    classifier = tolka.Classifier(FAMILIES / "roberta-classifier")
    assert classifier.classify(TEXTS) == [
        classifier.labels[np.argmax(result.scores)] for result in classifier.details(TEXTS)
    ]
    assert classifier.details("red\tdog") != classifier.details([("red", "dog")])[0]

    generator = tolka.Generator(FAMILIES / "gpt2", max_output=4)
    assert generator.generate("the dog") == generator.details("the dog").text


def test_results_have_only_documented_fields(translator):
    best = translator.details("a small dog 7 {x}", beam=2, n_best=2, max_output=3, word_scores=True, model_scores=True)
    aligned = tolka.Scorer(MARIAN, alignment=True, word_scores=True).details(TSV_LINES[0])
    embedding = tolka.Embedder(FAMILIES / "bert-sentences").details("dog")
    classification = tolka.Classifier(FAMILIES / "bert-reranker").details("dog")
    for record in best, best.alternatives[0], best.warnings[0], aligned, aligned.alignment, embedding, classification:
        assert set(record.to_dict()) <= set(type(record).__annotations__)
        assert pickle.loads(pickle.dumps(record)) == record
    assert translator.details("red").alternatives == ()


def test_accepts_any_iterable_of_strings(translator):
    expected = translator.translate(SOURCES)
    for texts in tuple(SOURCES), iter(SOURCES), np.array(SOURCES):
        assert translator.translate(texts) == expected
    assert translator.translate([]) == []


def test_warning_is_emitted_every_time_at_call_site(translator):
    def translate_truncated():
        return translator.translate(["", "finds small dog"], max_length_factor=0.3)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        translate_truncated(), translate_truncated()
        list(translator.stream(["", "finds small dog"], max_length_factor=0.3))
        assert translator.details("finds small dog", max_length_factor=0.3).warnings
    assert [(warning.category, warning.filename) for warning in caught] == [(tolka.TolkaWarning, __file__)] * 3
    assert str(caught[0].message).startswith("text 2: ")


def test_pickle_loads_from_another_directory(tmp_path, monkeypatch, translator):
    shutil.copytree(MARIAN, tmp_path / "here")
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(tolka.Translator("here", beam=1))
    monkeypatch.chdir("/")
    assert pickle.loads(pickled).translate(SOURCES) == translator.translate(SOURCES)


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (TypeError, "`bean` is not an option here.* beam, ", {"bean": 4}),
        (TypeError, "option `beam`", {"beam": "wide"}),
        (TypeError, "cannot be of type object", {"beam": object()}),
        (ValueError, "option `beam`", {"beam": -1}),
        (ValueError, "beam", {"beam": 10**6}),
        (ValueError, "option `precision`.*int8", {"precision": "int3"}),
        (ValueError, "option `threads`", {"threads": 10**6}),
        (ValueError, "no device `tpu`", {"device": "tpu"}),
    ],
)
def test_invalid_options_are_rejected(error, message, options):
    with pytest.raises(error, match=message):
        tolka.Translator(MARIAN, **options)


def test_invalid_models_are_rejected(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        tolka.Translator(tmp_path / "absent")
    (tmp_path / "model.npz").write_text("not a model")
    with pytest.raises(ValueError, match="model.npz"):
        tolka.Translator(tmp_path / "model.npz")
    with pytest.raises(ValueError, match='does not translate.*"xx"'):
        tolka.Translator(T5, to="xx")
    with pytest.warns(tolka.TolkaWarning, match="no effect"):
        tolka.Translator(MARIAN, to="fr")


def test_invalid_calls_are_rejected(translator):
    for texts in [None], [b"red"], b"red", 7, [["red"]]:
        with pytest.raises(TypeError):
            translator.translate(texts)
    with pytest.raises(TypeError, match="`threads` is not an option here"):
        translator.translate("red", threads=1)
    with pytest.raises(TypeError, match="not a single one"):
        translator.stream("red")
    with pytest.raises(UnicodeError):
        translator.translate("\ud800")
    with pytest.raises(ValueError, match="line 2: .*tokens"):
        translator.translate(["red", "red " * 9000], raw=True)
    with pytest.raises(ValueError, match="must not contain"):
        tolka.Scorer(MARIAN).score([("red\tdog", "rot")])
    assert translator.translate("red") == CASES[0]["greedy"]


def test_translate_file_matches_text_and_protects_its_input(translator, tmp_path):
    source, output = tmp_path / "page.html", tmp_path / "out.html"
    source.write_text("<p>the small dog</p>")
    translator.translate_file(source, output)
    assert output.read_text() == f"<p>{translator.translate('the small dog')}</p>"
    with pytest.raises(ValueError, match="the same file as the input"):
        translator.translate_file(source, source)

    code = tmp_path / "notes.py"
    code.write_text("red {name} door\n", encoding="utf-16-le")
    with pytest.raises(ValueError, match=r"notes\.py: it is source code"):
        translator.translate_file(code, output, encoding="utf-16le")
    with pytest.warns(tolka.TolkaWarning, match=r"notes\.py: line 1"):
        translator.translate_file(code, output, format="text", encoding="utf-16le")
    assert "{name}" in output.read_text()
