"""Looking inside: each panel sets the routed model beside the intact one."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dagformer.ui.lab import Lab
from dagformer.ui.routing.experiment import Experiment
from dagformer.ui.scene import RoutingScene

SWEEP_POINTS = 11
ATTENTION_ROWS = 64  # the last positions; the page says so when a prompt has more


def continuation(lab: Lab, scene: RoutingScene) -> Iterator[dict[str, Any]]:
    model = lab.routing.get(scene.model)
    experiment, stock = model.experiment(scene), model.stock
    tokens = scene.new_tokens
    writers = {
        "intact": stock.prompt(experiment.ids).generate(stock.all_edges(), tokens),
        "routed": experiment.prompt.generate(experiment.gates, tokens, heads=experiment.heads),
    }
    written: dict[str, list[int]] = {side: [] for side in writers}
    for _ in range(tokens):
        latest = {side: model.worker.step(next, writer, None) for side, writer in writers.items()}
        if all(token is None for token in latest.values()):
            return
        for side, token in latest.items():
            if token is not None:
                written[side].append(token)
        yield {side: stock.decode(ids) for side, ids in written.items()}


def attention(lab: Lab, scene: RoutingScene) -> dict[str, Any]:
    """Where the selected edge's target head looks, [query, key]."""
    model = lab.routing.get(scene.model)
    experiment, stock = model.experiment(scene), model.stock
    _, head = _selected(experiment)
    intact = model.worker.step(stock.prompt(experiment.ids).attention, stock.all_edges(), head)
    routed = model.worker.step(experiment.prompt.attention, experiment.gates, head, heads=experiment.heads)
    return {
        "tokens": [stock.token_text(token) for token in experiment.ids],
        "intact": intact[-ATTENTION_ROWS:].cpu().double().round(decimals=4).tolist(),
        "routed": routed[-ATTENTION_ROWS:].cpu().double().round(decimals=4).tolist(),
    }


def sweep(lab: Lab, scene: RoutingScene) -> Iterator[dict[str, Any]]:
    model = lab.routing.get(scene.model)
    experiment = model.experiment(scene)
    edge = _selected(experiment)
    tokens = [token for token in model.worker.now(lambda: experiment.goal) if token is not None]
    texts = [model.stock.token_text(token) for token in tokens]
    for gate in np.linspace(0, 1, SWEEP_POINTS).tolist():
        logits = model.worker.step(experiment.with_gate, edge, gate)
        probabilities = logits.softmax(-1)[tokens].tolist()
        yield {
            "gate": gate,
            "metric": experiment.metric(logits),
            "texts": texts,
            "probabilities": probabilities,
        }


def loss(lab: Lab, scene: RoutingScene) -> dict[str, Any]:
    """Each token's loss, from the second on. A passage has no contrast, so cuts deliver nothing."""
    import torch

    model = lab.routing.get(scene.model)
    changes = {"prompt": scene.passage, "ids": None, "contrast": ""}
    experiment, stock = model.experiment(scene.model_copy(update=changes)), model.stock
    ids = torch.tensor([experiment.ids], device=stock.device)
    intact = model.worker.step(torch.no_grad()(stock.nll), ids, stock.all_edges(), reduction="none")
    routed = model.worker.step(
        torch.no_grad()(experiment.model.nll), ids, experiment.gates, reduction="none", heads=experiment.heads
    )
    return {
        "tokens": [stock.token_text(token) for token in experiment.ids[1:]],
        "intact": intact[0].tolist(),
        "routed": routed[0].tolist(),
    }


def _selected(experiment: Experiment) -> tuple[int, int]:
    edge, heads = experiment.scene.edge, experiment.model.n_heads
    if edge is None or not edge[0] // heads < edge[1] // heads < experiment.model.n_layers:
        raise ValueError("Select an edge first: click a cell of the block.")
    return edge
