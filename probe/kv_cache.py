"""Key/value caches: one that grows in place, and a store of those that later turns can start from."""

import copy
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, DynamicLayer, PreTrainedConfig
from transformers.cache_utils import DummyLayer, DynamicSlidingWindowLayer

Chunks = tuple[tuple[int, ...], ...]  # token ids, in the groups in which the model reads them

SPARE_POSITIONS = 192  # at least; a long conversation gets half its length
TURN_POSITIONS = 96  # enough for a short answer and a usual question
_claiming = threading.Lock()


class Room:
    """Keys and values with spare positions, shared by the turns of a conversation. One at a time adds to it."""

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        self.keys, self.values = keys, values  # [batch, heads, positions + spare, head_dim]
        self.stored = 0  # positions that a stored cache reads, and that must not change
        self._writer: Callable[[], object] = lambda: None

    def claim(self, layer: object, start: int, end: int) -> bool:
        """May that layer write these positions? If so, no other may write until it is gone."""
        with _claiming:
            free = self._writer() in (None, layer) and self.stored <= start and end <= self.keys.shape[2]
            if free:
                self._writer = weakref.ref(layer)
            return free


class GrowingLayer(DynamicLayer):
    """Writes each token into spare room. The stock layer copies the whole conversation to add one."""

    room: Room | None = None

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        end = start + key_states.shape[2]
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
            self.keys, self.values = key_states[:, :, :0], value_states[:, :, :0]
        room = self.room
        while room is None or not room.claim(self, start, end):
            room = self.move(end)
        self.keys, self.values = room.keys[:, :, :end], room.values[:, :, :end]
        self.keys[:, :, start:], self.values[:, :, start:] = key_states, value_states
        return self.keys, self.values

    def move(self, positions: int) -> Room:
        """Copy the past into a room of its own, for that many positions and some to spare."""
        length, size = self.get_seq_length(), positions + max(SPARE_POSITIONS, positions // 2)
        self.room = Room(_padded(self.keys, size), _padded(self.values, size))
        self.keys, self.values = self.room.keys[:, :, :length], self.room.values[:, :, :length]
        return self.room


def _padded(past: Any, size: int) -> Tensor:
    batch, heads, length, head_dim = past.shape
    padded = past.new_empty(batch, heads, size, head_dim)
    padded[:, :, :length] = past
    return padded


def new_cache(config: PreTrainedConfig) -> DynamicCache:
    cache = DynamicCache(config=config)
    cache.layers = [GrowingLayer() if type(layer) is DynamicLayer else layer for layer in cache.layers]
    return cache


class PrefixStore:
    """Caches by the chunks that they have read. Past `max_bytes`, the least recently used are dropped."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._entries: OrderedDict[Chunks, tuple[DynamicCache, int]] = OrderedDict()
        self._lock = threading.Lock()

    @property
    def bytes(self) -> int:
        return sum(size for _, size in list(self._entries.values()))

    def longest(self, chunks: Chunks) -> tuple[DynamicCache | None, int]:
        """A cache of one's own that has read as many of these chunks as any, and how many."""
        with self._lock:
            found = max((key for key in self._entries if chunks[: len(key)] == key), key=len, default=None)
            if found is None:
                return None, 0
            self._entries.move_to_end(found)
            return _branch(self._entries[found][0]), len(found)

    @torch.inference_mode()
    def make_room(self, chunks: Chunks) -> None:
        """Move a stored cache that is nearly full, so that its next turn does not have to wait for that."""
        cache, known = self.longest(chunks)
        if cache is None:
            return
        for layer in cache.layers:
            if isinstance(layer, GrowingLayer) and layer.room:
                length = layer.get_seq_length()
                if length + TURN_POSITIONS > layer.room.keys.shape[2]:
                    layer.move(length)
        self.keep(chunks[:known], cache)

    def keep(self, chunks: Chunks, cache: DynamicCache) -> None:
        # Other kinds of layer, such as recurrent ones, overwrite their state, so it cannot be shared.
        layers: list[Any] = [layer for layer in cache.layers if not isinstance(layer, DummyLayer)]
        if not all(type(layer) in (GrowingLayer, DynamicSlidingWindowLayer) for layer in layers):
            return
        size = sum(t.untyped_storage().nbytes() for layer in layers for t in (layer.keys, layer.values))
        with self._lock:
            if size <= self.max_bytes:
                self._entries[chunks] = _branch(cache), size
            while self.bytes > self.max_bytes:
                self._entries.popitem(last=False)


def _branch(cache: DynamicCache) -> DynamicCache:
    """A cache that shares the past with this one, without copying it, but not the future."""
    branch = copy.copy(cache)
    branch.layers = [copy.copy(layer) for layer in cache.layers]
    for layer in branch.layers:
        if isinstance(layer, GrowingLayer) and layer.room:
            layer.room.stored = max(layer.room.stored, layer.get_seq_length())
    return branch
