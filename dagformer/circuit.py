"""Find the circuit: few edges that keep the answer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .graph import Gates
from .ops import Objective

if TYPE_CHECKING:
    from .prompt import Prompt


@dataclass(frozen=True)
class Circuit:
    matrix: Tensor  # [N, N], 1 on the edges kept
    score: float  # as Prompt.kept gives it: 1 is the whole metric
    curve: list[tuple[int, float]]  # (edges, score) when the ranking is cut at other sizes


@dataclass(frozen=True)
class CircuitStep:
    done: float  # from 0 to 1
    circuit: Circuit | None = None  # on the last step only


def share(metric: float, no_edges: float, all_on: float) -> float:
    if abs(all_on - no_edges) < 1e-3:
        raise ValueError(
            "The metric is the same with all edges and with none, so there is nothing for a circuit to keep. "
            "Choose another target or contrast prompt."
        )
    return (metric - no_edges) / (all_on - no_edges)


def top(ranking: Tensor, count: int) -> Tensor:
    return (
        torch.zeros(ranking.numel()).index_fill_(0, ranking.flatten().topk(count).indices, 1).view_as(ranking)
    )


def search(prompt: "Prompt", objective: Objective, edges: int, heads: Gates | None) -> Iterator[CircuitStep]:
    full = prompt.model.all_edges()
    ends = [objective(prompt.next_logits(A, heads)).item() for A in (0 * full, full)]
    total = torch.zeros_like(full)
    for step in range(5):
        total += prompt.gradient(full * (step + 0.5) / 5, objective, heads)[1]
        yield CircuitStep(step / 10)
    ranking = total.abs() + full
    edges = min(edges, int(full.sum()))
    curve = []
    for size in sorted({0, edges // 4, edges // 2, edges, int(full.sum())}):
        curve.append((size, share(objective(prompt.next_logits(top(ranking, size), heads)).item(), *ends)))
        yield CircuitStep(0.5 + len(curve) / 12)
    yield CircuitStep(1, Circuit(top(ranking, edges), dict(curve)[edges], curve))
