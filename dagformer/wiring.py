"""From a matrix to the least work that assembles each layer's head inputs.

Head j reads Σ_i A[i, j] · out_i. Written out, that is a term for every earlier head. Most matrices
allow far fewer, because the sum of each layer's heads and the sum of all heads are already known:
"everything but one edge" is that last sum minus one term, and heads with equal columns share one input.
The plan is made on the host, so the layer loop never waits for the device.
"""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from .graph import Gates, Graph

Array = TypeVar("Array", Tensor, np.ndarray)


class Term(NamedTuple):
    layer: int
    heads: range | None  # None: the sum of the layer's heads, as one source
    weights: Tensor  # [1 or batch, input, source]
    is_zero: bool = False  # it is there for the gradient of its weights alone


@dataclass(frozen=True)
class Mix:
    """A layer's inputs: one for each head, or one that heads share and then one for each of `odd_heads`."""

    n_inputs: int
    odd_heads: Tensor | None
    from_all: bool  # the terms are corrections to the stock stream, and there is no input norm
    terms: list[Term]

    @property
    def is_only_for_gradient(self) -> bool:
        """Each head has an input of its own, but all are the stock stream."""
        return self.from_all and {term.is_zero for term in self.terms} == {True}


class Wiring:
    """A checked matrix and head gates, for one input norm. `like` gives the model's device and dtype."""

    def __init__(
        self, graph: Graph, A: Gates, heads: Gates | None, norm: str, like: Tensor, batch: int = 1
    ) -> None:
        self.graph, self.norm, self.like = graph, norm, like
        self.gates = graph.check_matrix(A, batch)
        self.heads = np.ones(graph.n_nodes, np.float32) if heads is None else graph.check_heads(heads)
        # Shortcuts would lose the gradient of the gates that they skip.
        self._full = self._tracked(A)
        if self._full is None and len(self.gates) > 1:
            self._full = self._wide(torch.from_numpy(self.gates))
        self._tracked_heads = self._tracked(heads)
        self._mixes: dict[int, Mix] = {}

    def keys(self) -> list[bytes]:
        """For each layer, a digest of every gate that its result depends on."""
        digest, keys = hashlib.sha256(), []
        for layer in range(self.graph.n_layers):
            nodes = self.graph.nodes_of(layer)
            digest.update(self.gates[:, : nodes.start, nodes].tobytes() + self.heads[nodes].tobytes())
            keys.append(digest.digest())
        return keys

    def head_gates(self, layer: int) -> Tensor | None:
        """[head, 1], or None if every head is fully on."""
        nodes = self.graph.nodes_of(layer)
        if self._tracked_heads is not None:
            return self._tracked_heads[nodes, None].to(self.like.dtype)
        return None if self.heads[nodes].min() == 1 else self._upload(self.heads[nodes, None])

    def mix(self, layer: int) -> Mix:
        if self._full is not None:
            return self._every_term(layer, self._full)
        if layer not in self._mixes:
            self._mixes[layer] = self._fewest_terms(layer)
        return self._mixes[layer]

    def _every_term(self, layer: int, A: Tensor) -> Mix:
        n_heads, nodes = self.graph.n_heads, self.graph.nodes_of(layer)
        gates = self._weights(A.reshape(-1, *A.shape[-2:])[:, : nodes.start, nodes].mT)
        known = self.gates[:, : nodes.start, nodes].reshape(-1, layer, n_heads * n_heads)
        from_all = self.norm == "none" and len(known) == 1 and bool(known.mean() > 0.5)
        blocks = (gates - 1 if from_all else gates).to(self.like.dtype).split(n_heads, -1)
        zero = (known == from_all).all((0, 2)).tolist()
        terms = [Term(source, range(n_heads), blocks[source], zero[source]) for source in range(layer)]
        return Mix(n_heads, None, from_all, terms)

    def _fewest_terms(self, layer: int) -> Mix:
        n_heads, nodes = self.graph.n_heads, self.graph.nodes_of(layer)
        columns = self.gates[0, : nodes.start, nodes].T  # [head, source node]
        spelled = [column.tobytes() for column in columns]
        common = Counter(spelled).most_common(1)[0][0]
        odd = [head for head in range(n_heads) if spelled[head] != common]
        share = len(odd) <= n_heads // 3
        if share:
            columns = columns[[spelled.index(common), *odd]]

        # Each source layer gives `level` times its sum, and `rest` head by head. Only `none` may subtract:
        # the other norms magnify the rounding that it leaves, and `rms_pre` cannot use a layer's sum at all.
        blocks = self._weights(columns).reshape(len(columns), layer, n_heads)
        rank = n_heads // 2 if self.norm == "none" else 0
        level = np.sort(blocks)[..., rank : rank + 1] * (self.norm != "rms_pre")
        rest = blocks - level
        from_all = self.norm == "none" and bool(level.mean() > 0.5)
        level = level - from_all

        terms = []
        for source in np.flatnonzero(level.any((0, 2))).tolist():
            terms.append(Term(source, None, self._upload(level[None, :, source])))
        needed = rest.any(0)
        for source in np.flatnonzero(needed.any(1)).tolist():
            heads = np.flatnonzero(needed[source]).tolist()
            spans = [range(head, head + 1) for head in heads] if len(heads) <= 2 else [range(n_heads)]
            terms += [Term(source, s, self._upload(rest[None, :, source, s.start : s.stop])) for s in spans]
        odd_heads = self._upload(np.array(odd, np.int64)) if share else None
        return Mix(len(columns), odd_heads, from_all, terms)

    def _weights(self, gates: Array) -> Array:
        """gates: [..., input, source]. gate_mean divides here, in float32: its floor is 0 in float16."""
        return gates / gates.sum(-1)[..., None].clip(min=1e-8) if self.norm == "gate_mean" else gates

    def _tracked(self, gates: Gates | None) -> Tensor | None:
        if isinstance(gates, Tensor) and gates.requires_grad and torch.is_grad_enabled():
            return self._wide(gates)
        return None

    def _wide(self, gates: Tensor) -> Tensor:
        return gates.to(self.like.device, torch.promote_types(self.like.dtype, torch.float32))

    def _upload(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(np.array(array, order="C"))
        dtype = self.like.dtype if tensor.is_floating_point() else None
        return tensor.to(self.like.device, dtype, non_blocking=self.like.is_cuda)
