"""The keyword signatures match the options of the extension module, and mypy enforces them."""

import ast
import inspect
import re
import subprocess
import sys
import typing
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import pytest
import tolka
from conftest import CORPUS, FAMILIES, MARIAN
from tolka import options

# The Rust generator shares `Options` with the translator, and rejects these when they are set.
TRANSLATION_ONLY = {"format", "glossary", "protect", "columns", "needs_review", "translation_memory"}
TRAIN_PARAMETERS = {"files", "output", "model", "valid", "force"}

# A declaration, a function that creates a callable which accepts it, and the further names that Rust knows.
CASES = [
    (options.TranslatorOptions, lambda: partial(tolka.Translator, MARIAN), set()),
    (options.TranslationOptions, lambda: partial(tolka.Translator(MARIAN).translate, []), set()),
    (options.GeneratorOptions, lambda: partial(tolka.Generator, MARIAN), TRANSLATION_ONLY),
    (options.GenerationOptions, lambda: partial(tolka.Generator(MARIAN).generate, []), TRANSLATION_ONLY),
    (options.ScorerOptions, lambda: partial(tolka.Scorer, MARIAN), set()),
    (options.ScoreOptions, lambda: partial(tolka.Scorer(MARIAN).score, []), set()),
    (options.ClassifierOptions, lambda: partial(tolka.Classifier, FAMILIES / "bert-reranker"), set()),
    (options.EmbedderOptions, lambda: partial(tolka.Embedder, FAMILIES / "bert-sentences"), set()),
    (options.ModelOptions, lambda: partial(tolka.Graph, MARIAN), set()),
    (options.TrainingOptions, lambda: partial(tolka.train, CORPUS, "unused"), TRAIN_PARAMETERS),
]
for_each_declaration = pytest.mark.parametrize(
    ("declaration", "create_function", "other_names"), CASES, ids=[case[0].__name__ for case in CASES]
)


def list_examples(annotation):
    """Returns a value for each alternative of `annotation`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return list(arguments)
    if origin is Sequence:
        return [[item] for item in list_examples(arguments[0])]
    if origin is Mapping:
        return [{"key": value} for value in list_examples(arguments[1])]
    if typing.is_typeddict(annotation):
        return [{}]
    if annotation == options.Path:
        return [str(MARIAN), MARIAN]
    if arguments:
        return [value for argument in arguments for value in list_examples(argument)]
    return [{bool: True, int: 1, float: 0.5, str: "text", object: 1, type(None): None}[annotation]]


@for_each_declaration
def test_declared_names_match_rust_fields(declaration, create_function, other_names):
    with pytest.raises(TypeError, match="the options are: ") as error:
        create_function()(unknown=1)
    rust_names = set(str(error.value).partition("the options are: ")[2].split(", "))
    assert set(declaration.__annotations__) | other_names == rust_names
    assert not declaration.__required_keys__


@for_each_declaration
@pytest.mark.filterwarnings("ignore:`key` is not one of Marian")
def test_rust_accepts_declared_types(declaration, create_function, other_names, tmp_path):
    function, valid_strings = create_function(), {"device": "cpu", "encoding": "utf-8"}
    valid_strings["translation_memory"] = tmp_path / "memory.po"
    valid_strings["translation_memory"].write_text('msgid "red"\nmsgstr "rot"\n')
    for name, annotation in declaration.__annotations__.items():
        for value in list_examples(annotation):
            # Unknown names are reported after all values are parsed, and before a model is loaded.
            with pytest.raises(TypeError, match="`unknown` is not an option"):
                function(**{name: value and valid_strings.get(name, value)}, unknown=1)


@pytest.mark.parametrize("name", ["precision", "format"])
def test_literals_match_rust_variants(name):
    with pytest.raises(ValueError, match="expected one of") as error:
        tolka.Translator(MARIAN, **{name: "unknown"})
    rust_variants = re.findall(r"`(\w+)`", str(error.value).partition("expected one of")[2])
    assert list_examples(options.TranslatorOptions.__annotations__[name]) == [*rust_variants, None]


def test_mypy_rejects_invalid_keywords(tmp_path):
    valid = [
        "import tolka",
        'translator = tolka.Translator("m", to="de", from_=None, beam=4, threads=2, truncate=True)',
        'generator, scorer = tolka.Generator("m", top_k=5), tolka.Scorer("m", truncate=9)',
        'text: str = translator.details("a", n_best=2, format="html").text',
        'score: float = next(scorer.stream([("a", "b")], details=True, word_scores=True)).score',
        'text = next(generator.stream(["a"], temperature=0.5))',
    ]
    invalid = [
        'tolka.Translator("m", bean=4)',
        'tolka.Translator("m", precision="int3")',
        'translator.translate("a", beam="wide")',
        'translator.details("a", threads=1)',
        'translator.stream(["a"], bean=4)',
        'tolka.Generator("m", glossary={})',
        'generator.generate("a", format="html")',
        'generator.details("a", format="html")',
        'tolka.Scorer("m", beam=1)',
        'scorer.score("a", beam=1)',
        'scorer.stream(["a"], beam=1)',
        'tolka.Classifier("m", truncate=5)',
        'tolka.Embedder("m", to="de")',
        'tolka.Embedder("m").details("a", prompt="b")',
        'tolka.Graph("m", beam=1)',
        'tolka.train("a", "b", epoch=1)',
    ]
    arguments = [sys.executable, "-m", "mypy", "--strict", "-c", "\n".join(valid + invalid)]
    output = subprocess.run(arguments, cwd=tmp_path, stdout=subprocess.PIPE, text=True).stdout
    line_numbers = sorted({int(number) for number in re.findall(r"^<string>:(\d+): error", output, re.MULTILINE)})
    assert [(valid + invalid)[number - 1] for number in line_numbers] == invalid, output


def test_package_imports_without_unpack():
    # Python 3.10 has no `typing.Unpack`, and `typing_extensions` is not a dependency.
    source = (
        "import sys, typing; vars(typing).pop('Unpack', None); sys.modules['typing_extensions'] = None; import tolka"
    )
    subprocess.run([sys.executable, "-c", source], check=True)
    for path in Path(inspect.getfile(tolka)).parent.glob("*.py"):
        ast.parse(path.read_bytes(), feature_version=(3, 10))
