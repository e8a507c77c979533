"""Messages to token ids by the model's own chat template, and generated ids back to text."""

import math
import re
import uuid
from collections.abc import Mapping, Sequence

from jinja2 import TemplateError
from tokenizers import Tokenizer
from transformers import PreTrainedConfig, PreTrainedTokenizerBase

Message = Mapping[str, str]

GREETING = {"role": "user", "content": "Hello"}
ROLES = ("system", "user", "assistant")
THOUGHT_MARKERS = [
    ("<|channel>", "<channel|>", "thought\n"),
    ("<think>", "</think>", ""),
]  # open, close, label
LONGEST_TOKEN = 128  # characters. Longer text is refused without the work of tokenising it


class ChatTemplate:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig) -> None:
        self.tokenizer = tokenizer
        self._positions = getattr(config.get_text_config(), "max_position_embeddings", math.inf)
        source = tokenizer.get_chat_template()
        added = tokenizer.added_tokens_decoder
        self._added = {token.content: token_id for token_id, token in added.items()}
        self._markers = [
            token.content
            for token in added.values()
            if token.special or (token.content.strip() and token.content in source)
        ]
        self.thought_start: int | None = None
        self.thought_end: int | None = None
        self.thought_label = ""
        for start, end, label in THOUGHT_MARKERS:
            if start in self._added and end in self._added:
                self.thought_start, self.thought_end = self._added[start], self._added[end]
                self.thought_label = label
        self.can_think = self.thought_start is not None and "enable_thinking" in source
        asked, closed = self._render([GREETING]), self._render([GREETING], add_generation_prompt=False)
        self.answer_header = self._tokenize(asked.removeprefix(closed))  # ends every prompt

    def encode(
        self,
        messages: Sequence[Message],
        system_prompt: str | None,
        limit: int,
        new_tokens: int,
        thinking: bool = False,
    ) -> list[int]:
        """The prompt for the next answer. Markers that a message spells out stay plain text."""
        _check(messages)
        if system_prompt and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": system_prompt}, *messages]
        if sum(len(message["content"]) for message in messages) > limit * LONGEST_TOKEN:
            raise ValueError(f"The conversation is far longer than the limit of {limit:,} tokens.")
        seal = uuid.uuid4().hex  # put inside a marker, it hides it from the template and the tokenizer
        sealed = [{"role": turn["role"], "content": self._seal(turn["content"], seal)} for turn in messages]
        text = self._render(sealed, thinking)
        ids = self._tokenize_sealed(text, seal) if seal in text else self._tokenize(text)
        if len(ids) > limit:
            raise ValueError(f"The conversation has {len(ids):,} tokens, and the limit is {limit:,}.")
        if len(ids) + new_tokens > self._positions:
            raise ValueError(
                f"The conversation's {len(ids):,} tokens and {new_tokens:,} new ones are more than the "
                f"model's limit of {self._positions:,}."
            )
        return ids

    def as_history(self, answer: str) -> list[int]:
        """An answer's ids as later prompts will hold them, which may be trimmed or split otherwise."""
        text = self._render([GREETING, {"role": "assistant", "content": answer}, GREETING])
        written = answer if answer in text else answer.strip()
        return self._tokenize(written)

    def _render(
        self, messages: Sequence[Message], thinking: bool = False, add_generation_prompt: bool = True
    ) -> str:
        try:
            text = self.tokenizer.apply_chat_template(
                [dict(message) for message in messages],
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                enable_thinking=thinking,
            )
        except TemplateError as error:
            raise ValueError(f"The model's chat template refuses this conversation: {error}") from error
        return str(text)

    def _tokenize(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)  # the template adds BOS

    def _seal(self, content: str, seal: str) -> str:
        for marker in self._markers:
            content = content.replace(marker, marker[0] + seal + marker[1:])
        return content

    def _tokenize_sealed(self, text: str, seal: str) -> list[int]:
        # split_special_tokens=True would switch the shared tokenizer under other conversations.
        backend = self.tokenizer.backend_tokenizer
        plain = Tokenizer(backend.model)
        plain.normalizer, plain.pre_tokenizer = backend.normalizer, backend.pre_tokenizer
        added = "|".join(map(re.escape, sorted(self._added, key=len, reverse=True)))
        ids = []
        for piece in re.split(f"({added})", text):
            ids += [self._added[piece]] if piece in self._added else plain.encode(piece.replace(seal, "")).ids
        return ids


class Transcriber:
    """Turns one answer's ids into text as they come: whole characters, no markers, thought apart."""

    def __init__(self, template: ChatTemplate, prompt: Sequence[int]) -> None:
        self.template = template
        self.thinking = template.thought_start in prompt[-2:]  # some templates open the thought themselves
        self.ids: list[int] = []  # since the last thought began or ended
        self.shown = 0  # characters

    def add(self, token: int) -> tuple[str, bool]:
        """The text that this token adds, and whether it belongs to a thought."""
        if token in (self.template.thought_start, self.template.thought_end):
            self.thinking, self.ids, self.shown = token == self.template.thought_start, [], 0
            return "", True
        self.ids.append(token)
        decoded = self.template.tokenizer.decode(
            self.ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        text = str(decoded).rstrip("\N{REPLACEMENT CHARACTER}")  # the rest of that character is yet to come
        if self.thinking:
            label = self.template.thought_label
            text = "" if label.startswith(text) else text.removeprefix(label)
        new = text[self.shown :]
        self.shown += len(new)
        return new, self.thinking

    def answer(self, tokens: Sequence[int]) -> str:
        """The text of all these tokens, less their thoughts."""
        return "".join(text for text, thinking in map(self.add, tokens) if not thinking)


def _check(messages: Sequence[Message]) -> None:
    if not isinstance(messages, list | tuple) or not messages:
        raise ValueError('Give a list of messages, such as [{"role": "user", "content": "Hello"}].')
    for number, message in enumerate(messages, 1):
        if not isinstance(message, Mapping) or not isinstance(message.get("content"), str):
            raise ValueError(f"Message {number} needs a role, and text as its content.")
        if message.get("role") not in ROLES:
            raise ValueError(f"Message {number} has the role {message.get('role')!r}, not one of {ROLES}.")
        if message["role"] == "system" and number > 1:
            raise ValueError(f"Message {number} is a system message, which can only come first.")
        if message["role"] == "user" and not message["content"].strip():
            raise ValueError("A message is blank. Type some text.")
        if re.search("[\ud800-\udfff]", message["content"]):
            raise ValueError(f"Message {number} holds half of a character (a lone surrogate).")
    if messages[-1]["role"] != "user":
        raise ValueError("The last message must be the user's.")
