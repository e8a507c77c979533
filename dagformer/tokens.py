"""Text to ids and back, for byte-level tokenizers, without ever losing part of a character."""

import operator
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers.convert_slow_tokenizer import bytes_to_unicode

from .graph import quote

Token = str | int

_BYTE_OF = {letter: bytes([byte]) for byte, letter in bytes_to_unicode().items()}


class Tokens:
    def __init__(self, tokenizer: Any, n_logits: int, leading: int | None, limit: int) -> None:
        self.tokenizer, self.n_logits, self.leading, self.limit = tokenizer, n_logits, leading, limit

    def encode(self, text: str) -> list[int]:
        if not text.strip():
            raise ValueError("The prompt is empty. Type some text.")
        ids = self._split(text)
        if self.leading is not None and ids[0] != self.leading:
            ids.insert(0, self.leading)
        self._check_length(len(ids))
        return ids

    def check(self, ids: Any, axes: tuple[str, ...]) -> Tensor:
        """Ids of the given axes as an int64 tensor, or a ValueError."""
        try:
            tensor = torch.as_tensor(ids)
        except (TypeError, RuntimeError) as error:
            raise ValueError(f"Token ids must be whole numbers: {error}") from error
        if tensor.numel() == 0:
            raise ValueError("The prompt is empty. Give it some text or token ids.")
        if tensor.is_floating_point() or tensor.dtype == torch.bool or tensor.ndim != len(axes):
            raise ValueError(
                f"Token ids must be whole numbers shaped [{', '.join(axes)}], "
                f"not {tensor.dtype} shaped {list(tensor.shape)}."
            )
        self._check_length(tensor.shape[-1])
        for extreme in tensor.long().aminmax():
            self.id(int(extreme))
        return tensor.long()

    def id(self, token: Token) -> int:
        if not isinstance(token, str):
            if not hasattr(token, "__index__") or not 0 <= token < self.n_logits:
                raise ValueError(f"There is no token id {token}: ids run from 0 to {self.n_logits - 1}.")
            return operator.index(token)
        ids = self._split(token)
        if not ids:
            raise ValueError("The token is empty. Type its text.")
        if len(ids) > 1:
            raise ValueError(f"{quote(token)} is {len(ids)} tokens, not one: {self.pieces(ids)}. Choose one.")
        return ids[0]

    def decode(self, ids: Iterable[int]) -> str:
        text = b"".join(self._bytes(self.id(token)) for token in ids).decode("utf-8", "backslashreplace")
        return text.replace("\ufffd", r"\xef\xbf\xbd")  # vocabularies hold this character as a token, too

    def pieces(self, ids: Iterable[int]) -> str:
        return " | ".join(f'"{self.decode([token])}"' for token in ids)

    def _bytes(self, token: int) -> bytes:
        if token in self._added:
            return self._added[token].encode()
        letters = None if self.tokenizer is None else self.tokenizer.convert_ids_to_tokens(token)
        if not letters:
            return f"<{token}>".encode()
        return b"".join(_BYTE_OF.get(letter) or letter.encode() for letter in letters)

    def _split(self, text: str) -> list[int]:
        if self.tokenizer is None:
            raise ValueError("This model has no tokenizer: give token ids, or pass tokenizer= to DAGFormer.")
        if len(text) > self.limit and len(text) > self.limit * self._longest:
            raise ValueError(
                f"The text has {len(text):,} characters, far over the limit of {self.limit:,} tokens."
            )
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"The text holds half of a character at position {error.start}.") from error
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _check_length(self, length: int) -> None:
        if length > self.limit:
            raise ValueError(f"The prompt has {length:,} tokens, over the limit of {self.limit:,}.")

    @cached_property
    def _added(self) -> dict[int, str]:
        added = {} if self.tokenizer is None else self.tokenizer.added_tokens_decoder
        return {token: entry.content for token, entry in added.items()}

    @cached_property
    def _longest(self) -> int:
        return max(map(len, self.tokenizer.get_vocab()))
