"""Choose tokens as stock `generate` does under the checkpoint's generation config."""

import math
from typing import cast

import torch
from torch import LongTensor, Tensor
from transformers import (
    LogitsProcessorList,
    MinPLogitsWarper,
    PreTrainedModel,
    RepetitionPenaltyLogitsProcessor,
    SuppressTokensLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

DEFAULT_TOP_K = 50  # what `generate` uses where the checkpoint names none
COLDEST = 1e-5  # a lower temperature is greedy: dividing by it could overflow


class Sampler:
    """Picks one answer's tokens, with random numbers that no other answer draws from."""

    def __init__(
        self, model: PreTrainedModel, prompt: list[int], temperature: float, seed: int | None
    ) -> None:
        self.greedy = temperature < COLDEST
        self.processors = logits_processors(model, 0 if self.greedy else temperature)
        self.ids = torch.tensor([prompt], device=model.device)
        self.generator = torch.Generator(model.device)
        self.generator.manual_seed(self.generator.seed() if seed is None else seed)

    @torch.inference_mode()
    def __call__(self, logits: Tensor) -> int:
        scores = self.processors(cast(LongTensor, self.ids), logits)  # [1, vocab]
        if self.greedy:
            token = scores.argmax(-1, keepdim=True)
        else:
            token = scores.softmax(-1).multinomial(1, generator=self.generator)
        self.ids = torch.cat([self.ids, token], 1)
        return int(token)


def check_sampling(temperature: float, seed: int | None) -> None:
    if not isinstance(temperature, int | float) or not 0 <= temperature < math.inf:
        raise ValueError(f"The temperature must be a number from 0 up, not {temperature!r}.")
    if seed is not None and not (isinstance(seed, int) and 0 <= seed < 2**64):
        raise ValueError(f"The seed must be a whole number from 0 up to 2**64, not {seed!r}.")


def stop_ids(model: PreTrainedModel) -> set[int]:
    ids = model.generation_config.eos_token_id
    return {ids} if isinstance(ids, int) else set(ids or ())


def logits_processors(model: PreTrainedModel, temperature: float = 0.0) -> LogitsProcessorList:
    config = model.generation_config
    processors = LogitsProcessorList()
    if config.repetition_penalty not in (None, 1):
        processors.append(RepetitionPenaltyLogitsProcessor(float(config.repetition_penalty)))
    if config.suppress_tokens:
        processors.append(SuppressTokensLogitsProcessor(config.suppress_tokens, device=str(model.device)))
    if temperature:
        processors.append(TemperatureLogitsWarper(float(temperature)))
        if config.top_k != 0:
            processors.append(TopKLogitsWarper(config.top_k or DEFAULT_TOP_K))
        if config.top_p not in (None, 1):
            processors.append(TopPLogitsWarper(config.top_p))
        if config.min_p:
            processors.append(MinPLogitsWarper(config.min_p))
    return processors
