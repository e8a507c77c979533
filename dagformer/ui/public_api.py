"""The two calls that programs may rely on, through `gradio_client`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gradio as gr

from dagformer.ui import calls
from dagformer.ui.lab import Lab
from dagformer.ui.scene import ChatScene, PresetChoice, RoutingScene, Turn


def register(lab: Lab) -> None:
    def route(prompt: str, cut: str = "", preset: str = "", top: int = 10, model: str = "") -> dict[str, Any]:
        """The most likely next tokens once a preset is applied and the named edges are cut."""
        with _plain_errors():
            routing = lab.routing.get(model or None)
            choice = PresetChoice(name=preset) if preset else None
            scene = routing.prepare(RoutingScene(prompt=prompt, cut=cut, preset=choice))
            return {"model": routing.name, **routing.worker.now(routing.experiment(scene).distribution, top)}

    def ask(question: str, model: str = "") -> dict[str, Any]:
        """The chat model's answer, with the probe's confidence that it is right."""
        with _plain_errors():
            chat = lab.chat.get(model or None)
            steps = list(chat.stream(ChatScene(turns=[Turn(question=question)])))
            return {
                "model": chat.name,
                "answer": "".join(step.text for step in steps),
                "confidence": steps[-1].confidence,
                "finished": steps[-1].finished,
            }

    for function, group in (route, "edit"), (ask, "answer"):
        gr.api(function, concurrency_id=group, concurrency_limit=calls.GROUPS[group][0])


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise gr.Error(calls.refusal(error)["error"], print_exception=False) from error
