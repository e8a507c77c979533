"""The manual's examples run, its links lead somewhere, and it names every option."""

import dataclasses
import re

import pytest

from dagformer.ui.scene import read_saved
from dagformer.ui.settings import Settings
from tests.page.harness import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_python_examples_run(page, request, tmp_path, monkeypatch, capsys):
    code = "\n".join(blocks(page, "python"))
    if "127.0.0.1:7860" in code:
        code = code.replace("http://127.0.0.1:7860", request.getfixturevalue("app").url)
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out


def test_the_example_deck_opens(app):
    [text] = blocks(ROOT / "docs/talks.md", "json")
    for scene in read_saved(text.encode(), "example").scenes:
        assert "state" in app.call("prepare", scene=scene.dump())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_options_in_the_manual_are_those_of_the_app():
    options = {"--" + field.name.replace("_", "-") for field in dataclasses.fields(Settings)}
    assert options <= set(re.findall(r"--[\w-]+", (ROOT / "docs/hosting.md").read_text("utf-8")))
    for page in PAGES:
        for command in re.findall(r"python app\.py([^`\n#]*)", page.read_text("utf-8")):
            assert set(re.findall(r"--[\w-]+", command)) <= options | {"--help"}
