"""Everything that the server holds. Devices and models are chosen here and passed down."""

import threading
from hashlib import sha256
from pathlib import Path

from dagformer.ui.chat.handoff import Endpoint
from dagformer.ui.chat.model import ChatModel
from dagformer.ui.models import catalog
from dagformer.ui.models.catalog import GB, Candidate
from dagformer.ui.models.shelf import Shelf
from dagformer.ui.routing.model import RoutingModel
from dagformer.ui.scene import open_deck
from dagformer.ui.settings import Secrets, Settings, on_zero_gpu


class Lab:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.deck = open_deck(settings.deck, settings.max_upload_bytes) if settings.deck else None
        self.deck_digest = sha256(self.deck.model_dump_json().encode()).hexdigest() if self.deck else None
        self.offers = catalog.plan(settings, catalog.free_memory(), self.deck.models() if self.deck else ())
        self.routing = Shelf(self.offers["routing"], self._load_routing)
        self.chat = Shelf(self.offers["chat"], self._load_chat)
        self.endpoint = Endpoint(settings, Secrets().handoff_key) if settings.handoff_url else None

    def open_models(self) -> list[threading.Thread]:
        threads = [threading.Thread(target=shelf.open, daemon=True) for shelf in (self.routing, self.chat)]
        for thread in threads:
            thread.start()
        return threads

    def _load_routing(self, candidate: Candidate, folder: Path) -> RoutingModel:
        # ZeroGPU lends its GPU for a few calls a day, and each edit would be one.
        device = "cpu" if on_zero_gpu() else self._device()
        self._check_room(folder, device)
        return RoutingModel(candidate, folder, device, self.settings)

    def _load_chat(self, candidate: Candidate, folder: Path) -> ChatModel:
        device = self._device()
        self._check_room(folder, device)
        return ChatModel(candidate, folder, device, self.settings)

    def _device(self) -> str:
        import torch

        if self.settings.device:
            return self.settings.device
        return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"

    @staticmethod
    def _check_room(folder: Path, device: str) -> None:
        """Past a container's limit the process is killed, not told, so refuse what cannot fit."""
        size, room = catalog.weight_bytes(folder), catalog.free_memory()
        if device == "cpu" and size > room:
            raise ValueError(f"it needs {size / GB:.1f} GB of memory, and {room / GB:.1f} GB is free.")
