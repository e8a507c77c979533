"""One prompt under many wirings: its next token, what moves it, and how it goes on."""

import hashlib
from collections.abc import Hashable, Iterator, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from . import circuit, flip
from .circuit import CircuitStep
from .flip import FlipStep
from .forward import Chunk, Pass, State
from .graph import Gates
from .metric import Metric, Objective
from .ops import precise
from .tokens import Token

if TYPE_CHECKING:
    from .model import DAGFormer

Text = str | Sequence[int] | Tensor


class Prompt:
    """The metric is logit[target] − logit[against], or log P(target) without `against`.

    With a contrast prompt, a cut edge or a knocked-out head delivers what it did on that prompt, not zero.
    """

    def __init__(self, model: "DAGFormer", text_or_ids: Text, contrast: Text | None = None) -> None:
        self.model = model
        ids = model.encode(text_or_ids) if isinstance(text_or_ids, str) else text_or_ids
        self.ids = model.tokens.check(ids, ("seq",)).to("cpu", copy=True)
        self.contrast = None if contrast is None else Prompt(model, contrast)
        if self.contrast and model.input_norm_name != "none":
            raise ValueError(f"A contrast prompt needs the input norm none, not {model.input_norm_name}.")
        if self.contrast and len(self.contrast.ids) != len(self.ids):
            own, other = self.ids.tolist(), self.contrast.ids.tolist()
            raise ValueError(
                f"The prompt has {len(own)} tokens and the contrast has {len(other)}. They must match. "
                f"Prompt: {model.tokens.pieces(own)}. Contrast: {model.tokens.pieces(other)}."
            )

    @torch.no_grad()
    def next_logits(self, A: Gates, heads: Gates | None = None) -> Tensor:
        """[vocab]. Resumes at the first layer whose gates differ from those of a recent call."""
        run = self.model.start_pass(A, heads)
        keys = self._keys(run)
        logits = self.model.cache.get((keys[-1], "logits"))
        if logits is None:
            logits = self._logits(self._states(run, keys)[-1][-1].stream)
            self.model.cache.put((keys[-1], "logits"), logits, logits.nbytes)
        return logits.clone()

    def metric(self, logits: Tensor, target: Token, against: Token | None = None) -> float:
        return self._metric(target, against)(logits).item()

    def influence(
        self, A: Gates, target: Token, against: Token | None = None, heads: Gates | None = None
    ) -> Tensor:
        """[N, N]: the metric's gradient in each gate. Cutting an edge changes it by about −gate × this."""
        return self.gradient(A, self._metric(target, against), heads)[1]

    def gradient(self, A: Gates, objective: Objective, heads: Gates | None = None) -> tuple[float, Tensor]:
        """The value of any function of the next-token logits, and its gradient [N, N] in the gates."""
        with torch.inference_mode(False), torch.enable_grad():
            gates = self._matrix(A).requires_grad_()
            *_, stream = self.model.start_pass(gates, heads).streams(self._batch(), self._contrast_states())
            if isinstance(objective, Metric) and objective.against is not None:  # two logits will do
                first, second = self._logits(stream, [objective.target, objective.against])
                value = first - second
            else:
                value = objective(self._logits(stream))
            (gradient,) = torch.autograd.grad(value, gates, materialize_grads=True)
        if self.model.input_norm.rescales_sum:  # such a norm has no useful slope at a head without inputs
            gradient = gradient.where(gates.detach().any(0), 0)
        return value.item(), gradient

    def effect(
        self, A: Gates, edges: str, target: Token, against: Token | None = None, heads: Gates | None = None
    ) -> float:
        """The exact change in the metric from cutting the edges named."""
        cut = self._matrix(A) * (1 - self.model.edges(edges))
        return self.measure(cut, target, against, heads) - self.measure(A, target, against, heads)

    def sweep(
        self,
        A: Gates,
        edges: str,
        target: Token,
        against: Token | None = None,
        steps: int = 11,
        heads: Gates | None = None,
    ) -> list[tuple[float, float]]:
        """(gate, metric) as the gate of the edges named goes from 0 to 1."""
        if steps < 2:
            raise ValueError(f"A sweep needs at least 2 steps, not {steps}.")
        base, named = self._matrix(A), self.model.edges(edges).bool()
        gates = [step / (steps - 1) for step in range(steps)]
        return [(gate, self.measure(base.masked_fill(named, gate), target, against, heads)) for gate in gates]

    def measure(
        self, A: Gates, target: Token, against: Token | None = None, heads: Gates | None = None
    ) -> float:
        """The metric under A."""
        return self.metric(self.next_logits(A, heads), target, against)

    def flip(
        self,
        target: Token,
        against: Token,
        A: Gates | None = None,
        max_cuts: int = 64,
        heads: Gates | None = None,
        outright: bool = False,
    ) -> Tensor | None:
        """A, by default all on, with cuts that put `against` above `target`, or `outright` above every token.

        None if none were found.
        """
        *_, result = self.flip_steps(target, against, A, max_cuts, heads, outright)
        return flip.without(self._matrix(A), result.cuts) if result.flipped else None

    def flip_steps(
        self,
        target: Token,
        against: Token,
        A: Gates | None = None,
        max_cuts: int = 64,
        heads: Gates | None = None,
        outright: bool = False,
    ) -> Iterator[FlipStep]:
        """The search behind `flip`, at most one gradient or forward pass a step. The last is the result."""
        if against is None:
            raise ValueError("A flip needs a rival token to put above the target.")
        if max_cuts < 0:
            raise ValueError(f"max_cuts must be 0 or more, not {max_cuts}.")
        metric = self._metric(target, against)
        objective = flip.lead_over(self.model.token_id(against)) if outright else metric
        return flip.search(self, objective, self._matrix(A), max_cuts, heads)

    def circuit(
        self, target: Token, against: Token | None = None, edges: int = 200, heads: Gates | None = None
    ) -> Tensor:
        """A 0/1 matrix of at most `edges` edges that keeps the metric."""
        *_, result = self.circuit_steps(target, against, edges, heads)
        assert result.circuit
        return result.circuit.matrix

    def circuit_steps(
        self, target: Token, against: Token | None = None, edges: int = 200, heads: Gates | None = None
    ) -> Iterator[CircuitStep]:
        """The search behind `circuit`, one gradient or forward pass a step. The last has the result."""
        if edges < 0:
            raise ValueError(f"edges must be 0 or more, not {edges}.")
        return circuit.search(self, self._metric(target, against), edges, heads)

    def kept(
        self, A: Gates, target: Token, against: Token | None = None, heads: Gates | None = None
    ) -> float:
        """The share of the metric that A keeps: 1 + (A − all on) / gap, where gap = all on − no edges.

        That is (A − no edges) / gap, except that without a contrast prompt the gap counts as at least 2.
        """
        full = self.model.all_edges()
        metric, no_edges, all_on = (
            self.measure(gates, target, against, heads) for gates in (A, 0 * full, full)
        )
        return circuit.scorer(no_edges, all_on, bool(self.contrast))(metric)

    @torch.no_grad()
    def attention(self, A: Gates, head: int, heads: Gates | None = None) -> Tensor:
        """[query, key]: where the head with this node index looks."""
        if not 0 <= head < self.model.n_nodes:
            raise ValueError(f"There is no head {head}: nodes run from 0 to {self.model.n_nodes - 1}.")
        layer, head = divmod(head, self.model.n_heads)
        run = self.model.start_pass(A, heads)
        states, contrast = self._states(run, self._keys(run)), self._contrast_states()
        queries = [
            Chunk(run, ids, run.past[:index], states[index], contrast[index] if contrast else ())
            .queries_keys_values(layer)[0]
            for index, ids in enumerate(run.split(self._batch()))
        ]  # fmt: skip
        q = precise(torch.cat(queries, 1)[0, :, head])
        k = precise(torch.cat([chunk[layer].k for chunk in states], 1)[0, :, head])
        scores = q @ k.T * self.model.architecture.attention_scale(layer)
        return scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -torch.inf).softmax(-1)

    def generate(
        self,
        A: Gates,
        max_new_tokens: int = 20,
        heads: Gates | None = None,
        temperature: float = 0.0,
        seed: int | None = None,
    ) -> Iterator[int]:
        """Yields token ids, up to and including an end of text. Greedy at temperature 0."""
        if self.contrast:
            raise ValueError("Text cannot be continued with a contrast prompt. Remove it first.")
        room = self.model.stock.config.max_position_embeddings - len(self.ids) + 1
        if not 0 <= max_new_tokens <= (limit := min(room, self.model.max_new_tokens)):
            raise ValueError(f"The limit is {limit:,} new tokens after this prompt, not {max_new_tokens:,}.")
        if not temperature >= 0:
            raise ValueError(f"The temperature must be 0 or more, not {temperature}.")
        with torch.no_grad():
            run = self.model.start_pass(A, heads)
        return self._continue(run, max_new_tokens, temperature, seed)

    def _continue(self, run: Pass, count: int, temperature: float, seed: int | None) -> Iterator[int]:
        ends = self.model.stock.generation_config.eos_token_id
        random = None if seed is None else torch.Generator().manual_seed(seed)
        token = None
        for _ in range(count):
            with torch.no_grad():
                if token is None:
                    states = self._states(run, self._keys(run))[-1]
                else:
                    run.join_past()
                    states = run.feed(torch.tensor([[token]], device=self.model.device))
                logits = self._logits(states[-1].stream)
            if temperature:
                chances = ((logits - logits.max()) / temperature).softmax(-1).cpu()
                token = int(chances.multinomial(1, generator=random))
            else:
                token = int(logits.argmax())
            yield token
            if token in (ends if isinstance(ends, list) else [ends]):
                return

    def _metric(self, target: Token, against: Token | None) -> Metric:
        return Metric(self.model.token_id(target), None if against is None else self.model.token_id(against))

    def _matrix(self, A: Gates | None) -> Tensor:
        return self.model.all_edges() if A is None else torch.from_numpy(self.model.graph.check_matrix(A)[0])

    def _batch(self) -> Tensor:
        return self.ids[None].to(self.model.device, copy=True)

    def _logits(self, stream: Tensor, tokens: list[int] | None = None) -> Tensor:
        return precise(self.model.architecture.logits(stream, tokens)[0, -1])

    def _keys(self, run: Pass) -> list[Hashable]:
        """For each layer, everything that its state depends on."""
        digest = hashlib.sha256(f"{self.model.fingerprint()} {len(self.ids)}".encode())
        for prompt in filter(None, (self, self.contrast)):
            digest.update(prompt.ids.numpy().tobytes())
        return [(digest.digest(), gates) for gates in run.wiring.keys()]  # noqa: SIM118

    def _states(self, run: Pass, keys: list[Hashable]) -> list[list[State]]:
        """[chunk][layer], from the cache as far as it goes. `run` is left at the end of the prompt."""
        cache = self.model.cache
        known = list(takewhile(bool, map(cache.get, keys)))  # [layer][chunk]
        contrast = self._contrast_states()
        states = [
            run.feed(ids, [layer[index] for layer in known], contrast[index] if contrast else ())
            for index, ids in enumerate(run.split(self._batch()))
        ]
        # Deepest first, so that they are also dropped first: a layer is no use without those below it.
        for key, layer in reversed(list(zip(keys, zip(*states, strict=True), strict=True))):
            cache.put(key, layer, sum(state.nbytes for state in layer))
        return states

    @torch.no_grad()
    def _contrast_states(self) -> list[list[State]]:
        if not self.contrast:
            return []
        run = self.model.start_pass(self.model.all_edges(), None)
        return self.contrast._states(run, self.contrast._keys(run))
