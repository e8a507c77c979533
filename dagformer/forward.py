"""The routed forward pass: one layer function for training, edits and generation.

A sequence goes through in chunks of tokens, each seeing the keys and values of those before it. That
bounds the memory of a long prompt, and generating is the same thing with chunks of one token.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .architectures import Architecture
from .norms import InputNorm
from .ops import AddZeroProduct, ProjectAlike, linear
from .wiring import Mix, Term, Wiring

# Every head's output for one chunk may take this much memory. A GPU wants fewer, larger steps.
CHUNK_BYTES = {"cpu": 2**27, "cuda": 2**31}

KeysValues = tuple[Tensor, Tensor]  # each [batch, seq, head, dim]


class State(NamedTuple):
    """What one layer leaves behind for one chunk. Never changed, so it can be cached and shared."""

    trunk: Tensor  # [batch, seq, width]: the embedding and the MLPs so far
    all_heads: Tensor  # [batch, seq, width]: the sum of every head so far
    own_heads: Tensor  # [batch, seq, width]: the sum of this layer's heads
    z: Tensor  # [batch, seq, head, dim]: far smaller than the heads' outputs, which follow from it
    norm: tuple[Tensor, Tensor] | None  # the factors of the norm on this layer's heads
    k: Tensor  # [batch, seq, head, dim]
    v: Tensor

    @property
    def stream(self) -> Tensor:
        return self.trunk + self.all_heads

    @property
    def scaled_z(self) -> Tensor:
        return self.z if self.norm is None else (self.z * self.norm[0][..., None]).to(self.z.dtype)

    @property
    def nbytes(self) -> int:
        return sum(part.untyped_storage().nbytes() for part in self if isinstance(part, Tensor))


@dataclass
class Pass:
    """One pass over a batch of sequences, from left to right."""

    architecture: Architecture
    norm: InputNorm
    wiring: Wiring
    real: Tensor | None = None  # [batch, seq] bool: False on padding
    next_only: bool = False  # only the next token is wanted, and no gradient for the weights
    past: list[list[KeysValues]] = field(default_factory=list)  # [chunk][layer]

    def split(self, ids: Tensor) -> tuple[Tensor, ...]:
        width = self.architecture.stock.config.hidden_size
        per_token = len(ids) * self.wiring.graph.n_nodes * width * 4
        return ids.split(max(16, CHUNK_BYTES.get(ids.device.type, CHUNK_BYTES["cpu"]) // per_token), 1)

    def feed(self, ids: Tensor, known: Sequence[State] = (), contrast: Sequence[State] = ()) -> list[State]:
        """Every layer's state for the next chunk, resuming after the layers that are `known`."""
        states = Chunk(self, ids, self.past, known, contrast).finish()
        self.past = [*self.past, [(state.k, state.v) for state in states]]
        return states

    def join_past(self) -> None:
        """Now and then, so that generation does not join a thousand pieces for every token."""
        if len(self.past) > 16:
            self.past = [[_joined(pieces) for pieces in zip(*self.past, strict=True)]]

    def streams(self, ids: Tensor, contrast: Sequence[Sequence[State]] = ()) -> Iterator[Tensor]:
        """The final stream [batch, seq, width] of each chunk. Backward holds one chunk's graph at a time."""

        def run(ids: Tensor, past: list, contrast: Sequence[State]) -> tuple[Tensor, list[KeysValues]]:
            states = Chunk(self, ids, past, (), contrast).finish()
            return states[-1].stream, [(state.k, state.v) for state in states]

        chunks = self.split(ids)
        for index, chunk in enumerate(chunks):
            inputs = chunk, self.past, contrast[index] if contrast else ()
            again = torch.is_grad_enabled() and index < len(chunks) - 1
            stream, keys_values = checkpoint(run, *inputs, use_reentrant=False) if again else run(*inputs)
            self.past = [*self.past, keys_values]
            yield stream


class Chunk:
    """A few tokens on their way up through the layers."""

    def __init__(
        self,
        within: Pass,
        ids: Tensor,
        past: list[list[KeysValues]],
        known: Sequence[State] = (),
        contrast: Sequence[State] = (),
    ) -> None:
        self.architecture, self.norm, self.wiring = within.architecture, within.norm, within.wiring
        self.next_only, self.past, self.contrast = within.next_only, past, contrast
        self.states = list(known)
        self._outs: dict[tuple[int, range], Tensor] = {}

        start = sum(chunk[0][0].shape[1] for chunk in past)
        keys = torch.arange(start + ids.shape[1], device=ids.device)
        queries = keys[start:]
        positions, hidden = queries[None], keys > queries[:, None]
        if within.real is not None:
            real = within.real[:, : len(keys)]
            positions = (real.cumsum(1) - 1).clamp_min(0)[:, start:]
            # Padding still sees itself, or its softmax would be NaN.
            hidden = hidden | (~real[:, None, None] & (keys != queries[:, None]))
        self.embedding, self.rotation = self.architecture.embed(ids, positions)
        self.mask = self.embedding.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)

    def finish(self) -> list[State]:
        for layer in range(len(self.states), self.wiring.graph.n_layers):
            self.states.append(self.layer(layer))
        return self.states

    def layer(self, layer: int) -> State:
        architecture = self.architecture
        q, k, v = self.queries_keys_values(layer)
        keys, values = _joined([*(chunk[layer] for chunk in self.past), (k, v)])
        mask = self.mask
        trunk, all_heads = (
            self.states[-1][:2] if layer else (self.embedding, torch.zeros_like(self.embedding))
        )
        if self.next_only and layer == self.wiring.graph.n_layers - 1:
            q, mask, trunk, all_heads = q[:, -1:], mask[..., -1:, :], trunk[:, -1:], all_heads[:, -1:]

        q, keys, values = (part.transpose(1, 2) for part in (q, keys, values))
        scale = architecture.attention_scale(layer)
        z = F.scaled_dot_product_attention(q, keys, values, mask, scale=scale).transpose(1, 2)
        if (gates := self.wiring.head_gates(layer)) is not None:
            z = torch.lerp(self.contrast[layer].z, z, gates) if self.contrast else gates * z

        own_heads = linear(z.flatten(2), architecture.output_weight(layer))
        if norm := architecture.output_norm(layer, own_heads):
            own_heads = (own_heads * norm[0] * norm[1]).to(z.dtype)
        if self.contrast:  # A·out + (1 − A)·out' = out' + A·(out − out'): only the difference is gated
            other = self.contrast[layer].own_heads
            trunk, own_heads = trunk + other, own_heads - other
        all_heads = all_heads + own_heads
        trunk = trunk + architecture.feed_forward(layer, trunk + all_heads)
        return State(trunk, all_heads, own_heads, z, norm, k, v)

    def queries_keys_values(self, layer: int) -> tuple[Tensor, Tensor, Tensor]:
        """Each [batch, seq, head, dim]."""
        if layer == 0:
            x, mix = self.embedding[None], None
        else:
            mix = self.wiring.mix(layer)
            x = self._inputs(mix, self.states[layer - 1])
        x = self.architecture.before_heads(layer, x)
        projections = self.architecture.projections(layer)
        weights = [self._weight(weight) for weight, _ in projections]
        by_head = self.wiring.graph.n_heads, -1
        if mix and mix.is_only_for_gradient and self.next_only:
            ys = [y.view(*x.shape[1:3], *by_head) for y in ProjectAlike.apply(x.flatten(1, 2), *weights)]
        else:
            ys = [self._project(x, mix.odd_heads if mix else None, weight) for weight in weights]
        q, k, v = (y if b is None else y + b.view(by_head) for y, (_, b) in zip(ys, projections, strict=True))
        return *self.architecture.prepare(layer, q, k, self.rotation), v

    def _inputs(self, mix: Mix, below: State) -> Tensor:
        """[input, batch, seq, width]"""
        n_matrices, n_inputs = len(self.wiring.gates), mix.n_inputs
        if mix.from_all and not mix.terms:
            return below.stream.expand(n_inputs, -1, -1, -1)
        start = below.stream if mix.from_all else torch.zeros_like(below.trunk)
        gated = start.reshape(n_matrices, 1, -1).repeat(1, n_inputs, 1)
        for term in mix.terms:
            sources = self._sources(term)
            sources = sources.reshape(len(sources), n_matrices, -1).transpose(0, 1)
            if term.is_zero and self.next_only:
                gated = AddZeroProduct.apply(gated, term.weights, sources.detach())
            else:
                gated.baddbmm_(term.weights, sources)
        gated = gated.transpose(0, 1).reshape(n_inputs, *below.trunk.shape)
        return gated if mix.from_all else below.trunk + self.norm.after_gates(gated)

    def _sources(self, term: Term) -> Tensor:
        """[source, batch, seq, width]: what the term's heads write, rebuilt from z when first needed."""
        layer, heads = term.layer, term.heads
        state = self.states[layer]
        if heads is None:
            return state.own_heads[None]
        if (layer, heads) not in self._outs:
            z = state.scaled_z - self.contrast[layer].scaled_z if self.contrast else state.scaled_z
            span = slice(heads.start, heads.stop)
            weight = rearrange(self.architecture.output_weight(layer), "w (h d) -> h d w", d=z.shape[-1])
            outs = rearrange(z, "b t h d -> h (b t) d")[span] @ weight[span]
            if state.norm:
                outs *= self._weight(state.norm[1])
            outs = outs.unflatten(1, z.shape[:2])
            self._outs[layer, heads] = self.norm.before_gates(outs, self._nodes(layer)[span])
        return self._outs[layer, heads]

    def _weight(self, weight: Tensor) -> Tensor:
        """Autograd would keep every head's input and output for a weight's gradient, wanted or not."""
        return weight.detach() if self.next_only else weight

    def _nodes(self, layer: int) -> range:
        return range(self.wiring.graph.n_nodes)[self.wiring.graph.nodes_of(layer)]

    def _project(self, x: Tensor, odd_heads: Tensor | None, weight: Tensor) -> Tensor:
        """Inputs [input, batch, seq, width] through each head's rows, to [batch, seq, head, dim]."""
        n_heads = self.wiring.graph.n_heads

        def each(x: Tensor, rows: Tensor) -> Tensor:
            return rearrange(x.flatten(1, 2) @ rows.mT, "h (b t) d -> b t h d", b=x.shape[1])

        if odd_heads is None and len(x) > 1:
            y = each(x, weight.unflatten(0, (n_heads, -1)))
        else:
            y = linear(x[0], weight).unflatten(-1, (n_heads, -1))
            if odd_heads is not None and len(x) > 1:
                rows = weight.unflatten(0, (n_heads, -1)).index_select(0, odd_heads)
                y = y.index_copy(2, odd_heads, each(x[1:], rows))
        return y


def _joined(pieces: Sequence[KeysValues]) -> KeysValues:
    if len(pieces) == 1:
        return pieces[0]
    keys, values = zip(*pieces, strict=True)
    return torch.cat(keys, 1), torch.cat(values, 1)
