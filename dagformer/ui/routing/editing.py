"""The loop of the routing tab: change the matrix, see the outcome, see where to click next."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from dagformer.ui.lab import Lab
from dagformer.ui.packing import pack_matrix
from dagformer.ui.scene import PresetChoice, RoutingScene

RANKED = 5


def outcome(lab: Lab, scene: RoutingScene) -> dict[str, Any]:
    model = lab.routing.get(scene.model)
    return model.worker.now(model.experiment(scene).outcome)


def rewire(
    lab: Lab,
    scene: RoutingScene,
    preset: PresetChoice | None = None,
    edges: str = "",
    action: Literal["cut", "restore"] = "cut",
) -> dict[str, Any]:
    """A preset's gates, or the cells that typed edges name."""
    model = lab.routing.get(scene.model)
    if preset:
        return {"gates": model.pack(model.preset(preset))}
    if not edges.strip():
        raise ValueError(f"Type the edges to {action}, such as 1.0 -> 2.1 or 0.* -> 3.2.")
    return {"cells": np.flatnonzero(model.named(edges)).tolist()}


def spellings(lab: Lab, scene: RoutingScene, text: str) -> dict[str, Any]:
    """The tokens that someone typing `text` may mean: as typed, and with or without a leading space."""
    model = lab.routing.get(scene.model)
    tokens = []
    for spelling in dict.fromkeys([text, text.removeprefix(" "), " " + text.removeprefix(" ")]):
        with suppress(ValueError):
            if spelling.strip() or spelling == text:
                tokens.append(model.stock.token_id(spelling))
    return {"tokens": model.worker.now(model.experiment(scene).rows, tokens or [model.stock.token_id(text)])}


def influence(lab: Lab, scene: RoutingScene, restored: str | None = None) -> Iterator[dict[str, Any]]:
    """The gradient and the edges that it ranks highest; then each one's exact effect.

    `restored` is the packed matrix of what a toggle brings each cut gate back to, where that is not all 1.
    """
    model = lab.routing.get(scene.model)
    experiment = model.experiment(scene)

    def differentiate() -> tuple[np.ndarray, float]:
        start = time.perf_counter()
        gradient = experiment.prompt.influence(experiment.gates, *experiment.goal, heads=experiment.heads)
        return gradient.numpy(), time.perf_counter() - start

    gradient, seconds = model.worker.step(differentiate)

    toggled = np.where(experiment.gates > 0, 0, model.unpack(restored))
    predicted = gradient * (toggled - experiment.gates)
    strongest = np.argsort(-np.abs(predicted), axis=None, kind="stable")[:RANKED]
    edges = [divmod(int(cell), len(gradient)) for cell in strongest if predicted.flat[cell]]
    ranked = [{"edge": edge, "predicted": float(predicted[edge])} for edge in edges]
    yield {"gradient": pack_matrix(gradient), "ranked": ranked, "seconds": seconds}

    before = model.worker.step(lambda: experiment.metric(experiment.routed))
    for rank, edge in enumerate(edges):
        after = experiment.metric(model.worker.step(experiment.with_gate, edge, toggled[edge]))
        yield {"rank": rank, "measured": after - before}
