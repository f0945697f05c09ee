"""The keyword arguments of each class and method, for editors and type checkers.

Each option has the name of its Rust field, except that `from` is `from_`. `None` selects the default. The extension
module validates the values. To forward options, annotate them as in `**options: Unpack[TranslatorOptions]`.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

Path = str | os.PathLike[str]
Format = Literal[
    "text",
    "html",
    "xhtml",
    "epub",
    "srt",
    "vtt",
    "ass",
    "wrapped",
    "csv",
    "po",
    "docx",
    "pptx",
    "xlsx",
    "xliff",
    "odf",
    "json",
    "android",
    "markdown",
    "yaml",
]


class ModelOptions(TypedDict, total=False):
    """How a model is loaded. Every constructor and `train` accept these."""

    precision: Literal["f32", "bf16", "int8"] | None
    """The matmul precision. Layers with high quantization error use a higher one."""
    threads: int | None
    """The number of compute threads. By default, the cores available to this process."""
    batch: int | None
    """The maximum batch size in sequences."""
    device: str | None
    """The device that runs the model: "cpu", "cuda" or "cuda:N"."""
    ensemble: Sequence[Path] | None
    """Further models, whose log-probabilities are added."""
    weights: Sequence[float] | None
    """The weight of each model of the ensemble."""
    model_options: Mapping[str, object] | None
    """Overrides settings of the model's files, such as `shortlist`. For `train`, Marian's training options."""


class LanguageOptions(TypedDict, total=False):
    """The language pair."""

    from_: str | None
    """The source language, such as "en". A `Translator` also accepts "auto", which detects it."""
    to: str | None
    """The target language, such as "de". A model that has several needs it."""


class ScoreOptions(LanguageOptions, total=False):
    """The options of one call to a `Scorer`. Generation has them too."""

    truncate: bool | int | None
    """Truncates a text to this many tokens, or with `True`, to the model's limit. Otherwise a long text is an error."""
    word_scores: bool | None
    """Adds the log-probability of each token to the details."""
    alignment: bool | None
    """Adds the attention weights between source and target tokens to the details."""


class SamplingOptions(TypedDict, total=False):
    """The sampling parameters. Any of them enables sampling, and replaces all of the model's own."""

    temperature: float | None
    """Divides the log-probabilities. Values below 1 favor likely tokens."""
    top_k: int | None
    """Keeps this many of the most likely tokens. 0 keeps all."""
    top_p: float | None
    """Keeps the most likely tokens whose cumulative probability reaches this. 1 keeps all."""
    epsilon: float | None
    """Keeps the tokens with at least this probability."""
    temperature_last: bool | None
    """Applies the temperature after the filters, as Marian does."""


class GenerationOptions(ScoreOptions, SamplingOptions, total=False):
    """The options of one call to a `Generator`. The defaults come from the model's files."""

    raw: bool | None
    """Passes each line to the model unmodified: no sentence splitting, protection or repair."""
    beam: int | None
    """The beam size; 1 is greedy search. When sampling, the number of independent samples."""
    n_best: int | None
    """The number of hypotheses in the details."""
    normalize: float | None
    """A final score is divided by the length to this power."""
    word_penalty: float | None
    """Subtracted from a final score for each token."""
    min_output: int | None
    """The minimum output length in tokens."""
    max_output: int | None
    """The maximum output length in tokens."""
    max_length_factor: float | None
    """The maximum output length as a multiple of the source length."""
    prefix: str | None
    """Text that every output starts with."""
    prefix_field: bool | None
    """Whether each line ends in a tab and a prefix of its own."""
    repetition_penalty: float | None
    """Above 1, it makes tokens that have appeared less likely."""
    no_repeat_ngram: int | None
    """No n-gram of this size appears twice. 0 disables the constraint."""
    banned: Sequence[str] | None
    """Words or phrases that must not appear."""
    banned_ids: Sequence[Sequence[int]] | None
    """Like `banned`, as token ids."""
    allow_unk: bool | None
    """Allows the unknown token in the output."""
    allow_special: bool | None
    """Allows the other tokens that the model bans, such as control bytes."""
    no_shortlist: bool | None
    """Searches the whole vocabulary although the model has a shortlist."""
    sample: bool | None
    """Whether tokens are sampled. By default, true if the caller or the model sets a sampling parameter."""
    sampling: SamplingOptions | None
    """The sampling parameters as one dictionary."""
    seed: int | None
    """The random seed, which is combined with the line number. The default is 0."""
    skip_cost: bool | None
    """Scores tokens by their logits, without the softmax."""
    model_scores: bool | None
    """Adds the score of each model of the ensemble to the details."""
    pieces: bool | None
    """Returns subword tokens, separated by spaces, instead of text."""


class TranslationOptions(GenerationOptions, total=False):
    """The options of one call to a `Translator`."""

    format: Format | None
    """The document format of each text, or of a file."""
    glossary: Mapping[str, str] | None
    """The fixed translation of each source term."""
    translation_memory: Path | Sequence[Path] | None
    """TMX, XLIFF or gettext files, whose exact matches replace the model's output."""
    protect: Sequence[str] | None
    """Regular expressions whose matches are copied to the output."""
    columns: Sequence[str] | None
    """The columns of a CSV table to translate, by their names in the header or their numbers from 1."""
    needs_review: bool | None
    """Marks all machine output for review in gettext and XLIFF files, and not only entries with a warning."""


class TranslatorOptions(ModelOptions, TranslationOptions, total=False):
    """The options of a `Translator`, including the defaults of its calls."""


class GeneratorOptions(ModelOptions, GenerationOptions, total=False):
    """The options of a `Generator`, including the defaults of its calls."""


class ScorerOptions(ModelOptions, ScoreOptions, total=False):
    """The options of a `Scorer`, including the defaults of its calls."""


class ClassifierOptions(ModelOptions, total=False):
    """The options of a `Classifier`."""

    truncate: bool | None
    """Truncates a text to the model's token limit. Otherwise a long text is an error."""


class EmbedderOptions(ModelOptions, total=False):
    """The options of an `Embedder`."""

    truncate: bool | None
    """Truncates a text to the model's token limit. Otherwise a long text is split into windows."""
    max_tokens: int | None
    """Lowers the model's token limit."""
    prompt: str | None
    """Text that is prepended to each input."""
    prompt_name: str | None
    """Selects one of the prompts in the model's files."""


class TrainingOptions(ModelOptions, LanguageOptions, total=False):
    """The options of `train` that are not among its explicit parameters."""

    encoding: str | None
    """The encoding of files without a byte order mark. The default is UTF-8."""
    embed: bool | None
    """Trains an encoder to give the texts of a line similar embeddings, instead of training a classifier."""
    epochs: int | None
    """The maximum number of epochs."""
    updates: int | None
    """The maximum number of updates."""
    learning_rate: float | None
    """The peak learning rate."""
    max_length: int | None
    """The maximum length in tokens. Longer lines are skipped, or truncated for an encoder."""
    seed: int | None
    """The random seed. The default is 1."""
