"""The app among the accidents of real machines: Spaces, restarts, replicas, crowds and broken files."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest
import torch
from huggingface_hub import SpaceCard, scan_cache_dir
from playwright.sync_api import expect

from dagformer import DAGFormer
from probe import HybridChat
from tests.page.conftest import assert_shows
from tests.page.harness import GPT2, KNOWN_PROMPT, ROOT, App, ask, bars, cell, cut, free_port, until
from tests.page.servers import Host, Outside, serving
from tests.page.space import MEMORY_LIMIT, QUOTA

SPACE = (sys.executable, "-m", "tests.page.space")


@pytest.fixture
def hub_cache(fetched, tmp_path):
    """A model cache that holds GPT-2 alone."""
    [repo] = [repo for repo in scan_cache_dir().repos if repo.repo_id == GPT2]
    (tmp_path / repo.repo_path.name).symlink_to(repo.repo_path)
    return {"HF_HUB_CACHE": str(tmp_path)}


def frame_of(page):
    frame = page.wait_for_selector("iframe").content_frame()
    bars(frame)
    return frame


def test_the_readme_describes_a_space():
    card = SpaceCard.load(ROOT / "README.md").data
    assert (card.sdk, card.python_version) == ("gradio", "3.12")
    assert f"gradio=={card.sdk_version}" in (ROOT / "constraints.txt").read_text().split()
    assert (ROOT / card.app_file).is_file()
    assert len(card["short_description"]) <= 60


def test_on_a_cpu_space_in_its_frame(visit, hub_cache, gpt2, tmp_path):
    with (
        serving(Outside) as hub,
        App(command=SPACE, env={**hub_cache, "HF_ENDPOINT": hub.url}) as space,
        serving(Host, space.url) as host,
    ):
        space.settle()
        server = psutil.Process(space.process.pid)
        assert [socket.laddr.ip for socket in server.net_connections() if socket.status == "LISTEN"] == [
            "0.0.0.0"
        ]
        assert "Gemma-4 E2B needs 9.3 GB" in space.call("status")["chat"]["notice"]

        link = space.call("link", scene={"routing": {"cut": "8.6 -> 9.9"}}, page="")["url"]
        page = visit(f"{host.url}/{link}", None)
        frame = frame_of(page)
        expect(frame.locator("#summary")).to_contain_text("1 edge cut")
        why = "This is GPT-2. OLMo-2 1B could not be opened: the hub refused it (HTTP 403)."
        expect(frame.locator("#routing .notice")).to_have_text(why)
        assert "Using GPT-2. OLMo-2 1B could not be opened" in space.log()
        cut(frame, "10.7 -> 11.10")

        page.reload()  # the link arrives again, and must not undo the second cut
        frame = frame_of(page)
        A = gpt2.all_edges() - gpt2.edges("8.6 -> 9.9, 10.7 -> 11.10")
        assert_shows(frame, gpt2.prompt(KNOWN_PROMPT), A)
        frame.click("[data-panel=files]")
        with page.expect_download() as download:
            frame.click('[data-export="matrix.npy"]')
        download.value.save_as(tmp_path / "matrix.npy")
        assert gpt2.read_matrix(tmp_path / "matrix.npy").equal(A)
        assert server.memory_info().rss < MEMORY_LIMIT


def test_on_zero_gpu_each_answer_is_one_forked_call(visit, tiny):
    with (
        App(*tiny.options, command=SPACE, env={"SPACES_ZERO_GPU": "true"}) as space,
        serving(Host, space.url) as host,
    ):
        page = frame_of(visit(f"http://localhost:{host.server_port}", None))  # another site altogether
        cut(page, "0.0 -> 1.0")
        page.click("#chat-tab")
        ask(page, " ")
        assert "GPU call" not in space.log()
        *_, last = HybridChat.from_pretrained(tiny.gemma).stream([{"role": "user", "content": "Why?"}], 40)
        ask(page, "Why?")
        assert int(page.inner_text(".share")[:-1]) == pytest.approx(100 * last.confidence, abs=1)
        for _ in range(QUOTA):
            ask(page, "And then?")
        expect(page.locator("#chat-problem")).to_contain_text("used up for today")
        expect(page.locator(".turn")).to_have_count(QUOTA)
        assert space.log().count("GPU call") == QUOTA + 1


def test_a_silent_hub_does_not_hold_up_a_cached_model(hub_cache, tiny):
    with (
        serving(Outside, "stalls") as hub,
        App("--chat-model", tiny.gemma, env={**hub_cache, "HF_ENDPOINT": hub.url}) as app,
    ):
        until(lambda: "state" in app.call("prepare", scene={"routing": {}}))
        assert app.call("status")["routing"]["notice"] == "The hub did not answer for OLMo-2 1B."


def test_a_broken_or_oversized_model_leaves_the_other_tab_working(visit, tiny, tmp_path):
    broken = shutil.copytree(tiny.olmo, tmp_path / "half")
    os.truncate(next(broken.glob("*.safetensors")), 2000)
    with App(*tiny.options, "--routing-model", broken) as app:
        page = visit(app.url, "chat")
        ask(page, "Why?")
        expect(page.locator(".share")).to_contain_text("%")
        page.click("#routing-tab")
        expect(page.locator("#routing .loading")).to_contain_text("half could not be opened")
        assert str(tmp_path) not in page.content()

    huge = shutil.copytree(tiny.gemma, tmp_path / "huge")
    os.truncate(next(huge.glob("*.safetensors")), 2 * MEMORY_LIMIT)  # sparse: it takes no room on disk
    with App(*tiny.options, "--chat-model", huge, command=SPACE) as app:
        assert "needs 32.0 GB of memory" in app.settle().call("prepare", scene={"chat": {}})["error"]
        assert app.call("outcome", scene={"prompt": "Still here"})["bars"]


def test_a_restart_keeps_the_work_and_a_password_keeps_others_out(visit, tiny, tmp_path):
    with App(*tiny.options) as app:
        page = visit(app.url)
        cut(page, "0.0 -> 1.0")
    cell(page, "0.1 -> 1.1").click()
    expect(page.locator("#connection")).to_contain_text("not answering")

    # It comes back with other weights under the same name, so what the page remembers is wrong now.
    model, retrained = (
        DAGFormer.from_pretrained(tiny.olmo),
        shutil.copytree(tiny.olmo, tmp_path / tiny.olmo.name),
    )
    model.stock.lm_head.weight.data = 1.5 * model.stock.lm_head.weight.data
    model.stock.save_pretrained(tmp_path / "weights")
    for file in retrained.glob("*.safetensors*"):
        file.unlink()
    shutil.copy(tmp_path / "weights/model.safetensors", retrained)
    options = [*tiny.options, "--routing-model", retrained]
    with App(*options, port=app.port):
        prompt = model.prompt(KNOWN_PROMPT)
        assert_shows(page, prompt, model.all_edges() - model.edges("0.0 -> 1.0, 0.1 -> 1.1"))
        expect(page.locator("#connection")).to_be_hidden()
        page.click("#undo")
        assert_shows(page, prompt, model.all_edges() - model.edges("0.0 -> 1.0"))
        before = bars(page)

    with App(*options, port=app.port, env={"DAGFORMER_PASSWORD": "öffne dich"}) as locked:
        for door in "call/status", "call/route", "run/outcome":
            assert locked.http.post(f"/gradio_api/{door}", json={"data": ["{}"]}).status_code == 401
        assert not locked.http.post("/login", data={"username": "a", "password": "wrong"}).is_success
        page.reload()
        page.fill("input[type=text]", "anyone")
        page.fill("input[type=password]", "öffne dich")
        page.keyboard.press("Enter")
        assert bars(page) == before


def test_no_file_is_served_or_stored(tiny_app, tiny):
    for path in f"file={ROOT / 'README.md'}", f"file={tiny.olmo / 'config.json'}", "file=app.py":
        assert tiny_app.http.get(f"/gradio_api/{path}").status_code == 403
    assert tiny_app.http.post("/gradio_api/upload", files={"files": b"x"}).status_code == 403
    own = re.search(r"lab/\w{8}", tiny_app.http.get("/config").text)[0]
    assert tiny_app.http.get(f"/{own}/js/main.js").is_success
    assert tiny_app.http.get(f"/{own}/%2e%2e/server.py").status_code == 404
    assert "no such deck" in tiny_app.call("deck", name=str(ROOT / "dagformer/ui/decks/tour.json"))["error"]


def test_a_full_queue_says_busy_and_then_recovers(visit, tiny):
    with serving(Outside, "stalls") as slow:
        options = [
            "--max-waiting",
            1,
            "--handoff-url",
            slow.url,
            "--handoff-model",
            "slow",
            "--handoff-timeout",
            4,
        ]
        with App(*tiny.options, *options, env={"HF_TOKEN": "hf_private"}) as app:
            page = visit(app.settle().url)
            expect(page.locator("#ranked-card:not(.stale) tr").last).not_to_contain_text("…")
            before = bars(page)
            body = {"data": ['{"scene": {"turns": [{"question": "?"}]}, "host": "127.0.0.1"}']}
            for _ in range(9):  # one more than run at once
                until(lambda: app.http.post("/gradio_api/call/handoff", json=body).is_success)
            page.click(".cell.chosen")
            expect(page.locator("#connection")).to_contain_text("The server is busy")
            assert bars(page) != before
            assert {key for _, key in slow.seen} == {"Bearer none"}


def test_too_many_edits_at_once_are_told_busy(fetched):
    scenes = [{"prompt": f"{number} " + "and so on " * 60} for number in range(30)]
    with App("--small", "--max-waiting", 1) as app, ThreadPoolExecutor(len(scenes)) as visitors:
        app.settle()
        replies = list(visitors.map(lambda scene: app.call("outcome", scene=scene), scenes))
        assert {reply.get("error") for reply in replies} == {None, "The server is busy."}
        assert all(app.call("outcome", scene=scene)["bars"] for scene in scenes[-2:])


@pytest.mark.skipif(not shutil.which("nginx") and not os.getenv("CI"), reason="nginx is not installed")
def test_a_visitor_carries_on_when_their_replica_dies(visit, tiny, tmp_path):
    model, port = DAGFormer.from_pretrained(tiny.olmo), free_port()
    with ExitStack() as stack:
        replicas = [stack.enter_context(App(*tiny.options)) for _ in range(2)]
        documented = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/hosting.md").read_text("utf-8"), re.S)[1]
        for old, new in ("7861", replicas[0].port), ("7862", replicas[1].port), ("8080", f"127.0.0.1:{port}"):
            documented = documented.replace(old, str(new))
        logs = "log_format who $upstream_addr; access_log who.log who;"
        folders = "".join(
            f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        process = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}"
        (tmp_path / "nginx.conf").write_text(f"{process} http {{ {logs} {folders} {documented} }}")
        nginx = subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf"])
        stack.callback(nginx.kill)
        until((tmp_path / "nginx.pid").exists)

        page = visit(f"http://127.0.0.1:{port}")
        cut(page, "0.0 -> 1.0")
        [used] = set((tmp_path / "who.log").read_text().split())
        next(replica for replica in replicas if replica.url.endswith(used)).stop()
        cut(page, "0.1 -> 1.1")
        assert_shows(
            page, model.prompt(KNOWN_PROMPT), model.all_edges() - model.edges("0.0 -> 1.0, 0.1 -> 1.1")
        )
        page.click("#chat-tab")
        ask(page, "Why?")
        expect(page.locator(".share")).to_contain_text("%")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_elsewhere_it_serves_the_same_page(visit, tiny, tiny_app, tmp_path, source):
    def run(*command):
        subprocess.run(list(map(str, command)), check=True, capture_output=True)

    clone, target, pip = tmp_path / "clone", tmp_path / "installed", (sys.executable, "-m", "pip")
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build"))
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "-w", tmp_path, clone)
        [package] = tmp_path.glob("*.whl")
    else:
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=t", "-c", "user.email=t", "commit", "-m", "t"],
        ):
            run("git", "-C", clone, *command)
        package = f"git+{clone.as_uri()}"
    run(*pip, "install", "--no-deps", "--target", target, package)
    assert list(target.glob("probe/shipped/*.safetensors"))

    with App(
        *tiny.options, command=[target / "bin/dagformer"], cwd=tmp_path, env={"PYTHONPATH": str(target)}
    ) as app:
        assert bars(visit(app.url)) == bars(visit(tiny_app.url))
        assert app.call("status")["shipped_decks"] == tiny_app.call("status")["shipped_decks"]
        addresses = {re.search(r"lab/\w{8}", each.http.get("/config").text)[0] for each in (app, tiny_app)}
        assert len(addresses) == 1  # a digest of every static file


def test_trained_norm_weights_go_to_the_norm_that_they_fit(tiny, tmp_path):
    model = DAGFormer.from_pretrained(tiny.olmo)
    width = model.stock.config.hidden_size
    weights = {"norm.weight": torch.linspace(0.5, 2, width), "norm.bias": torch.full((width,), 0.1)}
    torch.save(weights, tmp_path / "norm.pt")
    with App(*tiny.options, "--norm-weights", tmp_path / "norm.pt") as app:
        assert app.settle().call("prepare", scene={"routing": {}})["about"]["trained_norms"] == ["ln_post"]
        shown = app.call("outcome", scene={"prompt": KNOWN_PROMPT, "norm": "ln_post"})["bars"]
    wanted = (
        model.with_norm("ln_post", weights).prompt(KNOWN_PROMPT).next_logits(model.all_edges()).softmax(-1)
    )
    assert [bar["routed"] for bar in shown] == pytest.approx(
        [wanted[bar["id"]].item() for bar in shown], rel=1e-3
    )
