"""The models on offer, and which of them fit in memory together."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dagformer.ui.models.machine import GB
from dagformer.ui.settings import Settings

Tab = Literal["routing", "chat"]
OVERHEAD = 2.5 * GB  # the libraries, the caches and one step's activations


@dataclass(frozen=True)
class Candidate:
    source: str  # a hub name or a folder
    title: str
    size: float = 0  # bytes in memory; 0 where only the checkpoint can tell
    revision: str | None = None

    @property
    def name(self) -> str:
        """What scenes call it. A folder's path is the operator's business."""
        return Path(self.source).resolve().name if Path(self.source).is_dir() else self.source


# For each tab: the first choice, then the small one.
CATALOG: dict[Tab, tuple[Candidate, Candidate]] = {
    "routing": (
        Candidate(
            "allenai/OLMo-2-0425-1B", "OLMo-2 1B", 5.94 * GB, "a1847dff35000b4271fa70afc5db10fd29fedbdf"
        ),
        Candidate("openai-community/gpt2", "GPT-2", 0.5 * GB, "607a30d783dfa663caf39e06633721c8d4cfcd7e"),
    ),
    "chat": (
        Candidate("Cactus-Compute/gemma-4-e2b-it-hybrid", "Gemma-4 E2B", 9.33 * GB),
        Candidate(
            "HuggingFaceTB/SmolLM2-360M-Instruct",
            "SmolLM2 360M",
            1.45 * GB,
            "a10cc1512eabd3dde888204e902eca88bddb4951",
        ),
    ),
}


@dataclass(frozen=True)
class Offer:
    candidates: list[Candidate]  # best first
    left_out: str = ""  # why the first choice is not among them


def plan(settings: Settings, memory: float, needed: Collection[str] = ()) -> dict[Tab, Offer]:
    """Each tab gets its small model; then routing, then chat, gets its first choice if there is room.

    A tab whose small model a deck needs, and whose first choice it does not, gets the small one alone.
    """
    room = memory - OVERHEAD - sum(small.size for _, small in CATALOG.values())
    named = {"routing": settings.routing_model, "chat": settings.chat_model}
    offers: dict[Tab, Offer] = {}
    for tab, (first, small) in CATALOG.items():
        if source := named[tab]:
            candidate = next((each for each in (first, small) if each.source == source), None)
            offers[tab] = Offer([candidate or _unlisted(source)])
            room -= offers[tab].candidates[0].size - small.size
        elif settings.small or (small.name in needed and first.name not in needed):
            offers[tab] = Offer([small])
        elif first.size > room:
            spare = f"{max(room, 0) / GB:.1f} GB is spare"
            offers[tab] = Offer(
                [small], f"{first.title} needs {first.size / GB:.1f} GB of memory, and {spare}."
            )
        else:
            offers[tab] = Offer([first, small])
            room -= first.size
    return offers


def _unlisted(source: str) -> Candidate:
    folder = Path(source)
    return Candidate(source, folder.resolve().name, weight_bytes(folder))


def weight_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob("*.safetensors"))
