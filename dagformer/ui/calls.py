"""The calls that the page makes. Each takes a JSON object and gives one, or a stream of them."""

import inspect
import json
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import anyio
import gradio as gr
import pydantic

from dagformer.ui import sharing
from dagformer.ui.chat import answers
from dagformer.ui.lab import Lab
from dagformer.ui.models.machine import out_of_memory
from dagformer.ui.models.shelf import NotReady
from dagformer.ui.routing import editing, files, panels, searches
from dagformer.ui.scene import explain

log = logging.getLogger(__name__)

# Each group has places of its own in the queue, so that long jobs never crowd out edits.
GROUPS: dict[str, tuple[int, list[Callable[..., Any]]]] = {
    "clerical": (
        4,
        [sharing.status, sharing.link, sharing.unlink, sharing.deck, sharing.saved, answers.render],
    ),
    "edit": (
        8,
        [sharing.prepare, editing.rewire, editing.spellings, files.import_matrix, files.export],
    ),
    "look": (8, [editing.influence, panels.attention, panels.sweep, panels.loss]),
    "search": (8, [searches.flip, searches.circuit, panels.continuation]),
    "answer": (6, [answers.answer]),
    "handoff": (8, [answers.handoff]),
}
THREADS = sum(places for places, _ in GROUPS.values())
OUTCOME_PLACES = 8


def register(lab: Lab) -> None:
    gr.api(_unqueued(lab, editing.outcome), api_name="outcome", api_visibility="undocumented", queue=False)
    for group, (places, functions) in GROUPS.items():
        for function in functions:
            gr.api(
                _endpoint(lab, function),
                api_name=function.__name__,
                api_visibility="undocumented",
                concurrency_id=group,
                concurrency_limit=places,
            )


def _unqueued(lab: Lab, function: Callable[..., Any]) -> Callable[..., Any]:
    """For what follows every click. The queue takes a second request, and on Windows looks every 50 ms."""
    endpoint, places = _endpoint(lab, function), anyio.CapacityLimiter(OUTCOME_PLACES)

    async def call(payload: str) -> str:
        if places.statistics().tasks_waiting >= lab.settings.max_waiting:
            return _sealed(lab, {"error": "The server is busy.", "busy": True})
        return await anyio.to_thread.run_sync(endpoint, payload, limiter=places)

    return call


def _sealed(lab: Lab, reply: dict[str, Any]) -> str:
    """The page forgets what it remembers when another process answers: the weights may differ."""
    return json.dumps([lab.identity, reply], allow_nan=False)


def _endpoint(lab: Lab, function: Callable[..., Any]) -> Callable[..., Any]:
    checked = partial(pydantic.validate_call(config={"arbitrary_types_allowed": True})(function), lab)
    sealed = partial(_sealed, lab)

    def call(payload: str) -> str:
        try:
            return sealed(checked(**json.loads(payload)))
        except Exception as error:
            return sealed(refusal(error))

    def stream(payload: str) -> Iterator[str]:
        try:
            for update in checked(**json.loads(payload)):
                yield sealed(update)
        except Exception as error:
            yield sealed(refusal(error))

    return stream if inspect.isgeneratorfunction(function) else call


def refusal(error: Exception) -> dict[str, Any]:
    if isinstance(error, NotReady):
        return {"error": str(error), "loading": True}
    if isinstance(error, ValueError):
        return {"error": explain(error)}
    if out_of_memory(error):
        return {"error": "The server ran out of memory. Try a shorter text or the smaller model."}
    log.error("A call failed.", exc_info=error)
    return {"error": "Something went wrong on the server. Its log says what."}
