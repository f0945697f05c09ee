"""Invalid arguments are rejected or reported, never ignored."""

import numpy as np
import pytest
import tolka
from conftest import CORPUS, FAMILIES, MARIAN


@pytest.fixture(scope="module")
def translator():
    return tolka.Translator(MARIAN, raw=True)


@pytest.mark.parametrize(
    ("model", "error_type", "message"),
    [
        (None, TypeError, "not by NoneType"),
        (b"a", TypeError, "not by bytes"),
        ("", ValueError, "is empty"),
        ([], ValueError, "is empty"),
    ],
)
def test_invalid_model_name_is_rejected(model, error_type, message):
    with pytest.raises(error_type, match=message):
        tolka.Translator(model)


def test_table_and_bytes_are_rejected_as_texts(translator):
    class DataFrame:
        ndim = 2

        def __iter__(self):
            return iter(["text"])

    for texts in DataFrame(), np.array([["red"]]), b"red":
        for method in translator.translate, translator.stream:
            with pytest.raises(TypeError, match=f"flat iterable.* not {type(texts).__name__}"):
                method(texts)


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"beam": 2.5}, TypeError, "`beam`: .* expected a whole number from 0"),
        ({"truncate": 0}, ValueError, "`truncate`: .* expected a whole number from 1"),
        ({"temperature": float("nan")}, ValueError, "`temperature`: nan is not a finite number"),
        ({"source": "en"}, TypeError, "format, from_, glossary.* truncate"),
    ],
)
def test_option_errors_use_python_terms(translator, options, error_type, message):
    with pytest.raises(error_type, match=message):
        translator.translate("red", **options)


def test_truncate_accepts_bool_or_token_count():
    long_text = "red " * 1000
    scorer = tolka.Scorer(FAMILIES / "gpt2", truncate=True)
    assert 5 == scorer.details(long_text, truncate=5).tokens < scorer.details(long_text).tokens < 1000
    with pytest.raises(ValueError, match="truncate"):
        scorer.score(long_text, truncate=False)
    truncating = tolka.Translator(MARIAN, raw=True, truncate=2)
    assert truncating.translate("red dog") == "rot" != truncating.translate("red dog", truncate=True)


def test_ignored_target_language_warns_in_constructor_and_calls(translator):
    with pytest.warns(tolka.TolkaWarning, match="`to` has no effect") as caught:
        tolka.Translator(MARIAN, to="fr")
        translator.translate("red", to="fr")
        translator.stream(["red"], to="fr")
    assert [warning.filename for warning in caught] == [__file__] * 3


def test_generator_rejects_translation_options():
    with pytest.raises(ValueError, match="only be used in translation"):
        tolka.Generator(FAMILIES / "gpt2", format="html")
    with pytest.raises(ValueError, match="only be used in translation"):
        tolka.Generator(FAMILIES / "gpt2").generate("red", glossary={"red": "rot"})


def test_repr_round_trips_through_eval():
    source = repr(tolka.Translator(MARIAN, from_="en"))
    assert "from_='en'" in source and repr(eval(source)) == source


def test_training_reports_unusable_options(tmp_path):
    with pytest.raises(ValueError, match="needs a model to fine-tune"):
        tolka.train(CORPUS, tmp_path, embed=True)
    with pytest.raises(ValueError, match="ensemble cannot be trained"):
        tolka.train(CORPUS, tmp_path, model=MARIAN, ensemble=[MARIAN])
    options = {"label_smoothing": 0.1, "clip-norm": 1}
    with pytest.warns(tolka.TolkaWarning) as caught:
        tolka.train(CORPUS, tmp_path, model=MARIAN, updates=1, model_options=options, progress=False)
    assert [str(warning.message) for warning in caught] == ["`label_smoothing` is not one of Marian's training options"]
