"""Flip the answer: few cuts that put a rival token above the target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .graph import Edge, Gates
from .metric import Objective

if TYPE_CHECKING:
    from .prompt import Prompt

PATIENCE = 6  # after every so many cuts, a round takes one more


@dataclass(frozen=True)
class FlipStep:
    cuts: tuple[Edge, ...]  # in the order found, which is the order to play them in
    metric: float  # with those cuts made
    flipped: bool


def without(A: Tensor, cuts: Sequence[Edge]) -> Tensor:
    A = A.clone()
    A[[source for source, _ in cuts], [target for _, target in cuts]] = 0
    return A


def lead_over(token: int) -> Objective:
    """How far the best of all other tokens is ahead of this one."""
    return lambda logits: torch.cat([logits[:token], logits[token + 1 :]]).max() - logits[token]


def search(
    prompt: "Prompt", objective: Objective, A: Tensor, max_cuts: int, heads: Gates | None
) -> Iterator[FlipStep]:
    """Cut greedily, ranking again after each round, then restore the cuts that were not needed."""

    def measured(cuts: Sequence[Edge]) -> FlipStep:
        metric = objective(prompt.next_logits(without(A, cuts), heads)).item()
        return FlipStep(tuple(cuts), metric, metric < 0)

    best = measured(())
    yield best
    while not best.flipped and len(best.cuts) < max_cuts:
        gates = without(A, best.cuts)
        drop = prompt.gradient(gates, objective, heads)[1] * gates
        yield best
        take = min(1 + len(best.cuts) // PATIENCE, max_cuts - len(best.cuts))
        drops, cells = drop.flatten().topk(min(take, drop.numel()))
        helpful = [divmod(cell, len(A)) for cell in cells[drops > 0].tolist()]
        if not helpful:
            return
        best = measured([*best.cuts, *helpful])
        yield best

    # Restoring one cut can make another needless, so go round until every cut has been tried in vain.
    untried = list(best.cuts) if best.flipped else []
    while untried:
        edge = untried.pop()
        trial = measured([cut for cut in best.cuts if cut != edge])
        if trial.flipped:
            best = trial
            untried = [cut for cut in best.cuts if cut not in untried] + untried
        yield best
