"""Decks and presenter mode."""

import json
import re

import pytest
from playwright.sync_api import expect

from dagformer.ui.scene import shipped_decks
from tests.page.harness import ask, bars, cut, downloaded

MARY, JOHN = 5335, 1757


def step(page, number, key="PageDown"):
    page.keyboard.press(key)
    expect(page.locator("#slide-count")).to_contain_text(f"{number} / ")


def test_the_shipped_deck_tells_a_true_story_with_no_network(visit, app):
    page, scenes = visit(app.url), shipped_decks()["gpt2"].scenes
    page.click("#talk")
    page.click("#present")

    def note_says(number, *figures):
        assert set(figures) <= set(re.findall(r"\d+%", scenes[number - 1].note))

    expect(page.locator("#slide-title")).to_have_text(scenes[0].title)
    expect(page.locator("#presets")).to_be_hidden()
    assert scenes[0].note not in page.inner_text("body")
    note_says(1, f"{bars(page)[MARY]:.0%}", f"{bars(page)[JOHN]:.0%}")

    step(page, 2)
    expect(page.locator("#verdict")).to_contain_text(
        "With 102 of 9,504 edges cut, the model still says “Mary”"
    )
    note_says(2, f"{bars(page)[MARY]:.0%}")

    step(page, 3, "ArrowRight")
    expect(page.locator("#summary")).to_contain_text("Intact")
    page.click("#flip")
    expect(page.locator("#verdict")).to_contain_text("With 6 of 9,504 edges cut, the model says “John”")
    flipped = bars(page)
    note_says(3, f"{flipped[MARY]:.0%}", f"{flipped[JOHN]:.0%}")

    step(page, 4)
    expect(page.locator("#continue-routed b")).to_contain_text("John.")
    assert bars(page) == pytest.approx(flipped)

    step(page, 5)
    page.wait_for_selector("#panel:not(.stale) #attention .main-svg")
    intact, routed = page.locator("#attention .chart").evaluate(
        "chart => chart.data.map(map => map.z.at(-1))"
    )
    note_says(5, f"{intact[2]:.0%}", f"{routed[4]:.0%}")

    step(page, 6)
    page.click("#circuit-find")
    expect(page.locator("#graph-title")).to_have_text("200 kept edges")
    for head in re.findall(r"\b\d+\.\d+\b", scenes[5].note):
        expect(page.locator("#graph .textpoint").get_by_text(head, exact=True)).to_be_visible()

    step(page, 7)
    expect(page.locator(".final")).to_contain_text(re.compile("Paris.*Keep", re.S))
    page.focus("#question")
    step(page, 8)
    expect(page.locator(".final .verdict")).to_have_text("Hand off")
    right_answer = re.search(r"It was (.*?)\.", scenes[7].note)[1]
    assert right_answer not in page.inner_text(".answer")
    assert not app.outside.seen


def test_the_tour_works_on_any_model(visit, tiny_app):
    page, scenes = visit(tiny_app.url), shipped_decks()["tour"].scenes
    page.click("#talk")
    page.select_option("#deck-shipped", "tour")
    page.click("#present")
    for scene in scenes:
        expect(page.locator("#slide-title")).to_have_text(scene.title)
        if scene.chat:
            expect(page.locator(".question")).to_have_text(scene.chat.turns[0].question)
            expect(page.locator(".share")).to_contain_text("%")
        else:
            expect(page.locator("#summary")).to_contain_text("cut" if scene.routing.preset else "Intact")
        expect(page.locator("#toast")).to_be_hidden()
        page.keyboard.press("PageDown")


def test_a_deck_made_on_the_page_is_saved_opened_and_presented(visit, tiny_app, tmp_path):
    page = visit(tiny_app.url)

    def add(title):
        page.click("#talk")
        page.click("#deck-add")
        page.wait_for_selector("#deck-scenes li:last-child input:focus")
        page.keyboard.type(title)
        page.locator("#deck-scenes textarea").last.fill(f"Say {title}")
        page.keyboard.press("Escape")

    add("Intact")
    cut(page, "0.* -> 1.*")
    rewired = bars(page)
    add("<b>Cut</b>")
    page.click("#chat-tab")
    ask(page, "Why?")
    share = page.inner_text(".share")
    add("Chat")
    page.click("#talk")
    file = downloaded(page, "#deck-save", tmp_path)
    assert json.loads(file.read_text("utf-8"))["version"] == 1

    speaker = visit(tiny_app.url)
    cut(speaker, "2.0 -> 3.0")
    own = bars(speaker)
    speaker.click("#talk")
    speaker.set_input_files("#deck-file", file)
    expect(speaker.locator("#deck-scenes li")).to_have_count(3)
    speaker.click("#present")
    with speaker.expect_popup() as popup:
        speaker.click("#slide-notes")
    speaker.wait_for_timeout(2000)  # the next scene is computed meanwhile
    speaker.sent.clear()
    step(speaker, 2)
    expect(speaker.locator("#summary")).to_contain_text("16 edges cut")
    assert bars(speaker) == rewired
    assert "outcome" not in speaker.sent
    expect(speaker.locator("#slide-title")).to_have_text("<b>Cut</b>")
    expect(popup.value.locator("p")).to_have_text("Say <b>Cut</b>")

    speaker.reload()
    expect(speaker.locator("#slide-count")).to_have_text("2 / 3")
    step(speaker, 3)
    expect(speaker.locator(".share")).to_have_text(share)
    speaker.keyboard.press("Escape")
    expect(speaker.locator("#summary")).to_contain_text("1 edge cut")
    assert bars(speaker) == own


def test_a_link_names_a_scene_of_the_served_deck(visit, app):
    page = visit(app.url)
    page.click("#talk")
    page.click("#present")
    step(page, 2)
    page.click("#slide-share")
    expect(page.locator("#link")).to_have_value(f"{app.url}/#slide=2")
    expect(visit(page.input_value("#link")).locator("#summary")).to_contain_text("102 edges cut")
