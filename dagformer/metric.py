"""The number that influence and the searches are about."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

Objective = Callable[[Tensor], Tensor]  # next-token logits [vocab] -> a number


@dataclass(frozen=True)
class Metric:
    """logit[target] − logit[against], or log P(target) without `against`."""

    target: int
    against: int | None

    def __post_init__(self) -> None:
        if self.target == self.against:
            raise ValueError("The target and its rival are the same token. Choose two different ones.")

    def __call__(self, logits: Tensor) -> Tensor:
        if self.against is None:
            return logits.log_softmax(-1)[self.target]
        return logits[self.target] - logits[self.against]
