"""Links, decks and settings, without a browser."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dagformer.ui.models.catalog import plan
from dagformer.ui.models.worker import Worker
from dagformer.ui.packing import pack, pack_matrix, unpack_matrix
from dagformer.ui.scene import ChatScene, RoutingScene, Scene, read_saved, shipped_decks
from dagformer.ui.settings import Settings
from tests.page.harness import until

quick = settings(deadline=None, derandomize=True, database=None, max_examples=150)
FIELDS = sorted(
    {*Scene.model_fields, *RoutingScene.model_fields, *ChatScene.model_fields, "scenes", "question"}
)
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
anything = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(FIELDS), inner)
)


@quick
@given(arrays(np.float32, (6, 6)), st.text())
def test_a_link_carries_a_scene_bit_for_bit(gates, prompt):
    scene = Scene(routing=RoutingScene(prompt=prompt, gates=pack_matrix(gates), heads={3: 0.1}))
    opened = Scene.from_link(scene.to_link(), 10**6)
    assert opened == scene
    assert unpack_matrix(opened.routing.gates, 6).tobytes() == gates.tobytes()


@quick
@given(anything.map(json.dumps).map(str.encode) | st.binary())
def test_any_file_or_link_gives_a_result_or_a_value_error(data):
    for read in (
        lambda: read_saved(data, "deck.json"),
        lambda: Scene.from_link(pack(data), 10**6),
        lambda: Scene.from_link(data.decode("latin-1"), 10**6),
    ):
        try:
            assert read().version == 1
        except ValueError as error:
            assert str(error).startswith(("deck.json is not", "This link cannot be opened"))  # noqa: PT017


@settings(quick, max_examples=60)
@given(st.dictionaries(st.sampled_from(sorted(RoutingScene.model_fields)), anything, min_size=1, max_size=2))
def test_any_scene_is_run_or_refused_by_name(tiny_app, fields):
    for name in "outcome", "sweep":
        reply = tiny_app.call(name, scene={"prompt": "a b", "edge": [0, 4], **fields})
        assert "Something went wrong" not in reply.get("error", "")


def test_a_link_cut_anywhere_is_refused():
    link = shipped_decks()["gpt2"].scenes[1].to_link()
    for length in range(len(link) - 1):
        with pytest.raises(ValueError, match="cut short"):
            Scene.from_link(link[:length], 10**6)


def test_a_deck_saved_by_notepad_is_the_same_deck():
    deck = shipped_decks()["gpt2"]
    text = json.dumps(deck.dump(), indent=2, ensure_ascii=False).replace("\n", "\r\n")
    assert read_saved(text.encode("utf-8-sig"), "deck.json") == deck


@pytest.mark.parametrize(
    ("gigabytes", "options", "routing", "chat"),
    [
        (32, {}, ["OLMo-2 1B", "GPT-2"], ["Gemma-4 E2B", "SmolLM2 360M"]),
        (16, {}, ["OLMo-2 1B", "GPT-2"], ["SmolLM2 360M"]),
        (8, {}, ["GPT-2"], ["SmolLM2 360M"]),
        (32, {"small": True}, ["GPT-2"], ["SmolLM2 360M"]),
        (16, {"routing_model": "openai-community/gpt2"}, ["GPT-2"], ["Gemma-4 E2B", "SmolLM2 360M"]),
    ],
)
def test_only_models_that_fit_together_are_offered(gigabytes, options, routing, chat):
    offers = plan(Settings(**options), gigabytes * 10**9)
    assert [[each.title for each in offer.candidates] for offer in offers.values()] == [routing, chat]


def test_an_idle_models_thread_ends_when_another_model_works():
    idle, busy, working, release = Worker(), Worker(), Worker(), threading.Event()
    threads = [worker.now(threading.current_thread) for worker in (idle, busy)]
    with ThreadPoolExecutor(1) as visitor:
        visitor.submit(busy.now, release.wait)
        until(lambda: working.now(bool, 1) and not threads[0].is_alive(), seconds=30)
        release.set()
    assert busy.now(threading.current_thread) is threads[1]
    assert idle.now(sum, [1, 2]) == 3


def test_an_edit_waits_for_one_step_of_however_many_long_jobs():
    worker, order, release = Worker(), [], threading.Event()
    with ThreadPoolExecutor(5) as visitors:
        for _ in range(4):
            visitors.submit(worker.step, lambda: (order.append("step"), release.wait()))
        until(lambda: order)
        visitors.submit(worker.now, order.append, "edit")
        time.sleep(0.3)  # for the edit to join the line
        release.set()
    assert order == ["step", "edit", "step", "step", "step"]
