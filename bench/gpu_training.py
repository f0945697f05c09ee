"""Times the training of the base transformer on a GPU, in tolka and PyTorch: `python -m bench.gpu_training SRC TRG`.

Both train in bf16 with f32 weights, dropout, label smoothing, Adam and an EMA of the weights, on batches of sentences
sorted by length. tolka's time includes reading and tokenizing the text. PyTorch's batches are ready on the GPU.
"""

import argparse
import itertools
import math
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench import models, report
from bench.isolation import run_isolated
from bench.job import BenchError, read_lines
from bench.report import Record

MODEL_DIM, HEAD_COUNT, FFN_DIM, LAYER_COUNT, DROPOUT, MAX_LENGTH = 512, 8, 2048, 6, 0.1, 100
POOL_BATCHES = 20
"""The approximate number of batches in each pool of sorted sentences."""
TYPICAL_LENGTH = 25
"""The tokens per sentence that are assumed to size a pool."""

Pair = tuple[list[int], list[int]]


@dataclass(frozen=True)
class Task:
    corpus: tuple[Path, Path]
    vocabulary: Path
    batch_tokens: int
    updates: int
    """The number of timed updates. The same number of untimed updates precedes them."""

    @property
    def pool_size(self) -> int:
        return POOL_BATCHES * self.batch_tokens // TYPICAL_LENGTH

    def read_side(self, side: int) -> list[str]:
        """The corpus, repeated so that one epoch holds all the updates."""
        pool_count = 4 * self.updates // POOL_BATCHES + 1
        return list(itertools.islice(itertools.cycle(read_lines(self.corpus[side])), pool_count * self.pool_size))


def time_tolka(binary: Path, task: Task) -> float:
    with tempfile.TemporaryDirectory() as directory:
        vocabulary = str(shutil.copy(task.vocabulary, Path(directory, "vocab.spm")))
        files = [Path(directory, name) for name in ("source", "target")]
        for side, path in enumerate(files):
            path.write_text("".join(f"{line}\n" for line in task.read_side(side)), encoding="utf-8")
        flags = (
            "--task transformer-base --device cuda --precision bf16 --mini-batch-fit false --seed 1 --overwrite "
            f"--mini-batch-words {task.batch_tokens} --mini-batch {task.pool_size} --maxi-batch 1 "
            f"--after {2 * task.updates}u --disp-freq {task.updates}u"
        )
        command = [str(binary.absolute()), "marian", "train", "-m", f"{directory}/model.npz", "-t", *map(str, files)]
        run = subprocess.run([*command, "-v", vocabulary, vocabulary, *flags.split()], capture_output=True, text=True)
    speeds = re.findall(r"([\d.]+) words/s", run.stderr)
    if run.returncode != 0 or not speeds:
        raise BenchError(f"tolka failed:\n{run.stderr[-2000:]}")
    return float(speeds[-1])


def build_batches(task: Task) -> tuple[list[list[Pair]], int]:
    """Returns batches that are split as in Marian, and the vocabulary size."""
    from sentencepiece import SentencePieceProcessor

    tokenizer, rng = SentencePieceProcessor(str(task.vocabulary)), random.Random(1)
    sides = [tokenizer.encode(task.read_side(side), add_eos=True, num_threads=-1) for side in (0, 1)]
    pairs = [pair for pair in zip(*sides, strict=True) if max(map(len, pair)) <= MAX_LENGTH]
    rng.shuffle(pairs)
    result = []
    for start in range(0, len(pairs), task.pool_size):
        pool: list[list[Pair]] = []
        token_count = math.inf
        for pair in sorted(pairs[start : start + task.pool_size], key=lambda pair: (-len(pair[1]), -len(pair[0]))):
            if token_count > task.batch_tokens:
                pool.append([])
                token_count = 0
            pool[-1].append(pair)
            token_count += len(pair[0])
        result += rng.sample(pool, len(pool))
    return result[: 2 * task.updates], len(tokenizer)


def time_pytorch(task: Task, use_compile: bool) -> float:
    """Uses fused attention, a fused QKV matmul and fused Adam, and does not synchronize between updates."""
    import torch
    from torch import Tensor, nn
    from torch.nn import functional

    def create_layer() -> nn.ModuleDict:
        sizes = {
            "self": 3 * MODEL_DIM,
            "self_out": MODEL_DIM,
            "query": MODEL_DIM,
            "source": 2 * MODEL_DIM,
            "source_out": MODEL_DIM,
        }
        modules: dict[str, nn.Module] = {name: nn.Linear(MODEL_DIM, size) for name, size in sizes.items()}
        modules |= {"up": nn.Linear(MODEL_DIM, FFN_DIM), "down": nn.Linear(FFN_DIM, MODEL_DIM)}
        return nn.ModuleDict(
            modules | {f"{name}_norm": nn.LayerNorm(MODEL_DIM) for name in ("self_out", "source_out", "down")}
        )

    def add_and_norm(modules: nn.ModuleDict, name: str, x: Tensor, inner: Tensor) -> Tensor:
        normalized: Tensor = modules[f"{name}_norm"](x + functional.dropout(modules[name](inner), DROPOUT))
        return normalized

    def attend(inputs: tuple[Tensor, ...], mask: Tensor | None) -> Tensor:
        q, k, v = (x.unflatten(2, (HEAD_COUNT, -1)).transpose(1, 2) for x in inputs)
        return functional.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None).transpose(1, 2).flatten(2)

    def encode(modules: nn.ModuleDict, x: Tensor, mask: Tensor) -> Tensor:
        x = add_and_norm(modules, "self_out", x, attend(modules["self"](x).chunk(3, 2), mask))
        return add_and_norm(modules, "down", x, modules["up"](x).relu())

    def decode(modules: nn.ModuleDict, x: Tensor, source: Tensor, mask: Tensor) -> Tensor:
        x = add_and_norm(modules, "self_out", x, attend(modules["self"](x).chunk(3, 2), None))
        x = add_and_norm(
            modules, "source_out", x, attend((modules["query"](x), *modules["source"](source).chunk(2, 2)), mask)
        )
        return add_and_norm(modules, "down", x, modules["up"](x).relu())

    def compute_loss(states: Tensor, embeddings: Tensor, bias: Tensor, labels: Tensor) -> Tensor:
        logits = functional.linear(states, embeddings, bias)
        return functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=0.1)

    def prepare_batch(batch: list[Pair]) -> tuple[Tensor, ...]:
        source, target = (
            nn.utils.rnn.pad_sequence([torch.tensor(pair[side]) for pair in batch], True, -1).cuda() for side in (0, 1)
        )
        indices = (target.flatten() >= 0).nonzero()[:, 0]
        inputs = source.clamp(min=0), target.roll(1, 1).clamp(min=0), (source >= 0)[:, None, None]
        return *inputs, indices, target.flatten()[indices]

    pairs, vocab_size = build_batches(task)
    timed_batches = [prepare_batch(batch) for batch in pairs[task.updates :]]
    torch.set_default_device("cuda")
    # cuDNN rebuilds its attention plan for each shape, which takes longer than an update, and shapes rarely repeat.
    torch.backends.cuda.enable_cudnn_sdp(False)
    embeddings, bias = (
        nn.Parameter(torch.randn(vocab_size, MODEL_DIM) * MODEL_DIM**-0.5),
        nn.Parameter(torch.zeros(vocab_size)),
    )
    encoder, decoder = ([create_layer() for _ in range(LAYER_COUNT)] for _ in range(2))
    for modules in encoder:
        for name in ("query", "source", "source_out", "source_out_norm"):
            del modules[name]
    weights = [embeddings, bias, *(weight for modules in encoder + decoder for weight in modules.parameters())]
    optimizer, ema_weights = (
        torch.optim.Adam(weights, 1e-4, fused=True),
        [weight.detach().clone() for weight in weights],
    )
    positions = torch.randn(MAX_LENGTH, MODEL_DIM)
    if use_compile:
        encode, decode, compute_loss = (torch.compile(part, dynamic=True) for part in (encode, decode, compute_loss))

    def embed(ids: Tensor) -> Tensor:
        return functional.dropout(
            functional.embedding(ids, embeddings) * MODEL_DIM**0.5 + positions[: ids.shape[1]], DROPOUT
        )

    # The warm-up takes the timed batches, so that every shape has been seen.
    start = 0.0
    for _ in range(2):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for source, target, mask, indices, labels in timed_batches:
            with torch.autocast("cuda", torch.bfloat16):
                memory, states = embed(source), embed(target)
                for modules in encoder:
                    memory = encode(modules, memory, mask)
                memory = memory.bfloat16()
                for modules in decoder:
                    states = decode(modules, states, memory, mask)
                loss = compute_loss(states.flatten(0, 1).index_select(0, indices), embeddings, bias, labels)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            with torch.no_grad():
                torch._foreach_lerp_(ema_weights, weights, 1e-4)
        torch.cuda.synchronize()
    return sum(len(labels) for *_, labels in timed_batches) / (time.perf_counter() - start)


def compare_engines(task: Task, args: argparse.Namespace) -> Record:
    tolka_speed = time_tolka(args.tolka, task)
    record: Record = {"source tokens per batch": task.batch_tokens, "tolka words/s": round(tolka_speed)}
    for name in ["PyTorch", "torch.compile"][: 1 + args.compile]:
        peer_speed = run_isolated(time_pytorch, task, name != "PyTorch")
        record |= {f"{name} words/s": round(peer_speed), f"x {name}": round(tolka_speed / peer_speed, 2)}
    print(record, file=sys.stderr)
    return record


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_training", description=__doc__)
    parser.add_argument("corpus", type=Path, nargs=2, help="parallel text; it is repeated if it is too short")
    parser.add_argument("--batch-words", type=int, nargs="+", default=[4096, 25_000], metavar="N")
    parser.add_argument("--updates", type=int, default=40, metavar="N", help="that are timed; default: %(default)s")
    parser.add_argument("--compile", action="store_true", help="also time PyTorch with torch.compile")
    parser.add_argument("--tolka", type=Path, default=Path("target/release/tolka"), help="default: %(default)s")
    args = parser.parse_args()
    try:
        vocabulary = models.get_t5_model("t5-small").source_spm_path
        tasks = [Task(tuple(args.corpus), vocabulary, token_count, args.updates) for token_count in args.batch_words]
        print(report.format_table([compare_engines(task, args) for task in tasks]))
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
