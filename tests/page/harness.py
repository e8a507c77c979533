"""The app as users start it, a client for its calls, and a browser. The benchmarks use these too."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[2]
GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-360M-Instruct"
KNOWN_PROMPT = "When Mary and John went to the store, John gave a drink to"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.015)
    return result


class Caller:
    """Makes the page's calls the way the page does."""

    def __init__(self, url, **options):
        self.url = url
        self.http = httpx.Client(base_url=url, timeout=300, trust_env=False, **options)
        self.session = os.urandom(8).hex()

    def stream(self, name, /, **payload):
        if name == "outcome":
            reply = self.http.post(f"/gradio_api/run/{name}", json={"data": [json.dumps(payload)]})
            yield json.loads(reply.raise_for_status().json()["data"][0])[1]
            return
        session, self.session = self.session, os.urandom(8).hex()  # one that is hung up on is not reused
        body = {"data": [json.dumps(payload)], "session_hash": session}
        queued = self.http.post(f"/gradio_api/call/{name}", json=body).raise_for_status()
        streamed = False
        with self.http.stream("GET", f"/gradio_api/call/{name}/{queued.json()['event_id']}") as reply:
            for line in reply.iter_lines():
                if line.startswith("event: "):
                    event = line.removeprefix("event: ")
                    assert event != "error"
                elif line.startswith("data: ") and (
                    event == "generating" or (event == "complete" and not streamed)
                ):
                    streamed = True
                    yield json.loads(json.loads(line.removeprefix("data: "))[0])[1]
        self.session = session

    def call(self, name, /, **payload):
        return list(self.stream(name, **payload))[-1]


class App(Caller):
    def __init__(self, *arguments, env=None, command=(sys.executable, "app.py"), cwd=ROOT, port=None):
        self.port = port or free_port()
        super().__init__(f"http://127.0.0.1:{self.port}")
        self.command = [*map(str, command), "--port", str(self.port), *map(str, arguments)]
        self.env, self.cwd = {**os.environ, "PYTHONUNBUFFERED": "1", **(env or {})}, cwd
        self.output = tempfile.TemporaryFile("a+")  # noqa: SIM115 (it lives as long as the app)

    def start(self):
        streams = {"stdin": subprocess.DEVNULL, "stdout": self.output, "stderr": self.output}
        self.process = subprocess.Popen(self.command, cwd=self.cwd, env=self.env, **streams)
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        try:
            until(self.is_up)
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def is_up(self):
        assert self.process.poll() is None, self.log()
        try:
            return self.http.get("/gradio_api/app_id").is_success and "Running on" in self.log()
        except httpx.TransportError:
            return False

    def settle(self):
        """Wait until each tab's model is open or has failed, and the opening search is over."""
        for tab in "routing", "chat":
            until(lambda tab=tab: "loading" not in self.call("prepare", scene={tab: {}}), 600)
        until(lambda: not self.call("status")["searching"], 600)
        return self

    def log(self):
        self.output.seek(0)
        return self.output.read()


@contextmanager
def chromium():
    """The Chromium on PATH, or else the one that `playwright install chromium` fetched."""
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


def bars(page):
    """The rewired probabilities on show, by token id, once they are up to date."""
    page.wait_for_selector("#bars-card:not(.stale) .bar")
    rows = page.locator(".bar").evaluate_all(
        "rows => rows.map(row => [+row.dataset.id, +row.dataset.routed])"
    )
    return dict(rows)


def cell(page, edge):
    return page.locator(f'#block [aria-label="{edge.replace("->", "→")}"]')


def cut(page, edges):
    before = page.inner_text("#summary")
    page.fill("#typed-edges", edges)
    page.click("#typed [value=cut]")
    page.wait_for_function("before => document.querySelector('#summary').textContent !== before", arg=before)


def ask(page, question, wait=True):
    page.fill("#question", question)
    page.click("#send")
    if wait:
        page.wait_for_selector("#send")


def downloaded(page, selector, folder):
    with page.expect_download() as download:
        page.click(selector)
    path = folder / download.value.suggested_filename
    download.value.save_as(path)
    return path
