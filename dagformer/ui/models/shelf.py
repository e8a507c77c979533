"""One tab's models: each is fetched and loaded in the background, once, and never unloaded."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from dagformer.ui.models import hub
from dagformer.ui.models.catalog import Candidate, Offer
from dagformer.ui.models.machine import out_of_memory

Loaded = TypeVar("Loaded")
log = logging.getLogger(__name__)

HUB_PATIENCE = 2  # seconds of a silent hub, after which a model on disk takes over
BUILDING = threading.Lock()  # transformers changes torch's global state while it builds a model


class NotReady(Exception):
    """The model is on its way: ask again."""


class Slot(Generic[Loaded]):
    def __init__(self, candidate: Candidate, load: Callable[[Candidate, Path], Loaded]) -> None:
        self.candidate, self._load = candidate, load
        self.state: Literal["idle", "asking", "downloading", "loading", "ready", "failed"] = "idle"
        self.progress = 0.0
        self.problem = ""
        self.loaded: Loaded | None = None
        self._started = threading.Lock()

    def start(self, here: bool = False) -> None:
        if self._started.acquire(blocking=False):
            self.state = "asking"
            thread = threading.Thread(target=self._fill, daemon=True)
            thread.run() if here else thread.start()

    def _fill(self) -> None:
        try:
            folder = hub.on_disk(self.candidate) or hub.download(self.candidate, self._downloaded)
            self.state = "loading"
            with BUILDING:
                self.loaded = self._load(self.candidate, folder)
            self.state = "ready"
            log.info("%s is ready.", self.candidate.title)
        except Exception as error:  # whatever it is, the other models must carry on
            cause = "it ran out of memory." if out_of_memory(error) else str(error)
            log.warning("%s could not be opened: %s", self.candidate.title, cause)
            private = str(hub.on_disk(self.candidate) or self.candidate.source)
            self.problem = f"{self.candidate.title} could not be opened: {cause}".replace(private, self.name)
            self.state = "failed"

    def _downloaded(self, share: float) -> None:
        self.state, self.progress = "downloading", share

    @property
    def name(self) -> str:
        return self.candidate.name


class Shelf(Generic[Loaded]):
    def __init__(self, load: Callable[[Candidate, Path], Loaded]) -> None:
        self._load = load
        self.slots: list[Slot[Loaded]] = []
        self._opening: Slot[Loaded] | None = None
        self.notice = ""

    def stock(self, offer: Offer) -> None:
        self.slots = [Slot(candidate, self._load) for candidate in offer.candidates]
        self._opening, self.notice = self.slots[0], offer.left_out

    @property
    def opening(self) -> Slot[Loaded]:
        """The model that the tab opens on."""
        if self._opening is None:
            raise NotReady("The server is starting.")
        return self._opening

    def open(self) -> None:
        """Load the first model that can be loaded. Returns once one is ready or all have failed."""
        for slot, spare in zip(self.slots, [*self.slots[1:], None], strict=True):
            self._opening = slot
            slot.start()
            deadline = time.monotonic() + HUB_PATIENCE if spare and hub.on_disk(spare.candidate) else None
            while slot.state not in ("ready", "failed"):
                if slot.state == "asking" and deadline and time.monotonic() > deadline:
                    break
                time.sleep(0.02)
            if slot.state == "ready":
                break
            if spare:
                self.notice = slot.problem or f"The hub did not answer for {slot.candidate.title}."
        if self.notice and self.opening.state == "ready":
            log.warning("Using %s. %s", self.opening.candidate.title, self.notice)

    def get(self, name: str | None) -> Loaded:
        """The named model, or the one that the tab opens on. Asking for a model starts its load."""
        wanted = self.opening.name if name is None or not self.slots else name
        slot = next((each for each in self.slots if each.name == wanted), None)
        if slot is None:
            offered = " and ".join(each.name for each in self.slots)
            raise ValueError(f"This was made for {name}, but this server offers {offered}.")
        if slot.loaded is not None:
            return slot.loaded
        if slot.state == "failed" and (name is not None or slot is self.slots[-1]):
            raise ValueError(slot.problem)
        slot.start()
        raise NotReady(f"{slot.candidate.title} is still loading.")

    def status(self) -> dict[str, Any]:
        models = [
            {"name": s.name, "title": s.candidate.title, "state": s.state, "progress": s.progress}
            for s in self.slots
        ]
        return {"models": models, "opening": self.opening.name, "notice": self.notice}
