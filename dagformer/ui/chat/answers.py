"""Answers as they stream, from the local model or the larger one."""

import time
from collections.abc import Iterator
from typing import Any

from gradio.context import LocalContext
from markdown_it import MarkdownIt

from dagformer.ui.chat.model import messages
from dagformer.ui.lab import Lab
from dagformer.ui.scene import ChatScene

MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable("image")  # this preset has HTML off
CHARACTERS_A_SECOND = 20_000  # of Markdown that one stream may have rendered
CHARACTERS_A_TOKEN = 4  # the larger model's tokenizer is unknown, so its limit is counted in characters


def answer(lab: Lab, scene: ChatScene) -> Iterator[dict[str, Any]]:
    draft = Draft()
    for step in lab.chat.get(scene.model).stream(scene):
        html = None if step.thinking else draft.add(step.text)
        yield {"token": (step.text, step.confidence, step.thinking), "finished": step.finished, "html": html}


def handoff(lab: Lab, scene: ChatScene, host: str) -> Iterator[dict[str, Any]]:
    """`host` is where the visitor was told that the conversation would go."""
    if lab.endpoint is None or lab.endpoint.describe()["host"] != host:
        raise ValueError(f"This server has no larger model at {host}. Nothing was sent.")
    history, limit = messages(scene.turns), lab.settings.max_conversation_tokens * CHARACTERS_A_TOKEN
    if sum(len(message["content"]) for message in history) > limit:
        raise ValueError(f"The conversation is over the handoff's limit of {limit:,} characters.")
    draft = Draft()
    for text, finished in lab.endpoint.stream(history, _visitor()):
        yield {"text": text, "finished": finished, "html": draft.add(text)}


def render(lab: Lab, text: str) -> dict[str, str]:
    if len(text) > 100 * lab.settings.max_new_tokens:
        raise ValueError("This answer is too long to format.")
    return {"html": MARKDOWN.render(text)}


class Draft:
    """An answer so far. The longer it is, the less often it is rendered, so the cost stays linear."""

    def __init__(self) -> None:
        self.text, self.due = "", 0.0

    def add(self, piece: str) -> str | None:
        self.text += piece
        if time.monotonic() < self.due:
            return None
        self.due = time.monotonic() + len(self.text) / CHARACTERS_A_SECOND
        return MARKDOWN.render(self.text)


def _visitor() -> str:
    request = LocalContext.request.get(None)
    if request is None:
        return ""
    return request.headers.get("x-forwarded-for") or request.client.host
