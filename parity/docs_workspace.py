"""Creates the files that the examples in the docs assume. Tiny models replace the user's."""

import gzip
import json
import shutil
import struct
from pathlib import Path

import docx
import numpy as np

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "crates/tolka/tests/fixtures"
MARIAN = ROOT / "fixtures/marian-spm"
CORPUS = ROOT / "crates/cli/tests/fixtures/training"

# A local directory takes precedence over a hub model of the same name.
MODEL_COPIES = {
    "my-marian": MARIAN,
    "fine-tuned": ROOT / "fixtures/t5",
    "model.npz": MARIAN / "model.npz",
    "model.npz.decoder.yml": MARIAN / "decoder.yml",
    "r2l.npz": MARIAN / "model.npz",
    "vocab.spm": MARIAN / "vocab.spm",
    "Helsinki-NLP/opus-mt-en-de": ROOT / "fixtures/hf-marian",
    "Helsinki-NLP/opus-mt-de-en": ROOT / "fixtures/hf-marian",
    "nllb-600M-ct2": FIXTURES / "ctranslate2/nllb",
    "translate-en_de-1_9.argosmodel": FIXTURES / "ctranslate2/argos/en_de.argosmodel",
    ".local/share/argos-translate/packages/en_de": FIXTURES / "ctranslate2/argos-old",
    "argos-packages/de_en": FIXTURES / "ctranslate2/argos-old",
    "model.onnx": FIXTURES / "onnx/bert-17.onnx",
}
# Fine-tuning the real ones would take minutes.
TRAINING_MODEL_COPIES = {
    "google-t5/t5-small": ROOT / "fixtures/t5",
    "google-bert/bert-base-uncased": FIXTURES / "families/bert-sentences",
}
REVERSED_LANGUAGES = {
    "Helsinki-NLP/opus-mt-de-en/tokenizer_config.json": {"source_lang": "de", "target_lang": "en"},
    "argos-packages/de_en/metadata.json": {"from_code": "de", "to_code": "en"},
}
TEXTS = {
    "page.html": "<p>The mill by the <b>river</b> is closed.</p>\n",
    "film.srt": "1\n00:00:01,000 --> 00:00:03,000\nThe house is small.\n",
    "labels.txt": "good\nbad\n" * 2,
    "train.yml": "train-sets: [train.en, train.de]\n",
}


def populate_workspace(directory: Path, page_name: str) -> None:
    """Populates the empty `directory` for the page `page_name`."""
    for name, source in (MODEL_COPIES | (TRAINING_MODEL_COPIES if page_name == "training.md" else {})).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, directory / name)
        else:
            shutil.copy(source, directory / name)
    for name, languages in REVERSED_LANGUAGES.items():
        (directory / name).write_text(json.dumps(json.loads((directory / name).read_bytes()) | languages))
    (directory / "marian/build").mkdir(parents=True)
    _write_texts(directory)
    _write_arrays(directory)
    document = docx.Document()
    document.add_paragraph("The mill by the river is closed.")
    document.save(str(directory / "note.docx"))


def _write_texts(directory: Path) -> None:
    english, german = ((CORPUS / name).read_text(encoding="utf-8").splitlines()[:4] for name in ("en", "de"))
    files = dict.fromkeys(["news.en", "test.en", "train.en", "lines.txt"], english)
    files |= dict.fromkeys(["news.de", "train.de", "reviews.txt"], german)
    for name, text in (TEXTS | {name: "\n".join(lines) + "\n" for name, lines in files.items()}).items():
        (directory / name).write_text(text, encoding="utf-8")
    pairs = "".join(f"{source}\t{target}\n" for source, target in zip(english, german, strict=True))
    (directory / "pairs.tsv.gz").write_bytes(gzip.compress(pairs.encode()))


def _write_arrays(directory: Path) -> None:
    for name, row in {"ids": [5, 6, 7], "mask": [1, 1, 1], "types": [0, 0, 0]}.items():
        np.save(directory / name, np.array([row], np.int64))
    # Ten blank images in MNIST's format, one of each class.
    images = struct.pack(">4i", 0x803, 10, 28, 28) + bytes(10 * 28 * 28)
    labels = struct.pack(">2i", 0x801, 10) + bytes(range(10))
    for part in "train", "t10k":
        (directory / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (directory / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
