"""Model families. Each file here defines one subclass of Architecture, and is found by being here."""

from abc import ABC, abstractmethod
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, ClassVar

from torch import Tensor

from ..ops import linear

Affine = tuple[Tensor, Tensor | None]  # weight [out, in], bias [out]


class Architecture(ABC):
    """Where a family keeps its weights and norms. It reads the stock model's own tensors and copies none."""

    model_type: ClassVar[str]  # as in config.json

    def __init__(self, stock: Any) -> None:
        self.check(stock.config)
        self.stock = stock

    @staticmethod
    @abstractmethod
    def check(config: Any) -> None:
        """Raise ValueError for a variant of this family that cannot be routed."""

    def leading_token(self) -> int | None:
        """The token that goes before a text prompt."""
        return None

    def lay_out(self) -> None:  # noqa: B027
        """Reorder weights in memory for speed. Only called on a model that DAGFormer itself loaded."""

    @abstractmethod
    def embed(self, ids: Tensor, positions: Tensor) -> tuple[Tensor, Any]:
        """The first trunk [batch, seq, width], and whatever `prepare` needs to know of the positions."""

    def before_heads(self, layer: int, x: Tensor) -> Tensor:
        """What the layer does to a head's input [..., width] before projecting it."""
        return x

    @abstractmethod
    def projections(self, layer: int) -> list[Affine]:
        """The query, key and value projections, whose rows run head by head."""

    def prepare(self, layer: int, q: Tensor, k: Tensor, rotation: Any) -> tuple[Tensor, Tensor]:
        """Queries and keys [batch, seq, head, dim], from their projections to attention."""
        return q, k

    @abstractmethod
    def attention_scale(self, layer: int) -> float: ...

    @abstractmethod
    def output_weight(self, layer: int) -> Tensor:
        """[width, head · dim]"""

    def output_norm(self, layer: int, raw: Tensor) -> tuple[Tensor, Tensor] | None:
        """The norm on the heads' sum `raw`, as factors [batch, seq, 1] and [width] for each head."""
        return None

    @abstractmethod
    def feed_forward(self, layer: int, stream: Tensor) -> Tensor:
        """All that the layer adds to the trunk, given the stream [batch, seq, width] after its heads."""

    @abstractmethod
    def final_norm(self, stream: Tensor) -> Tensor: ...

    def logits(self, stream: Tensor, tokens: list[int] | None = None) -> Tensor:
        """[batch, seq, vocab], or only the columns of `tokens`."""
        weight = self.stock.get_output_embeddings().weight
        return linear(self.final_norm(stream), weight if tokens is None else weight[tokens])


def family_of(model_type: str) -> type[Architecture]:
    for module in iter_modules(__path__):
        import_module(f".{module.name}", __name__)
    families = {family.model_type: family for family in Architecture.__subclasses__()}
    if model_type not in families:
        raise ValueError(
            f"Models of type {model_type!r} cannot be routed, only {', '.join(sorted(families))}."
        )
    return families[model_type]
