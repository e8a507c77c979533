"""Nothing that a visitor did is lost, and nothing out of date passes for current."""

import json

import numpy as np
from playwright.sync_api import expect

from tests.page.harness import ask, bars, cut


def open_deck(page, folder, *scenes):
    (folder / "deck.json").write_text(json.dumps({"version": 1, "scenes": scenes}))
    page.click("#talk")
    page.set_input_files("#deck-file", folder / "deck.json")


def test_a_talk_keeps_to_itself(visit, tiny_app, tmp_path):
    page = visit(tiny_app.url)
    cut(page, "0.0 -> 1.0")
    slides = [{"routing": {"cut": edges}} for edges in ("0.* -> 1.*", "3.0 -> 1.0", "1.* -> 2.0")]
    open_deck(page, tmp_path, *slides)
    expect(page.locator("#deck-scenes .problem:visible")).to_contain_text("3.0")
    page.click("#present")
    expect(page.locator("#summary")).to_contain_text("16 edges cut")
    expect(page.locator("#undo")).to_be_disabled()
    page.keyboard.press("PageDown")
    expect(page.locator("#slide-problem")).to_contain_text("3.0")
    expect(page.locator("#bars")).to_be_hidden()

    window = page.context.new_page()
    window.goto(tiny_app.url)
    expect(window.locator("#summary")).to_contain_text("1 edge cut")
    expect(window.locator("#slide-head")).to_be_hidden()

    page.keyboard.press("Escape")
    expect(page.locator("#summary")).to_contain_text("1 edge cut")
    page.click("#undo")
    expect(page.locator("#summary")).to_contain_text("Intact")
    page.click("#talk")
    expect(page.locator("#present")).to_have_text("Resume at scene 2")


def test_an_idle_window_does_not_overwrite_newer_work(visit, tiny_app):
    idle = visit(tiny_app.url)
    idle.wait_for_selector("#ranked tr")
    busy = idle.context.new_page()
    busy.goto(tiny_app.url)
    bars(busy)
    cut(busy, "0.0 -> 1.0")
    for window in busy, idle:
        window.goto("about:blank")
    busy = idle.context.new_page()
    busy.goto(tiny_app.url)
    expect(busy.locator("#summary")).to_contain_text("1 edge cut")


def test_undo_leaves_typed_text_and_brings_back_a_circuits_scores(visit, tiny_app):
    page = visit(tiny_app.url)
    page.click("[data-panel=circuit]")
    page.uncheck("#circuit-contrast input")
    page.fill("#circuit-edges", "30")
    page.fill("#unseen", "One more prompt")
    page.click("#circuit-find")
    expect(page.locator("#circuit-scores")).to_contain_text("1 unseen prompt")
    scores = page.inner_text("#circuit-scores b >> nth=0")
    page.click("#reset")
    expect(page.locator("#circuit-scores .tile")).to_have_count(0)
    page.fill("#unseen", "Another")
    page.click("#undo")
    page.reload()
    expect(page.locator("#unseen")).to_have_value("Another")
    expect(page.locator("#circuit-scores b")).to_have_text([scores, "?"])


def test_the_threshold_on_an_import_keeps_hand_edits(visit, tiny_app, tmp_path):
    page = visit(tiny_app.url)
    gates = np.full((16, 16), 0.5)
    gates[0, 4] = 0.2
    np.save(tmp_path / "A.npy", gates)
    page.set_input_files("#import-file", tmp_path / "A.npy")
    expect(page.locator("#summary")).to_contain_text("96 edges weakened")
    cut(page, "1.0 -> 2.0")
    page.fill("#cut-under", "0.3")
    expect(page.locator("#summary")).to_contain_text("2 edges cut")
    page.click("#undo")
    expect(page.locator("#cut-under")).to_have_value("0")


def test_a_prompt_that_the_contrast_refuses_can_drop_it(visit, tiny_app):
    page = visit(tiny_app.url)
    page.click("[data-panel=setup]")
    page.click("#contrast-example")
    expect(page.locator("#contrast-chips")).to_be_visible()
    page.fill("#prompt", "Mary")
    page.click("text=Drop the contrast prompt")
    expect(page.locator("#chips")).not_to_contain_text("John")
    expect(page.locator("#prompt-problem")).to_be_hidden()


def test_cancelling_an_edit_gives_back_the_draft(visit, tiny_app):
    page = visit(tiny_app.url, "chat")
    ask(page, "Why?")
    page.fill("#question", "Half a thought")
    for value in "Why?", "Half a thought":
        page.click("#edit")
        expect(page.locator("#question")).to_have_value(value)
