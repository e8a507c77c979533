"""The first example's flip, searched at start-up so that the first button answers at once."""

import logging
import threading
import time

import numpy as np

import dagformer
from dagformer.ui.models.worker import Worker
from dagformer.ui.routing.experiment import Experiment

log = logging.getLogger(__name__)
PATIENCE = 5  # seconds that the search gets before a preset stands in


class Opening:
    def __init__(self, experiment: Experiment, worker: Worker) -> None:
        self._experiment, self._worker = experiment, worker
        self.cuts: tuple[tuple[int, int], ...] = ()
        self.preset: str | None = None  # stands in until a flip is found
        self.searching = True
        self._impatient_from = time.monotonic() + PATIENCE
        threading.Thread(target=self._search, daemon=True).start()

    @property
    def stands_in(self) -> bool:
        overdue = not self.searching or time.monotonic() > self._impatient_from
        return overdue and self.preset is not None and not self.cuts

    def covers(self, other: Experiment) -> bool:
        ours = self._experiment
        return (
            (other.ids, other.model, other.scene.contrast) == (ours.ids, ours.model, "")
            and np.array_equal(other.gates, ours.gates)
            and np.array_equal(other.heads, ours.heads)
            and self._worker.now(lambda: other.goal == ours.goal)
        )

    def _search(self) -> None:
        experiment, worker = self._experiment, self._worker
        try:
            self.preset = next(
                (name for name in dagformer.PRESETS if worker.step(self._changes_top, name)), None
            )
            *_, last = worker.steps(experiment.flip_steps())
            if last.flipped:
                self.cuts = last.cuts
        except RuntimeError as error:  # out of memory, or the server is stopping
            log.debug("The opening search ended early: %s", error)
        finally:
            self.searching = False

    def _changes_top(self, preset: str) -> bool:
        experiment = self._experiment
        gates = experiment.model.preset(preset).numpy()
        return bool(gates.any() and experiment.logits(gates).argmax() != experiment.intact.argmax())
