"""The page works for everyone: axe-core, both themes, and a phone."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.page.harness import ask, bars, cut


def assert_no_serious_fault(page):
    page.wait_for_selector("#lab:not(:has(.tab:not([hidden]) .stale))")
    found = Axe().run(page, context="#lab").response["violations"]
    serious = [fault for fault in found if fault["impact"] in ("serious", "critical")]
    assert not [
        (fault["id"], node["html"], node["failureSummary"]) for fault in serious for node in fault["nodes"]
    ]


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_axe_finds_no_serious_fault(visit, app, theme):
    page = visit(app.url, color_scheme=theme, reduced_motion="reduce")
    cut(page, "10.7 -> 11.10")
    for panel in "circuit", "setup", "continue":
        page.click(f"[data-panel={panel}]")
        assert_no_serious_fault(page)
    page.click("#chat-tab")
    ask(page, "What is the capital of France?")
    assert_no_serious_fault(page)
    page.click("#talk")
    assert_no_serious_fault(page)


def test_on_a_phone_it_stacks_and_works_by_touch(visit, app):
    page = visit(app.url, viewport={"width": 390, "height": 844}, has_touch=True, is_mobile=True)
    expect(page.locator("#flip")).to_be_in_viewport(ratio=1)
    expect(page.locator("#bars")).to_be_in_viewport(ratio=1)
    expect(page.locator("#ranked tr")).to_have_count(5)
    before = bars(page)
    assert page.locator(".cell.chosen").bounding_box()["width"] >= 20
    page.tap(".cell.chosen")
    assert bars(page) != before
    for tab in "routing", "chat":
        page.tap(f"#{tab}-tab")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
