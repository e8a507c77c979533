"""Every feature as a visitor meets it, in Chromium, on GPT-2 and SmolLM2; and clicks at OLMo's shape."""

import random
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import report, seconds
from tests.page.harness import App, ask, bars, chromium, until
from tests.random_olmo import save_random_olmo

EMPTY_APP = """
import sys, gradio as gr
with gr.Blocks(analytics_enabled=False) as app:
    gr.HTML('<h1 id="masthead">Empty</h1>')
app.launch(server_port=int(sys.argv[2]), ssr_mode=False)
"""

# From the press to the frame after the one that draws the new bars, less the model's own time.
CLICK_TO_PAINT = """() => {
    window.painted = new Promise((resolve) => addEventListener("pointerdown", ({ timeStamp }) => {
        const summary = document.querySelector("#summary");
        new MutationObserver((_, observer) => {
            observer.disconnect();
            const model = Number(summary.textContent.match(/(\\d+) ms/)[1]);
            requestAnimationFrame(() => setTimeout(() => resolve([performance.now() - timeStamp, model])));
        }).observe(summary, { childList: true });
    }, { once: true, capture: true }));
}"""

# The meter is set once for each token, until the verdict is final.
TOKEN_TIMES = """() => {
    window.streamed = new Promise((resolve) => {
        const times = [];
        new MutationObserver((changes) => {
            const gauge = changes.at(-1).target;
            if (gauge.ariaValueNow !== "0" && gauge.ariaValueNow !== gauge.timed) times.push(performance.now());
            gauge.timed = gauge.ariaValueNow;
            if (times.length && !gauge.closest(".streaming")) resolve(times);
        }).observe(document.querySelector("#turns"), { subtree: true, attributeFilter: ["aria-valuenow"] });
    });
}"""

SHORT = "After Laura and Peter left the museum, Peter lent an umbrella to"
LONG = "The ferry crossed the bay each morning, and the same few people rode it to work. " * 8 + SHORT


def appear(page, selector: str) -> None:
    """Playwright's own wait backs off to half a second between looks."""
    until(page.locator(selector).count, seconds=600)


def start_up(browser) -> None:
    def to_visible(app: App, selector: str) -> float:
        page = browser.new_page()

        def work() -> None:
            app.start()
            until(app.is_up)
            page.goto(app.url)
            appear(page, selector)

        took = seconds(work)
        page.close()
        app.stop()
        return took

    def median(app: App, selector: str) -> float:
        return statistics.median(to_visible(app, selector) for _ in range(3))

    empty = median(App(command=[sys.executable, "-c", EMPTY_APP]), "#masthead")
    report(
        "start to visible page", median(App("--small"), "#tabs [aria-selected]"), "empty Gradio app", empty
    )
    report("start to the first bars", median(App("--small"), ".bar"))
    report(
        "`app.py --help`",
        seconds(lambda: subprocess.run([sys.executable, "app.py", "--help"], capture_output=True)),
    )


def clicks(page, label: str, count: int = 200) -> None:
    """Random cells of random blocks, each clicked once the last has been drawn."""
    chance, timings = random.Random(0), []
    side = page.locator("#map").bounding_box()["width"]
    for _ in range(count):
        across = chance.uniform(0.1, 0.9)
        page.click("#map", position={"x": across * side, "y": (0.09 + chance.random() * across * 0.9) * side})
        cells = page.locator("#block .cell:not(.cut)")
        target = cells.nth(chance.randrange(cells.count()))
        target.hover()
        page.evaluate(CLICK_TO_PAINT)
        page.mouse.down()
        timings.append(page.evaluate("painted"))
        page.mouse.up()
    whole, model = np.array(timings).T / 1000
    report(f"click to paint, {label}, median", np.median(whole))
    report("the same less the model's time, median", np.median(whole - model))
    report("the same, 95th percentile", np.percentile(whole - model, 95))


def features(page, text: str, folder: Path) -> None:
    def timed(name: str, action, selector: str) -> None:
        took = seconds(lambda: (action(), appear(page, selector)))
        report(f"{name}, {page.locator('#chips .chip').count() - 1} tokens", took)

    def press(selector: str):
        return partial(page.dispatch_event, selector, "click")

    def enter() -> None:
        page.fill("#prompt", text)
        page.press("#prompt", "Enter")

    fresh = "#bars-card:not(.stale) #summary"
    timed("new prompt", enter, f"#chips:has-text('{text.split()[1]}')")
    timed("then colours", lambda: None, "#ranked-card:not(.stale) #ranked tr")
    page.click("#presets")
    timed("preset", press("#menu button:has-text('Skips only')"), f"{fresh}:has-text('1,584')")
    timed("undo", press("#undo"), f"{fresh}:has-text('Intact')")
    timed("flip, to its first cut", press("#flip"), f"{fresh}:has-text('cut')")
    page.wait_for_selector("#flip.calm", timeout=600_000)

    timed("continuation, 20 tokens a side, to its first", press("[data-panel=continue]"), ".written b")
    timed(
        "attention, with loading Plotly",
        press("[data-panel=attention]"),
        "#panel:not(.stale) #attention .heatmaplayer image",
    )
    timed("sweep", press("[data-panel=sweep]"), "#sweep .trace .point:nth-child(11)")
    page.click("[data-panel=loss]")
    timed("loss", partial(page.fill, "#passage", text + " them."), "#panel:not(.stale) #loss .point")

    np.save(folder / "learned.npy", np.random.default_rng(len(text)).uniform(0.9, 1, (144, 144)))
    timed(
        "import",
        partial(page.set_input_files, "#import-file", folder / "learned.npy"),
        f"{fresh}:has-text('weak')",
    )

    page.click("[data-panel=setup]")
    page.fill("#contrast", text.replace("Peter lent", "Laura lent"))
    page.press("#contrast", "Enter")
    page.wait_for_selector("#contrast-chips")
    page.click("[data-panel=circuit]")
    timed("circuit, with a contrast prompt", press("#circuit-find"), "#circuit-scores .tile")


def chat(page) -> None:
    page.click("#chat-tab")
    page.wait_for_selector("#line .main-svg")
    for label, question in ("short", "Why is the sky blue?"), ("long", LONG * 5 + " whom?"):
        first = seconds(
            lambda question=question: (ask(page, question, False), appear(page, ".share:text('%')"))
        )
        report(f"chat, a {label} question, to the first token", first)
        page.wait_for_selector("#send")
        page.click("#clear")
    page.evaluate(TOKEN_TIMES)
    ask(page, "Write a very long story of many paragraphs about a dragon.", False)
    first, *_, last = times = page.evaluate("streamed")
    report(f"chat, a token, over {len(times)}", (last - first) / (len(times) - 1) / 1000)


def visit(browser, app: App):
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    page.goto(app.url)
    bars(page)
    page.wait_for_selector("#ranked tr:last-child td:nth-child(3):not(:text('…'))")
    return page


def main() -> None:
    with chromium() as browser, tempfile.TemporaryDirectory() as folder:
        start_up(browser)
        with App("--small") as app:
            page = visit(browser, app.settle())
            report(
                "the opening flip, to its first cut",
                seconds(lambda: (page.click("#flip"), appear(page, "#verdict:visible"))),
            )
            page.wait_for_selector("#flip.calm")
            page.click("#reset")
            clicks(page, "GPT-2")
            for text in SHORT, LONG:
                page.close()
                features(page := visit(browser, app), text, Path(folder))
            chat(page)
            page.close()
        olmo = save_random_olmo(Path(folder, "olmo"), full_size=True)
        with App("--small", "--routing-model", olmo) as app:
            clicks(visit(browser, app.settle()), "OLMo-2-1B's shape", 100)


if __name__ == "__main__":
    main()
