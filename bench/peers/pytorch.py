"""Training in PyTorch, with fused Adam, in bf16 where the CPU has it."""

import random
import time
import warnings

from bench.engine import Engine
from bench.job import CORE_COUNT, Job, Measurement, has_cpu_flag
from bench.process import create_temporary_directory, read_memory_mb

MODEL_DIM = 256

Pair = tuple[list[int], list[int]]


class PyTorch(Engine):
    @property
    def name(self) -> str:
        return f"PyTorch {'bf16' if _has_bf16() else 'f32'}"

    def prepare(self, job: Job) -> None:
        pass

    def measure(self, job: Job) -> Measurement:
        import torch

        torch.set_num_threads(CORE_COUNT)
        return _measure_fine_tuning(job) if job.usage == "fine-tune" else _measure_training(job)


def _has_bf16() -> bool:
    return has_cpu_flag("avx512_bf16") or has_cpu_flag("bf16")


def _measure_fine_tuning(job: Job) -> Measurement:
    """One epoch with transformers' model, from loading it to saving it and the optimizer."""
    import torch
    from transformers import AutoTokenizer, T5ForConditionalGeneration

    start, batch_size = time.perf_counter(), job.options["mini-batch"]
    tokenizer = AutoTokenizer.from_pretrained(job.model.location)
    model = T5ForConditionalGeneration.from_pretrained(job.model.location).train()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-4, fused=True)
    pairs = sorted((line.split("\t") for line in job.lines), key=lambda pair: len(pair[1]))
    for offset in range(0, len(pairs), batch_size):
        sources, targets = zip(*pairs[offset : offset + batch_size], strict=True)
        sources = tuple(job.model.prefix + source for source in sources)
        batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
        batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
        with torch.autocast("cpu", torch.bfloat16, enabled=_has_bf16()):
            loss = model(**batch).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    with create_temporary_directory() as directory:
        model.save_pretrained(directory)
        torch.save(optimizer.state_dict(), directory / "optimizer.pt")
        return Measurement(time.perf_counter() - start, read_memory_mb("VmHWM"))


def _measure_training(job: Job) -> Measurement:
    """The benchmark's transformer, in PyTorch's own layers."""
    import sentencepiece
    import torch
    from torch import nn

    tokenizer = sentencepiece.SentencePieceProcessor(model_file=str(job.model.source_spm_path))
    pairs = [tuple(tokenizer.encode(line.split("\t"), add_eos=True)) for line in job.lines]
    embeddings, positions = nn.Embedding(len(tokenizer), MODEL_DIM), torch.randn(1024, MODEL_DIM)
    nn.init.normal_(embeddings.weight, std=MODEL_DIM**-0.5)
    bias = nn.Parameter(torch.zeros(len(tokenizer)))
    warnings.filterwarnings("ignore", "enable_nested_tensor")  # It concerns only inference.
    transformer = nn.Transformer(MODEL_DIM, 4, 3, 2, 1024, 0.0, nn.functional.silu, batch_first=True)
    transformer.encoder.norm = transformer.decoder.norm = None
    # As in the recipe, only the blocks' outputs and the embeddings have dropout.
    for name, module in transformer.named_modules():
        if isinstance(module, nn.Dropout) and name[-1].isdigit():
            module.p = 0.1
    weights = [embeddings.weight, bias, *transformer.parameters()]
    optimizer, ema_weights = (
        torch.optim.Adam(weights, 1e-4, fused=True),
        [weight.detach().clone() for weight in weights],
    )

    def pad_ids(lines: tuple[list[int], ...]) -> torch.Tensor:
        return nn.utils.rnn.pad_sequence([torch.tensor(line) for line in lines], batch_first=True, padding_value=-1)

    def embed_ids(ids: torch.Tensor) -> torch.Tensor:
        return nn.functional.dropout(embeddings(ids.clamp(min=0)) * MODEL_DIM**0.5 + positions[: ids.shape[1]], 0.1)

    token_count, start, updates = 0, 0.0, job.options["after-batches"]
    for update, batch in enumerate(_build_batches(pairs, job.options["mini-batch-words"])[:updates]):
        if update == job.options["disp-first"]:
            token_count, start = 0, time.perf_counter()
        source, labels = map(pad_ids, zip(*batch, strict=True))
        masks = {"src_key_padding_mask": source < 0, "memory_key_padding_mask": source < 0}
        masks["tgt_mask"] = transformer.generate_square_subsequent_mask(labels.shape[1])
        with torch.autocast("cpu", torch.bfloat16, enabled=_has_bf16()):
            states = transformer(embed_ids(source), embed_ids(labels.roll(1, 1)), tgt_is_causal=True, **masks)
            logits = nn.functional.linear(states[labels >= 0], embeddings.weight, bias)
            loss = nn.functional.cross_entropy(logits, labels[labels >= 0], reduction="sum", label_smoothing=0.1)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        for average, weight in zip(ema_weights, weights, strict=True):
            average.lerp_(weight.detach(), 0.001)
        token_count += len(logits)
    return Measurement(time.perf_counter() - start, read_memory_mb("VmHWM"), token_count)


def _build_batches(pairs: list[Pair], token_count: int) -> list[list[Pair]]:
    """Sorts by length, splits into batches as Marian does, and shuffles the batches."""
    batches: list[list[Pair]] = [[]]
    for pair in sorted(pairs, key=lambda pair: (len(pair[1]), len(pair[0]))):
        if sum(len(source) for source, _ in batches[-1]) > token_count:
            batches.append([])
        batches[-1].append(pair)
    random.Random(1).shuffle(batches)
    return batches
