"""Key/value caches: one that grows in place, and a store of those that later turns can start from."""

import copy
import threading
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, DynamicLayer, PreTrainedConfig
from transformers.cache_utils import DummyLayer, DynamicSlidingWindowLayer

Chunks = tuple[tuple[int, ...], ...]  # token ids, in the groups in which the model reads them

SPARE_POSITIONS = 128


class GrowingLayer(DynamicLayer):
    """Writes each token into spare room. The stock layer copies the whole conversation to add one."""

    buffers: list[Tensor] | None = None  # keys and values, [batch, heads, positions + spare, head_dim]

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        end = start + key_states.shape[2]
        if self.buffers is None or end > self.buffers[0].shape[2]:
            if not self.is_initialized:
                self.lazy_initialization(key_states, value_states)
            self.buffers = [_with_room(self.keys, key_states), _with_room(self.values, value_states)]
        else:
            self.buffers[0][:, :, start:end] = key_states
            self.buffers[1][:, :, start:end] = value_states
        self.keys, self.values = self.buffers[0][:, :, :end], self.buffers[1][:, :, :end]
        return self.keys, self.values


def _with_room(past: Any, new: Tensor) -> Tensor:
    batch, heads, _, head_dim = new.shape
    return torch.cat([past, new, new.new_empty(batch, heads, SPARE_POSITIONS, head_dim)], 2)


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
        if isinstance(layer, GrowingLayer):
            layer.buffers = None  # the spare room stays the original's
    return branch
