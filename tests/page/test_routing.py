"""Editing the matrix, in a browser, against Python."""

import pytest
import torch
from playwright.sync_api import expect

from dagformer import DAGFormer
from tests.page.conftest import assert_shows
from tests.page.harness import KNOWN_PROMPT, bars, cell, cut

MARY, JOHN = 5335, 1757


@pytest.fixture
def page(visit, app):
    page = visit(app.url)
    expect(page.locator("#ranked tr")).to_have_count(5)
    return page


@pytest.fixture
def prompt(gpt2):
    return gpt2.prompt(KNOWN_PROMPT)


def type_prompt(page, text):
    page.fill("#prompt", text)
    page.press("#prompt", "Enter")


def test_it_opens_on_a_result_that_fits_the_screen(page):
    assert bars(page)[MARY] == pytest.approx(0.677, abs=1e-3)
    expect(page.locator("#flip")).to_have_text("Make it say “John”")
    for part in "#flip", "#map", "#block", "#bars", "#ranked", "#toolbar":
        expect(page.locator(part)).to_be_in_viewport(ratio=1)


def test_a_click_on_the_map_and_then_a_cell_gives_what_python_gives(page, gpt2, prompt):
    side = page.locator("#map").bounding_box()["width"]
    page.click("#map", position={"x": 0.71 * side, "y": 0.79 * side})
    expect(page.locator("#block-title")).to_have_text("Layer 8 → layer 9")
    cell(page, "8.6 -> 9.9").click()
    expect(cell(page, "8.6 -> 9.9")).to_have_attribute("aria-pressed", "false")
    assert_shows(page, prompt, gpt2.all_edges() - gpt2.edges("8.6 -> 9.9"))
    expect(page.locator("#metric")).to_contain_text("+3.13")


def test_the_first_suggestion_moves_the_bars_by_what_was_measured(page, gpt2, prompt):
    row = page.locator("#ranked tr").first
    expect(row.locator("td").nth(1)).not_to_have_text("…")
    edge, estimated, measured = (
        text.replace("−", "-") for text in row.locator("th, td").all_inner_texts()[:3]
    )
    slope = (prompt.influence(gpt2.all_edges(), MARY, JOHN) * gpt2.edges(edge)).sum()
    assert float(estimated) == pytest.approx(-slope.item(), abs=0.006)
    assert float(measured) == pytest.approx(prompt.effect(gpt2.all_edges(), edge, MARY, JOHN), abs=0.006)
    before = bars(page)[MARY]
    row.get_by_text("Cut").click()
    assert abs(bars(page)[MARY] - before) > 0.1


def test_a_suggestion_to_restore_an_imported_gate_measures_that_gate(page, gpt2, prompt, tmp_path):
    gpt2.write_matrix(file := tmp_path / "halves.safetensors", gpt2.all_edges() / 2)
    page.set_input_files("#import-file", file)
    expect(page.locator("#summary")).to_contain_text("weakened")
    cut(page, "*.* -> *.*")
    row = page.locator("#ranked-card:not(.stale) #ranked tr", has_text="Restore").first
    half = gpt2.edges(row.locator("th").inner_text()) / 2
    effect = prompt.measure(half, MARY, JOHN) - prompt.measure(0 * half, MARY, JOHN)
    expect(row.locator("td").nth(1)).to_have_text(f"{effect:+.2f}".replace("-", "−"))


def test_thirty_quick_clicks_end_on_the_last_state(page, gpt2, prompt):
    cut(page, "0.0 -> 1.0")
    edges = [f"0.{source} -> 1.{target}" for source in range(1, 4) for target in range(10)]
    for box in [cell(page, edge).bounding_box() for edge in edges]:
        page.mouse.click(box["x"] + 9, box["y"] + 9)
    assert_shows(page, prompt, gpt2.all_edges() - gpt2.edges(", ".join(["0.0 -> 1.0", *edges])))


def test_dragging_labels_and_the_whole_block_undo_in_one_step_each(page, gpt2, prompt):
    cut(page, "8.6 -> 9.9")
    start = gpt2.all_edges() - gpt2.edges("8.6 -> 9.9")
    cell(page, "8.10 -> 9.0").hover()
    page.mouse.down()
    box = cell(page, "8.10 -> 9.11").bounding_box()
    page.mouse.move(box["x"] + 9, box["y"] + 9, steps=40)
    page.mouse.up()
    assert_shows(page, prompt, start * (1 - gpt2.edges("8.10 -> 9.*")))
    for label, edges in [
        ("Toggle every edge out of head 8.10", "8.10 -> *.*"),
        ("Toggle every edge into head 9.6", "*.* -> 9.6"),
        ("Toggle the whole block", "8.* -> 9.*"),
    ]:
        page.click("#undo")
        page.get_by_label(label, exact=True).click()
        assert_shows(page, prompt, start * (1 - gpt2.edges(edges)))


def test_undo_redo_and_compare_call_no_model(page):
    intact = bars(page)
    cut(page, "10.7 -> 11.10")
    rewired = bars(page)
    page.sent.clear()
    page.click("#undo")
    assert bars(page) == intact
    page.click("#redo")
    assert bars(page) == rewired
    page.hover("#compare")
    page.mouse.down()
    assert bars(page) == intact
    page.mouse.up()
    assert bars(page) == rewired
    page.click("#reset")
    assert bars(page) == intact
    assert "outcome" not in page.sent


def test_the_keyboard_does_what_the_mouse_does(page, gpt2, prompt):
    cut(page, "8.6 -> 9.9")
    page.focus("#map")
    page.keyboard.press("ArrowUp")
    page.focus("#block .cell.chosen")
    for key in ["ArrowDown"] * 3 + ["Space"]:
        page.keyboard.press(key)
    assert_shows(page, prompt, gpt2.all_edges() - gpt2.edges("8.6 -> 9.9, 7.9 -> 9.9"))
    page.keyboard.press("Control+z")
    assert_shows(page, prompt, gpt2.all_edges() - gpt2.edges("8.6 -> 9.9"))


def test_a_fractional_gate_comes_back_after_a_toggle(page, gpt2, prompt):
    cut(page, "10.7 -> 11.10")
    page.fill("#gate-number", "0.3")
    page.press("#gate-number", "Enter")
    for gate in 0.3, 0, 0.3:
        assert_shows(page, prompt, gpt2.all_edges() - (1 - gate) * gpt2.edges("10.7 -> 11.10"))
        cell(page, "10.7 -> 11.10").click()


def test_presets_and_norms(page, gpt2):
    page.click("#presets")
    page.locator(".preset", has_text="Window").locator("input").fill("6")
    page.click("#menu >> text=Window of")
    expect(page.locator("#summary")).to_contain_text("2,160 edges cut")
    page.click("[data-panel=setup]")
    page.select_option("#norm", "gate_mean")
    expect(page.locator("#norm-about")).to_contain_text("changes the model even with every edge on")
    assert_shows(page, gpt2.with_norm("gate_mean").prompt(KNOWN_PROMPT), gpt2.preset("window", k=6))


def test_refusals_name_the_cause_and_change_nothing(page):
    cut(page, "8.6 -> 9.9")
    before = bars(page)
    page.fill("#typed-edges", "5.5 -> 4.11")
    page.press("#typed-edges", "Enter")
    expect(page.locator("#toast")).to_contain_text("5.5")
    page.fill("#track-text", "antidisestablishment")
    page.press("#track-text", "Enter")
    expect(page.locator("#toast")).to_contain_text("establishment")
    for text, cause in ("  ", "text"), ("a " * 1100, "1,024"):
        type_prompt(page, text)
        expect(page.locator("#prompt-problem")).to_contain_text(cause)
    assert bars(page) == before


def test_text_is_shown_as_typed(page):
    text = "<b>x</b> <!-- y --> $a$ %{x} [a](b) Zoë said 你好 🙂 "
    type_prompt(page, text)
    expect(page.locator("#chips")).to_contain_text("<b>x</b>·<!--·y·-->·$a$·%{x}·[a](b)·Zoë·said")
    assert "\ufffd" not in page.inner_text("#routing")
    expect(page.locator(".chip:not(.next)").last).to_have_text("·")
    page.click("#trim")
    expect(page.locator(".chip:not(.next)").last).to_have_text("·🙂")
    expect(page.locator("#prompt")).to_have_value(text.rstrip())


def test_a_typed_token_offers_both_spellings(page):
    page.fill("#track-text", "Paul")
    page.press("#track-text", "Enter")
    expect(page.locator("#menu p .token")).to_have_text(["Paul", "·Paul"])
    page.get_by_text("Make it the rival").last.click()
    expect(page.locator(".bar.rival .name")).to_have_text("·Paul")


def test_appending_a_bar_appends_its_id(page, gpt2):
    type_prompt(page, "Chapter 1\n")
    expect(page.locator(".chip:not(.next)").last).to_have_text("↵")
    page.click('.bar[data-id="198"]')
    page.click("text=Append it to the prompt")
    expect(page.locator(".chip", has_text="↵")).to_have_count(2)
    ids = [*gpt2.encode("Chapter 1\n"), 198]
    assert ids != gpt2.encode("Chapter 1\n\n")
    assert_shows(page, gpt2.prompt(torch.tensor(ids)), gpt2.all_edges())


def test_two_visitors_each_get_their_own(page, visit, app, gpt2, prompt):
    other = visit(app.url)
    type_prompt(other, "A private thought")
    cut(page, "10.7 -> 11.10")
    expect(other.locator("#chips")).to_contain_text("private")
    assert_shows(other, gpt2.prompt("A private thought"), gpt2.all_edges())
    assert_shows(page, prompt, gpt2.all_edges() - gpt2.edges("10.7 -> 11.10"))
    assert "private" not in visit(app.url).inner_text("#routing") + app.log()


def test_an_olmo_folder_works_the_same_way(visit, tiny_app, tiny):
    page, model = visit(tiny_app.url), DAGFormer.from_pretrained(tiny.olmo)
    cut(page, "L0H1 -> L2H3")
    assert_shows(page, model.prompt(KNOWN_PROMPT), model.all_edges() - model.edges("0.1 -> 2.3"))
    assert str(tiny.olmo.parent) not in str(tiny_app.call("status"))
