"""The chat tab, in a browser."""

import json
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from playwright.sync_api import expect

from probe import HybridChat
from tests.page.conftest import KEY
from tests.page.harness import Caller, ask, downloaded, until

EASY = "What is the capital of France?"
LONG = "Continue to 500: 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,"  # the answer runs to the limit


@pytest.fixture
def page(visit, app):
    app.larger.manner = None
    app.larger.seen.clear()
    return visit(app.url, "chat")


def ask_a_hard_one(page):
    page.locator("#questions div", has_text="wrong").locator("button").first.click()
    expect(page.locator(".final .verdict")).to_have_text("Hand off")


def test_the_meter_moves_while_the_answer_streams(page):
    page.evaluate("""() => {
        window.seen = new Set();
        const note = () => seen.add(document.querySelector('.provisional .share')?.textContent);
        new MutationObserver(note).observe(document.querySelector('#turns'), {subtree: true, childList: true});
    }""")
    ask(page, EASY)
    expect(page.locator(".answer .text")).to_contain_text("Paris")
    expect(page.locator(".final .verdict")).to_have_text("Keep")
    assert len(page.evaluate("[...seen].filter(Boolean)")) > 1
    page.wait_for_function(
        "document.querySelector('#line .chart')?.data?.[0].hovertext.join().includes('Paris')"
    )
    page.check("#tint")
    expect(page.locator(".tinted", has_text="Paris")).to_be_visible()


def test_the_page_shows_what_python_gives_on_gemmas_layout(visit, tiny_app, tiny, tmp_path):
    page, chat = visit(tiny_app.url, "chat"), HybridChat.from_pretrained(tiny.gemma)
    expect(page.locator("#trade")).to_contain_text("not measured for this model")
    page.check("#thinking")
    ask(page, question := "<b>Why</b> <|turn>model?")
    expect(page.locator(".question")).to_have_text(question)
    steps = list(chat.stream([{"role": "user", "content": question}], 40, thinking=True))
    saved = json.loads(downloaded(page, "#export-chat", tmp_path).read_text("utf-8"))
    texts, confidences, _ = zip(*saved["chat"]["turns"][0]["tokens"], strict=True)
    assert list(texts) == [step.text for step in steps]
    assert confidences == pytest.approx([step.confidence for step in steps], abs=0.01)
    expect(page.locator(".share")).to_have_text(f"{confidences[-1]:.0%}")

    page.fill("#threshold", "1")
    expect(page.locator(".handoff")).to_be_hidden()
    assert "no larger model" in tiny_app.call("handoff", scene={}, host="127.0.0.1")["error"]
    assert not tiny_app.outside.seen


def test_the_threshold_judges_every_answer_again(page):
    ask(page, EASY)
    ask(page, "And of Italy?")
    for threshold, verdict, handed_off in ("1", "Hand off", "100%"), ("0", "Keep", "0%"):
        page.fill("#threshold", threshold)
        expect(page.locator(".verdict")).to_have_text([verdict, verdict])
        expect(page.locator("#trade b").first).to_have_text(handed_off)
    page.click("#calibration-open")
    expect(page.locator("#calibration .point").first).to_be_visible()


def test_a_low_answer_is_handed_off_only_when_asked(page, app):
    ask_a_hard_one(page)
    expect(page.locator(".handoff")).to_have_text("Send this conversation to big-one at 127.0.0.1")
    assert not app.larger.seen
    page.click(".handoff")
    expect(page.locator(".remote")).to_contain_text("<script>window.ran = true</script>")
    expect(page.locator(".remote strong")).to_have_text("so")
    assert page.locator(".remote :is(img, script, .gauge)").count() == 0
    [request] = app.larger.seen
    assert (request["path"], request["key"], request["model"]) == (
        "/v1/chat/completions",
        f"Bearer {KEY}",
        "big-one",
    )
    assert request["messages"] == [{"role": "user", "content": page.inner_text(".question")}]
    assert not app.outside.seen


def test_sending_automatically_is_the_visitors_switch(page):
    page.check("#auto")
    ask_a_hard_one(page)
    expect(page.locator(".remote")).to_contain_text("It is so.")


def test_a_failed_handoff_keeps_the_local_answer(page, app):
    ask_a_hard_one(page)
    local = page.inner_text(".answer .text")
    for app.larger.manner, words in [
        ("refuses", "refused the request (HTTP 401)"),
        ("stalls", "did not answer in time"),
        ("breaks off", "broke off"),
    ]:
        page.click(".handoff")
        expect(page.locator("#chat-problem")).to_contain_text(words)
        expect(page.locator(".answer .text")).to_have_text(local)
        assert KEY not in page.content() + app.log()
    expect(page.locator(".remote h3")).to_contain_text("unfinished")


def test_handoffs_are_limited_for_each_visitor(app):
    app.larger.manner = None
    eager, other = (Caller(app.url, headers={"X-Forwarded-For": f"127.0.0.{last}"}) for last in (2, 3))
    scene = {"turns": [{"question": EASY}]}
    replies = [eager.call("handoff", scene=scene, host="127.0.0.1") for _ in range(31)]
    assert replies[29]["finished"]
    assert "limit" in replies[30]["error"]
    assert other.call("handoff", scene=scene, host="127.0.0.1")["finished"]


@pytest.mark.parametrize("how", ["stop", "close"])
def test_stopping_ends_the_work(page, app, how):
    server = psutil.Process(app.process.pid)
    ask(page, LONG, wait=False)
    page.wait_for_function("document.querySelector('.answer .text').textContent.length > 5")
    if how == "stop":
        page.click("#stop")
        expect(page.locator(".provisional .verdict")).to_contain_text("unfinished")
    else:
        page.close()
    until(lambda: server.cpu_percent(0.3) < 20, seconds=2)


def test_retry_edit_clear_and_reload(page):
    ask(page, EASY)
    page.click("#retry")
    expect(page.locator(".final")).to_have_count(1)
    page.click("#edit")
    expect(page.locator("#question")).to_have_value(EASY)
    ask(page, "What is the capital of Japan?")
    expect(page.locator(".answer .text")).to_contain_text("Tokyo")
    page.click("#clear")
    expect(page.locator(".turn")).to_have_count(0)
    page.click("#toast >> text=Undo")
    share = page.inner_text(".share")
    page.reload()
    expect(page.locator(".answer .text")).to_contain_text("Tokyo")
    expect(page.locator(".share")).to_have_text(share)


def test_a_refused_question_is_handed_back(page):
    ask(page, EASY)
    ask(page, question := "word " * 9000)
    expect(page.locator("#chat-problem")).to_contain_text("8,192")
    expect(page.locator("#question")).to_have_value(question)
    expect(page.locator(".question")).to_have_text([EASY])


def test_two_conversations_at_once_each_get_what_they_get_alone(app):
    def tokens(question):
        return [
            step["token"]
            for step in Caller(app.url).stream("answer", scene={"turns": [{"question": question}]})
        ]

    questions = [EASY, "Who wrote Hamlet?"]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(tokens, questions)) == [tokens(question) for question in questions]
