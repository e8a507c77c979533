"""Find the circuit: few edges that keep the answer.

Gates are fitted under an L1 penalty that tightens until they add up to the number of edges allowed.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from .graph import Gates
from .metric import Objective

if TYPE_CHECKING:
    from .prompt import Prompt

FITTING_STEPS = 80  # without a contrast prompt, from all on
RANKING_STEPS = 5  # with one, integrated gradients find most of the circuit...
POLISHING_STEPS = 20  # ...and a short fit finishes it
# Without a contrast prompt, the model with no edges babbles, and its metric may land by chance beside the
# intact one. Dividing by so small a gap would turn a miss of 0.3 into a score of 340%.
LEAST_GAP = 2.0


@dataclass(frozen=True)
class Circuit:
    matrix: Tensor  # [N, N], 1 on the edges kept
    score: float  # as Prompt.kept gives it: 1 is the whole metric
    curve: list[tuple[int, float]]  # (edges, score) when the ranking is cut at other sizes


@dataclass(frozen=True)
class CircuitStep:
    done: float  # from 0 to 1
    circuit: Circuit | None = None  # on the last step only


def scorer(no_edges: float, all_on: float, contrast: bool) -> Callable[[float], float]:
    """From a metric to the share of it that is kept, as Prompt.kept describes."""
    gap = all_on - no_edges
    if not contrast:
        gap = math.copysign(max(abs(gap), LEAST_GAP), gap)
    elif abs(gap) < 1e-3:
        raise ValueError(
            "The metric is the same with all edges and with none, so there is nothing for a circuit to keep. "
            "Choose another target or contrast prompt."
        )
    return lambda metric: 1 + (metric - all_on) / gap


def search(prompt: "Prompt", metric: Objective, edges: int, heads: Gates | None) -> Iterator[CircuitStep]:
    full = prompt.model.all_edges()
    n_edges = int(full.sum())
    edges = min(edges, n_edges)
    sizes = sorted({0, edges, n_edges} | {min(round(edges * 2**power), n_edges) for power in range(-3, 4)})
    n_ranking, n_fitting = (RANKING_STEPS, POLISHING_STEPS) if prompt.contrast else (0, FITTING_STEPS)
    if edges in (0, n_edges):
        n_fitting = 0  # there is only one such circuit
    total = 2 + n_ranking + n_fitting + len(sizes)
    progress = (CircuitStep(step / (total + 1)) for step in count(1))

    def matrix(gates: Tensor) -> Tensor:
        """Gates are [edge] here."""
        return full.masked_scatter(full.bool(), gates)

    def gradient(gates: Tensor, objective: Objective) -> tuple[float, Tensor]:
        value, slope = prompt.gradient(matrix(gates), objective, heads)
        return value, slope[full.bool()]

    intact = prompt.next_logits(full, heads)
    yield next(progress)
    no_edges = metric(prompt.next_logits(0 * full, heads)).item()
    score = scorer(no_edges, metric(intact).item(), bool(prompt.contrast))
    yield next(progress)

    def loss(logits: Tensor) -> Tensor:
        """Aims at all of the metric and no more, and at the rest of the distribution too."""
        divergence = F.kl_div(
            logits.log_softmax(-1), intact.log_softmax(-1), reduction="sum", log_target=True
        )
        return divergence + F.smooth_l1_loss(metric(logits), metric(intact))

    # Integrated gradients, by absolute value: ranking by sign would drop the heads that oppose the answer.
    importance = torch.zeros(n_edges, dtype=torch.float32)
    for step in range(n_ranking):
        importance += gradient(torch.full_like(importance, (step + 0.5) / n_ranking), metric)[1]
        yield next(progress)
    importance = importance.abs()
    gates = torch.ones_like(importance)
    if n_ranking and n_fitting:
        gates = (importance / importance.topk(edges).values[-1].clamp_min(1e-12)).clamp_max(1).square()

    first_budget = gates.sum().item()
    optimizer = torch.optim.Adam([gates], lr=0.04 if prompt.contrast else 0.1, betas=(0.7, 0.99))
    best_loss, best = torch.inf, _top(importance, edges)
    for step in range(n_fitting):
        done = (step + 1) / n_fitting
        # From half way on, the model sees more and more of the 0/1 circuit that the gates round to.
        hardness, rounded = min(max((done - 0.5) / 0.3, 0), 1), _top(gates, edges)
        value, slope = gradient(gates.lerp(rounded, hardness), loss)
        if hardness == 1 and value < best_loss:
            best_loss, best = value, rounded
        if not n_ranking:
            importance += gates * slope.abs()
        gates.grad = slope
        optimizer.step()
        gates.copy_(_shrink(gates, edges * (first_budget / edges) ** max(1 - done / 0.6, 0)))
        yield next(progress)

    ranking, curve = importance + best * (importance.max() + 1), []
    for size in sizes:
        logits = prompt.next_logits(matrix(_top(ranking, size)), heads)
        curve.append((size, score(metric(logits).item())))
        yield next(progress)
    yield CircuitStep(1, Circuit(matrix(best), dict(curve)[edges], curve))


def _top(values: Tensor, count: int) -> Tensor:
    return torch.zeros_like(values).index_fill_(0, values.topk(count).indices, 1)


def _shrink(gates: Tensor, budget: float) -> Tensor:
    """The step of an L1 penalty, at the strength that leaves gates from 0 to 1 adding up to `budget`."""
    low, high = -1.0, 2.0
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if (gates - middle).clamp(0, 1).sum() > budget else (low, middle)
    return (gates - high).clamp(0, 1)
