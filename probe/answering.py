"""Answer many prompts greedily, in batches, keeping the rows that a probe learns from.

Each finished batch is one file in a work folder, so a killed run resumes and processes share the work.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import torch
from accelerate import PartialState
from safetensors import safe_open
from safetensors.torch import save_file
from torch import LongTensor, Tensor
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm
from transformers import DynamicCache, PreTrainedModel

from .capture import decoder_layers, last_rows
from .sampling import logits_processors, stop_ids

VERSION = 1
BATCH_TOKENS = 16_384  # bounds a batch's key/value cache
PREFILL_TOKENS = 2_048  # bounds its activations


@dataclass(frozen=True)
class Answer:
    tokens: Tensor  # [T], with the stop token if one came
    logprobs: Tensor  # [T], of each token
    entropies: Tensor  # [T], of the distribution that each token came from
    rows: dict[int, Tensor]  # layer -> [T, width]


def answer_all(
    model: PreTrainedModel,
    prompts: Sequence[list[int]],
    layers: Sequence[int],
    max_new_tokens: int,
    folder: Path,
    state: PartialState,
) -> list[Answer]:
    """One answer a prompt. `folder` belongs to this model, these layers and this length."""
    folder.mkdir(parents=True, exist_ok=True)
    keys = [digest(prompt) for prompt in prompts]
    done = _read(folder, layers)
    pending = {key: prompt for key, prompt in zip(keys, prompts, strict=True) if key not in done}
    state.wait_for_everyone()  # all must see the same files before any adds one
    mine = list(_batches(pending, max_new_tokens))[state.process_index :: state.num_processes]
    state.print(f"{len(set(keys)) - len(pending):,} questions already answered, {len(pending):,} to go")
    with tqdm(
        desc="answering",
        total=sum(map(len, mine)),
        unit="question",
        position=state.process_index,
        smoothing=0.1,
    ) as progress:
        for batch in mine:
            answers = answer_batch(model, [pending[key] for key in batch], layers, max_new_tokens)
            _write(folder, batch, answers)
            progress.update(len(batch))
    state.wait_for_everyone()
    done = _read(folder, layers)
    return [done[key] for key in keys]


@torch.inference_mode()
def answer_batch(
    model: PreTrainedModel, prompts: Sequence[list[int]], layers: Sequence[int], max_new_tokens: int
) -> list[Answer]:
    """Like greedy `generate`, but a finished answer leaves the batch instead of being padded."""
    sequences = [torch.tensor(prompt, device=model.device) for prompt in prompts]
    ids = pad_sequence(sequences, batch_first=True, padding_value=-1, padding_side="left")  # [batch, seq]
    mask = (ids >= 0).long()
    ids = torch.where(ids >= 0, ids, ids[:, -1:])  # pad with a token that a repetition penalty sees anyway
    cache = DynamicCache(config=model.config)
    processors = logits_processors(model)
    stops = torch.tensor(sorted(stop_ids(model)), device=model.device)
    unfinished = torch.arange(len(prompts), device=model.device)
    steps: list[list[Tensor]] = []
    seen = 0
    with ExitStack() as hooks:
        captured = [hooks.enter_context(last_rows(decoder_layers(model)[layer])) for layer in layers]
        while len(unfinished) and len(steps) < max_new_tokens:
            positions = (mask.cumsum(1) - 1).clamp(min=0)
            while seen < ids.shape[1]:
                end = min(seen + max(PREFILL_TOKENS // len(ids), 1), ids.shape[1])
                output = model(
                    ids[:, seen:end],
                    attention_mask=mask[:, :end],
                    position_ids=positions[:, seen:end],
                    cache=cache,
                    use_cache=True,
                    logits_to_keep=1,
                )
                seen = end
            logits = output.logits[:, -1].float()  # [batch, vocab]
            logprobs = logits.log_softmax(-1)
            tokens = processors(cast(LongTensor, ids), logits).argmax(-1, keepdim=True)  # [batch, 1]
            entropies = -logits.softmax(-1).mul_(logprobs).nansum(-1)
            step = unfinished, tokens[:, 0], logprobs.gather(1, tokens)[:, 0], entropies
            steps.append([part.cpu() for part in (*step, *(rows[-1] for rows in captured))])
            keep = torch.isin(tokens[:, 0], stops, invert=True).nonzero()[:, 0]
            if len(keep) < len(unfinished):
                cache.reorder_cache(cast(LongTensor, keep))
            unfinished = unfinished[keep]
            ids = torch.cat([ids, tokens], 1)[keep]
            mask = torch.cat([mask, torch.ones_like(tokens)], 1)[keep]
    owners, *columns = (torch.cat(column) for column in zip(*steps, strict=True))
    by_owner = owners.argsort(stable=True)
    return _split([column[by_owner] for column in columns], owners.bincount().tolist(), layers)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:20]


def _batches(prompts: dict[str, list[int]], max_new_tokens: int) -> Iterator[list[str]]:
    """Keys, grouped by length so that little is padding."""
    batch: list[str] = []
    for key in sorted(prompts, key=lambda key: len(prompts[key])):
        if batch and (len(batch) + 1) * (len(prompts[key]) + max_new_tokens) > BATCH_TOKENS:
            yield batch
            batch = []
        batch.append(key)
    if batch:
        yield batch


def _split(columns: Sequence[Tensor], lengths: list[int], layers: Sequence[int]) -> list[Answer]:
    return [
        Answer(tokens, logprobs, entropies, dict(zip(layers, rows, strict=True)))
        for tokens, logprobs, entropies, *rows in zip(
            *(column.split(lengths) for column in columns), strict=True
        )
    ]


def _write(folder: Path, keys: list[str], answers: list[Answer]) -> None:
    tensors = {
        "lengths": torch.tensor([len(answer.tokens) for answer in answers]),
        "tokens": torch.cat([answer.tokens for answer in answers]),
        "logprobs": torch.cat([answer.logprobs for answer in answers]),
        "entropies": torch.cat([answer.entropies for answer in answers]),
    }
    for layer in answers[0].rows:
        tensors[f"rows.{layer}"] = torch.cat([answer.rows[layer] for answer in answers])
    partial = folder / f"{digest(keys)}.partial"
    save_file(tensors, partial, metadata={"version": str(VERSION), "keys": json.dumps(keys)})
    partial.replace(partial.with_suffix(".safetensors"))  # a kill never leaves half a batch


def _read(folder: Path, layers: Sequence[int]) -> dict[str, Answer]:
    """Every saved answer, memory-mapped."""
    answers: dict[str, Answer] = {}
    names = ["tokens", "logprobs", "entropies", *(f"rows.{layer}" for layer in layers)]
    for path in sorted(folder.glob("*.safetensors")):
        with safe_open(path, "pt") as file:
            batch = _split(
                [file.get_tensor(name) for name in names], file.get_tensor("lengths").tolist(), layers
            )
            answers.update(zip(json.loads(file.metadata()["keys"]), batch, strict=True))
    return answers
