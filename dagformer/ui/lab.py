"""Everything that the server holds. Devices and models are chosen here and passed down."""

import secrets
import threading
from hashlib import sha256
from importlib import import_module
from pathlib import Path

from dagformer.ui.chat.handoff import Endpoint
from dagformer.ui.chat.model import ChatModel
from dagformer.ui.models import catalog, machine
from dagformer.ui.models.catalog import Candidate, Offer, Tab
from dagformer.ui.models.shelf import BUILDING, Shelf
from dagformer.ui.routing.model import RoutingModel
from dagformer.ui.scene import open_deck
from dagformer.ui.settings import Secrets, Settings, on_zero_gpu


class Lab:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.identity = settings, secrets.token_hex(4)
        self.deck = open_deck(settings.deck, settings.max_upload_bytes) if settings.deck else None
        self.deck_digest = sha256(self.deck.model_dump_json().encode()).hexdigest() if self.deck else None
        self.routing, self.chat = Shelf(self._load_routing), Shelf(self._load_chat)
        self.endpoint = Endpoint(settings, Secrets().handoff_key) if settings.handoff_url else None

    def plan(self) -> dict[Tab, Offer]:
        memory = machine.free_memory(machine.device(self.settings.device))
        return catalog.plan(self.settings, memory, self.deck.models() if self.deck else ())

    def open_models(self) -> None:
        offers = self.plan()
        self.routing.stock(offers["routing"])
        self.chat.stock(offers["chat"])
        if on_zero_gpu():  # it takes only what the main thread has moved to the GPU before launch
            for slot in self.chat.slots:
                slot.start(here=True)
        for shelf in self.routing, self.chat:
            threading.Thread(target=shelf.open, daemon=True).start()
        with BUILDING:  # seconds of work that need not wait for the hub's answer
            import_module("dagformer.model")

    def _load_routing(self, candidate: Candidate, folder: Path) -> RoutingModel:
        # ZeroGPU lends its GPU for a few calls a day, and each edit would be one.
        device = "cpu" if on_zero_gpu() else machine.device(self.settings.device)
        machine.check_room(catalog.weight_bytes(folder), device)
        return RoutingModel(candidate, folder, device, self.settings)

    def _load_chat(self, candidate: Candidate, folder: Path) -> ChatModel:
        device = machine.device(self.settings.device)
        machine.check_room(catalog.weight_bytes(folder), device)
        return ChatModel(candidate, folder, device, self.settings)
