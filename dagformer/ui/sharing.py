"""Scenes on their way in and out: opening them, links, QR codes and decks."""

import base64
import ipaddress
from typing import Any
from urllib.parse import urlsplit

import segno

from dagformer.ui.lab import Lab
from dagformer.ui.scene import Deck, Scene, read_saved, shipped_decks

LONGEST_LINK = 8000  # what mail and chat programs pass on whole
LONGEST_QR_CODE = 2900


def status(lab: Lab) -> dict[str, Any]:
    openings = {slot.name: slot.loaded.opening for slot in lab.routing.slots if slot.loaded}
    return {
        "routing": lab.routing.status(),
        "chat": lab.chat.status(),
        "searching": [name for name, opening in openings.items() if opening.searching],
        "stand_ins": [name for name, opening in openings.items() if opening.stands_in],
        "handoff": lab.endpoint.describe() if lab.endpoint else None,
        "served_deck": lab.deck_digest,
        "shipped_decks": {name: deck.title for name, deck in shipped_decks().items()},
        "max_upload_bytes": lab.settings.max_upload_bytes,
    }


def prepare(lab: Lab, scene: Scene) -> dict[str, Any]:
    """Check a scene against its model and fill in what it leaves open. `about` describes that model."""
    if scene.routing:
        routing = lab.routing.get(scene.routing.model)
        return {"state": routing.prepare(scene.routing).model_dump(), "about": routing.about}
    assert scene.chat
    chat = lab.chat.get(scene.chat.model)
    return {"state": chat.prepare(scene.chat).model_dump(), "about": chat.about}


def link(lab: Lab, scene: Scene, page: str, slide: int | None = None) -> dict[str, Any]:
    """A link to a slide of the served deck, or one that carries the scene. No link if it is too large."""
    base = lab.settings.public_url or page
    if lab.deck and slide is not None and lab.deck.scenes[slide : slide + 1] == [scene]:
        url = f"{base}#slide={slide + 1}"
    else:
        url = f"{base}#scene={scene.model_copy(update={'note': ''}).to_link()}"
    if len(url) > LONGEST_LINK:
        return {"url": None}
    fits = len(url.encode()) <= LONGEST_QR_CODE
    code = (
        segno.make(url, error="l", micro=False).svg_data_uri(light="white", omitsize=True) if fits else None
    )
    return {"url": url, "qr": code, "local": _only_this_machine(urlsplit(base).hostname or "")}


def _only_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def unlink(lab: Lab, text: str) -> dict[str, Any]:
    return Scene.from_link(text, lab.settings.max_upload_bytes).dump()


def deck(lab: Lab, name: str | None = None, content: str | None = None) -> dict[str, Any]:
    """An uploaded deck or scene, a shipped deck, or with no arguments the served one."""
    if content is not None:
        return read_saved(uploaded(lab, content), name or "This file").dump()
    if name in shipped_decks():
        return shipped_decks()[name].dump()
    if name is not None or lab.deck is None:
        raise ValueError("This server has no such deck.")
    return lab.deck.dump()


def saved(lab: Lab, work: Deck | Scene) -> dict[str, Any]:
    """A deck or a scene as its file holds it."""
    return work.dump()


def uploaded(lab: Lab, content: str) -> bytes:
    if len(content.rstrip("=")) * 3 // 4 > lab.settings.max_upload_bytes:
        raise ValueError(f"The file is over the limit of {lab.settings.max_upload_mb} MB.")
    return base64.b64decode(content)
