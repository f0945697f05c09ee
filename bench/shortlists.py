"""A lexical shortlist from token co-occurrences in a corpus."""

import heapq
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from bench.cache import get_or_create
from bench.job import Model, read_lines, write_lines

FREQUENT_TOKEN_COUNT = 100
"""The first tokens of the vocabulary are always candidates, as they are by default in tolka and Marian."""
CANDIDATES_PER_TOKEN = 50


def get_lexical_shortlist(model: Model, corpus: tuple[Path, Path]) -> Path:
    """Returns the path of the shortlist, in Marian's text format."""
    return get_or_create(f"{model.name}/shortlist", partial(_write_shortlist, model, corpus)) / "lex.txt"


def _write_shortlist(model: Model, corpus: tuple[Path, Path], directory: Path) -> None:
    from sentencepiece import SentencePieceProcessor

    sources, targets = (
        [set(line) for line in SentencePieceProcessor(str(spm_path)).encode(read_lines(path), out_type=str)]
        for spm_path, path in zip((model.source_spm_path, model.target_spm_path), corpus, strict=True)
    )
    source_counts, target_counts = (Counter(token for line in side for token in line) for side in (sources, targets))
    cooccurrences: dict[str, Counter[str]] = defaultdict(Counter)
    for source, target in zip(sources, targets, strict=True):
        for token in source:
            cooccurrences[token].update(target)
    lines = []
    for token, counts in cooccurrences.items():
        dice = (
            (2 * count / (source_counts[token] + target_counts[candidate]), candidate)
            for candidate, count in counts.items()
        )
        lines += [f"{candidate} {token} {score:.6f}" for score, candidate in heapq.nlargest(CANDIDATES_PER_TOKEN, dice)]
    write_lines(directory / "lex.txt", lines)


def write_vocabulary_map(model: Model, shortlist: Path, path: Path) -> None:
    """Writes the same candidates in CTranslate2's format."""
    from sentencepiece import SentencePieceProcessor

    candidates = {"": SentencePieceProcessor(str(model.target_spm_path)).id_to_piece([*range(FREQUENT_TOKEN_COUNT)])}
    for target, source, _ in (line.split(" ") for line in read_lines(shortlist)):
        candidates.setdefault(source, []).append(target)
    write_lines(path, (f"{source}\t{' '.join(targets)}" for source, targets in candidates.items()))
