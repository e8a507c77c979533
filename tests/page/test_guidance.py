"""The searches and the panels, in a browser. What they show is checked with the direct reference."""

import json

import pytest
import torch
from playwright.sync_api import expect

from tests.page.conftest import assert_shows
from tests.page.harness import KNOWN_PROMPT, bars, cut, downloaded
from tests.reference import direct

MARY, JOHN = 5335, 1757
CONTRAST = "When Mary and John went to the store, Mary gave a drink to"
INHIBITORS = "7.3 -> 9.9, 7.9 -> 9.9, 8.6 -> 9.9, 8.10 -> 9.9"


@pytest.fixture
def page(visit, app):
    return visit(app.url)


def chart(page, name):
    page.wait_for_selector(f"#panel:not(.stale) #{name} .main-svg")
    return json.loads(page.locator(f"#{name} .chart").evaluate("chart => JSON.stringify(chart.data)"))


def matrix_on(page, model, folder):
    page.click("[data-panel=files]")
    return model.read_matrix(downloaded(page, '[data-export="matrix.npy"]', folder))


@torch.no_grad()
def reference(model, A, contrast=None):
    ids, other = (text and torch.tensor([model.encode(text)]) for text in (KNOWN_PROMPT, contrast))
    return direct(model.stock, ids, A, "none", {}, contrast=other).logits[0, -1]


def test_one_click_makes_it_say_john(page, gpt2, tmp_path):
    page.click("#flip")
    expect(page.locator("#flip")).to_contain_text("Cut 2 of")
    expect(page.locator("#verdict")).to_contain_text("the model says “John” instead of “Mary”")
    expect(page.locator("#flip")).to_have_text("Put it back")
    A = matrix_on(page, gpt2, tmp_path)
    assert (gpt2.all_edges() - A).sum() <= 6
    assert reference(gpt2, A).argmax() == JOHN
    page.click("#undo")
    expect(page.locator("#summary")).to_contain_text("Intact")


def test_a_search_shows_progress_and_stops_without_a_change(page):
    page.select_option("#examples", label="A fact")
    expect(page.locator("#chips")).to_contain_text("Paris")
    before = bars(page)
    page.click("#flip")
    expect(page.locator("#flip")).to_contain_text("so far")
    page.click("#flip")
    expect(page.locator("#flip")).to_contain_text("Make it say")
    assert bars(page) == before
    expect(page.locator("#summary")).to_contain_text("Intact")


def test_a_flip_that_does_not_exist_is_reported(visit, tiny_app):
    page = visit(tiny_app.url)
    page.click("#presets")
    page.click("#menu >> text=All off")
    expect(page.locator("#summary")).to_contain_text("cut")
    shown = bars(page)
    for token, role in (max(shown, key=shown.get), "target"), (min(shown, key=shown.get), "rival"):
        if role not in page.get_attribute(f'.bar[data-id="{token}"]', "class"):
            page.click(f'.bar[data-id="{token}"]')
            page.click(f"text=Make it the {role}")
            page.wait_for_selector(f'.bar.{role}[data-id="{token}"]')
    before = bars(page)
    page.click("#flip")
    expect(page.locator("#toast")).to_contain_text("Nothing was changed")
    assert bars(page) == before


def test_the_circuit_keeps_what_the_page_claims(page, gpt2, tmp_path):
    page.click("[data-panel=circuit]")
    page.click("#circuit-find")
    expect(page.locator("#contrast-chips .differs")).to_have_text("·Mary")
    expect(page.locator("#circuit-scores")).to_contain_text("3 unseen prompts")
    claimed = float(page.locator("#circuit-scores b").first.inner_text().rstrip("%")) / 100
    expect(page.locator("#graph-title")).to_have_text("200 kept edges")
    assert len(chart(page, "circuit-curve")[0]["x"]) > 3
    A = matrix_on(page, gpt2, tmp_path)
    kept, none, full = (reference(gpt2, gates, CONTRAST) for gates in (A, 0 * A, gpt2.all_edges()))
    kept, none, full = (logits[MARY] - logits[JOHN] for logits in (kept, none, full))
    assert claimed == pytest.approx(float((kept - none) / (full - none)), abs=0.006)
    assert 0.8 <= claimed <= 1.2


def test_a_contrast_prompt_must_match_in_length(page, gpt2):
    cut(page, INHIBITORS)
    page.click("[data-panel=setup]")
    page.fill("#contrast", "Too short")
    page.press("#contrast", "Enter")
    expect(page.locator("#toast")).to_contain_text("15 tokens and the contrast has 3")
    page.fill("#contrast", CONTRAST)
    page.press("#contrast", "Enter")
    expect(page.locator("#contrast-chips")).to_be_visible()
    assert_shows(page, gpt2.prompt(KNOWN_PROMPT, CONTRAST), gpt2.all_edges() - gpt2.edges(INHIBITORS))


def test_knocking_out_a_head(page, gpt2):
    cut(page, "8.6 -> 9.9")
    page.click("#knock")
    page.click("text=Knock out head 9.9")
    heads = torch.ones(144).index_fill(0, torch.tensor(117), 0)
    assert_shows(page, gpt2.prompt(KNOWN_PROMPT), gpt2.all_edges() - gpt2.edges("8.6 -> 9.9"), heads)
    expect(page.locator("#verdict")).to_contain_text("9.9 knocked out")


def test_looking_inside(page, gpt2):
    cut(page, INHIBITORS)
    prompt, intact = gpt2.prompt(KNOWN_PROMPT), gpt2.all_edges()
    A = intact - gpt2.edges(INHIBITORS)

    page.click("[data-panel=attention]")
    for heatmap, gates in zip(chart(page, "attention"), (intact, A), strict=True):
        assert heatmap["z"][-1] == pytest.approx(prompt.attention(gates, 117)[-1].tolist(), abs=1e-3)
    assert "<|endoftext|>" in page.text_content("#attention")

    page.click("[data-panel=sweep]")
    page.wait_for_function("document.querySelector('#sweep .chart')?.data?.[2].y.length === 11")
    wanted = [metric for _, metric in prompt.sweep(A, "7.3 -> 9.9", MARY, JOHN)]
    assert chart(page, "sweep")[2]["y"] == pytest.approx(wanted, abs=1e-3)

    page.click("[data-panel=loss]")
    page.fill("#passage", passage := "Then <i>Anna</i> & Tom left, and Tom waved to Anna.")
    for trace, gates in zip(chart(page, "loss"), (intact, A), strict=True):
        losses = gpt2.nll(torch.tensor([gpt2.encode(passage)]), gates, reduction="none")
        assert trace["y"] == pytest.approx(losses[0].tolist(), abs=1e-3)
    assert "<i>Anna</i>·&" in page.text_content("#loss")

    page.click("[data-panel=continue]")
    for side, gates in ("intact", intact), ("routed", A):
        expect(page.locator(f"#continue-{side} b")).to_have_text(gpt2.decode(prompt.generate(gates)))
