"""The workloads of the rows. Each function creates a job of a given size from the user's files."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from bench import marian_shapes, models, nllb_shape, onnx_models, shortlists
from bench.cache import get_or_create
from bench.exports import Network, export_network
from bench.isolation import run_isolated
from bench.job import BenchError, Job, Model, Usage, read_lines
from bench.onnx_models import Feed

FIXED_OUTPUT = 32
"""The output length for models that never emit EOS."""
PROMPT_WORDS = 8
TRAINING_PAIRS, UNTIMED_UPDATES = 6400, 2
RAW = {"raw": True}
RECIPE = {
    **{"dim-emb": 256, "tied-embeddings-all": True, "label-smoothing": 0.1, "max-length": 100, "maxi-batch": 100},
    **{"clip-norm": 0, "exponential-smoothing": 0.001, "sync-sgd": True, "seed": 1, "dim-vocabs": [0, 0]},
}
ARCHITECTURES = {
    "transformer": {
        **{"enc-depth": 3, "dec-depth": 2, "transformer-heads": 4},
        **{"transformer-dim-ffn": 1024, "transformer-dropout": 0.1},
    },
    "s2s": {"enc-depth": 1, "dec-depth": 1, "dim-rnn": 512, "dropout-rnn": 0.1},
}


@dataclass(frozen=True)
class Files:
    """The input files from the command line."""

    text: Path
    marian: Path | None = None
    corpus: tuple[Path, Path] | None = None

    def read_sentences(self, count: int) -> list[str]:
        """Blank lines are left out, since only some engines run the model on them."""
        return _cycle_lines([line for line in read_lines(self.text) if line.strip()], count)

    def get_marian_model(self) -> Model:
        if not self.marian:
            raise BenchError("this row requires --marian")
        return models.get_marian_model(self.marian)

    def get_corpus(self) -> tuple[Path, Path]:
        if not self.corpus:
            raise BenchError("this row requires --corpus")
        return self.corpus

    def read_pairs(self, count: int) -> list[str]:
        """Returns `count` pairs from the end of the corpus."""
        sources, targets = map(read_lines, self.get_corpus())
        if len(sources) != len(targets):
            raise BenchError(f"the corpus files have {len(sources)} and {len(targets)} lines")
        pairs = [f"{source}\t{target}" for source, target in zip(sources, targets, strict=True) if source and target]
        return _cycle_lines([pair for pair in reversed(pairs) if pair.count("\t") == 1], count)

    def read_sources(self, count: int) -> list[str]:
        return [pair.partition("\t")[0] for pair in self.read_pairs(count)]


def _cycle_lines(lines: list[str], count: int) -> list[str]:
    return list(islice(cycle(lines), count))


Workload = Callable[[Files, int], Job]


def create_t5_job(name: str, files: Files, line_count: int) -> Job:
    return Job(models.get_t5_model(name), files.read_sentences(line_count), options=RAW)


def create_short_line_job(model: Callable[[], Model], max_output: int, _files: Files, _line_count: int) -> Job:
    return Job(model(), ["The house is small."], max_output=max_output, options=RAW, description="one short line")


def create_opus_job(files: Files, line_count: int) -> Job:
    return _create_fixed_length_job(models.get_opus_shaped_model(), files.read_sentences(line_count), FIXED_OUTPUT)


def create_nllb_job(files: Files, line_count: int) -> Job:
    return _create_fixed_length_job(nllb_shape.get_model(), files.read_sentences(line_count), FIXED_OUTPUT)


def create_marian_shape_job(get_model: Callable[[], Model], files: Files, line_count: int) -> Job:
    equal_lines = run_isolated(marian_shapes.split_equal_lines, files.read_sentences(2 * line_count), get_model())
    return _create_fixed_length_job(get_model(), _cycle_lines(equal_lines, line_count), marian_shapes.LINE_TOKENS)


def _create_fixed_length_job(model: Model, lines: list[str], output_length: int) -> Job:
    return Job(model, lines, min_output=output_length, max_output=output_length, options=RAW)


def create_marian_job(files: Files, line_count: int) -> Job:
    return Job(files.get_marian_model(), files.read_sources(line_count), options=RAW)


def create_one_word_job(files: Files, line_count: int) -> Job:
    return replace(
        create_marian_job(files, line_count),
        lines=["Dogs"] * line_count,
        description=f"{line_count} words, one at a time",
    )


def create_ensemble_job(files: Files, line_count: int) -> Job:
    """An ensemble of two copies of the model."""
    return replace(create_marian_job(files, line_count), ensemble=[files.get_marian_model().location])


def create_shortlist_job(files: Files, line_count: int) -> Job:
    return replace(
        create_marian_job(files, line_count),
        shortlist=shortlists.get_lexical_shortlist(files.get_marian_model(), files.get_corpus()),
    )


def create_generation_job(files: Files, line_count: int) -> Job:
    prompts = [" ".join(line.split()[:PROMPT_WORDS]) for line in files.read_sentences(line_count)]
    return Job(models.GPT2, prompts, usage="generate", min_output=FIXED_OUTPUT, max_output=FIXED_OUTPUT)


def create_scoring_job(files: Files, line_count: int) -> Job:
    return Job(files.get_marian_model(), files.read_pairs(line_count), usage="score")


def create_text_job(model: Model, usage: Usage, files: Files, line_count: int) -> Job:
    return Job(
        model, files.read_sentences(line_count), usage=usage, options={} if usage == "score" else {"truncate": True}
    )


def create_reranking_job(files: Files, line_count: int) -> Job:
    """Each line is a passage, and the start of the one before it the query."""
    job = create_text_job(models.RERANKER, "classify", files, line_count)
    queries = [" ".join(line.split()[:PROMPT_WORDS]) for line in job.lines]
    return replace(job, lines=[f"{queries[index - 1]}\t{line}" for index, line in enumerate(job.lines)])


def create_training_job(model_type: str, update_count: int, files: Files, batch_tokens: int) -> Job:
    """A new model with the Marian model's vocabulary."""
    model, total = files.get_marian_model(), UNTIMED_UPDATES + update_count
    options = RECIPE | ARCHITECTURES[model_type] | {"type": model_type, "vocabs": [str(model.source_spm_path)] * 2}
    options |= {
        "mini-batch-words": batch_tokens,
        "after-batches": total,
        "disp-first": UNTIMED_UPDATES,
        "disp-freq": total,
    }
    description = f"{update_count} updates of {batch_tokens:,} words"
    return Job(model, files.read_pairs(TRAINING_PAIRS), usage="train", options=options, description=description)


def create_fine_tuning_job(files: Files, pair_count: int) -> Job:
    model, options = models.get_t5_model("t5-small"), {"mini-batch": 16, "after-epochs": 1}
    return Job(
        model, files.read_pairs(pair_count), usage="fine-tune", options=options, description=f"{pair_count} pairs"
    )


def create_exported_job(network: Callable[[int], Network], _files: Files, batch_size: int) -> Job:
    directory = get_or_create(network(batch_size).name, partial(export_network, network(batch_size)))
    return _create_graph_job(directory.name, directory / "model.onnx", directory, f"a batch of {batch_size}")


def create_minilm_job(_files: Files, batch_size: int) -> Job:
    length = 32 if batch_size == 1 else 128
    feed = partial(onnx_models.create_token_feed, batch_size, length, has_types=True)
    return _create_imported_job(
        "minilm", run_isolated(onnx_models.get_minilm_path), feed, f"{batch_size} × {length} tokens"
    )


def create_t5_encoder_job(_files: Files, batch_size: int) -> Job:
    length = 32 if batch_size == 1 else 128
    feed = partial(onnx_models.create_token_feed, batch_size, length)
    return _create_imported_job(
        "t5-encoder", onnx_models.get_t5_path("encoder"), feed, f"{batch_size} × {length} tokens"
    )


def create_t5_step_job(_files: Files, batch_size: int) -> Job:
    source = 32 if batch_size == 1 else 64
    feed = partial(onnx_models.create_t5_step_feed, batch_size, source, source // 2)
    return _create_imported_job(
        "t5-step", onnx_models.get_t5_path("decoder_with_past"), feed, f"{batch_size} × {source} tokens"
    )


def create_silero_job(_files: Files, _batch_size: int) -> Job:
    return _create_imported_job(
        "silero", onnx_models.get_silero_path(), onnx_models.create_silero_noise_feed, "one chunk"
    )


def _create_imported_job(name: str, path: Path, feed: Callable[[], Feed], description: str) -> Job:
    inputs = get_or_create(f"{name}-graph/{description.replace(' ', '-')}", partial(_save_feed, feed))
    return _create_graph_job(f"{name}-graph", path, inputs, description)


def _save_feed(feed: Callable[[], Feed], directory: Path) -> None:
    onnx_models.save_feed(feed(), directory)


def _create_graph_job(name: str, path: Path, inputs: Path, description: str) -> Job:
    model = Model(name, str(path), "onnx")
    return Job(model, [], usage="run", inputs=onnx_models.list_input_files(inputs), description=description)
