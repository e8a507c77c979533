from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from dagformer import DAGFormer
from tests.page.harness import GPT2, App, bars, chromium
from tests.page.servers import LargerModel, Outside, routed_through, serving
from tests.random_gemma import save_random_gemma
from tests.random_olmo import save_random_olmo

LOOPBACK = "127.0.0.1", "localhost"
KEY = "sk-only-the-operator-knows"
expect.set_options(timeout=25_000)


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def fetched():
    """The two small models, fetched the way a speaker would."""
    download = App("--small", "--download").start()
    assert download.process.wait() == 0, download.log()


@pytest.fixture(scope="package")
def gpt2(fetched):
    return DAGFormer.from_pretrained(GPT2)


@pytest.fixture(scope="package")
def tiny(tmp_path_factory):
    """Random-weight checkpoints of the two first choices, in their real layouts."""
    root = tmp_path_factory.mktemp("models")
    olmo, gemma = root / "tiny-olmo", root / "tiny-gemma"
    save_random_olmo(olmo)
    save_random_gemma(gemma)
    options = ["--routing-model", olmo, "--chat-model", gemma, "--max-new-tokens", 40]
    return SimpleNamespace(olmo=olmo, gemma=gemma, options=options)


@pytest.fixture(scope="package")
def app(fetched):
    """GPT-2 and SmolLM2, the shipped deck, a larger model to hand off to, and a network that never answers."""
    with serving(LargerModel) as larger, serving(Outside, "stalls") as outside:
        options = ["--handoff-url", f"{larger.url}/v1", "--handoff-model", "big-one", "--handoff-timeout", 1]
        env = {"DAGFORMER_HANDOFF_KEY": KEY, "DAGFORMER_DECK": "gpt2", **routed_through(outside)}
        with App(*options, env=env) as app:
            app.larger, app.outside = larger, outside
            yield app.settle()
            assert "Traceback" not in app.log(), app.log()


@pytest.fixture(scope="package")
def tiny_app(tiny):
    with serving(Outside) as outside, App(*tiny.options, env=routed_through(outside)) as app:
        app.outside = outside
        yield app.settle()
        assert "Traceback" not in app.log(), app.log()


@pytest.fixture
def visit(browser):
    """Opens a page as a new visitor. No script may fail, and nothing may be fetched from another host."""
    contexts, faults = [], []

    def visit(url, tab="routing", **options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1280, "height": 720}, **options}))
        page = contexts[-1].new_page()
        page.set_default_timeout(25_000)
        page.sent = []

        def note(request):
            address = urlsplit(request.url)
            if address.scheme.startswith("http") and (address.hostname not in LOOPBACK or address.port == 9):
                faults.append(request.url)
            if request.method == "POST":
                page.sent.append(address.path.rsplit("/")[-1])

        page.on("request", note)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.goto(url)
        if tab == "routing":
            bars(page)
        elif tab == "chat":
            page.click("#chat-tab[aria-selected]")
            page.wait_for_selector("#chat:not(.waiting)")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not faults


def assert_shows(page, prompt, A, heads=None):
    """The bars are the probabilities that Python gives."""
    wanted = prompt.next_logits(A, heads=heads).softmax(-1)
    shown = bars(page)
    assert int(wanted.argmax()) in shown
    assert shown == pytest.approx({token: wanted[token].item() for token in shown}, rel=1e-3, abs=1e-7)
