"""A scene bound to its model. Building one checks the scene; the methods run the model."""

import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dagformer.ui.scene import RoutingScene

if TYPE_CHECKING:
    from torch import Tensor

    from dagformer import DAGFormer, FlipStep

MAX_CUTS = 512
STEADY_BARS = 5  # the intact model's favourites, which keep their places
RISING_BARS = 2  # the routed model's favourites, added where they are not among those


class Experiment:
    def __init__(
        self,
        model: "DAGFormer",
        scene: RoutingScene,
        gates: np.ndarray,
        stock_logits: Callable[[tuple[int, ...]], "Tensor"],
    ) -> None:
        self.model, self.scene, self._stock_logits = model, scene, stock_logits
        self.gates = gates  # [source, target]
        self.ids = scene.ids or model.encode(scene.prompt or "")
        self.prompt = model.prompt(self.ids, contrast=scene.contrast or None)
        for token in scene.target, scene.against:
            if token is not None:
                model.token_id(token)
        if scene.target is not None and scene.target == scene.against:
            raise ValueError("The target and its rival must be different tokens.")
        if any(node >= model.n_nodes for node in scene.heads):
            raise ValueError(f"The scene gates a head that this model does not have: it has {model.n_nodes}.")
        self.heads = np.ones(model.n_nodes, np.float32)
        self.heads[list(scene.heads)] = list(scene.heads.values())

    @cached_property
    def intact(self) -> "Tensor":
        """The stock model's logits, [vocab]."""
        return self._stock_logits(tuple(self.ids))

    @cached_property
    def routed(self) -> "Tensor":
        return self.logits(self.gates)

    def logits(self, gates: np.ndarray) -> "Tensor":
        return self.prompt.next_logits(gates, heads=self.heads).cpu()

    def with_gate(self, edge: tuple[int, int], gate: float) -> "Tensor":
        gates = self.gates.copy()
        gates[edge] = gate
        return self.logits(gates)

    @cached_property
    def goal(self) -> tuple[int, int | None]:
        """The target and its rival."""
        if self.scene.target is None:
            return self.rivals(self.scene.contrast)
        return self.scene.target, self.scene.against

    def rivals(self, contrast: str) -> tuple[int, int]:
        """The intact model's answer; then its answer to the contrast prompt, or else its second choice."""
        first, second = self.intact.topk(2).indices.tolist()
        other = int(self._stock_logits(tuple(self.model.encode(contrast))).argmax()) if contrast else first
        return first, second if other == first else other

    def metric(self, logits: "Tensor") -> float:
        return self.prompt.metric(logits, *self.goal)

    def flip_steps(self) -> Iterator["FlipStep"]:
        """The button promises the rival in first place. Failing that, it may just pass the target."""
        target, against = self.goal
        if against is None:
            raise ValueError("Choose a rival token first: click its bar.")
        for outright in True, False:
            for step in self.prompt.flip_steps(target, against, self.gates, MAX_CUTS, self.heads, outright):
                yield step
            if step.flipped:
                return

    def outcome(self) -> dict[str, Any]:
        """All that the page shows for this scene."""
        start = time.perf_counter()
        routed = self.routed
        milliseconds = 1000 * (time.perf_counter() - start)
        pinned = [token for token in self.goal if token is not None]
        steady = list(dict.fromkeys(pinned + self.intact.topk(STEADY_BARS).indices.tolist()))[:STEADY_BARS]
        steady.sort(key=lambda token: -self.intact[token].item())
        shown = list(dict.fromkeys(steady + routed.topk(RISING_BARS).indices.tolist()))
        contrast = self.model.encode(self.scene.contrast) if self.scene.contrast else []
        return {
            "tokens": [{"id": token, "text": self.model.token_text(token)} for token in self.ids],
            "contrast": [{"id": token, "text": self.model.token_text(token)} for token in contrast],
            "text": self.model.decode(self.ids).removeprefix(self.model.decode(self.model.encode("a")[:-1])),
            "bars": self.rows(shown),
            "target": self.goal[0],
            "against": self.goal[1],
            "metric": self.metric(routed),
            "intact_metric": self.metric(self.intact),
            "kl": self.kl(),
            "milliseconds": milliseconds,
        }

    def distribution(self, top: int) -> dict[str, Any]:
        if top < 1:
            raise ValueError("top must be at least 1.")
        tokens = self.routed.topk(min(top, len(self.routed))).indices.tolist()
        return {"tokens": self.rows(tokens), "kl": self.kl()}

    def rows(self, tokens: list[int]) -> list[dict[str, Any]]:
        intact, routed = (logits.softmax(-1)[tokens].tolist() for logits in (self.intact, self.routed))
        return [
            {"id": token, "text": self.model.token_text(token), "intact": before, "routed": after}
            for token, before, after in zip(tokens, intact, routed, strict=True)
        ]

    def kl(self) -> float:
        """KL(intact ‖ routed), in nats."""
        intact, routed = map(_log_softmax, (self.intact, self.routed))
        return max(float(np.sum(np.exp(intact) * (intact - routed))), 0)


def _log_softmax(logits: "Tensor") -> np.ndarray:
    """In float64, at which NumPy is ten times as fast as torch."""
    shifted = logits.numpy().astype(np.float64) - logits.max().item()
    return shifted - np.log(np.exp(shifted).sum())
