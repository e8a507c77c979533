"""The two searches, one step for each update, so that they show progress and can be stopped."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dagformer.ui.lab import Lab
from dagformer.ui.routing.experiment import MAX_CUTS, Experiment
from dagformer.ui.routing.model import RoutingModel
from dagformer.ui.scene import CircuitScores, RoutingScene

MAX_UNSEEN = 20


def flip(lab: Lab, scene: RoutingScene, stand_in: bool = False) -> Iterator[dict[str, Any]]:
    """Ends on `cuts`, on `preset` if that may stand in for the opening flip, or on `limit`."""
    model = lab.routing.get(scene.model)
    experiment = model.experiment(scene)
    if model.opening.covers(experiment):
        if model.opening.cuts:
            yield {"cuts": model.opening.cuts}
            return
        if stand_in and model.opening.preset:
            yield {"preset": model.opening.preset}
            return

    for step in model.worker.steps(experiment.flip_steps()):
        yield {"tried": len(step.cuts)}
    yield {"cuts": step.cuts} if step.flipped else {"limit": MAX_CUTS}


def circuit(lab: Lab, scene: RoutingScene) -> Iterator[dict[str, Any]]:
    model = lab.routing.get(scene.model)
    experiment = model.experiment(scene)
    unseen = _unseen(model, scene)
    target, against = model.worker.now(lambda: experiment.goal)
    search = experiment.prompt.circuit_steps(target, against, scene.circuit_edges, heads=experiment.heads)
    for step in model.worker.steps(search):
        yield {"done": step.done}
    assert step.circuit
    gates = step.circuit.matrix.numpy()
    scores = CircuitScores(
        edges=int(gates.sum()),
        score=step.circuit.score,
        curve=step.circuit.curve,
        unseen=[
            (line, model.worker.step(_kept, other, gates, against is not None)) for line, other in unseen
        ],
    )
    yield {"gates": model.pack(gates), "circuit": scores.model_dump()}


def _unseen(model: RoutingModel, scene: RoutingScene) -> list[tuple[str, Experiment]]:
    """Each line of `prompt | contrast`, with an experiment set up like the one that is searched."""
    lines = [line for line in scene.unseen.split("\n") if line.strip()]
    if len(lines) > MAX_UNSEEN:
        raise ValueError(f"Give at most {MAX_UNSEEN} unseen prompts, not {len(lines)}.")
    experiments = []
    for number, line in enumerate(lines, 1):
        prompt, _, contrast = (part.strip() for part in line.partition("|"))
        try:
            if scene.contrast and not contrast:
                raise ValueError('With a contrast prompt, write it as "prompt | contrast".')
            other = scene.model_copy(
                update={"prompt": prompt, "ids": None, "contrast": scene.contrast and contrast}
            )
            other.target, other.against = model.worker.step(model.experiment(other).rivals, contrast)
            experiments.append((line, model.experiment(other)))
        except ValueError as error:
            raise ValueError(f"Unseen prompt {number}: {error}") from error
    return experiments


def _kept(experiment: Experiment, gates: np.ndarray, with_rival: bool) -> float:
    target, against = experiment.goal
    return experiment.prompt.kept(gates, target, against if with_rival else None, heads=experiment.heads)
