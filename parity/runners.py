"""Runs tolka, and the reference implementations, whose outputs are cached because they are slow."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tolka-parity"
T5_PREFIX = "translate English to German: "
MAX_OUTPUT = 256
BATCH_SIZE = 16


def split_lines(text: bytes) -> list[str]:
    """Only a line feed ends a line, as in tolka and Marian."""
    return [line.removesuffix("\r") for line in text.decode("utf-8-sig").removesuffix("\n").split("\n")]


def read_lines(path: Path) -> list[str]:
    lines = split_lines(path.read_bytes())
    assert any(lines), f"{path} has no text"
    return lines


def run_on_file(command: list[str], lines: list[str]) -> list[str]:
    """Runs `command` with the name of a file of `lines` as its last argument."""
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "input.txt")
        file.write_bytes("".join(f"{line}\n" for line in lines).encode())
        completed = subprocess.run([*command, str(file)], capture_output=True, check=False)
    assert completed.returncode == 0, f"{command} failed:\n{completed.stderr.decode(errors='replace')[-2000:]}"
    output = split_lines(completed.stdout)
    assert len(output) == len(lines), f"{command} returned {len(output)} lines for {len(lines)}"
    return output


@dataclass
class Tolka:
    binary: Path

    def translate(self, model: str | Path, flags: str, lines: list[str]) -> list[str]:
        return run_on_file([str(self.binary), "translate", "-m", str(model), "--raw", *flags.split()], lines)

    def run_json(self, command: str, model: str, flags: str, lines: list[str]) -> list[dict[str, Any]]:
        output = run_on_file([str(self.binary), command, "-m", model, "--json", *flags.split()], lines)
        return [json.loads(line) for line in output]


def hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def get_or_compute(inputs: object, packages: list[str], compute: Callable[[], list[str]]) -> list[str]:
    key = json.dumps([inputs, [version(package) for package in packages], hash_file(Path(__file__))])
    file = CACHE_DIRECTORY / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
    if not file.exists():
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        temporary_file = file.with_suffix(f".{os.getpid()}")
        temporary_file.write_text(json.dumps(compute()))
        temporary_file.replace(file)
    lines: list[str] = json.loads(file.read_text())
    return lines


def decode_with_marian(directory: Path, beam: int, lines: list[str]) -> list[str]:
    """One sentence at a time, because Marian's length limit depends on the batch."""
    program = [str(Path(sys.executable).with_name("pymarian")), "decode", "-c", str(directory / "decoder.yml")]
    flags = f"--beam-size {beam} --mini-batch 1 --maxi-batch 1 --cpu-threads 1 --workspace 128 --quiet --input"
    files = [hash_file(file) for file in sorted(directory.iterdir()) if file.is_file()]
    return get_or_compute([files, beam, lines], ["pymarian"], lambda: run_on_file(program + flags.split(), lines))


def cache_transformers_output(model: str, inputs: object, compute: Callable[[], list[str]]) -> list[str]:
    from huggingface_hub import hf_hub_download

    revision = Path(hf_hub_download(model, "config.json")).parent.name
    return get_or_compute(
        [model, revision, inputs], ["transformers", "sentence-transformers", "tokenizers", "torch"], compute
    )


def decode_with_transformers(model: str, lines: list[str]) -> list[str]:
    return cache_transformers_output(model, lines, lambda: generate_greedy(model, lines))


def generate_greedy(name: str, lines: list[str]) -> list[str]:
    # Imported lazily, because the import takes seconds and a cache hit does not need it.
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name)
    by_length = sorted(set(lines), key=lambda line: (len(tokenizer.tokenize(line)), line))
    outputs: dict[str, str] = {}
    for start in range(0, len(by_length), BATCH_SIZE):
        batch = by_length[start : start + BATCH_SIZE]
        inputs = tokenizer([T5_PREFIX + line for line in batch], padding=True, return_tensors="pt")
        ids = model.generate(**inputs, num_beams=1, do_sample=False, max_new_tokens=MAX_OUTPUT)
        texts = tokenizer.batch_decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        outputs.update(zip(batch, texts, strict=True))
    return [outputs[line] for line in lines]
