"""Work goes out and comes back, bit for bit."""

import csv
import json
import runpy

import numpy as np
import pytest
import torch
from gradio_client import Client
from gradio_client.exceptions import AppError
from PIL import Image
from playwright.sync_api import expect

from dagformer.ui.packing import pack
from tests.page.conftest import assert_shows
from tests.page.harness import GPT2, KNOWN_PROMPT, bars, cell, cut, downloaded


@pytest.fixture
def page(visit, app):
    page = visit(app.url)
    page.click("[data-panel=files]")
    return page


@pytest.fixture
def learned(gpt2, tmp_path):
    A = (0.7 + 0.3 * torch.rand(144, 144, generator=torch.Generator().manual_seed(0))) * gpt2.all_edges()
    torch.save({"A": A[None]}, tmp_path / "learned.pt")
    return A


def bring(page, path, expected=None):
    page.set_input_files("#import-file", path)
    expect(page.locator("#toast")).to_contain_text(expected or f"{path.name}: ")
    page.click("#toast >> text=Close")


def export(page, name, folder):
    return downloaded(page, f'[data-export="{name}"]', folder)


def rework(page):
    """Change everything that a scene holds."""
    page.fill("#prompt", "Zoë & <b>Al</b> met")
    expect(page.locator("#chips")).to_contain_text("met")
    cut(page, "8.10 -> 9.9, 0.* -> 1.3")
    page.fill("#gate-number", "0.123")
    page.press("#gate-number", "Enter")
    page.click("#knock")
    page.click("text=Knock out head 1.3")
    page.click("[data-panel=setup]")
    page.select_option("#norm", "rms_pre")
    expect(page.locator("#summary")).to_contain_text("rms_pre")
    page.click("[data-panel=files]")


def whole(page, model, folder):
    file = model.read_matrix_file(export(page, "matrix.safetensors", folder))
    return file.matrix.numpy().tobytes(), file.heads.tolist(), file.metadata, bars(page)


def link_of(page):
    page.click("#share")
    expect(page.locator("#share-dialog")).to_be_visible()
    return page.input_value("#link")


@pytest.mark.parametrize("name", ["matrix.safetensors", "matrix.npy", "matrix.csv"])
def test_each_format_round_trips(page, gpt2, learned, tmp_path, name):
    bring(page, tmp_path / "learned.pt")
    file = export(page, name, tmp_path)
    assert torch.equal(gpt2.read_matrix(file), learned)
    cut(page, "0.* -> 1.*")
    bring(page, file)
    assert np.load(export(page, "matrix.npy", tmp_path)).tobytes() == learned.numpy().tobytes()


def test_a_link_a_file_and_a_reload_each_bring_back_the_whole_scene(page, visit, app, gpt2, tmp_path):
    rework(page)
    before = whole(page, gpt2, tmp_path / "before")
    link = link_of(page)
    expect(page.locator("#qr")).to_be_visible()
    expect(page.locator("#link-about")).to_contain_text("Other devices cannot reach")

    linked = visit(link)
    expect(linked.locator("#chips")).to_contain_text("met")
    assert whole(linked, gpt2, tmp_path) == before

    linked.reload()
    assert whole(linked, gpt2, tmp_path) == before

    fresh = visit(app.url)
    bring(fresh, tmp_path / "before" / "matrix.safetensors")
    assert whole(fresh, gpt2, tmp_path) == before


def test_a_scene_too_large_for_a_link_is_saved_as_a_file(page, visit, app, learned, tmp_path):
    bring(page, tmp_path / "learned.pt")
    file = downloaded(page, "#share", tmp_path)
    expect(page.locator("#link-about")).to_contain_text("too large")
    other = visit(app.url)
    other.click("#talk")
    other.set_input_files("#deck-file", file)
    assert np.load(export(other, "matrix.npy", tmp_path)).tobytes() == learned.numpy().tobytes()


def test_an_import_is_what_toggles_and_reset_return_to(page, gpt2, learned, tmp_path):
    prompt = gpt2.prompt(KNOWN_PROMPT)
    bring(page, tmp_path / "learned.pt")
    cut(page, "10.7 -> 11.10")
    cell(page, "10.7 -> 11.10").click()
    assert_shows(page, prompt, learned)
    page.select_option("#colour", "gate")
    expect(page.locator("#legend-title")).to_have_text("Gate")
    page.fill("#cut-under", "0.75")
    assert_shows(page, prompt, learned * (learned >= 0.75))
    page.click("#reset")
    assert_shows(page, prompt, learned)


def test_a_table_without_gates_asks_what_it_lists(page, gpt2, tmp_path):
    (tmp_path / "edges.csv").write_text("source;target\n8.10;9.9\n10.7;11.10\n")
    page.set_input_files("#import-file", tmp_path / "edges.csv")
    page.click("text=Cut these")
    expect(page.locator("#summary")).to_contain_text("2 edges cut")
    assert_shows(page, gpt2.prompt(KNOWN_PROMPT), gpt2.all_edges() - gpt2.edges("8.10 -> 9.9, 10.7 -> 11.10"))


def test_bad_files_and_links_are_refused_and_change_nothing(page, app, gpt2, tmp_path):
    np.save(tmp_path / "ones.npy", np.ones((144, 144)))
    bring(page, tmp_path / "ones.npy", "Ignored: 11,232 non-zero cells")
    cut(page, "10.7 -> 11.10")
    before = bars(page)
    np.save(tmp_path / "<b>small.npy", np.ones((9, 9)))
    np.save(tmp_path / "turned.npy", gpt2.all_edges().T)
    (tmp_path / "huge.csv").write_bytes(b"0" * 10_000_001)
    for name, cause in ("<b>small.npy", "144"), ("turned.npy", "transposed"), ("huge.csv", "10 MB"):
        bring(page, tmp_path / name, cause)

    good = pack(json.dumps({"version": 1, "routing": {"model": GPT2}}).encode())
    for text, cause in [
        (good[:-6], "cut short"),
        (pack(b'{"version": 2, "routing": {"new": 1}}'), "version 2"),
        (pack(b'{"routing": {"model": "allenai/OLMo-2-0425-1B"}}'), "made for allenai/OLMo-2-0425-1B"),
        (pack(b" " * 10_000_001), "unpacks to more than"),
    ]:
        page.goto(f"{app.url}/#scene={text}")
        expect(page.locator("#toast")).to_contain_text(cause)
    assert bars(page) == before


@pytest.mark.parametrize("fractional", [False, True])
def test_the_snippet_prints_the_screens_numbers(page, learned, tmp_path, capsys, fractional):
    bring(page, tmp_path / "learned.pt") if fractional else rework(page)
    runpy.run_path(export(page, "reproduce.py", tmp_path))
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert {int(line[0]): float(line[-1]) for line in lines[:-1]} == pytest.approx(bars(page), abs=1e-5)
    assert f"{abs(float(lines[-1][-1])):.2f}" in page.inner_text("#metric")


def test_the_distribution_is_whole_and_stays_text(page, tmp_path):
    cut(page, "10.7 -> 11.10")
    with export(page, "distribution.csv", tmp_path).open(encoding="utf-8-sig", newline="") as file:
        rows = {int(row["id"]): row for row in csv.DictReader(file)}
    assert len(rows) == 50257
    assert {token: float(rows[token]["routed"]) for token in bars(page)} == pytest.approx(bars(page))
    assert rows[28]["token"] == "“=”"
    assert not any(row["token"].startswith(tuple("=+-@\t\r")) for row in rows.values())


def test_figures_for_slides(page, tmp_path):
    assert "Mary" in downloaded(page, '[data-figure="bars.svg"]', tmp_path).read_text("utf-8")
    picture = Image.open(downloaded(page, '[data-figure="matrix.png"]', tmp_path))
    assert picture.size == (2560, 1440)
    assert len(picture.getcolors(2**24)) > 100
    page.click("[data-panel=attention]")
    assert "Rewired" in downloaded(page, "#attention >> text=SVG", tmp_path).read_text("utf-8")


def test_the_public_api(app, gpt2):
    client = Client(app.url, verbose=False, analytics_enabled=False)
    assert set(client.view_api(return_format="dict")["named_endpoints"]) == {"/route", "/ask"}
    routed = client.predict(KNOWN_PROMPT, cut="8.6 -> 9.9", top=3, api_name="/route")
    wanted = gpt2.prompt(KNOWN_PROMPT).next_logits(gpt2.all_edges() - gpt2.edges("8.6 -> 9.9")).softmax(-1)
    assert [token["routed"] for token in routed["tokens"]] == pytest.approx(wanted.topk(3).values, rel=1e-3)
    answer = client.predict("What is the capital of France?", api_name="/ask")
    assert "Paris" in answer["answer"]
    assert answer["confidence"] > 0.5
    with pytest.raises(AppError, match="text"):
        client.predict(" ", api_name="/route")
