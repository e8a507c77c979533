"""A chat model with a probe: answers that come with the confidence that they are right."""

import copy
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel, PreTrainedTokenizerBase
from transformers.generation import GenerationMode

from .capture import decoder_layers, last_rows
from .checkpoint import best_device
from .head import HandoffProbe, Meter
from .kv_cache import Chunks, PrefixStore, new_cache
from .pairing import int8_by_default, open_checkpoint, probe_for
from .probe_file import Evaluation, ProbeCard
from .sampling import Sampler, check_sampling, stop_ids
from .template import ChatTemplate, Message, Transcriber

CHUNK_TOKENS = 512  # read in one pass at most, which bounds the attention mask and the activations
LONG_ANSWER = 24  # tokens. A longer answer is read as history when it ends, not when the next question comes


@dataclass(frozen=True)
class Step:
    """One generated token."""

    token_id: int
    text: str  # what this token adds
    confidence: float  # in the answer so far, and provisional until `finished`
    thinking: bool  # the token belongs to a thought, not to the answer
    finished: bool  # it is a stop token: the answer is whole


class HybridChat:
    max_conversation_tokens = 8192
    max_new_tokens = 1024

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, probe: HandoffProbe, card: ProbeCard
    ) -> None:
        self.model, self.tokenizer, self.probe, self.card = model, tokenizer, probe.to(model.device), card
        self.prefixes = PrefixStore(max_bytes=512 * 2**20)
        self.read_in_turns = True
        self._template = ChatTemplate(tokenizer, model.config)
        self._layer = decoder_layers(model)[card.layer]

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: str | Path,
        probe: str | Path | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | str | None = None,
        revision: str | None = None,
        int8: bool | None = None,
        name: str | None = None,
    ) -> Self:
        """Load a model and its probe: the file `probe`, else the checkpoint's own, else the shipped one.

        Without `dtype`, it runs in the checkpoint's own precision, or with int8 weights on a CPU where those
        were measured to be as good. `name` is what messages call a folder.
        """
        checkpoint = open_checkpoint(name_or_folder, revision, name)
        head, card = probe_for(checkpoint, probe)
        device = best_device(device)
        if int8 is None:
            int8 = dtype is None and int8_by_default(checkpoint, device)
        chat = cls(checkpoint.load_model(device, dtype, int8), checkpoint.tokenizer, head, card)
        # In 16 bits, only a prompt read in one pass rounds as it does in stock `generate`.
        chat.read_in_turns = dtype is None or chat.model.dtype.itemsize > 2
        if dtype is None and not int8 and device.type == "cpu" and chat.model.dtype == torch.bfloat16:
            from .bfloat16 import stream_weights  # which compiles its kernels

            stream_weights(chat.model)
        return chat

    @property
    def can_think(self) -> bool:
        return self._template.can_think

    @property
    def evaluation(self) -> Evaluation | None:
        return self.card.evaluation

    def encode(self, messages: Sequence[Message], thinking: bool = False, new_tokens: int = 0) -> list[int]:
        """The prompt that `stream` answers. It has the probe's system prompt, unless the messages do."""
        if thinking and not self.can_think:
            raise ValueError(f"{self.card.model} has no thinking mode.")
        return self._template.encode(
            messages, self.card.system_prompt, self.max_conversation_tokens, new_tokens, thinking
        )

    def stream(
        self,
        messages: Sequence[Message],
        max_new_tokens: int = 256,
        temperature: float = 0.0,
        seed: int | None = None,
        thinking: bool = False,
    ) -> Generator[Step, None, None]:
        """Answer the last message, one step a token, the stop token too. Bad input is refused at the call."""
        if not isinstance(max_new_tokens, int) or not 1 <= max_new_tokens <= self.max_new_tokens:
            raise ValueError(
                f"max_new_tokens must be from 1 to {self.max_new_tokens:,}, not {max_new_tokens}."
            )
        check_sampling(temperature, seed)
        prompt = self.encode(messages, thinking, max_new_tokens)
        return self._steps(prompt, max_new_tokens, temperature, seed)

    def generate_with_confidence(self, input_ids: Tensor, **generate_kwargs: Any) -> tuple[Any, float | None]:
        """What `model.generate` returns, and the confidence: None unless rows and tokens pair one to one."""
        with last_rows(self._layer) as rows:
            output = self.model.generate(input_ids, **generate_kwargs)  # type: ignore[operator]
        config = copy.deepcopy(generate_kwargs.get("generation_config") or self.model.generation_config)
        config.update(**generate_kwargs)
        mode = config.get_generation_mode(generate_kwargs.get("assistant_model"))
        sequences = output if isinstance(output, Tensor) else output.sequences
        generated = sequences.shape[1] - (0 if input_ids is None else input_ids.shape[1])
        if config.prefill_chunk_size:
            rows = rows[-generated:]
        token_by_token = mode in (GenerationMode.GREEDY_SEARCH, GenerationMode.SAMPLE)
        if not token_by_token or len(rows) != generated or len(rows[0]) != 1:
            return output, None
        return output, 1 - self.probe.p_wrong(torch.cat(rows), self.card.max_tokens)

    def _steps(
        self, prompt: list[int], max_new_tokens: int, temperature: float, seed: int | None
    ) -> Generator[Step, None, None]:
        # No hook, lock or grad mode spans a yield: the caller may go on from another thread, or never.
        sample = Sampler(self.model, prompt, temperature, seed)
        meter = Meter(self.probe, self.card.max_tokens)
        transcriber = Transcriber(self._template, prompt)
        stops = stop_ids(self.model)
        cache, logits, row = self._prefill(prompt)
        answer: list[int] = []
        while True:
            token = sample(logits)
            finished = token in stops
            text, thinking = ("", transcriber.thinking) if finished else transcriber.add(token)
            yield Step(token, text, meter.add(row), thinking, finished)
            if finished:
                break
            answer.append(token)
            if len(answer) == max_new_tokens:
                break
            logits, row = self._read([token], cache)
        del cache  # which frees the answer's positions for what follows the prompt next
        if self.read_in_turns:
            self._prepare_next_turn(prompt, answer)

    def _prepare_next_turn(self, prompt: list[int], answer: list[int]) -> None:
        """Get ahead with the next turn's prompt, which will hold the answer's text but not its thoughts."""
        history = self._template.as_history(Transcriber(self._template, prompt).answer(answer))
        if len(history) > LONG_ANSWER:
            prompt = prompt + history
            self._prefill(prompt)
        self.prefixes.make_room(self._chunks(prompt))

    def _prefill(self, prompt: list[int]) -> tuple[DynamicCache, Tensor, Tensor]:
        if not self.read_in_turns:
            cache = new_cache(self.model.config)
            return cache, *self._read(prompt, cache)
        chunks = self._chunks(prompt)
        stored, known = self.prefixes.longest(chunks[:-1])
        cache = new_cache(self.model.config) if stored is None else stored
        for chunk in chunks[known:]:
            logits, row = self._read(chunk, cache)
        self.prefixes.keep(chunks, cache)
        return cache, logits, row

    def _chunks(self, prompt: list[int]) -> Chunks:
        """Cut where each answer begins, and where a long one ends.

        Rounding depends on how tokens are grouped into passes. These cuts depend on the conversation alone,
        so a turn that starts from a stored cache gives, bit for bit, what it would give without it.
        """
        header, stops = self._template.answer_header, stop_ids(self.model)
        cuts, answer_start = [0], len(prompt)
        for index, token in enumerate(prompt):
            if header and prompt[index - len(header) : index] == header:
                answer_start = index
                cuts.append(index)
            elif token in stops:
                if index - answer_start > LONG_ANSWER:
                    cuts.append(index)
                answer_start = len(prompt)
        return tuple(
            tuple(prompt[at : min(at + CHUNK_TOKENS, end)])
            for start, end in pairwise([*cuts, len(prompt)])
            for at in range(start, end, CHUNK_TOKENS)
        )

    @torch.inference_mode()
    def _read(self, ids: Sequence[int], cache: DynamicCache) -> tuple[Tensor, Tensor]:
        """One pass. Gives the next token's logits [1, vocab], and the row [width] that the probe reads."""
        with last_rows(self._layer) as rows:
            inputs = torch.tensor([ids], device=self.model.device)
            logits = self.model(inputs, cache=cache, use_cache=True, logits_to_keep=1).logits
        return logits[:, -1].float(), rows[0][0]
