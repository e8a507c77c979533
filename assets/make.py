"""Take the manual's pictures from the running page: `python -m assets.make`."""

import io
import time
from itertools import pairwise
from pathlib import Path

from PIL import Image

from tests.page.harness import App, ask, chromium

HERE = Path(__file__).parent
SETTLED = "#ranked-card:not(.stale) tr:last-child td:nth-child(3):not(:text('…'))"


def film_a_flip(page) -> None:
    frames, moments = [], []

    def shoot() -> None:
        moments.append(time.monotonic())
        frames.append(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))

    shoot()
    page.click("#flip")
    while not page.locator("#flip.calm").count() or not page.locator(SETTLED).count():
        shoot()
    shoot()
    played = [1000 * (end - start) for start, end in pairwise(moments[1:])]
    # One palette for all frames, so that only what moves is stored again.
    palette = frames[-1].quantize(255, Image.Quantize.FASTOCTREE)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save(HERE / "flip.gif", save_all=True, append_images=rest, duration=[2000, *played, 4000], loop=0)


with App("--small") as app, chromium() as browser:
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    page.goto(app.settle().url)
    page.wait_for_selector(SETTLED)
    film_a_flip(page)
    page.screenshot(path=HERE / "routing.png")

    page.click("#chat-tab")
    for question in page.locator("#questions button:nth-of-type(2)").all_inner_texts():
        ask(page, question)
    page.wait_for_timeout(1500)
    page.screenshot(path=HERE / "chat.png")
