"""Options of the parity tests. With none, they run on the project's own text and a tiny Marian model."""

import json
import os
from pathlib import Path

import pytest
from runners import Tolka, read_lines

ROOT = Path(__file__).resolve().parent.parent
TINY_MARIAN = ROOT / "fixtures/marian-spm"
MAX_TIMEOUT_SECONDS = 86_400

# huggingface_hub 2 passes this timeout to poll(), which raises OverflowError from 2^31 ms on.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) > MAX_TIMEOUT_SECONDS:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(MAX_TIMEOUT_SECONDS)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("parity").addoption
    add("--text", type=Path, default=ROOT / "parity/sentences.en", help="English lines for the T5 models")
    add("--reference", type=Path, help="their German translations, with which int8 is also evaluated with BLEU")
    add("--t5-lines", type=int, default=400, help="maximum number of lines to compare for t5-small")
    add("--flan-lines", type=int, default=50, help="maximum number of lines to compare for flan-t5-small")
    add("--marian-model", type=Path, help="a directory with a decoder.yml")
    add("--marian-text", type=Path, help="that model's input")
    add("--marian-reference", type=Path, help="its translations, with which an int8 conversion is evaluated with BLEU")
    add(
        "--converted-lines",
        type=int,
        default=200,
        help="maximum number of lines to compare with CTranslate2 for t5-small",
    )
    add("--marian-lines", type=int, help="maximum number of lines to compare for the Marian model")


@pytest.fixture(scope="session")
def tolka() -> Tolka:
    binary = Path(os.environ.get("TOLKA", ROOT / "target/release/tolka"))
    assert binary.is_file(), f"{binary} is missing: run `cargo build --release`, or set TOLKA"
    return Tolka(binary.resolve())


@pytest.fixture(scope="session")
def english_lines(pytestconfig: pytest.Config) -> list[str]:
    return read_lines(pytestconfig.getoption("text"))


@pytest.fixture(scope="session")
def marian_job(pytestconfig: pytest.Config) -> tuple[Path, list[str]]:
    """A model's directory and its input."""
    directory, text_path = pytestconfig.getoption("marian_model"), pytestconfig.getoption("marian_text")
    assert (directory is None) == (text_path is None), "--marian-model and --marian-text must be given together"
    if directory is None:
        cases = json.loads((TINY_MARIAN / "expected.json").read_bytes())["cases"]
        return TINY_MARIAN, [case["source"] for case in cases]
    return directory, read_lines(text_path)[: pytestconfig.getoption("marian_lines")]
